"""CART (Breiman, Friedman, Olshen and Stone): split each node where that lowers its loss most.

Each column is sorted once. A split keeps the order within both children, so a level of the tree
costs one pass over X's values, or over the drawn columns' if those are few, and every threshold
between two of them is considered.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for, minor_step
from fastml._layouts import tree as layout
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import BUD, LEAF, NODE, UNDEFINED, Growth, Index, Target, Values
from fastml._runtime.pool import checkpoint, spans
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.tree.grow import Grower
from fastml.solvers.tree.grow_wide import NO_RUNS, WideGrower, fetches, index_runs, worth_ranking
from fastml.solvers.tree.options import (
    Rules,
    Units,
    checked_rules,
    checked_target,
    present_rows,
    sums_per_target,
    target_count,
    working_limits,
    working_target,
)
from fastml.solvers.tree.rank import Table, flat, rank_columns, uncopied_table
from fastml.solvers.tree.thresholds import on_float32_boundaries

COPIED = 1 << 23  # entries at a time, so that Ctrl-C need not wait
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
        The share of each class, or the predicted target. If y had columns, an axis of targets
        follows that of the nodes, and zeros stand for the classes that a target lacks.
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
    monotonic_cst: Any = None,
    random_state: Seed = None,
    verbose: int = 0,
) -> Tree:
    """Grow a classification or regression tree.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.
    y : array of shape (n_samples,) or (n_samples, n_targets)
        Class numbers from zero up, or real targets, as `criterion` asks. The impurity of several
        targets is the mean of theirs.
    sample_weight : array of shape (n_samples,), optional
    criterion : {"gini", "entropy", "log_loss", "squared_error", "poisson", "absolute_error"}
    splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_features, max_leaf_nodes, min_impurity_decrease, monotonic_cst, random_state
        As in `fastml.tree.DecisionTreeClassifier`.
    verbose : int
        Show a bar of the rows that have reached their leaves.

    Returns
    -------
    Tree
        For `apply_tree`, `decision_paths`, `prune_tree` and `pruning_path`.
    """
    table = uncopied_table(X, "column")
    rules = checked_rules(
        table.shape,
        criterion,
        splitter,
        max_depth,
        min_samples_split,
        min_samples_leaf,
        min_weight_fraction_leaf,
        max_features,
        max_leaf_nodes,
        min_impurity_decrease,
        monotonic_cst,
    )
    n = table.shape[0]
    weights = _checks.sample_weight(sample_weight, n)
    y = checked_target(rules, y, weights, n)
    seed = 0 if random_state is None else root_seed(_checks.random_state(random_state))
    n_present = n if weights is None else int(np.count_nonzero(weights))
    with progress("tree", n_present, _checks.verbosity(verbose)) as advance:
        nursery = Nursery(table, rules, shared=False, ranked=worth_ranking(table, rules, n_present))
        return nursery.grow(y, sums_per_target(rules.criterion, y), weights, seed, advance)


def root_seed(generator: np.random.RandomState) -> int:
    return int(generator.randint(2**31))


class Nursery:
    """X, made ready to grow one tree, or if `shared`, any number on any threads."""

    def __init__(self, table: Table, rules: Rules, *, shared: bool, ranked: bool) -> None:
        self.table, self.rules, self.shared = table, rules, shared
        self.kernels = kernels_for("tree.split", table.size)
        self.source: Index | Values | None = None  # from which nodes fetch their runs, if they do
        n, d = table.shape
        if ranked:
            with minor_step():
                ranker = kernels_for("tree.rank", table.size)
            self.entries, self.runs, self.common = ranking = rank_columns(table, ranker)
            if fetches(d, rules.max_features):
                self.source = index_runs(ranking, n, ranker)
        else:
            self.entries, self.runs = np.empty(0, np.uint32), NO_RUNS
            self.common = np.where(table.has_missing, np.inf, 0)
            self.source = _values(table, self.common)
        self.values = _values(table, self.common) if rules.at_random else None
        self.spare_entries: list[Array] = []  # copying into used pages is several times quicker

    def grow(
        self, y: Array, width: int, weights: Array | None, seed: int, advance: Advance
    ) -> Tree:
        """The tree of a checked target and weights, with `width` sums for each target. `advance`
        counts the finished rows.
        """
        rules, table = self.rules, self.table
        target, n_sums, units = working_target(rules.criterion, y, width, weights)
        limits = working_limits(rules, table.shape, target, units)
        rows = present_rows(target, len(y))
        with self._lent_entries() as entries:
            growth = Growth(entries, rows, target, limits, self.values, rules.monotonic)
            parts = self._grower(growth, n_sums).grow(
                self.runs, seed, rules.max_leaves, not self.shared, advance
            )
        del entries, growth
        tree = _assemble(parts, table, self.common, target, units, rules.monotonic is not None)
        return tree._replace(value=tree.value.reshape(len(tree.value), *y.shape[1:], -1))

    def _grower(self, growth: Growth, n_sums: int) -> Grower:
        problem = self.kernels, growth, self.table.shape[0], n_sums
        return WideGrower(*problem, self.source) if self.source else Grower(*problem)

    @contextmanager
    def _lent_entries(self) -> Iterator[Array]:
        """Entries that one tree may permute. One that fetches its runs does not."""
        if not self.shared:
            yield self.entries
            del self.entries, self.source  # as large as X, and the tree needs room now
        elif self.source:
            yield self.entries
        else:
            try:
                copy = self.spare_entries.pop()
            except IndexError:
                copy = np.empty_like(self.entries)
            for part in spans(len(copy), COPIED):
                checkpoint()
                copy[part] = self.entries[part]
            yield copy
            self.spare_entries.append(copy)


def _values(table: Table, common: Array) -> Values:
    if isinstance(X := table.X, Compressed):
        data, steps, indices, indptr = X.data, (0, 0), X.indices, X.indptr
    else:
        data, row_step, column_step = flat(X)
        steps, indices, indptr = (row_step, column_step), np.empty(0), np.empty(0, np.int64)
    indices = indices.astype(np.int32, copy=False)
    return Values(_read_only(data), *steps, _read_only(indices), _read_only(indptr), common)


def _read_only(array: Array) -> Array:
    """So that one compilation serves memory maps and sparse matrices too."""
    view = array.view()
    view.flags.writeable = False
    return view


def _assemble(
    parts: list[tuple[Array, Array]],
    table: Table,
    common: Array,
    target: Target,
    units: Units,
    constrained: bool,
) -> Tree:
    """The fitted tree in the user's units, with a target axis. It empties `parts`, for room."""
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
    impurity = buds["loss"][order] / (weight * target_count(target))
    with np.errstate(over="ignore"):  # the square of a huge y may not fit; the tree is sound
        nodes["impurity"] = np.ldexp(impurity, -units.impurity)
        nodes["weighted_n_node_samples"] = np.ldexp(weight, -units.weight)
    sums = sums.reshape(len(order), target_count(target), -1)
    if len(target.y):
        value = (sums[..., layout.CENTRE] + sums[..., layout.SHIFT])[..., None]
    else:  # each target's classes add up to the weight with a rounding of their own
        totals = sums.sum(axis=-1, keepdims=True) if target.columns else weight[:, None, None]
        value = np.divide(sums, totals, out=sums)
    if constrained:
        _clip(value[:, 0], buds["lower"][order], buds["upper"][order])
    if units.y:
        value = np.ldexp(value, -units.y)
    gain[inner] = buds["gain"][splits] / (buds["loss"][order[0]] or 1)
    return Tree(nodes, value, gain, depth, table.shape[1])


