"""What the linear estimators share: their input and their scores."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.blockwise import BlockClassifier, BlockRegressor, rowwise
from fastml._base.estimator import Estimator, as_configured
from fastml._base.inputs import naming_columns
from fastml._typing import Array, Matrix
from fastml.solvers.linear import linear_scores

CSR = sparse.csr_array, sparse.csr_matrix
MAX_NUMPY_PRODUCTS = 1 << 19  # NumPy computes this many sooner than a kernel is set up
SCAN_PRODUCTS = 4  # the products that take as long as checking or converting one value


class LinearModel(Estimator):
    """An estimator whose scores are X @ coef_.T + intercept_."""

    coef_: Any
    intercept_: Any
    _report: ClassVar[tuple[str, ...]] = ()  # as for `_stored_columns`

    def _penalty_weights(self) -> Any:
        """Return that parameter. A Series that the columns' names index is put in their order."""
        weights, names = vars(self)["penalty_weights"], vars(self).get("feature_names_in_")
        if names is not None and hasattr(weights, "loc") and set(weights.index) == set(names):
            return weights.loc[names]
        return weights

    def _scores(self, X: Matrix) -> Array:
        """Return the scores, summed in float64 so that an offset in X does not cancel them."""
        if (scores := self._sparse_row_scores(X)) is not None:
            return scores
        X, coef = self._new_rows(X), self._dense_coef()
        dtype = np.result_type(X.dtype, coef.dtype)
        work = X.size * (coef.size // X.shape[1] + SCAN_PRODUCTS)
        if (
            not sparse.issparse(X)
            and work > MAX_NUMPY_PRODUCTS
            and dtype in (np.float32, np.float64)
        ):
            return linear_scores(X, coef, self.intercept_, dtype)
        scores = _validated(X) @ coef.T.astype(np.float64, copy=False)
        return np.asarray(scores + self.intercept_, dtype)

    def _sparse_row_scores(self, X: Matrix) -> Array | None:
        """Return the scores if X is one valid float64 CSR row, or else None.

        For such a row, the general checks would take far longer than the product.
        """
        state = vars(self)
        if type(X) not in CSR or type(coef := state.get("coef_")) is not np.ndarray:
            return None
        columns, values, width = X.indices, X.data, coef.shape[-1]
        if (
            X.shape == (1, width)
            and state.get("n_features_in_") == width
            and "feature_names_in_" not in state
            and values.dtype == np.float64
            and X.indptr.tolist() == [0, len(columns)]
            and 0 < len(columns) == len(values) == np.count_nonzero(np.isfinite(values))
            and columns[columns.argmin()] >= 0
            and columns[columns.argmax()] < width
        ):
            return np.asarray(values[None].dot(coef.take(columns, -1).T) + self.intercept_)
        return None

    @partial(naming_columns, place=1)
    def _checked_rows(self, X: Matrix) -> Matrix:
        return _validated(self._new_rows(X))

    def _new_rows(self, X: Matrix) -> Matrix:
        _checks.not_lazy(X=X)
        return self._new_data(X, accept_sparse=["csr", "csc"])

    def _dense_coef(self) -> Array:
        return np.asarray(_checks.dense("coef_", self.coef_))

    def _check_state(self) -> None:
        n_columns, coef = self._stored_columns(*self._report), self.coef_
        if sparse.issparse(coef):
            _checks.compressed("coef_", coef)
        else:
            _checks.matrix("coef_", np.atleast_2d(coef), any_order=True)
        *targets, width = np.shape(coef)
        if n_columns not in (None, width):
            raise ValueError(f"coef_ must have {n_columns} columns; got {width}.")
        if np.ndim(self.intercept_) == 0:
            _checks.finite("intercept_", np.array([self.intercept_], np.float64))
        else:
            _checks.array("intercept_", self.intercept_, tuple(targets) or (1,))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(BlockRegressor, LinearModel):
    """A linear model whose scores are its predictions."""

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self._scores(X)

    def _regression_data(self, X: Matrix, y: Any, *, multi_output: bool = True) -> Any:
        X, y = self._training_data(
            X, y, accept_sparse=["csc", "csr"], y_numeric=True, multi_output=multi_output
        )
        return X, _checks.dense("y", y)


class LinearClassifier(BlockClassifier, LinearModel):
    """A linear model with a score for each class, or with one score for two classes."""

    classes_: Array

    @rowwise
    def decision_function(self, X: Matrix) -> Array:
        """Compute the score of the second class, or with more classes a score for each.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """Predict the class with the highest score for each row.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        scores = self.decision_function(X)
        return np.asarray(self.classes_[scores.argmax(1) if scores.ndim == 2 else 1 * (scores > 0)])

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = as_configured(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self

    def _check_state(self) -> None:
        super()._check_state()
        n_classes, shape = len(self.classes_), np.shape(self.coef_)
        if n_classes < 2 or shape[:-1] != (1 if n_classes == 2 else n_classes,):
            raise ValueError(f"coef_ of shape {shape} does not go with {n_classes} classes.")


def _validated(X: Matrix) -> Matrix:
    """Return X after checking that its values are finite and its indices in range."""
    if not sparse.issparse(X):
        return _checks.finite("X", X)
    _checks.compressed("X", X, by="row" if X.format == "csr" else "column")
    return X
