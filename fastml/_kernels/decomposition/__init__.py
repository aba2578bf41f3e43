"""Numba kernels for matrix factorisations."""
