"""The steps that grow a shallow regression tree from histograms, and the making of their bins.

The runs are only read. Each step takes the newest nodes, from `first` to `stop`: the root, or pairs
of siblings. `search` sums their histograms, `choose` picks the nodes to split, `mark` finds each
row's side, and `divide` makes the children. Only `choose` cannot be shared among tasks.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import address_of, item, operation, prefetch
from fastml._kernels.splitmix import uniform
from fastml._kernels.tree.describe import describe_node
from fastml._kernels.tree.draw import COLUMN_DRAWS, value_at
from fastml._kernels.tree.histogram_search import category_mean, search_columns
from fastml._kernels.tree.partition import make_children
from fastml._kernels.tree.scan import as_int64, mean_of, row_at, weight_of
from fastml._layouts.histogram import ABSENT, BIN_SUMS, ROWS, BinPanel, HistogramState
from fastml._layouts.tree import NEW_VALUE, TIE, GrowthState
from fastml._typing import Array, Read, Write

MAX_CANCELLATION = 256  # a histogram is summed anew where subtracting would lose more bits
LOOKAHEAD = 16  # rows that are added while another's bins arrive from memory


@kernel
def cut_bins(entries: Read, runs: Read, sizes: Read, firsts: Read, bins: Write) -> None:
    """Cut each run between values into bins of up to its size, unless a single value has more rows.

    Run r has room from `firsts[r]` on. Bins that it does not need keep a length of zero.
    """
    for r in range(len(runs)):
        b, start, stop = firsts[r] - 1, runs[r].start, runs[r].start + runs[r].length
        for i in range(start + 1, stop + 1):
            if i == stop or item(entries, i) & NEW_VALUE:
                if b < firsts[r] or i - bins[b].start > sizes[r]:
                    b += 1
                    bins[b].start = start
                bins[b].length, bins[b].mixed = i - bins[b].start, start > bins[b].start
                start = i


@kernel
def list_bins(entries: Read, bins: Read, indptr: Write, listed: Write) -> None:
    """Write each row's bins as compressed rows. `indptr` is zero, and has two extra places."""
    for own in bins:
        for i in range(own.start, own.start + own.length):
            indptr[np.uint64(row_at(entries, i) + 2)] += 1
    for row in range(2, len(indptr)):
        indptr[row] += indptr[row - 1]
    for b in range(len(bins)):
        for i in range(bins[b].start, bins[b].start + bins[b].length):
            place = np.uint64(row_at(entries, i) + 1)
            listed[indptr[place]] = b
            indptr[place] += 1


@kernel
def begin(growth: GrowthState, state: HistogramState, seed: int) -> None:
    """Make the root, which has all of `growth.rows`."""
    root, plan, target = state.nodes[0], state.plans[0], growth.target
    root.start, root.stop, root.depth, root.left_turns = 0, len(growth.rows), 0, 0
    root.seed, root.lower, root.upper = seed, -np.inf, np.inf
    describe_node(growth.rows, target, target.scan, growth.limits, root, state.sums[0])
    everyone = len(growth.rows) == len(state.node_of_row)
    state.node_of_row[:] = 0 if everyone else ABSENT
    for i in range(0 if everyone else len(growth.rows)):
        state.node_of_row[growth.rows[i]] = 0
    plan.slot = plan.turn = 0
    _prepare(growth, state, as_int64(0))


@kernel
def search(
    growth: GrowthState, state: HistogramState, panel: BinPanel, first: int, stop: int
) -> None:
    """Find the nodes' histograms, and their best splits, in the panel's columns."""
    _search(growth, state, panel, first, stop)


@kernel
def choose(growth: GrowthState, state: HistogramState, first: int, stop: int) -> int:
    """Give children to the nodes that are split next, and return the new number of nodes."""
    return _choose(growth, state, first, stop)


@kernel
def mark(
    growth: GrowthState, state: HistogramState, first: int, stop: int, low: int, high: int
) -> None:
    """Move the rows in `growth.rows[low:high]` from their nodes to those of these children."""
    _mark(growth, state, first, stop, low, high)


@kernel
def divide(growth: GrowthState, state: HistogramState, first: int, stop: int) -> None:
    """Partition the parents' rows, describe these children, and plan their histograms."""
    _divide(growth, state, first, stop)


@kernel
def grow(growth: GrowthState, state: HistogramState, panel: BinPanel) -> Any:
    """Take all steps from the root on, given a panel of all columns. Return the number of nodes."""
    first, stop = as_int64(0), as_int64(1)
    while first < stop:
        _search(growth, state, panel, first, stop)
        first, stop = stop, _choose(growth, state, first, stop)
        _mark(growth, state, first, stop, as_int64(0), len(growth.rows))
        _divide(growth, state, first, stop)
    return stop


