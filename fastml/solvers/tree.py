"""CART (Breiman, Friedman, Olshen and Stone): split each node where that lowers its loss most.

Each column is sorted once. A split keeps the order within both children, so a level of the tree
costs one pass over X's values, and every threshold between two of them is considered.
"""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._layouts import tree as layout
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import BUD, LEAF, NODE, UNDEFINED, Growth, Limits, Target, Values
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.tree_grow import Grower
from fastml.solvers.tree_rank import Table, checked_table, rank_columns

CLASS_CRITERIA = {"gini": layout.GINI, "entropy": layout.ENTROPY, "log_loss": layout.ENTROPY}
REGRESSION_CRITERIA = {
    "squared_error": layout.SQUARED_ERROR,
    "poisson": layout.POISSON,
    "absolute_error": layout.ABSOLUTE_ERROR,
}
# y and the weights are each scaled by a power of two to about 2**200, whatever their unit. Squares
# of their products then stay finite, and the smallest of them have the most room above underflow.
WORKING_EXPONENT = 200
NOTHING, NO_BYTES = np.empty(0), np.empty(0, np.uint8)
RAW_BUD = np.dtype((np.void, BUD.itemsize))  # NumPy copies these whole, not field by field


class Tree(NamedTuple):
    """A fitted binary tree. Its nodes are in preorder: the root, its left subtree, its right one.

    Attributes
    ----------
    nodes : structured ndarray of shape (n_nodes,)
        The fields of scikit-learn's nodes: `left_child` and `right_child` (-1 in a leaf),
        `feature`, `threshold`, `missing_go_to_left`, `impurity`, `n_node_samples` and
        `weighted_n_node_samples`. A row goes left if its value is at most the threshold.
    value : ndarray of shape (n_nodes, n_classes) or (n_nodes, 1)
        The share of each class, or the predicted target.
    gain : ndarray of shape (n_nodes,)
        The share of the root's impurity that each node's split removes.
    depth : ndarray of shape (n_nodes,)
    n_features : int
    """

    nodes: Array
    value: Array
    gain: Array
    depth: Array
    n_features: int


class _Units(NamedTuple):
    """The powers of two by which y and the weights were multiplied."""

    y: int
    weight: int
    impurity: int


def fit_tree(
    X: Matrix,
    y: Any,
    sample_weight: Any = None,
    *,
    criterion: str = "gini",
    splitter: str = "best",
    max_depth: int | None = None,
    min_samples_split: float = 2,
    min_samples_leaf: float = 1,
    min_weight_fraction_leaf: float = 0.0,
    max_features: float | str | None = None,
    max_leaf_nodes: int | None = None,
    min_impurity_decrease: float = 0.0,
    random_state: Seed = None,
    verbose: int = 0,
) -> Tree:
    """Grow a classification or regression tree.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.
    y : array of shape (n_samples,)
        Class numbers from zero up, or real targets, as `criterion` asks.
    sample_weight : array of shape (n_samples,), optional
    criterion : {"gini", "entropy", "log_loss", "squared_error", "poisson", "absolute_error"}
    splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_features, max_leaf_nodes, min_impurity_decrease, random_state
        As in `fastml.tree.DecisionTreeClassifier`.
    verbose : int
        Show a bar of the rows that have reached their leaves.

    Returns
    -------
    Tree
        For `apply_tree`, `decision_paths`, `prune_tree` and `pruning_path`.
    """
    name = _checks.choice("criterion", criterion, CLASS_CRITERIA | REGRESSION_CRITERIA)
    at_random = _checks.choice("splitter", splitter, ("best", "random")) == "random"
    if max_leaf_nodes is not None:
        max_leaf_nodes = _checks.integer("max_leaf_nodes", max_leaf_nodes, 2)
    table = checked_table(X, "column")
    n, d = table.shape
    target, n_sums, units = _target(name, y, _checks.sample_weight(sample_weight, n), n)
    limits = _limits(
        table.shape,
        target,
        units,
        n if max_depth is None else _checks.integer("max_depth", max_depth, 1),
        _row_count("min_samples_split", min_samples_split, 2, n, "(]"),
        _row_count("min_samples_leaf", min_samples_leaf, 1, n, "()"),
        _checks.real("min_weight_fraction_leaf", min_weight_fraction_leaf, 0, 0.5, ends="[]"),
        _checks.real("min_impurity_decrease", min_impurity_decrease, 0),
        feature_count(max_features, d),
    )
    seed = 0 if random_state is None else int(_checks.random_state(random_state).randint(2**31))
    rows = _present_rows(target, n)

    with progress("tree", len(rows), _checks.verbosity(verbose)) as advance:
        entries, runs, common = rank_columns(table, kernels_for("tree_rank", table.size))
        growth = Growth(entries, rows, target, limits, _values(table, common, at_random))
        grower = Grower(kernels_for("tree", table.size), growth, n, n_sums)
        parts = grower.grow(runs, seed, max_leaf_nodes, advance)
    del entries, growth, grower  # as large as X, and the tree needs room now
    return _assemble(parts, table, common, target, units)


