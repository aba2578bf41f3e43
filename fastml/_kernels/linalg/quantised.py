"""A table with one byte for each value, and its products with float32 vectors.

Each column's range is divided into equal steps. The vectors are padded as the columns are.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block, submatrix
from fastml._kernels.simd import (
    LANES32,
    LANES64,
    Vector,
    convert,
    greatest,
    item,
    least,
    load,
    load64,
    load_lanes,
    maximum,
    minimum,
    prefetch,
    registers,
    splat,
    total,
)
from fastml._layouts.design import Quantised, Strided
from fastml._typing import Array, Read, Write

TOP_LEVEL = 255
MIN_STEP = 1e-300  # so that its reciprocal is finite
GROUP = 4  # independent sums, which hide the latency of an addition
UNROLL = GROUP * LANES32
STRIP, BAND = 64, 64  # the columns and rows of a C-ordered table that are transposed at a time
ROWS_AHEAD, LEVELS_AHEAD, LINE = 8, 2048, 8  # for prefetching


@kernel
def quantise(X: Strided, levels: Write, lows: Write, steps: Write) -> None:
    """Write the fields of X's `Quantised` form."""
    n, panel, highs = X.n_rows, np.empty((STRIP, BAND)), np.empty(STRIP)
    if X.row_step == 1:
        for j in range(X.n_columns):
            column = X.values[j * X.column_step : j * X.column_step + n]
            lows[j], high = _column_range(column, X.column_step)
            steps[j] = _step(lows[j], high)
            _write_levels(column, lows[j], steps[j], levels[j])
        return
    for left in range(0, X.n_columns, STRIP):
        width = min(STRIP, X.n_columns - left)
        _strip_ranges(submatrix(X, 0, left, n, width), lows[left:], highs)
        for j in range(width):
            steps[left + j] = _step(lows[left + j], highs[j])
        for top in range(0, n, BAND):
            count = min(BAND, n - top)
            part = submatrix(X, top, left, count, width)
            transpose_rows(part, block(panel, (0, 0), width, count), ahead=ROWS_AHEAD)
            for j in range(left, left + width):
                _write_levels(panel[j - left, :count], lows[j], steps[j], levels[j, top:])


@kernel
def bound_correlations(
    X: Quantised,
    origin: Read,
    r: Read,
    unit: float,
    r_sum: float,
    one_sided: bool,
    bounds: Write,
) -> None:
    """Write upper bounds on the magnitudes of `unit * r @ (X - origin)`, or on its values.

    The magnitudes of `r` add up to one, and its values to `r_sum`.
    """
    # In steps: each value is off by at most a half, so a product with r is too. The product is at
    # most TOP_LEVEL, and is rounded len(r) / UNROLL times in the loop and under 16 times besides.
    error = 0.5 + TOP_LEVEL * (len(r) // UNROLL + 16) * 2.0**-24
    for j in range(len(bounds)):
        column, sums = X.levels[j], registers(splat(np.float32(0)), GROUP)
        for first in range(0, len(r), UNROLL):
            prefetch(column, first + LEVELS_AHEAD)
            for part in range(GROUP):
                i = first + part * LANES32
                sums[part] += load_levels(column, i) * load(r, i)
        product = total((sums[0] + sums[1]) + (sums[2] + sums[3]))
        estimate = X.steps[j] * product + (X.lows[j] - origin[j]) * r_sum
        bounds[j] = unit * ((estimate if one_sided else abs(estimate)) + error * X.steps[j])


@inline
def load_levels(column: Array, i: int) -> Vector:
    """Return LANES32 levels from `column[i]` on, as float32."""
    like = splat(np.float32(0))
    return convert(load_lanes(like, column, i, LANES32), like)


@inline
def _step(low: float, high: float) -> float:
    return max(high - low, MIN_STEP) / TOP_LEVEL


@helper
def _column_range(column: Array, ahead: int) -> tuple[float, float]:
    lows = highs = splat(np.float64(column[0]))
    whole = len(column) - len(column) % LANES64
    for i in range(0, whole, LANES64):
        prefetch(column, i + ahead)
        lows, highs = minimum(lows, load64(column, i)), maximum(highs, load64(column, i))
    low, high = least(lows), greatest(highs)
    for i in range(whole, len(column)):
        low, high = min(low, column[i]), max(high, column[i])
    return low, high


@helper
def _strip_ranges(X: Strided, lows: Array, highs: Array) -> None:
    for j in range(X.n_columns):
        lows[j] = highs[j] = X.values[j]
    for i in range(X.n_rows):
        for j in range(0, X.n_columns, LINE):
            prefetch(X.values, (i + ROWS_AHEAD) * X.row_step + j)
        for j in range(X.n_columns):
            x = item(X.values, i * X.row_step + j)
            lows[j], highs[j] = min(lows[j], x), max(highs[j], x)


@inline
def _write_levels(values: Array, low: float, step: float, levels: Array) -> None:
    scale = 1 / step
    for i in range(len(values)):
        levels[i] = np.int32((values[i] - low) * scale + 0.5)
