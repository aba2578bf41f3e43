"""How every selector hands on the columns that it chose."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin

from fastml._estimator import SHORT_FRAME, Estimator
from fastml._sklearn_private import OUTPUT_SETTING
from fastml._typing import Matrix
from fastml._validation.mixed import is_frame
from fastml._validation.tables import take_columns


class _Selector(SelectorMixin, Estimator):
    def transform(self, X: Matrix) -> Any:
        """The selected columns of X. A frame that has categories stays a frame, to keep them.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)

        Returns
        -------
        array, sparse matrix or frame of shape (n_samples, n_selected)
        """
        if is_frame(X) and not all(map(is_numeric, set(X.dtypes))):
            return take_columns(self._new_data(X, skip_check_array=True), self.get_support(True))
        # Finite floats need none of the conversions that take most of a short call's time.
        support, rows = self.get_support(), self._floats(X)
        if isinstance(rows, np.ndarray) and support.any() and np.isfinite(rows).all():
            return rows[:, support]
        return super().transform(X)

    def _floats(self, X: Matrix) -> Any:
        """A short X as a checked array, if it is floats and no frame's types are to be kept."""
        if not (is_frame(X) or type(X) is np.ndarray) or sum(X.shape[:1]) > SHORT_FRAME:
            return None
        output = getattr(self, OUTPUT_SETTING, {}).get(
            "transform", get_config()["transform_output"]
        )
        if not is_frame(X):
            is_float = X.dtype in (np.float32, np.float64)
        else:
            is_float = output == "default" and X.to_numpy().dtype == np.float64
        return self._new_data(X, accept_sparse="csr") if is_float else None


def is_numeric(dtype: Any) -> bool:
    """Of a column of pandas or of polars."""
    return bool(dtype.kind in "iuf" if hasattr(dtype, "kind") else dtype.is_numeric())