def feature_count(max_features: object, n_features: int) -> int:
    """How many columns `max_features` stands for."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        root = _checks.choice("max_features", max_features, ("sqrt", "log2")) == "sqrt"
        return max(int(math.sqrt(n_features) if root else math.log2(n_features)), 1)
    if isinstance(max_features, Integral):
        return _checks.integer("max_features", max_features, 1)
    return max(int(_checks.real("max_features", max_features, 0, 1, ends="(]") * n_features), 1)


def _row_count(name: str, value: object, least: int, n_rows: int, ends: Any) -> int:
    """A number of rows, given as such or as a share of all."""
    if isinstance(value, Integral):
        return min(_checks.integer(name, value, least), n_rows + 1)
    return max(math.ceil(_checks.real(name, value, 0, 1, ends=ends) * n_rows), least)


def _target(criterion: str, y: Any, weights: Array | None, n: int) -> tuple[Target, int, _Units]:
    """The target in working units, how many sums a node keeps of it, and those units."""
    if weights is None or (weights == 1).all():
        weights, weight_unit = NOTHING, 0
    else:
        weights, weight_unit = _scaled(weights)
    if criterion in CLASS_CRITERIA:
        labels = class_numbers(y, n)
        n_classes = int(labels.max()) + 1
        target = _class_target(CLASS_CRITERIA[criterion], labels, n_classes, weights)
        return target, n_classes, _Units(0, weight_unit, 0)
    code, y = REGRESSION_CRITERIA[criterion], _checks.array("y", y, (n,))
    y = np.where(weights > 0, y, 0) if len(weights) else y
    if code == layout.POISSON and y.min() < 0:
        raise ValueError("Some values of y are negative, which Poisson regression does not allow.")
    if code == layout.POISSON and not y.any():
        raise ValueError("The sum of y is not positive, as Poisson regression needs it to be.")
    y, y_unit = _scaled(y)
    units = _Units(y_unit, weight_unit, y_unit * (2 if code == layout.SQUARED_ERROR else 1))
    return Target(code, np.empty(0, np.int32), y, weights, NOTHING, NOTHING, NO_BYTES), 3, units


def _class_target(criterion: int, labels: Array, n_classes: int, weights: Array) -> Target:
    target = Target(criterion, labels, NOTHING, weights, NOTHING, NOTHING, NO_BYTES)
    if criterion != layout.ENTROPY or len(weights):
        return target
    counts = np.arange(len(labels) + 1.0)
    table = counts * np.log2(counts.clip(1))
    if n_classes == 2:
        return target._replace(table=table)
    small_labels = labels.astype(np.uint8) if n_classes <= layout.PACKED_CLASSES else NO_BYTES
    return target._replace(table=table, steps=np.diff(table), small_labels=small_labels)


def class_numbers(y: Any, n_rows: int) -> Array:
    """One int32 from zero up for each row."""
    labels = np.asarray(y)
    if labels.shape != (n_rows,):
        raise ValueError(f"y must have shape {(n_rows,)}; got {labels.shape}.")
    if labels.dtype.kind not in "biu" or not 0 <= labels.min() <= labels.max() < 2**31:
        raise ValueError("y must hold class numbers: integers from zero up.")
    return labels.astype(np.int32)


def _scaled(values: Array) -> tuple[Array, int]:
    exponent = WORKING_EXPONENT - math.frexp(max(values.max(), -values.min()))[1]
    return np.ldexp(values, exponent), exponent


def _limits(
    shape: tuple[int, int],
    target: Target,
    units: _Units,
    max_depth: int,
    min_split: int,
    min_leaf: int,
    min_weight_share: float,
    min_decrease: float,
    max_features: int,
) -> Limits:
    n, d = shape
    weight = float(target.weights.sum()) or float(n)
    if not len(target.weights):  # the scans of unweighted rows only count them
        min_leaf = max(min_leaf, math.ceil(min_weight_share * n))
    with np.errstate(over="ignore"):
        min_gain = float(np.ldexp(min_decrease, units.impurity) * weight)
    min_split, min_weight = max(min_split, 2 * min_leaf), min_weight_share * weight
    return Limits(
        min(max_depth, n), min_split, min_leaf, min_weight, min_gain, min(max_features, d), d
    )


def _present_rows(target: Target, n: int) -> Array:
    rows = np.flatnonzero(target.weights) if len(target.weights) else np.arange(n)
    if target.criterion == layout.ABSOLUTE_ERROR:
        rows = rows[target.y[rows].argsort(kind="stable")]
    return rows.astype(np.int32)


def _values(table: Table, common: Array, wanted: bool) -> Values:
    if not wanted:
        return Values(NOTHING, np.empty(0, np.int32), np.empty(0, np.int64), NOTHING)
    X, (n, d) = table.X, table.shape
    if isinstance(X, Compressed):
        return Values(X.data.astype(float), X.indices.astype(np.int32), X.indptr.copy(), common)
    columns = np.array(X, np.float64, order="F").ravel("F")
    return Values(columns, np.empty(0, np.int32), n * np.arange(d + 1), common)


def _assemble(
    parts: list[tuple[Array, Array]], table: Table, common: Array, target: Target, units: _Units
) -> Tree:
    """The fitted tree, in the user's units. It empties `parts`, to have their memory."""
    buds = np.concatenate([buds.view(RAW_BUD) for buds, _ in parts]).view(BUD)
    sums = np.concatenate([sums for _, sums in parts])
    parts.clear()
    # A node's rows begin with its left child's, so this is the preorder.
    order = (buds["start"].astype(np.int64) << 32 | buds["depth"]).argsort()
    weight, depth, sums = buds["weight"][order], buds["depth"][order], sums.take(order, axis=0)
    inner = np.flatnonzero(buds["child"][order])
    splits, nodes, gain = order[inner], np.zeros(len(order), NODE), np.zeros(len(order))

    def fill(field: str, in_leaves: int, in_splits: Array) -> None:
        nodes[field] = in_leaves
        nodes[field][inner] = in_splits

    fill("left_child", LEAF, inner + 1)
    fill("right_child", LEAF, _right_children(depth, inner))
    fill("feature", UNDEFINED, buds["column"][splits])
    fill("threshold", UNDEFINED, _thresholds(buds, splits, table.X, common))
    fill("missing_go_to_left", 0, buds["missing_left"][splits])
    nodes["n_node_samples"] = (buds["stop"] - buds["start"])[order]
    with np.errstate(over="ignore"):  # the square of a huge y may not fit; the tree is sound
        nodes["impurity"] = np.ldexp(buds["loss"][order] / weight, -units.impurity)
        nodes["weighted_n_node_samples"] = np.ldexp(weight, -units.weight)
    if len(target.y):
        value = np.ldexp(sums[:, layout.CENTRE] + sums[:, layout.SHIFT], -units.y)[:, None]
    else:
        value = np.divide(sums, weight[:, None], out=sums)
    gain[inner] = buds["gain"][splits] / (buds["loss"][order[0]] or 1)
    return Tree(nodes, value, gain, depth, table.shape[1])


