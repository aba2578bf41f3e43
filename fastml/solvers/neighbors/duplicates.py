"""Find the *surplus copies* of a table: the rows that have k earlier copies.

Such a row is never among the k nearest. But it ties with one that is, so no bound rules it out, and
a search among c copies of a row would measure c^2 pairs.
"""

import math

import numpy as np

from fastml._layouts.neighbors import ROW_BITS, ROW_SHIFT, Points
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import BLOCK_VALUES
from fastml.solvers.neighbors.points import coordinates, n_points, pair_distances

# If the average row has fewer copies than k plus this, measuring them costs less than finding them.
MIN_SURPLUS = 16


def surplus_copies(points: Points, k: int) -> Array:
    """Return the numbers of nearly all surplus copies, or of none if they seem to be few."""
    n, generator = n_points(points), np.random.default_rng(0)  # the draws change no result
    if n <= k + MIN_SURPLUS:
        return np.empty(0, np.intp)
    factors = generator.integers(2**64, size=points.width, dtype=np.uint64) | np.uint64(1)
    sample = generator.choice(n, math.isqrt(n) + 1, replace=False)
    counts = np.unique(_hashes(points, sample, factors), return_counts=True)[1]
    if counts @ (counts - 1) <= k + MIN_SURPLUS:  # in such a sample, that estimates the average
        return np.empty(0, np.intp)

    positions = np.arange(n)
    keys = np.sort(_hashes(points, positions, factors) << ROW_SHIFT | positions)
    ranked, alike = keys & ROW_BITS, np.flatnonzero(np.diff(keys >> ROW_SHIFT) == 0)
    is_copy = pair_distances(points, points, ranked[alike] << ROW_SHIFT | ranked[alike + 1]) == 0
    firsts = positions.copy()  # the position at which each run of copies begins
    firsts[alike[is_copy] + 1] = 0
    return np.asarray(ranked[positions - np.maximum.accumulate(firsts) >= k])


def _hashes(points: Points, rows: Array, factors: Array) -> Array:
    """Return 32 bits for each of some rows, by multiply-shift hashing with odd `factors`."""

    def hash_block(block: slice) -> Array:
        words = (coordinates(points, rows[block]) + 0.0).view(np.uint64)  # -0.0 becomes 0.0
        words ^= words >> 32  # round numbers differ only in their high bits
        return np.asarray(words @ factors >> 32, np.int64)

    return np.concatenate(run_tasks(hash_block, spans(len(rows), BLOCK_VALUES // points.width + 1)))
