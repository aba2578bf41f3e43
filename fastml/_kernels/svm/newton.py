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
from fastml._kernels.linalg.triangular import back_substitute, delete_row, forward_substitute
from fastml._kernels.linalg.vectors import dot, subtract_multiple
from fastml._layouts.svm import FreeSetSystem, LocalGram, Variables
from fastml._typing import Array, Write

ROUNDING = 2 * sys.float_info.epsilon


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
                subtract_multiple(product, -direction[k], gram.matrix[gram.slots[member]])

        slope, curvature, max_length, blocking = dot(gradient, direction), 0.0, math.inf, 0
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

        subtract_multiple(variables.residual, length, product)
        for k, member in enumerate(members):
            if direction[k] != 0:
                bound, move = _next_bound(variables, member, direction[k]), length * direction[k]
                rounding = ROUNDING * max(abs(coef[member]), abs(move))
                if abs(bound - coef[member]) - abs(move) <= rounding:
                    coef[member] = bound
                    delete_row(U, k)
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
    forward_substitute(U, direction)
    forward_substitute(U, ones)
    subtract_multiple(direction, dot(direction, ones) / dot(ones, ones), ones)
    back_substitute(U, direction)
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
