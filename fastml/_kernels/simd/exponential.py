"""The exponential of a vector: exp(x) = 2^k exp(r), with |r| <= ln(2) / 2 and a Taylor series."""

import math

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import (
    Registers,
    Vector,
    iota,
    maximum,
    minimum,
    registers,
    reinterpret,
    select,
)

LOG2_E = 1 / math.log(2)
# ln 2 in two parts. The first has so few bits that k times it is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias added.
ROUNDER = 1.5 * 2.0**52 + 1023
# Beyond these the result is no normal number.
LOWEST, HIGHEST = -708.0, 709.0
UNDERFLOW = -709.0  # here the bits of the power of two are those of zero
# The first term left out is below half an ulp.
SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
MAX_VECTORS = 4  # the most that `exponentiate` takes


@inline
def exp64(x: Vector) -> Vector:
    """exp of float64 lanes to about an ulp: zero below -708, and exp(709) above 709."""
    values = registers(minimum(maximum(x, LOWEST), HIGHEST), 1)
    exponentiate(values)
    return select(x < LOWEST, 0.0, values[0])


@inline
def exponentiate(x: Registers) -> None:
    """Replace values from UNDERFLOW to HIGHEST by their exponentials. UNDERFLOW gives zero.

    The vectors advance in step, and the series takes two terms at a time, as in Estrin's scheme.
    Otherwise each operation would wait for the one before.
    """
    zero = iota(x[0]) * 0.0  # with as many lanes as x
    r, series = registers(zero, MAX_VECTORS), registers(zero + SERIES[0], MAX_VECTORS)
    for v in range(len(x)):
        rounded = x[v] * LOG2_E + ROUNDER
        k = rounded - ROUNDER
        r[v] = x[v] - k * LN2_HIGH - k * LN2_LOW
        x[v] = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    for term in range(1, len(SERIES) - 1, 2):
        for v in range(len(x)):
            series[v] = series[v] * (r[v] * r[v]) + (r[v] * SERIES[term] + SERIES[term + 1])
    for v in range(len(x)):
        x[v] *= series[v] * r[v] + 1.0
