"""The assignment step of k-means: each row's nearest centre, exactly, at the cost of a few.

A row keeps an upper bound on the distance to its centre, and for each group of centres a lower
bound on the distance to any other (Ding et al. 2015, "Yinyang K-Means"). Rows whose bounds overlap
are screened in float32, against those groups only. Where the screen's rounding could change the
winner, direct float64 differences decide, and ties go to the lowest cluster number.
"""

from typing import NamedTuple

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.kmeans.distances import bound_above, bound_below, row_distance
from fastml._kernels.simd import (
    LANES32,
    Registers,
    Vector,
    bits,
    convert,
    item,
    load,
    load_wide_first,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    registers,
    reinterpret,
    select,
    splat,
    sqrt,
    store,
    transpose,
)
from fastml._layouts.kmeans import FARTHEST, NEAREST, ROUNDING, TILE_CENTRES, WORD, Screen
from fastml._typing import Array, Index, Read, Write

TILE_ROWS = 2 * LANES32  # a row to a lane
STRETCH = 16  # columns between prefetches: two cache lines of float64
AHEAD = 8 * WORD  # rows; how far the bounds are prefetched
# Where a tile leaves what it found in a group: the place of the centre with the lowest score,
# bounds on the distance to that centre, and a lower bound on the distance to the group's others.
PLACE, ABOVE, BELOW, BESIDE = range(0, 4 * TILE_ROWS, TILE_ROWS)


class State(NamedTuple):
    """What a search writes."""

    labels: Array
    upper: Array
    lower: Array
    moves: Array
    moved: Array  # whether the row is among the moves


@kernel
def loosen_bounds(
    labels: Read, drift: Read, group_drift: Read, upper: Write, lower: Write, doubtful: Write
) -> int:
    """Widen the bounds by the centres' moves. List the rows that are in doubt, and count them."""
    n, count = len(labels), 0
    for first in range(0, n, WORD):
        size, doubts = min(WORD, n - first), 0
        for i in range(size):
            upper[np.uint64(first + i)] += item(drift, item(labels, first + i))
        for i in range(0, WORD, LANES32):
            prefetch(labels, first + i + AHEAD)
            prefetch(upper, first + i + AHEAD)
            above = load(upper, first + i) * (1 + ROUNDING)
            store(upper, first + i, above)
            lowest = splat(np.float32(np.inf))
            for group in range(len(group_drift)):
                prefetch(lower, (group, first + i + AHEAD))
                below = (load(lower, (group, first + i)) - group_drift[group]) * (1 - ROUNDING)
                store(lower, (group, first + i), below)
                lowest = minimum(lowest, below)
            doubts |= bits(~(lowest > above)) << i
        if size < WORD:
            doubts &= (1 << size) - 1
        while doubts:
            doubtful[np.uint64(count)] = first + lowest_bit(doubts)
            count += 1
            doubts &= doubts - 1
    return count


