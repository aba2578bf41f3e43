"""Sum each row's distances to the members of each cluster.

`sums` has a line for each cluster and a column for each row. Distances are taken by direct float64
differences, which cannot cancel, so the register tile here is not the shared micro-kernel's.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    absolute,
    flat,
    item,
    load,
    load_first,
    maximum,
    registers,
    splat,
    sqrt,
    store,
    total,
)
from fastml._layouts.neighbors import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from fastml._layouts.silhouette import CACHED_VALUES, MAX_WIDTH, PANEL, SortedRows
from fastml._typing import Read, Write

TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4  # with two vectors each, they fill half the registers
TILE_SUMS = 2 * TILE_ROWS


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

    All four bounds begin a panel. With `mirror`, each distance is also added to the sums of its
    other row. The columns of `sums` begin at the row `offset`, which must then be 0.
    """
    step = min((CACHED_VALUES // (table.panels.shape[1] * PANEL) + 1) * PANEL, MAX_WIDTH)
    strip, pending = np.zeros((TILE_ROWS, MAX_WIDTH + PANEL)), np.zeros(MAX_WIDTH)
    for left in range(first, stop, step):
        width, column = min(step, stop - left), left - offset
        for top in range(begin, end, TILE_ROWS):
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
    if table.norm == EUCLIDEAN:
        _measure_in(EUCLIDEAN, table.panels, top, left, width, strip)
    elif table.norm == MANHATTAN:
        _measure_in(MANHATTAN, table.panels, top, left, width, strip)
    else:
        _measure_in(CHEBYSHEV, table.panels, top, left, width, strip)
    if table.are_chords:
        for r in range(TILE_ROWS):
            for j in range(width):
                strip[r, j] = 2 * np.arcsin(min(strip[r, j] / 2, 1.0))


@inline
def _measure_in(norm: int, panels: Read, top: int, left: int, width: int, strip: Write) -> None:
    ours, our_lane = panels[top // PANEL], top % PANEL
    for at in range(0, width, 2 * LANES64):
        theirs, lane = panels[(left + at) // PANEL], at % PANEL
        tile = registers(splat(0.0), TILE_SUMS)
        for j in range(len(ours)):
            for k in range(TILE_SUMS):
                gap = load(theirs, (j, lane + k % 2 * LANES64)) - item(ours, (j, our_lane + k // 2))
                if norm == EUCLIDEAN:
                    tile[k] += gap * gap
                elif norm == MANHATTAN:
                    tile[k] += absolute(gap)
                else:
                    tile[k] = maximum(tile[k], absolute(gap))
        for k in range(TILE_SUMS):
            found = sqrt(tile[k]) if norm == EUCLIDEAN else tile[k]
            store(strip, (k // 2, at + k % 2 * LANES64), found)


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
