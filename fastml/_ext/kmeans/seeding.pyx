"""The rounds of greedy k-means++: the twin of _kernels/kmeans/seeding.py."""

import numpy as np

from fastml._ext.kmeans.exact cimport TILE, address, measure_rows
from fastml._ext.simd cimport LANES64, load64, minimum64, splat64, store64, vec64


cdef struct Round:
    Py_ssize_t n, chunk, n_chunks, width
    const double* weights  # or NULL
    double* closest
    double* potentials


cdef Round round_of(weights, chunk, closest, potentials):
    cdef Round s = Round(
        len(closest), chunk, len(potentials) - 1, potentials.shape[1], <double*>address(weights),
        <double*>address(closest), <double*>address(potentials),
    )
    cdef Py_ssize_t column
    for column in range(s.width):
        s.potentials[s.n_chunks * s.width + column] = 0
    return s


def dense_potentials(X, weights, panels, chunk, closest, potentials):
    cdef Round s = round_of(weights, chunk, closest, potentials)
    cdef Py_ssize_t d = X.shape[1], index, start, n
    cdef bint is_float32 = X.itemsize == 4
    scratch = np.empty(LANES64 + s.chunk * s.width + TILE * (d + LANES64))
    cdef const void* x = address(X)
    cdef const double* packed = <double*>address(panels)
    cdef double* distances = <double*>address(scratch)
    distances += -(<size_t>distances // 8) % LANES64
    cdef double* tile = distances + s.chunk * s.width
    with nogil:
        for index in range(s.n_chunks):
            start = index * s.chunk
            n = min(s.chunk, s.n - start)
            if is_float32:
                measure_rows(<float*>x + start * d, n, d, packed, s.width, tile, distances)
            else:
                measure_rows(<double*>x + start * d, n, d, packed, s.width, tile, distances)
            add_chunk(distances, s, index)


def potentials_from_distances(distances, weights, chunk, closest, potentials):
    cdef Round s = round_of(weights, chunk, closest, potentials)
    cdef const double* values = <double*>address(distances)
    cdef Py_ssize_t index
    with nogil:
        for index in range(s.n_chunks):
            add_chunk(values + index * s.chunk * s.width, s, index)


cdef inline void add_chunk(const double* distances, Round s, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t start = index * s.chunk, column, i
    cdef double* totals = s.potentials + s.n_chunks * s.width
    cdef double nearest
    cdef vec64 potential, masses
    for column from 0 <= column < s.width by LANES64:
        potential = splat64(0)
        for i in range(min(s.chunk, s.n - start)):
            nearest = min(s.closest[start + i], distances[i * s.width])
            s.closest[start + i] = nearest
            masses = minimum64(load64(distances + i * s.width + column), splat64(nearest))
            if s.weights != NULL:
                masses *= s.weights[start + i]
            potential += masses
        store64(s.potentials + index * s.width + column, potential)
        store64(totals + column, load64(totals + column) + potential)


def locate(masses, double target):
    cdef const double* mass = <double*>address(masses)
    cdef Py_ssize_t i, found = 0
    cdef double before = 0, total = 0
    for i in range(len(masses)):
        if mass[i] > 0:
            found, before, total = i, total, total + mass[i]
            if total > target:
                break
    return found, target - before
