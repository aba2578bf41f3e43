"""The distribution of each row's gaps given its values, through the precision matrix.

Let P be a component's precision matrix, M a row's gaps, and z the row less the mean, with zeros in
M. The gaps have the conditional covariance inv(P[M, M]), and their conditional mean lies at
-inv(P[M, M]) P[M] z from the component's. The density of the row's values is that of the row
filled with this mean, times sqrt((2 pi)^m / det P[M, M]).

So m gaps among d columns cost about m^3 / 6 for a factor, which consecutive rows of the same
pattern share, and m d for each row. The lanes of a vector run across the components from `c` on.
That is why the shared Cholesky kernel, whose lanes run along one matrix, is not used.
"""

import math

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.log_sum_exp import logarithm
from fastml._kernels.simd import (
    LANES64,
    Vector,
    bits,
    item,
    load,
    maximum,
    splat,
    sqrt,
    store,
)
from fastml._layouts.mixture import Conditionals, GapTile
from fastml._typing import Read

MIN_PIVOT = 2.0**-52  # a smaller one is rounding noise, since the diagonal is one
MAX_PRODUCT = 2.0**10  # with one more inverse pivot, its root is still in the range of `logarithm`


@helper
def list_gaps(X: Read, weights: Read, chosen: Read, gaps: GapTile) -> bool:
    """Copy the chosen rows and their weights, and list their gaps. Return whether those fit."""
    count = gaps.starts[0] = 0
    for i in range(len(chosen)):
        row = item(chosen, i)
        gaps.weights[i] = weights[row] if len(weights) else 1.0
        for j in range(X.shape[1]):
            value = item(X, (row, j))
            is_gap = math.isnan(value)
            gaps.rows[i, j] = 0.0 if is_gap else value
            gaps.gap_rows[count], gaps.gap_columns[count] = i, j  # a branch would be mispredicted
            count += is_gap
        gaps.starts[i + 1] = count
        if count > len(gaps.fills) or count - gaps.starts[i] >= len(gaps.solution):
            return False
    return True


@helper
def condition(model: Conditionals, c: int, n: int, gaps: GapTile) -> None:
    """Write the `fills` and the `corrections` of the first n rows."""
    first = 0
    while first < n:
        stop = _pattern_end(gaps, first, n)
        columns = gaps.gap_columns[gaps.starts[first] : gaps.starts[first + 1]]
        is_dependent = len(columns) > 0 and len(model.precisions) > 0
        correction = _factorise(model, c, columns, gaps) if is_dependent else splat(0.0)
        for j in columns:
            correction += load(model.log_widths, (j, c))
        for i in range(first, stop):
            store(gaps.corrections, (i, c), correction)
            if is_dependent:
                _solve(model, c, i, columns, gaps)
            for a, j in enumerate(columns):
                fill = load(model.means, (j, c))
                if is_dependent:
                    fill -= load(model.deviations, (j, c)) * load(gaps.solution, (a, 0))
                store(gaps.fills, (item(gaps.starts, i) + a, c), fill)
        first = stop


@helper
def add_covariances(model: Conditionals, c: int, n: int, resp: Read, gaps: GapTile) -> None:
    """Add the conditional covariances of the first n rows, times `resp`, to their sums."""
    first, sums = 0, gaps.covariances
    while first < n:
        stop = _pattern_end(gaps, first, n)
        columns = gaps.gap_columns[gaps.starts[first] : gaps.starts[first + 1]]
        if len(columns):
            weight = _total_responsibility(resp, c, first, stop, gaps)
            if len(model.precisions):
                _factorise(model, c, columns, gaps)
                _invert(len(columns), gaps)
            for a, j in enumerate(columns):
                deviation = load(model.deviations, (j, c))
                if not len(model.precisions):
                    store(sums, (0, j, c), load(sums, (0, j, c)) + weight * deviation * deviation)
                    continue
                for b, other in enumerate(columns[: a + 1]):
                    covariance = load(gaps.inverse, (a, b, 0)) * load(model.deviations, (other, c))
                    added = weight * deviation * covariance
                    store(sums, (j, other, c), load(sums, (j, other, c)) + added)
        first = stop


