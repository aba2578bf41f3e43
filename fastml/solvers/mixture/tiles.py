"""Allocates the workspace of the EM kernel, and lends it to one task after another."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.mixture import MAX_BAND, Tile


class TileShape(NamedTuple):
    """What decides the size of a tile."""

    min_rows: int
    k: int
    d: int
    has_distances: bool


def new_tile(shape: TileShape) -> Tile:
    """Allocate a tile. Only a task may, since its processor decides the size of a panel."""
    (min_rows, k, d, has_distances), panel = shape, kernels.mixture.em_pass.PANEL
    n_panels = -(-min_rows // panel) | 1  # an odd number keeps the columns in different cache sets
    rows, one_panel = n_panels * panel, -(-d // n_panels)
    ends = list(accumulate([0, d, d, one_panel, MAX_BAND, k * has_distances, k, 5]))
    buffer = aligned_empty(ends[-1], rows)
    columns, scratch, offsets, band, distances, resp, vectors = (
        buffer[start:stop] for start, stop in pairwise(ends)
    )
    indices = np.empty(rows, np.int64), np.empty(k, np.int64)
    return Tile._make(
        [columns, scratch, offsets.ravel(), band.ravel(), distances, resp, *vectors, *indices]
    )


class Tiles:
    """The spare tiles of one run of EM. A short task would spend much of its time on a new one."""

    def __init__(self) -> None:
        self._spare: defaultdict[TileShape, list[Tile]] = defaultdict(list)

    def take(self, shape: TileShape) -> Tile:
        try:
            return self._spare[shape].pop()
        except IndexError:
            return new_tile(shape)

    def give_back(self, shape: TileShape, tile: Tile) -> None:
        self._spare[shape].append(tile)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Tiles, ()  # a task takes none of them to another process
