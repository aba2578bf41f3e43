"""A layer's matrix multiplications, in register tiles (Goto and van de Geijn, 2008).

A panel of B is packed into the L1 cache, and the values of A are read in place and broadcast
against it. Each value of C is summed in the same order, however C is split into tasks.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import LANES64, item, load, load_first, registers, store, store_first
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

ROWS, VECTORS = max(LANES64, 4), 3  # of a tile; its sums fill three quarters of the registers
SUMS = ROWS * VECTORS
DEPTH = 128  # of a panel, which then takes at most 24 kB
BAND = 256  # rows of A, which stay in the L2 cache while the panels pass


@kernel
def multiply(
    a: Read,
    transpose_a: bool,
    b: Read,
    transpose_b: bool,
    C: Write,
    part: tuple[int, int, int, int],
) -> None:
    """Write the `part` (top, bottom, left, right) of C = A @ B.

    A is `a.T` if `transpose_a`, and else `a`. The same holds for B.
    """
    (n, d), (k, m) = a.shape, b.shape
    A = Strided(a.ravel(), d, n, 1, d) if transpose_a else Strided(a.ravel(), n, d, d, 1)
    B = Strided(b.ravel(), m, k, 1, m) if transpose_b else Strided(b.ravel(), k, m, m, 1)
    top, bottom, left, right = part
    lanes = len(load_first(C, (0, 0), 0))
    memory = np.empty(DEPTH * VECTORS * lanes + CACHE_LINE, C.dtype)
    panel = memory[-np.intp(memory.ctypes.data) % CACHE_LINE // memory.itemsize :]
    for first in range(top, bottom, BAND):
        for p in range(0, A.n_columns, DEPTH):
            depth, values = min(DEPTH, A.n_columns - p), A.values[p * A.column_step :]
            band = Strided(values, min(first + BAND, bottom), depth, A.row_step, A.column_step)
            for j in range(left, right, VECTORS * lanes):
                width = min(VECTORS * lanes, right - j)
                corner = B.values[p * B.row_step + j * B.column_step :]
                _pack(Strided(corner, depth, width, B.row_step, B.column_step), panel)
                for i in range(first, band.n_rows, ROWS):
                    if width <= lanes:
                        _tile(band, panel, C, i, j, width, p > 0, 1)
                    elif width <= 2 * lanes:
                        _tile(band, panel, C, i, j, width, p > 0, 2)
                    else:
                        _tile(band, panel, C, i, j, width, p > 0, VECTORS)


@inline
def _pack(B: Strided, panel: Array) -> None:
    """Copy each row of B into VECTORS vectors of the panel, padded with zeros."""
    zero = load_first(panel, 0, 0)
    lanes = len(zero)
    for p in range(B.n_rows):
        start = p * VECTORS * lanes
        for v in range(VECTORS):
            left = B.n_columns - v * lanes if B.column_step == 1 else 0
            store(panel, start + v * lanes, load_first(B.values, p * B.row_step + v * lanes, left))
    if B.column_step != 1:
        for j in range(B.n_columns):
            for p in range(B.n_rows):
                value = item(B.values, p * B.row_step + j * B.column_step)
                panel[np.uintp(p * VECTORS * lanes + j)] = value


@inline
def _tile(
    A: Strided, panel: Array, C: Array, i: int, j: int, width: int, add: bool, vectors: int
) -> None:
    """Write or add ROWS rows of A @ panel to C at (i, j). Rows past A's end are not stored."""
    zero = load_first(panel, 0, 0)
    sums, factors, lanes = registers(zero, SUMS), registers(zero, VECTORS), len(zero)
    for p in range(A.n_columns):
        for v in range(VECTORS):
            if v < vectors:
                factors[v] = load(panel, (p * VECTORS + v) * lanes)
        for r in range(ROWS):
            x = item(A.values, min(i + r, A.n_rows - 1) * A.row_step + p * A.column_step)
            for v in range(VECTORS):
                if v < vectors:
                    sums[r * VECTORS + v] += factors[v] * x
    for s in range(SUMS):
        r, v = s // VECTORS, s % VECTORS
        if v < vectors and i + r < A.n_rows:
            at, count = (i + r, j + v * lanes), width - v * lanes
            store_first(C, at, load_first(C, at, count) + sums[s] if add else sums[s], count)
