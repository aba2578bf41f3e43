"""Screen Euclidean distances by float32 matrix multiplication.

`solvers/neighbors/brute_euclidean.py` defines the scores and bounds their rounding error.

A *panel* holds LEAF queries, one in each lane. `scores` and `minima` have a block for each panel.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.microkernel import multiply_add
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.neighbors.distance import INSIDE, coordinates, distance, is_beyond, is_within
from fastml._kernels.neighbors.kdtree import coordinate
from fastml._kernels.simd import (
    LANES32,
    LANES64,
    VECTOR_BYTES,
    bits,
    count_bits,
    flat,
    item,
    load,
    lowest_bit,
    minimum,
    register_tile,
    splat,
    store,
    total,
)
from fastml._layouts.design import Strided
from fastml._layouts.neighbors import LEAF, STRIP, SUMMED_COLUMNS, Float32Rows, Heaps, Norm, Points
from fastml._typing import Read, Write

TILE_ROWS = STRIP if VECTOR_BYTES == 64 else STRIP // 2  # their sums fill 3/4 of the registers
MAX_SQ_NORM = 2.0**100  # dot products of rows with a smaller squared norm do not overflow
# The error of a float64 distance: relative for each column, and absolute from underflow.
ROUNDING, TINY = 2.0**-51, 2.0**-1020


@kernel
def convert_rows(points: Points, first: int, origin: Read, scale: float, out: Float32Rows) -> None:
    """Write the scaled float32 offsets of the rows from `first` on, and their squared norms."""
    d, offsets = points.width, out.offsets
    whole = d - d % LANES64 if points.column_step == 1 else 0
    for i in range(len(offsets)):
        squares = splat(0.0)
        for j in range(0, whole, LANES64):
            some = (coordinates(points, first + i, j, INSIDE) - load(origin, j)) * scale
            store(offsets, (i, j), some)
            squares = squares + some * some
        sq_norm = total(squares)
        for j in range(whole, d):
            offsets[i, j] = offset = (coordinate(points, first + i, j) - item(origin, j)) * scale
            sq_norm += offset * offset
        out.sq_norms[i] = sq_norm if sq_norm < MAX_SQ_NORM else np.nan


@kernel
def fill_panels(offsets: Read, panels: Write) -> None:
    """Transpose rows into panels. The last row fills the lanes that are left over."""
    n, d = len(offsets), panels.shape[1]
    for panel in range(len(panels)):
        first = min(panel * LEAF, n - 1)
        rows = block(offsets, (first, 0), n - first, d)
        transpose_rows(rows, block(panels, (panel, 0, 0), d, LEAF))


@kernel
def score_panels(
    panels: Read, table: Float32Rows, first: int, begin: int, end: int, scores: Write, minima: Write
) -> None:
    """Score the rows from `begin` to `end` against all panels, and update each bucket's minimum.

    The rows must be whole strips. `scores` begins at the row `first`.
    """
    d, buckets = panels.shape[1], minima.shape[1] - STRIP
    for top in range(begin, end, TILE_ROWS):
        bucket = top % buckets
        for panel in range(len(panels)):
            for lane in range(0, LEAF, 2 * LANES32):
                for start in range(0, d, SUMMED_COLUMNS):
                    tile = register_tile(splat(np.float32(0)), TILE_ROWS, 2)
                    depth = min(SUMMED_COLUMNS, d - start)
                    rows = block(table.offsets, (top, start), TILE_ROWS, depth)
                    queries = flat(panels, (panel, start, lane))
                    multiply_add(tile, rows, Strided(queries, depth, 2 * LANES32, LEAF, 1))
                    for k in range(2 * TILE_ROWS):
                        r, v = k // 2, k % 2
                        row, column = top + r, lane + v * LANES32
                        at, lowest = (panel, row - first, column), (panel, bucket + r, column)
                        score = load(scores, at) if start else splat(item(table.sq_norms, row))
                        score = score - (tile[r][v] + tile[r][v])
                        store(scores, at, score)
                        if start + depth == d:
                            store(minima, lowest, minimum(score, load(minima, lowest)))


@kernel
def list_near(
    queries: Points,
    first_query: int,
    points: Points,
    rows: Read,
    scores: Read,
    limits: Read,
    begin: int,
    budget: int,
    counts: Write,
    lists: Heaps,
) -> int:
    """Add the `rows` whose scores are within the limits to each query's list, with distances.

    It starts at the position `begin`, pauses when a list is full or `budget` pairs have been
    measured, and returns the next position.
    """
    for position in range(begin, len(rows)):
        for panel in range(len(scores)):
            lanes = _near_lanes(scores, limits, panel, position)
            lanes &= (1 << min(len(counts) - panel * LEAF, LEAF)) - 1
            while lanes:
                query, row = panel * LEAF + lowest_bit(lanes), item(rows, position)
                lanes &= lanes - 1
                slot = item(counts, query)
                found = distance(queries, first_query + query, points, row, 2.0)
                lists.distances[query, slot], lists.rows[query, slot] = found, row
                counts[query] = slot + 1
                budget = budget - 1 if slot + 1 < lists.rows.shape[1] else 0
        if budget <= 0:
            return position + 1
    return len(rows)


@kernel
def mark_within(
    queries: Points,
    first_query: int,
    stop_query: int,
    points: Points,
    first_row: int,
    norm: Norm,
    scores: Read,
    slacks: Read,
    limits: Read,
    begin: int,
    end: int,
    lanes: Write,
) -> int:
    """Write, for each position and panel, the lanes of the queries within the norm's radius.

    A score may be off by the slack of its row. With that allowed for, a pair is surely inside up to
    `limits[0]` and surely outside above `limits[1]`. Returns the number of pairs that lay between,
    and were decided in float64.
    """
    n_uncertain = 0
    for position in range(begin, end):
        for panel in range(len(scores)):
            first, slack, sure, far = first_query + panel * LEAF, item(slacks, position), 0, 0
            for lane in range(0, LEAF, LANES32):
                score = load(scores, (panel, position, lane))
                sure |= bits(score + slack <= load(limits, (0, panel, lane))) << lane
                far |= bits(score - slack > load(limits, (1, panel, lane))) << lane
            uncertain = ~(sure | far) & (1 << min(stop_query - first, LEAF)) - 1
            n_uncertain += count_bits(uncertain)
            while uncertain:
                lane = lowest_bit(uncertain)
                uncertain &= uncertain - 1
                sure |= (
                    _is_inside(queries, first + lane, points, first_row + position, norm) << lane
                )
            lanes[position, panel] = sure
    return n_uncertain


@inline
def _is_inside(queries: Points, a: int, points: Points, b: int, norm: Norm) -> bool:
    """Return what `is_within` would. That is slow, so it is called only very near the radius."""
    radius = norm.radius * norm.unit
    if is_beyond(queries, a, points, b, radius):
        return False
    found = distance(queries, a, points, b, 2.0)
    if found == 0 or (points.width + 8) * ROUNDING * radius + TINY < abs(found - radius) < np.inf:
        return found <= radius
    return is_within(queries, a, points, b, norm.p, norm.unit, norm.radius)


@inline
def _near_lanes(scores: Read, limits: Read, panel: int, position: int) -> int:
    """Return the lanes of a panel whose scores for one row are not above their limits."""
    far = 0
    for lane in range(0, LEAF, LANES32):
        far |= bits(load(scores, (panel, position, lane)) > load(limits, (panel, lane))) << lane
    return ~far
