"""The edges of a spanning tree, and the single-linkage tree that they give."""

from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.hdbscan import MERGE, NOISE
from fastml._runtime.pool import spans
from fastml._typing import Array

CALL_ROWS = 1 << 18  # the steps of one call of a serial kernel


class Edges(NamedTuple):
    """Pairs of rows, with their distances."""

    first: Array
    second: Array
    lengths: Array

    def subset(self, chosen: Array) -> "Edges":
        return Edges(*(part.take(chosen) for part in self))

    def weights(self, cores: Array, alpha: float = 1) -> Array:
        """Return the mutual reachability distances."""
        larger = np.maximum(cores.take(self.first), cores.take(self.second))
        return np.asarray(np.maximum(larger, self.lengths / alpha, out=larger))


def joined(parts: list[Edges]) -> Edges:
    none = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Edges(*map(np.concatenate, zip(none, *parts, strict=True)))


def ranked(edges: Edges, weights: Array) -> tuple[Edges, Array]:
    """Sort edges by weight, then by length, and then by their lower and their higher row."""
    order = weights.argsort()  # much faster than a sort by several keys, which only ties need
    weights = weights.take(order)
    same = np.pad(weights[1:] == weights[:-1], 1)
    places = np.flatnonzero(same[1:] | same[:-1])
    tied = edges.subset(order[places])
    lower, higher = np.minimum(tied.first, tied.second), np.maximum(tied.first, tied.second)
    order[places] = order[places[np.lexsort((lower << 32 | higher, tied.lengths, weights[places]))]]
    return edges.subset(order), weights


def single_linkage(edges: Edges, heights: Array) -> Array:
    """Return the merges that the ranked edges of a spanning tree make.

    The left node is on the side of row 0, as in scikit-learn, so clusters are numbered as there.
    """
    n, loops = len(heights) + 1, kernels.hdbscan.hierarchy
    degrees, parents = np.zeros((2, n), np.int64)
    for ours, theirs in (edges.first, edges.second), (edges.second, edges.first):
        np.add.at(degrees, ours, 1)
        np.bitwise_xor.at(parents, ours, theirs)
    for rows in spans(n, CALL_ROWS):
        loops.find_parents(rows.start, rows.stop, degrees, parents)
    left = np.where(parents.take(edges.second) == edges.first, edges.first, edges.second)
    children = np.column_stack([left, left ^ edges.first ^ edges.second])

    sets, nodes, sizes = np.full(n, -1, np.int32), np.arange(n), np.empty(n - 1, np.int64)
    for some in spans(n - 1, CALL_ROWS):
        loops.merge_edges(some.start, some.stop, sets, nodes, children, sizes)
    linkage = np.empty(n - 1, MERGE)
    linkage["left_node"], linkage["right_node"] = children.T
    linkage["value"], linkage["cluster_size"] = heights, sizes
    return linkage


def checked_linkage(linkage: Any) -> Array:
    """Return the merges of a single-linkage tree, and refuse anything that is not one.

    Parameters
    ----------
    linkage : structured array of shape (n_samples - 1,)
        As in `HDBSCANResult`.

    Returns
    -------
    structured array of shape (n_samples - 1,)
    """
    if getattr(linkage, "ndim", 0) != 1 or linkage.dtype.names != MERGE.names or not len(linkage):
        raise ValueError(f"The linkage must be a list of merges with the fields {MERGE.names}.")
    linkage, n = linkage.astype(MERGE, copy=False), len(linkage) + 1
    children = np.array([linkage["left_node"], linkage["right_node"]])
    are_earlier = ((children >= 0) & (children < np.arange(n, 2 * n - 1))).all()
    if not (are_earlier and np.bincount(children.ravel()).max() == 1):
        raise ValueError("The linkage must merge each node once, after the merge that makes it.")
    sizes = np.append(np.ones(n, np.int64), linkage["cluster_size"])
    if (sizes[children].sum(axis=0) != sizes[n:]).any() or not (linkage["value"] >= 0).all():
        raise ValueError("The linkage has a wrong size, or a distance that is negative or NaN.")
    return np.asarray(linkage)


def cut_linkage(linkage: Any, cut_distance: float, min_cluster_size: int = 5) -> Array:
    """Label the clusters that the merges below one distance make.

    Parameters
    ----------
    linkage : structured array of shape (n_samples - 1,)
        As in `HDBSCANResult`.
    cut_distance : float
        Only merges at a smaller distance are made.
    min_cluster_size : int
        The rows of a smaller cluster are noise.

    Returns
    -------
    ndarray of shape (n_samples,)
        Each row's cluster, or -1. Clusters are numbered in the order of their first rows.
    """
    linkage = checked_linkage(linkage)
    cut_distance = _checks.real("cut_distance", cut_distance, 0, ends="[]")
    min_cluster_size = _checks.integer("min_cluster_size", min_cluster_size, 1)
    n, made = len(linkage) + 1, np.flatnonzero(linkage["value"] < cut_distance)
    parents = np.arange(2 * n - 1)
    parents[linkage["left_node"][made]] = parents[linkage["right_node"][made]] = n + made
    tops = roots(parents)[:n]
    nodes, firsts, sizes = np.unique(tops, return_index=True, return_counts=True)
    large, numbers = sizes >= min_cluster_size, np.full(len(parents), NOISE)
    numbers[nodes[large][firsts[large].argsort()]] = np.arange(np.count_nonzero(large))
    return np.asarray(numbers[tops])


def roots(parents: Array) -> Array:
    """Return the root of each node of a forest, by pointer jumping. A root is its own parent."""
    while not np.array_equal(above := parents.take(parents), parents):
        parents = above
    return parents
