"""The steps that split one node of a CART tree, and the loop that grows a small subtree whole.

See _kernels/tree/split.py.
"""

from libc.math cimport M_LOG2E, NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.splitmix cimport mix
from fastml._ext.tree.balance cimport balanced_prefix
from fastml._ext.tree.describe cimport describe_node, first_listed, value_of_node
from fastml._ext.tree.draw cimport LEFT_SEED, RIGHT_SEED, draw_runs, draw_threshold, twin_of
from fastml._ext.tree.fetch cimport Draws, Fetched, fetch_runs, flag_entries
from fastml._ext.tree.layout cimport (
    CLASS_COUNTS, ENTROPY, MEANS, MEDIANS, ROW_SHIFT, TIE, TWO_CLASSES, TWO_WEIGHTS, Bud, Fetching,
    Growth, Index, Limits, Run, Scratch, Target, Values, address, as_fetching, as_growth, as_index,
    as_limits, as_scratch, as_target, as_values,
)
from fastml._ext.tree.median cimport order_rows, scan_medians
from fastml._ext.tree.partition cimport Side, divide_runs
from fastml._ext.tree.scan cimport (
    Window, scan_class_counts, scan_class_weights, scan_means, scan_two_classes, scan_two_weights,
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
    cdef Target wanted = as_target(target, sums.shape[1])
    cdef Limits bounds = as_limits(limits)
    cdef Bud* node = <Bud*>address(nodes)
    with nogil:
        describe_node(&rows[0], rows.shape[0], &wanted, &bounds, node, &sums[0, 0])


def draw(nodes, runs, limits, int32_t[::1] drawn):
    cdef Limits bounds = as_limits(limits)
    return draw_runs(<Bud*>address(nodes), <Run*>address(runs), len(runs), &bounds, &drawn[0])


def search(growth, nodes, const double[:, ::1] sums, runs, const int32_t[::1] drawn, scratch):
    cdef Growth job = as_growth(growth, sums.shape[1])
    cdef Scratch room = as_scratch(scratch)
    cdef const Bud* node = <Bud*>address(nodes)
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Split best
    with nogil:
        best = search_node(
            &job, node, &sums[0, 0], listed, n_runs, &drawn[0], drawn.shape[0], &room
        )
    return best.gain, best.run, best.size, best.threshold


def branch(growth, nodes, double[:, ::1] sums, runs, split, scratch):
    cdef Growth job = as_growth(growth, sums.shape[1])
    cdef Scratch room = as_scratch(scratch)
    cdef Bud* buds = <Bud*>address(nodes)
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Split best = Split(split[0], split[1], split[2], split[3])
    cdef bint done
    with nogil:
        done = branch_node(&job, buds, &sums[0, 0], 0, 1, listed, n_runs, best, &room)
    return done


def divide(
    uint32_t[::1] entries,
    runs,
    int64_t n_left,
    int64_t n_right,
    const uint8_t[::1] goes_right,
    uint32_t[::1] spill,
    left,
    right,
):
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t n_runs = len(runs)
    cdef Side to_left = Side(n_left, <Run*>address(left), 0)
    cdef Side to_right = Side(n_right, <Run*>address(right), 0)
    with nogil:
        divide_runs(&entries[0], listed, n_runs, &goes_right[0], &spill[0], &to_left, &to_right)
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
    cdef Growth job = as_growth(growth, sums.shape[1])
    cdef Scratch room = as_scratch(scratch)
    cdef Bud* buds = <Bud*>address(nodes)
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
            n = buds[index].stop - buds[index].start
            budget -= n
            for i in range(n_runs):
                budget -= n if job.target.scan == MEDIANS else runs[i].length
            n_drawn = draw_runs(&buds[index], runs, n_runs, &job.limits, room.drawn)
            best = search_node(
                &job, &buds[index], &sums[index, 0], runs, n_runs, room.drawn, n_drawn, &room
            )
            if not branch_node(&job, buds, &sums[0, 0], index, count, runs, n_runs, best, &room):
                continue
            for side in range(2):
                sides[side] = Side(open_rows(&buds[count + side]), runs + n_runs, 0)
            larger = sides[1].n_rows > sides[0].n_rows
            sides[larger].runs = runs
            if sides[larger].n_rows:
                divide_runs(
                    job.entries, runs, n_runs, room.goes_right, room.spill, &sides[0], &sides[1]
                )
            for i in range(2):
                side = larger ^ i
                if sides[side].n_rows:
                    stack[height, 0], stack[height, 1] = count + side, sides[side].runs - stacked
                    stack[height, 2] = stack[height, 1] + sides[side].n_runs
                    height += 1
            count += 2
    return count, height


def fetch(growth, index, unsorted, nodes, draws, fetching, uint32_t[::1] spill):
    cdef Growth job = as_growth(growth, 0)
    cdef Index source = as_index(index)
    cdef Values table = as_values(unsorted)
    cdef Fetching bench = as_fetching(fetching)
    cdef const Bud* node = <Bud*>address(nodes)
    cdef Draws wanted = Draws(draws[0], draws[1], draws[2])
    cdef Fetched found
    with nogil:
        found = fetch_runs(&job, &source, &table, node, wanted, &bench, &spill[0])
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
    fetching,
):
    cdef Growth job = as_growth(growth, sums.shape[1])
    cdef Index source = as_index(index)
    cdef Values table = as_values(unsorted)
    cdef Scratch room = as_scratch(scratch)
    cdef Fetching bench = as_fetching(fetching)
    cdef Bud* buds = <Bud*>address(nodes)
    cdef Draws draws = Draws(0, job.limits.max_features, job.limits.n_features)
    cdef int64_t count = 1, height = 1, at, n_runs, larger, i
    cdef Fetched found
    cdef Split best
    with nogil:
        while height > 0 and budget > 0 and count + 2 <= sums.shape[0]:
            height -= 1
            at = stack[height]
            found = fetch_runs(&job, &source, &table, &buds[at], draws, &bench, room.spill)
            budget -= found.visits + open_rows(&buds[at])
            n_runs = found.n_runs
            best = search_node(
                &job, &buds[at], &sums[at, 0], bench.runs, n_runs, room.drawn, n_runs, &room
            )
            if branch_node(&job, buds, &sums[0, 0], at, count, bench.runs, n_runs, best, &room):
                larger = open_rows(&buds[count + 1]) > open_rows(&buds[count])
                for i in range(2):
                    stack[height] = count + (larger ^ i)
                    height += buds[count + (larger ^ i)].open
                count += 2
    return count, height


