"""A table with one byte for each value, and its products with float32 vectors."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t

from fastml._ext.linalg.levels cimport load_levels
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport Dense, block, dense_of, fetch, submatrix, value, vector
from fastml._ext.simd cimport (
    LANES32, LANES64, greatest64, least64, load32, load64, maximum64, minimum64, prefetch, splat32,
    splat64, store64, total32, vec32, vec64,
)

cdef enum:
    TOP_LEVEL = 255
    GROUP = 4
    STRIP = 64
    BAND = 64
    ROWS_AHEAD = 8
    LEVELS_AHEAD = 2048

cdef double MIN_STEP = 1e-300


def quantise(X, uint8_t[:, ::1] levels, double[::1] lows, double[::1] steps):
    cdef Dense table = dense_of(X), column
    cdef Py_ssize_t n = table.n_rows, j, left, width, top, count
    cdef double[:, ::1] panel = np.empty((STRIP, BAND))
    cdef double[STRIP] highs
    with nogil:
        if table.row_step == 1:
            for j in range(table.n_columns):
                column = submatrix(table, 0, j, n, 1)
                column_range(column, &lows[j], highs)
                steps[j] = step_of(lows[j], highs[0])
                write_levels(column, lows[j], steps[j], &levels[j, 0])
        else:
            for left from 0 <= left < table.n_columns by STRIP:
                width = min(table.n_columns - left, <Py_ssize_t>STRIP)
                strip_ranges(submatrix(table, 0, left, n, width), &lows[left], highs)
                for j in range(width):
                    steps[left + j] = step_of(lows[left + j], highs[j])
                for top from 0 <= top < n by BAND:
                    count = min(n - top, <Py_ssize_t>BAND)
                    transpose_rows(
                        submatrix(table, top, left, count, width), &panel[0, 0], count, BAND,
                        <const int64_t*>NULL, NULL, 1, ROWS_AHEAD,
                    )
                    for j in range(left, left + width):
                        column = block(&panel[j - left, 0], count, 1, 1)
                        write_levels(column, lows[j], steps[j], &levels[j, top])


def bound_correlations(
    X,
    const double[::1] origin,
    const float[::1] r,
    double unit,
    double r_sum,
    bint one_sided,
    double[::1] bounds,
):
    cdef const uint8_t[:, ::1] levels = X.levels
    cdef const double[::1] lows = X.lows, steps = X.steps
    cdef Py_ssize_t n = r.shape[0], unroll = GROUP * LANES32, first, part, i, j
    cdef double error = 0.5 + TOP_LEVEL * (n // unroll + 16) * 2.0**-24, product, estimate
    cdef const uint8_t* column
    cdef vec32[GROUP] sums
    with nogil:
        for j in range(bounds.shape[0]):
            column = &levels[j, 0]
            for part in range(GROUP):
                sums[part] = splat32(0)
            for first from 0 <= first < n by unroll:
                prefetch(column + first + LEVELS_AHEAD)
                for part in range(GROUP):
                    i = first + part * LANES32
                    sums[part] += load_levels(column + i) * load32(&r[i])
            product = total32((sums[0] + sums[1]) + (sums[2] + sums[3]))
            estimate = steps[j] * product + (lows[j] - origin[j]) * r_sum
            bounds[j] = unit * ((estimate if one_sided else fabs(estimate)) + error * steps[j])


cdef inline double step_of(double low, double high) noexcept nogil:
    return max(high - low, MIN_STEP) / TOP_LEVEL


cdef void column_range(Dense column, double* low, double* high) noexcept nogil:
    cdef Py_ssize_t whole = column.n_rows - column.n_rows % LANES64, i
    cdef vec64 lows = splat64(value(column.values, 0)), highs = lows, x
    for i from 0 <= i < whole by LANES64:
        fetch(column.values, i + column.column_step)
        x = vector(column.values, i)
        lows, highs = minimum64(lows, x), maximum64(highs, x)
    low[0], high[0] = least64(lows), greatest64(highs)
    for i in range(whole, column.n_rows):
        low[0] = min(low[0], value(column.values, i))
        high[0] = max(high[0], value(column.values, i))


cdef void strip_ranges(Dense X, double* lows, double* highs) noexcept nogil:
    cdef Py_ssize_t whole = X.n_columns - X.n_columns % LANES64, i, j, start
    cdef vec64 x
    for j in range(X.n_columns):
        lows[j] = highs[j] = value(X.values, j)
    for i in range(X.n_rows):
        start = i * X.row_step
        for j from 0 <= j < whole by LANES64:
            fetch(X.values, start + ROWS_AHEAD * X.row_step + j)
            x = vector(X.values, start + j)
            store64(lows + j, minimum64(load64(lows + j), x))
            store64(highs + j, maximum64(load64(highs + j), x))
        for j in range(whole, X.n_columns):
            lows[j] = min(lows[j], value(X.values, start + j))
            highs[j] = max(highs[j], value(X.values, start + j))


cdef inline void write_levels(
    Dense column, double low, double step, uint8_t* levels
) noexcept nogil:
    cdef double scale = 1 / step
    cdef Py_ssize_t i
    for i in range(column.n_rows):
        levels[i] = <int32_t>((value(column.values, i) - low) * scale + 0.5)
