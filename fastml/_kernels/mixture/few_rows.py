"""Distances of a few wide rows, from means and factors that are read as they are stored.

Vector lanes run across columns, so nothing is packed first. The rows are float64, and the
parameters are float32 or float64.
"""

from fastml._kernels.jit import kernel
from fastml._kernels.linalg.microkernel import multiply_add, store_tile
from fastml._kernels.linalg.views import block
from fastml._kernels.mixture.panels import PANEL, VECTORS
from fastml._kernels.simd import (
    LANES64,
    absolute,
    load64_first,
    load_first,
    register_tile,
    registers,
    splat,
    total,
)
from fastml._layouts.mixture import GROUP
from fastml._typing import Read, Write

SUMS = GROUP * VECTORS


@kernel
def are_upper(factors: Read) -> bool:
    """Return whether all matrices are zero below their diagonals."""
    sums = registers(splat(0.0), VECTORS)
    for m in range(len(factors)):
        for a in range(factors.shape[1]):
            for first in range(0, a, PANEL):
                for v in range(VECTORS):
                    j = first + v * LANES64
                    sums[v] += absolute(load64_first(factors, (m, a, j), a - j))
    for v in range(1, VECTORS):
        sums[0] += sums[v]
    return bool(total(sums[0]) == 0)


@kernel
def whiten(rows: Read, factors: Read, out: Write) -> None:
    """Write `rows @ factors`, for stacks of rows and of upper triangular matrices."""
    k, n, d = rows.shape
    for m in range(k):
        for column in range(0, d, PANEL):
            for top in range(0, n, GROUP):
                z, depth = register_tile(splat(0.0), GROUP, VECTORS), min(column + PANEL, d)
                panel = block(factors, (m, 0, column), depth, d - column)
                multiply_add(z, block(rows, (m, top, 0), n - top, depth), panel)
                store_tile(z, block(out, (m, top, column), n - top, d - column))


@kernel
def squared_distances(rows: Read, means: Read, scales: Read, out: Write) -> None:
    """Write |scales[c] * (rows[i] - means[c])|^2 to `out[c, i]`. Empty `scales` stand for ones."""
    (n, d), k = rows.shape, len(means)
    for first in range(0, k, GROUP):
        for top in range(0, n, VECTORS):
            sq_dists = registers(splat(0.0), SUMS)
            for a in range(0, d, LANES64):
                for j in range(GROUP):
                    at = min(first + j, k - 1), a
                    mean = load64_first(means, at, d - a)
                    if len(scales):
                        scale = load64_first(scales, at, d - a)
                        for i in range(VECTORS):
                            z = (load_first(rows, (min(top + i, n - 1), a), d - a) - mean) * scale
                            sq_dists[j * VECTORS + i] += z * z
                    else:
                        for i in range(VECTORS):
                            z = load_first(rows, (min(top + i, n - 1), a), d - a) - mean
                            sq_dists[j * VECTORS + i] += z * z
            for j in range(GROUP):
                for i in range(VECTORS):
                    out[min(first + j, k - 1), min(top + i, n - 1)] = total(
                        sq_dists[j * VECTORS + i]
                    )
