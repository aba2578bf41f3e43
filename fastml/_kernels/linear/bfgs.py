"""The two loops of limited-memory BFGS, between which the caller applies a first inverse Hessian.

`pairs[i]` holds a step and its change of gradient, and `order` lists the pairs from the oldest.
Both are multiplied by `moving`, which is one or zero. A pair without positive curvature is skipped.
"""

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import LANES64, load64, load64_first, splat, total
from fastml._typing import Array, Read, Write


@kernel
def unwind(
    pairs: Read, order: Read, moving: Read, curvatures: Write, shares: Write, step: Write
) -> int:
    """The first loop. Returns the latest pair that has curvature, or -1."""
    latest = -1
    for place in range(len(order) - 1, -1, -1):
        i = order[place]
        curvatures[i] = _inner(pairs[i, 0], pairs[i, 1], moving)
        if curvatures[i] > 0:
            shares[i] = _inner(pairs[i, 0], step, moving) / curvatures[i]
            _add_multiple(step, -shares[i], pairs[i, 1], moving)
            latest = i if latest < 0 else latest
    return latest


@kernel
def rewind(
    pairs: Read, order: Read, moving: Read, curvatures: Read, shares: Read, step: Write
) -> None:
    """The second loop."""
    for i in order:
        if curvatures[i] > 0:
            factor = shares[i] - _inner(pairs[i, 1], step, moving) / curvatures[i]
            _add_multiple(step, factor, pairs[i, 0], moving)


@helper
def _inner(a: Array, b: Array, moving: Array) -> float:
    left = len(a) % LANES64
    whole, sums = len(a) - left, splat(0.0)
    for j in range(0, whole, LANES64):
        sums += load64(a, j) * load64(moving, j) * load64(b, j)
    last = load64_first(a, whole, left) * load64_first(moving, whole, left)
    return float(total(sums + last * load64_first(b, whole, left)))


@helper
def _add_multiple(values: Array, factor: float, other: Array, moving: Array) -> None:
    for j in range(len(values)):
        values[j] += factor * other[j] * moving[j]
