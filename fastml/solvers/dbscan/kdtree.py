"""DBSCAN through a k-d tree: count neighbours, unite core points, and assign border points.

Each pass searches anew, so no neighbour is stored. A row's count stops at `min_samples`, and two
cells that are already one cluster are not compared, so a large eps costs neither memory nor time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.dbscan import MIXED, UNASSIGNED, UnionFind
from fastml._layouts.neighbors import LEAF, KDTree, all_lanes, as_lanes, padded_length, scan_work
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import Metric, as_points, build_tree, run_search, searches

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
    cluster_ids: Array  # the id at each position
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

    def link(self, tree: KDTree, core: Array) -> Array:
        """Unite neighbouring core points, and return the cluster id at each position."""
        lanes = as_lanes(tree, core)
        union_find = UnionFind(
            parents=np.arange(padded_length(tree), dtype=np.int32),
            leaf_roots=np.full(len(lanes), MIXED, np.int32),
            node_roots=np.full(len(tree.bounds), MIXED, np.int32),
        )
        tasks = searches(tree, tree, self.metric, self.radius)
        run_search(tasks, kernels.dbscan.passes.link, lanes, union_find)
        cluster_ids = np.full(padded_length(tree), UNASSIGNED, np.int32)
        kernels.dbscan.passes.label_components(tree.order, lanes, union_find.parents, cluster_ids)
        return cluster_ids

    def assign_border(self, core: _Core, queries: KDTree, active: Array) -> Array:
        """Return, for each active query, the lowest cluster id of a core point within eps."""
        found = np.full(padded_length(queries), UNASSIGNED, np.int32)
        tasks = searches(core.tree, queries, self.metric, self.radius)
        core_arrays = core.lanes, core.cluster_ids, core.leaf_min_ids, core.min_id
        run_search(tasks, kernels.dbscan.passes.assign_border, active, *core_arrays, found)
        return found[: len(queries.order)]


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
    dense, cluster_ids = np.zeros(n, bool), np.full(n, UNASSIGNED, np.int32)
    if len(isolated := _isolated(zero_rows, eps)):
        dense[isolated] = (
            1 if density.weights is None else density.weights[isolated]
        ) >= density.min_weight
        cluster_ids[isolated] = np.where(dense[isolated], isolated, UNASSIGNED)
        if len(isolated) == n:
            return dense, cluster_ids

    tree = build_tree(points, np.delete(np.arange(n), isolated), metric.unit(passes.radius))
    order, totals = tree.order, passes.count_neighbours(tree, density)
    dense[order] = is_dense = totals >= density.min_weight
    core = density.core(is_dense, order)
    border = ~core & (totals > 1) if density.weights is None else ~core
    del totals
    advance()
    if not core.any():
        return dense, cluster_ids

    if d >= MANY_COLUMNS and core.mean() < MAX_CORE_FRACTION:
        unit = tree.unit
        del tree
        tree = build_tree(points, order[core], unit)
        found = passes.link(tree, core[core])
        cluster_ids[tree.order] = found[: len(tree.order)]
        if border.any():
            queries = build_tree(points, order[border], unit)
            cluster_ids[queries.order] = passes.assign_border(
                _core(tree, found), queries, all_lanes(queries)
            )
    else:
        found = passes.link(tree, core)
        assigned = passes.assign_border(_core(tree, found), tree, as_lanes(tree, border))
        cluster_ids[order] = np.minimum(found[: len(order)], assigned, out=assigned)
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
    core = _core(tree, cluster_ids)

    def assign_border(rows: Array) -> Array:
        query_points, zero_rows = as_points(rows, metric)
        active = np.delete(np.arange(len(rows)), _isolated(zero_rows, eps))
        labels = np.full(len(rows), UNASSIGNED, np.int32)
        if len(active):
            queries = build_tree(query_points, active, tree.unit)
            labels[queries.order] = passes.assign_border(core, queries, all_lanes(queries))
        return labels

    return assign_border


def _core(tree: KDTree, cluster_ids: Array) -> _Core:
    leaf_min_ids = cluster_ids.reshape(-1, LEAF).min(axis=1)
    return _Core(
        tree,
        as_lanes(tree, cluster_ids != UNASSIGNED),
        cluster_ids,
        leaf_min_ids,
        int(leaf_min_ids.min()),
    )


def _isolated(zero_rows: Array, eps: float) -> Array:
    """Return the rows of zeros if eps is below 1, their cosine distance from all other rows."""
    return zero_rows if eps < 1 else zero_rows[:0]
