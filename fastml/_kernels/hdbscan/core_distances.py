"""Find each query's distance to its k-th nearest row, without ranking the nearer ones.

A query has a radius that k rows are known to be within, and an unordered list of the distances
below it. When the list fills up, the radius shrinks. That costs far less than a heap if k is large.
List i belongs to the i-th query from `cursor.start`.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.distance import distance
from fastml._kernels.neighbors.dual_tree import (
    POWER_WORK,
    near_rows,
    next_node,
    next_pair,
    outer_limit,
    screen_rows,
)
from fastml._kernels.simd import LANES32, LANES64, bits, count_bits, item, load, lowest_bit
from fastml._layouts.hdbscan import DistanceLists
from fastml._layouts.neighbors import LEAF, Search
from fastml._typing import Read, Write

PIVOT_STEP = 37  # neighbouring entries of a list are alike, so pivots are taken this far apart


@kernel
def list_distances(search: Search, active: Write, present: Write, lists: DistanceLists) -> None:
    """Add to each query's list the distances below its radius."""
    cursor, limits = search.cursor[0], np.zeros(LEAF, np.float32)
    while next_node(search, active):
        limits_leaf = -1  # the leaf whose rows have their screening limits in `limits`
        while next_pair(search, active, present):
            if limits_leaf != cursor.leaf:
                limits_leaf = cursor.leaf
                _set_limits(search, lists, active, limits)
            rows = screen_rows(search, item(active, cursor.leaf) & near_rows(search, limits))
            any_shrunk = False
            while rows:
                lane = lowest_bit(rows)
                rows &= rows - 1
                any_shrunk |= _append(search, lane, item(present, cursor.other), limits, lists)
            if any_shrunk:
                _set_limits(search, lists, active, limits)


@kernel
def select_kth(lists: DistanceLists) -> None:
    """Shrink each radius to the k-th distance, once the search is over."""
    for query in range(len(lists.radii)):
        _shrink(lists, query, 0)


@helper
def _set_limits(search: Search, lists: DistanceLists, active: Write, limits: Write) -> None:
    """Bring the limits and the radius of `leaf` up to date. A radius of zero ends a search."""
    cursor = search.cursor[0]
    rows, largest = item(active, cursor.leaf), 0.0
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        radius = item(lists.radii, (cursor.leaf - cursor.start) * LEAF + lane)
        active[cursor.leaf] &= ~((radius == 0) << lane)
        limits[lane], largest = outer_limit(search, radius), max(largest, radius)
    search.radii[cursor.leaf], cursor.outer = (
        largest / search.tree.unit,
        outer_limit(search, largest),
    )


@inline
def _append(search: Search, lane: int, columns: int, limits: Read, lists: DistanceLists) -> bool:
    """List the distances from one row of `leaf` to `other`. Returns whether its radius shrank."""
    cursor, tree, queries = search.cursor[0], search.tree, search.queries
    query, a = (cursor.leaf - cursor.start) * LEAF + lane, queries.order[cursor.leaf * LEAF + lane]
    for first in range(0, LEAF, LANES32):
        columns &= ~(bits(load(search.screened, (lane, first)) > item(limits, lane)) << first)
    cursor.work -= count_bits(columns) * POWER_WORK * tree.tiles.shape[1]
    count, radius = item(lists.counts, query), item(lists.radii, query)
    while columns:
        b = item(tree.order, cursor.other * LEAF + lowest_bit(columns))
        columns &= columns - 1
        found = lists.values[query, count] = distance(
            queries.points, a, tree.points, b, search.norm.p
        )
        count += found < radius
    lists.counts[query] = count
    if count <= lists.values.shape[1] - LEAF:
        return False
    _shrink(lists, query, lists.k // 8)
    return True


@helper
def _shrink(lists: DistanceLists, query: int, surplus: int) -> None:
    """Lower a radius to a listed distance whose rank is from k to k + surplus, if there is one."""
    values, count = lists.values[query], item(lists.counts, query)
    low, high, rank = -1.0, item(lists.radii, query), count + surplus + lists.k + 1
    for start in range(min(PIVOT_STEP, count)):
        for slot in range(start, count, PIVOT_STEP):
            pivot = item(values, slot)
            if (low < pivot) & (pivot < high) & (rank > lists.k + surplus):
                found = _rank(values, count, pivot)
                if found < lists.k:
                    low = pivot
                else:
                    high, rank = pivot, found
        if rank <= lists.k + surplus:
            break
    kept = 0
    for slot in range(count):
        value = values[kept] = item(values, slot)
        kept += value < high
    lists.counts[query], lists.radii[query] = kept, high


@inline
def _rank(values: Read, count: int, pivot: float) -> int:
    """Return how many of the first `count` values are at most `pivot`."""
    whole, rank = count - count % LANES64, 0
    for slot in range(0, whole, LANES64):
        rank += count_bits(bits(load(values, slot) <= pivot))
    for slot in range(whole, count):
        rank += item(values, slot) <= pivot
    return rank