@inline
def _pattern_end(gaps: GapTile, first: int, n: int) -> int:
    """Return the next row that has other gaps than row `first`, or n."""
    start, m = item(gaps.starts, first), item(gaps.starts, first + 1) - item(gaps.starts, first)
    for i in range(first + 1, n):
        theirs = item(gaps.starts, i)
        if item(gaps.starts, i + 1) - theirs != m:
            return i
        for a in range(m):
            if item(gaps.gap_columns, theirs + a) != item(gaps.gap_columns, start + a):
                return i
    return n


@inline
def _total_responsibility(resp: Read, c: int, first: int, stop: int, gaps: GapTile) -> Vector:
    store(gaps.solution, (0, 0), splat(0.0))
    for lane in range(min(LANES64, len(resp) - c)):
        total = 0.0
        for i in range(first, stop):
            total += item(resp, (c + lane, i))
        gaps.solution[0, lane] = total
    return load(gaps.solution, (0, 0))


@inline
def _factorise(model: Conditionals, c: int, columns: Read, gaps: GapTile) -> Vector:
    """Write `gaps.factor`, and return minus half the logarithm of its determinant."""
    m, factor, lane = len(columns), gaps.factor, c if c < model.precisions.shape[2] else 0
    for a in range(m):
        for b in range(a, m):
            store(factor, (a, b, 0), load(model.precisions, (columns[a], columns[b], lane)))
    logs, product = splat(0.0), splat(1.0)
    for p in range(m):
        inverse = 1.0 / maximum(load(factor, (p, p, 0)), MIN_PIVOT)
        store(factor, (p, p, 0), inverse)
        for a in range(p + 1, m):
            multiplier = load(factor, (p, a, 0)) * inverse
            for b in range(a, m):
                updated = load(factor, (a, b, 0)) - multiplier * load(factor, (p, b, 0))
                store(factor, (a, b, 0), updated)
            store(factor, (p, a, 0), multiplier)
        product *= inverse
        if p == m - 1 or bits(product > MAX_PRODUCT):
            logs, product = logs + logarithm(sqrt(product)), splat(1.0)
    return logs


@inline
def _solve(model: Conditionals, c: int, i: int, columns: Read, gaps: GapTile) -> None:
    """Write inv(P[M, M]) P[M] z of row i to `gaps.solution`."""
    m, d, lane = len(columns), len(model.means), c if c < model.precisions.shape[2] else 0
    offsets, solution, factor = gaps.offsets, gaps.solution, gaps.factor
    for j in range(d):
        offset = item(gaps.rows, (i, j)) - load(model.means, (j, c))
        store(offsets, (j, 0), offset * load(model.inverse_deviations, (j, c)))
    for j in columns:
        store(offsets, (j, 0), splat(0.0))
    for a in range(m):
        value = splat(0.0)
        for j in range(d):
            value += load(model.precisions, (columns[a], j, lane)) * load(offsets, (j, 0))
        for p in range(a):
            value -= load(factor, (p, a, 0)) * load(solution, (p, 0))
        store(solution, (a, 0), value)
    for p in range(m - 1, -1, -1):
        value = load(solution, (p, 0)) * load(factor, (p, p, 0))
        for a in range(m - 1, p, -1):
            value -= load(factor, (p, a, 0)) * load(solution, (a, 0))
        store(solution, (p, 0), value)


@inline
def _invert(m: int, gaps: GapTile) -> None:
    """Write `gaps.inverse` from the factor, by Takahashi's recurrence."""
    factor, inverse = gaps.factor, gaps.inverse
    for p in range(m - 1, -1, -1):
        for b in range(m - 1, p - 1, -1):
            value = load(factor, (p, p, 0)) if b == p else splat(0.0)
            for a in range(m - 1, p, -1):
                value -= load(factor, (p, a, 0)) * load(inverse, (b, a, 0))
            store(inverse, (p, b, 0), value)
            store(inverse, (b, p, 0), value)
