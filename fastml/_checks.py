"""Checks of parameters and arrays. Kernels check nothing, so every public entry calls these.

Each check returns its value in the form that kernels take, and copies only what it must convert.
"""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

import numpy as np
from scipy import sparse

from fastml._layouts.sparse import Compressed
from fastml._runtime.memory import is_lazy, memory_limit
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.seeds import default_generator
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError

Option = TypeVar("Option")

SCAN_VALUES = 1 << 19  # values tested in one task: its mask stays in the cache
MIN_CHECKED_BYTES = 1 << 20  # a smaller request is not worth asking the system about
MIN_ROWS = 16  # copied in one task: whole cache lines of a column of a Fortran-ordered table


def integer(name: str, value: object, low: int | None = None, high: int | None = None) -> int:
    """Return an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidParameterError(f"{name} must be an integer; got {value!r}.")
    number = int(value)
    if low is not None and number < low:
        raise InvalidParameterError(f"{name} must be at least {low}; got {number}.")
    if high is not None and number > high:
        raise InvalidParameterError(f"{name} must be at most {high}; got {number}.")
    return number


def real(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    ends: Literal["[]", "[)", "(]", "()"] = "[)",
) -> float:
    """Return a number between `low` and `high`; `ends` says which of the two it may equal."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = low < number or (low == number > -math.inf and ends[0] == "[")
        if above and (number < high or (number == high and ends[1] == "]")):
            return number
    interval = f"{'(' if low == -math.inf else ends[0]}{low:g}, {high:g}{ends[1]}"
    raise InvalidParameterError(f"{name} must be a number in {interval}; got {value!r}.")


def boolean(name: str, value: object) -> bool:
    """Return True or False. Numbers are refused."""
    if not isinstance(value, bool | np.bool_):
        raise InvalidParameterError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def verbosity(value: object) -> int:
    """Return `verbose` as an integer of at least zero. Booleans are accepted."""
    return int(value) if isinstance(value, bool | np.bool_) else integer("verbose", value, 0)


def choice(name: str, value: object, options: Collection[Option]) -> Option:
    """Return the one of `options` that equals the value. Options are strings or None."""
    for option in options:
        if value is option or (isinstance(value, str) and value == option):
            return option
    listed = ", ".join(map(repr, options))
    raise InvalidParameterError(f"{name} must be one of {listed}; got {value!r}.")


def random_state(seed: object) -> np.random.RandomState:
    """Return a seed's generator. As in scikit-learn, None is NumPy's global one.

    An instance is returned as it is, so drawing from the result advances it.
    """
    if isinstance(seed, np.random.RandomState):
        return seed
    if seed is None:
        return default_generator()
    if isinstance(seed, Integral):
        return np.random.RandomState(integer("random_state", seed, 0, 2**32 - 1))
    raise InvalidParameterError(
        f"random_state must be None, an integer or a numpy.random.RandomState; got {seed!r}."
    )


def not_lazy(**inputs: object) -> None:
    """Refuse Dask collections, which NumPy would silently gather in memory."""
    for name, values in inputs.items():
        if is_lazy(values):
            raise TypeError(
                f"{name} is a Dask collection, and here it would have to be gathered in memory. "
                f"If it fits there, pass {name}.compute(). An estimator that works by blocks takes "
                "a Dask X, and with it a Dask y or sample_weight."
            )


def finite(name: str, values: Array) -> Array:
    """Return the array, and raise ValueError if it holds NaN or infinity."""
    flat = values.ravel("K")
    if flat.size <= SCAN_VALUES:
        count: Any = np.count_nonzero(np.isfinite(flat))
    else:
        pieces = spans(flat.size, SCAN_VALUES)
        count = sum(run_tasks(lambda span: np.count_nonzero(np.isfinite(flat[span])), pieces))
    if count < flat.size:
        fault = "NaN" if np.isnan(flat.min()) else "infinity"
        raise ValueError(f"Input {name} contains {fault}.")
    return values


def matrix(name: str, X: Matrix, *, any_order: bool = False, scan: bool = True) -> Array:
    """Return a dense, non-empty, C-ordered table of finite float32 or float64.

    With `any_order` a Fortran-ordered table stays so. Without `scan` the caller checks finiteness.
    """
    if sparse.issparse(X):
        raise TypeError(f"{name} must be dense; got a sparse matrix.")
    table = _numbers(name, X)
    table_shape(name, table.shape)
    if not is_ready(table, any_order):
        dtype, by_column = float_type(table.dtype), any_order and table.flags.f_contiguous
        check_memory(f"A copy of {name} in {dtype}", table.size * dtype.itemsize)
        table = copied(table.T, dtype).T if by_column else copied(table, dtype)
    return finite(name, table) if scan else table


def copied(table: Array, dtype: np.dtype[Any]) -> Array:
    """Return a C-ordered copy, made in tasks: one long NumPy call would keep Ctrl-C waiting."""
    copy: Array = np.empty(table.shape, dtype)
    step = max(SCAN_VALUES // table.shape[1], MIN_ROWS)
    run_tasks(lambda rows: np.copyto(copy[rows], table[rows], "unsafe"), spans(len(table), step))
    return copy


def is_ready(table: Array, any_order: bool) -> bool:
    """Return whether `matrix` takes the table without a copy."""
    flags = table.flags
    ordered = flags.c_contiguous or (any_order and flags.f_contiguous)
    return bool(ordered and flags.aligned and table.dtype == float_type(table.dtype))


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which kernels read numbers of `dtype`."""
    return np.dtype(np.float32 if dtype == np.float32 else np.float64)


def real_type(name: str, dtype: np.dtype[Any]) -> None:
    """Refuse a dtype that cannot hold real numbers."""
    if dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers; got dtype {dtype}.")


def table_shape(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not 2D, or is empty."""
    if len(shape) != 2:
        raise ValueError(f"{name} must be a 2D array of rows and columns; got shape {shape}.")
    if 0 in shape:
        raise ValueError(f"{name} is empty: it has shape {shape}.")


def compressed(name: str, X: Matrix, by: Literal["row", "column"] = "row") -> Compressed:
    """Return a non-empty SciPy sparse matrix of finite numbers, as its rows or its columns."""
    table_shape(name, X.shape)
    lines = canonical(name, X, "csr" if by == "row" else "csc")
    stored = slice(lines.indptr[-1])
    data = _numbers(name, lines.data[stored])
    return Compressed(
        finite(name, _read_only(data, float_type(data.dtype))),
        _read_only(lines.indices[stored], np.int32 if lines.indices.itemsize <= 4 else np.int64),
        _read_only(lines.indptr, np.int64),
        X.shape[1 if by == "row" else 0],
    )


def canonical(name: str, X: Matrix, form: Literal["csr", "csc"] = "csr") -> Matrix:
    """Return a sparse matrix in this format, with valid, sorted and distinct indices.

    SciPy remembers that a matrix was sorted even after its indices change, so it is not asked.
    """
    sparse_indices(name, X)
    if X.format not in ("csr", "csc"):
        X = sparse_indices(name, X.tocsr())
    lines = X.asformat(form)
    if not _is_strictly_sorted(lines.indices[: lines.indptr[-1]], lines.indptr):
        lines = lines.copy() if lines is X else lines
        lines.has_sorted_indices = lines.has_canonical_format = False
        lines.sum_duplicates()
    return lines


def sparse_indices(name: str, X: Matrix) -> Matrix:
    """Return a sparse matrix whose indices are in range. SciPy's own loops take that on trust."""
    if X.format == "coo":
        in_range = all(
            len(indices) == len(X.data) and _are_below(indices, length)
            for indices, length in zip(X.coords, X.shape, strict=True)
        )
    elif X.format in ("csr", "csc", "bsr"):
        shape = (1, *X.shape)[-2:]
        count, width = shape[::-1] if X.format == "csc" else shape
        if X.format == "bsr":
            count, width = count // X.blocksize[0], width // X.blocksize[1]
        starts = X.indptr
        ordered = starts.shape == (count + 1,) and starts.dtype.kind in "iu" and starts[0] == 0
        ordered = ordered and (starts[:-1] <= starts[1:]).all()
        if not ordered or starts[-1] > min(len(X.indices), len(X.data)):
            raise ValueError(f"The sparse matrix {name} is damaged: its indptr is not valid.")
        in_range = _are_below(X.indices[: starts[-1]], width)
    else:
        return X
    if X.data.ndim != (3 if X.format == "bsr" else 1):
        raise ValueError(f"The sparse matrix {name} is damaged: its data has the wrong shape.")
    if not in_range:
        raise ValueError(f"The sparse matrix {name} is damaged: an index is out of range.")
    return X


def dense(name: str, values: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    if not sparse.issparse(values):
        return values
    check_memory(f"A dense copy of {name}", math.prod(values.shape) * values.dtype.itemsize)
    return sparse_indices(name, values).toarray()


def unmasked(values: Any) -> Any:
    """Return a masked array of numbers as a plain one, with NaN in the cells that were masked."""
    if not (isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf"):
        return values
    data = np.asarray(values.data)
    return (
        np.where(values.mask, float_type(data.dtype).type("nan"), data)
        if values.mask.any()
        else data
    )


def as_array(name: str, values: Any) -> Array:
    """Return `np.asarray(values)`, but refuse masked cells and nulls, which it may fill."""
    if type(values) is np.ndarray:
        return values
    not_lazy(**{name: values})
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"Input {name} contains masked values. Fill them in, or drop those rows.")
    if isinstance(nulls := getattr(values, "null_count", None), int) and nulls:  # of Arrow
        raise ValueError(f"Input {name} contains nulls. Fill them in, or drop those rows.")
    return np.asarray(values)


def array(name: str, values: Any, shape: tuple[int | None, ...]) -> Array:
    """Return a C-ordered array of finite float64 with this shape; None stands for any length."""
    found = _numbers(name, values)
    fits = (wanted in (None, length) for wanted, length in zip(shape, found.shape, strict=True))
    if found.ndim != len(shape) or not all(fits):
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"{name} must have shape {wanted}; got {found.shape}.")
    return finite(name, np.require(found, np.float64, ["C", "ALIGNED"]))


def sample_weight(weights: Any, n_rows: int, *, signed: bool = False) -> Array | None:
    """Return a float64 weight for each row, checked by `weight_range`. None stays None."""
    if weights is None:
        return None
    if isinstance(weights, Real):
        weights = np.full(n_rows, weights)
    checked = array("sample_weight", weights, (n_rows,))
    weight_range(checked.min(), checked.max(), signed=signed)
    return checked


def weight_range(least: float, most: float, *, signed: bool = False) -> None:
    """Refuse weights that are all zero, or that include a negative one unless `signed`."""
    if not signed and least < 0:
        raise UnsupportedOptionError("Negative values in data passed to sample_weight.")
    if least == most == 0:
        raise ValueError("sample_weight must contain at least one non-zero weight.")


def check_memory(what: str, n_bytes: float) -> None:
    """Raise MemoryError if `what` needs more bytes than this process could ever hold."""
    if n_bytes > MIN_CHECKED_BYTES and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and this process can have "
            f"{limit / 1e9:,.1f} GB at most."
        )


def _numbers(name: str, values: Any) -> Array:
    found = values if type(values) is np.ndarray else as_array(name, unmasked(values))
    real_type(name, found.dtype)
    if found.dtype != object:
        return found
    if {np.datetime64, np.timedelta64} & set(map(type, found.flat)):  # these would lose their unit
        raise ValueError(f"{name} must hold real numbers; got dates or durations.")
    try:
        return found.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, with none missing: {error}") from None


def _read_only(values: Array, dtype: Any) -> Array:
    """Return a read-only view, so that one compilation serves both memory and memory maps."""
    view = np.require(values, dtype, ["C", "ALIGNED"]).view()
    view.flags.writeable = False
    return view


def _are_below(indices: Array, stop: int) -> bool:
    """Return whether all are integers from zero to below `stop`."""
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        return False
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))  # makes negative ones the largest
    return not indices.size or int(unsigned.max()) < min(stop, 1 << (8 * indices.itemsize - 1))


def _is_strictly_sorted(indices: Array, starts: Array) -> bool:
    rises = np.empty(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=rises[1:-1])
    rises[starts] = True
    return bool(np.count_nonzero(rises) == len(rises))
