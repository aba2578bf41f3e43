"""Send rows down a fitted CART tree."""

import numpy as np
from scipy import sparse

from fastml._backend import kernels_for
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import LEAF, NODE
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.solvers.tree import Tree
from fastml.solvers.tree_rank import checked_table, flat

STEPS_AT_ONCE = 1 << 22  # from a node to its child, in one task
MOST_ROWS = 1 << 14  # in one task


def apply_tree(tree: Tree, X: Matrix) -> Array:
    """The leaf that each row reaches, as an index into `tree.nodes` and `tree.value`.

    Parameters
    ----------
    tree : Tree
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    table, nodes = checked_table(X, "row"), checked_nodes(tree)
    lines, (n, d) = table.X, table.shape
    if d != tree.n_features:
        raise ValueError(f"X has {d} features, but the tree was fitted on {tree.n_features}.")
    kernels, leaves = kernels_for("tree_apply", table.size), np.empty(n, np.int64)

    def descend(rows: slice) -> bool:
        if isinstance(lines, Compressed):
            return bool(kernels.find_sparse_leaves(nodes, *lines.lines(rows), leaves[rows]))
        values, row_step, column_step = flat(lines)
        return bool(
            kernels.find_leaves(nodes, values, rows.start, row_step, column_step, d, leaves[rows])
        )

    step = n if n * len(nodes) < STEPS_AT_ONCE else STEPS_AT_ONCE // max(int(tree.depth.max()), 1)
    if not all(run_tasks(descend, spans(n, min(max(step, 1), MOST_ROWS)))):
        raise ValueError("The tree is damaged: a child or a feature is out of range.")
    return leaves


def decision_paths(tree: Tree, X: Matrix) -> sparse.csr_array:
    """The nodes that each row passes through, as ones in a matrix of shape (n_samples, n_nodes).

    The parameters are those of `apply_tree`.
    """
    leaves = apply_tree(tree, X)
    parent = parents(checked_nodes(tree))
    lengths, rows, reached = np.zeros(len(leaves), np.int64), np.arange(len(leaves)), leaves
    climbs = []
    while len(rows):
        climbs.append((rows, reached))
        lengths[rows] += 1
        below_root = reached > 0
        rows, reached = rows[below_root], parent[reached[below_root]]
    indptr = np.r_[0, lengths.cumsum()]
    indices = np.empty(indptr[-1], np.int64)
    for height, (rows, reached) in enumerate(climbs, 1):
        indices[indptr[rows + 1] - height] = reached
    shape = len(leaves), len(parent)
    return sparse.csr_array((np.ones(len(indices), np.int64), indices, indptr), shape=shape)


def partial_dependence(tree: Tree, grid: Array, features: Array) -> Array:
    """The mean prediction at each point of a grid over some features (Friedman's traversal).

    At a split on any other feature a point goes both ways, in the shares of the training weight.
    """
    nodes, place = checked_nodes(tree), np.full(tree.n_features, -1)
    parents(nodes)
    place[features] = np.arange(len(features))
    weight, means = nodes["weighted_n_node_samples"], np.zeros(len(grid))
    for point, values in enumerate(grid):
        reached, shares = np.zeros(1, np.int64), np.ones(1)
        while len(reached):
            done = nodes["left_child"][reached] == LEAF
            means[point] += shares[done] @ tree.value[reached[done], 0]
            at, shares = nodes.take(reached[~done]), shares[~done]
            value = values[place[at["feature"]]]
            by_value = np.where(np.isnan(value), at["missing_go_to_left"], value <= at["threshold"])
            by_weight = weight[at["left_child"]] / at["weighted_n_node_samples"]
            left = np.where(place[at["feature"]] < 0, by_weight, by_value)
            reached = np.concatenate([at["left_child"], at["right_child"]])
            shares = np.concatenate([shares * left, shares * (1 - left)])
            reached, shares = reached[shares > 0], shares[shares > 0]
    return means


def checked_nodes(tree: Tree) -> Array:
    """The nodes as kernels take them. Their links are checked by whoever follows them."""
    nodes = np.asarray(tree.nodes)
    lengths = (
        {len(nodes), len(tree.value), len(tree.gain), len(tree.depth)} if nodes.ndim == 1 else {0}
    )
    if nodes.dtype.names != NODE.names or len(lengths) > 1 or 0 in lengths:
        raise ValueError("The tree is damaged: its arrays do not describe the same nodes.")
    return np.require(nodes, NODE, ["C", "ALIGNED"]).view(NODE)


def parents(nodes: Array) -> Array:
    """Each node's parent, which comes before it; the root is its own."""
    inner = np.flatnonzero(nodes["left_child"] != LEAF)
    children = np.stack([nodes["left_child"][inner], nodes["right_child"][inner]])
    if not ((inner < children) & (children < len(nodes))).all():
        raise ValueError("The tree is damaged: a child is out of range.")
    parent = np.zeros(len(nodes), np.int64)
    parent[children] = inner
    return parent
