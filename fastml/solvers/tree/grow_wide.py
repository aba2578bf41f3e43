"""Grow a tree whose nodes draw few of many columns, without partitioning the others.

Each node fetches the runs of its drawn columns from an index of X, and drops them after its split.
Where the nodes would use little of an index, they sort their own rows' values instead.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import (
    DIGIT_BITS,
    FILTER_RATIO,
    LOOKUP,
    PADDING,
    PANEL_WORDS,
    RUN,
    SHORT_RUN,
    FeatureValues,
    FetchWorkspace,
    GrowthState,
    RunIndex,
    SplitWorkspace,
)
from fastml._runtime.pool import checkpoint, even_spans, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.tree.grow import CartGrower, OpenNode, Subtree, best_split_index, run_grouped
from fastml.solvers.tree.options import TreeOptions
from fastml.solvers.tree.rank import MAX_VALUES, FeatureTable, SortedColumns

COLUMNS_PER_FETCH = 8  # fetching a column costs about as much as partitioning so many
FETCH_COST, SORT_COST = 3, 12  # for each entry, relative to the fastest scans
DEPTH_FACTOR = 2  # a row's path is taken to be so many times as long as in a balanced tree
# What a node pays to sort a value, or to skip it in a sparse column, relative to ranking it once.
NODE_SORT_COST, SPARSE_SKIP_COST = 2, 1 / 8
PROBED_ROWS = 8  # rows sampled to estimate a tree's depth, which affects only the speed
SLOTS_PER_ROW = 2  # in a hash table; it is half empty, so that searches are short
WORD_BITS = 32
NO_RUNS = np.empty(0, RUN)


def choose_route(
    table: FeatureTable, options: TreeOptions, n_rows: int, n_trees: int
) -> Literal["partition", "index", "node_sort"]:
    """Return how the nodes of `n_trees` trees, of `n_rows` rows each, get their runs."""
    if not fetches(table.shape[1], options.max_features):
        return "partition"
    return "index" if _worth_ranking(table, options, n_rows, n_trees) else "node_sort"


def fetches(n_features: int, max_features: int) -> bool:
    """Return whether nodes should fetch their runs instead of inheriting them.

    The two ways draw columns in different orders, so the choice must not depend on X's values: a
    sparse matrix must give the same tree as its dense form.
    """
    return n_features >= COLUMNS_PER_FETCH * max_features


def _worth_ranking(table: FeatureTable, options: TreeOptions, n_rows: int, n_trees: int) -> bool:
    """Return whether ranking all of X is estimated to cost less than sorting within each node.

    The splits are the same either way.
    """
    n, d = table.shape
    leaf_limits = options.max_leaves or n_rows, 2 ** min(options.max_depth, n_rows.bit_length())
    leaves = max(min(*leaf_limits, n_rows / options.min_leaf), 1)
    # Columns of mostly one value favour ranking twice: they make trees deep, and they rank fast.
    evenness = min(2 * _differing_fraction(table), 1)
    levels = min(options.max_depth, leaves, DEPTH_FACTOR * math.log2(leaves) / evenness**2)
    cost = NODE_SORT_COST * levels * n_rows / n
    if isinstance(table.X, Compressed):
        cost += SPARSE_SKIP_COST * leaves
    return n_trees * cost * options.max_features >= d


def _differing_fraction(table: FeatureTable) -> float:
    """Estimate the share of the columns in which two rows differ. The result is never zero."""
    X, (n, d) = table.X, table.shape
    if isinstance(X, Compressed):
        return (2 * table.size + 1) / (n * d)
    probe = X[:: -(-n // PROBED_ROWS)]
    return float(np.count_nonzero(probe[1:] != probe[:-1]) + 1) / (probe[1:].size + 1)


def index_runs(presorted: SortedColumns, n_rows: int) -> RunIndex:
    """Build the index. A long run's codes go in a panel or a hash table, whichever is smaller."""
    long = np.flatnonzero(presorted.runs["length"] > SHORT_RUN)
    entries, runs = presorted.entries, presorted.runs.take(long)
    groups, n_values = even_spans(runs["length"], MAX_VALUES), np.empty(len(runs), np.int64)
    run_tasks(
        lambda span: kernels.tree.rank.count_values(entries, runs[span], n_values[span]), groups
    )

    bits = np.frexp(n_values)[1]
    widths = np.int64(1) << np.frexp(bits - 1)[1]
    slots = SLOTS_PER_ROW * runs["length"].astype(np.int64)
    widths[2 * slots * WORD_BITS < n_rows * widths] = 0  # hashed
    # Powers of two, from the widest down, never straddle two words.
    order = np.argsort(-widths, kind="stable")
    runs, widths, found = runs.take(order), widths[order], np.zeros(len(runs), LOOKUP)
    found["bits"], found["slots"] = bits[order], slots[order] * (widths == 0)
    word, found["shift"] = np.divmod(widths.cumsum() - widths, WORD_BITS)
    word %= PANEL_WORDS
    # Each panel and each table is a block of words, and its first run opens it.
    opens = (widths == 0) | (word + found["shift"] == 0)
    sizes = opens * np.where(widths, n_rows * PANEL_WORDS, 2 * found["slots"])
    ends = sizes.cumsum()
    found["start"] = ends - np.where(widths, n_rows * PANEL_WORDS - word, sizes)
    lookups, words = np.zeros(len(presorted.runs), LOOKUP), aligned_zeros((sizes.sum(),), np.uint32)
    lookups[long[order]] = found

    def write(blocks: slice) -> None:
        own = slice(bounds[blocks.start], bounds[blocks.stop])
        for span in even_spans(runs["length"][own], MAX_VALUES):
            checkpoint()
            kernels.tree.rank.write_codes(entries, runs[own][span], found[own][span], words)

    # The runs of a panel share words, so no two tasks may write to one block.
    bounds = np.append(np.flatnonzero(opens), len(runs))
    run_tasks(write, even_spans(sizes[opens], MAX_VALUES))
    return RunIndex(entries, presorted.runs, lookups, words)


