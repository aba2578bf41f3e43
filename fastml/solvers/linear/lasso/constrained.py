"""Least squares with sum_j p_j |w_j| at most a radius: Tibshirani's first form of the lasso (1996).

The L1 norm of the lasso's solution is a continuous, decreasing, piecewise linear function of alpha.
The search brackets the radius between two alphas, narrows the bracket by alternating interpolation
and bisection, and interpolates between the solutions at its ends.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._linalg.design_matrix import regression
from fastml._linalg.matmul import dot
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.solvers.linear.lasso.descent import ROUNDING
from fastml.solvers.linear.lasso.fit import (
    LassoSettings,
    checked_settings,
    largest_alpha,
    lasso_result,
)
from fastml.solvers.linear.lasso.gram_cache import GramCache, gram_cache
from fastml.solvers.linear.lasso.targets import solve_targets
from fastml.solvers.linear.lasso.working_set import Solution, WorkingSetSolver

ALPHA_FACTOR = 0.25  # alpha falls by this factor until the norm exceeds the radius
MAX_REDUCTIONS = 18  # any smaller alpha is lost in rounding, so zero is tried next
KINK_ITERATIONS = 16  # if the supports still differ after these, the radius lies at a kink
MAX_ITERATIONS = 100  # every second one halves the bracket, so it has collapsed by then
EXPECTED_SOLVES = 12


class ConstrainedLassoResult(NamedTuple):
    """A fit of the constrained lasso. For a 2-D y, each field has a first axis for the targets.

    Attributes
    ----------
    coef, intercept, dual_gap
        As in `LassoResult`.
    n_iter : int
        The number of sweeps, over the whole search.
    alpha : float
        The alpha at which the lasso has this solution, or zero if the radius does not bind.
    """

    coef: Array
    intercept: Any
    dual_gap: Any
    n_iter: Any
    alpha: Any


class _PathPoint(NamedTuple):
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
    X, y, sample_weight, fit_intercept, positive, tol, verbose
        As for `fit_lasso`.
    radius : float
        The largest allowed L1 norm.
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each coefficient in the norm; zero leaves it unconstrained.
    max_iter : int
        The most sweeps at each alpha of the search.

    Returns
    -------
    ConstrainedLassoResult
    """
    radius, verbose = _checks.real("radius", radius, 0, ends="[]"), _checks.verbosity(verbose)
    data = regression(X, y, sample_weight, fit_intercept)
    settings = checked_settings(data, penalty_weights, positive, tol, max_iter)
    n_targets = len(data.y_mean)
    with (
        backend_for(data.pass_seconds),
        progress("Constrained lasso", n_targets, verbose) as advance,
    ):

        def solve(cache: GramCache, target: int) -> tuple[_PathPoint, Solution]:
            outcome = _search(cache, target, settings, radius)
            advance()
            return outcome

        found = solve_targets(gram_cache(data, EXPECTED_SOLVES * n_targets), solve)
    points, solutions = zip(*found, strict=True)
    lasso = lasso_result(data, [point.coef for point in points], list(solutions))
    fields = (*lasso, np.array([point.alpha for point in points]))
    return ConstrainedLassoResult._make(each if np.ndim(y) == 2 else each[0] for each in fields)


def _search(
    cache: GramCache, target: int, settings: LassoSettings, radius: float
) -> tuple[_PathPoint, Solution]:
    """Find the alpha whose solution has the norm `radius`, for one target."""
    solver, solutions = WorkingSetSolver(cache, target), []

    def solve(alpha: float) -> _PathPoint:
        solutions.append(settings.solve(solver, alpha, 1.0))
        return _PathPoint(
            alpha, dot(settings.penalty_weights, abs(solver.coef)), solver.coef.copy()
        )

    def outcome(point: _PathPoint, last: Solution) -> tuple[_PathPoint, Solution]:
        return point, last._replace(sweeps=sum(solution.sweeps for solution in solutions))

    inside, outside = _bracket(solve, largest_alpha(cache.data, settings, target), radius)
    if outside is None:
        return outcome(inside, solutions[-1])
    for iteration in range(MAX_ITERATIONS):
        fraction = (radius - inside.norm) / (outside.norm - inside.norm)
        alpha = inside.alpha + fraction * (outside.alpha - inside.alpha)
        coef = inside.coef + fraction * (outside.coef - inside.coef)
        # Interpolation is exact once both ends lie on one linear piece, and so share their signs.
        agreement = np.sign(inside.coef) * np.sign(outside.coef)
        same_piece = (np.sign(inside.coef) == np.sign(outside.coef)).all()
        if same_piece or (iteration >= KINK_ITERATIONS and agreement.min() >= 0):
            interpolated = WorkingSetSolver(cache, target, coef)
            certificate = interpolated.solve(settings.penalty(alpha, 1.0), settings.tol, 0)
            if certificate.gap <= settings.tol * certificate.objective:
                return outcome(_PathPoint(alpha, radius, coef), certificate)
        point = solve((inside.alpha + outside.alpha) / 2 if iteration % 2 else alpha)
        inside, outside = (point, outside) if point.norm <= radius else (inside, point)
        # With dependent columns an exact fit is not unique, and alpha=0 may return one of any norm.
        objective = solutions[-1].objective
        if point is inside and outside.alpha == 0 and objective <= ROUNDING * solver.y_squares:
            return outcome(inside._replace(alpha=0.0), Solution(objective, objective, 0, None))
    return outcome(inside, solutions[-1]._replace(warning="No alpha was found for the radius."))


def _bracket(
    solve: Callable[[float], _PathPoint], largest: float, radius: float
) -> tuple[_PathPoint, _PathPoint | None]:
    """Return solutions inside and outside the radius. The second is None if alpha=0 is inside."""
    inside = solve(largest)
    inside = inside._replace(norm=min(inside.norm, radius))  # it is zero but for rounding
    for alpha in [largest * ALPHA_FACTOR**power for power in range(1, MAX_REDUCTIONS + 1)] + [0.0]:
        point = solve(alpha)
        if point.norm > radius:
            return inside, point
        inside = point
    return inside, None
