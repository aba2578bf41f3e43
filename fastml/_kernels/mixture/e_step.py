"""The E-step on one tile: each component's log density at each row, then its share of the row.

Every distance starts from the differences `x - mean`, so no offset in the data can cancel.
"""

import math

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import PANEL, VECTORS, fetch
from fastml._kernels.simd import (
    LANES64,
    Registers,
    Vector,
    item,
    load,
    maximum,
    registers,
    select,
    splat,
    store,
    total,
)
from fastml._kernels.simd.exponential import exp64
from fastml._layouts.mixture import GROUP, Densities, Tile
from fastml._typing import Read, Write

SUMS = GROUP * VECTORS
LOG_TERMS = 10  # the first term left out is below half an ulp
LN2, SQRT_HALF = math.log(2), math.sqrt(0.5)


@helper
def score_matrices(densities: Densities, n_panels: int, tile: Tile, coming: Read) -> None:
    """Write log(weight * density) to `tile.shares`, and fetch as many `coming` rows meanwhile."""
    heights, means, _, triangles, _ = densities
    k, d = means.shape
    burst = PANEL * d // k + 1
    for c in range(k):
        for p in range(n_panels):
            fetch(coming, c * n_panels + p, burst)
            panel, out = tile.panels[p * d * PANEL :], tile.shares[c, p * PANEL :]
            _whiten(panel, means[c], triangles[c % len(triangles)], heights[c], out, out[:0])


@helper
def score_diagonals(densities: Densities, n_panels: int, tile: Tile, coming: Read) -> None:
    """As `score_matrices`. It also writes `tile.distances`, if there is room."""
    _, means, _, triangles, centre = densities
    k, d = means.shape
    groups = (k + GROUP - 1) // GROUP
    burst = PANEL * d // groups + 1
    for p in range(n_panels):
        panel = tile.panels[p * d * PANEL :]
        if len(triangles):
            _whiten(panel, centre, triangles[0], 0.0, tile.picked, tile.spare)
            panel = tile.spare
        for group in range(groups):
            fetch(coming, p * groups + group, burst)
            c = group * GROUP
            if c + GROUP <= k:
                _score_diagonal(panel, densities, c, GROUP, tile.shares, tile.distances, p * PANEL)
            else:
                for odd in range(c, k):
                    _score_diagonal(
                        panel, densities, odd, 1, tile.shares, tile.distances, p * PANEL
                    )


@inline
def _whiten(
    panel: Read, origin: Read, triangle: Read, height: float, out: Write, whitened: Write
) -> None:
    """For z = triangle (x - origin), write height - |z|^2 / 2, and z if `whitened` has room."""
    d = len(origin)
    lengths = registers(splat(0.0), VECTORS)
    for j in range(d % GROUP):  # the odd columns come first, where the triangle is narrow
        _whiten_columns(panel, origin, triangle, j, 1, lengths, whitened)
    for j in range(d % GROUP, d, GROUP):
        _whiten_columns(panel, origin, triangle, j, GROUP, lengths, whitened)
    for v in range(VECTORS):
        store(out, v * LANES64, height - 0.5 * lengths[v])


@inline
def _whiten_columns(
    panel: Read,
    origin: Read,
    triangle: Read,
    first: int,
    width: int,
    lengths: Registers,
    whitened: Write,
) -> None:
    z = registers(splat(0.0), SUMS)
    for a in range(first):
        for v in range(VECTORS):
            offset = load(panel, a * PANEL + v * LANES64) - item(origin, a)
            for j in range(width):
                z[j * VECTORS + v] += offset * item(triangle, (first + j, a))
    for i in range(width):
        for v in range(VECTORS):
            offset = load(panel, (first + i) * PANEL + v * LANES64) - item(origin, first + i)
            for j in range(width):
                if j >= i:
                    z[j * VECTORS + v] += offset * item(triangle, (first + j, first + i))
            lengths[v] += z[i * VECTORS + v] * z[i * VECTORS + v]
    if len(whitened):
        for s in range(width * VECTORS):
            store(whitened, first * PANEL + s * LANES64, z[s])


@inline
def _score_diagonal(
    panel: Read,
    densities: Densities,
    first: int,
    width: int,
    shares: Write,
    distances: Write,
    row: int,
) -> None:
    heights, means, scales, _, _ = densities
    lengths = registers(splat(0.0), SUMS)
    if scales.shape[1] == 1:  # one scale serves all columns, and can wait
        for a in range(means.shape[1]):
            for j in range(width):
                for v in range(VECTORS):
                    z = load(panel, a * PANEL + v * LANES64) - item(means, (first + j, a))
                    lengths[j * VECTORS + v] += z * z
        for j in range(width):
            scale = item(scales, (first + j, 0))
            for v in range(VECTORS):
                if len(distances):
                    store(distances, (first + j, row + v * LANES64), lengths[j * VECTORS + v])
                lengths[j * VECTORS + v] = lengths[j * VECTORS + v] * scale * scale
    else:
        for a in range(means.shape[1]):
            for j in range(width):
                mean, scale = item(means, (first + j, a)), item(scales, (first + j, a))
                for v in range(VECTORS):
                    z = (load(panel, a * PANEL + v * LANES64) - mean) * scale
                    lengths[j * VECTORS + v] += z * z
    for j in range(width):
        height = item(heights, first + j)
        for v in range(VECTORS):
            store(shares, (first + j, row + v * LANES64), height - 0.5 * lengths[j * VECTORS + v])


@helper
def normalise(n_panels: int, tile: Tile) -> float:
    """Turn `tile.shares` into responsibilities, and write `tile.log_densities` and `tile.labels`.

    Returns the weighted sum of the log densities. One whose distances all overflow is -inf.
    """
    shares, k = tile.shares, len(tile.shares)
    likelihood = splat(0.0)
    for row in range(0, n_panels * PANEL, PANEL):
        peaks, labels = registers(splat(-math.inf), VECTORS), registers(splat(0.0), VECTORS)
        for c in range(k):
            for v in range(VECTORS):
                value = load(shares, (c, row + v * LANES64))
                labels[v] = select(value > peaks[v], c, labels[v])
                peaks[v] = maximum(value, peaks[v])
        sums = registers(splat(0.0), VECTORS)
        for c in range(k):
            for v in range(VECTORS):
                at = c, row + v * LANES64
                relative = exp64(maximum(load(shares, at) - peaks[v], -math.inf))
                store(shares, at, relative)
                sums[v] += relative
        for v in range(VECTORS):
            lane = row + v * LANES64
            log_density, weight = peaks[v] + _log(sums[v]), load(tile.weights, lane)
            store(tile.labels, lane, labels[v])
            store(tile.log_densities, lane, log_density)
            likelihood += select(weight > 0.0, weight * log_density, 0.0)
            sums[v] = 1.0 / sums[v]
        for c in range(k):
            for v in range(VECTORS):
                at = c, row + v * LANES64
                store(shares, at, load(shares, at) * sums[v])
    return float(total(likelihood))


@inline
def _log(x: Vector) -> Vector:
    """log x for x from 1 to 2^31: it is halved to about one, where log x = 2 atanh(t)."""
    halvings = splat(0.0)
    for step in range(5):
        power = 16 >> step
        large = x > (1 << power) * SQRT_HALF
        x = select(large, x * (1.0 / (1 << power)), x)
        halvings = select(large, halvings + power, halvings)
    t, series = (x - 1.0) / (x + 1.0), splat(0.0)
    for term in range(LOG_TERMS):
        series = series * (t * t) + 2.0 / (2 * (LOG_TERMS - term) - 1)
    return series * t + halvings * LN2
