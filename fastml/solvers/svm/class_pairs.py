"""Solve many small pairs of classes in a few compiled calls, to avoid Python's cost per pair.

This is plain SMO with a low limit on the steps. A pair that does not converge within it is left to
`smo.py`, which handles hard problems and reports failures. Larger pairs with the RBF kernel
start in float32, under the error bounds of `steering.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.svm import PRECOMPUTED, ClassPairs, KernelFunction, PairResults, SteeringRows
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import (
    ComputedGram,
    Gram,
    PrecomputedGram,
    has_lazy_rows,
    max_lazy_rows,
    symmetric_matrix,
)
from fastml.solvers.svm.smo import CALL_WORK, STEP_WORK, SMOLimits
from fastml.solvers.svm.steering import RoundedRows

MIN_PAIRS = 4  # fewer are cheap enough one by one
MAX_ROWS = 400  # in a pair; a larger one gains only if float32 can steer it
STEPS_PER_ROW = 50  # a pair that needs more is better served by Newton's method
MAX_CALL_WORK = 8 * CALL_WORK  # of a task whose pairs all reach the step limit
TASKS_PER_THREAD = 4
ENTRY_COST = 4  # computing an entry of the kernel matrix takes as long as packing this many values
PRECOMPUTED_FUNCTION = KernelFunction(PRECOMPUTED, 0.0, 0.0, 0)


class _KernelSource(NamedTuple):
    """Where the kernel values come from: the `rows` of a dense table, or of a kernel matrix."""

    rows: Array
    X: Array
    origin: Array = np.empty(0)
    function: KernelFunction = PRECOMPUTED_FUNCTION


def choose_route(n_small: int, n_pairs: int, n_coefs: int, limits: SMOLimits) -> str:
    """Return "batched" if the small pairs are worth solving together, and else "one_by_one"."""
    # A batch allocates `dual_coef` for every row, though a large class may have little support.
    wasteful = n_small < n_pairs and n_coefs > limits.capacity**2
    return "one_by_one" if n_small < MIN_PAIRS or wasteful else "batched"


def solve_small_pairs(
    gram: Gram,
    rounded: RoundedRows | None,
    pairs: ClassPairs,
    sizes: Array,
    limits: SMOLimits,
    budget: int,
) -> PairResults:
    """Try to solve the small pairs, given the number of rows in each pair as `sizes`.

    The pairs that converge have a finite gap. If no pair is tried, `dual_coef` is empty.
    `budget` is in bytes.
    """
    n_pairs, shape = len(sizes), (len(pairs.starts) - 2, len(pairs.rows))
    steps, gap = np.zeros(n_pairs, np.int64), np.full(n_pairs, math.inf)
    results = PairResults(np.empty((0, 0)), np.zeros(n_pairs), steps, gap)
    max_rows = MAX_ROWS
    if rounded is not None and isinstance(gram, ComputedGram):
        max_rows = max(max_rows, max_lazy_rows(gram.table))
    small = sizes[sizes <= min(max_rows, limits.capacity)]
    if choose_route(len(small), n_pairs, math.prod(shape), limits) == "one_by_one":
        return results
    largest = int(small.max())
    tile = kernels.svm.kernel_matrix.TILE
    width = -(-largest // tile) * tile
    source = _kernel_source(gram, pairs.rows, largest, len(small) * width, limits)
    if source is None:
        return results
    results, pairs = results._replace(dual_coef=np.zeros(shape)), pairs._replace(rows=source.rows)
    d, max_steps = len(source.origin), STEPS_PER_ROW * min(largest, MAX_ROWS)
    steering = None
    if rounded is not None and largest > MAX_ROWS and d:
        steering = SteeringRows(rounded.table.X, rounded.table.origin, rounded.error_factors)
    smo_pairs, stop = kernels.svm.smo.smo_pairs, (limits.tol, min(limits.max_steps, max_steps))

    def solve(span: slice) -> None:
        workspace = aligned_empty(1, (largest + d + 4) * width)[0]
        which = pairs, largest, *stop, span.start, span.stop
        smo_pairs(source.X, source.origin, source.function, steering, *which, results, workspace)

    work = largest * (STEP_WORK * max_steps + largest * d)
    share = n_pairs // (TASKS_PER_THREAD * thread_count())
    tasks = spans(n_pairs, 1 + max(CALL_WORK // work, min(share, MAX_CALL_WORK // work)))
    shared = 0 if d else 8 * limits.capacity**2  # the whole kernel matrix
    run_tasks(solve, tasks, at_once=max(1, (budget - shared) // (8 * (largest + d + 4) * width)))
    return results


def _kernel_source(
    gram: Gram, rows: Array, largest: int, n_packed: int, limits: SMOLimits
) -> _KernelSource | None:
    """Return the source of the batch's kernel values, or None if it would not fit in memory.

    Sparse rows, long rows and callable kernels need the whole kernel matrix first. Other rows use
    it where that is cheaper than packing `n_packed` rows, pair by pair.
    """
    if isinstance(gram, PrecomputedGram):
        return _KernelSource(rows, gram.K)
    fits = len(rows) <= limits.capacity
    if not isinstance(gram, ComputedGram):
        return _KernelSource(np.arange(len(rows)), gram.local(rows).matrix) if fits else None
    table = gram.table
    is_cheaper = fits and n_packed * table.row_values > ENTRY_COST * len(rows) ** 2
    if has_lazy_rows(table, largest) and not is_cheaper:
        return _KernelSource(rows, table.X, table.origin, gram.function)
    if not fits:
        return None
    return _KernelSource(np.arange(len(rows)), symmetric_matrix(gram.function, table, rows))
