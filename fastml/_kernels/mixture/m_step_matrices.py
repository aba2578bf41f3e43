"""The M-step's sums for matrices on one tile: each component's moments about its own origin.

Here the lanes run across rows, and are added up at the end. The shared Gram kernel, whose lanes run
across columns, takes 4 times as long with 10 columns, and 1.5 times with 50.
"""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture.panels import BAND, PANEL, VECTORS, pack, panels_for
from fastml._kernels.mixture.responsibilities import apply_weights, is_dense, list_nonzero
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    item,
    load,
    registers,
    splat,
    store,
    total,
)
from fastml._layouts.mixture import Moments, Tile
from fastml._typing import Read, Write

PRODUCTS = BAND * BAND
# In short panels, a band of columns lies in pieces too small to stream, so it is read from a copy.
# With long panels, that copy would only push the tile out of the L1 cache.
COPY_BAND = VECTOR_BYTES < 64


@helper
def add_products(X: Read, origins: Read, tile: Tile, rows: Write, moments: Moments) -> None:
    """Add the rows of X, which `tile` holds, to `moments`. `rows` is scratch space."""
    k, d = origins.shape
    for c in range(k):
        panels, resp = tile.panels, tile.resp[c, : panels_for(len(X)) * PANEL]
        count, n_nonzero = apply_weights(resp, tile.weights)
        moments.counts[c] += count
        if n_nonzero == 0:
            continue
        if not is_dense(n_nonzero, len(X), (d + 5) // 2):
            length = list_nonzero(resp, rows, tile.gathered)
            panels, resp = tile.scratch, tile.gathered[:length]
            pack(X, rows[:length], panels)
        _add_triangle(
            panels, resp, origins[c], tile.band, tile.centred, moments.sums[c], moments.squares[c]
        )


@helper
def _add_triangle(
    panels: Read,
    resp: Read,
    origin: Read,
    band: Write,
    centred: Write,
    sums: Write,
    products: Write,
) -> None:
    """Add the first moments, and the products of all pairs of columns to a lower triangle."""
    d = len(origin)
    rest = d % BAND
    for a in range(0, d - rest, BAND):
        _add_band(panels, resp, origin, a, BAND, band, centred, sums, products)
    # Each height is spelled out, so that its loops unroll.
    if rest == 1:
        _add_band(panels, resp, origin, d - 1, 1, band, centred, sums, products)
    elif rest == 2:
        _add_band(panels, resp, origin, d - 2, 2, band, centred, sums, products)
    elif rest == 3:
        _add_band(panels, resp, origin, d - 3, 3, band, centred, sums, products)


@inline
def _add_band(
    panels: Read,
    resp: Read,
    origin: Read,
    a: int,
    height: int,
    band: Write,
    centred: Write,
    sums: Write,
    products: Write,
) -> None:
    """Add to `height` rows of the triangle from row `a` on: the diagonal block, then the others.

    The diagonal block, or corner, leaves its weighted columns in `band` for the other blocks to
    read. If COPY_BAND, it also leaves the unweighted ones in `centred`.
    """
    d, length = len(origin), len(resp)
    linear, offsets = registers(splat(0.0), BAND), registers(splat(0.0), BAND)
    shifts, corner = registers(splat(0.0), BAND), registers(splat(0.0), PRODUCTS)
    for i in range(height):
        shifts[i] = splat(item(origin, a + i))
    for first in range(0, len(resp), PANEL):
        for v in range(VECTORS):
            row, start = first + v * LANES64, first * d + a * PANEL + v * LANES64
            for i in range(height):
                offsets[i] = load(panels, start + i * PANEL) - shifts[i]
            gamma = load(resp, row)
            for i in range(height):
                weighted = offsets[i] * gamma
                store(band, row * BAND + i * LANES64, weighted)
                if COPY_BAND:
                    store(centred, a * length + row * BAND + i * LANES64, offsets[i])
                linear[i] += weighted
                for j in range(height):
                    if j <= i:
                        corner[i * BAND + j] += weighted * offsets[j]
    for i in range(height):
        sums[a + i] += total(linear[i])
        for j in range(height):
            if j <= i:
                products[a + i, a + j] += total(corner[i * BAND + j])
    for b in range(0, a, BAND):
        square = registers(splat(0.0), PRODUCTS)
        for first in range(0, length, PANEL):
            for v in range(VECTORS):
                row, start = first + v * LANES64, first * d + b * PANEL + v * LANES64
                for j in range(BAND):
                    if COPY_BAND:
                        offset = load(centred, b * length + row * BAND + j * LANES64)
                    else:
                        offset = load(panels, start + j * PANEL) - item(origin, b + j)
                    for i in range(height):
                        square[i * BAND + j] += load(band, row * BAND + i * LANES64) * offset
        for i in range(height):
            for j in range(BAND):
                products[a + i, b + j] += total(square[i * BAND + j])
