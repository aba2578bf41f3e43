"""Coordinate descent on (rss + sum l2 w^2) / 2 + sum l1 |w|, and its duality gap."""

import numpy as np

from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport uint8_t

from fastml._ext.simd cimport LANES32, load32, prefetch, splat32, store32, total32, vec32
from fastml._ext.linalg.bands cimport column_dot
from fastml._ext.linalg.levels cimport load_levels
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, Values, add_sparse_column, dense_of, index, sparse_dot, sparse_of, value,
)
from fastml._ext.linalg.vectors cimport subtract_multiple
from fastml._ext.linear.soft_threshold cimport soft_threshold

cdef enum:
    GROUP = 4

cdef double FREE_FACTOR = 1000


def sweep_gram(
    const double[:, ::1] gram,
    Py_ssize_t first,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    Py_ssize_t sweeps,
    double[::1] coef,
    double[::1] correlations,
):
    cdef Py_ssize_t size = coef.shape[0], _sweep, j
    cdef const double* row
    cdef double new, step
    with nogil:
        for _sweep in range(sweeps):
            for j in range(size):
                row = &gram[first + j, first]
                new = soft_threshold(coef[j], correlations[j], row[j], l1[j], l2[j], positive)
                step = new - coef[j]
                if step != 0:
                    coef[j] = new
                    subtract_multiple(&correlations[0], size, step, row)


def subtract_rows(
    const double[:, ::1] gram,
    Py_ssize_t first,
    const Py_ssize_t[::1] rows,
    const double[::1] steps,
    double[::1] correlations,
):
    cdef Py_ssize_t size = correlations.shape[0], whole = rows.shape[0] - rows.shape[0] % 4, i, j
    cdef const double* a
    cdef const double* b
    cdef const double* c
    cdef const double* d
    cdef double p, q, r, s
    with nogil:
        for j from 0 <= j < whole by 4:
            a, b = &gram[rows[j], first], &gram[rows[j + 1], first]
            c, d = &gram[rows[j + 2], first], &gram[rows[j + 3], first]
            p, q, r, s = steps[j], steps[j + 1], steps[j + 2], steps[j + 3]
            for i in range(size):
                correlations[i] = correlations[i] - p * a[i] - q * b[i] - r * c[i] - s * d[i]
        for j in range(whole, rows.shape[0]):
            subtract_multiple(&correlations[0], size, steps[j], &gram[rows[j], first])


