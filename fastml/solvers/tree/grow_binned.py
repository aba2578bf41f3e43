"""Grow one shallow regression tree after another from histograms, which screen the thresholds.

The bins are cut once. A node's histogram costs one addition for each of its values, and the larger
of two siblings gets its own by subtraction. No threshold is lost: see `histogram_search.py` among
the kernels. A tree on a small table grows in one kernel call, and any other a level at a time.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.histogram import (
    BIN,
    BIN_SUMS,
    COLUMN_SPLIT,
    HISTOGRAM_NODE,
    BinPanel,
    HistogramState,
)
from fastml._layouts.tree import NODE_RECORD, REAL_SUMS, GrowthState
from fastml._runtime.pool import even_spans, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array
from fastml.solvers.tree.grow_wide import fetches
from fastml.solvers.tree.options import TreeOptions
from fastml.solvers.tree.rank import MAX_VALUES, FeatureTable, SortedColumns

MAX_LEAVES = 1 << 10
FEW_LEAVES, ROWS_PER_LEAF = 32, 64  # smaller leaves would cost more in bins than in rows
MIN_BINS, MAX_BINS = 8, 512  # for each column
MIN_BYTES = 1 << 22  # that the histograms may take; beyond that, a byte for each value of X
# A panel's histogram should stay in the cache, if that leaves it enough entries for each row.
CACHED_BINS, MAX_PANEL_BINS, ENTRIES_PER_ROW = 1 << 14, 60_000, 16
MIN_TASK_ENTRIES, MAX_TASK_ENTRIES = 1 << 19, 1 << 25
MIN_TASK_ROWS = 1 << 15


class HistogramSizes(NamedTuple):
    """How many leaves a tree can have, and the histograms and bins that it gets."""

    n_leaves: int
    n_slots: int
    n_bins: int  # for each column
    best_first: bool


def histogram_sizes(table: FeatureTable, options: TreeOptions) -> HistogramSizes | None:
    """Return the sizes for the "histogram" route, or None if another route suits the trees."""
    (n, d), full = table.shape, 2 ** min(options.max_depth, MAX_LEAVES.bit_length())
    n_leaves = min(options.max_leaves or full, full)
    n_slots = n_leaves if n_leaves < full else n_leaves // 2
    bin_bytes = n_slots * d * BIN_SUMS * 8  # of one more bin in every column
    affordable = max(table.size, MIN_BYTES) // bin_bytes
    too_deep = n_leaves > min(max(n // ROWS_PER_LEAF, FEW_LEAVES), MAX_LEAVES)
    if too_deep or fetches(d, options.max_features) or (affordable < MIN_BINS < n_slots):
        return None
    if isinstance(table.X, np.ndarray) and table.X.dtype == np.float32:  # to stay within twice X
        affordable = max(table.size // 2, MIN_BYTES) // bin_bytes
    # More bins cost more to bound, and fewer cost more to read row by row.
    n_bins = max(min(math.isqrt(n), affordable, MAX_BINS), MIN_BINS)
    return HistogramSizes(n_leaves, n_slots, n_bins, n_leaves < full)


class HistogramGrower:
    """Grows trees of one real target on the "histogram" route, one at a time."""

    def __init__(
        self, presorted: SortedColumns, n_rows: int, options: TreeOptions, sizes: HistogramSizes
    ) -> None:
        d, n_nodes = len(presorted.runs) // 2, 2 * sizes.n_leaves - 1
        n_categories = (
            np.zeros(d, np.int32) if options.n_categories is None else options.n_categories
        )
        bins, first_bins = _cut_bins(presorted, n_rows, sizes.n_bins, n_categories)
        self.panels = _panels(presorted, n_rows, bins, first_bins)
        self.state = HistogramState(
            values=presorted.values,
            n_categories=n_categories,
            runs=presorted.runs,
            first_bins=first_bins,
            bins=bins,
            histograms=aligned_zeros((sizes.n_slots, len(bins), BIN_SUMS)),
            prefixes=np.empty((5, len(bins))),
            nodes=np.zeros(n_nodes, NODE_RECORD),
            sums=np.empty((n_nodes, REAL_SUMS)),
            plans=np.zeros(n_nodes, HISTOGRAM_NODE),
            splits=np.zeros((n_nodes, d), COLUMN_SPLIT),
            left_codes=np.zeros((n_nodes, n_categories.max() + 1), np.uint8),
            node_of_row=np.empty(n_rows, np.uint16),
            goes_right=np.empty(n_rows, np.uint8),
            right_buffer=np.empty(n_rows + 1, np.uint32),
            best_first=sizes.best_first,
        )

    def grow(self, growth: GrowthState, seed: int) -> list[tuple[Array, Array]]:
        """Return the tree's nodes with their sums. The next tree overwrites them."""
        steps, state = kernels.tree.histogram, self.state
        steps.begin(growth, state, seed)
        if len(self.panels) == 1:
            count = steps.grow(growth, state, self.panels[0])
        else:
            count = self._grow_by_levels(growth)
        return [(state.nodes[:count], state.sums[:count])]

    def _grow_by_levels(self, growth: GrowthState) -> int:
        """Share each step among the threads, and return the number of nodes."""
        steps, state, nodes = kernels.tree.histogram, self.state, self.state.nodes
        search = partial(steps.search, growth, state)
        mark, divide = partial(steps.mark, growth, state), partial(steps.divide, growth, state)
        first, stop = 0, 1
        while nodes["open"][first:stop].any() or state.best_first:
            run_tasks(lambda call: search(*call), [(panel, first, stop) for panel in self.panels])
            first, stop = stop, steps.choose(growth, state, first, stop)
            if first == stop:
                break
            parents = nodes.take(state.plans["parent"][first:stop:2])
            low, high = int(parents["start"].min()), int(parents["stop"].max())
            step = max(-(-(high - low) // thread_count()), MIN_TASK_ROWS)
            rows = [(first, stop, low + s.start, low + s.stop) for s in spans(high - low, step)]
            run_tasks(lambda call: mark(*call), rows)
            pairs = even_spans(parents["stop"] - parents["start"], max(step / 4, MIN_TASK_ROWS))
            run_tasks(
                lambda call: divide(*call),
                [(first + 2 * s.start, first + 2 * s.stop) for s in pairs],
            )
        return stop


def _cut_bins(
    presorted: SortedColumns, n_rows: int, n_bins: int, n_categories: Array
) -> tuple[Array, Array]:
    """Return the bins, and each run's first. If a run has few values, each gets its own bin."""
    entries, runs, n_values = presorted.entries, presorted.runs, np.empty(len(presorted.runs), int)
    groups = even_spans(runs["length"], MAX_VALUES)
    run_tasks(lambda s: kernels.tree.rank.count_values(entries, runs[s], n_values[s]), groups)
    few = (n_values * n_rows <= np.int64(n_bins) * runs["length"]) | (n_categories.repeat(2) > 0)
    sizes = np.where(few, 0, -(-n_rows // n_bins))
    room = np.minimum(n_values, 2 * (runs["length"] // np.maximum(sizes, 1)) + 2)
    firsts = np.append(0, room.cumsum())
    bins = np.zeros(firsts[-1], BIN)
    run_tasks(
        lambda s: kernels.tree.histogram.cut_bins(entries, runs[s], sizes[s], firsts[s], bins),
        groups,
    )
    used = np.flatnonzero(bins["length"])
    return bins.take(used), used.searchsorted(firsts)


def _panels(presorted: SortedColumns, n_rows: int, bins: Array, firsts: Array) -> list[BinPanel]:
    """Cut the columns into panels. Columns are independent, so the cuts may follow the threads."""
    lengths = presorted.runs["length"].reshape(-1, 2).sum(axis=1, dtype=np.int64)
    total = max(int(lengths.sum()), 1)
    n_tasks = min(max(total // MIN_TASK_ENTRIES, 1), thread_count())
    most_bins = min(max(len(bins) * ENTRIES_PER_ROW * n_rows / total, CACHED_BINS), MAX_PANEL_BINS)
    shares = lengths / min(total / n_tasks, MAX_TASK_ENTRIES), np.diff(firsts[::2]) / most_bins
    sizes = np.maximum(*shares)
    n_panels = -(-max(round(sizes.sum() + 0.45), 1) // n_tasks) * n_tasks

    def make(columns: slice) -> BinPanel:
        own = bins[firsts[2 * columns.start] : firsts[2 * columns.stop]]
        indptr, listed = (
            np.zeros(n_rows + 2, np.uint32),
            np.empty(lengths[columns].sum(), np.uint16),
        )
        kernels.tree.histogram.list_bins(presorted.entries, own, indptr, listed)
        runs = presorted.runs["length"][2 * columns.start : 2 * columns.stop]
        row_length = len(listed) // n_rows if ((runs == 0) | (runs == n_rows)).all() else 0
        indptr = np.empty(0, np.uint32) if row_length else indptr
        return BinPanel(columns.start, columns.stop, indptr, listed, row_length)

    return run_tasks(make, even_spans(sizes, sizes.sum() / n_panels * (1 + 1e-9)))
