"""The k nearest rows: a radius search whose radii shrink as rows are found.

Rows are ranked by their float64 distance, and then by their number. That order is total, so the
result does not depend on the order of visits. Heap i belongs to the i-th query from `cursor.start`.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.neighbors.distance import distance
from fastml._kernels.neighbors.dual_tree import (
    BOX_COLUMNS,
    FIRST_LANE,
    POWER_WORK,
    box_gaps,
    next_node,
    next_pair,
    screen_rows,
    screening_limits,
)
from fastml._kernels.neighbors.kdtree import coordinate
from fastml._kernels.simd import LANES32, bits, count_bits, item, load, lowest_bit, store
from fastml._layouts.neighbors import (
    GROUP_BOX,
    LEAF,
    LEAF_ROWS,
    SHORT_HEAP,
    Heaps,
    Points,
    Search,
    Tree,
)
from fastml._typing import Read, Write

HEAP_WORK = 256  # of letting a row into a heap, as the search counts work


@kernel
def seed_heaps(search: Search, begin: int, end: int, span: int, seeds: Write, heaps: Heaps) -> None:
    """Fill some heaps from the `span` leaves about their queries, which gives the first radii.

    `seeds` gets the first of those leaves, and the lanes of them that were offered.
    """
    tree, queries, point = search.tree, search.queries, np.empty(search.tree.points.width)
    n, k = len(tree.order), heaps.rows.shape[1]
    for heap in range(begin, end):
        place = search.cursor[0].start * LEAF + heap
        a = queries.order[place]
        for j in range(len(point)):
            point[j] = coordinate(queries.points, a, j)
        first = min(_leaf_about(search, point) // span * span, (n - k) // LEAF)
        seeds[heap, 0], seeds[heap, 1] = first, _best_lanes(search, first, k)
        for leaf in range(first, min(first + span, len(tree.tiles))):
            lanes = seeds[heap, 1] & _present_lanes(tree, leaf)
            while lanes:
                b = item(tree.order, leaf * LEAF + lowest_bit(lanes))
                lanes &= lanes - 1
                _offer(heaps, heap, distance(queries.points, a, tree.points, b, search.norm.p), b)
        reach = heaps.distances[heap, 0] / tree.unit
        search.radii[place // LEAF] = max(search.radii[place // LEAF], reach)


@kernel
def find_nearest(
    search: Search, wanted: Read, offered: Read, span: int, seeds: Read, heaps: Heaps
) -> None:
    """Offer each heap the rows within its reach, but for those that seeded it."""
    cursor, outers = search.cursor[0], np.zeros(LEAF, np.float32)
    limited = -1  # the leaf whose rows have their screening limits in `outers`
    while cursor.work > 0:
        if next_pair(search, wanted, offered):
            if limited != cursor.leaf:
                limited = cursor.leaf
                for lane in range(_leaf_size(search, heaps)):
                    outers[lane] = _outer(search, heaps, lane)
            rows = screen_rows(search, item(wanted, cursor.leaf) & _near_rows(search, outers))
            if _meet(search, rows, offered[cursor.other], span, seeds, outers, heaps):
                _shrink_radius(search, heaps)
        elif next_node(search, wanted):
            limited = -1
            if cursor.leaves and not _offers_rows(search, offered):
                cursor.leaves = 0
        else:
            break


@kernel
def offer_all(distances: Read, heaps: Heaps) -> None:
    """Offer each heap its line of a matrix of distances. NaN counts as infinite."""
    for heap in range(len(distances)):
        for row, found in enumerate(distances[heap]):
            if not found > item(heaps.distances, (heap, 0)):
                _offer(heaps, heap, np.inf if np.isnan(found) else found, row)


@kernel
def offer_rows(
    queries: Points, first: int, points: Points, begin: int, end: int, heaps: Heaps
) -> None:
    """Offer some rows, at their Euclidean distances, to the heaps of the queries from `first`."""
    for row in range(begin, end):
        for heap in range(len(heaps.rows)):
            _offer(heaps, heap, distance(queries, first + heap, points, row, 2.0), row)


@inline
def _leaf_about(search: Search, point: Read) -> int:
    """Go down to the nearer box at each fork. Any leaf would be correct.

    The point is left in the scratch, as a box about its group's origin.
    """
    tree, scratch, node = search.tree, search.scratch, 1
    while node < len(tree.bounds) // 2:
        node = 2 * node + (_gap(tree, 2 * node + 1, point) < _gap(tree, 2 * node, point))
    group = node - len(tree.bounds) // 2
    for j in range(len(point)):
        offset = (point[j] - tree.origins[group, j]) * (1 / tree.unit)
        scratch[GROUP_BOX, j, 0] = scratch[GROUP_BOX + 1, j, 0] = offset
    _screen_point(search, tree.boxes, 2 * group, 2 * group + 1)
    nearest, least = 0, np.float32(np.inf)
    for lane in range(min(LEAF, len(tree.tiles) - group * LEAF)):
        gap = item(search.screened, (0, lane))
        nearest, least = lane if gap < least else nearest, min(least, gap)
    return int(group * LEAF + nearest)


@inline
def _best_lanes(search: Search, leaf: int, k: int) -> int:
    """The k rows of a leaf that seem nearest to the point in the scratch. Any would be correct."""
    _screen_point(search, search.tree.tiles, leaf, leaf)
    present, lanes = _present_lanes(search.tree, leaf), 0
    for lane in range(LEAF):
        own, nearer = item(search.screened, (0, lane)), 0
        for first in range(0, LEAF, LANES32):
            nearer |= bits(load(search.screened, (0, first)) < own) << first
        lanes |= (count_bits(nearer & present) < k) << lane
    return lanes


@inline
def _present_lanes(tree: Tree, leaf: int) -> int:
    return (1 << min(len(tree.order) - leaf * LEAF, LEAF)) - 1


@inline
def _screen_point(search: Search, blocks: Read, lows: int, highs: int) -> None:
    """Write the distances from the point in the scratch to LEAF boxes."""
    for first in range(0, LEAF, LANES32):
        point = search.scratch, GROUP_BOX, FIRST_LANE
        gaps = box_gaps(search.norm.screen, blocks, lows, highs, point, first)
        store(search.screened, (0, first), gaps)


@inline
def _gap(tree: Tree, node: int, point: Read) -> float:
    """The 1-norm of the way to a node's box; infinite if it is empty."""
    sum_ = 0.0
    for j in range(len(point)):
        low, high = item(tree.bounds, (node, 0, j)), item(tree.bounds, (node, 1, j))
        sum_ += max(low - item(point, j), item(point, j) - high, 0.0)
    return sum_


