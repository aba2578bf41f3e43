# The row operations of the Cholesky factorisation. An absent argument is NULL.

from libc.math cimport sqrt

from fastml._ext.linalg.microkernel cimport MAX_TILE, add_tile, clear_tile, multiply_add
from fastml._ext.linalg.tables cimport block, transposed
from fastml._ext.simd cimport LANES64, VECTOR_BYTES, inlined, load64_first, store64_first, vec64


cdef enum:
    ROWS = 4
    VECTORS = 3 + VECTOR_BYTES // 64
    PANEL = VECTORS * LANES64
    BAND_ROWS = 32


cdef inline void eliminate(
    double* upper, double* inverse, Py_ssize_t d, const double* min_pivots, Py_ssize_t first,
    Py_ssize_t last, bint updated,
) noexcept nogil:
    cdef Py_ssize_t band, end, top, bottom, i
    for band from first <= band < last by BAND_ROWS:
        end = min(band + BAND_ROWS, last)
        if not updated:
            subtract_rows(upper, inverse, d, 0, band, end, 1, 0)
        for top from band <= top < end by ROWS:
            bottom = min(top + ROWS, end)
            subtract_rows(upper, inverse, d, band, top, bottom, 1, 0)
            for i in range(top, bottom):
                finish_row(upper, inverse, d, top, i, min_pivots[i] if min_pivots else 0)


cdef inline void subtract_rows(
    double* upper, double* inverse, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t end,
    Py_ssize_t parts, Py_ssize_t part,
) noexcept nogil:
    cdef Py_ssize_t step = parts * PANEL, column
    if start == stop:
        return
    for column from stop + part * PANEL <= column < d by step:
        subtract_panel(upper, d, start, stop, end, upper + column, d - column)
    if inverse != NULL:
        for column from part * PANEL <= column < stop by step:
            subtract_panel(upper, d, max(column, start), stop, end, inverse + column, stop - column)


cdef inline void subtract_panel(
    const double* upper, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t end,
    double* panel, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t top, height
    for top from stop <= top < end by ROWS:
        height = min(<Py_ssize_t>ROWS, end - top)
        if width >= PANEL:
            subtract_tile(upper, d, start, stop, top, height, panel, PANEL)
        else:
            subtract_tile(upper, d, start, stop, top, height, panel, width)


cdef inline inlined subtract_tile(
    const double* upper, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t top,
    Py_ssize_t height, double* panel, Py_ssize_t width,
) noexcept nogil:
    cdef vec64[MAX_TILE] tile
    clear_tile(tile, ROWS, VECTORS)
    multiply_add(
        tile, ROWS, VECTORS, transposed(block(upper + start * d + top, stop - start, height, d)),
        block(panel + start * d, stop - start, width, d), NULL,
    )
    add_tile(tile, ROWS, VECTORS, block(panel + top * d, height, width, d), -1)


cdef inline void finish_row(
    double* upper, double* inverse, Py_ssize_t d, Py_ssize_t top, Py_ssize_t i, double min_pivot
) noexcept nogil:
    cdef Py_ssize_t p
    cdef double* row = upper + i * d + i
    for p in range(top, i):
        combine(row, d - i, 1, upper + p * d + i, upper[p * d + i])
    cdef double scale = 1 / sqrt(row[0])
    combine(row, d - i, scale if row[0] > min_pivot else 0, row, 0)
    if inverse != NULL:
        for p in range(top, i):
            combine(inverse + i * d, p + 1, 1, inverse + p * d, upper[p * d + i])
        combine(inverse + i * d, i + 1, scale, inverse + i * d, 0)


cdef inline void combine(
    double* row, Py_ssize_t length, double scale, const double* other, double multiple
) noexcept nogil:
    cdef Py_ssize_t j, left
    cdef vec64 value
    for j from 0 <= j < length by LANES64:
        left = length - j
        value = load64_first(row + j, left) * scale - load64_first(other + j, left) * multiple
        store64_first(row + j, value, left)
