"""The update step of k-means: running sums of the clusters, changed only by rows that move.

Sums are taken about each cluster's own centre, so they stay small whatever the data's origin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.assign import AssignmentStep, CentreAssigner, initial_moves

# The limit on accumulated rounding error. Once the terms added to and removed from a cluster exceed
# its contents by this factor, two digits have cancelled, and the sums are recomputed.
MAX_ERROR_GROWTH = 2.0**7


class PartialSums(NamedTuple):
    """The changes that some moves make to the clusters' sums.

    A cluster's row of `changes` holds the weighted sum of x - centre, the weight and the number of
    rows. Sparse rows have a longer form, which the kernel `sparse_partial_sums` describes.
    """

    # The clusters that `changes` covers, or flat indices for sparse rows. None means all clusters.
    indices: Array | None
    changes: Array
    moves: int  # the number of moves by rows of positive weight


@dataclass
class ClusterMeans:
    """The centres and running sums of the clusters.

    The centres are stored as float64, but take only values that `dtype` can represent.
    """

    blocks: Blocks
    centres: Array
    offsets: Array  # the weighted sum of x - centre over each cluster; changed in place
    weights: Array
    counts: Array  # the number of rows of positive weight
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        # These track the size of the terms that went through the sums, and so their rounding error.
        self.peak_weights, self.summed_magnitudes = self.weights, np.zeros(len(self.centres))

    @classmethod
    def empty(cls, blocks: Blocks, centres: Array) -> "ClusterMeans":
        k = len(centres)
        return cls(blocks, centres, np.zeros(centres.shape), np.zeros(k), np.zeros(k), blocks.dtype)

    def add(self, changes: Array) -> None:
        """Add the `changes` of a `PartialSums` that covers all clusters."""
        self.counts = self.counts + changes[:, -1]
        filled, largest = self.counts > 0, np.empty(len(changes))
        self.weights = np.where(filled, self.weights + changes[:, -2], 0)
        about = self.centres if self.blocks.is_sparse else self.centres[:0]
        kernels.kmeans.centres.add_changes(changes, about, self.offsets, largest)
        self.offsets[~filled] = 0
        self.peak_weights = np.maximum(self.peak_weights, self.weights) * filled
        self.summed_magnitudes = (self.summed_magnitudes + largest) * filled

    def means(self) -> Array:
        """Return the mean of each cluster. An empty cluster keeps its centre."""
        return self.centres + self.offsets / np.where(self.weights > 0, self.weights, 1)[:, None]

    def move(self, targets: Array | None = None) -> bool:
        """Move the centres to `targets` or to the means. Return whether the sums are accurate."""
        old, to_float32 = self.centres, self.dtype == np.float32
        self.centres, largest = np.empty(old.shape), np.empty((2, len(old)))
        targets = old[:0] if targets is None else targets
        kernels.kmeans.centres.move_centres(
            old, targets, self.weights, to_float32, self.offsets, self.centres, largest
        )
        self.summed_magnitudes += self.peak_weights * largest[0]
        limit = MAX_ERROR_GROWTH * self.weights
        cancelled = (self.summed_magnitudes > limit * largest[1]) | (self.peak_weights > limit)
        return not cancelled.any()


def assign_and_sum(blocks: Blocks, step: AssignmentStep) -> PartialSums:
    """Apply the step to every block, and return the changes to the sums about the new centres."""
    return _sum_moves(blocks, step.after.centres, step.apply)


def recompute_sums(blocks: Blocks, assigner: CentreAssigner, centres: Array) -> ClusterMeans:
    """Return the clusters that `assigner` gives, summed from scratch about `centres`."""
    means = ClusterMeans.empty(blocks, centres)
    means.add(_sum_moves(blocks, centres, partial(_all_rows_as_moves, assigner)).changes)
    means.summed_magnitudes[:] = 0
    return means


def _all_rows_as_moves(assigner: CentreAssigner, block: Block) -> tuple[Array, Array]:
    return assigner.labels(block), initial_moves(len(block))


def _sum_moves(
    blocks: Blocks, centres: Array, moves_of: Callable[[Block], tuple[Array, Array]]
) -> PartialSums:
    (k, d), is_sparse = centres.shape, blocks.is_sparse
    shape = (k * (2 * d + 2), 1) if is_sparse else (k, d + 2)

    def task(block: Block) -> PartialSums:
        update = kernels.kmeans.update
        kernel = update.sparse_partial_sums if is_sparse else update.partial_sums
        return PartialSums(*kernel(block.X, block.weights, centres, *moves_of(block)))

    total = _expanded(shape, blocks.reduce(task, partial(_merge, shape)))
    return PartialSums(None, total.changes.reshape(k, -1), total.moves)


def _merge(shape: tuple[int, int], total: PartialSums, part: PartialSums) -> PartialSums:
    _, changes, moves = _expanded(shape, total)
    if part.indices is None:
        changes += part.changes
    else:
        kernels.kmeans.update.scatter_add(part.indices, part.changes, changes)
    return PartialSums(None, changes, moves + part.moves)


def _expanded(shape: tuple[int, int], sums: PartialSums) -> PartialSums:
    """Return the sums with an entry for every index.

    A block lists only the entries that it changed, since k x d can be larger than the block itself.
    """
    if sums.indices is None:
        return sums
    return _merge(shape, PartialSums(None, np.zeros(shape), 0), sums)
