"""Plain Lloyd iterations, for a table so small that calls from Python would dominate the time."""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.kmeans.distances import nearest_centre
from fastml._typing import Array, Read, Write


@kernel
def iterate(
    X: Read,
    weights: Read,
    max_iter: int,
    shift_tol: float,
    centres: Write,
    labels: Write,
    cluster_weights: Write,
    offsets: Write,
) -> tuple[int, bool, float]:
    """Run Lloyd's algorithm in place, and return (n_iter, converged, inertia).

    `n_iter` is -1 if a cluster becomes empty. `offsets` gets each cluster's weighted sum of x -
    centre.
    """
    k, d = centres.shape
    origins, rounded = np.empty((k, d)), np.empty(d, X.dtype)
    n_iter, shift = 0, np.inf
    while True:
        moves, inertia = _assign(X, weights, centres, labels, cluster_weights, origins, offsets)
        done = shift <= shift_tol or n_iter == max_iter or moves == 0
        next_shift = 0.0
        for c in range(k):
            if cluster_weights[c] == 0:
                return -1, False, inertia
            for j in range(d):
                if done:
                    offsets[c, j] += cluster_weights[c] * (origins[c, j] - centres[c, j])
                else:
                    rounded[j] = origins[c, j] + offsets[c, j] / cluster_weights[c]
                    next_shift += (rounded[j] - centres[c, j]) ** 2
                    centres[c, j] = rounded[j]
        if done:
            # As in scikit-learn, a final pass in which no row moved counts as an iteration.
            extra_pass = shift > shift_tol and n_iter < max_iter
            return n_iter + extra_pass, shift <= shift_tol or moves == 0, inertia
        n_iter, shift = n_iter + 1, next_shift


@helper
def _assign(
    X: Array,
    weights: Array,
    centres: Array,
    labels: Array,
    cluster_weights: Array,
    origins: Array,
    sums: Array,
) -> tuple[int, float]:
    """Label the rows, and sum each cluster about its first row. Return (n_moves, inertia)."""
    moves, inertia = 0, 0.0
    for c in range(len(centres)):
        cluster_weights[c] = 0
    for row in range(len(X)):
        c, distance = nearest_centre(X, row, centres)
        weight = weights[row] if len(weights) else 1.0
        moves += weight > 0 and c != labels[row]
        labels[row], inertia = c, inertia + weight * distance
        if cluster_weights[c] == 0:
            for j in range(X.shape[1]):
                origins[c, j], sums[c, j] = X[row, j], 0
        cluster_weights[c] += weight
        for j in range(X.shape[1]):
            sums[c, j] += weight * (X[row, j] - origins[c, j])
    return moves, inertia
