"""List or sum the rows within a radius: by a tree, or by a reduction of the engine's tiles.

The tree tests a pair as DBSCAN does: it compares p-th powers, and takes no root.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.neighbors import LEAF, ROW_BITS, ROW_SHIFT, KDTree, all_lanes
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.neighbors.engine import DistanceTile, PairwiseDistances, reduce_tiles
from fastml.solvers.neighbors.kdtree import power_cost, run_search
from fastml.solvers.neighbors.kdtree_index import Queries, TreeIndex, index_tree
from fastml.solvers.neighbors.metrics import EUCLIDEAN

TASK_PAIRS = 1 << 16  # the pairs that one task sorts
TASK_VALUES = 1 << 22  # the values that one task reads to measure its pairs
NO_VALUES, NO_PAIRS, NO_DISTANCES = np.empty((0, 0)), np.empty(0, np.int64), np.empty(0)


class Neighborhoods(NamedTuple):
    """The result of `NeighborIndex.within`, laid out as a CSR matrix is.

    Attributes
    ----------
    indptr : ndarray of shape (n_queries + 1,)
        The neighbours of query i are `rows[indptr[i]:indptr[i + 1]]`.
    rows : ndarray of shape (n_pairs,)
        The row number of each neighbour.
    distances : ndarray of shape (n_pairs,)
        The distance of each neighbour. It may be empty if distances were not asked for.
    """

    indptr: Array
    rows: Array
    distances: Array

    def owners(self) -> Array:
        """Find the query of each pair.

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))

    def subset(self, chosen: Array) -> "Neighborhoods":
        """Select some pairs.

        Parameters
        ----------
        chosen : ndarray of bool of shape (n_pairs,)
            True for the pairs to keep.

        Returns
        -------
        Neighborhoods
        """
        kept = np.flatnonzero(chosen)
        distances = self.distances[kept] if len(self.distances) else self.distances
        return Neighborhoods(np.searchsorted(kept, self.indptr), self.rows[kept], distances)

    def without_selves(self) -> "Neighborhoods":
        """Drop the pairs whose row has the same number as their query.

        Returns
        -------
        Neighborhoods
        """
        return self.subset(self.rows != self.owners())

    def nearest_first(self) -> "Neighborhoods":
        """Sort each query's pairs by distance. Ties keep their order.

        Returns
        -------
        Neighborhoods
        """
        owners, ranked = self.owners(), np.empty(len(self.rows), np.intp)

        def rank(pairs: slice) -> None:
            ranked[pairs] = np.lexsort((self.distances[pairs], owners[pairs])) + pairs.start

        run_tasks(rank, _whole_lists(self.indptr, TASK_PAIRS))
        return Neighborhoods(self.indptr, self.rows[ranked], self.distances[ranked])


def joined(parts: list[Neighborhoods]) -> Neighborhoods:
    """Concatenate the neighbourhoods of consecutive runs of queries."""
    if len(parts) == 1:
        return parts[0]
    indptrs, rows, distances = zip(*parts, strict=True)
    counts = np.concatenate([np.diff(indptr) for indptr in indptrs])
    return Neighborhoods(_starts(counts), np.concatenate(rows), np.concatenate(distances))


def by_tiles(pairs: PairwiseDistances[DistanceTile], with_distances: bool) -> Neighborhoods:
    """Return the rows within the radius, from the engine's tiles."""
    size = 0

    def reserve(count: int) -> None:
        nonlocal size
        _check_pairs_fit(size := size + count)

    return joined(reduce_tiles(pairs, lambda _: _RadiusLists(with_distances, reserve)))


class _RadiusLists:
    """The reduction that lists the rows within the radius. `reserve` refuses too many."""

    def __init__(self, with_distances: bool, reserve: Callable[[int], None]) -> None:
        self.with_distances, self.reserve = with_distances, reserve
        self.parts: list[Neighborhoods] = []

    def update(self, tile: DistanceTile) -> None:
        entries, (m, n) = tile.entries_within(), tile.shape
        self.reserve(len(entries))
        distances = tile.distances(entries) if self.with_distances else NO_DISTANCES
        indptr = entries.searchsorted(np.arange(m + 1) * n)
        self.parts.append(Neighborhoods(indptr, entries % n + tile.rows.start, distances))

    def result(self) -> Neighborhoods:
        if len(self.parts) == 1:
            return self.parts[0]
        by_query = np.concatenate([part.owners() for part in self.parts]).argsort(kind="stable")
        indptrs, rows, distances = zip(*self.parts, strict=True)
        found = np.concatenate(distances)[by_query] if self.with_distances else NO_DISTANCES
        return Neighborhoods(np.sum(indptrs, axis=0), np.concatenate(rows)[by_query], found)


