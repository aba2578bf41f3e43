"""Cython kernels for Gaussian mixtures."""
