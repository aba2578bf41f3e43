"""Numba kernels for silhouettes."""
