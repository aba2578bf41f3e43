"""Least squares and ridge regression: minimise sum(weight (y - X w - b)^2) + alpha |w|^2.

The route follows the table's shape and conditioning, and the answer does not: where columns are
dependent it is the one of least norm. Conditioning and rank are judged on centred columns of unit
length, so neither depends on the units.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._linalg import lapack
from fastml._linalg.design_matrix import Regression, regression_blocks
from fastml._linalg.factorisation import Solved, by_dual, by_gram, by_qr
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso.descent import Penalty
from fastml.solvers.linear.lasso.working_set import (
    MAX_GRAM_COLUMNS,
    WorkingSetSolver,
    gram_cache,
    report,
)
from fastml.solvers.linear.least_squares.conjugate_gradients import by_conjugate_gradients

# A sparse table is factorised up to these sizes, which take about a second.
MAX_SPARSE_COLUMNS, MAX_SPARSE_QR_WORK, MAX_DENSIFIED_VALUES = 1024, 1 << 34, 1 << 21
MATRICES = 4  # that a factorisation holds at once
CANCELLED = 1e-10  # of a sum of squares: a smaller rest may be the rounding of huge values
DROWNING = 1e12  # times a column's usual values: a larger norm leaves them under four digits
DEFAULT_MAX_ITER = 15_000


class LeastSquaresResult(NamedTuple):
    """A least-squares fit, and the method that found it."""

    coef: Array  # of X's float type; with a first axis for the targets if y is 2-D
    intercept: Any
    method: str  # "cholesky", "qr", "svd", "sparse_cg" or "coordinate_descent"
    rank: int | None  # of the centred, weighted X; known if alpha is zero and X was factorised
    singular_values: Array | None  # likewise
    n_iter: Array | None  # for each target, if the method iterates


def fit_least_squares(
    X: Matrix,
    y: Any,
    alpha: Any = 0.0,
    *,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    tol: float = 1e-6,
    max_iter: int | None = None,
    verbose: int = 0,
) -> LeastSquaresResult:
    """Fit least squares, or with a positive `alpha` ridge regression, to each target.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_rows, n_columns)
    y : array of shape (n_rows,) or (n_rows, n_targets)
    alpha : float or array of shape (n_targets,)
        The weight of the squared norm beside the residual sum of squares.
    sample_weight : array of shape (n_rows,), optional
    fit_intercept : bool
    positive : bool
        Keep the coefficients from being negative.
    tol : float
        The relative precision of the methods that iterate: for a large sparse X, or `positive`.
    max_iter : int, optional
        The most iterations of those methods. A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.

    Returns
    -------
    LeastSquaresResult
    """
    positive, tol = _checks.boolean("positive", positive), _checks.real("tol", tol, 0)
    max_iter = DEFAULT_MAX_ITER if max_iter is None else _checks.integer("max_iter", max_iter, 1)
    verbose = _checks.verbosity(verbose)
    centre = _checks.boolean("fit_intercept", fit_intercept)
    blocks = regression_blocks(X, y, sample_weight)
    if not (positive or blocks.is_sparse):
        (n, d), side = blocks.shape, min(blocks.shape)
        copy = n * d if blocks.in_memory and d > n else 0
        _checks.affordable(f"Least squares on {n:,} x {d:,}", 8 * (MATRICES * side**2 + copy))
    data = Regression(blocks, centre)
    ridges = _checked_alphas(alpha, len(data.y_mean)) / data.weight
    with progress("Least squares", None, verbose) as advance:
        solved = None if positive else _factorised(data, ridges)
        may_cancel = solved is None or _may_cancel(data, solved)
        if may_cancel:
            _check_resolved(data, DROWNING)
        if positive:  # which sees only the Gram matrix, and so half the digits
            _check_resolved(data, DROWNING**0.5, targets=False)
            solved = _by_coordinate_descent(data, ridges, tol, max_iter)
        elif solved is None:
            solved = by_conjugate_gradients(data, ridges, tol, max_iter, advance)
        advance()
    coef, rank, singular_values = data.narrowed(solved.coef), None, None
    if solved.root is not None and not ridges.any():
        rank, singular_values = len(solved.root), np.zeros(min(data.shape), data.dtype)
        singular_values[:rank] = np.linalg.svdvals(solved.root) * data.weight**0.5
    anchored = data.anchored(solved.coef, coef) if may_cancel else coef
    intercept, target = data.intercepts(anchored), slice(None) if np.ndim(y) == 2 else 0
    return LeastSquaresResult(
        coef[target], intercept[target], solved.method, rank, singular_values, solved.n_iter
    )


def _factorised(data: Regression, ridges: Array) -> Solved | None:
    """The answer of the cheapest factorisation that is accurate; None if X is too big for any."""
    columns = np.flatnonzero(data.norms)
    n, d = data.shape[0], len(columns)
    if d == 0:
        return Solved(np.zeros(data.y_correlations.shape), "cholesky", np.empty((0, 1)))
    if d > n and data.blocks.in_memory:
        too_big = data.is_sparse and n * data.shape[1] > MAX_DENSIFIED_VALUES
        return None if too_big else by_dual(data, columns, ridges)
    if d > n:  # what the rows' products cannot solve without a copy of X, the columns' may
        solved = None if data.blocks.is_lazy else by_dual(data, columns, ridges)
        if solved or d > MAX_GRAM_COLUMNS:
            return solved
    if data.is_sparse and d > MAX_SPARSE_COLUMNS:
        return None
    if solved := by_gram(data, columns, ridges):
        return solved
    too_big = data.is_sparse and n * d * data.shape[1] > MAX_SPARSE_QR_WORK
    return None if too_big else by_qr(data, columns, ridges)


def _may_cancel(data: Regression, solved: Solved) -> bool:
    """Return whether huge values may cancel each other, in X or between X and a target."""
    if solved.method != "cholesky":
        return True
    if data.shape[0] < np.count_nonzero(data.norms) and not data.blocks.is_lazy:
        return False  # they would have made the rows look dependent
    explained = np.einsum("kj,kj->k", solved.coef, data.y_correlations)
    return bool((explained > (1 - CANCELLED) * data.y_squares).any())


def _check_resolved(data: Regression, ratio: float, *, targets: bool = True) -> None:
    """Refuse huge values that cancel each other, if their rounding drowns the usual values."""
    columns = np.flatnonzero(data.norms / ratio > data.usual_sizes)
    if not len(columns):
        return
    norms = data.norms[columns]
    squares, directions = lapack.eigh(data.gram(columns) / norms / norms[:, None])
    if squares[0] > CANCELLED:
        along = data.y_correlations[:, columns] / norms @ directions
        explained = (along**2 / squares).sum(1)
        if not (targets and (explained > (1 - CANCELLED) * data.y_squares).any()):
            return
    raise ValueError(
        f"Some rows hold values over {ratio:g} times the usual ones in the columns "
        f"{columns[:10].tolist()} of X{', and in y' * bool(squares[0] > CANCELLED)}. Beside those, "
        "float64 loses the other rows. If they stand for missing values, replace them or drop "
        "those rows."
    )


def _by_coordinate_descent(data: Regression, ridges: Array, tol: float, max_iter: int) -> Solved:
    cache, zeros = gram_cache(data, len(ridges)), np.zeros(data.shape[1])
    solvers = [WorkingSetSolver(cache, target) for target in range(len(ridges))]
    solutions = [
        solver.solve(Penalty(zeros, zeros + ridge, True), tol, max_iter)
        for solver, ridge in zip(solvers, ridges, strict=True)
    ]
    report(solutions)
    sweeps = np.array([solution.sweeps for solution in solutions])
    return Solved(np.array([solver.coef for solver in solvers]), "coordinate_descent", None, sweeps)


def _checked_alphas(alpha: Any, n_targets: int) -> Array:
    alphas = [_checks.real("alpha", each, 0) for each in np.ravel(np.asarray(alpha, object))]
    if len(alphas) not in (1, n_targets):
        raise InvalidParameterError(
            f"alpha must be one number, or one for each of {n_targets} targets; got {len(alphas)}."
        )
    return np.broadcast_to(alphas, n_targets)
