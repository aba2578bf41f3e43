"""The k nearest rows, by tree, pair by pair or by scan. Any thread may hand over some lists."""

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
from fastml.solvers.neighbors.kdtree import all_lanes, complete, power_cost, power_of_two
from fastml.solvers.neighbors.kdtree_index import TreeIndex
from fastml.solvers.neighbors.points import count_of

Keep: TypeAlias = Callable[[Array, Heaps], None]  # takes queries, by number, and their sorted lists

HEAP_VALUES = 1 << 17  # neighbours that one task keeps
CALL_VALUES = 1 << 23  # that one call reads to seed heaps
HEAP_COST = 32  # of letting a row into a heap, in values read
PAIR_COST = 64  # of measuring two rows, beyond the values read
PAIR_CALL_VALUES = 1 << 25  # that one call reads to measure pairs
CACHED_VALUES = 1 << 15  # of the queries that meet each row in turn
SHARED_VALUES = 1 << 22  # less work does not repay a second thread


def by_tree(index: TreeIndex, rows: Array, k: int, keep: Keep, first: int) -> None:
    """Search for some rows, which are numbered from `first`."""
    queries, kernels = index.queries(rows), index.kernels("neighbors.knn", rows)
    keep_blanks(queries.blank + first, k, keep)
    if queries.tree is None:
        return
    with minor_step():
        seed_heaps = index.kernels("neighbors.knn", rows).seed_heaps
    listed = min(k, len(index.tree.order))
    wanted, offered = all_lanes(queries.tree), index.first_copies(listed)
    span = power_of_two(-(-listed // LEAF))  # leaves that fill a heap
    seeding_cost = span * LEAF * (power_cost(index.metric) * rows.shape[1] + HEAP_COST)

    def find(start: Callable[[], Search]) -> None:
        search = start()
        cursor = search.cursor[0]
        numbers = search.queries.order[cursor["start"] * LEAF : cursor["stop"] * LEAF]
        heaps, seeds = vacant(len(numbers), listed), np.empty((len(numbers), 2), np.int64)
        for call in spans(len(numbers), max(CALL_VALUES // seeding_cost, 1)):
            checkpoint()
            seed_heaps(search, call.start, call.stop, span, seeds, heaps)
        complete(search, kernels.find_nearest, wanted, offered, span, seeds, heaps)
        distances, found = _ascending(heaps)
        lists = Heaps(index.metric.distances(distances), found)
        if len(index.blank):
            lists = _merged(lists, _at_right_angles(len(numbers), index.blank[:k]), k)
        keep(numbers + first, lists)

    run_tasks(find, index.searches(queries.tree, 0, HEAP_VALUES // k))


def pairs_cost(m: int, n: int, d: int, k: int) -> int:
    """Of m queries, in values read."""
    return m * (n * (d + PAIR_COST) + k * k.bit_length() * 2 * HEAP_COST)


def by_pairs(points: Points, queries: Points, k: int, keep: Keep, first: int) -> None:
    """`by_tree` without a tree, for the Euclidean distance. The bits are the same."""
    d, cost = points.width, points.width + PAIR_COST
    m, n = count_of(queries), count_of(points)
    kernels = kernels_for("neighbors.knn", max(m, n) * d)

    def find(some: slice) -> None:
        numbers = np.arange(some.start, some.stop)
        heaps = vacant(len(numbers), k)
        for rows in spans(n, PAIR_CALL_VALUES // (len(numbers) * cost) + 1):
            checkpoint()
            kernels.offer_rows(queries, some.start, points, rows.start, rows.stop, heaps)
        keep(numbers + first, _ascending(heaps))

    share = -(-m // thread_count()) if m * n * cost > SHARED_VALUES else m
    run_tasks(find, spans(m, max(min(share, CACHED_VALUES // d, HEAP_VALUES // k), 1)))


def by_scan(scan: Scan, m: int, n: int, k: int, keep: Keep) -> None:
    """Search for the m queries of a scan of n rows."""
    kernels = kernels_for("neighbors.knn", max(m, n))

    def find(numbers: Array) -> None:
        heaps = vacant(len(numbers), k)
        distances = np.ascontiguousarray(scan.distances(scan.scores(numbers)), np.float64)
        kernels.offer_all(distances, heaps)
        keep(numbers, _ascending(heaps))

    run_tasks(find, scan.batches(np.arange(m)))


def keep_blanks(numbers: Array, k: int, keep: Keep) -> None:
    """Under the cosine, a query of zeros is equally far from all rows."""
    if len(numbers):
        keep(numbers, _at_right_angles(len(numbers), np.arange(k)))


def vacant(m: int, k: int) -> Heaps:
    return Heaps(np.full((m, k), np.inf), np.full((m, k), ROW_BITS, np.int64))


def lowest(lists: Heaps, k: int) -> Heaps:
    """The first k of each line, by distance and then by row. Two quick sorts beat a stable one."""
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
    if (k := heaps.rows.shape[1]) > SHORT_HEAP:
        return lowest(heaps, k)
    return Heaps(heaps.distances[:, ::-1], heaps.rows[:, ::-1])


def _at_right_angles(m: int, rows: Array) -> Heaps:
    """The same rows for m queries, at the cosine distance of a row of zeros."""
    return Heaps(np.ones((m, len(rows))), np.tile(rows, (m, 1)))


def _merged(ours: Heaps, theirs: Heaps, k: int) -> Heaps:
    return lowest(Heaps(*map(np.hstack, zip(ours, theirs, strict=True))), k)
