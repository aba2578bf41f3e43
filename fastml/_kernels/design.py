"""Products of X - origin with a few vectors, in float64, for dense rows and for sparse columns.

The vectors are the rows of their arrays. On a sparse X the origin moves the stored values only.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
    item,
    load64,
    load64_first,
    prefetch,
    registers,
    splat,
    store_first,
    total,
)
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

GROUP = 4  # independent sums, which hide the latency of an addition
L1_VALUES, L2_VALUES = 2048, 65536  # so many stay in that cache from one product to the next
BANDS_AHEAD = 2  # how far the rows of a C-ordered table are prefetched
LONG_RUN = 512  # values of a column in a row: fewer would outrun the processor's prefetching


@kernel
def add_scores(X: Strided, origin: Read, coef: Read, scores: Write) -> None:
    """Add (X - origin) @ coef[k] to scores[k]."""
    band = band_rows(X)
    for first in range(0, X.n_rows, band):
        band_scores(X, origin, coef, first, min(band, X.n_rows - first), scores, first)


@kernel
def add_correlations(X: Strided, origin: Read, R: Read, sums: Write, squares: Write) -> None:
    """Add R @ (X - origin) to `sums`, and R[0] @ (X - origin)^2 to `squares` unless it is empty."""
    band = band_rows(X)
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        band_correlations(X, origin, R, first, first, count, sums, squares)


@kernel
def add_residual_correlations(
    X: Strided, origin: Read, coef: Read, weights: Read, residuals: Write, sums: Write
) -> None:
    """Both products in one trip through memory. No weights means ones.

    Subtracts (X - origin) @ coef[k] from residuals[k], then adds its weighted correlations.
    """
    band = band_rows(X)
    work, no_squares = np.empty((len(coef), band)), np.empty(0)
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        work.fill(0.0)
        band_scores(X, origin, coef, first, count, work, 0)
        for k in range(len(coef)):
            fitted, left = work[k], residuals[k, first:]
            for i in range(count):
                left[i] -= fitted[i]
                fitted[i] = left[i] * (item(weights, first + i) if len(weights) else 1.0)
        band_correlations(X, origin, work, 0, first, count, sums, no_squares)


@helper
def band_rows(X: Strided) -> int:
    """How many rows to take at a time: a multiple of 8."""
    if X.column_step == 1:
        return max(L1_VALUES // X.n_columns // 8 * 8, 8)
    return min(max(L2_VALUES // X.n_columns // 8 * 8, LONG_RUN), L1_VALUES)


@helper
def band_scores(
    X: Strided, origin: Array, coef: Array, first: int, count: int, scores: Array, at: int
) -> None:
    """Add the scores of `count` rows from `first` on to scores[:, at:]."""
    for k in range(len(coef)):
        if X.column_step == 1:
            _scores_by_row(X, origin, coef[k], first, count, scores[k, at:])
        else:
            _scores_by_column(X, origin, coef[k], first, count, scores[k, at:])


@helper
def band_correlations(
    X: Strided,
    origin: Array,
    R: Array,
    at: int,
    first: int,
    count: int,
    sums: Array,
    squares: Array,
) -> None:
    """As `add_correlations`, for `count` rows from `first` on, and R[:, at:]."""
    if X.column_step == 1:
        ahead = BANDS_AHEAD * count * X.row_step
        for j in range(0, X.n_columns, LANES64):
            left, start = X.n_columns - j, first * X.row_step + j
            shift = load64_first(origin, j, left)
            for k in range(len(R)):
                sum_ = square = splat(0.0)
                for i in range(count):
                    prefetch(X.values, start + i * X.row_step + ahead)
                    x = load64_first(X.values, start + i * X.row_step, left) - shift
                    term = x * item(R, (k, at + i))
                    sum_, square = sum_ + term, square + term * x
                store_first(sums, (k, j), load64_first(sums, (k, j), left) + sum_, left)
                if k == 0 and len(squares):
                    store_first(squares, j, load64_first(squares, j, left) + square, left)
        return
    for j in range(X.n_columns):
        start = j * X.column_step + first
        for k in range(len(R)):
            sum_, square = _column_sums(X, start, origin[j], R[k, at:], count)
            sums[k, j] += sum_
            if k == 0 and len(squares):
                squares[j] += square


@inline
def _scores_by_row(
    X: Strided, origin: Array, coef: Array, first: int, count: int, scores: Array
) -> None:
    for i in range(0, count, GROUP):
        sums = registers(splat(0.0), GROUP)
        for j in range(0, X.n_columns, LANES64):
            left = X.n_columns - j
            shift, factor = load64_first(origin, j, left), load64_first(coef, j, left)
            for row in range(GROUP):
                start = (first + min(i + row, count - 1)) * X.row_step
                sums[row] += (load64_first(X.values, start + j, left) - shift) * factor
                if row % 2 == 0:  # the correlations fetch the rest, so memory is never idle
                    prefetch(X.values, start + j + BANDS_AHEAD * count * X.row_step)
        for row in range(GROUP):
            if i + row < count:
                scores[i + row] += total(sums[row])


@inline
def _scores_by_column(
    X: Strided, origin: Array, coef: Array, first: int, count: int, scores: Array
) -> None:
    for j in range(X.n_columns):
        factor, shift = coef[j], origin[j]
        if factor != 0:
            column = X.values[j * X.column_step + first :]
            for i in range(count):
                scores[i] += (column[i] - shift) * factor


@inline
def _column_sums(X: Strided, start: int, shift: float, r: Array, count: int) -> tuple[float, float]:
    sums, squares = registers(splat(0.0), GROUP), registers(splat(0.0), GROUP)
    whole = count - count % (GROUP * LANES64)
    for i in range(0, whole, GROUP * LANES64):
        for part in range(GROUP):
            at = i + part * LANES64
            prefetch(X.values, start + at + X.column_step)
            x = load64(X.values, start + at) - shift
            term = x * load64(r, at)
            sums[part] += term
            squares[part] += term * x
    for i in range(whole, count, LANES64):
        x = load64_first(X.values, start + i, count - i) - shift
        term = x * load64_first(r, i, count - i)
        sums[0] += term
        squares[0] += term * x
    for part in range(1, GROUP):
        sums[0] += sums[part]
        squares[0] += squares[part]
    return total(sums[0]), total(squares[0])


@kernel
def add_sparse_scores(X: Compressed, origin: Read, coef: Read, scores: Write) -> None:
    """Add (X - origin) @ coef to `scores`. The lines of X are its columns."""
    for j in range(len(coef)):
        if coef[j] != 0:
            add_sparse_column(X, j, origin[j], coef[j], scores)


@kernel
def sparse_correlations(X: Compressed, origin: Read, r: Read, sums: Write, squares: Write) -> None:
    """Write r @ (X - origin) to `sums`, and r @ (X - origin)^2 to `squares` unless it is empty."""
    for j in range(len(sums)):
        if len(squares):
            sum_ = square = 0.0
            for at in range(X.indptr[j], X.indptr[j + 1]):
                x = item(X.data, at) - origin[j]
                term = x * item(r, item(X.indices, at))
                sum_, square = sum_ + term, square + term * x
            sums[j], squares[j] = sum_, square
        else:
            sums[j] = sparse_dot(X, j, origin[j], r)


@inline
def add_sparse_column(X: Compressed, j: int, shift: float, factor: float, out: Array) -> None:
    for at in range(X.indptr[j], X.indptr[j + 1]):
        out[np.uintp(item(X.indices, at))] += (item(X.data, at) - shift) * factor


@inline
def sparse_dot(X: Compressed, j: int, shift: float, r: Array) -> float:
    start, stop = X.indptr[j], X.indptr[j + 1]
    even = odd = 0.0
    for at in range(start, stop - 1, 2):
        even += (item(X.data, at) - shift) * item(r, item(X.indices, at))
        odd += (item(X.data, at + 1) - shift) * item(r, item(X.indices, at + 1))
    if (stop - start) % 2:
        even += (item(X.data, stop - 1) - shift) * item(r, item(X.indices, stop - 1))
    return even + odd
