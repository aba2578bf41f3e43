"""Packs rows into panels. Column a of row `p * PANEL + i` goes to `(p * d + a) * PANEL + i`."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    item,
    load64_first,
    prefetch,
    registers,
    splat,
    store,
    transpose,
)
from fastml._layouts.aligned import CACHE_LINE
from fastml._typing import Read, Write

VECTORS = 4 if VECTOR_BYTES == 64 else 2  # four sums for each of these fill half the registers
PANEL = VECTORS * LANES64
BAND = 4 if VECTOR_BYTES == 64 else 3  # columns whose BAND^2 products fit in the registers
PREFETCH_VALUES = 1024  # the processor's own prefetcher misses reads that jump between rows


@inline
def panels_for(rows: int) -> int:
    return (rows + PANEL - 1) // PANEL


@inline
def prefetch_part(X: Read, part: int, size: int) -> None:
    """Prefetch one `part` of X, where each part has `size` values.

    Prefetching a whole tile at once would stall the processor.
    """
    for at in range(part * size, (part + 1) * size, CACHE_LINE // X.itemsize):
        prefetch(X, (0, at))


@helper
def pack(X: Read, rows: Read, panels: Write) -> None:
    """Copy the chosen rows, a whole number of panels, to `panels`."""
    d = X.shape[1]
    ahead = max(LANES64, PREFETCH_VALUES // d)
    square = registers(splat(0.0), LANES64)
    for first in range(0, len(rows), LANES64):
        start = first // PANEL * PANEL * d + first % PANEL
        for a in range(0, d, LANES64):
            for i in range(LANES64):
                row = item(rows, first + i)
                square[i] = load64_first(X, (row, a), d - a)
                prefetch(X, (row + ahead, a))
            transpose(square)
            for j in range(LANES64):
                if a + j < d:
                    store(panels, start + (a + j) * PANEL, square[j])
