# The scan for the absolute error. See _kernels/tree/median.py.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastml._ext.tree.describe cimport first_listed, y_of
from fastml._ext.tree.layout cimport ROW_SHIFT, TIE, NodeRecord, SplitWorkspace, TreeTarget
from fastml._ext.tree.scan cimport (
    ScanWindow, is_candidate, meets_min_weight, update_best, violates_monotonic, weight_of,
)


cdef inline void order_rows(
    const int32_t* all_rows,
    int64_t n_listed,
    const NodeRecord* node,
    const TreeTarget* target,
    SplitWorkspace* scratch,
) noexcept nogil:
    cdef const int32_t* rows
    cdef int64_t k, place
    for k in range(target.n_targets):
        rows = all_rows + first_listed(n_listed, target, node, k)
        for place in range(node.stop - node.start):
            scratch.places[k * scratch.places_width + rows[place]] = place
            ordered_line(scratch, 2 * k)[place] = y_of(target, rows[place], k)
            ordered_line(scratch, 2 * k + 1)[place] = weight_of(target, rows[place])


cdef inline ScanWindow scan_medians(
    ScanWindow window, const NodeRecord* node, int64_t n_targets, SplitWorkspace* scratch
) noexcept nogil:
    cdef int64_t n = node.stop - node.start, length = window.length, outside, i, k, place, size
    cdef const int32_t* places
    cdef int32_t* following = scratch.links[1]
    cdef int32_t* queue = scratch.links[2]
    cdef double* rest_changes = scratch.removals[0]
    cdef double* prefix_changes = scratch.removals[1]
    cdef double* rest_medians = scratch.removals[2]
    cdef double* prefix_medians = scratch.removals[3]
    cdef const double* weights = ordered_line(scratch, 2 * n_targets - 1)
    cdef double weight = 0
    for i in range(n):
        rest_changes[i] = prefix_changes[i] = 0
    for k in range(n_targets):
        places, outside = scratch.places + k * scratch.places_width, 0
        for i in range(length):
            queue[i] = places[window.entries[i] >> ROW_SHIFT]
        remove_rows(
            node, k, min(length, n - 1), scratch, window.direction, rest_changes, rest_medians
        )
        for place in range(n):
            following[place] = 0
        for i in range(length):
            following[queue[i]] = 1
        for place in range(n):
            queue[outside] = place
            outside += following[place] == 0
        for i in range(length):
            queue[n - 1 - i] = places[window.entries[i] >> ROW_SHIFT]
        remove_rows(node, k, n - 1, scratch, window.direction, prefix_changes, prefix_medians)
    for size in range(1, window.longest + 1):
        weight += weights[queue[n - size]]
        if is_candidate(&window, size) & meets_min_weight(weight, node.weight - weight, &window):
            if window.direction and violates_monotonic(
                prefix_medians[n - size], rest_medians[size], &window, node
            ):
                continue
            update_best(&window, -node.loss - rest_changes[size] - prefix_changes[n - size], size)
    return window


cdef inline double* ordered_line(SplitWorkspace* scratch, int64_t line) noexcept nogil:
    return scratch.ordered + line * scratch.ordered_width


cdef inline void remove_rows(
    const NodeRecord* node,
    int64_t k,
    int64_t count,
    SplitWorkspace* scratch,
    int64_t direction,
    double* changes,
    double* medians,
) noexcept nogil:
    cdef const double* y = ordered_line(scratch, 2 * k)
    cdef const double* weights = ordered_line(scratch, 2 * k + 1)
    cdef int32_t* preceding = scratch.links[0]
    cdef int32_t* following = scratch.links[1]
    cdef int64_t n = node.stop - node.start, median = 0, i, place, before, after, step, other
    cdef double below = 0, total = node.weight, change = 0, weight, at_median, half
    for place in range(n):
        preceding[place], following[place] = place - 1, place + 1
    while median < n - 1 and 2 * (below + weights[median]) < total:
        below += weights[median]
        median += 1
    for i in range(count):
        place = scratch.links[2][i]
        before, after, weight = preceding[place], following[place], weights[place]
        change -= weight * fabs(y[place] - y[median])
        total -= weight
        below -= weight * (place < median)
        if before >= 0:
            following[before] = after
        if after < n:
            preceding[after] = before
        at_median = 0.0 if place == median else weights[median]
        while following[median] < n and (at_median == 0 or 2 * (below + at_median) < total):
            below += at_median
            step = following[median]
            change += (y[step] - y[median]) * (2 * below - total)
            median, at_median = step, weights[step]
        while preceding[median] >= 0 and (at_median == 0 or 2 * below > total):
            step = preceding[median]
            change += (y[median] - y[step]) * (total - 2 * below)
            median, at_median = step, weights[step]
            below -= at_median
        changes[i + 1] += change
        if direction:
            half, other = total * (1 - TIE) / 2, median
            if below >= half and preceding[median] >= 0:
                other = preceding[median]
            elif total - below - at_median >= half and following[median] < n:
                other = following[median]
            medians[i + 1] = (y[median] + y[other]) / 2
