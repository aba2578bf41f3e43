"""k-means on a dense table so small that the bounds and the screen cost more than they save."""

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._typing import Array
from fastml.solvers.kmeans.result import KMeansResult

MAX_WORK = 1 << 20  # multiply-adds in a pass; about the fixed cost of a pass with bounds
PAIR_WORK = 32  # what a distance costs beyond its columns
MAX_ITERATIONS = 300  # in one kernel call, so that Ctrl-C is not kept waiting


def pass_work(blocks: Blocks, n_clusters: int) -> int:
    """Return the multiply-adds that the distances from all rows to all centres cost."""
    return n_clusters * (blocks.size + blocks.shape[0] * PAIR_WORK)


def is_small(blocks: Blocks, n_clusters: int) -> bool:
    return not (blocks.is_sparse or blocks.is_lazy) and pass_work(blocks, n_clusters) <= MAX_WORK


def lloyd_in_one_call(
    blocks: Blocks, start: Array, max_iter: int, shift_tol: float
) -> KMeansResult | None:
    """Make a whole run in one kernel call, or return None to leave it to the general route.

    That happens if the table has several blocks, a cluster becomes empty, or the run needs more
    than MAX_ITERATIONS.
    """

    def task(block: Block) -> KMeansResult | None:
        if len(block) < blocks.shape[0]:
            return None
        centres, labels = start.copy(), np.full(len(block), -1, np.int32)
        cluster_weights, offsets = np.empty(len(start)), np.empty_like(start)
        limit = min(max_iter, MAX_ITERATIONS)
        n_iter, converged, inertia = kernels.kmeans.small.iterate(
            block.X, block.weights, limit, shift_tol, centres, labels, cluster_weights, offsets
        )
        if n_iter < 0 or not (converged or limit == max_iter):
            return None
        centres = centres.astype(blocks.dtype)
        return KMeansResult(centres, labels, inertia, n_iter, converged, cluster_weights, offsets)

    return blocks.map(task)[0]
