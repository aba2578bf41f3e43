"""The Cholesky factorisation: the twin of _kernels/linalg/cholesky.py."""

from libc.stdint cimport int64_t

from fastml._ext.linalg.elimination cimport BAND_ROWS, eliminate, subtract_rows

BAND = BAND_ROWS


def gather_upper(
    const double[:, ::1] matrix, const int64_t[::1] rows, const int64_t[::1] columns,
    double[:, ::1] out,
):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(i, columns.shape[0]):
                out[i, j] = matrix[rows[i], columns[j]]


def factorise(
    double[:, :, ::1] uppers, double[:, :, ::1] inverses, const double[::1] min_pivots,
    Py_ssize_t first, Py_ssize_t last, bint updated,
):
    cdef const double* limits = &min_pivots[0] if min_pivots.shape[0] else NULL
    cdef Py_ssize_t m
    cdef double* inverse
    with nogil:
        for m in range(uppers.shape[0]):
            inverse = &inverses[m, 0, 0] if inverses.shape[1] else NULL
            eliminate(&uppers[m, 0, 0], inverse, uppers.shape[1], limits, first, last, updated)


def update_band(
    double[:, :, ::1] uppers, double[:, :, ::1] inverses, Py_ssize_t first, Py_ssize_t last,
    Py_ssize_t parts, Py_ssize_t part,
):
    cdef Py_ssize_t m
    cdef double* inverse
    with nogil:
        for m in range(uppers.shape[0]):
            inverse = &inverses[m, 0, 0] if inverses.shape[1] else NULL
            subtract_rows(&uppers[m, 0, 0], inverse, uppers.shape[1], 0, first, last, parts, part)
