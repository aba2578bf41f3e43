"""The distances to the k nearest rows: a radius search whose radii shrink as rows are found."""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors_search import (
    POWER_WORK,
    measure,
    next_node,
    next_pair,
    screening_limits,
)
from fastml._kernels.neighbors_tree import coordinate
from fastml._kernels.simd import LANES32, bits, item, load, lowest_bit
from fastml._layouts.neighbors import LEAF, Points, Search
from fastml._typing import Read, Write

SQUARABLE = 1e100


@kernel
def find_nearest(search: Search, wanted: Write, offered: Read, heaps: Write) -> None:
    """Keep the smallest distances of each query, from `cursor.start` on, in a max-heap."""
    cursor = search.cursor[0]
    while next_node(search, wanted):
        while next_pair(search, wanted, offered):
            leaf, first = cursor.leaf, (cursor.leaf - cursor.start) * LEAF
            magnitude = search.queries.magnitudes[cursor.home, leaf % LEAF] + cursor.shift
            rows = measure(search, wanted[leaf])
            if not rows:
                continue
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                _offer(search, lane, offered[cursor.other], magnitude, heaps[first + lane])
            radius = 0.0
            for lane in range(LEAF):
                reach = item(heaps, (first + lane, 0))
                wanted[leaf] &= ~((reach == 0) << lane)  # it has k duplicates
                radius = max(radius, reach)
            search.radii[leaf] = radius
            cursor.inner, cursor.outer = screening_limits(search, radius, magnitude)


@inline
def _offer(search: Search, lane: int, columns: int, magnitude: float, heap: Write) -> None:
    """Let those of `columns` into the heap of one row that are nearer than its top."""
    cursor, tree, queries = search.cursor[0], search.tree, search.queries
    outer = screening_limits(search, heap[0], magnitude)[1]
    for first in range(0, LEAF, LANES32):
        columns &= ~(bits(load(search.screened, (lane, first)) > outer) << first)
    while columns:
        a = queries.order[cursor.leaf * LEAF + lane]
        b = tree.order[cursor.other * LEAF + lowest_bit(columns)]
        columns &= columns - 1
        cursor.work -= POWER_WORK * tree.tiles.shape[1]
        distance = _distance(queries.points, a, tree.points, b, search.norm.p) / tree.unit
        if distance < heap[0]:
            _replace_top(heap, distance)


@inline
def _distance(queries: Points, a: int, points: Points, b: int, p: float) -> float:
    """The p-norm of a difference. Powers that may not fit are taken relative to the largest gap."""
    largest = sum_ = 0.0
    for j in range(points.width):
        gap = abs(coordinate(queries, a, j) - coordinate(points, b, j))
        largest, sum_ = max(largest, gap), sum_ + (gap * gap if p == 2 else gap)
    if p == 1:
        return sum_
    if p == 2 and 1 / SQUARABLE < largest < SQUARABLE:
        return float(np.sqrt(sum_))
    if p == np.inf or not 0 < largest < np.inf:
        return largest
    sum_ = 0.0
    for j in range(points.width):
        sum_ += (abs(coordinate(queries, a, j) - coordinate(points, b, j)) / largest) ** p
    return float(largest * sum_ ** (1 / p))


@helper
def _replace_top(heap: Write, value: float) -> None:
    slot = 0
    while 2 * slot + 1 < len(heap):
        child = 2 * slot + 1
        child += item(heap, min(child + 1, len(heap) - 1)) > item(heap, child)
        if item(heap, child) <= value:
            break
        heap[slot], slot = item(heap, child), child
    heap[slot] = value
