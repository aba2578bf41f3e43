"""The micro-kernel: the innermost loop of every matrix multiplication.

It follows Goto and van de Geijn (2008) and BLIS. A *tile* is a small block of the result that is
held in vector registers. Each step broadcasts one column of A against one row of B, so every value
that is loaded serves several multiply-adds. B is usually a *panel*, which `packing.py` has copied
into a small, contiguous buffer.

The micro-kernel is inlined and stores nothing. Its caller sets the tile's starting values and
consumes the sums, for instance by an argmin or an exponential, while they are still in registers.
"""

from fastml._kernels.jit import inline
from fastml._kernels.simd import (
    LANES64,
    Registers,
    convert,
    item,
    load_first,
    load_lanes,
    prefetch,
    registers,
    store_first,
)
from fastml._layouts.design import Strided

MAX_VECTORS = 8  # in a row of a tile


@inline
def multiply_add(
    tile: Registers, A: Strided, B: Strided, upcoming: Strided | None = None, line: int = 0
) -> int:
    """Add A @ B to a `register_tile`, summing in the order of A's columns.

    B must be stored by rows. Where A has fewer rows than the tile, or B fewer columns, the surplus
    sums are meaningless. Meanwhile the rows of `upcoming` are prefetched, from `line` on and a
    little at each step. Returns the row of `upcoming` that was reached.
    """
    like, vectors = tile[0][0], len(tile[0])
    row_of_b = registers(like, MAX_VECTORS)
    fetched = 0
    for p in range(A.n_columns):
        if upcoming is not None:
            prefetch(upcoming.values, min(line, upcoming.n_rows - 1) * upcoming.row_step + fetched)
            fetched += LANES64
            if fetched >= upcoming.n_columns:
                line, fetched = line + 1, 0
        for v in range(vectors):
            j = v * len(like)
            values = load_lanes(like, B.values, p * B.row_step + j, B.n_columns - j)
            row_of_b[v] = convert(values, like)
        for r in range(len(tile)):
            a = item(A.values, min(r, A.n_rows - 1) * A.row_step + p * A.column_step)
            for v in range(vectors):
                tile[r][v] += row_of_b[v] * a
    return line


@inline
def store_tile(tile: Registers, C: Strided) -> None:
    """Write as much of the tile as C has rows and columns for. C is stored by rows."""
    for r in range(len(tile)):
        for v in range(len(tile[0])):
            j = v * len(tile[r][v])
            if r < C.n_rows:
                store_first(C.values, r * C.row_step + j, tile[r][v], C.n_columns - j)


@inline
def add_tile(tile: Registers, C: Strided, factor: float = 1.0) -> None:
    """Add `factor` times the tile to C, as far as C reaches."""
    for r in range(len(tile)):
        for v in range(len(tile[0])):
            j = v * len(tile[r][v])
            at, count = r * C.row_step + j, C.n_columns - j
            if r < C.n_rows:
                sums = load_first(C.values, at, count) + tile[r][v] * factor
                store_first(C.values, at, sums, count)
