"""Cython kernels for matrix factorisations."""
