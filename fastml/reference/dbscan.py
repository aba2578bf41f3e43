"""DBSCAN as Ester, Kriegel, Sander and Xu state it, on the whole matrix of distances."""

import numpy as np

from fastml._typing import Array


def distances(A: Array, B: Array, metric: str = "minkowski", p: float = 2) -> Array:
    """Return the float64 distance from each row of A to each row of B."""
    A, B = np.asarray(A, np.float64), np.asarray(B, np.float64)
    if metric == "cosine":
        lengths = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
        return np.asarray(1 - A @ B.T / np.where(lengths, lengths, 1))
    if metric == "haversine":
        latitude, longitude = (np.sin((A[:, j, None] - B[:, j]) / 2) ** 2 for j in range(2))
        haversine = latitude + np.outer(np.cos(A[:, 0]), np.cos(B[:, 0])) * longitude
        return np.asarray(2 * np.arcsin(np.sqrt(haversine.clip(0, 1))))
    return np.array([np.linalg.norm(B - row, p, axis=1) for row in A])


def fit_dbscan(
    distances: Array, eps: float, min_samples: int, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return each row's cluster (-1 for noise), and the core points that have weight."""
    near = distances <= eps
    weights = np.ones(len(near)) if weights is None else weights
    core = (near @ weights >= min_samples) & (weights != 0)
    labels, clusters = np.full(len(near), -1), 0
    for seed in np.flatnonzero(core):
        if labels[seed] < 0:
            joined = np.arange(len(near)) == seed
            while joined.any():
                labels[joined] = clusters
                joined = near[joined & core].any(axis=0) & (labels < 0)
            clusters += 1
    return labels, np.flatnonzero(core)
