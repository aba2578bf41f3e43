"""Columns with one entry for each row: targets, predictions and subjects."""

from numbers import Real
from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array


def column(name: str, values: Any, n_rows: int | None = None) -> Array:
    """`values` as a non-empty 1D array, of `n_rows` entries if that is given."""
    if values is None:
        raise ValueError(f"{name} is required; got None.")
    _checks.not_lazy(**{name: values})
    found = np.asarray(values)
    if found.dtype.kind == "U" and isinstance(values, list | tuple):
        found = np.array(values, object)  # or a NaN among strings would become the string "nan"
    if found.ndim == 2 and found.shape[1] == 1:
        found = found[:, 0]
    if found.ndim != 1 or len(found) == 0:
        raise ValueError(f"{name} must be one non-empty column; got shape {found.shape}.")
    if n_rows is not None and len(found) != n_rows:
        raise ValueError(f"{name} must have {n_rows} entries, one for each row; got {len(found)}.")
    return found


def has_missing(values: Array) -> bool:
    """Whether a column holds None, NaN, NaT or pandas's NA."""
    if values.dtype == object:
        return any(map(is_missing, set(values.tolist())))
    return bool((values != values).any())


def numbered(name: str, values: Array) -> tuple[Array, Array]:
    """The sorted distinct values, of which none may be missing, and each row's place among them."""
    if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() < len(values):
        numbers = values.astype(np.intp, copy=False)  # small integers need no sort
        present = np.bincount(numbers) > 0
        return np.flatnonzero(present).astype(values.dtype), (present.cumsum() - 1)[numbers]
    if has_missing(values):
        raise ValueError(f"{name} has missing values.")
    if values.dtype != object:
        ordered = np.unique(values)
        return ordered, ordered.searchsorted(values)
    listed = values.tolist()
    distinct = set(listed)
    try:
        places = {value: place for place, value in enumerate(sorted(distinct))}
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in distinct}))
        raise ValueError(f"{name} mixes values of type {kinds}.") from None
    return np.fromiter(places, object), np.fromiter(map(places.get, listed), np.intp, len(listed))


def class_numbers(name: str, values: Any, n_rows: int | None = None) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them."""
    classes, numbers = numbered(name, column(name, values, n_rows))
    if any(isinstance(label, Real) and label % 1 != 0 for label in classes.tolist()):
        raise ValueError(f"{name} must hold class labels; it holds continuous values.")
    return classes, numbers


def subject_numbers(groups: Any, n_rows: int) -> Array:
    """Each row's subject, counted from 0. A row without a subject could leak, and is refused."""
    return numbered("groups", column("groups", groups, n_rows))[1]


def is_missing(value: object) -> bool:
    """None, NaN, NaT or pandas's NA, which is neither equal nor unequal to itself."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)
