"""The engine's tiles for dense rows under the Euclidean or cosine distance.

`DirectDistances` measures every pair in float64. `ScreenedDistances` first scores all pairs by
float32 matrix multiplication, and measures only those that the rounding bound leaves uncertain.
Both measure a pair as a tree does, so all three give the same bits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastml._backend import kernels
from fastml._layouts.neighbors import LEAF, ROW_SHIFT, STRIP, Norm, Points
from fastml._runtime.pool import checkpoint, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.neighbors.brute_euclidean import (
    TINY,
    ProductScreen,
    QueryPanels,
    empty_minima,
    round_up_to_strip,
)
from fastml.solvers.neighbors.engine import AnyTile, DistanceTile, PairwiseDistances, as_run
from fastml.solvers.neighbors.kdtree import screened_norm
from fastml.solvers.neighbors.metrics import EUCLIDEAN, Metric
from fastml.solvers.neighbors.points import (
    MetricPoints,
    coordinates,
    dense_points,
    n_points,
    pair_distances,
)

CALL_VALUES = 1 << 25  # the values that one call reads to measure pairs
PAIR_COST = 64  # the fixed cost of measuring two rows, in values read
SHARED_VALUES = 1 << 22  # reading fewer values does not repay a second thread
CACHED_VALUES = 1 << 15  # a direct batch holds at most these values, to stay in the cache
UNSCREENED_ROWS = 2048  # the rows that a direct tile tests against the radius in one call

TILE_SCORES = 1 << 20  # the scores of a screened tile
MIN_QUERIES = 128  # this many queries share one pass over a table that is too large for a tile
PANEL_VALUES = 1 << 17  # a screened batch holds at most these values, to stay in the cache
TASK_WORK = 1 << 25  # fewer multiply-adds do not repay the start of a task
SCORE_WORK = 16  # the cost of writing a score and reading it again, in multiply-adds
RADIUS_ROUNDING = 2.0**-22  # the relative error of the squared radius in float32
MAX_UNCERTAIN = 1 / 16  # a fraction of the pairs; measuring one takes as long as screening 30
# A panel takes the memory of LEAF rows, so a table of fewer than these must not be too wide.
FEW_ROWS, MAX_PANEL_VALUES = 2 * LEAF, 1 << 20


class ScreenTooCoarseError(Exception):
    """Raised when the float32 screen leaves too many pairs to be decided in float64."""


def panels_fit(n: int, d: int) -> bool:
    """Return whether a panel of queries takes little memory, in itself or beside the table."""
    return n >= FEW_ROWS or LEAF * d <= MAX_PANEL_VALUES


@dataclass
class Batch:
    """Some queries. Kernels find them in `points`, as consecutive rows from `first` on."""

    numbers: Array
    points: Points
    first: int
    n_uncertain: int = 0  # the pairs so far that were tested against the radius in float64


class _EuclideanDistances(PairwiseDistances[AnyTile]):
    def __init__(
        self, queries: MetricPoints, table: MetricPoints, metric: Metric, distance: float
    ) -> None:
        self.queries, self.table, self.metric, self.distance = queries, table, metric, distance
        self.shape = n_points(queries.points), n_points(table.points)
        self.radius = metric.radius(distance, table.points.width)

    def _batch(self, numbers: Array) -> Batch:
        if isinstance(run := as_run(numbers), slice):
            return Batch(numbers, self.queries.points, run.start)
        return Batch(numbers, dense_points(coordinates(self.queries.points, numbers)), 0)


class DirectTile(DistanceTile):
    """A tile whose pairs are measured in float64, when they are asked for."""

    def __init__(self, pairs: _EuclideanDistances[DistanceTile], batch: Batch, rows: slice) -> None:
        super().__init__(batch.numbers, rows)
        self.pairs, self.batch, self.table = pairs, batch, pairs.table.points

    def distances(self, entries: Array | None = None) -> Array:
        if entries is None:
            return self.distances(np.arange(math.prod(self.shape))).reshape(self.shape)
        queries, first = self.batch.points, self.batch.first
        if len(queries.lengths):  # a query is then divided once, and not for each of its pairs
            queries, first = dense_points(coordinates(queries, as_run(self.queries))), 0
        owners, rows = np.divmod(entries, self.shape[1])
        packed = owners + first << ROW_SHIFT | rows + self.rows.start
        found = self.pairs.metric.distances(pair_distances(queries, self.table, packed))
        if (zero_pairs := self._zero_pairs()) is not None:
            found[zero_pairs.take(entries)] = 1
        return found

    def within(self) -> Array:
        marks = np.unpackbits(
            self._lanes_within().view(np.uint8), axis=1, count=self.shape[0], bitorder="little"
        )
        near = marks.view(bool).T
        if (zero_pairs := self._zero_pairs()) is not None:
            near[zero_pairs] = self.pairs.distance >= 1
        return near

    def entries_within(self) -> Array:
        rows, owners = np.divmod(np.flatnonzero(self.within().T), self.shape[0])  # as it is stored
        return np.sort(owners * self.shape[1] + rows)

    def _lanes_within(self) -> Array:
        """Return, for each row and panel, the lanes of the queries that are within the radius."""
        lanes = self._empty_lanes()
        n, panels = lanes.shape
        limits = np.full((2, panels, LEAF), np.nan, np.float32)  # so that no score settles a pair
        scores = np.zeros((panels, min(n, UNSCREENED_ROWS), LEAF), np.float32)
        slacks = np.zeros(scores.shape[1], np.float32)
        for call in spans(n, len(slacks)):
            pairs = self._kernel_pairs(self.rows.start + call.start)
            kernels.neighbors.brute_euclidean.mark_within(
                *pairs, scores, slacks, limits, 0, call.stop - call.start, lanes[call]
            )
        return lanes

    def _empty_lanes(self) -> Array:
        return np.empty((self.shape[1], -(-self.shape[0] // LEAF)), "<u4")

    def _kernel_pairs(self, first_row: int) -> tuple[Points, int, int, Points, int, Norm]:
        """Return the arguments of `mark_within` that name the queries, the rows and the radius."""
        first = self.batch.first
        norm = screened_norm(EUCLIDEAN, self.pairs.radius, self.table.width)
        return self.batch.points, first, first + self.shape[0], self.table, first_row, norm

    def _zero_pairs(self) -> Array | None:
        """Return a mask of the pairs with a row of zeros, whose cosine distance is 1, or None."""
        queries, table = self.pairs.queries, self.pairs.table
        if not len(queries.zero_rows) and not len(table.zero_rows):
            return None
        rows = np.arange(self.rows.start, self.rows.stop)
        mask = np.isin(self.queries, queries.zero_rows)[:, None] | np.isin(rows, table.zero_rows)
        if queries is table:  # even a row of zeros is at 0 from itself
            mask &= self.queries[:, None] != rows
        return np.asarray(mask)


class ScreenedTile(DirectTile):
    """A tile whose float32 scores settle most pairs."""

    def __init__(
        self, pairs: "ScreenedDistances", batch: Batch, panels: QueryPanels, rows: slice
    ) -> None:
        super().__init__(pairs, batch, rows)
        self.screen, self.panels, self.max_uncertain = pairs.screen, panels, pairs.max_uncertain

    def _lanes_within(self) -> Array:
        screen, lanes, limits = self.screen, self._empty_lanes(), self._limits()
        scores = screen.scores(self.panels, self.rows, empty_minima(self.shape[0], 1))
        slacks = screen.table.sq_norms[self.rows] * screen.error_bound
        pairs, m = self._kernel_pairs(self.rows.start), self.shape[0]
        for call in spans(len(lanes), CALL_VALUES // (m * self.table.width) + 1):
            checkpoint()
            self.batch.n_uncertain += kernels.neighbors.brute_euclidean.mark_within(
                *pairs, scores, slacks, limits, call.start, call.stop, lanes
            )
            if self.batch.n_uncertain > self.max_uncertain * m * self.pairs.shape[1]:
                raise ScreenTooCoarseError
        return lanes

    def _limits(self) -> Array:
        """Return the scores up to which a row is surely inside, and above which surely outside."""
        radius, sq_norms = self.pairs.radius * self.screen.scale, self.panels.sq_norms
        square, slack = radius * radius, self.screen.error_bound * sq_norms
        with np.errstate(over="ignore"):
            inner = square * (1 - RADIUS_ROUNDING) - sq_norms - slack - TINY
            outer = square * (1 + RADIUS_ROUNDING) - sq_norms + slack + TINY
            return np.array([inner, outer], np.float32)


class DirectDistances(_EuclideanDistances[DirectTile]):
    """Distances that are all measured in float64, in batches of at most `max_queries`."""

    def __init__(
        self,
        queries: MetricPoints,
        table: MetricPoints,
        metric: Metric,
        distance: float = math.inf,
        *,
        max_queries: int | None = None,
    ) -> None:
        super().__init__(queries, table, metric, distance)
        (m, n), d = self.shape, table.points.width
        capacity = max(min(m, CACHED_VALUES // d, max_queries or m), 1)
        threads = thread_count() if m * n * (d + PAIR_COST) > SHARED_VALUES else 1
        self.batch_size = min(-(-m // threads), capacity)
        self.run_length = CALL_VALUES // (capacity * (d + PAIR_COST)) + 1

    def prepare(self, queries: Array) -> Callable[[slice], DirectTile]:
        return partial(DirectTile, self, self._batch(queries))


class ScreenedDistances(_EuclideanDistances[ScreenedTile]):
    """Distances that a float32 copy of the table screens, in batches of whole panels.

    A batch has about `max_queries` at most, unless so few would not repay a task. A tile raises
    `ScreenTooCoarseError` once the radius has left the fraction `max_uncertain` of its batch's
    pairs uncertain, as in tight clusters that lie far apart.
    """

    alignment = STRIP

    def __init__(
        self,
        queries: MetricPoints,
        table: MetricPoints,
        metric: Metric,
        distance: float = math.inf,
        *,
        max_queries: int | None = None,
        max_uncertain: float = 1,
    ) -> None:
        super().__init__(queries, table, metric, distance)
        m, n = self.shape
        self.screen, self.max_uncertain = ProductScreen(table.points), max_uncertain
        d = self.screen.table.offsets.shape[1]  # with its padding
        capacity = min(max(TILE_SCORES // n, MIN_QUERIES), PANEL_VALUES // d) // LEAF

        def panels(threads: int) -> int:
            preferred = max(
                min(m if max_queries is None else max_queries, -(-m // threads)),
                TASK_WORK // (n * (d + SCORE_WORK)),
            )
            return max(min(-(-min(preferred, m) // LEAF), capacity), 1)

        self.batch_size = panels(thread_count()) * LEAF
        self.run_length = round_up_to_strip(TILE_SCORES // (panels(1) * LEAF) + 1)

    def prepare(self, queries: Array) -> Callable[[slice], ScreenedTile]:
        batch = self._batch(queries)
        panels = self.screen.batch(batch.points, slice(batch.first, batch.first + len(queries)))
        return partial(ScreenedTile, self, batch, panels)
