"""Transpose rows into panels with NumPy, for tables that are packed once and read many times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._layouts.aligned import aligned_zeros
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

PACKED_VALUES = 1 << 16  # the values that one task packs


def packed_panels(
    shape: tuple[int, int, int], rows_of: Callable[[slice], Array], dtype: Any = np.float64
) -> Array:
    """Return panels of the `shape` (n_panels, n_columns, rows in a panel).

    `rows_of` returns a span of rows that fills whole panels. It is called from several threads.
    """
    (n_panels, d, width), panels = shape, aligned_zeros(shape, dtype)

    def pack(some: slice) -> None:
        rows = rows_of(slice(some.start * width, some.stop * width))
        panels[some] = rows.reshape(-1, width, d).mT

    run_tasks(pack, spans(n_panels, PACKED_VALUES // (d * width) + 1))
    return panels
