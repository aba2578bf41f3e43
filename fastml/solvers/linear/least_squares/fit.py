"""Least squares and ridge regression: minimise sum(weight (y - X w - b)^2) + alpha sum(p w^2).

The route follows the table's shape and conditioning, and the answer does not: where columns are
dependent it is the one of least norm. Conditioning and rank are judged on centred columns of unit
length, so neither depends on the units.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._linalg import lapack
from fastml._linalg.design_matrix import Regression, regression_blocks
from fastml._linalg.factorisation import LeastSquaresSolution, solve_dual, solve_gram, solve_qr
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso.descent import ElasticNetPenalty
from fastml.solvers.linear.lasso.fit import checked_penalty_weights
from fastml.solvers.linear.lasso.gram_cache import MAX_GRAM_COLUMNS, gram_cache
from fastml.solvers.linear.lasso.working_set import WorkingSetSolver, warn_if_unconverged
from fastml.solvers.linear.least_squares.conjugate_gradients import solve_conjugate_gradients
from fastml.solvers.linear.least_squares.penalty_weights import solve_weighted
from fastml.solvers.linear.least_squares.systems import DualSystem, PrimalSystem

# A sparse table is factorised up to these sizes, which take about a second.
MAX_SPARSE_COLUMNS, MAX_SPARSE_QR_WORK, MAX_DENSIFIED_VALUES = 1024, 1 << 34, 1 << 21
MATRICES = 4  # square matrices that a factorisation holds at once
MIN_UNEXPLAINED = 1e-10  # a smaller share of a sum of squares may be the rounding of huge values
MAX_NORM_RATIO = 1e12  # a norm this many times the usual values leaves them only four digits
DEFAULT_MAX_ITER = 15_000


class LeastSquaresResult(NamedTuple):
    """A least-squares fit, and the method that found it.

    Attributes
    ----------
    coef : ndarray of shape (n_columns,) or (n_targets, n_columns)
        The coefficients, in X's float type.
    intercept : float or ndarray of shape (n_targets,)
        It is always float64, because it must cancel the columns' offsets.
    method : {"cholesky", "qr", "svd", "sparse_cg", "coordinate_descent"}
    rank : int or None
        The rank of the centred, weighted X. It is known if alpha is zero and X was factorised.
    singular_values : ndarray or None
        Its singular values, which are known in the same cases.
    n_iter : ndarray of shape (n_targets,) or None
        The number of iterations, if the method iterates.
    """

    coef: Array
    intercept: Any
    method: str
    rank: int | None
    singular_values: Array | None
    n_iter: Array | None


class LeastSquaresSettings(NamedTuple):
    """The checked options of a fit."""

    penalty_weights: Array
    positive: bool = False
    tol: float = 1e-6
    max_iter: int = DEFAULT_MAX_ITER


def fit_least_squares(
    X: Matrix,
    y: Any,
    alpha: Any = 0.0,
    *,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    tol: float = 1e-6,
    max_iter: int | None = None,
    verbose: int = 0,
    memo: Memo | None = None,
) -> LeastSquaresResult:
    """Fit least squares, or with a positive `alpha` ridge regression, to each target.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_rows, n_columns)
    y : array of shape (n_rows,) or (n_rows, n_targets)
    alpha : float or array of shape (n_targets,)
        The weight of the squared norm beside the residual sum of squares.
    sample_weight : array of shape (n_rows,), optional
    penalty_weights : array of shape (n_columns,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    fit_intercept : bool
    positive : bool
        Keep the coefficients from being negative.
    tol : float
        The relative precision of the methods that iterate: for a large sparse X, or `positive`.
    max_iter : int, optional
        The most iterations of those methods. A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.
    memo : Memo, optional
        For fastml's searches: what fits that differ only in alpha share.

    Returns
    -------
    LeastSquaresResult
    """
    positive, tol = _checks.boolean("positive", positive), _checks.real("tol", tol, 0)
    max_iter = DEFAULT_MAX_ITER if max_iter is None else _checks.integer("max_iter", max_iter, 1)
    verbose = _checks.verbosity(verbose)
    centre = _checks.boolean("fit_intercept", fit_intercept)
    memo = memo or Memo()

    def design() -> Regression:
        blocks = regression_blocks(X, y, sample_weight)
        if not (positive or blocks.is_sparse):
            (n, d), side = blocks.shape, min(blocks.shape)
            copy = n * d if blocks.in_memory and d > n else 0
            _checks.check_memory(f"Least squares on {n:,} x {d:,}", 8 * (MATRICES * side**2 + copy))
        return Regression(blocks, centre)

    data = memo.once("design", design)
    ridges = _checked_alphas(alpha, len(data.y_mean)) / data.weight
    weights = checked_penalty_weights(penalty_weights, data.shape[1])
    settings = LeastSquaresSettings(weights, positive, tol, max_iter)
    with backend_for(data.pass_seconds), progress("Least squares", None, verbose) as advance:
        solved, may_cancel = solve(data, ridges, settings, advance, memo)
        advance()
    coef, rank, singular_values = data.cast_coefficients(solved.coef), None, None
    if solved.root is not None and not ridges.any():
        rank, singular_values = len(solved.root), np.zeros(min(data.shape), data.dtype)
        singular_values[:rank] = np.linalg.svdvals(solved.root) * data.weight**0.5
    coefficients_for_intercept = (
        data.coefficients_for_intercept(solved.coef, coef) if may_cancel else coef
    )
    intercept, target = (
        data.intercepts(coefficients_for_intercept),
        slice(None) if np.ndim(y) == 2 else 0,
    )
    return LeastSquaresResult(
        coef[target], intercept[target], solved.method, rank, singular_values, solved.n_iter
    )


def solve(
    data: Regression,
    ridges: Array,
    settings: LeastSquaresSettings,
    advance: Advance = lambda steps=1, **figures: None,
    memo: Memo | None = None,
) -> tuple[LeastSquaresSolution, bool]:
    """Solve for each target at its ridge, and tell whether huge values may cancel in the fit."""
    weights, positive, tol, max_iter = settings
    penalised = weights[data.norms > 0]
    ridges = ridges if penalised.any() or not len(penalised) else np.zeros(len(ridges))
    if positive:
        solved = None
    elif ridges.any() and (penalised != 1).any():
        solved = _factorised_with_weights(data, ridges, weights, memo or Memo())
    else:
        solved = _factorised(data, ridges, memo)
    may_cancel = check_cancellation(data, solved)
    if positive:  # coordinate descent works on the Gram matrix, which keeps half the digits
        _check_resolved(data, MAX_NORM_RATIO**0.5, targets=False)
        solved = _solve_nonnegative(data, ridges, settings)
    elif solved is None:
        solved = solve_conjugate_gradients(data, ridges, weights, tol, max_iter, advance)
    return solved, may_cancel


def check_cancellation(data: Regression, solved: LeastSquaresSolution | None) -> bool:
    """Return whether huge values may cancel in a fit, and raise if that loses the other rows."""
    may_cancel = solved is None or _may_cancel(data, solved)
    if may_cancel:
        _check_resolved(data, MAX_NORM_RATIO)
    return may_cancel


def choose_route(data: Regression, n_varying: int) -> str:
    """Return "gram", "dual" or "sparse_cg", for a table with `n_varying` non-constant columns."""
    n_rows, n_columns = data.shape
    if n_varying <= n_rows:
        return "sparse_cg" if data.is_sparse and n_varying > MAX_SPARSE_COLUMNS else "gram"
    if data.blocks.is_lazy:
        return "sparse_cg" if n_varying > MAX_GRAM_COLUMNS else "gram"
    return "sparse_cg" if data.is_sparse and n_rows * n_columns > MAX_DENSIFIED_VALUES else "dual"


def _factorised(
    data: Regression, ridges: Array, memo: Memo | None = None
) -> LeastSquaresSolution | None:
    """Solve by the cheapest accurate factorisation. Return None if X is too large for any."""
    columns, memo = np.flatnonzero(data.norms), memo or Memo()
    n, d = data.shape[0], len(columns)
    if d == 0:
        return LeastSquaresSolution(
            np.zeros(data.y_correlations.shape), "cholesky", np.empty((0, 1))
        )
    route = choose_route(data, d)
    if route == "sparse_cg":
        return None
    if route == "dual":  # it fails only on a memory map too large to copy, which "gram" can read
        solved = solve_dual(data, columns, ridges, memo)
        if solved or d > MAX_GRAM_COLUMNS:
            return solved
    if solved := solve_gram(data, columns, ridges, memo):
        return solved
    too_big = data.is_sparse and n * d * data.shape[1] > MAX_SPARSE_QR_WORK
    return None if too_big else solve_qr(data, columns, ridges, memo)


def _factorised_with_weights(
    data: Regression, ridges: Array, weights: Array, memo: Memo
) -> LeastSquaresSolution | None:
    route = choose_route(data, int(np.count_nonzero(data.norms)))
    if route == "sparse_cg":
        return None
    kind: type[DualSystem | PrimalSystem] = DualSystem if route == "dual" else PrimalSystem
    system = memo.once("system", lambda: kind(data, weights))
    return solve_weighted(system, ridges, weights, _factorised)


def _may_cancel(data: Regression, solved: LeastSquaresSolution) -> bool:
    """Return whether huge values may cancel each other, in X or between X and a target."""
    if solved.method != "cholesky":
        return True
    if data.shape[0] < np.count_nonzero(data.norms) and not data.blocks.is_lazy:
        return False  # they would have made the rows look dependent
    explained = np.einsum("kj,kj->k", solved.coef, data.y_correlations)
    return bool((explained > (1 - MIN_UNEXPLAINED) * data.y_squares).any())


def _check_resolved(data: Regression, ratio: float, *, targets: bool = True) -> None:
    """Raise if huge values cancel each other and their rounding exceeds the usual values."""
    columns = np.flatnonzero(data.norms / ratio > data.usual_sizes)
    if not len(columns):
        return
    norms = data.norms[columns]
    squares, directions = lapack.eigh(data.gram(columns) / norms / norms[:, None])
    if squares[0] > MIN_UNEXPLAINED:
        along = data.y_correlations[:, columns] / norms @ directions
        explained = (along**2 / squares).sum(1)
        if not (targets and (explained > (1 - MIN_UNEXPLAINED) * data.y_squares).any()):
            return
    also_y = ", and in y" if squares[0] > MIN_UNEXPLAINED else ""
    raise ValueError(
        f"Some rows hold values over {ratio:g} times the usual ones in the columns "
        f"{columns[:10].tolist()} of X{also_y}. Beside those, "
        "float64 loses the other rows. If they stand for missing values, replace them or drop "
        "those rows."
    )


def _solve_nonnegative(
    data: Regression, ridges: Array, settings: LeastSquaresSettings
) -> LeastSquaresSolution:
    weights, _, tol, max_iter = settings
    cache, zeros = gram_cache(data, len(ridges)), np.zeros(data.shape[1])
    solvers = [WorkingSetSolver(cache, target) for target in range(len(ridges))]
    solutions = [
        solver.solve(ElasticNetPenalty(zeros, ridge * weights, True), tol, max_iter)
        for solver, ridge in zip(solvers, ridges, strict=True)
    ]
    warn_if_unconverged(solutions)
    sweeps = np.array([solution.sweeps for solution in solutions])
    return LeastSquaresSolution(
        np.array([solver.coef for solver in solvers]), "coordinate_descent", None, sweeps
    )


def _checked_alphas(alpha: Any, n_targets: int) -> Array:
    alphas = [_checks.real("alpha", each, 0) for each in np.ravel(np.asarray(alpha, object))]
    if len(alphas) not in (1, n_targets):
        raise InvalidParameterError(
            f"alpha must be one number, or one for each of {n_targets} targets; got {len(alphas)}."
        )
    return np.broadcast_to(alphas, n_targets)
