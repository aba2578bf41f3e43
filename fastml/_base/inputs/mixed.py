"""Read a table of mixed columns as numbers, with a number for each category."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from numbers import Integral, Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from fastml._base.inputs.fitted_columns import as_text
from fastml._base.inputs.frames import (
    POLARS_NUMBERS,
    array_of,
    as_frame,
    as_series,
    has_masked_rows,
    is_frame,
    is_missing,
    missing_in,
    series_values,
)
from fastml._base.inputs.numeric import floats_of
from fastml._base.inputs.times import TIME_TYPES, times_of
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError

CATEGORICAL_TYPES = nw.String, nw.Boolean, nw.Categorical, nw.Enum, nw.Binary


class Column(NamedTuple):
    """One column of a mixed table."""

    values: Array  # None, NaN or NaT where one is missing
    categorical: bool  # by its type, or by what it holds if it has none
    name: object = None


def as_table(X: Matrix) -> Any:
    """Return a frame as it is, and anything else as an array that keeps numbers and text apart."""
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(f"X is empty: it has shape {X.shape}.")
        return X
    as_frame(X)  # refuses Dask and other lazy frames
    if isinstance(X, list | tuple) and not has_masked_rows(X):
        X = np.array(X, object)
    elif isinstance(X, np.ndarray | list | tuple):
        X = array_of(X)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def columns_of(table: Any) -> list[Column]:
    """Return the columns of what `as_table` gave."""
    if isinstance(table, np.ndarray):
        return [_column(f"x{j}", values) for j, values in enumerate(table.T)]
    # Wrapping each series of plain numbers in narwhals would outlast a short prediction.
    if nw.dependencies.is_polars_dataframe(table):
        return list(map(_from_polars, table.get_columns()))
    if nw.dependencies.is_pandas_dataframe(table):
        return [_from_pandas(name, series) for name, series in table.items()]
    return list(map(_from_series, as_frame(table).iter_columns()))


def named_columns(
    chosen: object,
    names: Sequence[str] | None,
    n_features: int,
    parameter: str = "categorical_features",
) -> set[int]:
    """Return the indices of the columns that `chosen` lists by name, by index or as a mask."""
    if chosen is None:
        return set()
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        raise InvalidParameterError(f"{parameter} must be a list; got {chosen!r}.")
    listed, indices = (
        list(chosen),
        {name: j for j, name in enumerate(() if names is None else names)},
    )
    if len(listed) == n_features and all(isinstance(item, bool | np.bool_) for item in listed):
        return set(np.flatnonzero(listed).tolist())
    found = set()
    for item in listed:
        if isinstance(item, str) and item in indices:
            found.add(indices[item])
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
    """Return the distinct values that are not missing, in order."""
    present = [value for value in set(_as_list(column.values)) if not is_missing(value)]
    try:
        present.sort()
    except TypeError:
        present.sort(key=repr)
        _refuse_same_spelling(column.name, present)
    return np.fromiter(present, object)


def as_numbers(
    columns: list[Column], categories: list[Array | None], names: Sequence[str]
) -> Array:
    """Return float64 with categories as their codes, and NaN for missing or unknown values."""
    X = np.empty((len(columns[0].values), len(columns)))
    for j, (column, known) in enumerate(zip(columns, categories, strict=True)):
        if known is None and column.values.dtype.kind in "biuf":
            X[:, j] = column.values
            continue
        what = f"Column {names[j]!r}"
        if known is not None:
            X[:, j] = _category_codes(what, *_comparable(what, column.values, known))
        elif (kind := times_of(what, column.values)[1]) is not None:
            raise TypeError(
                f"{what} holds {kind}. Convert it to numbers in a unit of your choice, such as "
                "days since a date."
            )
        else:
            X[:, j] = floats_of(what, column.values)
    return X


def single_precision(columns: list[Column]) -> Array:
    """Return which columns are float32."""
    return np.array([column.values.dtype == np.float32 for column in columns])


def rounded(values: Array) -> Array:
    """Round each value to the nearest float32. Those beyond its range stay as they are."""
    largest = np.finfo(np.float32).max
    nearest = values.clip(-largest, largest).astype(np.float32)
    return np.where(abs(values) > largest, values, nearest)


def _from_pandas(name: object, series: Any) -> Column:
    if isinstance(series.dtype, np.dtype):  # narwhals would judge objects by the first few
        return _column(name, series.to_numpy())
    return _from_series(as_series(series))


def _from_polars(series: Any) -> Column:
    if type(series.dtype).__name__ in POLARS_NUMBERS and not series.null_count():
        return _column(series.name, series.to_numpy())
    return _from_series(as_series(series))


def _from_series(series: Any) -> Column:
    dtype, values = series.dtype, series_values(series)
    is_foreign = dtype == nw.Unknown and values.dtype == object  # as pandas's periods are
    return _column(series.name, values, is_foreign or isinstance(dtype, CATEGORICAL_TYPES))


def _column(name: object, values: Array, by_type: bool = False) -> Column:
    """Describe a column. One without values is categorical, so that it takes any value later."""
    if by_type or (is_missing(values.item(0)) and missing_in(values).all()):
        return Column(values, True, name)
    if values.dtype != object:
        return Column(values, values.dtype.kind in "bSUT", name)
    kinds = set(map(type, values))
    return Column(values, any(issubclass(k, str | bytes | bool | np.bool_) for k in kinds), name)


def _as_list(values: Array) -> list[Any]:
    """Return the values as Python objects. `tolist` alone makes integers of nanoseconds."""
    if _is_nanoseconds(values):
        values = values.astype(f"{values.dtype.kind}8[us]")
    return list(values.tolist())


def _is_nanoseconds(values: Array) -> bool:
    return values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns"


def _comparable(what: str, values: Array, known: Array) -> tuple[list[Any], list[Any]]:
    """Return a column and its known categories as lists, with any times in one unit and zone."""
    first = known[0] if len(known) else None
    if type(first) is int and _is_nanoseconds(values):  # as storage format 1 kept them
        return values.tolist(), known.tolist()
    if isinstance(first, TIME_TYPES):
        values, known = (times_of(what, each)[0] for each in (values, known))
        if values.dtype.kind == known.dtype.kind != "O":
            values, known = (each.astype(f"{each.dtype.kind}8[us]") for each in (values, known))
    return _as_list(values), _as_list(known)


def _category_codes(what: str, values: list[Any], known: list[Any]) -> list[float]:
    """Return each value's index among the known categories, or NaN if it is not one of them."""
    codes = {category: code for code, category in enumerate(known)}
    distinct = set(values)
    unknown = [value for value in distinct.difference(codes) if not is_missing(value)]
    if unknown and known:
        texts, kinds = {as_text(each): each for each in known}, set(map(_kind, known))
        is_foreign = distinct.isdisjoint(codes) and kinds.isdisjoint(map(_kind, unknown))
        for value in sorted(unknown, key=repr):
            lookalike = texts.get(as_text(value), known[0] if is_foreign else value)
            if _kind(lookalike) != _kind(value):
                raise ValueError(
                    f"{what} holds {value!r}, and in the fit its categories were of another type, "
                    f"like {lookalike!r}. Convert it to the type that it had there."
                )
        _refuse_other_precision(what, unknown, known)
    return [codes.get(value, np.nan) for value in values]


