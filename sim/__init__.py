"""Simulated plants: pure dynamics, and the models that reference solvers need."""
