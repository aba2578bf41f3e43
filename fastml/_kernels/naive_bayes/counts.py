"""Counts over the rows of each class, and the score of each row for each class, in float64.

Empty `weights` stand for ones. `threshold` turns a value into 1 if it lies above, and else into 0.
A threshold of NaN leaves the values as they are. Scores have a row for each class.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import (
    LANES64,
    Vector,
    bits,
    iota,
    item,
    load64_first,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    select,
    splat,
    store_first,
    total,
)
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

TILE_ROWS = 16  # they stay in the L1 cache while one vector of columns after another is read
Four = tuple[Vector, Vector, Vector, Vector]


@kernel
def copy_heaviest_rows(X: Read, labels: Read, weights: Read, origins: Write) -> None:
    """Copy each class's row of greatest weight into `origins`, if the class has any weight."""
    heaviest = np.zeros(len(origins))
    for i in range(len(X)):
        if _weight(weights, i) > heaviest[labels[i]]:
            heaviest[labels[i]] = _weight(weights, i)
            for j in range(X.shape[1]):
                origins[labels[i], j] = X[i, j]


@kernel
def update_extremes(X: Read, weights: Read, lowest: Write, negated: Write) -> None:
    """Update each column's four lowest distinct values, and those of its negative.

    Both arrays are in ascending order, padded with infinities while a column has fewer values. NaN
    is skipped, and so is a row without weight.
    """
    n, d = X.shape
    for first in range(0, n, TILE_ROWS):
        for j in range(0, d, LANES64):
            low, high = _load_four(lowest, j), _load_four(negated, j)
            # With fewer than four values, both ends hold the same ones.
            few = bits((low[3] < np.inf) & (iota(low[3]) < d - j)) == 0
            flagged = 0  # a bit for each row that holds a new value, so this loop need not branch
            for i in range(first, min(first + TILE_ROWS, n)):
                prefetch(X, (min(i + TILE_ROWS, n - 1), j))
                x = load64_first(X, (i, j), d - j)
                new = _is_new(x, low) if few else _is_new(x, low) | _is_new(0.0 - x, high)
                flagged |= (bits(new) != 0) << (i - first)
            if flagged:
                while flagged:
                    i = first + lowest_bit(flagged)
                    flagged &= flagged - 1
                    if _weight(weights, i) > 0:
                        x = load64_first(X, (i, j), d - j)
                        low, high = _inserted(x, low), _inserted(0.0 - x, high)
                _store_four(lowest, j, low)
                _store_four(negated, j, high)


@inline
def _is_new(x: Vector, kept: Four) -> Vector:
    return (x < kept[3]) & (x != kept[0]) & (x != kept[1]) & (x != kept[2])


@inline
def _inserted(x: Vector, kept: Four) -> Four:
    """Return the four lowest distinct values among `kept` and x, in each lane."""
    new = select(_is_new(x, kept), x, np.inf)
    return (
        minimum(kept[0], new),
        minimum(kept[1], maximum(kept[0], new)),
        minimum(kept[2], maximum(kept[1], new)),
        minimum(kept[3], maximum(kept[2], new)),
    )


@inline
def _load_four(kept: Array, j: int) -> Four:
    left = kept.shape[1] - j
    return (
        load64_first(kept, (0, j), left),
        load64_first(kept, (1, j), left),
        load64_first(kept, (2, j), left),
        load64_first(kept, (3, j), left),
    )


@inline
def _store_four(kept: Array, j: int, vectors: Four) -> None:
    for k in range(4):
        store_first(kept, (k, j), vectors[k], kept.shape[1] - j)


@kernel
def gaussian_scores(X: Read, means: Read, scales: Read, constants: Read, scores: Write) -> None:
    """Write each class's constant, less half the squared norm of (x - mean) * scale."""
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
    """Add each sparse row to the counts of its class."""
    for i in range(len(labels)):
        own, weight = counts[labels[i]], _weight(weights, i)
        for at in range(X.indptr[i], X.indptr[i + 1]):
            own[np.uintp(item(X.indices, at))] += _stored_value(X, at, threshold) * weight


@kernel
def linear_scores(X: Read, threshold: float, coef: Read, scores: Write) -> None:
    """Write `coef @ X.T` to `scores`, counting zero times infinity as zero."""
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
    """Write `coef @ X.T` to `scores` for a sparse X, counting zero times infinity as zero."""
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
    """Load a vector of row i from column j on, binarised. Lanes past the row's end are zero."""
    left = X.shape[1] - j
    x = load64_first(X, (i, j), left)
    if np.isnan(threshold):
        return x
    return select((x > threshold) & (iota(x) < left), splat(1.0), 0.0)


@inline
def _stored_value(X: Compressed, at: int, threshold: float) -> float:
    x = np.float64(item(X.data, at))
    return x if np.isnan(threshold) else np.float64(x > threshold)
