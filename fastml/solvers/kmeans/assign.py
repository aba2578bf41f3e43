"""The nearest centre of each row, found afresh or followed from one set of centres to the next.

Labels depend on the centres alone. The bounds in a block's cache only save work, so a block that
has lost them finds the same labels again.
"""

import math
from typing import NamedTuple
from uuid import UUID, uuid4

import numpy as np

from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.kmeans import ROUNDING, WORD
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.kmeans.distances import Distances, squared_gaps
from fastml.solvers.kmeans.screen import Frame, make_frame, make_screen

CACHE_KEY = "kmeans"
# Costs in multiply-adds. A group is worth its while if scoring it costs as much as visiting it.
VISIT_WORK, VISIT_WORK_PER_COLUMN = 2400, 12
RANKING_WORK = 6  # what a centre costs beyond its columns
OWN_BYTES, GROUP_BYTES = 8, 4  # of a row's label and upper bound, and of each lower bound
SPARSE_DISTANCES = 1 << 17  # held at once, so that there is never a rows x k matrix


class Bounds(NamedTuple):
    """The state of a block's rows. Distances are in the frame's units."""

    stamp: UUID  # of the `Nearest` that they hold for
    labels: Array
    upper: Array  # to the row's own centre
    lower: Array  # (groups, rows): to any other centre of the group


class Nearest:
    """Finds the nearest of some float64 centres for the rows of a block, inside its task."""

    def __init__(self, blocks: Blocks, centres: Array, frame: Frame | None = None) -> None:
        self.centres, self.distances = centres, Distances(blocks, centres)
        self.kernels = kernels_for("kmeans.assign", blocks.size)
        self.frame = frame or make_frame(blocks, centres, most_groups=1)
        self.screen = None if blocks.is_sparse else make_screen(centres, self.frame)
        self.stamp = uuid4()

    def labels(self, block: Block) -> Array:
        return self.bounds(block).labels

    def bounds(self, block: Block) -> Bounds:
        kept: Bounds | None = block.cache.get(CACHE_KEY)
        if kept is not None and kept.stamp == self.stamp:
            return kept
        # A search starts from a row's group. With only one, every row can move in from nowhere,
        # which the processor foresees.
        first = 0 if len(self.frame.members) > 1 else -1
        return self.start(block, np.full(len(block), first, np.int32))[0]

    def start(self, block: Block, labels: Array) -> tuple[Bounds, Array]:
        """Search for all rows, correcting `labels`. Returns the bounds, and the moves."""
        n, groups = len(block), len(self.frame.members)
        memory = aligned_zeros((1 + groups, math.ceil(n / WORD) * WORD), np.float32)
        bounds = Bounds(self.stamp, labels, upper=memory[0], lower=memory[1:])
        return bounds, self.search(block, np.arange(n, dtype=np.int32), bounds)

    def search(self, block: Block, rows: Array, bounds: Bounds) -> Array:
        """Renew the bounds of `rows`. Returns the moves, as pairs of a row and its old label."""
        moves = np.empty((len(rows), 2), np.int32)
        if self.screen is not None:
            return moves[: self.kernels.search(block.X, rows, self.screen, *bounds[1:], moves)]
        count, k = 0, len(self.centres)
        for span in spans(len(rows), math.ceil(SPARSE_DISTANCES / k)):
            distances = self.distances.to_all(block.X, rows[span])
            count += self.distances.kernels.settle_rows(
                distances, k, rows[span], self.frame.scale, *bounds[1:], moves[count:]
            )
        return moves[:count]


class Step:
    """The change from one set of centres to the next, which most rows' labels survive."""

    def __init__(
        self, blocks: Blocks, before: Nearest | None, centres: Array, *, regroup: bool = False
    ) -> None:
        self.before, self.drifts = before, None
        if before is None:  # the first moves are too large for any group to be ruled out
            frame = make_frame(blocks, centres, most_groups=1)
        elif regroup or not before.frame.holds(centres):
            frame = make_frame(blocks, centres, _most_groups(blocks, len(centres)))
        else:
            frame = before.frame
            drift = np.sqrt(squared_gaps(centres, before.centres))
            drift *= frame.scale * (1 + ROUNDING)
            drift = np.append(drift, 0).astype(np.float32)  # members of -1 do not move
            self.drifts = drift, drift[frame.members].max(1)
        self.after = Nearest(blocks, centres, frame)

    def take(self, block: Block) -> tuple[Array, Array]:
        """The block's new labels and its moves. With no centres before, every row moves in."""
        if self.before is None:
            bounds, moves = self.after.bounds(block), arrivals(len(block))
        else:
            bounds = self.before.bounds(block)._replace(stamp=self.after.stamp)
            block.cache.pop(CACHE_KEY, None)  # half-renewed bounds must not be found there
            if self.drifts is None:
                bounds, moves = self.after.start(block, bounds.labels)
            else:
                rows = np.empty(len(block), np.int32)
                count = self.after.kernels.loosen_bounds(
                    bounds.labels, *self.drifts, bounds.upper, bounds.lower, rows
                )
                moves = self.after.search(block, rows[:count], bounds)
        block.cache[CACHE_KEY] = bounds
        return bounds.labels, moves


def arrivals(n_rows: int) -> Array:
    """The moves that bring every row in from no cluster."""
    moves = np.full((n_rows, 2), -1, np.int32)
    moves[:, 0] = np.arange(n_rows)
    return moves


def _most_groups(blocks: Blocks, k: int) -> int:
    """A row's lower bounds get half its own bytes, or more where a group would grow too large."""
    d = blocks.shape[1]
    worthwhile = round(k * (d + RANKING_WORK) / (VISIT_WORK + VISIT_WORK_PER_COLUMN * d))
    allowed = max(d * blocks.dtype.itemsize // 8, math.isqrt(k) // 4)
    return int(max(1, min(worthwhile, allowed, (blocks.row_room - OWN_BYTES) / GROUP_BYTES)))
