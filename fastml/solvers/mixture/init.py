"""The mixtures that EM starts from.

Without weights each start draws what scikit-learn's draws, so that a seed gives the same fit.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastml._backend import minor_step
from fastml._data.blocks import MIN_WORK, Block, Blocks
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.kmeans import Nearest, cluster_blocks, kmeans_plusplus, random_rows
from fastml.solvers.mixture.e_step import MIN_BLOCK_ROWS, TILE_VALUES, assigned_moments
from fastml.solvers.mixture.m_step import Maximiser
from fastml.solvers.mixture.model import Mixture, covariance_shape, diagonals, has_matrices

# scikit-learn's random starts draw for every row in one place. A Dask table of more rows than
# these draws otherwise, from the same distribution.
MAX_SHARED_ROWS = 1 << 21
KMEANS_ALLOWANCE = 16  # times a block's usual work, which k-means does in about 60 ms


def _from_kmeans(maximise: Maximiser, k: int, rng: np.random.RandomState) -> Mixture:
    """Each cluster of k-means becomes a component."""
    blocks = maximise.blocks
    # EM's blocks are long, and k-means takes each one in a single call.
    if (row_work := k * blocks.shape[1] // KMEANS_ALLOWANCE) > MIN_WORK // MIN_BLOCK_ROWS:
        blocks = blocks.recut(0, row_work)
    with minor_step():
        clusters = cluster_blocks(
            blocks, k, random_state=rng, labelled=False, moments=maximise.columns
        )
        centres = clusters.centres.astype(np.float64)
        nearest, components = Nearest(blocks, centres), np.arange(k)[:, None]

    def assignment(block: Block, pieces: list[slice]) -> Iterator[Array]:
        labels = nearest.labels(block)
        return (labels[rows] == components for rows in pieces)

    mixture, _ = maximise(partial(assigned_moments, blocks, assignment), centres)
    blocks.forget()
    return mixture


def _from_random_shares(maximise: Maximiser, k: int, rng: np.random.RandomState) -> Mixture:
    """Each row is shared among the components at random."""
    blocks, generator_at = maximise.blocks, _generators(maximise.blocks, k, rng)

    def assignment(block: Block, pieces: list[slice]) -> Iterator[Array]:
        generator = generator_at(block.rows.start)
        for rows in pieces:
            draws = generator.random_sample((rows.stop - rows.start, k))
            yield draws.T / draws.sum(1)

    origins = np.tile(maximise.columns.mean, (k, 1))
    return maximise(partial(assigned_moments, blocks, assignment), origins)[0]


def _generators(
    blocks: Blocks, k: int, rng: np.random.RandomState
) -> Callable[[int], np.random.RandomState]:
    """From a block's first row, a generator of its shares. So no rows x k matrix is kept."""
    if _is_vast(blocks):
        seed = rng.randint(2**31)
        return lambda row: np.random.RandomState([seed, *divmod(row, 2**32)])
    generators = {}
    for rows in blocks.map(lambda block: block.rows):
        generators[rows.start] = copy.deepcopy(rng)
        for piece in spans((rows.stop - rows.start) * k, TILE_VALUES):
            rng.random_sample(piece.stop - piece.start)
    return lambda row: copy.deepcopy(generators[row])


def _from_rows(
    choose: Callable[[Blocks, int, np.random.RandomState], Array],
    maximise: Maximiser,
    k: int,
    rng: np.random.RandomState,
) -> Mixture:
    """Equal, narrow components on chosen rows: the first E-step gives each its nearest rows."""
    blocks, kind, floor = maximise.blocks, maximise.kind, maximise.floor
    means = blocks.take(choose(blocks, k, rng))
    if maximise.is_automatic or not floor.by_column.any():  # they need a width in any case
        floor = maximise.trimmed_floor
    variances = np.sort(floor.at(means), 0)[(k - 1) // 2]  # not that of one far row
    variances = variances.mean(keepdims=True) if kind == "spherical" else variances
    covariances, factors = np.zeros((2, *covariance_shape(kind, *means.shape)))
    for array, values in (covariances, variances), (factors, 1 / np.sqrt(variances)):
        (diagonals(array) if has_matrices(kind) else array)[...] = values
    return Mixture(kind, np.full(k, 1 / k), means, covariances, factors)


def _any_rows(blocks: Blocks, k: int, rng: np.random.RandomState) -> Array:
    if blocks.is_weighted or _is_vast(blocks):
        return random_rows(blocks, k, rng)
    return rng.choice(blocks.shape[0], k, replace=False)


def _is_vast(blocks: Blocks) -> bool:
    return blocks.is_lazy and blocks.shape[0] > MAX_SHARED_ROWS


STARTS: dict[str, Callable[[Maximiser, int, np.random.RandomState], Mixture]] = {
    "kmeans": _from_kmeans,
    "k-means++": partial(_from_rows, kmeans_plusplus),
    "random": _from_random_shares,
    "random_from_data": partial(_from_rows, _any_rows),
}
