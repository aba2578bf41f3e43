"""Products of X - origin with a few vectors, in float64, for dense rows and for sparse columns."""

import numpy as np

from fastml._ext.linalg.bands cimport (
    L1_VALUES, LINE, band_correlations, band_rows, band_scores, column_dot,
)
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, add_sparse_column, dense_of, fetch, index, sparse_dot, sparse_of, value,
)


def add_scores(X, const double[::1] origin, const double[:, ::1] coef, double[:, ::1] scores):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = band_rows(table), first, count, k
    with nogil:
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            for k in range(coef.shape[0]):
                band_scores(table, &origin[0], &coef[k, 0], first, count, &scores[k, first])


def add_correlations(
    X,
    const double[::1] origin,
    const double[:, ::1] R,
    double[:, ::1] sums,
    double[::1] squares,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = band_rows(table) if table.column_step == 1 else L1_VALUES, first, count
    cdef double* wanted = &squares[0] if squares.shape[0] else NULL
    with nogil:
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            band_correlations(table, &origin[0], R, first, first, count, &sums[0, 0], wanted)


def add_residual_correlations(
    X,
    const double[::1] origin,
    const double[:, ::1] coef,
    const double[::1] weights,
    double[:, ::1] residuals,
    double[:, ::1] sums,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = band_rows(table), first, count, k, i, j, n_used = 0, factors
    cdef Py_ssize_t[::1] used = np.empty(table.n_columns, np.intp)
    cdef double[:, ::1] work = np.empty((coef.shape[0], band))
    cdef double* fitted
    cdef double* left
    with nogil:
        for j in range(table.n_columns):
            used[n_used], factors = j, 0
            for k in range(coef.shape[0]):
                factors += coef[k, j] != 0
            n_used += factors > 0
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            for k in range(coef.shape[0]):
                fitted, left = &work[k, 0], &residuals[k, first]
                for i in range(count):
                    fitted[i] = 0
                if table.column_step == 1 and n_used * LINE < table.n_columns:
                    support_scores(
                        table, &origin[0], &coef[k, 0], &used[0], n_used, first, count, fitted
                    )
                else:
                    band_scores(table, &origin[0], &coef[k, 0], first, count, fitted)
                for i in range(count):
                    left[i] -= fitted[i]
                    fitted[i] = left[i] * (weights[first + i] if weights.shape[0] else 1.0)
            band_correlations(table, &origin[0], work, 0, first, count, &sums[0, 0], NULL)


cdef inline void support_scores(
    Dense X,
    const double* origin,
    const double* coef,
    const Py_ssize_t* columns,
    Py_ssize_t n_columns,
    Py_ssize_t first,
    Py_ssize_t count,
    double* scores,
) noexcept nogil:
    cdef Py_ssize_t i, j, place, start
    cdef double score
    for i in range(count):
        start, score = (first + i) * X.row_step, 0
        for place in range(n_columns):
            j = columns[place]
            score += (value(X.values, start + j) - origin[j]) * coef[j]
        scores[i] += score


def add_chosen_scores(
    X,
    const double[::1] origin,
    const Py_ssize_t[::1] columns,
    const double[::1] coef,
    Py_ssize_t first,
    double[::1] scores,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t i, j, start
    cdef double shift, factor, score
    with nogil:
        if table.row_step == 1:
            for j in range(columns.shape[0]):
                start = columns[j] * table.column_step + first
                shift, factor = origin[columns[j]], coef[j]
                for i in range(scores.shape[0]):
                    scores[i] += (value(table.values, start + i) - shift) * factor
        else:
            for i in range(scores.shape[0]):
                start, score = (first + i) * table.row_step, 0
                for j in range(columns.shape[0]):
                    fetch(table.values, start + table.row_step + columns[j])
                    shift = origin[columns[j]]
                    score += (value(table.values, start + columns[j]) - shift) * coef[j]
                scores[i] += score


def add_chosen_correlations(
    X,
    const double[::1] origin,
    const Py_ssize_t[::1] columns,
    const double[::1] r,
    double[::1] sums,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t n = r.shape[0], i, j, start, ahead
    with nogil:
        if table.row_step == 1:
            for j in range(columns.shape[0]):
                start = columns[j] * table.column_step
                ahead = columns[min(j + 1, columns.shape[0] - 1)] * table.column_step
                sums[j] += column_dot(
                    table.values, start, origin[columns[j]], NULL, &r[0], n, table.values, ahead
                )
        else:
            for i in range(n):
                start = i * table.row_step
                for j in range(columns.shape[0]):
                    fetch(table.values, start + table.row_step + columns[j])
                    sums[j] += (value(table.values, start + columns[j]) - origin[columns[j]]) * r[i]


def add_sparse_scores(X, const double[::1] origin, const double[::1] coef, double[::1] scores):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t i, j, start
    cdef double shift, factor
    with nogil:
        for j in range(coef.shape[0]):
            start, shift, factor = table.indptr[j], origin[j], coef[j]
            if factor != 0 and table.indptr[j + 1] - start == scores.shape[0]:
                for i in range(scores.shape[0]):
                    scores[i] += (value(table.data, start + i) - shift) * factor
            elif factor != 0:
                add_sparse_column(table, j, shift, factor, &scores[0])


def sparse_correlations(
    X, const double[::1] origin, const double[::1] r, double[::1] sums, double[::1] squares
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t j, at
    cdef double sum_, square, x, term
    with nogil:
        for j in range(sums.shape[0]):
            if squares.shape[0]:
                sum_ = square = 0
                for at in range(table.indptr[j], table.indptr[j + 1]):
                    x = value(table.data, at) - origin[j]
                    term = x * r[index(table, at)]
                    sum_, square = sum_ + term, square + term * x
                sums[j], squares[j] = sum_, square
            elif table.indptr[j + 1] - table.indptr[j] == r.shape[0]:
                at = table.indptr[j]
                sums[j] = column_dot(
                    table.data, at, origin[j], NULL, &r[0], r.shape[0], table.data, at
                )
            else:
                sums[j] = sparse_dot(table, j, origin[j], &r[0])


def add_sparse_gram(
    columns, rows, const double[::1] weights, Py_ssize_t first, double[:, ::1] gram
):
    cdef Sparse by_column = sparse_of(columns), by_row = sparse_of(rows)
    cdef Py_ssize_t i, j, k, at, place, other
    cdef double factor
    cdef double* sums
    with nogil:
        for k in range(gram.shape[0]):
            j, sums = first + k, &gram[k, 0]
            for at in range(by_column.indptr[j], by_column.indptr[j + 1]):
                i = index(by_column, at)
                factor = value(by_column.data, at) * (weights[i] if weights.shape[0] else 1.0)
                place, other = by_row.indptr[i], -1
                while other != j and factor != 0:
                    other = index(by_row, place)
                    sums[other] += factor * value(by_row.data, place)
                    place += 1
