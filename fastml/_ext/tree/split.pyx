"""The steps that split one node of a CART tree, and the loop that grows a small subtree whole.

See _kernels/tree/split.py.
"""

from libc.math cimport M_LOG2E, NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.tree.balance cimport balanced_prefix
from fastml._ext.tree.categories cimport draw_categories, order_categories
from fastml._ext.tree.describe cimport describe_node, sum_class_weights, value_of_node
from fastml._ext.tree.draw cimport draw_runs, draw_threshold, paired_run
from fastml._ext.tree.fetch cimport Draws, Fetched, fetch_runs, flag_entries
from fastml._ext.tree.layout cimport (
    CLASS_COUNTS, ENTROPY, MEANS, MEDIANS, POISSON, ROW_SHIFT, TIE, TWO_CLASSES, TWO_WEIGHTS,
    FeatureValues, FetchWorkspace, GrowthLimits, GrowthState, NodeRecord, Run, RunIndex,
    SplitWorkspace, TreeTarget, address, as_growth, as_index, as_limits, as_scratch, as_target,
    as_values, as_workspace,
)
from fastml._ext.tree.median cimport order_rows, scan_medians
from fastml._ext.tree.partition cimport Side, divide_runs, make_children
from fastml._ext.tree.scan cimport (
    ScanWindow, scan_class_counts, scan_class_weights, scan_means, scan_two_classes,
    scan_two_weights,
)

cdef struct Split:
    double gain
    int64_t run, size
    double threshold


def flag_labels(uint32_t[::1] entries, runs, const int32_t[::1] labels):
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs), index
    with nogil:
        for index in range(n_runs):
            flag_entries(&entries[listed[index].start], listed[index].length, &labels[0])


def describe(const int32_t[::1] rows, target, limits, nodes, double[:, ::1] sums):
    cdef TreeTarget wanted = as_target(target, sums.shape[1])
    cdef GrowthLimits bounds = as_limits(limits)
    cdef NodeRecord* node = <NodeRecord*>address(nodes)
    with nogil:
        if wanted.scan < MEANS:
            sum_class_weights(&rows[0], &wanted, node, &sums[0, 0])
        describe_node(&rows[0], rows.shape[0], &wanted, &bounds, node, &sums[0, 0])


def draw(nodes, runs, limits, int32_t[::1] drawn):
    cdef GrowthLimits bounds = as_limits(limits)
    return draw_runs(
        <NodeRecord*>address(nodes), <Run*>address(runs), len(runs), &bounds, &drawn[0]
    )


def search(growth, nodes, const double[:, ::1] sums, runs, const int32_t[::1] drawn, scratch):
    cdef GrowthState state = as_growth(growth, sums.shape[1])
    cdef SplitWorkspace memory = as_scratch(scratch)
    cdef const NodeRecord* node = <NodeRecord*>address(nodes)
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Split best
    with nogil:
        best = search_node(
            &state, node, &sums[0, 0], listed, n_runs, &drawn[0], drawn.shape[0], &memory
        )
    return best.gain, best.run, best.size, best.threshold


def branch(growth, nodes, double[:, ::1] sums, runs, split, scratch):
    cdef GrowthState state = as_growth(growth, sums.shape[1])
    cdef SplitWorkspace memory = as_scratch(scratch)
    cdef NodeRecord* records = <NodeRecord*>address(nodes)
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Split best = Split(split[0], split[1], split[2], split[3])
    cdef bint done
    with nogil:
        done = branch_node(&state, records, &sums[0, 0], 0, 1, listed, n_runs, best, &memory)
    return done


def divide(
    uint32_t[::1] entries,
    runs,
    int64_t n_left,
    int64_t n_right,
    const uint8_t[::1] goes_right,
    uint32_t[::1] right_buffer,
    left,
    right,
):
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Side to_left = Side(n_left, <Run*>address(left), 0)
    cdef Side to_right = Side(n_right, <Run*>address(right), 0)
    with nogil:
        divide_runs(
            &entries[0], listed, n_runs, &goes_right[0], &right_buffer[0], &to_left, &to_right
        )
    return to_left.n_runs, to_right.n_runs


