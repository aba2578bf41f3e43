"""Cython kernels for CART trees."""
