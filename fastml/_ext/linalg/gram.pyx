"""The weighted Gram matrix of chosen columns of X - origin, in float64."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from fastml._ext.linalg.microkernel cimport MAX_TILE, add_tile, clear_tile, multiply_add
from fastml._ext.linalg.packing cimport copy_rows
from fastml._ext.linalg.tables cimport Dense, block, dense_of, fetch, submatrix, transposed, value
from fastml._ext.simd cimport LANES64, vec64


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
    cdef Py_ssize_t band = panel.shape[1], row = first, count, strip, i, j, ahead, fetched
    cdef int64_t[::1] rows = np.empty(band, np.int64)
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
                for j from 0 <= j < table.n_columns by STRIP_COLUMNS:
                    copy_rows(
                        submatrix(table, 0, j, count, min(table.n_columns - j, STRIP_COLUMNS)),
                        &panel[j // STRIP_COLUMNS, 0, 0], STRIP_COLUMNS, &rows[0], &origin[j], NULL,
                        &roots[0], 0,
                    )
            elif table.column_step == 1:
                gather_by_rows(table, &origin[0], columns, &rows[0], &roots[0], count, panel)
            else:
                gather_by_columns(table, &origin[0], columns, &rows[0], &roots[0], count, panel)
            ahead = row * table.row_step
            fetched = min(row + band, table.n_rows) * table.row_step * (table.column_step == 1)
            for strip in range(panel.shape[0]):
                for i from max(strip * STRIP_COLUMNS, skipped) <= i < columns.shape[0] by TILE_ROWS:
                    add_products(
                        &panel[i // STRIP_COLUMNS, 0, i % STRIP_COLUMNS], &panel[strip, 0, 0],
                        count, &gram[i - skipped, strip * STRIP_COLUMNS], gram.shape[1], table,
                        min(ahead, fetched),
                    )
                    ahead += count * LANES64


cdef bint is_identity(const Py_ssize_t[::1] columns, Py_ssize_t n_columns) noexcept nogil:
    cdef Py_ssize_t in_place = 0, j
    for j in range(columns.shape[0]):
        in_place += columns[j] == j
    return in_place == n_columns


cdef void gather_by_rows(
    Dense X,
    const double* origin,
    const Py_ssize_t[::1] columns,
    const int64_t* rows,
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


cdef void gather_by_columns(
    Dense X,
    const double* origin,
    const Py_ssize_t[::1] columns,
    const int64_t* rows,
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


cdef inline void add_products(
    const double* lanes, const double* strip, Py_ssize_t count, double* out, Py_ssize_t out_step,
    Dense X, Py_ssize_t ahead,
) noexcept nogil:
    cdef vec64[MAX_TILE] tile
    cdef Dense upcoming = submatrix(Dense(X.values, 0, 0, 0, 1), 0, ahead, 1, count * LANES64)
    clear_tile(tile, TILE_ROWS, 2)
    multiply_add(
        tile, TILE_ROWS, 2, transposed(block(lanes, count, TILE_ROWS, STRIP_COLUMNS)),
        block(strip, count, STRIP_COLUMNS, STRIP_COLUMNS), &upcoming,
    )
    add_tile(tile, TILE_ROWS, 2, block(out, TILE_ROWS, STRIP_COLUMNS, out_step), 1)
