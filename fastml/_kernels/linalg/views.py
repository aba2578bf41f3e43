"""Parts of arrays as `Strided` matrices, which is how the shared core takes its operands.

A view counts no reference, so it is valid only while the array that it shows is. An inner
function may return only such views, since its caller would release a reference that it never took.
"""

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import flat
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.design import Strided
from fastml._typing import Array


@inline
def block(array: Array, corner: tuple[int, ...], n_rows: int, n_columns: int) -> Strided:
    """Return the block that starts at `array[corner]`, and runs along the last two axes."""
    return Strided(flat(array, corner), n_rows, n_columns, array.shape[-1], 1)


@inline
def submatrix(X: Strided, i: int, j: int, n_rows: int, n_columns: int) -> Strided:
    """Return the part of X that starts at row i and column j."""
    values = flat(X.values, i * X.row_step + j * X.column_step)
    return Strided(values, n_rows, n_columns, X.row_step, X.column_step)


@inline
def transposed(X: Strided) -> Strided:
    """Return the transpose of X."""
    return Strided(flat(X.values, 0), X.n_columns, X.n_rows, X.column_step, X.row_step)


@inline
def first_aligned(memory: Array) -> int:
    """Return the index of the first value that starts a cache line."""
    return int(-np.intp(memory.ctypes.data) % CACHE_LINE // memory.itemsize)
