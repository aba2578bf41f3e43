"""Support vector machines by sequential minimal optimisation (SMO).

Classification and regression are one dual problem, with a variable for each row. SMO solves it two
variables at a time (Platt, 1998), and selects each pair by second-order information (Fan, Chen and
Lin, 2005). That selection is in `_kernels/svm/smo.py`. Large problems are decomposed into working
sets, with shrinking (Joachims, 1999). Where SMO converges slowly, as with a large C or unscaled
columns, an active-set Newton method solves for the free variables (`_kernels/svm/newton.py`).

The last check holds for float64 kernel values and sums, also for float32 input. Where the rounding
of the running sums could matter, they are recomputed first. In this package `kernel` and `function`
mean k(x, y), and `kernels` means the backend's compiled loops.

Files
-----
- `fit`: the entry points and the fitted model.
- `data`: checks the kernel's parameters and X, and chooses how X is held.
- `training`: poses one dual problem for each pair of classes, and collects the solutions.
- `smo`: solves one dual problem, with working sets and shrinking.
- `steering`, `row_cache`: do most of that in float32 for the RBF kernel, under an error bound.
- `class_pairs`: solves many small pairs of classes in a few compiled calls.
- `primal`: a warm start for the linear kernel, by Newton's method on the weight vector.
- `kernel_matrix`, `tables`: blocks of the kernel matrix, and the rows that they are computed from.
- `predict`, `few_rows`: decision values and votes.

Routes
------
- `class_pairs.choose_route`: "batched" if four or more pairs have up to 400 rows each, unless
  there are larger pairs too and a coefficient for every row would exceed 2,048^2 values. Sparse or
  very long rows are batched only up to 2,048 rows in all, since they need the whole kernel matrix;
  other rows share that matrix where it is cheaper. With the RBF kernel, dense pairs of up to 2,048
  rows and 65,536 values are batched too, and start in float32. All other pairs are solved
  "one_by_one", in parallel where that pays, as many at once as `cache_size` allows.
- `training.choose_route`: "primal" for a linear kernel with a finite C, up to 512 columns, and at
  least 1,000 rows and 8 rows per column. SMO first gets a trial of up to 8,000 steps, which is
  enough where there are few support vectors. Otherwise `primal` gives it a new start, and `n_iter`
  counts from there. Other such problems of over 2,048 rows and up to 1,024 columns take
  "late_primal", whose trial has 200 steps a column. The RBF kernel with a finite C on over 2,048
  rows is "steered" by float32, unless a row is too far out for it or its copy has no room. Every
  other problem takes "dual", which is SMO from zero in float64.
- `predict.choose_route`: "few_rows" predicts up to eight rows one at a time, straight from the
  support vectors. More rows take "tiles". The two agree to rounding.

A problem of up to 2,048 rows is solved on its own kernel matrix, and a larger one by working sets
of up to 1,024 rows. Only coefficients that moved then cost kernel rows, which all threads compute.
float32 doubles both sizes, and caches the kernel rows of 64 columns or more. A small `cache_size`
lowers the limits of 400, 512, 1,024 and 2,048. A sparse X of up to 512 kB in dense form is made
dense, and a dense X of 4,096 rows or more is compressed if over two thirds of its values equal the
origin of `tables`.

Fits that differ only in C and epsilon share the whole kernel matrix through a `Memo`, if the rows
are long and it fits the budget. Each still starts from zero: from the solution for a neighbouring
C, however it is scaled, SMO takes about as many steps.
"""

from fastml.solvers.svm.data import CALLABLE_BLOCK_DIVISOR, Kernel
from fastml.solvers.svm.fit import SupportVectorMachine, fit_svm, fit_svr, row_weights
from fastml.solvers.svm.predict import Votes, checked_model, svm_decision, svm_votes
from fastml.solvers.svm.tables import checked_rows

__all__ = [
    "CALLABLE_BLOCK_DIVISOR",
    "Kernel",
    "SupportVectorMachine",
    "Votes",
    "checked_model",
    "checked_rows",
    "fit_svm",
    "fit_svr",
    "row_weights",
    "svm_decision",
    "svm_votes",
]
