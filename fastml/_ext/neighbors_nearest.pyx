"""The distances to the k nearest rows: a radius search whose radii shrink as rows are found."""

from libc.math cimport INFINITY, fabs, pow, sqrt
from libc.stdint cimport int64_t

from fastml._ext.neighbors_layout cimport LEAF, Cursor, Search, as_search, coordinate
from fastml._ext.neighbors_search cimport (
    LANE, POWER_WORK, Limits, measure, next_node, next_pair, screening_limits,
)
from fastml._ext.simd cimport LANES32, bits32, less32, load32, lowest_bit, splat32, vec32

cdef double SQUARABLE = 1e100


def find_nearest(search, int64_t[::1] wanted, const int64_t[::1] offered, double[:, ::1] heaps):
    cdef Search walk = as_search(search)
    cdef Cursor* cursor = walk.cursor
    cdef Py_ssize_t k = heaps.shape[1], leaf, first, lane
    cdef int64_t rows
    cdef double magnitude, radius, reach
    cdef Limits limits
    with nogil:
        while next_node(&walk, &wanted[0]):
            while next_pair(&walk, &wanted[0], &offered[0]):
                leaf, first = cursor.leaf, (cursor.leaf - cursor.start) * LEAF
                magnitude = walk.queries.magnitudes[leaf] + cursor.shift
                rows = measure(&walk, wanted[leaf])
                if not rows:
                    continue
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    offer(&walk, lane, offered[cursor.other], magnitude, &heaps[first + lane, 0], k)
                radius = 0
                for lane in range(LEAF):
                    reach = heaps[first + lane, 0]
                    wanted[leaf] &= ~(LANE(lane) * (reach == 0))
                    radius = max(radius, reach)
                walk.radii[leaf] = radius
                limits = screening_limits(&walk, radius, magnitude)
                cursor.inner, cursor.outer = limits.inner, limits.outer


cdef inline void offer(
    Search* search, Py_ssize_t lane, int64_t columns, double magnitude, double* heap, Py_ssize_t k
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef vec32 outer = splat32(screening_limits(search, heap[0], magnitude).outer)
    cdef Py_ssize_t a = search.queries.order[cursor.leaf * LEAF + lane], b, first
    cdef double found
    for first from 0 <= first < LEAF by LANES32:
        columns &= ~(bits32(less32(outer, load32(search.screened + lane * LEAF + first))) << first)
    while columns:
        b = search.tree.order[cursor.other * LEAF + lowest_bit(columns)]
        columns &= columns - 1
        cursor.work -= POWER_WORK * search.tree.d
        found = distance(search, a, b) / search.tree.unit
        if found < heap[0]:
            replace_top(heap, k, found)


cdef inline double distance(Search* search, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    cdef double p = search.norm.p, largest = 0, sum_ = 0, gap
    cdef Py_ssize_t j
    for j in range(search.tree.d):
        gap = gap_in(search, a, b, j)
        largest, sum_ = max(largest, gap), sum_ + (gap * gap if p == 2 else gap)
    if p == 1:
        return sum_
    if p == 2 and 1 / SQUARABLE < largest < SQUARABLE:
        return sqrt(sum_)
    if p == INFINITY or not 0 < largest < INFINITY:
        return largest
    sum_ = 0
    for j in range(search.tree.d):
        sum_ += pow(gap_in(search, a, b, j) / largest, p)
    return largest * pow(sum_, 1 / p)


cdef inline double gap_in(Search* search, Py_ssize_t a, Py_ssize_t b, Py_ssize_t j) noexcept nogil:
    return fabs(coordinate(&search.queries.points, a, j) - coordinate(&search.tree.points, b, j))


cdef inline void replace_top(double* heap, Py_ssize_t k, double value) noexcept nogil:
    cdef Py_ssize_t slot = 0, child
    while 2 * slot + 1 < k:
        child = 2 * slot + 1
        child += heap[min(child + 1, k - 1)] > heap[child]
        if heap[child] <= value:
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = value
