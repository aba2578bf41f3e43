"""Greedy assignment of subjects to the folds in which they balance the classes best."""

import numpy as np

from libc.math cimport INFINITY, sqrt

cdef double ABSOLUTE_TIE = 1e-8, RELATIVE_TIE = 1e-5

cdef enum:
    PARTIAL_SUMS = 8


def assign(
    const double[:, ::1] counts,
    const double[::1] totals,
    double[:, ::1] fold_counts,
    Py_ssize_t[::1] folds,
):
    cdef Py_ssize_t n_classes = fold_counts.shape[0], n_folds = fold_counts.shape[1]
    cdef Py_ssize_t i, c, fold, best
    cdef double[:, ::1] shares = np.empty((n_classes, n_folds))
    cdef double[::1] squares = np.empty(n_folds), sizes = np.zeros(n_folds)
    cdef double[::1] spreads = np.empty(n_classes)
    cdef double least, fewest, before, imbalance
    cdef bint is_tied
    with nogil:
        for c in range(n_classes):
            for fold in range(n_folds):
                shares[c, fold] = fold_counts[c, fold] / totals[c]
                sizes[fold] += fold_counts[c, fold]
            spreads[c] = deviation(&shares[c, 0], &squares[0], n_folds)
        for i in range(counts.shape[0]):
            best, least, fewest = 0, INFINITY, INFINITY
            for fold in range(n_folds):
                for c in range(n_classes):
                    if counts[i, c] > 0:
                        before = shares[c, fold]
                        shares[c, fold] = (fold_counts[c, fold] + counts[i, c]) / totals[c]
                        spreads[c] = deviation(&shares[c, 0], &squares[0], n_folds)
                        shares[c, fold] = before
                imbalance = sum_of(&spreads[0], n_classes) / n_classes
                is_tied = imbalance - least <= ABSOLUTE_TIE + RELATIVE_TIE * least
                if imbalance < least or (is_tied and sizes[fold] < fewest):
                    best, least, fewest = fold, imbalance, sizes[fold]
            folds[i] = best
            for c in range(n_classes):
                if counts[i, c] > 0:
                    sizes[best] += counts[i, c]
                    fold_counts[c, best] += counts[i, c]
                    shares[c, best] = fold_counts[c, best] / totals[c]
                    spreads[c] = deviation(&shares[c, 0], &squares[0], n_folds)


cdef double deviation(const double* values, double* squares, Py_ssize_t n) noexcept nogil:
    cdef double mean = 0, total = 0
    cdef Py_ssize_t j
    for j in range(n):
        mean += values[j]
    mean /= n
    for j in range(n):
        squares[j] = (values[j] - mean) * (values[j] - mean)
    for j in range(n):
        total += squares[j]
    return sqrt(total / n)


cdef double sum_of(const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t whole = n - n % PARTIAL_SUMS, j
    cdef double total = 0
    if whole:
        total = four_partial_sums(values, 0, whole) + four_partial_sums(values, 4, whole)
    for j in range(whole, n):
        total += values[j]
    return total


cdef double four_partial_sums(
    const double* values, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t j
    for j from start <= j < stop by PARTIAL_SUMS:
        a, b, c, d = a + values[j], b + values[j + 1], c + values[j + 2], d + values[j + 3]
    return (a + b) + (c + d)
