"""What the linear estimators share: their input and their scores."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from fastml import _checks
from fastml._blockwise import BlockRegressor, rowwise
from fastml._estimator import Estimator
from fastml._typing import Array, Matrix
from fastml.solvers.design_rows import widened_scores

CSR = sparse.csr_array, sparse.csr_matrix
FEW_VALUES = 1 << 14  # of float32: NumPy widens so many sooner than a kernel is set up


class LinearModel(Estimator):
    """An estimator whose scores are X @ coef_.T + intercept_."""

    coef_: Any
    intercept_: Any
    _report: ClassVar[tuple[str, ...]] = ()  # as for `_stored_columns`

    def _scores(self, X: Matrix) -> Array:
        """The scores, summed in float64 so that an offset in X does not cancel them."""
        if (scores := self._sparse_row_scores(X)) is not None:
            return scores
        X = self._checked_rows(X)
        coef = self._dense_coef()
        if sparse.issparse(X) or X.dtype == np.float64 or X.size < FEW_VALUES:
            scores = X @ coef.T.astype(np.float64, copy=False)
        else:
            scores = widened_scores(X, coef)
        return np.asarray(scores + self.intercept_, np.result_type(X.dtype, self.coef_.dtype))

    def _sparse_row_scores(self, X: Matrix) -> Array | None:
        """Those of one sound CSR row of float64, or None. The usual checks take far longer."""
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

    def _checked_rows(self, X: Matrix) -> Matrix:
        _checks.not_lazy(X=X)
        X = self._new_data(X, accept_sparse=["csr", "csc"])
        if not sparse.issparse(X):
            return _checks.finite("X", X)
        _checks.compressed("X", X, by="row" if X.format == "csr" else "column")
        return X

    def _dense_coef(self) -> Array:
        return np.asarray(self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_)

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
        if sparse.issparse(y):
            _checks.affordable("A dense copy of y", 8 * y.shape[0] * y.shape[1])
            return X, y.toarray()
        return X, y
