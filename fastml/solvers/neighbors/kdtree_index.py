"""A k-d tree of a table that is kept for later queries, and the trees of those queries."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastml._layouts.neighbors import GROUP, ROW_BITS, KDTree, Points, Search
from fastml._typing import Array
from fastml.solvers.neighbors.duplicates import surplus_copies
from fastml.solvers.neighbors.kdtree import build_tree, rows_except, searches
from fastml.solvers.neighbors.metrics import Metric, typical_difference
from fastml.solvers.neighbors.points import as_points, n_points

# Queries are cut into MAX_TASKS tasks of whole groups, or else into MIN_TASKS smaller ones. But no
# task gets fewer than MIN_TASK_PAIRS pairs of values.
MIN_TASKS, MAX_TASKS, MIN_TASK_PAIRS = 16, 128, 1 << 24


class Queries(NamedTuple):
    """Query rows with their own tree. Under the cosine, `zero_rows` are left out of it."""

    points: Points
    zero_rows: Array
    tree: KDTree | None  # of the other rows, if there are any


class TreeIndex(NamedTuple):
    """A table and its tree.

    Under the cosine, `zero_rows` are left out of the tree: they are at a distance of 1 from all.
    """

    table: Array
    metric: Metric
    zero_rows: Array
    tree: KDTree
    # This maps k to a tree that lacks most rows with k earlier copies. The last one is kept.
    without_surplus_copies: Callable[[int], KDTree]

    def queries(self, rows: Array) -> Queries:
        if rows is self.table:
            return Queries(self.tree.points, self.zero_rows, self.tree)
        return _queries(rows, self.metric, self.tree.unit)

    def searches(
        self, tree: KDTree, queries: KDTree, radius: float, max_rows: int = ROW_BITS
    ) -> list[Callable[[], Search]]:
        m, values = len(queries.order), len(tree.order) * tree.points.width
        per_task = max(m // MAX_TASKS, min(m // MIN_TASKS, GROUP), MIN_TASK_PAIRS // values)
        return searches(tree, queries, self.metric, radius, min(per_task, max_rows))


def index_tree(table: Array, metric: Metric) -> TreeIndex:
    """Build the tree of a table. Under the cosine, at least one row must not be all zeros."""
    own = _queries(
        table, metric, metric.unit(1 if metric.is_angular else typical_difference(table))
    )
    assert own.tree is not None
    without_surplus_copies = lru_cache(1)(partial(_without_surplus_copies, own.tree, own.zero_rows))
    return TreeIndex(table, metric, own.zero_rows, own.tree, without_surplus_copies)


def _queries(table: Array, metric: Metric, unit: float) -> Queries:
    points, zero_rows = as_points(table, metric)
    rows = rows_except(len(table), zero_rows)
    return Queries(points, zero_rows, build_tree(points, rows, unit) if len(rows) else None)


def _without_surplus_copies(tree: KDTree, zero_rows: Array, k: int) -> KDTree:
    if not len(surplus := surplus_copies(tree.points, k)):
        return tree
    rows = rows_except(n_points(tree.points), np.append(surplus, zero_rows))
    return build_tree(tree.points, rows, tree.unit)
