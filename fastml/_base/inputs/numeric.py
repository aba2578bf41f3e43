"""Read a table, in whatever form a user holds it, as numbers."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastml import _checks
from fastml._base.inputs.frames import (
    WIDER_THAN_NUMPY,
    array_of,
    as_frame,
    as_series,
    is_frame,
    missing_in,
    series_values,
)
from fastml._base.inputs.times import has_times, seconds, since_midnight, times_of
from fastml._runtime.memory import is_lazy
from fastml._typing import Array, Matrix

Function = TypeVar("Function", bound=Callable[..., Any])
Clock = Callable[[str, Array], Array]  # turns a column of times into numbers

FLOATS = [np.float64, np.float32]
FAULTS = {
    "NaN": (np.isnan, "Fill in the missing values, or drop those rows or that column."),
    "infinity": (np.isinf, "Replace the infinite values, or drop those rows or that column."),
}


class Numbers(NamedTuple):
    """A table as numbers."""

    values: Any  # an array or a sparse matrix
    times: dict[int, str]  # the index of each column that held times, and their kind


def numeric_table(X: Matrix, name: str = "X", **options: Any) -> Any:
    """Return a table as floats, dense or sparse. Its missing values become NaN.

    The options are those of scikit-learn's `check_array`. The solvers check that values are finite.
    """
    options = {"accept_sparse": True, "dtype": FLOATS, "ensure_all_finite": False, **options}
    values = read_numbers(X, name, options["accept_sparse"], options["dtype"]).values
    return check_array(values, input_name=name, **options)


def table_values(X: Matrix) -> Any:
    """Return the numbers in a table, for a solver that checks the rest and may take Dask."""
    return X if is_lazy(X) else read_numbers(X, accept_sparse=True).values


def read_numbers(
    X: Matrix,
    name: str = "X",
    accept_sparse: Any = False,
    kept: Collection[Any] | None = FLOATS,
    clock: Clock = seconds,
) -> Numbers:
    """Return the numbers in a table or a column, whose shape is left for the caller to check.

    An array of numbers is not copied. A frame becomes float64, unless the common type of its
    columns is listed in `kept`, where float32 counts only for pandas, as in scikit-learn. None
    keeps any type.
    """
    if sparse.issparse(X):
        if X.format not in ("csr", "csc") or not _needs_no_conversion(X, accept_sparse, kept):
            _checks.sparse_indices(name, X)  # SciPy is about to convert it
        return Numbers(X, {})
    if (frame := as_frame(X, name)) is not None:
        if (values := _convert_whole_frame(frame, accept_sparse, kept)) is not None:
            return Numbers(values, {})
        return _stack_columns(_frame_numbers(frame, name, clock), frame.shape)
    if (series := as_series(X)) is not None:
        values, kind = _series_numbers(name, series, clock)
        return Numbers(values, {0: kind} if kind else {})
    found = array_of(_checks.unmasked(X))
    if found.dtype.kind in "biufc" or found.ndim not in (1, 2):
        return Numbers(found, {})
    if found.dtype == object and not has_times(found):
        with suppress(TypeError, ValueError):  # if it fails, the column is found below
            return Numbers(found.astype(np.float64), {})
    table = found[:, None] if found.ndim == 1 else found
    columns = (
        _column_numbers(name if found.ndim == 1 else f"Column {j} of {name}", column, clock)
        for j, column in enumerate(table.T)
    )
    values, times = _stack_columns(columns, table.shape)
    return Numbers(values.reshape(found.shape), times)


def floats_of(what: str, values: Array) -> Array:
    """Return a column that holds no times as float64, with NaN for its missing values."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported. {what} must hold real numbers.")
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        pass  # NumPy takes None for NaN, but not pandas's NA
    try:
        return np.array(list(map(float, np.where(missing_in(values), np.nan, values.astype("O")))))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{what} should hold numbers: {error}. Convert it to numbers, encode it if it holds "
            "categories (as with sklearn.preprocessing.OneHotEncoder), or leave it out."
        ) from None


