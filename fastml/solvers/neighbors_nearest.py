"""The exact distance from each row of a table to its k-th nearest row, itself included."""

import math
from collections.abc import Callable

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for
from fastml._layouts.neighbors import LEAF, Points, Search
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.neighbors_metrics import Metric, Table, as_dense, as_scipy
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
PROBES = 64  # rows from which the scale of a table is judged


def kth_distances(table: Table, metric: Metric, k: int) -> Array:
    """One distance for each row; infinite where a sparse graph lists fewer than k neighbours."""
    n = table.shape[0]
    if metric.name == "precomputed":
        if isinstance(table, Compressed):
            return _in_graph(table, k)
        found = lookup(table, 0)
    elif suits_tree(table, metric):
        points, blank = as_points(as_dense(table), metric)
        if not len(blank):
            return metric.distances(_in_tree(points, n, metric, k))
        rows = _checks.compressed("X", as_scipy(table))  # whose scan knows about rows of zeros
        found = scan(rows, rows, metric, 1.0)
    else:
        found = scan(table, table, metric, _typical_value(table))

    def kth(rows: Array) -> Array:
        return np.partition(found.scores(rows), k - 1)[:, k - 1].astype(np.float64)

    return found.distances(np.concatenate(run_tasks(kth, found.batches(np.arange(n)))))


def _in_tree(points: Points, n: int, metric: Metric, k: int) -> Array:
    assert metric.p is not None
    tree = build_tree(points, np.arange(n), metric.unit(_typical_gap(points, n)))
    kernels = kernels_for("neighbors_nearest", size_of(points))
    wanted, everyone, distances = all_lanes(tree), all_lanes(tree), np.empty(n)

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
    ranks[owners[owners == graph.indices]] = k - 1
    ascending = graph.data[np.lexsort((graph.data, owners))]
    distances, listed = np.full(n, np.inf), ranks < counts
    distances[listed] = ascending[(graph.indptr[:-1] + ranks)[listed]]
    return distances


def _typical_gap(points: Points, n: int) -> float:
    """The order of magnitude of the differences between rows."""
    probes = np.s_[:: -(-n // PROBES)]
    rows = (points.wide if len(points.wide) else points.narrow)[probes].astype(np.float64)
    if len(points.lengths):
        rows /= points.lengths[probes, None]
    return _typical_value(abs(np.diff(rows / 2, axis=0)).max(axis=1))


def _typical_value(table: Table) -> float:
    values = table.data if isinstance(table, Compressed) else table.ravel()
    probes = abs(values[:: max(len(values) // PROBES, 1)])
    return float(np.quantile(probes[probes > 0], 0.5, method="lower")) if probes.any() else 1.0
