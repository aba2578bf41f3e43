"""Euclidean distances as float32 products, with a bound on their rounding.

About a typical row, the *score* of a row b for a query a is |b|^2 - 2 a.b. With |a|^2 added, it is
within share * (|a|^2 + |b|^2) of the squared distance. Such a square of a length is a *size*.
"""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.neighbors import LEAF, STRIP, SUMMED_COLUMNS, Narrowed, Points
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import EUCLIDEAN, typical_value
from fastml.solvers.neighbors.points import coordinates, count_of

ROUNDING = 1.25 * 2.0**-24  # for each step of a sum: one float32 rounding, and a margin
MAX_COLUMNS = 1 << 24  # with more, the bound on the rounding rules out nothing
TINY = 2.0**-90  # more than underflow can take from a score
PROBES = 7  # rows whose median is the origin; any origin is correct
LINE = 16  # float32 values in a cache line
LONG_LINES = 8  # rows of so many would evict each other, were their lines even in number
NARROWED_VALUES = 1 << 19  # in one task
CALL_WORK = 1 << 29  # multiply-adds in one call
CALL_VALUES = 1 << 25  # that one call reads to measure pairs
BLOCK_SCORES = 1 << 20  # that one task holds
MIN_QUERIES = 128  # that share one reading of a table too large for a block
TASK_WORK = 1 << 25  # fewer do not repay the start of a task
SCORE_WORK = 16  # of writing a score and reading it again, in multiply-adds
CACHED_VALUES = 1 << 17  # of the panels that meet each strip of rows in turn


class Batch(NamedTuple):
    """Some queries, as panels."""

    panels: Array  # (panels, d, LEAF)
    sizes: Array  # (panels, LEAF), float64


class Screen:
    """A table in float32, against which queries are scored."""

    def __init__(self, points: Points, m: int) -> None:
        n, d = count_of(points), points.width
        self.kernels = kernels_for("neighbors.brute_euclidean", max(m, n) * d)
        self.points = points
        self.share = (min(d, SUMMED_COLUMNS) + 2 * -(-d // SUMMED_COLUMNS) + 8) * ROUNDING
        self.origin, self.scale = _frame(points)
        self.table, self._is_whole = _room(n, d), True

        def fill(rows: slice) -> None:
            part = Narrowed(self.table.offsets[rows], self.table.sizes[rows])
            self.kernels.narrow_rows(points, rows.start, self.origin, self.scale, part)

        run_tasks(fill, spans(n, NARROWED_VALUES // d + 1))

    def keep_only(self, rows: Array) -> None:
        """Score only these rows from now on, which are then known by their places among them."""
        table = _room(len(rows), len(self.origin))
        for kept, whole in zip(table, self.table, strict=True):
            whole.take(rows, axis=0, out=kept[: len(rows)], mode="clip")  # "raise" would buffer
        self.table, self._is_whole = table, False

    def batches(self, m: int, most: int) -> list[slice]:
        """Cut m queries into tasks of whole panels, of about `most` if that is work enough."""
        n, step = self.table.offsets.shape
        wanted = max(min(most, -(-m // thread_count())), TASK_WORK // (n * (step + SCORE_WORK)))
        room = min(max(BLOCK_SCORES // n, MIN_QUERIES), CACHED_VALUES // step)
        return spans(m, max(min(-(-wanted // LEAF), room // LEAF), 1) * LEAF)

    def batch(self, queries: Points, some: slice) -> Batch:
        m, d = some.stop - some.start, queries.width
        if queries is self.points and self._is_whole:
            own = Narrowed(self.table.offsets[some], self.table.sizes[some])
        else:
            own = Narrowed(np.empty((m, d), np.float32), np.empty(m, np.float32))
            self.kernels.narrow_rows(queries, some.start, self.origin, self.scale, own)
        panels, sizes = _blocks(-(-m // LEAF), d), np.zeros((-(-m // LEAF), LEAF))
        self.kernels.fill_panels(own.offsets, panels)
        sizes.ravel()[:m] = own.sizes
        return Batch(panels, sizes)

    def scores(self, batch: Batch, rows: slice, minima: Array) -> Array:
        """Of shape (panels, rows, LEAF), for rows that begin a strip and are padded to end one.

        Each score also lowers the minimum of its row's stack.
        """
        length = whole_strips(rows.stop - rows.start)
        scores = _blocks(len(batch.panels), length)
        for call in spans(length, whole_strips(CALL_WORK // batch.panels.size + 1)):
            checkpoint()
            ends = rows.start + call.start, rows.start + call.stop
            self.kernels.score_panels(batch.panels, self.table, rows.start, *ends, scores, minima)
        return scores


def vacant_minima(batch: Batch, stacks: int) -> Array:
    """Rows are dealt to the stacks in turn. A strip is not parted, so it may run on past them."""
    minima = _blocks(len(batch.panels), stacks + STRIP)
    minima[:] = np.inf
    return minima


def whole_strips(rows: int) -> int:
    return rows + -rows % STRIP


def _blocks(panels: int, lines: int) -> Array:
    """For each panel, lines of LEAF float32 values, which are left to be written."""
    return aligned_empty(panels * lines, LEAF // 2).view(np.float32).reshape(panels, lines, LEAF)


def _room(n: int, d: int) -> Narrowed:
    """For n rows, which are left to be written, and the strays that fill the last strip."""
    lines = -(-d // LINE)
    step = (lines | 1) * LINE if lines >= LONG_LINES else d
    offsets = np.empty((whole_strips(n), step), np.float32)
    offsets[n:] = 0
    return Narrowed(offsets, np.full(len(offsets), np.nan, np.float32))


def _frame(points: Points) -> tuple[Array, float]:
    """An origin among the rows, and a power of two that brings their offsets to about 1."""
    probes = coordinates(points, np.s_[:: -(-count_of(points) // PROBES)])
    origin = np.sort(probes, axis=0)[len(probes) // 2].copy()
    return origin, 1 / EUCLIDEAN.unit(typical_value(probes / 2 - origin / 2))
