"""The float32 screen for sparse rows: the twin of _kernels/kmeans/sparse.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._ext.kmeans.bounds cimport MAX_DISTANCE, lower_bound, upper_bound
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport block
from fastml._ext.simd cimport LANES32, load32, splat32, store32, vec32


cdef extern from *:
    const double STEP_ERROR "0x1p-23"
    const double MAX_ERROR "0.125"

cdef enum:
    SPARE_STEPS = 16


ctypedef fused index:
    int32_t
    int64_t


cdef struct TwoLowest:
    int32_t label
    float lowest, second


def pack_columns(
    const double[:, ::1] centres, const double[::1] origin, double scale, float[:, ::1] columns
):
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], width = columns.shape[1]
    with nogil:
        transpose_rows(
            block(&centres[0, 0], k, d, d), &columns[0, 0], width, width, <const int64_t*>NULL,
            &origin[0], scale, 0,
        )


def search(X, rows, screen, labels, upper, lower, moves):
    return _search(X.data, X.indices, X.indptr, rows, *screen, labels, upper, lower, moves)


def _search(
    const floating[::1] data,
    const index[::1] indices,
    const int64_t[::1] indptr,
    int32_t[::1] rows,
    const float[:, ::1] columns,
    const float[::1] norms,
    Py_ssize_t n_centres,
    double scale,
    int32_t[::1] labels,
    float[::1] upper,
    float[:, ::1] lower,
    int32_t[:, ::1] moves,
):
    cdef Py_ssize_t width = norms.shape[0], i, row, entry, start, stop, first
    cdef Py_ssize_t count = 0, n_doubtful = 0
    cdef float[::1] scores = np.empty(width, np.float32)
    cdef double norm, error, ub, lb
    cdef vec32 squares, dots
    cdef TwoLowest found
    with nogil:
        for i in range(rows.shape[0]):
            row = rows[i]
            start, stop, norm = indptr[row], indptr[row + 1], 0
            for entry in range(start, stop):
                norm += (data[entry] * scale) * (data[entry] * scale)
            error = (stop - start + SPARE_STEPS) * STEP_ERROR
            for first from 0 <= first < width by LANES32:
                squares = (load32(&norms[first]) + splat32(norm)) * splat32(1 - error)
                dots = products(
                    &data[start], &indices[start], stop - start, &columns[0, first], width, scale
                )
                store32(&scores[first], squares - dots * splat32(2))
            found = two_lowest(&scores[0], n_centres)
            ub = upper_bound(max(found.lowest, 0) + 2 * error * (norm + norms[found.label]), 1)
            lb = lower_bound(max(found.second, 0), 1)
            if lb > ub and norm < MAX_DISTANCE * MAX_DISTANCE and error < MAX_ERROR:
                moves[count, 0], moves[count, 1] = row, labels[row]
                count += found.label != labels[row]
                labels[row], upper[row], lower[0, row] = found.label, ub, lb
            else:
                rows[n_doubtful] = row
                n_doubtful += 1
    return count, n_doubtful


cdef inline vec32 products(
    const floating* values, const index* indices, Py_ssize_t n, const float* columns,
    Py_ssize_t width, double scale,
) noexcept nogil:
    cdef vec32 even = splat32(0), odd = splat32(0)
    cdef Py_ssize_t i
    for i in range(0, n - 1, 2):
        even += load32(columns + indices[i] * width) * splat32(values[i] * scale)
        odd += load32(columns + indices[i + 1] * width) * splat32(values[i + 1] * scale)
    if n & 1:
        even += load32(columns + indices[n - 1] * width) * splat32(values[n - 1] * scale)
    return even + odd


cdef inline TwoLowest two_lowest(const float* scores, Py_ssize_t k) noexcept nogil:
    cdef TwoLowest found = TwoLowest(0, INFINITY, INFINITY)
    cdef Py_ssize_t cluster
    for cluster in range(k):
        found.label = cluster if scores[cluster] < found.lowest else found.label
        found.second = min(found.second, max(found.lowest, scores[cluster]))
        found.lowest = min(found.lowest, scores[cluster])
    return found
