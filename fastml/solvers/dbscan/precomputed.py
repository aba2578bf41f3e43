"""DBSCAN on a sparse matrix of distances, in which only stored entries can be neighbours.

The matrix need not be symmetric: a row lists its own neighbours, as a k-nearest graph does.
"""

import numpy as np

from fastml._backend import kernels
from fastml._layouts.dbscan import UNASSIGNED
from fastml._layouts.sparse import Compressed
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import stored_diagonal

CALL_STEPS = 1 << 22  # edges followed in one kernel call, some 20 ms


def cluster(
    graph: Compressed, eps: float, density: Density, advance: Advance
) -> tuple[Array, Array]:
    """Return a mask of the dense rows, and each row's cluster id."""
    n = graph.width
    indptr, indices = _within(graph, eps)
    weights = np.ones(n) if density.weights is None else density.weights
    own = weights.copy()  # a row is its own neighbour, unless the diagonal says otherwise
    own[stored_diagonal(graph)] = 0
    dense = own + _by_row(np.add, weights[indices], indptr, 0) >= density.min_weight
    advance()
    return dense, expand_clusters(indptr, indices, density.core(dense))


def expand_clusters(indptr: Array, indices: Array, core: Array) -> Array:
    """Return each row's cluster id, given the neighbours of at least the core points."""
    n, flags = len(core), core.view(np.uint8)
    ids = np.full(n, UNASSIGNED, np.int32)
    stack, state = np.empty(n, np.int32), np.zeros(2, np.int64)
    while state[0] < n:
        kernels.dbscan.passes.expand_clusters(indptr, indices, flags, CALL_STEPS, ids, stack, state)
    return ids


def assign_border(graph: Compressed, eps: float, clusters: Array) -> Array:
    """Return, for each row, the lowest of `clusters` among its neighbours."""
    indptr, indices = _within(graph, eps)
    return _by_row(np.minimum, clusters[indices], indptr, UNASSIGNED)


def _within(graph: Compressed, eps: float) -> tuple[Array, Array]:
    """Return the `indptr` and `indices` of the entries that are at most eps."""
    kept = np.flatnonzero(graph.data <= np.float64(eps))
    indptr = np.searchsorted(kept, graph.indptr).astype(np.int64, copy=False)
    return indptr, graph.indices[kept].astype(np.int32, copy=False)


def _by_row(combine: np.ufunc, values: Array, indptr: Array, empty: int) -> Array:
    """Reduce each row's values with `combine`. A row without entries gets `empty`."""
    result, filled = np.full(len(indptr) - 1, empty, values.dtype), indptr[:-1] < indptr[1:]
    result[filled] = combine.reduceat(values, indptr[:-1][filled])
    return result
