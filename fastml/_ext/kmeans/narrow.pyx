"""Labels for rows of few columns: the twin of _kernels/kmeans/narrow.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._ext.kmeans.exact cimport nearest_centre
from fastml._ext.simd cimport (
    LANES64,
    less64,
    load64,
    maximum64,
    minimum64,
    select64,
    splat64,
    store64,
    vec64,
)


cdef extern from *:
    const double TIE_RTOL "1e-13"
    const double TIE_ATOL "1e-300"

cdef enum:
    CHUNK_ROWS = 256


def label_directly(const floating[:, ::1] X, const double[:, ::1] centres, int32_t[::1] labels):
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], first, count, i, j, lane, c, ties = 0
    cdef double[:, ::1] columns = np.zeros((d, CHUNK_ROWS))
    cdef double found[CHUNK_ROWS]
    cdef double min_distance
    cdef vec64 label, nearest, second, distance, diff, clear
    with nogil:
        for first from 0 <= first < n by CHUNK_ROWS:
            count = min(CHUNK_ROWS, n - first)
            for j in range(d):
                for i in range(count):
                    columns[j, i] = X[first + i, j]
            for lane from 0 <= lane < count by LANES64:
                label, nearest, second = splat64(0), splat64(INFINITY), splat64(INFINITY)
                for c in range(centres.shape[0]):
                    distance = splat64(0)
                    for j in range(d):
                        diff = load64(&columns[j, lane]) - centres[c, j]
                        distance += diff * diff
                    label = select64(less64(distance, nearest), splat64(c), label)
                    second = minimum64(maximum64(distance, nearest), second)
                    nearest = minimum64(distance, nearest)
                clear = less64(nearest * (1 + TIE_RTOL) + TIE_ATOL, second)
                store64(&found[lane], select64(clear, label, splat64(-1)))
            for i in range(count):
                labels[first + i] = <int32_t>found[i]
                if found[i] < 0:
                    labels[first + i] = nearest_centre(&X[first + i, 0], centres, &min_distance)
                    ties += 1
    return ties