def grow(
    growth,
    nodes,
    double[:, ::1] sums,
    int64_t[:, ::1] stack,
    stacked_runs,
    int64_t budget,
    scratch,
):
    cdef GrowthState state = as_growth(growth, sums.shape[1])
    cdef SplitWorkspace memory = as_scratch(scratch)
    cdef NodeRecord* records = <NodeRecord*>address(nodes)
    cdef Run* stacked = <Run*>address(stacked_runs)
    cdef Run* runs
    cdef int64_t count = 1, height = 1, index, n, n_runs, n_drawn, i, larger, side
    cdef Split best
    cdef Side[2] sides
    with nogil:
        while height > 0 and budget > 0 and count + 2 <= sums.shape[0]:
            height -= 1
            index, runs = stack[height, 0], stacked + stack[height, 1]
            n_runs = stack[height, 2] - stack[height, 1]
            n = records[index].stop - records[index].start
            budget -= n
            for i in range(n_runs):
                budget -= n if state.target.scan == MEDIANS else runs[i].length
            n_drawn = draw_runs(&records[index], runs, n_runs, &state.limits, memory.drawn)
            best = search_node(
                &state,
                &records[index],
                &sums[index, 0],
                runs,
                n_runs,
                memory.drawn,
                n_drawn,
                &memory,
            )
            if not branch_node(
                &state, records, &sums[0, 0], index, count, runs, n_runs, best, &memory
            ):
                continue
            for side in range(2):
                sides[side] = Side(open_rows(&records[count + side]), runs + n_runs, 0)
            larger = sides[1].n_rows > sides[0].n_rows
            sides[larger].runs = runs
            if sides[larger].n_rows:
                divide_runs(
                    state.entries,
                    runs,
                    n_runs,
                    memory.goes_right,
                    memory.right_buffer,
                    &sides[0],
                    &sides[1],
                )
            for i in range(2):
                side = larger ^ i
                if sides[side].n_rows:
                    stack[height, 0], stack[height, 1] = count + side, sides[side].runs - stacked
                    stack[height, 2] = stack[height, 1] + sides[side].n_runs
                    height += 1
            count += 2
    return count, height


def fetch(growth, index, unsorted, nodes, draws, workspace, uint32_t[::1] right_buffer):
    cdef GrowthState state = as_growth(growth, 0)
    cdef RunIndex source = as_index(index)
    cdef FeatureValues table = as_values(unsorted)
    cdef FetchWorkspace buffers = as_workspace(workspace)
    cdef const NodeRecord* node = <NodeRecord*>address(nodes)
    cdef Draws wanted = Draws(draws[0], draws[1], draws[2])
    cdef Fetched found
    with nogil:
        found = fetch_runs(&state, &source, &table, node, wanted, &buffers, &right_buffer[0])
    return found.n_runs


