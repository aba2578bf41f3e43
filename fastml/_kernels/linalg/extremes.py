"""Each column's four lowest distinct values, and those of its negative.

They are the two planes of `extremes`. Each is in ascending order, padded with infinities while a
column has fewer values. NaN is skipped.
"""

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import (
    Vector,
    bits,
    iota,
    item,
    load64_first,
    lowest_bit,
    maximum,
    minimum,
    select,
    store_first,
)
from fastml._typing import Array

Four = tuple[Vector, Vector, Vector, Vector]


@inline
def update_extremes(X: Array, rows: Array, j: int, weights: Array, extremes: Array) -> None:
    """Update a vector of columns from column j on, with those of up to 63 rows that have weight."""
    left = X.shape[1] - j
    low, high = _load_four(extremes, 0, j), _load_four(extremes, 1, j)
    # With fewer than four values, both ends hold the same ones.
    few = bits((low[3] < np.inf) & (iota(low[3]) < left)) == 0
    flagged = 0  # a bit for each row that holds a new value, so that this loop need not branch
    for place in range(len(rows)):
        x = load64_first(X, (item(rows, place), j), left)
        new = _is_new(x, low) if few else _is_new(x, low) | _is_new(0.0 - x, high)
        flagged |= (bits(new) != 0) << place
    if not flagged:
        return
    while flagged:
        i = item(rows, lowest_bit(flagged))
        flagged &= flagged - 1
        if not len(weights) or item(weights, i) > 0:
            x = load64_first(X, (i, j), left)
            low, high = _inserted(x, low), _inserted(0.0 - x, high)
    for k in range(4):
        store_first(extremes, (0, k, j), low[k], left)
        store_first(extremes, (1, k, j), high[k], left)


@inline
def _is_new(x: Vector, kept: Four) -> Vector:
    return (x < kept[3]) & (x != kept[0]) & (x != kept[1]) & (x != kept[2])


@inline
def _inserted(x: Vector, kept: Four) -> Four:
    """Return the four lowest distinct values among `kept` and x, in each lane."""
    first, x = _ordered(x, kept[0])
    second, x = _ordered(x, kept[1])
    third, x = _ordered(x, kept[2])
    return first, second, third, minimum(x, kept[3])


@inline
def _ordered(x: Vector, kept: Vector) -> tuple[Vector, Vector]:
    """Return the lower and the higher of two values. Infinity replaces a duplicate."""
    return minimum(x, kept), select(x == kept, np.inf, maximum(kept, x))


@inline
def _load_four(extremes: Array, end: int, j: int) -> Four:
    left = extremes.shape[2] - j
    return (
        load64_first(extremes, (end, 0, j), left),
        load64_first(extremes, (end, 1, j), left),
        load64_first(extremes, (end, 2, j), left),
        load64_first(extremes, (end, 3, j), left),
    )
