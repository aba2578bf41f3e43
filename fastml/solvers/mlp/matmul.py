"""A layer's matrix products, with the same bits on any number of threads.

BLAS rounds differently for each number of its threads, which training magnifies, and it does not
heed `n_threads`. So it gets only the products that it keeps on one thread.
"""

from functools import partial

import numpy as np

from fastml._backend import numba_kernels
from fastml._linalg.matmul import SMALL_PRODUCT
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array

TASK_BYTES = 1 << 25  # multiply-adds times their size; fewer would not repay waking a thread
WHOLE_TILES = 48  # rows or columns, at every vector width


def multiply(a: Array, b: Array, out: Array) -> None:
    """out = a @ b. The factors are C-ordered or transposes of that, and all have one dtype."""
    (n, width), work = out.shape, a.size * b.shape[1]
    if work <= SMALL_PRODUCT:
        np.matmul(a, b, out)
        return
    flip_a, flip_b = not a.flags.c_contiguous, not b.flags.c_contiguous
    factors = a.T if flip_a else a, flip_a, b.T if flip_b else b, flip_b
    fill = partial(numba_kernels("mlp.matmul").multiply, *factors, out)
    most_tasks = work * out.itemsize // TASK_BYTES
    if most_tasks <= 1:
        fill((0, n, 0, width))
        return
    longer, tasks = max(n, width), min(most_tasks, thread_count())
    parts = spans(longer, -(-longer // (tasks * WHOLE_TILES)) * WHOLE_TILES)
    if n > width:
        run_tasks(fill, [(rows.start, rows.stop, 0, width) for rows in parts])
    else:
        run_tasks(fill, [(0, n, columns.start, columns.stop) for columns in parts])
