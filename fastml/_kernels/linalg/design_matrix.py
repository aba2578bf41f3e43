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
    store,
    store_first,
    total,
)
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

GROUP = 4  # independent sums, which hide the latency of an addition
UNROLL = GROUP * LANES64
LINE = 8  # float64 values in a cache line
L1_VALUES, L2_VALUES = 2048, 65536  # values that stay in each cache between two products
BANDS_AHEAD = 2  # how far the rows of a C-ordered table are prefetched
MIN_BAND = 512  # rows of a Fortran-ordered band: shorter runs defeat hardware prefetching


@kernel
def add_scores(X: Strided, origin: Read, coef: Read, scores: Write) -> None:
    """Add (X - origin) @ coef[k] to scores[k]."""
    band = band_rows(X)
    for first in range(0, X.n_rows, band):
        band_scores(X, origin, coef, first, min(band, X.n_rows - first), scores, first)


@kernel
def add_correlations(X: Strided, origin: Read, R: Read, sums: Write, squares: Write) -> None:
    """Add R @ (X - origin) to `sums`, and R[0] @ (X - origin)^2 to `squares` unless it is empty."""
    band = band_rows(X) if X.column_step == 1 else L1_VALUES
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        band_correlations(X, origin, R, first, first, count, sums, squares)


@kernel
def add_residual_correlations(
    X: Strided, origin: Read, coef: Read, weights: Read, residuals: Write, sums: Write
) -> None:
    """Subtract (X - origin) @ coef[k] from residuals[k], and add its correlations to sums[k].

    Both products share one read of X from memory. The correlations are weighted, and empty
    `weights` mean ones.
    """
    band = band_rows(X)
    work, no_squares = np.empty((len(coef), band)), np.empty(0)
    used, n_used = np.empty(X.n_columns, np.intp), 0
    for j in range(X.n_columns):
        used[n_used], factors = j, 0
        for k in range(len(coef)):
            factors += coef[k, j] != 0
        n_used += factors > 0
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        work.fill(0.0)
        if X.column_step == 1 and n_used * LINE < X.n_columns:
            _support_scores(X, origin, coef, used[:n_used], first, count, work)
        else:
            band_scores(X, origin, coef, first, count, work, 0)
        for k in range(len(coef)):
            fitted, left = work[k], residuals[k, first:]
            for i in range(count):
                left[i] -= fitted[i]
                fitted[i] = left[i] * (item(weights, first + i) if len(weights) else 1.0)
        band_correlations(X, origin, work, 0, first, count, sums, no_squares)


@kernel
def add_chosen_scores(
    X: Strided, origin: Read, columns: Read, coef: Read, first: int, scores: Write
) -> None:
    """Add (X - origin)[first:, columns] @ coef to `scores`, for as many rows as that has."""
    if X.row_step == 1:
        for j in range(len(columns)):
            column, shift = X.values[columns[j] * X.column_step + first :], origin[columns[j]]
            factor = coef[j]
            for i in range(len(scores)):
                scores[i] += (column[i] - shift) * factor
        return
    for i in range(len(scores)):
        start, score = (first + i) * X.row_step, 0.0
        for j in range(len(columns)):
            prefetch(X.values, start + X.row_step + columns[j])
            score += (item(X.values, start + columns[j]) - item(origin, columns[j])) * coef[j]
        scores[i] += score


@kernel
def add_chosen_correlations(X: Strided, origin: Read, columns: Read, r: Read, sums: Write) -> None:
    """Add r @ (X - origin)[:, columns] to `sums`."""
    if X.row_step == 1:
        for j in range(len(columns)):
            upcoming = X.values[columns[min(j + 1, len(columns) - 1)] * X.column_step :]
            column = X.values[columns[j] * X.column_step :]
            sums[j] += column_dot(column, origin[columns[j]], r[:0], r, upcoming)
        return
    for i in range(len(r)):
        start = i * X.row_step
        for j in range(len(columns)):
            prefetch(X.values, start + X.row_step + columns[j])
            sums[j] += (item(X.values, start + columns[j]) - item(origin, columns[j])) * r[i]


@inline
def column_dot(column: Array, shift: float, weights: Array, r: Array, upcoming: Array) -> float:
    """Return the sum of (column - shift) * weights * r. Empty weights mean ones.

    It also prefetches the `upcoming` column, whose address the processor cannot predict.
    """
    n, sums = len(r), registers(splat(0.0), GROUP)
    whole = n - n % UNROLL
    for first in range(0, whole, UNROLL):
        for part in range(GROUP):
            i = first + part * LANES64
            prefetch(upcoming, i)
            term = (load64(column, i) - shift) * load64(r, i)
            sums[part] += term * load64(weights, i) if len(weights) else term
    for i in range(whole, n, LANES64):
        term = (load64_first(column, i, n - i) - shift) * load64_first(r, i, n - i)
        sums[0] += term * load64_first(weights, i, n - i) if len(weights) else term
    for part in range(1, GROUP):
        sums[0] += sums[part]
    return float(total(sums[0]))


