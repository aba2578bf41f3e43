"""The exponential of a vector: exp(x) = 2^k exp(r), with |r| <= ln(2) / 2 and a Taylor series."""

import math

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import Vector, maximum, minimum, reinterpret, select

LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has so few bits that k times it is exact.
LN2_HIGH64, LN2_LOW64 = 0.6931471803691238, 1.9082149292705877e-10
LN2_HIGH32, LN2_LOW32 = 0.693359375, -2.1219444005469057e-4
# Adding these rounds to an integer, and leaves it in the low bits with the exponent's bias added.
ROUNDER64, ROUNDER32 = 1.5 * 2.0**52 + 1023, 1.5 * 2.0**23 + 127
# Beyond these the result is no normal number.
LOWEST64, HIGHEST64, LOWEST32, HIGHEST32 = -708.0, 709.0, -87.0, 88.0
# The first term left out is below half an ulp.
SERIES64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
SERIES32 = SERIES64[-8:]


@inline
def exp64(x: Vector) -> Vector:
    """exp of float64 lanes to about an ulp: zero below -708, and exp(709) above 709."""
    clamped = minimum(maximum(x, LOWEST64), HIGHEST64)
    rounded = clamped * LOG2_E + ROUNDER64
    k = rounded - ROUNDER64
    r = clamped - k * LN2_HIGH64 - k * LN2_LOW64
    series = r * SERIES64[0] + SERIES64[1]
    for power in range(2, len(SERIES64)):
        series = series * r + SERIES64[power]
    scale = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return series * select(x < LOWEST64, 0.0, scale)


@inline
def exp32(x: Vector) -> Vector:
    """exp of float32 lanes to about an ulp: zero below -87, and exp(88) above 88."""
    clamped = minimum(maximum(x, LOWEST32), HIGHEST32)
    rounded = clamped * LOG2_E + ROUNDER32
    k = rounded - ROUNDER32
    r = clamped - k * LN2_HIGH32 - k * LN2_LOW32
    series = r * SERIES32[0] + SERIES32[1]
    for power in range(2, len(SERIES32)):
        series = series * r + SERIES32[power]
    scale = reinterpret(reinterpret(rounded, np.int32) << 23, np.float32)
    return series * select(x < LOWEST32, 0.0, scale)
