"""Many small pairs of classes, solved in a few kernel calls: one by one, Python would dominate.

This is plain SMO with a short allowance of steps. A pair that it does not settle is left to
`smo.py`, which has the means for hard problems and knows how to report a failure.
"""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fastml._layouts.aligned import aligned_empty
from fastml._layouts.svm import STORED, ClassPairs, KernelFunction, PairResults
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import (
    ComputedGram,
    Gram,
    StoredGram,
    has_lazy_rows,
    symmetric_matrix,
)
from fastml.solvers.svm.smo import CALL_WORK, STEP_WORK, Limits

MIN_PAIRS = 4  # fewer are cheap enough one by one
MAX_ROWS = 400  # in a pair; a larger one repays its calls from Python
STEPS_PER_ROW = 50  # a pair that needs more is better served by Newton's method
ENTRY_COST = 4  # an entry of the whole kernel matrix takes as long as packing so many values
LOOK_UP = KernelFunction(STORED, 0.0, 0.0, 0)


class _Source(NamedTuple):
    """Where the kernel values come from: the `rows` of a dense table, or of a kernel matrix."""

    rows: Array
    X: Array
    origin: Array = np.empty(0)
    function: KernelFunction = LOOK_UP


def solve_small_pairs(
    loops: ModuleType, gram: Gram, pairs: ClassPairs, sizes: Array, limits: Limits
) -> PairResults:
    """The pairs that settle have a finite gap. If none is tried, `dual_coef` is empty."""
    n_pairs, shape = len(sizes), (len(pairs.starts) - 2, len(pairs.rows))
    steps, gap = np.zeros(n_pairs, np.int64), np.full(n_pairs, math.inf)
    results = PairResults(np.empty((0, 0)), np.zeros(n_pairs), steps, gap)
    small = sizes[sizes <= min(MAX_ROWS, limits.capacity)]
    # `dual_coef` has room for every row, though few of a large class may prove to be support.
    wasteful = len(small) < n_pairs and math.prod(shape) > limits.capacity**2
    if len(small) < MIN_PAIRS or wasteful:
        return results
    largest = int(small.max())
    width = -(-largest // gram.loops.TILE) * gram.loops.TILE
    source = _source(gram, pairs.rows, largest, len(small) * width, limits)
    if source is None:
        return results
    results, pairs = results._replace(dual_coef=np.zeros(shape)), pairs._replace(rows=source.rows)
    d, most_steps = len(source.origin), min(limits.most_steps, STEPS_PER_ROW * largest)

    def solve(span: slice) -> None:
        space = aligned_empty(1, (largest + d + 4) * width)[0]
        stop = (largest, limits.tol, most_steps, span.start, span.stop)
        loops.smo_pairs(source.X, source.origin, source.function, pairs, *stop, results, space)

    tasks = spans(n_pairs, 1 + CALL_WORK // (largest**2 * (STEP_WORK * STEPS_PER_ROW + d)))
    run_tasks(solve, tasks, at_once=(limits.capacity // largest) ** 2)
    return results


def _source(gram: Gram, rows: Array, largest: int, n_packed: int, limits: Limits) -> _Source | None:
    """Sparse and long rows need their whole matrix first; None if it would not fit.

    Other rows take it where it is cheaper than packing `n_packed` rows, pair by pair.
    """
    if isinstance(gram, StoredGram):
        return _Source(rows, gram.K)
    fits = len(rows) <= limits.capacity
    if not isinstance(gram, ComputedGram):
        return _Source(np.arange(len(rows)), gram.local(rows).matrix) if fits else None
    table = gram.table
    repays = fits and n_packed * table.row_values > ENTRY_COST * len(rows) ** 2
    if has_lazy_rows(table, largest) and not repays:
        return _Source(rows, table.X, table.origin, gram.function)
    if not fits:
        return None
    return _Source(np.arange(len(rows)), symmetric_matrix(gram.function, table, rows))