def _right_children(depth: Array, inner: Array) -> Array:
    """In preorder, a left child's sibling is the next node of the same depth."""
    by_depth = depth.astype(np.min_scalar_type(depth.max())).argsort(kind="stable")
    following = np.empty_like(by_depth)
    following[by_depth[:-1]] = by_depth[1:]
    return following.take(inner + 1)


def _thresholds(buds: Array, splits: Array, X: Array | Compressed, common: Array) -> Array:
    """The drawn thresholds, or those midway between the values on either side of each split."""
    if len(splits) == 0 or not np.isnan(buds["threshold"][splits[0]]):
        return np.asarray(buds["threshold"][splits])
    lookup: Any = X
    if isinstance(X, Compressed):
        lookup = sparse.csc_array((X.data, X.indices, X.indptr), shape=X.shape[::-1])
    columns, last_rows, next_rows = (buds[f][splits] for f in ("column", "last_row", "next_row"))
    # Only missing values lie beyond a whole run whose column has no common value.
    beyond = common.take(columns)
    beyond[buds["descending"][splits] & np.isinf(beyond)] = -np.inf
    following = np.where(next_rows < 0, beyond, lookup[next_rows, columns])
    return midway(lookup[last_rows, columns].astype(np.float64), following)


def midway(a: Array, b: Array) -> Array:
    """The middle of two values; the lower one where they are so close that it rounds off."""
    low, high, middle = np.minimum(a, b), np.maximum(a, b), a / 2 + b / 2
    return np.where(((low <= middle) & (middle < high)) | np.isinf(middle), middle, low)
