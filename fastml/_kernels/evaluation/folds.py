"""Greedy assignment of subjects to the folds in which they balance the classes best.

Folds often tie but for rounding, which then decides. So every sum is taken in NumPy's order and
without fused multiply-adds, which makes the folds those of scikit-learn.
"""

import math

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._typing import Array, Read, Write

ABSOLUTE_TIE, RELATIVE_TIE = 1e-8, 1e-5  # those of numpy.isclose
PARTIAL_SUMS = 8  # that numpy.sum keeps


@kernel
def assign(counts: Read, totals: Read, fold_counts: Write, folds: Write) -> None:
    """Give a fold to each subject in turn, and add its row of `counts` to `fold_counts`.

    `totals` has the rows of each class, and `fold_counts` has a row of counts for each class.
    """
    n_classes, n_folds = fold_counts.shape
    shares, squares = np.empty((n_classes, n_folds)), np.empty(n_folds)
    spreads, sizes = np.empty(n_classes), np.zeros(n_folds)
    for c in range(n_classes):
        for fold in range(n_folds):
            shares[c, fold] = fold_counts[c, fold] / totals[c]
            sizes[fold] += fold_counts[c, fold]
        spreads[c] = _deviation(shares[c], squares)
    for i in range(len(counts)):
        best, least, fewest = 0, np.inf, np.inf
        for fold in range(n_folds):
            for c in range(n_classes):
                if counts[i, c] > 0:
                    before = shares[c, fold]
                    shares[c, fold] = (fold_counts[c, fold] + counts[i, c]) / totals[c]
                    spreads[c] = _deviation(shares[c], squares)
                    shares[c, fold] = before
            imbalance = _sum(spreads) / n_classes
            is_tied = imbalance - least <= ABSOLUTE_TIE + RELATIVE_TIE * least
            if imbalance < least or (is_tied and sizes[fold] < fewest):
                best, least, fewest = fold, imbalance, sizes[fold]
        folds[i] = best
        for c in range(n_classes):
            if counts[i, c] > 0:
                sizes[best] += counts[i, c]
                fold_counts[c, best] += counts[i, c]
                shares[c, best] = fold_counts[c, best] / totals[c]
                spreads[c] = _deviation(shares[c], squares)


@helper
def _deviation(values: Array, squares: Array) -> float:
    """Return the standard deviation. Storing the squares keeps them from being fused."""
    n, mean, total = len(values), 0.0, 0.0
    for j in range(n):
        mean += values[j]
    mean /= n
    for j in range(n):
        squares[j] = (values[j] - mean) * (values[j] - mean)
    for j in range(n):
        total += squares[j]
    return math.sqrt(total / n)


@helper
def _sum(values: Array) -> float:
    whole, total = len(values) - len(values) % PARTIAL_SUMS, 0.0
    if whole:
        total = _four_partial_sums(values, 0, whole) + _four_partial_sums(values, 4, whole)
    for j in range(whole, len(values)):
        total += values[j]
    return total


@helper
def _four_partial_sums(values: Array, start: int, stop: int) -> float:
    a = b = c = d = 0.0
    for j in range(start, stop, PARTIAL_SUMS):
        a, b, c, d = a + values[j], b + values[j + 1], c + values[j + 2], d + values[j + 3]
    return (a + b) + (c + d)
