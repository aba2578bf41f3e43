"""The paths of logistic regression on the folds of a cross-validation, and their scores.

Alphas here are scikit-learn's: they weigh the penalty against the sum of the losses, not against
their mean. A *fit* has a row for each score, which holds its coefficients and then its intercept.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.weights import balancing_factors, weighted
from fastml._linalg.design_matrix import VALUE_SECONDS
from fastml._linalg.matmul import product
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix
from fastml.exceptions import warn
from fastml.solvers.linear.glm.path import fit_glm_path
from fastml.solvers.linear.validation import SCORED_VALUES, fold_weights

MIN_PARALLEL_SIZE = 1 << 16  # on fewer values a path is mostly Python, which threads only slow down
MAX_PARALLEL_SIZE = 1 << 23  # on more, one path's passes over X keep all cores busy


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
        shape = len(folds), len(l1_ratios), len(alphas)
        size = 8 * np.prod(shape + self._fit_shape, dtype=float)
        _checks.check_memory("The coefficients of all folds", size)
        paths = FoldPaths(np.empty(shape + self._fit_shape), np.empty(shape, np.int32))
        jobs, work = list(np.ndindex(shape[:2])), self.X.size * self._fit_shape[0]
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
        is_binary, n_classes = self._fit_shape[0] == 1, len(self.classes)
        order, fits = np.argsort(-alphas, kind="stable"), np.empty(alphas.shape + self._fit_shape)
        start = start[0] if is_binary and start is not None else start
        path = fit_glm_path(
            self.X,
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
        return fits, path.n_iters[order.argsort()]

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
