"""DBSCAN through a k-d tree: weigh neighbourhoods, link core points, adopt the border.

Each pass searches anew, so no neighbour is stored. A row's count stops once it is enough, and two
cells that are already one cluster are not compared: a large eps costs neither memory nor time.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for, minor_step
from fastml._layouts.dbscan import MIXED, NO_LEADER, Forest
from fastml._layouts.neighbors import LEAF, Tree
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import (
    Metric,
    all_lanes,
    as_lanes,
    as_points,
    build_tree,
    places,
    run_search,
    scan_work,
    searches,
)

# With so many columns boxes prune little, and a search costs what its leaves hold. It then pays to
# give the core points a tree of their own, unless they are most of the rows.
MANY_COLUMNS, MAX_CORE = 16, 0.75
# And if a few leaves, stopping early, still meet over half of all rows, it pays to give up stopping
# and measure each pair once. The search counts its overheads too, hence the margin.
PROBED_LEAVES, MAX_PAIRS = 16, 0.65


class _Core(NamedTuple):
    """Core points whose clusters are known."""

    tree: Tree
    lanes: Array  # their places in the tree
    leaders: Array  # of each place
    lowest: Array  # of the leaders in each leaf
    least: int  # of them all


class _Passes(NamedTuple):
    """The passes for one ball. Arrays of rows are in the order of their tree."""

    kernels: ModuleType
    minor_kernels: ModuleType  # for the passes that skip most pairs
    metric: Metric
    radius: float

    def weigh(self, tree: Tree, density: Density) -> Array:
        """The weight of each row's neighbours: all of it, or at least enough."""
        weights = np.empty(0) if density.weights is None else density.weights[tree.order]
        enough = math.inf if weights.min(initial=0) < 0 else density.enough
        totals, everyone = np.zeros(len(tree.order)), all_lanes(tree)
        tasks = searches(tree, tree, self.metric, self.radius)

        def weigh(kernels: ModuleType, leaves: Array) -> int:
            wanted = np.where(leaves, everyone, 0)
            return run_search(tasks, kernels.weigh, wanted, everyone, weights, enough, totals)

        probes = np.zeros(len(everyone), bool)
        if density.weights is None and tree.tiles.shape[1] >= MANY_COLUMNS and len(tasks) > 1:
            probes[: len(tree.tiles) : -(-len(tree.tiles) // PROBED_LEAVES)] = True
            work = weigh(self.minor_kernels, probes)
            if work > MAX_PAIRS * probes.sum() * LEAF * scan_work(tree):
                return self._count_pairs(tree, min(density.min_samples, len(totals)))
        weigh(self.kernels, ~probes)
        return totals

    def _count_pairs(self, tree: Tree, enough: int) -> Array:
        ours, theirs = np.zeros((2, places(tree)), np.int32)
        tasks = searches(tree, tree, self.metric, self.radius)[::-1]  # the longest first
        run_search(tasks, self.kernels.count_pairs, all_lanes(tree), enough, ours, theirs)
        return np.asarray(ours + theirs)[: len(tree.order)]

    def link(self, tree: Tree, core: Array) -> Array:
        """The leader of each core point."""
        lanes = as_lanes(tree, core)
        forest = Forest(
            parents=np.arange(places(tree), dtype=np.int32),
            leaf_heads=np.full(len(lanes), MIXED, np.int32),
            node_heads=np.full(len(tree.bounds), MIXED, np.int32),
        )
        tasks = searches(tree, tree, self.metric, self.radius)
        run_search(tasks, self.minor_kernels.link, lanes, forest)
        leaders = np.full(places(tree), NO_LEADER, np.int32)
        self.minor_kernels.elect(tree.order, lanes, forest.parents, leaders)
        return leaders

    def adopt(self, core: _Core, queries: Tree, wanted: Array) -> Array:
        """For each query of the wanted lanes, the lowest leader within reach."""
        found = np.full(places(queries), NO_LEADER, np.int32)
        tasks = searches(core.tree, queries, self.metric, self.radius)
        offer = core.lanes, core.leaders, core.lowest, core.least
        run_search(tasks, self.minor_kernels.adopt, wanted, *offer, found)
        return found[: len(queries.order)]


def cluster(
    table: Array, metric: Metric, eps: float, density: Density, advance: Advance
) -> tuple[Array, Array]:
    """Which rows are dense, and each row's leader."""
    n, d = table.shape
    passes = _passes(table, metric, eps)
    points, blank = as_points(table, metric)
    dense, leaders = np.zeros(n, bool), np.full(n, NO_LEADER, np.int32)
    if len(lonely := _lonely(blank, eps)):
        dense[lonely] = (
            1 if density.weights is None else density.weights[lonely]
        ) >= density.enough
        leaders[lonely] = np.where(dense[lonely], lonely, NO_LEADER)
        if len(lonely) == n:
            return dense, leaders

    tree = build_tree(points, np.delete(np.arange(n), lonely), metric.unit(passes.radius))
    order, totals = tree.order, passes.weigh(tree, density)
    dense[order] = enough = totals >= density.enough
    core = density.core(enough, order)
    border = ~core & (totals > 1) if density.weights is None else ~core
    del totals
    advance()
    if not core.any():
        return dense, leaders

    if d >= MANY_COLUMNS and core.mean() < MAX_CORE:
        unit = tree.unit
        del tree
        tree = build_tree(points, order[core], unit)
        found = passes.link(tree, core[core])
        leaders[tree.order] = found[: len(tree.order)]
        if border.any():
            queries = build_tree(points, order[border], unit)
            leaders[queries.order] = passes.adopt(_core(tree, found), queries, all_lanes(queries))
    else:
        found = passes.link(tree, core)
        adopted = passes.adopt(_core(tree, found), tree, as_lanes(tree, border))
        leaders[order] = np.minimum(found[: len(order)], adopted, out=adopted)
    return dense, leaders


def adopter(table: Array, metric: Metric, eps: float, clusters: Array) -> Callable[[Array], Array]:
    """Index a table. The result gives new rows the lowest of `clusters` among their neighbours."""
    points, blank = as_points(table, metric)
    offered = np.setdiff1d(np.flatnonzero(clusters != NO_LEADER), _lonely(blank, eps), True)
    if not len(offered):
        return lambda rows: np.full(len(rows), NO_LEADER, np.int32)
    tree = build_tree(points, offered, metric.unit(metric.radius(eps, table.shape[1])))
    leaders = np.full(places(tree), NO_LEADER, np.int32)
    leaders[: len(offered)] = clusters[tree.order]
    core = _core(tree, leaders)

    def adopt(rows: Array) -> Array:
        passes = _passes(max(rows, table, key=len), metric, eps)
        asking, blank = as_points(rows, metric)
        wanted = np.delete(np.arange(len(rows)), _lonely(blank, eps))
        labels = np.full(len(rows), NO_LEADER, np.int32)
        if len(wanted):
            queries = build_tree(asking, wanted, tree.unit)
            labels[queries.order] = passes.adopt(core, queries, all_lanes(queries))
        return labels

    return adopt


def _core(tree: Tree, leaders: Array) -> _Core:
    lowest = leaders.reshape(-1, LEAF).min(axis=1)
    return _Core(tree, as_lanes(tree, leaders != NO_LEADER), leaders, lowest, int(lowest.min()))


def _passes(table: Array, metric: Metric, eps: float) -> _Passes:
    with minor_step():
        minor_kernels = kernels_for("dbscan.passes", table.size)
    radius = metric.radius(eps, table.shape[1])
    return _Passes(kernels_for("dbscan.passes", table.size), minor_kernels, metric, radius)


def _lonely(blank: Array, eps: float) -> Array:
    """Rows of zeros are at a cosine distance of 1 from all others: below that they stand alone."""
    return blank if eps < 1 else blank[:0]
