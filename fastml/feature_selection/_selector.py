"""The base class of every selector, which returns the selected columns."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, get_tags

from fastml import _checks
from fastml._base.estimator import Estimator
from fastml._base.inputs.frames import array_of, as_frame, has_only_numbers, is_frame, missing_in
from fastml._base.inputs.numeric import read_numbers
from fastml._base.inputs.tables import take_columns
from fastml._sklearn.private import output_setting
from fastml._typing import Array, Matrix
from fastml.exceptions import warn


class _Selector(SelectorMixin, Estimator):
    def transform(self, X: Matrix) -> Any:
        """Keep the selected columns of X.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array, sparse matrix or frame of shape (n_samples, n_selected)
            The selected columns. A frame with columns that are not numbers stays a frame, to keep
            their types. Otherwise the type follows `set_output`.
        """
        support = self.get_support()
        if not support.any():
            warn("No features were selected: the data is too noisy, or the selection too strict.")
        if is_frame(X) and (self._keeps_types(X) or not has_only_numbers(X)):
            if has_only_numbers(X) and not get_tags(self).input_tags.allow_nan:
                _checks.finite("X", self._new_data(X))
            return take_columns(self._new_data(X, skip_check_array=True), np.flatnonzero(support))
        # Finite floats need none of the conversions that take most of a short call's time.
        rows = self._plain_rows(X)
        if rows is None or not np.isfinite(rows).all():
            finite = not get_tags(self).input_tags.allow_nan
            rows = self._new_data(X, dtype=None, accept_sparse="csr", ensure_all_finite=finite)
        if sparse.issparse(rows):
            _checks.sparse_indices("X", rows)
        return rows[:, support]

    def inverse_transform(self, X: Matrix) -> Any:
        """Put columns of zeros in the places of those that were not selected.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_selected)
            The selected columns.

        Returns
        -------
        array or sparse matrix of shape (n_samples, n_features)
            X with its original number of columns.
        """
        if sparse.issparse(X):
            return super().inverse_transform(_checks.sparse_indices("X", X))
        support, finite = self.get_support(), not get_tags(self).input_tags.allow_nan
        rows = check_array(_values(X), dtype=None, ensure_all_finite=finite, input_name="X")
        if rows.shape[1] != support.sum():
            raise ValueError(f"X has {rows.shape[1]} columns, and {support.sum()} were selected.")
        restored = np.zeros((len(rows), len(support)), rows.dtype)
        restored[:, support] = rows
        return restored

    def _keeps_types(self, X: Matrix) -> bool:
        """Return whether X is of pandas and a frame is to come out, as scikit-learn decides it."""
        output = getattr(self, output_setting(), {}).get(
            "transform", get_config()["transform_output"]
        )
        return output != "default" and bool(nw.dependencies.is_pandas_dataframe(X))


def _values(X: Matrix) -> Array:
    """Return a table as an array. A frame that has text or times becomes one of objects."""
    if (frame := as_frame(X)) is None:
        return array_of(_checks.unmasked(X))
    dtypes = frame.schema.values()
    if has_only_numbers(X) or all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes):
        return np.asarray(read_numbers(X, kept=None).values)
    values = np.column_stack([np.fromiter(each.to_list(), object) for each in frame.iter_columns()])
    return np.where(missing_in(values), np.nan, values)
