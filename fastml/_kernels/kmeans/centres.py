"""Passes over the centres alone. With wide rows, they can cost more than those over the rows."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.kmeans.bounds import lower_bound
from fastml._kernels.kmeans.distances import row_distance
from fastml._kernels.linalg.packing import copy_rows, transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.simd import (
    LANES64,
    absolute,
    convert,
    greatest,
    item,
    least,
    load64,
    load64_first,
    maximum,
    minimum,
    select,
    splat,
    store_first,
    total,
)
from fastml._layouts.kmeans import (
    COUNT,
    FAR_SQUARE,
    MAGNITUDE,
    PADDING_DISTANCE,
    PEAK_WEIGHT,
    ROUNDING,
    TILE_CENTRES,
    WEIGHT,
)
from fastml._typing import Read, Write

# The limit on accumulated rounding error. Once the terms added to and removed from a cluster exceed
# its contents by this factor, two digits have cancelled, and the sums are recomputed.
MAX_ERROR_GROWTH = 2.0**7
NEIGHBOUR_RATIO = 4  # of squared distances: a neighbour is under twice as far as the nearest centre


@kernel
def pack_panels(centres: Read, panels: Write) -> None:
    """Pack the centres into the panels of `distances.py`. Leftover lanes repeat the last centre."""
    k, d = centres.shape
    for panel in range(len(panels)):
        first = min(panel * LANES64, k - 1)
        rows = block(centres, (first, 0), k - first, d)
        transpose_rows(rows, block(panels, (panel, 0, 0), d, LANES64))


@kernel
def pack_tiles(
    centres: Read, members: Read, origin: Read, scale: float, norm_factor: float, tiles: Write
) -> None:
    """Write the `tiles` of a `CentreScreen`, with each |c|^2 multiplied by `norm_factor`.

    `tiles` starts as zeros. A member of -1 or a far centre gets only a squared norm, which is huge.
    """
    d = centres.shape[1]
    for index in range(len(members)):
        c, tile, lane = members[index], index // TILE_CENTRES, index % TILE_CENTRES
        if c < 0:
            tiles[tile, d * TILE_CENTRES + lane] = PADDING_DISTANCE
            continue
        squares = splat(0.0)
        for j in range(0, d, LANES64):
            point = (load64_first(centres, (c, j), d - j) - load64_first(origin, j, d - j)) * scale
            squares += point * point
        if total(squares) > FAR_SQUARE:
            tiles[tile, d * TILE_CENTRES + lane] = FAR_SQUARE / 9
            continue
        for j in range(d):
            value = (item(centres, (c, j)) - item(origin, j)) * scale
            tiles[np.uint64(tile), np.uint64(j * TILE_CENTRES + lane)] = -2 * value
        tiles[tile, d * TILE_CENTRES + lane] = norm_factor * total(squares)


@kernel
def pack_points(centres: Read, origin: Read, scales: Read, points: Write) -> None:
    """Write the `points` of a `WideScreen`, which start as zeros."""
    k, d = centres.shape
    copy_rows(block(centres, (0, 0), k, d), block(points, (0, 0), k, d), None, origin, None, scales)


@kernel
def measure_drift(centres: Read, before: Read, group_of: Read, scale: float, drift: Write) -> float:
    """Write `drift[0]` of `bounds.global_filter`, which starts as zeros.

    Return the sum of the centres' squared shifts.
    """
    groups, shift = len(drift) - len(centres), 0.0
    for c in range(len(centres)):
        squared = row_distance(centres, c, before, c)
        drift[groups + c] = np.sqrt(squared) * scale * (1 + ROUNDING)
        drift[group_of[c]] = max(drift[group_of[c]], drift[groups + c])
        shift += squared
    return shift


@kernel
def measure_neighbours(squares: Write, scale: float, drift: Write) -> None:
    """Write for each centre the largest drift of its neighbours, and the distance to the others.

    They go to rows 1 and 2 of a `drift` for one group. `squares` has the squared distances between
    the centres, as `all_distances` gives them, and is overwritten.
    """
    k = len(squares)
    for c in range(k):
        squares[c, c] = np.inf
        for j in range(k, squares.shape[1]):
            squares[c, j] = np.inf
        nearest = beyond = splat(np.inf)
        for j in range(0, k, LANES64):
            nearest = minimum(load64(squares, (c, j)), nearest)
        limit, largest = NEIGHBOUR_RATIO * least(nearest), splat(0.0)
        for j in range(0, k, LANES64):
            square, step = load64(squares, (c, j)), load64_first(drift, (0, 1 + j), k - j)
            largest = maximum(select(square < limit, step, 0.0), largest)
            beyond = minimum(select(square < limit, np.inf, square), beyond)
        drift[1, 1 + c], drift[2, 1 + c] = greatest(largest), lower_bound(least(beyond), scale)


@kernel
def split_columns(centres: Read, columns: Read, kept: Write, dropped: Write) -> None:
    """Copy the sorted `columns` to the start of `kept`, and sum the other squares in `dropped`."""
    k, d = centres.shape
    for c in range(k):
        start, squares = 0, splat(0.0)
        for i in range(len(columns) + 1):
            stop = item(columns, i) if i < len(columns) else d
            for j in range(start, stop, LANES64):
                values = load64_first(centres, (c, j), stop - j)
                squares += values * values
            if stop < d:
                kept[c, i] = item(centres, (c, stop))
            start = stop + 1
        dropped[c] = total(squares)


@kernel
def add_changes(changes: Read, centres: Read, offsets: Write, totals: Write) -> None:
    """Add partial sums to `offsets` and to `totals`, which `ClusterMeans` describes.

    If `centres` is not empty, the sums come from `sparse_partial_sums`. The part that was summed
    about zero is then shifted to the centre first.
    """
    k, d = offsets.shape
    for c in range(k):
        totals[COUNT, c] += changes[c, -1]
        if totals[COUNT, c] <= 0:
            for j in range(d):
                offsets[c, j] = 0
            totals[WEIGHT, c] = totals[PEAK_WEIGHT, c] = totals[MAGNITUDE, c] = 0
            continue
        max_change = splat(0.0)
        for j in range(0, d, LANES64):
            change = load64_first(changes, (c, j), d - j)
            if len(centres):
                rest = splat(item(changes, (c, 2 * d))) - load64_first(changes, (c, d + j), d - j)
                change -= load64_first(centres, (c, j), d - j) * rest
            store_first(offsets, (c, j), load64_first(offsets, (c, j), d - j) + change, d - j)
            max_change = maximum(absolute(change), max_change)
        totals[WEIGHT, c] += changes[c, -2]
        totals[PEAK_WEIGHT, c] = max(totals[PEAK_WEIGHT, c], totals[WEIGHT, c])
        totals[MAGNITUDE, c] += greatest(max_change)


@kernel
def move_centres(
    centres: Read, targets: Read, to_float32: bool, offsets: Write, totals: Write, moved: Write
) -> bool:
    """Write the new centres to `moved`: the `targets`, or the means if `targets` is empty.

    The offsets are shifted to the new centres. Return whether the sums are still accurate.
    """
    (k, d), is_accurate = centres.shape, True
    for c in range(k):
        weight = totals[WEIGHT, c]
        divisor, max_step, max_value = weight if weight > 0 else 1.0, splat(0.0), splat(0.0)
        for j in range(0, d, LANES64):
            old, offset = load64_first(centres, (c, j), d - j), load64_first(offsets, (c, j), d - j)
            new = load64_first(targets, (c, j), d - j) if len(targets) else old + offset / divisor
            if to_float32:
                new = convert(convert(new, np.float32), np.float64)
            store_first(moved, (c, j), new, d - j)
            store_first(offsets, (c, j), offset - (new - old) * weight, d - j)
            max_step = maximum(absolute(new - old), max_step)
            max_value = maximum(absolute(new), max_value)
        totals[MAGNITUDE, c] += totals[PEAK_WEIGHT, c] * greatest(max_step)
        limit = MAX_ERROR_GROWTH * weight
        if totals[MAGNITUDE, c] > limit * greatest(max_value) or totals[PEAK_WEIGHT, c] > limit:
            is_accurate = False
    return is_accurate
