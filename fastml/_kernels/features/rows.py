"""Centre and scale rows by their own moments, in float64."""

import math

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import (
    LANES64,
    greatest,
    iota,
    least,
    load64_first,
    maximum,
    minimum,
    select,
    splat,
    store_first,
    total,
)
from fastml._typing import Read, Write


@helper
def centre(row: Read, normalised: Write) -> tuple[float, float, float, float]:
    """Write (row - mean) / amplitude to `normalised`. The amplitude is the largest deviation.

    Returns the mean, the amplitude, the range and the variance of `normalised`. The mean is not
    finite if a value is not. Differences from the first value keep a large offset from costing
    digits, and make a constant row exactly zero. The division keeps squares in range in any unit.
    """
    n, origin = len(row), row[0]
    sums = low = high = squares = splat(0.0)
    for j in range(0, n, LANES64):
        offset = select(iota(sums) < n - j, load64_first(row, j, n - j) - origin, 0.0)
        sums, low, high = sums + offset, minimum(low, offset), maximum(high, offset)
    shift, lowest, highest = total(sums) / n, least(low), greatest(high)
    amplitude = max(highest - shift, shift - lowest)
    unit = amplitude if amplitude > 0 else 1.0
    for j in range(0, n, LANES64):
        scaled = (load64_first(row, j, n - j) - origin - shift) / unit
        squares += select(iota(sums) < n - j, scaled * scaled, 0.0)
        store_first(normalised, j, scaled, n - j)
    return origin + shift, amplitude, highest - lowest, total(squares) / n


@kernel
def standardise_rows(X: Read, normalised: Write, out: Write) -> bool:
    """Write the z-scores to `out`, and return whether all are finite. `normalised` is scratch."""
    for i in range(len(X)):
        mean, _, _, variance = centre(X[i], normalised)
        if not math.isfinite(mean):
            return False
        scale = 1 / math.sqrt(variance) if variance > 0 else 0.0
        for j in range(len(normalised)):
            out[i, j] = normalised[j] * scale
    return True
