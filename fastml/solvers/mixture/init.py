"""The mixtures that EM starts from.

Without weights, each start draws the same random numbers as scikit-learn's, so that a seed gives
the same fit. A start is made in two stages. The first draws from the generator, so the starts take
it in turn. It returns the second, which may run beside those of other starts.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from fastml._data.blocks import MIN_WORK, Block, Blocks
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.kmeans import CentreAssigner, cluster_blocks, kmeans_plusplus, random_rows
from fastml.solvers.mixture.m_step import MStep
from fastml.solvers.mixture.model import Mixture, covariance_shape, diagonals, has_matrices
from fastml.solvers.mixture.passes import MIN_BLOCK_ROWS, TILE_VALUES, assigned_moments

# scikit-learn's random starts draw numbers for all rows from one generator. A Dask table with more
# rows than this draws different numbers from the same distribution.
MAX_SINGLE_GENERATOR_ROWS = 1 << 21
KMEANS_WORK_FACTOR = 16  # times a block's usual work, which k-means does in about 60 ms

Start: TypeAlias = Callable[[], Mixture]


def _from_kmeans(m_step: MStep, k: int, rng: np.random.RandomState) -> Start:
    """Start with one component for each cluster of k-means."""
    # A pass of k-means is cheaper than one of EM, but takes each block in a single call.
    d = m_step.blocks.shape[1]
    row_work = min(d * max(k // 4, 8), MIN_WORK // MIN_BLOCK_ROWS)
    blocks = m_step.blocks.reblock(0, max(row_work, k * d // KMEANS_WORK_FACTOR))
    return partial(_from_clusters, m_step, blocks, blocks.take(kmeans_plusplus(blocks, k, rng)))


def _from_clusters(m_step: MStep, blocks: Blocks, seeds: Array) -> Mixture:
    """Run k-means from `seeds`, and take an M-step. No other start may use the blocks' caches."""
    k = len(seeds)
    clusters = cluster_blocks(blocks, k, init=seeds, labelled=False, moments=m_step.columns)
    centres = clusters.centres.astype(np.float64)
    assigner, components = CentreAssigner(blocks, centres), np.arange(k)[:, None]

    def assignment(block: Block, chunks: list[slice]) -> Iterator[Array]:
        labels = assigner.labels(block)
        return (labels[rows] == components for rows in chunks)

    mixture, _ = m_step(partial(assigned_moments, blocks, assignment), centres)
    blocks.clear_caches()
    return mixture


def _from_random_responsibilities(m_step: MStep, k: int, rng: np.random.RandomState) -> Start:
    """Start with an M-step from random responsibilities."""
    blocks, generator_at = m_step.blocks, _generators(m_step.blocks, k, rng)

    def assignment(block: Block, chunks: list[slice]) -> Iterator[Array]:
        generator = generator_at(block.rows.start)
        for rows in chunks:
            draws = generator.random_sample((rows.stop - rows.start, k))
            yield draws.T / draws.sum(1)

    origins = np.tile(m_step.columns.mean, (k, 1))
    return lambda: m_step(partial(assigned_moments, blocks, assignment), origins)[0]


def _generators(
    blocks: Blocks, k: int, rng: np.random.RandomState
) -> Callable[[int], np.random.RandomState]:
    """Return a function that maps a block's first row to the generator of its responsibilities.

    Each block redraws its numbers when it needs them, so no rows x k matrix is kept.
    """
    if _draws_by_block(blocks):
        seed = rng.randint(2**31)
        return lambda row: np.random.RandomState([seed, *divmod(row, 2**32)])
    generators = {}
    for rows in blocks.map(lambda block: block.rows):
        generators[rows.start] = copy.deepcopy(rng)
        for chunk in spans((rows.stop - rows.start) * k, TILE_VALUES):
            rng.random_sample(chunk.stop - chunk.start)
    return lambda row: copy.deepcopy(generators[row])


def _from_rows(
    choose: Callable[[Blocks, int, np.random.RandomState], Array],
    m_step: MStep,
    k: int,
    rng: np.random.RandomState,
) -> Start:
    """Start with equal, narrow components on chosen rows.

    The first E-step then gives each component the rows that are nearest to it.
    """
    return partial(_at_rows, m_step, m_step.blocks.take(choose(m_step.blocks, k, rng)))


def _at_rows(m_step: MStep, means: Array) -> Mixture:
    kind, floor, k = m_step.kind, m_step.floor, len(means)
    if not floor.by_column.any():  # the variances must be positive
        floor = m_step.automatic_floor()
    variances = np.quantile(floor.at(means), 0.5, 0, method="lower")  # it ignores one far row
    variances = variances.mean(keepdims=True) if kind == "spherical" else variances
    covariances, factors = np.zeros((2, *covariance_shape(kind, *means.shape)))
    for array, values in (covariances, variances), (factors, 1 / np.sqrt(variances)):
        (diagonals(array) if has_matrices(kind) else array)[...] = values
    return Mixture(kind, np.full(k, 1 / k), means, covariances, factors)


def _random_indices(blocks: Blocks, k: int, rng: np.random.RandomState) -> Array:
    if blocks.is_weighted or _draws_by_block(blocks):
        return random_rows(blocks, k, rng)
    return rng.choice(blocks.shape[0], k, replace=False)


def _draws_by_block(blocks: Blocks) -> bool:
    return blocks.is_lazy and blocks.shape[0] > MAX_SINGLE_GENERATOR_ROWS


STARTS: dict[str, Callable[[MStep, int, np.random.RandomState], Start]] = {
    "kmeans": _from_kmeans,
    "k-means++": partial(_from_rows, kmeans_plusplus),
    "random": _from_random_responsibilities,
    "random_from_data": partial(_from_rows, _random_indices),
}
