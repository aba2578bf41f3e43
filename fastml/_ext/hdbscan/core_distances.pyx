"""Find each query's distance to its k-th nearest row, without ranking the nearer ones."""

from libc.stdint cimport int64_t

from fastml._ext.neighbors.distance cimport distance
from fastml._ext.neighbors.dual_tree cimport (
    POWER_WORK, near_rows, next_node, next_pair, outer_limit, screen_rows,
)
from fastml._ext.neighbors.layout cimport LEAF, Cursor, KDTree, Search, address, as_search
from fastml._ext.simd cimport (
    LANES32, LANES64, bits32, bits64, count_bits, less32, less_equal64, load32, load64, lowest_bit,
    splat32, splat64,
)


cdef enum:
    PIVOT_STEP = 37

cdef struct DistanceLists:
    double* values
    int64_t* counts
    double* radii
    Py_ssize_t k, n, capacity


def list_distances(search, int64_t[::1] active, const int64_t[::1] present, lists):
    cdef Search walk = as_search(search)
    cdef DistanceLists kept = as_lists(lists)
    cdef Cursor* cursor = walk.cursor
    cdef float[LEAF] limits
    cdef Py_ssize_t limits_leaf, lane
    cdef int64_t rows
    cdef bint any_shrunk
    with nogil:
        for lane in range(LEAF):
            limits[lane] = 0
        while next_node(&walk, &active[0]):
            limits_leaf = -1
            while next_pair(&walk, &active[0], &present[0]):
                if limits_leaf != cursor.leaf:
                    limits_leaf = cursor.leaf
                    set_limits(&walk, &kept, &active[0], limits)
                rows = screen_rows(&walk, active[cursor.leaf] & near_rows(&walk, limits))
                any_shrunk = False
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    any_shrunk |= append(&walk, lane, present[cursor.other], limits, &kept)
                if any_shrunk:
                    set_limits(&walk, &kept, &active[0], limits)


def select_kth(lists):
    cdef DistanceLists kept = as_lists(lists)
    cdef Py_ssize_t query
    with nogil:
        for query in range(kept.n):
            shrink(&kept, query, 0)


cdef DistanceLists as_lists(lists) except *:
    n, capacity = lists.values.shape
    return DistanceLists(
        <double*>address(lists.values),
        <int64_t*>address(lists.counts),
        <double*>address(lists.radii),
        lists.k,
        n,
        capacity,
    )


cdef inline void set_limits(
    Search* search, DistanceLists* lists, int64_t* active, float* limits
) noexcept nogil:
    cdef Py_ssize_t leaf = search.cursor.leaf, lane
    cdef int64_t rows = active[leaf]
    cdef double largest = 0, radius
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        radius = lists.radii[(leaf - search.cursor.start) * LEAF + lane]
        active[leaf] &= ~(<int64_t>(radius == 0) << lane)
        limits[lane], largest = outer_limit(search, radius), max(largest, radius)
    search.radii[leaf] = largest / search.tree.unit
    search.cursor.outer = outer_limit(search, largest)


cdef inline bint append(
    Search* search, Py_ssize_t lane, int64_t columns, const float* limits, DistanceLists* lists
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef KDTree* tree = &search.tree
    cdef Py_ssize_t query = (cursor.leaf - cursor.start) * LEAF + lane, count = lists.counts[query]
    cdef Py_ssize_t a = search.queries.order[cursor.leaf * LEAF + lane], b, first
    cdef const float* screened = search.screened + lane * LEAF
    cdef double* values = lists.values + query * lists.capacity
    cdef double radius = lists.radii[query], found
    for first from 0 <= first < LEAF by LANES32:
        columns &= ~(bits32(less32(splat32(limits[lane]), load32(screened + first))) << first)
    cursor.work -= count_bits(columns) * POWER_WORK * tree.d
    while columns:
        b = tree.order[cursor.other * LEAF + lowest_bit(columns)]
        columns &= columns - 1
        found = distance(&search.queries.points, a, &tree.points, b, search.norm.p)
        values[count] = found
        count += found < radius
    lists.counts[query] = count
    if count <= lists.capacity - LEAF:
        return False
    shrink(lists, query, lists.k // 8)
    return True


cdef void shrink(DistanceLists* lists, Py_ssize_t query, Py_ssize_t surplus) noexcept nogil:
    cdef double* values = lists.values + query * lists.capacity
    cdef Py_ssize_t count = lists.counts[query], rank = count + surplus + lists.k + 1
    cdef Py_ssize_t kept = 0, start, slot, found
    cdef double low = -1, high = lists.radii[query], pivot, value
    for start in range(min(<Py_ssize_t>PIVOT_STEP, count)):
        for slot from start <= slot < count by PIVOT_STEP:
            pivot = values[slot]
            if (low < pivot) & (pivot < high) & (rank > lists.k + surplus):
                found = rank_of(values, count, pivot)
                if found < lists.k:
                    low = pivot
                else:
                    high, rank = pivot, found
        if rank <= lists.k + surplus:
            break
    for slot in range(count):
        value = values[slot]
        values[kept] = value
        kept += value < high
    lists.counts[query], lists.radii[query] = kept, high


cdef inline Py_ssize_t rank_of(const double* values, Py_ssize_t count, double pivot) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES64, rank = 0, slot
    for slot from 0 <= slot < whole by LANES64:
        rank += count_bits(bits64(less_equal64(load64(values + slot), splat64(pivot))))
    for slot in range(whole, count):
        rank += values[slot] <= pivot
    return rank
