"""Cython kernels for folds and resamples of subjects."""
