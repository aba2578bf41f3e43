"""The update step of k-means: what the rows that moved add to and take from the clusters' sums."""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item, prefetch
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

LOOK_AHEAD = 8  # rows; those that moved are too scattered for the processor's own prefetching
LINE_VALUES = 8  # in a cache line, at least
NEAR = 2.0**-10  # of a value: a sum of larger differences loses three digits at most


@kernel
def tally(
    X: Read, weights: Read, centres: Read, labels: Read, moves: Read
) -> tuple[Array, Array, int]:
    """What the moves change. An old label of -1 is no cluster; rows without weight do not count.

    Returns the clusters touched, a row of changes for each (the weighted sum of x - centre, the
    weight and the number of rows), and how many moves counted.
    """
    k, d = centres.shape
    line_of = np.empty(k, np.int64)
    line_of[:] = -1
    clusters = np.empty(min(k, 2 * len(moves)), np.int64)
    changes = np.empty((len(clusters), d + 2))
    lines = counted = 0
    for move in range(len(moves)):
        row = moves[move, 0]
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        counted += 1
        for j in range(0, d, LINE_VALUES):
            prefetch(X, (moves[min(move + LOOK_AHEAD, len(moves) - 1), 0], j))
        for cluster, sign in ((labels[row], 1.0), (moves[move, 1], -1.0)):
            if cluster < 0:
                continue
            if line_of[cluster] < 0:
                line_of[cluster], clusters[lines] = lines, cluster
                changes[lines] = 0
                lines += 1
            _add_offset(X, row, centres, cluster, sign * weight, changes, line_of[cluster])
            changes[line_of[cluster], d] += sign * weight
            changes[line_of[cluster], d + 1] += sign
    return clusters[:lines], changes[:lines], counted


@inline
def _add_offset(
    X: Array, row: int, centres: Array, cluster: int, weight: float, sums: Array, line: int
) -> None:
    for j in range(X.shape[1]):
        sums[np.uint64(line), j] += weight * (item(X, (row, j)) - item(centres, (cluster, j)))


@kernel
def tally_sparse(
    X: Compressed, weights: Read, centres: Read, labels: Read, moves: Read
) -> tuple[Array, Array, int]:
    """As `tally`, with sums of x itself. Returns each change with its flat place in the lines.

    A value so near its centre's that the sum would cancel is taken about that, and its weight is
    added to a second run of d sums, which lies before the weight and the number of rows.
    """
    d = X.width
    size = count = counted = 0
    for move in range(len(moves)):
        row = moves[move, 0]
        size += 2 * (X.indptr[row + 1] - X.indptr[row] + 1) * (1 + (moves[move, 1] >= 0))
    places, changes = np.empty(size, np.int64), np.empty((size, 1))
    for move in range(len(moves)):
        row = moves[move, 0]
        weight = weights[row] if len(weights) else 1.0
        if weight == 0:
            continue
        counted += 1
        for cluster, sign in ((labels[row], 1.0), (moves[move, 1], -1.0)):
            if cluster < 0:
                continue
            line = cluster * (2 * d + 2)
            for entry in range(X.indptr[row], X.indptr[row + 1]):
                j, x = item(X.indices, entry), np.float64(item(X.data, entry))
                gap = x - item(centres, (cluster, j))
                if abs(gap) < NEAR * abs(x):
                    places[count], changes[count, 0], x = line + d + j, sign * weight, gap
                    count += 1
                places[np.uint64(count)] = line + j
                changes[np.uint64(count), 0] = sign * weight * x
                count += 1
            places[count], changes[count, 0] = line + 2 * d, sign * weight
            places[count + 1], changes[count + 1, 0] = line + 2 * d + 1, sign
            count += 2
    return places[:count], changes[:count], counted


@kernel
def add_lines(lines: Read, changes: Read, sums: Write) -> None:
    """`sums[lines] += changes`."""
    for i in range(len(lines)):
        for j in range(changes.shape[1]):
            sums[np.uint64(lines[i]), j] += changes[i, j]
