"""All the rows within a radius, by tree, by products or by scan: as lists, or as sums.

The tree's test of a pair is DBSCAN's: it compares powers, and takes no root.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.neighbors import LEAF, ROW_BITS, ROW_SHIFT, Points, Tree
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.neighbors.brute_euclidean import Screen
from fastml.solvers.neighbors.brute_generic import Scan
from fastml.solvers.neighbors.kdtree import all_lanes, power_cost, run_search
from fastml.solvers.neighbors.kdtree_index import Queries, TreeIndex
from fastml.solvers.neighbors.metrics import Metric
from fastml.solvers.neighbors.points import coordinates, count_of, dense_points, pair_distances
from fastml.solvers.neighbors.radius_products import near_blocks

TASK_PAIRS = 1 << 16  # that one task sorts
TASK_VALUES = 1 << 22  # that one task reads to measure them
NO_VALUES, NO_PAIRS, NO_DISTANCES = np.empty((0, 0)), np.empty(0, np.int64), np.empty(0)


class Neighborhoods(NamedTuple):
    """The neighbours of query i are `rows[indptr[i]:indptr[i + 1]]`, as in a CSR matrix."""

    indptr: Array
    rows: Array
    distances: Array  # empty if they were not asked for

    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    def subset(self, chosen: Array) -> "Neighborhoods":
        """Keep the pairs of a mask."""
        kept = np.flatnonzero(chosen)
        distances = self.distances[kept] if len(self.distances) else self.distances
        return Neighborhoods(np.searchsorted(kept, self.indptr), self.rows[kept], distances)

    def without_selves(self) -> "Neighborhoods":
        return self.subset(self.rows != self.owners())

    def nearest_first(self) -> "Neighborhoods":
        """Sort each query's pairs by distance. Ties keep their order."""
        owners, ranked = self.owners(), np.empty(len(self.rows), np.intp)

        def rank(pairs: slice) -> None:
            ranked[pairs] = np.lexsort((self.distances[pairs], owners[pairs])) + pairs.start

        run_tasks(rank, _whole_lists(self.indptr, TASK_PAIRS))
        return Neighborhoods(self.indptr, self.rows[ranked], self.distances[ranked])


def joined(parts: list[Neighborhoods]) -> Neighborhoods:
    """The neighbours of several runs of queries, as one."""
    if len(parts) == 1:
        return parts[0]
    indptrs, rows, distances = zip(*parts, strict=True)
    counts = np.concatenate([np.diff(indptr) for indptr in indptrs])
    return Neighborhoods(_starts(counts), np.concatenate(rows), np.concatenate(distances))


def by_scan(scan: Scan, m: int, measured: bool) -> Neighborhoods:
    """The neighbours of the m queries of a scan."""
    size = 0

    def find(numbers: Array) -> Neighborhoods:
        nonlocal size
        scores = scan.scores(numbers)
        near = np.flatnonzero(scores <= np.float64(scan.limit))
        _check_affordable(size := size + len(near))
        indptr = np.searchsorted(near, np.arange(len(numbers) + 1) * scores.shape[1])
        found = scan.distances(scores.take(near)).astype(np.float64) if measured else NO_DISTANCES
        return Neighborhoods(indptr, near % scores.shape[1], found)

    return joined(run_tasks(find, scan.batches(np.arange(m))))


