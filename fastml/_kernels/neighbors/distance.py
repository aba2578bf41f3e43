"""The float64 distance of two rows, with the same bits on every backend and processor.

To that end the order of each sum is fixed, whatever the width of a vector, and no multiplication is
fused with an addition.
"""

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.neighbors.kdtree import coordinate
from fastml._kernels.simd import (
    LANES64,
    Vector,
    absolute,
    bits,
    load64,
    load64_first,
    maximum,
    prefetch,
    registers,
    splat,
    total,
)
from fastml._layouts.neighbors import LONG_ROW, Points, constants

SUMS = LONG_ROW // LANES64
FOLDS = SUMS.bit_length() - 1
INSIDE, AT_END = constants(False, True)
SQUARABLE = 1e200  # a sum of squares within this factor of 1 is safe from overflow and underflow
# More than the relative and the absolute error of any sum of squares, in any order.
SUM_SLACK, TINY_SUM = 2.0**-20, 2.0**-900
AHEAD = 32  # a scan prefetches this many rows ahead


@inline
def distance(queries: Points, a: int, points: Points, b: int, p: float) -> float:
    """Return the p-norm of the difference between query `a` and row `b`.

    Rows of LONG_ROW columns or more must be contiguous. Powers that could overflow or underflow are
    taken relative to the largest difference.
    """
    if p == 2:
        if points.width < LONG_ROW:
            sum_, equal = _short_squares(queries, a, points, b), False
        else:
            sum_, equal = _long_squares(queries, a, points, b)
        if 1 / SQUARABLE < sum_ < SQUARABLE or equal:
            return float(np.sqrt(sum_))
    largest = sum_ = 0.0
    for j in range(points.width):
        gap = abs(coordinate(queries, a, j) - coordinate(points, b, j))
        largest, sum_ = max(largest, gap), sum_ + gap
    if p == 1:
        return sum_
    if p == np.inf or not 0 < largest < np.inf:
        return largest
    sum_ = 0.0
    for j in range(points.width):
        gap = abs(coordinate(queries, a, j) - coordinate(points, b, j))
        sum_ += min(power(gap / largest, p), 1.0)  # only to keep a square from being fused
    return float(largest * (np.sqrt(sum_) if p == 2 else sum_ ** (1 / p)))


@inline
def is_beyond(queries: Points, a: int, points: Points, b: int, radius: float) -> bool:
    """Return whether the leading columns already show that a Euclidean distance exceeds `radius`.

    This is the partial distance search of Bei and Gray (1985), for scans in the order of the rows.
    Of a far row it reads only the first few columns. It never rules out a short row.
    """
    limit, squares = radius * radius * (1 + SUM_SLACK) + TINY_SUM, splat(0.0)
    for start in range(0, points.width - LONG_ROW + 1, LONG_ROW):
        for k in range(SUMS):
            j = start + k * LANES64
            _prefetch_row(points, b + AHEAD, j)
            gaps = coordinates(queries, a, j, INSIDE) - coordinates(points, b, j, INSIDE)
            squares = squares + gaps * gaps
        if total(squares) > limit:
            return True
    return False


@inline
def _prefetch_row(points: Points, row: int, j: int) -> None:
    if len(points.values64):
        prefetch(points.values64, row * points.row_step + j)
    else:
        prefetch(points.values32, row * points.row_step + j)


@inline
def power(gap: float, p: float) -> float:
    """Return the term that an absolute difference in one column contributes to a p-norm."""
    return float(gap * gap if p == 2 else gap if p == 1 or p == np.inf else gap**p)


@helper
def is_within(
    queries: Points, a: int, points: Points, b: int, p: float, unit: float, radius: float
) -> bool:
    """Return whether query `a` and row `b` are within the radius, by comparing p-th powers.

    The sum is rounded step by step as scikit-learn's trees round it, so ties fall the same way.
    """
    limit, sum_ = power(radius, p), 0.0
    for j in range(points.width):
        term = power(abs(coordinate(queries, a, j) - coordinate(points, b, j)) / unit, p)
        if term > limit:  # this second use also keeps the product and the sum from being fused
            return False
        sum_ += term
    return p == np.inf or sum_ <= limit


@inline
def _short_squares(queries: Points, a: int, points: Points, b: int) -> float:
    """Return the sum of the squared differences, added from left to right."""
    sum_ = 0.0
    for j in range(points.width):
        gap = coordinate(queries, a, j) - coordinate(points, b, j)
        sum_ += min(gap * gap, SQUARABLE)  # which also keeps the product from being fused
    return sum_


@inline
def _long_squares(queries: Points, a: int, points: Points, b: int) -> tuple[float, bool]:
    """Return the sum of the squared differences, and whether the rows are equal.

    Column j goes to partial sum j % LONG_ROW, and those sums are folded in half until one is left.
    Equality is reported apart because a sum of zero may come from underflow.
    """
    zero = largest = splat(0.0)
    sums, whole = registers(zero, SUMS), points.width - points.width % LONG_ROW
    for start in range(0, whole, LONG_ROW):
        for k in range(SUMS):
            j = start + k * LANES64
            gaps = coordinates(queries, a, j, INSIDE) - coordinates(points, b, j, INSIDE)
            sums[k] = sums[k] + maximum(gaps * gaps, zero)  # only to keep them from being fused
            largest = maximum(largest, absolute(gaps))
    if whole < points.width:
        for k in range(SUMS):
            j = whole + k * LANES64
            gaps = coordinates(queries, a, j, AT_END) - coordinates(points, b, j, AT_END)
            sums[k] = sums[k] + maximum(gaps * gaps, zero)
            largest = maximum(largest, absolute(gaps))
    for fold in range(1, FOLDS + 1):
        for k in range(SUMS >> fold):
            sums[k] = sums[k] + sums[k + (SUMS >> fold)]
    return float(total(sums[0])), not bits(largest > zero)


@inline
def coordinates(points: Points, row: int, j: int, at_end: bool) -> Vector:
    """Load a vector of coordinates from column j on. With `at_end`, pad it with zeros."""
    at, left = row * points.row_step + j, points.width - j
    if len(points.values64):
        values = load64_first(points.values64, at, left) if at_end else load64(points.values64, at)
    else:
        values = load64_first(points.values32, at, left) if at_end else load64(points.values32, at)
    return values / points.lengths[row] if len(points.lengths) else values
