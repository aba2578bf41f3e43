"""The assignment step: find each row's nearest centre, and keep bounds that skip most searches.

When the centres move, the triangle inequality lets a row's bounds be widened by the centres' drift.
The row is searched again only if its upper bound then reaches one of its lower bounds.

Labels depend on the centres alone. The bounds in a block's cache only save work, so a block that
has lost them finds the same labels again.
"""

import math
import os
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.kmeans import MASK_BITS, CentreScreen, SparseScreen, WideScreen
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances
from fastml.solvers.kmeans.screen import (
    ScreenLayout,
    make_layout,
    make_screen,
    make_sparse_screen,
    make_wide_screen,
)

CACHE_KEY = "kmeans"
NO_DRIFT = np.empty((0, 0), np.float32)  # makes a search take all rows
# Most centres are far from a row's own if they are this many, and have this few columns.
MIN_NEIGHBOUR_CENTRES, MAX_NEIGHBOUR_COLUMNS = 48, 12
ROWS_PER_PAIR = 4  # with fewer rows, the distances between all centres would cost too much
SPARSE_DISTANCES = 1 << 17  # the most held at once, so that there is never a rows x k matrix


class RowBounds(NamedTuple):
    """The labels and distance bounds of a block's rows, in the units of the `ScreenLayout`."""

    assigner_id: bytes  # identifies the `CentreAssigner` for whose centres the bounds hold
    labels: Array
    upper: Array  # bounds the distance to the row's own centre
    lower: Array  # (groups, rows): bounds the distance to any other centre of the group


class CentreAssigner:
    """Finds the nearest of some float64 centres for the rows of a block, inside its task."""

    def __init__(self, blocks: Blocks, centres: Array, layout: ScreenLayout | None = None) -> None:
        self.centres, self.distances = centres, Distances(blocks, centres)
        self.layout, self.assigner_id = layout or make_layout(blocks, centres), os.urandom(16)
        pack = make_wide_screen if self.layout.is_wide else make_screen
        self.screen = (make_sparse_screen if blocks.is_sparse else pack)(centres, self.layout)

    def labels(self, block: Block) -> Array:
        return self.bounds(block).labels

    def bounds(self, block: Block) -> RowBounds:
        """Return the block's cached bounds if they belong to these centres, or else search anew."""
        kept: RowBounds | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.assigner_id == self.assigner_id:
            return kept
        return self.search_all(block, np.zeros(len(block), np.int32))[0]

    def search_all(self, block: Block, labels: Array) -> tuple[RowBounds, Array]:
        """Search for all rows, and correct `labels` in place. Return the bounds and the moves."""
        n, groups = len(block), len(self.layout.members)
        memory = aligned_zeros((1 + groups, math.ceil(n / MASK_BITS) * MASK_BITS), np.float32)
        bounds = RowBounds(self.assigner_id, labels, upper=memory[0], lower=memory[1:])
        return bounds, self.search(block, NO_DRIFT, bounds)

    def search(self, block: Block, drift: Array, bounds: RowBounds) -> Array:
        """Update the labels and bounds after a drift. Return the moves, as (row, old label)."""
        _, labels, upper, lower = bounds
        X, screen, moves = block.X, self.screen, np.empty((len(labels), 2), np.int32)
        if isinstance(screen, CentreScreen):
            count = kernels.kmeans.assign.search(X, screen, drift, labels, upper, lower, moves)
        elif isinstance(screen, WideScreen):
            count = kernels.kmeans.wide.search(X, screen, drift, labels, upper, lower, moves)
        else:
            count = self._search_sparse(X, drift, bounds, moves)
        return moves[:count]

    def _search_sparse(self, X: Compressed, drift: Array, bounds: RowBounds, moves: Array) -> int:
        rows, count, k = np.empty(len(moves), np.int32), 0, len(self.centres)
        rows = rows[: kernels.kmeans.assign.update_bounds(drift, *bounds[1:], rows)]
        if isinstance(self.screen, SparseScreen):
            count, left = kernels.kmeans.sparse.search(X, rows, self.screen, *bounds[1:], moves)
            rows = rows[:left]
        for span in spans(len(rows), math.ceil(SPARSE_DISTANCES / k)):
            distances = self.distances.to_all(X, rows[span])
            count += kernels.kmeans.distances.assign_from_distances(
                distances, k, rows[span], self.layout.scale, *bounds[1:], moves[count:]
            )
        return count


class AssignmentStep:
    """Carries the labels and bounds of the rows from one set of centres to the next.

    The bounds are widened by each centre's drift and each group's largest drift, or with few
    columns by that of the neighbouring centres. With a new `layout`, the old bounds are
    meaningless, and all rows are searched.
    """

    def __init__(
        self,
        blocks: Blocks,
        before: CentreAssigner | None,
        centres: Array,
        layout: ScreenLayout | None = None,
    ) -> None:
        self.before, self.keeps_bounds = before, layout is None
        self.shift = math.inf  # the sum of the centres' squared shifts
        kept = None if before is None else before.layout
        self.after = CentreAssigner(blocks, centres, layout or kept)
        if before is None:
            return
        _, scale, members, group_of, _ = self.after.layout
        by_neighbours = len(members) == 1 and has_few_neighbours(blocks, len(centres))
        self.drift = np.zeros((3 if by_neighbours else 1, len(members) + len(centres)), np.float32)
        measure = kernels.kmeans.centres
        self.shift = measure.measure_drift(centres, before.centres, group_of, scale, self.drift[0])
        if by_neighbours:
            squares = Distances(blocks, centres).to_all(centres)
            measure.measure_neighbours(squares, scale, self.drift)

    def apply(self, block: Block) -> tuple[Array, Array]:
        """Return the block's new labels and its moves. In the first step, every row is a move."""
        before, after = self.before, self.after
        if before is None:
            bounds, moves = after.search_all(block, np.full(len(block), -1, np.int32))
        else:
            _, labels, upper, lower = before.bounds(block)
            # An interrupt must not leave half-updated bounds in the cache.
            block.cache.pop(CACHE_KEY, None)
            if self.keeps_bounds:
                bounds = RowBounds(after.assigner_id, labels, upper, lower)
                moves = after.search(block, self.drift, bounds)
            else:
                bounds, moves = after.search_all(block, labels)
        block.cache[CACHE_KEY] = bounds
        return bounds.labels, moves


def has_few_neighbours(blocks: Blocks, k: int) -> bool:
    """Return whether it pays to widen a row's lower bound by the neighbouring centres alone."""
    n, d = blocks.shape
    is_narrow = not blocks.is_sparse and d <= MAX_NEIGHBOUR_COLUMNS
    return is_narrow and k >= MIN_NEIGHBOUR_CENTRES and n >= ROWS_PER_PAIR * k**2
