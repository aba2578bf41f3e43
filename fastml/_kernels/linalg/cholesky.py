"""The Cholesky factorisation C = R.T @ R, left-looking and by bands of rows.

R is upper triangular and overwrites C, whose lower triangle is left undefined. Each row is finished
by subtracting multiples of the rows above it, which is a matrix multiplication. The same row
operations turn an identity matrix into inv(R).T.
"""

import math

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import add_tile, multiply_add
from fastml._kernels.linalg.views import block, transposed
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    item,
    load_first,
    register_tile,
    splat,
    store_first,
)
from fastml._typing import Array, Read, Write

ROWS, VECTORS = 4, 4 if VECTOR_BYTES == 64 else 3  # of a tile
PANEL = VECTORS * LANES64
BAND = 32  # rows that are updated in one reading of the rows above them


@kernel
def gather_upper(matrix: Read, rows: Read, columns: Read, out: Write) -> None:
    """Write the upper triangle of `matrix[rows][:, columns]` to `out`."""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(i, len(columns)):
            target[j] = item(source, item(columns, j))


@kernel
def factorise(
    uppers: Write, inverses: Write, min_pivots: Read, first: int, last: int, updated: bool
) -> None:
    """Finish the rows from `first`, a multiple of BAND, to `last` in each matrix of a stack.

    A row whose pivot is not above `min_pivots[i]`, or above zero if that is empty, becomes zero.
    `inverses` has as many matrices, which may have no rows. If `updated`, the rows are one band on
    which all parts of `update_band` have run.
    """
    for m in range(len(uppers)):
        eliminate(uppers[m], inverses[m], min_pivots, first, last, updated)


@kernel
def update_band(
    uppers: Write, inverses: Write, first: int, last: int, parts: int, part: int
) -> None:
    """Subtract the finished rows from one band of rows, which is the bulk of `factorise`.

    The columns are divided into `parts` independent parts, of which this call does one.
    """
    for m in range(len(uppers)):
        _subtract_rows(uppers[m], inverses[m], range(first), last, parts, part)


@helper
def eliminate(
    upper: Array, inverse: Array, min_pivots: Array, first: int, last: int, updated: bool
) -> None:
    """Do what `factorise` does, to one matrix."""
    for band in range(first, last, BAND):
        end = min(band + BAND, last)
        if not updated:
            _subtract_rows(upper, inverse, range(band), end, 1, 0)
        for top in range(band, end, ROWS):
            bottom = min(top + ROWS, end)
            _subtract_rows(upper, inverse, range(band, top), bottom, 1, 0)
            for i in range(top, bottom):
                _finish_row(upper, inverse, top, i, min_pivots[i] if len(min_pivots) else 0.0)


@helper
def _subtract_rows(
    upper: Array, inverse: Array, finished: range, end: int, parts: int, part: int
) -> None:
    """Subtract multiples of the `finished` rows from the rows that follow, up to `end`.

    Of every `parts` panels of columns, only the one numbered `part` is updated.
    """
    start, stop = finished.start, finished.stop
    if start == stop:
        return
    for column in range(stop + part * PANEL, len(upper), parts * PANEL):
        _subtract_panel(upper, start, stop, end, upper, column, len(upper) - column)
    for column in range(part * PANEL, min(stop, len(inverse)), parts * PANEL):
        _subtract_panel(upper, max(column, start), stop, end, inverse, column, stop - column)


@helper
def _subtract_panel(
    upper: Array, start: int, stop: int, end: int, matrix: Array, column: int, width: int
) -> None:
    """Do what `_subtract_rows` does, in one panel of `matrix`: up to `width` from `column` on."""
    for top in range(stop, end, ROWS):
        height = min(ROWS, end - top)
        if width >= PANEL:  # a constant width needs no masks
            _subtract_tile(upper, start, stop, top, height, matrix, column, PANEL)
        else:
            _subtract_tile(upper, start, stop, top, height, matrix, column, width)


@inline
def _subtract_tile(
    upper: Array, start: int, stop: int, top: int, height: int, matrix: Array, j: int, width: int
) -> None:
    tile, multiples = register_tile(splat(0.0), ROWS, VECTORS), stop - start
    factors = transposed(block(upper, (start, top), multiples, height))
    multiply_add(tile, factors, block(matrix, (start, j), multiples, width))
    add_tile(tile, block(matrix, (top, j), height, width), -1.0)


@helper
def _finish_row(upper: Array, inverse: Array, top: int, i: int, min_pivot: float) -> None:
    """Subtract from row i the rows from `top` on, and divide it by the root of its pivot."""
    for p in range(top, i):
        _combine(upper[i, i:], 1.0, upper[p, i:], upper[p, i])
    pivot = upper[i, i]
    scale = 1 / math.sqrt(pivot)
    _combine(upper[i, i:], scale if pivot > min_pivot else 0.0, upper[i, i:], 0.0)
    if len(inverse):
        for p in range(top, i):
            _combine(inverse[i, : p + 1], 1.0, inverse[p], upper[p, i])
        _combine(inverse[i, : i + 1], scale, inverse[i], 0.0)


@inline
def _combine(row: Array, scale: float, other: Array, multiple: float) -> None:
    """Set `row` to `scale * row - multiple * other`."""
    for j in range(0, len(row), LANES64):
        left = len(row) - j
        value = load_first(row, j, left) * scale - load_first(other, j, left) * multiple
        store_first(row, j, value, left)
