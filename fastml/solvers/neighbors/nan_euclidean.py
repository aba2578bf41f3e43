"""The engine's tiles for rows with gaps, by the distance of Dixon (1979).

If two rows of d columns both have values in s of them, their distance is the Euclidean one over
those columns, times sqrt(d / s). It is NaN if s is zero. It breaks the triangle inequality, so no
tree applies, and every pair is measured by float64 differences.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.neighbors import LEAF, ROW_BITS, Heaps
from fastml._linalg.panels import packed_panels
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.neighbors.engine import DistanceTile, PairwiseDistances
from fastml.solvers.neighbors.metrics import BLOCK_VALUES

# A table is scaled so that its largest value is about 2^256. Then the square of a difference
# underflows only below 1e-230 of that value, and queries may be 1e70 times as large.
SCALED_EXPONENT, MIN_EXPONENT, MAX_SCALED = 256, -700, 2.0**490
MAX_QUERIES = 128  # in a batch
TILE_WORK = 1 << 26  # differences in a full tile, which take about 10 ms
MIN_BATCH_WORK = 1 << 22  # fewer differences would not repay a task
PAIR_WORK = 16  # what a pair costs besides its columns
TILE_ROWS = 1 << 13  # so that the distances of a tile take a few MB
BATCHES_PER_THREAD = 4
SAMPLE_STEP = 32  # one row in this many gives the first bounds on the nearest distances
MIN_RADIUS = 2.0**-400  # in the table's unit; its square does not underflow


class Panels(NamedTuple):
    """A table in panels of LEAF rows. The last panel is filled up with NaN."""

    values: Array  # (panels, d, LEAF): the rows in float64, transposed and divided by `unit`
    counts: Array  # (panels, LEAF): how many values each row has
    unit: float  # a power of two
    n_rows: int
    sample: tuple[Array, Array]  # the values and counts of every SAMPLE_STEP-th row


class GappedQueries(NamedTuple):
    """A batch of queries, as the kernels read it."""

    values: Array  # (queries, d), divided by the table's unit
    columns: Array  # (queries, d): the columns in which a query has values, and then the others
    n_observed: Array  # (queries,): how many values it has


def as_panels(table: Array) -> Panels:
    """Copy a dense table, which may hold NaN but not infinity, into panels."""
    n, d = table.shape
    _checks.check_memory("A copy of X in float64", 8 * n * (d + 1))
    largest = max(run_tasks(lambda rows: _largest(table[rows]), spans(n, BLOCK_VALUES // d + 1)))
    unit = math.ldexp(1, max(math.frexp(largest)[1], MIN_EXPONENT) - SCALED_EXPONENT)
    return Panels(*_packed(table, unit), unit, n, _packed(table[::SAMPLE_STEP], unit))


def _packed(table: Array, unit: float) -> tuple[Array, Array]:
    """Return the `values` and the `counts` of a table's panels."""
    d, n_panels = table.shape[1], -(-len(table) // LEAF)
    counts = aligned_empty(n_panels, LEAF)

    def scaled(part: slice) -> Array:
        rows, padded = table[part], np.full((part.stop - part.start, d), np.nan)
        padded[: len(rows)] = rows
        counts.ravel()[part] = d - np.isnan(padded).sum(axis=1)
        return np.divide(padded, unit, out=padded)

    return packed_panels((n_panels, d, LEAF), scaled), counts


class NanEuclideanTile(DistanceTile):
    """A tile of rows with gaps. Its distances are measured only when they are asked for."""

    def __init__(
        self, table: Panels, radius: float, batch: GappedQueries, queries: Array, rows: slice
    ) -> None:
        super().__init__(queries, rows)
        run = slice(rows.start // LEAF, -(-rows.stop // LEAF))
        self._operands = table.values[run], table.counts[run], table.unit, *batch
        self._table, self._batch, self._radius = table, batch, radius
        self._measured: Array | None = None

    def distances(self, entries: Array | None = None) -> Array:
        if self._measured is None:
            padded = np.empty((len(self.queries), self._operands[1].size))
            kernels.neighbors.nan_euclidean.measure_panels(*self._operands, padded)
            self._measured = np.ascontiguousarray(padded[:, : self.shape[1]])
        return self._measured if entries is None else self._measured.take(entries)

    def within(self) -> Array:
        return self.distances() <= self._radius

    def push_nearest(self, starts: Array, needed: Array, heaps: Heaps) -> None:
        """Push the rows at a finite distance onto the heaps, without storing the distances.

        Query i has the heaps from `starts[i]` to `starts[i + 1]`. Unless `needed` is empty, each
        heap takes only the rows that have a value in its column of `needed`. The heaps must begin
        empty, and get all tiles of the batch in order.
        """
        table, k = self._table, heaps.rows.shape[1]
        if self.rows.start == 0:
            # In a sorted table, each row would be the nearest so far. So the heaps begin with
            # vacant slots at a distance from the sample, within which k rows are likely to lie.
            sampled = Heaps(*(part[:, : _sample_rank(k)].copy() for part in heaps))
            self._push_all(*table.sample, self._batch, starts, needed, sampled)
            bounds = np.nextafter(sampled.distances[:, :1], np.inf)
            heaps.distances[:] = np.maximum(bounds, MIN_RADIUS * table.unit)
        push_panels = kernels.neighbors.nan_euclidean.push_panels
        push_panels(*self._operands, self.rows.start, starts, needed, heaps)
        if self.rows.stop == table.n_rows:
            self._refill(starts, needed, heaps)

    def _refill(self, starts: Array, needed: Array, heaps: Heaps) -> None:
        """Search again, with no bound, for the heaps whose bound held too few rows."""
        short = np.flatnonzero((heaps.rows[:, 0] == ROW_BITS) & (heaps.distances[:, 0] < np.inf))
        if not len(short):
            return
        owners, firsts = np.unique(starts.searchsorted(short, "right") - 1, return_index=True)
        batch, table = GappedQueries(*(part[owners] for part in self._batch)), self._table
        starts, needed = np.append(firsts, len(short)), needed[short] if len(needed) else needed
        heaps.distances[short], heaps.rows[short] = np.inf, ROW_BITS
        fresh = Heaps(*(part[short] for part in heaps))
        self._push_all(table.values, table.counts, batch, starts, needed, fresh)
        heaps.distances[short], heaps.rows[short] = fresh

    def _push_all(
        self,
        values: Array,
        counts: Array,
        batch: GappedQueries,
        starts: Array,
        needed: Array,
        heaps: Heaps,
    ) -> None:
        """Push all rows of some panels, a tile at a time."""
        push_panels = kernels.neighbors.nan_euclidean.push_panels
        for run in spans(len(counts), _run_length(values.shape[1]) // LEAF):
            checkpoint()
            panels = values[run], counts[run], self._table.unit
            push_panels(*panels, *batch, run.start * LEAF, starts, needed, heaps)


class NanEuclideanDistances(PairwiseDistances[NanEuclideanTile]):
    """The distances from dense queries to a table, both of which may have gaps."""

    alignment = LEAF

    def __init__(
        self,
        queries: Array,
        table: Panels,
        radius: float = math.inf,
        max_queries: int = MAX_QUERIES,
    ) -> None:
        self._queries, self._table, self._radius = queries, table, radius
        self.shape = m, n = len(queries), table.n_rows
        pair_work = queries.shape[1] + PAIR_WORK
        share = max(m // (BATCHES_PER_THREAD * thread_count()), MIN_BATCH_WORK // (n * pair_work))
        self.batch_size = min(share + 1, max_queries, MAX_QUERIES)
        self.run_length = _run_length(queries.shape[1])

    def prepare(self, queries: Array) -> Callable[[slice], NanEuclideanTile]:
        rows = self._queries[queries].astype(np.float64, order="C", copy=False)
        if _largest(rows) / MAX_SCALED > self._table.unit:
            raise ValueError("X is too large: it has values over 1e70 times those of the fit.")
        gaps = np.isnan(rows)
        batch = GappedQueries(rows / self._table.unit, gaps.argsort(kind="stable"), (~gaps).sum(1))
        return partial(NanEuclideanTile, self._table, self._radius, batch, queries)


def _run_length(d: int) -> int:
    """Return the rows of a tile, which fill whole panels."""
    return (min(TILE_WORK // (MAX_QUERIES * (d + PAIR_WORK)), TILE_ROWS) // LEAF + 1) * LEAF


def _sample_rank(k: int) -> int:
    """Return a count that the sampled ones among the k nearest rows seldom reach."""
    expected = k / SAMPLE_STEP
    return min(math.ceil(expected + 3 * math.sqrt(expected) + 2), k)


def _largest(rows: Array) -> float:
    return float(np.fmax.reduce(abs(rows), axis=None, initial=0))
