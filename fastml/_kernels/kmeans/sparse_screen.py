"""Squared distances from sparse rows to centres by |x|^2 - 2 x.c + |c|^2.

This formula can cancel, so its results serve only as a screen.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import LANES64, item, load64_first, registers, splat, total
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

SUMS = 4  # independent sums, so that no multiply-add waits for the one before


@kernel
def squared_norms(centres: Read, norms: Write) -> None:
    k, d = centres.shape
    for c in range(k):
        sums = registers(splat(0.0), SUMS)
        for j in range(0, d, SUMS * LANES64):
            for v in range(SUMS):
                values = load64_first(centres, (c, j + v * LANES64), d - j - v * LANES64)
                sums[v] += values * values
        norms[c] = total((sums[0] + sums[1]) + (sums[2] + sums[3]))


@kernel
def update_two_nearest(
    X: Compressed, centres: Read, norms: Read, first: int, labels: Write, two_nearest: Write
) -> None:
    """Update each row's label, and its smallest and second smallest squared distances.

    The `centres` are numbered from `first`. Each pass over the rows takes two centres, which stay
    in the cache.
    """
    k, nearest, second = len(centres), two_nearest[0], two_nearest[1]
    for c in range(0, k, 2):
        other = min(c + 1, k - 1)
        norm, other_norm = norms[c], norms[other] if other > c else np.inf
        for row in range(len(labels)):
            a, b = _partial_distances(X, row, centres[c], centres[other])
            a, b = a + norm, b + other_norm
            low, high, current = min(a, b), max(a, b), nearest[row]
            labels[row] += (low < current) * (first + c + (b < a) - labels[row])
            nearest[row], second[row] = min(low, current), min(max(low, current), high, second[row])


@inline
def _partial_distances(X: Compressed, row: int, one: Array, other: Array) -> tuple[float, float]:
    """Return |x - c|^2 - |c|^2 for each of two centres."""
    start, stop = item(X.indptr, row), item(X.indptr, row + 1)
    even, odd = (0.0, 0.0), (0.0, 0.0)
    for pair in range((stop - start) >> 1):
        even = _with_entry(even, X, start + 2 * pair, one, other)
        odd = _with_entry(odd, X, start + 2 * pair + 1, one, other)
    if (stop - start) & 1:
        even = _with_entry(even, X, stop - 1, one, other)
    return even[0] + odd[0], even[1] + odd[1]


@inline
def _with_entry(
    sums: tuple[float, float], X: Compressed, entry: int, one: Array, other: Array
) -> tuple[float, float]:
    x, j = item(X.data, entry) * 1.0, item(X.indices, entry)
    return sums[0] + x * (x - 2.0 * item(one, j)), sums[1] + x * (x - 2.0 * item(other, j))
