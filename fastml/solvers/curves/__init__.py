"""Least squares for continuous piecewise linear functions and for smooth non-linear curves.

`breakpoints.py` finds breakpoints, by Hudson's closed form (1966) and Muggeo's Gauss-Newton steps
(2003). One breakpoint is found exactly, by trying every gap between rows. For more, eight fixed
starts are compared on 400 local means, or 20 for each breakpoint if that is more. Each start moves
single breakpoints to their best place anywhere, and pairs to their best places on a grid of 128.
The best three distinct results then continue on all rows, and more do if the rows are few.

`nonlinear.py` fits any smooth function with SciPy's `least_squares`, a trust-region reflective
method (Branch, Coleman and Li, 1999). It rescales the parameters, and finds a finite-difference
step for each. The estimator runs it with two scalings of the trust region from a user's start, and
keeps the better result. The starts of the named curves are in `fastml/curves/_models.py`.
"""

from fastml.solvers.curves.breakpoints import (
    WeightedPoints,
    distinct_points,
    find_breakpoints,
    knot_values,
    knots_of,
    merge_runs,
)
from fastml.solvers.curves.nonlinear import (
    Bounds,
    Function,
    fit_curve,
    ineffective_parameters,
    jacobian,
)

__all__ = [
    "Bounds",
    "Function",
    "WeightedPoints",
    "distinct_points",
    "find_breakpoints",
    "fit_curve",
    "ineffective_parameters",
    "jacobian",
    "knot_values",
    "knots_of",
    "merge_runs",
]
