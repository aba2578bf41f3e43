"""What CART trees and their forests share: the input that they take."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Tags

from fastml import _checks
from fastml._estimator import Estimator
from fastml._sklearn_private import refuse_sklearn_parts
from fastml._typing import Array, Matrix
from fastml.tree._labels import single_target


class TreeModel(Estimator):
    """It takes NaN, sparse matrices and one target."""

    _criteria: ClassVar[Collection[str]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
        return tags

    def _check_criterion(self, criterion: object) -> None:
        refuse_sklearn_parts(criterion, getattr(self, "splitter", None))
        _checks.choice("criterion", criterion, self._criteria)

    def _training_rows(self, X: Matrix, y: Any) -> tuple[Any, Array]:
        plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.char in "fd"
        if plain and "feature_names_in_" not in vars(self):
            self.n_features_in_ = X.shape[1]  # scikit-learn's validation would outlast a small fit
        else:
            X = self._training_data(X, accept_sparse=["csc", "csr"])
        return X, single_target(self, y, X.shape[0])

    def _new_rows(self, X: Matrix) -> Any:
        return self._new_data(X, accept_sparse=["csr", "csc"])

    def _n_values(self) -> int:
        """How many values a node must have, by the fitted attributes."""
        _checks.integer("n_outputs_", self.n_outputs_, 1, 1)
        return _checks.integer("n_classes_", self.n_classes_, 1) if is_classifier(self) else 1


def as_configured(paths: sparse.csr_array) -> Any:
    """A sparse array or a sparse matrix, as scikit-learn's setting asks."""
    as_array = sklearn.get_config()["sparse_interface"] == "sparray"
    return paths if as_array else sparse.csr_matrix(paths)
