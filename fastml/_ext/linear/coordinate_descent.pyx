"""Coordinate descent on (rss + sum l2 w^2) / 2 + sum l1 |w|, and its duality gap."""

import numpy as np

from libc.math cimport copysign, fabs, sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, total64, vec64
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, Values, add_sparse_column, dense_of, fetch, index, sparse_dot, sparse_of,
    value, vector, vector_first,
)
from fastml._ext.linalg.vectors cimport subtract_multiple
from fastml._ext.linear.soft_threshold cimport soft_threshold

cdef enum:
    GROUP = 4

cdef double FREE_FACTOR = 1000


def sweep_gram(
    const double[:, ::1] gram,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    Py_ssize_t sweeps,
    double[::1] coef,
    double[::1] correlations,
):
    cdef Py_ssize_t size = coef.shape[0], _sweep, j
    cdef double new, step
    with nogil:
        for _sweep in range(sweeps):
            for j in range(size):
                new = soft_threshold(coef[j], correlations[j], gram[j, j], l1[j], l2[j], positive)
                step = new - coef[j]
                if step != 0:
                    coef[j] = new
                    subtract_multiple(&correlations[0], size, step, &gram[j, 0])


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
    cdef double shift, new, step
    with nogil:
        for j in range(columns.shape[0]):
            start, shift = columns[j] * table.column_step, origin[j]
            if gathered.shape[0]:
                for i in range(n):
                    gathered[i] = value(table.values, start + i * table.row_step)
                start = 0
            ahead = columns[min(j + 1, columns.shape[0] - 1)] * table.column_step
            correlations[j] = mean_product(
                column, start, shift, weights, residual, table.values, ahead
            )
            correlations[j] += mean_offset[j] * offset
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
    for j in range(coef.shape[0]):
        w, neg_grad = coef[j], correlations[j]
        if w == 0 and (neg_grad if positive else fabs(neg_grad)) <= l1[j]:
            continue
        neg_grad -= l2[j] * w
        rss += l2[j] * w * w
        penalty += l1[j] * fabs(w)
        subgrad = copysign(l1[j], neg_grad if w == 0 else w)
        excess = copysign(max(fabs(neg_grad - subgrad) - noise * norms[j], 0.0), neg_grad - subgrad)
        neg_grad = subgrad + excess
        if l1[j] > 0:
            scale = min(scale, l1[j] / max(neg_grad if positive else fabs(neg_grad), l1[j]))
            slack, aligned = slack - excess * w, aligned + neg_grad * w
        elif norms[j] > 0:
            slack, free = slack + FREE_FACTOR * fabs(excess * w), free + fabs(excess) / norms[j]
    gap = (1 - scale) * ((1 - scale) * rss / 2 + aligned) + slack
    return max(gap + FREE_FACTOR * free * sqrt(rss), 0.0), rss / 2 + penalty


cdef inline double mean_product(
    Values column,
    Py_ssize_t start,
    double shift,
    const double[::1] weights,
    double[::1] residual,
    Values values,
    Py_ssize_t ahead,
) noexcept nogil:
    cdef Py_ssize_t n = residual.shape[0], unroll = GROUP * LANES64, whole = n - n % unroll
    cdef Py_ssize_t first, part, i
    cdef vec64[GROUP] sums
    cdef vec64 term
    for part in range(GROUP):
        sums[part] = splat64(0)
    for first from 0 <= first < whole by unroll:
        for part in range(GROUP):
            i = first + part * LANES64
            fetch(values, ahead + i)
            term = vector(column, start + i) - shift
            if weights.shape[0]:
                term *= load64(&weights[i])
            sums[part] += term * load64(&residual[i])
    for i from whole <= i < n by LANES64:
        term = vector_first(column, start + i, n - i) - shift
        if weights.shape[0]:
            term *= load64_first(&weights[i], n - i)
        sums[0] += term * load64_first(&residual[i], n - i)
    for part in range(1, GROUP):
        sums[0] += sums[part]
    return total64(sums[0]) / (1 if weights.shape[0] else n)
