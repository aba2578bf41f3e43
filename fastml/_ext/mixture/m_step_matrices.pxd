# The M-step's sums for matrices on one tile: the twin of _kernels/mixture/m_step_matrices.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport (
    BAND, COPIES, MAX_SUMS, PANEL_ROWS, Moments, Tile, fill, pack, whole_panels,
)
from fastml._ext.mixture.responsibilities cimport is_crowded, pick, weigh
from fastml._ext.simd cimport LANES64, load64, splat64, store64, total64, vec64


# One component's rows, and its sums.
cdef struct Triangle:
    const double* panels
    const double* shares
    Py_ssize_t length, d
    const double* origin
    double* band
    double* centred
    double* sums
    double* products


cdef inline void add_products(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows, Moments moments
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), c, taken
    cdef double* shares
    cdef Triangle own
    for c in range(t.k):
        shares = t.shares + c * t.room
        taken = weigh(shares, t.weights, length, moments.negligible_share, moments.counts + c)
        if taken == 0:
            continue
        own = Triangle(
            t.panels, shares, length, d, origins + c * d, t.band, t.centred, moments.sums + c * d,
            moments.squares + c * d * d,
        )
        if not is_crowded(taken, n, (d + 5) // 2):
            own.panels, own.shares = t.spare, t.picked
            own.length = pick(shares, length, rows, t.picked)
            pack(X, d, rows, own.length, t.spare)
        add_triangle(own)


cdef inline void add_triangle(Triangle own) noexcept nogil:
    cdef Py_ssize_t d = own.d, rest = d % BAND, a
    for a from 0 <= a < d - rest by BAND:
        add_band(own, a, BAND)
    if rest == 1:
        add_band(own, d - 1, 1)
    elif rest == 2:
        add_band(own, d - 2, 2)
    elif rest == 3:
        add_band(own, d - 3, 3)


cdef inline void add_band(Triangle own, Py_ssize_t a, int height) noexcept nogil:
    cdef Py_ssize_t b
    add_corner(own, a, height)
    for b from 0 <= b < a by BAND:
        add_square(own, a, height, b)


cdef inline void add_corner(Triangle own, Py_ssize_t a, int height) noexcept nogil:
    cdef vec64[MAX_SUMS] linear, offsets, shifts, corner
    cdef vec64 share, weighted
    cdef Py_ssize_t row, i, j
    cdef const double* columns = own.panels + a * PANEL_ROWS
    fill(linear, height, 0)
    fill(corner, height * BAND, 0)
    for i in range(height):
        shifts[i] = splat64(own.origin[a + i])
    for row from 0 <= row < own.length by LANES64:
        share = load64(own.shares + row)
        for i in range(height):
            offsets[i] = load64(columns + i * PANEL_ROWS) - shifts[i]
            weighted = offsets[i] * share
            store64(own.band + row * BAND + i * LANES64, weighted)
            if COPIES:
                store64(own.centred + a * own.length + row * BAND + i * LANES64, offsets[i])
            linear[i] += weighted
            for j in range(BAND):
                if j <= i:
                    corner[i * BAND + j] += weighted * offsets[j]
        columns += LANES64 + (0 if (row + LANES64) % PANEL_ROWS else (own.d - 1) * PANEL_ROWS)
    for i in range(height):
        own.sums[a + i] += total64(linear[i])
        for j in range(BAND):
            if j <= i:
                own.products[(a + i) * own.d + a + j] += total64(corner[i * BAND + j])


cdef inline void add_square(Triangle own, Py_ssize_t a, int height, Py_ssize_t b) noexcept nogil:
    cdef vec64[MAX_SUMS] square
    cdef vec64 offset
    cdef Py_ssize_t row, i, j
    cdef const double* columns = own.panels + b * PANEL_ROWS
    fill(square, height * BAND, 0)
    for row from 0 <= row < own.length by LANES64:
        for j in range(BAND):
            if COPIES:
                offset = load64(own.centred + b * own.length + row * BAND + j * LANES64)
            else:
                offset = load64(columns + j * PANEL_ROWS) - own.origin[b + j]
            for i in range(height):
                square[i * BAND + j] += load64(own.band + row * BAND + i * LANES64) * offset
        columns += LANES64 + (0 if (row + LANES64) % PANEL_ROWS else (own.d - 1) * PANEL_ROWS)
    for i in range(height):
        for j in range(BAND):
            own.products[(a + i) * own.d + b + j] += total64(square[i * BAND + j])
