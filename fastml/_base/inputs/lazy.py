"""Check the names and shapes of Dask input on stand-ins, so that nothing is computed."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from fastml._base.inputs.columns import target
from fastml._base.inputs.numeric import read_numbers
from fastml._runtime.memory import is_lazy
from fastml._typing import Array, Matrix

SOME_ROWS = 2  # the rows of a stand-in, where the true number is unknown


def validated_lazy(X: Matrix, y: Any, validate: Callable[[Matrix, Any], Any]) -> Any:
    """Return X as `LazyRows`, with y if `validate`, the check of data in memory, returns one."""
    table, labels = lazy_numbers(X), y
    n_rows = SOME_ROWS if math.isnan(sum(table.shape[:1])) else sum(table.shape[:1])
    if is_lazy(y):
        y = lazy_target(y)
        labels = stand_in((min(n_rows, SOME_ROWS), *y.shape[1:]))
    if not (labels is None or isinstance(labels, str)):
        n_rows = len(labels)  # the solver compares the true lengths
    rows = stand_in((n_rows, *table.shape[1:]))
    if hasattr(X, "columns"):
        import pandas

        rows = pandas.DataFrame(rows, columns=X.columns, copy=False)
    checked = validate(rows, labels)
    if not isinstance(checked, tuple):
        return table
    if not is_lazy(y):
        return table, checked[1]
    if y.ndim > checked[1].ndim:
        y = y.then(itemgetter((slice(None), 0)), np.empty(0, y.dtype))
    return table, y


def lazy_numbers(X: Matrix) -> Any:
    """Return a Dask table as `LazyRows`, whose chunks are read as a table in memory is."""
    from fastml._data.dask.rows import is_dask_frame, lazy_array, lazy_table

    rows = lazy_array("X", X)
    if rows is not X and (is_dask_frame(X) or rows.dtype.kind in "OSUmM"):
        rows = replace(rows, convert=_numbers, dtype=_numbers(X._meta).dtype)
    return lazy_table(rows)


def lazy_target(y: Any) -> Any:
    """Return a Dask y as `LazyRows`, whose chunks are read as a y in memory is."""
    from fastml._data.dask.rows import lazy_array

    rows = lazy_array("y", y)
    return y if rows is y else replace(rows, convert=_labels)


def stand_in(shape: tuple[int, ...]) -> Any:
    """Return an array of zeros that takes no memory."""
    return np.broadcast_to(0.0, shape)


def _numbers(chunk: Any) -> Array:
    return np.asarray(read_numbers(chunk).values)


def _labels(chunk: Any) -> Array:
    try:
        return np.asarray(target("y", chunk))
    except ValueError as error:
        error.add_note("Rows are counted from the first of a Dask chunk.")
        raise
