"""Matrix multiplication: the twin of _kernels/linalg/matmul.py."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int64_t, uintptr_t

from fastml._ext.linalg.microkernel cimport (
    MAX_TILE, add_tile, clear_tile, lanes_of, multiply_add, store_tile,
)
from fastml._ext.linalg.packing cimport copy_rows, transpose_rows
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, block, dense_of, index, sparse_of, submatrix, transposed, value,
)
from fastml._ext.simd cimport (
    LANES32, LANES64, VECTOR_BYTES, inlined, load64_first, not_inlined, splat64, store64_first, vec,
    vec32, vec64,
)


cdef extern from *:
    enum:
        ROWS "(LANES64 < 4 ? 4 : LANES64)"

cdef enum:
    LINES = 64
    SPAN = 512
    PITCH = SPAN + 16
    SPAN_MULTIPLE = 16
    VECTORS = 3
    CACHE_LINE = 64
    DEPTH = 128
    BAND = 256
    SPARSE_VECTORS = 4


def add_product(A, row_origin, column_origin, const floating[:, ::1] B, floating[:, ::1] C):
    cdef Dense table = dense_of(A), upcoming
    cdef bint by_row = table.column_step == 1
    cdef Dense lines = table if by_row else transposed(table)
    cdef const double[::1] line_origin = np.asarray(row_origin if by_row else column_origin, float)
    cdef const double[::1] origin = np.asarray(column_origin if by_row else row_origin, float)
    cdef Py_ssize_t n = lines.n_rows, length = lines.n_columns, k = B.shape[1]
    cdef Py_ssize_t span = whole(whole(length, whole(length, SPAN)), SPAN_MULTIPLE) * SPAN_MULTIPLE
    cdef Py_ssize_t line, first, count, size
    cdef floating[::1] memory = np.empty(LINES * PITCH + CACHE_LINE, f"f{sizeof(floating)}")
    cdef floating* scratch = &memory[first_aligned(&memory[0])]
    with nogil:
        for line from 0 <= line < n by LINES:
            for first from 0 <= first < length by span:
                count, size = min(<Py_ssize_t>LINES, n - line), min(span, length - first)
                pack_block(
                    submatrix(lines, line, first, count, size), scratch,
                    &origin[first] if origin.shape[0] else NULL,
                    &line_origin[line] if line_origin.shape[0] else NULL,
                )
                if first + span < length:
                    upcoming = submatrix(lines, line, first + span, LINES, min(span, length))
                else:
                    upcoming = submatrix(lines, line + LINES, 0, LINES, min(span, length))
                if by_row:
                    add_rows(scratch, count, size, &B[first, 0], &C[line, 0], k, upcoming)
                else:
                    add_columns(scratch, count, size, &B[line, 0], &C[first, 0], k, upcoming)


def write_product(
    const floating[:, ::1] a, bint transpose_a, const floating[:, ::1] b, bint transpose_b,
    floating[:, ::1] C, part,
):
    cdef Dense A = block(&a[0, 0], a.shape[0], a.shape[1], a.shape[1])
    cdef Dense B = block(&b[0, 0], b.shape[0], b.shape[1], b.shape[1])
    cdef Py_ssize_t step = VECTORS * VECTOR_BYTES // sizeof(floating)
    cdef Py_ssize_t top, bottom, left, right, first, p, depth, j, width
    cdef floating[DEPTH * VECTORS * LANES32 + CACHE_LINE] memory
    cdef floating* panel = &memory[first_aligned(&memory[0])]
    top, bottom, left, right = part
    A, B = transposed(A) if transpose_a else A, transposed(B) if transpose_b else B
    with nogil:
        for first from top <= first < bottom by BAND:
            for p from 0 <= p < A.n_columns by DEPTH:
                depth = min(A.n_columns - p, DEPTH)
                for j from left <= j < right by step:
                    width = min(step, right - j)
                    pack_panel(submatrix(B, p, j, depth, width), panel, step)
                    write_band(
                        submatrix(A, first, p, min(bottom - first, BAND), depth), panel,
                        &C[first, j], width, C.shape[1], p > 0,
                    )


def sparse_product(A, const floating[:, ::1] B, floating[:, ::1] C):
    cdef Sparse table = sparse_of(A)
    cdef Py_ssize_t k = B.shape[1], step = SPARSE_VECTORS * LANES64, i, j
    with nogil:
        for i in range(C.shape[0]):
            for j from 0 <= j < k by step:
                if k - j <= LANES64:
                    sparse_row(table, i, &B[0, j], k, k - j, 1, &C[i, j])
                elif k - j <= 2 * LANES64:
                    sparse_row(table, i, &B[0, j], k, k - j, 2, &C[i, j])
                else:
                    sparse_row(table, i, &B[0, j], k, k - j, SPARSE_VECTORS, &C[i, j])


cdef inline Py_ssize_t whole(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Return a / b, rounded up."""
    return (a + b - 1) // b