def naming_columns(function: Function, place: int = 0) -> Function:
    """Make a function's error about NaN or infinity in a frame X name the column.

    X is the argument at `place`. Solvers meet such values in passing and know no names, so the
    column is looked for only after a call has failed.
    """

    @wraps(function)
    def named(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except ValueError as error:
            X = arguments[place] if len(arguments) > place else options.get("X")
            if message := _with_column(str(error), X):
                raise ValueError(message) from None
            raise

    return cast(Function, named)


def _with_column(message: str, X: Matrix) -> str | None:
    fault = next((name for name in FAULTS if message.startswith(f"Input X contains {name}")), None)
    if fault is None or " in column " in message:
        return None
    is_faulty, advice = FAULTS[fault]
    find = _non_finite_lazy_column if is_lazy(X) else _non_finite_column
    place = find(X, is_faulty)
    return place and f"Input X contains {fault} in column {place}. {advice}"


def _non_finite_column(X: Matrix, is_faulty: Callable[[Array], Array]) -> str | None:
    """Return the name of a frame's first column that has such a value, and that value's row."""
    if (series := as_series(X)) is None and not is_frame(X):
        return None
    for column in as_frame(X).iter_columns() if series is None else [series]:
        try:
            rows = np.flatnonzero(is_faulty(_series_numbers("", column, seconds)[0]))
        except (TypeError, ValueError):  # some models take text
            continue
        if len(rows):
            return f"{column.name!r}, first in row {rows[0]}"
    return None


def _non_finite_lazy_column(X: Matrix, is_faulty: Callable[[Array], Array]) -> str | None:
    """Return the name of such a column of a Dask frame, whose rows have no fixed places."""
    if not hasattr(X, "columns"):
        return None
    found = X.map_partitions(
        lambda part: is_faulty(read_numbers(part).values).any(axis=0, keepdims=True),
        meta=np.empty((0, len(X.columns)), bool),
    )
    places = np.flatnonzero(found.compute().any(axis=0))
    return repr(list(X.columns)[places[0]]) if len(places) else None


def _needs_no_conversion(X: Matrix, accept_sparse: Any, kept: Collection[Any] | None) -> bool:
    is_kept = kept is None or X.dtype in kept
    return is_kept and (accept_sparse is True or X.format in (accept_sparse or ()))


def _convert_whole_frame(frame: Any, accept_sparse: Any, kept: Collection[Any] | None) -> Any:
    """Return the values of a frame whose library converts it rightly in one call, or else None."""
    native = frame.to_native()
    if not frame.implementation.is_pandas():
        dtypes = set(frame.schema.values())
        if not dtypes or not all(map(_is_plain, dtypes)) or nw.UInt64 in dtypes:
            return None
        values = frame.to_numpy()
        is_kept = kept is None or (values.dtype in kept and values.dtype != np.float32)
        return values if is_kept and values.dtype != object else np.asarray(values, np.float64)
    # narwhals tells neither pandas's sparse types nor its nullable ones from those of NumPy.
    dtypes = set(native.dtypes)
    if not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return None
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        common = np.result_type(*dtypes)
        return native.to_numpy(common if kept is None or common in kept else np.float64)
    fills = (getattr(dtype, "fill_value", None) for dtype in dtypes)
    if accept_sparse and all(np.isscalar(fill) and fill == 0 for fill in fills):
        return native.sparse.to_coo()
    return native.to_numpy(np.float64, na_value=np.nan)


def _is_plain(dtype: Any) -> bool:
    is_number = dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean
    return bool(is_number and dtype not in WIDER_THAN_NUMPY)


def _frame_numbers(frame: Any, name: str, clock: Clock) -> Iterator[tuple[Array, str | None]]:
    for series in frame.iter_columns():
        yield _series_numbers(f"Column {series.name!r} of {name}", series, clock)


def _series_numbers(what: str, series: Any, clock: Clock) -> tuple[Array, str | None]:
    dtype = series.dtype
    if dtype == nw.Decimal:  # a direct cast does not always give the nearest float
        values = series.cast(nw.String).cast(nw.Float64).to_numpy()
    else:
        values = series.to_numpy() if _is_plain(dtype) else series_values(series)
    if dtype == nw.Date:  # an empty column has no value to tell by
        values = values.astype("datetime64[D]")
    elif dtype == nw.Time:
        values = since_midnight(values)
    return _column_numbers(what, values, clock, zoned=bool(getattr(dtype, "time_zone", None)))


def _column_numbers(
    what: str, values: Array, clock: Clock, *, zoned: bool = False
) -> tuple[Array, str | None]:
    if values.dtype.kind in "biuf":
        return values, None
    values, kind = times_of(what, values, zoned=zoned)
    return floats_of(what, values) if kind is None else clock(what, values), kind


def _stack_columns(columns: Iterator[tuple[Array, str | None]], shape: tuple[int, ...]) -> Numbers:
    _checks.check_memory("The table in float64", 8 * shape[0] * shape[1])
    table, times = np.empty(shape, order="F"), {}
    for j, (values, kind) in enumerate(columns):
        table[:, j] = values
        if kind is not None:
            times[j] = kind
    return Numbers(table, times)
