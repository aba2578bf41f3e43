"""Numba kernels for support vector machines."""
