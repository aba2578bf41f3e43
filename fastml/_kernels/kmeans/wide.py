"""The assignment step for wide rows, which have room for the bounds of many small groups.

As in Elkan's method (2003), a row that passes the global filter is first measured against its own
centre, and that distance rules out most groups. Distances are sums of float32 differences, which
give bounds. Where those do not rule a centre out, float64 differences decide.

Vectors run along the rows, so a row is packed once however many groups it visits. The rows are
taken a chunk at a time, which stays in the cache while it visits one group after another.
"""

from typing import NamedTuple

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.kmeans.bounds import global_filter, list_bits, lower_bound, upper_bound
from fastml._kernels.kmeans.distances import row_distance
from fastml._kernels.linalg.views import first_aligned
from fastml._kernels.simd import (
    LANES32,
    bits,
    convert,
    item,
    load,
    load_lanes,
    minimum,
    prefetch,
    registers,
    splat,
    sqrt,
    store,
    total,
)
from fastml._kernels.simd.totals import totals
from fastml._layouts.kmeans import (
    LINE_VALUES,
    MASK_BITS,
    MAX_DISTANCE,
    MIN_DISTANCE,
    ROUNDING,
    TILE_CENTRES,
    WideScreen,
)
from fastml._typing import Array, Read, Write

TILE_ROWS = LANES32 // TILE_CENTRES  # a tile's distances fill one vector
CHUNK_VALUES = 1 << 16  # in the packed rows of a chunk
ROWS_AHEAD = 2  # for prefetching
# Reading a row costs as much as several visits. So it also visits the groups that this many more
# drifts would bring within reach, times the share of rows that are skipped at all.
LOOK_AHEAD = 3


class Chunk(NamedTuple):
    """What is known of the rows of a chunk. Row `start + i` of the block has entry i."""

    points: Array  # the packed rows
    margins: Array  # how far the rounding of a packed row may change a distance
    reach: Array  # the upper bound, after the drifts to come; minus infinity if the row is skipped
    nearest: Array  # the float64 squared distance to the row's centre, or -1 until that is needed
    old_labels: Array
    queue: Array  # the entries that visit a group
    # For each tile of the group, TILE_CENTRES values for each entry of the queue. The last row gets
    # the least of the others.
    found: Array


class Bounds(NamedTuple):
    """The labels and bounds of the block's rows."""

    labels: Array
    upper: Array
    lower: Array


@kernel
def search(
    X: Read,
    screen: WideScreen,
    drift: Read,
    labels: Write,
    upper: Write,
    lower: Write,
    moves: Write,
) -> int:
    """Do what `assign.search` does, for rows that all have a cluster."""
    width, tiles = screen.points.shape[1], screen.members.shape[1] // TILE_CENTRES
    size = (CHUNK_VALUES // width // MASK_BITS + 1) * MASK_BITS
    memory = np.empty(size * width + LINE_VALUES, np.float32)
    chunk = Chunk(
        memory[first_aligned(memory) :],
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size + TILE_ROWS, np.int32),
        np.empty((tiles + 1, size * TILE_CENTRES), np.float32),
    )
    rows, bounds, count = np.empty(size, np.int32), Bounds(labels, upper, lower), 0
    for start in range(0, len(X), size):
        stop = min(start + size, len(X))
        listed = rows[: global_filter(start, stop, drift, labels, upper, lower, rows)]
        steps = LOOK_AHEAD * (1 - len(listed) / (stop - start))
        _read_rows(X, listed, start, steps, drift, screen, chunk, bounds)
        for group in range(len(lower) if len(listed) else 0):
            to_come = steps * drift[0, group] if steps > 0 else 0.0
            length = _group_filter(stop - start, lower[group, start:], to_come, chunk)
            _screen_group(length, screen, group, chunk)
            _search_group(X, start, length, screen, group, chunk, bounds)
        for row in listed:
            moves[count, 0], moves[count, 1] = row, chunk.old_labels[row - start]
            count += labels[row] != chunk.old_labels[row - start]
    return count


