"""Numba kernels for neighbour searches."""
