"""Exact neighbours: the k nearest rows of a table, or all those within a radius.

Rows are ranked by their float64 distance, and rows at the same distance by their number. No route,
backend or number of threads changes that order. Dense rows under a p-norm, the cosine or the
haversine distance go into a k-d tree; all else is scanned, sparse rows through an inverted index.
Euclidean and cosine queries that would not repay a tree meet every row: pair by pair if they are
few, and otherwise through float32 products.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import minor_step
from fastml._layouts.neighbors import LEAF, LONG_ROW, SHORT_HEAP, Heaps, Points, Tree
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import ProcessLock
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.neighbors import knn, precomputed
from fastml.solvers.neighbors import radius as neighbors_radius
from fastml.solvers.neighbors.brute_generic import scanner
from fastml.solvers.neighbors.kdtree import share_near, suits_tree
from fastml.solvers.neighbors.kdtree_index import TreeIndex, index_tree
from fastml.solvers.neighbors.knn import PAIR_COST, Keep, by_pairs, pairs_cost
from fastml.solvers.neighbors.knn_products import by_products, products_cost
from fastml.solvers.neighbors.long_rows import is_wide
from fastml.solvers.neighbors.metrics import (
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
from fastml.solvers.neighbors.points import as_points
from fastml.solvers.neighbors.radius import Neighborhoods
from fastml.solvers.neighbors.radius_products import MAX_DOUBTS, TooManyDoubtsError, affords_panels

Route: TypeAlias = Callable[[Points, Points, int, Keep, int], None]

MAX_SPARSE_POWER = 16  # leaves gaps a range of 1e19 on either side of the typical value
FEW_ROWS = 24  # measuring them costs any query less than its place in a tree
SMALL_SEARCH = 1 << 20  # values, read in the time that a search of a tree takes to start
MAX_TREE_COST = 2048  # see `_tree_cost`
TREE_CALLS = 8  # reading a table from memory so often costs as much as building its tree
MANY_NEIGHBOURS = 1 / 32  # a larger share of the rows is selected faster than heaps collect it
# With so many columns, a product beats a tree that has to search more than this share of itself.
MANY_COLUMNS, MAX_SEARCHED = 40, 0.5
PROBED_LEAVES = 8


class Nearest(NamedTuple):
    """What `NeighborIndex.nearest` found: a line for each query, the nearest row first."""

    distances: Array
    rows: Array


class NeighborIndex:
    """A table, prepared once for exact queries from any number of threads.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances. X need
        not be copied, so it must not change while the index is in use.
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
        table = _long_rows_whole(table)
        self.shape: tuple[int, int] = table.shape[0], table.shape[1]
        if isinstance(table, Compressed) and MAX_SPARSE_POWER < (measure.p or 0) < math.inf:
            raise UnsupportedOptionError(
                f"An index of sparse rows takes p up to {MAX_SPARSE_POWER}, or infinity; got "
                f"p={measure.p}, whose powers could overflow. Make X dense."
            )
        if measure.name == "cosine" and isinstance(table, np.ndarray) and _is_blank(table):
            table = _checks.compressed("X", as_scipy(table))  # a tree would be empty
        self._table = detached(table)
        self._has_tree = suits_tree(table, measure) and (
            measure.is_angular or not is_wide(table, measure)
        )
        self._built: TreeIndex | None = None
        self._building = ProcessLock()
        self._points: Points | None = None  # if the rows can be searched without their tree
        if isinstance(table, np.ndarray) and measure.p == 2 and measure.name != "haversine":
            points, blank = as_points(table, measure)
            self._points = None if len(blank) else points
        # The queries that may yet go without a tree. Which ones do changes no answer.
        self._credit = _tree_cost(self.shape[1]) if self.shape[1] >= LONG_ROW else 0
        self._prunes: bool | None = None
        if not self._has_tree:
            self._scan = scanner(self._table, measure, typical_value(table))
        elif self._points is None or not (self._credit or self._is_small(1)):
            self._tree()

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
            return Nearest(*precomputed.nearest(queries, k, own))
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
            found = precomputed.within(queries, radius)
        elif self._has_tree or (self._points and affords_panels(*self.shape)):
            parts = [self._dense_within(part, radius, measured) for part in dense_parts(queries)]
            found = neighbors_radius.joined(parts)
        else:
            found = neighbors_radius.by_scan(
                self._scan(queries, radius), queries.shape[0], measured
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
            return precomputed.kth_distances(self._table, k)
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
        return _long_rows_whole(queries)

    def _dense_within(self, rows: Array, radius: float, measured: bool) -> Neighborhoods:
        self._spend_credit(len(rows))
        if self._points and self._screens(len(rows), radius):
            asking, blank = self._as_points(rows)
            doubts = MAX_DOUBTS if self._has_tree else 1
            if not len(blank):
                with contextlib.suppress(TooManyDoubtsError):
                    return neighbors_radius.by_products(
                        self._points, asking, self._metric, radius, measured, doubts
                    )
        return neighbors_radius.by_tree(self._tree(), rows, radius, measured)

    def _screens(self, m: int, distance: float) -> bool:
        """Whether products are quicker than a tree, for the rows within a distance of m queries."""
        n, d = self.shape
        if not self._has_tree:
            return True
        if d < MANY_COLUMNS or not affords_panels(n, d) or (m < LEAF and self._built):
            return False
        if self._credit > 0 or n <= _tree_cost(d):
            return True
        tree, radii = self._tree().tree, np.full(PROBED_LEAVES, self._metric.radius(distance, d))
        return share_near(tree, _probed_leaves(tree), radii) >= MAX_SEARCHED

    def _as_points(self, rows: Array) -> tuple[Points, Array]:
        if rows is self._table and self._points:
            return self._points, np.empty(0, np.intp)
        return as_points(rows, self._metric)

    def _spend_credit(self, m: int) -> None:
        self._credit -= max(m, _tree_cost(self.shape[1]) // TREE_CALLS)

    def _search(self, queries: Table, k: int, keep: Keep) -> None:
        m, first = queries.shape[0], 0
        self._spend_credit(m)
        route = self._route(m, k)
        if route is None and not self._has_tree:
            knn.by_scan(self._scan(queries, math.inf), m, self.shape[0], k, keep)
            return

        def keep_in_metric(numbers: Array, lists: Heaps) -> None:
            keep(numbers, Heaps(self._metric.distances(lists.distances), lists.rows))

        for part in dense_parts(queries):
            if route and self._points:
                asking, blank = self._as_points(part)
                route(self._points, asking, k, keep_in_metric, first)
                knn.keep_blanks(blank + first, k, keep)
            else:
                knn.by_tree(self._tree(), part, k, keep, first)
            first += len(part)

    def _route(self, m: int, k: int) -> Route | None:
        """The quickest way for m queries to meet every row, unless a tree or a scan is better."""
        if self._points is None:
            return None
        n, d = self.shape
        products_pay = products_cost(m, n, d, k) < pairs_cost(m, n, d, k)
        route = by_products if products_pay else by_pairs
        is_many = k > max(MANY_NEIGHBOURS * n, SHORT_HEAP)
        if not self._has_tree or self._credit > 0 or self._is_small(m) or is_many:
            return route
        if d < MANY_COLUMNS or m < LEAF or not products_pay:
            return None
        if self._prunes is None:
            self._prunes = self._share_searched(k) < MAX_SEARCHED
        return None if self._prunes else route

    def _share_searched(self, k: int) -> float:
        """How much of the tree a search meets, as judged by a few of its own rows."""
        index = self._tree()
        leaves = _probed_leaves(index.tree)
        probes = as_points(index.table[index.tree.order[leaves * LEAF]], self._metric)[0]
        radii = np.empty(len(leaves))

        def keep(numbers: Array, lists: Heaps) -> None:
            radii[numbers] = lists.distances[:, -1]

        with minor_step():
            by_products(index.tree.points, probes, k + 1, keep, 0)
        return share_near(index.tree, leaves, radii)

    def _is_small(self, m: int) -> bool:
        n, d = self.shape
        return n <= max(FEW_ROWS, _tree_cost(d)) or m * n * (d + PAIR_COST) <= SMALL_SEARCH

    def _tree(self) -> TreeIndex:
        if self._built is None:
            with self._building:  # another thread may have been quicker
                self._built = self._built or index_tree(as_dense(self._table), self._metric)
            self._credit = 0
        return self._built


def _tree_cost(d: int) -> int:
    """How many rows a row can meet without a tree, in the time that its place in one takes."""
    return min(d * d // 4, MAX_TREE_COST)


def _probed_leaves(tree: Tree) -> Array:
    return np.linspace(0, len(tree.tiles) - 1, PROBED_LEAVES, dtype=np.intp)


def _long_rows_whole(table: Table) -> Table:
    """Long rows are read a vector at a time, so a Fortran-ordered table of them is copied."""
    is_long = isinstance(table, np.ndarray) and table.shape[1] >= LONG_ROW
    return _checks.matrix("X", table, scan=False) if is_long else table


def _is_blank(table: Array) -> bool:
    return not (table[0].any() or table.any())


def _others(numbers: Array, lists: Heaps) -> Heaps:
    """Take each query out of its own list; or the last row, if duplicates have crowded it out."""
    kept = lists.rows != numbers[:, None]
    kept[kept.all(axis=1), -1] = False
    return Heaps(*(part[kept].reshape(len(numbers), -1) for part in lists))
