"""Least squares with sum_j p_j |w_j| at most a radius: Tibshirani's first form of the lasso (1996).

The lasso's norm falls with alpha, continuously and piece by piece linearly. So the search brackets
the radius between two alphas, narrows the bracket, and mixes the solutions at its ends.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._linalg.design_matrix import regression
from fastml._linalg.matmul import dot
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.solvers.linear.lasso.descent import ROUNDING
from fastml.solvers.linear.lasso.fit import (
    Settings,
    checked_settings,
    largest_alpha,
    lasso_result,
)
from fastml.solvers.linear.lasso.working_set import (
    GramCache,
    Solution,
    WorkingSetSolver,
    gram_cache,
)

DESCENT = 0.25  # alpha falls by this factor until the norm passes the radius,
DESCENTS = 18  # so many times: any smaller alpha is lost in rounding, and zero is tried
KINK_NARROWINGS = 16  # ends that still differ in support have the radius at a kink between them
MAX_NARROWINGS = 100  # every other one halves the bracket, so it has collapsed by then
EXPECTED_SOLVES = 12


class ConstrainedLassoResult(NamedTuple):
    """For a 2-D y, each field has a first axis for the targets."""

    coef: Array
    intercept: Any
    dual_gap: Any
    n_iter: Any  # sweeps, over the whole search
    alpha: Any  # at which the lasso has this solution; zero if the radius does not bind


class _Point(NamedTuple):
    alpha: float
    norm: float
    coef: Array


def fit_constrained_lasso(
    X: Matrix,
    y: Any,
    radius: float = 1.0,
    *,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    verbose: int = 0,
) -> ConstrainedLassoResult:
    """Minimise the squared error of each target, with the coefficients' L1 norm at most `radius`.

    Parameters
    ----------
    radius : float
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each coefficient in the norm; zero leaves it unconstrained.
    max_iter : int
        The most sweeps at each alpha of the search.

    The others are those of `fit_lasso`.

    Returns
    -------
    ConstrainedLassoResult
    """
    radius, verbose = _checks.real("radius", radius, 0, ends="[]"), _checks.verbosity(verbose)
    data = regression(X, y, sample_weight, fit_intercept)
    settings = checked_settings(data, penalty_weights, positive, tol, max_iter)
    n_targets, found = len(data.y_mean), []
    cache = gram_cache(data, EXPECTED_SOLVES * n_targets)
    with progress("Constrained lasso", n_targets, verbose) as advance:
        for target in range(n_targets):
            found.append(_search(cache, target, settings, radius))
            advance()
    points, solutions = zip(*found, strict=True)
    lasso = lasso_result(data, [point.coef for point in points], list(solutions))
    fields = (*lasso, np.array([point.alpha for point in points]))
    return ConstrainedLassoResult._make(each if np.ndim(y) == 2 else each[0] for each in fields)


def _search(
    cache: GramCache, target: int, settings: Settings, radius: float
) -> tuple[_Point, Solution]:
    solver, solutions = WorkingSetSolver(cache, target), []

    def solve(alpha: float) -> _Point:
        solutions.append(settings.solve(solver, alpha, 1.0))
        return _Point(alpha, dot(settings.penalty_weights, abs(solver.coef)), solver.coef.copy())

    def outcome(point: _Point, last: Solution) -> tuple[_Point, Solution]:
        return point, last._replace(sweeps=sum(solution.sweeps for solution in solutions))

    inside, outside = _bracket(solve, largest_alpha(cache.data, settings, target), radius)
    if outside is None:
        return outcome(inside, solutions[-1])
    for narrowing in range(MAX_NARROWINGS):
        share = (radius - inside.norm) / (outside.norm - inside.norm)
        alpha = inside.alpha + share * (outside.alpha - inside.alpha)
        coef = inside.coef + share * (outside.coef - inside.coef)
        # The mixture is exact once both ends lie on one linear piece, where they share their signs.
        agreement = np.sign(inside.coef) * np.sign(outside.coef)
        same_piece = (np.sign(inside.coef) == np.sign(outside.coef)).all()
        if same_piece or (narrowing >= KINK_NARROWINGS and agreement.min() >= 0):
            mixture = WorkingSetSolver(cache, target, coef)
            verdict = mixture.solve(settings.penalty(alpha, 1.0), settings.tol, 0)
            if verdict.gap <= settings.tol * verdict.objective:
                return outcome(_Point(alpha, radius, coef), verdict)
        point = solve((inside.alpha + outside.alpha) / 2 if narrowing % 2 else alpha)
        inside, outside = (point, outside) if point.norm <= radius else (inside, point)
        # An exact fit stays one along dependent columns, where alpha=0 may drift past any radius.
        objective = solutions[-1].objective
        if point is inside and outside.alpha == 0 and objective <= ROUNDING * solver.y_squares:
            return outcome(inside._replace(alpha=0.0), Solution(objective, objective, 0, None))
    return outcome(inside, solutions[-1]._replace(fault="No alpha was found for the radius."))


def _bracket(
    solve: Callable[[float], _Point], largest: float, radius: float
) -> tuple[_Point, _Point | None]:
    """Solutions inside the radius and outside it; None if least squares itself lies inside."""
    inside = solve(largest)
    inside = inside._replace(norm=min(inside.norm, radius))  # it is zero but for rounding
    for alpha in [largest * DESCENT**power for power in range(1, DESCENTS + 1)] + [0.0]:
        point = solve(alpha)
        if point.norm > radius:
            return inside, point
        inside = point
    return inside, None
