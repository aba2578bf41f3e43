"""Find the k nearest rows by a radius search whose radii shrink as rows are found."""

from libc.math cimport INFINITY, isnan
from libc.stdint cimport int64_t

import numpy as np

from fastml._ext.neighbors.distance cimport distance, is_beyond
from fastml._ext.neighbors.heaps cimport Heaps, as_heaps, push
from fastml._ext.neighbors.layout cimport (
    GROUP_BOX, LEAF, Cursor, Points, Search, KDTree, as_points, as_search, coordinate,
)
from fastml._ext.neighbors.dual_tree cimport (
    LANE, POWER_WORK, block, box_gaps, near_rows, next_node, next_pair, screen_rows,
    outer_limit,
)
from fastml._ext.simd cimport (
    LANES32, bits32, count_bits, less32, load32, lowest_bit, not_inlined, splat32, store32, vec32,
)

cdef enum:
    HEAP_WORK = 256
    BLOCK_VALUES = 4096


def seed_heaps(
    search, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t span, int64_t[:, ::1] seeds, heaps
):
    cdef Search walk = as_search(search)
    cdef Heaps kept = as_heaps(heaps)
    cdef double[::1] point = np.empty(walk.tree.d)
    cdef Py_ssize_t n = walk.tree.n, heap, position, a, j, first, leaf, b
    cdef int64_t lanes
    cdef double radius
    with nogil:
        for heap in range(begin, end):
            position = walk.cursor.start * LEAF + heap
            a = walk.queries.order[position]
            for j in range(walk.tree.d):
                point[j] = coordinate(&walk.queries.points, a, j)
            first = min(nearest_leaf(&walk, &point[0]) // span * span, (n - kept.k) // LEAF)
            seeds[heap, 0], seeds[heap, 1] = first, best_lanes(&walk, first, kept.k)
            for leaf in range(first, min(first + span, (n + LEAF - 1) // LEAF)):
                lanes = seeds[heap, 1] & present_lanes(&walk.tree, leaf)
                while lanes:
                    b = walk.tree.order[leaf * LEAF + lowest_bit(lanes)]
                    lanes &= lanes - 1
                    measure_and_push(&walk, &kept, heap, a, b)
            radius = kept.distances[heap * kept.k] / walk.tree.unit
            walk.radii[position // LEAF] = max(walk.radii[position // LEAF], radius)


def find_nearest(
    search, const int64_t[::1] active, const int64_t[::1] candidates, Py_ssize_t span,
    const int64_t[:, ::1] seeds, heaps,
):
    cdef Search walk = as_search(search)
    cdef Heaps kept = as_heaps(heaps)
    cdef Cursor* cursor = walk.cursor
    cdef float[LEAF] limits
    cdef Py_ssize_t limits_leaf = -1, lane
    cdef int64_t rows
    with nogil:
        for lane in range(LEAF):
            limits[lane] = 0
        while cursor.work > 0:
            if next_pair(&walk, &active[0], &candidates[0]):
                if limits_leaf != cursor.leaf:
                    limits_leaf = cursor.leaf
                    for lane in range(leaf_size(&walk, &kept)):
                        limits[lane] = heap_limit(&walk, &kept, lane)
                rows = screen_rows(&walk, active[cursor.leaf] & near_rows(&walk, limits))
                if push_candidates(
                    &walk, rows, candidates[cursor.other], span, &seeds[0, 0], limits, &kept
                ):
                    shrink_radius(&walk, &kept)
            elif next_node(&walk, &active[0]):
                limits_leaf = -1
            else:
                break


def push_distances(const double[:, ::1] distances, Py_ssize_t first, heaps):
    cdef Heaps kept = as_heaps(heaps)
    cdef Py_ssize_t heap, row
    cdef double found
    with nogil:
        for heap in range(distances.shape[0]):
            for row in range(distances.shape[1]):
                found = distances[heap, row]
                if not found > kept.distances[heap * kept.k]:
                    push(&kept, heap, INFINITY if isnan(found) else found, first + row)


def push_rows(queries, Py_ssize_t first, points, Py_ssize_t begin, Py_ssize_t end, heaps):
    cdef Points ours = as_points(queries), theirs = as_points(points)
    cdef Heaps kept = as_heaps(heaps)
    cdef Py_ssize_t step = BLOCK_VALUES // theirs.d + 1, top, stop, heap, a, row
    with nogil:
        for top from begin <= top < end by step:
            stop = min(top + step, end)
            for heap in range(kept.count):
                a, row = first + heap, top
                while True:
                    skip_far(&ours, a, &theirs, &row, stop, kept.distances[heap * kept.k])
                    if row == stop:
                        break
                    push(&kept, heap, distance(&ours, a, &theirs, row, 2), row)
                    row += 1


cdef not_inlined skip_far(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t* next_row,
    Py_ssize_t stop, double radius,
) noexcept nogil:
    cdef Py_ssize_t row = next_row[0]
    while row < stop and is_beyond(queries, a, points, row, radius):
        row += 1
    next_row[0] = row


cdef inline Py_ssize_t nearest_leaf(Search* search, const double* point) noexcept nogil:
    cdef KDTree* tree = &search.tree
    cdef Py_ssize_t d = tree.d, node = 1, nearest = 0, group, j, lane
    cdef float* box = block(search, GROUP_BOX)
    cdef float min_gap = INFINITY
    while node < tree.first_group:
        node = 2 * node + (gap(tree, 2 * node + 1, point) < gap(tree, 2 * node, point))
    group = node - tree.first_group
    for j in range(d):
        box[j * LEAF] = (point[j] - tree.origins[group * d + j]) * (1 / tree.unit)
        box[(d + j) * LEAF] = box[j * LEAF]
    cdef const float* lows = tree.boxes + 2 * group * d * LEAF
    screen_point(search, lows, lows + d * LEAF)
    for lane in range(min(<Py_ssize_t>LEAF, (tree.n + LEAF - 1) // LEAF - group * LEAF)):
        nearest = lane if search.screened[lane] < min_gap else nearest
        min_gap = min(min_gap, search.screened[lane])
    return group * LEAF + nearest


cdef inline int64_t best_lanes(Search* search, Py_ssize_t leaf, Py_ssize_t k) noexcept nogil:
    cdef const float* tile = search.tree.tiles + leaf * search.tree.d * LEAF
    cdef int64_t present = present_lanes(&search.tree, leaf), lanes = 0, nearer
    cdef Py_ssize_t lane, first
    cdef vec32 own
    screen_point(search, tile, tile)
    for lane in range(LEAF):
        own, nearer = splat32(search.screened[lane]), 0
        for first from 0 <= first < LEAF by LANES32:
            nearer |= bits32(less32(load32(search.screened + first), own)) << first
        lanes |= <int64_t>(count_bits(nearer & present) < k) << lane
    return lanes


cdef inline int64_t present_lanes(KDTree* tree, Py_ssize_t leaf) noexcept nogil:
    return LANE(min(tree.n - leaf * LEAF, <Py_ssize_t>LEAF)) - 1


cdef inline void screen_point(Search* search, const float* lows, const float* highs) noexcept nogil:
    cdef const float* point = block(search, GROUP_BOX)
    cdef Py_ssize_t first
    for first from 0 <= first < LEAF by LANES32:
        store32(search.screened + first, box_gaps(search, lows + first, highs + first, point))


cdef inline double gap(KDTree* tree, Py_ssize_t node, const double* point) noexcept nogil:
    cdef const double* bounds = tree.bounds + node * 2 * tree.d
    cdef double sum_ = 0
    cdef Py_ssize_t j
    for j in range(tree.d):
        sum_ += max(bounds[j] - point[j], point[j] - bounds[tree.d + j], 0.0)
    return sum_


cdef inline Py_ssize_t first_heap(Search* search) noexcept nogil:
    return (search.cursor.leaf - search.cursor.start) * LEAF


cdef inline Py_ssize_t leaf_size(Search* search, Heaps* heaps) noexcept nogil:
    return min(<Py_ssize_t>LEAF, heaps.count - first_heap(search))


cdef inline float heap_limit(Search* search, Heaps* heaps, Py_ssize_t lane) noexcept nogil:
    return outer_limit(search, heaps.distances[(first_heap(search) + lane) * heaps.k])


cdef inline bint push_candidates(
    Search* search, int64_t rows, int64_t candidates, Py_ssize_t span, const int64_t* seeds,
    float* limits, Heaps* heaps,
) noexcept nogil:
    cdef Cursor* cursor = search.cursor
    cdef Py_ssize_t lane, heap, first, column, a
    cdef const float* screened
    cdef int64_t columns
    cdef bint any_near = False
    while rows:
        lane = lowest_bit(rows)
        rows &= rows - 1
        heap, columns, screened = (
            first_heap(search) + lane, candidates, search.screened + lane * LEAF
        )
        for first from 0 <= first < LEAF by LANES32:
            columns &= ~(bits32(less32(splat32(limits[lane]), load32(screened + first))) << first)
        if 0 <= cursor.other - seeds[2 * heap] < span:
            columns &= ~seeds[2 * heap + 1]
        a, any_near = search.queries.order[cursor.leaf * LEAF + lane], any_near | (columns != 0)
        while columns:
            column = lowest_bit(columns)
            columns &= columns - 1
            if not screened[column] > limits[lane]:
                measure_and_push(
                    search, heaps, heap, a, search.tree.order[cursor.other * LEAF + column]
                )
                limits[lane] = heap_limit(search, heaps, lane)
                cursor.work -= HEAP_WORK + POWER_WORK * search.tree.d
    return any_near


cdef inline void shrink_radius(Search* search, Heaps* heaps) noexcept nogil:
    cdef Py_ssize_t first = first_heap(search), farthest = 0, lane
    cdef double radius = 0, top
    for lane in range(leaf_size(search, heaps)):
        top = heaps.distances[(first + lane) * heaps.k]
        farthest, radius = lane if top > radius else farthest, max(radius, top)
    search.radii[search.cursor.leaf] = radius / search.tree.unit
    search.cursor.outer = heap_limit(search, heaps, farthest)


cdef inline void measure_and_push(
    Search* search, Heaps* heaps, Py_ssize_t heap, Py_ssize_t a, Py_ssize_t b
) noexcept nogil:
    cdef double found = distance(&search.queries.points, a, &search.tree.points, b, search.norm.p)
    push(heaps, heap, found, b)
