"""Neighbours in a sparse matrix of distances, in which only stored entries count."""

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import stored_diagonal
from fastml.solvers.neighbors.radius import Neighborhoods


def nearest(graph: Compressed, k: int, without_selves: bool) -> tuple[Array, Array]:
    """Return the distances and the numbers of each query's k nearest stored rows."""
    stored = _stored(graph).without_selves() if without_selves else _stored(graph)
    if (fewest := np.diff(stored.indptr).min()) < k:
        raise ValueError(
            f"n_neighbors={k} is too many: a row of the precomputed graph stores only {fewest}."
        )
    ranked, entries = stored.nearest_first(), stored.indptr[:-1, None] + np.arange(k)
    return ranked.distances[entries], ranked.rows[entries]


def within(graph: Compressed, radius: float) -> Neighborhoods:
    """Return the stored entries that are at most `radius`."""
    stored = _stored(graph)
    return stored.subset(stored.distances <= radius)


def kth_distances(graph: Compressed, k: int) -> Array:
    """Return each row's k-th smallest distance, or infinity if it stores too few."""
    ranks = np.full(graph.width, k - 2)  # a row is its own first neighbour, unless that is stored
    ranks[stored_diagonal(graph)] = k - 1
    distances, listed = (
        np.where(ranks < 0, 0, np.inf),
        (ranks >= 0) & (ranks < np.diff(graph.indptr)),
    )
    distances[listed] = (
        _stored(graph).nearest_first().distances[(graph.indptr[:-1] + ranks)[listed]]
    )
    return distances


def _stored(graph: Compressed) -> Neighborhoods:
    return Neighborhoods(graph.indptr, graph.indices.astype(np.intp), graph.data.astype(np.float64))
