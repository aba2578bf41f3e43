"""A k-d tree of a table that is kept for later queries, and the trees of those queries."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastml._layouts.neighbors import (
    GROUP,
    LEAF,
    ROW_BITS,
    KDTree,
    Points,
    Search,
    all_lanes,
    as_lanes,
)
from fastml._typing import Array
from fastml.solvers.neighbors.kdtree import build_tree, rows_except, searches
from fastml.solvers.neighbors.metrics import Metric, typical_difference
from fastml.solvers.neighbors.points import as_points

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
    all_rows: Array  # the lanes of all the tree's rows
    # This maps k to those lanes, less some of the rows that have k earlier copies.
    without_surplus_copies: Callable[[int], Array]

    def queries(self, rows: Array) -> Queries:
        if rows is self.table:
            return Queries(self.tree.points, self.zero_rows, self.tree)
        return _queries(rows, self.metric, self.tree.unit)

    def searches(
        self, queries: KDTree, radius: float, max_rows: int = ROW_BITS
    ) -> list[Callable[[], Search]]:
        m = len(queries.order)
        per_task = max(
            m // MAX_TASKS, min(m // MIN_TASKS, GROUP), MIN_TASK_PAIRS // self.table.size
        )
        return searches(self.tree, queries, self.metric, radius, min(per_task, max_rows))


def index_tree(table: Array, metric: Metric) -> TreeIndex:
    """Build the tree of a table. Under the cosine, at least one row must not be all zeros."""
    own = _queries(
        table, metric, metric.unit(1 if metric.is_angular else typical_difference(table))
    )
    assert own.tree is not None
    without_surplus_copies = lru_cache(1)(partial(_without_surplus_copies, table, own.tree))
    return TreeIndex(
        table, metric, own.zero_rows, own.tree, all_lanes(own.tree), without_surplus_copies
    )


def _queries(table: Array, metric: Metric, unit: float) -> Queries:
    points, zero_rows = as_points(table, metric)
    rows = rows_except(len(table), zero_rows)
    return Queries(points, zero_rows, build_tree(points, rows, unit) if len(rows) else None)


def _without_surplus_copies(table: Array, tree: KDTree, k: int) -> Array:
    """Return the lanes of the tree's rows, less some of those that have k earlier copies.

    Such a row is never among the k nearest, and many of them would make the search quadratic. Only
    leaves that hold nothing but copies of one row are examined.
    """
    chosen = np.ones(len(tree.order), bool)
    leaves = np.flatnonzero(tree.uniform[: len(tree.order) // LEAF])
    if len(leaves):
        positions = (leaves[:, None] * LEAF + np.arange(LEAF)).ravel()
        samples = table[tree.order[leaves * LEAF]]
        kinds = np.unique(samples, axis=0, return_inverse=True)[1].ravel().repeat(LEAF)
        ranked = np.argsort(kinds * len(table) + tree.order[positions])
        earlier = np.arange(len(positions)) - np.searchsorted(kinds[ranked], kinds[ranked])
        chosen[positions[ranked]] = earlier < k
    return as_lanes(tree, chosen)
