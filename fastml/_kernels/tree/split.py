"""The steps that split one node of a CART tree, and the loops that grow a small subtree whole.

`nodes` are NODE_RECORD records. `sums` has a row for each, which holds its class weights, or its
CENTRE, SHIFT and POSITIVES, for one target after another. A split is a tuple of its gain, its run,
the length of its prefix, and its threshold if that was drawn at random.

Some choices here serve Numba. Arrays that a step only reads are still declared `Write`, so that all
kernels share one compilation of that step. For the same reason a constant argument goes through
`as_int64`. Fields of `growth` that decide what is compiled are also passed separately, because
Numba prunes branches only by arguments. The steps are inlined, since a call would copy every field
of `growth` and `scratch` for every node.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item
from fastml._kernels.tree.balance import balanced_prefix
from fastml._kernels.tree.categories import draw_categories, order_categories
from fastml._kernels.tree.describe import describe_node, sum_class_weights, value_of_node
from fastml._kernels.tree.draw import draw_runs, draw_threshold, paired_run
from fastml._kernels.tree.fetch import Draws, fetch_runs, flag_entries
from fastml._kernels.tree.median import order_rows, scan_medians
from fastml._kernels.tree.partition import divide_runs, make_children
from fastml._kernels.tree.scan import (
    BITS_PER_NAT,
    ScanWindow,
    as_int64,
    count_targets,
    row_at,
    scan_class_counts,
    scan_class_weights,
    scan_means,
    scan_two_classes,
    scan_two_weights,
)
from fastml._layouts.tree import (
    CLASS_COUNTS,
    ENTROPY,
    MEANS,
    MEDIANS,
    TIE,
    TWO_CLASSES,
    TWO_WEIGHTS,
    CategoryWorkspace,
    FeatureValues,
    FetchWorkspace,
    GrowthLimits,
    GrowthState,
    RunIndex,
    Scan,
    SplitWorkspace,
    TreeTarget,
)
from fastml._typing import Array, Read, Write

Split = tuple[float, int, int, float]


@kernel
def flag_labels(entries: Write, runs: Read, labels: Read) -> None:
    """Copy each row's label, zero or one, into its entries in these runs."""
    for run in runs:
        flag_entries(entries, run.start, run.start + run.length, labels)


@kernel
def describe(
    rows: Write, target: TreeTarget, limits: GrowthLimits, nodes: Write, sums: Write
) -> None:
    """Fill in the first node's weight, loss and sums, and whether it is open."""
    if len(target.scan) < MEANS:
        sum_class_weights(rows, target, target.scan, nodes[0], sums[0])
    describe_node(rows, target, target.scan, limits, nodes[0], sums[0])


@kernel
def draw(nodes: Write, runs: Write, limits: GrowthLimits, drawn: Write) -> int:
    """Write the first node's randomly drawn runs to `drawn`, and return their number."""
    return draw_runs(nodes[0], runs, limits, drawn)


@kernel
def search(
    growth: GrowthState,
    nodes: Write,
    sums: Write,
    runs: Write,
    drawn: Write,
    scratch: SplitWorkspace,
) -> Split:
    """Return the first node's best split on the drawn runs. Categorical ones are reordered."""
    scan, values, monotonic = growth.target.scan, growth.values, growth.monotonic
    return _search(
        growth, scan, values, monotonic, nodes[0], sums[0], runs, drawn, scratch, scratch.categories
    )


@kernel
def branch(
    growth: GrowthState,
    nodes: Write,
    sums: Write,
    runs: Write,
    split: Split,
    scratch: SplitWorkspace,
) -> bool:
    """Split the first node into the next two, and mark each row's side in `scratch.goes_right`.

    Returns False, and leaves the node a leaf, if the split is empty or gains too little.
    """
    return _branch(
        growth, growth.monotonic, nodes, sums, as_int64(0), as_int64(1), runs, split, scratch
    )


@kernel
def divide(
    entries: Write,
    runs: Write,
    n_left: int,
    n_right: int,
    goes_right: Write,
    right_buffer: Write,
    left: Write,
    right: Write,
) -> tuple[int, int]:
    """Partition the runs between two children, and return how many runs each child gets."""
    return divide_runs(entries, runs, n_left, n_right, goes_right, right_buffer, left, right)


