"""`NeighborIndex`: a table that is prepared for exact queries.

Rows are ranked by their float64 distance, and rows at the same distance by their number. No route,
backend or number of threads changes that order. The package's docstring lists the routes.
"""

import contextlib
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._layouts.neighbors import LEAF, LONG_ROW, Heaps, KDTree
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import ProcessLock
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.neighbors import knn, precomputed, routes
from fastml.solvers.neighbors import radius as neighbors_radius
from fastml.solvers.neighbors.brute_generic import scanner
from fastml.solvers.neighbors.euclidean_tiles import (
    MAX_UNCERTAIN,
    DirectDistances,
    ScreenedDistances,
    ScreenTooCoarseError,
)
from fastml.solvers.neighbors.kdtree import fraction_near, suits_tree
from fastml.solvers.neighbors.kdtree_index import TreeIndex, index_tree
from fastml.solvers.neighbors.knn import Emit, by_pairs
from fastml.solvers.neighbors.knn_products import by_products
from fastml.solvers.neighbors.long_rows import has_few_long_rows
from fastml.solvers.neighbors.metrics import (
    DenseOrCSR,
    MetricName,
    as_dense,
    as_scipy,
    checked_metric,
    checked_table,
    dense_parts,
    is_graph,
    typical_value,
    with_own_indices,
)
from fastml.solvers.neighbors.nan_euclidean import NanEuclideanDistances, as_panels
from fastml.solvers.neighbors.points import MetricPoints, as_points
from fastml.solvers.neighbors.radius import Neighborhoods

MAX_SPARSE_POWER = 16  # leaves gaps a range of 1e19 on either side of the typical value
PROBED_LEAVES = 8


class Nearest(NamedTuple):
    """The result of `NeighborIndex.nearest`.

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
        The float64 distances of each query's neighbours, in ascending order.
    rows : ndarray of shape (n_queries, k)
        Their row numbers. Of rows at the same distance, the earlier comes first.
    """

    distances: Array
    rows: Array


