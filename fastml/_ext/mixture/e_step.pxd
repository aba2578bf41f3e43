# The first half of the E-step on one tile: the twin of _kernels/mixture/e_step.py.

from cython cimport floating

from fastml._ext.linalg.microkernel cimport clear_tile, multiply_add, store_tile
from fastml._ext.linalg.tables cimport block
from fastml._ext.mixture.panels cimport (
    MAX_SUMS, MAX_VECTORS, PANEL_ROWS, VECTORS, Densities, Tile, prefetch_part, fill,
)
from fastml._ext.simd cimport LANES64, inlined, load64, not_inlined, store64, vec64


cdef enum:
    GROUP = 4


cdef inline not_inlined score_matrices(
    Densities model, Py_ssize_t length, Tile t, const floating* upcoming
) noexcept nogil:
    cdef Py_ssize_t d = t.d, n_prefetch = PANEL_ROWS * d // t.k + 1, c, row
    cdef double* prec_chol
    cdef double* panel
    cdef double* out
    for c in range(t.k):
        prec_chol = model.precisions_chol + c % model.n_factors * d * d
        for row from 0 <= row < length by PANEL_ROWS:
            prefetch_part(upcoming, (c * length + row) // PANEL_ROWS, n_prefetch)
            panel, out = t.columns + row, t.resp + c * t.capacity + row
            whiten(panel, &t, model.means + c * d, prec_chol, model.log_normalisers[c], out, NULL)


cdef inline not_inlined score_diagonals(
    Densities model, Py_ssize_t length, Tile t, const floating* upcoming
) noexcept nogil:
    cdef Py_ssize_t d = t.d, groups = (t.k + GROUP - 1) // GROUP, group, c, row
    cdef Py_ssize_t n_prefetch = PANEL_ROWS * d // groups + 1
    cdef double* panel
    for row from 0 <= row < length by PANEL_ROWS:
        panel = t.columns + row
        if model.precisions_chol != NULL:
            whiten(panel, &t, model.centre, model.precisions_chol, 0.0, t.gathered, t.scratch)
            panel = t.scratch
        for group in range(groups):
            prefetch_part(upcoming, row // PANEL_ROWS * groups + group, n_prefetch)
            c = group * GROUP
            if c + GROUP <= t.k:
                score_diagonal(panel, &model, c, GROUP, &t, row)
                continue
            if t.k - c >= 2:
                score_diagonal(panel, &model, c, 2, &t, row)
            if t.k % 2:
                score_diagonal(panel, &model, t.k - 1, 1, &t, row)


cdef inline not_inlined whiten(
    const double* panel, const Tile* t, const double* origin, const double* prec_chol,
    double log_norm, double* out, double* whitened,
) noexcept nogil:
    cdef vec64[MAX_VECTORS] sq_dists
    cdef Py_ssize_t d = t.d, j, v
    fill(sq_dists, VECTORS, 0)
    for j in range(d % GROUP):
        whiten_columns(panel, t, origin, prec_chol + j * d, j, 1, sq_dists, whitened)
    for j from d % GROUP <= j < d by GROUP:
        whiten_columns(panel, t, origin, prec_chol + j * d, j, GROUP, sq_dists, whitened)
    for v in range(VECTORS):
        store64(out + v * LANES64, log_norm - 0.5 * sq_dists[v])


cdef inline inlined whiten_columns(
    const double* panel, const Tile* t, const double* origin, const double* chol_rows,
    Py_ssize_t first, int width, vec64* sq_dists, double* whitened,
) noexcept nogil:
    cdef vec64[MAX_SUMS] z
    cdef Py_ssize_t i
    clear_tile(z, width, VECTORS)
    multiply_add(
        z, width, VECTORS, block(chol_rows, width, first, t.d),
        block(t.offsets, first, PANEL_ROWS, PANEL_ROWS), NULL,
    )
    add_column(panel, t, origin, chol_rows, first, 0, width, z)
    if width == GROUP:  # spelled out, as GCC would not unroll a loop this large
        add_column(panel, t, origin, chol_rows, first + 1, 1, GROUP, z)
        add_column(panel, t, origin, chol_rows, first + 2, 2, GROUP, z)
        add_column(panel, t, origin, chol_rows, first + 3, 3, GROUP, z)
    for i in range(width * VECTORS):
        sq_dists[i % VECTORS] += z[i] * z[i]
    if whitened != NULL:
        store_tile(
            z, width, VECTORS, block(whitened + first * t.capacity, width, PANEL_ROWS, t.capacity)
        )


cdef inline inlined add_column(
    const double* panel, const Tile* t, const double* origin, const double* chol_rows,
    Py_ssize_t a, int first_row, int width, vec64* z,
) noexcept nogil:
    cdef vec64 offset
    cdef int j, v
    for v in range(VECTORS):
        offset = load64(panel + a * t.capacity + v * LANES64) - origin[a]
        store64(t.offsets + a * PANEL_ROWS + v * LANES64, offset)
        for j in range(first_row, width):
            z[j * VECTORS + v] += offset * chol_rows[j * t.d + a]


cdef inline inlined score_diagonal(
    const double* panel, const Densities* model, Py_ssize_t first, int width, const Tile* t,
    Py_ssize_t row,
) noexcept nogil:
    cdef vec64[MAX_SUMS] sq_dists
    cdef vec64 z
    cdef Py_ssize_t d = t.d, at = first * t.capacity + row, a, j, v
    cdef double mean, scale
    fill(sq_dists, width * VECTORS, 0)
    if model.is_spherical:
        for a in range(d):
            for j in range(width):
                for v in range(VECTORS):
                    z = load64(panel + a * t.capacity + v * LANES64)
                    z -= model.means[(first + j) * d + a]
                    sq_dists[j * VECTORS + v] += z * z
        for j in range(width):
            scale = model.scales[first + j]
            for v in range(VECTORS):
                if t.distances != NULL:
                    store64(
                        t.distances + at + j * t.capacity + v * LANES64, sq_dists[j * VECTORS + v]
                    )
                sq_dists[j * VECTORS + v] = sq_dists[j * VECTORS + v] * scale * scale
    else:
        for a in range(d):
            for j in range(width):
                mean = model.means[(first + j) * d + a]
                scale = model.scales[(first + j) * d + a]
                for v in range(VECTORS):
                    z = (load64(panel + a * t.capacity + v * LANES64) - mean) * scale
                    sq_dists[j * VECTORS + v] += z * z
    for j in range(width):
        for v in range(VECTORS):
            z = model.log_normalisers[first + j] - 0.5 * sq_dists[j * VECTORS + v]
            store64(t.resp + at + j * t.capacity + v * LANES64, z)