def sweep_dense(
    X,
    const Py_ssize_t[::1] columns,
    const double[::1] origin,
    const double[::1] mean_offset,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    const double[::1] weights,
    double offset,
    double[::1] coef,
    double[::1] correlations,
    double[::1] residual,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t n = table.n_rows, i, j, start, ahead
    cdef double[::1] gathered = np.empty(0 if table.row_step == 1 else n)
    cdef Values column = table.values if table.row_step == 1 else Values(&gathered[0], False)
    cdef const double* row_weights = &weights[0] if weights.shape[0] else NULL
    cdef double shift, product, new, step
    with nogil:
        for j in range(columns.shape[0]):
            start, shift = columns[j] * table.column_step, origin[j]
            if gathered.shape[0]:
                for i in range(n):
                    gathered[i] = value(table.values, start + i * table.row_step)
                start = 0
            ahead = columns[min(j + 1, columns.shape[0] - 1)] * table.column_step
            product = column_dot(
                column, start, shift, row_weights, &residual[0], n, table.values, ahead
            )
            correlations[j] = product / (1 if row_weights else n) + mean_offset[j] * offset
            new = soft_threshold(
                coef[j], correlations[j], norms[j] * norms[j], l1[j], l2[j], positive
            )
            step = new - coef[j]
            if step != 0:
                coef[j], offset = new, offset + step * mean_offset[j]
                for i in range(n):
                    residual[i] -= step * (value(column, start + i) - shift)
    return offset


def sweep_sparse(
    X,
    const Py_ssize_t[::1] columns,
    const double[::1] origin,
    const double[::1] mean_offset,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    const double[::1] weights,
    double offset,
    double[::1] coef,
    double[::1] correlations,
    double[::1] residual,
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t i, j, at, column
    cdef double shift, product, new, step
    with nogil:
        for j in range(columns.shape[0]):
            column, shift, product = columns[j], origin[j], 0
            if weights.shape[0]:
                for at in range(table.indptr[column], table.indptr[column + 1]):
                    i = index(table, at)
                    product += (value(table.data, at) - shift) * weights[i] * residual[i]
            else:
                product = sparse_dot(table, column, shift, &residual[0]) / table.width
            correlations[j] = product + mean_offset[j] * offset
            new = soft_threshold(
                coef[j], correlations[j], norms[j] * norms[j], l1[j], l2[j], positive
            )
            step = new - coef[j]
            if step != 0:
                coef[j], offset = new, offset + step * mean_offset[j]
                add_sparse_column(table, column, shift, -step, &residual[0])
    return offset


def sweep_quantised(
    const uint8_t[:, ::1] levels,
    const Py_ssize_t[::1] columns,
    const float[::1] slopes,
    const float[::1] shifts,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    const double[::1] first_correlations,
    const float[::1] weights,
    double unit,
    double[::1] coef,
    double[::1] correlations,
    float[::1] scores,
):
    cdef Py_ssize_t n = scores.shape[0], unroll = GROUP * LANES32, first, part, i, j
    cdef const uint8_t* column
    cdef const uint8_t* upcoming
    cdef float* changes = &scores[0]
    cdef vec32[GROUP] sums
    cdef vec32 slope, shift, step, x
    cdef double product, new
    with nogil:
        for j in range(columns.shape[0]):
            column = &levels[columns[j], 0]
            upcoming = &levels[columns[min(j + 1, columns.shape[0] - 1)], 0]
            slope, shift = splat32(slopes[j]), splat32(shifts[j])
            for part in range(GROUP):
                sums[part] = splat32(0)
            for first from 0 <= first < n by unroll:
                prefetch(upcoming + first)
                for part in range(GROUP):
                    i = first + part * LANES32
                    x = load_levels(column + i) * slope + shift
                    sums[part] += x * (load32(&weights[i]) * load32(changes + i))
            product = total32((sums[0] + sums[1]) + (sums[2] + sums[3]))
            correlations[j] = first_correlations[j] - unit * norms[j] * product
            new = soft_threshold(
                coef[j], correlations[j], norms[j] * norms[j], l1[j], l2[j], positive
            )
            if new != coef[j]:
                step, coef[j] = splat32((new - coef[j]) * norms[j] / unit), new
                slope, shift = slope * step, shift * step
                for i from 0 <= i < n by LANES32:
                    x = load_levels(column + i) * slope + shift
                    store32(changes + i, load32(changes + i) + x)


def duality_gap(
    const double[::1] coef,
    const double[::1] correlations,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    double rss,
    double noise,
):
    cdef double scale = 1, penalty = 0, slack = 0, aligned = 0, free = 0
    cdef double w, neg_grad, subgrad, excess, gap
    cdef Py_ssize_t j
    with nogil:
        for j in range(coef.shape[0]):
            w, neg_grad = coef[j], correlations[j]
            if w == 0 and (neg_grad if positive else fabs(neg_grad)) <= l1[j]:
                continue
            neg_grad -= l2[j] * w
            rss += l2[j] * w * w
            penalty += l1[j] * fabs(w)
            subgrad = copysign(l1[j], neg_grad if w == 0 else w)
            excess = copysign(
                max(fabs(neg_grad - subgrad) - noise * norms[j], 0.0), neg_grad - subgrad
            )
            neg_grad = subgrad + excess
            if l1[j] > 0:
                scale = min(scale, l1[j] / max(neg_grad if positive else fabs(neg_grad), l1[j]))
                slack, aligned = slack - excess * w, aligned + neg_grad * w
            elif norms[j] > 0:
                slack, free = slack + FREE_FACTOR * fabs(excess * w), free + fabs(excess) / norms[j]
    gap = (1 - scale) * ((1 - scale) * rss / 2 + aligned) + slack
    return max(gap + FREE_FACTOR * free * sqrt(rss), 0.0), rss / 2 + penalty
