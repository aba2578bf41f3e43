"""The update step of k-means: the twin of _kernels/kmeans/update.py."""

import numpy as np

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._ext.kmeans.exact cimport address
from fastml._ext.simd cimport prefetch
from fastml._ext.linalg.tables cimport Sparse, index, sparse_of, value

cdef enum:
    PREFETCH_ROWS = 8
    CACHE_LINE_VALUES = 8

cdef double CLOSE_RTOL = 2.0**-10


cdef struct Sums:
    Py_ssize_t k, d, n_moves, n_slots, counted
    const double* weights  # or NULL
    const double* centres
    const int32_t* labels
    const int32_t* moves
    int64_t* slot_of
    int64_t* clusters
    double* changes


def partial_sums(X, weights, centres, labels, moves):
    cdef Sums s
    cdef bint is_float32 = X.itemsize == 4
    cdef const void* x = address(X)
    (s.k, s.d), s.n_moves = centres.shape, len(moves)
    clusters = np.empty(2 * s.k, np.int64)
    changes = np.empty((min(s.k, 2 * s.n_moves), s.d + 2))
    s.weights = <double*>address(weights)
    s.labels, s.moves = <int32_t*>address(labels), <int32_t*>address(moves)
    s.centres, s.changes = <double*>address(centres), <double*>address(changes)
    s.clusters = <int64_t*>address(clusters)
    s.slot_of = s.clusters + s.k
    with nogil:
        if is_float32:
            sum_moves(<float*>x, &s)
        else:
            sum_moves(<double*>x, &s)
    return clusters[:s.n_slots], changes[:s.n_slots], s.counted


cdef void sum_moves(const floating* X, Sums* s) noexcept nogil:
    cdef Py_ssize_t d = s.d, move, row, side, cluster, j, n_slots = 0, counted = 0
    cdef double weight, sign
    cdef double* sums
    for cluster in range(s.k):
        s.slot_of[cluster] = -1
    for move in range(s.n_moves):
        row = s.moves[2 * move]
        weight = s.weights[row] if s.weights != NULL else 1.0
        if weight == 0:
            continue
        counted += 1
        for j from 0 <= j < d by CACHE_LINE_VALUES:
            prefetch(X + s.moves[2 * min(move + PREFETCH_ROWS, s.n_moves - 1)] * d + j)
        for side in range(2):
            cluster, sign = s.moves[2 * move + 1] if side else s.labels[row], 1 - 2 * side
            if cluster < 0:
                continue
            if s.slot_of[cluster] < 0:
                s.slot_of[cluster], s.clusters[n_slots] = n_slots, cluster
                memset(s.changes + n_slots * (d + 2), 0, (d + 2) * sizeof(double))
                n_slots += 1
            sums = s.changes + s.slot_of[cluster] * (d + 2)
            for j in range(d):
                sums[j] += sign * weight * (X[row * d + j] - s.centres[cluster * d + j])
            sums[d] += sign * weight
            sums[d + 1] += sign
    s.n_slots, s.counted = n_slots, counted


def sparse_partial_sums(
    X,
    const double[::1] weights,
    const double[:, ::1] centres,
    const int32_t[::1] labels,
    const int32_t[:, ::1] moves,
):
    cdef Sparse rows = sparse_of(X)
    cdef Py_ssize_t move, row, side, cluster, start, entry, j, size = 0, count = 0, counted = 0
    cdef Py_ssize_t d = rows.width
    cdef double weight, sign, x, diff
    for move in range(moves.shape[0]):
        row = moves[move, 0]
        size += 2 * (rows.indptr[row + 1] - rows.indptr[row] + 1) * (1 + (moves[move, 1] >= 0))
    indices_array, changes_array = np.empty(size, np.int64), np.empty((size, 1))
    cdef int64_t[::1] indices = indices_array
    cdef double[:, ::1] changes = changes_array
    with nogil:
        for move in range(moves.shape[0]):
            row = moves[move, 0]
            weight = weights[row] if weights.shape[0] else 1.0
            if weight == 0:
                continue
            counted += 1
            for side in range(2):
                cluster, sign = moves[move, 1] if side else labels[row], 1 - 2 * side
                if cluster < 0:
                    continue
                start = cluster * (2 * d + 2)
                for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                    j, x = index(rows, entry), value(rows.data, entry)
                    diff = x - centres[cluster, j]
                    if fabs(diff) < CLOSE_RTOL * fabs(x):
                        indices[count], changes[count, 0], x = start + d + j, sign * weight, diff
                        count += 1
                    indices[count], changes[count, 0] = start + j, sign * weight * x
                    count += 1
                indices[count], changes[count, 0] = start + 2 * d, sign * weight
                indices[count + 1], changes[count + 1, 0] = start + 2 * d + 1, sign
                count += 2
    return indices_array[:count], changes_array[:count], counted


def scatter_add(indices, changes, sums):
    cdef Py_ssize_t n = len(indices), width = changes.shape[1], i, j
    cdef const int64_t* rows = <int64_t*>address(indices)
    cdef const double* source = <double*>address(changes)
    cdef double* target = <double*>address(sums)
    with nogil:
        for i in range(n):
            for j in range(width):
                target[rows[i] * width + j] += source[i * width + j]
