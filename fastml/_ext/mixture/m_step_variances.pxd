# The M-step's sums for variances on one tile: the twin of _kernels/mixture/m_step_variances.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport (
    BAND, MAX_SUMS, PANEL_ROWS, VECTORS, Moments, Tile, fill, pack, whole_panels,
)
from fastml._ext.mixture.responsibilities cimport is_crowded, pick, weigh
from fastml._ext.simd cimport LANES64, less64, load64, select64, splat64, total64, vec64


cdef inline void add_squares(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows, int64_t* crowded,
    Moments moments,
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), n_crowded = 0, c, i, a, taken, picked
    cdef bint by_distance = t.distances != NULL
    cdef double* shares
    for c in range(t.k):
        shares = t.shares + c * t.room
        taken = weigh(shares, t.weights, length, moments.negligible_share, moments.counts + c)
        if by_distance:
            moments.squares[c] += weighted_sum(shares, t.distances + c * t.room, length)
        if is_crowded(taken, n, 1 if by_distance else 2):
            crowded[n_crowded] = c
            n_crowded += 1
        elif taken:
            picked = pick(shares, length, rows, t.picked)
            pack(X, d, rows, picked, t.spare)
            for a from 0 <= a < d by BAND:
                add_columns(t.spare, t.picked, picked, d, origins, c, a, by_distance, &moments)
    for a from 0 <= a < d by BAND:
        for i in range(n_crowded):
            c = crowded[i]
            shares = t.shares + c * t.room
            add_columns(t.panels, shares, length, d, origins, c, a, by_distance, &moments)


cdef inline double weighted_sum(
    const double* shares, const double* values, Py_ssize_t length
) noexcept nogil:
    cdef vec64 zero = splat64(0), sums = zero, share
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES64:
        share = load64(shares + i)
        sums += select64(less64(zero, share), share * load64(values + i), zero)
    return total64(sums)


cdef inline void add_columns(
    const double* panels, const double* shares, Py_ssize_t length, Py_ssize_t d,
    const double* origins, Py_ssize_t c, Py_ssize_t first, bint by_distance, Moments* moments,
) noexcept nogil:
    cdef double* sums = moments.sums + c * d
    cdef double* squares = NULL if by_distance else moments.squares + c * d
    cdef Py_ssize_t a
    if first + BAND <= d:
        add_band(panels, shares, length, d, origins + c * d, first, BAND, sums, squares)
        return
    for a in range(first, d):
        add_band(panels, shares, length, d, origins + c * d, a, 1, sums, squares)


cdef inline void add_band(
    const double* panels, const double* shares, Py_ssize_t length, Py_ssize_t d,
    const double* origin, Py_ssize_t first, int width, double* sums, double* squares,
) noexcept nogil:
    cdef vec64[MAX_SUMS] linear, quadratic
    cdef vec64 share, offset, weighted
    cdef Py_ssize_t row, v, j
    fill(linear, 2 * width, 0)
    fill(quadratic, 2 * width, 0)
    if squares != NULL:
        for row from 0 <= row < length by PANEL_ROWS:
            for v in range(VECTORS):
                share = load64(shares + row + v * LANES64)
                for j in range(width):
                    offset = load64(panels + row * d + (first + j) * PANEL_ROWS + v * LANES64)
                    offset -= origin[first + j]
                    weighted = offset * share
                    linear[2 * j] += weighted
                    quadratic[2 * j + v % 2] += weighted * offset
        for j in range(width):
            squares[first + j] += total64(quadratic[2 * j] + quadratic[2 * j + 1])
    else:
        for row from 0 <= row < length by PANEL_ROWS:
            for v in range(VECTORS):
                share = load64(shares + row + v * LANES64)
                for j in range(width):
                    offset = load64(panels + row * d + (first + j) * PANEL_ROWS + v * LANES64)
                    linear[2 * j + v % 2] += (offset - origin[first + j]) * share
    for j in range(width):
        sums[first + j] += total64(linear[2 * j] + linear[2 * j + 1])
