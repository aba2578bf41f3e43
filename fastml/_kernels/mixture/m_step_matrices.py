"""The M-step's sums for matrices on one tile: each component's moments about its own origin.

Here the lanes run across rows, and are added up at the end. The shared Gram kernel, whose lanes run
across columns, takes several times as long with few columns, and is no quicker with many.
"""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import BAND, MAX_HEIGHT, PANEL, gather, panels_for
from fastml._kernels.mixture.responsibilities import (
    apply_weights,
    divide_weights,
    is_dense,
    list_nonzero,
)
from fastml._kernels.simd import (
    LANES64,
    item,
    load,
    registers,
    splat,
    store,
    total,
)
from fastml._layouts.mixture import Moments, Tile
from fastml._typing import Read, Write

PRODUCTS = MAX_HEIGHT * MAX_HEIGHT


@helper
def add_products(X: Read, origins: Read, tile: Tile, moments: Moments) -> None:
    """Add the rows of X, which `tile` holds, to `moments`."""
    (k, d), length = origins.shape, panels_for(len(X)) * PANEL
    divide_weights(length, tile)
    for c in range(k):
        columns, resp = tile.columns, tile.resp[c, :length]
        count, n_nonzero = apply_weights(resp, tile.weights)
        moments.counts[c] += count
        if n_nonzero == 0:
            continue
        if not is_dense(n_nonzero, len(X), (d + 5) // 2):
            n_listed = list_nonzero(resp, tile.rows, tile.gathered)
            columns, resp = tile.scratch, tile.gathered[:n_listed]
            gather(X, tile.rows[:n_listed], columns)
        _add_triangle(columns, resp, origins[c], tile.band, moments.sums[c], moments.squares[c])


@helper
def _add_triangle(
    columns: Read,
    resp: Read,
    origin: Read,
    band: Write,
    sums: Write,
    products: Write,
) -> None:
    """Add the first moments, and the products of all pairs of columns to a lower triangle."""
    d = len(origin)
    rest = d % BAND
    if (
        rest == 1 and d > BAND and MAX_HEIGHT > BAND
    ):  # alone, its few sums would wait for each other
        rest = MAX_HEIGHT
    for a in range(0, d - rest, BAND):
        _add_band(columns, resp, origin, a, BAND, band, sums, products)
    # Each height is spelled out, so that its loops unroll.
    if rest == 1:
        _add_band(columns, resp, origin, d - 1, 1, band, sums, products)
    elif rest == 2:
        _add_band(columns, resp, origin, d - 2, 2, band, sums, products)
    elif rest == 3:
        _add_band(columns, resp, origin, d - 3, 3, band, sums, products)
    elif rest > BAND:
        _add_band(columns, resp, origin, d - rest, MAX_HEIGHT, band, sums, products)


@inline
def _add_band(
    columns: Read,
    resp: Read,
    origin: Read,
    a: int,
    height: int,
    band: Write,
    sums: Write,
    products: Write,
) -> None:
    """Add to `height` rows of the triangle from row `a` on: the diagonal block, then the others.

    The diagonal block, or corner, leaves its weighted columns in `band` for the other blocks to
    read.
    """
    linear, offsets = registers(splat(0.0), MAX_HEIGHT), registers(splat(0.0), MAX_HEIGHT)
    shifts, corner = registers(splat(0.0), MAX_HEIGHT), registers(splat(0.0), PRODUCTS)
    for i in range(height):
        shifts[i] = splat(item(origin, a + i))
    for row in range(0, len(resp), LANES64):
        for i in range(height):
            offsets[i] = load(columns, (a + i, row)) - shifts[i]
        gamma = load(resp, row)
        for i in range(height):
            weighted = offsets[i] * gamma
            store(band, row * height + i * LANES64, weighted)
            linear[i] += weighted
            for j in range(height):
                if j <= i:
                    corner[i * height + j] += weighted * offsets[j]
    for i in range(height):
        sums[a + i] += total(linear[i])
        for j in range(height):
            if j <= i:
                products[a + i, a + j] += total(corner[i * height + j])
    for b in range(0, a, BAND):
        square = registers(splat(0.0), PRODUCTS)
        for row in range(0, len(resp), LANES64):
            for j in range(BAND):
                offset = load(columns, (b + j, row)) - item(origin, b + j)
                for i in range(height):
                    square[i * BAND + j] += load(band, row * height + i * LANES64) * offset
        for i in range(height):
            for j in range(BAND):
                products[a + i, b + j] += total(square[i * BAND + j])
