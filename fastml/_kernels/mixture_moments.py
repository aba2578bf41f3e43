"""The sums of the M-step on one tile: each component's weighted moments about its own origin.

A component that has a share of only a few rows gathers those, and skips the rest.
"""

from fastml._kernels.jit import helper, inline
from fastml._kernels.mixture_panels import PANEL, VECTORS, pack, panels_for
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    bits,
    count_bits,
    item,
    load,
    lowest_bit,
    registers,
    select,
    splat,
    sqrt,
    store,
    total,
)
from fastml._layouts.mixture import NEGLIGIBLE_SHARE, Moments, Tile
from fastml._typing import Read, Write

BAND = 4 if VECTOR_BYTES == 64 else 3  # columns whose BAND^2 products fit in the registers
PRODUCTS = BAND * BAND
SQUARES = 2 * BAND  # two sums for each column, so that no multiply-add waits for the one before
GATHER_WORK = 16  # multiply-adds that take as long as gathering one value


@helper
def add_moments(
    X: Read, origins: Read, tile: Tile, rows: Write, crowded: Write, moments: Moments
) -> None:
    """Add to `moments` the rows of X, which `tile` holds. `rows` and `crowded` are spare room."""
    k, d = origins.shape
    diagonal, n_panels = moments.squares.shape[1] == 1, panels_for(len(X))
    work = 2 if diagonal else (d + 5) // 2  # for each value
    for c in range(k):
        shares = tile.shares[c, : n_panels * PANEL]
        count, taken = _weigh(shares, tile.weights)
        moments.counts[c] += count
        crowded[c] = taken * (GATHER_WORK + work) > len(X) * work
        if taken == 0 or (diagonal and crowded[c]):
            continue
        panels = tile.panels
        if not crowded[c]:
            length = _pick(shares, rows, tile.picked)
            panels, shares = tile.spare, tile.picked[:length]
            pack(X, rows[:length], panels)
        if diagonal:
            for a in range(0, d, BAND):
                _add_squares(panels, shares, origins[c], a, moments.sums[c], moments.squares[c, 0])
        else:
            _centre(panels, shares, origins[c], tile.centred, moments.sums[c])
            _add_products(tile.centred, len(shares), moments.squares[c])
    if diagonal:
        for a in range(0, d, BAND):  # a band stays in the cache while all components read it
            for c in range(k):
                if crowded[c]:
                    shares, squares = tile.shares[c, : n_panels * PANEL], moments.squares[c, 0]
                    _add_squares(tile.panels, shares, origins[c], a, moments.sums[c], squares)


@inline
def _weigh(shares: Write, weights: Read) -> tuple[float, int]:
    """Multiply the shares by the rows' weights. Returns their sum, and how many are not zero."""
    count, taken = splat(0.0), 0
    for i in range(0, len(shares), LANES64):
        share, weight = load(shares, i), load(weights, i)
        matters = (share > NEGLIGIBLE_SHARE) & (weight > 0.0)
        weighted = select(matters, share * weight, 0.0)
        store(shares, i, weighted)
        count += weighted
        taken += count_bits(bits(matters))
    return total(count), taken


@inline
def _pick(shares: Read, rows: Write, picked: Write) -> int:
    """List the rows that have a share, and those shares, filled up to whole panels."""
    length = 0
    for first in range(0, len(shares), PANEL):
        word = 0
        for v in range(VECTORS):
            word |= bits(load(shares, first + v * LANES64) > 0.0) << v * LANES64
        while word:
            row = first + lowest_bit(word)
            rows[length], picked[length] = row, item(shares, row)
            length += 1
            word &= word - 1
    while length % PANEL:
        rows[length], picked[length] = 0, 0.0
        length += 1
    return length


@helper
def _add_squares(
    panels: Read, shares: Read, origin: Read, first: int, sums: Write, squares: Write
) -> None:
    """Add the first and second moments of the band of columns that starts at `first`."""
    if first + BAND <= len(origin):
        _add_squares_of(panels, shares, origin, first, BAND, sums, squares)
    else:
        for a in range(first, len(origin)):
            _add_squares_of(panels, shares, origin, a, 1, sums, squares)


@inline
def _add_squares_of(
    panels: Read, shares: Read, origin: Read, first: int, width: int, sums: Write, squares: Write
) -> None:
    d = len(origin)
    linear, quadratic = registers(splat(0.0), BAND), registers(splat(0.0), SQUARES)
    for row in range(0, len(shares), PANEL):
        for v in range(VECTORS):
            share = load(shares, row + v * LANES64)
            for j in range(width):
                value = load(panels, row * d + (first + j) * PANEL + v * LANES64)
                offset = value - item(origin, first + j)
                weighted = offset * share
                linear[j] += weighted
                quadratic[2 * j + v % 2] += weighted * offset
    for j in range(width):
        sums[first + j] += total(linear[j])
        squares[first + j] += total(quadratic[2 * j] + quadratic[2 * j + 1])


@helper
def _centre(panels: Read, shares: Write, origin: Read, centred: Write, sums: Write) -> None:
    """Write sqrt(share) * (x - origin), and add the first moments. `shares` become their roots."""
    d = len(origin)
    for i in range(0, len(shares), LANES64):
        store(shares, i, sqrt(load(shares, i)))
    for a in range(d):
        linear, shift = registers(splat(0.0), VECTORS), item(origin, a)
        for row in range(0, len(shares), PANEL):
            for v in range(VECTORS):
                root = load(shares, row + v * LANES64)
                scaled = (load(panels, row * d + a * PANEL + v * LANES64) - shift) * root
                store(centred, (a, row + v * LANES64), scaled)
                linear[v] += scaled * root
        for v in range(1, VECTORS):
            linear[0] += linear[v]
        sums[a] += total(linear[0])


@helper
def _add_products(columns: Read, length: int, products: Write) -> None:
    """Add the products of all pairs of columns, over `length` rows, to a lower triangle."""
    d = len(products)
    rest = d % BAND
    for a in range(0, d - rest, BAND):
        _add_band(columns, length, a, BAND, products)
    # Each height is spelled out, so that its loops unroll.
    if rest == 1:
        _add_band(columns, length, d - 1, 1, products)
    elif rest == 2:
        _add_band(columns, length, d - 2, 2, products)
    elif rest == 3:
        _add_band(columns, length, d - 3, 3, products)


@inline
def _add_band(columns: Read, length: int, a: int, height: int, products: Write) -> None:
    """Add to `height` rows of the triangle, from `a` on: whole squares, then the corner."""
    for b in range(0, a, BAND):
        sums = registers(splat(0.0), PRODUCTS)
        for row in range(0, length, LANES64):
            for i in range(height):
                for j in range(BAND):
                    sums[i * BAND + j] += load(columns, (a + i, row)) * load(columns, (b + j, row))
        for i in range(height):
            for j in range(BAND):
                products[a + i, b + j] += total(sums[i * BAND + j])
    sums = registers(splat(0.0), PRODUCTS)
    for row in range(0, length, LANES64):
        for i in range(height):
            for j in range(height):
                if j <= i:
                    sums[i * BAND + j] += load(columns, (a + i, row)) * load(columns, (a + j, row))
    for i in range(height):
        for j in range(height):
            if j <= i:
                products[a + i, a + j] += total(sums[i * BAND + j])
