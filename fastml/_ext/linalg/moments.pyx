"""Weighted sums over the rows of each class, about an origin for each class and column."""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t

from fastml._ext cimport simd
from fastml._ext.simd cimport LANES64, load64_first, splat64, store64_first, vec64
from fastml._ext.linalg.extremes cimport update_extremes
from fastml._ext.linalg.tables cimport (
    Sparse, Values, fetch, index, sparse_of, value, values_of, vector_first,
)

VECTOR_BYTES = simd.VECTOR_BYTES

cdef enum:
    BAND = 32
    MAX_AHEAD = 1 << 15
    ALONG_ROW = 24


cdef struct Pass:  # the arguments of `add_rows`, with NULL for those that are empty
    Values X
    Py_ssize_t d, plane
    const double* weights
    const double* target
    const double* origins
    double* totals
    double* extremes


def find_heaviest_rows(
    const Py_ssize_t[::1] labels, const double[::1] weights, Py_ssize_t[::1] rows
):
    cdef double[::1] heaviest = np.zeros(rows.shape[0])
    cdef Py_ssize_t i, c
    cdef double weight
    with nogil:
        for i in range(max(labels.shape[0], weights.shape[0])):
            c = labels[i] if labels.shape[0] else 0
            weight = weights[i] if weights.shape[0] else 1.0
            if weight > heaviest[c]:
                heaviest[c], rows[c] = weight, i


def add_rows(
    X,
    const Py_ssize_t[::1] labels,
    const double[::1] weights,
    const double[::1] target,
    const double[:, ::1] origins,
    double[:, :, ::1] totals,
    double[:, :, ::1] extremes,
):
    cdef Py_ssize_t n = len(X), k = origins.shape[0], d = origins.shape[1], i, c, count
    cdef int32_t[:, ::1] waiting = np.empty((k, BAND), np.int32)
    cdef Py_ssize_t[::1] counts = np.zeros(k, np.intp)
    cdef Pass given
    given.X, given.d, given.plane = values_of(X.ravel()), d, k * d
    given.weights = &weights[0] if weights.shape[0] else NULL
    given.target = &target[0] if target.shape[0] else NULL
    given.origins, given.totals = &origins[0, 0], &totals[0, 0, 0]
    given.extremes = NULL if extremes is None else &extremes[0, 0, 0]
    with nogil:
        for i in range(n):
            c = labels[i] if labels.shape[0] else 0
            count = counts[c]
            waiting[c, count], counts[c] = i, (count + 1) & (BAND - 1)
            if count + 1 == BAND:
                add_band(given, &waiting[c, 0], BAND, c)
        for c in range(k):
            if counts[c]:
                add_band(given, &waiting[c, 0], counts[c], c)


def merge_extremes(double[:, :, ::1] extremes, const double[:, :, ::1] other):
    cdef Py_ssize_t d = extremes.shape[2], k, j
    cdef double[:, ::1] values = np.empty((8, d))
    cdef int32_t[8] rows
    cdef double x
    with nogil:
        for k in range(8):
            rows[k] = k
            for j in range(d):
                x = other[k // 4, k % 4, j]
                values[k, j] = NAN if x == INFINITY else x if k < 4 else -x
        for j from 0 <= j < d by LANES64:
            update_extremes(Values(&values[0, 0], False), d, rows, 8, j, NULL, &extremes[0, 0, 0])


cdef void add_band(Pass given, const int32_t* rows, Py_ssize_t count, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t d = given.d, plane = given.plane, i, j, place, left
    cdef vec64 origin, sums, squares, products, offset, weighted
    cdef double* totals
    cdef Py_ssize_t ahead = BAND * (plane + d)
    if ahead > MAX_AHEAD:
        ahead = ALONG_ROW
    for j from 0 <= j < d by LANES64:
        left, totals = d - j, &given.totals[c * d + j]
        origin, products = load64_first(&given.origins[c * d + j], left), splat64(0)
        sums, squares = load64_first(totals, left), load64_first(totals + plane, left)
        for place in range(count):
            i = rows[place]
            fetch(given.X, i * d + j + ahead)
            offset = vector_first(given.X, i * d + j, left) - origin
            weighted = offset * (given.weights[i] if given.weights else 1.0)
            sums += weighted
            squares += weighted * offset
            if given.target:
                products += weighted * given.target[i]
        store64_first(totals, sums, left)
        store64_first(totals + plane, squares, left)
        if given.target:
            products += load64_first(totals + 2 * plane, left)
            store64_first(totals + 2 * plane, products, left)
        if given.extremes:
            update_extremes(given.X, d, rows, count, j, given.weights, given.extremes)


def add_columns(
    columns,
    const Py_ssize_t[::1] rows,
    const double[::1] target,
    const double[::1] origin,
    double[:, ::1] totals,
):
    cdef Values values = values_of(columns.ravel())
    cdef Py_ssize_t n = columns.shape[1], i, j, row
    cdef double sum_, square, product, offset
    with nogil:
        for j in range(origin.shape[0]):
            sum_ = square = product = 0
            for i in range(rows.shape[0] if rows.shape[0] else n):
                row = rows[i] if rows.shape[0] else i
                offset = value(values, j * n + row) - origin[j]
                sum_ += offset
                square += offset * offset
                if target.shape[0]:
                    product += offset * target[row]
            totals[0, j] += sum_
            totals[1, j] += square
            totals[2, j] += product


def add_stored(
    X,
    const Py_ssize_t[::1] labels,
    const double[::1] weights,
    const double[::1] target,
    const double[:, ::1] origins,
    double[:, :, ::1] cells,
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t n = len(X.indptr) - 1, i, j, c, at
    cdef double weight, weighted_target, offset
    with nogil:
        for i in range(n):
            c = labels[i] if labels.shape[0] else 0
            weight = weights[i] if weights.shape[0] else 1.0
            weighted_target = weight * target[i] if target.shape[0] else 0.0
            for at in range(table.indptr[i], table.indptr[i + 1]):
                j = index(table, at)
                offset = value(table.data, at) - origins[c, j]
                cells[c, j, 0] += weight
                cells[c, j, 1] += weight * offset
                cells[c, j, 2] += weight * offset * offset
                if target.shape[0]:
                    cells[c, j, 3] += weighted_target
                    cells[c, j, 4] += weighted_target * offset
            cells[c, table.width, 0] += weight
            if target.shape[0]:
                cells[c, table.width, 3] += weighted_target
