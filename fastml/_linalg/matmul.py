"""Products of a large matrix and a thin one, on the thread pool.

Each row of a result is summed by one task, in an order that follows from the shapes alone.
"""

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import MAX_WORK, dense_rows, row_spans
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.design import strided
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_rows import EMPTY
from fastml._runtime.pool import checkpoint, even_spans, run_tasks, spans
from fastml._typing import Array

READ_WORK = 16  # copying a value takes as long as so many multiply-adds
TASK_WORK = 1 << 24  # a smaller product would not repay waking another thread
CALL_WORK = 2 * MAX_WORK  # only a task of few and very long rows is cut into several calls
SPARSE_WORK = 1 << 21  # multiply-adds in a sparse task, where each waits for its operand
# NumPy takes the products that BLAS would keep on one thread, since it starts them sooner.
SMALL_PRODUCT = 1 << 18  # multiply-adds
FEW_ROWS = 4  # with no more than these, to reorder the thin matrix would cost more than the product
RESIDUAL_VALUES = 1 << 17  # residuals computed at a time, which fit in the L2 cache
MAX_ZEROS = 1 << 28  # to visit this many implicit zeros takes about a second


def choose_route(A: Array, B: Array) -> str:
    """Return "numpy" for a product too small to repay the kernel's set-up, and else "kernel"."""
    is_small = A.size * B.shape[1] <= SMALL_PRODUCT
    return "numpy" if is_small or (len(A) <= FEW_ROWS and not B.flags.c_contiguous) else "kernel"


def product(
    A: Array,
    B: Array,
    row_origin: Array = EMPTY,
    column_origin: Array = EMPTY,
    *,
    in_task: bool = False,
) -> Array:
    """Return (A - origins) @ B in the type of B.

    A is part of a table in either order, or its transpose. `row_origin` has a value for each row of
    A and `column_origin` one for each column; an empty origin is zero. Pass `in_task` from inside a
    pool task: no other thread would take the pieces, so they can be larger.
    """
    (n_rows, depth), width = A.shape, B.shape[1]
    if choose_route(A, B) == "numpy":
        return np.asarray(shifted(A, row_origin, column_origin).astype(B.dtype, copy=False) @ B)
    B, result = np.ascontiguousarray(B), aligned_zeros((n_rows, width), B.dtype)
    add_product, work = kernels.linalg.matmul.add_product, width + READ_WORK

    def fill(rows: slice) -> None:
        for inner in spans(depth, CALL_WORK // ((rows.stop - rows.start) * work) + 1):
            checkpoint()
            part, origins = A[rows, inner], (row_origin[rows], column_origin[inner])
            part = part.copy() if part.shape[1] == 1 else part  # `strided` takes it as contiguous
            add_product(strided(part), *origins, B[inner], result[rows])

    min_rows = (MAX_WORK if in_task else TASK_WORK) // (depth * work) + 1
    run_tasks(fill, row_spans(n_rows, depth * work, min_rows))
    return result


def sparse_product(A: Compressed, B: Array) -> Array:
    """Return A @ B in the type of B."""
    B, result = np.ascontiguousarray(B), aligned_zeros((A.shape[0], B.shape[1]), B.dtype)
    multiply = kernels.linalg.matmul.sparse_product
    tasks = even_spans(np.diff(A.indptr), SPARSE_WORK // (B.shape[1] + READ_WORK) + 1)
    run_tasks(lambda rows: multiply(A.lines(rows), B, result[rows]), tasks)
    return result


def squared_residuals(X: Array | Compressed, origin: Array, left: Array, right: Array) -> Array:
    """Return |x - origin - left @ right|^2 for each row x, by float64 differences."""
    squares, right = np.empty(X.shape[0]), np.ascontiguousarray(right, np.float64)

    def fill(rows: slice) -> None:
        if isinstance(X, Compressed):
            dense = dense_rows(X, np.arange(rows.start, rows.stop))
        else:
            dense = X[rows]
        residuals = product(left[rows], right, in_task=True)
        residuals -= shifted(dense, EMPTY, origin)
        squares[rows] = np.einsum("ij,ij->i", residuals, residuals)

    run_tasks(fill, spans(len(squares), RESIDUAL_VALUES // X.shape[1] + READ_WORK))
    return squares


def can_be_densified(shape: tuple[int, int], n_stored: int) -> bool:
    """Return whether there is time to go through all values of a table, its implicit zeros too."""
    return shape[0] * shape[1] - n_stored <= MAX_ZEROS


def shifted(A: Array, row_origin: Array, column_origin: Array) -> Array:
    """Return A minus its row and column origins. An empty origin is zero."""
    A = A - row_origin[:, None] if len(row_origin) else A
    return A - column_origin if len(column_origin) else A


def dot(a: Array, b: Array) -> float:
    """Return a'b without BLAS, whose threads would compete with ours and change the last bits."""
    return float(np.einsum("i,i", a, b))
