"""Starting centres: rows drawn by greedy k-means++ (Arthur and Vassilvitskii 2007), or at random.

Both use the generator as scikit-learn does, so that a seed picks the same rows there and here.
"""

import math
import operator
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
    rows = _draw(blocks, None, starts, masses, rng.random_sample(1)).tolist()
    centres = np.empty((n_clusters, blocks.shape[1]))
    centres[0] = blocks.take(np.array(rows))
    try:
        if n_clusters > 1:
            masses = _Round(blocks, centres[:1], centres[:0]).potentials(blocks)[:, 0]
        for count in range(1, n_clusters):
            chosen = centres[:count]
            if masses.any():
                last = _Round(blocks, chosen, centres[:0])
                trials = _draw(blocks, last, starts, masses, rng.random_sample(n_trials))
            else:  # every row is a centre already
                trials = np.array(rows[:1])
            points = blocks.take(trials)
            potentials = _Round(blocks, chosen, points).potentials(blocks)[:, 1 : 1 + len(trials)]
            best = potentials.sum(0).argmin()
            rows.append(trials[best])
            centres[count], masses = points[best], potentials[:, best]
    finally:
        blocks.map(_forget)
    return np.array(rows)


class _Round:
    """Distances to the centre last chosen and to some trials, beside those to earlier centres."""

    def __init__(self, blocks: Blocks, chosen: Array, trials: Array) -> None:
        self.earlier = chosen[:-1]
        self.distances = Distances(blocks, np.concatenate([chosen[-1:], trials]))
        self.measure = partial(Distances, blocks)

    def potentials(self, blocks: Blocks) -> Array:
        """For each piece, and each of the last centre and the trials."""
        return np.concatenate(blocks.map(self._block_potentials))

    def masses(self, block: Block, piece: slice) -> Array:
        """Each row's weighted squared distance to the closest chosen centre."""
        X = block.X.lines(piece) if isinstance(block.X, Compressed) else block.X[piece]
        closest = np.minimum(self._closest(block)[piece], self.distances.to_all(X)[:, 0])
        return closest * block.weights[piece] if len(block.weights) else closest

    def _block_potentials(self, block: Block) -> Array:
        closest, distances = self._closest(block), self.distances.to_all(block.X)
        potentials = np.empty((math.ceil(len(block) / PIECE), distances.shape[1]))
        kernels = self.distances.kernels
        kernels.trial_potentials(distances, block.weights, PIECE, closest, potentials)
        block.cache[CACHE_KEY] = len(self.earlier) + 1, closest
        return potentials

    def _closest(self, block: Block) -> Array:
        """To the earlier centres, and perhaps the last."""
        closest: Array
        applied, closest = block.cache.get(CACHE_KEY) or (0, np.full(len(block), np.inf))
        for centre in self.earlier[applied:]:
            np.minimum(closest, self.measure(centre[None]).to_all(block.X)[:, 0], out=closest)
        return closest


def _draw(
    blocks: Blocks, last: _Round | None, starts: Array, masses: Array, uniforms: Array
) -> Array:
    """Rows in proportion to their mass, which without a round is their weight."""
    pieces, remainders = _locate(masses, uniforms * masses.sum())
    firsts = starts[pieces].tolist()

    def task(block: Block) -> list[tuple[int, int]]:
        drawn = []
        for first in {first for first in firsts if block.rows.start <= first < block.rows.stop}:
            start = first - block.rows.start
            piece = slice(start, min(start + PIECE, len(block)))
            row_masses = last.masses(block, piece) if last else _weights(block)[piece]
            rows = first + _locate(row_masses, remainders)[0]
            drawn += [(draw, rows[draw]) for draw, each in enumerate(firsts) if each == first]
        return drawn

    return np.array([row for _, row in sorted(blocks.reduce(task, operator.add))])


def _locate(masses: Array, targets: Array) -> tuple[Array, Array]:
    """Where the running total passes each target, never at a mass of zero, and what is left."""
    totals = masses.cumsum()
    places = np.minimum(totals.searchsorted(targets, "right"), totals.searchsorted(totals[-1]))
    return places, np.maximum(targets - (totals[places] - masses[places]), 0)


def _pieces(block: Block) -> Array:
    """The first row and the weight of each piece."""
    starts = np.arange(0, len(block), PIECE)
    return np.stack([starts + block.rows.start, np.add.reduceat(_weights(block), starts)])


def _weights(block: Block) -> Array:
    return block.weights if len(block.weights) else np.ones(len(block))


def _forget(block: Block) -> None:
    block.cache.pop(CACHE_KEY, None)
