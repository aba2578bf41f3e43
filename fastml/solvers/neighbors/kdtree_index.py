"""A k-d tree of a table that is kept for later queries, and the trees of those queries."""

from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.neighbors import LEAF, ROW_BITS, Points, Search, Tree
from fastml._typing import Array
from fastml.solvers.neighbors.kdtree import all_lanes, as_lanes, build_tree, searches
from fastml.solvers.neighbors.metrics import Metric, typical_gap
from fastml.solvers.neighbors.points import as_points

# Few queries of a large table are shared among threads too, but none gets less to do than this.
WANTED_TASKS, MIN_TASK_PAIRS = 16, 1 << 24


class Queries(NamedTuple):
    """Some rows, ready to be searched for. Under the cosine, rows of zeros are `blank`."""

    points: Points
    blank: Array
    tree: Tree | None  # of the other rows, if there are any


class TreeIndex(NamedTuple):
    """A table and its tree. A `blank` row stays out: it is at a cosine distance of 1 from all."""

    table: Array
    metric: Metric
    blank: Array
    tree: Tree
    everyone: Array  # the lanes of all the tree's rows
    first_copies: Callable[[int], Array]  # those lanes, less some that have so many earlier copies

    def queries(self, rows: Array) -> Queries:
        if rows is self.table:
            return Queries(self.tree.points, self.blank, self.tree)
        return _queries(rows, self.metric, self.tree.unit)

    def kernels(self, name: str, rows: Array) -> ModuleType:
        return kernels_for(name, max(self.table.size, rows.size))

    def searches(
        self, queries: Tree, radius: float, most_rows: int = ROW_BITS
    ) -> list[Callable[[], Search]]:
        share = max(len(queries.order) // WANTED_TASKS, MIN_TASK_PAIRS // self.table.size)
        return searches(self.tree, queries, self.metric, radius, min(share, most_rows))


def index_tree(table: Array, metric: Metric) -> TreeIndex:
    """At least one row must not be blank."""
    own = _queries(table, metric, metric.unit(1 if metric.is_angular else typical_gap(table)))
    assert own.tree is not None
    first_copies = lru_cache(1)(partial(_first_copies, table, own.tree))
    return TreeIndex(table, metric, own.blank, own.tree, all_lanes(own.tree), first_copies)


def _queries(table: Array, metric: Metric, unit: float) -> Queries:
    points, blank = as_points(table, metric)
    rows = np.delete(np.arange(len(table)), blank) if len(blank) else np.arange(len(table))
    return Queries(points, blank, build_tree(points, rows, unit) if len(rows) else None)


def _first_copies(table: Array, tree: Tree, k: int) -> Array:
    """A row with k earlier copies is nobody's neighbour. Without this, ties would cost n squared.

    Only leaves that hold nothing but copies of one row are looked at.
    """
    chosen = np.ones(len(tree.order), bool)
    leaves = np.flatnonzero(tree.uniform[: len(tree.order) // LEAF])
    if len(leaves):
        places = (leaves[:, None] * LEAF + np.arange(LEAF)).ravel()
        samples = table[tree.order[leaves * LEAF]]
        kinds = np.unique(samples, axis=0, return_inverse=True)[1].ravel().repeat(LEAF)
        ranked = np.argsort(kinds * len(table) + tree.order[places])
        earlier = np.arange(len(places)) - np.searchsorted(kinds[ranked], kinds[ranked])
        chosen[places[ranked]] = earlier < k
    return as_lanes(tree, chosen)