def grow_fetching(
    growth,
    index,
    unsorted,
    nodes,
    double[:, ::1] sums,
    int64_t[::1] stack,
    int64_t budget,
    scratch,
    workspace,
):
    cdef GrowthState state = as_growth(growth, sums.shape[1])
    cdef RunIndex source = as_index(index)
    cdef FeatureValues table = as_values(unsorted)
    cdef SplitWorkspace memory = as_scratch(scratch)
    cdef FetchWorkspace buffers = as_workspace(workspace)
    cdef NodeRecord* records = <NodeRecord*>address(nodes)
    cdef Draws draws = Draws(0, state.limits.max_features, state.limits.n_features)
    cdef int64_t count = 1, height = 1, at, n_runs, larger, i
    cdef Fetched found
    cdef Split best
    with nogil:
        while height > 0 and budget > 0 and count + 2 <= sums.shape[0]:
            height -= 1
            at = stack[height]
            found = fetch_runs(
                &state, &source, &table, &records[at], draws, &buffers, memory.right_buffer
            )
            budget -= found.visits + open_rows(&records[at])
            n_runs = found.n_runs
            best = search_node(
                &state,
                &records[at],
                &sums[at, 0],
                buffers.runs,
                n_runs,
                memory.drawn,
                n_runs,
                &memory,
            )
            if branch_node(
                &state, records, &sums[0, 0], at, count, buffers.runs, n_runs, best, &memory
            ):
                larger = open_rows(&records[count + 1]) > open_rows(&records[count])
                for i in range(2):
                    stack[height] = count + (larger ^ i)
                    height += records[count + (larger ^ i)].open
                count += 2
    return count, height


cdef inline int64_t direction_of(const GrowthState* growth, Run run) noexcept nogil:
    return growth.monotonic[run.column] if growth.monotonic else 0


cdef inline int64_t open_rows(const NodeRecord* node) noexcept nogil:
    return node.stop - node.start if node.open else 0


