"""Counts over the rows of each class, and the score of each row for each class, in float64.

Empty `weights` stand for ones. `threshold` turns a value into 1 if it lies above, and else into 0.
A threshold of NaN leaves the values as they are. Scores have a row for each class.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.moments import row_weight
from fastml._kernels.simd import (
    LANES64,
    Vector,
    item,
    load64_first,
    select,
    splat,
    store_first,
    total,
)
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write


@kernel
def gaussian_scores(X: Read, means: Read, scales: Read, constants: Read, scores: Write) -> None:
    """Write each class's constant, less half the squared norm of (x - mean) * scale."""
    left = X.shape[1] % LANES64
    whole = X.shape[1] - left
    for i in range(len(X)):
        for c in range(len(means)):
            squares = _squares(X, i, means, scales, c, whole, left)
            for j in range(0, whole, LANES64):
                squares += _squares(X, i, means, scales, c, j, LANES64)
            scores[c, i] = constants[c] - 0.5 * total(squares)


@inline
def _squares(X: Array, i: int, means: Array, scales: Array, c: int, j: int, count: int) -> Vector:
    offset = load64_first(X, (i, j), count) - load64_first(means, (c, j), count)
    scaled = offset * load64_first(scales, (c, j), count)
    return scaled * scaled


@kernel
def add_counts(X: Read, threshold: float, labels: Read, weights: Read, counts: Write) -> None:
    """Add each row to the counts of its class."""
    n, d = X.shape
    for i in range(n):
        c, weight = labels[i], row_weight(weights, i)
        for j in range(0, d, LANES64):
            weighted = _values(X, i, j, d - j, threshold) * weight
            store_first(counts, (c, j), load64_first(counts, (c, j), d - j) + weighted, d - j)


@kernel
def add_sparse_counts(
    X: Compressed, threshold: float, labels: Read, weights: Read, counts: Write
) -> None:
    """Add each sparse row to the counts of its class."""
    for i in range(len(labels)):
        own, weight = counts[labels[i]], row_weight(weights, i)
        for at in range(X.indptr[i], X.indptr[i + 1]):
            own[np.uintp(item(X.indices, at))] += _stored_value(X, at, threshold) * weight


@kernel
def linear_scores(X: Read, threshold: float, coef: Read, scores: Write) -> None:
    """Write `coef @ X.T` to `scores`, counting zero times infinity as zero."""
    left = X.shape[1] % LANES64
    whole = X.shape[1] - left
    for i in range(len(X)):
        for c in range(len(coef)):
            sums = _terms(X, i, threshold, coef, c, whole, left)
            for j in range(0, whole, LANES64):
                sums += _terms(X, i, threshold, coef, c, j, LANES64)
            scores[c, i] = total(sums)


@inline
def _terms(X: Array, i: int, threshold: float, coef: Array, c: int, j: int, count: int) -> Vector:
    x = _values(X, i, j, count, threshold)
    return x * select(x == 0, 0.0, load64_first(coef, (c, j), count))


@kernel
def sparse_linear_scores(X: Compressed, threshold: float, coef: Read, scores: Write) -> None:
    """Write `coef @ X.T` to `scores` for a sparse X, counting zero times infinity as zero."""
    # Two classes share each reading of X, and their coefficients stay in the cache.
    for c in range(0, len(coef), 2):
        other = min(c + 1, len(coef) - 1)
        for i in range(len(X.indptr) - 1):
            first = second = 0.0
            for at in range(X.indptr[i], X.indptr[i + 1]):
                x, j = _stored_value(X, at, threshold), item(X.indices, at)
                if x:
                    first += x * item(coef, (c, j))
                    second += x * item(coef, (other, j))
            scores[c, i], scores[other, i] = first, second


@inline
def _values(X: Array, i: int, j: int, count: int, threshold: float) -> Vector:
    """Load up to `count` values of row i from column j on, binarised."""
    x = load64_first(X, (i, j), count)
    if np.isnan(threshold):
        return x
    return select(x > threshold, splat(1.0), 0.0)


@inline
def _stored_value(X: Compressed, at: int, threshold: float) -> float:
    x = np.float64(item(X.data, at))
    return x if np.isnan(threshold) else np.float64(x > threshold)
