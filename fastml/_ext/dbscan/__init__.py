"""Cython kernels for DBSCAN."""