cdef inline int64_t trend_of(const Growth* growth, Run run) noexcept nogil:
    return growth.monotonic[run.column] if growth.monotonic else 0


cdef inline int64_t open_rows(const Bud* node) noexcept nogil:
    return node.stop - node.start if node.open else 0


cdef Split search_node(
    const Growth* growth,
    const Bud* node,
    const double* sums,
    const Run* runs,
    int64_t n_runs,
    const int32_t* drawn,
    int64_t n_drawn,
    Scratch* scratch,
) noexcept nogil:
    cdef const Target* target = &growth.target
    cdef int64_t n_present = 0, index
    cdef int64_t min_leaf = growth.limits.min_leaf, n_targets = target.n_targets, k, size
    cdef double tolerance = TIE * node.loss, threshold = NAN
    cdef Split best = Split(-1 - node.loss, 0, 0, NAN)
    cdef Window window
    cdef Run run
    if target.scan < MEANS and (target.scan > TWO_WEIGHTS or growth.monotonic):
        n_present = list_classes(node, sums, target, scratch)
    elif target.scan == MEDIANS:
        order_rows(growth.rows, growth.n_listed, node, target, scratch)
    window.min_weight, window.gain = growth.limits.min_weight, 0
    for k in range(n_drawn + 1):
        if k < n_drawn:
            index, window.bar = drawn[k], best.gain + tolerance
            window.shortest, window.longest = min_leaf, node.stop - node.start - min_leaf
        elif not growth.values.common and best.size and best.gain <= tolerance:
            index = best.run
            size = balanced_prefix(growth.entries, target, node, runs, n_runs, &index, min_leaf)
            window.shortest, window.longest, window.bar = size, size, -1 - node.loss
        else:
            break
        run = runs[index]
        window.longest = min(run.length, window.longest)
        if growth.values.common:
            size = draw_threshold(
                growth.entries, &growth.values, node, runs, n_runs, index, &threshold
            )
            window.shortest, window.longest = max(min_leaf, size), min(window.longest, size)
        if window.longest < window.shortest:
            continue
        window.entries, window.length, window.size = growth.entries + run.start, run.length, 0
        window.margin = -tolerance if run.descending else tolerance
        window.trend = trend_of(growth, run) * (1 - 2 * run.descending)
        # With a constant for one target, the compiler makes scans that have no loop over targets.
        if target.scan == MEDIANS:
            window = scan_medians(window, node, n_targets, scratch)
        elif target.scan == MEANS and n_targets > 1:
            window = scan_means(window, node, sums, target, n_targets, scratch)
        elif target.scan == MEANS:
            window = scan_means(window, node, sums, target, 1, scratch)
        elif target.scan == TWO_CLASSES and not window.trend:
            window = scan_two_classes(window, node, sums, target.table)
        elif target.scan == TWO_WEIGHTS and not window.trend:
            window = scan_two_weights(window, node, sums, target)
        elif target.scan == CLASS_COUNTS:
            window = scan_class_counts(window, node, n_present, target, scratch)
        elif n_targets > 1:
            window = scan_class_weights(window, node, sums, n_present, target, n_targets, scratch)
        else:
            window = scan_class_weights(window, node, sums, n_present, target, 1, scratch)
        if window.size:
            best = Split(window.gain, index, window.size, threshold)
            if best.gain >= node.loss - tolerance:
                break
    return best


