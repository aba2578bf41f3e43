"""The steps that split one node of a CART tree, and the loop that grows a small subtree whole.

`nodes` are BUD records. `sums` has a line for each: its class weights, or its CENTRE and so on.
A split is a tuple: its gain, its run, the length of its prefix, and its threshold if that is drawn.
Arrays that a step only reads are still declared `Write`, so that all kernels share one compilation
of that step.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.tree_draw import (
    LEFT_SEED,
    RIGHT_SEED,
    draw_runs,
    draw_threshold,
    mix,
    twin_of,
)
from fastml._kernels.tree_partition import divide_runs
from fastml._kernels.tree_scan import (
    BITS_PER_NAT,
    Window,
    divergence,
    row_at,
    scan_class_counts,
    scan_class_weights,
    scan_means,
    scan_medians,
    scan_two_classes,
    surprise,
    weight_of,
    wide,
)
from fastml._layouts.tree import (
    ABSOLUTE_ERROR,
    CENTRE,
    ENTROPY,
    POISSON,
    POSITIVES,
    SECOND_CLASS,
    SHIFT,
    TIE,
    Growth,
    Limits,
    Scratch,
    Target,
)
from fastml._typing import Array, Read, Write

Split = tuple[float, int, int, float]


@kernel
def flag_labels(entries: Write, runs: Read, labels: Read) -> None:
    """Copy each row's label, zero or one, into its entries."""
    for run in runs:
        for i in range(run.start, run.start + run.length):
            entries[np.uint64(i)] |= SECOND_CLASS * labels[row_at(entries, i)]


@kernel
def describe(rows: Write, target: Target, limits: Limits, nodes: Write, sums: Write) -> None:
    """Fill in the first node's weight, loss and sums, and whether it is open."""
    _describe(rows, target, limits, nodes[0], sums[0])


@kernel
def draw(nodes: Write, runs: Write, limits: Limits, drawn: Write) -> int:
    """See `draw_runs`."""
    return draw_runs(nodes[0], runs, limits, drawn)


@kernel
def search(
    growth: Growth, nodes: Write, sums: Write, runs: Write, drawn: Write, scratch: Scratch
) -> Split:
    """The first node's best split on the drawn runs. It writes to `scratch` alone."""
    return _search(growth, nodes[0], sums[0], runs, drawn, scratch)


@kernel
def branch(
    growth: Growth, nodes: Write, sums: Write, runs: Write, split: Split, scratch: Scratch
) -> bool:
    """Split the first node into the next two, if the split will do, and mark the rows' sides."""
    return _branch(growth, nodes, sums, 0, 1, runs, split, scratch)


@kernel
def divide(
    entries: Write,
    runs: Write,
    n_left: int,
    n_right: int,
    goes_right: Write,
    spill: Write,
    left: Write,
    right: Write,
) -> tuple[int, int]:
    """See `divide_runs`."""
    return divide_runs(entries, runs, n_left, n_right, goes_right, spill, left, right)


@kernel
def grow(
    growth: Growth,
    nodes: Write,
    sums: Write,
    stack: Write,
    stacked_runs: Write,
    budget: int,
    scratch: Scratch,
) -> tuple[int, int]:
    """Grow the first node depth first, until `nodes` is full or `budget` entries are visited.

    A line of `stack` is an open node and the range of its runs in `stacked_runs`. The smaller child
    goes on top, so the stack stays logarithmic. Returns the number of nodes and the stack's height.
    """
    count, height = 1, 1
    while height > 0 and budget > 0 and count + 2 <= len(nodes):
        height -= 1
        index, first, end = stack[height, 0], stack[height, 1], stack[height, 2]
        node, runs = nodes[index], stacked_runs[first:end]
        n = node.stop - node.start
        budget -= n
        for run in runs:
            budget -= n if growth.target.criterion == ABSOLUTE_ERROR else run.length
        drawn = scratch.drawn[: draw_runs(node, runs, growth.limits, scratch.drawn)]
        split = _search(growth, node, sums[index], runs, drawn, scratch)
        if not _branch(growth, nodes, sums, index, count, runs, split, scratch):
            continue
        left, right = count, count + 1
        count += 2
        n_left, n_right = _open_rows(nodes[left]), _open_rows(nodes[right])
        if n_left + n_right == 0:
            continue
        left_at, right_at = (first, end) if n_left >= n_right else (end, first)
        n_left_runs, n_right_runs = divide_runs(
            growth.entries,
            runs,
            n_left,
            n_right,
            scratch.goes_right,
            scratch.spill,
            stacked_runs[left_at:],
            stacked_runs[right_at:],
        )
        children = (
            (left, left_at, left_at + n_left_runs),
            (right, right_at, right_at + n_right_runs),
        )
        for child in children if n_left >= n_right else children[::-1]:
            if nodes[child[0]].open:
                stack[height, 0], stack[height, 1], stack[height, 2] = child
                height += 1
    return count, height


