"""What the linear estimators share: their input, their scores, and `n_jobs`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from fastml import _checks
from fastml._estimator import Estimator
from fastml._runtime.config import config_context
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError

WIDENED_VALUES = 1 << 17  # float32 values that are converted at a time; they stay in the cache


class LinearModel(Estimator):
    """An estimator whose scores are X @ coef_.T + intercept_."""

    coef_: Any
    intercept_: Any

    def _scores(self, X: Matrix) -> Array:
        """The scores, summed in float64 so that an offset in X does not cancel them."""
        X = self._new_data(X, accept_sparse=["csr", "csc"])
        coef = (self.coef_.toarray() if sparse.issparse(self.coef_) else np.asarray(self.coef_)).T
        if sparse.issparse(X):
            _checks.compressed("X", X, by="row" if X.format == "csr" else "column")
            scores = X @ coef.astype(np.float64)
        elif _checks.finite("X", X).dtype == np.float64:
            scores = X @ coef
        else:
            coef, step = coef.astype(np.float64), WIDENED_VALUES // X.shape[1] + 1
            scores = np.concatenate([X[rows] @ coef for rows in spans(len(X), step)])
        return np.asarray(scores + self.intercept_, np.result_type(X.dtype, self.coef_.dtype))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(RegressorMixin, LinearModel):
    """A linear model whose scores are its predictions."""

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
        return X, y.toarray() if sparse.issparse(y) else y


def threads_for(n_jobs: object) -> AbstractContextManager[Any]:
    """Use as many threads as `n_jobs` means to joblib; None leaves the setting alone."""
    if n_jobs is None:
        return nullcontext()
    if _checks.integer("n_jobs", n_jobs) == 0:
        raise InvalidParameterError("n_jobs must not be 0.")
    return config_context(n_threads=effective_n_jobs(n_jobs))
