"""Coordinate descent on the dual of a linear support vector machine."""

from fastml._ext.simd cimport prefetch
from fastml._ext.linalg.bands cimport column_dot
from fastml._ext.linalg.tables cimport (
    Dense, Sparse, add_sparse_column, dense_of, fetch, index, sparse_dot, sparse_of, value,
)

cdef enum:
    LINE = 8
    AHEAD = 64


def squared_norms(X, Py_ssize_t[::1] last_row, double[::1] squares):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t repeats = 0, i, j, at
    cdef double square, x
    with nogil:
        for i in range(squares.shape[0]):
            square = 0
            for at in range(table.indptr[i], table.indptr[i + 1]):
                x, j = value(table.data, at), index(table, at)
                repeats += last_row[j] == i
                square, last_row[j] = square + x * x, i
            squares[i] = square
    return repeats == 0


def sweep_sparse_rows(
    X,
    const Py_ssize_t[::1] order,
    const double[::1] signs,
    const double[::1] curvatures,
    const double[::1] ridges,
    const double[::1] bounds,
    double constant,
    double[::1] duals,
    double[::1] margins,
    double[::1] weights,
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t index_size = 4 if table.is_int32 else 8, place, i, at, upcoming
    cdef double score, new, step
    with nogil:
        for place in range(order.shape[0]):
            i, upcoming = order[place], table.indptr[order[min(place + 1, order.shape[0] - 1)]]
            for at from upcoming <= at < upcoming + AHEAD by LINE:
                fetch(table.data, at)
                prefetch(<const char*>table.indices + at * index_size)
            score = sparse_dot(table, i, 0, &weights[0]) + constant * weights[table.width]
            margins[i] = signs[i] * score
            new = updated(duals[i], margins[i], curvatures[i], ridges[i], bounds[i])
            if new != duals[i]:
                step, duals[i] = signs[i] * (new - duals[i]), new
                add_sparse_column(table, i, 0, step, &weights[0])
                weights[table.width] += step * constant


def sweep_dense_rows(
    X,
    const Py_ssize_t[::1] order,
    const double[::1] signs,
    const double[::1] curvatures,
    const double[::1] ridges,
    const double[::1] bounds,
    double constant,
    double[::1] duals,
    double[::1] margins,
    double[::1] weights,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t d = table.n_columns, place, i, j, start, ahead
    cdef double* w = &weights[0]
    cdef double score, new, step
    with nogil:
        for place in range(order.shape[0]):
            i, ahead = order[place], order[min(place + 1, order.shape[0] - 1)] * table.row_step
            start = i * table.row_step
            score = column_dot(table.values, start, 0, NULL, w, d, table.values, ahead)
            margins[i] = signs[i] * (score + constant * w[d])
            new = updated(duals[i], margins[i], curvatures[i], ridges[i], bounds[i])
            if new != duals[i]:
                step, duals[i] = signs[i] * (new - duals[i]), new
                for j in range(d):
                    w[j] += step * value(table.values, start + j)
                w[d] += step * constant


cdef inline double updated(
    double dual, double margin, double curvature, double ridge, double bound
) noexcept nogil:
    if curvature == 0:
        return bound
    return min(max(dual - (margin - 1 + ridge * dual) / curvature, 0.0), bound)
