"""The lasso and the elastic net, by coordinate descent on working sets.

Each round adds the columns that most violate the KKT conditions to a working set, runs coordinate
descent on that set, and computes the duality gap over all columns. The gap ends the fit or starts
another round. The sources are Friedman, Hastie and Tibshirani (2010) for coordinate descent,
Massias, Gramfort and Salmon (2018) for working sets, and Bertrand and Massias (2021) for Anderson
extrapolation.

Files:

* `fit.py`: the objective, the entry points for one alpha and for a path, and the grid of alphas.
* `working_set.py`: the rounds. `routes.py` chooses their descents, and `gram_cache.py` serves them.
* `descent.py`: coordinate descent on one working set. `gram_sweeps.py` cuts large sweeps up.
* `screening.py`: bounds on the correlations, which save passes over X.
* `continuation.py`: the larger alphas through which a fit reaches a tiny one.
* `active_set.py`: the fallback for columns that a Gram matrix cannot tell apart.
* `targets.py`: the separate fits of several targets.
* `cv.py` with `fold_grams.py`, `constrained.py`, `multitask.py`: cross-validation, the L1 ball, and
  a penalty that ties the targets together.

The route of a round depends on the input alone, so a result has the same bits on any number of
threads. Passes over X run on all threads, and so do sweeps over a large Gram matrix. Other
sweeps run on one, so folds and many targets run side by side, each with its own working set.

* "gram" sweeps over the working set's Gram matrix, and adds Newton steps on the support. It takes
  at most 4,096 columns (128 MB, besides a Cholesky factor and a partial matrix or two for each
  thread).
  Within that limit it is chosen if X is not available in one piece, or if the matrix costs no more
  than the other sweeps that it saves.
* "quantised" sweeps over a copy of X with one byte for each value, starting from the exact
  gradient. The copy is made once a dense table in memory proves to need several rounds, if that has
  128 rows, 1,000 columns, two million values and at most four rows for each column.
* "residual" sweeps over the columns of X. From a C-ordered X it first copies the working set, if
  that is at most an eighth of the columns.

A tall, dense X of up to 80 columns gets its whole Gram matrix at once, and is then read again only
if rounding requires it. That limit is 320 if most columns violate the KKT conditions, 560 for a
table outside memory, and higher on a path. If huge values make columns parallel to within the
rounding of their Gram matrix, `active_set.py` finishes the fit, for up to 2,000 columns.

A dense float32 or float64 X is read in place in either order, and a CSC matrix too. Other input in
memory is converted first. The gap that ends a fit comes from float64 sums over X itself, for every
column that a proven bound does not keep below its threshold.
"""
