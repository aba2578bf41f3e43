"""Turn any `cv` into folds that put no row, and no subject, on both sides.

A splitter of rows is replaced by its counterpart for subjects. Whatever has no counterpart runs as
it is, and every fold of every splitter is then checked, so the promise rests on the check alone.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import type_of_target

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml._validation.columns import column, subject_numbers

DEFAULT_FOLDS = 5  # as in scikit-learn


class Fold(NamedTuple):
    """Most folds train on all other rows. Listing those for every subject could fill the memory."""

    test: Array
    n_rows: int
    listed: Array | None = None  # the training rows, unless they are all the others, in order

    @property
    def train(self) -> Array:
        return np.delete(np.arange(self.n_rows), self.test) if self.listed is None else self.listed


def n_rows_of(X: Matrix) -> int:
    """X may be a table, or a list of documents."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def folds_of(cv: Any, X: Matrix, y: Any, groups: Any, *, stratify: bool) -> list[Fold]:
    """The checked folds of `cv`. `stratify` says what a number of folds stands for."""
    if isinstance(cv, SubjectSplitter):
        return cv.folds(X, y, groups)
    if groups is None:
        splits = splitters.check_cv(cv, y, classifier=stratify).split(X, y)
        return _checked(splits, np.arange(n_rows_of(X)), "row")
    groups = column("groups", groups, n_rows_of(X))
    subjects = subject_numbers(groups, len(groups))
    if cv is None or isinstance(cv, Integral):
        cv = _k_fold(cv, y, subjects.max() + 1, stratify)
    return _checked(_by_subject(cv, X, y, groups, subjects), subjects, "subject")


class SubjectSplitter:
    """Stands in for an estimator's own `cv`, and never splits without knowing the subjects.

    `groups` are those of the rows that the estimator will be fitted on, if these are known
    beforehand. If not, they must arrive through scikit-learn's metadata routing.
    """

    def __init__(self, cv: Any, owner: str, stratify: bool, groups: Array | None) -> None:
        self.cv: Any = cv.cv if isinstance(cv, SubjectSplitter) else cv
        self.owner, self.stratify, self.groups = owner, stratify, groups

    def folds(self, X: Matrix, y: Any, groups: Any) -> list[Fold]:
        groups = self.groups if groups is None else groups
        if groups is None:
            raise ValueError(
                f"{self.owner} splits its rows again, and the estimators around it do not pass "
                "groups on to it, so it would put a subject on both sides."
            )
        return folds_of(self.cv, X, y, groups, stratify=self.stratify)

    def split(self, X: Matrix, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        return ((fold.train, fold.test) for fold in self.folds(X, y, groups))

    def get_n_splits(self, X: Matrix = None, y: Any = None, groups: Any = None) -> int:
        return len(self.folds(X, y, groups))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self.owner)
        request.split.add_request(param="groups", alias=True)
        return request

    def __repr__(self) -> str:
        return f"SubjectSplitter({self.cv!r})"


def _k_fold(n_folds: object, y: Any, n_subjects: int, stratify: bool) -> Any:
    if n_subjects < 2:
        raise ValueError("groups must name at least two subjects, to keep them apart.")
    if n_folds is None:
        n_folds = min(DEFAULT_FOLDS, n_subjects)
    if stratify and y is not None and type_of_target(y) in ("binary", "multiclass"):
        return splitters.StratifiedKFold(n_folds)
    return splitters.KFold(n_folds)


def _by_subject(cv: Any, X: Matrix, y: Any, groups: Array, subjects: Array) -> Iterator[Any]:
    kind = type(cv)  # a subclass may mean anything, so it is only checked
    if kind in (splitters.KFold, splitters.StratifiedKFold):
        twin = splitters.GroupKFold if kind is splitters.KFold else splitters.StratifiedGroupKFold
        splitter = twin(cv.n_splits, shuffle=cv.shuffle, random_state=cv.random_state)
        yield from splitter.split(X, y, subjects)
    elif kind is splitters.RepeatedStratifiedKFold:
        rng, n_folds = _checks.random_state(cv.random_state), cv.get_n_splits() // cv.n_repeats
        for _ in range(cv.n_repeats):
            splitter = splitters.StratifiedGroupKFold(n_folds, shuffle=True, random_state=rng)
            yield from splitter.split(X, y, subjects)
    elif kind in _SPLIT_SUBJECTS_AS_ROWS:
        for sides in cv.split(np.arange(subjects.max() + 1)):
            yield [np.isin(subjects, side) for side in sides]
    else:
        yield from splitters.check_cv(cv).split(X, y, None if kind in _DEAF_TO_GROUPS else groups)


_SPLIT_SUBJECTS_AS_ROWS = (
    splitters.LeaveOneOut,
    splitters.LeavePOut,
    splitters.RepeatedKFold,
    splitters.ShuffleSplit,
)
_DEAF_TO_GROUPS = (  # they warn if they are given any
    splitters.PredefinedSplit,
    splitters.StratifiedShuffleSplit,
    splitters.TimeSeriesSplit,
)


def _checked(splits: Iterator[Any], units: Array, unit: str) -> list[Fold]:
    """The splits as arrays of rows. `units` numbers what may not be on both sides."""
    rows, folds = np.arange(len(units)), list[Fold]()
    for train, test in splits:
        if len(train) and len(test):
            try:
                train, test = rows[np.asarray(train)], rows[np.asarray(test)]
            except IndexError as fault:
                raise ValueError(f"Fold {len(folds)} of cv does not index X: {fault}.") from None
        if not (len(train) and len(test)):
            raise ValueError(f"Fold {len(folds)} of cv has an empty side.")
        if np.isin(units[test], units[train], kind="table").any():
            raise ValueError(
                f"Fold {len(folds)} of cv has the {unit} of a test row on its training side too."
                + " Use a splitter of groups, or a number of folds." * (unit == "subject")
            )
        fold = Fold(test, len(rows))
        folds.append(fold if np.array_equal(fold.train, train) else fold._replace(listed=train))
    if not folds:
        raise ValueError("cv gave no folds. A generator of splits can be used only once.")
    return folds
