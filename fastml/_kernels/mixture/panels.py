"""The sizes of panels and bands, and the packing of rows into a tile."""

from fastml._kernels.jit import helper, inline
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.simd import LANES64, VECTOR_BYTES, prefetch
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.mixture import Tile
from fastml._typing import Read, Write

VECTORS = 4 if VECTOR_BYTES == 64 else 2  # four sums for each of these fill half the registers
PANEL = VECTORS * LANES64
BAND = 4 if VECTOR_BYTES == 64 else 3  # columns whose BAND^2 products fit in the registers
MAX_HEIGHT = 5 if VECTOR_BYTES == 64 else 3  # of a band that takes in a leftover column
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
def pack(X: Read, weights: Read, tile: Tile) -> int:
    """Write the rows and their weights to the tile, and return how many panels they fill."""
    (n, d), length = X.shape, panels_for(len(X)) * PANEL
    for i in range(n):
        tile.weights[i] = weights[i] if len(weights) else 1.0
    for i in range(n, length):
        tile.weights[i] = 0.0
    ahead = max(LANES64, PREFETCH_VALUES // d)
    transpose_rows(block(X, (0, 0), n, d), block(tile.columns, (0, 0), d, length), ahead=ahead)
    return length // PANEL


@helper
def gather(X: Read, rows: Read, columns: Write) -> None:
    """Copy the chosen rows of X, a whole number of panels, to the start of `columns`."""
    n, d = len(rows), X.shape[1]
    transpose_rows(block(X, (0, 0), n, d), block(columns, (0, 0), d, n), rows)