@inline
def _open_rows(node: Any) -> Any:
    return node.stop - node.start if node.open else 0


@helper
def _search(
    growth: Growth, node: Any, sums: Array, runs: Array, drawn: Array, scratch: Scratch
) -> Split:
    """Of tied splits, the first column drawn wins, and within it the lowest threshold."""
    entries, target, limits = growth.entries, growth.target, growth.limits
    n_present = _prepare(growth.rows[node.start : node.stop], node, sums, target, scratch)
    tolerance, unweighted = TIE * node.loss, len(target.weights) == 0
    best = (-1 - node.loss, 0, 0, np.nan)
    for index in drawn:
        run, threshold = runs[index], np.nan
        shortest = limits.min_leaf
        longest = min(run.length, node.stop - node.start - limits.min_leaf)
        if len(growth.values.indptr):
            threshold, size = draw_threshold(entries, growth.values, node, runs, wide(index))
            shortest, longest = max(shortest, size), min(longest, size)
        if longest < shortest:
            continue
        margin = -tolerance if run.descending else tolerance
        bar, length = best[0] + tolerance, wide(run.length)
        window = Window(run.start, length, shortest, longest, bar, margin, limits.min_weight)
        if target.criterion == ABSOLUTE_ERROR:
            gain, size = scan_medians(entries, window, node, scratch)
        elif target.criterion > ENTROPY:
            gain, size = scan_means(entries, window, node, sums, target)
        elif unweighted and len(sums) == 2:
            gain, size = scan_two_classes(entries, window, node, sums, target)
        elif unweighted and target.criterion == ENTROPY:
            gain, size = scan_class_counts(entries, window, node, n_present, target, scratch)
        else:
            gain, size = scan_class_weights(entries, window, node, sums, n_present, target, scratch)
        if size:
            best = (gain, wide(index), size, threshold)
            if gain >= node.loss - tolerance:  # both children are pure
                break
    return best


@helper
def _prepare(rows: Array, node: Any, sums: Array, target: Target, scratch: Scratch) -> int:
    """Lay out what all scans of a node share. Returns how many classes it holds."""
    n_present = 0
    if target.criterion == ABSOLUTE_ERROR:
        for place, row in enumerate(rows):
            scratch.places[row] = place
            scratch.ordered[0, place] = target.y[row]
            scratch.ordered[1, place] = weight_of(target.weights, row)
    elif target.criterion <= ENTROPY:
        for label, weight in enumerate(sums):
            scratch.classes[1, label] = 0
            scratch.classes[2, label] = 0 if len(target.weights) else weight
            if weight > 0:
                scratch.classes[0, n_present] = label
                chi_square = BITS_PER_NAT * node.weight / weight
                scratch.class_sums[1, label] = chi_square if target.criterion == ENTROPY else 1
                n_present += 1
    return n_present


@helper
def _branch(
    growth: Growth,
    nodes: Array,
    sums: Array,
    index: int,
    child: int,
    runs: Array,
    split: Split,
    scratch: Scratch,
) -> bool:
    node, (gain, chosen, size, threshold) = nodes[index], split
    node.open, gain = False, min(max(gain, 0.0), node.loss)
    if size == 0 or gain + TIE * node.loss < growth.limits.min_gain:
        return False
    entries, run, twin = growth.entries, runs[chosen], runs[twin_of(runs, chosen)]
    rows = growth.rows[node.start : node.stop]
    node.gain, node.threshold, node.child = gain, threshold, child
    node.column, node.descending = run.column, run.descending
    node.last_row, node.next_row = row_at(entries, run.start + size - 1), -1
    if size < run.length:
        node.next_row = row_at(entries, run.start + size)
    elif twin.start != run.start and not run.has_missing and size + twin.length == len(rows):
        node.next_row = row_at(entries, twin.start + twin.length - 1)

    goes_right = scratch.goes_right
    for row in rows:
        goes_right[np.uint32(row)] = not run.descending
    for i in range(run.start, run.start + size):
        goes_right[row_at(entries, i)] = run.descending
    middle = node.start + _divide_rows(rows, goes_right, scratch.spill)
    left, right = nodes[child], nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        _describe(growth.rows, growth.target, growth.limits, nodes[new], sums[new])
    met_missing = run.has_missing and run.length < len(rows)
    node.missing_left = run.descending if met_missing else left.weight > right.weight
    return True


