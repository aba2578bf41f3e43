"""Starting centres: rows drawn by greedy k-means++ (Arthur and Vassilvitskii 2007), or at random.

Both use the generator as scikit-learn does, so that a seed picks the same rows there and here.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._data.blocks import Block, Blocks
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances

CACHE_KEY = "kmeans++"
# The potential of a piece of rows is summed together, and a draw then reads only that piece again.
PIECE, MIN_PIECES = 64, 256
VALUE_WORK, SPARSE_WORK, ROW_WORK = 1, 3, 8  # of each trial in a round
MIN_TRIALS = 16  # fewer cost about as much: a vector or two, and reading the rows
TRIAL_BYTES = 24  # for each value of a trial, with its layouts
CATCH_UP = 8  # centres that a block without its cache measures at a time


def random_rows(blocks: Blocks, count: int, rng: np.random.RandomState) -> Array:
    """Rows drawn in proportion to their weight, distinct as far as there are enough with any."""
    rows: list[int] = []
    starts, masses, n_left = _survey(blocks, rows)
    distinct = min(count, n_left)
    while True:
        uniforms = rng.random_sample(distinct - len(rows))
        drawn = _draw(blocks, partial(_by_weight, rows), starts, masses, uniforms)
        rows = rows + list(dict.fromkeys(drawn))
        if len(rows) == distinct:
            return np.resize(rows, count)
        _, masses, _ = _survey(blocks, rows)


def kmeans_plusplus(
    blocks: Blocks, n_clusters: int, rng: np.random.RandomState, n_trials: int | None = None
) -> Array:
    """Each next row is the best of a few, drawn by their weighted squared distance to those before.

    A round is one pass, which both applies the row last chosen and weighs the new trials.
    """
    n_trials = n_trials or 2 + int(math.log(n_clusters))
    size = n_trials * (TRIAL_BYTES * blocks.shape[1] + 8 * MIN_PIECES)  # and its potentials
    _checks.affordable(f"{n_trials:,} trials of a centre", size)
    lanes, value_work = max(n_trials, MIN_TRIALS), SPARSE_WORK if blocks.is_sparse else VALUE_WORK
    blocks = blocks.recut(lanes * value_work, lanes * ROW_WORK)
    starts, masses, _ = _survey(blocks, [])
    rows = _draw(blocks, partial(_by_weight, []), starts, masses, rng.random_sample(1))
    centres = np.empty((n_clusters, blocks.shape[1]))
    trials = rows[:]
    for count in range(n_clusters):
        points = blocks.take(np.array(trials))
        round_ = _Round(blocks, centres[:count], points)
        potentials = np.array(blocks.map(round_.potentials))
        best = potentials.sum(0).argmin()
        rows[count:], centres[count], masses = [trials[best]], points[best], potentials[:, best]
        # With no mass left every row is a centre already, and the last trials serve again.
        if count + 1 < n_clusters and masses.any():
            locate = partial(round_.locate, 1 + best)
            trials = _draw(blocks, locate, starts, masses, rng.random_sample(n_trials))
    return np.array(rows)


class _Progress(NamedTuple):
    """What a block keeps from a round."""

    n_chosen: int  # before that round
    closest: Array  # each row's squared distance to the closest of them
    potentials: Array  # for each piece and column of the round


class _Round:
    """Measures the centre last chosen (at first, the one trial) in column 0, then the trials."""

    def __init__(self, blocks: Blocks, chosen: Array, trials: Array) -> None:
        self.chosen, self.measure, self.n_trials = chosen, partial(Distances, blocks), len(trials)
        self.piece = min(math.ceil(blocks.shape[0] / MIN_PIECES), PIECE)
        self.distances = self.measure(
            np.concatenate([chosen[-1:] if len(chosen) else trials, trials])
        )

    def potentials(self, block: Block) -> Array:
        """For each trial, the block's weighted squared distances if it were chosen."""
        totals: Array = self._take_part(block).potentials.sum(0)
        return totals[1 : 1 + self.n_trials]

    def locate(self, column: int, block: Block, targets: Array) -> Array:
        """The rows at which the terms of one potential add up to the targets."""
        _, closest, potentials = self._take_part(block)
        pieces, remainders = _split(potentials[:, column], targets)
        # A short piece repeats its last row, past the total that any target reaches.
        rows = np.minimum(pieces[:, None] * self.piece + np.arange(self.piece), len(block) - 1)
        distances = self.distances.to_one(block.X, rows.ravel().astype(np.int32), column)
        masses = np.minimum(closest[rows], distances.reshape(rows.shape))
        totals = (masses * block.weights[rows] if len(block.weights) else masses).cumsum(1)
        short = (totals <= remainders[:, None]) & (totals < totals[:, -1:])  # as in `_locate`
        return np.asarray(rows[np.arange(len(rows)), short.sum(1)])

    def _take_part(self, block: Block) -> _Progress:
        kept: _Progress | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.n_chosen == len(self.chosen):
            return kept
        # A row without weight counts as a centre, so that no distance of its own matters.
        closest = np.where(_weights(block), np.inf, 0) if kept is None else kept.closest
        missed = self.chosen[0 if kept is None else max(kept.n_chosen, 1) : -1]
        for some in spans(len(missed), CATCH_UP):
            checkpoint()
            distances = self.measure(missed[some]).to_all(block.X)[:, : some.stop - some.start]
            np.minimum(closest, distances.min(1), out=closest)
        distances = self.distances.to_all(block.X)
        potentials = np.empty((math.ceil(len(block) / self.piece), distances.shape[1]))
        kernels = self.distances.kernels
        kernels.trial_potentials(distances, block.weights, self.piece, closest, potentials)
        block.cache[CACHE_KEY] = progress = _Progress(len(self.chosen), closest, potentials)
        return progress


