# The scan for the absolute error. See _kernels/tree_median.py.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastml._ext.tree_layout cimport ROW_SHIFT, TIE, Bud, Scratch
from fastml._ext.tree_scan cimport Window, against, heavy_enough, may_end, offer


cdef inline Window scan_medians(Window window, const Bud* node, Scratch* scratch) noexcept nogil:
    cdef int64_t n = node.stop - node.start, outside = 0, i, place, size
    cdef int32_t* following = scratch.links[1]
    cdef int32_t* queue = scratch.links[2]
    cdef double* rest_losses = scratch.ordered[2]
    cdef double* prefix_losses = scratch.ordered[3]
    cdef double* rest_medians = scratch.ordered[4]
    cdef double* prefix_medians = scratch.ordered[5]
    cdef double weight = 0
    for i in range(window.length):
        queue[i] = scratch.places[window.entries[i] >> ROW_SHIFT]
    peel(node, min(window.length, n - 1), scratch, window.trend, rest_losses, rest_medians)
    for place in range(n):
        following[place] = 0
    for i in range(window.length):
        following[queue[i]] = 1
    for place in range(n):
        queue[outside] = place
        outside += following[place] == 0
    for i in range(window.length):
        queue[n - 1 - i] = scratch.places[window.entries[i] >> ROW_SHIFT]
    peel(node, n - 1, scratch, window.trend, prefix_losses, prefix_medians)
    for size in range(1, window.longest + 1):
        weight += scratch.ordered[1][queue[n - size]]
        if may_end(&window, size) & heavy_enough(weight, node.weight - weight, &window):
            if window.trend and against(
                prefix_medians[n - size], rest_medians[size], &window, node
            ):
                continue
            offer(&window, node.loss - rest_losses[size] - prefix_losses[n - size], size)
    return window


cdef inline void peel(
    const Bud* node, int64_t count, Scratch* scratch, int64_t trend, double* losses, double* medians
) noexcept nogil:
    cdef const double* y = scratch.ordered[0]
    cdef const double* weights = scratch.ordered[1]
    cdef int32_t* preceding = scratch.links[0]
    cdef int32_t* following = scratch.links[1]
    cdef int64_t n = node.stop - node.start, median = 0, i, place, before, after, step, other
    cdef double below = 0, total = node.weight, loss = node.loss, weight, at_median, half
    for place in range(n):
        preceding[place], following[place] = place - 1, place + 1
    while median < n - 1 and 2 * (below + weights[median]) < total:
        below += weights[median]
        median += 1
    for i in range(count):
        place = scratch.links[2][i]
        before, after, weight = preceding[place], following[place], weights[place]
        loss -= weight * fabs(y[place] - y[median])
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
            loss += (y[step] - y[median]) * (2 * below - total)
            median, at_median = step, weights[step]
        while preceding[median] >= 0 and (at_median == 0 or 2 * below > total):
            step = preceding[median]
            loss += (y[median] - y[step]) * (total - 2 * below)
            median, at_median = step, weights[step]
            below -= at_median
        losses[i + 1] = loss
        if trend:
            half, other = total * (1 - TIE) / 2, median
            if below >= half and preceding[median] >= 0:
                other = preceding[median]
            elif total - below - at_median >= half and following[median] < n:
                other = following[median]
            medians[i + 1] = (y[median] + y[other]) / 2
