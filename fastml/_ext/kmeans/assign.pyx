"""The assignment step of k-means: each row's nearest centre, exactly, at the cost of a few."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint64_t, uintptr_t

from fastml._ext.kmeans.exact cimport (
    FARTHEST,
    NEAREST,
    ROUNDING,
    bound_above,
    bound_below,
    row_distance,
)
from fastml._ext.simd cimport (
    LANES32,
    VECTOR_BYTES,
    bits32,
    less32,
    load32,
    load_centred,
    lowest_bit,
    maximum32,
    minimum32,
    prefetch,
    select32,
    splat32,
    sqrt32,
    store32,
    tag32,
    tags32,
    transpose32,
    vec32,
)


cdef extern from *:
    enum:
        TILE_ROWS "(2 * LANES32)"

cdef enum:
    TILE_CENTRES = 4
    WORD = 64
    STRETCH = 16
    AHEAD = 8 * WORD


cdef struct Search:
    # From the Screen:
    Py_ssize_t d, groups, group_size
    const double* centres
    const int32_t* members
    const int32_t* group_of
    const float* tiles
    double scale
    int32_t place_mask
    float error, shrink, grow, slack
    # What is written:
    int32_t* labels
    float* upper
    float* lower
    Py_ssize_t lower_stride
    int32_t* moves
    uint8_t* moved
    Py_ssize_t count
    float* points


cdef struct Found:
    float place[TILE_ROWS]
    float above[TILE_ROWS]
    float below[TILE_ROWS]
    float beside[TILE_ROWS]


cdef struct Ranking:
    int32_t label
    double nearest, second


def loosen_bounds(
    const int32_t[::1] labels,
    const float[::1] drift,
    const float[::1] group_drift,
    float[::1] upper,
    float[:, ::1] lower,
    int32_t[::1] doubtful,
):
    cdef Py_ssize_t n = labels.shape[0], first, size, i, group, count = 0
    cdef uint64_t doubts, sure
    cdef vec32 above, below, lowest
    with nogil:
        for first from 0 <= first < n by WORD:
            size, sure = min(WORD, n - first), 0
            for i in range(first, first + size):
                upper[i] += drift[labels[i]]
            for i from first <= i < first + WORD by LANES32:
                prefetch(&labels[i + AHEAD])
                prefetch(&upper[i + AHEAD])
                above = load32(&upper[i]) * splat32(1 + ROUNDING)
                store32(&upper[i], above)
                lowest = splat32(INFINITY)
                for group in range(group_drift.shape[0]):
                    prefetch(&lower[group, i + AHEAD])
                    below = (load32(&lower[group, i]) - group_drift[group]) * splat32(1 - ROUNDING)
                    store32(&lower[group, i], below)
                    lowest = minimum32(lowest, below)
                sure |= <uint64_t>bits32(less32(above, lowest)) << (i - first)
            doubts = ~sure << (WORD - size) >> (WORD - size)
            while doubts:
                doubtful[count] = first + lowest_bit(doubts)
                count += 1
                doubts &= doubts - 1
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
    cdef float[::1] points = np.empty((X.shape[1] + LANES32 + 1) * TILE_ROWS, np.float32)
    cdef int32_t[:, ::1] lists = np.empty((2, rows.shape[0]), np.int32)
    cdef uint8_t[::1] moved = np.zeros(labels.shape[0], np.uint8)
    cdef Search s
    s.d, s.groups, s.group_size = X.shape[1], members.shape[0], members.shape[1]
    s.centres, s.members, s.group_of = &centres[0, 0], &members[0, 0], &group_of[0]
    s.tiles, s.scale, s.place_mask = &tiles[0, 0], screen.scale, screen.place_mask
    s.error, s.shrink, s.grow, s.slack = screen.error, screen.shrink, screen.grow, screen.slack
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
    Search* s,
    int32_t* own,
    int32_t* queue,
) noexcept nogil:
    cdef Py_ssize_t i, turn, group, first, length = n
    cdef const int32_t* waiting = rows
    cdef Found found
    if s.groups > 1:
        waiting = queue
        for i in range(n):
            own[i] = s.group_of[s.labels[rows[i]]]
    for turn in range(2 * s.groups if s.groups > 1 else 1):
        group = turn % s.groups
        if s.groups > 1:
            length = queue_up(rows, n, own, group, turn < s.groups, s, queue)
        for first from 0 <= first < length by TILE_ROWS:
            screen_tile(X, origin, waiting + first, length - first, s, group, &found)
            if turn < s.groups:
                settle(X, waiting + first, min(length - first, TILE_ROWS), s, group, &found)
            else:
                challenge(X, waiting + first, min(length - first, TILE_ROWS), s, group, &found)


cdef inline Py_ssize_t queue_up(
    const int32_t* rows,
    Py_ssize_t n,
    const int32_t* own,
    Py_ssize_t group,
    bint at_home,
    const Search* s,
    int32_t* queue,
) noexcept nogil:
    cdef Py_ssize_t i, length = 0
    cdef const float* lower = s.lower + group * s.lower_stride
    for i in range(n):
        queue[length] = rows[i]
        if at_home:
            length += own[i] == group
        else:
            length += 1 - ((lower[rows[i]] > s.upper[rows[i]]) | (own[i] == group))
    return length


cdef inline void screen_tile(
    const floating* X,
    const floating* origin,
    const int32_t* rows,
    Py_ssize_t n,
    const Search* s,
    Py_ssize_t group,
    Found* found,
) noexcept nogil:
    cdef Py_ssize_t tiles = s.group_size // TILE_CENTRES, share = (TILE_ROWS + tiles - 1) // tiles
    cdef Py_ssize_t half, tile, c, start, end, lane
    cdef const float* centres = s.tiles + group * s.group_size * (s.d + 1)
    cdef vec32 tagged, best, above, sound, zero = splat32(0)
    cdef vec32 norms[2]
    cdef vec32 lowest[2]
    cdef vec32 second[2]
    cdef vec32 scores[2 * TILE_CENTRES]
    for half in range(2):
        norms[half] = pack(X, origin, rows, n, half * LANES32, s) * splat32(1 - s.error)
        lowest[half] = second[half] = splat32(INFINITY)
    for tile in range(tiles):
        start = TILE_ROWS + tile * share
        end = min(start + share, n, 2 * TILE_ROWS)
        score(X, rows + start, end - start, s, norms, centres, scores)
        centres += TILE_CENTRES * (s.d + 1)
        for c in range(TILE_CENTRES):
            for half in range(2):
                tagged = tag32(scores[2 * c + half], s.place_mask, tile * TILE_CENTRES + c)
                second[half] = minimum32(maximum32(tagged, lowest[half]), second[half])
                lowest[half] = minimum32(tagged, lowest[half])
    for half in range(2):
        lane, best = half * LANES32, maximum32(lowest[half], zero)
        above = sqrt32(best * s.grow + norms[half] * s.slack + splat32(NEAREST * NEAREST))
        sound = less32(norms[half], splat32(FARTHEST * FARTHEST))
        store32(&found.place[lane], tags32(lowest[half], s.place_mask))
        store32(&found.above[lane], select32(sound, above, splat32(INFINITY)))
        store32(&found.below[lane], select32(sound, sqrt32(best * s.shrink), zero))
        store32(&found.beside[lane], sqrt32(maximum32(second[half], zero) * s.shrink))


cdef inline vec32 pack(
    const floating* X,
    const floating* origin,
    const int32_t* rows,
    Py_ssize_t n,
    Py_ssize_t lane,
    const Search* s,
) noexcept nogil:
    cdef Py_ssize_t d = s.d, j, r
    cdef Py_ssize_t transposed = min((d + LANES32 // 2 - 1) // LANES32 * LANES32, d)
    cdef float* points = s.points + lane
    cdef double scale = s.scale
    cdef const floating* sources[LANES32]
    cdef vec32 square[LANES32]
    cdef vec32 norms[4]
    norms[0] = norms[1] = norms[2] = norms[3] = splat32(0)
    for r in range(LANES32):
        sources[r] = X + rows[min(lane + r, n - 1)] * d
    for j from 0 <= j < transposed by LANES32:
        for r in range(LANES32):
            square[r] = load_centred(sources[r] + j, origin + j, scale, d - j)
        transpose32(square)
        for r in range(LANES32):
            store32(points + (j + r) * TILE_ROWS, square[r])
            norms[r % 4] += square[r] * square[r]
    for j in range(transposed, d):
        for r in range(LANES32):
            points[j * TILE_ROWS + r] = (sources[r][j] - origin[j]) * scale
    for j in range(transposed, d):
        norms[0] += load32(points + j * TILE_ROWS) * load32(points + j * TILE_ROWS)
    return (norms[0] + norms[1]) + (norms[2] + norms[3])


cdef inline void score(
    const floating* X,
    const int32_t* coming,
    Py_ssize_t n_coming,
    const Search* s,
    const vec32* norms,
    const float* centres,
    vec32* scores,
) noexcept nogil:
    cdef Py_ssize_t d = s.d, c, half, first, end, r, j
    cdef vec32 low, high
    for c in range(TILE_CENTRES):
        for half in range(2):
            scores[2 * c + half] = norms[half] + centres[d * TILE_CENTRES + c]
    for first from 0 <= first < d by STRETCH:
        end = min(first + STRETCH, d)
        for r in range(n_coming):
            prefetch(X + coming[r] * d + first)
            prefetch(X + coming[r] * d + (first + end) // 2)
            prefetch(X + coming[r] * d + end - 1)
        for j in range(first, end):
            low, high = load32(s.points + j * TILE_ROWS), load32(s.points + j * TILE_ROWS + LANES32)
            for c in range(TILE_CENTRES):
                scores[2 * c] += low * centres[j * TILE_CENTRES + c]
                scores[2 * c + 1] += high * centres[j * TILE_CENTRES + c]


cdef inline void settle(
    const floating* X,
    const int32_t* rows,
    Py_ssize_t n,
    Search* s,
    Py_ssize_t group,
    const Found* found,
) noexcept nogil:
    cdef const int32_t* members = s.members + group * s.group_size
    cdef float* lower = s.lower + group * s.lower_stride
    cdef Py_ssize_t lane, row
    cdef Ranking exact
    cdef int32_t label
    for lane in range(n):
        row = rows[lane]
        if found.beside[lane] > found.above[lane]:
            label = members[<int32_t>found.place[lane]]
            s.upper[row], lower[row] = found.above[lane], found.beside[lane]
        else:
            exact = nearest_member(X + row * s.d, s, members)
            label = exact.label
            s.upper[row] = bound_above(exact.nearest, s.scale)
            lower[row] = bound_below(exact.second, s.scale)
        if label != s.labels[row]:
            move(row, label, s)


cdef inline void challenge(
    const floating* X,
    const int32_t* rows,
    Py_ssize_t n,
    Search* s,
    Py_ssize_t group,
    const Found* found,
) noexcept nogil:
    cdef const int32_t* members = s.members + group * s.group_size
    cdef float* lower = s.lower + group * s.lower_stride
    cdef float* home
    cdef Py_ssize_t lane, row, label
    cdef Ranking rival
    cdef double held, beside
    for lane in range(n):
        row = rows[lane]
        lower[row] = found.below[lane]
        if lower[row] > s.upper[row]:
            continue
        if found.beside[lane] > found.above[lane]:
            rival.label, beside = members[<int32_t>found.place[lane]], found.beside[lane]
            rival.nearest = row_distance(X + row * s.d, s.centres + rival.label * s.d, s.d)
        else:
            rival = nearest_member(X + row * s.d, s, members)
            beside = bound_below(rival.second, s.scale)
        label = s.labels[row]
        held = row_distance(X + row * s.d, s.centres + label * s.d, s.d)
        s.upper[row] = bound_above(min(rival.nearest, held), s.scale)
        if rival.nearest < held or (rival.nearest == held and rival.label < label):
            home = s.lower + s.group_of[label] * s.lower_stride
            home[row] = min(home[row], bound_below(held, s.scale))
            lower[row] = beside
            move(row, rival.label, s)


cdef inline void move(Py_ssize_t row, int32_t label, Search* s) noexcept nogil:
    if not s.moved[row]:
        s.moves[2 * s.count], s.moves[2 * s.count + 1] = row, s.labels[row]
        s.count += 1
    s.labels[row], s.moved[row] = label, True


cdef Ranking nearest_member(
    const floating* x, const Search* s, const int32_t* members
) noexcept nogil:
    cdef Ranking ranking = Ranking(members[0], INFINITY, INFINITY)
    cdef Py_ssize_t place
    cdef double distance
    for place in range(s.group_size):
        if members[place] >= 0:
            distance = row_distance(x, s.centres + members[place] * s.d, s.d)
            ranking.second = min(ranking.second, max(ranking.nearest, distance))
            if distance < ranking.nearest:
                ranking.label, ranking.nearest = members[place], distance
    return ranking
