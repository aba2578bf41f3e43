"""Newton's method on the coefficients that are not zero, with their signs held."""

import numpy as np

from libc.math cimport fabs, sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, store64, total64, vec64
from fastml._ext.linalg.tables cimport subtract_multiple

cdef enum:
    TILE_ROWS = 4
    VECTORS = 3

cdef double DAMPING = 2.0**-44

PADDING = VECTORS * LANES64


def factorise(
    const double[:, ::1] gram,
    const double[::1] l2,
    const Py_ssize_t[::1] support,
    Py_ssize_t first,
    Py_ssize_t last,
    double[:, ::1] factor,
):
    cdef Py_ssize_t size = support.shape[0], tile_width = VECTORS * LANES64, top, count, i, j, k
    cdef double min_pivot, scale
    cdef double* row
    with nogil:
        for top from first <= top < last by TILE_ROWS:
            count = min(<Py_ssize_t>TILE_ROWS, last - top)
            for i in range(top, top + count):
                row = &factor[i, 0]
                for j in range(i, size):
                    row[j] = gram[support[i], support[j]]
                row[i] = (row[i] + l2[support[i]]) * (1 + DAMPING)
            for j from top <= j < size by tile_width:
                subtract_rows_above(factor, top, count, j)
            for i in range(top, top + count):
                row = &factor[i, 0]
                for k in range(top, i):
                    subtract_multiple(&row[i], size - i, factor[k, i], &factor[k, i])
                min_pivot = (gram[support[i], support[i]] + l2[support[i]]) * DAMPING / 2
                scale = 1 / sqrt(row[i]) if row[i] > min_pivot else 0.0
                for j in range(i, size):
                    row[j] *= scale


def active_set_newton(
    const double[::1] signs,
    Py_ssize_t max_steps,
    double[:, ::1] factor,
    double[::1] neg_grad,
    double[::1] values,
):
    cdef Py_ssize_t size = values.shape[0], blocking = 0, _step, i
    cdef double[::1] step = np.empty(size)
    cdef double length
    with nogil:
        for _step in range(max_steps):
            solve(factor, &neg_grad[0], &step[0])
            length, blocking = 1, -1
            for i in range(size):
                if signs[i] * step[i] < 0 and fabs(values[i]) < length * fabs(step[i]):
                    length, blocking = fabs(values[i] / step[i]), i
            for i in range(size):
                values[i] += length * step[i]
                if i == blocking or signs[i] * values[i] < 0:
                    values[i] = 0
                neg_grad[i] *= 1 - length
            if blocking < 0:
                break
            remove(factor, blocking)
    return blocking < 0


def update_support(
    const double[:, ::1] gram,
    const Py_ssize_t[::1] support,
    const double[::1] values,
    double[::1] coef,
    double[::1] correlations,
):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(support.shape[0]):
            j = support[i]
            subtract_multiple(&correlations[0], coef.shape[0], values[i] - coef[j], &gram[j, 0])
            coef[j] = values[i]


cdef inline void subtract_rows_above(
    double[:, ::1] factor, Py_ssize_t top, Py_ssize_t count, Py_ssize_t j
) noexcept nogil:
    cdef vec64[TILE_ROWS][VECTORS] sums
    cdef Py_ssize_t k, r, v
    cdef double* at
    for r in range(TILE_ROWS):
        for v in range(VECTORS):
            sums[r][v] = splat64(0)
    for k in range(top):
        at = &factor[k, 0]
        for r in range(TILE_ROWS):
            for v in range(VECTORS):
                sums[r][v] += load64(at + j + v * LANES64) * at[top + r]
    for r in range(TILE_ROWS):
        if r < count:
            for v in range(VECTORS):
                at = &factor[top + r, j + v * LANES64]
                store64(at, load64(at) - sums[r][v])


cdef void solve(double[:, ::1] factor, const double* neg_grad, double* step) noexcept nogil:
    cdef Py_ssize_t size = factor.shape[0], i, j
    cdef vec64 sums
    for i in range(size):
        step[i] = neg_grad[i]
    for i in range(size):
        step[i] = step[i] / factor[i, i] if factor[i, i] > 0 else 0.0
        subtract_multiple(&step[i + 1], size - i - 1, step[i], &factor[i, i + 1])
    for i in range(size - 1, -1, -1):
        if factor[i, i] > 0:
            sums = splat64(0)
            for j from i + 1 <= j < size by LANES64:
                sums += load64(&factor[i, j]) * load64_first(&step[j], size - j)
            step[i] = (step[i] - total64(sums)) / factor[i, i]


cdef void remove(double[:, ::1] factor, Py_ssize_t removed) noexcept nogil:
    cdef Py_ssize_t size = factor.shape[0], i, j
    cdef double* spare = &factor[removed, 0]
    cdef double* kept
    cdef double length, cosine, sine, a, b
    for i in range(removed + 1, size):
        kept = &factor[i, 0]
        if kept[i] > 0:
            length = sqrt(kept[i] * kept[i] + spare[i] * spare[i])
            cosine, sine = kept[i] / length, spare[i] / length
            for j in range(i, size):
                a, b = kept[j], spare[j]
                kept[j], spare[j] = cosine * a + sine * b, cosine * b - sine * a
    for j in range(removed, size):
        spare[j] = 0
