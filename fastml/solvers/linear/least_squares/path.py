"""Ridge regression at many alphas: on all rows, on folds, and with each row left out.

All alphas share one Gram matrix, of the columns or of the rows. A few alphas then get a Cholesky
factorisation each, and many share one eigendecomposition. An alpha that leaves the system
ill-conditioned is fitted as `fit_least_squares` would. On a large sparse table, the alphas share
steps of conjugate gradients instead.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._linalg.design_matrix import Regression, regression
from fastml._linalg.factorisation import Cholesky, LeastSquaresSolution
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.linear.lasso.fit import checked_penalty_weights
from fastml.solvers.linear.lasso.fold_grams import HeldOutGrams, are_worth_sharing
from fastml.solvers.linear.least_squares import fit, inverses
from fastml.solvers.linear.least_squares.conjugate_gradients import conjugate_gradient_path
from fastml.solvers.linear.least_squares.leave_one_out import dual_residuals, primal_residuals
from fastml.solvers.linear.least_squares.penalty_weights import MAX_CONDITION
from fastml.solvers.linear.least_squares.systems import DualSystem, PrimalSystem
from fastml.solvers.linear.validation import SCORED_VALUES, fold_weights, row_scorer

MAX_SCORING_CONDITION = 1e10  # leave-one-out residuals only rank the alphas: six digits serve
EIGH_SOLVES, EIGH_INVERSES = 8, 7  # the factorisations that cost as much as an eigendecomposition
MIN_RESIDUALS = 1 << 22  # so many may be held at once, however small X is


class RidgePath(NamedTuple):
    """The fits of ridge regression at several alphas.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The alphas, in the order in which they were given.
    coefs : ndarray of shape (n_alphas, n_columns) or (n_alphas, n_targets, n_columns)
        The coefficients, in X's float type.
    intercepts : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
    """

    alphas: Array
    coefs: Array
    intercepts: Array


def fit_ridge_path(
    X: Matrix,
    y: Any,
    alphas: Any,
    *,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    tol: float = 1e-6,
) -> RidgePath:
    """Fit ridge regression at each alpha, for little more than the cost of one fit.

    Parameters
    ----------
    X, y, sample_weight, penalty_weights, fit_intercept, tol
        As for `fit_least_squares`.
    alphas : array of shape (n_alphas,)
        The weights of the penalty beside the residual sum of squares, in any order.

    Returns
    -------
    RidgePath

    Examples
    --------
    >>> from fastml.solvers import fit_ridge_path
    >>> fit_ridge_path([[0], [1], [2]], [1, 3, 5], [0, 2, 6]).coefs.round(3).ravel()
    array([2. , 1. , 0.5])
    """
    data = regression(X, y, sample_weight, fit_intercept)
    path = RidgeProblem(data, y, penalty_weights, tol).path(checked_ridge_alphas(alphas))
    return path if np.ndim(y) == 2 else RidgePath(path.alphas, *(each[:, 0] for each in path[1:]))


def checked_ridge_alphas(alphas: Any) -> Array:
    """Return one alpha or a list of them as an array."""
    given = np.atleast_1d(np.asarray(alphas, object))
    if given.ndim != 1 or not len(given):
        raise InvalidParameterError(f"alphas must be a number or a list; got {alphas!r}.")
    return np.array([_checks.real(f"alphas[{i}]", alpha, 0) for i, alpha in enumerate(given)])


class RidgeProblem:
    """One table with its targets, and the system that all its fits share.

    Results always have an axis for the targets.
    """

    def __init__(self, data: Regression, y: Any, penalty_weights: Any, tol: float) -> None:
        self.data, self.y, self.tol = data, y, _checks.real("tol", tol, 0)
        self.penalty_weights = checked_penalty_weights(penalty_weights, data.shape[1])
        self._n_varying = int(np.count_nonzero(data.norms))
        self._route = fit.choose_route(data, self._n_varying)
        if (
            self._route == "sparse_cg"
            and data.is_sparse
            and data.shape[0] <= fit.MAX_SPARSE_COLUMNS
        ):
            self._route = "dual"  # the rows' products need no dense copy of X
        self._system: PrimalSystem | DualSystem | None = None
        self._held_out: HeldOutGrams | None = None

    @classmethod
    def in_memory(
        cls,
        X: Matrix,
        y: Any,
        sample_weight: Any,
        penalty_weights: Any,
        fit_intercept: bool,
        tol: float = 1e-4,
    ) -> "RidgeProblem":
        """Return a problem that has all its rows at hand, as cross-validation needs."""
        if not sparse.issparse(X):
            X = _checks.matrix("X", X, any_order=True, scan=False)
        return cls(regression(X, y, sample_weight, fit_intercept), y, penalty_weights, tol)

    def path(self, alphas: Array) -> RidgePath:
        """Return the fits at these alphas."""
        return self._rounded(alphas, self._coefficients(alphas))

    def fit(self, alphas: Array) -> tuple[Array, Array]:
        """Return the coefficients and intercepts at one alpha, or at one for each target."""
        coef = np.empty(self.data.y_correlations.shape)
        alphas = np.broadcast_to(alphas, len(coef))
        for alpha in np.unique(alphas):
            coef[alphas == alpha] = self._coefficients(np.array([alpha]))[0, alphas == alpha]
        return self._rounded(alphas, coef)[1:]

    def fold_paths(
        self, folds: list[tuple[Any, Any]], alphas: Array
    ) -> Iterator[tuple[Array, RidgePath, Array]]:
        """Yield each fold's test rows, its path, and their residuals along that path.

        The residuals have the shape (n_alphas, n_test_rows, n_targets).
        """
        data, n_rows = self.data, self.data.shape[0]
        tests = (fold_weights(data.weights, n_rows, test) for _, test in folds)
        if self._route == "gram" and not data.is_sparse and are_worth_sharing(data, len(folds)):
            self._held_out = HeldOutGrams(data, list(tests))

        def fit_fold(number: int) -> tuple[Array, RidgePath, Array]:
            train, test = folds[number]
            fold_weights(data.weights, n_rows, test)  # checks the rows
            fold = self._with_weights(fold_weights(data.weights, n_rows, train), number)
            coefs, rows = fold._coefficients(alphas), np.arange(n_rows)[np.asarray(test)]
            return rows, fold._rounded(alphas, coefs), fold._residuals(coefs, rows)

        # Conjugate gradients take their scores on one core, so their folds run side by side.
        for batch in spans(len(folds), thread_count() if self._route == "sparse_cg" else 1):
            numbers = range(len(folds))[batch]
            yield from run_tasks(fit_fold, numbers) if len(numbers) > 1 else map(fit_fold, numbers)

    def leave_one_out(self, alphas: Array, by_qr: bool = False) -> Iterator[tuple[Array, Array]]:
        """Yield the numbers of some positive alphas, and each row's residual in the fit without it.

        The residuals have the shape (n_alphas, n_rows, n_targets), and take about as much room as X
        at most. With `by_qr`, X is factorised as if it were ill-conditioned.
        """
        data, order = self.data, np.argsort(alphas, kind="stable")
        weights = np.ones(data.shape[0]) if data.weights is None else data.weights
        if (n_counted := np.count_nonzero(weights)) < 2:
            raise ValueError("Leave-one-out needs two rows with weight, and X has only 1 sample.")
        self._route = "dual" if n_counted <= self._n_varying + 1 else "gram"
        step = max(data.size, MIN_RESIDUALS) // data.all_rows.y.size + 1
        if not self._n_varying:
            empty = inverses.Inverses(order, np.empty((0, 0)), np.empty((len(order), 0)))
            found: Iterable[inverses.Inverses] = [empty]
        else:
            found = self._inverses(alphas[order] / data.weight, by_qr)
        for which, basis, gains in found:
            for span in spans(len(which), step):
                numbers = order[which[span]]
                some = inverses.Inverses(numbers, basis, gains[span])
                yield numbers, self._left_out_residuals(some, alphas[numbers], weights)

    def _left_out_residuals(self, some: inverses.Inverses, alphas: Array, weights: Array) -> Array:
        with backend_for(self.data.pass_seconds):
            system = self._shared_system()
            if isinstance(system, DualSystem):
                residuals = dual_residuals(system, some)
            else:
                residuals = primal_residuals(system, some)
        open_rows = np.flatnonzero(np.isnan(residuals[:, :, 0].sum(0)))
        if len(unweighted := open_rows[weights[open_rows] == 0]):
            residuals[:, unweighted] = self._residuals(self._coefficients(alphas), unweighted)
        for row in open_rows[weights[open_rows] > 0]:
            others = self._with_weights(weights * (np.arange(len(weights)) != row))
            unknown = np.isnan(residuals[:, row, 0])
            found = others._residuals(others._coefficients(alphas[unknown]), np.array([row]))
            residuals[unknown, row] = found[:, 0]
        return residuals

    def _inverses(self, ridges: Array, by_qr: bool) -> Iterator[inverses.Inverses]:
        system = self._shared_system()
        matrix, penalty = system.matrix, system.penalty
        pass_cost = self.data.shape[0] / len(matrix) if isinstance(system, PrimalSystem) else 0
        if not by_qr and len(ridges) * (1 + pass_cost) <= EIGH_INVERSES + pass_cost:
            first, condition = inverses.single_inverse(0, matrix, ridges[0] * penalty)
            if condition <= MAX_SCORING_CONDITION:
                yield first
                for k in range(1, len(ridges)):
                    yield inverses.single_inverse(k, matrix, ridges[k] * penalty)[0]
                return
        elif not by_qr:
            weakest = Cholesky(matrix, ridges[0] * penalty)
            if weakest.condition <= MAX_SCORING_CONDITION:
                yield from inverses.shared_inverses(matrix, penalty, ridges, weakest)
                return
        yield from inverses.inverses_from_root(system.root(), penalty, ridges)

    def _coefficients(self, alphas: Array) -> Array:
        """Return the float64 coefficients, of shape (n_alphas, n_targets, n_columns)."""
        data, (distinct, places) = self.data, np.unique(alphas, return_inverse=True)
        shape, ridges = data.y_correlations.shape, distinct / data.weight
        size = 16 * len(alphas) * data.y_correlations.size
        _checks.check_memory(f"The coefficients at {len(alphas):,} alphas", size)
        coefs, n_apart = np.empty((len(ridges), *shape)), len(ridges)
        options = fit.LeastSquaresSettings(weights := self.penalty_weights, tol=self.tol)
        with backend_for(data.pass_seconds):
            if self._n_varying and ridges[-1] and self._route != "sparse_cg":
                system = self._shared_system()
                if len(solutions := _reliable_solutions(system, ridges[ridges > 0])):
                    n_apart -= len(solutions) // shape[0]
                    coefs[n_apart:] = system.coefficients(solutions).reshape(-1, *shape)
                    least_penalised = LeastSquaresSolution(coefs[n_apart], "cholesky", None)
                    fit.check_cancellation(data, least_penalised)
            elif self._route == "sparse_cg" and weights.all() and np.count_nonzero(ridges) > 1:
                n_apart = int(ridges[0] == 0)
                fit.check_cancellation(data, None)
                limits = self.tol, options.max_iter
                coefs[n_apart:] = conjugate_gradient_path(data, ridges[n_apart:], weights, *limits)
            for k, ridge in enumerate(ridges[:n_apart].tolist()):
                coefs[k] = fit.solve(data, np.full(shape[0], ridge), options)[0].coef
        return np.asarray(coefs[places])

    def _rounded(self, alphas: Array, coefs: Array) -> RidgePath:
        data, rounded = self.data, self.data.cast_coefficients(coefs)
        intercepts = data.intercepts(data.coefficients_for_intercept(coefs, rounded))
        return RidgePath(alphas, rounded, intercepts)

    def _residuals(self, coefs: Array, rows: Array) -> Array:
        data, columns = self.data, np.arange(self.data.shape[1])
        stacked = np.ascontiguousarray(coefs.reshape(-1, len(columns)).T)
        scores, row_values = row_scorer(data, columns, stacked)
        residuals = np.empty((len(coefs), len(rows), coefs.shape[1]))

        def fill(span: slice) -> None:
            fitted = scores(rows[span]).reshape(-1, *coefs.shape[:2]).swapaxes(0, 1)
            np.subtract(data.all_rows.y[rows[span]], fitted, out=residuals[:, span])

        with backend_for(data.pass_seconds):
            run_tasks(fill, spans(len(rows), SCORED_VALUES // row_values + 16))
        return residuals

    def _with_weights(self, weights: Array, number: int | None = None) -> "RidgeProblem":
        """Return the problem of a fold, with what it can take from the products of all rows."""
        fold = regression(self.data.table, self.y, weights, self.data.centre)
        problem = RidgeProblem(fold, self.y, self.penalty_weights, self.tol)
        if problem._route == "dual" == self._route:
            whole = cast(DualSystem, self._shared_system())
            problem._system = DualSystem(fold, self.penalty_weights, whole)
        elif self._held_out is not None and number is not None:
            gram = self._held_out.gram(fold, number)
            problem._system = PrimalSystem(fold, self.penalty_weights, gram)
        return problem

    def _shared_system(self) -> PrimalSystem | DualSystem:
        if self._system is None and self._route == "dual":
            self._system = DualSystem(self.data, self.penalty_weights)
        elif self._system is None:
            gram = None if self._held_out is None else self._held_out.gram(self.data, None)
            self._system = PrimalSystem(self.data, self.penalty_weights, gram)
        return self._system


def _reliable_solutions(system: PrimalSystem | DualSystem, ridges: Array) -> Array:
    """Solve at the last of some ascending ridges: those that leave the system well-conditioned."""

    def factor(k: int) -> Cholesky:
        checkpoint()
        return Cholesky(system.matrix, ridges[k] * system.penalty)

    first, weakest = 0, factor(0)
    if weakest.condition > MAX_CONDITION:
        numbers = range(len(ridges))
        first = bisect_left(numbers, True, 1, key=lambda k: factor(k).condition <= MAX_CONDITION)
        if first == len(ridges):
            return np.empty((0, len(system.matrix)))
        weakest = factor(first)
    if len(ridges) - first > EIGH_SOLVES:
        shared = inverses.shared_inverses(system.matrix, system.penalty, ridges[first:], weakest)
        return np.vstack([each.solve(system.right) for each in shared])
    others = (factor(k).solve(system.right) for k in range(first + 1, len(ridges)))
    return np.vstack([weakest.solve(system.right), *others])
