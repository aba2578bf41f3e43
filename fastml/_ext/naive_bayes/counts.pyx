"""Counts over the rows of each class, and the score of each row for each class, in float64."""

from libc.math cimport isnan

from fastml._ext.simd cimport (
    LANES64, both64, equal64, less64, load64, load64_first, select64, splat64, store64_first,
    total64, vec64,
)
from fastml._ext.linalg.tables cimport (
    Sparse, Values, index, sparse_of, value, values_of, vector, vector_first,
)


def gaussian_scores(
    X,
    const double[:, ::1] means,
    const double[:, ::1] scales,
    const double[::1] constants,
    double[:, ::1] scores,
):
    cdef Values values = values_of(X.ravel())
    cdef Py_ssize_t d = means.shape[1], left = d % LANES64, whole = d - left, i, j, c
    cdef vec64 squares, z
    with nogil:
        for i in range(scores.shape[1]):
            for c in range(means.shape[0]):
                z = vector_first(values, i * d + whole, left) - load64_first(&means[c, whole], left)
                z *= load64_first(&scales[c, whole], left)
                squares = z * z
                for j from 0 <= j < whole by LANES64:
                    z = (vector(values, i * d + j) - load64(&means[c, j])) * load64(&scales[c, j])
                    squares += z * z
                scores[c, i] = constants[c] - 0.5 * total64(squares)


def add_counts(
    X,
    double threshold,
    const Py_ssize_t[::1] labels,
    const double[::1] weights,
    double[:, ::1] counts,
):
    cdef Values values = values_of(X.ravel())
    cdef Py_ssize_t d = counts.shape[1], i, j
    cdef double* own
    cdef double weight
    cdef vec64 weighted
    with nogil:
        for i in range(labels.shape[0]):
            own, weight = &counts[labels[i], 0], weights[i] if weights.shape[0] else 1.0
            for j from 0 <= j < d by LANES64:
                weighted = binarised(vector_first(values, i * d + j, d - j), threshold) * weight
                store64_first(&own[j], load64_first(&own[j], d - j) + weighted, d - j)


def add_sparse_counts(
    X,
    double threshold,
    const Py_ssize_t[::1] labels,
    const double[::1] weights,
    double[:, ::1] counts,
):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t i, at
    cdef double* own
    cdef double weight
    with nogil:
        for i in range(labels.shape[0]):
            own, weight = &counts[labels[i], 0], weights[i] if weights.shape[0] else 1.0
            for at in range(table.indptr[i], table.indptr[i + 1]):
                own[index(table, at)] += stored_value(table, at, threshold) * weight


def linear_scores(X, double threshold, const double[:, ::1] coef, double[:, ::1] scores):
    cdef Values values = values_of(X.ravel())
    cdef Py_ssize_t d = coef.shape[1], left = d % LANES64, whole = d - left, i, j, c
    cdef vec64 sums, last, x
    with nogil:
        for i in range(scores.shape[1]):
            last = binarised(vector_first(values, i * d + whole, left), threshold)
            for c in range(coef.shape[0]):
                sums = terms(last, load64_first(&coef[c, whole], left))
                for j from 0 <= j < whole by LANES64:
                    x = binarised(vector(values, i * d + j), threshold)
                    sums += terms(x, load64(&coef[c, j]))
                scores[c, i] = total64(sums)


def sparse_linear_scores(X, double threshold, const double[:, ::1] coef, double[:, ::1] scores):
    cdef Sparse table = sparse_of(X)
    cdef Py_ssize_t c, other, i, j, at
    cdef double first, second, x
    with nogil:
        for c in range(0, coef.shape[0], 2):
            other = min(c + 1, coef.shape[0] - 1)
            for i in range(scores.shape[1]):
                first = second = 0
                for at in range(table.indptr[i], table.indptr[i + 1]):
                    x, j = stored_value(table, at, threshold), index(table, at)
                    if x:
                        first += x * coef[c, j]
                        second += x * coef[other, j]
                scores[c, i], scores[other, i] = first, second


cdef inline vec64 binarised(vec64 x, double threshold) noexcept nogil:
    return x if isnan(threshold) else both64(less64(splat64(threshold), x), splat64(1))


cdef inline vec64 terms(vec64 x, vec64 coef) noexcept nogil:
    return x * select64(equal64(x, splat64(0)), splat64(0), coef)


cdef inline double stored_value(Sparse X, Py_ssize_t at, double threshold) noexcept nogil:
    cdef double x = value(X.data, at)
    return x if isnan(threshold) else <double>(x > threshold)
