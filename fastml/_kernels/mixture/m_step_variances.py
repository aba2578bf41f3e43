"""The M-step's sums for variances on one tile: each column's first and second moments."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import BAND, PANEL, VECTORS, pack, panels_for
from fastml._kernels.mixture.responsibilities import is_crowded, pick, weigh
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

SUMS = 2 * BAND  # two of a kind for each column, so that no multiply-add waits for the one before


@helper
def add_squares(
    X: Read, origins: Read, tile: Tile, rows: Write, crowded: Write, moments: Moments
) -> None:
    """Add to `moments` the rows of X, which `tile` holds. `rows` and `crowded` are spare room."""
    (k, d), length, n_crowded = moments.sums.shape, panels_for(len(X)) * PANEL, 0
    by_distance = len(tile.distances) > 0
    for c in range(k):
        shares = tile.shares[c, :length]
        count, taken = weigh(shares, tile.weights)
        moments.counts[c] += count
        if by_distance:
            moments.squares[c, 0, 0] += _weighted_sum(shares, tile.distances[c])
        if is_crowded(taken, len(X), 1 if by_distance else 2):
            crowded[n_crowded] = c
            n_crowded += 1
        elif taken:
            picked = tile.picked[: pick(shares, rows, tile.picked)]
            pack(X, rows[: len(picked)], tile.spare)
            squares = moments.squares[c, 0, : 0 if by_distance else d]
            for a in range(0, d, BAND):
                _add_columns(tile.spare, picked, origins[c], a, moments.sums[c], squares)
    for a in range(0, d, BAND):  # these stay in the cache while all components read them
        for c in crowded[:n_crowded]:
            shares, squares = (
                tile.shares[c, :length],
                moments.squares[c, 0, : 0 if by_distance else d],
            )
            _add_columns(tile.panels, shares, origins[c], a, moments.sums[c], squares)


@inline
def _weighted_sum(shares: Read, values: Read) -> float:
    sums = splat(0.0)
    for i in range(0, len(shares), LANES64):
        share = load(shares, i)
        sums += select(share > 0.0, share * load(values, i), 0.0)  # which may be infinite
    return float(total(sums))


@helper
def _add_columns(
    panels: Read, shares: Read, origin: Read, first: int, sums: Write, squares: Write
) -> None:
    """Add one component's moments in a few columns. Without room in `squares`, only the first."""
    if first + BAND <= len(origin):
        _add_band(panels, shares, origin, first, BAND, sums, squares)
        return
    for a in range(first, len(origin)):
        _add_band(panels, shares, origin, a, 1, sums, squares)


@inline
def _add_band(
    panels: Read, shares: Read, origin: Read, first: int, width: int, sums: Write, squares: Write
) -> None:
    d = len(origin)
    linear, quadratic = registers(splat(0.0), SUMS), registers(splat(0.0), SUMS)
    if len(squares):
        for row in range(0, len(shares), PANEL):
            for v in range(VECTORS):
                share = load(shares, row + v * LANES64)
                for j in range(width):
                    value = load(panels, row * d + (first + j) * PANEL + v * LANES64)
                    offset = value - item(origin, first + j)
                    weighted = offset * share
                    linear[2 * j] += weighted
                    quadratic[2 * j + v % 2] += weighted * offset
        for j in range(width):
            squares[first + j] += total(quadratic[2 * j] + quadratic[2 * j + 1])
    else:
        for row in range(0, len(shares), PANEL):
            for v in range(VECTORS):
                share = load(shares, row + v * LANES64)
                for j in range(width):
                    value = load(panels, row * d + (first + j) * PANEL + v * LANES64)
                    linear[2 * j + v % 2] += (value - item(origin, first + j)) * share
    for j in range(width):
        sums[first + j] += total(linear[2 * j] + linear[2 * j + 1])
