"""The weighted Gram matrix of chosen columns of X - origin, in float64."""

import numpy as np

from libc.math cimport sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, store64, vec64
from fastml._ext.linalg.tables cimport Dense, Values, dense_of, fetch, value, vector_first

cdef extern from *:
    """
    #define STRIP_COLUMNS (2 * LANES64)
    #define TILE_ROWS (LANES64 < 4 ? 4 : LANES64)
    """
    enum:
        STRIP_COLUMNS
        TILE_ROWS

cdef enum:
    ROWS_AHEAD = 4
    COLUMNS_AHEAD = 2

STRIP = STRIP_COLUMNS


def add_gram(
    X,
    const double[::1] origin,
    const Py_ssize_t[::1] columns,
    const double[::1] weights,
    Py_ssize_t first,
    Py_ssize_t last,
    Py_ssize_t skipped,
    double[:, :, ::1] panel,
    double[:, ::1] gram,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = panel.shape[1], row = first, count, strip, i, ahead, fetched
    cdef Py_ssize_t[::1] rows = np.empty(band, np.intp)
    cdef double[::1] roots = np.empty(band)
    cdef bint by_vector = table.column_step == 1 and is_identity(columns, table.n_columns)
    cdef double weight
    with nogil:
        while row < last:
            count = 0
            while row < last and count < band:
                weight = weights[row] if weights.shape[0] else 1.0
                rows[count], roots[count] = row, sqrt(weight)
                count += weight > 0
                row += 1
            if by_vector:
                pack_whole_rows(table, &origin[0], &rows[0], &roots[0], count, panel)
            elif table.column_step == 1:
                pack_from_rows(table, &origin[0], columns, &rows[0], &roots[0], count, panel)
            else:
                pack_columns(table, &origin[0], columns, &rows[0], &roots[0], count, panel)
            ahead = row * table.row_step
            fetched = min(row + band, table.n_rows) * table.row_step * (table.column_step == 1)
            for strip in range(panel.shape[0]):
                for i from max(strip * STRIP_COLUMNS, skipped) <= i < columns.shape[0] by TILE_ROWS:
                    add_tile(
                        &panel[strip, 0, 0],
                        &panel[i // STRIP_COLUMNS, 0, i % STRIP_COLUMNS],
                        count,
                        &gram[i - skipped, strip * STRIP_COLUMNS],
                        gram.shape[1],
                        table.values,
                        min(ahead, fetched),
                    )
                    ahead += count * LANES64


cdef bint is_identity(const Py_ssize_t[::1] columns, Py_ssize_t n_columns) noexcept nogil:
    cdef Py_ssize_t in_place = 0, j
    for j in range(columns.shape[0]):
        in_place += columns[j] == j
    return in_place == n_columns


cdef void pack_whole_rows(
    Dense X,
    const double* origin,
    const Py_ssize_t* rows,
    const double* roots,
    Py_ssize_t count,
    double[:, :, ::1] panel,
) noexcept nogil:
    cdef Py_ssize_t i, j, start, left
    cdef vec64 x
    for i in range(count):
        start = rows[i] * X.row_step
        for j from 0 <= j < X.n_columns by LANES64:
            left = X.n_columns - j
            x = vector_first(X.values, start + j, left) - load64_first(&origin[j], left)
            store64(&panel[j // STRIP_COLUMNS, i, j % STRIP_COLUMNS], x * roots[i])


cdef void pack_from_rows(
    Dense X,
    const double* origin,
    const Py_ssize_t[::1] columns,
    const Py_ssize_t* rows,
    const double* roots,
    Py_ssize_t count,
    double[:, :, ::1] panel,
) noexcept nogil:
    cdef Py_ssize_t i, start, ahead, column
    cdef size_t j
    cdef double x
    for i in range(count):
        start = rows[i] * X.row_step
        ahead = rows[min(i + ROWS_AHEAD, count - 1)] * X.row_step
        for j in range(<size_t>columns.shape[0]):
            column = columns[j]
            fetch(X.values, ahead + column)
            x = value(X.values, start + column) - origin[column]
            panel[j // STRIP_COLUMNS, i, j % STRIP_COLUMNS] = x * roots[i]


cdef void pack_columns(
    Dense X,
    const double* origin,
    const Py_ssize_t[::1] columns,
    const Py_ssize_t* rows,
    const double* roots,
    Py_ssize_t count,
    double[:, :, ::1] panel,
) noexcept nogil:
    cdef Py_ssize_t i, j, start, ahead
    cdef double shift
    cdef double* lane
    for j in range(columns.shape[0]):
        start, shift = columns[j] * X.column_step, origin[columns[j]]
        lane = &panel[j // STRIP_COLUMNS, 0, j % STRIP_COLUMNS]
        ahead = columns[min(j + COLUMNS_AHEAD, columns.shape[0] - 1)] * X.column_step
        for i in range(count):
            fetch(X.values, ahead + rows[i])
            lane[i * STRIP_COLUMNS] = (value(X.values, start + rows[i]) - shift) * roots[i]


cdef inline void add_tile(
    const double* strip,
    const double* lanes,
    Py_ssize_t count,
    double* corner,
    Py_ssize_t width,
    Values values,
    Py_ssize_t ahead,
) noexcept nogil:
    cdef vec64[TILE_ROWS] lows, highs
    cdef vec64 low, high
    cdef Py_ssize_t k, r
    cdef double* row
    for r in range(TILE_ROWS):
        lows[r], highs[r] = splat64(0), splat64(0)
    for k in range(count):
        fetch(values, ahead + k * LANES64)
        low, high = load64(&strip[k * STRIP_COLUMNS]), load64(&strip[k * STRIP_COLUMNS + LANES64])
        for r in range(TILE_ROWS):
            lows[r] += low * lanes[k * STRIP_COLUMNS + r]
            highs[r] += high * lanes[k * STRIP_COLUMNS + r]
    for r in range(TILE_ROWS):
        row = corner + r * width
        store64(row, load64(row) + lows[r])
        store64(row + LANES64, load64(row + LANES64) + highs[r])
