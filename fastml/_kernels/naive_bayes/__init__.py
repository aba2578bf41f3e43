"""Numba kernels for naive Bayes."""
