"""A linear model's scores, X @ coef.T + intercept, summed in float64 in one trip through X.

A band of rows is packed a few columns at a time, so that a vector holds one column of several rows.
Each score is summed in the order of the columns, whatever the table's shape and memory order.
"""

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import (
    LANES64,
    item,
    load64,
    load64_first,
    prefetch,
    registers,
    splat,
    store,
    store_first,
    transpose,
)
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

VECTORS, TARGETS = 3, 4  # of a tile, whose sums and operands fill AVX2's sixteen registers
SUMS = VECTORS * TARGETS
STRIP = VECTORS * LANES64  # rows


@kernel
def write_scores(
    X: Strided, coef: Read, intercept: Read, panel: Write, sums: Write, scores: Write
) -> None:
    """Write the scores, row after row, to the flat `scores`.

    `panel` and `sums` are scratch, with a column for each row of a band, a multiple of STRIP.
    `sums` has a row for each entry of `intercept`, which is padded to whole vectors and tiles.
    """
    depth, band = panel.shape
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        for column in range(0, X.n_columns, depth):
            width = min(depth, X.n_columns - column)
            _pack(X, first, count, column, width, panel)
            for k in range(0, len(coef), TARGETS):
                _add_tiles(panel, count, column, width, coef, intercept, k, sums)
        _unpack(sums, count, len(coef), scores[first * len(coef) :])


@helper
def _pack(X: Strided, first: int, count: int, column: int, width: int, panel: Array) -> None:
    """Copy `count` rows and `width` columns of X into `panel`, which has a row per column."""
    start, next_band = first * X.row_step + column * X.column_step, panel.shape[1] * X.row_step
    if X.row_step == 1:
        for j in range(width):
            for i in range(0, count, LANES64):
                at = start + j * X.column_step + i
                prefetch(X.values, at + next_band)
                store(panel, (j, i), load64_first(X.values, at, count - i))
        return
    square = registers(splat(0.0), LANES64)
    for i in range(0, count, LANES64):
        for j in range(0, width, LANES64):
            for lane in range(LANES64):
                at = start + min(i + lane, count - 1) * X.row_step + j
                prefetch(X.values, at + next_band)
                square[lane] = load64_first(X.values, at, width - j)
            transpose(square)
            for lane in range(LANES64):
                if j + lane < width:
                    store(panel, (j + lane, i), square[lane])


@helper
def _add_tiles(
    panel: Array,
    count: int,
    column: int,
    width: int,
    coef: Array,
    intercept: Array,
    k: int,
    sums: Array,
) -> None:
    """Add the panel's products to the sums of TARGETS targets, from target k on.

    For the first panel, the sums start from the intercepts.
    """
    tile, last = registers(splat(0.0), SUMS), len(coef) - 1
    for i in range(0, count, STRIP):
        for s in range(SUMS):
            at = k + s // VECTORS, i + s % VECTORS * LANES64
            tile[s] = load64(sums, at) if column else splat(item(intercept, at[0]))
        for j in range(width):
            for s in range(SUMS):
                factor = item(coef, (min(k + s // VECTORS, last), column + j))
                tile[s] += load64(panel, (j, i + s % VECTORS * LANES64)) * factor
        for s in range(SUMS):
            store(sums, (k + s // VECTORS, i + s % VECTORS * LANES64), tile[s])


@helper
def _unpack(sums: Array, count: int, n_targets: int, scores: Array) -> None:
    """Transpose `sums` into `scores`, which is flat and in row-major order."""
    square = registers(splat(0.0), LANES64)
    for i in range(0, count, LANES64):
        if n_targets == 1:
            store_first(scores, i, load64(sums, (0, i)), count - i)
            continue
        for k in range(0, n_targets, LANES64):
            for lane in range(LANES64):
                square[lane] = load64(sums, (k + lane, i))
            transpose(square)
            for lane in range(LANES64):
                if i + lane < count:
                    store_first(scores, (i + lane) * n_targets + k, square[lane], n_targets - k)
