"""The nearest centres of sparse rows, from the centres as they lie.

Laying out wide centres for exact distances can cost more than the rows do. So the rows are screened
by |x|^2 - 2 x.c + |c|^2, and only those that it leaves in doubt need to be measured.
"""

import math

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import LARGEST_VALUE
from fastml.solvers.kmeans.sparse import TASK_VALUES

# A layout serves a vector of centres in each pass over the rows. That pays only
FEW_CENTRES = 4  # for more centres than these,
VALUES_PER_COLUMN = 4  # for more stored values than these,
WIDE = 1 << 14  # and for fewer columns, whose vectors then fit the L2 cache.
# Blocks are cut as for a few centres: a shorter one would use each line of a centre only once.
VALUE_WORK, ROW_WORK, CALL_CENTRES = 4, 8, 8  # the work is for each centre of a call
TINY, VAST = 1e-290, 1e305  # sums of squares beyond these may have lost terms, or overflowed
# Of distance + |c|^2, for each column: the rounding of the screen, and that of the differences.
COLUMN_ERROR = 64 * 2.0**-53


def is_worth_screening(blocks: Blocks, n_clusters: int) -> bool:
    n, d = blocks.shape
    few_values = blocks.size + n <= VALUES_PER_COLUMN * d
    return blocks.is_sparse and (n_clusters <= FEW_CENTRES or few_values or d >= WIDE)


def screened_labels(blocks: Blocks, centres: Array) -> Array:
    """Each row's nearest centre; -1 where rounding leaves a doubt, or a centre is not sound."""
    (k, d), kernels = centres.shape, kernels_for("kmeans.sparse_screen", blocks.size)
    norms, groups = np.empty(k), spans(k, math.ceil(TASK_VALUES / d))
    run_tasks(lambda some: kernels.squared_lengths(centres[some], norms[some]), groups)
    if not norms.max() <= LARGEST_VALUE**2:
        return np.full(blocks.shape[0], -1, np.int32)

    error, longest = COLUMN_ERROR * (d + 1), norms.max()

    def task(block: Block) -> Array:
        labels, ranked = np.zeros(len(block), np.int32), np.full((2, len(block)), VAST)
        for some in spans(k, CALL_CENTRES):
            checkpoint()
            kernels.rank_centres(block.X, centres[some], norms[some], some.start, labels, ranked)
        nearest, second = ranked
        return np.where(second - nearest > error * (abs(second) + longest) + TINY, labels, -1)

    at_once = min(max(k, FEW_CENTRES), CALL_CENTRES)
    return blocks.recut(at_once * VALUE_WORK, at_once * ROW_WORK).collect(task, np.int32)
