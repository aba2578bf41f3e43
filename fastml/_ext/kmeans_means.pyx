"""The update step of k-means: what the rows that moved add to and take from the clusters' sums."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._ext.simd cimport prefetch

cdef enum:
    LOOK_AHEAD = 8
    LINE_VALUES = 8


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


def add_lines(const int64_t[::1] lines, const double[:, ::1] changes, double[:, ::1] sums):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(lines.shape[0]):
            for j in range(changes.shape[1]):
                sums[lines[i], j] += changes[i, j]
