"""Turn any `cv` into folds that put no row, and no subject, on both sides.

A splitter of rows is replaced by its counterpart for subjects. Whatever has no counterpart runs as
it is, and every fold of every splitter is then checked, so the guarantee rests on that check alone.
"""

import re
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import type_of_target

from fastml import _checks
from fastml._base.inputs.columns import column, encode_classes, encode_groups
from fastml._typing import Array, Matrix
from fastml.solvers.evaluation import stratified_subject_folds

DEFAULT_FOLDS = 5  # as in scikit-learn


class Fold(NamedTuple):
    """The test rows and training rows of one split.

    Most folds train on all other rows. Those are not stored, because storing them for every subject
    could fill the memory.
    """

    test: Array
    n_rows: int
    train_rows: Array | None = None  # None stands for all other rows, in order

    @classmethod
    def of(cls, train: Any, test: Any, n_rows: int) -> "Fold":
        """Return the fold of a splitter's two lists of rows, or masks."""
        rows = np.arange(n_rows)
        train, test = (rows[np.asarray(side)] if len(side) else rows[:0] for side in (train, test))
        fold = cls(test, n_rows)
        return fold if np.array_equal(fold.train, train) else fold._replace(train_rows=train)

    @property
    def train(self) -> Array:
        if self.train_rows is None:
            return np.delete(np.arange(self.n_rows), self.test)
        return self.train_rows