@helper
def _prepare(growth: GrowthState, state: HistogramState, index: int) -> None:
    """Draw a node's columns, and plan to sum its histogram about its own mean."""
    node, plan, limits = state.nodes[index], state.plans[index], growth.limits
    plan.centre, plan.source_loss = mean_of(state.sums[index], as_int64(0)), node.loss
    plan.source_weight, plan.summed = node.weight, node.open
    plan.subtracted = plan.waiting = False
    wanted, d = limits.max_features, limits.n_features
    for column in range(d if node.open else 0):
        left = d - column
        drawn = wanted >= left or uniform(node.seed, COLUMN_DRAWS + d + column) * left < wanted
        state.splits[index, column].drawn = drawn
        wanted -= drawn


@helper
def _search(
    growth: GrowthState, state: HistogramState, panel: BinPanel, first: int, stop: int
) -> None:
    low, high = state.first_bins[2 * panel.first_column], state.first_bins[2 * panel.stop_column]
    for place in range(first, stop):
        index = as_int64(state.plans[place].turn)
        node, plan = state.nodes[index], state.plans[index]
        if plan.summed:
            rows, own = growth.rows[node.start : node.stop], state.histograms[plan.slot, low:high]
            _sum_rows(growth, panel, rows, plan.centre, own)
        if plan.subtracted:
            sibling = state.histograms[state.plans[(index - 1 ^ 1) + 1].slot, low:high]
            own = state.histograms[plan.slot, low:high]
            for b in range(len(own)):
                _add_to_bin(
                    own, (b, 0), -sibling[b, 0], -sibling[b, 1], -sibling[b, 2], -sibling[b, 3]
                )
        if node.open:
            search_columns(growth, state, index, panel.first_column, panel.stop_column)


@inline
def _sum_rows(
    growth: GrowthState, panel: BinPanel, rows: Array, centre: float, histogram: Array
) -> None:
    for b in range(len(histogram)):
        histogram[b, 0] = histogram[b, 1] = histogram[b, 2] = histogram[b, 3] = 0
    for i in range(len(rows)):
        latest = item(rows, min(i + 2 * LOOKAHEAD, len(rows) - 1))
        if not panel.row_length:
            prefetch(panel.indptr, latest)
        prefetch(growth.target.y, latest)
        row, later = as_int64(item(rows, i)), item(rows, min(i + LOOKAHEAD, len(rows) - 1))
        prefetch(panel.bins, _row_start(panel, as_int64(later)))
        weight = weight_of(growth.target.weights, row)
        error = weight * (item(growth.target.y, row) - centre)
        for k in range(_row_start(panel, row), _row_start(panel, row + 1)):
            _add_to_bin(histogram, (item(panel.bins, k), 0), 1.0, weight, error, abs(error))


@inline
def _row_start(panel: BinPanel, row: int) -> int:
    return row * panel.row_length if panel.row_length else as_int64(item(panel.indptr, row))


@operation
def _add_to_bin(_: Any, histogram: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add to the four sums of a bin, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), BIN_SUMS)
        added, address = kind(None), address_of(context, builder, signature, values, BIN_SUMS)
        for lane, value in enumerate(values[2:]):
            added = builder.insert_element(added, value, ir.IntType(32)(lane))
        address = builder.bitcast(address, kind.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8), added), address, align=8)

    return types.none(histogram, index, *[types.float64] * BIN_SUMS), emit


@helper
def _choose(growth: GrowthState, state: HistogramState, first: int, stop: int) -> int:
    nodes, plans, count, best = state.nodes, state.plans, stop, -1
    for index in range(first, stop):
        if nodes[index].open:
            _choose_column(growth, state, index)
    for index in range(0 if state.best_first else first, stop if stop < len(nodes) else 0):
        if not plans[index].waiting:
            continue
        if not state.best_first:
            count = _place_split(growth, state, index, count)
        elif best < 0 or (nodes[index].gain, -nodes[index].start) > (
            nodes[best].gain,
            -nodes[best].start,
        ):
            best = index
    return count if best < 0 else _place_split(growth, state, best, count)


@inline
def _choose_column(growth: GrowthState, state: HistogramState, index: int) -> None:
    """Pick the column of greatest gain. Ties go by lot, as does a further draw if none splits."""
    node, splits, greatest, lowest_lot = state.nodes[index], state.splits[index], -np.inf, 1.0
    for split in splits:
        if split.run >= 0:
            greatest = max(greatest, split.gain)
    for column in range(len(splits)):
        split, lot = splits[column], uniform(node.seed, COLUMN_DRAWS + column)
        if lot < lowest_lot and np.isinf(greatest) and not split.drawn:
            split.drawn = True
            search_columns(growth, state, index, column, column + 1)
        if lot < lowest_lot and split.run >= 0 and split.gain >= greatest - TIE * node.loss:
            lowest_lot, node.column, node.gain = lot, column, min(split.gain, node.loss)
    gains_enough = node.gain + TIE * node.loss >= growth.limits.min_gain
    node.open, state.plans[index].waiting = False, lowest_lot < 1 and gains_enough


