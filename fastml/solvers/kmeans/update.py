"""The update step of k-means: running sums of the clusters, changed only by rows that move.

Sums are taken about each cluster's own centre, so they stay small whatever the data's origin.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.kmeans import COUNT, MAGNITUDE, PEAK_WEIGHT, WEIGHT
from fastml._typing import Array
from fastml.solvers.kmeans.assign import AssignmentStep, CentreAssigner

# What some moves do to the clusters' sums, as the kernel `partial_sums` returns it: the indices
# that change, or None for all; the changes; and the number of moves by rows of positive weight.
PartialSums: TypeAlias = tuple[Array | None, Array, int]


class ClusterMeans:
    """The centres and running sums of the clusters, which are empty at first.

    The centres are stored as float64, but take only values that `dtype` can represent.
    """

    def __init__(self, blocks: Blocks, centres: Array, dtype: np.dtype[Any] | None = None) -> None:
        self.is_sparse, self.centres = blocks.is_sparse, centres
        self.dtype = blocks.dtype if dtype is None else dtype
        self.offsets = np.zeros(centres.shape)  # the weighted sum of x - centre over each cluster
        self.totals = np.zeros((4, len(centres)))
        self.counts, self.weights = self.totals[COUNT], self.totals[WEIGHT]

    def resume(self, weights: Array, offsets: Array) -> None:
        """Start from the sums of an earlier result."""
        self.weights[:] = self.totals[PEAK_WEIGHT] = weights
        self.counts[:], self.offsets[:] = np.sign(weights), offsets

    def add(self, changes: Array) -> None:
        """Add changes that have a row for every cluster."""
        about = self.centres if self.is_sparse else self.centres[:0]
        kernels.kmeans.centres.add_changes(changes, about, self.offsets, self.totals)

    def means(self) -> Array:
        """Return the mean of each cluster. An empty cluster keeps its centre."""
        return self.centres + self.offsets / np.where(self.weights > 0, self.weights, 1)[:, None]

    def move(self, targets: Array | None = None) -> bool:
        """Move the centres to `targets` or to the means. Return whether the sums are accurate."""
        old, to_float32 = self.centres, self.dtype == np.float32
        self.centres, targets = np.empty(old.shape), old[:0] if targets is None else targets
        return kernels.kmeans.centres.move_centres(
            old, targets, to_float32, self.offsets, self.totals, self.centres
        )


def assign_and_sum(blocks: Blocks, step: AssignmentStep, means: ClusterMeans) -> int:
    """Apply the step to every block, and update the sums. Return the number of moves."""
    changes, moves = _sum_moves(blocks, step.after.centres, step.apply)
    means.add(changes)
    return moves


def recompute_sums(blocks: Blocks, assigner: CentreAssigner, centres: Array) -> ClusterMeans:
    """Return the clusters that `assigner` gives, summed from scratch about `centres`."""
    means = ClusterMeans(blocks, centres)
    means.add(_sum_moves(blocks, centres, partial(_all_rows_as_moves, assigner))[0])
    means.totals[MAGNITUDE] = 0
    return means


def _all_rows_as_moves(assigner: CentreAssigner, block: Block) -> tuple[Array, Array]:
    """Return the labels, and moves that bring every row in from no cluster, which is -1."""
    moves = np.full((len(block), 2), -1, np.int32)
    moves[:, 0] = np.arange(len(block))
    return assigner.labels(block), moves


def _sum_moves(
    blocks: Blocks, centres: Array, moves_of: Callable[[Block], tuple[Array, Array]]
) -> tuple[Array, int]:
    (k, d), is_sparse = centres.shape, blocks.is_sparse
    shape = (k * (2 * d + 2), 1) if is_sparse else (k, d + 2)

    def task(block: Block) -> PartialSums:
        update = kernels.kmeans.update
        kernel = update.sparse_partial_sums if is_sparse else update.partial_sums
        return kernel(block.X, block.weights, centres, *moves_of(block))

    _, changes, moves = _expanded(shape, blocks.reduce(task, partial(_merge, shape)))
    return changes.reshape(k, -1), moves


def _merge(shape: tuple[int, int], total: PartialSums, part: PartialSums) -> PartialSums:
    (_, sums, earlier), (indices, changes, moves) = _expanded(shape, total), part
    if indices is None:
        sums += changes
    else:
        kernels.kmeans.update.scatter_add(indices, changes, sums)
    return None, sums, earlier + moves


def _expanded(shape: tuple[int, int], sums: PartialSums) -> PartialSums:
    """Return the sums with an entry for every index.

    A block lists only the entries that it changed, since k x d can be larger than the block itself.
    """
    return sums if sums[0] is None else _merge(shape, (None, np.zeros(shape), 0), sums)