cdef inline Py_ssize_t first_aligned(floating* memory) noexcept nogil:
    return -<uintptr_t>memory % CACHE_LINE // sizeof(floating)


cdef not_inlined pack_block(
    Dense X, floating* scratch, const double* origin, const double* row_origin
) noexcept nogil:
    copy_rows(X, scratch, PITCH, NULL, origin, row_origin, NULL, 0)


cdef not_inlined pack_panel(Dense B, floating* panel, Py_ssize_t step) noexcept nogil:
    B.values.is_float32 = floating is float  # it is so already, but the compiler cannot see that
    if B.column_step == 1:
        copy_rows(B, panel, step, NULL, NULL, NULL, NULL, 0)
    else:
        transpose_rows(transposed(B), panel, B.n_columns, step, <const int64_t*>NULL, NULL, 1, 0)


cdef not_inlined write_band(
    Dense A, const floating* panel, floating* C, Py_ssize_t width, Py_ssize_t row_step, bint add
) noexcept nogil:
    cdef Py_ssize_t step = VECTORS * VECTOR_BYTES // sizeof(floating), i
    A.values.is_float32 = floating is float
    for i from 0 <= i < A.n_rows by ROWS:
        multiply_rows(
            submatrix(A, i, 0, A.n_rows - i, A.n_columns), block(panel, A.n_columns, step, step),
            block(C + i * row_step, A.n_rows - i, width, row_step), add, NULL,
        )


cdef not_inlined add_rows(
    const floating* packed, Py_ssize_t lines, Py_ssize_t size, const floating* B, floating* C,
    Py_ssize_t k, Dense upcoming,
) noexcept nogil:
    add_block(block(packed, lines, size, PITCH), B, C, k, &upcoming)


cdef not_inlined add_columns(
    const floating* packed, Py_ssize_t lines, Py_ssize_t size, const floating* B, floating* C,
    Py_ssize_t k, Dense upcoming,
) noexcept nogil:
    add_block(transposed(block(packed, lines, size, PITCH)), B, C, k, &upcoming)


cdef inline inlined add_block(
    Dense A, const floating* B, floating* C, Py_ssize_t k, Dense* upcoming
) noexcept nogil:
    cdef Py_ssize_t step = VECTORS * VECTOR_BYTES // sizeof(floating), i, j
    for j from 0 <= j < k by step:
        for i from 0 <= i < A.n_rows by ROWS:
            multiply_rows(
                submatrix(A, i, 0, ROWS, A.n_columns), block(B + j, A.n_columns, k - j, k),
                block(C + i * k + j, A.n_rows - i, k - j, k), True, upcoming,
            )


cdef inline inlined multiply_rows(
    Dense A, Dense B, Dense C, bint add, Dense* upcoming
) noexcept nogil:
    cdef vec32[MAX_TILE] floats
    cdef vec64[MAX_TILE] doubles
    if C.values.is_float32:
        choose_tile(floats, A, B, C, add, upcoming)
    else:
        choose_tile(doubles, A, B, C, add, upcoming)


cdef inline inlined choose_tile(
    vec* tile, Dense A, Dense B, Dense C, bint add, Dense* upcoming
) noexcept nogil:
    if C.n_columns <= lanes_of(tile):
        multiply_tile(tile, 1, A, B, C, add, upcoming)
    elif C.n_columns <= 2 * lanes_of(tile):
        multiply_tile(tile, 2, A, B, C, add, upcoming)
    else:
        multiply_tile(tile, VECTORS, A, B, C, add, upcoming)


cdef inline inlined multiply_tile(
    vec* tile, int vectors, Dense A, Dense B, Dense C, bint add, Dense* upcoming
) noexcept nogil:
    clear_tile(tile, ROWS, vectors)
    multiply_add(tile, ROWS, vectors, A, B, upcoming)
    if add:
        add_tile(tile, ROWS, vectors, C, 1)
    else:
        store_tile(tile, ROWS, vectors, C)


cdef inline inlined sparse_row(
    Sparse A, Py_ssize_t i, const floating* B, Py_ssize_t step, Py_ssize_t left, int vectors,
    floating* out,
) noexcept nogil:
    cdef vec64[SPARSE_VECTORS] sums
    cdef Py_ssize_t at, v
    cdef const floating* row
    cdef double x
    for v in range(vectors):
        sums[v] = splat64(0)
    for at in range(A.indptr[i], A.indptr[i + 1]):
        x, row = value(A.data, at), B + index(A, at) * step
        for v in range(vectors):
            sums[v] += load64_first(row + v * LANES64, left - v * LANES64) * x
    for v in range(vectors):
        store64_first(out + v * LANES64, sums[v], left - v * LANES64)
