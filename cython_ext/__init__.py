"""Compiled kernels on flat arrays."""
