"""DBSCAN through a k-d tree: count neighbours, unite core points, and assign border points.

Each pass searches anew, so no neighbour is stored. A row's count stops at `min_samples`, and two
cells that are already one cluster are not compared, so a large eps costs neither memory nor time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.dbscan import MIXED, TASK_ROWS, UNASSIGNED, UnionFind
from fastml._layouts.neighbors import (
    LEAF,
    KDTree,
    Points,
    all_lanes,
    as_lanes,
    padded_length,
    scan_work,
)
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import (
    Metric,
    as_points,
    build_tree,
    rows_except,
    run_search,
    searches,
)

# With so many columns boxes prune little, and a search costs what its leaves hold. It then pays to
# give the core points a tree of their own, unless they are most of the rows.
MANY_COLUMNS, MAX_CORE_FRACTION = 16, 0.75
# If a few leaves still visit over half of all rows although they stop early, it is cheaper to
# measure each pair once. The search counts its overheads too, hence the margin above a half.
PROBED_LEAVES, MAX_PAIR_FRACTION = 16, 0.65


class _Core(NamedTuple):
    """Core points whose clusters are known."""

    tree: KDTree
    lanes: Array  # their lanes in each leaf
    cluster_ids: Array  # the id at each position, padded
    leaf_min_ids: Array  # the lowest id in each leaf
    min_id: int  # the lowest id of all


class _Passes(NamedTuple):
    """The passes for one metric and radius. Arrays of rows are in the order of their tree."""

    metric: Metric
    radius: float

    def count_neighbours(self, tree: KDTree, density: Density) -> Array:
        """Return the total weight of each row's neighbours. A count may stop once it suffices."""
        weights = np.empty(0) if density.weights is None else density.weights[tree.order]
        min_weight = math.inf if weights.min(initial=0) < 0 else density.min_weight
        totals, all_rows = np.zeros(len(tree.order)), all_lanes(tree)
        tasks = searches(tree, tree, self.metric, self.radius)

        def count(leaves: Array) -> int:
            active = np.where(leaves, all_rows, 0)
            return run_search(
                tasks,
                kernels.dbscan.passes.count_neighbours,
                active,
                all_rows,
                weights,
                min_weight,
                totals,
            )

        probes = np.zeros(len(all_rows), bool)
        if density.weights is None and tree.tiles.shape[1] >= MANY_COLUMNS and len(tasks) > 1:
            probes[: len(tree.tiles) : -(-len(tree.tiles) // PROBED_LEAVES)] = True
            work = count(probes)
            if choose_counting_route(tree, probes.sum(), work) == "each_pair_once":
                return self._count_pairs(tree, min(density.min_samples, len(totals)))
        count(~probes)
        return totals

    def _count_pairs(self, tree: KDTree, min_count: int) -> Array:
        """Count the neighbours of unweighted rows by measuring each pair once."""
        own_counts, later_counts = np.zeros((2, padded_length(tree)), np.int32)
        tasks = searches(tree, tree, self.metric, self.radius)[::-1]  # the longest first
        run_search(
            tasks,
            kernels.dbscan.passes.count_pairs,
            all_lanes(tree),
            min_count,
            own_counts,
            later_counts,
        )
        return np.asarray(own_counts + later_counts)[: len(tree.order)]

    def link(self, tree: KDTree, lanes: Array) -> _Core:
        """Unite the neighbouring core points in these lanes, and give each set its cluster id."""
        passes, n = kernels.dbscan.passes, padded_length(tree)
        parents, ids = np.empty((2, n), np.int32)
        leaf_min_ids, parts = np.empty(len(lanes), np.int32), spans(n, TASK_ROWS)

        def make_sets(part: slice) -> None:
            parents[part], ids[part] = np.arange(part.start, part.stop, dtype=np.int32), UNASSIGNED

        def label_roots(part: slice) -> None:
            passes.label_roots(tree.order, lanes, part.start, part.stop, parents, ids)

        def label_members(part: slice) -> None:
            passes.label_members(part.start, part.stop, parents, ids)
            leaf_min_ids[part.start // LEAF : part.stop // LEAF] = _leaf_minima(ids[part])

        run_tasks(make_sets, parts)
        union_find = UnionFind(
            parents,
            leaf_roots=np.full(len(lanes), MIXED, np.int32),
            node_roots=np.full(len(tree.bounds), MIXED, np.int32),
        )
        run_search(searches(tree, tree, self.metric, self.radius), passes.link, lanes, union_find)
        run_tasks(label_roots, parts)
        run_tasks(label_members, parts)
        return _Core(tree, lanes, ids, leaf_min_ids, int(leaf_min_ids.min()))

    def assign_border(self, core: _Core, queries: KDTree, active: Array, ids: Array) -> None:
        """Lower the id of each active query to the lowest of a core point within eps."""
        tasks = searches(core.tree, queries, self.metric, self.radius)
        core_arrays = core.lanes, core.cluster_ids, core.leaf_min_ids, core.min_id
        run_search(tasks, kernels.dbscan.passes.assign_border, active, *core_arrays, ids)

    def assign_rows(self, core: _Core, points: Points, rows: Array, cluster_ids: Array) -> None:
        """Write, for some rows, the lowest cluster id of a core point within eps."""
        if len(rows):
            queries = build_tree(points, rows, core.tree.unit)
            ids = np.full(padded_length(queries), UNASSIGNED, np.int32)
            self.assign_border(core, queries, all_lanes(queries), ids)
            _scatter(queries, ids, cluster_ids)


def choose_counting_route(tree: KDTree, n_leaves: int, work: int) -> str:
    """Return "each_pair_once" or "stopping_early", given the work of a trial on some leaves."""
    prunes_little = work > MAX_PAIR_FRACTION * n_leaves * LEAF * scan_work(tree)
    return "each_pair_once" if prunes_little else "stopping_early"


def cluster(
    table: Array, metric: Metric, eps: float, density: Density, advance: Advance
) -> tuple[Array, Array]:
    """Return a mask of the dense rows, and each row's cluster id."""
    n, d = table.shape
    passes = _Passes(metric, metric.radius(eps, d))
    points, zero_rows = as_points(table, metric)
    dense, cluster_ids = np.zeros(n, bool), np.empty(n, np.int32)
    run_tasks(lambda part: cluster_ids[part].fill(UNASSIGNED), spans(n, TASK_ROWS))
    if len(isolated := _isolated(zero_rows, eps)):
        dense[isolated] = (
            1 if density.weights is None else density.weights[isolated]
        ) >= density.min_weight
        cluster_ids[isolated] = np.where(dense[isolated], isolated, UNASSIGNED)
        if len(isolated) == n:
            return dense, cluster_ids

    tree = build_tree(points, rows_except(n, isolated), metric.unit(passes.radius))
    is_core, is_border = _classify(tree, passes.count_neighbours(tree, density), density, dense)
    advance()
    if not is_core.any():
        return dense, cluster_ids

    if d >= MANY_COLUMNS and is_core.mean() < MAX_CORE_FRACTION:
        order, unit = tree.order, tree.unit
        del tree
        tree = build_tree(points, order[is_core], unit)
        core = passes.link(tree, all_lanes(tree))
        _scatter(tree, core.cluster_ids, cluster_ids)
        passes.assign_rows(core, points, order[is_border], cluster_ids)
    else:
        core = passes.link(tree, as_lanes(tree, is_core))
        passes.assign_border(core, tree, as_lanes(tree, is_border), core.cluster_ids)
        _scatter(tree, core.cluster_ids, cluster_ids)
    return dense, cluster_ids


def border_assigner(
    table: Array, metric: Metric, eps: float, clusters: Array
) -> Callable[[Array], Array]:
    """Index the core points, and return a function that labels new rows.

    That function gives each row the lowest of `clusters` among its neighbours.
    """
    points, zero_rows = as_points(table, metric)
    candidates = np.setdiff1d(
        np.flatnonzero(clusters != UNASSIGNED), _isolated(zero_rows, eps), True
    )
    if not len(candidates):
        return lambda rows: np.full(len(rows), UNASSIGNED, np.int32)
    passes = _Passes(metric, metric.radius(eps, table.shape[1]))
    tree = build_tree(points, candidates, metric.unit(passes.radius))
    cluster_ids = np.full(padded_length(tree), UNASSIGNED, np.int32)
    cluster_ids[: len(candidates)] = clusters[tree.order]
    core = _Core(
        tree, all_lanes(tree), cluster_ids, _leaf_minima(cluster_ids), int(cluster_ids.min())
    )

    def assign_border(rows: Array) -> Array:
        query_points, zero_rows = as_points(rows, metric)
        labels = np.full(len(rows), UNASSIGNED, np.int32)
        passes.assign_rows(
            core, query_points, rows_except(len(rows), _isolated(zero_rows, eps)), labels
        )
        return labels

    return assign_border


def _classify(tree: KDTree, totals: Array, density: Density, dense: Array) -> tuple[Array, Array]:
    """Mark the rows that are `dense`. Return masks of the core and possible border positions."""
    is_core, is_border = np.empty((2, len(totals)), bool)

    def classify(part: slice) -> None:
        rows = tree.order[part]
        dense[rows] = is_dense = totals[part] >= density.min_weight
        is_core[part] = core = density.core(is_dense, rows)
        is_border[part] = ~core & (totals[part] > 1) if density.weights is None else ~core

    run_tasks(classify, spans(len(totals), TASK_ROWS))
    return is_core, is_border


def _scatter(tree: KDTree, by_position: Array, by_row: Array) -> None:
    """Copy values from the order of a tree to that of its table."""

    def scatter(part: slice) -> None:
        by_row[tree.order[part]] = by_position[part]

    run_tasks(scatter, spans(len(tree.order), TASK_ROWS))


def _leaf_minima(ids: Array) -> Array:
    return np.minimum.reduceat(ids, np.arange(0, len(ids), LEAF))


def _isolated(zero_rows: Array, eps: float) -> Array:
    """Return the rows of zeros if eps is below 1, their cosine distance from all other rows."""
    return zero_rows if eps < 1 else zero_rows[:0]
