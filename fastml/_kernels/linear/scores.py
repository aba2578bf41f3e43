"""A linear model's scores, X @ coef.T + intercept, summed in float64 in one trip through X.

A band of rows is packed a few columns at a time, so that a vector holds one column of several rows.
Each score is summed in the order of the columns, whatever the table's shape and memory order.
"""

from fastml._kernels.jit import helper, kernel
from fastml._kernels.linalg.microkernel import multiply_add, store_tile
from fastml._kernels.linalg.packing import copy_rows, transpose_rows
from fastml._kernels.linalg.views import block, submatrix, transposed
from fastml._kernels.simd import (
    LANES64,
    item,
    load64,
    register_tile,
    registers,
    splat,
    store_first,
    transpose,
)
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

VECTORS, TARGETS = 3, 4  # of a tile, whose sums and operands fill AVX2's sixteen registers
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
            _pack(submatrix(X, first, column, X.n_rows - first, width), count, panel)
            for k in range(0, len(coef), TARGETS):
                _add_tiles(panel, count, column, width, coef, intercept, k, sums)
        _unpack(sums, count, len(coef), scores[first * len(coef) :])


@helper
def _pack(X: Strided, count: int, panel: Array) -> None:
    """Copy the first `count` rows of X into `panel`, which has a row for each column."""
    band, target = panel.shape[1], block(panel, (0, 0), X.n_columns, count)
    if X.row_step == 1:
        copy_rows(transposed(submatrix(X, 0, 0, count, X.n_columns)), target, ahead=band)
    else:
        transpose_rows(X, target, ahead=band)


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
    tile = register_tile(splat(0.0), TARGETS, VECTORS)
    factors = block(coef, (k, column), len(coef) - k, width)
    for i in range(0, count, STRIP):
        for t in range(TARGETS):
            for v in range(VECTORS):
                at = k + t, i + v * LANES64
                tile[t][v] = load64(sums, at) if column else splat(item(intercept, k + t))
        multiply_add(tile, factors, block(panel, (0, i), width, STRIP))
        store_tile(tile, block(sums, (k, i), TARGETS, STRIP))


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
