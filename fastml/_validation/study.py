"""The data and the folds of one cross-validation, and the fit of an estimator on a fold."""

from typing import Any, NamedTuple

from sklearn.base import is_classifier
from sklearn.utils import get_tags

from fastml._typing import Array, Matrix
from fastml._validation.columns import column
from fastml._validation.nested import fit_clone
from fastml._validation.splits import Fold, folds_of, n_rows_of
from fastml._validation.tables import take_columns, take_rows


class Study(NamedTuple):
    """An unfitted estimator, and the rows to try it on."""

    estimator: Any
    X: Matrix
    y: Array
    groups: Array | None

    @classmethod
    def of(cls, estimator: Any, X: Matrix, y: Any, groups: Any) -> "Study":
        n = n_rows_of(X)
        if get_tags(estimator).input_tags.pairwise and getattr(X, "shape", None) != (n, n):
            raise ValueError("X must be a square array, as the estimator takes precomputed values.")
        subjects = None if groups is None else column("groups", groups, n)
        return cls(estimator, X, column("y", y, n), subjects)

    def folds(self, cv: Any) -> list[Fold]:
        return folds_of(cv, self.X, self.y, self.groups, stratify=is_classifier(self.estimator))

    def fit(self, fold: Fold) -> tuple[Any, Matrix, Array]:
        """A clone that is fitted on the training side, then X and y of the test side."""
        train, test = take_rows(self.X, fold.train), take_rows(self.X, fold.test)
        if get_tags(self.estimator).input_tags.pairwise:  # the columns stand for rows too
            train, test = take_columns(train, fold.train), take_columns(test, fold.train)
        groups = None if self.groups is None else self.groups[fold.train]
        return fit_clone(self.estimator, train, self.y[fold.train], groups), test, self.y[fold.test]
