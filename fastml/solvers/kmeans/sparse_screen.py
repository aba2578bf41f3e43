"""Finds the nearest centres of sparse rows without packing the centres.

Packing wide centres for exact distances can cost more than the rows do. So the rows are screened by
|x|^2 - 2 x.c + |c|^2, and only those that it leaves in doubt need exact distances.
"""

import math

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._linalg.sqdist import float64_bound
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import MAX_VALUE
from fastml.solvers.kmeans.sparse import TASK_VALUES

# Packed centres serve a whole vector of centres in each pass over the rows. Packing pays only with
# more than FEW_CENTRES, more than VALUES_PER_COLUMN stored values for each column, and fewer than
# MIN_WIDE_COLUMNS, so that the packed vectors fit the L2 cache.
FEW_CENTRES = 4
VALUES_PER_COLUMN = 4
MIN_WIDE_COLUMNS = 1 << 14
# Blocks are sized as for a few centres. A shorter block would use each cache line of a centre once.
VALUE_WORK, ROW_WORK, CALL_CENTRES = 4, 8, 8  # the work is for each centre of a call
MIN_SQUARE, MAX_SQUARE = 1e-290, 1e305  # sums beyond these may underflow or overflow
# For a squared distance D, |x|^2 + |c|^2 <= 3 (D + |c|^2). Two scores are compared, so they are in
# doubt within six rounding bounds of D + |c|^2. The rest is a margin.
DOUBTFUL_BOUNDS = 16

screen = kernels.kmeans.sparse_screen


def is_worth_screening(blocks: Blocks, n_clusters: int) -> bool:
    """Return whether screening sparse rows is quicker than packing the centres."""
    n, d = blocks.shape
    few_values = blocks.size + n <= VALUES_PER_COLUMN * d
    return n_clusters <= FEW_CENTRES or few_values or d >= MIN_WIDE_COLUMNS


def screened_labels(blocks: Blocks, centres: Array) -> Array:
    """Return each row's nearest centre, or -1 where rounding leaves it in doubt.

    All labels are -1 if the norm of any centre is huge or NaN.
    """
    k, d = centres.shape
    norms, groups = np.empty(k), spans(k, math.ceil(TASK_VALUES / d))
    run_tasks(lambda some: screen.squared_norms(centres[some], norms[some]), groups)
    if not norms.max() <= MAX_VALUE**2:
        return np.full(blocks.shape[0], -1, np.int32)

    error, max_norm = DOUBTFUL_BOUNDS * float64_bound(d), norms.max()

    def task(block: Block) -> Array:
        labels, two_nearest = np.zeros(len(block), np.int32), np.full((2, len(block)), MAX_SQUARE)
        for some in spans(k, CALL_CENTRES):
            checkpoint()
            screen.update_two_nearest(
                block.X, centres[some], norms[some], some.start, labels, two_nearest
            )
        nearest, second = two_nearest
        return np.where(
            second - nearest > error * (abs(second) + max_norm) + MIN_SQUARE, labels, -1
        )

    at_once = min(max(k, FEW_CENTRES), CALL_CENTRES)
    return blocks.reblock(at_once * VALUE_WORK, at_once * ROW_WORK).collect(task, np.int32)
