"""Reorder a categorical column's run, so that the best subset of its categories is a prefix.

The usual scans then find that prefix. For two classes or one real target, the order by mean holds
the best of all subsets (Fisher, 1958; Breiman and others, 1984). Otherwise all subsets of up to
MAX_ENUMERATED categories are tried. Beyond that, the best of the orders by each class's share, or
by each target's mean, is taken.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import item, lowest_bit
from fastml._kernels.splitmix import mix, uniform
from fastml._kernels.tree.scan import (
    as_int64,
    count_targets,
    entropy_term,
    mean_of,
    quotient,
    row_at,
    weight_of,
)
from fastml._layouts.tree import (
    ENTROPY,
    MAX_ENUMERATED,
    MEANS,
    NEW_VALUE,
    POISSON,
    TIE,
    CategoryWorkspace,
    GrowthLimits,
    TreeTarget,
)
from fastml._typing import Array

# The lines of `CategoryWorkspace.totals`, and the columns of each.
NODE, PREFIX, FIRST_GROUP = range(3)
COUNT, WEIGHT, FIRST_SUM = range(3)


@helper
def order_categories(
    entries: Array,
    node: Any,
    sums: Array,
    target: TreeTarget,
    limits: GrowthLimits,
    workspace: CategoryWorkspace,
) -> None:
    """Put the node's entries of one column in the order whose prefixes are to be searched."""
    n_groups, totals = _find_groups(entries, workspace.starts), workspace.totals
    if n_groups == 2:
        return
    _sum_groups(entries, sums, target, n_groups, workspace)
    keys, order = workspace.keys[0, :n_groups], workspace.keys[1, :n_groups]
    n_sums, best, tolerance = totals.shape[1] - FIRST_SUM, -np.inf, TIE * node.loss
    chosen = as_int64(totals.shape[1] - 1)
    is_ordered = n_sums == 1 + (len(target.scan) < MEANS) and count_targets(target) == 1
    if not is_ordered and n_groups <= MAX_ENUMERATED:
        totals[PREFIX, :], chosen, subset = 0, as_int64(0), 0
        for step in range(1, 1 << n_groups - 1):  # a Gray code, which moves one category a step
            group = lowest_bit(step)
            subset ^= 1 << group
            _add_group(totals, group, 2.0 * (subset >> group & 1) - 1)
            score = _score(totals, limits, target.criterion)
            if score > best + tolerance:
                best, chosen = score, subset
        for group in range(n_groups):
            keys[group], order[group] = chosen >> group & 1, group
        sort_by_key(keys, order)
    else:
        for column in range(FIRST_SUM, 0 if is_ordered else totals.shape[1]):
            if len(target.scan) < MEANS and totals[NODE, column] == 0:
                continue
            _order_by_mean(totals, column, keys, order)
            totals[PREFIX, :] = 0
            for place in range(n_groups - 1):
                _add_group(totals, as_int64(order[place]), 1.0)
                score = _score(totals, limits, target.criterion)
                if score > best + tolerance:
                    best, chosen = score, column
        _order_by_mean(totals, chosen, keys, order)
    _move_groups(entries, order, workspace)


@helper
def draw_categories(entries: Array, node: Any, column: int, workspace: CategoryWorkspace) -> Any:
    """Move a random subset of the categories, not none or all, to the front. Count its rows."""
    n_groups, starts = _find_groups(entries, workspace.starts), workspace.starts
    keys, order = workspace.keys[0, :n_groups], workspace.keys[1, :n_groups]
    seed, n_drawn, size = mix(node.seed, -2 * column - 1), 0, as_int64(0)
    for group in range(n_groups):
        keys[group], order[group] = uniform(seed, group), group
        n_drawn += keys[group] < 0.5
    sort_by_key(keys, order)
    for place in range(min(max(n_drawn, 1), n_groups - 1)):
        size += starts[as_int64(order[place]) + 1] - starts[as_int64(order[place])]
    _move_groups(entries, order, workspace)
    return size