@helper
def _read_rows(
    X: Array,
    rows: Array,
    start: int,
    steps: float,
    drift: Array,
    screen: WideScreen,
    chunk: Chunk,
    bounds: Bounds,
) -> None:
    """Pack the rows and tighten their upper bounds, in one loop that waits only for memory."""
    d, width = X.shape[1], screen.points.shape[1]
    for i in range(len(chunk.reach)):
        chunk.reach[i] = -np.inf
    for index in range(len(rows)):
        row, upcoming = rows[index], rows[min(index + ROWS_AHEAD, len(rows) - 1)]
        i, label = row - start, bounds.labels[row]
        squares = distance = splat(np.float32(0))
        for j in range(0, width, LANES32):
            prefetch(X, (upcoming, j))
            if X.itemsize == 8:
                prefetch(X, (upcoming, j + LANES32 // 2))
            x = load_lanes(squares, X, (row, j), d - j)
            z = convert((x - load_lanes(squares, screen.origin, j, d - j)) * screen.scale, squares)
            store(chunk.points, i * width + j, z)
            diff = z - load(screen.points, (label, j))
            squares, distance = squares + z * z, distance + diff * diff
        chunk.margins[i] = margin = np.sqrt(total(squares)) * ROUNDING
        bounds.upper[row] = ub = np.sqrt(total(distance)) / screen.factor + margin + MIN_DISTANCE
        chunk.reach[i] = ub + steps * drift[0, len(bounds.lower) + label] if steps > 0 else ub
        chunk.nearest[i], chunk.old_labels[i] = -1, label


@inline
def _group_filter(n: int, lower: Array, drift: float, chunk: Chunk) -> int:
    """Queue the entries that have a group within reach after a drift, and return their number.

    The last one is repeated to fill a tile.
    """
    length = 0
    for first in range(0, n, MASK_BITS):
        mask = 0
        for i in range(0, MASK_BITS, LANES32):
            mask |= bits(~(load(lower, first + i) - drift > load(chunk.reach, first + i))) << i
        length = list_bits(mask, n - first, first, chunk.queue, length)
    for i in range(TILE_ROWS if length else 0):
        chunk.queue[length + i] = chunk.queue[length - 1]
    return length


@helper
def _screen_group(length: int, screen: WideScreen, group: int, chunk: Chunk) -> None:
    """Write to `found` the squared distances from the queued rows to a group."""
    # This tile is not the shared micro-kernel's, which cannot take differences along the rows.
    members, width = screen.members[group], screen.points.shape[1]
    for tile in range(len(chunk.found) - 1):
        for first in range(0, length, TILE_ROWS):
            sums = registers(splat(np.float32(0)), LANES32)
            for j in range(0, width, LANES32):
                for r in range(TILE_ROWS):
                    point = load(chunk.points, item(chunk.queue, first + r) * width + j)
                    for c in range(TILE_CENTRES):  # the first member stands in for a -1
                        centre = max(item(members, tile * TILE_CENTRES + c), item(members, 0))
                        diff = point - load(screen.points, (centre, j))
                        sums[r * TILE_CENTRES + c] += diff * diff
            store(chunk.found, (tile, first * TILE_CENTRES), totals(sums))


@helper
def _search_group(
    X: Array, start: int, length: int, screen: WideScreen, group: int, chunk: Chunk, bounds: Bounds
) -> None:
    """Turn `found` into lower bounds, and decide for the rows that these leave in doubt."""
    found, lowest, lower = chunk.found, chunk.found[-1], bounds.lower[group, start:]
    for lane in range(0, length * TILE_CENTRES, LANES32):
        least = splat(np.float32(np.inf))
        for tile in range(len(found) - 1):
            lbs = minimum(sqrt(load(found, (tile, lane))), MAX_DISTANCE) * screen.factor
            store(found, (tile, lane), lbs)
            least = minimum(lbs, least)
        store(lowest, lane, least)
    for index in range(length):
        i, lane = item(chunk.queue, index), index * TILE_CENTRES
        lb = item(lowest, lane)
        for c in range(1, TILE_CENTRES):
            lb = min(lb, item(lowest, lane + c))
        lower[np.uint32(i)] = lb = lb - item(chunk.margins, i)
        if not lb > item(bounds.upper, start + i):
            _decide(X, start + i, i, lane, screen, group, chunk, bounds)


@helper
def _decide(
    X: Array,
    row: int,
    i: int,
    lane: int,
    screen: WideScreen,
    group: int,
    chunk: Chunk,
    bounds: Bounds,
) -> None:
    """Measure a row against the members that `found` does not rule out, and keep the nearest."""
    labels, upper, lower = bounds
    label = first_label = item(labels, row)
    lowest = MAX_DISTANCE
    for member in range(screen.members.shape[1]):
        other = item(screen.members, (group, member))
        if other < 0 or other == first_label:
            continue
        lb = item(chunk.found, (member // TILE_CENTRES, lane + member % TILE_CENTRES))
        lb -= item(chunk.margins, i)
        if lb > item(upper, row):
            lowest = min(lowest, lb)
            continue
        if chunk.nearest[i] < 0:
            chunk.nearest[i] = row_distance(X, row, screen.centres, label)
        distance, nearest = row_distance(X, row, screen.centres, other), chunk.nearest[i]
        if distance < nearest or (distance == nearest and other < label):
            label, other, chunk.nearest[i], distance = other, label, distance, nearest
            upper[row] = upper_bound(chunk.nearest[i], screen.scale)
        loser_lb, loser_group = lower_bound(distance, screen.scale), screen.group_of[other]
        if loser_group == group:
            lowest = min(lowest, loser_lb)
        else:
            lower[loser_group, row] = min(lower[loser_group, row], loser_lb)
    labels[row], lower[group, row] = label, lowest
