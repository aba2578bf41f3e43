"""The lasso and the elastic net: at one alpha, and along a path.

They minimise, over the coefficients w and an intercept b that is not penalised,

    mean((y - X w - b)^2) / 2 + alpha sum_j p_j (l1_ratio |w_j| + (1 - l1_ratio) w_j^2 / 2),

where the mean is weighted and p holds the penalty weights (Friedman, Hastie and Tibshirani, 2010).
A fit ends when its duality gap is at most `tol` times its objective.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._linalg.design_matrix import Regression, regression
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso.descent import ElasticNetPenalty
from fastml.solvers.linear.lasso.gram_cache import GramCache, gram_cache
from fastml.solvers.linear.lasso.targets import solve_targets
from fastml.solvers.linear.lasso.working_set import Solution, WorkingSetSolver, warn_if_unconverged

MAX_ALPHAS = 1_000_000  # in a grid: each alpha is a fit, so this many already take minutes
NO_SIGNAL_ALPHA = 1e-15  # fills the grid if every alpha gives the same fit, as in scikit-learn


class LassoResult(NamedTuple):
    """A fit of the lasso or elastic net. For a 2-D y, each field has a first axis for the targets.

    Attributes
    ----------
    coef : ndarray of shape (n_columns,)
        The coefficients, in X's float type.
    intercept : float
    dual_gap : float
        A bound on how far the objective lies above its minimum.
    n_iter : int
        The number of sweeps over working sets.
    """

    coef: Array
    intercept: Any
    dual_gap: Any
    n_iter: Any


class LassoPath(NamedTuple):
    """The fits along a regularisation path.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The alphas, in decreasing order.
    coefs : ndarray of shape (n_alphas, n_columns)
    intercepts, dual_gaps, n_iters : ndarray of shape (n_alphas,)
        The fields of `LassoResult` at each alpha.
    """

    alphas: Array
    coefs: Array
    intercepts: Array
    dual_gaps: Array
    n_iters: Array


class LassoSettings(NamedTuple):
    """The checked options that all the solvers of this family share."""

    penalty_weights: Array
    positive: bool
    tol: float
    max_iter: int

    def penalty(self, alpha: float, l1_ratio: float) -> ElasticNetPenalty:
        weights = self.penalty_weights
        return ElasticNetPenalty(
            alpha * l1_ratio * weights, alpha * (1 - l1_ratio) * weights, self.positive
        )

    def solve(self, solver: WorkingSetSolver, alpha: float, l1_ratio: float) -> Solution:
        return solver.solve(self.penalty(alpha, l1_ratio), self.tol, self.max_iter)


def fit_lasso(
    X: Matrix,
    y: Any,
    alpha: float = 1.0,
    *,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    coef_init: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    verbose: int = 0,
    memo: Memo | None = None,
) -> LassoResult:
    """Fit the lasso, or with `l1_ratio` below one the elastic net, to each target.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_columns)
        A dense float array is read in place, in either memory order; so is any memory map, or a
        Dask array.
    y : array of shape (n_rows,) or (n_rows, n_targets)
    alpha : float
        The strength of the penalty.
    l1_ratio : float
        The share of the L1 norm in the penalty.
    sample_weight : array of shape (n_rows,), optional
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    fit_intercept : bool
    positive : bool
        Keep the coefficients from being negative.
    coef_init : array shaped like the coefficients, optional
        Where to start.
    tol : float
        The largest duality gap, relative to the objective.
    max_iter : int
        The most sweeps for each target. A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in alpha share.

    Returns
    -------
    LassoResult
    """
    alpha, l1_ratio = _checks.real("alpha", alpha, 0), checked_l1_ratio(l1_ratio)
    verbose, memo = _checks.verbosity(verbose), memo or Memo()
    data = memo.once("design", lambda: regression(X, y, sample_weight, fit_intercept))
    settings = checked_settings(data, penalty_weights, positive, tol, max_iter)
    starts = checked_starts(data, coef_init, settings)
    n_solves, found = 1 + 4 * (len(starts) - 1), []
    with backend_for(data.pass_seconds), progress("Lasso", len(starts), verbose) as advance:

        def solve(cache: GramCache, target: int) -> tuple[Array, Solution]:
            solver = WorkingSetSolver(cache, target, starts[target])
            solution = settings.solve(solver, alpha, l1_ratio)
            advance(gap=solution.gap)
            return solver.coef, solution

        # Without a penalty, the minimum that is found may depend on the start.
        if memo.is_shared and coef_init is None and alpha > 0:
            cache = memo.take("gram") or gram_cache(data, n_solves * memo.n_fits)
            if len(starts) > 1:
                found = solve_targets(cache, solve)
            else:
                solver = memo.take("solver") or WorkingSetSolver(cache, 0, on_path=True)
                solution = settings.solve(solver, alpha, l1_ratio)
                found = [(solver.coef, solution)]
                memo.keep("solver", solver)
            memo.keep("gram", cache)
        if not found or any(solution.warning for _, solution in found):  # as a lone fit ends
            found = solve_targets(gram_cache(data, n_solves), solve)
    coefs, solutions = zip(*found, strict=True)
    result = lasso_result(data, coefs, list(solutions))
    return result if np.ndim(y) == 2 else LassoResult._make(field[0] for field in result)


def fit_lasso_path(
    X: Matrix,
    y: Any,
    alphas: Any = 100,
    *,
    eps: float = 1e-3,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    coef_init: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    verbose: int = 0,
) -> LassoPath:
    """Fit one target at falling alphas, each fit starting from the last.

    Parameters
    ----------
    X, l1_ratio, sample_weight, penalty_weights, fit_intercept, positive, tol, max_iter, verbose
        As for `fit_lasso`.
    y : array of shape (n_rows,)
    alphas : int or array
        The alphas, or how many to space geometrically from the smallest that zeroes all penalised
        coefficients down to `eps` times that.
    eps : float
        The ratio of the last alpha to the first, if their number is given.
    coef_init : array of shape (n_columns,), optional
        Where the first fit starts.

    Returns
    -------
    LassoPath
    """
    l1_ratio, verbose = checked_l1_ratio(l1_ratio), _checks.verbosity(verbose)
    data = regression(X, one_target(y), sample_weight, fit_intercept)
    settings = checked_settings(data, penalty_weights, positive, tol, max_iter)
    (start,) = checked_starts(data, coef_init, settings)
    (grid,) = alpha_grids(data, settings, alphas, eps, [l1_ratio])
    size = len(grid) * data.shape[1] * data.dtype.itemsize
    _checks.check_memory(f"The coefficients at {len(grid):,} alphas", size)
    coefs = np.empty((len(grid), data.shape[1]), data.dtype)
    solutions: list[Solution] = []
    with backend_for(data.pass_seconds), progress("Lasso path", len(grid), verbose) as advance:
        for coef, solution in follow_path(
            gram_cache(data, len(grid)), settings, grid, l1_ratio, start
        ):
            coefs[len(solutions)] = coef
            solutions.append(solution)
            advance(gap=solution.gap)
    return LassoPath(grid, *lasso_result(data, coefs, solutions))


def follow_path(
    cache: GramCache,
    settings: LassoSettings,
    alphas: Array,
    l1_ratio: float,
    start: Array | None = None,
) -> Iterator[tuple[Array, Solution]]:
    """Yield the coefficients, which the next step overwrites, and the solution at each alpha."""
    solver = WorkingSetSolver(cache, 0, start, on_path=True)
    for alpha in alphas.tolist():
        solution = settings.solve(solver, alpha, l1_ratio)
        yield solver.coef, solution


def lasso_result(data: Regression, coefs: Any, solutions: list[Solution]) -> LassoResult:
    """Collect the solutions in a result, and warn if any did not converge."""
    warn_if_unconverged(solutions)
    coef = data.cast_coefficients(coefs)
    gaps, _, sweeps, _ = zip(*solutions, strict=True)
    return LassoResult(coef, data.intercepts(coef), np.array(gaps), np.array(sweeps))


def alpha_grids(
    data: Regression, settings: LassoSettings, alphas: Any, eps: float, l1_ratios: list[float]
) -> list[Array]:
    """Return the decreasing alphas of a path, for each ratio."""
    largest = largest_alpha(data, settings) if isinstance(alphas, Integral) else 0.0
    return [alpha_grid(alphas, eps, largest, l1_ratio) for l1_ratio in l1_ratios]


def alpha_grid(alphas: Any, eps: float, largest: float, l1_ratio: float) -> Array:
    """Return the given alphas in decreasing order, or that many from `largest / l1_ratio` down."""
    eps = _checks.real("eps", eps, 0, ends="()")
    if not isinstance(alphas, Integral):
        if np.ndim(np.asarray(alphas, object)) != 1 or not len(alphas):
            raise InvalidParameterError(f"alphas must be a count or a list; got {alphas!r}.")
        given = [_checks.real(f"alphas[{i}]", alpha, 0) for i, alpha in enumerate(alphas)]
        return np.array(sorted(given, reverse=True))
    count = _checks.integer("alphas", alphas, 1, MAX_ALPHAS)
    if l1_ratio == 0:
        raise InvalidParameterError(
            "With l1_ratio=0 no alpha zeroes the coefficients, so a grid has nowhere to start. "
            "Give a list of alphas."
        )
    if largest == 0:
        return np.full(count, NO_SIGNAL_ALPHA)
    return np.geomspace(largest / l1_ratio, eps * largest / l1_ratio, count)


def largest_alpha(data: Regression, settings: LassoSettings, target: int = 0) -> float:
    """Return the smallest alpha at which the lasso's penalised coefficients are all zero."""
    weights, correlations = settings.penalty_weights, null_correlations(data, settings, target)
    neg_gradient = correlations if settings.positive else np.abs(correlations)
    return float((neg_gradient[weights > 0] / weights[weights > 0]).max(initial=0))


