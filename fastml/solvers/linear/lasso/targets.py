"""Several targets of one table. A descent is serial, so those of many targets run side by side."""

from collections.abc import Callable
from typing import TypeVar

from fastml._linalg.design_matrix import GRAM_BYTES
from fastml._runtime.memory import spare_memory
from fastml._runtime.pool import run_tasks
from fastml.solvers.linear.lasso import screening
from fastml.solvers.linear.lasso.descent import MAX_GATHERED
from fastml.solvers.linear.lasso.gram_cache import MAX_GRAM_COLUMNS, GramCache

Result = TypeVar("Result")

# On fewer columns or stored values a descent is mostly Python, which threads only slow down.
MIN_COLUMNS, MIN_STORED = 400, 1 << 19
MIN_TARGETS = 8  # fewer use more cores if they take turns, with each pass on all threads


def choose_route(cache: GramCache) -> str:
    """Return whether the targets are solved "side by side" or "in turn".

    Only targets that take turns can share a growing cache, which pays on a tall table.
    """
    data = cache.data
    if not data.blocks.in_memory or data.shape[1] < MIN_COLUMNS:
        return "in turn"
    if data.is_sparse:
        is_wide = data.shape[1] > MAX_GRAM_COLUMNS and data.size >= MIN_STORED
    else:
        is_wide = screening.choose_route(data) == "quantised"
    are_many = len(data.y_mean) >= MIN_TARGETS
    return "side by side" if cache.is_whole or (is_wide and are_many) else "in turn"


def solve_targets(cache: GramCache, solve: Callable[[GramCache, int], Result]) -> list[Result]:
    """Return what `solve` finds for each target, given a cache and the target's number."""
    data, targets = cache.data, range(len(cache.data.y_mean))
    if choose_route(cache) == "in turn":
        return [solve(cache, target) for target in targets]
    if not cache.is_whole and screening.choose_route(data) == "quantised":
        _ = data.quantised  # now, or each thread would make its own
    gram_bytes = GRAM_BYTES * min(data.shape[1], MAX_GRAM_COLUMNS) ** 2
    solver_bytes = gram_bytes + MAX_GATHERED * data.size * data.dtype.itemsize
    at_once = int(spare_memory() / solver_bytes) + 1
    return run_tasks(lambda target: solve(cache.for_task(), target), targets, at_once=at_once)