@helper
def band_rows(X: Strided) -> int:
    """Return the number of rows to process at a time, which is a multiple of 8."""
    if X.column_step == 1:
        return max(L1_VALUES // X.n_columns // 8 * 8, 8)
    return min(max(L2_VALUES // X.n_columns // 8 * 8, MIN_BAND), L1_VALUES)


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
    """Do what `add_correlations` does, for `count` rows from `first` on, with R[:, at:]."""
    if X.column_step == 1:
        ahead = BANDS_AHEAD * count * X.row_step
        whole = X.n_columns - X.n_columns % UNROLL
        for j in range(0, whole, UNROLL):
            for k in range(len(R)):
                _unrolled_sums(X, origin, j, R[k, at:], first, count, sums[k], squares, k == 0)
        for j in range(whole, X.n_columns, LANES64):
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
    for j in range(0, X.n_columns, GROUP):
        for k in range(len(R)):
            _column_sums(X, origin, j, R[k, at:], first, count, sums[k], squares, k == 0)


@inline
def _scores_by_row(
    X: Strided, origin: Array, coef: Array, first: int, count: int, scores: Array
) -> None:
    left = X.n_columns % LANES64
    whole = X.n_columns - left
    for i in range(0, count, GROUP):
        sums = registers(splat(0.0), GROUP)
        shift, factor = load64_first(origin, whole, left), load64_first(coef, whole, left)
        for row in range(GROUP):
            start = (first + min(i + row, count - 1)) * X.row_step
            sums[row] = (load64_first(X.values, start + whole, left) - shift) * factor
        for j in range(0, whole, LANES64):
            shift, factor = load64(origin, j), load64(coef, j)
            for row in range(GROUP):
                start = (first + min(i + row, count - 1)) * X.row_step
                sums[row] += (load64(X.values, start + j) - shift) * factor
                if row % 2 == 0:  # the correlations fetch the rest, so memory is never idle
                    prefetch(X.values, start + j + BANDS_AHEAD * count * X.row_step)
        for row in range(GROUP):
            if i + row < count:
                scores[i + row] += total(sums[row])


@inline
def _support_scores(
    X: Strided, origin: Array, coef: Array, columns: Array, first: int, count: int, scores: Array
) -> None:
    """Add the scores of a band of rows, reading only the `columns` that have a coefficient."""
    for k in range(len(coef)):
        for i in range(count):
            start, score = (first + i) * X.row_step, 0.0
            for j in columns:
                score += (item(X.values, start + j) - item(origin, j)) * item(coef, (k, j))
            scores[k, i] += score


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
def _unrolled_sums(
    X: Strided,
    origin: Array,
    j: int,
    r: Array,
    first: int,
    count: int,
    sums: Array,
    squares: Array,
    squared: bool,
) -> None:
    """Add the correlations of UNROLL columns from j on, for a C-ordered X.

    These columns fill whole vectors, so they need no masked loads, which are slow on AVX2.
    """
    terms, products = registers(splat(0.0), GROUP), registers(splat(0.0), GROUP)
    for i in range(count):
        start = (first + i) * X.row_step + j
        for part in range(GROUP):
            if part * LANES64 % LINE == 0:
                prefetch(X.values, start + part * LANES64 + BANDS_AHEAD * count * X.row_step)
            x = load64(X.values, start + part * LANES64) - load64(origin, j + part * LANES64)
            term = x * item(r, i)
            terms[part] += term
            products[part] += term * x
    for part in range(GROUP):
        at = j + part * LANES64
        store(sums, at, load64(sums, at) + terms[part])
        if squared and len(squares):
            store(squares, at, load64(squares, at) + products[part])


@inline
def _column_sums(
    X: Strided,
    origin: Array,
    j: int,
    r: Array,
    first: int,
    count: int,
    sums: Array,
    squares: Array,
    squared: bool,
) -> None:
    """Add the correlations of GROUP columns from j on, for a Fortran-ordered X.

    Memory serves several streams faster than one.
    """
    terms, products = registers(splat(0.0), GROUP), registers(splat(0.0), GROUP)
    last, left = X.n_columns - 1, count % LANES64
    whole = count - left
    for i in range(0, whole, LANES64):
        for part in range(GROUP):
            column = min(j + part, last)
            at = column * X.column_step + first + i
            prefetch(X.values, at + GROUP * X.column_step)
            x = load64(X.values, at) - item(origin, column)
            term = x * load64(r, i)
            terms[part] += term
            products[part] += term * x
    for part in range(GROUP):
        if j + part <= last:
            at = (j + part) * X.column_step + first + whole
            x = load64_first(X.values, at, left) - item(origin, j + part)
            term = x * load64_first(r, whole, left)
            sums[j + part] += total(terms[part] + term)
            if squared and len(squares):
                squares[j + part] += total(products[part] + term * x)


@kernel
def add_sparse_scores(X: Compressed, origin: Read, coef: Read, scores: Write) -> None:
    """Add (X - origin) @ coef to `scores`. X is stored by column."""
    for j in range(len(coef)):
        column, shift, factor = X.data[X.indptr[j] : X.indptr[j + 1]], origin[j], coef[j]
        if factor != 0 and len(column) == len(scores):  # a full column needs no indices
            for i in range(len(scores)):
                scores[i] += (column[i] - shift) * factor
        elif factor != 0:
            add_sparse_column(X, j, shift, factor, scores)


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
        elif X.indptr[j + 1] - X.indptr[j] == len(r):  # a full column needs no indices
            column = X.data[X.indptr[j] :]
            sums[j] = column_dot(column, origin[j], r[:0], r, column)
        else:
            sums[j] = sparse_dot(X, j, origin[j], r)


@kernel
def add_sparse_gram(
    columns: Compressed, rows: Compressed, weights: Read, first: int, gram: Write
) -> None:
    """Add the weighted Gram matrix's rows from `first` on to `gram`, as far as the diagonal.

    `columns` and `rows` hold the same table. Empty weights mean ones.
    """
    for k in range(len(gram)):
        j, sums = first + k, gram[k]
        for at in range(columns.indptr[j], columns.indptr[j + 1]):
            i = item(columns.indices, at)
            factor = item(columns.data, at) * (item(weights, i) if len(weights) else 1.0)
            place, other = item(rows.indptr, i), -1
            while other != j and factor != 0:  # the row is sorted, and holds column j
                other = item(rows.indices, place)
                sums[np.uintp(other)] += factor * item(rows.data, place)
                place += 1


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
