"""Grow a CART tree from sorted columns, on all threads.

The tree grows as a set of subtrees. A large node is split once, and the threads share its runs. A
small node grows depth first in one kernel call, which returns the nodes that its budget left open.
A node's split depends on its rows and its seed alone, so the order of the work does not matter.
"""

import heapq
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.tree import (
    ABSOLUTE_ERROR,
    ENTROPY,
    GINI,
    NODE_RECORD,
    PADDING,
    RUN,
    TIE,
    TWO_CLASSES,
    CategoryWorkspace,
    GrowthState,
    SplitWorkspace,
)
from fastml._runtime.pool import even_spans, run_tasks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.tree.options import target_count

# Work is counted in entries visited, which take from one to some tens of nanoseconds.
MIN_PARALLEL_WORK = 1 << 16  # a smaller node is quicker on one thread
MAX_TASK_WORK = 1 << 22  # more work in one call would keep Ctrl-C waiting
WANTED_TASKS = 16  # tasks in each step, to keep many cores evenly busy
CATEGORY_COST = 4  # of ordering categories, for each entry, relative to the fastest scans
SUBTREE_BUDGET = 1 << 24
# Best-first growth may discard a subtree, so it spends on one only about what a kernel call costs.
LOOKAHEAD_BUDGET = 1 << 16
MAX_SUBTREE_NODES = 1 << 16
MAX_SUBTREE_SUMS = 1 << 18  # with many classes a subtree has fewer nodes


class OpenNode(NamedTuple):
    """A node that is still to be split, with its runs and the work that one split costs.

    `node` and `sums` are arrays of length one, as the kernels take them.
    """

    node: Array
    sums: Array
    runs: Array
    n_rows: int
    work: int


class Subtree(NamedTuple):
    """A node and some of its descendants. `open_nodes` holds those still open, by index."""

    nodes: Array
    sums: Array
    open_nodes: dict[int, OpenNode]


