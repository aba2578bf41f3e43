"""The weighted Gram matrix of chosen columns of X - origin, in float64.

A band of rows is packed, centred and weighted, into strips two vectors wide. The micro-kernel then
multiplies the strips by each other.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import add_tile, multiply_add
from fastml._kernels.linalg.packing import copy_rows
from fastml._kernels.linalg.views import block, submatrix
from fastml._kernels.simd import LANES64, flat, item, prefetch, register_tile, splat
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

STRIP = 2 * LANES64
TILE_ROWS = max(LANES64, 4)  # of the Gram matrix; with two vectors each they fit the registers
ROWS_AHEAD, COLUMNS_AHEAD = 4, 2  # how far gathering prefetches


@kernel
def add_gram(
    X: Strided,
    origin: Read,
    columns: Read,
    weights: Read,
    first: int,
    last: int,
    skipped: int,
    panel: Write,
    gram: Write,
) -> None:
    """Add the products of rows `first` to `last` to the lower triangle. Empty weights mean ones.

    `gram` lacks the first `skipped` rows of the matrix; that count and its shape are multiples of
    STRIP. `panel` is scratch of shape (strips, band, STRIP) that holds zeros at first.
    """
    band = panel.shape[1]
    rows, roots = np.empty(band, np.intp), np.empty(band)
    by_vector = X.column_step == 1 and _is_identity(columns, X.n_columns)
    row = first
    while row < last:
        count = 0
        while row < last and count < band:
            weight = weights[row] if len(weights) else 1.0
            rows[count], roots[count] = row, np.sqrt(weight)
            count += weight > 0
            row += 1
        if by_vector:
            for j in range(0, X.n_columns, STRIP):
                part = submatrix(X, 0, j, count, min(STRIP, X.n_columns - j))
                target = block(panel, (j // STRIP, 0, 0), count, STRIP)
                copy_rows(part, target, rows, origin[j:], row_scales=roots)
        elif X.column_step == 1:
            _gather_by_rows(X, origin, columns, rows[:count], roots, panel)
        else:
            _gather_by_columns(X, origin, columns, rows[:count], roots, panel)
        # While it multiplies, the processor can fetch the rows that the next band will pack.
        ahead = row * X.row_step
        fetched = min(row + band, X.n_rows) * X.row_step if X.column_step == 1 else 0
        for strip in range(len(panel)):
            for i in range(max(strip * STRIP, skipped), len(columns), TILE_ROWS):
                upcoming = Strided(flat(X.values, min(ahead, fetched)), 1, count * LANES64, 0, 1)
                part = block(gram, (i - skipped, strip * STRIP), TILE_ROWS, STRIP)
                _add_products(panel, count, i, strip, part, upcoming)
                ahead += count * LANES64


@helper
def _is_identity(columns: Array, n_columns: int) -> bool:
    in_place = 0
    for j in range(len(columns)):
        in_place += columns[j] == j
    return in_place == n_columns


@helper
def _gather_by_rows(
    X: Strided, origin: Array, columns: Array, rows: Array, roots: Array, panel: Array
) -> None:
    """Pack chosen columns of chosen rows, one value at a time, since no two need be adjacent."""
    for i in range(len(rows)):
        start, root = rows[i] * X.row_step, roots[i]
        ahead = rows[min(i + ROWS_AHEAD, len(rows) - 1)] * X.row_step
        for j in range(len(columns)):
            column, place = item(columns, j), np.uintp(j)
            prefetch(X.values, ahead + column)
            x = item(X.values, start + column) - item(origin, column)
            panel[place // np.uintp(STRIP), i, place % np.uintp(STRIP)] = x * root


@helper
def _gather_by_columns(
    X: Strided, origin: Array, columns: Array, rows: Array, roots: Array, panel: Array
) -> None:
    """Do what `_gather_by_rows` does, for a table that is stored by columns."""
    for j in range(len(columns)):
        start, shift, strip = columns[j] * X.column_step, origin[columns[j]], panel[j // STRIP]
        ahead = columns[min(j + COLUMNS_AHEAD, len(columns) - 1)] * X.column_step
        for i in range(len(rows)):
            prefetch(X.values, ahead + rows[i])
            strip[i, np.uintp(j % STRIP)] = (item(X.values, start + rows[i]) - shift) * roots[i]


@inline
def _add_products(
    panel: Array, count: int, i: int, strip: int, out: Strided, upcoming: Strided
) -> None:
    """Add the products of TILE_ROWS columns, from column i on, with the columns of a strip."""
    tile = register_tile(splat(0.0), TILE_ROWS, 2)
    A = Strided(flat(panel, (i // STRIP, 0, i % STRIP)), TILE_ROWS, count, 1, STRIP)
    multiply_add(tile, A, Strided(flat(panel, (strip, 0, 0)), count, STRIP, STRIP, 1), upcoming)
    add_tile(tile, out)
