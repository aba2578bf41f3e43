"""Count, list or sum the rows within a radius of each query."""

from libc.stdint cimport int64_t

from fastml._ext.neighbors.distance cimport distance
from fastml._ext.neighbors.layout cimport (
    LEAF, ROW_BITS, ROW_SHIFT, Cursor, Points, Search, as_points, as_search,
)
from fastml._ext.neighbors.dual_tree cimport screen_pair, neighbours, next_node, next_pair
from fastml._ext.simd cimport LANES64, count_bits, load64_first, lowest_bit, store64_first, vec64

cdef enum:
    ROW_WORK = 4


def gather_within(
    search, const int64_t[::1] active, const int64_t[::1] candidates, const double[:, ::1] values,
    const double[:, ::1] leaf_sums, int64_t[::1] counts, double[:, ::1] sums, int64_t[::1] pairs,
):
    cdef Search walk = as_search(search)
    cdef Cursor* cursor = walk.cursor
    cdef Py_ssize_t other, lane, query, room
    cdef int64_t rows, found
    with nogil:
        while cursor.work > 0:
            if next_pair(&walk, &active[0], &candidates[0]):
                rows, other = screen_pair(&walk, active[cursor.leaf]), cursor.other
                while rows:
                    lane = lowest_bit(rows)
                    rows &= rows - 1
                    query = walk.queries.order[cursor.leaf * LEAF + lane]
                    found = neighbours(&walk, lane, candidates[other])
                    if pairs.shape[0]:
                        room = pairs.shape[0] - counts[query]
                        list_pairs(&walk, query, found, &pairs[counts[query]], room)
                    elif sums.shape[0] and found == candidates[other]:
                        add_rows(&walk, &leaf_sums[other, 0], 1, &sums[query, 0])
                    elif sums.shape[0]:
                        add_rows(&walk, &values[other * LEAF, 0], found, &sums[query, 0])
                    counts[query] += count_bits(found)
            elif not next_node(&walk, &active[0]):
                break


def measure_pairs(queries, points, double p, const int64_t[::1] pairs, double[::1] out):
    cdef Points ours = as_points(queries), theirs = as_points(points)
    cdef Py_ssize_t i
    with nogil:
        for i in range(pairs.shape[0]):
            out[i] = distance(&ours, pairs[i] >> ROW_SHIFT, &theirs, pairs[i] & ROW_BITS, p)


cdef inline void list_pairs(
    Search* search, int64_t query, int64_t lanes, int64_t* pairs, Py_ssize_t room
) noexcept nogil:
    cdef const int64_t* rows = search.tree.order + search.cursor.other * LEAF
    cdef Py_ssize_t count = count_bits(lanes), i
    search.cursor.work -= ROW_WORK * count
    for i in range(min(count, room)):
        pairs[i] = query << ROW_SHIFT | rows[lowest_bit(lanes)]
        lanes &= lanes - 1


cdef inline void add_rows(
    Search* search, const double* values, int64_t lanes, double* sum_
) noexcept nogil:
    cdef Py_ssize_t d = search.tree.d, j
    cdef int64_t left
    cdef vec64 total
    search.cursor.work -= ROW_WORK * count_bits(lanes) * d
    for j from 0 <= j < d by LANES64:
        total, left = load64_first(sum_ + j, d - j), lanes
        while left:
            total += load64_first(values + lowest_bit(left) * d + j, d - j)
            left &= left - 1
        store64_first(sum_ + j, total, d - j)
