"""Columns with one entry for each row: targets, predictions and subjects."""

from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._base.inputs.frames import array_of, as_frame, is_missing, missing_in, series_values
from fastml._base.inputs.numeric import read_numbers
from fastml._typing import Array


def target(name: str, values: Any, *, numeric: bool = False) -> Any:
    """Return one or several columns of labels as an array, and refuse any missing value.

    Labels keep their type. With `numeric` they must be numbers. The shape is the caller's to check,
    and a sparse matrix stays one.
    """
    if sparse.issparse(values):
        return _checks.sparse_indices(name, values)
    if numeric:
        found, times = read_numbers(values, name)
        if times:
            raise ValueError(
                f"{name} holds {next(iter(times.values()))}. Convert it to numbers in a unit of "
                "your choice, as a duration divided by numpy.timedelta64(1, 'D') is in days."
            )
    else:
        found = _labels(name, values)
    if found.ndim and has_missing(found):
        row = np.argwhere(missing_in(found))[0, 0]
        raise ValueError(
            f"Input {name} contains NaN or other missing values, first in row {row}. Fill them in, "
            "or drop those rows."
        )
    return _infer_dtype(name, found)


def column(name: str, values: Any, n_rows: int | None = None) -> Array:
    """Return `values` as a non-empty 1D array, of `n_rows` entries if that is given."""
    if values is None:
        raise ValueError(f"{name} is required; got None.")
    found = _labels(name, values)
    if found.ndim == 2 and found.shape[1] == 1:
        found = found[:, 0]
    if found.ndim != 1 or len(found) == 0:
        raise ValueError(f"{name} must be one non-empty column; got shape {found.shape}.")
    if n_rows is not None and len(found) != n_rows:
        raise ValueError(f"{name} must have {n_rows} entries, one for each row; got {len(found)}.")
    return found if found.dtype != object or has_missing(found) else _infer_dtype(name, found)


def has_missing(values: Array) -> bool:
    """Return whether an array holds None, NaN, NaT or pandas's NA."""
    if values.dtype == object:
        return any(map(is_missing, set(values.ravel().tolist())))
    if values.dtype.kind == "f":
        return bool(np.isnan(values.min(initial=0)))
    return values.dtype.kind not in "biuSU" and bool(missing_in(values).any())


def encode_values(name: str, values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct values, and each row's index in them. Refuse missing values."""
    if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() < len(values):
        numbers = values.astype(np.intp, copy=False)  # small integers need no sort
        present = np.bincount(numbers) > 0
        return np.flatnonzero(present).astype(values.dtype), (present.cumsum() - 1)[numbers]
    if has_missing(values):
        raise ValueError(f"{name} has missing values. Fill them in, or drop those rows.")
    if values.dtype != object:
        ordered = np.unique(values)
        return ordered, ordered.searchsorted(values)
    listed = values.tolist()
    distinct = set(listed)
    try:
        codes = {value: code for code, value in enumerate(sorted(distinct))}
    except TypeError:
        raise _mixed_types(name, set(map(type, distinct))) from None
    return np.fromiter(codes, object), np.fromiter(map(codes.get, listed), np.intp, len(listed))


def encode_classes(name: str, values: Any, n_rows: int | None = None) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's index among them."""
    classes, numbers = encode_values(name, column(name, values, n_rows))
    if any(isinstance(label, Real) and label % 1 != 0 for label in classes.tolist()):
        raise ValueError(f"{name} must hold class labels; it holds continuous values.")
    return classes, numbers


def encode_groups(groups: Any, n_rows: int) -> Array:
    """Return each row's subject, counted from 0. A row without one could leak, and is refused."""
    return encode_values("groups", column("groups", groups, n_rows))[1]


def _labels(name: str, values: Any) -> Array:
    if (frame := as_frame(values, name)) is None:
        found = array_of(values)
        # scikit-learn's metrics do not take NumPy's strings of variable width.
        return found.astype(object) if found.dtype.kind == "T" else found
    columns = list(map(series_values, frame.iter_columns()))
    if len({each.dtype.kind in "biuf" or each.dtype for each in columns}) > 1:
        columns = [each.astype(object) for each in columns]  # or numbers would become text
    return np.column_stack(columns) if columns else np.empty(frame.shape)


def _infer_dtype(name: str, labels: Array) -> Array:
    """Return objects that are all numbers, or all booleans, as an array of that type."""
    if labels.dtype != object or not labels.size:
        return labels
    kinds = set(map(type, labels.flat))
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return labels.astype(bool)
    if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
        if labels.ndim == 1 and len({issubclass(kind, str) for kind in kinds}) > 1:
            raise _mixed_types(name, kinds)
        return labels
    if not all(issubclass(kind, Integral) for kind in kinds):
        floats = labels.astype(np.float64)
        if Decimal not in kinds or not np.isfinite(floats).all() or (floats % 1).any():
            return floats
    # Codes beyond 64 bits stay objects, since floats would merge them.
    return labels.astype(np.int64) if -(2**63) <= labels.min() <= labels.max() < 2**63 else labels


def _mixed_types(name: str, kinds: set[type]) -> ValueError:
    listed = " and ".join(sorted(kind.__name__ for kind in kinds))
    return ValueError(f"{name} mixes values of type {listed}. Give all of them one type.")