def by_tree(index: TreeIndex, rows: Array, radius: float, measured: bool) -> Neighborhoods:
    """Count the neighbours, and search again to list them: only the result is allocated."""
    queries, kernels = index.queries(rows), index.kernels("neighbors.radius", rows)
    counts, pairs = np.zeros(len(rows), np.int64), NO_PAIRS
    if queries.tree is not None:
        gather = _gatherer(index, rows, queries.tree, radius)
        gather(NO_VALUES, NO_VALUES, counts, NO_VALUES, NO_PAIRS)
        _check_affordable(size := counts.sum())
        pairs = np.zeros(size, np.int64)
        gather(NO_VALUES, NO_VALUES, _starts(counts), NO_VALUES, pairs)
    with_blanks = radius >= 1 and len(queries.blank) + len(index.blank)
    if with_blanks:
        pairs = np.sort(np.concatenate([pairs, _blank_pairs(index, queries, len(rows))]))
        counts = np.bincount(pairs >> ROW_SHIFT, minlength=len(rows))
    indptr, distances = _starts(counts), np.empty(len(pairs) * measured)

    def finish(span: slice) -> None:
        own, found = pairs[span], distances[span]
        own.sort()
        if measured:
            kernels.measure_pairs(queries.points, index.tree.points, index.metric.p, own, found)
            found[:] = index.metric.distances(found)
            if with_blanks:
                found[np.isin(own >> ROW_SHIFT, queries.blank)] = 1
                found[np.isin(own & ROW_BITS, index.blank)] = 1
        own &= ROW_BITS

    cost = power_cost(index.metric) * rows.shape[1]
    run_tasks(finish, _whole_lists(indptr, min(TASK_PAIRS, TASK_VALUES // cost + 1)))
    return Neighborhoods(indptr, pairs, distances)


def by_products(
    points: Points, queries: Points, metric: Metric, distance: float, measured: bool, doubts: float
) -> Neighborhoods:
    """`by_tree` without a tree, with the same bits. No more than a share may be `doubts`."""
    m, d, size = count_of(queries), points.width, 0
    screen, radius = Screen(points, m), metric.radius(distance, d)

    def find(some: slice) -> Neighborhoods:
        nonlocal size
        parts = []
        for block, near in near_blocks(screen, queries, some, radius, 0, doubts):
            rows, owners = np.divmod(np.flatnonzero(near), near.shape[1])
            _check_affordable(size := size + len(rows))
            parts.append(owners << ROW_SHIFT | rows + block.start)
        pairs = np.sort(np.concatenate(parts))
        indptr = pairs.searchsorted(np.arange(some.stop - some.start + 1) << ROW_SHIFT)
        found = NO_DISTANCES
        if measured:  # under the cosine, a query is divided once, and not for each of its pairs
            found = pair_distances(dense_points(coordinates(queries, some)), points, pairs)
        return Neighborhoods(indptr, pairs & ROW_BITS, metric.distances(found))

    return joined(run_tasks(find, screen.batches(m, m)))


def summer(
    index: TreeIndex, radius: float, origin: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """A function that counts the neighbours of some rows, and sums their offsets from `origin`."""
    offsets = np.subtract(index.table[index.tree.order], origin, dtype=np.float64, order="C")
    leaf_sums = np.add.reduceat(offsets, np.arange(0, len(offsets), LEAF))

    def sum_within(rows: Array) -> tuple[Array, Array]:
        counts, sums = np.zeros(len(rows), np.int64), np.zeros(rows.shape)
        if (queries := index.queries(rows).tree) is not None:
            _gatherer(index, rows, queries, radius)(offsets, leaf_sums, counts, sums, NO_PAIRS)
        return counts, sums

    return sum_within


def _gatherer(index: TreeIndex, rows: Array, queries: Tree, radius: float) -> Callable[..., int]:
    """A search that takes the last five arguments of `gather_within`."""
    tasks = index.searches(queries, index.metric.radius(radius, rows.shape[1]))
    kernel = index.kernels("neighbors.radius", rows).gather_within
    return partial(run_search, tasks, kernel, all_lanes(queries), index.everyone)


def _blank_pairs(index: TreeIndex, queries: Queries, m: int) -> Array:
    """All the pairs in which one row is blank."""
    n = len(index.table)
    _check_affordable(len(queries.blank) * n + m * len(index.blank))
    others = np.delete(np.arange(m), queries.blank)
    of_blanks = queries.blank[:, None] << ROW_SHIFT | np.arange(n)
    return np.append(of_blanks, others[:, None] << ROW_SHIFT | index.blank)


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)])


def _whole_lists(indptr: Array, size: int) -> list[slice]:
    """Cut the pairs into runs of about `size` that part no query's list."""
    cuts = indptr[np.searchsorted(indptr, np.arange(0, indptr[-1], size))].tolist()
    return [slice(*ends) for ends in pairwise([*cuts, indptr[-1]]) if ends[0] < ends[1]]


def _check_affordable(pairs: int) -> None:
    _checks.affordable(f"The {pairs:,} or more pairs within the radius", 16 * pairs)
