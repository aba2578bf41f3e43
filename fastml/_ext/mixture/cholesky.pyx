"""Cholesky factors and their inverses: the twin of _kernels/mixture/cholesky.py."""

from libc.math cimport sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, store64_first, vec64

from fastml._layouts import mixture as layout


cdef extern from "mixture/mixture.h":
    enum:
        VECTORS
        PANEL_ROWS

cdef enum:
    PIVOTS = 4
    MAX_SUMS = 16

cdef Py_ssize_t PIVOT_BAND = layout.PIVOT_BAND


def eliminate(
    double[:, :, ::1] uppers, double[:, :, ::1] lowers, Py_ssize_t first, Py_ssize_t last,
    bint updated,
):
    cdef Py_ssize_t d = uppers.shape[1], m, band, end, grouped, top, i
    cdef double* upper
    cdef double* lower
    with nogil:
        for m in range(uppers.shape[0]):
            upper, lower = &uppers[m, 0, 0], &lowers[m, 0, 0]
            for band from first <= band < last by PIVOT_BAND:
                end = min(band + PIVOT_BAND, last)
                grouped = end - end % PIVOTS
                if not updated:
                    subtract_rows(upper, lower, d, 0, band, grouped, 1, 0)
                for top from band <= top < grouped by PIVOTS:
                    subtract_rows(upper, lower, d, band, top, top + PIVOTS, 1, 0)
                    for i in range(top, top + PIVOTS):
                        finish_row(upper, lower, d, top, i)
                for i in range(grouped, end):
                    finish_row(upper, lower, d, 0, i)


def update_band(
    double[:, :, ::1] uppers, double[:, :, ::1] lowers, Py_ssize_t first, Py_ssize_t last,
    Py_ssize_t parts, Py_ssize_t part,
):
    cdef Py_ssize_t d = uppers.shape[1], grouped = last - last % PIVOTS, m
    with nogil:
        for m in range(uppers.shape[0]):
            subtract_rows(&uppers[m, 0, 0], &lowers[m, 0, 0], d, 0, first, grouped, parts, part)


cdef void subtract_rows(
    double* upper, double* lower, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t end,
    Py_ssize_t parts, Py_ssize_t part,
) noexcept nogil:
    cdef Py_ssize_t step = parts * PANEL_ROWS, skipped = part * PANEL_ROWS, column, top
    for column from stop + skipped <= column < d by step:
        for top from stop <= top < end by PIVOTS:
            subtract_panel(upper, d, start, stop, top, upper + column, d - column)
    for column from skipped <= column < stop by step:
        for top from stop <= top < end by PIVOTS:
            subtract_panel(upper, d, max(column, start), stop, top, lower + column, stop - column)


cdef void subtract_panel(
    const double* upper, Py_ssize_t d, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t top,
    double* panel, Py_ssize_t width,
) noexcept nogil:
    cdef vec64[MAX_SUMS] sums
    cdef vec64 values
    cdef Py_ssize_t p, i, v, left
    cdef double* at
    for i in range(PIVOTS * VECTORS):
        sums[i] = splat64(0)
    for p in range(start, stop):
        for v in range(VECTORS):
            # Lanes beyond `width` are never stored, and lie in the matrix: 4 rows of d >= 8 follow.
            values = load64(panel + p * d + v * LANES64)
            for i in range(PIVOTS):
                sums[i * VECTORS + v] += values * upper[p * d + top + i]
    for i in range(PIVOTS):
        for v in range(VECTORS):
            at, left = panel + (top + i) * d + v * LANES64, width - v * LANES64
            store64_first(at, load64_first(at, left) - sums[i * VECTORS + v], left)


cdef void finish_row(
    double* upper, double* lower, Py_ssize_t d, Py_ssize_t start, Py_ssize_t i
) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(start, i):
        combine(upper + i * d + i, d - i, 1, upper + p * d + i, upper[p * d + i])
        combine(lower + i * d, p + 1, 1, lower + p * d, upper[p * d + i])
    cdef double scale = 1 / sqrt(upper[i * d + i])
    combine(upper + i * d + i, d - i, scale, upper + i * d + i, 0)
    combine(lower + i * d, i + 1, scale, lower + i * d, 0)


cdef inline void combine(
    double* row, Py_ssize_t length, double scale, const double* other, double multiple
) noexcept nogil:
    cdef Py_ssize_t a, left
    cdef vec64 value
    for a from 0 <= a < length by LANES64:
        left = length - a
        value = load64_first(row + a, left) * scale - load64_first(other + a, left) * multiple
        store64_first(row + a, value, left)
