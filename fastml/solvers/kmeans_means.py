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
from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.blocks import Block, Blocks
from fastml.solvers.kmeans_nearest import Nearest, Step, arrivals

# Once what has passed through a cluster outweighs what it holds by this much, two digits
# of its sums have cancelled, and they are taken afresh.
MOST_WEAR = 2.0**7


class Tally(NamedTuple):
    """What some moves change. A line holds the sum of x - centre, the weight and the row count."""

    places: Array | None  # clusters (dense rows) or flat indices (sparse rows); None for all lines
    changes: Array
    moves: int  # of rows that have weight


@dataclass
class Means:
    """The clusters' contents. Centres are float64, but take only values of the data's dtype."""

    centres: Array
    offsets: Array  # the weighted sum of x - centre over each cluster; changed in place
    weights: Array
    counts: Array  # rows that have weight
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        # The largest terms that have gone through the sums, and so the size of their rounding.
        self.peak_weights, self.travel = self.weights, np.zeros(len(self.centres))

    @classmethod
    def empty(cls, centres: Array, dtype: np.dtype[Any]) -> "Means":
        k = len(centres)
        return cls(centres, np.zeros_like(centres), np.zeros(k), np.zeros(k), dtype)

    def absorb(self, changes: Array) -> None:
        self.counts = self.counts + changes[:, -1]
        filled = self.counts > 0
        self.weights = np.where(filled, self.weights + changes[:, -2], 0)
        self.offsets += changes[:, :-2]
        self.offsets[~filled] = 0
        self.peak_weights = np.maximum(self.peak_weights, self.weights) * filled
        self.travel = (self.travel + _magnitudes(changes[:, :-2])) * filled

    def means(self) -> Array:
        """An empty cluster stays where it is."""
        return self.centres + self.offsets / np.where(self.weights > 0, self.weights, 1)[:, None]

    def move_to(self, centres: Array) -> None:
        centres = centres.astype(self.dtype, copy=False).astype(np.float64, copy=False)
        shifts = centres - self.centres
        self.travel += self.peak_weights * _magnitudes(shifts)
        shifts *= self.weights[:, None]
        self.offsets -= shifts
        self.centres = centres

    def is_worn(self) -> bool:
        limit = MOST_WEAR * self.weights
        cancelled = self.travel > limit * _magnitudes(self.centres)
        return bool((cancelled | (self.peak_weights > limit)).any())


def _magnitudes(lines: Array) -> Array:
    """Each line's largest absolute value. On wide rows a k x d copy would cost more than a pass."""
    largest: Array = np.maximum(lines.max(1), -lines.min(1))
    return largest


def tally_step(blocks: Blocks, step: Step) -> Tally:
    """Take the step in every block. The changes are about the new centres."""
    return _tally(blocks, step.after.centres, step.take)


def recount(blocks: Blocks, nearest: Nearest, centres: Array) -> Means:
    """The clusters that `nearest` makes, summed from scratch about `centres`."""
    lines = _tally(blocks, centres, partial(_all_arrive, nearest)).changes
    return Means(centres, lines[:, :-2].copy(), lines[:, -2].copy(), lines[:, -1], blocks.dtype)


def _all_arrive(nearest: Nearest, block: Block) -> tuple[Array, Array]:
    return nearest.labels(block), arrivals(len(block))


def _tally(
    blocks: Blocks, centres: Array, moves_of: Callable[[Block], tuple[Array, Array]]
) -> Tally:
    kernels, (k, d) = kernels_for("kmeans_means", blocks.size), centres.shape

    def task(block: Block) -> Tally:
        count = _tally_sparse if blocks.is_sparse else kernels.tally
        return Tally(*count(block.X, block.weights, centres, *moves_of(block)))

    merge = partial(_merge, kernels, (k, d + 2))
    tally = _in_full(kernels, (k, d + 2), blocks.reduce(task, merge))
    if blocks.is_sparse:
        tally.changes[:, :d] -= tally.changes[:, d, None] * centres
    return tally


def _tally_sparse(
    X: Compressed, weights: Array, centres: Array, labels: Array, moves: Array
) -> tuple[Array, Array, int]:
    """The moved rows' stored values, each with its place in the lines; sums are about zero."""
    if len(weights):
        moves = moves[weights[moves[:, 0]] > 0]
    departures = moves[moves[:, 1] >= 0]
    rows = np.concatenate([moves[:, 0], departures[:, 0]])
    lines = np.concatenate([labels[moves[:, 0]], departures[:, 1]], dtype=np.int64) * (X.width + 2)
    signs = np.repeat([1.0, -1.0], [len(moves), len(departures)])
    signed = signs * weights[rows] if len(weights) else signs
    starts, lengths = X.indptr[rows], X.indptr[rows + 1] - X.indptr[rows]
    entries = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
    places = lines.repeat(lengths) + X.indices[entries], lines + X.width, lines + X.width + 1
    changes = signed.repeat(lengths) * X.data[entries], signed, signs
    return np.concatenate(places), np.concatenate(changes)[:, None], len(moves)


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
