"""The cross-validated scores of subsets of the columns, on which every wrapper's search runs.

The folds are drawn once, so all subsets are compared on the same folds, and no subset is scored
twice. Each fit is one task for a `FitRunner`. A task draws random numbers only from a seed that it
is given, so no result depends on where it runs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from fastml._base.inputs.tables import take_columns
from fastml._crossval.parallel import fit_runner
from fastml._crossval.scores import FoldScorer, is_constant
from fastml._crossval.splits import Fold
from fastml._crossval.study import Study
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError
from fastml.feature_selection._column_parameters import (
    ColumnSubset,
    for_columns,
    has_column_parameters,
)

TIE_RTOL = 1e-12  # scores this close, relative to their size, differ by rounding alone


class ScoreSummary(NamedTuple):
    """The mean and standard deviation of a score, over the folds where it is defined.

    The mean is -inf, which loses to every other, if no fold's score is defined or one is infinite.
    """

    mean: float
    std: float

    @classmethod
    def of(cls, by_fold: Array) -> "ScoreSummary":
        defined = by_fold[~np.isnan(by_fold)]
        if len(defined) == 0 or np.isinf(defined).any():
            return cls(-np.inf, 0.0)
        return cls(float(defined.mean()), float(defined.std()))


class SubsetScorer:
    """Cross-validates an estimator on subsets of the columns, and caches the scores.

    A subset is a boolean mask. `names` has the name of each column, or None where it has no name.
    """

    def __init__(
        self, study: Study, names: list[Any], cv: Any, scoring: Any, n_jobs: int | None
    ) -> None:
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise InvalidParameterError(f"scoring must be one name or scorer; got {scoring!r}.")
        self.study, self.names = study, names
        self.has_column_parameters = has_column_parameters(study.estimator)
        self.folds = study.folds(cv)
        self.scorer = FoldScorer(study.estimator, scoring, self._pooled_variance(scoring))
        self.n_jobs, self.n_fits = n_jobs, 0
        self.cache: dict[bytes, Array] = {}

    def run(self, tasks: Iterable["partial[Any]"]) -> list[Any]:
        """Return the tasks' results. A search that has gone on for long may move to workers."""
        tasks, study = list(tasks), self.study
        self.n_fits += len(tasks)
        estimators, scorer = [study.estimator], self.scorer.scorer
        return fit_runner(estimators, scorer, study.X, self.n_jobs, n_fits=self.n_fits)(tasks)

    def scores(self, subsets: Sequence[Array] | Array) -> Array:
        """Return an array with a row for each subset, and its score on each fold."""
        keys = list(map(_key, subsets))
        new = {
            key: subset for key, subset in zip(keys, subsets, strict=True) if key not in self.cache
        }
        if new:
            tasks = (
                task
                for subset in new.values()
                for task in self.tasks(_score, subset, zip(self.folds))
            )
            self._record(list(new), np.array(self.run(tasks), float).reshape(len(new), -1))
        return np.array([self.cache[key] for key in keys])

    def record(self, subset: Array, by_fold: Array) -> None:
        """Cache scores under `subset`, although each fold may have used its own columns."""
        self._record([_key(subset)], by_fold[None])

    def tasks(
        self, function: Callable[..., Any], subset: Array, calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Any]:
        """Return a task for each tuple of arguments in `calls`.

        A task runs `function(study, scorer, *arguments)` on a study of the subset's columns.
        """
        estimator, *data = self.study
        if self.has_column_parameters:
            kept = np.flatnonzero(subset).tolist()
            estimator = for_columns(estimator, ColumnSubset(self.names, kept, self.study.X))
        # Dask sends a large array to a worker just once, if it is an argument of its own.
        return (
            partial(_run, function, self.scorer, each, subset, estimator, *data) for each in calls
        )

    def _pooled_variance(self, scoring: Any) -> float | None:
        """Return the variance of y if the score is R2 and every fold's target is constant."""
        y, is_r2 = self.study.y, is_regressor(self.study.estimator) and scoring in (None, "r2")
        if is_r2 and all(is_constant(y[fold.test]) for fold in self.folds):
            return float(np.var(y.astype(np.float64) - y[0]))  # exactly zero if y is constant
        return None

    def _record(self, keys: list[bytes], by_fold: Array) -> None:
        if not self.cache:
            check_defined(by_fold)
        self.cache.update(zip(keys, by_fold, strict=True))


def check_defined(scores: Array) -> None:
    if np.isnan(scores).all():
        raise ValueError(
            "The score is undefined on every fold. R2 needs test rows whose targets differ, and "
            "the area under a ROC curve needs every class. Choose larger folds, or another "
            "scoring, such as 'neg_mean_squared_error' or 'neg_log_loss'."
        )


def comparable_means(by_fold: Array) -> Array:
    """Return the mean scores by which subsets are compared, from a row of fold scores for each.

    Where a fold's score is undefined for only some subsets, they get the worst of the other scores
    on that fold. Leaving the fold out instead would reward a subset for having no score on a hard
    fold.
    """
    undefined = np.isnan(by_fold)
    filled = np.where(undefined, np.fmin.reduce(by_fold, axis=0), by_fold)
    means = np.array([ScoreSummary.of(scores).mean for scores in filled])
    return np.where(undefined.all(axis=1), -np.inf, means)


def first_best(values: Sequence[float] | Array) -> int:
    """Return the index of the first value that is the greatest, to within rounding."""
    best = np.max(values)
    return int(np.argmax(np.asarray(values) >= best - TIE_RTOL * abs(best)))


def _key(subset: Array) -> bytes:
    return np.packbits(subset).tobytes()


def _run(
    function: Callable[..., Any],
    scorer: Any,
    arguments: tuple[Any, ...],
    subset: Array,
    *fields: Any,
) -> Any:
    study = Study(*fields)
    study = study._replace(X=take_columns(study.X, np.flatnonzero(subset)))
    return function(study, scorer, *arguments)


def _score(study: Study, scorer: Any, fold: Fold) -> float:
    return float(scorer(*study.fit(fold)))
