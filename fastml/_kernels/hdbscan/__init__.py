"""Numba kernels for HDBSCAN."""
