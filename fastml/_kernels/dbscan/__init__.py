"""Numba kernels for DBSCAN."""
