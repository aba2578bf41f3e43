"""The assignment step of k-means: the twin of _kernels/kmeans/assign.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uintptr_t

from fastml._ext.kmeans.bounds cimport (
    MAX_DISTANCE, MIN_DISTANCE, Bounds, bounds_of, global_filter, lower_bound, upper_bound,
)
from fastml._ext.kmeans.exact cimport address, row_distance
from fastml._ext.linalg.microkernel cimport clear_tile, multiply_add
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport Dense, block, transposed
from fastml._ext.simd cimport (
    LANES32,
    VECTOR_BYTES,
    inlined,
    less32,
    load32,
    maximum32,
    minimum32,
    not_inlined,
    prefetch,
    select32,
    splat32,
    sqrt32,
    store32,
    tag32,
    tags32,
    vec32,
)


cdef extern from *:
    enum:
        TILE_ROWS "(2 * LANES32)"

cdef enum:
    TILE_CENTRES = 4
    PREFETCH_COLUMNS = 16
    SUM_COLUMNS = 128


cdef struct SearchState:
    # These are copied from the CentreScreen.
    Py_ssize_t d, groups, group_size
    const double* centres
    const int32_t* members
    const int32_t* group_of
    const float* tiles
    double scale
    int32_t index_mask
    float error, lower_factor, upper_factor, slack
    # The search writes these.
    int32_t* labels
    float* upper
    float* lower
    Py_ssize_t lower_stride
    int32_t* moves
    uint8_t* moved
    Py_ssize_t count
    float* points


cdef struct TileResult:
    float index[TILE_ROWS]
    float ub[TILE_ROWS]
    float lb[TILE_ROWS]
    float second_lb[TILE_ROWS]


cdef struct TwoNearest:
    int32_t label
    double nearest, second


def update_bounds(drift, labels, upper, lower, int32_t[::1] rows):
    cdef Bounds b = bounds_of(drift, labels, upper, lower)
    cdef Py_ssize_t count
    with nogil:
        count = global_filter(0, b.n, b, &rows[0])
    return count


def search(X, screen, drift, labels, upper, lower, moves):
    cdef Bounds b = bounds_of(drift, labels, upper, lower)
    cdef SearchState s
    cdef Py_ssize_t n
    cdef bint is_float32 = X.itemsize == 4
    centres, members, group_of, tiles, origin, s.scale, s.index_mask = screen[:7]
    s.error, s.lower_factor, s.upper_factor, s.slack = screen[7:]
    s.d, s.groups, s.group_size = len(origin), b.groups, members.shape[1]
    s.centres, s.tiles = <double*>address(centres), <float*>address(tiles)
    s.members, s.group_of = <int32_t*>address(members), <int32_t*>address(group_of)
    s.labels, s.upper, s.lower, s.lower_stride = b.labels, b.upper, b.lower, b.stride
    s.moves, s.count = <int32_t*>address(moves), 0
    # This holds the packed rows, three lists of rows, and a flag for each row.
    scratch = np.empty(4 * (s.d + 1) * TILE_ROWS + 13 * b.n, np.uint8)
    s.points = <float*>address(scratch)
    cdef int32_t* rows = <int32_t*>s.points + (s.d + 1) * TILE_ROWS
    s.points += -<uintptr_t>s.points % VECTOR_BYTES // sizeof(float)
    s.moved = <uint8_t*>(rows + 3 * b.n)
    cdef const void* x = address(X)
    cdef const void* shift = address(origin)
    with nogil:
        n = global_filter(0, b.n, b, rows)
        if is_float32:
            visit_groups(<float*>x, <float*>shift, rows, n, &s, rows + n, rows + 2 * n)
        else:
            visit_groups(<double*>x, <double*>shift, rows, n, &s, rows + n, rows + 2 * n)
    return s.count


cdef void visit_groups(
    const floating* X,
    const floating* origin,
    const int32_t* rows,
    Py_ssize_t n,
    SearchState* s,
    int32_t* own,
    int32_t* queue,
) noexcept nogil:
    cdef Py_ssize_t i, turn, group, first, length = n
    cdef const int32_t* pending = rows
    cdef TileResult found
    if s.groups > 1:
        pending = queue
        for i in range(n):
            own[i] = s.group_of[max(s.labels[rows[i]], 0)]
    for turn in range(2 * s.groups if s.groups > 1 else 1):
        group = turn % s.groups
        if s.groups > 1:
            length = group_filter(rows, n, own, group, turn < s.groups, s, queue)
        for first from 0 <= first < length by TILE_ROWS:
            screen_tile(X, origin, pending + first, length - first, s, group, &found)
            if turn < s.groups:
                search_own_group(
                    X, pending + first, min(length - first, TILE_ROWS), s, group, &found
                )
            else:
                search_other_group(
                    X, pending + first, min(length - first, TILE_ROWS), s, group, &found
                )


cdef inline Py_ssize_t group_filter(
    const int32_t* rows,
    Py_ssize_t n,
    const int32_t* own,
    Py_ssize_t group,
    bint is_own,
    const SearchState* s,
    int32_t* queue,
) noexcept nogil:
    cdef Py_ssize_t i, length = 0
    cdef const float* lower = s.lower + group * s.lower_stride
    for i in range(n):
        queue[length] = rows[i]
        if is_own:
            length += own[i] == group
        else:
            length += 1 - ((lower[rows[i]] > s.upper[rows[i]]) | (own[i] == group))
    return length


cdef not_inlined screen_tile(
    const floating* X,
    const floating* origin,
    const int32_t* rows,
    Py_ssize_t n,
    const SearchState* s,
    Py_ssize_t group,
    TileResult* found,
) noexcept nogil:
    cdef Py_ssize_t tiles = s.group_size // TILE_CENTRES
    cdef Py_ssize_t n_prefetch = (TILE_ROWS + tiles - 1) // tiles
    cdef Py_ssize_t half, tile, c, start, end, lane
    cdef const float* centres = s.tiles + group * s.group_size * (s.d + 1)
    cdef vec32 tagged, best, ub, in_range, is_near, zero = splat32(0)
    cdef vec32 norms[2]
    cdef vec32 lowest[2]
    cdef vec32 second[2]
    cdef vec32 scores[2 * TILE_CENTRES]
    pack(X, origin, rows, n, s)
    for half in range(2):
        norms[half] = squared_norms(s.points + half * LANES32, s.d) * splat32(1 - s.error)
        lowest[half] = second[half] = splat32(INFINITY)
    for tile in range(tiles):
        start = TILE_ROWS + tile * n_prefetch
        end = min(start + n_prefetch, n, 2 * TILE_ROWS)
        score(X, rows + start, end - start, s, norms, centres, scores)
        centres += TILE_CENTRES * (s.d + 1)
        for c in range(TILE_CENTRES):
            for half in range(2):
                tagged = tag32(scores[2 * c + half], s.index_mask, tile * TILE_CENTRES + c)
                second[half] = minimum32(maximum32(tagged, lowest[half]), second[half])
                lowest[half] = minimum32(tagged, lowest[half])
    for half in range(2):
        lane, best = half * LANES32, maximum32(lowest[half], zero)
        ub = sqrt32(
            best * s.upper_factor + norms[half] * s.slack + splat32(MIN_DISTANCE * MIN_DISTANCE)
        )
        in_range = less32(norms[half], splat32(MAX_DISTANCE * MAX_DISTANCE))
        is_near = less32(maximum32(best, norms[half]), splat32(MAX_DISTANCE * MAX_DISTANCE))
        store32(&found.index[lane], tags32(lowest[half], s.index_mask))
        store32(&found.ub[lane], select32(is_near, ub, splat32(INFINITY)))
        store32(&found.lb[lane], select32(in_range, sqrt32(best * s.lower_factor), zero))
        store32(&found.second_lb[lane], sqrt32(maximum32(second[half], zero) * s.lower_factor))


cdef not_inlined pack(
    const floating* X, const floating* origin, const int32_t* rows, Py_ssize_t n,
    const SearchState* s,
) noexcept nogil:
    transpose_rows(block(X, n, s.d, s.d), s.points, TILE_ROWS, TILE_ROWS, rows, origin, s.scale, 0)


cdef inline vec32 squared_norms(const float* points, Py_ssize_t d) noexcept nogil:
    cdef vec32 sums[4]
    cdef vec32 column, norms = splat32(0)
    cdef Py_ssize_t start, stop, first, j
    for start from 0 <= start < d by SUM_COLUMNS:
        sums[0] = sums[1] = sums[2] = sums[3] = splat32(0)
        stop = min(start + SUM_COLUMNS, d)
        for first in range(start, stop - stop % 4, 4):
            for j in range(4):
                column = load32(points + (first + j) * TILE_ROWS)
                sums[j] += column * column
        for j in range(stop - stop % 4, stop):
            sums[0] += load32(points + j * TILE_ROWS) * load32(points + j * TILE_ROWS)
        norms += (sums[0] + sums[1]) + (sums[2] + sums[3])
    return norms


cdef inline inlined score(
    const floating* X,
    const int32_t* upcoming,
    Py_ssize_t n_upcoming,
    const SearchState* s,
    const vec32* norms,
    const float* centres,
    vec32* scores,
) noexcept nogil:
    cdef Py_ssize_t c, half, start
    cdef vec32 sums[2 * TILE_CENTRES]
    for c in range(TILE_CENTRES):
        for half in range(2):
            scores[2 * c + half] = norms[half] + centres[s.d * TILE_CENTRES + c]
    add_products(X, upcoming, n_upcoming, s, centres, 0, scores)
    for start from SUM_COLUMNS <= start < s.d by SUM_COLUMNS:
        clear_tile(&sums[0], TILE_CENTRES, 2)
        add_products(X, upcoming, n_upcoming, s, centres, start, sums)
        for c in range(2 * TILE_CENTRES):
            scores[c] += sums[c]


cdef inline inlined add_products(
    const floating* X,
    const int32_t* upcoming,
    Py_ssize_t n_upcoming,
    const SearchState* s,
    const float* centres,
    Py_ssize_t start,
    vec32* scores,
) noexcept nogil:
    cdef Py_ssize_t d = s.d, stop = min(start + SUM_COLUMNS, d), first, end, r
    cdef Dense A, B
    for first from start <= first < stop by PREFETCH_COLUMNS:
        end = min(first + PREFETCH_COLUMNS, stop)
        for r in range(n_upcoming):
            prefetch(X + upcoming[r] * d + first)
            prefetch(X + upcoming[r] * d + (first + end) // 2)
            prefetch(X + upcoming[r] * d + end - 1)
        A = block(centres + first * TILE_CENTRES, end - first, TILE_CENTRES, TILE_CENTRES)
        B = block(s.points + first * TILE_ROWS, end - first, TILE_ROWS, TILE_ROWS)
        multiply_add(scores, TILE_CENTRES, 2, transposed(A), B, NULL)


cdef inline void search_own_group(
    const floating* X,
    const int32_t* rows,
    Py_ssize_t n,
    SearchState* s,
    Py_ssize_t group,
    const TileResult* found,
) noexcept nogil:
    cdef const int32_t* members = s.members + group * s.group_size
    cdef float* lower = s.lower + group * s.lower_stride
    cdef Py_ssize_t lane, row, count = s.count
    cdef float* upper = s.upper  # a store to `moved` might change the fields of `s`
    cdef int32_t* labels = s.labels
    cdef int32_t* moves = s.moves
    cdef uint8_t* moved = s.moved
    cdef TwoNearest exact
    cdef int32_t label, old
    for lane in range(n):
        row = rows[lane]
        if found.second_lb[lane] > found.ub[lane]:
            label = members[<int32_t>found.index[lane]]
            upper[row], lower[row] = found.ub[lane], found.second_lb[lane]
        else:
            exact = nearest_member(X + row * s.d, s, members)
            label = exact.label
            upper[row] = upper_bound(exact.nearest, s.scale)
            lower[row] = lower_bound(exact.second, s.scale)
        old, labels[row] = labels[row], label
        moves[2 * count], moves[2 * count + 1], moved[row] = row, old, label != old
        count += label != old
    s.count = count


cdef inline void search_other_group(
    const floating* X,
    const int32_t* rows,
    Py_ssize_t n,
    SearchState* s,
    Py_ssize_t group,
    const TileResult* found,
) noexcept nogil:
    cdef const int32_t* members = s.members + group * s.group_size
    cdef float* lower = s.lower + group * s.lower_stride
    cdef float* old_lower
    cdef Py_ssize_t lane, row, label
    cdef TwoNearest other
    cdef double current, second_lb
    for lane in range(n):
        row = rows[lane]
        lower[row] = found.lb[lane]
        if lower[row] > s.upper[row]:
            continue
        if found.second_lb[lane] > found.ub[lane]:
            other.label, second_lb = members[<int32_t>found.index[lane]], found.second_lb[lane]
            other.nearest = row_distance(X + row * s.d, s.centres + other.label * s.d, s.d)
        else:
            other = nearest_member(X + row * s.d, s, members)
            second_lb = lower_bound(other.second, s.scale)
        label = s.labels[row]
        current = row_distance(X + row * s.d, s.centres + label * s.d, s.d)
        s.upper[row] = upper_bound(min(other.nearest, current), s.scale)
        if other.nearest < current or (other.nearest == current and other.label < label):
            old_lower = s.lower + s.group_of[label] * s.lower_stride
            old_lower[row] = min(old_lower[row], lower_bound(current, s.scale))
            lower[row] = second_lb
            move(row, other.label, s)


cdef inline void move(Py_ssize_t row, int32_t label, SearchState* s) noexcept nogil:
    if not s.moved[row]:
        s.moves[2 * s.count], s.moves[2 * s.count + 1] = row, s.labels[row]
        s.count += 1
    s.labels[row], s.moved[row] = label, True


cdef TwoNearest nearest_member(
    const floating* x, const SearchState* s, const int32_t* members
) noexcept nogil:
    cdef TwoNearest ranking = TwoNearest(members[0], INFINITY, INFINITY)
    cdef Py_ssize_t index
    cdef double distance
    for index in range(s.group_size):
        if members[index] >= 0:
            distance = row_distance(x, s.centres + members[index] * s.d, s.d)
            ranking.second = min(ranking.second, max(ranking.nearest, distance))
            if distance < ranking.nearest:
                ranking.label, ranking.nearest = members[index], distance
    return ranking
