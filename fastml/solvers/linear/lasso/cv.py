"""Choose the elastic net's alpha and ratio by cross-validation."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._linalg.design_matrix import Regression, regression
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
from fastml.solvers.linear.validation import (
    SCORED_VALUES,
    ValidationCurve,
    fold_weights,
    row_scorer,
)

# With fewer values and a shorter side, a path is mostly Python, which threads only slow down.
PARALLEL_SIZE, PARALLEL_SIDE = 1 << 20, 400


class LassoCVResult(NamedTuple):
    """The validation errors along each path, and the fit at the best penalty.

    Attributes
    ----------
    alphas : ndarray of shape (n_ratios, n_alphas)
    errors : ndarray of shape (n_ratios, n_alphas, n_folds)
        The mean squared errors on the held-out rows.
    alpha, l1_ratio : float
        The chosen pair.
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
    one_standard_error: bool = False,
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
    one_standard_error : bool
        At the best ratio, refit at the largest alpha whose mean error is within one standard error
        of the least.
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
    one_standard_error = _checks.boolean("one_standard_error", one_standard_error)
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
        which = int(errors.mean(-1).min(-1).argmin())
        curve = ValidationCurve.of(grids[which], -errors[which])
        alpha = float(curve.alphas[curve.choice(one_standard_error)])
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
            tests = run_tasks(lambda split: self._side_weights(split[1]), splits)
            self._held_out = HeldOutGrams(data, tests)

    def errors(self, verbose: int) -> Array:
        """Return the error for each ratio, alpha and fold, and warn if a fit did not converge."""
        is_large = self.data.size >= PARALLEL_SIZE or min(self.data.shape) >= PARALLEL_SIDE
        at_once = thread_count() if is_large else 1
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
        return self._side_weights(train), self._side_weights(test)

    def _side_weights(self, rows: Any) -> Array:
        return fold_weights(self.data.weights, self.data.shape[0], rows)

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


def _errors(fold: Regression, test: Array, path: _Path) -> Array:
    """Return the weighted mean squared error at each alpha of a path."""
    (scores, row_values), y = row_scorer(fold, path.columns, path.coefs), fold.all_rows.y

    def task(rows: Array) -> Array:
        residuals = scores(rows)
        residuals -= y[rows]
        return np.asarray(np.einsum("ik,i->k", np.square(residuals, out=residuals), test[rows]))

    held_out = test.nonzero()[0]
    batches = (held_out[span] for span in spans(len(held_out), SCORED_VALUES // row_values + 1))
    return np.asarray(map_reduce(task, batches, operator.iadd) / test.sum())
