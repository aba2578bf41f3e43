"""Cython kernels for multi-layer perceptrons."""
