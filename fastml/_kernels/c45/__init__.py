"""Numba kernels for C4.5."""
