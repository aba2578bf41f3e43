"""The k nearest rows, by tree or by scan. Lists are handed over in batches, from any thread."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.neighbors import LEAF, ROW_BITS, Heaps, Search
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors_index import TreeIndex
from fastml.solvers.neighbors_scan import Scan
from fastml.solvers.neighbors_tree import all_lanes, complete, power_cost, power_of_two

Keep: TypeAlias = Callable[[Array, Heaps], None]  # takes queries, by number, and their sorted lists

HEAP_VALUES = 1 << 17  # neighbours that one task keeps
CALL_VALUES = 1 << 23  # that one call reads to seed heaps
HEAP_COST = 32  # of letting a row into a heap, in values read


def by_tree(index: TreeIndex, rows: Array, k: int, keep: Keep, first: int) -> None:
    """Search for some rows, which are numbered from `first`."""
    queries, kernels = index.queries(rows), index.kernels("neighbors_nearest", rows)
    if blank := len(queries.blank):
        keep(queries.blank + first, _at_right_angles(blank, np.arange(k)))
    if queries.tree is None:
        return
    listed = min(k, len(index.tree.order))
    wanted, offered = all_lanes(queries.tree), index.first_copies(listed)
    span = power_of_two(-(-listed // LEAF))  # leaves that fill a heap
    seeding_cost = span * LEAF * (power_cost(index.metric) * rows.shape[1] + HEAP_COST)

    def find(start: Callable[[], Search]) -> None:
        search = start()
        cursor = search.cursor[0]
        numbers = search.queries.order[cursor["start"] * LEAF : cursor["stop"] * LEAF]
        heaps, seeds = _vacant(len(numbers), listed), np.empty((len(numbers), 2), np.int64)
        calls = spans(len(numbers), max(CALL_VALUES // seeding_cost, 1))
        for call in calls:
            checkpoint()
            kernels.seed_heaps(search, call.start, call.stop, span, seeds, heaps)
        complete(search, kernels.find_nearest, wanted, offered, span, seeds, heaps)
        for call in calls:
            checkpoint()
            kernels.sort_heaps(call.start, call.stop, heaps)
        lists = Heaps(index.metric.distances(heaps.distances), heaps.rows)
        if len(index.blank):
            lists = _merged(lists, _at_right_angles(len(numbers), index.blank[:k]), k)
        keep(numbers + first, lists)

    run_tasks(find, index.searches(queries.tree, 0, HEAP_VALUES // k))


def by_scan(scan: Scan, m: int, n: int, k: int, keep: Keep) -> None:
    """Search for the m queries of a scan of n rows."""
    kernels = kernels_for("neighbors_nearest", max(m, n))

    def find(numbers: Array) -> None:
        heaps = _vacant(len(numbers), k)
        distances = np.ascontiguousarray(scan.distances(scan.scores(numbers)), np.float64)
        kernels.offer_all(distances, heaps)
        kernels.sort_heaps(0, len(numbers), heaps)
        keep(numbers, heaps)

    run_tasks(find, scan.batches(np.arange(m)))


def _vacant(m: int, k: int) -> Heaps:
    return Heaps(np.full((m, k), np.inf), np.full((m, k), ROW_BITS, np.int64))


def _at_right_angles(m: int, rows: Array) -> Heaps:
    """The same rows for m queries, at the cosine distance of a row of zeros."""
    return Heaps(np.ones((m, len(rows))), np.tile(rows, (m, 1)))


def _merged(ours: Heaps, theirs: Heaps, k: int) -> Heaps:
    distances, rows = map(np.hstack, zip(ours, theirs, strict=True))
    ranked = np.lexsort((rows, distances))[:, :k]
    return Heaps(np.take_along_axis(distances, ranked, 1), np.take_along_axis(rows, ranked, 1))
