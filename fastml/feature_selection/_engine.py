"""The cross-validated score of subsets of the columns, which is all that a wrapper needs.

The folds are drawn once, so all subsets meet the same test, and no subset is scored twice. Each
fit is one task for joblib. Tasks draw nothing at random but from a seed that they are handed, so no
result depends on where they run.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.parallel import Parallel, delayed

from fastml._base.inputs.tables import take_columns
from fastml._crossval.scores import FoldScorer, is_constant
from fastml._crossval.splits import Fold
from fastml._crossval.study import Study
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError
from fastml.feature_selection._column_parameters import Columns, counts_columns, for_columns

TIE = 1e-12  # scores this close, as a share of their size, differ by rounding alone


class Score(NamedTuple):
    """Over the folds where it is defined. If there are none, it loses to every other."""

    mean: float
    std: float

    @classmethod
    def of(cls, by_fold: Array) -> "Score":
        defined = by_fold[~np.isnan(by_fold)]
        if len(defined) == 0 or np.isinf(defined).any():
            return cls(-np.inf, 0.0)
        return cls(float(defined.mean()), float(defined.std()))


class SubsetScorer:
    """A subset is a boolean mask of the columns. `names` are theirs, or None for each."""

    def __init__(
        self, study: Study, names: list[Any], cv: Any, scoring: Any, parallel: Parallel
    ) -> None:
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise InvalidParameterError(f"scoring must be one name or scorer; got {scoring!r}.")
        self.study, self.names, self.parallel = study, names, parallel
        self.counts_columns = counts_columns(study.estimator)
        self.folds = study.folds(cv)
        self.scorer = FoldScorer(study.estimator, scoring, self._pooled_variance(scoring))
        self.known: dict[bytes, Array] = {}

    def scores(self, subsets: Sequence[Array] | Array) -> Array:
        """A line for each subset, with its score on each fold."""
        keys = list(map(_key, subsets))
        new = {key: at for key, at in zip(keys, subsets, strict=True) if key not in self.known}
        if new:
            tasks = (
                task for at in new.values() for task in self.tasks(_score, at, zip(self.folds))
            )
            self._record(list(new), np.array(self.parallel(tasks), float).reshape(len(new), -1))
        return np.array([self.known[key] for key in keys])

    def record(self, subset: Array, by_fold: Array) -> None:
        """Note scores that stand for `subset`, though each fold may have used its own columns."""
        self._record([_key(subset)], by_fold[None])

    def tasks(
        self, work: Callable[..., Any], subset: Array, calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Any]:
        """A task `work(study, scorer, *arguments)` for each of `calls`, on the subset's columns."""
        estimator, *data = self.study
        if self.counts_columns:
            kept = np.flatnonzero(subset).tolist()
            estimator = for_columns(estimator, Columns(self.names, kept, self.study.X))
        # Dask sends a large array to a worker just once, if it is an argument of its own.
        return (delayed(_run)(work, self.scorer, each, subset, estimator, *data) for each in calls)

    def _pooled_variance(self, scoring: Any) -> float | None:
        """The variance of all targets, if R2 is asked for and no fold has a variance of its own."""
        y, is_r2 = self.study.y, is_regressor(self.study.estimator) and scoring in (None, "r2")
        if is_r2 and all(is_constant(y[fold.test]) for fold in self.folds):
            return float(np.var(y.astype(np.float64) - y[0]))  # exactly zero if y is constant
        return None

    def _record(self, keys: list[bytes], by_fold: Array) -> None:
        if not self.known:
            check_defined(by_fold)
        self.known.update(zip(keys, by_fold, strict=True))


def check_defined(scores: Array) -> None:
    if np.isnan(scores).all():
        raise ValueError(
            "The score is undefined on every fold. R2 needs test rows whose targets differ, and "
            "the area under a ROC curve needs every class. Choose larger folds, or another "
            "scoring, such as 'neg_mean_squared_error' or 'neg_log_loss'."
        )


def merits(by_fold: Array) -> Array:
    """The mean scores by which subsets are compared, from a line of fold scores for each.

    Where only some of them are undefined on a fold, those count as the worst of the others there.
    Leaving the fold out instead would reward a subset for having no score on a hard fold.
    """
    undefined = np.isnan(by_fold)
    filled = np.where(undefined, np.fmin.reduce(by_fold, axis=0), by_fold)
    means = np.array([Score.of(scores).mean for scores in filled])
    return np.where(undefined.all(axis=1), -np.inf, means)


def first_best(values: Sequence[float] | Array) -> int:
    """The place of the greatest value, or of an earlier one that ties with it."""
    best = np.max(values)
    return int(np.argmax(np.asarray(values) >= best - TIE * abs(best)))


def _key(subset: Array) -> bytes:
    return np.packbits(subset).tobytes()


def _run(
    work: Callable[..., Any], scorer: Any, arguments: tuple[Any, ...], subset: Array, *fields: Any
) -> Any:
    study = Study(*fields)
    study = study._replace(X=take_columns(study.X, np.flatnonzero(subset)))
    return work(study, scorer, *arguments)


def _score(study: Study, scorer: Any, fold: Fold) -> float:
    return float(scorer(*study.fit(fold)))