@helper
def _place_split(growth: GrowthState, state: HistogramState, index: int, child: int) -> int:
    """Find the rows on either side of a node's cut, and return the number of nodes with its two."""
    node, plan, entries = state.nodes[index], state.plans[index], growth.entries
    split, histogram = state.splits[index, node.column], state.histograms[plan.slot]
    run, paired, n = state.runs[split.run], state.runs[split.run ^ 1], node.stop - node.start
    node.child, node.threshold, node.descending, node.next_row = child, np.nan, run.descending, -1
    state.plans[child].parent, plan.waiting, plan.met_missing = index, False, False
    if state.n_categories[node.column]:
        node.last_row = growth.rows[node.start]
        for b in range(state.first_bins[split.run], state.first_bins[split.run + 1]):
            code = value_at(state.values, row_at(entries, state.bins[b].start), node.column)
            state.left_codes[index, as_int64(code)] = category_mean(histogram, b) <= split.cut
        return child + 2
    n_listed = 0.0
    for b in range(state.first_bins[2 * node.column], state.first_bins[2 * node.column + 2]):
        n_listed += histogram[b, ROWS]
    cut, last = as_int64(split.cut), paired.start + paired.length - 1
    node.last_row = _first_row(entries, state, index, cut, run.start - 1, -1)
    node.next_row = _first_row(entries, state, index, cut + 1, run.start + run.length, 1)
    if node.next_row < 0 and not run.has_missing and n_listed == n:
        node.next_row = _first_row(entries, state, index, last, paired.start - 1, -1)
    plan.met_missing = run.has_missing and n_listed < 2 * n
    plan.last_value = value_at(state.values, as_int64(node.last_row), node.column)
    return child + 2


@inline
def _first_row(
    entries: Array, state: HistogramState, index: int, start: int, stop: int, step: int
) -> Any:
    """Return the first of the node's rows in this range of entries, or -1."""
    for i in range(start, stop, step):
        if item(state.node_of_row, row_at(entries, i)) == index:
            return row_at(entries, i)
    return -1


@helper
def _mark(
    growth: GrowthState, state: HistogramState, first: int, stop: int, low: int, high: int
) -> None:
    values = state.values
    for child in range(first, stop, 2):
        index = state.plans[child].parent
        node, left_codes = state.nodes[index], state.left_codes[index]
        column, descending = node.column, node.descending
        sign, categorical = 1.0 - 2 * descending, state.n_categories[column] > 0
        last = sign * state.plans[index].last_value
        for i in range(max(node.start, low), min(node.stop, high)):
            row = as_int64(item(growth.rows, i))
            later = item(growth.rows, min(i + 2 * LOOKAHEAD, node.stop - 1))
            if not len(values.indptr):
                prefetch(values.data, later * values.row_step + column * values.column_step)
            value = value_at(values, row, column)
            in_prefix = left_codes[np.uint64(value)] != 0 if categorical else sign * value <= last
            right = in_prefix == descending
            state.goes_right[np.uint64(row)] = right
            state.node_of_row[np.uint64(row)] = child + right


@helper
def _divide(growth: GrowthState, state: HistogramState, first: int, stop: int) -> None:
    nodes, plans = state.nodes, state.plans
    for child in range(first, stop, 2):
        index = as_int64(plans[child].parent)
        node, plan, left, right = nodes[index], plans[index], nodes[child], nodes[child + 1]
        buffer = state.right_buffer[node.start :]
        make_children(growth, nodes, state.sums, index, state.goes_right, buffer)
        node.missing_left = node.descending if plan.met_missing else left.weight > right.weight
        smaller = child + (right.stop - right.start < left.stop - left.start)
        larger = 2 * child + 1 - smaller
        for new in range(child, child + 2):
            nodes[new].open &= child + 2 < len(nodes)
            _prepare(growth, state, new)
        plans[child].turn, plans[child + 1].turn = smaller, larger
        small, large = plans[smaller], plans[larger]
        small.slot, large.slot = (child + 1) // 2, plan.slot
        offset = small.source_weight * (small.centre - plan.centre) ** 2
        if (
            nodes[larger].open
            and MAX_CANCELLATION * large.source_loss >= plan.source_loss
            and MAX_CANCELLATION * large.source_weight >= plan.source_weight
            and (MAX_CANCELLATION * small.source_loss >= offset or not nodes[smaller].open)
        ):
            small.centre = large.centre = plan.centre
            large.source_loss, large.source_weight = plan.source_loss, plan.source_weight
            small.source_loss += offset
            small.summed, large.summed, large.subtracted = True, False, True
