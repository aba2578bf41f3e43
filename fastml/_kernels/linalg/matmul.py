"""The product of a large table, dense or sparse, and a thin matrix.

A dense table is copied a tile at a time, in its own order and less its origin. Register tiles then
broadcast its values against vectors of the thin matrix, so a table and its transpose cost the same.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import (
    LANES64,
    item,
    load64,
    load64_first,
    load_first,
    prefetch,
    registers,
    splat,
    store,
    store_first,
)
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

LINES, SPAN = 64, 512  # a tile has LINES runs of SPAN adjacent values: a quarter of the L2 cache
PITCH = SPAN + 16  # without a gap, a tile's lines would compete for the same cache sets
ROWS, VECTORS = max(LANES64, 4), 3  # the register tile, in three quarters of the registers
SUMS = ROWS * VECTORS
SPAN_MULTIPLE = 16  # spans are multiples of this, and so of every vector's length and of ROWS
SPARSE_VECTORS = 4


@kernel
def add_product(A: Strided, row_origin: Read, column_origin: Read, B: Read, C: Write) -> None:
    """Add (A - origins) @ B to C, in the type of B. An empty origin is zero."""
    by_row = A.column_step == 1
    if by_row:
        n_lines, length, line_step = A.n_rows, A.n_columns, A.row_step
        line_origin, origin = row_origin, column_origin
    else:
        n_lines, length, line_step = A.n_columns, A.n_rows, A.column_step
        line_origin, origin = column_origin, row_origin
    span = -(-length // -(-length // SPAN) // SPAN_MULTIPLE) * SPAN_MULTIPLE
    memory = np.empty(LINES * PITCH + CACHE_LINE, B.dtype)
    tile = memory[-np.intp(memory.ctypes.data) % CACHE_LINE // memory.itemsize :]
    for line in range(0, n_lines, LINES):
        lines = min(LINES, n_lines - line)
        for first in range(0, length, span):
            start, count = line * line_step + first, min(span, length - first)
            shifts = line_origin[line : line + lines], origin[first : first + count]
            _pack(A.values[start:], line_step, lines, count, shifts[0], shifts[1], tile)
            next_start = start + span if first + span < length else (line + LINES) * line_step
            next_tile = Strided(A.values[next_start:], LINES, span, line_step, 1)
            # With steps that are constants, the inner loop computes no addresses.
            if by_row:
                _add_tile(Strided(tile, lines, count, PITCH, 1), B[first:], C[line:], next_tile)
            else:
                _add_tile(Strided(tile, count, lines, 1, PITCH), B[line:], C[first:], next_tile)


@kernel
def sparse_product(A: Compressed, B: Read, C: Write) -> None:
    """Write A @ B to C, with sums in float64."""
    k = B.shape[1]
    for i in range(len(C)):
        for j in range(0, k, SPARSE_VECTORS * LANES64):
            if k - j <= LANES64:
                _sparse_row(A, B, C, i, j, 1)
            elif k - j <= 2 * LANES64:
                _sparse_row(A, B, C, i, j, 2)
            else:
                _sparse_row(A, B, C, i, j, SPARSE_VECTORS)


@inline
def _pack(
    values: Array,
    line_step: int,
    lines: int,
    count: int,
    line_origin: Array,
    origin: Array,
    tile: Array,
) -> None:
    """Copy `lines` runs of `count` values into the tile, and subtract both origins."""
    whole = count - count % LANES64
    for i in range(lines):
        shift = item(line_origin, i) if len(line_origin) else 0.0
        source, target = i * line_step, i * PITCH
        for vector in range(count // LANES64):
            j = vector * LANES64
            x = load64(values, source + j) - shift
            store(tile, target + j, x - load64(origin, j) if len(origin) else x)
        if whole < count:
            x = load64_first(values, source + whole, count - whole) - shift
            store(tile, target + whole, x - load64_first(origin, whole, len(origin) - whole))


@inline
def _add_tile(A: Strided, B: Array, C: Array, next_tile: Strided) -> None:
    """Add the product of a packed tile and B to C, while prefetching `next_tile`."""
    k, lanes = B.shape[1], len(load_first(B, (0, 0), 0))
    line = 0
    for j in range(0, k, VECTORS * lanes):
        for i in range(0, A.n_rows, ROWS):
            if k - j <= lanes:
                line = _add_rows(A, B, C, i, j, 1, next_tile, line)
            elif k - j <= 2 * lanes:
                line = _add_rows(A, B, C, i, j, 2, next_tile, line)
            else:
                line = _add_rows(A, B, C, i, j, VECTORS, next_tile, line)


@inline
def _add_rows(
    A: Strided, B: Array, C: Array, i: int, j: int, vectors: int, next_tile: Strided, line: int
) -> int:
    """Add one register tile of the product, at row i and column j of C. This is the micro-kernel.

    It prefetches `next_tile` from `line` on, and returns the line that it has reached.
    """
    zero = load_first(B, (0, 0), 0)
    sums, factors = registers(zero, SUMS), registers(zero, VECTORS)
    lanes, left, fetched = len(zero), B.shape[1] - j, 0
    start = min(line, LINES - 1) * next_tile.row_step
    for p in range(A.n_columns):
        prefetch(next_tile.values, start + fetched)
        fetched += LANES64
        if fetched >= next_tile.n_columns:
            line, fetched = line + 1, 0
            start = min(line, LINES - 1) * next_tile.row_step
        for v in range(VECTORS):
            if v < vectors:
                factors[v] = load_first(B, (p, j + v * lanes), left - v * lanes)
        for r in range(ROWS):
            x = item(A.values, (i + r) * A.row_step + p * A.column_step)
            for v in range(VECTORS):
                if v < vectors:
                    sums[r * VECTORS + v] += factors[v] * x
    for s in range(SUMS):
        r, v = s // VECTORS, s % VECTORS
        if v < vectors and i + r < A.n_rows:  # further rows are sums of what the tile held before
            at, count = (i + r, j + v * lanes), left - v * lanes
            store_first(C, at, load_first(C, at, count) + sums[s], count)
    return line


@inline
def _sparse_row(A: Compressed, B: Array, C: Array, i: int, j: int, vectors: int) -> None:
    """Write `vectors` vectors of row i of A @ B to C, from column j on."""
    sums, left = registers(splat(0.0), SPARSE_VECTORS), B.shape[1] - j
    for at in range(A.indptr[i], A.indptr[i + 1]):
        x, row = item(A.data, at), item(A.indices, at)
        for v in range(SPARSE_VECTORS):
            if v < vectors:
                sums[v] += load64_first(B, (row, j + v * LANES64), left - v * LANES64) * x
    for v in range(SPARSE_VECTORS):
        if v < vectors:
            store_first(C, (i, j + v * LANES64), sums[v], left - v * LANES64)
