"""The loops that build a k-d tree. NumPy's vectorised selection finds the medians between them."""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.neighbors import GROUP, LEAF, ROW_BITS, KDTree, Points
from fastml._typing import Read, Write

# The rows sampled to choose a cell's split column; any choice is correct.
MIN_PROBES, MAX_PROBES = 16, 128
ALL_BUT_SIGN = 2**63 - 1


@inline
def coordinate(points: Points, row: int, j: int) -> float:
    """Return column j of a row in float64, normalised if the points have lengths."""
    at = row * points.row_step + j * points.column_step
    value = item(points.values64, at) if len(points.values64) else item(points.values32, at)
    return float(value / item(points.lengths, row) if len(points.lengths) else value)


@helper
def _widest_column(points: Points, unit: float, keys: Read, pivot: int) -> int:
    """Return the column with the largest variance in a sample of a cell's rows."""
    probes = min(max(len(keys) // 16, MIN_PROBES), MAX_PROBES, len(keys))
    stride, scale = len(keys) // probes, 1 / unit
    widest, max_spread = 0, 0.0
    for j in range(points.width):
        origin, sum_, squares = coordinate(points, pivot, j), 0.0, 0.0
        for probe in range(probes):
            offset = (coordinate(points, item(keys, probe * stride) & ROW_BITS, j) - origin) * scale
            sum_ += offset
            squares += offset * offset
        spread = squares * probes - sum_ * sum_
        if spread > max_spread:
            widest, max_spread = j, spread
    return widest


@kernel
def pack_keys(points: Points, unit: float, size: int, begin: int, end: int, keys: Write) -> None:
    """Rewrite some keys, so that each cell of `size` of them sorts by its widest column.

    The high bits of a key get the row's coordinate, and the low bits keep its row number. The
    column follows from the low bits alone, so several threads can share a cell.
    """
    values = np.empty(GROUP)
    for start in range(begin - begin % size, end, size):
        part = keys[max(start, begin) : min(start + size, end)]
        _pack_cell(points, unit, keys[start : start + size], part, values)


@helper
def _pack_cell(points: Points, unit: float, cell: Read, keys: Write, values: Write) -> None:
    pivot = cell[len(cell) // 2] & ROW_BITS
    j = _widest_column(points, unit, cell, pivot)
    origin = coordinate(points, pivot, j)  # so that the few bits kept tell the rows apart
    for start in range(0, len(keys), len(values)):
        run = keys[start : start + len(values)]
        for position in range(len(run)):  # a loop of nothing but loads keeps many in flight
            values[position] = coordinate(points, run[position] & ROW_BITS, j)
        for position in range(len(run)):
            word = np.float64(values[position] - origin).view(np.int64)
            ordered = word ^ (word >> 63 & ALL_BUT_SIGN)
            run[position] = ordered & ~ROW_BITS | run[position] & ROW_BITS


@kernel
def fill_groups(tree: KDTree, first: int, stop: int) -> None:
    """Write the origins, tiles, boxes and bounds of some groups, given the tree's order."""
    for group in range(first, stop):
        end = min((group + 1) * GROUP, len(tree.order))
        middle = tree.order[(group * GROUP + end) // 2]
        for j in range(tree.tiles.shape[1]):
            tree.origins[group, j] = coordinate(tree.points, middle, j)
        for leaf in range(group * LEAF, (end + LEAF - 1) // LEAF):
            _fill_leaf(tree, group, leaf)


@helper
def _fill_leaf(tree: KDTree, group: int, leaf: int) -> None:
    rows, scale = tree.order[leaf * LEAF : (leaf + 1) * LEAF], 1 / tree.unit
    bounds = tree.bounds[len(tree.bounds) // 2 + group]
    magnitude, uniform = 0.0, True
    for j in range(tree.tiles.shape[1]):
        origin, low, high = tree.origins[group, j], np.inf, -np.inf
        tile = tree.tiles[leaf, j]
        for lane in range(LEAF):  # the last row fills the lanes that are left over
            value = coordinate(tree.points, item(rows, min(lane, len(rows) - 1)), j)
            tile[lane] = (value - origin) * scale
            low, high = min(low, value), max(high, value)
        bounds[0, j], bounds[1, j] = min(bounds[0, j], low), max(bounds[1, j], high)
        tree.boxes[2 * group, j, leaf % LEAF] = (low - origin) * scale
        tree.boxes[2 * group + 1, j, leaf % LEAF] = (high - origin) * scale
        magnitude += max(high - origin, origin - low) * scale
        uniform &= low == high
    tree.magnitudes[group, leaf % LEAF], tree.uniform[leaf] = magnitude, uniform
