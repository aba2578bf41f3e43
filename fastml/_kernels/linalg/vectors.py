"""Operations on whole float64 vectors, as in level 1 of BLAS."""

from fastml._kernels.jit import inline
from fastml._kernels.simd import LANES64, load_first, splat, total
from fastml._typing import Array


@inline
def subtract_multiple(values: Array, factor: float, other: Array) -> None:
    """Subtract `factor * other` from `values`. `other` may be longer."""
    for i in range(len(values)):
        values[i] -= factor * other[i]


@inline
def dot(a: Array, b: Array) -> float:
    """Return the dot product. `b` may be longer."""
    sums = splat(0.0)
    for j in range(0, len(a), LANES64):
        sums += load_first(a, j, len(a) - j) * load_first(b, j, len(a) - j)
    return float(total(sums))
