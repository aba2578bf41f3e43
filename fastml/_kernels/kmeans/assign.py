"""The assignment step of k-means: finds each row's nearest centre exactly, from few distances.

Rows that pass the global filter of `bounds.py` and the group filter are screened in float32,
against the remaining groups only. Where the screen's rounding could change the winner, direct
float64 differences decide, and ties go to the lowest cluster index.
"""

from typing import NamedTuple

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.kmeans.bounds import global_filter, lower_bound, upper_bound
from fastml._kernels.kmeans.distances import row_distance
from fastml._kernels.linalg.microkernel import multiply_add
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block, first_aligned
from fastml._kernels.simd import (
    LANES32,
    Registers,
    Vector,
    flat,
    item,
    load,
    maximum,
    minimum,
    prefetch,
    register_tile,
    registers,
    reinterpret,
    select,
    splat,
    sqrt,
    store,
)
from fastml._layouts.design import Strided
from fastml._layouts.kmeans import (
    LINE_VALUES,
    MAX_DISTANCE,
    MIN_DISTANCE,
    SUM_COLUMNS,
    TILE_CENTRES,
    CentreScreen,
)
from fastml._typing import Array, Index, Read, Write

TILE_ROWS = 2 * LANES32  # each vector lane holds one row
PREFETCH_COLUMNS = 16  # columns between prefetches, which are two cache lines of float64
# Offsets in `found`, the results of screening a tile against a group: the index of the centre with
# the lowest score, an upper and a lower bound on the distance to that centre, and a lower bound on
# the distance to the group's other centres.
INDEX, UPPER, LOWER, SECOND_LOWER = range(0, 4 * TILE_ROWS, TILE_ROWS)


class SearchState(NamedTuple):
    """The arrays that a search writes."""

    labels: Array
    upper: Array
    lower: Array
    moves: Array
    moved: Array  # whether the row is among the moves


@kernel
def update_bounds(drift: Read, labels: Read, upper: Write, lower: Write, rows: Write) -> int:
    """Apply the global filter alone, for sparse rows. Return how many it has listed in `rows`."""
    return global_filter(0, len(labels), drift, labels, upper, lower, rows)


@kernel
def search(
    X: Read,
    screen: CentreScreen,
    drift: Read,
    labels: Write,
    upper: Write,
    lower: Write,
    moves: Write,
) -> int:
    """Update the labels and bounds after a drift, and return how many rows changed cluster.

    Each such row is listed in `moves` as (row, old label). A label of -1 means no cluster.
    """
    rows = np.empty(len(X), np.int32)
    rows = rows[: global_filter(0, len(X), drift, labels, upper, lower, rows)]
    groups, queue = len(lower), np.empty(len(rows), np.int32)
    own = np.empty(len(rows) if groups > 1 else 0, np.int32)
    for i in range(len(own)):
        own[i] = item(screen.group_of, max(item(labels, rows[i]), 0))
    memory = np.empty((X.shape[1] + 1) * TILE_ROWS + LINE_VALUES, np.float32)
    points = memory[first_aligned(memory) :]
    found = np.empty(4 * TILE_ROWS, np.float32)
    state = SearchState(labels, upper, lower, moves, np.empty(len(labels), np.bool_))

    # A row's own group comes first: it gives the tight upper bound that rules out most others.
    count = 0
    for turn in range(2 * groups if groups > 1 else 1):
        group, is_own = turn % groups, turn < groups
        length = _group_filter(rows, own, group, is_own, state, queue)
        for first in range(0, length, TILE_ROWS):
            _screen_tile(X, queue[first:length], screen, group, points, found)
            tile = queue[first : min(first + TILE_ROWS, length)]
            if is_own:
                count = _search_own_group(X, tile, screen, group, found, state, count)
            else:
                count = _search_other_group(X, tile, screen, group, found, state, count)
    return count


@inline
def _group_filter(
    rows: Array, own: Array, group: int, is_own: bool, state: SearchState, queue: Array
) -> int:
    """Queue the rows that must be screened against a group, and return their number.

    If `is_own`, these are the rows whose centre is in the group. Otherwise they are the other rows
    whose bounds do not rule the group out.
    """
    if len(state.lower) == 1:
        for i in range(len(rows)):
            queue[i] = rows[i]
        return len(rows)
    length = 0
    for i in range(len(rows)):
        queue[np.uint64(length)] = rows[i]
        if is_own:
            length += own[i] == group
        else:
            ruled_out = item(state.lower, (group, rows[i])) > item(state.upper, rows[i])
            length += 1 - (ruled_out | (own[i] == group))
    return length


