"""The choice of a route for a query of a `NeighborIndex`. The package's docstring describes each.

The choice depends on the table and the query alone, never on earlier calls.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastml._layouts.neighbors import LEAF, LONG_ROW, SHORT_HEAP
from fastml.solvers.neighbors.brute_euclidean import MAX_COLUMNS
from fastml.solvers.neighbors.euclidean_tiles import PAIR_COST, panels_fit
from fastml.solvers.neighbors.kdtree import suits_tree
from fastml.solvers.neighbors.knn import HEAP_COST
from fastml.solvers.neighbors.metrics import DenseOrCSR, Metric, is_graph

# Costs are counted in values read.
SMALL_SEARCH = 1 << 20  # the cost of starting a tree search
PRODUCTS_START = 1 << 19  # the cost of starting a screen
LONG_SCAN = 1 << 24  # about 3 ms, which is too long to spend on each of many single queries
FEW_ROWS = 24  # measuring this many rows costs a query less than putting it into a tree
MAX_TREE_COST = 2048  # see `_tree_cost`
MANY_NEIGHBOURS = 1 / 32  # for a larger fraction of the rows, a tree search is slower
# With so many columns, products beat a search that visits more than this fraction of the tree.
MANY_COLUMNS, MAX_SEARCHED = 40, 0.5


class TableTraits(NamedTuple):
    """What the choice of a route needs to know of a table."""

    n: int
    d: int
    suits_tree: bool
    is_euclidean: bool  # whether "pairs" and "products" can search it

    @property
    def needs_tree_at_once(self) -> bool:
        """Whether queries will surely take the tree, so that it is built with the index."""
        n, d = self.n, self.d
        return not self.is_euclidean or (d < LONG_ROW and _repays_tree(1, n, d))


def choose_route(
    table: TableTraits, m: int, k: int | None, fraction_searched: Callable[[], float]
) -> str:
    """Return the route for m queries of the k nearest rows, or of a radius if k is None.

    `fraction_searched` estimates how much of the tree such a query would visit.
    """
    n, d = table.n, table.d
    if not table.is_euclidean or (k is None and not panels_fit(n, d)):
        return "tree" if table.suits_tree else "scan"
    by_products = _products_cost(m, n, d, k or 1) < _pairs_cost(m, n, d, k or 1)
    brute = "products" if by_products else "pairs"
    if not table.suits_tree or (k is not None and k > max(MANY_NEIGHBOURS * n, SHORT_HEAP)):
        return brute
    if k is None and d < MANY_COLUMNS:
        return "tree"
    if _repays_tree(m, n, d) and (
        d < MANY_COLUMNS or not by_products or fraction_searched() < MAX_SEARCHED
    ):
        return "tree"
    return "products_then_tree" if k is None and by_products else brute


def min_seconds(table: DenseOrCSR, metric: Metric, m: int) -> float:
    """Return a rough lower estimate of the time that one core needs for m queries."""
    n, d = table.shape
    if is_graph(table, metric):
        return 0
    if not suits_tree(table, metric):
        return 1e-9 * m * n
    visited = min(n / 64, 2 ** min(d / 2, 32))  # a tree prunes less with each column
    return m * d * (2e-8 + 1e-11 * visited)


def _repays_tree(m: int, n: int, d: int) -> bool:
    """Return whether m queries repay a tree, if it prunes."""
    work = m * n * (d + PAIR_COST)
    if n <= max(FEW_ROWS, _tree_cost(d)) or work <= SMALL_SEARCH:
        return False
    # Short rows get a tree anyway, and single queries seldom come alone.
    return d < LONG_ROW or m >= _tree_cost(d) or (m == 1 and work > LONG_SCAN)


def _tree_cost(d: int) -> int:
    """Return how many distances can be computed in the time that a tree spends on one row."""
    return min(d * d // 4, MAX_TREE_COST)


def _pairs_cost(m: int, n: int, d: int, k: int) -> int:
    return m * (n * (d + PAIR_COST) + k * k.bit_length() * 2 * HEAP_COST)


def _products_cost(m: int, n: int, d: int, k: int) -> float:
    if d > MAX_COLUMNS:
        return math.inf
    converting, screening = 3 * (m + n) * d, (m + -m % LEAF) * n * (d / 10 + 2)
    return PRODUCTS_START + converting + screening + m * (k + 8) * (d + 150)
