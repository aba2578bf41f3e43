"""Weighted sums over the columns of a block of rows, in float64."""

from fastml._kernels.jit import kernel
from fastml._kernels.simd import LANES64, item, load64_first, store_first
from fastml._typing import Read, Write

BAND = 32  # rows that are summed in registers, few enough to stay in the cache across columns


@kernel
def add_moments(X: Read, weights: Read, origin: Read, sums: Write, squares: Write) -> None:
    """Add the first and second moments of the rows about `origin`. Empty weights mean ones."""
    n, d = X.shape
    for first in range(0, n, BAND):
        for j in range(0, d, LANES64):
            left = d - j
            shift = load64_first(origin, j, left)
            sum_, square = load64_first(sums, j, left), load64_first(squares, j, left)
            for i in range(first, min(first + BAND, n)):
                offset = load64_first(X, (i, j), left) - shift
                weighted = offset * (item(weights, i) if len(weights) else 1.0)
                sum_ += weighted
                square += weighted * offset
            store_first(sums, j, sum_, left)
            store_first(squares, j, square, left)
