"""Grow a CART tree from ranked columns, on all threads.

The tree grows in pieces. A large node is a piece by itself, and the threads share its runs. A small
node grows depth first in one kernel call, which hands back the nodes it had no time for. A node's
split depends on its rows and its seed alone, so the order of the work does not matter.
"""

import heapq
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastml._layouts.tree import (
    ABSOLUTE_ERROR,
    BUD,
    ENTROPY,
    GINI,
    PADDING,
    RUN,
    TIE,
    TWO_CLASSES,
    Growth,
    Scratch,
)
from fastml._runtime.pool import even_spans, run_tasks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.tree.options import target_count

# Work is counted in entries visited, which take from one to some tens of nanoseconds.
MIN_SHARED = 1 << 16  # a smaller node is quicker on one thread
MAX_AT_ONCE = 1 << 22  # more in one call would keep Ctrl-C waiting
WANTED_TASKS = 16  # for each step, to keep many cores evenly busy
SUBTREE_BUDGET = 1 << 24
LOOKAHEAD_BUDGET = 1 << 16  # best-first growth may discard a piece, so it gets what a call costs
PIECE_NODES = 1 << 14
PIECE_SUMS = 1 << 18  # with many classes a piece has fewer nodes


class Shoot(NamedTuple):
    """An open node, as arrays of one line, with its runs."""

    node: Array
    sums: Array
    runs: Array
    work: int

    @property
    def n_rows(self) -> int:
        return int(self.node["stop"][0] - self.node["start"][0])


class Piece(NamedTuple):
    """A shoot's node and some of its descendants; `shoots` maps the open ones' indices."""

    nodes: Array
    sums: Array
    shoots: dict[int, Shoot]


