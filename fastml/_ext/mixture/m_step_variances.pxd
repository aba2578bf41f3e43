# The M-step's sums for variances on one tile: the twin of _kernels/mixture/m_step_variances.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport (
    BAND, MAX_SUMS, PANEL_ROWS, VECTORS, Moments, Tile, fill, pack, whole_panels,
)
from fastml._ext.mixture.responsibilities cimport is_dense, list_nonzero, apply_weights
from fastml._ext.simd cimport LANES64, less64, load64, select64, splat64, total64, vec64


cdef inline void add_squares(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows, int64_t* dense,
    Moments moments,
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), n_dense = 0, c, i, a, n_nonzero, count
    cdef bint by_distance = t.distances != NULL
    cdef double* resp
    for c in range(t.k):
        resp = t.resp + c * t.capacity
        n_nonzero = apply_weights(resp, t.weights, length, moments.min_resp, moments.counts + c)
        if by_distance:
            moments.squares[c] += weighted_sum(resp, t.distances + c * t.capacity, length)
        if is_dense(n_nonzero, n, 1 if by_distance else 2):
            dense[n_dense] = c
            n_dense += 1
        elif n_nonzero:
            count = list_nonzero(resp, length, rows, t.gathered)
            pack(X, d, rows, count, t.scratch)
            for a from 0 <= a < d by BAND:
                add_columns(t.scratch, t.gathered, count, d, origins, c, a, by_distance, &moments)
    for a from 0 <= a < d by BAND:
        for i in range(n_dense):
            c = dense[i]
            resp = t.resp + c * t.capacity
            add_columns(t.panels, resp, length, d, origins, c, a, by_distance, &moments)


cdef inline double weighted_sum(
    const double* resp, const double* values, Py_ssize_t length
) noexcept nogil:
    cdef vec64 zero = splat64(0), sums = zero, gamma
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES64:
        gamma = load64(resp + i)
        sums += select64(less64(zero, gamma), gamma * load64(values + i), zero)
    return total64(sums)


cdef inline void add_columns(
    const double* panels, const double* resp, Py_ssize_t length, Py_ssize_t d,
    const double* origins, Py_ssize_t c, Py_ssize_t first, bint by_distance, Moments* moments,
) noexcept nogil:
    cdef double* sums = moments.sums + c * d
    cdef double* squares = NULL if by_distance else moments.squares + c * d
    cdef Py_ssize_t a
    if first + BAND <= d:
        add_band(panels, resp, length, d, origins + c * d, first, BAND, sums, squares)
        return
    for a in range(first, d):
        add_band(panels, resp, length, d, origins + c * d, a, 1, sums, squares)


cdef inline void add_band(
    const double* panels, const double* resp, Py_ssize_t length, Py_ssize_t d,
    const double* origin, Py_ssize_t first, int width, double* sums, double* squares,
) noexcept nogil:
    cdef vec64[MAX_SUMS] linear, quadratic
    cdef vec64 gamma, offset, weighted
    cdef Py_ssize_t row, v, j
    fill(linear, 2 * width, 0)
    fill(quadratic, 2 * width, 0)
    if squares != NULL:
        for row from 0 <= row < length by PANEL_ROWS:
            for v in range(VECTORS):
                gamma = load64(resp + row + v * LANES64)
                for j in range(width):
                    offset = load64(panels + row * d + (first + j) * PANEL_ROWS + v * LANES64)
                    offset -= origin[first + j]
                    weighted = offset * gamma
                    linear[2 * j] += weighted
                    quadratic[2 * j + v % 2] += weighted * offset
        for j in range(width):
            squares[first + j] += total64(quadratic[2 * j] + quadratic[2 * j + 1])
    else:
        for row from 0 <= row < length by PANEL_ROWS:
            for v in range(VECTORS):
                gamma = load64(resp + row + v * LANES64)
                for j in range(width):
                    offset = load64(panels + row * d + (first + j) * PANEL_ROWS + v * LANES64)
                    linear[2 * j + v % 2] += (offset - origin[first + j]) * gamma
    for j in range(width):
        sums[first + j] += total64(linear[2 * j] + linear[2 * j + 1])
