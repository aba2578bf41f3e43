"""A linear model's scores, X @ coef.T + intercept, summed in float64 in one trip through X."""

from cython cimport floating

from fastml._ext.simd cimport LANES64, load64, splat64, store64, store64_first, transpose64, vec64
from fastml._ext.linalg.tables cimport Dense, dense_of, fetch, vector_first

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
                pack(table, first, count, column, width, &panel[0, 0], band)
                for k from 0 <= k < coef.shape[0] by TARGETS:
                    add_tiles(&panel[0, 0], count, column, width, coef, &intercept[0], k, sums)
            unpack(&sums[0, 0], band, count, coef.shape[0], &scores[first * coef.shape[0]])


cdef void pack(
    Dense X,
    Py_ssize_t first,
    Py_ssize_t count,
    Py_ssize_t column,
    Py_ssize_t width,
    double* panel,
    Py_ssize_t band,
) noexcept nogil:
    cdef Py_ssize_t start = first * X.row_step + column * X.column_step, i, j, lane, at
    cdef vec64[MAX_LANES] square
    if X.row_step == 1:
        for j in range(width):
            for i from 0 <= i < count by LANES64:
                at = start + j * X.column_step + i
                fetch(X.values, at + band)
                store64(&panel[j * band + i], vector_first(X.values, at, count - i))
        return
    for i from 0 <= i < count by LANES64:
        for j from 0 <= j < width by LANES64:
            for lane in range(LANES64):
                at = start + min(i + lane, count - 1) * X.row_step + j
                fetch(X.values, at + band * X.row_step)
                square[lane] = vector_first(X.values, at, width - j)
            transpose64(square)
            for lane in range(LANES64):
                if j + lane < width:
                    store64(&panel[(j + lane) * band + i], square[lane])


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
    cdef Py_ssize_t band = sums.shape[1], last = coef.shape[0] - 1, i, j, t, v
    cdef vec64[SUMS] tile
    cdef vec64 factor
    for i from 0 <= i < count by VECTORS * LANES64:
        for t in range(TARGETS):
            for v in range(VECTORS):
                tile[t * VECTORS + v] = (
                    load64(&sums[k + t, i + v * LANES64]) if column else splat64(intercept[k + t])
                )
        for j in range(width):
            for t in range(TARGETS):
                factor = splat64(coef[min(k + t, last), column + j])
                for v in range(VECTORS):
                    tile[t * VECTORS + v] += load64(&panel[j * band + i + v * LANES64]) * factor
        for t in range(TARGETS):
            for v in range(VECTORS):
                store64(&sums[k + t, i + v * LANES64], tile[t * VECTORS + v])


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
