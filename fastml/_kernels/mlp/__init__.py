"""Numba kernels for multi-layer perceptrons."""
