"""Prepares one component's responsibilities in a tile for the sums of the M-step.

A component that is responsible for only a few rows gathers those, and skips the rest. In the
M-step's kernels, `gamma` is one vector of responsibilities.
"""

from fastml._kernels.jit import inline
from fastml._kernels.mixture.panels import PANEL, VECTORS
from fastml._kernels.simd import (
    LANES64,
    bits,
    count_bits,
    item,
    load,
    lowest_bit,
    select,
    splat,
    store,
    total,
)
from fastml._layouts.mixture import MIN_RESPONSIBILITY, Tile
from fastml._typing import Read, Write

GATHER_WORK = 16  # multiply-adds that take as long as gathering one value


@inline
def divide_weights(length: int, tile: Tile) -> None:
    """Divide each row's weight by the total of its `tile.resp`."""
    for i in range(0, length, LANES64):
        store(tile.weights, i, load(tile.weights, i) / load(tile.totals, i))


@inline
def apply_weights(resp: Write, weights: Read) -> tuple[float, int]:
    """Multiply the responsibilities by the rows' weights, and set negligible ones to zero.

    Return their sum, and how many are not zero.
    """
    count, n_nonzero = splat(0.0), 0
    for i in range(0, len(resp), LANES64):
        gamma, weight = load(resp, i), load(weights, i)
        nonzero = (gamma > MIN_RESPONSIBILITY) & (weight > 0.0)
        weighted = select(nonzero, gamma * weight, 0.0)
        store(resp, i, weighted)
        count += weighted
        n_nonzero += count_bits(bits(nonzero))
    return total(count), n_nonzero


@inline
def is_dense(n_nonzero: int, n: int, work: int) -> bool:
    """Return whether `n_nonzero` of n rows are too many to gather, at `work` for each value."""
    return n_nonzero * (GATHER_WORK + work) > n * work


@inline
def list_nonzero(resp: Read, rows: Write, gathered: Write) -> int:
    """List the rows with non-zero responsibility, and their responsibilities in `gathered`.

    Both lists are padded with zeros to whole panels. Return their length.
    """
    length = 0
    for first in range(0, len(resp), PANEL):
        mask = 0
        for v in range(VECTORS):
            mask |= bits(load(resp, first + v * LANES64) > 0.0) << v * LANES64
        while mask:
            row = first + lowest_bit(mask)
            rows[length], gathered[length] = row, item(resp, row)
            length += 1
            mask &= mask - 1
    while length % PANEL:
        rows[length], gathered[length] = 0, 0.0
        length += 1
    return length
