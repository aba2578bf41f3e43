"""The paths of logistic regression on the folds of a cross-validation, and their scores.

Alphas here are scikit-learn's: they weigh the penalty against the sum of the losses, not against
their mean. A *fit* has a row for each score, which holds its coefficients and then its intercept.

Under a plain L2 penalty the coefficients lie in the span of the rows. So a wide table is fitted on
its principal components, which gives the same fits (Hastie and Tibshirani, 2004).
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.weights import balancing_factors, weighted
from fastml._linalg import lapack
from fastml._linalg.design_matrix import VALUE_SECONDS
from fastml._linalg.matmul import product
from fastml._runtime.locks import cached_property
from fastml._runtime.memory import memory_limit
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import warn
from fastml.solvers.linear.glm.path import fit_glm_path
from fastml.solvers.linear.validation import SCORED_VALUES, fold_weights

MIN_PARALLEL_SIZE = 1 << 16  # on fewer values a path is mostly Python, which threads only slow down
MAX_PARALLEL_SIZE = 1 << 23  # on more, one path's passes over X keep all cores busy
MIN_WIDTH, MAX_COMPONENTS = 3, 3000  # columns for each row, and rows, for components to pay
MAX_CONDITION = 1e11  # of the rows' products beside the least alpha, which then outweighs rounding
NULL_SHARE = 2.0**-48  # an eigenvalue of at most this share of the largest is rounding


class Components(NamedTuple):
    """A table as scores @ basis + origin, where the basis has orthonormal rows."""

    scores: Array
    basis: Array
    origin: Array

    def expanded(self, fits: Array) -> Array:
        """Return fits to the scores as fits to the table."""
        coefs = fits[..., :-1].reshape(-1, len(self.basis))
        whole = np.empty((len(coefs), len(self.origin) + 1))
        whole[:, :-1] = product(self.basis.T, coefs.T).T
        whole[:, -1] = fits[..., -1].ravel() - np.einsum("kj,j", whole[:, :-1], self.origin)
        return whole.reshape(*fits.shape[:-1], -1)

    def reduced(self, fit: Array) -> Array:
        """Return a fit to the table as one to the scores."""
        coef = fit[:, :-1]
        intercept = fit[:, -1] + np.einsum("kj,j", coef, self.origin)
        return np.column_stack([product(self.basis, coef.T).T, intercept])


class FoldPaths(NamedTuple):
    """The fits and the numbers of Newton rounds, by fold, ratio and alpha."""

    fits: Array
    n_iters: Array


class LogisticProblem:
    """A table with its class numbers and weights. `options` are passed on to `fit_glm_path`."""

    def __init__(
        self,
        X: Matrix,
        labels: Array,
        classes: Array,
        sample_weight: Any,
        class_weight: Any,
        **options: Any,
    ) -> None:
        if sparse.issparse(X):
            _checks.compressed("X", X := _checks.canonical("X", X, "csc"), "column")
        self.X: Matrix = X if sparse.issparse(X) else _checks.matrix("X", X, any_order=True)
        self.labels, self.classes, self.options = labels, classes, options
        self.weights = self.sample_weight = _checks.sample_weight(sample_weight, len(labels))
        if class_weight is not None:  # balanced on all rows, as in scikit-learn
            if isinstance(class_weight, str):
                class_weight = balancing_factors(labels, self.weights)
            self.weights = weighted(self.weights, class_weight, labels)
        self._has_weight = self._weighted_classes(self.weights)
        if self._has_weight.sum() < 2:
            raise ValueError(
                "Logistic regression needs two classes with weight; got only one class."
            )
        self._fit_shape = 1 if len(classes) == 2 else len(classes), self.X.shape[1] + 1
        self._components: Components | None = None

    @cached_property
    def by_row(self) -> Matrix:
        """The table in a form whose rows are quick to take."""
        return self.X.tocsr() if sparse.issparse(self.X) else self.X

    def fit(self, alpha: float, l1_ratio: float, start: Array) -> tuple[Array, Array]:
        """Return the coefficients and the intercepts on all rows, starting from a fit."""
        fit = self._path(self.weights, np.array([alpha]), l1_ratio, start)[0][0]
        return fit[:, :-1].astype(_checks.float_type(self.X.dtype)), fit[:, -1].copy()

    def fold_paths(
        self, folds: list[tuple[Any, Any]], alphas: Array, l1_ratios: Array, verbose: int
    ) -> FoldPaths:
        """Follow the path of each fold and ratio, side by side where that uses more cores."""
        self._check_classes(folds)
        if choose_route(self.X, l1_ratios, self.options) == "components":
            self._components = self._principal_components(alphas.min())
        shape = len(folds), len(l1_ratios), len(alphas)
        size = 8 * np.prod(shape + self._fit_shape, dtype=float)
        _checks.check_memory("The coefficients of all folds", size)
        paths = FoldPaths(np.empty(shape + self._fit_shape), np.empty(shape, np.int32))
        jobs, work = list(np.ndindex(shape[:2])), self._fitted_table.size * self._fit_shape[0]
        fills_cores = work < MAX_PARALLEL_SIZE or len(jobs) >= 2 * thread_count()
        with (
            backend_for(VALUE_SECONDS * work * paths.n_iters.size),
            progress("Logistic paths", len(jobs), _checks.verbosity(verbose)) as advance,
        ):

            def follow(job: tuple[int, ...]) -> None:
                weights = self._side_weights(folds[job[0]][0])
                paths.fits[job], paths.n_iters[job] = self._path(weights, alphas, l1_ratios[job[1]])
                advance()

            run_tasks(follow, jobs, at_once=None if work > MIN_PARALLEL_SIZE and fills_cores else 1)
        return paths

    def fold_scores(
        self, folds: list[tuple[Any, Any]], paths: FoldPaths, weights: Array | None, name: str
    ) -> Array:
        """Return one of the `FOLD_SCORES` for each fold, ratio and alpha."""
        tests = (fold_weights(weights, len(self.labels), test) for _, test in folds)
        scores = [self._score(*pair, name) for pair in zip(tests, paths.fits, strict=True)]
        return np.reshape(scores, paths.n_iters.shape)

    def _score(self, weights: Array, fits: Array, name: str) -> Array:
        X, stacked = self.by_row, fits.reshape(-1, fits.shape[-1])
        coefs, n_scores = np.ascontiguousarray(stacked[:, :-1].T), self._fit_shape[0]

        def task(rows: Array) -> Array:
            part = X[rows]
            scores = part @ coefs if sparse.issparse(X) else product(part, coefs, in_task=True)
            scores = (scores + stacked[:, -1]).reshape(len(rows), -1, n_scores)
            by_row = FOLD_SCORES[name](scores, self.labels[rows].astype(np.intp)[:, None])
            return np.asarray(np.einsum("ik,i", by_row, weights[rows]))

        held_out, step = weights.nonzero()[0], X.size // X.shape[0] + len(stacked)
        batches = (held_out[span] for span in spans(len(held_out), SCORED_VALUES // step + 16))
        return np.asarray(map_reduce(task, batches, operator.iadd) / weights.sum())

    def _path(
        self, weights: Array | None, alphas: Array, l1_ratio: float, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the fits and their numbers of rounds, in the order of the alphas."""
        (n_scores, _), X, components = self._fit_shape, self._fitted_table, self._components
        is_binary, n_classes = n_scores == 1, len(self.classes)
        order = np.argsort(-alphas, kind="stable")
        fits = np.empty((len(alphas), n_scores, X.shape[1] + 1))
        if start is not None:
            start = components.reduced(start) if components else start
            start = start[0] if is_binary else start
        path = fit_glm_path(
            X,
            self.labels,
            alphas[order] / (len(self.labels) if weights is None else weights.sum()),
            family="binomial" if is_binary else "multinomial",
            l1_ratio=l1_ratio,
            sample_weight=weights,
            class_weight=np.ones(n_classes),
            start=None if start is None else (start[..., :-1], start[..., -1]),
            **self.options,
        )
        fits[order, :, :-1] = path.coefs.reshape(*fits.shape[:2], -1)
        fits[order, :, -1] = path.intercepts.reshape(fits.shape[:2])
        return components.expanded(fits) if components else fits, path.n_iters[order.argsort()]

    @property
    def _fitted_table(self) -> Matrix:
        return self._components.scores if self._components else self.X

    def _principal_components(self, alpha: float) -> Components | None:
        """Return all components of X, or None if their rounding could matter beside `alpha`."""
        X, origin = self.X, np.zeros(self.X.shape[1])
        if self.options["fit_intercept"]:
            origin = np.average(X, 0, np.ones(len(X)) if self.weights is None else self.weights)
        centred = X - origin
        squares, vectors = lapack.eigh(centred @ centred.T)
        heaviest = 1 if self.weights is None else self.weights.max()
        if not 0 < squares[-1] * heaviest <= MAX_CONDITION * alpha:
            return None
        kept = squares > NULL_SHARE * len(X) ** 0.5 * squares[-1]
        vectors, lengths = vectors[:, kept], np.sqrt(squares[kept])
        return Components(vectors * lengths, (vectors / lengths).T @ centred, origin)

    def _side_weights(self, rows: Any) -> Array:
        return fold_weights(self.weights, len(self.labels), rows)

    def _weighted_classes(self, weights: Array | None) -> Array:
        return np.bincount(self.labels, weights, len(self.classes)) > 0

    def _check_classes(self, folds: list[tuple[Any, Any]]) -> None:
        """Raise if a fold trains on one class, and warn if one lacks a class."""
        lacking = {}
        for number, (train, _) in enumerate(folds):
            present = self._weighted_classes(self._side_weights(train))
            if present.sum() < 2:
                raise ValueError(
                    f"Fold {number} of cv trains on only one class, "
                    f"{self.classes[present].tolist()[0]!r}. Each class needs rows in at least two "
                    "folds, and so with groups at least two subjects."
                )
            if (absent := self._has_weight & ~present).any():
                lacking[number] = self.classes[absent].tolist()
        if lacking:
            number, classes = next(iter(lacking.items()))
            warn(
                f"Fold {number} of cv has no training row of the classes {classes}, so it cannot "
                f"predict them. {len(lacking)} of the {len(folds)} folds lack a class."
            )


