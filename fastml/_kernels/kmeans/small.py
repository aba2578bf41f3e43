"""Plain Lloyd iterations, for a table so small that steps taken from Python would dominate."""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.kmeans.distances import nearest_centre
from fastml._typing import Array, Read, Write


@kernel
def iterate(
    X: Read,
    weights: Read,
    max_iter: int,
    least_shift: float,
    centres: Write,
    labels: Write,
    masses: Write,
    offsets: Write,
) -> tuple[int, bool, float]:
    """Returns the iterations, whether they converged, and the inertia; or -1 if a cluster empties.

    `masses` and `offsets` get each cluster's weight and its weighted sum of x - centre.
    """
    k, d = centres.shape
    anchors, rounded = np.empty((k, d)), np.empty(d, X.dtype)
    n_iter, shift = 0, np.inf
    while True:
        moves, inertia = _assign(X, weights, centres, labels, masses, anchors, offsets)
        done = shift <= least_shift or n_iter == max_iter or moves == 0
        next_shift = 0.0
        for c in range(k):
            if masses[c] == 0:
                return -1, False, inertia
            for j in range(d):
                if done:
                    offsets[c, j] += masses[c] * (anchors[c, j] - centres[c, j])
                else:
                    rounded[j] = anchors[c, j] + offsets[c, j] / masses[c]
                    next_shift += (rounded[j] - centres[c, j]) ** 2
                    centres[c, j] = rounded[j]
        if done:
            idle = shift > least_shift and n_iter < max_iter  # the pass that moved nothing counts
            return n_iter + idle, shift <= least_shift or moves == 0, inertia
        n_iter, shift = n_iter + 1, next_shift


@helper
def _assign(
    X: Array,
    weights: Array,
    centres: Array,
    labels: Array,
    masses: Array,
    anchors: Array,
    sums: Array,
) -> tuple[int, float]:
    """Label the rows, and sum each cluster about its first row. Returns moves and inertia."""
    moves, inertia = 0, 0.0
    for c in range(len(centres)):
        masses[c] = 0
    for row in range(len(X)):
        c, distance = nearest_centre(X, row, centres)
        weight = weights[row] if len(weights) else 1.0
        moves += weight > 0 and c != labels[row]
        labels[row], inertia = c, inertia + weight * distance
        if masses[c] == 0:
            for j in range(X.shape[1]):
                anchors[c, j], sums[c, j] = X[row, j], 0
        masses[c] += weight
        for j in range(X.shape[1]):
            sums[c, j] += weight * (X[row, j] - anchors[c, j])
    return moves, inertia
