"""A dual-tree traversal that finds all pairs of rows within a radius, exactly.

A tree of queries is walked against a tree of rows, and pairs of cells whose boxes are too far apart
are pruned. The traversal is an iterator that other kernels drive:

    while next_node(search, active):
        while next_pair(search, active, candidates):
            rows = screen_pair(search, active[cursor.leaf])
            ... neighbours(search, lane, candidates[cursor.other]) for each lane of rows

`active` holds, for each leaf of queries, the lanes that are still searching. `candidates` holds,
for each leaf of the tree, the lanes that may be found. A kernel ends a query's search by clearing
its bit. Nearby nodes and leaves come first.

Distances are screened in float32, by direct differences. Whatever lies within the rounding bound
of the radius is decided again in float64, from the caller's own table.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.neighbors.distance import is_within
from fastml._kernels.simd import (
    LANES32,
    Vector,
    absolute,
    bits,
    count_bits,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    registers,
    splat,
    store,
)
from fastml._layouts.neighbors import (
    CHEBYSHEV,
    CHECK_EVERY,
    EUCLIDEAN,
    GROUP_BOX,
    LEAF,
    LEAF_BOXES,
    LEAF_ROWS,
    MANHATTAN,
    Search,
    constants,
)
from fastml._typing import Read, Write

ALL_LANES = 2**LEAF - 1
FIRST_LANE, LAST_LANE = constants(0, 2 ** (LEAF - 1))
BATCH = 4  # queries in a register tile; with two vectors of rows each, eight sums hide the latency
SUMS = 2 * BATCH
BOX_COLUMNS = 32  # with more columns, testing single rows against a leaf's box hardly ever prunes

# The screen takes differences, not products, so the bound of `_linalg/sqdist.py` is not its own.
ROUNDING = 2.0**-22  # four float32 roundings
TINY = 2.0**-60  # the square of a shorter distance may underflow
HUGE = 2.0**60  # the square of a longer distance may overflow

# Work is counted in columns of one query against one leaf, a fraction of a nanosecond each.
PAIR_WORK, NODE_WORK, EXACT_WORK, POWER_WORK = 256, 256, 8, 64


@inline
def next_node(search: Search, active: Read) -> bool:
    """Move `cursor.node` to the next node, in preorder, that is near the group of queries.

    Returns False when the allowed work is spent or the search is over.
    """
    cursor, first_group = search.cursor[0], len(search.tree.bounds) // 2
    if cursor.node and cursor.level:
        cursor.level -= 1
    elif cursor.node:
        prune_node(search)
    cursor.node = 0
    while cursor.work > 0 and cursor.query_group * LEAF < cursor.stop:
        leaves, radius = _active_leaves(search, active)
        while leaves and cursor.step < first_group:
            cursor.work -= NODE_WORK
            group = (cursor.query_group ^ cursor.step) & (first_group - 1)
            node = (first_group + group) >> cursor.level
            if _node_is_near(search, node, radius):
                cursor.node, cursor.leaves, cursor.others = node, 0, 0
                if node >= first_group:
                    cursor.leaves = leaves & _enter_group(search, group, radius)
                return True
            prune_node(search)
        cursor.query_group, cursor.step, cursor.level = cursor.query_group + 1, 0, 0
    return False


@inline
def prune_node(search: Search) -> None:
    """Skip the current node and its whole subtree."""
    cursor = search.cursor[0]
    cursor.step += 1 << cursor.level
    cursor.level, cursor.node = lowest_bit(cursor.step), 0


@inline
def next_pair(search: Search, active: Read, candidates: Read) -> bool:
    """Move `cursor.leaf` and `cursor.other` to the next pair of near leaves.

    Returns False when the current node has no more.
    """
    cursor = search.cursor[0]
    group = cursor.node - len(search.tree.bounds) // 2
    while True:
        while cursor.others and item(active, cursor.leaf):
            lane = _closest(cursor.others, cursor.leaf % LEAF)
            cursor.others ^= 1 << lane
            cursor.other = group * LEAF + lane
            cursor.work -= PAIR_WORK
            if item(candidates, cursor.other):
                return True
        if not cursor.leaves:
            return False
        cursor.leaf = cursor.query_group * LEAF + lowest_bit(cursor.leaves)
        cursor.leaves &= cursor.leaves - 1
        cursor.others = _enter_leaf(search, group)


@inline
def screen_pair(search: Search, rows: int) -> int:
    """Screen these rows of `leaf` against `other`, and return those that may have a neighbour."""
    cursor, tree, screen = search.cursor[0], search.tree, search.norm.screen
    if tree.tiles.shape[1] <= BOX_COLUMNS:
        box = tree.boxes, cursor.other // LEAF * 2, cursor.other % LEAF
        rows &= _near_box(screen, search.scratch, LEAF_ROWS, LEAF_ROWS, box, cursor.outer)
    return screen_rows(search, rows)


@inline
def near_rows(search: Search, limits: Read) -> int:
    """Return the rows of `leaf` whose own screening limits may reach the box of `other`."""
    other, far = search.cursor[0].other, 0
    if search.tree.tiles.shape[1] <= BOX_COLUMNS:
        box = search.tree.boxes, other // LEAF * 2, other % LEAF
        for first in range(0, LEAF, LANES32):
            gaps = box_gaps(search.norm.screen, search.scratch, LEAF_ROWS, LEAF_ROWS, box, first)
            far |= bits(gaps > load(limits, first)) << first
    return ~far


@inline
def screen_rows(search: Search, rows: int) -> int:
    """Do as `screen_pair` does, without first testing the rows against the box of `other`.

    The branches give each norm a compiled loop of its own.
    """
    cursor, screen, out = search.cursor[0], search.norm.screen, search.screened
    if not rows:
        return 0
    queries, tile = search.scratch[LEAF_ROWS], search.tree.tiles[cursor.other]
    cursor.work -= (count_bits(rows) + BATCH) * (len(tile) + CHECK_EVERY)
    if screen == EUCLIDEAN:
        return _screen_in(EUCLIDEAN, queries, rows, tile, cursor.outer, out)
    if screen == MANHATTAN:
        return _screen_in(MANHATTAN, queries, rows, tile, cursor.outer, out)
    return _screen_in(CHEBYSHEV, queries, rows, tile, cursor.outer, out)


@inline
def neighbours(search: Search, lane: int, columns: int) -> int:
    """Return the `columns` of `other` within the radius of a row that `screen_pair` returned."""
    cursor = search.cursor[0]
    sure = far = 0
    for first in range(0, LEAF, LANES32):
        screened = load(search.screened, (lane, first))
        sure |= bits(screened <= cursor.inner) << first
        far |= bits(screened > cursor.outer) << first
    uncertain = columns & ~(sure | far)
    while uncertain:
        column = lowest_bit(uncertain)
        tree, queries, norm = search.tree, search.queries, search.norm
        duplicates = uncertain if tree.uniform[cursor.other] else 1 << column
        uncertain ^= duplicates
        a, b = queries.order[cursor.leaf * LEAF + lane], tree.order[cursor.other * LEAF + column]
        if is_within(queries.points, a, tree.points, b, norm.p, norm.unit, norm.radius):
            sure |= duplicates
        cost = EXACT_WORK if norm.min_ratio == norm.max_ratio else POWER_WORK
        cursor.work -= cost * tree.tiles.shape[1]
    return sure & columns


@inline
def screening_limits(search: Search, radius: float, magnitude: float) -> tuple[Any, Any]:
    """Return the screened distances up to which a pair is surely, and possibly, within `radius`.

    `magnitude` bounds the 1-norms from which the query's float32 coordinates were rounded. A row
    that is near the query is about as large, so its own rounding is covered too.
    """
    if not magnitude + radius * search.norm.max_ratio < HUGE:
        return np.float32(-1), np.float32(np.inf)
    slack, relative = magnitude * ROUNDING + TINY, (search.scratch.shape[1] + 4) * ROUNDING
    inner = radius * search.norm.min_ratio * (1 - relative) - slack
    outer = (radius * search.norm.max_ratio + slack) * (1 + relative)
    if search.norm.screen == EUCLIDEAN:
        inner, outer = inner * abs(inner), outer * outer
    return np.float32(inner), np.float32(outer)


@inline
def outer_limit(search: Search, radius: float) -> float:
    """Return the screened distance above which a pair with `leaf` is surely beyond `radius`.

    The radius is in the unit of the table, not of the tree.
    """
    cursor = search.cursor[0]
    magnitude = item(search.queries.magnitudes, (cursor.query_group, cursor.leaf % LEAF))
    return float(screening_limits(search, radius / search.tree.unit, magnitude + cursor.shift)[1])


@inline
def _active_leaves(search: Search, active: Read) -> tuple[int, float]:
    """Return the leaves of `query_group` that still search, and the largest of their radii."""
    cursor = search.cursor[0]
    first, leaves, radius = cursor.query_group * LEAF, 0, 0.0
    for leaf in range(max(first, cursor.start), min(first + LEAF, cursor.stop)):
        is_active = item(active, leaf) != 0
        leaves |= is_active << (leaf - first)
        radius = max(radius, item(search.radii, leaf) if is_active else 0.0)
    return leaves, radius


@inline
def _node_is_near(search: Search, node: int, radius: float) -> bool:
    """Return whether the box of `node` may come within `radius` of that of `query_group`."""
    ours, theirs, screen = search.queries.bounds, search.tree.bounds, search.norm.screen
    query_node, scale = len(ours) // 2 + search.cursor[0].query_group, 1 / search.tree.unit
    if theirs[node, 0, 0] > theirs[node, 1, 0]:  # it lies beyond the last group
        return False
    distance = 0.0
    for j in range(ours.shape[2]):
        below = item(theirs, (node, 0, j)) - item(ours, (query_node, 1, j))
        above = item(ours, (query_node, 0, j)) - item(theirs, (node, 1, j))
        gap = max(below, above, 0.0) * scale
        term = gap * gap if screen == EUCLIDEAN else gap
        distance = max(distance, term) if screen == CHEBYSHEV else distance + term
    return not distance > screening_limits(search, radius, 0.0)[1]


@inline
def _shift(search: Search, group: int, j: int) -> float:
    """Return the offset that makes column j of the queries relative to the origin of `group`."""
    ours = item(search.queries.origins, (search.cursor[0].query_group, j))
    return float((ours - item(search.tree.origins, (group, j))) * (1 / search.tree.unit))


@inline
def _enter_group(search: Search, group: int, radius: float) -> int:
    """Shift the query leaves' boxes to the origin of `group`, and return those near its box."""
    cursor, tree, scratch = search.cursor[0], search.tree, search.scratch
    moved = magnitude = 0.0
    for j in range(scratch.shape[1]):
        shift = _shift(search, group, j)
        moved += abs(shift)
        for end in range(2):
            corner = tree.bounds[cursor.node, end, j] - tree.origins[group, j]
            scratch[GROUP_BOX + end, j, 0] = corner * (1 / tree.unit)
            for first in range(0, LEAF, LANES32):
                corners = load(search.queries.boxes, (2 * cursor.query_group + end, j, first))
                store(scratch, (LEAF_BOXES + end, j, first), corners + shift)
    for lane in range(LEAF):
        magnitude = max(magnitude, item(search.queries.magnitudes, (cursor.query_group, lane)))
    cursor.shift = moved
    outer, box = (
        screening_limits(search, radius, magnitude + moved)[1],
        (scratch, GROUP_BOX, FIRST_LANE),
    )
    return _near_box(search.norm.screen, scratch, LEAF_BOXES, LEAF_BOXES + 1, box, outer)


