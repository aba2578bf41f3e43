"""Nearest neighbours and mean shift, on whole matrices of distances."""

import numpy as np

from fastml._typing import Array
from fastml.reference.dbscan import distances


def nearest(matrix: Array, k: int) -> tuple[Array, Array]:
    """Return the k lowest distances in each row and their columns. Ties go to the first."""
    columns = np.argsort(matrix, kind="stable")[:, :k]
    return np.take_along_axis(matrix, columns, 1), columns


def bandwidth(X: Array, quantile: float = 0.3) -> float:
    """Return the mean radius that holds a fraction `quantile` of the rows."""
    return float(np.sort(distances(X, X))[:, max(int(quantile * len(X)), 1) - 1].mean())


def fit_mean_shift(X: Array, bandwidth: float) -> tuple[Array, Array]:
    """Return the centres that seeds at all rows lead to, and each row's nearest centre."""
    modes, counts, moving = X.astype(np.float64), np.zeros(len(X)), np.arange(len(X))
    while len(moving):
        near = distances(modes[moving], X) <= bandwidth
        counts[moving] = near.sum(axis=1)
        means = near @ X.astype(np.float64) / counts[moving, None]
        steps = np.linalg.norm(means - modes[moving], axis=1)
        modes[moving], moving = means, moving[steps > bandwidth / 1000]
    centres: list[Array] = []
    for mode in modes[np.lexsort((*modes.T[::-1], counts))[::-1]]:
        if all(np.linalg.norm(mode - centre) > bandwidth for centre in centres):
            centres.append(mode)
    return np.array(centres), distances(X, np.array(centres)).argmin(axis=1)
