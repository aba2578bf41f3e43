"""An exact search for all pairs of rows within a radius, as an iterator that kernels drive:

    while next_node(search, wanted):
        while next_pair(search, wanted, offered):
            rows = measure(search, wanted[cursor.leaf])
            ... neighbours(search, lane, offered[cursor.other]) for each lane of rows

`wanted` and `offered` hold a set of lanes for each leaf of the queries and of the tree. A kernel
stops a row's search by clearing its bit. Nearby nodes and leaves come first.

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
    EUCLIDEAN,
    GROUP_BOX,
    LEAF,
    LEAF_BOXES,
    LEAF_ROWS,
    MANHATTAN,
    STRETCH,
    Search,
    constants,
)
from fastml._typing import Read, Write

ALL_LANES = 2**LEAF - 1
FIRST_LANE, LAST_LANE = constants(0, 2 ** (LEAF - 1))
BATCH = 4  # queries in a register tile; with two vectors of rows each, eight sums hide the latency
SUMS = 2 * BATCH
BOX_COLUMNS = 32  # with more, a row is hardly ever far from the box of a leaf that is near

ROUNDING = 2.0**-22  # four float32 roundings
TINY = 2.0**-60  # the square of a shorter distance may underflow
HUGE = 2.0**60  # and that of a longer one may overflow

# Work is counted in columns of one query against one leaf, a fraction of a nanosecond each.
PAIR_WORK, NODE_WORK, EXACT_WORK, POWER_WORK = 256, 256, 8, 64


@inline
def next_node(search: Search, wanted: Read) -> bool:
    """Move `cursor.node` to the next node, from the root down, that is near `cursor.home`.

    Returns False when the work allowed is spent, or the search is over.
    """
    cursor, first_group = search.cursor[0], len(search.tree.bounds) // 2
    if cursor.node and cursor.level:
        cursor.level -= 1
    elif cursor.node:
        pass_over(search)
    cursor.node = 0
    while cursor.work > 0 and cursor.home * LEAF < cursor.stop:
        leaves, radius = _wanted_leaves(search, wanted)
        while leaves and cursor.step < first_group:
            cursor.work -= NODE_WORK
            group = (cursor.home ^ cursor.step) & (first_group - 1)
            node = (first_group + group) >> cursor.level
            if _node_is_near(search, node, radius):
                cursor.node, cursor.leaves, cursor.others = node, 0, 0
                if node >= first_group:
                    cursor.leaves = leaves & _approach(search, group, radius)
                return True
            pass_over(search)
        cursor.home, cursor.step, cursor.level = cursor.home + 1, 0, 0
    return False


@inline
def pass_over(search: Search) -> None:
    """Leave out the node in hand, with all below it."""
    cursor = search.cursor[0]
    cursor.step += 1 << cursor.level
    cursor.level, cursor.node = lowest_bit(cursor.step), 0


@inline
def next_pair(search: Search, wanted: Read, offered: Read) -> bool:
    """Move `cursor.leaf` and `cursor.other` to two near leaves, if the node in hand has more."""
    cursor = search.cursor[0]
    group = cursor.node - len(search.tree.bounds) // 2
    while True:
        while cursor.others and item(wanted, cursor.leaf):
            lane = _closest(cursor.others, cursor.leaf % LEAF)
            cursor.others ^= 1 << lane
            cursor.other = group * LEAF + lane
            cursor.work -= PAIR_WORK
            if item(offered, cursor.other):
                return True
        if not cursor.leaves:
            return False
        cursor.leaf = cursor.home * LEAF + lowest_bit(cursor.leaves)
        cursor.leaves &= cursor.leaves - 1
        cursor.others = _bring_leaf(search, group)


@inline
def measure(search: Search, rows: int) -> int:
    """Screen these rows of `leaf` against `other`. Returns those that may have a neighbour."""
    cursor, tree, screen = search.cursor[0], search.tree, search.norm.screen
    if tree.tiles.shape[1] <= BOX_COLUMNS:
        box = tree.boxes, cursor.other // LEAF * 2, cursor.other % LEAF
        rows &= _near_box(screen, search.scratch, LEAF_ROWS, LEAF_ROWS, box, cursor.outer)
    return screen_rows(search, rows)


@inline
def screen_rows(search: Search, rows: int) -> int:
    """`measure`, without a first look at the box of `other`. Each norm gets a loop of its own."""
    cursor, screen, out = search.cursor[0], search.norm.screen, search.screened
    if not rows:
        return 0
    queries, tile = search.scratch[LEAF_ROWS], search.tree.tiles[cursor.other]
    cursor.work -= (count_bits(rows) + BATCH) * (len(tile) + STRETCH)
    if screen == EUCLIDEAN:
        return _screen_in(EUCLIDEAN, queries, rows, tile, cursor.outer, out)
    if screen == MANHATTAN:
        return _screen_in(MANHATTAN, queries, rows, tile, cursor.outer, out)
    return _screen_in(CHEBYSHEV, queries, rows, tile, cursor.outer, out)


@inline
def neighbours(search: Search, lane: int, columns: int) -> int:
    """Which of these rows of `other` lie within the radius of a row that `measure` returned."""
    cursor = search.cursor[0]
    sure = far = 0
    for first in range(0, LEAF, LANES32):
        screened = load(search.screened, (lane, first))
        sure |= bits(screened <= cursor.inner) << first
        far |= bits(screened > cursor.outer) << first
    doubtful = columns & ~(sure | far)
    while doubtful:
        column = lowest_bit(doubtful)
        tree, queries, norm = search.tree, search.queries, search.norm
        alike = doubtful if tree.uniform[cursor.other] else 1 << column
        doubtful ^= alike
        a, b = queries.order[cursor.leaf * LEAF + lane], tree.order[cursor.other * LEAF + column]
        if is_within(queries.points, a, tree.points, b, norm.p, norm.unit, norm.radius):
            sure |= alike
        cost = EXACT_WORK if norm.least == norm.most else POWER_WORK
        cursor.work -= cost * tree.tiles.shape[1]
    return sure & columns


@inline
def screening_limits(search: Search, radius: float, magnitude: float) -> tuple[Any, Any]:
    """The screened distances up to which a pair is surely within `radius`, and may be.

    `magnitude` bounds the 1-norms from which the query's float32 coordinates were rounded. A row
    that is near it is about as large, and its own rounding is covered too.
    """
    if not magnitude + radius * search.norm.most < HUGE:
        return np.float32(-1), np.float32(np.inf)
    slack, share = magnitude * ROUNDING + TINY, (search.scratch.shape[1] + 4) * ROUNDING
    inner = radius * search.norm.least * (1 - share) - slack
    outer = (radius * search.norm.most + slack) * (1 + share)
    if search.norm.screen == EUCLIDEAN:
        inner, outer = inner * abs(inner), outer * outer
    return np.float32(inner), np.float32(outer)


@inline
def _wanted_leaves(search: Search, wanted: Read) -> tuple[int, float]:
    """The leaves of `home` that still search, and the largest of their radii."""
    cursor = search.cursor[0]
    first, leaves, radius = cursor.home * LEAF, 0, 0.0
    for leaf in range(max(first, cursor.start), min(first + LEAF, cursor.stop)):
        searches = item(wanted, leaf) != 0
        leaves |= searches << (leaf - first)
        radius = max(radius, item(search.radii, leaf) if searches else 0.0)
    return leaves, radius


@inline
def _node_is_near(search: Search, node: int, radius: float) -> bool:
    """Whether the box of `node` comes within `radius` of the box of `home`."""
    ours, theirs, screen = search.queries.bounds, search.tree.bounds, search.norm.screen
    home, scale = len(ours) // 2 + search.cursor[0].home, 1 / search.tree.unit
    if theirs[node, 0, 0] > theirs[node, 1, 0]:  # it lies beyond the last group
        return False
    distance = 0.0
    for j in range(ours.shape[2]):
        below = item(theirs, (node, 0, j)) - item(ours, (home, 1, j))
        above = item(ours, (home, 0, j)) - item(theirs, (node, 1, j))
        gap = max(below, above, 0.0) * scale
        term = gap * gap if screen == EUCLIDEAN else gap
        distance = max(distance, term) if screen == CHEBYSHEV else distance + term
    return not distance > screening_limits(search, radius, 0.0)[1]


@inline
def _shift(search: Search, group: int, j: int) -> float:
    """What takes column j of the queries to the origin of `group`."""
    ours = item(search.queries.origins, (search.cursor[0].home, j))
    return float((ours - item(search.tree.origins, (group, j))) * (1 / search.tree.unit))


@inline
def _approach(search: Search, group: int, radius: float) -> int:
    """Move the boxes of the leaves of `home` to `group`. Returns those that are near its box."""
    cursor, tree, scratch = search.cursor[0], search.tree, search.scratch
    moved = magnitude = 0.0
    for j in range(scratch.shape[1]):
        shift = _shift(search, group, j)
        moved += abs(shift)
        for end in range(2):
            corner = tree.bounds[cursor.node, end, j] - tree.origins[group, j]
            scratch[GROUP_BOX + end, j, 0] = corner * (1 / tree.unit)
            for first in range(0, LEAF, LANES32):
                corners = load(search.queries.boxes, (2 * cursor.home + end, j, first))
                store(scratch, (LEAF_BOXES + end, j, first), corners + shift)
    for lane in range(LEAF):
        magnitude = max(magnitude, item(search.queries.magnitudes, (cursor.home, lane)))
    cursor.shift = moved
    outer, box = (
        screening_limits(search, radius, magnitude + moved)[1],
        (scratch, GROUP_BOX, FIRST_LANE),
    )
    return _near_box(search.norm.screen, scratch, LEAF_BOXES, LEAF_BOXES + 1, box, outer)


@inline
def _bring_leaf(search: Search, group: int) -> int:
    """Move the rows of `leaf` to `group`. Returns the leaves of that group that are near."""
    cursor, scratch, lane = search.cursor[0], search.scratch, search.cursor[0].leaf % LEAF
    magnitude = item(search.queries.magnitudes, (cursor.home, lane)) + cursor.shift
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
    """One of `lanes`: `lane` itself if it can be, or else one from the same cell of four."""
    return int(lowest_bit(lanes & 1 << lane or lanes & 15 << (lane & ~3) or lanes))


@inline
def _add(screen: int, sum_: Vector, difference: Vector) -> Vector:
    if screen == EUCLIDEAN:
        return sum_ + difference * difference
    if screen == MANHATTAN:
        return sum_ + absolute(difference)
    return maximum(sum_, absolute(difference))


@inline
def _near_box(
    screen: int, blocks: Read, lows: int, highs: int, box: tuple[Read, int, int], outer: float
) -> int:
    """Which of the LEAF boxes between two blocks may be near `box`: an array, a block, a lane.

    A NaN, which overflow may leave, is never far.
    """
    far = 0
    for first in range(0, LEAF, LANES32):
        far |= bits(box_gaps(screen, blocks, lows, highs, box, first) > outer) << first
    return int(ALL_LANES ^ far)


@inline
def box_gaps(
    screen: int, blocks: Read, lows: int, highs: int, box: tuple[Read, int, int], first: int
) -> Vector:
    """The screened distances to `box` from one vector of the boxes between two blocks."""
    corners, block, lane = box
    sum_ = zero = splat(np.float32(0))
    for j in range(blocks.shape[1]):
        below = item(corners, (block, j, lane)) - load(blocks, (highs, j, first))
        above = load(blocks, (lows, j, first)) - item(corners, (block + 1, j, lane))
        sum_ = _add(screen, sum_, maximum(maximum(below, above), zero))
    return sum_


@inline
def _screen_in(screen: int, queries: Read, rows: int, tile: Read, outer: float, out: Write) -> int:
    """Write the distances from `rows` to a tile, or enough of each to pass `outer`."""
    alive, left = 0, rows
    while left:
        second = left & (left - 1)
        third = second & (second - 1)
        fourth = third & (third - 1)
        lanes = _lane(left), _lane(second), _lane(third), _lane(fourth)
        rest = fourth & (fourth - 1)
        for first in range(0, LEAF, 2 * LANES32):
            sums = registers(splat(np.float32(0)), SUMS)
            for start in range(0, len(tile), STRETCH):
                for j in range(start, min(start + STRETCH, len(tile))):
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
                alive |= left ^ rest
            for k in range(BATCH):
                store(out, (lanes[k], first), sums[2 * k])
                store(out, (lanes[k], first + LANES32), sums[2 * k + 1])
        left = rest
    return alive


@inline
def _lane(lanes: int) -> int:
    """The lowest of `lanes`. If there is none, any lane will do to fill a batch."""
    return int(lowest_bit(lanes | LAST_LANE))
