# The M-step's sums for variances on one tile: the twin of _kernels/mixture/m_step_variances.py.

from cython cimport floating

from fastml._ext.mixture.panels cimport MAX_SUMS, VECTORS, Moments, Tile, fill, gather, whole_panels
from fastml._ext.mixture.responsibilities cimport (
    apply_weights, divide_weights, is_dense, list_nonzero,
)
from fastml._ext.simd cimport (
    LANES64, inlined, less64, load64, not_inlined, select64, splat64, total64, vec64,
)


cdef enum:
    WIDTH = 2 * VECTORS
    HALF = VECTORS


cdef inline void add_squares(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, Moments moments
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), n_dense = 0, c, i, a, n_nonzero, count
    cdef bint by_distance = t.distances != NULL
    cdef double* resp
    divide_weights(length, t)
    for c in range(t.k):
        resp = t.resp + c * t.capacity
        n_nonzero = apply_weights(resp, t.weights, length, moments.min_resp, moments.counts + c)
        if by_distance:
            moments.squares[c] += weighted_sum(resp, t.distances + c * t.capacity, length)
        if is_dense(n_nonzero, n, 1 if by_distance else 2):
            t.dense[n_dense] = c
            n_dense += 1
        elif n_nonzero:
            count = list_nonzero(resp, length, t.rows, t.gathered)
            gather(X, count, &t)
            for a from 0 <= a < d by WIDTH:
                add_columns(t.scratch, t.gathered, count, &t, origins, c, a, &moments)
    for a from 0 <= a < d by WIDTH:
        for i in range(n_dense):
            c = t.dense[i]
            resp = t.resp + c * t.capacity
            add_columns(t.columns, resp, length, &t, origins, c, a, &moments)


cdef inline double weighted_sum(
    const double* resp, const double* values, Py_ssize_t length
) noexcept nogil:
    cdef vec64 zero = splat64(0), sums = zero, gamma
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES64:
        gamma = load64(resp + i)
        sums += select64(less64(zero, gamma), gamma * load64(values + i), zero)
    return total64(sums)


cdef inline not_inlined add_columns(
    const double* columns, const double* resp, Py_ssize_t length, const Tile* t,
    const double* origins, Py_ssize_t c, Py_ssize_t first, Moments* moments,
) noexcept nogil:
    cdef const double* origin = origins + c * t.d
    cdef double* sums = moments.sums + c * t.d
    cdef double* squares = NULL if t.distances != NULL else moments.squares + c * t.d
    cdef Py_ssize_t a
    if first + WIDTH <= t.d:
        add_band(columns, t.capacity, resp, length, origin, first, WIDTH, sums, squares)
        return
    if first + HALF <= t.d:
        add_band(columns, t.capacity, resp, length, origin, first, HALF, sums, squares)
        first += HALF
    for a in range(first, t.d):
        add_band(columns, t.capacity, resp, length, origin, a, 1, sums, squares)


cdef inline inlined add_band(
    const double* columns, Py_ssize_t capacity, const double* resp, Py_ssize_t length,
    const double* origin, Py_ssize_t first, int width, double* sums, double* squares,
) noexcept nogil:
    cdef vec64[MAX_SUMS] linear, quadratic
    cdef vec64 offset, weighted
    cdef Py_ssize_t copies = min(WIDTH // width, <int>VECTORS), row, i, a, at
    fill(linear, WIDTH, 0)
    fill(quadratic, WIDTH, 0)
    if squares != NULL:
        for row from 0 <= row < length by copies * LANES64:
            for i in range(copies * width):
                a, at = first + i % width, row + i // width * LANES64
                offset = load64(columns + a * capacity + at) - origin[a]
                weighted = offset * load64(resp + at)
                linear[i] += weighted
                quadratic[i] += weighted * offset
        add_totals(quadratic, copies, width, squares + first)
    else:
        for row from 0 <= row < length by copies * LANES64:
            for i in range(copies * width):
                a, at = first + i % width, row + i // width * LANES64
                linear[i] += (load64(columns + a * capacity + at) - origin[a]) * load64(resp + at)
    add_totals(linear, copies, width, sums + first)


cdef inline inlined add_totals(vec64* sums, int copies, int width, double* out) noexcept nogil:
    cdef int i
    for i in range(width, copies * width):
        sums[i % width] += sums[i]
    for i in range(width):
        out[i] += total64(sums[i])