cdef int64_t list_classes(
    const Bud* node, const double* sums, const Target* target, Scratch* scratch
) noexcept nogil:
    cdef int64_t n_present = 0, label
    cdef double chi_square
    for label in range(target.n_sums):
        scratch.classes[1][label] = 0
        scratch.classes[2][label] = 0 if target.weights else <int32_t>sums[label]
        if sums[label] > 0:
            scratch.classes[0][n_present] = label
            chi_square = M_LOG2E * node.weight / sums[label]
            scratch.class_sums[1][label] = chi_square if target.criterion == ENTROPY else 1
            n_present += 1
    return n_present


cdef bint branch_node(
    const Growth* growth,
    Bud* nodes,
    double* sums,
    int64_t index,
    int64_t child,
    const Run* runs,
    int64_t n_runs,
    Split split,
    Scratch* scratch,
) noexcept nogil:
    cdef Bud* node = &nodes[index]
    cdef double gain = min(max(split.gain, 0.0), node.loss)
    node.open = False
    if split.size == 0 or gain + TIE * node.loss < growth.limits.min_gain:
        return False
    cdef Run run = runs[split.run], twin = runs[twin_of(runs, n_runs, split.run)]
    cdef const uint32_t* entries = growth.entries + run.start
    cdef int32_t* rows = growth.rows + node.start
    cdef const Target* target = &growth.target
    cdef int64_t n = node.stop - node.start, n_sums = target.n_sums, middle = 0, i, k, new
    node.gain, node.threshold, node.child = gain, split.threshold, child
    node.column, node.descending = run.column, run.descending
    node.last_row, node.next_row = entries[split.size - 1] >> ROW_SHIFT, -1
    if split.size < run.length:
        node.next_row = entries[split.size] >> ROW_SHIFT
    elif twin.start != run.start and not run.has_missing and split.size + twin.length == n:
        node.next_row = growth.entries[twin.start + twin.length - 1] >> ROW_SHIFT

    cdef uint8_t* goes_right = scratch.goes_right
    for i in range(n):
        goes_right[rows[i]] = not run.descending
    for i in range(split.size):
        goes_right[entries[i] >> ROW_SHIFT] = run.descending
    for k in range(target.n_targets if target.scan == MEDIANS else 1):
        rows = growth.rows + first_listed(growth.n_listed, target, node, k)
        middle = node.start + divide_rows(rows, n, goes_right, scratch.spill)
    cdef Bud* left = &nodes[child]
    cdef Bud* right = &nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        nodes[new].lower, nodes[new].upper = node.lower, node.upper
        describe_node(
            growth.rows, growth.n_listed, target, &growth.limits, &nodes[new], sums + new * n_sums
        )
    cdef int64_t trend = trend_of(growth, run)
    cdef double both, border
    if trend:
        both = value_of_node(target, left, sums + child * n_sums)
        both += value_of_node(target, right, sums + (child + 1) * n_sums)
        border = min(max(both / 2, node.lower), node.upper)
        nodes[child + (trend < 0)].upper = nodes[child + (trend > 0)].lower = border
    cdef bint met_missing = run.has_missing and run.length < n
    node.missing_left = run.descending if met_missing else left.weight > right.weight
    return True


cdef inline int64_t divide_rows(
    int32_t* rows, int64_t n, const uint8_t* goes_right, uint32_t* spill
) noexcept nogil:
    cdef int64_t left = 0, right = 0, i, row, side
    for i in range(n):
        row = rows[i]
        side = goes_right[row]
        rows[left], spill[right] = row, row
        left += 1 - side
        right += side
    for i in range(right):
        rows[left + i] = spill[i]
    return left
