"""Distances of a few wide rows: the twin of _kernels/mixture/few_rows.py.

Whole vectors and the final partial vector have separate loops, because only the latter needs masks.
"""

from cython cimport floating

from fastml._ext.linalg.microkernel cimport clear_tile, multiply_add, store_tile
from fastml._ext.linalg.tables cimport block
from fastml._ext.mixture.panels cimport MAX_SUMS, MAX_VECTORS, PANEL_ROWS, VECTORS, fill
from fastml._ext.simd cimport LANES64, absolute64, load64, load64_first, total64, vec64


cdef enum:
    GROUP = 4


def are_upper(const floating[:, :, ::1] factors):
    cdef vec64[MAX_VECTORS] sums
    cdef Py_ssize_t m, a, j, v
    cdef const floating* chol_row
    with nogil:
        fill(sums, VECTORS, 0)
        for m in range(factors.shape[0]):
            for a in range(factors.shape[1]):
                chol_row = &factors[m, a, 0]
                for j from 0 <= j <= a - PANEL_ROWS by PANEL_ROWS:
                    for v in range(VECTORS):
                        sums[v] += absolute64(load64(chol_row + j + v * LANES64))
                for j from a - a % PANEL_ROWS <= j < a by LANES64:
                    sums[0] += absolute64(load64_first(chol_row + j, a - j))
        for v in range(1, VECTORS):
            sums[0] += sums[v]
    return total64(sums[0]) == 0


def whiten(
    const double[:, :, ::1] rows, const floating[:, :, ::1] factors, double[:, :, ::1] out
):
    cdef Py_ssize_t n = rows.shape[1], d = rows.shape[2], m, column, top, depth
    cdef vec64[MAX_SUMS] z
    with nogil:
        for m in range(rows.shape[0]):
            for column from 0 <= column < d by PANEL_ROWS:
                depth = min(column + PANEL_ROWS, d)
                for top from 0 <= top < n by GROUP:
                    clear_tile(z, GROUP, VECTORS)
                    multiply_add(
                        z, GROUP, VECTORS, block(&rows[m, top, 0], n - top, depth, d),
                        block(&factors[m, 0, column], depth, d - column, d), NULL,
                    )
                    store_tile(
                        z, GROUP, VECTORS, block(&out[m, top, column], n - top, d - column, d)
                    )


def squared_distances(
    const double[:, ::1] rows, const floating[:, ::1] means, const floating[:, ::1] scales,
    double[:, ::1] out,
):
    cdef Py_ssize_t n = rows.shape[0], d = rows.shape[1], k = means.shape[0], first, top, a, i, j
    cdef Py_ssize_t whole = d - d % LANES64
    cdef Py_ssize_t[GROUP] starts
    cdef const double* chosen[MAX_VECTORS]
    cdef vec64[MAX_SUMS] sq_dists
    cdef const floating* centres = &means[0, 0]
    cdef const floating* factors = &scales[0, 0] if scales.shape[0] else NULL
    with nogil:
        for first from 0 <= first < k by GROUP:
            for j in range(GROUP):
                starts[j] = min(first + j, k - 1) * d
            for top from 0 <= top < n by VECTORS:
                for i in range(VECTORS):
                    chosen[i] = &rows[min(top + i, n - 1), 0]
                fill(sq_dists, GROUP * VECTORS, 0)
                for a from 0 <= a < whole by LANES64:
                    add_columns(chosen, centres, factors, starts, a, LANES64, sq_dists)
                add_columns(chosen, centres, factors, starts, whole, d - whole, sq_dists)
                for j in range(GROUP):
                    for i in range(VECTORS):
                        out[min(first + j, k - 1), min(top + i, n - 1)] = total64(
                            sq_dists[j * VECTORS + i]
                        )


cdef inline void add_columns(
    const double** rows, const floating* means, const floating* scales, const Py_ssize_t* starts,
    Py_ssize_t a, Py_ssize_t width, vec64* sq_dists,
) noexcept nogil:
    cdef vec64 z
    cdef Py_ssize_t i, j
    for j in range(GROUP):
        for i in range(VECTORS):
            z = load_up_to(rows[i] + a, width) - load_up_to(means + starts[j] + a, width)
            if scales != NULL:
                z *= load_up_to(scales + starts[j] + a, width)
            sq_dists[j * VECTORS + i] += z * z


cdef inline vec64 load_up_to(const floating* values, Py_ssize_t count) noexcept nogil:
    if count >= LANES64:
        return load64(values)
    return load64_first(values, count)