@helper
def sort_by_key(keys: Array, items: Array) -> None:
    """Sort both arrays by the keys, and tied keys by their items (Shell's method)."""
    gap = len(keys)
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(gap, len(keys)):
            key, own, hole = keys[i], items[i], i
            while hole >= gap and (keys[hole - gap], items[hole - gap]) > (key, own):
                keys[hole], items[hole] = keys[hole - gap], items[hole - gap]
                hole -= gap
            keys[hole], items[hole] = key, own


@inline
def _find_groups(entries: Array, starts: Array) -> int:
    """Write where each category's entries begin, and where the last end. Count the categories."""
    n_groups = 0
    for i in range(len(entries)):
        starts[np.uint64(n_groups)] = i
        n_groups += as_int64(item(entries, i)) & NEW_VALUE
    starts[n_groups] = len(entries)
    return n_groups


@inline
def _sum_groups(
    entries: Array, sums: Array, target: TreeTarget, n_groups: int, workspace: CategoryWorkspace
) -> None:
    """Add up each category's class weights or targets. Those of the squared error are centred."""
    totals, starts, n_targets = workspace.totals, workspace.starts, count_targets(target)
    totals[: FIRST_GROUP + n_groups] = 0
    for group in range(n_groups):
        own = totals[FIRST_GROUP + group]
        own[COUNT] = starts[group + 1] - starts[group]
        for i in range(starts[group], starts[group + 1]):
            row = row_at(entries, i)
            weight = weight_of(target.weights, row)
            own[WEIGHT] += weight
            for k in range(n_targets):
                if len(target.scan) < MEANS:
                    own[FIRST_SUM + item(target.labels, row * n_targets + k)] += weight
                else:
                    centre = 0.0 if target.criterion == POISSON else mean_of(sums, k)
                    own[FIRST_SUM + k] += weight * (item(target.y, row * n_targets + k) - centre)
        for c in range(len(own)):
            totals[NODE, c] += own[c]


@inline
def _add_group(totals: Array, group: int, sign: float) -> None:
    for c in range(totals.shape[1]):
        totals[PREFIX, c] += sign * totals[FIRST_GROUP + group, c]


@helper
def _score(totals: Array, limits: GrowthLimits, criterion: int) -> float:
    """Return the prefix's gain, up to a constant and a factor. It is -inf if a side is small."""
    count, weight, score = totals[PREFIX, COUNT], totals[PREFIX, WEIGHT], 0.0
    rest = totals[NODE, WEIGHT] - weight
    too_light = min(weight, max(rest, 0.0)) < limits.min_weight
    if too_light or min(count, totals[NODE, COUNT] - count) < limits.min_leaf:
        return -np.inf
    for c in range(FIRST_SUM, totals.shape[1]):
        own, other = totals[PREFIX, c], totals[NODE, c] - totals[PREFIX, c]
        if criterion == POISSON and min(own, other) <= TIE * (own + other):
            return -np.inf  # a side would predict zero
        if criterion in (ENTROPY, POISSON):
            score -= entropy_term(own, weight) + (entropy_term(other, rest) if rest > 0 else 0.0)
        else:
            score += quotient(own * own, weight) + quotient(other * other, rest)
    return score


@helper
def _order_by_mean(totals: Array, column: int, keys: Array, order: Array) -> None:
    for group in range(len(keys)):
        own = totals[FIRST_GROUP + group]
        keys[group], order[group] = own[column] / own[WEIGHT], group
    sort_by_key(keys, order)


@helper
def _move_groups(entries: Array, order: Array, workspace: CategoryWorkspace) -> None:
    starts, buffer, done = workspace.starts, workspace.buffer, 0
    for group in order:
        for i in range(starts[as_int64(group)], starts[as_int64(group) + 1]):
            buffer[np.uint64(done)] = item(entries, i)
            done += 1
    for i in range(done):
        entries[i] = buffer[i]