def by_tree(index: TreeIndex, rows: Array, radius: float, with_distances: bool) -> Neighborhoods:
    """Return the rows within the radius, by a dual-tree search.

    One search counts the neighbours and a second lists them, so that only the result is allocated.
    """
    queries = index.queries(rows)
    counts, pairs = np.zeros(len(rows), np.int64), NO_PAIRS
    if queries.tree is not None:
        _gather(index, queries.tree, radius, counts)
        _check_pairs_fit(size := counts.sum())
        pairs = np.zeros(size, np.int64)
        _gather(index, queries.tree, radius, _starts(counts), pairs=pairs)
    with_zero_rows = radius >= 1 and len(queries.zero_rows) + len(index.zero_rows)
    if with_zero_rows:
        pairs = np.sort(np.concatenate([pairs, _zero_row_pairs(index, queries, len(rows))]))
        counts = np.bincount(pairs >> ROW_SHIFT, minlength=len(rows))
    indptr, distances = _starts(counts), np.empty(len(pairs) * with_distances)

    def finish(span: slice) -> None:
        own, found = pairs[span], distances[span]
        own.sort()
        if with_distances:
            assert index.metric.p is not None
            kernels.neighbors.radius.measure_pairs(
                queries.points, index.tree.points, index.metric.p, own, found
            )
            found[:] = index.metric.distances(found)
            if with_zero_rows:
                found[np.isin(own >> ROW_SHIFT, queries.zero_rows)] = 1
                found[np.isin(own & ROW_BITS, index.zero_rows)] = 1
        own &= ROW_BITS

    cost = power_cost(index.metric) * rows.shape[1]
    run_tasks(finish, _whole_lists(indptr, min(TASK_PAIRS, TASK_VALUES // cost + 1)))
    return Neighborhoods(indptr, pairs, distances)


def neighbor_summation(
    table: Array, radius: float, origin: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """Return a function that counts each row's neighbours and sums their offsets from `origin`.

    It lists no neighbours, and adds a leaf that lies wholly within the radius as one stored sum.
    """
    index = index_tree(table, EUCLIDEAN)
    offsets = np.subtract(table[index.tree.order], origin, dtype=np.float64, order="C")
    leaf_sums = np.add.reduceat(offsets, np.arange(0, len(offsets), LEAF))

    def sum_within(rows: Array) -> tuple[Array, Array]:
        counts, sums = np.zeros(len(rows), np.int64), np.zeros(rows.shape)
        if (queries := index.queries(rows).tree) is not None:
            _gather(index, queries, radius, counts, values=offsets, leaf_sums=leaf_sums, sums=sums)
        return counts, sums

    return sum_within


def _gather(
    index: TreeIndex,
    queries: KDTree,
    radius: float,
    counts: Array,
    *,
    pairs: Array = NO_PAIRS,
    values: Array = NO_VALUES,
    leaf_sums: Array = NO_VALUES,
    sums: Array = NO_VALUES,
) -> None:
    """Run the kernel `gather_within`, which describes the arrays."""
    tree, kernel = index.tree, kernels.neighbors.radius.gather_within
    tasks = index.searches(tree, queries, index.metric.radius(radius, tree.points.width))
    lanes = all_lanes(queries), all_lanes(tree)
    run_search(tasks, kernel, *lanes, values, leaf_sums, counts, sums, pairs)


def _zero_row_pairs(index: TreeIndex, queries: Queries, m: int) -> Array:
    """Return all the packed pairs in which the query or the row is all zeros."""
    n = len(index.table)
    _check_pairs_fit(len(queries.zero_rows) * n + m * len(index.zero_rows))
    others = np.delete(np.arange(m), queries.zero_rows)
    of_zero_queries = queries.zero_rows[:, None] << ROW_SHIFT | np.arange(n)
    return np.append(of_zero_queries, others[:, None] << ROW_SHIFT | index.zero_rows)


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)])


def _whole_lists(indptr: Array, size: int) -> list[slice]:
    """Cut the pairs into runs of about `size`, without splitting any query's list."""
    cuts = indptr[np.searchsorted(indptr, np.arange(0, indptr[-1], size))].tolist()
    return [slice(*ends) for ends in pairwise([*cuts, indptr[-1]]) if ends[0] < ends[1]]


def _check_pairs_fit(pairs: int) -> None:
    _checks.check_memory(f"The {pairs:,} or more pairs within the radius", 16 * pairs)
