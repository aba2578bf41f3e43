"""Least squares for broken lines (`breakpoints`) and for any smooth curve (`nonlinear`)."""

from fastml.solvers.curves.breakpoints import (
    Points,
    best_values,
    distinct_points,
    find_breakpoints,
    knots_of,
    merged,
)
from fastml.solvers.curves.nonlinear import Bounds, Function, descend, idle_parameters, jacobian

__all__ = [
    "Bounds",
    "Function",
    "Points",
    "best_values",
    "descend",
    "distinct_points",
    "find_breakpoints",
    "idle_parameters",
    "jacobian",
    "knots_of",
    "merged",
]
