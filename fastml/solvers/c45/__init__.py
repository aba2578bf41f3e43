"""C4.5: multiway decision trees that are grown by gain ratio, and then pruned.

The sources are Quinlan, "C4.5: Programs for Machine Learning" (1993), and for the penalty on
thresholds, Quinlan, "Improved Use of Continuous Attributes in C4.5" (1996). As there, a *case* is a
weighted row and a *test* is a node's split. A case whose tested value is missing follows every
branch with a part of its weight.

Files
-----
- `fit`: the entry points `fit_c45` and `c45_probabilities`, and the checks of their input.
- `grow`: chooses each node's test, and divides its cases among the branches.
- `prune`: error-based pruning with subtree raising, and reduced-error pruning.

`_kernels/c45/split.py` measures the tests and sends cases down a tree. There is one route, which
runs on Numba whatever the backend. It holds X as dense float64 with an int32 code for each value.
"""

from fastml.solvers.c45.fit import C45Tree, c45_probabilities, checked_tree, count_cases, fit_c45
from fastml.solvers.c45.prune import children_of

__all__ = ["C45Tree", "c45_probabilities", "checked_tree", "children_of", "count_cases", "fit_c45"]