def _clip(value: Array, lower: Array, upper: Array) -> None:
    """Keep the prediction, or the second class's share, within the nodes' bounds."""
    value[:, -1] = value[:, -1].clip(lower, upper)
    if value.shape[1] == 2:
        value[:, 0] = 1 - value[:, 1]


def _right_children(depth: Array, inner: Array) -> Array:
    """In preorder, a left child's sibling is the next node of the same depth."""
    by_depth = depth.astype(np.min_scalar_type(depth.max())).argsort(kind="stable")
    following = np.empty_like(by_depth)
    following[by_depth[:-1]] = by_depth[1:]
    return following.take(inner + 1)


def _thresholds(buds: Array, splits: Array, X: Array | Compressed, common: Array) -> Array:
    """The drawn thresholds, or those about midway between the values on either side."""
    if len(splits) == 0:
        return np.empty(0)
    lookup: Any = X.as_csr().T if isinstance(X, Compressed) else X
    columns, last_rows, next_rows = (buds[f][splits] for f in ("column", "last_row", "next_row"))
    # Only missing values lie beyond a whole run whose column has no common value.
    beyond = common.take(columns)
    beyond[buds["descending"][splits] & np.isinf(beyond)] = -np.inf
    following = np.where(next_rows < 0, beyond, lookup[next_rows, columns])
    last, drawn = lookup[last_rows, columns].astype(np.float64), buds["threshold"][splits]
    thresholds = midway(last, following) if np.isnan(drawn[0]) else drawn
    return on_float32_boundaries(thresholds, last, following)


def midway(a: Array, b: Array) -> Array:
    """The middle of two values; the lower one where they are so close that it rounds off."""
    low, high, middle = np.minimum(a, b), np.maximum(a, b), a / 2 + b / 2
    return np.where(((low <= middle) & (middle < high)) | np.isinf(middle), middle, low)
