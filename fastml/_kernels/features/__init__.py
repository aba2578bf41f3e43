"""Numba kernels for features of signals and columns."""