@kernel
def grow(
    growth: GrowthState,
    nodes: Write,
    sums: Write,
    stack: Write,
    stacked_runs: Write,
    budget: int,
    scratch: SplitWorkspace,
) -> tuple[int, int]:
    """Grow the first node depth first, until `nodes` is full or `budget` entries are visited.

    A row of `stack` is an open node and the range of its runs in `stacked_runs`. The smaller child
    goes on top, so the stack stays logarithmic. Returns the number of nodes and the stack's height.
    """
    count, height = as_int64(1), 1
    scan, values, monotonic = growth.target.scan, growth.values, growth.monotonic
    while height > 0 and budget > 0 and count + 2 <= len(nodes):
        height -= 1
        index, first, end = stack[height, 0], stack[height, 1], stack[height, 2]
        node, runs = nodes[index], stacked_runs[first:end]
        n = node.stop - node.start
        budget -= n
        for run in runs:
            budget -= n if len(scan) == MEDIANS else run.length
        drawn = scratch.drawn[: draw_runs(node, runs, growth.limits, scratch.drawn)]
        split = _search(
            growth,
            scan,
            values,
            monotonic,
            node,
            sums[index],
            runs,
            drawn,
            scratch,
            scratch.categories,
        )
        if not _branch(growth, monotonic, nodes, sums, index, count, runs, split, scratch):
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
            scratch.right_buffer,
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


@kernel
def fetch(
    growth: GrowthState,
    index: RunIndex | None,
    unsorted: FeatureValues | None,
    nodes: Write,
    draws: Draws,
    workspace: FetchWorkspace,
    right_buffer: Write,
) -> int:
    """Fetch the runs of the first node's drawn columns, and return their number."""
    return fetch_runs(growth, index, unsorted, nodes[0], draws, workspace, right_buffer)[0]


@kernel
def grow_fetching(
    growth: GrowthState,
    index: RunIndex | None,
    unsorted: FeatureValues | None,
    nodes: Write,
    sums: Write,
    stack: Write,
    budget: int,
    scratch: SplitWorkspace,
    workspace: FetchWorkspace,
) -> tuple[int, int]:
    """Grow the first node as `grow` does, but let each node fetch its own runs.

    `stack` holds only nodes, and `scratch.drawn` must be 0, 1, 2 and so on.
    """
    count, height = as_int64(1), 1
    scan, values, monotonic = growth.target.scan, growth.values, growth.monotonic
    draws = as_int64(0), growth.limits.max_features, growth.limits.n_features
    while height > 0 and budget > 0 and count + 2 <= len(nodes):
        height -= 1
        at = stack[height]
        n_runs, visits = fetch_runs(
            growth, index, unsorted, nodes[at], draws, workspace, scratch.right_buffer
        )
        budget -= visits + _open_rows(nodes[at])
        runs, drawn = workspace.runs[:n_runs], scratch.drawn[:n_runs]
        split = _search(
            growth,
            scan,
            values,
            monotonic,
            nodes[at],
            sums[at],
            runs,
            drawn,
            scratch,
            scratch.categories,
        )
        if _branch(growth, monotonic, nodes, sums, at, count, runs, split, scratch):
            larger = _open_rows(nodes[count + 1]) > _open_rows(nodes[count])
            for child in count + larger, count + 1 - larger:
                stack[height] = child
                height += nodes[child].open
            count += 2
    return count, height


@inline
def _open_rows(node: Any) -> Any:
    return node.stop - node.start if node.open else 0


