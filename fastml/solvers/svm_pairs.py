"""Many small pairs of classes, solved in a few kernel calls: one by one, Python would dominate.

This is plain SMO with a short allowance of steps. A pair that it does not settle is left to
`svm_dual`, which has the means for hard problems and knows how to report a failure.
"""

from types import ModuleType

from fastml._layouts.svm import ClassPairs, KernelFunction, PairResults
from fastml._runtime.pool import run_tasks, spans
from fastml.solvers.svm_dual import CALL_WORK, STEP_WORK, Limits
from fastml.solvers.svm_gram import LAZY_VALUES
from fastml.solvers.svm_table import DenseTable, aligned_empty

LEAST_PAIRS = 4  # fewer are cheap enough one by one
MOST_ROWS = 400  # in a pair; a larger one repays its calls from Python
STEPS_PER_ROW = 50  # a pair that needs more is better served by Newton's method


def suits(table: DenseTable, n_pairs: int, largest: int, limits: Limits) -> bool:
    small = largest <= min(MOST_ROWS, limits.capacity) and largest * table.row_values <= LAZY_VALUES
    return small and n_pairs >= LEAST_PAIRS


def solve_small_pairs(
    loops: ModuleType,
    table: DenseTable,
    function: KernelFunction,
    pairs: ClassPairs,
    largest: int,
    limits: Limits,
    results: PairResults,
    at_once: int,
) -> None:
    """Write the results of the pairs that settle; the others keep their infinite gap."""
    tile, d = table.loops.TILE, table.row_values
    width, most_steps = -(-largest // tile) * tile, min(limits.most_steps, STEPS_PER_ROW * largest)

    def solve(span: slice) -> None:
        space = aligned_empty(1, (largest + d + 4) * width)[0]
        stop = (limits.tol, most_steps, span.start, span.stop)
        loops.smo_pairs(table.X, table.origin, function, pairs, *stop, results, space)

    pair_work = largest**2 * (STEP_WORK * STEPS_PER_ROW + d)
    run_tasks(solve, spans(len(pairs.first), 1 + CALL_WORK // pair_work), at_once=at_once)
