"""Exact neighbours: the k nearest rows of a table, or all those within a radius.

Rows are ranked by their float64 distance, and rows at the same distance by their number. No route,
backend or number of threads changes that order. Dense rows under a p-norm, the cosine or the
haversine distance go into a k-d tree; all else is scanned, sparse rows through an inverted index.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.neighbors import Heaps
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers import neighbors_graph, neighbors_nearest, neighbors_radius
from fastml.solvers.neighbors_index import TreeIndex, index_tree
from fastml.solvers.neighbors_metrics import (
    Metric,
    MetricName,
    Table,
    as_dense,
    as_scipy,
    checked_metric,
    checked_table,
    dense_parts,
    detached,
    is_graph,
    typical_value,
)
from fastml.solvers.neighbors_nearest import Keep
from fastml.solvers.neighbors_radius import Neighborhoods
from fastml.solvers.neighbors_scan import scanner
from fastml.solvers.neighbors_tree import suits_tree

MOST_SPARSE_POWER = 16  # leaves gaps a range of 1e19 on either side of the typical value
# A tree of so few rows, so long, would be mostly padding, and so would that of each query.
FEW_ROWS, MANY_COLUMNS = 256, 512


class Nearest(NamedTuple):
    """What `NeighborIndex.nearest` found: a line for each query, the nearest row first."""

    distances: Array
    rows: Array


class NeighborIndex:
    """A table, prepared once for exact queries from any number of threads.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances. X is not
        copied, and must not change while the index is in use.
    metric, p, metric_params
        As for `fastml.neighbors.NearestNeighbors`.

    Attributes
    ----------
    shape : tuple
        That of X.
    """

    def __init__(
        self,
        X: Matrix,
        metric: MetricName = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        self._metric = measure = checked_metric(metric, p, metric_params)
        table = checked_table("X", X, measure, square=True)
        self.shape: tuple[int, int] = table.shape[0], table.shape[1]
        self._tree: TreeIndex | None = None
        if suits_tree(table, measure) and not _is_few_and_long(table, measure):
            self._tree = index_tree(as_dense(table), measure)
            if self._tree is None:  # rows of zeros have no direction, and there is no other
                table = _checks.compressed("X", as_scipy(table))
        elif isinstance(table, Compressed) and MOST_SPARSE_POWER < (measure.p or 0) < math.inf:
            raise UnsupportedOptionError(
                f"An index of sparse rows takes p up to {MOST_SPARSE_POWER}, or infinity; got "
                f"p={measure.p}, whose powers could overflow. Make X dense."
            )
        self._table = detached(table)
        if self._tree is None:
            self._scan = scanner(self._table, measure, typical_value(table))

    def nearest(self, X: Matrix | None, k: int) -> Nearest:
        """The k nearest rows to each row of X. If X is None, those to each row but itself."""
        queries, own = self._queries(X), X is None
        k = _checks.integer("n_neighbors", k, 1)
        m, n = queries.shape[0], self.shape[0]
        if k + own > n:
            raise ValueError(
                f"n_neighbors={k} is too many: this query needs n_neighbors "
                f"{'<' if own else '<='} n_samples_fit, which is {n}."
            )
        _checks.affordable(f"{k:,} neighbours for each of {m:,} rows", 16 * m * k)
        if is_graph(queries, self._metric):
            return Nearest(*neighbors_graph.nearest(queries, k, own))
        found = Nearest(np.empty((m, k)), np.empty((m, k), np.intp))

        def keep(numbers: Array, lists: Heaps) -> None:
            found.distances[numbers], found.rows[numbers] = (
                _others(numbers, lists) if own else lists
            )

        self._search(queries, k + own, keep)
        return found

    def within(
        self, X: Matrix | None, radius: float, *, distances: bool = True, by_distance: bool = False
    ) -> Neighborhoods:
        """The rows at most `radius` from each row of X. If X is None, from each row but itself.

        They come in ascending order; with `by_distance`, the nearest first.
        """
        queries, measured = self._queries(X), distances or by_distance
        radius = _checks.real("radius", radius, 0, ends="[]")
        if is_graph(queries, self._metric):
            found = neighbors_graph.within(queries, radius)
        elif self._tree is None:
            found = neighbors_radius.by_scan(
                self._scan(queries, radius), queries.shape[0], measured
            )
        else:
            tree, parts = self._tree, dense_parts(queries)
            found = neighbors_radius.joined(
                [neighbors_radius.by_tree(tree, part, radius, measured) for part in parts]
            )
        if X is None:
            found = found.without_selves()
        if measured:  # a tie with the radius is inside, even if its root is rounded up
            np.minimum(found.distances, radius, out=found.distances)
        return found.nearest_first() if by_distance else found

    def kth_distances(self, k: int) -> Array:
        """From each row to its k-th nearest, itself included, without keeping the others.

        It is infinite where a sparse matrix of distances stores too few.
        """
        k = _checks.integer("k", k, 1, self.shape[0])
        if is_graph(self._table, self._metric):
            return neighbors_graph.kth_distances(self._table, k)
        distances = np.empty(self.shape[0])

        def keep(numbers: Array, lists: Heaps) -> None:
            distances[numbers] = lists.distances[:, -1]

        self._search(self._table, k, keep)
        return distances

    def _queries(self, X: Matrix | None) -> Table:
        if X is None:
            return self._table
        queries = checked_table("X", X, self._metric)
        if queries.shape[1] != self.shape[1]:
            raise ValueError(f"X must have {self.shape[1]} columns; got shape {queries.shape}.")
        return queries

    def _search(self, queries: Table, k: int, keep: Keep) -> None:
        if self._tree is None:
            scan, m = self._scan(queries, math.inf), queries.shape[0]
            neighbors_nearest.by_scan(scan, m, self.shape[0], k, keep)
            return
        first = 0
        for part in dense_parts(queries):
            neighbors_nearest.by_tree(self._tree, part, k, keep, first)
            first += len(part)


def _is_few_and_long(table: Table, metric: Metric) -> bool:
    return table.shape[0] <= FEW_ROWS and table.shape[1] >= MANY_COLUMNS and not metric.is_angular


def _others(numbers: Array, lists: Heaps) -> Heaps:
    """Take each query out of its own list; or the last row, if duplicates have crowded it out."""
    kept = lists.rows != numbers[:, None]
    kept[kept.all(axis=1), -1] = False
    return Heaps(*(part[kept].reshape(len(numbers), -1) for part in lists))
