"""The assignment step: find each row's nearest centre, and keep bounds that skip most searches.

When the centres move, the triangle inequality lets a row's bounds be widened by the centres' drift.
The row is searched again only if its upper bound then reaches one of its lower bounds.

Labels depend on the centres alone. The bounds in a block's cache only save work, so a block that
has lost them finds the same labels again.
"""

import math
from typing import NamedTuple
from uuid import UUID, uuid4

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import Block, Blocks
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.kmeans import MASK_BITS, ROUNDING
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances, paired_squared_distances
from fastml.solvers.kmeans.screen import ScreenLayout, make_layout, make_screen

CACHE_KEY = "kmeans"
# Costs are in multiply-adds. A group of centres is worth having if scoring a row against it costs
# at least as much as visiting it, which is the fixed cost of queueing and packing the row.
VISIT_WORK, VISIT_WORK_PER_COLUMN = 2400, 12
RANKING_WORK = 6  # what a centre costs beyond its columns
OWN_BYTES, GROUP_BYTES = 8, 4  # for a row's label and upper bound, and for each lower bound
SPARSE_DISTANCES = 1 << 17  # the most held at once, so that there is never a rows x k matrix


class RowBounds(NamedTuple):
    """The labels and distance bounds of a block's rows, in the units of the `ScreenLayout`."""

    assigner_id: UUID  # identifies the `CentreAssigner` for whose centres the bounds hold
    labels: Array
    upper: Array  # bounds the distance to the row's own centre
    lower: Array  # (groups, rows): bounds the distance to any other centre of the group


class CentreAssigner:
    """Finds the nearest of some float64 centres for the rows of a block, inside its task."""

    def __init__(self, blocks: Blocks, centres: Array, layout: ScreenLayout | None = None) -> None:
        self.centres, self.distances = centres, Distances(blocks, centres)
        self.layout = layout or make_layout(blocks, centres, max_groups=1)
        self.screen = None if blocks.is_sparse else make_screen(centres, self.layout)
        self.assigner_id = uuid4()

    def labels(self, block: Block) -> Array:
        return self.bounds(block).labels

    def bounds(self, block: Block) -> RowBounds:
        """Return the block's cached bounds if they belong to these centres, or else search anew."""
        kept: RowBounds | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.assigner_id == self.assigner_id:
            return kept
        # A search starts in the group of a row's label. With only one group, the labels can start
        # at -1. Every row then moves, which makes that branch of the kernel predictable.
        first = 0 if len(self.layout.members) > 1 else -1
        return self.search_all(block, np.full(len(block), first, np.int32))[0]

    def search_all(self, block: Block, labels: Array) -> tuple[RowBounds, Array]:
        """Search for all rows, and correct `labels` in place. Return the bounds and the moves."""
        n, groups = len(block), len(self.layout.members)
        memory = aligned_zeros((1 + groups, math.ceil(n / MASK_BITS) * MASK_BITS), np.float32)
        bounds = RowBounds(self.assigner_id, labels, upper=memory[0], lower=memory[1:])
        return bounds, self.search(block, np.arange(n, dtype=np.int32), bounds)

    def search(self, block: Block, rows: Array, bounds: RowBounds) -> Array:
        """Recompute the labels and bounds of `rows`. Return the moves as (row, old label) pairs."""
        moves = np.empty((len(rows), 2), np.int32)
        if self.screen is not None:
            return moves[
                : kernels.kmeans.assign.search(block.X, rows, self.screen, *bounds[1:], moves)
            ]
        count, k = 0, len(self.centres)
        for span in spans(len(rows), math.ceil(SPARSE_DISTANCES / k)):
            distances = self.distances.to_all(block.X, rows[span])
            count += kernels.kmeans.distances.assign_from_distances(
                distances, k, rows[span], self.layout.scale, *bounds[1:], moves[count:]
            )
        return moves[:count]


class AssignmentStep:
    """Carries the labels and bounds of the rows from one set of centres to the next.

    The bounds are widened by each centre's drift and each group's largest drift. If the layout
    changes, the old bounds are meaningless, and all rows are searched.
    """

    def __init__(
        self,
        blocks: Blocks,
        before: CentreAssigner | None,
        centres: Array,
        *,
        regroup: bool = False,
    ) -> None:
        self.before, self.drifts = before, None
        if before is None:  # the first moves are too large for any group to be ruled out
            layout = make_layout(blocks, centres, max_groups=1)
        elif regroup or not before.layout.is_in_range(centres):
            layout = make_layout(blocks, centres, _max_groups(blocks, len(centres)))
        else:
            layout = before.layout
            drift = np.sqrt(paired_squared_distances(centres, before.centres))
            drift *= layout.scale * (1 + ROUNDING)
            drift = np.append(drift, 0).astype(np.float32)  # members of -1 do not move
            self.drifts = drift, drift[layout.members].max(1)
        self.after = CentreAssigner(blocks, centres, layout)

    def apply(self, block: Block) -> tuple[Array, Array]:
        """Return the block's new labels and its moves. In the first step, every row is a move."""
        if self.before is None:
            bounds, moves = self.after.bounds(block), initial_moves(len(block))
        else:
            bounds = self.before.bounds(block)._replace(assigner_id=self.after.assigner_id)
            # an interrupt must not leave half-updated bounds there
            block.cache.pop(CACHE_KEY, None)
            if self.drifts is None:
                bounds, moves = self.after.search_all(block, bounds.labels)
            else:
                rows = np.empty(len(block), np.int32)
                count = kernels.kmeans.assign.update_bounds(
                    bounds.labels, *self.drifts, bounds.upper, bounds.lower, rows
                )
                moves = self.after.search(block, rows[:count], bounds)
        block.cache[CACHE_KEY] = bounds
        return bounds.labels, moves


def initial_moves(n_rows: int) -> Array:
    """Return moves that bring every row in from no cluster, which is the label -1."""
    moves = np.full((n_rows, 2), -1, np.int32)
    moves[:, 0] = np.arange(n_rows)
    return moves


def _max_groups(blocks: Blocks, k: int) -> int:
    """Return the largest number of groups of centres that is worth its time and its memory.

    A row's lower bounds may take half of its own bytes, or more if the groups would otherwise be
    too large.
    """
    d = blocks.shape[1]
    worthwhile = round(k * (d + RANKING_WORK) / (VISIT_WORK + VISIT_WORK_PER_COLUMN * d))
    allowed = max(d * blocks.dtype.itemsize // 8, math.isqrt(k) // 4)
    return int(
        max(1, min(worthwhile, allowed, (blocks.cache_bytes_per_row - OWN_BYTES) / GROUP_BYTES))
    )
