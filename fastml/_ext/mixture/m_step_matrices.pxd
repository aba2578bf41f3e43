# The M-step's sums for matrices on one tile: the twin of _kernels/mixture/m_step_matrices.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport (
    BAND, COPY_BAND, MAX_SUMS, PANEL_ROWS, Moments, Tile, fill, pack, whole_panels,
)
from fastml._ext.mixture.responsibilities cimport is_dense, list_nonzero, apply_weights
from fastml._ext.simd cimport LANES64, load64, splat64, store64, total64, vec64


# The rows that one component sums, and where the sums go.
cdef struct ComponentRows:
    const double* panels
    const double* resp
    Py_ssize_t length, d
    const double* origin
    double* band
    double* centred
    double* sums
    double* products


cdef inline void add_products(
    const floating* X, Py_ssize_t n, const double* origins, Tile t, int64_t* rows, Moments moments
) noexcept nogil:
    cdef Py_ssize_t d = t.d, length = whole_panels(n), c, n_nonzero
    cdef double* resp
    cdef ComponentRows comp
    for c in range(t.k):
        resp = t.resp + c * t.capacity
        n_nonzero = apply_weights(resp, t.weights, length, moments.min_resp, moments.counts + c)
        if n_nonzero == 0:
            continue
        comp = ComponentRows(
            t.panels, resp, length, d, origins + c * d, t.band, t.centred, moments.sums + c * d,
            moments.squares + c * d * d,
        )
        if not is_dense(n_nonzero, n, (d + 5) // 2):
            comp.panels, comp.resp = t.scratch, t.gathered
            comp.length = list_nonzero(resp, length, rows, t.gathered)
            pack(X, d, rows, comp.length, t.scratch)
        add_triangle(comp)


cdef inline void add_triangle(ComponentRows comp) noexcept nogil:
    cdef Py_ssize_t d = comp.d, rest = d % BAND, a
    for a from 0 <= a < d - rest by BAND:
        add_band(comp, a, BAND)
    if rest == 1:
        add_band(comp, d - 1, 1)
    elif rest == 2:
        add_band(comp, d - 2, 2)
    elif rest == 3:
        add_band(comp, d - 3, 3)


cdef inline void add_band(ComponentRows comp, Py_ssize_t a, int height) noexcept nogil:
    cdef Py_ssize_t b
    add_corner(comp, a, height)
    for b from 0 <= b < a by BAND:
        add_square(comp, a, height, b)


cdef inline void add_corner(ComponentRows comp, Py_ssize_t a, int height) noexcept nogil:
    cdef vec64[MAX_SUMS] linear, offsets, shifts, corner
    cdef vec64 gamma, weighted
    cdef Py_ssize_t row, i, j
    cdef const double* columns = comp.panels + a * PANEL_ROWS
    fill(linear, height, 0)
    fill(corner, height * BAND, 0)
    for i in range(height):
        shifts[i] = splat64(comp.origin[a + i])
    for row from 0 <= row < comp.length by LANES64:
        gamma = load64(comp.resp + row)
        for i in range(height):
            offsets[i] = load64(columns + i * PANEL_ROWS) - shifts[i]
            weighted = offsets[i] * gamma
            store64(comp.band + row * BAND + i * LANES64, weighted)
            if COPY_BAND:
                store64(comp.centred + a * comp.length + row * BAND + i * LANES64, offsets[i])
            linear[i] += weighted
            for j in range(BAND):
                if j <= i:
                    corner[i * BAND + j] += weighted * offsets[j]
        columns += LANES64 + (0 if (row + LANES64) % PANEL_ROWS else (comp.d - 1) * PANEL_ROWS)
    for i in range(height):
        comp.sums[a + i] += total64(linear[i])
        for j in range(BAND):
            if j <= i:
                comp.products[(a + i) * comp.d + a + j] += total64(corner[i * BAND + j])


cdef inline void add_square(
    ComponentRows comp, Py_ssize_t a, int height, Py_ssize_t b
) noexcept nogil:
    cdef vec64[MAX_SUMS] square
    cdef vec64 offset
    cdef Py_ssize_t row, i, j
    cdef const double* columns = comp.panels + b * PANEL_ROWS
    fill(square, height * BAND, 0)
    for row from 0 <= row < comp.length by LANES64:
        for j in range(BAND):
            if COPY_BAND:
                offset = load64(comp.centred + b * comp.length + row * BAND + j * LANES64)
            else:
                offset = load64(columns + j * PANEL_ROWS) - comp.origin[b + j]
            for i in range(height):
                square[i * BAND + j] += load64(comp.band + row * BAND + i * LANES64) * offset
        columns += LANES64 + (0 if (row + LANES64) % PANEL_ROWS else (comp.d - 1) * PANEL_ROWS)
    for i in range(height):
        for j in range(BAND):
            comp.products[(a + i) * comp.d + b + j] += total64(square[i * BAND + j])
