"""Computes a Cholesky factor and its inverse: row operations turn [C | I] into [R | inv(R).T].

LAPACK is not used, because its threads keep spinning during the next E-step, and change the last
bits.
"""

import math

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.mixture.panels import PANEL, VECTORS
from fastml._kernels.simd import LANES64, item, load_first, registers, splat, store_first
from fastml._layouts.mixture import PIVOT_BAND
from fastml._typing import Read, Write

PIVOTS = 4  # rows that share each load
SUMS = PIVOTS * VECTORS


@kernel
def eliminate(uppers: Write, lowers: Write, first: int, last: int, updated: bool) -> None:
    """Finish the rows from `first`, a multiple of PIVOT_BAND, to `last` in each pair of matrices.

    The upper triangles of `uppers` go from C to R, and `lowers` go from I to inv(R).T. A matrix
    that is not positive definite ends up with NaN or infinity. If `updated`, the rows are one band
    on which all parts of `update_band` have run.
    """
    whole = 1, 0  # one part, which covers all panels
    for m in range(len(uppers)):
        upper, lower = uppers[m], lowers[m]
        for band in range(first, last, PIVOT_BAND):
            end = min(band + PIVOT_BAND, last)
            grouped = end - end % PIVOTS
            if not updated:
                _subtract_rows(upper, lower, range(band), grouped, whole)
            for top in range(band, grouped, PIVOTS):
                _subtract_rows(upper, lower, range(band, top), top + PIVOTS, whole)
                for i in range(top, top + PIVOTS):
                    _finish_row(upper, lower, range(top, i), i)
            for i in range(grouped, end):
                _finish_row(upper, lower, range(i), i)


@kernel
def update_band(uppers: Write, lowers: Write, first: int, last: int, parts: int, part: int) -> None:
    """Subtract the finished rows from one band of rows, which is the bulk of `eliminate`.

    The columns are divided into `parts` independent parts, of which this call does one.
    """
    for m in range(len(uppers)):
        _subtract_rows(uppers[m], lowers[m], range(first), last - last % PIVOTS, (parts, part))


@helper
def _subtract_rows(
    upper: Write, lower: Write, finished: range, end: int, split: tuple[int, int]
) -> None:
    """Subtract multiples of the `finished` rows from the rows that follow, up to `end`.

    Of every `split[0]` panels of columns, only the one numbered `split[1]` is updated.
    """
    step, skipped = split[0] * PANEL, split[1] * PANEL
    tops = range(finished.stop, end, PIVOTS)
    for column in range(finished.stop + skipped, len(upper), step):
        for top in tops:
            _subtract_panel(upper, finished, top, upper, column, len(upper))
    for column in range(skipped, finished.stop, step):
        reaching = range(max(column, finished.start), finished.stop)
        for top in tops:
            _subtract_panel(upper, reaching, top, lower, column, finished.stop)


@helper
def _subtract_panel(
    upper: Read, finished: range, top: int, matrix: Write, column: int, end: int
) -> None:
    sums = registers(splat(0.0), SUMS)
    for p in finished:
        for v in range(VECTORS):
            a = column + v * LANES64
            values = load_first(matrix, (p, a), end - a)
            for i in range(PIVOTS):
                sums[i * VECTORS + v] += values * item(upper, (p, top + i))
    for i in range(PIVOTS):
        for v in range(VECTORS):
            a = column + v * LANES64
            rest = load_first(matrix, (top + i, a), end - a) - sums[i * VECTORS + v]
            store_first(matrix, (top + i, a), rest, end - a)


@helper
def _finish_row(upper: Write, lower: Write, finished: range, i: int) -> None:
    """Subtract from row i the last rows that it still needs, and divide it by its pivot."""
    for p in finished:
        _combine(upper[i, i:], 1.0, upper[p, i:], upper[p, i])
        _combine(lower[i, : p + 1], 1.0, lower[p], upper[p, i])
    scale = 1 / math.sqrt(upper[i, i])
    _combine(upper[i, i:], scale, upper[i, i:], 0.0)
    _combine(lower[i, : i + 1], scale, lower[i], 0.0)


@inline
def _combine(row: Write, scale: float, other: Read, multiple: float) -> None:
    """Set `row` to `scale * row - multiple * other`."""
    for a in range(0, len(row), LANES64):
        left = len(row) - a
        value = load_first(row, a, left) * scale - load_first(other, a, left) * multiple
        store_first(row, a, value, left)
