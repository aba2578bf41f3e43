"""The Euclidean distance over the columns that two rows share, scaled up to all columns.

The lanes of a vector run across the rows of a panel. Each sum is taken in the order of the columns,
and no product is fused with it, so a distance has the same bits on every backend and processor.

`panels`, `counts` and `unit` are the fields of `Panels`, and `values`, `columns` and `n_observed`
those of `GappedQueries`, both in `solvers/neighbors/nan_euclidean.py`.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.heaps import push
from fastml._kernels.simd import (
    LANES64,
    Registers,
    Vector,
    bits,
    item,
    load,
    lowest_bit,
    maximum,
    registers,
    select,
    splat,
    sqrt,
    store,
)
from fastml._layouts.neighbors import LEAF, Heaps
from fastml._typing import Read, Write

VECTORS = 4  # of rows, which share each value of the query
STEP = VECTORS * LANES64
BLOCK_VALUES = 1 << 12  # the part of a table that stays in the cache while all queries scan it
SLACK = 1 + 2.0**-40  # more than the rounding between a sum of squares and its distance


@kernel
def measure_panels(
    panels: Read,
    counts: Read,
    unit: float,
    values: Read,
    columns: Read,
    n_observed: Read,
    distances: Write,
) -> None:
    """Write each query's distances to the rows. They are NaN where a pair shares no column."""
    n, d = counts.size, panels.shape[1]
    block = (BLOCK_VALUES // (LEAF * d) + 1) * LEAF
    for top in range(0, n, block):
        for i in range(len(values)):
            for row in range(top, min(top + block, n), STEP):
                sums, shared = registers(splat(0.0), VECTORS), registers(splat(0.0), VECTORS)
                _sum_shared(panels, counts, row, values[i], columns[i], n_observed[i], sums, shared)
                for v in range(VECTORS):
                    found = _distances(sums[v], shared[v], d, unit)
                    store(distances, (i, row + v * LANES64), found)


@kernel
def push_panels(
    panels: Read,
    counts: Read,
    unit: float,
    values: Read,
    columns: Read,
    n_observed: Read,
    first: int,
    starts: Read,
    needed: Read,
    heaps: Heaps,
) -> None:
    """Push the rows, which are numbered from `first`, onto the heaps of each query.

    Query i has the heaps from `starts[i]` to `starts[i + 1]`. Unless `needed` is empty, a heap
    takes only the rows that have a value in its column of `needed`. The heaps must hold only
    earlier rows, so that a tie can be passed over.
    """
    n, d, found = counts.size, panels.shape[1], np.empty(LANES64)
    block = (BLOCK_VALUES // (LEAF * d) + 1) * LEAF
    for top in range(0, n, block):
        for i in range(len(values)):
            begin, end = starts[i], starts[i + 1]
            limit = _limit(heaps, begin, end, d, unit)
            for row in range(top, min(top + block, n), STEP):
                if limit == 0:
                    break
                sums, shared = registers(splat(0.0), VECTORS), registers(splat(0.0), VECTORS)
                _sum_shared(panels, counts, row, values[i], columns[i], n_observed[i], sums, shared)
                for v in range(VECTORS):
                    if bits(sums[v] < shared[v] * limit):
                        store(found, 0, _distances(sums[v], shared[v], d, unit))
                        at = row + v * LANES64
                        if _push_lanes(panels, at, first, found, begin, end, needed, heaps):
                            limit = _limit(heaps, begin, end, d, unit)


@inline
def _sum_shared(
    panels: Read,
    counts: Read,
    row: int,
    values: Read,
    columns: Read,
    n_observed: int,
    sums: Registers,
    shared: Registers,
) -> None:
    """Sum the squared differences of a query and STEP rows, and count the columns they share."""
    panel, lane, zero = row // LEAF, row % LEAF, splat(0.0)
    for place in range(n_observed):
        j = item(columns, place)
        for v in range(VECTORS):
            differences = load(panels, (panel, j, lane + v * LANES64)) - item(values, j)
            sums[v] = sums[v] + maximum(differences * differences, zero)  # NaN gives zero
    for v in range(VECTORS):
        shared[v] = load(counts, (panel, lane + v * LANES64))
    for place in range(n_observed, len(columns)):
        for v in range(VECTORS):
            theirs = load(panels, (panel, item(columns, place), lane + v * LANES64))
            shared[v] = select(theirs == theirs, shared[v] - 1.0, shared[v])


@inline
def _distances(sums: Vector, shared: Vector, d: int, unit: float) -> Vector:
    return sqrt(sums * float(d) / shared) * unit


@inline
def _limit(heaps: Heaps, begin: int, end: int, d: int, unit: float) -> float:
    """Return the mean squared difference from which a row can enter none of these heaps."""
    radius = 0.0
    for heap in range(begin, end):
        radius = max(radius, item(heaps.distances, (heap, 0)))
    return (radius / unit) * (radius / unit) * SLACK / d


@helper
def _push_lanes(
    panels: Read,
    row: int,
    first: int,
    found: Read,
    begin: int,
    end: int,
    needed: Read,
    heaps: Heaps,
) -> bool:
    """Push a vector of rows, at the distances `found`. Return whether any heap has changed."""
    distances, has_changed = load(found, 0), False
    for heap in range(begin, end):
        lanes = bits(distances < item(heaps.distances, (heap, 0)))
        if len(needed):
            theirs = load(panels, (row // LEAF, item(needed, heap), row % LEAF))
            lanes &= bits(theirs == theirs)
        has_changed |= lanes != 0
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            push(heaps, heap, item(found, lane), first + row + lane)
    return has_changed
