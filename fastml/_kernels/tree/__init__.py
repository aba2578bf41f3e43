"""Numba kernels for CART trees."""
