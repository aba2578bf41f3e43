"""Cython kernels for linear models."""
