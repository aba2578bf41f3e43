"""The kernel functions on a tile of float64 or float32 values."""

import math

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import (
    LANES64,
    Vector,
    absolute,
    convert,
    load,
    maximum,
    reinterpret,
    select,
    splat,
    store,
)
from fastml._kernels.simd.exponential import LOG2_E, exp64
from fastml._layouts.svm import POLYNOMIAL, RBF, SIGMOID, KernelFunction
from fastml._typing import Array

VECTORS = 8  # in a tile: independent sums, enough to hide the latency of a multiply-add
SMALL_ARGUMENT = 0.01  # below it tanh takes four terms of its series, as 1 - exp would cancel
# Its exponential is below float64's rounding of one, yet far from float32's slow subnormal numbers.
LOWEST_EXPONENT = -40.0
LN2 = math.log(2)
ROUNDER = 1.5 * 2.0**23 + 127  # as in `exp64`
SERIES = tuple(1 / math.factorial(power) for power in range(6, -1, -1))


@inline
def zeros_like(array: Array) -> Vector:
    """Return a vector of zeros of the array's type."""
    return splat(array.dtype.type(0))


@inline
def tile_width(array: Array) -> int:
    """Return how many values of the array's type make a tile."""
    return VECTORS * len(zeros_like(array))


@helper
def apply(function: KernelFunction, values: Array) -> None:
    """Turn a tile of products, or for RBF of squared distances, into kernel values."""
    zeros = zeros_like(values)
    for lane in range(0, tile_width(values), len(zeros)):
        x = load(values, lane)
        if function.kind == RBF:
            x = exp(x * -function.gamma)
        elif function.kind == POLYNOMIAL:
            x = _times_power(zeros + 1.0, x * function.gamma + function.coef0, function.degree)
        elif function.kind == SIGMOID:
            x = _tanh(x * function.gamma + function.coef0)
        store(values, lane, x)


@inline
def exp(x: Vector) -> Vector:
    """Return the exponential of lanes that are not positive."""
    if len(x) == LANES64:
        return convert(exp64(convert(x, np.float64)), x)
    return convert(_exp32(convert(x, np.float32)), x)


@inline
def _exp32(x: Vector) -> Vector:
    """Return 2^k exp(r), where k is whole and |r| <= ln(2) / 2, to within 4 + |x| ulps."""
    clamped = maximum(x, LOWEST_EXPONENT)
    rounded = clamped * LOG2_E + ROUNDER
    r = clamped - (rounded - ROUNDER) * LN2
    series = r * SERIES[0] + SERIES[1]
    for power in range(2, len(SERIES)):
        series = series * r + SERIES[power]
    return series * reinterpret(reinterpret(rounded, np.int32) << 23, np.float32)


@inline
def _times_power(result: Vector, base: Vector, exponent: int) -> Vector:
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@inline
def _tanh(x: Vector) -> Vector:
    decay, square = exp(absolute(x) * -2.0), x * x
    size = (1.0 - decay) / (1.0 + decay)
    series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    return select(absolute(x) < SMALL_ARGUMENT, series, select(x < 0.0, -size, size))
