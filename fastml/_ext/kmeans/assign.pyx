"""The assignment step of k-means: the twin of _kernels/kmeans/assign.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint64_t, uintptr_t

from fastml._ext.kmeans.exact cimport (
    MAX_DISTANCE,
    MIN_DISTANCE,
    ROUNDING,
    upper_bound,
    lower_bound,
    row_distance,
)
from fastml._ext.linalg.microkernel cimport multiply_add
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport Dense, block, transposed
from fastml._ext.simd cimport (
    LANES32,
    VECTOR_BYTES,
    bits32,
    less32,
    load32,
    lowest_bit,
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
    MASK_BITS = 64
    PREFETCH_COLUMNS = 16
    PREFETCH_ROWS = 8 * MASK_BITS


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


def update_bounds(
    const int32_t[::1] labels,
    const float[::1] drift,
    const float[::1] group_drift,
    float[::1] upper,
    float[:, ::1] lower,
    int32_t[::1] candidates,
):
    cdef Py_ssize_t n = labels.shape[0], first, size, i, group, count = 0
    cdef uint64_t mask, pruned
    cdef vec32 ub, lb, lowest
    with nogil:
        for first from 0 <= first < n by MASK_BITS:
            size, pruned = min(MASK_BITS, n - first), 0
            for i in range(first, first + size):
                upper[i] += drift[labels[i]]
            for i from first <= i < first + MASK_BITS by LANES32:
                prefetch(&labels[i + PREFETCH_ROWS])
                prefetch(&upper[i + PREFETCH_ROWS])
                ub = load32(&upper[i]) * splat32(1 + ROUNDING)
                store32(&upper[i], ub)
                lowest = splat32(INFINITY)
                for group in range(group_drift.shape[0]):
                    prefetch(&lower[group, i + PREFETCH_ROWS])
                    lb = (load32(&lower[group, i]) - group_drift[group]) * splat32(1 - ROUNDING)
                    store32(&lower[group, i], lb)
                    lowest = minimum32(lowest, lb)
                pruned |= <uint64_t>bits32(less32(ub, lowest)) << (i - first)
            mask = ~pruned << (MASK_BITS - size) >> (MASK_BITS - size)
            while mask:
                candidates[count] = first + lowest_bit(mask)
                count += 1
                mask &= mask - 1
    return count


def search(
    const floating[:, ::1] X,
    const int32_t[::1] rows,
    screen,
    int32_t[::1] labels,
    float[::1] upper,
    float[:, ::1] lower,
    int32_t[:, ::1] moves,
):
    cdef const double[:, ::1] centres = screen.centres
    cdef const int32_t[:, ::1] members = screen.members
    cdef const int32_t[::1] group_of = screen.group_of
    cdef const float[:, ::1] tiles = screen.tiles
    cdef const floating[::1] origin = screen.origin
    cdef float[::1] points = np.empty((X.shape[1] + 1) * TILE_ROWS, np.float32)
    cdef int32_t[:, ::1] lists = np.empty((2, rows.shape[0]), np.int32)
    cdef uint8_t[::1] moved = np.zeros(labels.shape[0], np.uint8)
    cdef SearchState s
    s.d, s.groups, s.group_size = X.shape[1], members.shape[0], members.shape[1]
    s.centres, s.members, s.group_of = &centres[0, 0], &members[0, 0], &group_of[0]
    s.tiles, s.scale, s.index_mask = &tiles[0, 0], screen.scale, screen.index_mask
    s.error, s.slack = screen.error, screen.slack
    s.lower_factor, s.upper_factor = screen.lower_factor, screen.upper_factor
    s.labels, s.upper, s.lower, s.lower_stride = &labels[0], &upper[0], &lower[0, 0], lower.shape[1]
    s.moves, s.moved, s.count = &moves[0, 0], &moved[0], 0
    s.points = &points[-<uintptr_t>&points[0] % VECTOR_BYTES // sizeof(float)]
    with nogil:
        visit_groups(&X[0, 0], &origin[0], &rows[0], rows.shape[0], &s, &lists[0, 0], &lists[1, 0])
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
            own[i] = s.group_of[s.labels[rows[i]]]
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
    cdef vec32 tagged, best, ub, in_range, zero = splat32(0)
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
        store32(&found.index[lane], tags32(lowest[half], s.index_mask))
        store32(&found.ub[lane], select32(in_range, ub, splat32(INFINITY)))
        store32(&found.lb[lane], select32(in_range, sqrt32(best * s.lower_factor), zero))
        store32(&found.second_lb[lane], sqrt32(maximum32(second[half], zero) * s.lower_factor))


cdef not_inlined pack(
    const floating* X, const floating* origin, const int32_t* rows, Py_ssize_t n,
    const SearchState* s,
) noexcept nogil:
    transpose_rows(block(X, n, s.d, s.d), s.points, TILE_ROWS, TILE_ROWS, rows, origin, s.scale, 0)


cdef inline vec32 squared_norms(const float* points, Py_ssize_t d) noexcept nogil:
    cdef vec32 sums[4]
    cdef vec32 column
    cdef Py_ssize_t first, j
    sums[0] = sums[1] = sums[2] = sums[3] = splat32(0)
    for first in range(0, d - d % 4, 4):
        for j in range(4):
            column = load32(points + (first + j) * TILE_ROWS)
            sums[j] += column * column
    for j in range(d - d % 4, d):
        sums[0] += load32(points + j * TILE_ROWS) * load32(points + j * TILE_ROWS)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void score(
    const floating* X,
    const int32_t* upcoming,
    Py_ssize_t n_upcoming,
    const SearchState* s,
    const vec32* norms,
    const float* centres,
    vec32* scores,
) noexcept nogil:
    cdef Py_ssize_t d = s.d, c, half, first, end, r
    cdef Dense A, B
    for c in range(TILE_CENTRES):
        for half in range(2):
            scores[2 * c + half] = norms[half] + centres[d * TILE_CENTRES + c]
    for first from 0 <= first < d by PREFETCH_COLUMNS:
        end = min(first + PREFETCH_COLUMNS, d)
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
    cdef Py_ssize_t lane, row
    cdef TwoNearest exact
    cdef int32_t label
    for lane in range(n):
        row = rows[lane]
        if found.second_lb[lane] > found.ub[lane]:
            label = members[<int32_t>found.index[lane]]
            s.upper[row], lower[row] = found.ub[lane], found.second_lb[lane]
        else:
            exact = nearest_member(X + row * s.d, s, members)
            label = exact.label
            s.upper[row] = upper_bound(exact.nearest, s.scale)
            lower[row] = lower_bound(exact.second, s.scale)
        if label != s.labels[row]:
            move(row, label, s)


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
