"""Draws starting centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), or at random.

The potential of a set of centres is the weighted sum of squared distances from the rows to the
closest of them. A row's mass is its term in that sum, or its weight in a draw by weight alone.

Both methods use the generator as scikit-learn does, so that a seed picks the same rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._runtime.pool import checkpoint
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances

CACHE_KEY = "kmeans++"
# The potential is summed for each chunk of rows, so that a draw reads only one chunk again.
MIN_CHUNK_ROWS, MAX_CHUNK_ROWS, CHUNK_VALUES, MIN_CHUNKS = 16, 64, 4096, 256
VALUE_WORK, SPARSE_WORK, ROW_WORK = 1, 3, 8  # multiply-adds for each trial in a round
MIN_TRIALS = 16  # fewer trials cost about as much, since reading the rows dominates
MAX_SHORT_ROUND_WORK = 1 << 29  # such a round takes about 10 ms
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
    """Return the indices of the rows that greedy k-means++ chooses as centres."""
    return choose_greedily(blocks, trial_uniforms(blocks, n_clusters, rng, n_trials))


def trial_uniforms(
    blocks: Blocks, n_clusters: int, rng: np.random.RandomState, n_trials: int | None = None
) -> list[Array]:
    """Return the random numbers of k-means++: for each round, one for each trial."""
    n_trials = n_trials or 2 + int(math.log(n_clusters))
    size = n_trials * (TRIAL_BYTES * blocks.shape[1] + 8 * (MIN_CHUNKS + n_clusters))
    _checks.check_memory(f"{n_trials:,} trials of a centre", size)
    return [rng.random_sample(1), *rng.random_sample((n_clusters - 1, n_trials))]


def choose_greedily(blocks: Blocks, uniforms: list[Array]) -> Array:
    """Return the indices of the rows that greedy k-means++ chooses with these `trial_uniforms`.

    Each round draws rows in proportion to their weighted squared distance to the closest centre so
    far, and keeps the one that gives the lowest potential. A round is one pass, which both applies
    the centre last chosen and computes the potentials of the new trials.
    """
    lanes = max(len(uniforms[-1]), MIN_TRIALS)
    value_work = SPARSE_WORK if blocks.is_sparse else VALUE_WORK
    blocks = blocks.reblock(lanes * value_work, lanes * ROW_WORK)
    if lanes * (value_work * blocks.size + ROW_WORK * blocks.shape[0]) <= MAX_SHORT_ROUND_WORK:
        blocks = blocks.for_short_passes()
    starts, masses, _ = _block_weights(blocks, [])
    trials = _draw(blocks, partial(_by_weight, []), starts, masses, uniforms[0])
    rows, centres = np.empty(len(uniforms), np.int64), np.empty((len(uniforms), blocks.shape[1]))
    for count in range(len(rows)):
        points = blocks.take(np.array(trials))
        round_ = _SeedingRound(blocks, centres[:count], points)
        potentials = np.array(blocks.map(round_.potentials))[:, 1 : 1 + len(trials)]
        best = potentials.sum(0).argmin()
        rows[count], centres[count], masses = trials[best], points[best], potentials[:, best]
        # With no mass left every row is a centre already, and the last trials serve again.
        if count + 1 < len(rows) and masses.any():
            locate = partial(round_.locate, 1 + best)
            trials = _draw(blocks, locate, starts, masses, uniforms[count + 1])
    return rows


class _SeedingState(NamedTuple):
    """The distances and potentials that a block caches from one round."""

    n_chosen: int  # the number of centres chosen before that round
    closest: Array  # each row's squared distance to the closest of them
    potentials: Array  # for each chunk of rows and then for all, and for each point of the round


class _SeedingRound:
    """One round of k-means++.

    Its point 0 is the centre last chosen, and the other points are the trials. In the first round,
    point 0 repeats the only trial.
    """

    def __init__(self, blocks: Blocks, chosen: Array, trials: Array) -> None:
        self.blocks, self.chosen, n = blocks, chosen, blocks.shape[0]
        points = np.concatenate([chosen[-1:] if len(chosen) else trials, trials])
        self.distances = Distances(blocks, points)
        rows = min(max(CHUNK_VALUES * n // (blocks.size + 1), MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)
        self.chunk = min(math.ceil(n / MIN_CHUNKS), rows)

    def potentials(self, block: Block) -> Array:
        """Return, for each point, the block's potential if that point were added."""
        totals: Array = self._state(block).potentials[-1]
        return totals

    def locate(self, point: int, block: Block, targets: list[float]) -> list[int]:
        """Return the rows at which the running sum of one point's potential passes `targets`."""
        state, locate, found = self._state(block), kernels.kmeans.seeding.locate, []
        for target in targets:
            chunk, remainder = locate(state.potentials[:-1, point].copy(), target)
            rows = slice(chunk * self.chunk, min((chunk + 1) * self.chunk, len(block)))
            masses = np.minimum(state.closest[rows], self.distances.to_one(block.X, rows, point))
            if len(block.weights):
                masses *= block.weights[rows]
            found.append(rows.start + locate(masses, remainder)[0])
        return found

    def _state(self, block: Block) -> _SeedingState:
        """Return the block's state for this round, catching up on centres that it has missed."""
        kept: _SeedingState | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.n_chosen == len(self.chosen):
            return kept
        # A row without weight counts as a centre, so that no distance of its own matters.
        closest = np.where(_weights(block), np.inf, 0) if kept is None else kept.closest
        for first in range(kept.n_chosen if kept else 0, len(self.chosen) - 1, REBUILD_CENTRES):
            checkpoint()
            missed = self.chosen[:-1][first : first + REBUILD_CENTRES]
            distances = Distances(self.blocks, missed).to_all(block.X)[:, : len(missed)]
            np.minimum(closest, distances.min(1), out=closest)
        state = _SeedingState(len(self.chosen), closest, self._potentials(block, closest))
        block.cache[CACHE_KEY] = state
        return state

    def _potentials(self, block: Block, closest: Array) -> Array:
        """Lower `closest` by point 0, and return the potentials of a `_SeedingState`."""
        X, weights, chunk, seeding = block.X, block.weights, self.chunk, kernels.kmeans.seeding
        n_sums = -(-len(closest) // chunk) + 1
        if self.blocks.is_sparse:
            distances = self.distances.to_all(X)
            potentials = np.empty((n_sums, distances.shape[1]))
            seeding.potentials_from_distances(distances, weights, chunk, closest, potentials)
        else:
            panels = self.distances.panels
            potentials = np.empty((n_sums, len(panels) * panels.shape[2]))
            seeding.dense_potentials(X, weights, panels, chunk, closest, potentials)
        return potentials


def _draw(
    blocks: Blocks,
    locate: Callable[[Block, list[float]], list[int]],
    starts: Array,
    masses: Array,
    uniforms: Array,
) -> list[int]:
    """Draw a row for each uniform number, in proportion to its mass: first a block, then a row."""
    totals = masses.cumsum()
    targets = uniforms * totals[-1]
    numbers = _locate(totals, targets)
    remainders = np.maximum(targets - (totals - masses)[numbers], 0).tolist()
    firsts, draws_in = starts[numbers].tolist(), defaultdict(list)
    for draw, first in enumerate(firsts):
        draws_in[first].append(draw)

    def task(block: Block) -> tuple[list[int], list[int]]:
        draws = draws_in[block.rows.start]
        return draws, locate(block, [remainders[draw] for draw in draws])

    rows: list[int] = firsts.copy()
    for draws, found in blocks.at(firsts, task):
        for draw, row in zip(draws, found, strict=True):
            rows[draw] += row
    return rows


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


def _by_weight(drawn: list[int], block: Block, targets: list[float]) -> list[int]:
    return list(_locate(_weights_without(drawn, block).cumsum(), np.array(targets)).tolist())


def _weights_without(drawn: list[int], block: Block) -> Array:
    weights, (start, stop) = _weights(block), (block.rows.start, block.rows.stop)
    if local := [row - start for row in drawn if start <= row < stop]:
        weights = weights.copy()
        weights[local] = 0
    return weights


def _weights(block: Block) -> Array:
    return block.weights if len(block.weights) else np.ones(len(block))