class _SplitCandidate(NamedTuple):
    """The best split on some of a node's columns, with the runs and entries that it refers to."""

    split: Any
    runs: Array
    growth: GrowthState


class WideGrower(CartGrower):
    """Grows one tree on the "index" or the "node_sort" route.

    Its open nodes hold no runs. They fetch them from `source`, which is only read.
    """

    def __init__(
        self,
        growth: GrowthState,
        n_rows: int,
        n_sums: int,
        n_categories: Array | None,
        source: RunIndex | FeatureValues,
    ) -> None:
        self.sources: tuple[RunIndex | None, FeatureValues | None]  # as kernels take them
        if isinstance(source, RunIndex):
            self.sources, self.n_entries, cost = (source, None), len(source.entries), FETCH_COST
        else:
            self.sources, self.n_entries, cost = (None, source), 2 * len(source.data), SORT_COST
        super().__init__(growth, n_rows, n_sums, n_categories, cost)

    def _root(self, node: Array, sums: Array, runs: Array) -> OpenNode:
        return self._open_node(node, sums, NO_RUNS)

    def _open_node(self, node: Array, sums: Array, runs: Array) -> OpenNode:
        n, limits = node["stop"].item() - node["start"].item(), self.growth.limits
        visits = n if self.medians else min(n, self.n_entries // limits.n_features + 1)
        return OpenNode(node, sums, runs, n, n + limits.max_features * visits)

    def _grow_depth_first(
        self, open_node: OpenNode, nodes: Array, sums: Array, budget: int
    ) -> tuple[int, dict[int, Array]]:
        growth, scratch, workspace = self._workspace(open_node, self.growth.limits.max_features)
        stack = np.zeros(open_node.n_rows.bit_length() + 2, np.int64)
        count, height = kernels.tree.split.grow_fetching(
            growth, *self.sources, nodes, sums, stack, budget, scratch, workspace
        )
        return count, dict.fromkeys(stack[:height].tolist(), NO_RUNS)

    def _split_together(self, open_nodes: list[OpenNode], step: int) -> list[Subtree]:
        n_draws = self.growth.limits.max_features
        searches = [
            [
                (open_node, draws)
                for draws in spans(n_draws, max(n_draws * step // open_node.work, 1))
            ]
            for open_node in open_nodes
        ]
        candidates = run_grouped(self._search_draws, searches)
        return run_tasks(lambda pair: self._split(*pair), zip(open_nodes, candidates, strict=True))

    def _search_draws(self, open_node: OpenNode, draws: slice) -> _SplitCandidate | None:
        """Return the best split on these drawn columns, or None if all of them are constant."""
        growth, scratch, workspace = self._workspace(open_node, draws.stop - draws.start)
        wanted = draws.start, draws.stop, draws.stop
        count = kernels.tree.split.fetch(
            growth, *self.sources, open_node.node, wanted, workspace, scratch.right_buffer
        )
        if count == 0:
            return None
        runs, drawn = workspace.runs[:count], scratch.drawn[:count]
        split = kernels.tree.split.search(
            growth, open_node.node, open_node.sums, runs, drawn, scratch
        )
        return _SplitCandidate(split, runs, growth)

    def _split(self, open_node: OpenNode, candidates: list[_SplitCandidate | None]) -> Subtree:
        """Apply the best of the candidates, and return the node with its children."""
        found = [candidate for candidate in candidates if candidate]
        if not found:
            return self._grow_subtree(1, open_node)  # which draws on until a column varies
        best = found[best_split_index(open_node, [candidate.split for candidate in found])]
        subtree = self._branch(best.growth, open_node._replace(runs=best.runs), best.split)
        for child in np.flatnonzero(subtree.nodes["open"]).tolist():
            subtree.open_nodes[child] = self._open_node(
                subtree.nodes[[child]], subtree.sums[[child]], NO_RUNS
            )
        return subtree

    def _workspace(
        self, open_node: OpenNode, n_draws: int
    ) -> tuple[GrowthState, SplitWorkspace, FetchWorkspace]:
        """Allocate one task's memory for fetching and searching `n_draws` columns of a node."""
        n, limits = open_node.n_rows, self.growth.limits
        n_filtered = min(FILTER_RATIO * n + SHORT_RUN, self.n_rows) + PADDING
        entries = np.empty(min(2 * n_draws * n, self.n_entries) + n_filtered, np.uint32)
        scratch = self._scratch(open_node, self.n_rows, n_filtered)._replace(
            drawn=np.arange(2 * n_draws, dtype=np.int32)
        )
        workspace = FetchWorkspace(
            outside=np.ones(self.n_rows, np.uint8),
            moved=np.zeros(limits.n_features, np.int32),
            keys=np.empty((2, n + PADDING), np.int64),
            listed=np.empty((2, n + PADDING), np.int64),
            counts=np.empty(1 << DIGIT_BITS, np.int32),
            runs=np.empty(2 * n_draws, RUN),
        )
        return self.growth._replace(entries=entries), scratch, workspace