cdef Split search_node(
    const GrowthState* growth,
    const NodeRecord* node,
    const double* sums,
    const Run* runs,
    int64_t n_runs,
    const int32_t* drawn,
    int64_t n_drawn,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef const TreeTarget* target = &growth.target
    cdef int64_t n_present = 0, index
    cdef int64_t min_leaf = growth.limits.min_leaf, n_targets = target.n_targets, k, size
    cdef double tolerance = TIE * node.loss, threshold = NAN
    cdef Split best = Split(-1 - node.loss, 0, 0, NAN)
    cdef bint entropy = target.criterion == ENTROPY
    cdef const int32_t* n_categories = scratch.categories.n_categories
    cdef uint32_t* own
    cdef ScanWindow window
    cdef Run run
    if target.scan < MEANS and (target.scan > TWO_WEIGHTS or growth.monotonic):
        n_present = list_classes(node, sums, target, scratch)
    elif target.scan == MEDIANS:
        order_rows(growth.rows, growth.n_listed, node, target, scratch)
    window.min_weight, window.gain = growth.limits.min_weight, 0
    for k in range(n_drawn + 1):
        if k < n_drawn:
            index, window.gain_to_beat = drawn[k], best.gain + tolerance
            window.shortest, window.longest = min_leaf, node.stop - node.start - min_leaf
        elif not growth.values.common and best.size and best.gain <= tolerance:
            index = best.run
            size = balanced_prefix(growth.entries, target, node, runs, n_runs, &index, min_leaf)
            window.shortest, window.longest, window.gain_to_beat = size, size, -1 - node.loss
        else:
            break
        run = runs[index]
        window.longest = min(run.length, window.longest)
        own, threshold = growth.entries + run.start, NAN
        if n_categories and n_categories[run.column]:
            if growth.values.common:
                size = draw_categories(own, node, run.column, &scratch.categories)
            elif k < n_drawn:
                order_categories(own, node, sums, target, &growth.limits, &scratch.categories)
        elif growth.values.common:
            size = draw_threshold(
                growth.entries, &growth.values, node, runs, n_runs, index, &threshold
            )
        if growth.values.common:
            window.shortest, window.longest = max(min_leaf, size), min(window.longest, size)
        if window.longest < window.shortest:
            continue
        window.entries, window.length, window.size = own, run.length, 0
        window.margin = -tolerance if run.descending else tolerance
        window.direction = direction_of(growth, run) * (1 - 2 * run.descending)
        # From constant arguments, the compiler makes scans without needless loops and calls.
        if target.scan == MEDIANS:
            window = scan_medians(window, node, n_targets, scratch)
        elif target.scan == MEANS and (n_targets > 1 or target.criterion == POISSON):
            window = scan_means(
                window, node, sums, target, n_targets, target.criterion == POISSON, scratch
            )
        elif target.scan == MEANS:
            window = scan_means(window, node, sums, target, 1, False, scratch)
        elif target.scan == TWO_CLASSES and not window.direction:
            window = scan_two_classes(window, node, sums, target.xlogx)
        elif target.scan == TWO_WEIGHTS and not window.direction:
            window = scan_two_weights(window, node, sums, target)
        elif target.scan == CLASS_COUNTS:
            window = scan_class_counts(window, node, n_present, target, scratch)
        elif n_targets > 1:
            window = scan_class_weights(
                window, node, sums, n_present, target, n_targets, entropy, scratch
            )
        elif entropy:
            window = scan_class_weights(window, node, sums, n_present, target, 1, True, scratch)
        else:
            window = scan_class_weights(window, node, sums, n_present, target, 1, False, scratch)
        if window.size:
            best = Split(window.gain, index, window.size, threshold)
            if best.gain >= node.loss - tolerance:
                break
    return best


cdef int64_t list_classes(
    const NodeRecord* node, const double* sums, const TreeTarget* target, SplitWorkspace* scratch
) noexcept nogil:
    cdef int64_t n_present = 0, label
    cdef bint entropy = target.criterion == ENTROPY
    for label in range(target.n_sums):
        scratch.classes[1][label] = 0
        scratch.classes[2][label] = 0 if target.weights else <int32_t>sums[label]
        scratch.classes[0][n_present] = label
        n_present += sums[label] > 0
        scratch.class_sums[1][label] = M_LOG2E * node.weight / sums[label] if entropy else 1
    return n_present


cdef bint branch_node(
    const GrowthState* growth,
    NodeRecord* nodes,
    double* sums,
    int64_t index,
    int64_t child,
    const Run* runs,
    int64_t n_runs,
    Split split,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef NodeRecord* node = &nodes[index]
    cdef double gain = min(max(split.gain, 0.0), node.loss)
    node.open = False
    if split.size == 0 or gain + TIE * node.loss < growth.limits.min_gain:
        return False
    cdef Run run = runs[split.run], paired = runs[paired_run(runs, n_runs, split.run)]
    cdef const uint32_t* entries = growth.entries + run.start
    cdef int32_t* rows = growth.rows + node.start
    cdef const TreeTarget* target = &growth.target
    cdef int64_t n = node.stop - node.start, n_sums = target.n_sums, i
    node.gain, node.threshold, node.child = gain, split.threshold, child
    node.column, node.descending = run.column, run.descending
    node.last_row, node.next_row = entries[split.size - 1] >> ROW_SHIFT, -1
    if split.size < run.length:
        node.next_row = entries[split.size] >> ROW_SHIFT
    elif paired.start != run.start and not run.has_missing and split.size + paired.length == n:
        node.next_row = growth.entries[paired.start + paired.length - 1] >> ROW_SHIFT

    cdef uint8_t* goes_right = scratch.goes_right
    for i in range(n):
        goes_right[rows[i]] = not run.descending
    for i in range(split.size):
        goes_right[entries[i] >> ROW_SHIFT] = run.descending
    make_children(growth, nodes, sums, index, goes_right, scratch.right_buffer)
    cdef NodeRecord* left = &nodes[child]
    cdef NodeRecord* right = &nodes[child + 1]
    cdef int64_t direction = direction_of(growth, run)
    cdef double both, border
    if direction:
        both = value_of_node(target, left, sums + child * n_sums)
        both += value_of_node(target, right, sums + (child + 1) * n_sums)
        border = min(max(both / 2, node.lower), node.upper)
        nodes[child + (direction < 0)].upper = nodes[child + (direction > 0)].lower = border
    cdef bint met_missing = run.has_missing and run.length < n
    node.missing_left = run.descending if met_missing else left.weight > right.weight
    return True
