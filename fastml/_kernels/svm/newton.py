"""An active-set Newton method on the free variables of a subproblem, for where SMO is slow.

The direction solves K d = gradient - b with sum(d) = 0, where `gradient` is the objective's
negative gradient. It uses a Cholesky factor of K with a tiny ridge. A step along a flat direction
is therefore long, and ends at a bound. That variable leaves the free set, and Givens rotations
delete it from the factor. Step lengths are computed from K itself, so the objective falls even if
the factor is inaccurate.
"""

import math
import sys

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import LANES64, load_first, splat, store_first, total
from fastml._layouts.svm import FreeSetSystem, LocalGram, Variables
from fastml._typing import Array, Write

# Relative to the diagonal and for each variable, so that it exceeds the factor's rounding error.
RIDGE = 8 * sys.float_info.epsilon
ROUNDING = 2 * sys.float_info.epsilon


@kernel
def factorise(gram: LocalGram, system: FreeSetSystem, start: int, stop: int) -> bool:
    """Compute rows `start` to `stop` of the Cholesky factor, which must be zero on entry.

    Returns False if the matrix is not positive definite.
    """
    members, U = system.members, system.factor
    for i in range(start, stop):
        row = gram.matrix[gram.slots[members[i]]]
        for j in range(i, len(U)):
            U[i, j] = row[members[j]] + system.shift
        U[i, i] *= 1 + RIDGE * len(U)
        for k in range(i):
            _add(U[i, i:], -U[k, i], U[k, i:])
        if not U[i, i] > 0:
            return False
        scale = 1 / math.sqrt(U[i, i])
        for j in range(i, len(U)):
            U[i, j] *= scale
    return True


@kernel
def active_set_steps(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    system: FreeSetSystem,
    max_steps: int,
    scratch: Write,
) -> int:
    """Take Newton steps for as long as they end at a bound, and return how many did.

    Updates the variables and the factor. `scratch` is three rows as long as those of the matrix.
    """
    members, U, coef = system.members, system.factor, variables.coef
    gradient, direction, product = scratch[0, : len(U)], scratch[1, : len(U)], scratch[2]
    for steps in range(max_steps):
        for k, member in enumerate(members):
            gradient[k] = variables.residual[member] - math.copysign(epsilon, coef[member])
        _centre(U, gradient)
        _solve(U, gradient, direction, product[: len(U)])
        product[:] = 0.0
        for k, member in enumerate(members):
            if direction[k] != 0:
                _add(product, direction[k], gram.matrix[gram.slots[member]])

        slope, curvature, max_length, blocking = _dot(gradient, direction), 0.0, math.inf, 0
        for k, member in enumerate(members):
            if direction[k] != 0:
                curvature += direction[k] * product[member]
                to_bound = (
                    _next_bound(variables, member, direction[k]) - coef[member]
                ) / direction[k]
                if to_bound < max_length:
                    max_length, blocking = to_bound, k
        # In exact arithmetic the factor's own curvature is `slope`, and K's is no greater.
        length = min(max_length, slope / max(curvature, slope * ROUNDING))
        if not (slope > 0 and length > 0):
            return steps

        _add(variables.residual, -length, product)
        for k, member in enumerate(members):
            if direction[k] != 0:
                bound, move = _next_bound(variables, member, direction[k]), length * direction[k]
                rounding = ROUNDING * max(abs(coef[member]), abs(move))
                if abs(bound - coef[member]) - abs(move) <= rounding:
                    coef[member] = bound
                    _remove(U, k, gradient)
                else:
                    coef[member] += move
        if U[blocking, blocking] != 0:
            return steps
    return max_steps


@helper
def _next_bound(variables: Variables, i: int, direction: float) -> float:
    """Return the bound that a variable moves towards. Zero counts, since |coef| bends there."""
    if (variables.coef[i] > 0) != (direction > 0):
        return 0.0
    return float(variables.upper[i] if direction > 0 else variables.lower[i])


@helper
def _solve(U: Array, gradient: Array, direction: Array, ones: Array) -> None:
    """Write the Newton direction whose entries sum to zero. `ones` is scratch space."""
    for k in range(len(U)):
        direction[k], ones[k] = gradient[k], 1.0
    for k in range(len(U)):
        inverse = 1 / U[k, k] if U[k, k] != 0 else 0.0
        direction[k], ones[k] = direction[k] * inverse, ones[k] * inverse
        _add(direction[k + 1 :], -direction[k], U[k, k + 1 :])
        _add(ones[k + 1 :], -ones[k], U[k, k + 1 :])
    _add(direction, -_dot(direction, ones) / _dot(ones, ones), ones)
    for k in range(len(U) - 1, -1, -1):
        known = _dot(U[k, k + 1 :], direction[k + 1 :])
        direction[k] = (direction[k] - known) / U[k, k] if U[k, k] != 0 else 0.0
    _centre(U, direction)


@helper
def _centre(U: Array, vector: Array) -> None:
    """Make the entries of the remaining variables sum to zero, and the others zero."""
    sum_, count = 0.0, 0
    for k in range(len(U)):
        if U[k, k] != 0:
            sum_, count = sum_ + vector[k], count + 1
    for k in range(len(U)):
        vector[k] = vector[k] - sum_ / count if U[k, k] != 0 else 0.0


@helper
def _remove(U: Array, removed: int, row: Array) -> None:
    """Delete a variable from the factor by rotating its row into the rows below it.

    `row` is scratch space.
    """
    for k in range(len(U)):
        row[k] = U[removed, k]
        U[removed, k] = U[k, removed] = 0.0
    for k in range(removed + 1, len(U)):
        if row[k] != 0:
            radius = math.sqrt(U[k, k] * U[k, k] + row[k] * row[k])
            cos, sin = U[k, k] / radius, row[k] / radius
            for j in range(k, len(U), LANES64):
                left = len(U) - j
                a, b = load_first(U, (k, j), left), load_first(row, j, left)
                store_first(U, (k, j), a * cos + b * sin, left)
                store_first(row, j, b * cos - a * sin, left)


@helper
def _add(to: Array, scale: float, vector: Array) -> None:
    for j in range(len(to)):
        to[j] += scale * vector[j]


@helper
def _dot(a: Array, b: Array) -> float:
    sums = splat(0.0)
    for j in range(0, len(a), LANES64):
        sums += load_first(a, j, len(a) - j) * load_first(b, j, len(a) - j)
    return float(total(sums))
