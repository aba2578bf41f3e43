"""The exact distance from each row of a table to its k-th nearest row, itself included."""

import math
from collections.abc import Callable

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.neighbors import LEAF, Points, Search, Tree
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.neighbors_metrics import Metric, Table, as_dense, stored_diagonal
from fastml.solvers.neighbors_scan import lookup, scan
from fastml.solvers.neighbors_tree import (
    all_lanes,
    as_points,
    build_tree,
    complete,
    searches,
    size_of,
    suits_tree,
)

HEAP_VALUES = 1 << 18  # distances that one task keeps
MOST_SPARSE_POWER = 16  # leaves gaps a range of 1e19 on either side of the typical value
PROBES = 64  # rows from which the scale of a table is judged


def kth_distances(table: Table, metric: Metric, k: int) -> Array:
    """One distance for each row; infinite where a sparse graph lists fewer than k neighbours."""
    n = table.shape[0]
    if metric.name == "precomputed":
        if isinstance(table, Compressed):
            return _in_graph(table, k)
        found = lookup(table, 0)
    elif suits_tree(table, metric):
        return _in_dense_rows(np.ascontiguousarray(as_dense(table)), metric, k)
    elif isinstance(table, Compressed) and MOST_SPARSE_POWER < (metric.p or 0) < math.inf:
        raise UnsupportedOptionError(
            f"The k-distances of sparse rows take p up to {MOST_SPARSE_POWER}, or infinity; got "
            f"p={metric.p}, whose powers could overflow. Make X dense."
        )
    else:
        found = scan(table, table, metric, _typical_value(table))

    def kth(rows: Array) -> Array:
        return np.partition(found.scores(rows), k - 1)[:, k - 1].astype(np.float64)

    return found.distances(np.concatenate(run_tasks(kth, found.batches(np.arange(n)))))


def _in_dense_rows(table: Array, metric: Metric, k: int) -> Array:
    """Rows of zeros stay out of the tree: each is at a cosine distance of 1 from all others."""
    points, blank = as_points(table, metric)
    rows, distances = np.delete(np.arange(len(table)), blank), np.ones(len(table))

    def kth(rank: int) -> Array:
        if not 1 < rank <= len(rows):
            return np.full(len(rows), 0 if rank <= 1 else np.inf)
        unit = metric.unit(_typical_gap(table, points))
        return metric.distances(_in_tree(build_tree(points, rows, unit), metric, rank)[rows])

    found = kth(k)
    if len(blank) and (found > 1).any():
        found = np.minimum(found, np.maximum(kth(k - len(blank)), 1))
    distances[rows] = found
    return distances


def _in_tree(tree: Tree, metric: Metric, k: int) -> Array:
    """The k-distances of the tree's rows, indexed by row."""
    assert metric.p is not None
    kernels = kernels_for("neighbors_nearest", size_of(tree.points))
    wanted, everyone, distances = all_lanes(tree), all_lanes(tree), np.empty(tree.order.max() + 1)

    def fill(start: Callable[[], Search]) -> None:
        search = start()
        first, stop = search.cursor[0]["start"] * LEAF, search.cursor[0]["stop"] * LEAF
        rows, heaps = tree.order[first:stop], np.zeros((stop - first, k))
        heaps[: len(rows)] = np.inf
        complete(search, kernels.find_nearest, wanted, everyone, heaps)
        distances[rows] = heaps[: len(rows), 0] * tree.unit

    run_tasks(fill, searches(tree, tree, metric.p, math.inf, HEAP_VALUES // k))
    return distances


def _in_graph(graph: Compressed, k: int) -> Array:
    n, counts = graph.width, np.diff(graph.indptr)
    owners = np.repeat(np.arange(n), counts)
    ranks = np.full(n, k - 2)  # a row is its own first neighbour, unless the diagonal is stored
    ranks[stored_diagonal(graph)] = k - 1
    ascending = graph.data[np.lexsort((graph.data, owners))]
    distances, listed = np.full(n, np.inf), ranks < counts
    distances[listed] = ascending[(graph.indptr[:-1] + ranks)[listed]]
    return distances


def _typical_gap(table: Array, points: Points) -> float:
    """The order of magnitude of the differences between rows."""
    probes = np.s_[:: -(-len(table) // PROBES)]
    rows = table[probes].astype(np.float64)
    if len(points.lengths):
        rows /= points.lengths[probes, None]
    return _typical_value(abs(np.diff(rows / 2, axis=0)).max(axis=1))


def _typical_value(table: Table) -> float:
    values = table.data if isinstance(table, Compressed) else table.ravel("K")
    probes = abs(values[:: max(len(values) // PROBES, 1)])
    return float(np.quantile(probes[probes > 0], 0.5, method="lower")) if probes.any() else 1.0