@inline
def _enter_leaf(search: Search, group: int) -> int:
    """Shift the rows of `leaf` to the origin of `group`, and return that group's near leaves."""
    cursor, scratch, lane = search.cursor[0], search.scratch, search.cursor[0].leaf % LEAF
    magnitude = item(search.queries.magnitudes, (cursor.query_group, lane)) + cursor.shift
    cursor.inner, cursor.outer = screening_limits(search, search.radii[cursor.leaf], magnitude)
    cursor.work -= PAIR_WORK + BATCH * scratch.shape[1]
    for j in range(scratch.shape[1]):
        shift = _shift(search, group, j)
        for first in range(0, LEAF, LANES32):
            rows = load(search.queries.tiles, (cursor.leaf, j, first))
            store(scratch, (LEAF_ROWS, j, first), rows + shift)
    boxes, box = search.tree.boxes, (scratch, LEAF_BOXES, lane)
    return _near_box(search.norm.screen, boxes, 2 * group, 2 * group + 1, box, cursor.outer)


@inline
def _closest(lanes: int, lane: int) -> int:
    """Pick one of `lanes`: `lane` itself if possible, or else one from the same cell of four."""
    return int(lowest_bit(lanes & 1 << lane or lanes & 15 << (lane & ~3) or lanes))


