"""What CART trees and their ensembles share: the input that they take."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import Estimator
from fastml._base.inputs.frames import SHORT_FRAME, is_frame
from fastml._runtime.memory import is_lazy
from fastml._sklearn.private import refuse_sklearn_parts
from fastml._typing import Array, Matrix
from fastml.solvers.tree import INTEGERS, one_for_each_row
from fastml.tree._categories import chosen_categories, encoded
from fastml.tree._labels import targets


class TreeModel(Estimator):
    """A base class that reads X, which may be sparse or hold NaN or categories, and the targets."""

    _criteria: ClassVar[Collection[str]]
    _warns_of_one_column: ClassVar[bool]  # as scikit-learn's forests do, and its trees do not
    _categories: list[Array | None] | None = None  # set only by a fit that has some

    def _check_criterion(self, criterion: object) -> None:
        refuse_sklearn_parts(criterion, getattr(self, "splitter", None))
        _checks.choice("criterion", criterion, self._criteria)

    @property
    def categories_(self) -> list[Array | None]:
        """The sorted categories of each feature, and None for a numeric one."""
        check_is_fitted(self)
        return self._categories or [None] * self.n_features_in_

    @property
    def is_categorical_(self) -> Array | None:
        """Which features are categorical, or None if none is."""
        check_is_fitted(self)
        counts = self._category_counts()
        return None if counts is None else counts > 0

    def _category_counts(self) -> Array | None:
        """Return `n_categories` for the solvers. A column without values counts as having one."""
        if self._categories is None:
            return None
        return np.array([0 if own is None else max(len(own), 1) for own in self._categories])

    def _as_member(self, tree: Any) -> Any:
        """Give a tree of this ensemble the ensemble's categories, and return it."""
        if self._categories is not None:
            tree._categories = self._categories
            tree.categorical_features = [own is not None for own in self._categories]
        return tree

    def _training_table(self, X: Matrix) -> Any:
        """Return X as numbers, and note its columns and their categories."""
        self.__dict__.pop("_categories", None)
        if categories := chosen_categories(self, X):
            self._categories = categories
            return self._new_rows(X)
        unnamed = type(X) is np.ndarray or (sparse.issparse(X) and X.format in ("csc", "csr"))
        if unnamed and X.ndim == 2 and X.size > 0 and X.dtype.char in "fd":
            self._note_unnamed(X)  # scikit-learn's validation would outlast a small fit
            return X
        return self._training_data(X, accept_sparse=["csc", "csr"], **_kept_types(X))

    def _training_rows(self, X: Matrix, y: Any) -> tuple[Any, Array]:
        X, y = self._training_table(X), targets(self, y, warn=self._warns_of_one_column)
        # Classes meet their weights before the solver, which checks a real target's values first.
        return X, one_for_each_row(y, X.shape[0]) if is_classifier(self) else y

    def _new_rows(self, X: Matrix) -> Any:
        if self._categories is not None:
            return encoded(self, X, self._categories)
        return self._new_data(X, accept_sparse=["csr", "csc"], **_kept_types(X))

    def _value_shape(self) -> tuple[int, ...]:
        """Return the shape that a node's values must have, according to the fitted attributes."""
        n_targets = _checks.integer("n_outputs_", self.n_outputs_, 1)
        target_axis = () if n_targets == 1 else (n_targets,)
        if not is_classifier(self):
            return *target_axis, 1
        if np.shape(self.n_classes_) != target_axis:
            raise ValueError(f"n_classes_ does not count the classes of {n_targets} target(s).")
        counts = np.ravel(self.n_classes_)
        return *target_axis, max(_checks.integer("n_classes_", count, 1) for count in counts)


def _kept_types(X: Matrix) -> dict[str, Any]:
    """Return the `dtype` option that lets integers reach the solvers without a float64 copy."""
    is_long = not is_lazy(X) and sum(getattr(X, "shape", ())[:1]) > SHORT_FRAME and is_frame(X)
    whole = isinstance(X, np.ndarray) and X.dtype.kind in "biu"
    return {"dtype": [np.float64, np.float32, *INTEGERS, bool]} if is_long or whole else {}
