"""Cython kernels for k-means."""
