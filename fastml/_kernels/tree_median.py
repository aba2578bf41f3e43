"""The scan of `tree_scan.py` for the absolute error, whose sides predict their medians."""

from typing import Any

from fastml._kernels.jit import helper
from fastml._kernels.simd import item
from fastml._kernels.tree_scan import Window, against, heavy_enough, may_end, row_at, wide
from fastml._layouts.tree import TIE, Scratch
from fastml._typing import Array


@helper
def scan_medians(entries: Array, window: Window, node: Any, scratch: Scratch) -> tuple[float, int]:
    """Absolute error. Each side's losses come from taking rows out of the node, one by one."""
    n, length = node.stop - node.start, window.length
    queue, following = scratch.links[2], scratch.links[1]
    weights, rest_losses, prefix_losses = scratch.ordered[1], scratch.ordered[2], scratch.ordered[3]
    rest_medians, prefix_medians = scratch.ordered[4], scratch.ordered[5]
    for i in range(length):
        queue[i] = scratch.places[row_at(entries, window.start + i)]
    _peel(node, min(length, n - 1), scratch, window.trend, rest_losses, rest_medians)
    # The prefix is what remains after the rows outside the run, and then its own from the end.
    following[:n] = 0
    for i in range(length):
        following[queue[i]] = 1
    outside = 0
    for place in range(n):
        queue[outside] = place
        outside += following[place] == 0
    for i in range(length):
        queue[n - 1 - i] = scratch.places[row_at(entries, window.start + i)]
    _peel(node, n - 1, scratch, window.trend, prefix_losses, prefix_medians)
    bar, best, best_size, weight = window.bar, 0.0, 0, 0.0
    for size in range(1, window.longest + 1):
        weight += weights[queue[n - size]]
        gain = node.loss - rest_losses[size] - prefix_losses[n - size]
        allowed = may_end(entries, window, size) & heavy_enough(
            weight, node.weight - weight, window
        )
        if gain > bar and allowed:
            if window.trend and against(prefix_medians[n - size], rest_medians[size], window, node):
                continue
            bar, best, best_size = gain + window.margin, gain, size
    return best, best_size


@helper
def _peel(
    node: Any, count: int, scratch: Scratch, trend: int, losses: Array, medians: Array
) -> None:
    """Unlink the first `count` queued places from the list of the node's rows in the order of y,
    and note the loss about the median after each; under a `trend`, the median too. It moves about
    one link at a time.
    """
    n, y, weights = node.stop - node.start, scratch.ordered[0], scratch.ordered[1]
    preceding, following, queue = scratch.links[0], scratch.links[1], scratch.links[2]
    median, below, total, loss = 0, 0.0, node.weight, node.loss
    for place in range(n):
        preceding[place], following[place] = place - 1, place + 1
    while median < n - 1 and 2 * (below + weights[median]) < total:
        below += weights[median]
        median += 1
    for i in range(count):
        place = wide(item(queue, i))
        before, after = item(preceding, place), item(following, place)
        weight = item(weights, place)
        loss -= weight * abs(item(y, place) - item(y, median))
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
            step = wide(item(following, median))
            loss += (item(y, step) - item(y, median)) * (2 * below - total)
            median, at_median = step, item(weights, step)
        while item(preceding, median) >= 0 and (at_median == 0 or 2 * below > total):
            step = wide(item(preceding, median))
            loss += (item(y, median) - item(y, step)) * (total - 2 * below)
            median, at_median = step, item(weights, step)
            below -= at_median
        losses[i + 1] = loss
        if trend:
            half, other = total * (1 - TIE) / 2, median
            if below >= half and item(preceding, median) >= 0:
                other = wide(item(preceding, median))
            elif total - below - at_median >= half and item(following, median) < n:
                other = wide(item(following, median))
            medians[i + 1] = (item(y, median) + item(y, other)) / 2
