"""Least squares and ridge regression.

Routes: a factorisation (`_linalg/factorisation.py`), or `conjugate_gradients` on a large sparse
table. Coefficients that must be positive take the lasso's coordinate descent.
"""
