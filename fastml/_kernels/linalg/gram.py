"""The weighted Gram matrix of chosen columns of X - origin, in float64.

A band of rows is packed, centred and weighted, into strips two vectors wide. Register tiles then
multiply the strips, as in Goto and van de Geijn's matrix product.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
    item,
    load,
    load64_first,
    prefetch,
    registers,
    splat,
    store,
)
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

STRIP = 2 * LANES64
TILE_ROWS = max(LANES64, 4)  # of the Gram matrix; with two vectors each they fit the registers
TILE_VECTORS = 2 * TILE_ROWS
ROWS_AHEAD, COLUMNS_AHEAD = 4, 2  # how far packing prefetches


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
            _pack_whole_rows(X, origin, rows[:count], roots, panel)
        elif X.column_step == 1:
            _pack_from_rows(X, origin, columns, rows[:count], roots, panel)
        else:
            _pack_columns(X, origin, columns, rows[:count], roots, panel)
        # While it multiplies, the processor can fetch the rows that the next band will pack.
        ahead = row * X.row_step
        fetched = min(row + band, X.n_rows) * X.row_step if X.column_step == 1 else 0
        for strip in range(len(panel)):
            for i in range(max(strip * STRIP, skipped), len(columns), TILE_ROWS):
                _add_tile(panel, count, i, strip, gram, i - skipped, X.values, min(ahead, fetched))
                ahead += count * LANES64


@helper
def _is_identity(columns: Array, n_columns: int) -> bool:
    in_place = 0
    for j in range(len(columns)):
        in_place += columns[j] == j
    return in_place == n_columns


@helper
def _pack_whole_rows(X: Strided, origin: Array, rows: Array, roots: Array, panel: Array) -> None:
    for i in range(len(rows)):
        start, root = rows[i] * X.row_step, roots[i]
        for j in range(0, X.n_columns, LANES64):
            left = X.n_columns - j
            x = load64_first(X.values, start + j, left) - load64_first(origin, j, left)
            store(panel, (j // STRIP, i, j % STRIP), x * root)


@helper
def _pack_from_rows(
    X: Strided, origin: Array, columns: Array, rows: Array, roots: Array, panel: Array
) -> None:
    for i in range(len(rows)):
        start, root = rows[i] * X.row_step, roots[i]
        ahead = rows[min(i + ROWS_AHEAD, len(rows) - 1)] * X.row_step
        for j in range(len(columns)):
            column, place = item(columns, j), np.uintp(j)
            prefetch(X.values, ahead + column)
            x = item(X.values, start + column) - item(origin, column)
            panel[place // np.uintp(STRIP), i, place % np.uintp(STRIP)] = x * root


@helper
def _pack_columns(
    X: Strided, origin: Array, columns: Array, rows: Array, roots: Array, panel: Array
) -> None:
    for j in range(len(columns)):
        start, shift, strip = columns[j] * X.column_step, origin[columns[j]], panel[j // STRIP]
        ahead = columns[min(j + COLUMNS_AHEAD, len(columns) - 1)] * X.column_step
        for i in range(len(rows)):
            prefetch(X.values, ahead + rows[i])
            strip[i, np.uintp(j % STRIP)] = (item(X.values, start + rows[i]) - shift) * roots[i]


@inline
def _add_tile(
    panel: Array, count: int, i: int, strip: int, gram: Array, row: int, values: Array, ahead: int
) -> None:
    sums = registers(splat(0.0), TILE_VECTORS)
    own_strip, lane = i // STRIP, i % STRIP
    for k in range(count):
        prefetch(values, ahead + k * LANES64)
        low, high = load(panel, (strip, k, 0)), load(panel, (strip, k, LANES64))
        for r in range(TILE_ROWS):
            x = item(panel, (own_strip, k, lane + r))
            sums[2 * r] += low * x
            sums[2 * r + 1] += high * x
    for v in range(TILE_VECTORS):
        at = (row + v // 2, strip * STRIP + v % 2 * LANES64)
        store(gram, at, load(gram, at) + sums[v])
