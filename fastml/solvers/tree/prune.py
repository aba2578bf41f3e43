"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone).

The pruned tree minimises its impurity plus alpha for each leaf. As alpha rises, a split falls
together with those below it that outlast it, at their mean gain. One pass from the leaves up finds
these groups by merging heaps, in O(n log^2 n), where searching for each weakest link is quadratic.
"""

import heapq
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.tree import LEAF, UNDEFINED
from fastml._typing import Array
from fastml.solvers.tree.cart import Tree
from fastml.solvers.tree.predict import checked_nodes, parents

Group = tuple[float, float, int]  # its mean gain, negated for the heap; its gain; its splits


class PruningPath(NamedTuple):
    """The alphas at which the pruned tree changes, from zero up, and its impurity from each on."""

    ccp_alphas: Array
    impurities: Array


def pruning_path(tree: Tree) -> PruningPath:
    """The path from the whole `tree` to its root alone."""
    nodes = checked_nodes(tree)
    groups = np.array(sorted(_collapse(nodes, tree.gain)[1], reverse=True)).reshape(-1, 3)
    leaves, root = nodes[nodes["left_child"] == LEAF], nodes[0]
    whole = leaves["impurity"] @ (
        leaves["weighted_n_node_samples"] / root["weighted_n_node_samples"]
    )
    alphas, rises = -groups[:, 0] * root["impurity"], groups[:, 1].cumsum() * root["impurity"]
    return PruningPath(np.r_[0, alphas], whole + np.r_[0, rises])


def prune_tree(tree: Tree, ccp_alpha: float) -> Tree:
    """The smallest subtree of least cost at the complexity `ccp_alpha`. Zero prunes nothing."""
    if _checks.real("ccp_alpha", ccp_alpha, 0) == 0:
        return tree
    nodes = checked_nodes(tree)
    strength = _collapse(nodes, tree.gain)[0]
    splits = np.zeros(len(nodes), bool)
    splits[strength > 0] = strength[strength > 0] * nodes["impurity"][0] > ccp_alpha
    kept, standing = [True], splits.tolist()
    for parent in parents(nodes)[1:].tolist():
        kept.append(kept[parent] and standing[parent])
    nodes, splits, number = nodes.compress(kept), splits[kept], np.cumsum(kept) - 1
    for field in "left_child", "right_child":
        nodes[field] = np.where(splits, number[nodes[field]], LEAF)
    for field, blank in ("feature", UNDEFINED), ("threshold", UNDEFINED), ("missing_go_to_left", 0):
        nodes[field][~splits] = blank
    gain = tree.gain[kept] * splits
    return Tree(nodes, tree.value[kept], gain, tree.depth[kept], tree.n_features)


def _collapse(nodes: Array, gain: Array) -> tuple[Array, list[Group]]:
    """The mean gain at which each split falls, unless one above it has; and the root's groups."""
    parent, strength = parents(nodes).tolist(), np.zeros(len(nodes))
    inner = np.flatnonzero(nodes["left_child"] != LEAF)[::-1]
    below: dict[int, list[Group]] = {}
    groups: list[Group] = []
    for node, total in zip(inner.tolist(), gain[inner].tolist(), strict=True):
        groups, count = below.pop(node, []), 1
        while groups and -groups[0][0] >= total / count:
            _, more, splits = heapq.heappop(groups)
            total, count = total + more, count + splits
        strength[node] = total / count
        heapq.heappush(groups, (-total / count, total, count))
        smaller, groups = sorted([below.get(parent[node], []), groups], key=len)
        for group in smaller:
            heapq.heappush(groups, group)
        below[parent[node]] = groups
    return strength, groups
