"""Condense a single-linkage tree, choose its clusters, and label the rows.

As the density rises, a cluster loses rows until it splits into two of at least `min_size`, or
vanishes. Its *stability* is the sum over its rows of the range of densities at which it holds them.
"""

from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.hdbscan import IN_CLUSTER, NOISE, CondensedTree
from fastml._runtime.pool import spans
from fastml._typing import Array
from fastml.solvers.hdbscan.hierarchy import CALL_ROWS, roots

ROOT = 0


class Selection(NamedTuple):
    """The checked parameters that say which clusters are chosen."""

    min_size: int
    max_size: float
    method: str
    epsilon: float
    allows_root: bool


def checked_selection(
    min_cluster_size: int,
    max_cluster_size: int | None,
    cluster_selection_method: str,
    cluster_selection_epsilon: float,
    allow_single_cluster: bool,
) -> Selection:
    is_unlimited = max_cluster_size is None
    return Selection(
        _checks.integer("min_cluster_size", min_cluster_size, 2),
        np.inf if is_unlimited else _checks.integer("max_cluster_size", max_cluster_size, 1),
        _checks.choice("cluster_selection_method", cluster_selection_method, ("eom", "leaf")),
        _checks.real("cluster_selection_epsilon", cluster_selection_epsilon, 0),
        _checks.boolean("allow_single_cluster", allow_single_cluster),
    )


@np.errstate(divide="ignore", over="ignore")  # a distance of zero is an infinite density
def select_clusters(linkage: Array, selection: Selection) -> tuple[Array, Array, Array]:
    """Return each row's label and probability, and the distance at which each cluster begins."""
    tree = _condensed(linkage, selection.min_size)
    deaths = np.zeros(len(tree.parents))  # the highest density at which each holds a row
    np.maximum.at(deaths, tree.owners, tree.exits)
    np.maximum.at(deaths, tree.parents, tree.births)
    is_chosen = _leaves(tree) if selection.method == "leaf" else _most_stable(tree, selection)
    if selection.epsilon:
        is_chosen = _widened(tree, is_chosen, selection)
    tops = _highest_chosen(tree.parents, is_chosen)
    chosen = np.flatnonzero(is_chosen & (tops == np.arange(len(tops))))
    numbers = np.full(len(tops), NOISE)
    numbers[chosen] = np.arange(len(chosen))

    labels, births = numbers[tops].take(tree.owners), tree.births[chosen]
    if is_chosen[ROOT]:  # it holds every row at first, so it counts only from a higher density on
        births[ROOT] = 1 / selection.epsilon if selection.epsilon else deaths[ROOT]
        labels[tree.exits < births[ROOT]] = NOISE
    peaks = deaths[tops].take(tree.owners)
    probabilities = np.divide(tree.exits, peaks, np.ones(len(labels)), where=tree.exits < peaks)
    return labels, probabilities * (labels != NOISE), 1 / births


def _condensed(linkage: Array, min_size: int) -> CondensedTree:
    """Return the condensed tree, with the owners and exits of the rows alone."""
    n = len(linkage) + 1
    children = np.column_stack([linkage["left_node"], linkage["right_node"]])
    merges = children, linkage["value"].copy(), linkage["cluster_size"].copy()
    most = 2 * (n // min_size) + 1
    clusters = np.zeros(most, np.int64), np.zeros(most), np.zeros(most, np.int64)
    tree = CondensedTree(np.zeros(2 * n - 1, np.int64), np.full(2 * n - 1, IN_CLUSTER), *clusters)
    counts, queue = np.ones(2, np.int64), np.full(n - 1, n - 2)
    for steps in spans(n - 1, CALL_ROWS):
        kernels.hdbscan.hierarchy.condense(
            *merges, min(min_size, n), steps.start, steps.stop, counts, queue, tree
        )
    return CondensedTree(tree.owners[:n], tree.exits[:n], *(part[: counts[1]] for part in clusters))


def _leaves(tree: CondensedTree) -> Array:
    """Return a mask of the clusters that do not split. The root is never one."""
    return np.asarray(np.bincount(tree.parents, minlength=len(tree.parents)) == 0)


def _most_stable(tree: CondensedTree, selection: Selection) -> Array:
    """Return a mask of the clusters that are at least as stable as any choice of their parts.

    This is the excess of mass. The size of the root is that at its split, as only those rows count.
    """

    def excess(owners: Array, densities: Array, sizes: Array | int) -> Array:
        births = tree.births.take(owners)
        ranges = np.subtract(densities, births, np.zeros(len(owners)), where=densities > births)
        return np.bincount(owners, ranges * sizes, len(tree.parents))

    own = excess(tree.owners, tree.exits, 1) + excess(tree.parents, tree.births, tree.sizes)
    sizes, parents = tree.sizes.copy(), tree.parents.tolist()
    sizes[ROOT] = tree.sizes[tree.parents == ROOT].sum()
    stabilities = np.where(sizes > selection.max_size, -1, own).tolist()
    of_parts = [0.0] * len(parents)
    for cluster in range(len(parents) - 1, ROOT, -1):
        of_parts[parents[cluster]] += max(stabilities[cluster], of_parts[cluster])
    is_chosen: Array = np.greater_equal(stabilities, of_parts)
    is_chosen[ROOT] &= selection.allows_root
    return is_chosen


def _widened(tree: CondensedTree, is_chosen: Array, selection: Selection) -> Array:
    """Replace each cluster that begins below epsilon with its first ancestor that begins above it.

    This is the hybrid selection of Malzer and Baum (2020).
    """
    clusters, distances = np.arange(len(is_chosen)), 1 / tree.births
    stops = (distances > selection.epsilon) | ((tree.parents == ROOT) & (not selection.allows_root))
    ancestors = roots(np.where(stops, clusters, tree.parents))
    widened = np.zeros(len(clusters), bool)
    widened[np.where(distances < selection.epsilon, ancestors, clusters)[is_chosen]] = True
    return widened


def _highest_chosen(parents: Array, is_chosen: Array) -> Array:
    """Return the highest chosen cluster on each one's path from the root, or else itself."""
    tops, chosen = list(range(len(parents))), is_chosen.tolist()
    for cluster, parent in enumerate(parents.tolist()):
        if chosen[tops[parent]]:
            tops[cluster] = tops[parent]
    return np.array(tops)
