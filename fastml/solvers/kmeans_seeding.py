"""Starting centres: rows drawn by greedy k-means++ (Arthur and Vassilvitskii 2007), or at random.

Both use the generator as scikit-learn does, so that a seed picks the same rows there and here.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.blocks import Block, Blocks
from fastml.solvers.kmeans_distances import Distances

CACHE_KEY = "kmeans++"
PIECE = 512  # rows whose potential is summed together; a draw then reads only one piece again


def random_rows(blocks: Blocks, count: int, rng: np.random.RandomState) -> Array:
    """Rows drawn in proportion to their weight, distinct as far as there are enough with any."""
    weights = blocks.collect(_weights, np.float64)
    chances = weights / weights.sum()
    distinct = min(count, int(np.count_nonzero(chances)))
    return np.resize(rng.choice(len(chances), distinct, replace=False, p=chances), count)


def kmeans_plusplus(blocks: Blocks, n_clusters: int, rng: np.random.RandomState) -> Array:
    """Each next row is the best of a few, drawn by their weighted squared distance to those before.

    A round is one pass, which both applies the row last chosen and weighs the new trials.
    """
    n_trials = 2 + int(math.log(n_clusters))
    starts, masses = np.concatenate(blocks.map(_pieces), axis=1)
    starts = starts.astype(np.int64)
    rows = _draw(blocks, _piece_weights, starts, masses, rng.random_sample(1))
    centres = np.empty((n_clusters, blocks.shape[1]))
    trials = rows[:]
    for count in range(n_clusters):
        points = blocks.take(np.array(trials))
        round_ = _Round(blocks, centres[:count], points)
        potentials = np.concatenate(blocks.map(round_.potentials))[:, 1 : 1 + len(trials)]
        best = potentials.sum(0).argmin()
        rows[count:], centres[count], masses = [trials[best]], points[best], potentials[:, best]
        # With no mass left every row is a centre already, and the last trials serve again.
        if count + 1 < n_clusters and masses.any():
            row_masses = partial(round_.masses, 1 + best)
            trials = _draw(blocks, row_masses, starts, masses, rng.random_sample(n_trials))
    blocks.map(_forget)
    return np.array(rows)


class _Round:
    """Measures the centre last chosen (at first, the one trial) in column 0, then the trials."""

    def __init__(self, blocks: Blocks, chosen: Array, trials: Array) -> None:
        self.chosen, self.measure = chosen, partial(Distances, blocks)
        self.distances = self.measure(
            np.concatenate([chosen[-1:] if len(chosen) else trials, trials])
        )

    def potentials(self, block: Block) -> Array:
        """For each piece and column, the weighted squared distances if its centre were chosen."""
        closest, distances = self._closest(block, self.chosen[:-1]), self.distances.to_all(block.X)
        potentials = np.empty((math.ceil(len(block) / PIECE), distances.shape[1]))
        kernels = self.distances.kernels
        kernels.trial_potentials(distances, block.weights, PIECE, closest, potentials)
        block.cache[CACHE_KEY] = max(len(self.chosen), 1), closest
        return potentials

    def masses(self, column: int, block: Block, piece: slice) -> Array:
        """The terms of one potential, row by row."""
        X = block.X.lines(piece) if isinstance(block.X, Compressed) else block.X[piece]
        closest = self._closest(block, self.chosen)[piece]
        closest = np.minimum(closest, self.distances.to_all(X)[:, column])
        return closest * block.weights[piece] if len(block.weights) else closest

    def _closest(self, block: Block, centres: Array) -> Array:
        """The squared distance to the closest of `centres`, which the cache usually has."""
        closest: Array
        # A row without weight counts as a centre, so that no distance of its own matters.
        applied, closest = block.cache.get(CACHE_KEY) or (0, np.where(_weights(block), np.inf, 0))
        for centre in centres[applied:]:
            np.minimum(closest, self.measure(centre[None]).to_all(block.X)[:, 0], out=closest)
        return closest


def _draw(
    blocks: Blocks,
    row_masses: Callable[[Block, slice], Array],
    starts: Array,
    masses: Array,
    uniforms: Array,
) -> list[int]:
    """A row for each uniform number, in proportion to its mass: first the piece, then the row."""
    totals = masses.cumsum()
    targets = uniforms * totals[-1]
    pieces = _locate(totals, targets)
    firsts, remainders = starts[pieces].tolist(), np.maximum(targets - (totals - masses)[pieces], 0)

    def task(block: Block) -> list[tuple[int, int]]:
        drawn = []
        for first in {first for first in firsts if block.rows.start <= first < block.rows.stop}:
            start = first - block.rows.start
            piece = slice(start, min(start + PIECE, len(block)))
            rows = _locate(row_masses(block, piece).cumsum(), remainders).tolist()
            drawn += [(i, first + rows[i]) for i in range(len(rows)) if firsts[i] == first]
        return drawn

    return [row for _, row in sorted(blocks.reduce(task, operator.add))]


def _locate(totals: Array, targets: Array) -> Array:
    """Where a running total passes each target: never at a step of zero, whatever the rounding."""
    places: Array = np.minimum(
        totals.searchsorted(targets, "right"), totals.searchsorted(totals[-1])
    )
    return places


def _piece_weights(block: Block, piece: slice) -> Array:
    return _weights(block)[piece]


def _pieces(block: Block) -> Array:
    """The first row and the weight of each piece."""
    starts = np.arange(0, len(block), PIECE)
    return np.stack([starts + block.rows.start, np.add.reduceat(_weights(block), starts)])


def _weights(block: Block) -> Array:
    return block.weights if len(block.weights) else np.ones(len(block))


def _forget(block: Block) -> None:
    block.cache.pop(CACHE_KEY, None)
