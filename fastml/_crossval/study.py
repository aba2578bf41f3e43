"""The estimator and data of one cross-validation, and the fit of that estimator on a fold."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from fastml import _checks
from fastml._base.inputs.columns import column, target
from fastml._base.inputs.tables import take_rows
from fastml._crossval.fold_data import check_square, fold_tables
from fastml._crossval.nested import fit_clone
from fastml._crossval.splits import Fold, folds_of, n_rows_of
from fastml._typing import Array, Matrix


class Study(NamedTuple):
    """An unfitted estimator, and the data on which it is cross-validated."""

    estimator: Any
    X: Matrix
    y: Array
    groups: Array | None
    weights: Array | None = None

    @classmethod
    def of(
        cls, estimator: Any, X: Matrix, y: Any, groups: Any, sample_weight: Any = None
    ) -> "Study":
        """Check the lengths and types of the data, and return their study."""
        n = n_rows_of(X)
        if get_tags(estimator).input_tags.pairwise:
            check_square(X)
        subjects = None if groups is None else column("groups", groups, n)
        y = column("y", y, n)
        y = target("y", y, numeric=is_regressor(estimator) and y.dtype.kind not in "biuf")
        return cls(estimator, X, y, subjects, _checks.sample_weight(sample_weight, n))

    def folds(self, cv: Any) -> list[Fold]:
        return folds_of(cv, self.X, self.y, self.groups, stratify=is_classifier(self.estimator))

    def on_rows(self, rows: Array) -> "Study":
        """Return the study of some rows only. X must not be a precomputed pairwise matrix."""
        return Study(self.estimator, take_rows(self.X, rows), *self.columns_of(rows))

    def columns_of(self, rows: Array) -> tuple[Array, Array | None, Array | None]:
        """Return the target, the groups and the weights of some rows."""
        groups = None if self.groups is None else self.groups[rows]
        return self.y[rows], groups, None if self.weights is None else self.weights[rows]

    def fit(self, fold: Fold) -> tuple[Any, Matrix, Array]:
        """Return a clone that is fitted on the training rows, and X and y of the test rows."""
        rows, is_pairwise = fold.train, get_tags(self.estimator).input_tags.pairwise
        train, test = fold_tables(self.X, rows, fold.test, is_pairwise)
        try:
            model = fit_clone(self.estimator, train, *self.columns_of(rows))
        except ValueError as fault:  # such as a class that only the held-out subject has
            fault.add_note(
                f"The fold holds out the rows {np.array2string(fold.test, threshold=9)}."
            )
            raise
        return model, test, self.y[fold.test]
