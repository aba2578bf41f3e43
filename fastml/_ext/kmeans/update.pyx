"""The update step of k-means: what the rows that moved add to and take from the clusters' sums."""

import numpy as np

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._ext.simd cimport prefetch
from fastml._ext.linalg.tables cimport Sparse, index, sparse_of, value

cdef enum:
    LOOK_AHEAD = 8
    LINE_VALUES = 8

cdef double NEAR = 2.0**-10


def tally(
    const floating[:, ::1] X,
    const double[::1] weights,
    const double[:, ::1] centres,
    const int32_t[::1] labels,
    const int32_t[:, ::1] moves,
):
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], n_moves = moves.shape[0]
    cdef Py_ssize_t move, row, side, cluster, j, lines = 0, counted = 0
    cdef double weight, sign
    cdef double* line
    clusters_array = np.empty(min(k, 2 * n_moves), np.int64)
    changes_array = np.empty((len(clusters_array), d + 2))
    cdef int64_t[::1] clusters = clusters_array, line_of = np.full(k, -1, np.int64)
    cdef double[:, ::1] changes = changes_array
    with nogil:
        for move in range(n_moves):
            row = moves[move, 0]
            weight = weights[row] if weights.shape[0] else 1.0
            if weight == 0:
                continue
            counted += 1
            for j from 0 <= j < d by LINE_VALUES:
                prefetch(&X[moves[min(move + LOOK_AHEAD, n_moves - 1), 0], j])
            for side in range(2):
                cluster, sign = moves[move, 1] if side else labels[row], 1 - 2 * side
                if cluster < 0:
                    continue
                if line_of[cluster] < 0:
                    line_of[cluster], clusters[lines] = lines, cluster
                    memset(&changes[lines, 0], 0, (d + 2) * sizeof(double))
                    lines += 1
                line = &changes[line_of[cluster], 0]
                for j in range(d):
                    line[j] += sign * weight * (X[row, j] - centres[cluster, j])
                line[d] += sign * weight
                line[d + 1] += sign
    return clusters_array[:lines], changes_array[:lines], counted


def tally_sparse(
    X,
    const double[::1] weights,
    const double[:, ::1] centres,
    const int32_t[::1] labels,
    const int32_t[:, ::1] moves,
):
    cdef Sparse rows = sparse_of(X)
    cdef Py_ssize_t move, row, side, cluster, line, entry, j, size = 0, count = 0, counted = 0
    cdef Py_ssize_t d = rows.width
    cdef double weight, sign, x, gap
    for move in range(moves.shape[0]):
        row = moves[move, 0]
        size += 2 * (rows.indptr[row + 1] - rows.indptr[row] + 1) * (1 + (moves[move, 1] >= 0))
    places_array, changes_array = np.empty(size, np.int64), np.empty((size, 1))
    cdef int64_t[::1] places = places_array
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
                line = cluster * (2 * d + 2)
                for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                    j, x = index(rows, entry), value(rows.data, entry)
                    gap = x - centres[cluster, j]
                    if fabs(gap) < NEAR * fabs(x):
                        places[count], changes[count, 0], x = line + d + j, sign * weight, gap
                        count += 1
                    places[count], changes[count, 0] = line + j, sign * weight * x
                    count += 1
                places[count], changes[count, 0] = line + 2 * d, sign * weight
                places[count + 1], changes[count + 1, 0] = line + 2 * d + 1, sign
                count += 2
    return places_array[:count], changes_array[:count], counted


def add_lines(const int64_t[::1] lines, const double[:, ::1] changes, double[:, ::1] sums):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(lines.shape[0]):
            for j in range(changes.shape[1]):
                sums[lines[i], j] += changes[i, j]
