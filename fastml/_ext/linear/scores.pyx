"""A linear model's scores, X @ coef.T + intercept, summed in float64 in one trip through X."""

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.linalg.microkernel cimport multiply_add, store_tile
from fastml._ext.linalg.packing cimport copy_rows, transpose_rows
from fastml._ext.linalg.tables cimport Dense, block, dense_of, submatrix, transposed
from fastml._ext.simd cimport LANES64, load64, splat64, store64_first, transpose64, vec64

cdef enum:
    VECTORS = 3
    TARGETS = 4
    SUMS = VECTORS * TARGETS
    MAX_LANES = 8

STRIP = VECTORS * LANES64


def write_scores(
    X,
    const double[:, ::1] coef,
    const double[::1] intercept,
    double[:, ::1] panel,
    double[:, ::1] sums,
    floating[::1] scores,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t depth = panel.shape[0], band = panel.shape[1], first, count, column, width, k
    with nogil:
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            for column from 0 <= column < table.n_columns by depth:
                width = min(depth, table.n_columns - column)
                pack(submatrix(table, first, column, table.n_rows - first, width), count, panel)
                for k from 0 <= k < coef.shape[0] by TARGETS:
                    add_tiles(&panel[0, 0], count, column, width, coef, &intercept[0], k, sums)
            unpack(&sums[0, 0], band, count, coef.shape[0], &scores[first * coef.shape[0]])


cdef void pack(Dense X, Py_ssize_t count, double[:, ::1] panel) noexcept nogil:
    cdef Py_ssize_t band = panel.shape[1]
    if X.row_step == 1:
        X.n_rows = count
        copy_rows(transposed(X), &panel[0, 0], band, NULL, NULL, NULL, NULL, band)
    else:
        transpose_rows(X, &panel[0, 0], count, band, <const int64_t*>NULL, NULL, 1, band)


cdef inline void add_tiles(
    const double* panel,
    Py_ssize_t count,
    Py_ssize_t column,
    Py_ssize_t width,
    const double[:, ::1] coef,
    const double* intercept,
    Py_ssize_t k,
    double[:, ::1] sums,
) noexcept nogil:
    cdef Py_ssize_t band = sums.shape[1], strip = VECTORS * LANES64, i, t, v
    cdef vec64[SUMS] tile
    cdef Dense factors = block(&coef[k, column], coef.shape[0] - k, width, coef.shape[1])
    for i from 0 <= i < count by strip:
        for t in range(TARGETS):
            for v in range(VECTORS):
                tile[t * VECTORS + v] = (
                    load64(&sums[k + t, i + v * LANES64]) if column else splat64(intercept[k + t])
                )
        multiply_add(tile, TARGETS, VECTORS, factors, block(panel + i, width, strip, band), NULL)
        store_tile(tile, TARGETS, VECTORS, block(&sums[k, i], TARGETS, strip, band))


cdef void unpack(
    const double* sums, Py_ssize_t band, Py_ssize_t count, Py_ssize_t n_targets, floating* scores
) noexcept nogil:
    cdef Py_ssize_t i, k, lane
    cdef vec64[MAX_LANES] square
    for i from 0 <= i < count by LANES64:
        if n_targets == 1:
            store64_first(&scores[i], load64(&sums[i]), count - i)
            continue
        for k from 0 <= k < n_targets by LANES64:
            for lane in range(LANES64):
                square[lane] = load64(&sums[(k + lane) * band + i])
            transpose64(square)
            for lane in range(LANES64):
                if i + lane < count:
                    store64_first(&scores[(i + lane) * n_targets + k], square[lane], n_targets - k)
