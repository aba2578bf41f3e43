"""Draws starting centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), or at random.

The potential of a set of centres is the weighted sum of squared distances from the rows to the
closest of them. A row's mass is its term in that sum, or its weight in a draw by weight alone.

Both methods use the generator as scikit-learn does, so that a seed picks the same rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances

CACHE_KEY = "kmeans++"
# The potential is summed for each chunk of rows, so that a draw reads only one chunk again.
MAX_CHUNK_ROWS, MIN_CHUNKS = 64, 256
VALUE_WORK, SPARSE_WORK, ROW_WORK = 1, 3, 8  # multiply-adds for each trial in a round
MIN_TRIALS = 16  # fewer trials cost about as much, since reading the rows dominates
TRIAL_BYTES = 24  # for each value of a trial, with its packed copies
REBUILD_CENTRES = 8  # centres that a block without its cache measures at a time


def random_rows(blocks: Blocks, count: int, rng: np.random.RandomState) -> Array:
    """Draw row indices in proportion to the rows' weights, without replacement.

    If fewer than `count` rows have positive weight, those rows are repeated.
    """
    rows: list[int] = []
    starts, masses, n_left = _block_weights(blocks, rows)
    distinct = min(count, n_left)
    while True:
        uniforms = rng.random_sample(distinct - len(rows))
        drawn = _draw(blocks, partial(_by_weight, rows), starts, masses, uniforms)
        rows = rows + list(dict.fromkeys(drawn))
        if len(rows) == distinct:
            return np.resize(rows, count)
        _, masses, _ = _block_weights(blocks, rows)


def kmeans_plusplus(
    blocks: Blocks, n_clusters: int, rng: np.random.RandomState, n_trials: int | None = None
) -> Array:
    """Return the indices of the rows that greedy k-means++ chooses as centres.

    Each round draws `n_trials` rows in proportion to their weighted squared distance to the closest
    centre so far, and keeps the one that gives the lowest potential. A round is one pass, which
    both applies the centre last chosen and computes the potentials of the new trials.
    """
    n_trials = n_trials or 2 + int(math.log(n_clusters))
    size = n_trials * (TRIAL_BYTES * blocks.shape[1] + 8 * MIN_CHUNKS)  # with the potentials
    _checks.check_memory(f"{n_trials:,} trials of a centre", size)
    lanes, value_work = max(n_trials, MIN_TRIALS), SPARSE_WORK if blocks.is_sparse else VALUE_WORK
    blocks = blocks.reblock(lanes * value_work, lanes * ROW_WORK)
    starts, masses, _ = _block_weights(blocks, [])
    rows = _draw(blocks, partial(_by_weight, []), starts, masses, rng.random_sample(1))
    centres = np.empty((n_clusters, blocks.shape[1]))
    trials = rows[:]
    for count in range(n_clusters):
        points = blocks.take(np.array(trials))
        round_ = _SeedingRound(blocks, centres[:count], points)
        potentials = np.array(blocks.map(round_.potentials))
        best = potentials.sum(0).argmin()
        rows[count:], centres[count], masses = [trials[best]], points[best], potentials[:, best]
        # With no mass left every row is a centre already, and the last trials serve again.
        if count + 1 < n_clusters and masses.any():
            locate = partial(round_.locate, 1 + best)
            trials = _draw(blocks, locate, starts, masses, rng.random_sample(n_trials))
    return np.array(rows)


class _SeedingState(NamedTuple):
    """The distances and potentials that a block caches from one round."""

    n_chosen: int  # the number of centres chosen before that round
    closest: Array  # each row's squared distance to the closest of them
    potentials: Array  # for each chunk of rows and each column of the round


class _SeedingRound:
    """One round of k-means++.

    Column 0 of its distances is the centre last chosen, and the other columns are the trials. In
    the first round, column 0 repeats the only trial.
    """

    def __init__(self, blocks: Blocks, chosen: Array, trials: Array) -> None:
        self.chosen, self.distances_to, self.n_trials = (
            chosen,
            partial(Distances, blocks),
            len(trials),
        )
        self.chunk = min(math.ceil(blocks.shape[0] / MIN_CHUNKS), MAX_CHUNK_ROWS)
        self.distances = self.distances_to(
            np.concatenate([chosen[-1:] if len(chosen) else trials, trials])
        )

    def potentials(self, block: Block) -> Array:
        """Return, for each trial, the block's potential if that trial were chosen."""
        totals: Array = self._state(block).potentials.sum(0)
        return totals[1 : 1 + self.n_trials]

    def locate(self, column: int, block: Block, targets: Array) -> Array:
        """Return the rows at which the running sum of one column's potential passes `targets`."""
        _, closest, potentials = self._state(block)
        chunks, remainders = _split(potentials[:, column], targets)
        # A short chunk repeats its last row, beyond the total that any target reaches.
        rows = np.minimum(chunks[:, None] * self.chunk + np.arange(self.chunk), len(block) - 1)
        distances = self.distances.to_one(block.X, rows.ravel().astype(np.int32), column)
        masses = np.minimum(closest[rows], distances.reshape(rows.shape))
        totals = (masses * block.weights[rows] if len(block.weights) else masses).cumsum(1)
        short = (totals <= remainders[:, None]) & (totals < totals[:, -1:])  # as in `_locate`
        return np.asarray(rows[np.arange(len(rows)), short.sum(1)])

    def _state(self, block: Block) -> _SeedingState:
        """Return the block's state for this round, catching up on centres that it has missed."""
        kept: _SeedingState | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.n_chosen == len(self.chosen):
            return kept
        # A row without weight counts as a centre, so that no distance of its own matters.
        closest = np.where(_weights(block), np.inf, 0) if kept is None else kept.closest
        missed = self.chosen[0 if kept is None else max(kept.n_chosen, 1) : -1]
        for some in spans(len(missed), REBUILD_CENTRES):
            checkpoint()
            distances = self.distances_to(missed[some]).to_all(block.X)[:, : some.stop - some.start]
            np.minimum(closest, distances.min(1), out=closest)
        distances = self.distances.to_all(block.X)
        potentials = np.empty((math.ceil(len(block) / self.chunk), distances.shape[1]))
        kernels.kmeans.distances.trial_potentials(
            distances, block.weights, self.chunk, closest, potentials
        )
        block.cache[CACHE_KEY] = state = _SeedingState(len(self.chosen), closest, potentials)
        return state


