"""Find a node's best split under the squared error from its histogram, over all thresholds.

The histogram gives the gain of each prefix that ends with a bin. Within a bin, the prefix's excess
over the node's mean can stray from the middle of its values at the two ends by no more than half of
the bin's magnitudes. That bounds the gain, and only bins whose bound could win are read row by row.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import item, lowest_bit
from fastml._kernels.tree.categories import sort_by_key
from fastml._kernels.tree.scan import BLOCK, as_int64, quotient, row_at, weight_of
from fastml._layouts.histogram import ERRORS, MAGNITUDES, ROWS, WEIGHTS, HistogramState
from fastml._layouts.tree import CENTRE, NEW_VALUE, SHIFT, TIE, GrowthLimits, GrowthState
from fastml._typing import Array

# Gains so near the best, as a share of the loss, are all measured. That covers the bound's rounding
# and any chain of ties, so the split is the same however the columns are shared among tasks.
SLACK = 1e-9


@helper
def search_columns(
    growth: GrowthState, state: HistogramState, index: int, first: int, stop: int
) -> None:
    """Write the best split of each drawn column that could win to `state.splits[index]`."""
    floor, splits, loss = 0.0, state.splits[index], state.nodes[index].loss
    for column in range(first, stop):
        splits[column].run = -1
        if splits[column].drawn and state.n_categories[column] == 0:
            for run in range(2 * column, 2 * column + 2):
                floor = _bound_bins(growth.limits, state, index, run, floor)
    for column in range(first, stop):
        split = splits[column]
        if not split.drawn:
            continue
        split.gain = floor - SLACK * loss
        if state.n_categories[column]:
            _scan_categories(growth.limits, state, index, 2 * column, split)
        else:
            for run in range(2 * column, 2 * column + 2):
                _scan_bins(growth, state, index, run, split)
        floor = max(floor, split.gain)


@inline
def _mean(state: HistogramState, index: int) -> Any:
    """Return the node's mean, measured from its histogram's centre."""
    return state.sums[index, CENTRE] - state.plans[index].centre + state.sums[index, SHIFT]


@inline
def _gain(limits: GrowthLimits, node: Any, count: float, weight: float, excess: float) -> float:
    """Return the gain of a prefix, or -inf if a side is too small."""
    rest = node.weight - weight
    too_light = min(max(weight, 0.0), max(rest, 0.0)) < limits.min_weight
    if too_light or min(count, node.stop - node.start - count) < limits.min_leaf:
        return -np.inf
    return quotient(excess * excess, weight / node.weight * rest)


@inline
def _bound_bins(
    limits: GrowthLimits, state: HistogramState, index: int, run: int, floor: float
) -> float:
    """Fill in `state.prefixes`, and return `floor` raised to the best gain at the end of a bin."""
    node, histogram, lines = (
        state.nodes[index],
        state.histograms[state.plans[index].slot],
        state.prefixes,
    )
    mean, whole, inverse = _mean(state, index), node.weight, 1 / node.weight
    count = weight = excess = spread = 0.0
    for b in range(np.uint64(state.first_bins[run]), np.uint64(state.first_bins[run + 1])):
        lines[0, b], lines[1, b], lines[2, b] = count, weight, excess
        rows, added, before, narrowest = histogram[b, ROWS], histogram[b, WEIGHTS], excess, spread
        count, weight = count + rows, weight + added
        excess += histogram[b, ERRORS] - mean * added
        spread = weight * inverse * (whole - weight)
        reach = (abs(before + excess) + histogram[b, MAGNITUDES] + abs(mean) * added) / 2
        reach, narrowest = (
            (reach, min(narrowest, spread)) if state.bins[b].mixed else (excess, spread)
        )
        lines[3, b], lines[4, b] = reach * reach, narrowest
        if excess * excess > floor * spread:
            floor = max(floor, _gain(limits, node, count, weight, excess))
    return floor


@inline
def _offer(split: Any, gain: float, run: int, cut: float, tolerance: float) -> None:
    """Take a split if it is better. Of tied ones, the first run and its lowest threshold win."""
    margin = 0.0 if split.run < 0 else -tolerance if split.run == run and run & 1 else tolerance
    if gain > split.gain + margin:
        split.gain, split.run, split.cut = gain, run, cut


@inline
def _scan_bins(
    growth: GrowthState, state: HistogramState, index: int, run: int, split: Any
) -> None:
    """Measure all prefixes that end in a bin whose bound reaches `split.gain`.

    The bound falls as the bin's rows are read, so most bins are left early.
    """
    node, histogram, lines = (
        state.nodes[index],
        state.histograms[state.plans[index].slot],
        state.prefixes,
    )
    limits, target, tolerance = growth.limits, growth.target, TIE * node.loss
    centre, shift, inverse = state.sums[index, CENTRE], state.sums[index, SHIFT], 1 / node.weight
    entries, mean, slack = growth.entries, _mean(state, index), SLACK * node.loss
    for b in range(np.uint64(state.first_bins[run]), np.uint64(state.first_bins[run + 1])):
        if lines[3, b] < (split.gain - slack) * lines[4, b] or not histogram[b, ROWS]:
            continue
        own, count, weight, excess = state.bins[b], lines[0, b], lines[1, b], lines[2, b]
        after = excess + (histogram[b, ERRORS] - mean * histogram[b, WEIGHTS])
        unread, last = histogram[b, MAGNITUDES] + abs(mean) * histogram[b, WEIGHTS], as_int64(-1)
        stop = own.start + own.length * (own.mixed & (histogram[b, ROWS] > 1))
        for start in range(own.start, stop, BLOCK):
            members = _members(entries, start, min(start + BLOCK, stop), state.node_of_row, index)
            while members:
                i, members = start + lowest_bit(members), members & members - 1
                spread = weight * inverse * (node.weight - weight)
                may_win = excess * excess >= (split.gain - slack) * spread
                if may_win and _differ(entries, last, i):
                    _offer(split, _gain(limits, node, count, weight, excess), run, last, tolerance)
                added = weight_of(target.weights, row_at(entries, i))
                error = added * (item(target.y, row_at(entries, i)) - centre - shift)
                count, weight, last = count + 1, weight + added, i
                excess, unread = excess + error, unread - abs(error)
            reach = (abs(excess + after) + unread) / 2
            if reach * reach < (split.gain - slack) * lines[4, b]:
                break
        count, weight = lines[0, b] + histogram[b, ROWS], lines[1, b] + histogram[b, WEIGHTS]
        gain = _gain(limits, node, count, weight, after)
        _offer(split, gain, run, own.start + own.length - 1, tolerance)


@inline
def _members(entries: Array, start: int, stop: int, node_of_row: Array, index: int) -> Any:
    """Return which of these entries belong to the node, as bits. Branches would be mispredicted."""
    members = as_int64(0)
    for i in range(stop - 1, start - 1, -1):
        members = 2 * members + (item(node_of_row, row_at(entries, i)) == index)
    return members


@inline
def _differ(entries: Array, last: int, following: int) -> bool:
    """Return whether a new value begins between two entries. `last` is -1 if there is only one."""
    for i in range(last + 1, following + 1 if last >= 0 else 0):
        if item(entries, i) & NEW_VALUE:
            return True
    return False


@inline
def _scan_categories(
    limits: GrowthLimits, state: HistogramState, index: int, run: int, split: Any
) -> None:
    """Measure the prefixes of the node's categories, in the order of their means."""
    node, histogram = state.nodes[index], state.histograms[state.plans[index].slot]
    first, n_groups = state.first_bins[run], 0
    keys, order = state.prefixes[0, first:], state.prefixes[1, first:]
    for b in range(first, state.first_bins[run + 1]):
        if histogram[b, ROWS]:
            keys[n_groups], order[n_groups] = category_mean(histogram, b), b
            n_groups += 1
    sort_by_key(keys[:n_groups], order[:n_groups])
    count = weight = excess = 0.0
    for place in range(n_groups - 1):
        own = histogram[as_int64(order[place])]
        count, weight = count + own[ROWS], weight + own[WEIGHTS]
        excess += own[ERRORS] - _mean(state, index) * own[WEIGHTS]
        if keys[place] < keys[place + 1]:
            gain = _gain(limits, node, count, weight, excess)
            _offer(split, gain, run, keys[place], TIE * node.loss)


@inline
def category_mean(histogram: Array, b: int) -> float:
    return quotient(histogram[b, ERRORS], histogram[b, WEIGHTS])
