"""Numba kernels for linear models."""
