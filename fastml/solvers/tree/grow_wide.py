"""Grow a tree whose nodes draw few of many columns, without dividing the others.

Each node fetches the runs of its drawn columns from an index of X, and drops them after its split.
Where the nodes would use little of an index, they sort their own rows' values instead.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import (
    DIGIT_BITS,
    LOOKUP,
    PADDING,
    PANEL_WORDS,
    RUN,
    SHORT_RUN,
    SIFTED,
    Fetching,
    Growth,
    Index,
    Scratch,
    Values,
)
from fastml._runtime.pool import checkpoint, even_spans, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.tree.grow import Grower, Piece, Shoot, run_grouped, winner
from fastml.solvers.tree.options import Rules
from fastml.solvers.tree.rank import MAX_VALUES, Ranking, Table

COLUMNS_PER_FETCH = 8  # fetching a column costs about as much as dividing so many
FETCH_COST, SORT_COST = 3, 12  # of an entry, beside one of the quickest scans
LOPSIDED = 2  # a row's path is taken to be so many times as long as in a balanced tree
# Beside ranking a value: its cost if a node sorts it, or passes over it in a sparse column.
SORTING, PASSING = 2, 1 / 8
PROBED_ROWS = 8  # looked at to foresee a tree's depth, which affects only the speed
SLOTS_PER_ROW = 2  # in a hash table; it is half empty, so that searches are short
WORD_BITS = 32
NO_RUNS = np.empty(0, RUN)


def fetches(n_features: int, max_features: int) -> bool:
    """Whether nodes should fetch their runs. The two ways draw columns in different orders, so X's
    values have no say: a sparse matrix must give the tree of its dense form.
    """
    return n_features >= COLUMNS_PER_FETCH * max_features


def worth_ranking(table: Table, rules: Rules, n_rows: int, n_trees: int = 1) -> bool:
    """Whether to rank all of X for so many trees of `n_rows` each. If not, each node sorts what it
    draws. The splits are the same either way.
    """
    n, d = table.shape
    if not fetches(d, rules.max_features):
        return True
    most_leaves = rules.max_leaves or n_rows, 2 ** min(rules.max_depth, n_rows.bit_length())
    leaves = max(min(*most_leaves, n_rows / rules.min_leaf), 1)
    # Columns of mostly one value count twice: their splits peel off few rows, and they rank fast.
    evenness = min(2 * _variety(table), 1)
    levels = min(rules.max_depth, leaves, LOPSIDED * math.log2(leaves) / evenness**2)
    cost = SORTING * levels * n_rows / n
    if isinstance(table.X, Compressed):
        cost += PASSING * leaves
    return n_trees * cost * rules.max_features >= d


def _variety(table: Table) -> float:
    """About the share of the columns in which two rows differ; never zero."""
    X, (n, d) = table.X, table.shape
    if isinstance(X, Compressed):
        return (2 * table.size + 1) / (n * d)
    probe = X[:: -(-n // PROBED_ROWS)]
    return float(np.count_nonzero(probe[1:] != probe[:-1]) + 1) / (probe[1:].size + 1)


def index_runs(ranking: Ranking, n_rows: int, kernels: ModuleType) -> Index:
    """Give each long run its codes, in a panel or a hash table: whichever takes less room."""
    long = np.flatnonzero(ranking.runs["length"] > SHORT_RUN)
    entries, runs = ranking.entries, ranking.runs.take(long)
    groups, n_values = even_spans(runs["length"], MAX_VALUES), np.empty(len(runs), np.int64)
    run_tasks(lambda span: kernels.count_values(entries, runs[span], n_values[span]), groups)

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
    lookups, words = np.zeros(len(ranking.runs), LOOKUP), aligned_zeros((sizes.sum(),), np.uint32)
    lookups[long[order]] = found

    def write(blocks: slice) -> None:
        own = slice(bounds[blocks.start], bounds[blocks.stop])
        for span in even_spans(runs["length"][own], MAX_VALUES):
            checkpoint()
            kernels.write_codes(entries, runs[own][span], found[own][span], words)

    # The runs of a panel share words, so no two tasks may write to one block.
    bounds = np.append(np.flatnonzero(opens), len(runs))
    run_tasks(write, even_spans(sizes[opens], MAX_VALUES))
    return Index(entries, ranking.runs, lookups, words)


class _Finding(NamedTuple):
    """The best split on some of a node's columns, with the runs and entries that it refers to."""

    split: Any
    runs: Array
    growth: Growth


