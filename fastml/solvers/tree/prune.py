"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

The pruned tree minimises its impurity plus alpha for each leaf. As alpha rises, a split is pruned
together with the stronger splits below it, once alpha reaches their mean gain. One pass from the
leaves up finds these groups by merging heaps, in O(n log^2 n). Searching for each weakest link in
turn would be quadratic.
"""

import heapq
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.tree import LEAF, UNDEFINED
from fastml._typing import Array
from fastml.solvers.tree.cart import Tree
from fastml.solvers.tree.predict import checked_nodes, parents

# Splits that are pruned together: their mean gain (negated for the heap), their total gain and
# their number.
Group = tuple[float, float, int]


class PruningPath(NamedTuple):
    """The steps of minimal cost-complexity pruning.

    Attributes
    ----------
    ccp_alphas : ndarray of shape (n_steps,)
        The alphas at which the pruned tree changes, in ascending order from zero.
    impurities : ndarray of shape (n_steps,)
        The weighted mean impurity of the leaves of the tree that is pruned at each alpha.
    """

    ccp_alphas: Array
    impurities: Array


def pruning_path(tree: Tree) -> PruningPath:
    """Compute the cost-complexity pruning path, from the whole tree to its root alone.

    Parameters
    ----------
    tree : Tree
        A fitted tree.

    Returns
    -------
    PruningPath
        The alphas at which the pruned tree changes, and its impurity at each.
    """
    nodes = checked_nodes(tree)
    groups = np.array(sorted(_weakest_links(nodes, tree.gain)[1], reverse=True)).reshape(-1, 3)
    leaves, root = nodes[nodes["left_child"] == LEAF], nodes[0]
    whole = leaves["impurity"] @ (
        leaves["weighted_n_node_samples"] / root["weighted_n_node_samples"]
    )
    alphas, rises = -groups[:, 0] * root["impurity"], groups[:, 1].cumsum() * root["impurity"]
    return PruningPath(np.r_[0, alphas], whole + np.r_[0, rises])


def prune_tree(tree: Tree, ccp_alpha: float) -> Tree:
    """Prune a tree by minimal cost-complexity pruning.

    Parameters
    ----------
    tree : Tree
        A fitted tree, which is left unchanged.
    ccp_alpha : float
        The cost of a leaf, in units of impurity. Zero prunes nothing.

    Returns
    -------
    Tree
        The smallest subtree that minimises its impurity plus `ccp_alpha` for each leaf.
    """
    if _checks.real("ccp_alpha", ccp_alpha, 0) == 0:
        return tree
    return subtree(tree, critical_alphas(tree) > ccp_alpha)


def critical_alphas(tree: Tree) -> Array:
    """Return the alpha from which each node is a leaf, unless it is pruned with one above it."""
    nodes = checked_nodes(tree)
    alphas = _weakest_links(nodes, tree.gain)[0]
    alphas[alphas > 0] *= nodes["impurity"][0]  # which may be infinite
    return alphas


def cut_tree(tree: Tree, max_depth: int, min_split: int) -> Tree:
    """Return the tree that would have grown under these stricter `split_limits`.

    No split depends on those limits, nor on the order of growth, unless the leaves are limited.
    """
    nodes = tree.nodes
    is_inner = nodes["left_child"] != LEAF
    splits = is_inner & (tree.depth < max_depth) & (nodes["n_node_samples"] >= min_split)
    return tree if np.array_equal(splits, is_inner) else subtree(tree, splits)


def subtree(tree: Tree, splits: Array) -> Tree:
    """Return the part of the tree that is reached from the root through the marked `splits`."""
    nodes = checked_nodes(tree)
    ancestors = parents(nodes)
    kept = splits[ancestors]
    kept[0] = True
    while ancestors.any():  # each round looks twice as far up
        kept &= kept[ancestors]
        ancestors = ancestors[ancestors]
    nodes, splits, number = nodes.compress(kept), splits[kept], np.cumsum(kept) - 1
    for field in "left_child", "right_child":
        nodes[field] = np.where(splits, number[nodes[field]], LEAF)
    for field, default in (
        ("feature", UNDEFINED),
        ("threshold", UNDEFINED),
        ("missing_go_to_left", 0),
    ):
        nodes[field][~splits] = default
    gain = tree.gain[kept] * splits
    bits = None if tree.left_categories is None else tree.left_categories[kept] * splits[:, None]
    return Tree(nodes, tree.value[kept], gain, tree.depth[kept], tree.n_features, bits)


def _weakest_links(nodes: Array, gain: Array) -> tuple[Array, list[Group]]:
    """Return the mean gain at which each split is pruned, and the groups of the whole tree.

    A split goes earlier than that if one above it is pruned first.
    """
    parent, critical_gain = parents(nodes).tolist(), np.zeros(len(nodes))
    inner = np.flatnonzero(nodes["left_child"] != LEAF)[::-1]
    below: dict[int, list[Group]] = {}
    groups: list[Group] = []
    for node, total in zip(inner.tolist(), gain[inner].tolist(), strict=True):
        groups, count = below.pop(node, []), 1
        while groups and -groups[0][0] >= total / count:
            _, more, splits = heapq.heappop(groups)
            total, count = total + more, count + splits
        critical_gain[node] = total / count
        heapq.heappush(groups, (-total / count, total, count))
        smaller, groups = sorted([below.get(parent[node], []), groups], key=len)
        for group in smaller:
            heapq.heappush(groups, group)
        below[parent[node]] = groups
    return critical_gain, groups
