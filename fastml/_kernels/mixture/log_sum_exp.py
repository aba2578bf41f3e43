"""The second half of the E-step on one tile: the log-sum-exp over the components.

It leaves each responsibility relative to the largest in its row. A fit divides the row's weight by
their total, which is quicker than dividing each of them.
"""

import math

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import PANEL, VECTORS
from fastml._kernels.simd import (
    LANES64,
    Vector,
    load,
    maximum,
    registers,
    select,
    splat,
    store,
    total,
)
from fastml._kernels.simd.exponential import UNDERFLOW, exponentiate
from fastml._layouts.mixture import Tile

LOG_TERMS = 10  # the first term left out is below half an ulp
LN2, SQRT_HALF = math.log(2), math.sqrt(0.5)


@helper
def log_sum_exp(n_panels: int, tile: Tile) -> float:
    """Exponentiate `tile.resp`, and write `tile.totals` and `tile.log_densities`.

    Return the weighted sum of the log densities. A row whose distances all overflow has a log
    density of -inf.
    """
    resp, k = tile.resp, len(tile.resp)
    for row in range(0, n_panels * PANEL, PANEL):
        maxima = registers(splat(-math.inf), VECTORS)
        for c in range(k):
            for v in range(VECTORS):
                maxima[v] = maximum(load(resp, (c, row + v * LANES64)), maxima[v])
        values, totals = registers(splat(0.0), VECTORS), registers(splat(0.0), VECTORS)
        for c in range(k):
            for v in range(VECTORS):  # `maximum` also turns NaN into UNDERFLOW
                values[v] = maximum(load(resp, (c, row + v * LANES64)) - maxima[v], UNDERFLOW)
            exponentiate(values)
            for v in range(VECTORS):
                store(resp, (c, row + v * LANES64), values[v])
                totals[v] += values[v]
        for v in range(VECTORS):
            store(tile.log_densities, row + v * LANES64, maxima[v])
            store(tile.totals, row + v * LANES64, totals[v])
    likelihood = splat(0.0)
    for row in range(0, n_panels * PANEL, LANES64):
        log_density = load(tile.log_densities, row) + logarithm(load(tile.totals, row))
        store(tile.log_densities, row, log_density)
        weight = load(tile.weights, row)
        likelihood += select(weight > 0.0, weight * log_density, 0.0)
    return float(total(likelihood))


@helper
def predict(n_panels: int, tile: Tile) -> None:
    """Divide `tile.resp` by its totals, and write `tile.labels`."""
    for row in range(0, n_panels * PANEL, PANEL):
        scales, labels = registers(splat(0.0), VECTORS), registers(splat(0.0), VECTORS)
        for v in range(VECTORS):
            scales[v] = 1.0 / load(tile.totals, row + v * LANES64)
        for c in range(len(tile.resp) - 1, -1, -1):  # so that a tie goes to the first
            for v in range(VECTORS):
                relative = load(tile.resp, (c, row + v * LANES64))
                labels[v] = select(relative < 1.0, labels[v], c)
                store(tile.resp, (c, row + v * LANES64), relative * scales[v])
        for v in range(VECTORS):
            store(tile.labels, row + v * LANES64, labels[v])


@inline
def logarithm(x: Vector) -> Vector:
    """Return log x for x from 1 to 2^31.

    x is halved until it is near one, where the series of log x = 2 atanh((x - 1) / (x + 1))
    converges quickly.
    """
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
