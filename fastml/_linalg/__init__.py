"""Linear algebra that does not know which model it serves.

- `matmul.py` multiplies a large matrix by a thin one, and `cholesky.py` factorises on the pool.
- `panels.py` transposes the rows of a whole table into the panels that a kernel reads.
- `sqdist.py` bounds the rounding of a squared distance by products, and chooses its origin.
- `moments.py` takes means and variances in one pass. `column_moments.py` runs it over blocks, and
  `class_moments.py` over a whole table.
- `design_*.py` present a centred, weighted design matrix, and `factorisation.py` solves with it.
- `operators.py` presents a table as a linear operator. `svd.py` finds its leading singular vectors,
  with the block Lanczos method of `eigen.py`.
- `lapack.py` guards the dense factorisations whose workspace can overflow LAPACK's integers.
"""
