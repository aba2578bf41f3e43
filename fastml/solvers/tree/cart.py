"""The entry point of CART: `fit_tree` checks its input, grows the nodes and assembles a `Tree`.

Each column is sorted once. A split keeps the order within both children, so a level of the tree
costs one pass over X's values, or over the drawn columns' if those are few, and every threshold
between two of them is considered.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._data.memo import Memo
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import (
    NODE,
    REAL_SUMS,
    Assembly,
    FeatureValues,
    GrowthState,
    RunIndex,
    TreeTarget,
)
from fastml._runtime.pool import checkpoint, even_spans, run_tasks, spans
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.tree.categories import left_categories, with_missing_category
from fastml.solvers.tree.grow import CartGrower
from fastml.solvers.tree.grow_binned import HistogramGrower, histogram_sizes
from fastml.solvers.tree.grow_wide import NO_RUNS, WideGrower, choose_route, index_runs
from fastml.solvers.tree.options import (
    ScaleExponents,
    TreeOptions,
    checked_options,
    checked_target,
    present_rows,
    sums_per_target,
    target_count,
    working_limits,
    working_target,
)
from fastml.solvers.tree.rank import FeatureTable, feature_values, rank_columns, uncopied_table

ENTRY_SECONDS = 1e-9  # to scan and to partition one entry of a run
COPY_BLOCK = 1 << 23  # entries are copied so many at a time, so that Ctrl-C need not wait
TASK_NODES = 1 << 11  # the nodes that one task writes to the fitted tree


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
        The number of splits between the root and each node.
    n_features : int
        The number of columns that the tree was fitted on.
    left_categories : uint32 array of shape (n_nodes, n_words), or None
        A split on categories has NaN as its threshold. Category c goes left if bit `c % 32` of the
        node's word `c // 32` is set. None if the tree was fitted without categories.
    """

    nodes: Array
    value: Array
    gain: Array
    depth: Array
    n_features: int
    left_categories: Array | None = None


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
    n_categories: Any = None,
    random_state: Seed = None,
    verbose: int = 0,
    memo: Memo | None = None,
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
    n_categories : int array of shape (n_features,), optional
        The number of categories of each column, or 0 for a numeric one. X holds a category as its
        number from zero up.
    verbose : int
        Show a bar of the rows that have reached their leaves.
    memo : Memo, optional
        For fastml's searches: the sorted columns, which all trees of one X share.

    Returns
    -------
    Tree
        The fitted tree, for `apply_tree`, `decision_paths`, `prune_tree` and `pruning_path`.
    """
    table = uncopied_table(X, "column")
    options = checked_options(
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
        n_categories,
    )
    table, n = with_missing_category(table, options.n_categories), table.shape[0]
    weights = _checks.sample_weight(sample_weight, n)
    y = checked_target(options, y, weights, n)
    seed = 0 if random_state is None else root_seed(_checks.random_state(random_state))
    n_present = n if weights is None else int(np.count_nonzero(weights))
    with (
        backend_for(growing_seconds(table, options, n_present)),
        progress("tree", n_present, _checks.verbosity(verbose)) as advance,
    ):
        memo = memo if memo and memo.is_shared else None
        builder = TreeBuilder(table, options, n_present, shared=memo is not None, memo=memo)
        return builder.grow(y, sums_per_target(options.criterion, y), weights, seed, advance)


def growing_seconds(table: FeatureTable, options: TreeOptions, n_rows: int) -> float:
    """Return a low estimate of one core's time for a tree on `n_rows` of the table's rows."""
    n, d = table.shape
    levels = min(options.max_depth, (options.max_leaves or n_rows).bit_length())
    return ENTRY_SECONDS * levels * table.size * (n_rows / n) * (options.max_features / d)


def root_seed(generator: np.random.RandomState) -> int:
    """Draw the root's seed, from which the seeds of all other nodes follow."""
    return int(generator.randint(2**31))


def no_progress(steps: int = 1, **figures: float) -> None:
    """Do nothing, in place of a progress bar."""