class NeighborIndex:
    """A table, prepared once for exact queries from any number of threads.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances. X must
        not change while the index is in use: a float table is copied only if it is in Fortran
        order and has 16 columns or more.
    metric, p, metric_params
        As for `fastml.neighbors.NearestNeighbors`.

    Attributes
    ----------
    shape : tuple
        The shape of X.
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
        table = _contiguous_if_long(table)
        self.shape: tuple[int, int] = table.shape[0], table.shape[1]
        if isinstance(table, Compressed) and MAX_SPARSE_POWER < (measure.p or 0) < math.inf:
            raise UnsupportedOptionError(
                f"An index of sparse rows takes p up to {MAX_SPARSE_POWER}, or infinity; got "
                f"p={measure.p}, whose powers could overflow. Make X dense."
            )
        if measure.name == "cosine" and isinstance(table, np.ndarray) and _is_all_zero(table):
            table = _checks.compressed("X", as_scipy(table))  # a tree would be empty
        self._table = with_own_indices(table)
        self._built: TreeIndex | None = None
        self._building = ProcessLock()
        self._points: MetricPoints | None = None  # set if "pairs" and "products" can be used
        if isinstance(table, np.ndarray) and measure.p == 2 and measure.name != "haversine":
            points = as_points(table, measure)
            self._points = None if len(points.zero_rows) else points
        has_tree = suits_tree(table, measure) and (
            measure.is_angular or not has_few_long_rows(table, measure)
        )
        self._traits = routes.table_traits(*self.shape, has_tree, self._points)
        self._panels = as_panels(as_dense(table)) if measure.name == "nan_euclidean" else None
        if not has_tree and self._panels is None:
            self._scan = scanner(self._table, measure, typical_value(table))
        elif has_tree and self._traits.needs_tree_at_once:
            self._tree()

    def nearest(self, X: Matrix | None, k: int) -> Nearest:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), or None
            The queries. None queries the table's own rows, none of which is its own neighbour.
        k : int
            The number of neighbours.

        Returns
        -------
        Nearest
            The distances and the row numbers, nearest first.
        """
        queries, own = self._queries(X), X is None
        k = _checks.integer("n_neighbors", k, 1)
        m, n = queries.shape[0], self.shape[0]
        if k + own > n:
            raise ValueError(
                f"n_neighbors={k} is too many: this query needs n_neighbors "
                f"{'<' if own else '<='} n_samples_fit, which is {n}."
            )
        _checks.check_memory(f"{k:,} neighbours for each of {m:,} rows", 16 * m * k)
        if is_graph(queries, self._metric):
            return Nearest(*precomputed.nearest(queries, k, own))
        found = Nearest(np.empty((m, k)), np.empty((m, k), np.intp))

        def emit(numbers: Array, lists: Heaps) -> None:
            found.distances[numbers], found.rows[numbers] = (
                _without_self(numbers, lists) if own else lists
            )

        with self._backend_for(queries):
            self._search(queries, k + own, emit)
        return found

    def within(
        self, X: Matrix | None, radius: float, *, distances: bool = True, by_distance: bool = False
    ) -> Neighborhoods:
        """Find the rows that are at most `radius` from each query.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), or None
            The queries. None queries the table's own rows, none of which is its own neighbour.
        radius : float
            The largest distance of a neighbour.
        distances : bool, default=True
            If False, the distances need not be computed, and may be left empty.
        by_distance : bool, default=False
            Put each query's nearest rows first. Otherwise they are in the order of the table.

        Returns
        -------
        Neighborhoods
            The neighbours of all queries, laid out as in a CSR matrix.
        """
        queries, with_distances = self._queries(X), distances or by_distance
        radius = _checks.real("radius", radius, 0, ends="[]")
        if is_graph(queries, self._metric):
            found = precomputed.within(queries, radius)
        else:
            with self._backend_for(queries):
                found = self._within(queries, radius, with_distances)
        if X is None:
            found = found.without_selves()
        if with_distances:  # a tie with the radius is inside, even if its root is rounded up
            np.minimum(found.distances, radius, out=found.distances)
        return found.nearest_first() if by_distance else found

    def kth_distances(self, k: int) -> Array:
        """Find the distance from each row to its k-th nearest, without keeping the others.

        Parameters
        ----------
        k : int
            The rank of the neighbour. The row itself is the first.

        Returns
        -------
        ndarray of shape (n_samples,)
            The distances. One is infinite where a sparse precomputed matrix stores too few.
        """
        k = _checks.integer("k", k, 1, self.shape[0])
        if is_graph(self._table, self._metric):
            return precomputed.kth_distances(self._table, k)
        distances = np.empty(self.shape[0])

        def emit(numbers: Array, lists: Heaps) -> None:
            distances[numbers] = lists.distances[:, -1]

        with self._backend_for(self._table):
            self._search(self._table, k, emit)
        return distances

    def _queries(self, X: Matrix | None) -> DenseOrCSR:
        if X is None:
            return self._table
        queries = checked_table("X", X, self._metric)
        if queries.shape[1] != self.shape[1]:
            raise ValueError(f"X must have {self.shape[1]} columns; got shape {queries.shape}.")
        return _contiguous_if_long(queries)

    def _backend_for(self, queries: DenseOrCSR) -> contextlib.AbstractContextManager[None]:
        return backend_for(routes.min_seconds(self._table, self._metric, queries.shape[0]))

    def _search(self, queries: DenseOrCSR, k: int, emit: Emit) -> None:
        """Pass the k nearest rows of each query to `emit`."""
        if self._panels is not None:
            knn.by_panels(as_dense(queries), self._panels, k, emit)
            return
        route = routes.choose_route(
            self._traits, queries.shape[0], k, partial(self._fraction_searched_for_k, k)
        )
        if route == "scan":
            knn.by_scan(self._scan(queries, math.inf), k, emit)
            return
        first = 0

        def emit_part(numbers: Array, lists: Heaps) -> None:
            emit(numbers + first, lists)

        def emit_euclidean(numbers: Array, lists: Heaps) -> None:
            emit_part(numbers, Heaps(self._metric.distances(lists.distances), lists.rows))

        for part in dense_parts(queries):
            if route == "tree":
                knn.by_tree(self._tree(), part, k, emit_part)
            else:
                query_points, table_points = self._euclidean_points(part)
                search = by_pairs if route == "pairs" else by_products
                search(query_points, table_points, k, emit_euclidean)
                knn.emit_zero_rows(query_points.zero_rows, k, emit_part)
            first += len(part)

    def _within(self, queries: DenseOrCSR, radius: float, with_distances: bool) -> Neighborhoods:
        """Return the rows within the radius of each query."""
        if self._panels is not None:
            with_gaps = NanEuclideanDistances(as_dense(queries), self._panels, radius)
            return neighbors_radius.by_tiles(with_gaps, with_distances)
        route = routes.choose_route(
            self._traits, queries.shape[0], None, partial(self._fraction_searched_within, radius)
        )
        if route == "scan":
            return neighbors_radius.by_tiles(self._scan(queries, radius), with_distances)

        def search(part: Array) -> Neighborhoods:
            if route != "tree":
                max_uncertain = MAX_UNCERTAIN if route == "products_then_tree" else 1
                given = *self._euclidean_points(part), self._metric, radius
                pairs = (
                    DirectDistances(*given)
                    if route == "pairs"
                    else ScreenedDistances(*given, max_uncertain=max_uncertain)
                )
                with contextlib.suppress(ScreenTooCoarseError):
                    return neighbors_radius.by_tiles(pairs, with_distances)
                del pairs  # the tree takes the place of its float32 copy
            return neighbors_radius.by_tree(self._tree(), part, radius, with_distances)

        return neighbors_radius.joined([search(part) for part in dense_parts(queries)])

    def _euclidean_points(self, rows: Array) -> tuple[MetricPoints, MetricPoints]:
        """Return the points of some queries, and those of the table."""
        assert self._points is not None
        return self._points if rows is self._table else as_points(rows, self._metric), self._points

    def _fraction_searched_for_k(self, k: int) -> float:
        """Estimate the fraction of the tree that a search visits, from a few of its own rows."""
        index = self._tree()
        leaves = _probed_leaves(index.tree)
        probes, radii = index.table[index.tree.order[leaves * LEAF]], np.empty(len(leaves))

        def emit(numbers: Array, lists: Heaps) -> None:
            radii[numbers] = lists.distances[:, -1]

        by_products(*self._euclidean_points(probes), k + 1, emit)
        return fraction_near(index.tree, leaves, radii)

    def _fraction_searched_within(self, distance: float) -> float:
        tree, radius = self._tree().tree, self._metric.radius(distance, self.shape[1])
        return fraction_near(tree, _probed_leaves(tree), np.full(PROBED_LEAVES, radius))

    def _tree(self) -> TreeIndex:
        """Return the tree, which is built on first use."""
        if self._built is None:
            with self._building:  # another thread may have been quicker
                self._built = self._built or index_tree(as_dense(self._table), self._metric)
        return self._built


def _probed_leaves(tree: KDTree) -> Array:
    return np.linspace(0, len(tree.tiles) - 1, PROBED_LEAVES, dtype=np.intp)


def _contiguous_if_long(table: DenseOrCSR) -> DenseOrCSR:
    """Copy a Fortran-ordered table of long rows, since those are read a vector at a time."""
    is_long = isinstance(table, np.ndarray) and table.shape[1] >= LONG_ROW
    return _checks.matrix("X", table, scan=False) if is_long else table


def _is_all_zero(table: Array) -> bool:
    return not (table[0].any() or table.any())


def _without_self(numbers: Array, lists: Heaps) -> Heaps:
    """Remove each query from its own list, or the last row if duplicates have displaced it."""
    kept = lists.rows != numbers[:, None]
    kept[kept.all(axis=1), -1] = False
    return Heaps(*(part[kept].reshape(len(numbers), -1) for part in lists))