def _draw(
    blocks: Blocks,
    locate: Callable[[Block, Array], Array],
    starts: Array,
    masses: Array,
    uniforms: Array,
) -> list[int]:
    """Draw a row for each uniform number, in proportion to its mass: first a block, then a row."""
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
    """Return the parts in which the cumulative mass passes the targets, and the remainders."""
    totals = masses.cumsum()
    parts = _locate(totals, targets)
    return parts, np.maximum(targets - (totals - masses)[parts], 0)


def _locate(totals: Array, targets: Array) -> Array:
    """Return where a cumulative sum passes each target. Rounding never selects a zero term."""
    indices: Array = np.minimum(
        totals.searchsorted(targets, "right"), totals.searchsorted(totals[-1])
    )
    return indices


def _block_weights(blocks: Blocks, drawn: list[int]) -> tuple[Array, Array, int]:
    """Return each block's first row and total weight, and the number of rows of positive weight.

    The rows in `drawn` count as having no weight.
    """

    def task(block: Block) -> tuple[int, float, int]:
        weights = _weights_without(drawn, block)
        return block.rows.start, float(weights.sum()), int(np.count_nonzero(weights))

    starts, masses, counts = zip(*blocks.map(task), strict=True)
    return np.array(starts), np.array(masses), sum(counts)


def _by_weight(drawn: list[int], block: Block, targets: Array) -> Array:
    return _locate(_weights_without(drawn, block).cumsum(), targets)


def _weights_without(drawn: list[int], block: Block) -> Array:
    weights, (start, stop) = _weights(block), (block.rows.start, block.rows.stop)
    if local := [row - start for row in drawn if start <= row < stop]:
        weights = weights.copy()
        weights[local] = 0
    return weights


def _weights(block: Block) -> Array:
    return block.weights if len(block.weights) else np.ones(len(block))
