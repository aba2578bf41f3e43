"""Newton's method on the coefficients that are not zero, with their signs held.

`factor` is the upper Cholesky factor of their Hessian, with PADDING further columns of zeros.
A zero on its diagonal marks a coefficient that no longer moves.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linear.coordinate_descent import subtract_multiple
from fastml._kernels.simd import LANES64, item, load, load64_first, registers, splat, store, total
from fastml._typing import Array, Read, Write

TILE_ROWS, VECTORS = 4, 3  # twelve sums and their operands fit in sixteen registers
TILE = TILE_ROWS * VECTORS
PADDING = VECTORS * LANES64
# Relative to the diagonal, and just above its rounding. Along a direction in which the columns are
# dependent the step is then huge, and ends where a coefficient reaches zero, as in the simplex.
DAMPING = 2.0**-44


@kernel
def factorise(gram: Read, l2: Read, support: Read, first: int, last: int, factor: Write) -> None:
    """Fill rows `first` to `last` of the factor, which holds zeros there."""
    size = len(support)
    for top in range(first, last, TILE_ROWS):
        count = min(TILE_ROWS, last - top)
        for i in range(top, top + count):
            row = factor[i, i:size]
            for j in range(len(row)):
                row[j] = item(gram, (support[i], support[i + j]))
            row[0] = (row[0] + l2[support[i]]) * (1 + DAMPING)
        for j in range(top, size, PADDING):
            _subtract_rows_above(factor, top, count, j)
        for i in range(top, top + count):
            row, place = factor[i, i:size], support[i]
            for k in range(top, i):
                subtract_multiple(row, factor[k, i], factor[k, i:])
            min_pivot = (gram[place, place] + l2[place]) * DAMPING / 2
            scale = 1 / np.sqrt(row[0]) if row[0] > min_pivot else 0.0
            for j in range(len(row)):
                row[j] *= scale


@kernel
def active_set_newton(
    signs: Read, max_steps: int, factor: Write, neg_grad: Write, values: Write
) -> bool:
    """Take up to `max_steps` Newton steps on `values`, and return whether they reach the minimum.

    A step ends where the first value reaches zero. That value is removed from the factor, and the
    next step continues without it. A value whose entry in `signs` is 0 may cross zero.
    """
    step = np.empty(len(values))
    for _ in range(max_steps):
        _solve(factor, neg_grad, step)
        length, blocking = 1.0, -1
        for i in range(len(values)):
            if signs[i] * step[i] < 0 and abs(values[i]) < length * abs(step[i]):
                length, blocking = abs(values[i] / step[i]), i
        for i in range(len(values)):
            values[i] += length * step[i]
            if i == blocking or signs[i] * values[i] < 0:
                values[i] = 0.0
            neg_grad[i] *= 1 - length
        if blocking < 0:
            return True
        _remove(factor, blocking)
    return False


@kernel
def update_support(
    gram: Read, support: Read, values: Read, coef: Write, correlations: Write
) -> None:
    """Set coef[support] to `values`, and update the correlations."""
    for i in range(len(support)):
        j = support[i]
        subtract_multiple(correlations, values[i] - coef[j], gram[j])
        coef[j] = values[i]


@inline
def _subtract_rows_above(factor: Array, top: int, count: int, j: int) -> None:
    """Subtract the products of the finished rows from one tile of the factor.

    The tile's entries below the diagonal are left undefined.
    """
    sums = registers(splat(0.0), TILE)
    for k in range(top):
        for r in range(TILE_ROWS):
            above = item(factor, (k, top + r))
            for v in range(VECTORS):
                sums[r * VECTORS + v] += load(factor, (k, j + v * LANES64)) * above
    for t in range(TILE):
        if t // VECTORS < count:
            at = (top + t // VECTORS, j + t % VECTORS * LANES64)
            store(factor, at, load(factor, at) - sums[t])


@helper
def _solve(factor: Array, neg_grad: Array, step: Array) -> None:
    """Write the Newton step to `step`, by forward and back substitution."""
    size = len(step)
    for i in range(size):
        step[i] = neg_grad[i]
    for i in range(size):
        step[i] = step[i] / factor[i, i] if factor[i, i] > 0 else 0.0
        subtract_multiple(step[i + 1 :], step[i], factor[i, i + 1 :])
    for i in range(size - 1, -1, -1):
        if factor[i, i] > 0:
            sums = splat(0.0)
            for j in range(i + 1, size, LANES64):
                sums += load(factor, (i, j)) * load64_first(step, j, size - j)
            step[i] = (step[i] - total(sums)) / factor[i, i]


@helper
def _remove(factor: Array, removed: int) -> None:
    """Delete one coefficient from the factor, by Givens rotations into the rows below it."""
    size = len(factor)
    for i in range(removed + 1, size):
        kept, spare = factor[i, i:size], factor[removed, i:size]
        if kept[0] > 0:
            length = np.sqrt(kept[0] ** 2 + spare[0] ** 2)
            cosine, sine = kept[0] / length, spare[0] / length
            for j in range(len(kept)):
                a, b = kept[j], spare[j]
                kept[j], spare[j] = cosine * a + sine * b, cosine * b - sine * a
    for j in range(removed, size):
        factor[removed, j] = 0.0
