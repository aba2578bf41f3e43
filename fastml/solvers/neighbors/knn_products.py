"""Find the k nearest rows in Euclidean space, screened by float32 matrix multiplication.

For the squared distance D, a score is within error_bound * (|a|^2 + |b|^2) of D - |a|^2, and |b|^2
<= 2 |a|^2 + 2 D. So the scores of any k rows give a query a limit that the score of none of its k
nearest can exceed. The rows within the limit are measured as a tree measures them, and the result
has the same bits.

To find k low scores cheaply, the rows are dealt into buckets, and the k lowest of the buckets'
minima are taken.
"""

import itertools
import math
from functools import partial

import numpy as np

from fastml._backend import kernels
from fastml._layouts.neighbors import ROW_BITS, Heaps
from fastml._runtime.pool import checkpoint
from fastml._typing import Array
from fastml.solvers.neighbors.brute_euclidean import (
    TINY,
    empty_minima,
    round_up_to_strip,
)
from fastml.solvers.neighbors.duplicates import surplus_copies
from fastml.solvers.neighbors.engine import reduce_tiles
from fastml.solvers.neighbors.euclidean_tiles import CALL_VALUES, ScreenedDistances, ScreenedTile
from fastml.solvers.neighbors.kdtree import rows_except
from fastml.solvers.neighbors.knn import HEAP_VALUES, Emit, empty_heaps, sorted_lowest
from fastml.solvers.neighbors.metrics import EUCLIDEAN
from fastml.solvers.neighbors.points import MetricPoints

SPARE_BUCKETS = 8  # buckets for each neighbour, so that two of the nearest seldom share one
MIN_BUCKETS = 50  # more would take longer to rank than they save in measuring rows
SPARE_SLOTS = 32  # a list has these slots beyond 2 k, since one that fills up has to be sorted


def by_products(queries: MetricPoints, table: MetricPoints, k: int, emit: Emit) -> None:
    """Find the k nearest points in Euclidean space."""
    pairs = ScreenedDistances(
        queries, table, EUCLIDEAN, max_queries=HEAP_VALUES // (k + SPARE_SLOTS) + 1
    )
    m, n = pairs.shape
    rows = rows_except(n, surplus_copies(table.points, k))
    if len(rows) < n:
        pairs.screen.keep_only(rows)
        pairs.shape = m, len(rows)
    buckets = min(_prime_from(max(SPARE_BUCKETS * k, MIN_BUCKETS)), len(rows))
    pairs.run_length = max(pairs.run_length, round_up_to_strip(4 * buckets))
    reduce_tiles(pairs, partial(_ScreenedKNearest, rows, buckets, k, emit))


class _ScreenedKNearest:
    """The reduction that lists the rows within each query's limit. The screen holds only `rows`."""

    def __init__(self, rows: Array, buckets: int, k: int, emit: Emit, queries: Array) -> None:
        self.rows, self.k, self.emit, self.queries = rows, k, emit, queries
        self.minima = empty_minima(len(queries), buckets)
        self.lists = empty_heaps(len(queries), 2 * k + SPARE_SLOTS)
        self.counts = np.zeros(len(queries), np.int64)

    def update(self, tile: ScreenedTile) -> None:
        screen, counts, lists = tile.screen, self.counts, self.lists
        scores = screen.scores(tile.panels, tile.rows, self.minima)
        minima = self.minima[..., : len(counts)]
        limits = _limits(minima, tile.panels.sq_norms, self.k, screen.error_bound)
        pairs = tile.batch.points, tile.batch.first, tile.table, self.rows[tile.rows]
        position, budget = 0, CALL_VALUES // tile.table.width + 1
        while position < tile.shape[1]:
            checkpoint()
            position = kernels.neighbors.brute_euclidean.list_near(
                *pairs, scores, limits, position, budget, counts, lists
            )
            if counts.max() == lists.rows.shape[1]:
                _shorten(lists, counts, self.k)

    def result(self) -> None:
        listed = Heaps(*(part[:, : self.counts.max()] for part in self.lists))
        self.emit(self.queries, sorted_lowest(listed, self.k))


def _limits(minima: Array, sq_norms: Array, k: int, error_bound: float) -> Array:
    """Return the highest score that one of each query's k nearest can have.

    It is NaN, which rules out no row, for a query whose squares could overflow.
    """
    ranked, kth = minima.transpose(0, 2, 1).copy(), np.zeros(sq_norms.shape)
    ranked.partition(k - 1)
    kth[:, : ranked.shape[1]] = ranked[..., k - 1]  # a lone panel may have lanes left over
    slack, growth = 3 * error_bound * sq_norms + TINY, 4 * error_bound / (1 - 2 * error_bound)
    return np.asarray(kth + 2 * slack + growth * (kth + sq_norms + slack), np.float32)


def _shorten(lists: Heaps, counts: Array, k: int) -> None:
    """Cut each list down to its k nearest rows."""
    lists.distances[:, :k], lists.rows[:, :k] = sorted_lowest(lists, k)
    lists.distances[:, k:], lists.rows[:, k:] = np.inf, ROW_BITS
    np.minimum(counts, k, out=counts)


def _prime_from(start: int) -> int:
    """Return the first prime from `start` on.

    With a prime number of buckets, rows that recur with a period still spread over them all.
    """
    numbers = itertools.count(start)
    return next(n for n in numbers if all(n % i for i in range(2, math.isqrt(n) + 1)))
