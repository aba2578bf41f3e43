"""Cython kernels for neighbour searches."""
