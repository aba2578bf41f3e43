"""Send rows down a fitted CART tree."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import LEAF, NODE
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.solvers.tree.cart import Tree
from fastml.solvers.tree.rank import FeatureTable, flat, uncopied_table

STEPS_AT_ONCE = 1 << 22  # steps from a node to its child in one task
MAX_ROWS = 1 << 14  # in one task
MAX_GRID_CELLS = 1 << 22  # pairs of a grid point and a branch that are held at a time
NO_BITS = np.empty((0, 0), np.uint32)
DAMAGED = "The tree is damaged: a child or a feature is out of range."


def apply_tree(tree: Tree, X: Matrix) -> Array:
    """Find the leaf that each row reaches.

    Parameters
    ----------
    tree : Tree
        A fitted tree.
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.

    Returns
    -------
    ndarray of shape (n_samples,)
        Each row's leaf, as an index into `tree.nodes` and `tree.value`.
    """
    table = uncopied_table(X, "row")
    return leaves_of(tree, table, np.arange(table.shape[0]))


def leaves_of(tree: Tree, table: FeatureTable, rows: Array) -> Array:
    """Return the leaves of some rows of a checked table. `rows` must be int64 and within range."""
    nodes, lines, n, d = checked_nodes(tree), table.X, len(rows), table.shape[1]
    if d != tree.n_features:
        raise ValueError(f"X has {d} features, but the tree was fitted on {tree.n_features}.")
    # A short job does not repay a pass over the depths.
    depth = 1 if n * len(nodes) < STEPS_AT_ONCE else max(int(tree.depth.max()), 1)
    if isinstance(lines, Compressed):
        if tree.left_categories is not None:
            raise ValueError("Categorical features are not supported with sparse inputs.")
        find = partial(kernels.tree.predict.find_sparse_leaves, nodes, *lines)
    else:
        # A deep path reads most cache lines of a short row, and they arrive faster together.
        whole_rows = lines.flags.c_contiguous and 2 * d * lines.itemsize <= depth * CACHE_LINE
        bits = category_bits(tree)
        find = partial(kernels.tree.predict.find_leaves, nodes, bits, *flat(lines), d, whole_rows)
    leaves = np.empty(n, np.int64)
    if not all(run_tasks(lambda part: find(rows[part], leaves[part]), _parts(n, depth))):
        raise ValueError(DAMAGED)
    return leaves


def decision_paths(tree: Tree, X: Matrix) -> sparse.csr_array:
    """Find the nodes that each row passes through.

    Parameters
    ----------
    tree : Tree
        A fitted tree.
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_nodes)
        Ones at the nodes on each row's path from the root to its leaf.
    """
    table = uncopied_table(X, "row")
    n = table.shape[0]
    leaves, nodes = leaves_of(tree, table, np.arange(n)), checked_nodes(tree)
    lengths = tree.depth.take(leaves).astype(np.int64).clip(0, len(nodes)) + 1
    indptr = np.append(0, lengths.cumsum())
    _checks.check_memory(f"The paths of {n} rows", 16 * indptr[-1])
    steps = np.empty(indptr[-1], np.int32 if max(indptr[-1], len(nodes)) < 2**31 else np.int64)

    def write(part: slice) -> Any:
        return kernels.tree.predict.write_paths(
            nodes, leaves[part], indptr[part.start : part.stop + 1], steps
        )

    if not all(run_tasks(write, _parts(n, int(lengths.max())))):
        # The kernel needs preorder, but scikit-learn numbers nodes as it grows them best first.
        parent, places, reached = parents(validated_nodes(tree)), indptr[1:] - 1, leaves
        if tree.depth[0] or (tree.depth[1:] != tree.depth[parent[1:]] + 1).any():
            raise ValueError("The tree is damaged: its depths do not follow its links.")
        while len(reached):
            steps[places] = reached
            places, reached = places[reached > 0] - 1, parent[reached[reached > 0]]
    lines = np.ones(len(steps), np.int64), steps, indptr.astype(steps.dtype)
    return sparse.csr_array(lines, shape=(n, len(nodes)))


def _parts(n_rows: int, depth: int) -> list[slice]:
    return spans(n_rows, min(max(STEPS_AT_ONCE // depth, 1), MAX_ROWS))


def partial_dependence(tree: Tree, grid: Array, features: Array) -> Array:
    """Return the mean prediction at each point of a grid over some features (Friedman, 2001).

    At a split on any other feature a point goes both ways, in the shares of the training weight.
    Those shares are the same for all points, so the leaves are first summed into their *branches*:
    the root, and the children of splits on `features`.
    """
    nodes, place = validated_nodes(tree), np.full(tree.n_features, -1)
    place[features] = np.arange(len(features))
    weight, is_leaf = nodes["weighted_n_node_samples"], nodes["left_child"] == LEAF
    share, branch, n_branches = np.zeros(len(nodes)), np.zeros(len(nodes), np.int64), 1
    share[0], level, grid_splits = 1, np.zeros(1, np.int64), []
    while len(level := level[~is_leaf[level]]):
        children = np.stack([nodes["left_child"][level], nodes["right_child"][level]])
        on_grid = place[nodes["feature"][level]] >= 0
        share[children] = share[level] * np.where(on_grid, 1, weight[children] / weight[level])
        new = n_branches + np.arange(2 * on_grid.sum()).reshape(2, -1)
        branch[children], branch[children[:, on_grid]] = branch[level], new
        if new.size:
            grid_splits.append((level[on_grid], branch[level[on_grid]], new))
        level, n_branches = children.ravel(), n_branches + new.size
    totals = np.bincount(branch, share * is_leaf * tree.value[:, 0], n_branches)

    def means(points: Array) -> Array:
        reached = np.ones((n_branches, len(points)), bool)
        for indices, above, (left, right) in grid_splits:
            splits = nodes.take(indices)
            values = points.T[place[splits["feature"]]]
            goes_left = values <= splits["threshold"][:, None]
            for k in np.flatnonzero(np.isnan(splits["threshold"])).tolist():
                goes_left[k] = np.isin(values[k], left_codes(tree, indices[k]))
            goes_left |= np.isnan(values) & (splits["missing_go_to_left"][:, None] != 0)
            reached[left], reached[right] = reached[above] & goes_left, reached[above] & ~goes_left
        return np.asarray(np.einsum("b,bp->p", totals, reached))

    parts = spans(len(grid), max(MAX_GRID_CELLS // n_branches, 1))
    return np.concatenate([means(grid[part]) for part in parts])


def checked_nodes(tree: Tree) -> Array:
    """Return the nodes as kernels take them. Links are left to be checked as they are followed."""
    nodes = np.asarray(tree.nodes)
    record, flags = nodes.dtype, nodes.flags
    are_nodes = nodes.ndim == 1 and (record is NODE or record.names == NODE.names)
    if not (are_nodes and 0 < len(nodes) == len(tree.value) == len(tree.gain) == len(tree.depth)):
        raise ValueError("The tree is damaged: its arrays do not describe the same nodes.")
    if (record is NODE or _extends_node(record)) and flags.c_contiguous and flags.aligned:
        return nodes
    return np.require(nodes, NODE, ["C", "ALIGNED"]).view(NODE)


def category_bits(tree: Tree) -> Array:
    """Return `left_categories` as kernels take them."""
    if tree.left_categories is None:
        return NO_BITS
    bits = np.ascontiguousarray(tree.left_categories)
    if bits.dtype != np.uint32 or bits.ndim != 2 or len(bits) != len(tree.nodes):
        raise ValueError("The tree is damaged: its nodes do not have a set of categories each.")
    return bits


def left_codes(tree: Tree, index: int) -> Array:
    """Return the numbers of the categories that a split sends to the left."""
    words = category_bits(tree)[index]
    return np.flatnonzero(words[:, None] >> np.arange(32) & 1)


@cache
def _extends_node(record: np.dtype[Any]) -> bool:
    """Return whether `record` is NODE with room for more fields after the threshold."""
    ours: Any = NODE.fields
    theirs: Any = record.fields
    return (
        record.itemsize > NODE.itemsize
        and record.itemsize % NODE.alignment == 0
        and all(theirs[name][0] == ours[name][0] for name in ours)
        and all(theirs[name] == ours[name] for name in list(ours)[:4])
    )


def validated_nodes(tree: Tree) -> Array:
    """Return `checked_nodes` after checking every link, feature and depth as well."""
    nodes = checked_nodes(tree)
    inner = np.flatnonzero(nodes["left_child"] != LEAF)
    features, depth = nodes["feature"][inner], tree.depth
    parents(nodes)
    if ((features < 0) | (features >= tree.n_features)).any():
        raise ValueError("The tree is damaged: a feature is out of range.")
    children = np.stack([nodes["left_child"][inner], nodes["right_child"][inner]])
    if np.bincount(children.ravel()).max(initial=0) > 1:
        raise ValueError("The tree is damaged: a node has two parents.")
    if (
        depth.ndim != 1
        or depth.dtype.kind != "i"
        or depth[0]
        or (depth[children] != depth[inner] + 1).any()
    ):
        raise ValueError("The tree is damaged: its depths do not follow its links.")
    return nodes


def parents(nodes: Array) -> Array:
    """Return each node's parent, which comes before it. The root is its own parent."""
    inner = np.flatnonzero(nodes["left_child"] != LEAF)
    children = np.stack([nodes["left_child"][inner], nodes["right_child"][inner]])
    if not ((inner < children) & (children < len(nodes))).all():
        raise ValueError("The tree is damaged: a child is out of range.")
    parent = np.zeros(len(nodes), np.int64)
    parent[children] = inner
    return parent
