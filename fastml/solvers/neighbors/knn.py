"""Find the k nearest rows by a tree, pair by pair, or by a scan.

Each route passes its results to the callback `emit`, a batch of queries at a time and from any
thread.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml._backend import kernels_for, minor_step
from fastml._layouts.neighbors import (
    LEAF,
    ROW_BITS,
    ROW_SHIFT,
    SHORT_HEAP,
    Heaps,
    Points,
    Search,
)
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import Scan
from fastml.solvers.neighbors.kdtree import all_lanes, power_cost, power_of_two, run_to_end
from fastml.solvers.neighbors.kdtree_index import TreeIndex
from fastml.solvers.neighbors.points import n_points

Emit: TypeAlias = Callable[[Array, Heaps], None]  # takes query numbers and their sorted lists

HEAP_VALUES = 1 << 17  # neighbours that one task keeps
CALL_VALUES = 1 << 23  # the values that one call reads to seed heaps
HEAP_COST = 32  # the cost of pushing a row onto a heap, in values read
PAIR_COST = 64  # the fixed cost of measuring two rows, in values read
PAIR_CALL_VALUES = 1 << 25  # the values that one call reads to measure pairs
CACHED_VALUES = 1 << 15  # a task's queries hold at most these values, to stay in the cache
SHARED_VALUES = 1 << 22  # less work does not repay a second thread


def by_tree(index: TreeIndex, rows: Array, k: int, emit: Emit, first: int) -> None:
    """Find the k nearest to some rows, numbered from `first`, by a dual-tree search."""
    queries, kernels = index.queries(rows), index.kernels("neighbors.knn", rows)
    emit_zero_rows(queries.zero_rows + first, k, emit)
    if queries.tree is None:
        return
    with minor_step():
        seed_heaps = index.kernels("neighbors.knn", rows).seed_heaps
    listed = min(k, len(index.tree.order))
    active, candidates = all_lanes(queries.tree), index.without_surplus_copies(listed)
    span = power_of_two(-(-listed // LEAF))  # leaves that fill a heap
    seeding_cost = span * LEAF * (power_cost(index.metric) * rows.shape[1] + HEAP_COST)

    def find(start: Callable[[], Search]) -> None:
        search = start()
        cursor = search.cursor[0]
        numbers = search.queries.order[cursor["start"] * LEAF : cursor["stop"] * LEAF]
        heaps, seeds = empty_heaps(len(numbers), listed), np.empty((len(numbers), 2), np.int64)
        for call in spans(len(numbers), max(CALL_VALUES // seeding_cost, 1)):
            checkpoint()
            seed_heaps(search, call.start, call.stop, span, seeds, heaps)
        run_to_end(search, kernels.find_nearest, active, candidates, span, seeds, heaps)
        distances, found = _ascending(heaps)
        lists = Heaps(index.metric.distances(distances), found)
        if len(index.zero_rows):
            lists = _merged(lists, _at_cosine_distance_one(len(numbers), index.zero_rows[:k]), k)
        emit(numbers + first, lists)

    run_tasks(find, index.searches(queries.tree, 0, HEAP_VALUES // k))


def pairs_cost(m: int, n: int, d: int, k: int) -> int:
    """Estimate the time that `by_pairs` takes for m queries, in units of one value read."""
    return m * (n * (d + PAIR_COST) + k * k.bit_length() * 2 * HEAP_COST)


def by_pairs(points: Points, queries: Points, k: int, emit: Emit, first: int) -> None:
    """Find the k nearest by measuring every Euclidean distance. The bits are those of a tree."""
    d, cost = points.width, points.width + PAIR_COST
    m, n = n_points(queries), n_points(points)
    kernels = kernels_for("neighbors.knn", max(m, n) * d)

    def find(some: slice) -> None:
        numbers = np.arange(some.start, some.stop)
        heaps = empty_heaps(len(numbers), k)
        for rows in spans(n, PAIR_CALL_VALUES // (len(numbers) * cost) + 1):
            checkpoint()
            kernels.push_rows(queries, some.start, points, rows.start, rows.stop, heaps)
        emit(numbers + first, _ascending(heaps))

    per_task = -(-m // thread_count()) if m * n * cost > SHARED_VALUES else m
    run_tasks(find, spans(m, max(min(per_task, CACHED_VALUES // d, HEAP_VALUES // k), 1)))


def by_scan(scan: Scan, m: int, n: int, k: int, emit: Emit) -> None:
    """Find the k nearest of a scan's n rows for each of its m queries."""
    kernels = kernels_for("neighbors.knn", max(m, n))

    def find(numbers: Array) -> None:
        heaps = empty_heaps(len(numbers), k)
        distances = np.ascontiguousarray(scan.distances(scan.scores(numbers)), np.float64)
        kernels.push_distances(distances, heaps)
        emit(numbers, _ascending(heaps))

    run_tasks(find, scan.batches(np.arange(m)))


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


def _merged(ours: Heaps, theirs: Heaps, k: int) -> Heaps:
    return sorted_lowest(Heaps(*map(np.hstack, zip(ours, theirs, strict=True))), k)
