"""Cholesky factors on the thread pool, for solvers that factorise in their inner loops.

LAPACK is not used there, because its threads keep spinning while the solver's own tasks run, and
their number changes the last bits. Both routes here give the same bits.
"""

from functools import partial

import numpy as np

from fastml._backend import kernels
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array

MIN_PARALLEL_WORK = 1000**3 // 6  # multiply-adds, which take 5 ms; fewer do not repay the tasks
BAND_TASKS = 4  # more would be too short for the pool
NO_LIMITS = np.empty(0)

cholesky = kernels.linalg.cholesky


def choose_route(work: int) -> str:
    """Return how a matrix is factored in so many multiply-adds: "serial" or "parallel"."""
    return "serial" if work < MIN_PARALLEL_WORK else "parallel"


def upper_triangle(matrix: Array, rows: Array, columns: Array) -> Array:
    """Return the upper triangle of `matrix[rows][:, columns]`, with zeros below it."""
    upper = np.zeros((len(rows), len(columns)))
    cholesky.gather_upper(matrix, rows, columns, upper)
    return upper


def factorise(matrix: Array, min_pivots: Array = NO_LIMITS) -> bool:
    """Overwrite the upper triangle of `matrix`, which is R.T @ R, with R.

    A row whose pivot is not above its entry of `min_pivots`, by default zero, is left out and
    becomes zero. Returns whether there was no such row. The lower triangle is left undefined.
    """
    _eliminate(matrix[None], np.empty((1, 0, 0)), min_pivots)
    return bool((matrix.diagonal() > 0).all())


def factorise_and_invert(matrices: Array, inverses: Array) -> None:
    """Do what `factorise` does to a stack of matrices, and write each inv(R).T to `inverses`.

    An inverse is not finite if its matrix is not positive definite.
    """
    inverses.fill(0)
    np.einsum("mii->mi", inverses)[...] = 1
    _eliminate(matrices, inverses, NO_LIMITS)


def _eliminate(matrices: Array, inverses: Array, min_pivots: Array) -> None:
    d = matrices.shape[1]
    if choose_route(d**3 // (3 if inverses.size else 6)) == "serial":
        cholesky.factorise(matrices, inverses, min_pivots, 0, d, False)
        return
    for band in spans(d, cholesky.BAND):
        checkpoint()
        update = partial(
            cholesky.update_band, matrices, inverses, band.start, band.stop, BAND_TASKS
        )
        run_tasks(update, range(BAND_TASKS))
        cholesky.factorise(matrices, inverses, min_pivots, band.start, band.stop, True)
