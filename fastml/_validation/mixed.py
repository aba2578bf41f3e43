"""Read a table of mixed columns as numbers, without importing the library that it comes from."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml._validation.columns import is_missing
from fastml.exceptions import InvalidParameterError

POLARS_CATEGORIES = ("String", "Boolean", "Categorical", "Enum", "Binary")


class Column(NamedTuple):
    values: Array  # None or NaN where one is missing
    categorical: bool  # by its type, or by what it holds if it has none


def is_frame(X: Matrix) -> bool:
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "get_columns"))


def as_table(X: Matrix) -> Any:
    """A frame as it is, and anything else as a 2D array that keeps numbers and strings apart."""
    _checks.not_lazy(X=X)
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(f"X is empty: it has shape {X.shape}.")
        return X
    X = np.array(X, object) if isinstance(X, list | tuple) else X
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def columns_of(table: Any) -> list[Column]:
    if not is_frame(table):
        return [_by_content(values) for values in table.T]
    if hasattr(table, "iloc"):
        return [_from_pandas(series) for _, series in table.items()]
    return [_from_polars(series) for series in table.get_columns()]


def named_columns(
    chosen: object,
    names: Sequence[str] | None,
    n_features: int,
    parameter: str = "categorical_features",
) -> set[int]:
    """The places of the columns that `parameter` lists."""
    if chosen is None:
        return set()
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        raise InvalidParameterError(f"{parameter} must be a list; got {chosen!r}.")
    listed, places = (
        list(chosen),
        {name: j for j, name in enumerate(() if names is None else names)},
    )
    if len(listed) == n_features and all(isinstance(item, bool | np.bool_) for item in listed):
        return set(np.flatnonzero(listed).tolist())
    found = set()
    for item in listed:
        if isinstance(item, str) and item in places:
            found.add(places[item])
        elif (
            isinstance(item, Integral)
            and not isinstance(item, bool)
            and 0 <= int(item) < n_features
        ):
            found.add(int(item))
        else:
            raise InvalidParameterError(f"{parameter} lists {item!r}, which is no column.")
    return found


def categories_of(column: Column) -> Array:
    """The distinct values that are not missing, in order."""
    present = [value for value in set(column.values.tolist()) if not is_missing(value)]
    try:
        present.sort()
    except TypeError:
        present.sort(key=repr)
    return np.fromiter(present, object)


def as_numbers(
    columns: list[Column], categories: list[Array | None], names: Sequence[str]
) -> Array:
    """Categories become their places, and missing values and unknown categories become NaN."""
    X = np.empty((len(columns[0].values), len(columns)))
    for j, ((values, _), known) in enumerate(zip(columns, categories, strict=True)):
        if known is not None:
            places = {category: place for place, category in enumerate(known)}
            X[:, j] = [places.get(value, np.nan) for value in values.tolist()]
            continue
        if values.dtype.kind in "cmM":
            raise TypeError(f"Column {names[j]!r} is of type {values.dtype}: make it real numbers.")
        try:
            X[:, j] = _floats(values)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Column {names[j]!r} should hold numbers: {error}") from None
    return X


def single_precision(columns: list[Column]) -> Array:
    """Which columns are float32."""
    return np.array([column.values.dtype == np.float32 for column in columns])


def rounded(values: Array) -> Array:
    """The nearest float32 of each value that has one."""
    largest = np.finfo(np.float32).max
    nearest = values.clip(-largest, largest).astype(np.float32)
    return np.where(abs(values) > largest, values, nearest)


def _floats(values: Array) -> Array:
    try:
        return values.astype(np.float64, copy=False)
    except TypeError:  # NumPy takes None for NaN, but not pandas's NA
        return np.array([np.nan if is_missing(value) else float(value) for value in values])


def _by_content(values: Array) -> Column:
    if values.dtype != object:
        return Column(values, values.dtype.kind in "bSUT")
    kinds = set(map(type, values))
    return Column(values, any(issubclass(kind, str | bytes | bool | np.bool_) for kind in kinds))


def _from_pandas(series: Any) -> Column:
    if isinstance(series.dtype, np.dtype) or series.dtype.kind in "fcmM":
        return _by_content(series.to_numpy())
    # Beside a missing value, integers would turn into floats, which merge long codes.
    if series.dtype.kind in "iu":
        values = series.to_numpy(object, na_value=None) if series.hasnans else series.to_numpy()
        return Column(values, False)
    if series.dtype.name == "category":  # the code of a missing value is -1
        categories = np.fromiter([*series.cat.categories, None], object)
        return Column(categories[series.cat.codes.to_numpy()], True)
    return Column(series.to_numpy(object), True)


def _from_polars(series: Any) -> Column:
    categorical = type(series.dtype).__name__ in POLARS_CATEGORIES
    if categorical or (series.dtype.is_integer() and series.null_count()):
        return Column(np.fromiter(series.to_list(), object), categorical)
    return _by_content(series.to_numpy())
