"""The update step of k-means: the changes that moved rows make to the clusters' sums."""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item, prefetch
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

PREFETCH_ROWS = 8  # the moved rows are too scattered for the processor's own prefetching
CACHE_LINE_VALUES = 8  # the fewest values that a cache line holds
# If x - centre is at least this fraction of x, summing x itself loses at most three digits.
CLOSE_RTOL = 2.0**-10


@kernel
def partial_sums(
    X: Read, weights: Read, centres: Read, labels: Read, moves: Read
) -> tuple[Array, Array, int]:
    """Sum the changes that the moves make to the clusters.

    Return the clusters that changed, a row of changes for each, and the number of moves counted. A
    row of changes holds the weighted sum of x - centre, the weight and the number of rows. An old
    label of -1 means no cluster. Rows of zero weight are not counted.
    """
    k, d = centres.shape
    slot_of = np.empty(k, np.int64)
    slot_of[:] = -1
    clusters = np.empty(min(k, 2 * len(moves)), np.int64)
    changes = np.empty((len(clusters), d + 2))
    n_slots = counted = 0
    for move in range(len(moves)):
        row = moves[move, 0]
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        counted += 1
        for j in range(0, d, CACHE_LINE_VALUES):
            prefetch(X, (moves[min(move + PREFETCH_ROWS, len(moves) - 1), 0], j))
        for cluster, sign in ((labels[row], 1.0), (moves[move, 1], -1.0)):
            if cluster < 0:
                continue
            if slot_of[cluster] < 0:
                slot_of[cluster], clusters[n_slots] = n_slots, cluster
                changes[n_slots] = 0
                n_slots += 1
            _add_offset(X, row, centres, cluster, sign * weight, changes, slot_of[cluster])
            changes[slot_of[cluster], d] += sign * weight
            changes[slot_of[cluster], d + 1] += sign
    return clusters[:n_slots], changes[:n_slots], counted


@inline
def _add_offset(
    X: Array, row: int, centres: Array, cluster: int, weight: float, sums: Array, slot: int
) -> None:
    for j in range(X.shape[1]):
        sums[np.uint64(slot), j] += weight * (item(X, (row, j)) - item(centres, (cluster, j)))


@kernel
def sparse_partial_sums(
    X: Compressed, weights: Read, centres: Read, labels: Read, moves: Read
) -> tuple[Array, Array, int]:
    """Do what `partial_sums` does for sparse rows, but return each change with its flat index.

    A cluster's row has 2 d + 2 entries, of which the first d are weighted sums of x itself. A value
    so close to its centre's that this sum would cancel adds x - centre instead, and adds its weight
    to the second d entries. The last two entries are the weight and the number of rows.
    """
    d = X.width
    size = count = counted = 0
    for move in range(len(moves)):
        row = moves[move, 0]
        size += 2 * (X.indptr[row + 1] - X.indptr[row] + 1) * (1 + (moves[move, 1] >= 0))
    indices, changes = np.empty(size, np.int64), np.empty((size, 1))
    for move in range(len(moves)):
        row = moves[move, 0]
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        counted += 1
        for cluster, sign in ((labels[row], 1.0), (moves[move, 1], -1.0)):
            if cluster < 0:
                continue
            start = cluster * (2 * d + 2)
            for entry in range(X.indptr[row], X.indptr[row + 1]):
                j, x = item(X.indices, entry), np.float64(item(X.data, entry))
                diff = x - item(centres, (cluster, j))
                if abs(diff) < CLOSE_RTOL * abs(x):
                    indices[count], changes[count, 0], x = start + d + j, sign * weight, diff
                    count += 1
                indices[np.uint64(count)] = start + j
                changes[np.uint64(count), 0] = sign * weight * x
                count += 1
            indices[count], changes[count, 0] = start + 2 * d, sign * weight
            indices[count + 1], changes[count + 1, 0] = start + 2 * d + 1, sign
            count += 2
    return indices[:count], changes[:count], counted


@kernel
def scatter_add(indices: Read, changes: Read, sums: Write) -> None:
    """Add each row of `changes` to the row of `sums` that `indices` names. Indices may repeat."""
    for i in range(len(indices)):
        for j in range(changes.shape[1]):
            sums[np.uint64(indices[i]), j] += changes[i, j]
