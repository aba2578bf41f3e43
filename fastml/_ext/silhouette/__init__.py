"""Cython kernels for silhouettes."""