@kernel
def search(
    X: Read, rows: Read, screen: Screen, labels: Write, upper: Write, lower: Write, moves: Write
) -> int:
    """Renew the labels and bounds of `rows`. List each move as (row, old label), and count them."""
    groups, queue = len(lower), np.empty(len(rows), np.int32)
    own = np.empty(len(rows) if groups > 1 else 0, np.int32)
    for i in range(len(own)):
        own[i] = item(screen.group_of, item(labels, rows[i]))
    points = np.empty((X.shape[1] + LANES32 + 1) * TILE_ROWS, np.float32)
    points = points[-np.int64(points.ctypes.data // 4) % LANES32 :]  # starts on a whole vector
    found = np.empty(4 * TILE_ROWS, np.float32)
    state = State(labels, upper, lower, moves, np.zeros(len(labels), np.bool_))

    # A row's own group comes first: it gives the tight upper bound that rules out most others.
    count = 0
    for turn in range(2 * groups if groups > 1 else 1):
        group, at_home = turn % groups, turn < groups
        length = _queue_up(rows, own, group, at_home, state, queue)
        for first in range(0, length, TILE_ROWS):
            _screen_tile(X, queue[first:length], screen, group, points, found)
            tile = queue[first : min(first + TILE_ROWS, length)]
            if at_home:
                count = _settle(X, tile, screen, group, found, state, count)
            else:
                count = _challenge(X, tile, screen, group, found, state, count)
    return count


@inline
def _queue_up(
    rows: Array, own: Array, group: int, at_home: bool, state: State, queue: Array
) -> int:
    """List the rows whose own group this is, or else the others that it may be nearer to."""
    if len(state.lower) == 1:
        for i in range(len(rows)):
            queue[i] = rows[i]
        return len(rows)
    length = 0
    for i in range(len(rows)):
        queue[np.uint64(length)] = rows[i]
        if at_home:
            length += own[i] == group
        else:
            ruled_out = item(state.lower, (group, rows[i])) > item(state.upper, rows[i])
            length += 1 - (ruled_out | (own[i] == group))
    return length


@inline
def _screen_tile(
    X: Array, rows: Array, screen: Screen, group: int, points: Array, found: Array
) -> None:
    """Score the first TILE_ROWS of `rows` against the centres of a group."""
    tiles = screen.members.shape[1] // TILE_CENTRES
    share = -(-TILE_ROWS // tiles)
    norms = registers(splat(np.float32(0)), 2)
    for half in range(2):
        norms[half] = _pack(X, rows, half * LANES32, screen, points) * (1 - screen.error)
    lowest = registers(splat(np.float32(np.inf)), 2)
    second = registers(splat(np.float32(np.inf)), 2)
    for tile in range(tiles):
        scores = registers(splat(np.float32(0)), 8)
        start = TILE_ROWS + tile * share
        coming = start, min(start + share, len(rows), 2 * TILE_ROWS)
        _score(X, rows, coming, points, norms, screen.tiles[group * tiles + tile], scores)
        for c in range(TILE_CENTRES):
            for half in range(2):
                cleared = reinterpret(scores[2 * c + half], np.int32) & ~screen.place_mask
                score = reinterpret(cleared | (tile * TILE_CENTRES + c), np.float32)
                second[half] = minimum(maximum(score, lowest[half]), second[half])
                lowest[half] = minimum(score, lowest[half])
    for half in range(2):
        lane, best = half * LANES32, maximum(lowest[half], 0)
        above = sqrt(best * screen.grow + norms[half] * screen.slack + NEAREST**2)
        sound = norms[half] < FARTHEST**2
        store(found, PLACE + lane, reinterpret(lowest[half], np.int32) & screen.place_mask)
        store(found, ABOVE + lane, select(sound, above, np.inf))
        store(found, BELOW + lane, select(sound, sqrt(best * screen.shrink), 0))
        store(found, BESIDE + lane, sqrt(maximum(second[half], 0) * screen.shrink))


@helper
def _pack(X: Array, rows: Array, lane: int, screen: Screen, points: Array) -> Vector:
    """Write a vector of rows into `points` as columns, in the screen's units; return |point|^2.

    A short tile repeats its last row. A few columns left over are not worth a transposition.
    """
    d, last = X.shape[1], len(rows) - 1
    transposed = min((d + LANES32 // 2 - 1) // LANES32 * LANES32, d)
    square, norms = registers(splat(np.float32(0)), LANES32), registers(splat(np.float32(0)), 4)
    for j in range(0, transposed, LANES32):
        origin = load_wide_first(screen.origin, j, d - j)
        for r in range(LANES32):
            values = load_wide_first(X, (item(rows, min(lane + r, last)), j), d - j)
            square[r] = convert((values - origin) * screen.scale, np.float32)
        transpose(square)
        for r in range(LANES32):
            store(points, (j + r) * TILE_ROWS + lane, square[r])
            norms[r % 4] += square[r] * square[r]
    for j in range(transposed, d):
        for r in range(LANES32):
            value = item(X, (item(rows, min(lane + r, last)), j)) - item(screen.origin, j)
            points[np.uint64(j * TILE_ROWS + lane + r)] = value * screen.scale
    for j in range(transposed, d):
        norms[0] += load(points, j * TILE_ROWS + lane) * load(points, j * TILE_ROWS + lane)
    return (norms[0] + norms[1]) + (norms[2] + norms[3])


@inline
def _score(
    X: Array,
    rows: Array,
    coming: tuple[int, int],
    points: Array,
    norms: Registers,
    centres: Array,
    scores: Registers,
) -> None:
    """The multiply-adds. They hide the wait for a span of the `rows` of the next tile."""
    d = X.shape[1]
    for c in range(TILE_CENTRES):
        for half in range(2):
            scores[2 * c + half] = norms[half] + item(centres, d * TILE_CENTRES + c)
    for first in range(0, d, STRETCH):
        end = min(first + STRETCH, d)
        for r in range(coming[0], coming[1]):
            prefetch(X, (item(rows, r), first))
            prefetch(X, (item(rows, r), (first + end) // 2))
            prefetch(X, (item(rows, r), end - 1))
        for j in range(first, end):
            low, high = load(points, j * TILE_ROWS), load(points, j * TILE_ROWS + LANES32)
            for c in range(TILE_CENTRES):
                scores[2 * c] += low * item(centres, j * TILE_CENTRES + c)
                scores[2 * c + 1] += high * item(centres, j * TILE_CENTRES + c)


@inline
def _settle(
    X: Array, rows: Array, screen: Screen, group: int, found: Array, state: State, count: int
) -> int:
    """Give each row the nearest centre of its own group."""
    members, lower = screen.members[group], state.lower[group]
    for lane in range(len(rows)):
        row = np.uint32(rows[lane])
        above, beside = item(found, ABOVE + lane), item(found, BESIDE + lane)
        if beside > above:
            label = item(members, np.int32(item(found, PLACE + lane)))
            state.upper[row], lower[row] = above, beside
        else:
            label, nearest, second = _nearest_member(X, row, screen.centres, members)
            state.upper[row] = bound_above(nearest, screen.scale)
            lower[row] = bound_below(second, screen.scale)
        if label != state.labels[row]:
            count = _move(row, label, state, count)
    return count


@inline
def _challenge(
    X: Array, rows: Array, screen: Screen, group: int, found: Array, state: State, count: int
) -> int:
    """Move a row to the nearest centre of another group, if that is nearer than its own."""
    members, lower = screen.members[group], state.lower
    for lane in range(len(rows)):
        row = np.uint32(rows[lane])
        lower[np.uint32(group), row] = below = item(found, BELOW + lane)
        if below > state.upper[row]:
            continue
        if found[BESIDE + lane] > found[ABOVE + lane]:
            rival, beside = members[np.int32(found[PLACE + lane])], found[BESIDE + lane]
            distance = row_distance(X, row, screen.centres, rival)
        else:
            rival, distance, second = _nearest_member(X, row, screen.centres, members)
            beside = bound_below(second, screen.scale)
        label = state.labels[row]
        held = row_distance(X, row, screen.centres, label)
        state.upper[row] = bound_above(min(distance, held), screen.scale)
        if distance < held or (distance == held and rival < label):
            home = screen.group_of[label]
            lower[home, row] = min(lower[home, row], bound_below(held, screen.scale))
            lower[group, row] = beside
            count = _move(row, rival, state, count)
    return count


@inline
def _move(row: Index, label: int, state: State, count: int) -> int:
    """Relabel a row. Only its first move is added to the `count` that are listed."""
    if not state.moved[row]:
        state.moves[np.uint64(count), 0], state.moves[np.uint64(count), 1] = row, state.labels[row]
        count += 1
    state.labels[row], state.moved[row] = label, True
    return count


@helper
def _nearest_member(
    X: Array, row: Index, centres: Array, members: Array
) -> tuple[int, float, float]:
    """A group's nearest centre, its squared distance and the next one's, by direct differences."""
    label, nearest, second = members[0], np.inf, np.inf
    for cluster in members:
        if cluster >= 0:
            distance = row_distance(X, row, centres, cluster)
            second = min(second, max(nearest, distance))
            if distance < nearest:
                label, nearest = cluster, distance
    return label, nearest, second
