"""The loops that build a k-d tree. NumPy's vectorised selection finds the medians between them."""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.neighbors import GROUP, LEAF, ROW_BITS, Points, Tree
from fastml._typing import Read, Write

MIN_PROBES, MAX_PROBES = 16, 128  # rows that choose a cell's column; any choice is correct
ALL_BUT_SIGN = 2**63 - 1


@inline
def coordinate(points: Points, row: int, j: int) -> float:
    at = row * points.row_step + j * points.column_step
    value = item(points.wide, at) if len(points.wide) else item(points.narrow, at)
    return float(value / item(points.lengths, row) if len(points.lengths) else value)


@helper
def _widest_column(points: Points, unit: float, keys: Read, pivot: int) -> int:
    probes = min(max(len(keys) // 16, MIN_PROBES), MAX_PROBES, len(keys))
    stride, scale = len(keys) // probes, 1 / unit
    widest, most = 0, 0.0
    for j in range(points.width):
        origin, sum_, squares = coordinate(points, pivot, j), 0.0, 0.0
        for probe in range(probes):
            offset = (coordinate(points, item(keys, probe * stride) & ROW_BITS, j) - origin) * scale
            sum_ += offset
            squares += offset * offset
        spread = squares * probes - sum_ * sum_
        if spread > most:
            widest, most = j, spread
    return widest


@kernel
def pack_keys(points: Points, unit: float, size: int, keys: Write) -> None:
    """Make each cell of `size` keys sort by its widest column. The keys keep their rows."""
    values = np.empty(GROUP)
    for start in range(0, len(keys), size):
        _pack_cell(points, unit, keys[start : start + size], values)


@helper
def _pack_cell(points: Points, unit: float, keys: Write, values: Write) -> None:
    pivot = keys[len(keys) // 2] & ROW_BITS
    j = _widest_column(points, unit, keys, pivot)
    origin = coordinate(points, pivot, j)  # so that the few bits kept are the telling ones
    for start in range(0, len(keys), len(values)):
        run = keys[start : start + len(values)]
        for place in range(len(run)):  # a loop of nothing but loads keeps many in flight
            values[place] = coordinate(points, run[place] & ROW_BITS, j)
        for place in range(len(run)):
            word = np.float64(values[place] - origin).view(np.int64)
            ordered = word ^ (word >> 63 & ALL_BUT_SIGN)
            run[place] = ordered & ~ROW_BITS | run[place] & ROW_BITS


@kernel
def fill_groups(tree: Tree, first: int, stop: int) -> None:
    """Write all that the tree holds about these groups, given its order."""
    for group in range(first, stop):
        end = min((group + 1) * GROUP, len(tree.order))
        middle = tree.order[(group * GROUP + end) // 2]
        for j in range(tree.tiles.shape[1]):
            tree.origins[group, j] = coordinate(tree.points, middle, j)
        for leaf in range(group * LEAF, (end + LEAF - 1) // LEAF):
            _fill_leaf(tree, group, leaf)


@helper
def _fill_leaf(tree: Tree, group: int, leaf: int) -> None:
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
