"""Plain Lloyd iterations on a small table: the twin of _kernels/kmeans/small.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._ext.kmeans.exact cimport nearest_centre


def iterate(
    const floating[:, ::1] X,
    const double[::1] weights,
    Py_ssize_t max_iter,
    double shift_tol,
    double[:, ::1] centres,
    int32_t[::1] labels,
    double[::1] cluster_weights,
    double[:, ::1] offsets,
):
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], c, j, moves, n_iter = 0
    cdef double[:, ::1] origins = np.empty((k, d))
    cdef double inertia = 0, next_shift, shift = INFINITY
    cdef floating rounded
    cdef bint done, extra_pass
    while True:
        with nogil:
            moves = assign(X, weights, centres, labels, cluster_weights, origins, offsets, &inertia)
        done = shift <= shift_tol or n_iter == max_iter or moves == 0
        next_shift = 0
        for c in range(k):
            if cluster_weights[c] == 0:
                return -1, False, inertia
            for j in range(d):
                if done:
                    offsets[c, j] += cluster_weights[c] * (origins[c, j] - centres[c, j])
                else:
                    rounded = <floating>(origins[c, j] + offsets[c, j] / cluster_weights[c])
                    next_shift += (rounded - centres[c, j]) ** 2
                    centres[c, j] = rounded
        if done:
            extra_pass = shift > shift_tol and n_iter < max_iter
            return n_iter + extra_pass, shift <= shift_tol or moves == 0, inertia
        n_iter, shift = n_iter + 1, next_shift


cdef Py_ssize_t assign(
    const floating[:, ::1] X,
    const double[::1] weights,
    const double[:, ::1] centres,
    int32_t[::1] labels,
    double[::1] cluster_weights,
    double[:, ::1] origins,
    double[:, ::1] sums,
    double* inertia,
) noexcept nogil:
    cdef Py_ssize_t row, c, j, moves = 0
    cdef double distance, weight
    inertia[0] = 0
    cluster_weights[:] = 0
    for row in range(X.shape[0]):
        c = nearest_centre(&X[row, 0], centres, &distance)
        weight = weights[row] if weights.shape[0] else 1.0
        moves += weight > 0 and c != labels[row]
        labels[row] = c
        inertia[0] += weight * distance
        if cluster_weights[c] == 0:
            for j in range(X.shape[1]):
                origins[c, j], sums[c, j] = X[row, j], 0
        cluster_weights[c] += weight
        for j in range(X.shape[1]):
            sums[c, j] += weight * (X[row, j] - origins[c, j])
    return moves