@inline
def _offers_rows(search: Search, offered: Read) -> bool:
    """Whether the group in hand does. One that is all surplus duplicates does not."""
    first, lanes = (search.cursor[0].node - len(search.tree.bounds) // 2) * LEAF, 0
    for leaf in range(first, first + LEAF):
        lanes |= item(offered, leaf)
    return lanes != 0


@inline
def _first_heap(search: Search) -> int:
    return int((search.cursor[0].leaf - search.cursor[0].start) * LEAF)


@inline
def _leaf_size(search: Search, heaps: Heaps) -> int:
    return min(LEAF, len(heaps.rows) - _first_heap(search))


@inline
def _outer(search: Search, heaps: Heaps, lane: int) -> float:
    """The screened distance above which a row cannot enter the heap of one query."""
    cursor = search.cursor[0]
    reach = item(heaps.distances, (_first_heap(search) + lane, 0)) / search.tree.unit
    magnitude = item(search.queries.magnitudes, (cursor.home, cursor.leaf % LEAF)) + cursor.shift
    return float(screening_limits(search, reach, magnitude)[1])


@inline
def _near_rows(search: Search, outers: Read) -> int:
    """The rows of `leaf` whose own reach may touch the box of `other`."""
    other, far = search.cursor[0].other, 0
    if search.tree.tiles.shape[1] <= BOX_COLUMNS:
        box = search.tree.boxes, other // LEAF * 2, other % LEAF
        for first in range(0, LEAF, LANES32):
            gaps = box_gaps(search.norm.screen, search.scratch, LEAF_ROWS, LEAF_ROWS, box, first)
            far |= bits(gaps > load(outers, first)) << first
    return ~far


@inline
def _meet(
    search: Search, rows: int, offered: int, span: int, seeds: Read, outers: Write, heaps: Heaps
) -> bool:
    """Offer the screened rows of `other` to some rows of `leaf`. Returns whether any was near."""
    cursor, tree, queries, met = search.cursor[0], search.tree, search.queries, False
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        heap, columns = _first_heap(search) + lane, offered
        for first in range(0, LEAF, LANES32):
            columns &= ~(bits(load(search.screened, (lane, first)) > item(outers, lane)) << first)
        if 0 <= cursor.other - item(seeds, (heap, 0)) < span:
            columns &= ~item(seeds, (heap, 1))
        a, met = item(queries.order, cursor.leaf * LEAF + lane), met | (columns != 0)
        while columns:
            column = lowest_bit(columns)
            columns &= columns - 1
            if not item(search.screened, (lane, column)) > item(outers, lane):
                b = item(tree.order, cursor.other * LEAF + column)
                _offer(heaps, heap, distance(queries.points, a, tree.points, b, search.norm.p), b)
                outers[lane] = _outer(search, heaps, lane)
                cursor.work -= HEAP_WORK + POWER_WORK * tree.tiles.shape[1]
    return met


@inline
def _shrink_radius(search: Search, heaps: Heaps) -> None:
    """Let `leaf` search no farther than its farthest-reaching row."""
    cursor, first, reach, farthest = search.cursor[0], _first_heap(search), 0.0, FIRST_LANE
    for lane in range(_leaf_size(search, heaps)):
        top = item(heaps.distances, (first + lane, 0))
        farthest, reach = lane if top > reach else farthest, max(reach, top)
    search.radii[cursor.leaf] = reach / search.tree.unit
    cursor.outer = _outer(search, heaps, farthest)


@inline
def _offer(heaps: Heaps, heap: int, found: float, row: int) -> None:
    if _precedes(found, row, item(heaps.distances, (heap, 0)), item(heaps.rows, (heap, 0))):
        distances, rows = heaps.distances[heap], heaps.rows[heap]
        if len(rows) <= SHORT_HEAP:
            _insert(distances, rows, found, row)
        else:
            _replace_top(distances, rows, found, row)


@inline
def _precedes(ours: float, our_row: int, theirs: float, their_row: int) -> bool:
    return (ours < theirs) | (ours == theirs) & (our_row < their_row)


@inline
def _insert(distances: Write, rows: Write, found: float, row: int) -> None:
    """`_replace_top` for a descending list, which stays one."""
    slot = 1
    while slot < len(rows) and _precedes(found, row, item(distances, slot), item(rows, slot)):
        distances[slot - 1], rows[slot - 1] = item(distances, slot), item(rows, slot)
        slot += 1
    distances[slot - 1], rows[slot - 1] = found, row


@inline
def _replace_top(distances: Write, rows: Write, found: float, row: int) -> None:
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