class WideGrower(Grower):
    """Grows one tree, and only reads the `source` of its runs. Its shoots have none."""

    def __init__(
        self, kernels: ModuleType, growth: Growth, n_rows: int, n_sums: int, source: Index | Values
    ) -> None:
        self.sources: tuple[Index | None, Values | None]  # as kernels take them
        if isinstance(source, Index):
            self.sources, self.n_entries, cost = (source, None), len(source.entries), FETCH_COST
        else:
            self.sources, self.n_entries, cost = (None, source), 2 * len(source.data), SORT_COST
        super().__init__(kernels, growth, n_rows, n_sums, cost)

    def _root(self, node: Array, sums: Array, runs: Array) -> Shoot:
        return self._shoot(node, sums, NO_RUNS)

    def _shoot(self, node: Array, sums: Array, runs: Array) -> Shoot:
        n, limits = int(node["stop"][0] - node["start"][0]), self.growth.limits
        visits = n if self.medians else min(n, self.n_entries // limits.n_features + 1)
        return Shoot(node, sums, runs, n + limits.max_features * visits)

    def _descend(
        self, shoot: Shoot, nodes: Array, sums: Array, budget: int
    ) -> tuple[int, dict[int, Array]]:
        growth, scratch, fetching = self._workshop(shoot, self.growth.limits.max_features)
        stack = np.zeros(shoot.n_rows.bit_length() + 2, np.int64)
        count, height = self.kernels.grow_fetching(
            growth, *self.sources, nodes, sums, stack, budget, scratch, fetching
        )
        return count, dict.fromkeys(stack[:height].tolist(), NO_RUNS)

    def _split_together(self, shoots: list[Shoot], step: int) -> list[Piece]:
        n_draws = self.growth.limits.max_features
        searches = [
            [(shoot, draws) for draws in spans(n_draws, max(n_draws * step // shoot.work, 1))]
            for shoot in shoots
        ]
        findings = run_grouped(self._find, searches)
        return run_tasks(lambda pair: self._split(*pair), zip(shoots, findings, strict=True))

    def _find(self, shoot: Shoot, draws: slice) -> _Finding | None:
        """None if all these columns are constant."""
        growth, scratch, fetching = self._workshop(shoot, draws.stop - draws.start)
        wanted = draws.start, draws.stop, draws.stop
        count = self.kernels.fetch(
            growth, *self.sources, shoot.node, wanted, fetching, scratch.spill
        )
        if count == 0:
            return None
        runs, drawn = fetching.runs[:count], scratch.drawn[:count]
        split = self.kernels.search(growth, shoot.node, shoot.sums, runs, drawn, scratch)
        return _Finding(split, runs, growth)

    def _split(self, shoot: Shoot, findings: list[_Finding | None]) -> Piece:
        found = [finding for finding in findings if finding]
        if not found:
            return self._grow_subtree(1, shoot)  # which draws on until a column varies
        best = found[winner(shoot, [finding.split for finding in found])]
        piece = self._branch(best.growth, shoot._replace(runs=best.runs), best.split)
        for child in np.flatnonzero(piece.nodes["open"]).tolist():
            piece.shoots[child] = self._shoot(piece.nodes[[child]], piece.sums[[child]], NO_RUNS)
        return piece

    def _workshop(self, shoot: Shoot, n_draws: int) -> tuple[Growth, Scratch, Fetching]:
        """One task's memory for fetching and searching so many columns of the shoot's nodes."""
        n, limits = shoot.n_rows, self.growth.limits
        sifted = min(SIFTED * n + SHORT_RUN, self.n_rows) + PADDING
        entries = np.empty(min(2 * n_draws * n, self.n_entries) + sifted, np.uint32)
        scratch = self._scratch(shoot)._replace(
            spill=np.empty(sifted, np.uint32), drawn=np.arange(2 * n_draws, dtype=np.int32)
        )
        fetching = Fetching(
            outside=np.ones(self.n_rows + PADDING, np.uint8),
            moved=np.zeros(limits.n_features, np.int32),
            keys=np.empty((2, n + PADDING), np.int64),
            listed=np.empty((2, n + PADDING), np.int64),
            counts=np.empty(1 << DIGIT_BITS, np.int32),
            runs=np.empty(2 * n_draws, RUN),
        )
        return self.growth._replace(entries=entries), scratch, fetching
