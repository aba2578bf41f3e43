"""A step of Adam or of SGD over all parameters, with the L2 penalty, in one pass.

The first `n_coefs` parameters are penalised: `decay` times each is added to its gradient. Both
kernels return the sum of those parameters' squares before the step, which the loss needs.

The weights and moments of a dead unit shrink towards zero for ever. They are set to zero just
before they, or their products, would be subnormal numbers, on which processors are very slow.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import (
    Vector,
    absolute,
    convert,
    iota,
    load_first,
    prefetch,
    prefetch_to_write,
    select,
    splat,
    sqrt,
    store_first,
    total,
)
from fastml._typing import Read, Write

VECTORS_AHEAD = 32  # enough to hide a trip to another core's cache


@inline
def _prefetch(parameters: Write, gradient: Read, j: int) -> None:
    """Prefetch both arrays, which the last multiplication may have left in other cores' caches."""
    prefetch_to_write(parameters, j)
    prefetch(gradient, j)


@inline
def _flushed(values: Vector, floor: float) -> Vector:
    """Return the values, with zero for those whose magnitude is below `floor`."""
    return select(absolute(values) < floor, 0, values)


@kernel
def adam_step(
    parameters: Write,
    gradient: Read,
    moments: Write,
    n_coefs: int,
    decay: float,
    rate: float,
    beta_1: float,
    beta_2: float,
    epsilon: float,
) -> float:
    """Take a step of Adam. `rate` must include the bias correction."""
    limits, zero = np.finfo(parameters.dtype), splat(parameters.dtype.type(0))
    squares = convert(zero, np.float64)
    for j in range(0, len(parameters), len(zero)):
        left = len(parameters) - j
        _prefetch(parameters, gradient, j + VECTORS_AHEAD * len(zero))
        value = load_first(parameters, j, left)
        coef = select(iota(zero) < n_coefs - j, value, 0)
        grad = load_first(gradient, j, left) + coef * decay
        mean = load_first(moments, (0, j), left) * beta_1 + grad * (1 - beta_1)
        square = load_first(moments, (1, j), left) * beta_2 + grad * grad * (1 - beta_2)
        value -= mean * rate / (sqrt(square) + max(epsilon, limits.tiny))
        store_first(moments, (0, j), _flushed(mean, limits.tiny), left)
        store_first(moments, (1, j), _flushed(square, limits.tiny), left)
        store_first(parameters, j, _flushed(value, limits.tiny / limits.eps**2), left)
        squares += convert(coef * coef, np.float64)
    return float(total(squares))


@kernel
def momentum_step(
    parameters: Write,
    gradient: Read,
    moments: Write,
    n_coefs: int,
    decay: float,
    rate: float,
    momentum: float,
    nesterov: bool,
) -> float:
    """Take a step of SGD with classical or Nesterov's momentum."""
    limits, zero = np.finfo(parameters.dtype), splat(parameters.dtype.type(0))
    squares = convert(zero, np.float64)
    for j in range(0, len(parameters), len(zero)):
        left = len(parameters) - j
        _prefetch(parameters, gradient, j + VECTORS_AHEAD * len(zero))
        value = load_first(parameters, j, left)
        coef = select(iota(zero) < n_coefs - j, value, 0)
        step = (load_first(gradient, j, left) + coef * decay) * rate
        velocity = load_first(moments, (0, j), left) * momentum - step
        value += velocity * momentum - step if nesterov else velocity
        store_first(moments, (0, j), _flushed(velocity, limits.tiny), left)
        store_first(parameters, j, _flushed(value, limits.tiny / limits.eps**2), left)
        squares += convert(coef * coef, np.float64)
    return float(total(squares))
