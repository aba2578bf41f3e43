"""New centres for empty clusters: the rows that lie farthest from their own.

A row takes all its copies with it, so a weight of k acts as k copies do. A row that is all there is
in its cluster stays, so data with fewer distinct rows than clusters comes to rest.
"""

import operator
from functools import partial

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.assign import Nearest
from fastml.solvers.kmeans.update import Means

MIN_REMAINDER = 1e-9  # of a cluster's weight; anything less is what rounding leaves of nothing


def refill(blocks: Blocks, nearest: Nearest, means: Means) -> Array | None:
    """The next centres, with rows given to the empty clusters; None if no row can be spared."""
    empty = np.flatnonzero(means.counts == 0).tolist()
    if not empty:
        return None
    found = blocks.reduce(partial(_farthest, nearest, len(empty)), partial(_merge, len(empty)))
    if not len(found):
        return None
    rows, donors = found[:, 1:].T.astype(np.int64)
    points = blocks.take(rows)
    copies = blocks.reduce(partial(_weigh_copies, Nearest(blocks, points)), operator.add)

    centres, left, wanted = means.means(), means.weights.copy(), len(empty)
    for point, donor, weight in zip(points, donors, copies, strict=True):
        if left[donor] - weight > MIN_REMAINDER * means.weights[donor]:
            left[donor] -= weight
            centres[donor] += (centres[donor] - point) * (weight / left[donor])
            centres[empty.pop(0)] = point
    return centres if len(empty) < wanted else None


def _farthest(nearest: Nearest, count: int, block: Block) -> Array:
    """Lines of (distance, row, label)."""
    labels = nearest.labels(block)
    distances = nearest.distances.to_own(block.X, labels)
    rows = np.flatnonzero((distances > 0) & (block.weights > 0 if len(block.weights) else True))
    return _merge(count, np.column_stack([distances[rows], rows + block.rows.start, labels[rows]]))


def _merge(count: int, *parts: Array) -> Array:
    """The first line at each of the largest distances. Distinct distances mean distinct rows."""
    lines = np.concatenate(parts)
    return lines[np.unique(-lines[:, 0], return_index=True)[1][:count]]


def _weigh_copies(points: Nearest, block: Block) -> Array:
    labels = points.labels(block)
    copies = points.distances.to_own(block.X, labels) == 0
    weights = copies * block.weights if len(block.weights) else copies
    return np.bincount(labels, weights, len(points.centres))