class TreeBuilder:
    """Prepares X once, and grows trees on it.

    A `shared` builder grows any number of trees on any threads. Otherwise it grows one tree, and
    frees its sorted columns in doing so. `n_trees` and `n_rows`, the rows that each tree takes,
    serve only to choose the route. A `boosted` builder is shared by trees of one real target, which
    grow one after another on all threads. Shared builders of one X sort it once, given one `memo`.
    """

    def __init__(
        self,
        table: FeatureTable,
        options: TreeOptions,
        n_rows: int,
        n_trees: int = 1,
        *,
        shared: bool,
        boosted: bool = False,
        memo: Memo | None = None,
    ) -> None:
        self.table, self.options, self.shared = table, options, shared
        # Where nodes fetch their runs; None on the "partition" route.
        self.source: RunIndex | FeatureValues | None = None
        self.alone, self.histograms = boosted or not shared, None
        sizes = histogram_sizes(table, options) if boosted else None
        route = "histogram" if sizes else choose_route(table, options, n_rows, n_trees)
        categorical = False if options.n_categories is None else options.n_categories > 0
        if route != "node_sort":
            # The patch casts X to float32, and fastml's own trees do not.
            values = table.X.data if isinstance(table.X, Compressed) else table.X
            key = "runs", values.dtype, np.asarray(categorical).tobytes()
            presorted = (memo or Memo()).once(key, lambda: rank_columns(table, categorical))
            self.entries, self.runs, self.values = presorted
            if sizes:
                self.histograms = HistogramGrower(presorted, table.shape[0], options, sizes)
            elif route == "index":
                self.source = index_runs(presorted, table.shape[0])
        else:
            self.entries, self.runs = np.empty(0, np.uint32), NO_RUNS
            self.source = self.values = feature_values(
                table, np.where(table.has_missing | categorical, np.inf, 0)
            )
        self.spare_entries: list[Array] = []  # copying into used pages is several times quicker

    def grow(
        self, y: Array, width: int, weights: Array | None, seed: int, advance: Advance
    ) -> Tree:
        """Grow and return the tree for a checked target and weights.

        A node keeps `width` sums for each target. `advance` counts the rows that have reached a
        leaf.
        """
        return self._grow(y, width, weights, seed, advance)[0]

    def grow_on_gradients(self, y: Array, weights: Array | None, seed: int) -> tuple[Tree, Array]:
        """Return the tree for one real target, and the rows of one leaf after another.

        The target is overwritten.
        """
        return self._grow(y, REAL_SUMS, weights, seed, no_progress, overwrite_y=True)

    def _grow(
        self,
        y: Array,
        width: int,
        weights: Array | None,
        seed: int,
        advance: Advance,
        overwrite_y: bool = False,
    ) -> tuple[Tree, Array]:
        options, table = self.options, self.table
        target, n_sums, units = working_target(options.criterion, y, width, weights, overwrite_y)
        limits = working_limits(options, table.shape, target, units)
        rows = present_rows(target, len(y))
        values = self.values if options.random_splitter else None
        with self._writable_entries() as entries:
            growth = GrowthState(entries, rows, target, limits, values, options.monotonic)
            if self.histograms:
                parts = self.histograms.grow(growth, seed)
            else:
                parts = self._grower(growth, n_sums).grow(
                    self.runs, seed, options.max_leaves, self.alone, advance
                )
        del entries, growth
        tree = _assemble(parts, self.values, target, units, options.monotonic is not None)
        bits = None
        if options.n_categories is not None:
            bits = left_categories(tree.nodes, rows, self.values, options.n_categories)
        value = tree.value.reshape(len(tree.value), *y.shape[1:], -1)
        return tree._replace(value=value, left_categories=bits), rows

    def _grower(self, growth: GrowthState, n_sums: int) -> CartGrower:
        problem = growth, self.table.shape[0], n_sums, self.options.n_categories
        return WideGrower(*problem, self.source) if self.source else CartGrower(*problem)

    @contextmanager
    def _writable_entries(self) -> Iterator[Array]:
        """Yield entries that one tree may permute. Only a tree that partitions needs a copy."""
        if not self.shared:
            yield self.entries
            del self.entries, self.source  # as large as X, and the tree needs room now
        elif self.source or self.histograms:
            yield self.entries
        else:
            try:
                copy = self.spare_entries.pop()
            except IndexError:
                copy = np.empty_like(self.entries)
            for part in spans(len(copy), COPY_BLOCK):
                checkpoint()
                copy[part] = self.entries[part]
            yield copy
            self.spare_entries.append(copy)


def _assemble(
    parts: list[tuple[Array, Array]],
    values: FeatureValues,
    target: TreeTarget,
    units: ScaleExponents,
    constrained: bool,
) -> Tree:
    """Join the grown nodes into a `Tree` in the user's units, whose values have a target axis."""
    root, n_sums = parts[0][0][0], parts[0][1].shape[1]
    firsts = np.zeros(root["stop"] + 1, np.int32)
    for records, _ in parts:
        kernels.tree.assemble.count_nodes(records, firsts[1:])
    n_nodes, n_targets = firsts.cumsum(out=firsts)[-1], target_count(target)
    regression = len(target.y) > 0
    tree = Assembly(
        np.zeros(n_nodes, NODE),
        np.empty((n_nodes, n_targets, 1 if regression else n_sums // n_targets)),
        np.empty(n_nodes),
        np.empty(n_nodes, np.int32),
        firsts,
        float(root["loss"]) or 1.0,
        regression,
        constrained,
        (units.y, units.weight, units.impurity),
    )

    def write(span: slice) -> None:
        for records, sums in parts[span]:
            kernels.tree.assemble.write_nodes(records, sums, values, tree)

    run_tasks(write, even_spans(np.array([len(sums) for _, sums in parts]), TASK_NODES))
    return Tree(tree.nodes, tree.value, tree.gain, tree.depth, len(values.common))
