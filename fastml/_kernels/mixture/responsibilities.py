"""One component's shares of a tile, made ready for the sums of the M-step.

A component that has a share of only a few rows gathers those, and skips the rest.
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
from fastml._layouts.mixture import NEGLIGIBLE_SHARE
from fastml._typing import Read, Write

GATHER_WORK = 16  # multiply-adds that take as long as gathering one value


@inline
def weigh(shares: Write, weights: Read) -> tuple[float, int]:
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
def is_crowded(taken: int, n: int, work: int) -> bool:
    """Whether too many of n rows are `taken` to repay gathering, at so much `work` a value."""
    return taken * (GATHER_WORK + work) > n * work


@inline
def pick(shares: Read, rows: Write, picked: Write) -> int:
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