def choose_route(X: Matrix, l1_ratios: Array, options: dict[str, Any]) -> str:
    """Return "components" for a wide table under a plain L2 penalty, and else "table"."""
    is_plain = options["penalty_weights"] is None and options["intercept_scaling"] is None
    is_wide = not sparse.issparse(X) and len(X) <= min(X.shape[1] / MIN_WIDTH, MAX_COMPONENTS)
    has_room = 16 * X.size <= memory_limit() / 2  # for a centred copy, and the basis
    return "components" if is_plain and is_wide and has_room and not l1_ratios.any() else "table"


def _is_correct(scores: Array, labels: Array) -> Array:
    predicted = scores[..., 0] > 0 if scores.shape[-1] == 1 else scores.argmax(-1)
    return np.asarray(predicted == labels)


def _log_likelihood(scores: Array, labels: Array) -> Array:
    """Return the log of each label's probability, with the floor that scikit-learn gives it."""
    if scores.shape[-1] == 1:
        found = -np.logaddexp(0, scores[..., 0] * (1 - 2 * labels))
    else:
        scores -= scores.max(-1, keepdims=True)
        found = np.take_along_axis(scores, labels[..., None], -1)[..., 0]
        found -= np.log(np.exp(scores, out=scores).sum(-1))
    return np.asarray(found.clip(np.log(np.finfo(float).eps)))


# Each takes scores of shape (n_rows, n_fits, 1 or n_classes) and a column of class numbers.
FOLD_SCORES = {"accuracy": _is_correct, "neg_log_loss": _log_likelihood}
