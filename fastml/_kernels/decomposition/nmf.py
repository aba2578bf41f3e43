"""Coordinate descent on w'Gw / 2 - p'w over w >= 0, for each row w of a factor.

G is `gram`, and p is the matching row of `linear`. All rows share G, so a tile of them takes each
step together, one row to a vector lane, in float64. A row's violation is the sum of the absolute
projected gradients that a sweep meets.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import multiply_add
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.simd import (
    LANES64,
    absolute,
    item,
    load,
    maximum,
    minimum,
    register_tile,
    registers,
    select,
    splat,
    store,
)
from fastml._typing import Array, Read, Write

VECTORS = 4  # independent sums, to hide the latency of a multiply-add
TILE = VECTORS * LANES64


@kernel
def extrapolated_step(
    gram: Read,
    linear: Read,
    order: Read,
    sweeps: int,
    momentum: float,
    factor: Write,
    iterate: Write,
) -> float:
    """Sweep from `factor` to a new `iterate`, and write its extrapolation to `factor`.

    The extrapolation adds `momentum` times the move from the old iterate, and is clipped at zero.
    Returns the violation of the first sweep.
    """
    n, k = factor.shape
    tile, linear_tile = np.zeros((k, TILE)), np.zeros((k, TILE))
    violations, tolerances, violation = np.empty(TILE), np.full(TILE, -1.0), 0.0
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        _transpose(factor, first, count, tile)
        _transpose(linear, first, count, linear_tile)
        violations[:] = 0
        for sweep in range(sweeps):
            _sweep(gram, linear_tile, order, tolerances, violations, tile)
            for i in range(0 if sweep else count):
                violation += violations[i]
        for i in range(count):
            extrapolated, previous = factor[first + i], iterate[first + i]
            for t in range(k):
                extrapolated[t] = max(tile[t, i] + momentum * (tile[t, i] - previous[t]), 0.0)
                previous[t] = tile[t, i]
    return violation


@kernel
def solve_rows(
    gram: Read,
    linear: Read,
    order: Read,
    sweeps: int,
    tolerances: Read,
    violations: Write,
    factor: Write,
) -> None:
    """Sweep each row while its violation exceeds its tolerance, so no row depends on another."""
    n, k = factor.shape
    tile, linear_tile = np.zeros((k, TILE)), np.zeros((k, TILE))
    tile_violations, tile_tolerances = np.empty(TILE), np.empty(TILE)
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        _transpose(factor, first, count, tile)
        _transpose(linear, first, count, linear_tile)
        for i in range(TILE):
            tile_violations[i] = violations[first + i] if i < count else 0.0
            tile_tolerances[i] = tolerances[first + i] if i < count else 0.0
        for _ in range(sweeps):
            if not _any_above(tile_violations, tile_tolerances):
                break
            _sweep(gram, linear_tile, order, tile_tolerances, tile_violations, tile)
        for i in range(count):
            violations[first + i] = tile_violations[i]
            for t in range(k):
                factor[first + i, t] = tile[t, i]


@helper
def _transpose(rows: Array, first: int, count: int, tile: Array) -> None:
    k = len(tile)
    transpose_rows(block(rows, (first, 0), count, k), block(tile, (0, 0), k, TILE))


@inline
def _any_above(violations: Array, tolerances: Array) -> bool:
    above = 0
    for i in range(TILE):
        above += violations[i] > tolerances[i]
    return above > 0


@helper
def _sweep(
    gram: Array, linear_tile: Array, order: Array, tolerances: Array, violations: Array, tile: Array
) -> None:
    """Take one step in each coordinate, in the lanes whose violation exceeds their tolerance."""
    gradients, sums = register_tile(splat(0.0), 1, VECTORS), registers(splat(0.0), VECTORS)
    k = len(tile)
    for position in range(len(order)):
        t = item(order, position)
        for v in range(VECTORS):
            gradients[0][v] = load(linear_tile, (t, v * LANES64)) * -1.0
        multiply_add(gradients, block(gram, (t, 0), 1, k), block(tile, (0, 0), k, TILE))
        curvature = item(gram, (t, t))
        for v in range(VECTORS):
            at, gradient = v * LANES64, gradients[0][v]
            old = load(tile, (t, at))
            sums[v] += absolute(select(old > 0, gradient, minimum(gradient, 0.0)))
            if curvature > 0:
                new = maximum(old - gradient * (1 / curvature), 0.0)
            else:  # this component is zero in the other factor, so only a penalty acts
                new = select(gradient > 0, 0.0, old)
            store(tile, (t, at), select(load(violations, at) > load(tolerances, at), new, old))
    for v in range(VECTORS):
        before = load(violations, v * LANES64)
        store(
            violations, v * LANES64, select(before > load(tolerances, v * LANES64), sums[v], before)
        )
