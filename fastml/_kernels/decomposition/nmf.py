"""Coordinate descent on w'Gw / 2 - p'w over w >= 0, for each row w of a factor and p of its pulls.

All rows share G, so a tile of them takes each step together, one row to a lane, in float64. A
row's violation is the sum of its projected gradients as a sweep meets them.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
    absolute,
    item,
    load,
    maximum,
    minimum,
    registers,
    select,
    splat,
    store,
)
from fastml._typing import Array, Read, Write

VECTORS = 4  # independent sums, to hide the latency of a multiply-add
TILE = VECTORS * LANES64


@kernel
def step(
    gram: Read, pulls: Read, order: Read, sweeps: int, momentum: float, factor: Write, plain: Write
) -> float:
    """Sweep from `factor` to a new `plain`, and extrapolate from the old one to a new `factor`.

    Returns the violation of the first sweep.
    """
    n, k = factor.shape
    tile, pull = np.zeros((k, TILE)), np.zeros((k, TILE))
    violations, goals, violation = np.empty(TILE), np.full(TILE, -1.0), 0.0
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        _transpose(factor[first : first + count], tile)
        _transpose(pulls[first : first + count], pull)
        violations[:] = 0
        for sweep in range(sweeps):
            _sweep(gram, pull, order, goals, violations, tile)
            for i in range(0 if sweep else count):
                violation += violations[i]
        for i in range(count):
            ahead, behind = factor[first + i], plain[first + i]
            for t in range(k):
                ahead[t] = max(tile[t, i] + momentum * (tile[t, i] - behind[t]), 0.0)
                behind[t] = tile[t, i]
    return violation


@kernel
def settle(
    gram: Read, pulls: Read, order: Read, sweeps: int, goals: Read, violations: Write, factor: Write
) -> None:
    """Sweep each row while its violation is above its goal, so that no row depends on another."""
    n, k = factor.shape
    tile, pull = np.zeros((k, TILE)), np.zeros((k, TILE))
    own_violations, own_goals = np.empty(TILE), np.empty(TILE)
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        _transpose(factor[first : first + count], tile)
        _transpose(pulls[first : first + count], pull)
        for i in range(TILE):
            own_violations[i] = violations[first + i] if i < count else 0.0
            own_goals[i] = goals[first + i] if i < count else 0.0
        for _ in range(sweeps):
            if not _any_above(own_violations, own_goals):
                break
            _sweep(gram, pull, order, own_goals, own_violations, tile)
        for i in range(count):
            violations[first + i] = own_violations[i]
            for t in range(k):
                factor[first + i, t] = tile[t, i]


@inline
def _transpose(rows: Array, tile: Array) -> None:
    for i in range(len(rows)):
        for t in range(len(tile)):
            tile[t, i] = rows[i, t]


@inline
def _any_above(violations: Array, goals: Array) -> bool:
    above = 0
    for i in range(TILE):
        above += violations[i] > goals[i]
    return above > 0


@helper
def _sweep(
    gram: Array, pull: Array, order: Array, goals: Array, violations: Array, tile: Array
) -> None:
    """One step in each coordinate, for the lanes whose violation is above their goal."""
    slopes, sums = registers(splat(0.0), VECTORS), registers(splat(0.0), VECTORS)
    for place in range(len(order)):
        t = item(order, place)
        for v in range(VECTORS):
            slopes[v] = load(pull, (t, v * LANES64)) * -1.0
        for r in range(len(tile)):
            for v in range(VECTORS):
                slopes[v] += load(tile, (r, v * LANES64)) * item(gram, (t, r))
        curvature = item(gram, (t, t))
        for v in range(VECTORS):
            at, slope = v * LANES64, slopes[v]
            old = load(tile, (t, at))
            sums[v] += absolute(select(old > 0, slope, minimum(slope, 0.0)))
            if curvature > 0:
                new = maximum(old - slope * (1 / curvature), 0.0)
            else:  # its partner is zero, so only a penalty has a say
                new = select(slope > 0, 0.0, old)
            store(tile, (t, at), select(load(violations, at) > load(goals, at), new, old))
    for v in range(VECTORS):
        before = load(violations, v * LANES64)
        store(violations, v * LANES64, select(before > load(goals, v * LANES64), sums[v], before))