@inline
def _search(
    growth: GrowthState,
    scan: Scan,
    values: FeatureValues | None,
    monotonic: Array | None,
    node: Any,
    sums: Array,
    runs: Array,
    drawn: Array,
    scratch: SplitWorkspace,
    categories: CategoryWorkspace | None,
) -> Split:
    """Return a node's best split, by scanning each drawn run.

    Of tied splits, the first column drawn wins, and within it the lowest threshold. If no split
    gains anything, one more round tries that column's most even split in its place.
    """
    entries, target, limits = growth.entries, growth.target, growth.limits
    n_present = as_int64(0)
    if len(scan) == MEDIANS:
        order_rows(growth.rows, node, target, scratch)
    elif len(scan) != MEANS and (len(scan) > TWO_WEIGHTS or monotonic is not None):
        n_present = _list_classes(node, sums, target, scratch)
    tolerance = TIE * node.loss
    best = (-1 - node.loss, 0, 0, np.nan)
    for k in range(len(drawn) + 1):
        if k < len(drawn):
            index, gain_to_beat = as_int64(drawn[k]), best[0] + tolerance
            shortest, longest = limits.min_leaf, node.stop - node.start - limits.min_leaf
        elif values is None and best[2] and best[0] <= tolerance:
            index, size = balanced_prefix(
                entries, target.weights, node, runs, as_int64(best[1]), limits.min_leaf
            )
            shortest, longest, gain_to_beat = size, size, -1 - node.loss
        else:
            break
        run, threshold = runs[index], np.nan
        longest = min(run.length, longest)
        size = as_int64(-1)
        if categories is not None and categories.n_categories[run.column]:
            own = entries[run.start : run.start + run.length]
            if values is not None:
                size = draw_categories(own, node, as_int64(run.column), categories)
            elif k < len(drawn):
                order_categories(own, node, sums, target, limits, categories)
        if values is not None:
            if size < 0:
                threshold, size = draw_threshold(entries, values, node, runs, index)
            shortest, longest = max(shortest, size), min(longest, size)
        if longest < shortest:
            continue
        margin = -tolerance if run.descending else tolerance
        length = as_int64(run.length)
        direction = (
            0 if monotonic is None else item(monotonic, run.column) * (1 - 2 * run.descending)
        )
        window = ScanWindow(
            run.start, length, shortest, longest, gain_to_beat, margin, limits.min_weight, direction
        )
        if len(scan) == MEDIANS:
            gain, size = scan_medians(entries, window, node, count_targets(target), scratch)
        elif len(scan) == MEANS:
            gain, size = scan_means(entries, window, node, sums, target, scratch)
        elif len(scan) == TWO_CLASSES and (monotonic is None or not direction):
            gain, size = scan_two_classes(entries, window, node, sums, target)
        elif len(scan) == TWO_WEIGHTS and (monotonic is None or not direction):
            gain, size = scan_two_weights(entries, window, node, sums, target)
        elif len(scan) == CLASS_COUNTS:
            gain, size = scan_class_counts(entries, window, node, n_present, target, scratch)
        else:
            gain, size = scan_class_weights(entries, window, node, sums, n_present, target, scratch)
        if size:
            best = (gain, index, size, threshold)
            if gain >= node.loss - tolerance:  # both children are pure
                break
    return best


@inline
def _list_classes(node: Any, sums: Array, target: TreeTarget, scratch: SplitWorkspace) -> int:
    """List a node's classes in `scratch`, with their counts and scales, and return their number."""
    n_present = 0
    for label, weight in enumerate(sums):
        scratch.classes[1, label] = 0
        scratch.classes[2, label] = 0 if len(target.weights) else weight
        scratch.classes[0, n_present] = label
        n_present += weight > 0
        entropy = target.criterion == ENTROPY
        scratch.class_sums[1, label] = BITS_PER_NAT * node.weight / weight if entropy else 1
    return n_present


@inline
def _branch(
    growth: GrowthState,
    monotonic: Array | None,
    nodes: Array,
    sums: Array,
    index: int,
    child: int,
    runs: Array,
    split: Split,
    scratch: SplitWorkspace,
) -> bool:
    """Split node `index` into nodes `child` and `child + 1`, and return whether it was split."""
    node, (gain, chosen, size, threshold) = nodes[index], split
    node.open, gain = False, min(max(gain, 0.0), node.loss)
    if size == 0 or gain + TIE * node.loss < growth.limits.min_gain:
        return False
    entries, run, paired = growth.entries, runs[chosen], runs[paired_run(runs, chosen)]
    rows = growth.rows[node.start : node.stop]
    node.gain, node.threshold, node.child = gain, threshold, child
    node.column, node.descending = run.column, run.descending
    node.last_row, node.next_row = row_at(entries, run.start + size - 1), -1
    if size < run.length:
        node.next_row = row_at(entries, run.start + size)
    elif paired.start != run.start and not run.has_missing and size + paired.length == len(rows):
        node.next_row = row_at(entries, paired.start + paired.length - 1)

    goes_right = scratch.goes_right
    for row in rows:
        goes_right[np.uint32(row)] = not run.descending
    for i in range(run.start, run.start + size):
        goes_right[row_at(entries, i)] = run.descending
    make_children(growth, nodes, sums, index, goes_right, scratch.right_buffer)
    left, right, target = nodes[child], nodes[child + 1], growth.target
    if monotonic is not None and item(monotonic, run.column):
        direction = item(monotonic, run.column)  # no leaf of one child may pass a leaf of the other
        both = value_of_node(target, left, sums[child])
        both += value_of_node(target, right, sums[child + 1])
        border = min(max(both / 2, node.lower), node.upper)
        nodes[child + (direction < 0)].upper = nodes[child + (direction > 0)].lower = border
    met_missing = run.has_missing and run.length < len(rows)
    node.missing_left = run.descending if met_missing else left.weight > right.weight
    return True
