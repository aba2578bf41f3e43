"""Packs rows into panels. Column a of row `p * PANEL + i` goes to `(p * d + a) * PANEL + i`."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.simd import LANES64, VECTOR_BYTES, flat, prefetch
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.design import Strided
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
    for first in range(0, len(rows), PANEL):
        panel = Strided(flat(panels, first * d), d, PANEL, PANEL, 1)
        transpose_rows(block(X, (0, 0), len(rows) - first, d), panel, rows[first:], ahead=ahead)
