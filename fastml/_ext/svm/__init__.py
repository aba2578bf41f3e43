"""Cython kernels for support vector machines."""
