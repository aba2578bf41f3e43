"""Numba kernels for matrix products, Gram matrices and moments."""
