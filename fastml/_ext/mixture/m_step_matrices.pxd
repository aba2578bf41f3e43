# The M-step's sums for matrices on one tile: the twin of _kernels/mixture/m_step_matrices.py.

from cython cimport floating

from fastml._ext.mixture.panels cimport BAND, MAX_HEIGHT, Moments, Tile, fill, gather, whole_panels
from fastml._ext.mixture.responsibilities cimport (
    apply_weights, divide_weights, is_dense, list_nonzero,
)
from fastml._ext.simd cimport LANES64, inlined, load64, not_inlined, store64, total64, vec64


cdef enum:
    MAX_PRODUCTS = 25


# The rows that one component sums, and where the sums go.
cdef struct ComponentRows:
    const double* columns
    const double* resp
    Py_ssize_t length, d, capacity
    const double* origin
    double* band
    double* sums
    double* products


cdef inline void add_products(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, Moments moments
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), c, n_nonzero
    cdef double* resp
    cdef ComponentRows comp
    divide_weights(length, t)
    for c in range(t.k):
        resp = t.resp + c * t.capacity
        n_nonzero = apply_weights(resp, t.weights, length, moments.min_resp, moments.counts + c)
        if n_nonzero == 0:
            continue
        comp = ComponentRows(
            t.columns, resp, length, d, t.capacity, origins + c * d, t.band, moments.sums + c * d,
            moments.squares + c * d * d,
        )
        if not is_dense(n_nonzero, n, (d + 5) // 2):
            comp.columns, comp.resp = t.scratch, t.gathered
            comp.length = list_nonzero(resp, length, t.rows, t.gathered)
            gather(X, comp.length, &t)
        add_triangle(comp)


cdef inline not_inlined add_triangle(ComponentRows comp) noexcept nogil:
    cdef Py_ssize_t d = comp.d, rest = d % BAND, a
    if rest == 1 and d > BAND and MAX_HEIGHT > BAND:
        rest = MAX_HEIGHT
    for a from 0 <= a < d - rest by BAND:
        add_band(comp, a, BAND)
    if rest == 1:
        add_band(comp, d - 1, 1)
    elif rest == 2:
        add_band(comp, d - 2, 2)
    elif rest == 3:
        add_band(comp, d - 3, 3)
    elif rest > BAND:
        add_band(comp, d - MAX_HEIGHT, MAX_HEIGHT)


cdef inline inlined add_band(ComponentRows comp, Py_ssize_t a, int height) noexcept nogil:
    cdef Py_ssize_t b
    add_corner(comp, a, height)
    for b from 0 <= b < a by BAND:
        add_square(comp, a, height, b)


cdef inline inlined add_corner(ComponentRows comp, Py_ssize_t a, int height) noexcept nogil:
    cdef vec64[MAX_PRODUCTS] linear, offsets, corner
    cdef vec64 gamma, weighted
    cdef Py_ssize_t row, i, j
    cdef const double* columns = comp.columns + a * comp.capacity
    fill(linear, height, 0)
    fill(corner, height * height, 0)
    for row from 0 <= row < comp.length by LANES64:
        gamma = load64(comp.resp + row)
        for i in range(height):
            offsets[i] = load64(columns + i * comp.capacity + row) - comp.origin[a + i]
            weighted = offsets[i] * gamma
            store64(comp.band + row * height + i * LANES64, weighted)
            linear[i] += weighted
            for j in range(height):
                if j <= i:
                    corner[i * height + j] += weighted * offsets[j]
    for i in range(height):
        comp.sums[a + i] += total64(linear[i])
        for j in range(height):
            if j <= i:
                comp.products[(a + i) * comp.d + a + j] += total64(corner[i * height + j])


cdef inline inlined add_square(
    ComponentRows comp, Py_ssize_t a, int height, Py_ssize_t b
) noexcept nogil:
    cdef vec64[MAX_PRODUCTS] square
    cdef vec64 offset
    cdef Py_ssize_t row, i, j
    cdef const double* columns = comp.columns + b * comp.capacity
    fill(square, height * BAND, 0)
    for row from 0 <= row < comp.length by LANES64:
        for j in range(BAND):
            offset = load64(columns + j * comp.capacity + row) - comp.origin[b + j]
            for i in range(height):
                square[i * BAND + j] += load64(comp.band + row * height + i * LANES64) * offset
    for i in range(height):
        for j in range(BAND):
            comp.products[(a + i) * comp.d + b + j] += total64(square[i * BAND + j])
