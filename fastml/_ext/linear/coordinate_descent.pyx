"""Coordinate descent on (rss + sum l2 w^2) / 2 + sum l1 |w|, and its duality gap."""

import numpy as np

from libc.math cimport copysign, fabs, sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, total64, vec64
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, Values, add_sparse_column, dense_of, fetch, index, sparse_dot, sparse_of,
    subtract_multiple, value, vector, vector_first,
)

cdef enum:
    GROUP = 4

cdef double FREE_REACH = 1000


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
                new = best(coef[j], correlations[j], gram[j, j], l1[j], l2[j], positive)
                step = new - coef[j]
                if step != 0:
                    coef[j] = new
                    subtract_multiple(&correlations[0], size, step, &gram[j, 0])


def sweep_dense(
    X,
    const Py_ssize_t[::1] columns,
    const double[::1] origin,
    const double[::1] drift,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    const double[::1] shares,
    double offset,
    double[::1] coef,
    double[::1] met,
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
            met[j] = mean_product(column, start, shift, shares, residual, table.values, ahead)
            met[j] += drift[j] * offset
            new = best(coef[j], met[j], norms[j] * norms[j], l1[j], l2[j], positive)
            step = new - coef[j]
            if step != 0:
                coef[j], offset = new, offset + step * drift[j]
                for i in range(n):
                    residual[i] -= step * (value(column, start + i) - shift)
    return offset


def sweep_sparse(
    X,
    const Py_ssize_t[::1] columns,
    const double[::1] origin,
    const double[::1] drift,
    const double[::1] norms,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    const double[::1] shares,
    double offset,
    double[::1] coef,
    double[::1] met,
    double[::1] residual,
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t i, j, at, column
    cdef double shift, product, new, step
    with nogil:
        for j in range(columns.shape[0]):
            column, shift, product = columns[j], origin[j], 0
            if shares.shape[0]:
                for at in range(table.indptr[column], table.indptr[column + 1]):
                    i = index(table, at)
                    product += (value(table.data, at) - shift) * shares[i] * residual[i]
            else:
                product = sparse_dot(table, column, shift, &residual[0]) / table.width
            met[j] = product + drift[j] * offset
            new = best(coef[j], met[j], norms[j] * norms[j], l1[j], l2[j], positive)
            step = new - coef[j]
            if step != 0:
                coef[j], offset = new, offset + step * drift[j]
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
    cdef double shrink = 1, penalty = 0, slack = 0, aligned = 0, free = 0
    cdef double w, pull, wanted, excess, gap
    cdef Py_ssize_t j
    for j in range(coef.shape[0]):
        w, pull = coef[j], correlations[j]
        if w == 0 and (pull if positive else fabs(pull)) <= l1[j]:
            continue
        pull -= l2[j] * w
        rss += l2[j] * w * w
        penalty += l1[j] * fabs(w)
        wanted = copysign(l1[j], pull if w == 0 else w)
        excess = copysign(max(fabs(pull - wanted) - noise * norms[j], 0.0), pull - wanted)
        pull = wanted + excess
        if l1[j] > 0:
            shrink = min(shrink, l1[j] / max(pull if positive else fabs(pull), l1[j]))
            slack, aligned = slack - excess * w, aligned + pull * w
        elif norms[j] > 0:
            slack, free = slack + FREE_REACH * fabs(excess * w), free + fabs(excess) / norms[j]
    gap = (1 - shrink) * ((1 - shrink) * rss / 2 + aligned) + slack
    return max(gap + FREE_REACH * free * sqrt(rss), 0.0), rss / 2 + penalty


cdef inline double mean_product(
    Values column,
    Py_ssize_t start,
    double shift,
    const double[::1] shares,
    double[::1] residual,
    Values values,
    Py_ssize_t ahead,
) noexcept nogil:
    cdef Py_ssize_t n = residual.shape[0], stretch = GROUP * LANES64, whole = n - n % stretch
    cdef Py_ssize_t first, part, i
    cdef vec64[GROUP] sums
    cdef vec64 term
    for part in range(GROUP):
        sums[part] = splat64(0)
    for first from 0 <= first < whole by stretch:
        for part in range(GROUP):
            i = first + part * LANES64
            fetch(values, ahead + i)
            term = vector(column, start + i) - shift
            if shares.shape[0]:
                term *= load64(&shares[i])
            sums[part] += term * load64(&residual[i])
    for i from whole <= i < n by LANES64:
        term = vector_first(column, start + i, n - i) - shift
        if shares.shape[0]:
            term *= load64_first(&shares[i], n - i)
        sums[0] += term * load64_first(&residual[i], n - i)
    for part in range(1, GROUP):
        sums[0] += sums[part]
    return total64(sums[0]) / (1 if shares.shape[0] else n)


cdef inline double best(
    double w, double pull, double curvature, double l1, double l2, bint positive
) noexcept nogil:
    pull += curvature * w
    if pull > l1 and curvature > 0:
        return (pull - l1) / (curvature + l2)
    if pull < -l1 and curvature > 0 and not positive:
        return (pull + l1) / (curvature + l2)
    return 0
