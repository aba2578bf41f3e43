"""Choose the elastic net's alpha and ratio by cross-validation.

A fold is the whole table with its other rows weighted zero, so X is never copied.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Regression, regression
from fastml._linalg.matmul import product
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso import screening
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
from fastml.solvers.linear.lasso.fold_grams import HeldOutGrams, are_worth_sharing
from fastml.solvers.linear.lasso.gram_cache import GramCache, gram_cache
from fastml.solvers.linear.lasso.working_set import Solution, WorkingSetSolver, warn_if_unconverged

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

    with backend_for(data.pass_seconds * len(splits)):
        validation = _Validation(data, y, splits, settings, list(zip(grids, ratios, strict=True)))
        errors = validation.errors(verbose)
        which, step = np.unravel_index(errors.mean(-1).argmin(), errors.shape[:2])
        alpha = float(grids[which][step])
        solver = WorkingSetSolver(validation.cache(data, None, 1), 0)
        solution = settings.solve(solver, alpha, ratios[which])
    best = LassoResult._make(field[0] for field in lasso_result(data, [solver.coef], [solution]))
    return LassoCVResult(np.array(grids), errors, alpha, ratios[which], best)


class _Path(NamedTuple):
    """The coefficients at each alpha, for the columns that are used at any."""

    columns: Array
    coefs: Array
    solutions: list[Solution]


class _Validation:
    """The paths of all folds, one for each pair of a grid and a ratio.

    Passes over the rows use all threads, so they are taken fold after fold. Descents are serial,
    so the paths of several folds run side by side.
    """

    def __init__(
        self,
        data: Regression,
        y: Any,
        splits: list[tuple[Any, Any]],
        settings: LassoSettings,
        grids: list[tuple[Array, float]],
    ) -> None:
        self.data, self.y, self.splits, self.settings, self.grids = data, y, splits, settings, grids
        self.n_solves = len(grids) * len(grids[0][0])
        self._is_whole = GramCache(data).whole_is_cheaper(self.n_solves)
        self._held_out: HeldOutGrams | None = None
        if self._is_whole and are_worth_sharing(data, len(splits)):
            tests = run_tasks(lambda split: _fold_weights(data, split[1]), splits)
            self._held_out = HeldOutGrams(data, tests)

    def errors(self, verbose: int) -> Array:
        """Return the error for each ratio, alpha and fold, and warn if a fit did not converge."""
        at_once = 1 if self.data.size < PARALLEL_SIZE else thread_count()
        errors, solutions = [], []
        with progress("Lasso folds", len(self.splits), verbose) as advance:
            for batch in spans(len(self.splits), at_once):
                for fold_errors, found in self._validate(range(batch.start, batch.stop), at_once):
                    errors.append(fold_errors)
                    solutions += found
                    advance()
        warn_if_unconverged(solutions)
        return np.stack(errors, axis=-1)

    def cache(self, fold: Regression, number: int | None, n_solves: int) -> GramCache:
        """Return the cache for a fold, or with no `number` for all rows."""
        if self._held_out is None or (matrix := self._held_out.gram(fold, number)) is None:
            return gram_cache(fold, n_solves)
        cache = GramCache(fold)
        cache.fill(matrix)
        return cache

    def _validate(self, numbers: range, at_once: int) -> list[tuple[Array, list[Solution]]]:
        """Return the errors and the solutions of some folds."""
        splits = [self.splits[number] for number in numbers]
        trains, tests = zip(*run_tasks(self._weights, splits), strict=True)
        caches = [
            self.cache(self._fold(train), number, self.n_solves)
            for number, train in zip(numbers, trains, strict=True)
        ]
        jobs = [(cache, *grid) for cache in caches for grid in self.grids]
        paths = run_tasks(lambda job: self._follow(*job), jobs, at_once=at_once)

        def score(place: int) -> tuple[Array, list[Solution]]:
            own = paths[place * len(self.grids) : (place + 1) * len(self.grids)]
            errors = np.array([_errors(caches[place].data, tests[place], path) for path in own])
            return errors, [solution for path in own for solution in path.solutions]

        return run_tasks(score, range(len(numbers)), at_once=at_once if self.data.is_sparse else 1)

    def _weights(self, split: tuple[Any, Any]) -> tuple[Array, Array]:
        train, test = split
        return _fold_weights(self.data, train), _fold_weights(self.data, test)

    def _fold(self, weights: Array) -> Regression:
        data = self.data
        fold = regression(data.table, self.y, weights, data.centre)
        if not self._is_whole and screening.choose_route(fold) == "quantised":
            fold.quantised = data.quantised
        return fold

    def _follow(self, cache: GramCache, alphas: Array, l1_ratio: float) -> _Path:
        supports, values, solutions = [], [], []
        for coef, solution in follow_path(cache.for_task(), self.settings, alphas, l1_ratio):
            supports.append((coef != 0).nonzero()[0])
            values.append(coef[supports[-1]])
            solutions.append(solution)
        columns = np.unique(np.concatenate(supports))
        coefs = np.zeros((len(columns), len(alphas)))
        for step, support in enumerate(supports):
            coefs[columns.searchsorted(support), step] = values[step]
        return _Path(columns, coefs, solutions)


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


def _errors(fold: Regression, test: Array, path: _Path) -> Array:
    """Return the weighted mean squared error at each alpha of a path."""
    scores, row_values = _scorer(fold, path.columns, path.coefs)
    offsets, y = np.einsum("jk,j", path.coefs, fold.mean_offset[path.columns]), fold.all_rows.y

    def task(rows: Array) -> Array:
        residuals = scores(rows)
        residuals -= offsets
        residuals -= y[rows]
        return np.asarray(np.einsum("ik,i->k", np.square(residuals, out=residuals), test[rows]))

    held_out = test.nonzero()[0]
    batches = (held_out[span] for span in spans(len(held_out), SCORED_VALUES // row_values + 1))
    return np.asarray(map_reduce(task, batches, operator.iadd) / test.sum())


def _scorer(fold: Regression, columns: Array, coefs: Array) -> tuple[Callable[[Array], Array], int]:
    """Return a function that gives (X - origin)[rows, columns] @ coefs, and its values per row."""
    table, origin = fold.table, fold.origin[columns]
    if not isinstance(table, Compressed):

        def dense_scores(rows: Array) -> Array:
            X = np.asarray(table[np.ix_(rows, columns)], order="C")
            return product(X, coefs, column_origin=origin, in_task=True)

        return dense_scores, sum(coefs.shape)
    # A held-out row may lack a value that all the fold's rows have, so those are made dense.
    by_row, moved = sparse.csc_array(table[:3], fold.shape)[:, columns].tocsr(), origin != 0
    unmoved = coefs * ~moved[:, None]

    def sparse_scores(rows: Array) -> Array:
        X = by_row[rows]
        dense = np.einsum("ij,jk", X[:, moved].toarray() - origin[moved], coefs[moved])
        return np.asarray(X @ unmoved + dense)

    return sparse_scores, coefs.shape[1] + int(moved.sum())
