"""Cython kernels for HDBSCAN."""
