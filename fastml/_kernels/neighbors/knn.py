"""Find the k nearest rows by a radius search whose radii shrink as rows are found.

Rows are ranked by their float64 distance, and then by their number. That order is total, so the
result does not depend on the order of visits. Heap i belongs to the i-th query from `cursor.start`.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.distance import distance, is_beyond
from fastml._kernels.neighbors.dual_tree import (
    FIRST_LANE,
    POWER_WORK,
    box_gaps,
    near_rows,
    next_node,
    next_pair,
    outer_limit,
    screen_rows,
)
from fastml._kernels.neighbors.heaps import push
from fastml._kernels.neighbors.kdtree import coordinate
from fastml._kernels.simd import LANES32, bits, count_bits, item, load, lowest_bit, store
from fastml._layouts.neighbors import (
    GROUP_BOX,
    LEAF,
    Heaps,
    KDTree,
    Points,
    Search,
)
from fastml._typing import Read, Write

HEAP_WORK = 256  # the cost of pushing a row onto a heap, in the search's units of work
BLOCK_VALUES = 1 << 12  # the part of a table that stays in the cache while all queries scan it


@kernel
def seed_heaps(search: Search, begin: int, end: int, span: int, seeds: Write, heaps: Heaps) -> None:
    """Fill some heaps from the `span` leaves near their queries, which gives the first radii.

    For each heap, `seeds` records the first of those leaves and the lanes that were used, so that
    `find_nearest` does not push the same rows again.
    """
    tree, queries, point = search.tree, search.queries, np.empty(search.tree.points.width)
    n, k = len(tree.order), heaps.rows.shape[1]
    for heap in range(begin, end):
        position = search.cursor[0].start * LEAF + heap
        a = queries.order[position]
        for j in range(len(point)):
            point[j] = coordinate(queries.points, a, j)
        first = min(_nearest_leaf(search, point) // span * span, (n - k) // LEAF)
        seeds[heap, 0], seeds[heap, 1] = first, _best_lanes(search, first, k)
        for leaf in range(first, min(first + span, len(tree.tiles))):
            lanes = seeds[heap, 1] & _present_lanes(tree, leaf)
            while lanes:
                b = item(tree.order, leaf * LEAF + lowest_bit(lanes))
                lanes &= lanes - 1
                push(heaps, heap, distance(queries.points, a, tree.points, b, search.norm.p), b)
        radius = heaps.distances[heap, 0] / tree.unit
        search.radii[position // LEAF] = max(search.radii[position // LEAF], radius)


@kernel
def find_nearest(
    search: Search, active: Read, candidates: Read, span: int, seeds: Read, heaps: Heaps
) -> None:
    """Push onto each heap the rows within its current radius, except those that seeded it."""
    cursor, limits = search.cursor[0], np.zeros(LEAF, np.float32)
    limits_leaf = -1  # the leaf whose rows have their screening limits in `limits`
    while cursor.work > 0:
        if next_pair(search, active, candidates):
            if limits_leaf != cursor.leaf:
                limits_leaf = cursor.leaf
                for lane in range(_leaf_size(search, heaps)):
                    limits[lane] = _outer_limit(search, heaps, lane)
            rows = screen_rows(search, item(active, cursor.leaf) & near_rows(search, limits))
            if _push_candidates(search, rows, candidates[cursor.other], span, seeds, limits, heaps):
                _shrink_radius(search, heaps)
        elif next_node(search, active):
            limits_leaf = -1
        else:
            break


@kernel
def push_distances(distances: Read, first: int, heaps: Heaps) -> None:
    """Push each query's distances to the rows from `first` on. NaN counts as infinite."""
    for heap in range(len(distances)):
        for row, found in enumerate(distances[heap]):
            if not found > item(heaps.distances, (heap, 0)):
                push(heaps, heap, np.inf if np.isnan(found) else found, first + row)


@kernel
def push_rows(
    queries: Points, first: int, points: Points, begin: int, end: int, heaps: Heaps
) -> None:
    """Push some rows, at their Euclidean distances, onto the heaps of the queries from `first`."""
    step = BLOCK_VALUES // points.width + 1
    for top in range(begin, end, step):
        stop = min(top + step, end)
        for heap in range(len(heaps.rows)):
            a, row = first + heap, top - 1
            while True:
                row = _next_near(
                    queries, a, points, row + 1, stop, item(heaps.distances, (heap, 0))
                )
                if row == stop:
                    break
                push(heaps, heap, distance(queries, a, points, row, 2.0), row)


@helper
def _next_near(queries: Points, a: int, points: Points, row: int, stop: int, radius: float) -> int:
    """Return the first row from `row` on that may be within the radius of query `a`, or `stop`."""
    while row < stop and is_beyond(queries, a, points, row, radius):
        row += 1
    return row


