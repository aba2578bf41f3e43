"""Heaps of the k nearest rows, which are ranked by their distance and then by their number."""

from fastml._kernels.jit import inline
from fastml._kernels.simd import item
from fastml._layouts.neighbors import SHORT_HEAP, Heaps
from fastml._typing import Write


@inline
def push(heaps: Heaps, heap: int, found: float, row: int) -> None:
    """Replace the farthest row of a heap with `row`, if that precedes it."""
    if _precedes(found, row, item(heaps.distances, (heap, 0)), item(heaps.rows, (heap, 0))):
        distances, rows = heaps.distances[heap], heaps.rows[heap]
        if len(rows) <= SHORT_HEAP:
            _insert(distances, rows, found, row)
        else:
            _replace_top(distances, rows, found, row)


@inline
def _precedes(ours: float, our_row: int, theirs: float, their_row: int) -> bool:
    """Return whether one row ranks before another, by distance and then by row number."""
    return (ours < theirs) | (ours == theirs) & (our_row < their_row)


@inline
def _insert(distances: Write, rows: Write, found: float, row: int) -> None:
    """Drop the first item of a descending list, and insert a new one in order."""
    slot = 1
    while slot < len(rows) and _precedes(found, row, item(distances, slot), item(rows, slot)):
        distances[slot - 1], rows[slot - 1] = item(distances, slot), item(rows, slot)
        slot += 1
    distances[slot - 1], rows[slot - 1] = found, row


@inline
def _replace_top(distances: Write, rows: Write, found: float, row: int) -> None:
    """Replace the top of a max-heap, and sift the new item down."""
    slot, size = 0, len(rows)
    while 2 * slot + 1 < size:
        left, right = 2 * slot + 1, min(2 * slot + 2, size - 1)
        child = left + _precedes(
            item(distances, left), item(rows, left), item(distances, right), item(rows, right)
        )
        if not _precedes(found, row, item(distances, child), item(rows, child)):
            break
        distances[slot], rows[slot] = item(distances, child), item(rows, child)
        slot = child
    distances[slot], rows[slot] = found, row