def _refuse_other_precision(what: str, unknown: list[Any], known: list[Any]) -> None:
    """Raise if a value misses its category only because one of the two was rounded to float32."""
    new, old = (
        np.array([each for each in values if isinstance(each, float | np.floating)], np.float64)
        for values in (unknown, known)
    )
    lookalikes = np.r_[new[np.isin(rounded(new), old)], new[np.isin(new, rounded(old))]]
    if fractions := [lookalike for lookalike in lookalikes.tolist() if not lookalike.is_integer()]:
        raise ValueError(
            f"{what} holds {min(fractions)!r}, which is a category of the fit in another "
            "precision. Convert it to the type that it had there."
        )


def _kind(value: object) -> type:
    """Return the type that a category shares with all that it could equal."""
    kinds = (kind for kind in (str, Number, datetime) if isinstance(value, kind))
    return Number if isinstance(value, np.bool_) else next(kinds, type(value))


def _refuse_same_spelling(name: object, categories: list[Any]) -> None:
    """Refuse categories of different types that read the same, such as 1 and "1"."""
    texts: dict[str, Any] = {}
    for value in categories:
        if (lookalike := texts.setdefault(as_text(value), value)) is not value:
            raise ValueError(
                f"Column {name!r} holds both {lookalike!r} and {value!r}. Give its values one type."
            )
