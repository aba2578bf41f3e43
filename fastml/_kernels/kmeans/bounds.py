"""The bounds on a row's distances, which let k-means skip most searches.

A row keeps an upper bound (`ub`) on the distance to its centre, and for each group of centres a
lower bound (`lb`) on the distance to any other (Ding and others, 2015, "Yinyang K-Means"). The
bounds are float32, and in the screen's units: scaled so that the centres lie within about 1 of
their origin.
"""

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import (
    LANES32,
    bits,
    item,
    load,
    lowest_bit,
    minimum,
    prefetch,
    splat,
    store,
)
from fastml._layouts.kmeans import MASK_BITS, MAX_DISTANCE, MIN_DISTANCE, ROUNDING
from fastml._typing import Array

PREFETCH_ROWS = 4 * MASK_BITS  # how far ahead the bounds are prefetched


@inline
def lower_bound(squared: float, scale: float) -> float:
    """Return the distance in the screen's units, lowered to stay a lower bound in float32."""
    return float(min(np.sqrt(squared) * scale * (1 - ROUNDING), MAX_DISTANCE))


@inline
def upper_bound(squared: float, scale: float) -> float:
    """Return the distance in the screen's units, raised to stay an upper bound in float32."""
    return float(np.sqrt(squared) * scale * (1 + ROUNDING) + MIN_DISTANCE)


@helper
def global_filter(
    start: int, stop: int, drift: Array, labels: Array, upper: Array, lower: Array, rows: Array
) -> int:
    """Widen the bounds of a range of rows by the drift, and return how many rows need a search.

    Those are the rows whose upper bound reaches a lower bound. They are listed in `rows`.
    `drift[0]` has each group's largest drift and then each centre's. Two more rows may follow, from
    `centres.measure_neighbours`. If `drift` is empty, all rows are listed.
    """
    groups, count = len(lower), 0
    if len(drift) == 0:
        for i in range(stop - start):
            rows[i] = start + i
        return stop - start
    for first in range(start, stop, MASK_BITS):
        size, mask = min(MASK_BITS, stop - first), 0
        if len(drift) > 1:
            _widen_by_neighbours(first, first + size, drift, labels, upper, lower[0])
        else:
            for i in range(size):
                upper[np.uint64(first + i)] += item(drift, (0, groups + item(labels, first + i)))
        for i in range(0, MASK_BITS, LANES32):
            prefetch(labels, first + i + PREFETCH_ROWS)
            prefetch(upper, first + i + PREFETCH_ROWS)
            ub = load(upper, first + i) * (1 + ROUNDING)
            store(upper, first + i, ub)
            lowest = splat(np.float32(np.inf))
            for group in range(groups):
                prefetch(lower, (group, first + i + PREFETCH_ROWS))
                left = item(drift, (0, group)) if len(drift) == 1 else np.float32(0)
                lb = (load(lower, (group, first + i)) - left) * (1 - ROUNDING)
                store(lower, (group, first + i), lb)
                lowest = minimum(lowest, lb)
            mask |= bits(~(lowest > ub)) << i
        count = list_bits(mask, size, first, rows, count)
    return count


@inline
def _widen_by_neighbours(
    start: int, stop: int, drift: Array, labels: Array, upper: Array, lower: Array
) -> None:
    """Widen bounds of one group. A centre that is no neighbour of a row's own cannot come near."""
    for row in range(start, stop):
        own, lb = 1 + item(labels, row), item(lower, row)
        upper[np.uint64(row)] = ub = item(upper, row) + item(drift, (0, own))
        beyond = item(drift, (2, own)) - ub * np.float32(1 + ROUNDING)
        lower[np.uint64(row)] = max(lb - drift[0, 0], min(lb - item(drift, (1, own)), beyond))


@inline
def list_bits(mask: int, size: int, first: int, rows: Array, count: int) -> int:
    """Append to `rows` the positions of the set bits among the lowest `size`, counted from `first`.

    Return the new count.
    """
    if size < MASK_BITS:
        mask &= (1 << size) - 1
    while mask:
        rows[np.uint64(count)] = first + lowest_bit(mask)
        count += 1
        mask &= mask - 1
    return count