def _draw(
    blocks: Blocks,
    locate: Callable[[Block, Array], Array],
    starts: Array,
    masses: Array,
    uniforms: Array,
) -> list[int]:
    """A row for each uniform number, in proportion to its mass: first the block, then the row."""
    numbers, remainders = _split(masses, uniforms * masses.sum())
    firsts = starts[numbers]

    def task(block: Block) -> tuple[Array, Array]:
        here = firsts == block.rows.start
        return here, locate(block, remainders[here])

    rows = firsts.copy()
    for here, found in blocks.at(firsts.tolist(), task):
        rows[here] += found
    return list(rows.tolist())


def _split(masses: Array, targets: Array) -> tuple[Array, Array]:
    """The parts in which the running total passes the targets, and how far into them it does."""
    totals = masses.cumsum()
    parts = _locate(totals, targets)
    return parts, np.maximum(targets - (totals - masses)[parts], 0)


def _locate(totals: Array, targets: Array) -> Array:
    """Where a running total passes each target: never at a step of zero, whatever the rounding."""
    places: Array = np.minimum(
        totals.searchsorted(targets, "right"), totals.searchsorted(totals[-1])
    )
    return places


def _survey(blocks: Blocks, drawn: list[int]) -> tuple[Array, Array, int]:
    """Each block's first row and weight, and how many rows have any, without those drawn."""

    def task(block: Block) -> tuple[int, float, int]:
        weights = _weights_without(drawn, block)
        return block.rows.start, float(weights.sum()), int(np.count_nonzero(weights))

    starts, masses, counts = zip(*blocks.map(task), strict=True)
    return np.array(starts), np.array(masses), sum(counts)


def _by_weight(drawn: list[int], block: Block, targets: Array) -> Array:
    return _locate(_weights_without(drawn, block).cumsum(), targets)


def _weights_without(drawn: list[int], block: Block) -> Array:
    weights, (start, stop) = _weights(block), (block.rows.start, block.rows.stop)
    if inside := [row - start for row in drawn if start <= row < stop]:
        weights = weights.copy()
        weights[inside] = 0
    return weights


def _weights(block: Block) -> Array:
    return block.weights if len(block.weights) else np.ones(len(block))
