"""The update step of k-means: the twin of _kernels/kmeans/update.py."""

import numpy as np

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._ext.simd cimport prefetch
from fastml._ext.linalg.tables cimport Sparse, index, sparse_of, value

cdef enum:
    PREFETCH_ROWS = 8
    CACHE_LINE_VALUES = 8

cdef double CLOSE_RTOL = 2.0**-10


def partial_sums(
    const floating[:, ::1] X,
    const double[::1] weights,
    const double[:, ::1] centres,
    const int32_t[::1] labels,
    const int32_t[:, ::1] moves,
):
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], n_moves = moves.shape[0]
    cdef Py_ssize_t move, row, side, cluster, j, n_slots = 0, counted = 0
    cdef double weight, sign
    cdef double* sums
    clusters_array = np.empty(min(k, 2 * n_moves), np.int64)
    changes_array = np.empty((len(clusters_array), d + 2))
    cdef int64_t[::1] clusters = clusters_array, slot_of = np.full(k, -1, np.int64)
    cdef double[:, ::1] changes = changes_array
    with nogil:
        for move in range(n_moves):
            row = moves[move, 0]
            weight = weights[row] if weights.shape[0] else 1.0
            if weight == 0:
                continue
            counted += 1
            for j from 0 <= j < d by CACHE_LINE_VALUES:
                prefetch(&X[moves[min(move + PREFETCH_ROWS, n_moves - 1), 0], j])
            for side in range(2):
                cluster, sign = moves[move, 1] if side else labels[row], 1 - 2 * side
                if cluster < 0:
                    continue
                if slot_of[cluster] < 0:
                    slot_of[cluster], clusters[n_slots] = n_slots, cluster
                    memset(&changes[n_slots, 0], 0, (d + 2) * sizeof(double))
                    n_slots += 1
                sums = &changes[slot_of[cluster], 0]
                for j in range(d):
                    sums[j] += sign * weight * (X[row, j] - centres[cluster, j])
                sums[d] += sign * weight
                sums[d + 1] += sign
    return clusters_array[:n_slots], changes_array[:n_slots], counted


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


def scatter_add(const int64_t[::1] indices, const double[:, ::1] changes, double[:, ::1] sums):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(indices.shape[0]):
            for j in range(changes.shape[1]):
                sums[indices[i], j] += changes[i, j]
