"""Counts over the rows of each class, and the score of each row for each class, in float64.

No weights means ones. `threshold` turns a value into 1 if it lies above, and else into 0; NaN
leaves the values as they are. Scores have a row for each class.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import (
    LANES64,
    Vector,
    iota,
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
def copy_heaviest_rows(X: Read, labels: Read, weights: Read, origins: Write) -> None:
    """Write the heaviest row of each class that has any weight."""
    heaviest = np.zeros(len(origins))
    for i in range(len(X)):
        if _weight(weights, i) > heaviest[labels[i]]:
            heaviest[labels[i]] = _weight(weights, i)
            for j in range(X.shape[1]):
                origins[labels[i], j] = X[i, j]


@kernel
def gaussian_scores(X: Read, means: Read, scales: Read, constants: Read, scores: Write) -> None:
    """The constant, less half the squared length of (x - mean) * scale."""
    n, d = X.shape
    for i in range(n):
        for c in range(len(means)):
            squares = splat(0.0)
            for j in range(0, d, LANES64):
                offset = load64_first(X, (i, j), d - j) - load64_first(means, (c, j), d - j)
                scaled = offset * load64_first(scales, (c, j), d - j)
                squares += scaled * scaled
            scores[c, i] = constants[c] - 0.5 * total(squares)


@kernel
def add_counts(X: Read, threshold: float, labels: Read, weights: Read, counts: Write) -> None:
    """Add each row to the counts of its class."""
    n, d = X.shape
    for i in range(n):
        c, weight = labels[i], _weight(weights, i)
        for j in range(0, d, LANES64):
            weighted = _values(X, i, j, threshold) * weight
            store_first(counts, (c, j), load64_first(counts, (c, j), d - j) + weighted, d - j)


@kernel
def add_sparse_counts(
    X: Compressed, threshold: float, labels: Read, weights: Read, counts: Write
) -> None:
    """As `add_counts`."""
    for i in range(len(labels)):
        own, weight = counts[labels[i]], _weight(weights, i)
        for at in range(X.indptr[i], X.indptr[i + 1]):
            own[np.uintp(item(X.indices, at))] += _stored_value(X, at, threshold) * weight


@kernel
def linear_scores(X: Read, threshold: float, coef: Read, scores: Write) -> None:
    """coef @ X', in which zero times infinity is zero."""
    n, d = X.shape
    for i in range(n):
        for c in range(len(coef)):
            sums = splat(0.0)
            for j in range(0, d, LANES64):
                x = _values(X, i, j, threshold)
                sums += x * select(x == 0, 0.0, load64_first(coef, (c, j), d - j))
            scores[c, i] = total(sums)


@kernel
def sparse_linear_scores(X: Compressed, threshold: float, coef: Read, scores: Write) -> None:
    """As `linear_scores`."""
    for c in range(len(coef)):  # outermost, so that its coefficients stay in the cache
        for i in range(len(X.indptr) - 1):
            score = 0.0
            for at in range(X.indptr[i], X.indptr[i + 1]):
                x, factor = _stored_value(X, at, threshold), item(coef, (c, item(X.indices, at)))
                score += x * (factor if x else 0.0)
            scores[c, i] = score


@inline
def _weight(weights: Array, i: int) -> float:
    return np.float64(item(weights, i) if len(weights) else 1.0)


@inline
def _values(X: Array, i: int, j: int, threshold: float) -> Vector:
    """Lanes beyond the end of the row are zero."""
    left = X.shape[1] - j
    x = load64_first(X, (i, j), left)
    if np.isnan(threshold):
        return x
    return select((x > threshold) & (iota(x) < left), splat(1.0), 0.0)


@inline
def _stored_value(X: Compressed, at: int, threshold: float) -> float:
    x = np.float64(item(X.data, at))
    return x if np.isnan(threshold) else np.float64(x > threshold)
