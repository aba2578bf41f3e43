"""Choose the elastic net's alpha and ratio by cross-validation.

A fold is the whole table with its other rows weighted zero, so X is never copied.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._layouts.design import strided
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Regression, regression
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso.fit import (
    LassoResult,
    LassoSettings,
    alpha_grids,
    checked_l1_ratio,
    checked_settings,
    follow_path,
    lasso_result,
    one_target,
)
from fastml.solvers.linear.lasso.working_set import (
    Solution,
    WorkingSetSolver,
    gram_cache,
    warn_if_unconverged,
)

PARALLEL_SIZE = 1 << 20  # on fewer values a path is mostly Python, which threads only slow down
SCORED_VALUES = 1 << 18  # values of held-out rows that are gathered at a time


class LassoCVResult(NamedTuple):
    """The validation errors along each path, and the fit at the best penalty.

    Attributes
    ----------
    alphas : ndarray of shape (n_ratios, n_alphas)
    errors : ndarray of shape (n_ratios, n_alphas, n_folds)
        The mean squared errors on the held-out rows.
    alpha, l1_ratio : float
        The pair with the lowest mean error.
    best : LassoResult
        The fit with that pair on all rows.
    """

    alphas: Array
    errors: Array
    alpha: float
    l1_ratio: float
    best: LassoResult


def fit_lasso_cv(
    X: Matrix,
    y: Any,
    folds: Iterable[tuple[Any, Any]],
    alphas: Any = 100,
    *,
    eps: float = 1e-3,
    l1_ratio: Any = 1.0,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    verbose: int = 0,
) -> LassoCVResult:
    """Follow the path on each fold, and refit where the mean validation error is least.

    Parameters
    ----------
    X, y, alphas, eps, sample_weight, penalty_weights, fit_intercept, positive, tol, max_iter
        As for `fit_lasso_path`.
    folds : iterable of (train, test)
        Row numbers or masks.
    l1_ratio : float or list of floats
        The shares of the L1 norm to try.
    verbose : int
        If positive, show a progress bar.

    Returns
    -------
    LassoCVResult
    """
    ratios = [checked_l1_ratio(ratio) for ratio in np.ravel(np.asarray(l1_ratio, object))]
    if not ratios:
        raise InvalidParameterError("l1_ratio must not be empty.")
    verbose = _checks.verbosity(verbose)
    if not sparse.issparse(X):  # the folds need all rows at once
        X = _checks.matrix("X", X, any_order=True, scan=False)
    data = regression(X, one_target(y), sample_weight, fit_intercept)
    settings = checked_settings(data, penalty_weights, positive, tol, max_iter)
    grids = alpha_grids(data, settings, alphas, eps, ratios)
    splits = list(folds)
    if not splits:
        raise ValueError("Cross-validation needs at least one fold.")

    with (
        backend_for(data.pass_seconds * len(splits)),
        progress("Lasso folds", len(splits), verbose) as advance,
    ):

        def validate(split: tuple[Any, Any]) -> tuple[Array, list[Solution]]:
            train, test = (_fold_weights(data, rows) for rows in split)
            found = _validate(data, y, train, test, settings, grids, ratios)
            advance()
            return found

        outcomes = run_tasks(validate, splits, at_once=1 if data.size < PARALLEL_SIZE else None)
    warn_if_unconverged([solution for _, solutions in outcomes for solution in solutions])
    errors = np.stack([fold_errors for fold_errors, _ in outcomes], axis=-1)
    which, step = np.unravel_index(errors.mean(-1).argmin(), errors.shape[:2])
    alpha, solver = float(grids[which][step]), WorkingSetSolver(gram_cache(data, 1), 0)
    solution = settings.solve(solver, alpha, ratios[which])
    best = LassoResult._make(field[0] for field in lasso_result(data, [solver.coef], [solution]))
    return LassoCVResult(np.array(grids), errors, alpha, ratios[which], best)


def _fold_weights(data: Regression, rows: Any) -> Array:
    """Return each row's weight times the number of times that it occurs in `rows`."""
    if not len(rows):
        raise ValueError("A fold has no rows to train on, or none to test on.")
    try:
        counts = np.bincount(np.arange(data.shape[0])[np.asarray(rows)], minlength=data.shape[0])
    except IndexError as error:
        raise ValueError(f"A fold does not index the rows of X: {error}") from error
    weights = counts * (1.0 if data.weights is None else data.weights)
    if not weights.any():
        raise ValueError("A fold has no weight to train on, or none to test on.")
    return np.asarray(weights)


def _validate(
    data: Regression,
    y: Any,
    train: Array,
    test: Array,
    settings: LassoSettings,
    grids: list[Array],
    ratios: list[float],
) -> tuple[Array, list[Solution]]:
    """Return one fold's errors and solutions, for each ratio and alpha."""
    fold = regression(data.table, y, train, data.centre)
    cache, errors, solutions = gram_cache(fold, len(grids) * len(grids[0])), [], []
    for grid, ratio in zip(grids, ratios, strict=True):
        path = []
        for coef, solution in follow_path(cache, settings, grid, ratio):
            support = (coef != 0).nonzero()[0]
            path.append((support, coef[support]))
            solutions.append(solution)
        errors.append(_errors(fold, test, path))
    return np.array(errors), solutions


def _errors(fold: Regression, test: Array, path: list[tuple[Array, Array]]) -> Array:
    """Return the weighted mean squared error of each (support, values) of a path."""
    used = np.unique(np.concatenate([support for support, _ in path]))
    coefs = np.zeros((len(path), len(used)))
    for coef, (support, values) in zip(coefs, path, strict=True):
        coef[used.searchsorted(support)] = values
    held_out, errors = test.nonzero()[0], np.zeros(len(path))
    for rows, scores in _centred_scores(fold, held_out, used, coefs):
        checkpoint()
        scores -= fold.all_rows.y[rows, 0]
        errors += np.einsum("ki,ki,i->k", scores, scores, test[rows])
    return np.asarray(errors / test.sum())


def _centred_scores(
    fold: Regression, rows: Array, columns: Array, coefs: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield batches of `rows` with their scores for each row of `coefs`, centred as the fold is."""
    table, origin = fold.table, fold.origin[columns]
    offsets = np.einsum("kj,j", coefs, fold.mean_offset[columns])[:, None]
    if isinstance(table, Compressed):
        # A held-out row may lack a value that all the fold's rows have, so those are made dense.
        by_row = sparse.csc_array(table[:3], fold.shape)[:, columns].tocsr()
        moved, by_column = origin != 0, np.ascontiguousarray(coefs.T)
        unmoved = by_column * ~moved[:, None]
        for span in spans(len(rows), SCORED_VALUES // (len(coefs) + int(moved.sum())) + 1):
            X = by_row[rows[span]]
            dense = np.einsum("kj,ij", coefs[:, moved], X[:, moved].toarray() - origin[moved]).T
            yield rows[span], (X @ unmoved).T + dense - offsets
    elif not len(columns):
        yield rows, np.zeros((len(coefs), len(rows)))
    else:
        for span in spans(len(rows), SCORED_VALUES // (len(coefs) + len(columns)) + 1):
            X = strided(np.asarray(table[np.ix_(rows[span], columns)], order="C"))
            scores = np.zeros((len(coefs), X.n_rows))
            kernels.linalg.design_matrix.add_scores(X, origin, coefs, scores)
            yield rows[span], scores - offsets
