"""Distances between states, and fits to the samples nearby."""
