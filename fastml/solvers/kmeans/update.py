"""The update step of k-means: the clusters' means, kept up from the rows that moved.

Sums are taken about each cluster's own centre, so they stay small whatever the data's origin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.assign import Nearest, Step, arrivals

# Once what has passed through a cluster outweighs what it holds by this much, two digits
# of its sums have cancelled, and they are taken afresh.
MAX_WEAR = 2.0**7


class Tally(NamedTuple):
    """What some moves change. A line holds a sum, the weight and the row count.

    The sum is of x - centre for dense rows. The kernel `tally_sparse` describes the others.
    """

    places: Array | None  # clusters (dense rows) or flat indices (sparse rows); None for all lines
    changes: Array
    moves: int  # of rows that have weight


@dataclass
class Means:
    """The clusters' contents. Centres are float64, but take only values of the data's dtype."""

    blocks: Blocks
    centres: Array
    offsets: Array  # the weighted sum of x - centre over each cluster; changed in place
    weights: Array
    counts: Array  # rows that have weight
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        self.kernels = kernels_for("kmeans.centres", self.centres.size)
        # The largest terms that have gone through the sums, and so the size of their rounding.
        self.peak_weights, self.travel = self.weights, np.zeros(len(self.centres))

    @classmethod
    def empty(cls, blocks: Blocks, centres: Array) -> "Means":
        k = len(centres)
        return cls(blocks, centres, np.zeros(centres.shape), np.zeros(k), np.zeros(k), blocks.dtype)

    def absorb(self, changes: Array) -> None:
        self.counts = self.counts + changes[:, -1]
        filled, largest = self.counts > 0, np.empty(len(changes))
        self.weights = np.where(filled, self.weights + changes[:, -2], 0)
        about = self.centres if self.blocks.is_sparse else self.centres[:0]
        self.kernels.add_changes(changes, about, self.offsets, largest)
        self.offsets[~filled] = 0
        self.peak_weights = np.maximum(self.peak_weights, self.weights) * filled
        self.travel = (self.travel + largest) * filled

    def means(self) -> Array:
        """An empty cluster stays where it is."""
        return self.centres + self.offsets / np.where(self.weights > 0, self.weights, 1)[:, None]

    def move(self, targets: Array | None = None) -> bool:
        """Move the centres to `targets`, or to the means. Returns whether the sums still hold."""
        old, narrow = self.centres, self.dtype == np.float32
        self.centres, largest = np.empty(old.shape), np.empty((2, len(old)))
        targets = old[:0] if targets is None else targets
        self.kernels.move_centres(
            old, targets, self.weights, narrow, self.offsets, self.centres, largest
        )
        self.travel += self.peak_weights * largest[0]
        limit = MAX_WEAR * self.weights
        return not ((self.travel > limit * largest[1]) | (self.peak_weights > limit)).any()


def tally_step(blocks: Blocks, step: Step) -> Tally:
    """Take the step in every block. The changes belong to the new centres."""
    return _tally(blocks, step.after.centres, step.take)


def recount(blocks: Blocks, nearest: Nearest, centres: Array) -> Means:
    """The clusters that `nearest` makes, summed from scratch about `centres`."""
    means = Means.empty(blocks, centres)
    means.absorb(_tally(blocks, centres, partial(_all_arrive, nearest)).changes)
    means.travel[:] = 0
    return means


def _all_arrive(nearest: Nearest, block: Block) -> tuple[Array, Array]:
    return nearest.labels(block), arrivals(len(block))


def _tally(
    blocks: Blocks, centres: Array, moves_of: Callable[[Block], tuple[Array, Array]]
) -> Tally:
    kernels, (k, d) = kernels_for("kmeans.update", blocks.size), centres.shape
    shape = k, (2 * d if blocks.is_sparse else d) + 2

    def task(block: Block) -> Tally:
        tally = kernels.tally_sparse if blocks.is_sparse else kernels.tally
        return Tally(*tally(block.X, block.weights, centres, *moves_of(block)))

    return _in_full(kernels, shape, blocks.reduce(task, partial(_merge, kernels, shape)))


def _merge(kernels: ModuleType, shape: tuple[int, int], total: Tally, part: Tally) -> Tally:
    total = _in_full(kernels, shape, total)
    if part.places is None:
        np.add(total.changes, part.changes, out=total.changes)
    else:
        lines = total.changes.reshape(-1, part.changes.shape[1])
        kernels.add_lines(part.places, part.changes, lines)
    return Tally(None, total.changes, total.moves + part.moves)


def _in_full(kernels: ModuleType, shape: tuple[int, int], tally: Tally) -> Tally:
    """A block lists only what it touched, since k x d can be larger than the block itself."""
    if tally.places is None:
        return tally
    return _merge(kernels, shape, Tally(None, np.zeros(shape), 0), tally)
