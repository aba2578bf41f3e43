"""Matrix multiplication, of a dense or sparse matrix by a dense one.

Two dense products share the tiles, and differ in the factor that they pack. `add_product` is for a
large table and a thin matrix. It packs the table a block at a time, in its own memory order and
less its origins, so a table and its transpose cost the same. `write_product` is for factors that
fit in the cache, such as a network's. It packs B alone, since packing both costs 20% more.

The order in which a value is summed does not depend on how the result is split into tasks.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import add_tile, multiply_add, store_tile
from fastml._kernels.linalg.packing import copy_rows, transpose_rows
from fastml._kernels.linalg.views import block, first_aligned, submatrix, transposed
from fastml._kernels.simd import (
    LANES32,
    LANES64,
    Registers,
    item,
    load64_first,
    load_first,
    register_tile,
    registers,
    splat,
    store_first,
)
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

LINES, SPAN = 64, 512  # a block has LINES runs of SPAN adjacent values: a quarter of the L2 cache
PITCH = SPAN + 16  # without a gap, a block's lines would compete for the same cache sets
SPAN_MULTIPLE = 16  # spans are multiples of this, and so of every vector's length and of ROWS
ROWS, VECTORS = max(LANES64, 4), 3  # of a tile, whose sums fill three quarters of the registers
DEPTH = 128  # of a packed panel of B, which then takes at most 24 kB
BAND = 256  # rows of A, which stay in the L2 cache while those panels pass
SPARSE_VECTORS = 4


@kernel
def add_product(A: Strided, row_origin: Read, column_origin: Read, B: Read, C: Write) -> None:
    """Add (A - origins) @ B to C, in the type of B and C. An empty origin is zero."""
    by_row, k = A.column_step == 1, B.shape[1]
    lines = A if by_row else transposed(A)
    line_origin, origin = (row_origin, column_origin) if by_row else (column_origin, row_origin)
    n, length = lines.n_rows, lines.n_columns
    span = -(-length // -(-length // SPAN) // SPAN_MULTIPLE) * SPAN_MULTIPLE
    memory = np.empty(LINES * PITCH + CACHE_LINE, C.dtype)
    scratch = memory[first_aligned(memory) :]
    for line in range(0, n, LINES):
        for first in range(0, length, span):
            count, size = min(LINES, n - line), min(span, length - first)
            source = submatrix(lines, line, first, count, size)
            packed = Strided(scratch, count, size, PITCH, 1)
            copy_rows(source, packed, origin=origin[first:], row_origin=line_origin[line:])
            after = (line, first + span) if first + span < length else (line + LINES, 0)
            upcoming = submatrix(lines, after[0], after[1], LINES, min(span, length))
            # Each order has a call of its own, in which the steps of `packed` are constants.
            if by_row:
                factor, out = block(B, (first, 0), size, k), block(C, (line, 0), count, k)
                _add_block(packed, factor, out, upcoming)
            else:
                factor, out = block(B, (line, 0), count, k), block(C, (first, 0), size, k)
                _add_block(transposed(packed), factor, out, upcoming)


@kernel
def write_product(
    a: Read,
    transpose_a: bool,
    b: Read,
    transpose_b: bool,
    C: Write,
    part: tuple[int, int, int, int],
) -> None:
    """Write the `part` (top, bottom, left, right) of C = A @ B, where all have one type.

    A is `a.T` if `transpose_a`, and else `a`. The same holds for B.
    """
    A, B = block(a, (0, 0), len(a), a.shape[1]), block(b, (0, 0), len(b), b.shape[1])
    A, B = transposed(A) if transpose_a else A, transposed(B) if transpose_b else B
    top, bottom, left, right = part
    memory, lanes = np.empty(DEPTH * VECTORS * LANES32 + CACHE_LINE, C.dtype), _lanes(A)
    scratch = memory[first_aligned(memory) :]
    for first in range(top, bottom, BAND):
        for p in range(0, A.n_columns, DEPTH):
            depth = min(DEPTH, A.n_columns - p)
            for j in range(left, right, VECTORS * lanes):
                width = min(VECTORS * lanes, right - j)
                panel = Strided(scratch, depth, VECTORS * lanes, VECTORS * lanes, 1)
                _pack_panel(submatrix(B, p, j, depth, width), scratch)
                for i in range(first, min(first + BAND, bottom), ROWS):
                    rows, out = (
                        submatrix(A, i, p, bottom - i, depth),
                        block(C, (i, j), bottom - i, width),
                    )
                    _multiply_rows(rows, panel, out, p > 0, None, 0)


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
def _lanes(X: Strided) -> int:
    return len(load_first(X.values, 0, 0))


@helper
def _pack_panel(B: Strided, scratch: Array) -> None:
    panel = Strided(scratch, B.n_rows, B.n_columns, VECTORS * _lanes(B), 1)
    if B.column_step == 1:
        copy_rows(B, panel)
    else:
        transpose_rows(transposed(B), panel)


@inline
def _add_block(A: Strided, B: Strided, C: Strided, upcoming: Strided) -> None:
    """Add the product of a packed block and B to C, while prefetching the `upcoming` block."""
    line, step = 0, VECTORS * _lanes(B)
    for j in range(0, B.n_columns, step):
        panel = submatrix(B, 0, j, B.n_rows, B.n_columns - j)
        for i in range(0, A.n_rows, ROWS):
            rows = submatrix(A, i, 0, ROWS, A.n_columns)  # surplus rows are not stored
            out = submatrix(C, i, j, A.n_rows - i, B.n_columns - j)
            line = _multiply_rows(rows, panel, out, True, upcoming, line)


@inline
def _multiply_rows(
    A: Strided, B: Strided, C: Strided, add: bool, upcoming: Strided | None, line: int
) -> int:
    """Do what `_multiply_tile` does, with the narrowest tile that covers C, or with the widest."""
    zero = load_first(B.values, 0, 0)
    if C.n_columns <= len(zero):
        return _multiply_tile(register_tile(zero, ROWS, 1), A, B, C, add, upcoming, line)
    if C.n_columns <= 2 * len(zero):
        return _multiply_tile(register_tile(zero, ROWS, 2), A, B, C, add, upcoming, line)
    return _multiply_tile(register_tile(zero, ROWS, VECTORS), A, B, C, add, upcoming, line)


@inline
def _multiply_tile(
    tile: Registers,
    A: Strided,
    B: Strided,
    C: Strided,
    add: bool,
    upcoming: Strided | None,
    line: int,
) -> int:
    """Write or add the first tile of A @ B to C, prefetching as `multiply_add` does."""
    line = multiply_add(tile, A, B, upcoming, line)
    if add:
        add_tile(tile, C)
    else:
        store_tile(tile, C)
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
