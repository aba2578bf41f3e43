"""k-means on a dense table so small that laying out a screen would cost more than it saves."""

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.result import KMeansResult

MAX_WORK = 1 << 20  # multiply-adds in a pass: about the fixed cost of one with bounds
PAIR_WORK = 32  # what a distance costs beyond its columns
MAX_ITERATIONS = 300  # in one call, for Ctrl-C's sake


def is_small(blocks: Blocks, n_clusters: int) -> bool:
    n, d = blocks.shape
    return not (blocks.is_sparse or blocks.is_lazy) and n * n_clusters * (d + PAIR_WORK) <= MAX_WORK


def lloyd_at_once(
    blocks: Blocks, start: Array, max_iter: int, least_shift: float
) -> KMeansResult | None:
    """A whole run in one kernel call. None leaves it to the general solver: a cluster ran empty."""

    def task(block: Block) -> KMeansResult | None:
        if len(block) < blocks.shape[0]:
            return None
        centres, labels = start.copy(), np.full(len(block), -1, np.int32)
        masses, offsets = np.empty(len(start)), np.empty_like(start)
        limit = min(max_iter, MAX_ITERATIONS)
        n_iter, converged, inertia = kernels_for("kmeans.small", blocks.size).iterate(
            block.X, block.weights, limit, least_shift, centres, labels, masses, offsets
        )
        if n_iter < 0 or not (converged or limit == max_iter):
            return None
        centres = centres.astype(blocks.dtype)
        return KMeansResult(centres, labels, inertia, n_iter, converged, masses, offsets)

    return blocks.map(task)[0]
