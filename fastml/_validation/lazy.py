"""Check the names and shapes of Dask input on stand-ins, so that nothing is computed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._runtime.memory import is_lazy
from fastml._typing import Matrix

SOME_ROWS = 2  # stand for an unknown number of them


def validated_lazy(X: Matrix, y: Any, validate: Callable[[Matrix, Any], Any]) -> Any:
    """Return X as a Dask array, with y if `validate`, the check of data in memory, returns one."""
    from fastml.solvers.blocks_dask import lazy_array, lazy_table

    table, target = lazy_table(X), y
    n_rows = SOME_ROWS if math.isnan(sum(table.shape[:1])) else sum(table.shape[:1])
    if is_lazy(y):
        y = lazy_array("y", y)
        target = stand_in((min(n_rows, SOME_ROWS), *y.shape[1:]))
    if not (target is None or isinstance(target, str)):
        n_rows = len(target)  # the solver compares the true lengths
    rows = stand_in((n_rows, *table.shape[1:]))
    if hasattr(X, "columns"):
        import pandas

        rows = pandas.DataFrame(rows, columns=X.columns, copy=False)
    checked = validate(rows, target)
    if not isinstance(checked, tuple):
        return table
    if is_lazy(y):
        return table, y[:, 0] if y.ndim > checked[1].ndim else y
    return table, checked[1]


def stand_in(shape: tuple[int, ...]) -> Any:
    """Return an array of zeros that takes no memory."""
    return np.broadcast_to(0.0, shape)