def n_rows_of(X: Matrix) -> int:
    """Return the number of rows of a table, or the length of a list of documents."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def folds_of(cv: Any, X: Matrix, y: Any, groups: Any, *, stratify: bool) -> list[Fold]:
    """Return the checked folds of `cv`. `stratify` applies where `cv` is a number or None."""
    if isinstance(cv, SubjectSplitter):
        return cv.folds(X, y, groups)
    if groups is None:
        splits = splitter_of(cv, y, None, stratify=stratify).split(X, y)
        return _checked_folds(splits, np.arange(n_rows_of(X)), "row")
    groups = column("groups", groups, n_rows_of(X))
    subjects = encode_groups(groups, len(groups))
    splitter = splitter_of(cv, y, subjects, stratify=stratify)
    return _checked_folds(_by_subject(splitter, X, y, groups, subjects), subjects, "subject")


def splitter_of(cv: Any, y: Any, subjects: Array | None, *, stratify: bool) -> Any:
    """Return the splitter that `cv` stands for. With `subjects`, k-fold becomes group k-fold."""
    if subjects is None:
        return splitters.check_cv(cv, y, classifier=stratify)
    if cv is None or isinstance(cv, Integral):
        if subjects.max() == 0:
            raise ValueError("groups must name at least two subjects, to keep them apart.")
        stratify = stratify and _are_classes(y)
        if cv is None:
            cv = feasible_n_folds(DEFAULT_FOLDS, y, subjects, stratify=stratify)
        cv = splitters.StratifiedKFold(cv) if stratify else splitters.KFold(cv)
    if group_version := _GROUP_VERSIONS.get(type(cv)):
        return group_version(cv.n_splits, shuffle=cv.shuffle, random_state=cv.random_state)
    return splitters.check_cv(cv)


def feasible_n_folds(wanted: int, y: Any, units: Array, *, stratify: bool) -> int:
    """Return `wanted`, or fewer (at least 2) if the rows or subjects in `units` are too few."""
    most = encode_groups(units, len(units)).max() + 1
    if stratify and _are_classes(y):  # scikit-learn wants some class in every fold
        most = min(most, np.bincount(encode_classes("y", y)[1]).max())
    return max(min(wanted, int(most)), 2)


class SubjectSplitter:
    """A splitter that replaces an estimator's own `cv`, and refuses to split without groups.

    `groups` are those of the rows that the estimator will be fitted on, if these are known
    beforehand. If not, they must arrive through scikit-learn's metadata routing.
    """

    __module__ = "fastml._validation.splits"  # the name that stored models hold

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


def _are_classes(y: Any) -> bool:
    if getattr(y, "ndim", 0) == 1 and (labels := np.asarray(y)).dtype == object:
        y = np.array(list(set(labels.tolist())), object)  # sorting all the objects would be slow
    return y is not None and type_of_target(y) in ("binary", "multiclass")


def _by_subject(cv: Any, X: Matrix, y: Any, groups: Array, subjects: Array) -> Iterator[Any]:
    """Yield the splits of `cv`, made over subjects where it is a known splitter of rows."""
    kind = type(cv)  # a subclass may mean anything, so it is only checked
    if kind is splitters.GroupKFold:
        yield from cv.split(X, y, subjects)
    elif kind is splitters.StratifiedGroupKFold:
        yield from stratified_splits(cv, y, subjects)
    elif kind is splitters.RepeatedStratifiedKFold:
        rng, n_folds = _checks.random_state(cv.random_state), cv.get_n_splits() // cv.n_repeats
        for _ in range(cv.n_repeats):
            splitter = splitters.StratifiedGroupKFold(n_folds, shuffle=True, random_state=rng)
            yield from stratified_splits(splitter, y, subjects)
    elif kind in _SPLIT_SUBJECTS_AS_ROWS:
        for sides in cv.split(np.arange(subjects.max() + 1)):
            yield [np.isin(subjects, side) for side in sides]
    else:
        yield from cv.split(X, y, None if kind in _IGNORE_GROUPS else groups)


def stratified_splits(splitter: Any, y: Any, subjects: Array) -> Iterator[tuple[Array, Array]]:
    """Return the splits of a `StratifiedGroupKFold`, fastml's or scikit-learn's, as masks."""
    rng = _checks.random_state(splitter.random_state) if splitter.shuffle else None
    classes = encode_classes("y", y, len(subjects))[1]
    folds = stratified_subject_folds(classes, subjects, splitter.n_splits, rng)
    return ((folds != fold, folds == fold) for fold in range(splitter.n_splits))


_GROUP_VERSIONS = {
    splitters.KFold: splitters.GroupKFold,
    splitters.StratifiedKFold: splitters.StratifiedGroupKFold,
}
_SPLIT_SUBJECTS_AS_ROWS = (
    splitters.LeaveOneOut,
    splitters.LeavePOut,
    splitters.RepeatedKFold,
    splitters.ShuffleSplit,
)
_IGNORE_GROUPS = (  # they warn if they are given any
    splitters.PredefinedSplit,
    splitters.StratifiedShuffleSplit,
    splitters.TimeSeriesSplit,
)


def describe_splitter(cv: Any, y: Any, groups: Array | None, *, stratify: bool) -> str:
    """Return a description of the splitter that `folds_of` uses for `cv`."""
    if not (cv is None or isinstance(cv, Integral) or hasattr(cv, "split")):
        return "the splits given"
    subjects = None if groups is None else encode_groups(groups, len(groups))
    splitter = splitter_of(cv, y, subjects, stratify=stratify)
    text = re.sub(r" at 0x[0-9A-F]+", "", " ".join(repr(splitter).split()))  # of a RandomState
    if text.startswith("<"):  # Python's default, which shows an address
        text = type(splitter).__name__
    return text if groups is None else f"{text}, keeping subjects apart"


def _checked_folds(splits: Iterator[Any], units: Array, unit: str) -> list[Fold]:
    """Return the splits as folds. Raise if a side is empty, or a unit is on both sides.

    `units` holds each row's number or its subject's number, and `unit` is the word for it in
    errors.
    """
    folds = list[Fold]()
    for split in splits:
        try:
            fold = Fold.of(split[0], split[1], len(units))
        except IndexError as fault:
            raise ValueError(f"Fold {len(folds)} of cv does not index X: {fault}.") from None
        train, test = fold.train, fold.test
        if not (len(train) and len(test)):
            raise ValueError(f"Fold {len(folds)} of cv has an empty side.")
        if np.isin(units[test], units[train], kind="table").any():
            raise ValueError(
                f"Fold {len(folds)} of cv has the {unit} of a test row on its training side too."
                + " Use a splitter of groups, or a number of folds." * (unit == "subject")
            )
        folds.append(fold)
    if not folds:
        raise ValueError("cv gave no folds. A generator of splits can be used only once.")
    return folds
