"""Passes over the centres alone. With wide rows, they can cost more than those over the rows."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.simd import (
    LANES64,
    absolute,
    convert,
    greatest,
    item,
    load64_first,
    maximum,
    registers,
    splat,
    store,
    store_first,
    total,
    transpose,
)
from fastml._layouts.kmeans import TILE_CENTRES
from fastml._typing import Read, Write


@kernel
def lay_out_panels(centres: Read, panels: Write) -> None:
    """As `distances.py` reads them. Lanes that are left over repeat the last centre."""
    k, d = centres.shape
    square = registers(splat(0.0), LANES64)
    for panel in range(len(panels)):
        for j in range(0, d, LANES64):
            for i in range(LANES64):
                square[i] = load64_first(centres, (min(panel * LANES64 + i, k - 1), j), d - j)
            transpose(square)
            for i in range(LANES64):
                if j + i < d:
                    store(panels, (panel, j + i, 0), square[i])


@kernel
def lay_out_tiles(
    centres: Read, members: Read, origin: Read, scale: float, share: float, tiles: Write
) -> None:
    """As in `Screen`, with a `share` of each |c|^2. Members of -1 are left as they are."""
    d = centres.shape[1]
    for place in range(len(members)):
        c, tile, lane = members[place], place // TILE_CENTRES, place % TILE_CENTRES
        if c < 0:
            continue
        squares = splat(0.0)
        for j in range(0, d, LANES64):
            point = (load64_first(centres, (c, j), d - j) - load64_first(origin, j, d - j)) * scale
            squares += point * point
        for j in range(d):
            value = (item(centres, (c, j)) - item(origin, j)) * scale
            tiles[np.uint64(tile), np.uint64(j * TILE_CENTRES + lane)] = -2 * value
        tiles[tile, d * TILE_CENTRES + lane] = share * total(squares)


@kernel
def split_columns(centres: Read, columns: Read, inside: Write, beyond: Write) -> None:
    """Copy the rising `columns` to the start of `inside`, and sum the squares of the others."""
    k, d = centres.shape
    for c in range(k):
        start, squares = 0, splat(0.0)
        for i in range(len(columns) + 1):
            stop = item(columns, i) if i < len(columns) else d
            for j in range(start, stop, LANES64):
                values = load64_first(centres, (c, j), stop - j)
                squares += values * values
            if stop < d:
                inside[c, i] = item(centres, (c, stop))
            start = stop + 1
        beyond[c] = total(squares)


@kernel
def add_changes(changes: Read, centres: Read, offsets: Write, largest: Write) -> None:
    """Add a tally's sums to `offsets`, and note the largest of each line.

    If there are `centres`, the sums are those of `tally_sparse`: what is about zero is first moved.
    """
    k, d = offsets.shape
    for c in range(k):
        most = splat(0.0)
        for j in range(0, d, LANES64):
            change = load64_first(changes, (c, j), d - j)
            if len(centres):
                rest = splat(item(changes, (c, 2 * d))) - load64_first(changes, (c, d + j), d - j)
                change -= load64_first(centres, (c, j), d - j) * rest
            store_first(offsets, (c, j), load64_first(offsets, (c, j), d - j) + change, d - j)
            most = maximum(absolute(change), most)
        largest[c] = greatest(most)


@kernel
def move_centres(
    centres: Read,
    targets: Read,
    weights: Read,
    narrow: bool,
    offsets: Write,
    moved: Write,
    largest: Write,
) -> None:
    """Move to the `targets`, or to the means if there are none; to float32 values if `narrow`.

    The offsets follow. `largest` gets each centre's largest step, and then its largest value.
    """
    k, d = centres.shape
    for c in range(k):
        weight = weights[c]
        divisor, most_step, most_value = weight if weight > 0 else 1.0, splat(0.0), splat(0.0)
        for j in range(0, d, LANES64):
            old, offset = load64_first(centres, (c, j), d - j), load64_first(offsets, (c, j), d - j)
            new = load64_first(targets, (c, j), d - j) if len(targets) else old + offset / divisor
            if narrow:
                new = convert(convert(new, np.float32), np.float64)
            store_first(moved, (c, j), new, d - j)
            store_first(offsets, (c, j), offset - (new - old) * weight, d - j)
            most_step = maximum(absolute(new - old), most_step)
            most_value = maximum(absolute(new), most_value)
        largest[0, c], largest[1, c] = greatest(most_step), greatest(most_value)