@inline
def _add(screen: int, sum_: Vector, difference: Vector) -> Vector:
    """Add one column's differences to running distances in the screening norm."""
    if screen == EUCLIDEAN:
        return sum_ + difference * difference
    if screen == MANHATTAN:
        return sum_ + absolute(difference)
    return maximum(sum_, absolute(difference))


@inline
def _near_box(
    screen: int, blocks: Read, lows: int, highs: int, box: tuple[Read, int, int], outer: float
) -> int:
    """Return which of LEAF boxes may be within the screened distance `outer` of `box`.

    The boxes have their corners in the blocks `lows` and `highs`. `box` is given as an array, a
    block and a lane. A NaN, which overflow may leave, counts as near.
    """
    far = 0
    for first in range(0, LEAF, LANES32):
        far |= bits(box_gaps(screen, blocks, lows, highs, box, first) > outer) << first
    return int(ALL_LANES ^ far)


@inline
def box_gaps(
    screen: int, blocks: Read, lows: int, highs: int, box: tuple[Read, int, int], first: int
) -> Vector:
    """Return the screened distances to `box` from one vector of boxes, from the lane `first` on."""
    corners, block, lane = box
    sum_ = zero = splat(np.float32(0))
    for j in range(blocks.shape[1]):
        below = item(corners, (block, j, lane)) - load(blocks, (highs, j, first))
        above = load(blocks, (lows, j, first)) - item(corners, (block + 1, j, lane))
        sum_ = _add(screen, sum_, maximum(maximum(below, above), zero))
    return sum_