@inline
def _nearest_leaf(search: Search, point: Read) -> int:
    """Return a leaf near the point, by descending to the nearer child at each node.

    Any leaf would be correct. The point is left in the scratch, as a box relative to the origin of
    that leaf's group.
    """
    tree, scratch, node = search.tree, search.scratch, 1
    while node < len(tree.bounds) // 2:
        node = 2 * node + (_gap(tree, 2 * node + 1, point) < _gap(tree, 2 * node, point))
    group = node - len(tree.bounds) // 2
    for j in range(len(point)):
        offset = (point[j] - tree.origins[group, j]) * (1 / tree.unit)
        scratch[GROUP_BOX, j, 0] = scratch[GROUP_BOX + 1, j, 0] = offset
    _screen_point(search, tree.boxes, 2 * group, 2 * group + 1)
    nearest, min_gap = 0, np.float32(np.inf)
    for lane in range(min(LEAF, len(tree.tiles) - group * LEAF)):
        gap = item(search.screened, (0, lane))
        nearest, min_gap = lane if gap < min_gap else nearest, min(min_gap, gap)
    return int(group * LEAF + nearest)


@inline
def _best_lanes(search: Search, leaf: int, k: int) -> int:
    """Return the lanes of a leaf that rank among the k nearest to the point in the scratch.

    They are ranked in float32, and ties are included. Any k or more lanes would be correct.
    """
    _screen_point(search, search.tree.tiles, leaf, leaf)
    present, lanes = _present_lanes(search.tree, leaf), 0
    for lane in range(LEAF):
        own, nearer = item(search.screened, (0, lane)), 0
        for first in range(0, LEAF, LANES32):
            nearer |= bits(load(search.screened, (0, first)) < own) << first
        lanes |= (count_bits(nearer & present) < k) << lane
    return lanes


@inline
def _present_lanes(tree: KDTree, leaf: int) -> int:
    """Return the lanes of a leaf that hold rows. Only the last leaf can have fewer than LEAF."""
    return (1 << min(len(tree.order) - leaf * LEAF, LEAF)) - 1


@inline
def _screen_point(search: Search, blocks: Read, lows: int, highs: int) -> None:
    """Write the distances from the point in the scratch to LEAF boxes."""
    for first in range(0, LEAF, LANES32):
        point = search.scratch, GROUP_BOX, FIRST_LANE
        gaps = box_gaps(search.norm.screen, blocks, lows, highs, point, first)
        store(search.screened, (0, first), gaps)


@inline
def _gap(tree: KDTree, node: int, point: Read) -> float:
    """Return the Manhattan distance from a point to a node's box, which is infinite if empty."""
    sum_ = 0.0
    for j in range(len(point)):
        low, high = item(tree.bounds, (node, 0, j)), item(tree.bounds, (node, 1, j))
        sum_ += max(low - item(point, j), item(point, j) - high, 0.0)
    return sum_


@inline
def _first_heap(search: Search) -> int:
    """Return the heap of the first query of the current leaf."""
    return int((search.cursor[0].leaf - search.cursor[0].start) * LEAF)


@inline
def _leaf_size(search: Search, heaps: Heaps) -> int:
    return min(LEAF, len(heaps.rows) - _first_heap(search))


@inline
def _outer_limit(search: Search, heaps: Heaps, lane: int) -> float:
    """Return the screened distance above which a row cannot enter the heap of one query."""
    return outer_limit(search, item(heaps.distances, (_first_heap(search) + lane, 0)))


@inline
def _push_candidates(
    search: Search, rows: int, candidates: int, span: int, seeds: Read, limits: Write, heaps: Heaps
) -> bool:
    """Push the rows of `other` that pass the screen onto the heaps of some rows of `leaf`.

    Returns whether any row passed.
    """
    cursor, tree, queries, any_near = search.cursor[0], search.tree, search.queries, False
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        heap, columns = _first_heap(search) + lane, candidates
        for first in range(0, LEAF, LANES32):
            columns &= ~(bits(load(search.screened, (lane, first)) > item(limits, lane)) << first)
        if 0 <= cursor.other - item(seeds, (heap, 0)) < span:
            columns &= ~item(seeds, (heap, 1))
        a, any_near = item(queries.order, cursor.leaf * LEAF + lane), any_near | (columns != 0)
        while columns:
            column = lowest_bit(columns)
            columns &= columns - 1
            if not item(search.screened, (lane, column)) > item(limits, lane):
                b = item(tree.order, cursor.other * LEAF + column)
                push(heaps, heap, distance(queries.points, a, tree.points, b, search.norm.p), b)
                limits[lane] = _outer_limit(search, heaps, lane)
                cursor.work -= HEAP_WORK + POWER_WORK * tree.tiles.shape[1]
    return any_near


@inline
def _shrink_radius(search: Search, heaps: Heaps) -> None:
    """Set the radius of `leaf` to the largest k-th distance among its queries."""
    cursor, first, radius, farthest = search.cursor[0], _first_heap(search), 0.0, FIRST_LANE
    for lane in range(_leaf_size(search, heaps)):
        top = item(heaps.distances, (first + lane, 0))
        farthest, radius = lane if top > radius else farthest, max(radius, top)
    search.radii[cursor.leaf] = radius / search.tree.unit
    cursor.outer = _outer_limit(search, heaps, farthest)
