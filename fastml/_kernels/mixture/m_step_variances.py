"""The M-step's sums for variances on one tile: each column's first and second moments."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import BAND, PANEL, VECTORS, pack, panels_for
from fastml._kernels.mixture.responsibilities import apply_weights, is_dense, list_nonzero
from fastml._kernels.simd import (
    LANES64,
    item,
    load,
    registers,
    select,
    splat,
    total,
)
from fastml._layouts.mixture import Moments, Tile
from fastml._typing import Read, Write

SUMS = 2 * BAND  # two sums for each column, so that no multiply-add waits for the one before


@helper
def add_squares(
    X: Read, origins: Read, tile: Tile, rows: Write, dense: Write, moments: Moments
) -> None:
    """Add the rows of X, which `tile` holds, to `moments`. `rows` and `dense` are scratch space."""
    (k, d), length, n_dense = moments.sums.shape, panels_for(len(X)) * PANEL, 0
    by_distance = len(tile.distances) > 0
    for c in range(k):
        resp = tile.resp[c, :length]
        count, n_nonzero = apply_weights(resp, tile.weights)
        moments.counts[c] += count
        if by_distance:
            moments.squares[c, 0, 0] += _weighted_sum(resp, tile.distances[c])
        if is_dense(n_nonzero, len(X), 1 if by_distance else 2):
            dense[n_dense] = c
            n_dense += 1
        elif n_nonzero:
            gathered = tile.gathered[: list_nonzero(resp, rows, tile.gathered)]
            pack(X, rows[: len(gathered)], tile.scratch)
            squares = moments.squares[c, 0, : 0 if by_distance else d]
            for a in range(0, d, BAND):
                _add_columns(tile.scratch, gathered, origins[c], a, moments.sums[c], squares)
    for a in range(0, d, BAND):  # a band stays in the cache while all components read it
        for c in dense[:n_dense]:
            resp, squares = (
                tile.resp[c, :length],
                moments.squares[c, 0, : 0 if by_distance else d],
            )
            _add_columns(tile.panels, resp, origins[c], a, moments.sums[c], squares)


@inline
def _weighted_sum(resp: Read, values: Read) -> float:
    sums = splat(0.0)
    for i in range(0, len(resp), LANES64):
        gamma = load(resp, i)
        sums += select(gamma > 0.0, gamma * load(values, i), 0.0)  # a value may be infinite
    return float(total(sums))


@helper
def _add_columns(
    panels: Read, resp: Read, origin: Read, first: int, sums: Write, squares: Write
) -> None:
    """Add one component's moments in a band of columns. Empty `squares` skip the second moments."""
    if first + BAND <= len(origin):
        _add_band(panels, resp, origin, first, BAND, sums, squares)
        return
    for a in range(first, len(origin)):
        _add_band(panels, resp, origin, a, 1, sums, squares)


@inline
def _add_band(
    panels: Read, resp: Read, origin: Read, first: int, width: int, sums: Write, squares: Write
) -> None:
    d = len(origin)
    linear, quadratic = registers(splat(0.0), SUMS), registers(splat(0.0), SUMS)
    if len(squares):
        for row in range(0, len(resp), PANEL):
            for v in range(VECTORS):
                gamma = load(resp, row + v * LANES64)
                for j in range(width):
                    value = load(panels, row * d + (first + j) * PANEL + v * LANES64)
                    offset = value - item(origin, first + j)
                    weighted = offset * gamma
                    linear[2 * j] += weighted
                    quadratic[2 * j + v % 2] += weighted * offset
        for j in range(width):
            squares[first + j] += total(quadratic[2 * j] + quadratic[2 * j + 1])
    else:
        for row in range(0, len(resp), PANEL):
            for v in range(VECTORS):
                gamma = load(resp, row + v * LANES64)
                for j in range(width):
                    value = load(panels, row * d + (first + j) * PANEL + v * LANES64)
                    linear[2 * j + v % 2] += (value - item(origin, first + j)) * gamma
    for j in range(width):
        sums[first + j] += total(linear[2 * j] + linear[2 * j + 1])