@inline
def _screen_in(screen: int, queries: Read, rows: int, tile: Read, outer: float, out: Write) -> int:
    """Write the distances from `rows` to a tile, and return the rows that may be near it.

    A batch of rows stops early once all its partial sums are above `outer`.
    """
    passed, left = 0, rows
    while left:
        second = left & (left - 1)
        third = second & (second - 1)
        fourth = third & (third - 1)
        lanes = _lane(left), _lane(second), _lane(third), _lane(fourth)
        rest = fourth & (fourth - 1)
        for first in range(0, LEAF, 2 * LANES32):
            sums = registers(splat(np.float32(0)), SUMS)
            for start in range(0, len(tile), CHECK_EVERY):
                for j in range(start, min(start + CHECK_EVERY, len(tile))):
                    front, back = load(tile, (j, first)), load(tile, (j, first + LANES32))
                    for k in range(BATCH):
                        value = item(queries, (j, lanes[k]))
                        sums[2 * k] = _add(screen, sums[2 * k], front - value)
                        sums[2 * k + 1] = _add(screen, sums[2 * k + 1], back - value)
                nearest = sums[0]
                for k in range(1, SUMS):
                    nearest = minimum(nearest, sums[k])
                if not bits(~(nearest > outer)):
                    break
            else:
                passed |= left ^ rest
            for k in range(BATCH):
                store(out, (lanes[k], first), sums[2 * k])
                store(out, (lanes[k], first + LANES32), sums[2 * k + 1])
        left = rest
    return passed


@inline
def _lane(lanes: int) -> int:
    """Return the lowest of `lanes`, or the last lane if there is none, to fill up a batch."""
    return int(lowest_bit(lanes | LAST_LANE))