def null_correlations(data: Regression, settings: LassoSettings, target: int) -> Array:
    """Return the correlations with the residual of a fit on the unpenalised columns alone."""
    free = settings.penalty_weights == 0
    if not free.any():
        return np.asarray(data.y_correlations[target])
    prohibitive = ElasticNetPenalty(
        np.where(free, 0, np.finfo(float).max), np.zeros(len(free)), settings.positive
    )
    solver = WorkingSetSolver(GramCache(data), target)
    solver.solve(prohibitive, settings.tol, settings.max_iter)
    solver.remove_bounds()
    return solver.correlations


def one_target(y: Any) -> Any:
    if np.ndim(y) != 1:
        raise ValueError(f"y must be one target, a 1D array; got shape {np.shape(y)}.")
    return y


def checked_l1_ratio(l1_ratio: object) -> float:
    return _checks.real("l1_ratio", l1_ratio, 0, 1, ends="[]")


def checked_penalty_weights(penalty_weights: Any, n_columns: int) -> Array:
    """Return a factor for each column's penalty. None stands for ones."""
    if penalty_weights is None:
        return np.ones(n_columns)
    weights = _checks.array("penalty_weights", penalty_weights, (n_columns,))
    if weights.min() < 0:
        raise InvalidParameterError("penalty_weights must not be negative.")
    return weights


def checked_settings(
    data: Regression, penalty_weights: Any, positive: bool, tol: float, max_iter: int
) -> LassoSettings:
    return LassoSettings(
        checked_penalty_weights(penalty_weights, data.shape[1]),
        _checks.boolean("positive", positive),
        _checks.real("tol", tol, 0),
        _checks.integer("max_iter", max_iter, 1),
    )


def checked_starts(data: Regression, coef_init: Any, settings: LassoSettings) -> Array:
    """Return feasible initial coefficients for each target."""
    shape = data.y_correlations.shape
    if coef_init is None:
        return np.zeros(shape)
    starts = _checks.array("The initial coefficients", np.atleast_2d(coef_init), shape)
    return starts.clip(0) if settings.positive else starts
