"""Cython kernels for naive Bayes."""
