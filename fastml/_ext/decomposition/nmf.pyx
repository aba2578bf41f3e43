"""Coordinate descent on w'Gw / 2 - p'w over w >= 0, for each row w of a factor."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.simd cimport (
    LANES64, absolute64, less64, load64, maximum64, minimum64, select64, splat64, store64, vec64,
)
from fastml._ext.linalg.microkernel cimport multiply_add
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport Dense, Values, block, submatrix, values_of

cdef enum:
    VECTORS = 4
    TILE = VECTORS * LANES64


def extrapolated_step(
    const double[:, ::1] gram,
    linear,
    const Py_ssize_t[::1] order,
    Py_ssize_t sweeps,
    double momentum,
    floating[:, ::1] factor,
    floating[:, ::1] iterate,
):
    cdef Py_ssize_t n = factor.shape[0], k = factor.shape[1], first, count, number, i, t
    cdef Values products = values_of(linear.ravel())
    cdef Values start = Values(&factor[0, 0], floating is float)
    cdef double[:, ::1] work = np.zeros((2 * k + 2, TILE))
    cdef double* tile = &work[0, 0]
    cdef double* linear_tile = &work[k, 0]
    cdef double* violations = &work[2 * k, 0]
    cdef double* tolerances = &work[2 * k + 1, 0]
    cdef double violation = 0, new
    with nogil:
        for first from 0 <= first < n by TILE:
            count = min(<Py_ssize_t>TILE, n - first)
            transpose(start, first, count, k, tile)
            transpose(products, first, count, k, linear_tile)
            for i in range(TILE):
                violations[i], tolerances[i] = 0, -1
            for number in range(sweeps):
                sweep(gram, linear_tile, order, tolerances, violations, tile)
                for i in range(0 if number else count):
                    violation += violations[i]
            for i in range(count):
                for t in range(k):
                    new = tile[t * TILE + i]
                    factor[first + i, t] = max(new + momentum * (new - iterate[first + i, t]), 0.0)
                    iterate[first + i, t] = new
    return violation


def solve_rows(
    const double[:, ::1] gram,
    linear,
    const Py_ssize_t[::1] order,
    Py_ssize_t sweeps,
    const double[::1] tolerances,
    double[::1] violations,
    double[:, ::1] factor,
):
    cdef Py_ssize_t n = factor.shape[0], k = factor.shape[1], first, count, _number, i, t
    cdef Values products = values_of(linear.ravel())
    cdef double[:, ::1] work = np.zeros((2 * k + 2, TILE))
    cdef double* tile = &work[0, 0]
    cdef double* linear_tile = &work[k, 0]
    cdef double* tile_violations = &work[2 * k, 0]
    cdef double* tile_tolerances = &work[2 * k + 1, 0]
    with nogil:
        for first from 0 <= first < n by TILE:
            count = min(<Py_ssize_t>TILE, n - first)
            transpose(Values(&factor[0, 0], False), first, count, k, tile)
            transpose(products, first, count, k, linear_tile)
            for i in range(TILE):
                tile_violations[i] = violations[first + i] if i < count else 0.0
                tile_tolerances[i] = tolerances[first + i] if i < count else 0.0
            for _number in range(sweeps):
                if not any_above(tile_violations, tile_tolerances):
                    break
                sweep(gram, linear_tile, order, tile_tolerances, tile_violations, tile)
            for i in range(count):
                violations[first + i] = tile_violations[i]
                for t in range(k):
                    factor[first + i, t] = tile[t * TILE + i]


cdef void transpose(
    Values rows, Py_ssize_t first, Py_ssize_t count, Py_ssize_t k, double* tile
) noexcept nogil:
    cdef Dense part = submatrix(Dense(rows, first + count, k, k, 1), first, 0, count, k)
    transpose_rows(part, tile, TILE, TILE, <const int64_t*>NULL, NULL, 1, 0)


cdef inline bint any_above(const double* violations, const double* tolerances) noexcept nogil:
    cdef Py_ssize_t above = 0, i
    for i in range(TILE):
        above += violations[i] > tolerances[i]
    return above > 0


cdef void sweep(
    const double[:, ::1] gram,
    const double* linear_tile,
    const Py_ssize_t[::1] order,
    const double* tolerances,
    double* violations,
    double* tile,
) noexcept nogil:
    cdef vec64[VECTORS] gradients, sums, is_open
    cdef vec64 zero = splat64(0), gradient, old, new
    cdef Py_ssize_t k = gram.shape[0], position, t, v
    cdef Dense panel = block(tile, k, TILE, TILE)
    cdef double curvature
    for v in range(VECTORS):
        sums[v] = zero
        is_open[v] = less64(load64(&tolerances[v * LANES64]), load64(&violations[v * LANES64]))
    for position in range(order.shape[0]):
        t = order[position]
        for v in range(VECTORS):
            gradients[v] = -load64(&linear_tile[t * TILE + v * LANES64])
        multiply_add(&gradients[0], 1, VECTORS, block(&gram[t, 0], 1, k, k), panel, NULL)
        curvature = gram[t, t]
        for v in range(VECTORS):
            gradient, old = gradients[v], load64(&tile[t * TILE + v * LANES64])
            sums[v] += absolute64(select64(less64(zero, old), gradient, minimum64(gradient, zero)))
            if curvature > 0:
                new = maximum64(old - gradient * (1 / curvature), zero)
            else:
                new = select64(less64(zero, gradient), zero, old)
            store64(&tile[t * TILE + v * LANES64], select64(is_open[v], new, old))
    for v in range(VECTORS):
        old = load64(&violations[v * LANES64])
        store64(&violations[v * LANES64], select64(is_open[v], sums[v], old))
