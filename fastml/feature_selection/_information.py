"""Filters that measure information about the class, in columns of any type."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._base.inputs import encode_classes, mixed, naming_columns
from fastml._base.inputs.frames import as_frame
from fastml._typing import Array, Matrix
from fastml.solvers.features import SplitGains, split_gains


@naming_columns
def information_gain(X: Matrix, y: Any, *, discrete_features: Any = None) -> Array:
    """Compute the information gain of each column about the class, in bits.

    A discrete column is split by its values, and a numeric one in two at the threshold of greatest
    gain; of thresholds that tie, the one with the greatest gain ratio. As in C4.5, rows whose value
    is missing gain nothing.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
        The samples. Columns of strings, booleans or categories are discrete.
    y : array of shape (n_samples,)
        The classes.
    discrete_features : list or bool, optional
        Further discrete columns, by name, by index or as a mask. True means all. scikit-learn's own
        selectors turn X into numbers first, so categories lose their type. With those, list them by
        index, as in `partial(information_gain, discrete_features=[0])`.

    Returns
    -------
    ndarray of shape (n_features,)
        The score of each column; 0 for a constant one.
    """
    return _gains(X, y, discrete_features).gain


@naming_columns
def gain_ratio(X: Matrix, y: Any, *, discrete_features: Any = None) -> Array:
    """Compute each column's information gain over the entropy of its split; 0 without a gain.

    Unlike the gain, it does not favour a column for having many values. Missing values are a branch
    of their own in the entropy of the split.

    Parameters
    ----------
    X, y, discrete_features
        As for `information_gain`.

    Returns
    -------
    ndarray of shape (n_features,)
        The score of each column; 0 for a constant one.
    """
    gain, information = _gains(X, y, discrete_features)
    return np.asarray(gain / np.where(gain > 0, information, 1)).clip(max=1)


def _gains(X: Matrix, y: Any, discrete_features: Any) -> SplitGains:
    _checks.not_lazy(X=X)
    table = X if sparse.issparse(X) else mixed.as_table(X)
    labels = encode_classes("y", y, table.shape[0])[1]
    names = None if (frame := as_frame(table)) is None else frame.columns
    discrete = np.zeros(table.shape[-1], bool)
    if isinstance(discrete_features, bool | np.bool_):
        discrete[:] = discrete_features
    else:
        listed = mixed.named_columns(discrete_features, names, len(discrete), "discrete_features")
        discrete[list(listed)] = True
    if sparse.issparse(table) or (names is None and _fits_floats(table, discrete)):
        return split_gains(table, labels, discrete)

    columns = mixed.columns_of(table)
    discrete |= [column.categorical for column in columns]
    categories = [
        mixed.categories_of(column) if is_discrete else None
        for column, is_discrete in zip(columns, discrete, strict=True)
    ]
    names = names or [f"x{j}" for j in range(len(columns))]
    return split_gains(mixed.as_numbers(columns, categories, names), labels, discrete)


def _fits_floats(X: Array, discrete: Array) -> bool:
    """Return whether X converts to float64 without merging large integer category codes."""
    if X.dtype.kind in "iu" and discrete.any():
        return bool(-(2**53) <= int(X.min()) <= int(X.max()) <= 2**53)
    return X.dtype.kind in "biuf"
