"""The exponential of a vector: exp(x) = 2^k exp(r), with |r| <= ln(2) / 2 and a Taylor series."""

import math

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import Vector, maximum, minimum, reinterpret, select

LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has so few bits that k times it is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias added.
ROUNDER = 1.5 * 2.0**52 + 1023
# Beyond these the result is no normal number.
LOWEST, HIGHEST = -708.0, 709.0
# The first term left out is below half an ulp.
SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@inline
def exp64(x: Vector) -> Vector:
    """exp of float64 lanes to about an ulp: zero below -708, and exp(709) above 709."""
    clamped = minimum(maximum(x, LOWEST), HIGHEST)
    rounded = clamped * LOG2_E + ROUNDER
    k = rounded - ROUNDER
    r = clamped - k * LN2_HIGH - k * LN2_LOW
    series = r * SERIES[0] + SERIES[1]
    for power in range(2, len(SERIES)):
        series = series * r + SERIES[power]
    scale = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return series * select(x < LOWEST, 0.0, scale)
