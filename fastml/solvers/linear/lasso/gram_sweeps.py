"""Sweeps over a Gram matrix, on the thread pool if the matrix is far too large for the cache.

A block of coordinates needs only its own correlations while it is swept. The others receive its
steps afterwards, in tasks and in the same order, so these are exactly the steps of a plain sweep.
"""

from functools import partial

from fastml._backend import kernels
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

BLOCK = 384  # a larger one is mostly serial, and a smaller one would not repay its tasks
MIN_BLOCKED_VALUES = 6 << 20  # a sweep that reads fewer is too quick to share

coordinate_descent = kernels.linear.coordinate_descent


def choose_route(n_active: int, n_columns: int) -> str:
    """Return "blocks" or "plain" for a sweep in which about `n_active` coefficients move."""
    return "blocks" if n_active * n_columns >= MIN_BLOCKED_VALUES else "plain"


def sweep_in_blocks(
    gram: Array, l1: Array, l2: Array, positive: bool, coef: Array, correlations: Array
) -> None:
    """Sweep once over the leading len(coef) rows and columns of `gram`."""
    blocks = spans(len(coef), BLOCK)

    def update(rows: Array, steps: Array, other: slice) -> None:
        coordinate_descent.subtract_rows(gram, other.start, rows, steps, correlations[other])

    for block in blocks:
        before, own = coef[block].copy(), coef[block]
        coordinate_descent.sweep_gram(
            gram, block.start, l1[block], l2[block], positive, 1, own, correlations[block]
        )
        if len(moved := (own != before).nonzero()[0]):
            task = partial(update, block.start + moved, own[moved] - before[moved])
            run_tasks(task, (other for other in blocks if other != block))