@inline
def _divide_rows(rows: Array, goes_right: Array, spill: Array) -> int:
    left = right = 0
    for row in rows:
        side = wide(goes_right[np.uint32(row)])
        rows[np.uint64(left)] = spill[np.uint64(right)] = row
        left += 1 - side
        right += side
    for i in range(right):
        rows[np.uint64(left + i)] = spill[i]
    return left


@helper
def _describe(all_rows: Array, target: Target, limits: Limits, node: Any, sums: Array) -> None:
    rows = all_rows[node.start : node.stop]
    sums[:] = 0
    if target.criterion <= ENTROPY:
        mixed = _describe_classes(rows, target, node, sums)
    elif target.criterion == ABSOLUTE_ERROR:
        mixed = _describe_median(rows, target, node, sums)
    else:
        mixed = _describe_mean(rows, target, node, sums)
    node.child, node.gain = 0, 0
    roomy = len(rows) >= limits.min_split and node.weight >= 2 * limits.min_weight
    node.open = mixed and roomy and node.depth < limits.max_depth


@inline
def _describe_classes(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    if len(sums) == 2 and len(target.weights) == 0:
        seconds = 0
        for row in rows:
            seconds += target.labels[np.uint32(row)]
        sums[0], sums[1] = len(rows) - seconds, seconds
    else:
        for row in rows:
            sums[np.uint32(target.labels[np.uint32(row)])] += weight_of(target.weights, row)
    weight, loss, n_present = 0.0, 0.0, 0
    for part in sums:
        weight += part
    for part in sums:
        if part > 0:
            n_present += 1
            entropy = target.criterion == ENTROPY
            loss += surprise(part, weight) if entropy else part * ((weight - part) / weight)
    node.weight, node.loss = weight, loss
    return n_present > 1


@inline
def _describe_mean(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    first, mixed, weight, excess, positives = target.y[rows[0]], False, 0.0, 0.0, 0
    for row in rows:
        y, added = target.y[np.uint32(row)], weight_of(target.weights, row)
        weight += added
        excess += added * (y - first)
        positives += y > 0
        mixed |= y != first
    centre, excess, loss = first + excess / weight, 0.0, 0.0
    for row in rows:
        excess += weight_of(target.weights, row) * (target.y[np.uint32(row)] - centre)
    shift, poisson = excess / weight, target.criterion == POISSON
    for row in rows:
        error = target.y[np.uint32(row)] - centre - shift
        row_loss = divergence(centre + shift, error) if poisson else error * error
        loss += weight_of(target.weights, row) * row_loss
    sums[CENTRE], sums[SHIFT], sums[POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, loss
    return mixed


@inline
def _describe_median(rows: Array, target: Target, node: Any, sums: Array) -> bool:
    """Where half of the weight lies on either side of a gap, the median is the gap's middle."""
    y, weight, loss = target.y, 0.0, 0.0
    for row in rows:
        weight += weight_of(target.weights, row)
    place, reached = 0, weight_of(target.weights, rows[0])
    while 2 * reached < weight * (1 - TIE):
        place += 1
        reached += weight_of(target.weights, rows[place])
    low = y[rows[place]]
    high = y[rows[place + 1]] if 2 * reached <= weight * (1 + TIE) else low
    for row in rows:
        loss += weight_of(target.weights, row) * abs(y[row] - low)
    sums[CENTRE], sums[SHIFT] = low, (high - low) / 2
    node.weight, node.loss = weight, loss
    return bool(y[rows[0]] != y[rows[-1]])