class Grower:
    """Grows one tree, and uses up `growth.entries` in doing so."""

    def __init__(
        self, kernels: ModuleType, growth: Growth, n_rows: int, n_sums: int, overhead: int = 0
    ) -> None:
        """`n_rows` counts X's rows, of which `growth.rows` may leave some out. `overhead` is what
        an entry costs before it is scanned.
        """
        self.kernels, self.growth, self.n_rows, self.n_sums = kernels, growth, n_rows, n_sums
        target = growth.target
        self.medians, self.n_targets = target.criterion == ABSOLUTE_ERROR, target_count(target)
        self.n_present = len(growth.rows) // (self.n_targets if self.medians else 1)
        # What an entry may cost, beside one of the quickest scans.
        takes_logs = target.criterion == ENTROPY and len(target.table) == 0
        self.cost = overhead + self.n_targets * (8 if self.medians or takes_logs else 1)
        self.cost += n_sums // 8 if target.criterion == GINI else 0
        self.most_at_once = max(MAX_AT_ONCE // self.cost, 1)
        # Large nodes share these marks. A subtree has its own, or threads would fight over lines.
        self.goes_right = np.ones(n_rows + PADDING, np.uint8)

    def grow(
        self, runs: Array, seed: int, max_leaves: int | None, alone: bool, advance: Advance
    ) -> list[tuple[Array, Array]]:
        """All nodes with their sums, in parts and in no order. `advance` counts finished rows.

        Unless the tree grows `alone`, other trees fill the threads, and its tasks may be long.
        """
        self.n_tasks = WANTED_TASKS if alone else 1
        node, sums = np.zeros(1, BUD), np.empty((1, self.n_sums))
        node["stop"], node["seed"] = self.n_present, seed
        node["lower"], node["upper"] = -np.inf, np.inf
        self.kernels.describe(self.growth.rows, self.growth.target, self.growth.limits, node, sums)
        root = self._root(node, sums, runs)
        if not root.node["open"][0]:
            return [(root.node, root.sums)]
        self.largest_subtree = self._step(root.work)
        if max_leaves is None:
            return self._grow_all(root, advance)
        parts = self._grow_best_first(root, max_leaves)
        advance(root.n_rows)
        return parts

    def _root(self, node: Array, sums: Array, runs: Array) -> Shoot:
        growth, n = self.growth, self.n_present
        self.goes_right[growth.rows] = 0

        def enter(span: slice) -> Array:
            """Drop the absent rows and the runs that cannot split."""
            if len(growth.target.scan) == TWO_CLASSES:
                self.kernels.flag_labels(growth.entries, runs[span], growth.target.labels)
            return self._divide(runs[span], n, 0)[0]

        groups = even_spans(runs["length"], self._step(int(runs["length"].sum())))
        return self._shoot(node, sums, np.concatenate(run_tasks(enter, groups)))

    def _grow_all(self, root: Shoot, advance: Advance) -> list[tuple[Array, Array]]:
        parts, shoots = [], [root]
        while shoots:
            large = [shoot for shoot in shoots if shoot.work > self.largest_subtree]
            small = [shoot for shoot in shoots if shoot.work <= self.largest_subtree]
            # Small nodes wait for the large ones, and then fill the threads together.
            taken, shoots = (large, small) if large else (small, [])
            taken.sort(key=lambda shoot: -shoot.work)
            for shoot, piece in zip(taken, self._pieces(taken, SUBTREE_BUDGET), strict=True):
                parts.append(_closed(piece))
                shoots += piece.shoots.values()
                advance(shoot.n_rows - sum(new.n_rows for new in piece.shoots.values()))
        return parts

    def _grow_best_first(self, root: Shoot, max_leaves: int) -> list[tuple[Array, Array]]:
        """Split the leaf of greatest gain until there are `max_leaves`."""
        pieces: list[Piece] = []
        kept: list[list[int]] = []
        frontier: list[tuple[float, int, int, int, int]] = []

        def admit(number: int, index: int, search: bool) -> None:
            if search and index in pieces[number].shoots:
                pieces.extend(self._pieces([pieces[number].shoots.pop(index)], LOOKAHEAD_BUDGET))
                kept.append([])
                number, index = len(pieces) - 1, 0
            kept[number].append(index)
            node = pieces[number].nodes[index]
            if child := int(node["child"]):
                node["child"] = 0
                heapq.heappush(frontier, (-node["gain"], node["start"], number, index, child))

        pieces.append(Piece(root.node, root.sums, {0: root}))
        kept.append([])
        admit(0, 0, True)
        n_leaves = 1
        while frontier and n_leaves < max_leaves:
            _, _, number, index, child = heapq.heappop(frontier)
            pieces[number].nodes["child"][index] = child
            n_leaves += 1
            admit(number, child, n_leaves < max_leaves)
            admit(number, child + 1, n_leaves < max_leaves)
        return [(p.nodes[lines], p.sums[lines]) for p, lines in zip(pieces, kept, strict=True)]

    def _pieces(self, shoots: list[Shoot], budget: int) -> list[Piece]:
        if shoots[0].work > self.largest_subtree:
            step = self._step(sum(shoot.work for shoot in shoots))
            if step < shoots[0].work:
                return self._split_together(shoots, step)
            return run_tasks(partial(self._grow_subtree, 1), shoots)
        return run_tasks(partial(self._grow_subtree, max(budget // self.cost, 1)), shoots)

    def _grow_subtree(self, budget: int, shoot: Shoot) -> Piece:
        room = max(min(2 * shoot.n_rows + 1, PIECE_NODES, PIECE_SUMS // self.n_sums), 3)
        nodes, sums = self._room(shoot, room)
        count, left_open = self._descend(shoot, nodes, sums, budget)
        shoots = {i: self._shoot(nodes[[i]], sums[[i]], runs) for i, runs in left_open.items()}
        nodes.resize(count, refcheck=False)
        sums.resize((count, self.n_sums), refcheck=False)
        return Piece(nodes, sums, shoots)

    def _descend(
        self, shoot: Shoot, nodes: Array, sums: Array, budget: int
    ) -> tuple[int, dict[int, Array]]:
        """Grow into `nodes`. Returns how many are filled, and the runs of those left open."""
        n_runs, stack = len(shoot.runs), np.empty((shoot.n_rows.bit_length() + 1, 3), np.int64)
        stacked_runs = np.empty(len(stack) * n_runs, RUN)
        stack[0], stacked_runs[:n_runs] = (0, 0, n_runs), shoot.runs
        count, height = self.kernels.grow(
            self.growth, nodes, sums, stack, stacked_runs, budget, self._scratch(shoot)
        )
        return count, {
            i: stacked_runs[first:end].copy() for i, first, end in stack[:height].tolist()
        }

    def _split_together(self, shoots: list[Shoot], step: int) -> list[Piece]:
        """Split each of some large nodes once, in tasks of about `step` entries."""
        splits = run_grouped(self._search, [self._searches(shoot, step) for shoot in shoots])
        best = [(s, found[winner(s, found)]) for s, found in zip(shoots, splits, strict=True)]
        pieces = run_tasks(lambda pair: self._branch(self.growth, *pair), best)
        divisions = []
        for shoot, piece in zip(shoots, pieces, strict=True):
            children = piece.nodes[1:]
            sizes = ((children["stop"] - children["start"]) * children["open"]).tolist()
            groups = even_spans(shoot.runs["length"], step) if any(sizes) else []
            divisions.append([(shoot.runs[span], *sizes) for span in groups])
        for piece, parts in zip(pieces, run_grouped(self._divide, divisions), strict=True):
            for child, runs in enumerate(zip(*parts, strict=True), 1):
                if piece.nodes["open"][child]:
                    line = slice(child, child + 1)
                    piece.shoots[child] = self._shoot(
                        piece.nodes[line], piece.sums[line], np.concatenate(runs)
                    )
        return pieces

    def _step(self, work: int) -> int:
        return min(max(work // self.n_tasks, MIN_SHARED), self.most_at_once)

    def _searches(self, shoot: Shoot, step: int) -> list[tuple[Shoot, Array]]:
        drawn = np.empty(2 * len(shoot.runs), np.int32)
        drawn = drawn[: self.kernels.draw(shoot.node, shoot.runs, self.growth.limits, drawn)]
        sizes = self._visits(shoot.runs, shoot.n_rows)[drawn]
        return [(shoot, drawn[span]) for span in even_spans(sizes, step)]

    def _search(self, shoot: Shoot, drawn: Array) -> Any:
        scratch = self._scratch(shoot)
        return self.kernels.search(self.growth, shoot.node, shoot.sums, shoot.runs, drawn, scratch)

    def _branch(self, growth: Growth, shoot: Shoot, split: Any) -> Piece:
        nodes, sums = self._room(shoot, 3)
        scratch = self._scratch(shoot)._replace(goes_right=self.goes_right)
        count = 3 if self.kernels.branch(growth, nodes, sums, shoot.runs, split, scratch) else 1
        return Piece(nodes[:count], sums[:count], {})

    def _divide(self, runs: Array, n_left: int, n_right: int) -> tuple[Array, Array]:
        spill = np.empty(runs["length"].max(initial=0) + PADDING, np.uint32)
        left, right = np.empty((2, len(runs)), RUN)
        counts = self.kernels.divide(
            self.growth.entries, runs, n_left, n_right, self.goes_right, spill, left, right
        )
        return left[: counts[0]], right[: counts[1]]

    def _shoot(self, node: Array, sums: Array, runs: Array) -> Shoot:
        n = int(node["stop"][0] - node["start"][0])
        return Shoot(node, sums, runs, n + int(self._visits(runs, n).sum()))

    def _visits(self, runs: Array, n: int) -> Array:
        """The entries that a scan of each run visits, in a node of `n` rows."""
        return np.full(len(runs), n) if self.medians else runs["length"]

    def _room(self, shoot: Shoot, n_nodes: int) -> tuple[Array, Array]:
        nodes, sums = np.empty(n_nodes, BUD), np.empty((n_nodes, self.n_sums))
        nodes[:1], sums[:1] = shoot.node, shoot.sums
        return nodes, sums

    def _scratch(self, shoot: Shoot) -> Scratch:
        n, medians = shoot.n_rows, self.medians
        return Scratch(
            goes_right=np.empty(self.n_rows + PADDING, np.uint8),
            spill=np.empty(n + PADDING, np.uint32),
            drawn=np.empty(2 * len(shoot.runs), np.int32),
            classes=np.empty((3, self.n_sums), np.int32),
            class_sums=np.empty((4, self.n_sums)),
            places=np.empty((self.n_targets, self.n_rows * medians), np.int32),
            links=np.empty((3, (n + 1) * medians), np.int32),
            ordered=np.empty((2 * self.n_targets, n * medians)),
            peeled=np.empty((4, n * medians)),
        )


def winner(shoot: Shoot, splits: list[Any]) -> int:
    """The place of the best of a node's splits; of tied ones, the first."""
    best, tolerance = 0, TIE * shoot.node["loss"][0]
    for place, split in enumerate(splits):
        if split[0] > splits[best][0] + tolerance:
            best = place
    return best


def _closed(piece: Piece) -> tuple[Array, Array]:
    """A piece without its open nodes, each of which will head a piece of its own."""
    if not piece.shoots:
        return piece.nodes, piece.sums
    closed = np.flatnonzero(~piece.nodes["open"])
    return piece.nodes.take(closed), piece.sums.take(closed, axis=0)


def run_grouped(task: Any, groups: list[list[Any]]) -> list[list[Any]]:
    """Call `task` with each tuple of arguments in all groups at once, and group the results."""
    results = iter(
        run_tasks(lambda call: task(*call), [call for group in groups for call in group])
    )
    return [[next(results) for _ in group] for group in groups]
