"""Wide rows of small integers, such as pixels, counts and flags, as float32 panels.

float32 holds every integer up to 2^24. While a sum of products stays within that, nothing in
|a|^2 + |b|^2 - 2 a.b is rounded. It then equals the sum of squared float64 differences, bit for
bit, and takes a quarter of the instructions.
"""

import numpy as np

from fastml import _checks
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.silhouette import PANEL32, IntegerRows
from fastml._linalg.panels import PACKED_VALUES, packed_panels
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

EXACT_LIMIT = 1 << 24
MIN_COLUMNS = 64  # shorter sums of products save little

NO_INTEGERS = IntegerRows(np.empty((0, 0, PANEL32), np.float32), np.empty(0), 0)


def integer_rows(table: Array, order: Array) -> IntegerRows:
    """Pack the rows `order`, which fill whole panels, or return NO_INTEGERS if they do not suit.

    Rows are taken as offsets from the middle of each column's range, which keeps products small.
    """
    n, d = table.shape
    if d < MIN_COLUMNS or not _are_integers(table[0]):
        return NO_INTEGERS
    ranges = run_tasks(lambda rows: _range_of(table[rows]), spans(n, PACKED_VALUES // d + PANEL32))
    lows, highs, are_integers = zip(*ranges, strict=True)
    low, high = np.min(lows, axis=0).astype(np.float64), np.max(highs, axis=0).astype(np.float64)
    origin = np.floor(low / 2 + high / 2)
    largest = int(max((high - origin).max(), (origin - low).max(), 1))
    sum_columns = EXACT_LIMIT // largest**2
    if sum_columns < MIN_COLUMNS or not all(are_integers):
        return NO_INTEGERS
    _checks.check_memory("A float32 copy of X", 4 * d * len(order))
    squares = aligned_zeros((len(order),))

    def offsets_of(rows: slice) -> Array:
        offsets: Array = table[order[rows]] - origin
        squares[rows] = np.einsum("ij,ij->i", offsets, offsets)
        return offsets

    panels = packed_panels((len(order) // PANEL32, d, PANEL32), offsets_of, np.float32)
    return IntegerRows(panels, squares, sum_columns)


def _range_of(rows: Array) -> tuple[Array, Array, bool]:
    return rows.min(axis=0), rows.max(axis=0), _are_integers(rows)


def _are_integers(values: Array) -> bool:
    return bool((np.rint(values) == values).all())