@inline
def _screen_tile(
    X: Array, rows: Array, screen: CentreScreen, group: int, points: Array, found: Array
) -> None:
    """Score the first TILE_ROWS of `rows` against a group, and write the results to `found`."""
    tiles = screen.members.shape[1] // TILE_CENTRES
    n_prefetch = -(-TILE_ROWS // tiles)
    norms = registers(splat(np.float32(0)), 2)
    _pack(X, rows, screen, points)
    for half in range(2):
        norms[half] = _squared_norms(points[half * LANES32 :], X.shape[1]) * (1 - screen.error)
    lowest = registers(splat(np.float32(np.inf)), 2)
    second = registers(splat(np.float32(np.inf)), 2)
    for tile in range(tiles):
        scores = register_tile(splat(np.float32(0)), TILE_CENTRES, 2)
        start = TILE_ROWS + tile * n_prefetch
        upcoming = start, min(start + n_prefetch, len(rows), 2 * TILE_ROWS)
        _score(X, rows, upcoming, points, norms, screen.tiles[group * tiles + tile], scores)
        for c in range(TILE_CENTRES):
            for half in range(2):
                cleared = reinterpret(scores[c][half], np.int32) & ~screen.index_mask
                score = reinterpret(cleared | (tile * TILE_CENTRES + c), np.float32)
                second[half] = minimum(maximum(score, lowest[half]), second[half])
                lowest[half] = minimum(score, lowest[half])
    for half in range(2):
        lane, best = half * LANES32, maximum(lowest[half], 0)
        ub = sqrt(best * screen.upper_factor + norms[half] * screen.slack + MIN_DISTANCE**2)
        in_range = norms[half] < MAX_DISTANCE**2
        store(found, INDEX + lane, reinterpret(lowest[half], np.int32) & screen.index_mask)
        store(found, UPPER + lane, select(maximum(best, norms[half]) < MAX_DISTANCE**2, ub, np.inf))
        store(found, LOWER + lane, select(in_range, sqrt(best * screen.lower_factor), 0))
        store(found, SECOND_LOWER + lane, sqrt(maximum(second[half], 0) * screen.lower_factor))


@helper
def _pack(X: Array, rows: Array, screen: CentreScreen, points: Array) -> None:
    """Transpose the first TILE_ROWS of `rows` into `points`, in the screen's units."""
    d = X.shape[1]
    panel = Strided(points, d, TILE_ROWS, TILE_ROWS, 1)
    transpose_rows(block(X, (0, 0), len(rows), d), panel, rows, screen.origin, screen.scale)


@inline
def _squared_norms(points: Array, d: int) -> Vector:
    """Return the squared norms of the first vector of packed rows."""
    norms = splat(np.float32(0))
    for start in range(0, d, SUM_COLUMNS):
        sums, stop = registers(splat(np.float32(0)), 4), min(start + SUM_COLUMNS, d)
        for first in range(start, stop - stop % 4, 4):
            for j in range(4):
                column = load(points, (first + j) * TILE_ROWS)
                sums[j] += column * column
        for j in range(stop - stop % 4, stop):
            sums[0] += load(points, j * TILE_ROWS) * load(points, j * TILE_ROWS)
        norms += (sums[0] + sums[1]) + (sums[2] + sums[3])
    return norms


@inline
def _score(
    X: Array,
    rows: Array,
    upcoming: tuple[int, int],
    points: Array,
    norms: Registers,
    centres: Array,
    scores: Registers,
) -> None:
    """Score the packed rows against one tile of centres."""
    d = X.shape[1]
    for c in range(TILE_CENTRES):
        for half in range(2):
            scores[c][half] = norms[half] + item(centres, d * TILE_CENTRES + c)
    _add_products(X, rows, upcoming, points, centres, 0, scores)
    for start in range(SUM_COLUMNS, d, SUM_COLUMNS):
        sums = register_tile(splat(np.float32(0)), TILE_CENTRES, 2)
        _add_products(X, rows, upcoming, points, centres, start, sums)
        for c in range(TILE_CENTRES):
            for half in range(2):
                scores[c][half] += sums[c][half]


@inline
def _add_products(
    X: Array,
    rows: Array,
    upcoming: tuple[int, int],
    points: Array,
    centres: Array,
    start: int,
    scores: Registers,
) -> None:
    """Add the products of SUM_COLUMNS columns, from `start` on.

    The multiply-adds hide the latency of prefetching the `upcoming` span of `rows`, which belongs
    to the next tile of rows.
    """
    stop = min(start + SUM_COLUMNS, X.shape[1])
    for first in range(start, stop, PREFETCH_COLUMNS):
        end = min(first + PREFETCH_COLUMNS, stop)
        for r in range(upcoming[0], upcoming[1]):
            prefetch(X, (item(rows, r), first))
            prefetch(X, (item(rows, r), (first + end) // 2))
            prefetch(X, (item(rows, r), end - 1))
        A = Strided(flat(centres, first * TILE_CENTRES), TILE_CENTRES, end - first, 1, TILE_CENTRES)
        B = Strided(flat(points, first * TILE_ROWS), end - first, TILE_ROWS, TILE_ROWS, 1)
        multiply_add(scores, A, B)


@inline
def _search_own_group(
    X: Array,
    rows: Array,
    screen: CentreScreen,
    group: int,
    found: Array,
    state: SearchState,
    count: int,
) -> int:
    """Assign each row to the nearest centre of its own group. Return the new count of moves."""
    members, lower = screen.members[group], state.lower[group]
    for lane in range(len(rows)):
        row = np.uint32(rows[lane])
        ub, second_lb = item(found, UPPER + lane), item(found, SECOND_LOWER + lane)
        if second_lb > ub:
            label = item(members, np.int32(item(found, INDEX + lane)))
            state.upper[row], lower[row] = ub, second_lb
        else:
            label, nearest, second = _nearest_member(X, row, screen.centres, members)
            state.upper[row] = upper_bound(nearest, screen.scale)
            lower[row] = lower_bound(second, screen.scale)
        # Moves are too common and too irregular for a branch.
        state.moves[np.uint64(count), 0], state.moves[np.uint64(count), 1] = row, state.labels[row]
        state.moved[row] = has_moved = label != state.labels[row]
        state.labels[row], count = label, count + has_moved
    return count


@inline
def _search_other_group(
    X: Array,
    rows: Array,
    screen: CentreScreen,
    group: int,
    found: Array,
    state: SearchState,
    count: int,
) -> int:
    """Move each row to another group's nearest centre if that is nearer. Return the move count."""
    members, lower = screen.members[group], state.lower
    for lane in range(len(rows)):
        row = np.uint32(rows[lane])
        lower[np.uint32(group), row] = lb = item(found, LOWER + lane)
        if lb > state.upper[row]:
            continue
        if found[SECOND_LOWER + lane] > found[UPPER + lane]:
            other, second_lb = members[np.int32(found[INDEX + lane])], found[SECOND_LOWER + lane]
            distance = row_distance(X, row, screen.centres, other)
        else:
            other, distance, second = _nearest_member(X, row, screen.centres, members)
            second_lb = lower_bound(second, screen.scale)
        label = state.labels[row]
        current = row_distance(X, row, screen.centres, label)
        state.upper[row] = upper_bound(min(distance, current), screen.scale)
        if distance < current or (distance == current and other < label):
            old_group = screen.group_of[label]
            lower[old_group, row] = min(lower[old_group, row], lower_bound(current, screen.scale))
            lower[group, row] = second_lb
            count = _move(row, other, state, count)
    return count


@inline
def _move(row: Index, label: int, state: SearchState, count: int) -> int:
    """Relabel a row, list the move if it is the row's first, and return the new count of moves."""
    if not state.moved[row]:
        state.moves[np.uint64(count), 0], state.moves[np.uint64(count), 1] = row, state.labels[row]
        count += 1
    state.labels[row], state.moved[row] = label, True
    return count


@helper
def _nearest_member(
    X: Array, row: Index, centres: Array, members: Array
) -> tuple[int, float, float]:
    """Return a group's nearest centre and its two smallest squared distances, computed exactly."""
    label, nearest, second = members[0], np.inf, np.inf
    for cluster in members:
        if cluster >= 0:
            distance = row_distance(X, row, centres, cluster)
            second = min(second, max(nearest, distance))
            if distance < nearest:
                label, nearest = cluster, distance
    return label, nearest, second
