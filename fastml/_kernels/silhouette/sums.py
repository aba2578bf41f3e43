"""Sum each row's distances to the members of each cluster.

`sums` has a line for each cluster and a column for each row. Distances are taken by direct float64
differences, which cannot cancel, so their register tile is not the shared micro-kernel's. Small
integers are measured by that micro-kernel, since their products are not rounded at all.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import multiply_add, store_tile
from fastml._kernels.linalg.views import block, transposed
from fastml._kernels.simd import (
    LANES32,
    LANES64,
    VECTOR_BYTES,
    absolute,
    flat,
    item,
    load,
    load64,
    load_first,
    maximum,
    register_tile,
    registers,
    splat,
    sqrt,
    store,
    total,
)
from fastml._layouts.neighbors import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from fastml._layouts.silhouette import (
    CACHED_VALUES,
    MAX_WIDTH,
    NARROW,
    PANEL,
    PANEL32,
    IntegerRows,
    SortedRows,
)
from fastml._typing import Read, Write

TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4  # with two vectors each, they fill half the registers
TILE_SUMS = 2 * TILE_ROWS
NARROW_ROWS = 4  # so few roots are taken while the next tile's differences begin


@kernel
def add_pairs(
    table: SortedRows,
    begin: int,
    end: int,
    first: int,
    stop: int,
    mirror: bool,
    offset: int,
    sums: Write,
) -> None:
    """Add the distances to the rows from `begin` to `end` to the sums of those from `first` on.

    All four bounds are multiples of PANEL32. With `mirror`, each distance is also added to the sums
    of its other row. The columns of `sums` begin at the row `offset`, which must then be 0.
    """
    step = min((CACHED_VALUES // (table.panels.shape[1] * PANEL32) + 1) * PANEL32, MAX_WIDTH)
    strip, pending = np.zeros((TILE_ROWS, MAX_WIDTH + PANEL)), np.zeros(MAX_WIDTH)
    products = np.empty((TILE_ROWS, PANEL32), np.float32)
    for left in range(first, stop, step):
        width, column = min(step, stop - left), left - offset
        for top in range(begin, end, TILE_ROWS):
            if table.integers.sum_columns:
                _measure_integers(table.integers, top, left, width, products, strip)
            else:
                _measure_strip(table, top, left, width, strip)
            for row in range(top, top + TILE_ROWS):
                _add_scaled(strip[row - top], item(table.weights, row), width, pending)
                if row + 1 == min(item(table.run_ends, row), end):
                    for labelling in range(len(table.clusters)):
                        cluster = item(table.clusters, (labelling, row))
                        _add_scaled(pending, 1.0, width, flat(sums, (cluster, column)))
                    for j in range(0, width, LANES64):
                        store(pending, j, splat(0.0))
            if mirror:
                _add_across(table, top, left, width, strip, sums)


@kernel
def add_distances(distances: Read, weights: Read, clusters: Read, sums: Write) -> None:
    """Add the weighted distances from some queries to all rows to the sums of those queries."""
    for labelling in range(len(clusters)):
        for row in range(len(weights)):
            line, weight = sums[item(clusters, (labelling, row))], item(weights, row)
            for query in range(len(distances)):
                line[query] += weight * item(distances, (query, row))


@helper
def _measure_strip(table: SortedRows, top: int, left: int, width: int, strip: Write) -> None:
    """Write the distances from TILE_ROWS rows to `width` rows. Each norm gets its own loop."""
    if table.norm == EUCLIDEAN and table.panels.shape[1] < NARROW:
        for r in range(0, TILE_ROWS, NARROW_ROWS):
            _measure_in(EUCLIDEAN, NARROW_ROWS, table.panels, top + r, left, width, strip[r:])
    elif table.norm == EUCLIDEAN:
        _measure_in(EUCLIDEAN, TILE_ROWS, table.panels, top, left, width, strip)
    elif table.norm == MANHATTAN:
        _measure_in(MANHATTAN, TILE_ROWS, table.panels, top, left, width, strip)
    else:
        _measure_in(CHEBYSHEV, TILE_ROWS, table.panels, top, left, width, strip)
    if table.are_chords:
        for r in range(TILE_ROWS):
            for j in range(width):
                strip[r, j] = 2 * np.arcsin(min(strip[r, j] / 2, 1.0))


@inline
def _measure_in(
    norm: int, rows: int, panels: Read, top: int, left: int, width: int, strip: Write
) -> None:
    ours, our_lane = panels[top // PANEL], top % PANEL
    for at in range(0, width, 2 * LANES64):
        theirs, lane = panels[(left + at) // PANEL], at % PANEL
        tile = registers(splat(0.0), TILE_SUMS)
        for j in range(len(ours)):
            for k in range(2 * rows):
                gap = load(theirs, (j, lane + k % 2 * LANES64)) - item(ours, (j, our_lane + k // 2))
                if norm == EUCLIDEAN:
                    tile[k] += gap * gap
                elif norm == MANHATTAN:
                    tile[k] += absolute(gap)
                else:
                    tile[k] = maximum(tile[k], absolute(gap))
        for k in range(2 * rows):
            found = sqrt(tile[k]) if norm == EUCLIDEAN else tile[k]
            store(strip, (k // 2, at + k % 2 * LANES64), found)


@helper
def _measure_integers(
    rows: IntegerRows, top: int, left: int, width: int, products: Write, strip: Write
) -> None:
    """Do what `_measure_strip` does for the Euclidean norm, by |a|^2 + |b|^2 - 2 a.b."""
    d, span = rows.panels.shape[1], 2 * LANES32
    for at in range(0, width, span):
        for start in range(0, d, rows.sum_columns):
            depth = min(rows.sum_columns, d - start)
            ours = block(rows.panels, (top // PANEL32, start, top % PANEL32), depth, TILE_ROWS)
            theirs = block(rows.panels, ((left + at) // PANEL32, start, at % PANEL32), depth, span)
            tile = register_tile(splat(np.float32(0)), TILE_ROWS, 2)
            multiply_add(tile, transposed(ours), theirs)
            store_tile(tile, block(products, (0, 0), TILE_ROWS, span))
            for r in range(TILE_ROWS):
                for j in range(0, span, LANES64):
                    if start:
                        squares = load(strip, (r, at + j))
                    else:
                        squares = load(rows.squares, left + at + j) + item(rows.squares, top + r)
                    squares -= load64(products, (r, j)) * 2.0
                    store(strip, (r, at + j), sqrt(squares) if start + depth == d else squares)


@inline
def _add_scaled(values: Read, factor: float, width: int, out: Write) -> None:
    for j in range(0, width, LANES64):
        store(out, j, load(out, j) + load(values, j) * factor)


@inline
def _add_across(
    table: SortedRows, top: int, left: int, width: int, strip: Read, sums: Write
) -> None:
    """Add each line of the strip, a run at a time, to the sums of that line's row."""
    start = left
    while start < left + width:
        end = min(item(table.run_ends, start), left + width)
        totals = registers(splat(0.0), TILE_ROWS)
        for j in range(start, end, LANES64):
            weights = load_first(table.weights, j, end - j)
            for r in range(TILE_ROWS):
                totals[r] += load(strip, (r, j - left)) * weights
        for r in range(TILE_ROWS):
            sum_ = total(totals[r])
            for labelling in range(len(table.clusters)):
                sums[item(table.clusters, (labelling, start)), top + r] += sum_
        start = end
