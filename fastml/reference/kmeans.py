"""Lloyd's algorithm, with every distance taken by direct float64 differences."""

import numpy as np

from fastml._typing import Array


def squared_distances(X: Array, centres: Array) -> Array:
    X = np.asarray(X, np.float64)
    return np.column_stack([np.square(X - centre).sum(1) for centre in centres])


def kmeans(
    X: Array, centres: Array, weights: Array | None = None, max_iter: int = 300, tol: float = 1e-4
) -> tuple[Array, Array, float, int]:
    """Return the centres, labels, inertia and iterations from a start that empties no cluster."""
    dtype, X = X.dtype, np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    deviations = X - np.average(X, 0, weights)
    shift_tol = tol * np.average(deviations**2, 0, weights).mean()
    labels, n_iter = squared_distances(X, centres).argmin(1), 0
    while n_iter < max_iter:
        n_iter += 1
        members = (labels == np.arange(len(centres))[:, None]) * weights
        previous, centres = centres, (members @ X / members.sum(1, keepdims=True)).astype(dtype)
        labels = squared_distances(X, centres).argmin(1)
        if np.square(centres - previous, dtype=np.float64).sum() <= shift_tol:
            break
    return centres, labels, float(weights @ squared_distances(X, centres).min(1)), n_iter
