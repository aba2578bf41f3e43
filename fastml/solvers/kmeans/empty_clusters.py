"""Relocates empty clusters to the rows that lie farthest from their assigned centres.

A row takes all its duplicates with it, so a weight of k acts as k copies do. A row that makes up
its whole cluster stays, so that a fit with fewer distinct rows than clusters still converges.
"""

import operator
from functools import partial

import numpy as np

from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.assign import CentreAssigner
from fastml.solvers.kmeans.update import ClusterMeans

MIN_REMAINDER = 1e-9  # a smaller fraction of a cluster's weight is only rounding error


def relocate_empty_clusters(
    blocks: Blocks, assigner: CentreAssigner, means: ClusterMeans
) -> Array | None:
    """Return the next centres, with the empty clusters relocated, or None if none can be."""
    if means.counts.all():
        return None
    empty = np.flatnonzero(means.counts == 0).tolist()
    found = blocks.reduce(partial(_farthest, assigner, len(empty)), partial(_merge, len(empty)))
    if not len(found):
        return None
    rows, sources = found[:, 1:].T.astype(np.int64)
    points = blocks.take(rows)
    copies = blocks.reduce(
        partial(_duplicate_weights, CentreAssigner(blocks, points)), operator.add
    )

    centres, left, wanted = means.means(), means.weights.copy(), len(empty)
    for point, source, weight in zip(points, sources, copies, strict=True):
        if left[source] - weight > MIN_REMAINDER * means.weights[source]:
            left[source] -= weight
            centres[source] += (centres[source] - point) * (weight / left[source])
            centres[empty.pop(0)] = point
    return centres if len(empty) < wanted else None


def _farthest(assigner: CentreAssigner, count: int, block: Block) -> Array:
    """Return (squared distance, row, label) records of the block's `count` farthest rows."""
    labels = assigner.labels(block)
    distances = assigner.distances.to_assigned(block.X, labels)
    rows = np.flatnonzero((distances > 0) & (block.weights > 0 if len(block.weights) else True))
    return _merge(count, np.column_stack([distances[rows], rows + block.rows.start, labels[rows]]))


def _merge(count: int, *parts: Array) -> Array:
    """Keep the first record at each of the `count` largest distances, so the rows are distinct."""
    records = np.concatenate(parts)
    return records[np.unique(-records[:, 0], return_index=True)[1][:count]]


def _duplicate_weights(points: CentreAssigner, block: Block) -> Array:
    """Return, for each of the points, the total weight of the block's rows that equal it."""
    labels = points.labels(block)
    copies = points.distances.to_assigned(block.X, labels) == 0
    weights = copies * block.weights if len(block.weights) else copies
    return np.bincount(labels, weights, len(points.centres))
