"""Find the k nearest rows: by a tree, or by a reduction of the engine's tiles.

Each route passes its results to the callback `emit`, a batch of queries at a time and from any
thread.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.neighbors import (
    LEAF,
    ROW_BITS,
    ROW_SHIFT,
    SHORT_HEAP,
    Heaps,
    Search,
    all_lanes,
)
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.neighbors.engine import DistanceTile, PairwiseDistances, reduce_tiles
from fastml.solvers.neighbors.euclidean_tiles import DirectDistances, DirectTile
from fastml.solvers.neighbors.kdtree import power_cost, power_of_two, run_to_end
from fastml.solvers.neighbors.kdtree_index import TreeIndex
from fastml.solvers.neighbors.metrics import EUCLIDEAN
from fastml.solvers.neighbors.nan_euclidean import NanEuclideanDistances, NanEuclideanTile, Panels
from fastml.solvers.neighbors.points import MetricPoints

Emit: TypeAlias = Callable[[Array, Heaps], None]  # takes query numbers and their sorted lists

HEAP_VALUES = 1 << 17  # neighbours that one task keeps
CALL_VALUES = 1 << 23  # the values that one call reads to seed heaps
SCAN_VALUES = 1 << 21  # a single query does not give a thread fewer values of the table
HEAP_COST = 32  # the cost of pushing a row onto a heap, in values read

knn = kernels.neighbors.knn


def by_tree(index: TreeIndex, rows: Array, k: int, emit: Emit) -> None:
    """Find the k nearest to some rows, by a dual-tree search."""
    queries = index.queries(rows)
    emit_zero_rows(queries.zero_rows, k, emit)
    if queries.tree is None:
        return
    listed = min(k, len(index.tree.order))
    tree = index.without_surplus_copies(listed)
    active, candidates = all_lanes(queries.tree), all_lanes(tree)
    span = power_of_two(-(-listed // LEAF))  # leaves that fill a heap
    seeding_cost = span * LEAF * (power_cost(index.metric) * rows.shape[1] + HEAP_COST)

    def find(start: Callable[[], Search]) -> None:
        search = start()
        cursor = search.cursor[0]
        numbers = search.queries.order[cursor["start"] * LEAF : cursor["stop"] * LEAF]
        heaps, seeds = empty_heaps(len(numbers), listed), np.empty((len(numbers), 2), np.int64)
        for call in spans(len(numbers), max(CALL_VALUES // seeding_cost, 1)):
            checkpoint()
            knn.seed_heaps(search, call.start, call.stop, span, seeds, heaps)
        run_to_end(search, knn.find_nearest, active, candidates, span, seeds, heaps)
        distances, found = _ascending(heaps)
        lists = Heaps(index.metric.distances(distances), found)
        if len(index.zero_rows):
            lists = _merged([lists, _at_cosine_distance_one(len(numbers), index.zero_rows[:k])], k)
        emit(numbers, lists)

    run_tasks(find, index.searches(tree, queries.tree, 0, HEAP_VALUES // k))


class KNearest:
    """The reduction that keeps a heap of the k nearest rows for each query of a batch."""

    def __init__(self, k: int, emit: Emit, queries: Array) -> None:
        self.k, self.emit, self.queries = k, emit, queries
        self.heaps = empty_heaps(len(queries), k)

    def update(self, tile: DistanceTile) -> None:
        knn.push_distances(tile.distances(), tile.rows.start, self.heaps)

    def result(self) -> None:
        self.emit(self.queries, _ascending(self.heaps))


class _DirectKNearest(KNearest):
    """The same for direct tiles. It pushes each Euclidean distance as soon as it is measured."""

    def update(self, tile: DistanceTile) -> None:
        assert isinstance(tile, DirectTile)
        push = partial(knn.push_rows, tile.batch.points, tile.batch.first, tile.table)
        top, n = tile.rows.start, tile.shape[1]
        share = max(-(-n // thread_count()), SCAN_VALUES // tile.table.width)
        if tile.pairs.shape[0] > 1 or n <= share:
            push(top, top + n, self.heaps)
            return

        def nearest_of(rows: slice) -> Heaps:  # a single query is one task, so threads share rows
            heaps = empty_heaps(1, self.k)
            push(top + rows.start, top + rows.stop, heaps)
            return heaps

        merged = _merged([self.heaps, *run_tasks(nearest_of, spans(n, share))], self.k)
        self.heaps = Heaps(*(part[:, ::-1].copy() for part in merged))  # descending, it is a heap


class _NanEuclideanKNearest(KNearest):
    """The same for rows with gaps. Rows that share no column with a query are infinitely far."""

    def update(self, tile: DistanceTile) -> None:
        assert isinstance(tile, NanEuclideanTile)
        tile.push_nearest(np.arange(len(self.queries) + 1), np.empty(0, np.intp), self.heaps)

    def result(self) -> None:
        distances, rows = _ascending(self.heaps)
        if (is_vacant := rows == ROW_BITS).any():  # give those slots the first unlisted rows
            is_listed = np.zeros((len(rows), self.k + 1), bool)
            np.put_along_axis(is_listed, np.minimum(rows, self.k), True, 1)
            unlisted = is_listed.argsort(kind="stable")
            rows[is_vacant] = unlisted[:, :-1][is_vacant[:, ::-1]]
        self.emit(self.queries, Heaps(distances, rows))


def by_scan(scan: PairwiseDistances[DistanceTile], k: int, emit: Emit) -> None:
    """Find the k nearest rows from all the distances of each tile."""
    reduce_tiles(scan, partial(KNearest, k, emit))


def by_pairs(queries: MetricPoints, table: MetricPoints, k: int, emit: Emit) -> None:
    """Find the k nearest points by measuring every Euclidean distance."""
    pairs = DirectDistances(queries, table, EUCLIDEAN, max_queries=HEAP_VALUES // k + 1)
    reduce_tiles(pairs, partial(_DirectKNearest, k, emit))


def by_panels(queries: Array, table: Panels, k: int, emit: Emit) -> None:
    """Find the k nearest rows by the Euclidean distance over the columns that a pair shares."""
    pairs = NanEuclideanDistances(queries, table, max_queries=HEAP_VALUES // k + 1)
    reduce_tiles(pairs, partial(_NanEuclideanKNearest, k, emit))


def neighbor_weights(weighting: str | Callable[[Array], Array] | None, distances: Array) -> Array:
    """Return the weights of neighbours at these distances, which ascend along each line.

    "distance" gives their inverses, or counts only the rows at no distance if there are any.
    """
    if callable(weighting):
        return _checks.array("The result of weights", weighting(distances), distances.shape)
    if weighting != "distance":
        return np.ones(distances.shape)
    with np.errstate(divide="ignore", over="ignore"):
        # In units of about the least distance, so that no sum overflows.
        weights: Array = 1 / np.ldexp(distances, -np.frexp(distances[:, :1])[1])
    has_exact_match = distances[:, 0] == 0
    weights[has_exact_match] = distances[has_exact_match] == 0
    return weights


def emit_zero_rows(numbers: Array, k: int, emit: Emit) -> None:
    """Emit the first k rows for queries of zeros, whose cosine distance to every row is 1."""
    if len(numbers):
        emit(numbers, _at_cosine_distance_one(len(numbers), np.arange(k)))


def empty_heaps(m: int, k: int) -> Heaps:
    """Return m heaps of k vacant slots."""
    return Heaps(np.full((m, k), np.inf), np.full((m, k), ROW_BITS, np.int64))


def sorted_lowest(lists: Heaps, k: int) -> Heaps:
    """Return the first k of each list, in order of distance and then of row number.

    Two unstable sorts are faster than one stable sort.
    """
    order = lists.distances.argsort()
    order += np.arange(0, order.size, order.shape[1])[:, None]
    distances, rows = lists.distances.take(order), lists.rows.take(order)
    steps = distances[:, 1:] != distances[:, :-1]
    if not steps.all():
        rows[:, 1:] |= steps.cumsum(axis=1) << ROW_SHIFT
        rows.sort()
        rows &= ROW_BITS
    return Heaps(distances[:, :k], rows[:, :k])


def _ascending(heaps: Heaps) -> Heaps:
    """Turn heaps into lists in ascending order."""
    if (k := heaps.rows.shape[1]) > SHORT_HEAP:
        return sorted_lowest(heaps, k)
    return Heaps(heaps.distances[:, ::-1], heaps.rows[:, ::-1])


def _at_cosine_distance_one(m: int, rows: Array) -> Heaps:
    """Return m lists of the same rows, each at a distance of 1."""
    return Heaps(np.ones((m, len(rows))), np.tile(rows, (m, 1)))


def _merged(parts: list[Heaps], k: int) -> Heaps:
    return sorted_lowest(Heaps(*map(np.hstack, zip(*parts, strict=True))), k)
