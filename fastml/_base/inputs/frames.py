"""Read the frames and series of any library that narwhals knows, column by column."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml import _checks
from fastml._typing import Array, Matrix

WIDER_THAN_NUMPY = nw.Int128, nw.UInt128
SHORT_FRAME = 1000  # rows; a longer frame could be converted in vain, or be sparse and huge
# The types whose values polars hands to NumPy as they are, in any mixture.
POLARS_NUMBERS = {"Boolean", "Float32", "Float64", "Int8", "Int16", "Int32", "Int64"}
POLARS_NUMBERS |= {"UInt8", "UInt16", "UInt32"}


def is_frame(X: Matrix) -> bool:
    """Return whether X is a data frame in memory, such as one of pandas, polars or pyarrow."""
    return not isinstance(X, np.ndarray) and bool(nw.dependencies.is_into_dataframe(X))


def as_frame(X: Matrix, name: str = "X") -> Any:
    """Return X as a frame of narwhals, or None if it is no frame. A lazy one is refused."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    _checks.not_lazy(**{name: X})
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a query that has not been run. Pass {name}.collect().")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(values: Any) -> Any:
    """Return a column as a series of narwhals, or None if it is no series."""
    if isinstance(values, np.ndarray | list | tuple):
        return None
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def has_only_numbers(X: Matrix) -> bool:
    """Return whether each column of a frame has a numeric type. Booleans do not count."""
    # The libraries' own types answer sooner, and narwhals does not know pandas's sparse ones.
    if nw.dependencies.is_pandas_dataframe(X):
        return all(dtype.kind in "iuf" for dtype in set(X.dtypes))
    dtypes = X.dtypes if nw.dependencies.is_polars_dataframe(X) else as_frame(X).schema.values()
    return all(dtype.is_numeric() for dtype in set(dtypes))


def short_values(X: Matrix, names: Any) -> Any:
    """Return the values of a short frame that has these names, or None if that is not simple.

    The result holds floats only if every column holds numbers. Wrapping the frame in narwhals
    would take longer than a short prediction.
    """
    is_polars = nw.dependencies.is_polars_dataframe(X)
    if not (is_polars or nw.dependencies.is_pandas_dataframe(X)):
        return None
    if len(X) > SHORT_FRAME or list(X.columns) != list(names):
        return None
    if not is_polars:
        return X.to_numpy()
    if {kind.__name__ for kind in set(map(type, X.dtypes))} <= POLARS_NUMBERS:  # no dates
        values = X.to_numpy()
        return values if values.dtype == np.float64 else None
    return None


def series_values(series: Any) -> Array:
    """Return a series's values exactly, with missing ones in a form that `is_missing` knows."""
    native = series.to_native()
    if isinstance(getattr(native, "dtype", None), np.dtype):
        return np.asarray(native)
    dtype = series.dtype
    if dtype.is_float() or dtype == nw.String:  # these have their own marks for missing values
        return np.asarray(native)
    if dtype in WIDER_THAN_NUMPY or dtype.is_nested():
        return np.fromiter(series.to_list(), object)
    if not (missing := series.is_null().to_numpy()).any():
        return np.asarray(series.to_numpy())
    # Beside a null, `to_numpy` turns integers into floats, which merge long codes.
    present = series.drop_nulls().to_numpy()
    values = np.zeros(len(series), present.dtype)
    values[~missing] = present
    return with_missing(values, missing)


def with_missing(values: Array, missing: Array) -> Array:
    """Return a copy that has NaN among floats, NaT among times, and else None, where `missing`."""
    marked = values.copy() if values.dtype.kind in "fmM" else values.astype(object)
    marked[missing] = np.array(None, marked.dtype)
    return marked


def array_of(values: Any) -> Array:
    """Return anything but a frame as a plain array, and lose neither a mask nor a value's type."""
    if (series := as_series(values)) is not None:
        return series_values(series)
    is_list = isinstance(values, list | tuple)
    if is_list and has_masked_rows(values):
        values = np.ma.array(values)
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return with_missing(np.asarray(values.data), np.ma.getmaskarray(values))
    found = np.asarray(values)
    if is_list and found.dtype.kind in "SU":  # NumPy would turn NaN into the string "nan"
        objects = np.array(values, object)
        if not all(issubclass(kind, str | bytes) for kind in set(map(type, objects.flat))):
            return objects
    if is_list and found.dtype.kind == "m":  # NumPy would turn integers into durations
        objects = np.array(values, object)
        if {np.timedelta64} < set(map(type, objects.flat)):
            return objects
    return found


def has_masked_rows(rows: Sequence[Any]) -> bool:
    """Return whether a list holds a masked array, whose mask `np.asarray` would drop."""
    return any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))


def is_missing(value: object) -> bool:
    """Return whether a value is None, NaN, NaT, or pandas's NA, which is not equal to itself."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def missing_in(values: Array) -> Array:
    """Return which values are missing."""
    if values.dtype == object:
        return np.fromiter(map(is_missing, values.flat), bool, values.size).reshape(values.shape)
    return np.asarray(~(values == values))
