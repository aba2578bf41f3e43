"""The M-step's sums for variances on one tile: each column's first and second moments."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import PANEL, VECTORS, gather, panels_for
from fastml._kernels.mixture.responsibilities import (
    apply_weights,
    divide_weights,
    is_dense,
    list_nonzero,
)
from fastml._kernels.simd import (
    LANES64,
    Registers,
    item,
    load,
    registers,
    select,
    splat,
    total,
)
from fastml._layouts.mixture import Moments, Tile
from fastml._typing import Read, Write

WIDTH = 2 * VECTORS  # columns in a band, whose two sums each fill half the registers
HALF = WIDTH // 2


@helper
def add_squares(X: Read, origins: Read, tile: Tile, moments: Moments) -> None:
    """Add the rows of X, which `tile` holds, to `moments`."""
    (k, d), length, n_dense = moments.sums.shape, panels_for(len(X)) * PANEL, 0
    by_distance = len(tile.distances) > 0
    divide_weights(length, tile)
    for c in range(k):
        resp = tile.resp[c, :length]
        count, n_nonzero = apply_weights(resp, tile.weights)
        moments.counts[c] += count
        if by_distance:
            moments.squares[c, 0, 0] += _weighted_sum(resp, tile.distances[c])
        if is_dense(n_nonzero, len(X), 1 if by_distance else 2):
            tile.dense[n_dense] = c
            n_dense += 1
        elif n_nonzero:
            gathered = tile.gathered[: list_nonzero(resp, tile.rows, tile.gathered)]
            gather(X, tile.rows[: len(gathered)], tile.scratch)
            squares = moments.squares[c, 0, : 0 if by_distance else d]
            for a in range(0, d, WIDTH):
                _add_columns(tile.scratch, gathered, origins[c], a, moments.sums[c], squares)
    for a in range(0, d, WIDTH):  # a band stays in the cache while all components read it
        for c in tile.dense[:n_dense]:
            resp, squares = (
                tile.resp[c, :length],
                moments.squares[c, 0, : 0 if by_distance else d],
            )
            _add_columns(tile.columns, resp, origins[c], a, moments.sums[c], squares)


@inline
def _weighted_sum(resp: Read, values: Read) -> float:
    sums = splat(0.0)
    for i in range(0, len(resp), LANES64):
        gamma = load(resp, i)
        sums += select(gamma > 0.0, gamma * load(values, i), 0.0)  # a value may be infinite
    return float(total(sums))


@helper
def _add_columns(
    columns: Read, resp: Read, origin: Read, first: int, sums: Write, squares: Write
) -> None:
    """Add one component's moments in a band of columns. Empty `squares` skip the second moments."""
    if first + WIDTH <= len(origin):
        _add_band(columns, resp, origin, first, WIDTH, sums, squares)
        return
    if first + HALF <= len(origin):
        _add_band(columns, resp, origin, first, HALF, sums, squares)
        first += HALF
    for a in range(first, len(origin)):
        _add_band(columns, resp, origin, a, 1, sums, squares)


@inline
def _add_band(
    columns: Read, resp: Read, origin: Read, first: int, width: int, sums: Write, squares: Write
) -> None:
    # A narrow band has several sums for each column, so that none waits for the one before.
    copies = min(WIDTH // width, VECTORS)
    linear, quadratic = registers(splat(0.0), WIDTH), registers(splat(0.0), WIDTH)
    if len(squares):
        for row in range(0, len(resp), copies * LANES64):
            for i in range(copies * width):
                a, at = first + i % width, row + i // width * LANES64
                offset = load(columns, (a, at)) - item(origin, a)
                weighted = offset * load(resp, at)
                linear[i] += weighted
                quadratic[i] += weighted * offset
        _add_totals(quadratic, copies, width, squares[first:])
    else:
        for row in range(0, len(resp), copies * LANES64):
            for i in range(copies * width):
                a, at = first + i % width, row + i // width * LANES64
                linear[i] += (load(columns, (a, at)) - item(origin, a)) * load(resp, at)
    _add_totals(linear, copies, width, sums[first:])


@inline
def _add_totals(sums: Registers, copies: int, width: int, out: Write) -> None:
    for i in range(width, copies * width):
        sums[i % width] += sums[i]
    for j in range(width):
        out[j] += total(sums[j])
