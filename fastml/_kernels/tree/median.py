"""Find the best prefix of a run under the absolute error, where each side predicts its median.

The scan keeps the contract of those in `scan.py`. It visits all rows of the node, even if the run
leaves most of them out.
"""

from typing import Any

from fastml._kernels.jit import helper
from fastml._kernels.simd import item
from fastml._kernels.tree.describe import first_listed, y_of
from fastml._kernels.tree.scan import (
    ScanWindow,
    as_int64,
    count_targets,
    is_candidate,
    meets_min_weight,
    row_at,
    violates_monotonic,
    weight_of,
)
from fastml._layouts.tree import TIE, SplitWorkspace, TreeTarget
from fastml._typing import Array


@helper
def order_rows(all_rows: Array, node: Any, target: TreeTarget, scratch: SplitWorkspace) -> None:
    """Write the node's ranks, values and weights in the order of each target, for all its scans."""
    for k in range(count_targets(target)):
        rows = all_rows[first_listed(all_rows, target, node, k) :]
        for place in range(node.stop - node.start):
            row = as_int64(item(rows, place))
            scratch.places[k, row] = place
            scratch.ordered[2 * k, place] = y_of(target, rows, place, k)
            scratch.ordered[2 * k + 1, place] = weight_of(target.weights, row)


@helper
def scan_medians(
    entries: Array, window: ScanWindow, node: Any, n_targets: int, scratch: SplitWorkspace
) -> tuple[float, int]:
    """Scan a run for the absolute error.

    Each side's losses come from removing the other side's rows from the whole node, one by one.
    """
    n, length = node.stop - node.start, window.length
    queue, following, lines = scratch.links[2], scratch.links[1], scratch.removals
    rest_changes, prefix_changes = lines[0], lines[1]
    rest_medians, prefix_medians = lines[2], lines[3]
    for i in range(n):
        rest_changes[i] = prefix_changes[i] = 0
    for k in range(n_targets):
        places = scratch.places[k]
        for i in range(length):
            queue[i] = places[row_at(entries, window.start + i)]
        _remove_rows(
            node, k, min(length, n - 1), scratch, window.direction, rest_changes, rest_medians
        )
        # The prefix is what remains after the rows outside the run, and then its own from the end.
        for place in range(n):
            following[place] = 0
        for i in range(length):
            following[queue[i]] = 1
        outside = 0
        for place in range(n):
            queue[outside] = place
            outside += following[place] == 0
        for i in range(length):
            queue[n - 1 - i] = places[row_at(entries, window.start + i)]
        _remove_rows(node, k, n - 1, scratch, window.direction, prefix_changes, prefix_medians)
    weights = scratch.ordered[2 * n_targets - 1]  # of the target whose places are still queued
    gain_to_beat, best, best_size, weight = window.gain_to_beat, 0.0, 0, 0.0
    for size in range(1, window.longest + 1):
        weight += weights[queue[n - size]]
        gain = -node.loss - rest_changes[size] - prefix_changes[n - size]
        allowed = is_candidate(entries, window, size) & meets_min_weight(
            weight, node.weight - weight, window
        )
        if gain > gain_to_beat and allowed:
            if window.direction and violates_monotonic(
                prefix_medians[n - size], rest_medians[size], window, node
            ):
                continue
            gain_to_beat, best, best_size = gain + window.margin, gain, size
    return best, best_size


@helper
def _remove_rows(
    node: Any,
    k: int,
    count: int,
    scratch: SplitWorkspace,
    direction: int,
    changes: Array,
    medians: Array,
) -> None:
    """Remove the first `count` queued rows from a linked list of the node's rows.

    The list is sorted by target `k`, and a pointer follows its median, about one link at a time.
    After each removal, the total change of the loss so far is added to `changes`. Under a monotonic
    constraint (`direction`), the median is written to `medians` too.
    """
    n, y, weights = node.stop - node.start, scratch.ordered[2 * k], scratch.ordered[2 * k + 1]
    preceding, following, queue = scratch.links[0], scratch.links[1], scratch.links[2]
    median, below, total, change = 0, 0.0, node.weight, 0.0
    for place in range(n):
        preceding[place], following[place] = place - 1, place + 1
    while median < n - 1 and 2 * (below + weights[median]) < total:
        below += weights[median]
        median += 1
    for i in range(count):
        place = as_int64(item(queue, i))
        before, after = item(preceding, place), item(following, place)
        weight = item(weights, place)
        change -= weight * abs(item(y, place) - item(y, median))
        total -= weight
        below -= weight * (place < median)
        if before >= 0:
            following[before] = after
        if after < n:
            preceding[after] = before
        # If the median itself has left, it weighs nothing, and must step to a neighbour.
        at_median = 0.0 if place == median else item(weights, median)
        while item(following, median) < n and (at_median == 0 or 2 * (below + at_median) < total):
            below += at_median
            step = as_int64(item(following, median))
            change += (item(y, step) - item(y, median)) * (2 * below - total)
            median, at_median = step, item(weights, step)
        while item(preceding, median) >= 0 and (at_median == 0 or 2 * below > total):
            step = as_int64(item(preceding, median))
            change += (item(y, median) - item(y, step)) * (total - 2 * below)
            median, at_median = step, item(weights, step)
            below -= at_median
        changes[i + 1] += change
        if direction:
            half, other = total * (1 - TIE) / 2, median
            if below >= half and item(preceding, median) >= 0:
                other = as_int64(item(preceding, median))
            elif total - below - at_median >= half and item(following, median) < n:
                other = as_int64(item(following, median))
            medians[i + 1] = (item(y, median) + item(y, other)) / 2
