"""The cross-validated score of subsets of the columns, which is all that a wrapper needs.

The folds are drawn once, so all subsets meet the same test, and no subset is scored twice. Each
fit is one task for joblib. Tasks draw nothing at random but from a seed that they are handed, so no
result depends on where they run.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.utils.parallel import Parallel, delayed

from fastml._typing import Array
from fastml._validation.splits import Fold
from fastml._validation.study import Study
from fastml._validation.tables import take_columns, take_rows, with_column_of
from fastml.exceptions import InvalidParameterError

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
    """A subset is a boolean mask of the columns."""

    def __init__(self, study: Study, cv: Any, scoring: Any, parallel: Parallel) -> None:
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise InvalidParameterError(f"scoring must be one name or scorer; got {scoring!r}.")
        self.study, self.parallel = study, parallel
        self.scorer = check_scoring(study.estimator, scoring)
        self.folds = study.folds(cv)
        self.known: dict[bytes, Score] = {}

    def scores(self, subsets: Sequence[Array] | Array) -> list[Score]:
        keys = list(map(_key, subsets))
        new = {key: at for key, at in zip(keys, subsets, strict=True) if key not in self.known}
        if new:
            tasks = (self._task(_score, at, fold) for at in new.values() for fold in self.folds)
            self._record(list(new), np.array(self.parallel(tasks), float).reshape(len(new), -1))
        return [self.known[key] for key in keys]

    def permutation_importances(
        self, subset: Array, n_repeats: int, rng: np.random.RandomState
    ) -> Array:
        """The held-out score that is lost when each column is shuffled. This scores the subset."""
        seeds = rng.randint(2**31, size=len(self.folds)).tolist()
        tasks = (
            self._task(_shuffled_scores, subset, fold, n_repeats, seed)
            for fold, seed in zip(self.folds, seeds, strict=True)
        )
        intact, *shuffled = np.array(self.parallel(tasks), float).T
        self._record([_key(subset)], intact[None])
        with np.errstate(invalid="ignore"):
            return np.array([-Score.of(scores - intact).mean for scores in shuffled])

    def _task(self, work: Callable[..., Any], subset: Array, fold: Fold, *options: int) -> Any:
        # Dask sends a large array to a worker just once, if it is an argument of its own.
        return delayed(_run)(work, self.scorer, options, subset, fold, *self.study)

    def _record(self, keys: list[bytes], by_fold: Array) -> None:
        if not self.known and np.isnan(by_fold).all():
            raise ValueError(
                "The score is undefined on every fold. R2 needs two test rows and the area under "
                "a ROC curve both classes: choose another scoring, or larger folds."
            )
        self.known.update(zip(keys, map(Score.of, by_fold), strict=True))


def first_best(values: Sequence[float] | Array) -> int:
    """The place of the greatest value, or of an earlier one that ties with it."""
    best = np.max(values)
    return int(np.argmax(np.asarray(values) >= best - TIE * abs(best)))


def _key(subset: Array) -> bytes:
    return np.packbits(subset).tobytes()


def _run(
    work: Callable[..., Any],
    scorer: Any,
    options: tuple[int, ...],
    subset: Array,
    fold: Fold,
    *fields: Any,
) -> Any:
    study = Study(*fields)
    study = study._replace(X=take_columns(study.X, np.flatnonzero(subset)))
    return work(study, fold, scorer, *options)


def _score(study: Study, fold: Fold, scorer: Any) -> float:
    return float(scorer(*study.fit(fold)))


def _shuffled_scores(study: Study, fold: Fold, scorer: Any, n_repeats: int, seed: int) -> Array:
    """The fold's score, then its mean score with each column shuffled.

    Shuffling within one row would change nothing, nor would a subject's age within that subject.
    So a fold that holds only one of either takes its new values from all rows.
    """
    model, X, y = study.fit(fold)
    units = fold.test if study.groups is None else study.groups[fold.test]
    pool = np.arange(len(study.y)) if (units == units[0]).all() else fold.test
    rng, shuffled = np.random.default_rng(seed), np.empty((n_repeats, X.shape[1]))
    for scores in shuffled:
        donors = take_rows(study.X, rng.choice(pool, len(y), replace=False))
        scores[:] = [scorer(model, with_column_of(X, donors, j), y) for j in range(len(scores))]
    return np.append(scorer(model, X, y), shuffled.mean(axis=0))
