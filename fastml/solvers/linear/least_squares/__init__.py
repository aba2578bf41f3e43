"""Least squares and ridge regression, by a factorisation or by conjugate gradients.

The methods are those of Björck, Numerical Methods for Least Squares Problems (1996). `fit.py` holds
the entry point and the checks on huge values, `_linalg/factorisation.py` the direct methods, and
`conjugate_gradients.py` the iterative one. `path.py` fits many alphas, on the linear systems of
`systems.py` and the shared factorisations of `inverses.py`. `leave_one_out.py` gives their
leave-one-out residuals, and `penalty_weights.py` factorises with a penalty for each column.

`fit.choose_route` picks a route from the shape of X, which has n rows and d columns that vary:

* "gram", for a tall X, computes the Gram matrix in one pass, with a d x d matrix or two for each
  thread.
  Up to a condition number of 1e10, exact dependences aside, it solves by Cholesky and refines up to
  three times against the residuals. Beyond that it falls back on Householder QR, block by block.
* "dual", for a wide X, solves by Cholesky on the n x n products of the rows, or by an SVD if those
  are ill-conditioned. It makes float64 copies of an X in memory. A wide Dask array, or a memory map
  whose SVD does not fit in memory, takes "gram" instead for up to 4,096 columns.
* "sparse_cg" runs conjugate gradients to `tol`, on a CSC copy unless X is one. It takes a tall
  sparse X of over 1,024 columns, a wide one of over 2^21 entries, and one whose QR would need over
  2^34 multiply-adds. It also takes a memory map that neither other route can solve.

With `positive=True`, the lasso's coordinate descent solves the problem instead.
"""
