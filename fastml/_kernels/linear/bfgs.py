"""The two-loop recursion of L-BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.4).

The caller applies the initial inverse Hessian between the loops. `pairs[i]` holds a step s and its
change of gradient y, and `order` lists the pairs from the oldest. Both vectors are multiplied by
`mask`, whose entries are one or zero. A pair whose curvature s'y is not positive is skipped.
"""

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import LANES64, load64, load64_first, splat, total
from fastml._typing import Array, Read, Write


@kernel
def first_loop(
    pairs: Read, order: Read, mask: Read, curvatures: Write, alphas: Write, step: Write
) -> int:
    """Run the first loop on `step`, and return the newest pair with curvature, or -1."""
    latest = -1
    for place in range(len(order) - 1, -1, -1):
        i = order[place]
        curvatures[i] = _inner(pairs[i, 0], pairs[i, 1], mask)
        if curvatures[i] > 0:
            alphas[i] = _inner(pairs[i, 0], step, mask) / curvatures[i]
            _add_multiple(step, -alphas[i], pairs[i, 1], mask)
            latest = i if latest < 0 else latest
    return latest


@kernel
def second_loop(
    pairs: Read, order: Read, mask: Read, curvatures: Read, alphas: Read, step: Write
) -> None:
    """Run the second loop on `step`, with the `curvatures` and `alphas` of the first."""
    for i in order:
        if curvatures[i] > 0:
            factor = alphas[i] - _inner(pairs[i, 1], step, mask) / curvatures[i]
            _add_multiple(step, factor, pairs[i, 0], mask)


@kernel
def update_matrix(matrix: Write, gained: Read, lost: Read) -> None:
    """Add the outer product of `gained` and subtract that of `lost`, as full BFGS does."""
    for i in range(len(matrix)):
        row, a, b = matrix[i], gained[i], lost[i]
        for j in range(len(row)):
            row[j] += a * gained[j] - b * lost[j]


@helper
def _inner(a: Array, b: Array, mask: Array) -> float:
    left = len(a) % LANES64
    whole, sums = len(a) - left, splat(0.0)
    for j in range(0, whole, LANES64):
        sums += load64(a, j) * load64(mask, j) * load64(b, j)
    last = load64_first(a, whole, left) * load64_first(mask, whole, left)
    return float(total(sums + last * load64_first(b, whole, left)))


@helper
def _add_multiple(values: Array, factor: float, other: Array, mask: Array) -> None:
    for j in range(len(values)):
        values[j] += factor * other[j] * mask[j]
