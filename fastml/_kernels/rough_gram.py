"""The Gram matrix of X - origin in float32: half the time of `gram`, laid out in the same way."""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES32,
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

TILE_ROWS, VECTORS = max(LANES64, 4), 3  # their sums fill three quarters of the registers
SUMS = TILE_ROWS * VECTORS
GOLDEN, GRID = 0.6180339887498949, 1 << 20  # spread the bands' weights over float32 values


@kernel
def add_rough_gram(
    X: Strided, origin: Read, first: int, last: int, panel: Write, gram: Write
) -> None:
    """Add the products of rows `first` to `last` to the lower triangle, a band at a time.

    `panel` is scratch of shape (strips, band, LANES32) that holds zeros at first. The strips are a
    multiple of VECTORS, and `gram` is as wide as they are together.
    """
    band = panel.shape[1]
    for row in range(first, last, band):
        count = min(band, last - row)
        # Repeated values would round alike in every band, and their errors add up. So each band is
        # packed at a scale of its own, which its weight undoes.
        weight = 1 + np.floor(row * GOLDEN % 1 * GRID) / GRID
        scale = 1 / np.sqrt(weight)
        if X.column_step == 1:
            _pack_rows(X, origin, row, count, scale, panel)
        else:
            _pack_columns(X, origin, row, count, scale, panel)
        # While it multiplies, the processor can fetch the rows that the next band will pack.
        ahead = (row + count) * X.row_step
        fetched = min(row + 2 * band, X.n_rows) * X.row_step if X.column_step == 1 else 0
        for strip in range(0, len(panel), VECTORS):
            for i in range(strip * LANES32, X.n_columns, TILE_ROWS):
                _add_tile(panel, count, i, strip, weight, gram, X.values, min(ahead, fetched))
                ahead += count * LANES64


@helper
def _pack_rows(
    X: Strided, origin: Array, first: int, count: int, scale: float, panel: Array
) -> None:
    for i in range(count):
        start = (first + i) * X.row_step
        for j in range(0, X.n_columns, LANES64):
            left = X.n_columns - j
            x = load64_first(X.values, start + j, left) - load64_first(origin, j, left)
            store(panel, (j // LANES32, i, j % LANES32), x * scale)


@helper
def _pack_columns(
    X: Strided, origin: Array, first: int, count: int, scale: float, panel: Array
) -> None:
    for j in range(X.n_columns):
        start, shift, strip = j * X.column_step + first, origin[j], panel[j // LANES32]
        for i in range(count):
            prefetch(X.values, start + 2 * X.column_step + i)
            strip[i, np.uintp(j % LANES32)] = (item(X.values, start + i) - shift) * scale


@inline
def _add_tile(
    panel: Array,
    count: int,
    i: int,
    strip: int,
    weight: float,
    gram: Array,
    values: Array,
    ahead: int,
) -> None:
    sums, factors = registers(splat(np.float32(0)), SUMS), registers(splat(np.float32(0)), VECTORS)
    own_strip, lane = i // LANES32, i % LANES32
    for k in range(count):
        prefetch(values, ahead + k * LANES64)
        for v in range(VECTORS):
            factors[v] = load(panel, (strip + v, k, 0))
        for r in range(TILE_ROWS):
            x = item(panel, (own_strip, k, lane + r))
            for v in range(VECTORS):
                sums[r * VECTORS + v] += factors[v] * x
    for s in range(SUMS):
        at = (i + s // VECTORS, (strip + s % VECTORS) * LANES32)
        store(gram, at, load(gram, at) + sums[s] * weight)