class CartGrower:
    """Grows one tree on the "partition" route, and overwrites `growth.entries` in doing so.

    `n_rows` counts X's rows, of which `growth.rows` may leave some out. `overhead` is what an entry
    costs before it is scanned.
    """

    def __init__(
        self,
        growth: GrowthState,
        n_rows: int,
        n_sums: int,
        n_categories: Array | None,
        overhead: int = 0,
    ) -> None:
        self.growth, self.n_rows, self.n_sums = growth, n_rows, n_sums
        self.n_categories = n_categories
        target = growth.target
        self.medians, self.n_targets = target.criterion == ABSOLUTE_ERROR, target_count(target)
        self.n_present = len(growth.rows) // (self.n_targets if self.medians else 1)
        # The cost of an entry, in units of its cost in the fastest scans.
        takes_logs = target.criterion == ENTROPY and len(target.xlogx) == 0
        self.cost = overhead + self.n_targets * (8 if self.medians or takes_logs else 1)
        self.cost += n_sums // 8 if target.criterion == GINI else 0
        self.cost += 0 if n_categories is None else CATEGORY_COST
        self.max_task_work = max(MAX_TASK_WORK // self.cost, 1)
        # Large nodes share these marks. A subtree has its own, to avoid false sharing.
        self.goes_right = np.zeros(n_rows, np.uint8)

    def grow(
        self, runs: Array, seed: int, max_leaves: int | None, alone: bool, advance: Advance
    ) -> list[tuple[Array, Array]]:
        """Return all nodes with their sums, in parts. The root comes first.

        A node that is marked open recurs in a later part.
        `advance` counts the rows that have reached a leaf. Unless the tree grows `alone`, other
        trees occupy the threads, so its tasks may be long.
        """
        self.n_tasks = WANTED_TASKS if alone else 1
        node, sums = np.zeros(1, NODE_RECORD), np.empty((1, self.n_sums))
        node["stop"], node["seed"] = self.n_present, seed
        node["lower"], node["upper"] = -np.inf, np.inf
        kernels.tree.split.describe(
            self.growth.rows, self.growth.target, self.growth.limits, node, sums
        )
        root = self._root(node, sums, runs)
        if not root.node["open"][0]:
            return [(root.node, root.sums)]
        self.max_subtree_work = self._task_size(root.work)
        if max_leaves is None:
            return self._grow_all(root, advance)
        parts = self._grow_best_first(root, max_leaves)
        advance(root.n_rows)
        return parts

    def _root(self, node: Array, sums: Array, runs: Array) -> OpenNode:
        """Return the root as an open node, with the runs that can split it."""
        growth, n = self.growth, self.n_present
        if len(growth.target.weights):
            self.goes_right[:] = growth.target.weights == 0

        def filter_runs(span: slice) -> Array:
            """Drop the rows of zero weight, and the runs that cannot split."""
            if len(growth.target.scan) == TWO_CLASSES:
                kernels.tree.split.flag_labels(growth.entries, runs[span], growth.target.labels)
            return self._divide(runs[span], n, 0)[0]

        groups = even_spans(runs["length"], self._task_size(int(runs["length"].sum())))
        return self._open_node(node, sums, _joined(run_tasks(filter_runs, groups)))

    def _grow_all(self, root: OpenNode, advance: Advance) -> list[tuple[Array, Array]]:
        """Split open nodes until none is left."""
        parts, open_nodes = [], [root]
        while open_nodes:
            large = [node for node in open_nodes if node.work > self.max_subtree_work]
            small = [node for node in open_nodes if node.work <= self.max_subtree_work]
            # Small nodes wait for the large ones, and then fill the threads together.
            taken, open_nodes = (large, small) if large else (small, [])
            taken.sort(key=lambda open_node: -open_node.work)
            for open_node, subtree in zip(
                taken, self._grow_subtrees(taken, SUBTREE_BUDGET), strict=True
            ):
                parts.append((subtree.nodes, subtree.sums))
                open_nodes += subtree.open_nodes.values()
                advance(open_node.n_rows - sum(new.n_rows for new in subtree.open_nodes.values()))
        return parts

    def _grow_best_first(self, root: OpenNode, max_leaves: int) -> list[tuple[Array, Array]]:
        """Split the leaf of greatest gain until there are `max_leaves`."""
        subtrees: list[Subtree] = []
        kept: list[list[int]] = []
        frontier: list[tuple[float, int, int, int, int]] = []

        def add_leaf(number: int, index: int, search: bool) -> None:
            if search and index in subtrees[number].open_nodes:
                subtrees.extend(
                    self._grow_subtrees([subtrees[number].open_nodes.pop(index)], LOOKAHEAD_BUDGET)
                )
                kept.append([])
                number, index = len(subtrees) - 1, 0
            kept[number].append(index)
            node = subtrees[number].nodes[index]
            node["open"] = False
            if child := int(node["child"]):
                node["child"] = 0
                heapq.heappush(frontier, (-node["gain"], node["start"], number, index, child))

        subtrees.append(Subtree(root.node, root.sums, {0: root}))
        kept.append([])
        add_leaf(0, 0, True)
        n_leaves = 1
        while frontier and n_leaves < max_leaves:
            _, _, number, index, child = heapq.heappop(frontier)
            subtrees[number].nodes["child"][index] = child
            n_leaves += 1
            add_leaf(number, child, n_leaves < max_leaves)
            add_leaf(number, child + 1, n_leaves < max_leaves)
        pairs = zip(subtrees, kept, strict=True)
        return [(subtree.nodes[lines], subtree.sums[lines]) for subtree, lines in pairs if lines]

    def _grow_subtrees(self, open_nodes: list[OpenNode], budget: int) -> list[Subtree]:
        """Grow a subtree from each node. A large node is split once, a small one up to `budget`."""
        if open_nodes[0].work > self.max_subtree_work:
            step = self._task_size(sum(open_node.work for open_node in open_nodes))
            if step < open_nodes[0].work:
                return self._split_together(open_nodes, step)
            return run_tasks(partial(self._grow_subtree, 1), open_nodes)
        return run_tasks(partial(self._grow_subtree, max(budget // self.cost, 1)), open_nodes)

    def _grow_subtree(self, budget: int, open_node: OpenNode) -> Subtree:
        capacity = max(
            min(2 * open_node.n_rows + 1, MAX_SUBTREE_NODES, MAX_SUBTREE_SUMS // self.n_sums), 3
        )
        nodes, sums = self._allocate_nodes(open_node, capacity)
        count, left_open = self._grow_depth_first(open_node, nodes, sums, budget)
        open_nodes = {
            i: self._open_node(nodes[i : i + 1].copy(), sums[i : i + 1].copy(), runs)
            for i, runs in left_open.items()
        }
        nodes.resize(count, refcheck=False)
        sums.resize((count, self.n_sums), refcheck=False)
        return Subtree(nodes, sums, open_nodes)

    def _grow_depth_first(
        self, open_node: OpenNode, nodes: Array, sums: Array, budget: int
    ) -> tuple[int, dict[int, Array]]:
        """Grow into `nodes`. Return how many are filled, and the runs of those left open."""
        n_runs, stack = (
            len(open_node.runs),
            np.empty((open_node.n_rows.bit_length() + 1, 3), np.int64),
        )
        stacked_runs = np.empty(len(stack) * n_runs, RUN)
        stack[0], stacked_runs[:n_runs] = (0, 0, n_runs), open_node.runs
        scratch = self._scratch(open_node, self.n_rows, open_node.n_rows)
        count, height = kernels.tree.split.grow(
            self.growth, nodes, sums, stack, stacked_runs, budget, scratch
        )
        return count, {
            i: stacked_runs[first:end].copy() for i, first, end in stack[:height].tolist()
        }

    def _split_together(self, open_nodes: list[OpenNode], step: int) -> list[Subtree]:
        """Split each of some large nodes once, in tasks of about `step` entries."""
        splits = run_grouped(
            self._search, [self._searches(open_node, step) for open_node in open_nodes]
        )
        best = [
            (s, found[best_split_index(s, found)])
            for s, found in zip(open_nodes, splits, strict=True)
        ]
        subtrees = run_tasks(lambda pair: self._branch(self.growth, *pair), best)
        divisions = []
        for open_node, subtree in zip(open_nodes, subtrees, strict=True):
            children = subtree.nodes[1:]
            sizes = ((children["stop"] - children["start"]) * children["open"]).tolist()
            groups = even_spans(open_node.runs["length"], step) if any(sizes) else []
            divisions.append([(open_node.runs[span], *sizes) for span in groups])
        for subtree, parts in zip(subtrees, run_grouped(self._divide, divisions), strict=True):
            for child, runs in enumerate(zip(*parts, strict=True), 1):
                if subtree.nodes["open"][child]:
                    line = slice(child, child + 1)
                    subtree.open_nodes[child] = self._open_node(
                        subtree.nodes[line], subtree.sums[line], _joined(runs)
                    )
        return subtrees

    def _task_size(self, work: int) -> int:
        """Return the work of one task, given the `work` of all of them."""
        return min(max(work // self.n_tasks, MIN_PARALLEL_WORK), self.max_task_work)

    def _searches(self, open_node: OpenNode, step: int) -> list[tuple[OpenNode, Array]]:
        """Draw the node's runs, and group them into search tasks of about `step` entries."""
        drawn = np.empty(2 * len(open_node.runs), np.int32)
        drawn = drawn[
            : kernels.tree.split.draw(open_node.node, open_node.runs, self.growth.limits, drawn)
        ]
        sizes = self._scan_lengths(open_node.runs, open_node.n_rows)[drawn]
        return [(open_node, drawn[span]) for span in even_spans(sizes, step)]

    def _search(self, open_node: OpenNode, drawn: Array) -> Any:
        scratch = self._scratch(open_node, 0, 0)
        return kernels.tree.split.search(
            self.growth, open_node.node, open_node.sums, open_node.runs, drawn, scratch
        )

    def _branch(self, growth: GrowthState, open_node: OpenNode, split: Any) -> Subtree:
        """Apply a split. Return the node with its two children, or alone if it stays a leaf."""
        nodes, sums = self._allocate_nodes(open_node, 3)
        scratch = self._scratch(open_node, 0, open_node.n_rows)._replace(goes_right=self.goes_right)
        count = (
            3
            if kernels.tree.split.branch(growth, nodes, sums, open_node.runs, split, scratch)
            else 1
        )
        return Subtree(nodes[:count], sums[:count], {})

    def _divide(self, runs: Array, n_left: int, n_right: int) -> tuple[Array, Array]:
        """Partition the runs by `goes_right`, and return those of the left and the right child."""
        right_buffer = np.empty(runs["length"].max(initial=0) + PADDING, np.uint32)
        left, right = np.empty((2, len(runs)), RUN)
        counts = kernels.tree.split.divide(
            self.growth.entries, runs, n_left, n_right, self.goes_right, right_buffer, left, right
        )
        return left[: counts[0]], right[: counts[1]]

    def _open_node(self, node: Array, sums: Array, runs: Array) -> OpenNode:
        n = node["stop"].item() - node["start"].item()
        return OpenNode(node, sums, runs, n, n + int(self._scan_lengths(runs, n).sum()))

    def _scan_lengths(self, runs: Array, n: int) -> Array:
        """Return how many entries a scan of each run visits, in a node of `n` rows."""
        return np.full(len(runs), n) if self.medians else runs["length"]

    def _allocate_nodes(self, open_node: OpenNode, n_nodes: int) -> tuple[Array, Array]:
        nodes, sums = np.empty(n_nodes, NODE_RECORD), np.empty((n_nodes, self.n_sums))
        nodes[:1], sums[:1] = open_node.node, open_node.sums
        return nodes, sums

    def _scratch(self, open_node: OpenNode, n_marks: int, n_buffered: int) -> SplitWorkspace:
        """Allocate one task's memory. Only a task that partitions needs marks and a buffer."""
        n, medians = open_node.n_rows, self.medians
        return SplitWorkspace(
            goes_right=np.empty(n_marks, np.uint8),
            right_buffer=np.empty(n_buffered + PADDING, np.uint32),
            drawn=np.empty(2 * len(open_node.runs), np.int32),
            classes=np.empty((3, self.n_sums), np.int32),
            class_sums=np.empty((4, self.n_sums)),
            places=np.empty((self.n_targets, self.n_rows * medians), np.int32),
            links=np.empty((3, (n + 1) * medians), np.int32),
            ordered=np.empty((2 * self.n_targets, n * medians)),
            removals=np.empty((4, n * medians)),
            categories=None if self.n_categories is None else self._ordering(n, self.n_categories),
        )

    def _ordering(self, n: int, n_categories: Array) -> CategoryWorkspace:
        n_groups = min(int(n_categories.max()) + 1, n)
        width = self.n_targets if len(self.growth.target.y) else self.n_sums
        return CategoryWorkspace(
            n_categories,
            starts=np.empty(n_groups + 1, np.int32),
            totals=np.empty((2 + n_groups, 2 + width)),
            keys=np.empty((2, n_groups)),
            buffer=np.empty(n, np.uint32),
        )


def best_split_index(open_node: OpenNode, splits: list[Any]) -> int:
    """Return the index of the best of a node's splits. Of tied splits, the first wins."""
    best, tolerance = 0, TIE * open_node.node["loss"][0]
    for place, split in enumerate(splits):
        if split[0] > splits[best][0] + tolerance:
            best = place
    return best


def _joined(runs: Sequence[Array]) -> Array:
    """Concatenate arrays of runs as bytes. NumPy would compare their fields first."""
    return np.concatenate([part.view(np.uint8) for part in runs]).view(RUN)


def run_grouped(task: Any, groups: list[list[Any]]) -> list[list[Any]]:
    """Call `task` with each tuple of arguments in all groups at once, and group the results."""
    results = iter(
        run_tasks(lambda call: task(*call), [call for group in groups for call in group])
    )
    return [[next(results) for _ in group] for group in groups]
