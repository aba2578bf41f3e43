"""A layer's matrix multiplications, with the same bits on any number of threads.

BLAS rounds differently for each number of its threads, and training magnifies the difference. It
also ignores `n_threads`. So it gets only the multiplications that it keeps on one thread.
"""

from functools import partial

import numpy as np

from fastml._backend import kernels
from fastml._linalg.matmul import SMALL_PRODUCT
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array

# Multiply-adds times the item size; a smaller task is not worth waking a thread.
TASK_BYTES = 1 << 25
ROW_MULTIPLE = 48  # this many rows or columns are a whole number of tiles at every vector width


def choose_route(work: int) -> str:
    """Return "blas" or "tiles" for a multiplication of this many multiply-adds."""
    return "blas" if work <= SMALL_PRODUCT else "tiles"


def multiply(a: Array, b: Array, out: Array) -> None:
    """Write `a @ b` to `out`. The factors are C- or Fortran-ordered, and all have one dtype."""
    (n, width), work = out.shape, a.size * b.shape[1]
    if choose_route(work) == "blas":
        np.matmul(a, b, out)
        return
    transpose_a, transpose_b = not a.flags.c_contiguous, not b.flags.c_contiguous
    factors = a.T if transpose_a else a, transpose_a, b.T if transpose_b else b, transpose_b
    fill = partial(kernels.linalg.matmul.write_product, *factors, out)
    max_tasks = work * out.itemsize // TASK_BYTES
    if max_tasks <= 1:
        fill((0, n, 0, width))
        return
    longer, tasks = max(n, width), min(max_tasks, thread_count())
    parts = spans(longer, -(-longer // (tasks * ROW_MULTIPLE)) * ROW_MULTIPLE)
    if n > width:
        run_tasks(fill, [(rows.start, rows.stop, 0, width) for rows in parts])
    else:
        run_tasks(fill, [(0, n, columns.start, columns.stop) for columns in parts])
