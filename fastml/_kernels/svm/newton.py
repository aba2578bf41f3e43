"""Newton's method on the free variables of a local problem, for where SMO would zigzag.

The direction solves K d = gradient - b with sum(d) = 0, through a Cholesky factor of K made just
definite. Along a flat direction it is therefore long, and ends at a bound; that variable leaves,
and Givens rotations take it out of the factor. Step lengths come from K itself, so the objective
falls however poor the factor is.
"""

import math
import sys

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import LANES64, load_first, splat, store_first, total
from fastml._layouts.svm import FreeSystem, LocalGram, Variables
from fastml._typing import Array, Write

RIDGE = 8 * sys.float_info.epsilon  # for each variable: above the factorisation's rounding
ROUNDING = 2 * sys.float_info.epsilon


@kernel
def factorise(gram: LocalGram, system: FreeSystem, start: int, stop: int) -> bool:
    """Write these rows of the factor, which is zero there. False if the kernel is indefinite."""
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
def descend(
    gram: LocalGram,
    variables: Variables,
    epsilon: float,
    system: FreeSystem,
    most_steps: int,
    scratch: Write,
) -> int:
    """Step for as long as steps end at a bound, and return how many did.

    Writes the variables and the factor. `scratch` is three rows as long as the matrix's.
    """
    members, U, coef = system.members, system.factor, variables.coef
    gradient, direction, response = scratch[0, : len(U)], scratch[1, : len(U)], scratch[2]
    for steps in range(most_steps):
        for k, member in enumerate(members):
            gradient[k] = variables.residual[member] - math.copysign(epsilon, coef[member])
        _centre(U, gradient)
        _solve(U, gradient, direction, response[: len(U)])
        response[:] = 0.0
        for k, member in enumerate(members):
            if direction[k] != 0:
                _add(response, direction[k], gram.matrix[gram.slots[member]])

        slope, curvature, reach, blocker = _dot(gradient, direction), 0.0, math.inf, 0
        for k, member in enumerate(members):
            if direction[k] != 0:
                curvature += direction[k] * response[member]
                room = (_limit(variables, member, direction[k]) - coef[member]) / direction[k]
                if room < reach:
                    reach, blocker = room, k
        # In exact arithmetic the factor's own curvature is `slope`, and K's is no greater.
        length = min(reach, slope / max(curvature, slope * ROUNDING))
        if not (slope > 0 and length > 0):
            return steps

        _add(variables.residual, -length, response)
        for k, member in enumerate(members):
            if direction[k] != 0:
                limit, move = _limit(variables, member, direction[k]), length * direction[k]
                noise = ROUNDING * max(abs(coef[member]), abs(move))
                if abs(limit - coef[member]) - abs(move) <= noise:
                    coef[member] = limit
                    _remove(U, k, gradient)
                else:
                    coef[member] += move
        if U[blocker, blocker] != 0:
            return steps
    return most_steps


@helper
def _limit(variables: Variables, i: int, direction: float) -> float:
    """The bound that a variable moves towards. Zero is one, since |coef| bends there."""
    if (variables.coef[i] > 0) != (direction > 0):
        return 0.0
    return float(variables.upper[i] if direction > 0 else variables.lower[i])


@helper
def _solve(U: Array, gradient: Array, direction: Array, ones: Array) -> None:
    """Write the Newton direction that keeps the sum. `ones` is scratch space."""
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
def _remove(U: Array, gone: int, spare: Array) -> None:
    """Take a variable out of the factor: its row is rotated into the rows below it."""
    for k in range(len(U)):
        spare[k] = U[gone, k]
        U[gone, k] = U[k, gone] = 0.0
    for k in range(gone + 1, len(U)):
        if spare[k] != 0:
            radius = math.sqrt(U[k, k] * U[k, k] + spare[k] * spare[k])
            cos, sin = U[k, k] / radius, spare[k] / radius
            for j in range(k, len(U), LANES64):
                left = len(U) - j
                a, b = load_first(U, (k, j), left), load_first(spare, j, left)
                store_first(U, (k, j), a * cos + b * sin, left)
                store_first(spare, j, b * cos - a * sin, left)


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
