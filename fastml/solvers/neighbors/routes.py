"""The choice of a route for a query of a `NeighborIndex`. The package's docstring describes each.

The choice depends on the table and the query alone, never on earlier calls.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._layouts.neighbors import LEAF, LONG_ROW, ROW_SHIFT, SHORT_HEAP, Points
from fastml.solvers.neighbors.brute_euclidean import MAX_COLUMNS
from fastml.solvers.neighbors.euclidean_tiles import PAIR_COST, panels_fit
from fastml.solvers.neighbors.kdtree import suits_tree
from fastml.solvers.neighbors.knn import HEAP_COST
from fastml.solvers.neighbors.metrics import DenseOrCSR, Metric, is_graph
from fastml.solvers.neighbors.points import MetricPoints, n_points, pair_distances

# Costs are counted in values read.
SMALL_SEARCH = 1 << 20  # the cost of starting a tree search
PRODUCTS_START = 1 << 19  # the cost of starting a screen
FEW_ROWS = 24  # measuring this many rows costs a query less than putting it into a tree
MAX_TREE_COST = 2048  # see `_tree_cost`
MANY_NEIGHBOURS = 1 / 32  # for a larger fraction of the rows, a tree search is slower
# With so many columns, products beat a search that visits more than this fraction of the tree.
MANY_COLUMNS, MAX_SEARCHED = 40, 0.5
MEASURED_PER_NEIGHBOUR = 8  # a partial distance search measures about k ln(n / k) rows in full

# A few queries never repay a tree, but they may be one call of many. So they take it if it promises
# to prune well, and a scan would read LONG_SCAN values, in about 1 ms.
LONG_SCAN, MIN_CONTRAST = 1 << 22, 2
LEADING_COLUMNS = 64  # in such a table, a partial distance search reads about these of each row
PROBES, SAMPLED_ROWS = 7, 512  # the contrast is judged from the distances between so many rows


class TableTraits(NamedTuple):
    """What the choice of a route needs to know of a table."""

    n: int
    d: int
    suits_tree: bool
    is_euclidean: bool  # whether "pairs" and "products" can search it
    serves_few_by_tree: bool  # whether up to LEAF queries take the tree, though it has long rows

    @property
    def needs_tree_at_once(self) -> bool:
        """Whether queries will surely take the tree, so that it is built with the index."""
        n, d = self.n, self.d
        return not self.is_euclidean or (d < LONG_ROW and _repays_tree(1, n, d))


def table_traits(n: int, d: int, has_tree: bool, points: MetricPoints | None) -> TableTraits:
    """Describe a table. It has `points` if "pairs" and "products" can search it."""
    if points is None:
        return TableTraits(n, d, has_tree, is_euclidean=False, serves_few_by_tree=False)
    is_slow_to_scan = d >= LONG_ROW and n * min(d, LEADING_COLUMNS) >= LONG_SCAN
    return TableTraits(n, d, has_tree, True, is_slow_to_scan and _has_contrast(points.points))


def choose_route(
    table: TableTraits, m: int, k: int | None, fraction_searched: Callable[[], float]
) -> str:
    """Return the route for m queries of the k nearest rows, or of a radius if k is None.

    `fraction_searched` estimates how much of the tree such a query would visit.
    """
    n, d = table.n, table.d
    if not table.is_euclidean or (k is None and not panels_fit(n, d)):
        return "tree" if table.suits_tree else "scan"
    by_products = _products_cost(m, n, d, k or 1) < _pairs_cost(m, n, d, k)
    brute = "products" if by_products else "pairs"
    if not table.suits_tree or (k is not None and k > max(MANY_NEIGHBOURS * n, SHORT_HEAP)):
        return brute
    if k is None and d < MANY_COLUMNS:
        return "tree"
    if _repays_tree(m, n, d):
        if d < MANY_COLUMNS or not by_products or fraction_searched() < MAX_SEARCHED:
            return "tree"
    elif m <= LEAF and table.serves_few_by_tree:
        return "tree"
    return "products_then_tree" if k is None and by_products else brute


def min_seconds(table: DenseOrCSR, metric: Metric, m: int) -> float:
    """Return a rough lower estimate of the time that one core needs for m queries."""
    n, d = map(int, table.shape)
    if is_graph(table, metric):
        return 0
    if not suits_tree(table, metric):
        return 1e-9 * m * n
    visited = min(n / 64, math.pow(2, min(d / 2, 32)))  # a tree prunes less with each column
    return m * d * (2e-8 + 1e-11 * visited)


def _repays_tree(m: int, n: int, d: int) -> bool:
    """Return whether m queries repay a tree, if it prunes."""
    work = m * n * (d + PAIR_COST)
    if n <= max(FEW_ROWS, _tree_cost(d)) or work <= SMALL_SEARCH:
        return False
    return d < LONG_ROW or m >= _tree_cost(d)  # a tree of short rows is quick to build


def _has_contrast(points: Points) -> bool:
    """Return whether, in a sample, a typical row is far away compared with the nearest one.

    This is the relative contrast of He, Kumar and Chang (2012). It is high in clusters and near a
    surface of few dimensions, where a tree prunes well.
    """
    rows = np.linspace(0, n_points(points) - 1, PROBES + SAMPLED_ROWS, dtype=np.int64)
    probes = np.linspace(0, len(rows) - 1, PROBES, dtype=np.intp)
    pairs = rows[probes] << ROW_SHIFT | np.delete(rows, probes)[:, None]
    distances = np.sort(pair_distances(points, points, pairs.ravel()).reshape(pairs.shape), axis=0)
    contrasts = distances[SAMPLED_ROWS // 2] / MIN_CONTRAST >= distances[0]
    return bool(np.count_nonzero(contrasts) > PROBES // 2)


def _tree_cost(d: int) -> int:
    """Return how many distances can be computed in the time that a tree spends on one row."""
    return min(d * d // 4, MAX_TREE_COST)


def _pairs_cost(m: int, n: int, d: int, k: int | None) -> int:
    if k is None:
        return m * n * (d + PAIR_COST)
    measured = n if d < LONG_ROW else min(MEASURED_PER_NEIGHBOUR * k, n)
    return m * (n * (d + d // 2) + measured * PAIR_COST + k * k.bit_length() * 2 * HEAP_COST)


def _products_cost(m: int, n: int, d: int, k: int) -> float:
    if d > MAX_COLUMNS:
        return math.inf
    converting, screening = 3 * (m + n) * d, (m + -m % LEAF) * n * (d / 10 + 2)
    return PRODUCTS_START + converting + screening + m * (k + 8) * (d + 150)
