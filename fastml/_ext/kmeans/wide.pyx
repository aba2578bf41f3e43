"""The assignment step for wide rows: the twin of _kernels/kmeans/wide.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint64_t, uintptr_t

from fastml._ext.kmeans.bounds cimport (
    MASK_BITS, MAX_DISTANCE, MIN_DISTANCE, ROUNDING, Bounds, bounds_of, global_filter, list_bits,
    lower_bound, upper_bound,
)
from fastml._ext.kmeans.exact cimport address, row_distance
from fastml._ext.simd cimport (
    LANES32, bits32, less32, load32, load_centred, minimum32, not_inlined, prefetch, splat32,
    sqrt32, store32, total32, vec32,
)


cdef extern from "kmeans/totals.h" nogil:
    vec32 totals32(vec32* rows)
    enum:
        TILE_ROWS "(LANES32 / 4)"

cdef enum:
    TILE_CENTRES = 4
    LINE_VALUES = 16
    CHUNK_VALUES = 1 << 16
    ROWS_AHEAD = 2
    LOOK_AHEAD = 3


cdef struct Screen:
    Py_ssize_t d, width, group_size
    const double* centres
    const int32_t* members
    const int32_t* group_of
    const float* points
    const void* origin
    double scale
    float factor


cdef struct Chunk:
    Py_ssize_t size, start
    float* points
    double* nearest
    float* margins
    float* reach
    int32_t* old_labels
    int32_t* rows
    int32_t* queue
    float* found


def search(X, screen, drift, labels, upper, lower, moves):
    cdef Bounds b = bounds_of(drift, labels, upper, lower)
    cdef Screen s
    cdef Chunk chunk
    cdef Py_ssize_t size, count
    cdef bint is_float32 = X.itemsize == 4
    centres, members, group_of, points, origin, s.scale, s.factor = screen
    s.d, s.width, s.group_size = len(origin), points.shape[1], members.shape[1]
    s.centres, s.origin = <double*>address(centres), address(origin)
    s.members, s.group_of = <int32_t*>address(members), <int32_t*>address(group_of)
    s.points = <float*>address(points)
    chunk.size = size = (CHUNK_VALUES // s.width // MASK_BITS + 1) * MASK_BITS
    scratch = np.empty(LINE_VALUES + size * (s.width + 12 + s.group_size), np.float32)
    chunk.points = <float*>address(scratch)
    chunk.points += -(<uintptr_t>chunk.points // 4) % LINE_VALUES
    chunk.nearest = <double*>(chunk.points + size * s.width)
    chunk.margins = <float*>(chunk.nearest + size)
    chunk.reach, chunk.old_labels = chunk.margins + size, <int32_t*>(chunk.margins + 2 * size)
    chunk.rows, chunk.queue = chunk.old_labels + size, chunk.old_labels + 2 * size
    chunk.found = <float*>(chunk.queue + 2 * size)
    cdef const void* x = address(X)
    cdef int32_t* moved = <int32_t*>address(moves)
    with nogil:
        if is_float32:
            count = search_chunks(<float*>x, &s, &chunk, &b, moved)
        else:
            count = search_chunks(<double*>x, &s, &chunk, &b, moved)
    return count


cdef Py_ssize_t search_chunks(
    const floating* X, const Screen* s, Chunk* chunk, const Bounds* b, int32_t* moves
) noexcept nogil:
    cdef Py_ssize_t start, stop, n, group, length, index, row, count = 0
    cdef float steps, drift
    cdef const float* lower
    for start from 0 <= start < b.n by chunk.size:
        chunk.start, stop = start, min(start + chunk.size, b.n)
        n = global_filter(start, stop, b[0], chunk.rows)
        steps = LOOK_AHEAD * (1 - <float>n / (stop - start))
        read_rows(X, n, steps, s, chunk, b)
        for group in range(b.groups if n else 0):
            lower = b.lower + group * b.stride + start
            drift = steps * b.drift[group] if steps > 0 else 0
            length = group_filter(stop - start, lower, drift, chunk)
            screen_group(length, s, group, chunk)
            search_group(X, length, s, group, chunk, b)
        for index in range(n):
            row = chunk.rows[index]
            moves[2 * count], moves[2 * count + 1] = row, chunk.old_labels[row - start]
            count += b.labels[row] != chunk.old_labels[row - start]
    return count


cdef not_inlined read_rows(
    const floating* X, Py_ssize_t n, float steps, const Screen* s, const Chunk* chunk,
    const Bounds* b,
) noexcept nogil:
    cdef Py_ssize_t d = s.d, width = s.width, index, row, i, j
    cdef const floating* origin = <const floating*>s.origin
    cdef const floating* x
    cdef const floating* upcoming
    cdef const float* centre
    cdef float* point
    cdef double scale = s.scale
    cdef vec32 z, diff, squares, distance
    for i in range(chunk.size):
        chunk.reach[i] = -INFINITY
    for index in range(n):
        row = chunk.rows[index]
        x, upcoming = X + row * d, X + chunk.rows[min(index + ROWS_AHEAD, n - 1)] * d
        i, centre = row - chunk.start, s.points + b.labels[row] * width
        point = chunk.points + i * width
        squares = distance = splat32(0)
        for j from 0 <= j < width by LANES32:
            prefetch(upcoming + j)
            if floating is double:
                prefetch(upcoming + j + LANES32 // 2)
            z = load_centred(x + j, origin + j, scale, d - j)
            store32(point + j, z)
            diff = z - load32(centre + j)
            squares += z * z
            distance += diff * diff
        chunk.margins[i] = sqrt(total32(squares)) * ROUNDING
        b.upper[row] = sqrt(total32(distance)) / s.factor + chunk.margins[i] + MIN_DISTANCE
        chunk.nearest[i], chunk.old_labels[i], chunk.reach[i] = -1, b.labels[row], b.upper[row]
        if steps > 0:
            chunk.reach[i] += steps * b.drift[b.groups + b.labels[row]]


cdef inline Py_ssize_t group_filter(
    Py_ssize_t n, const float* lower, float drift, const Chunk* chunk
) noexcept nogil:
    cdef Py_ssize_t first, i, length = 0
    cdef uint64_t pruned
    cdef vec32 lb
    for first from 0 <= first < n by MASK_BITS:
        pruned = 0
        for i from first <= i < first + MASK_BITS by LANES32:
            lb = load32(lower + i) - drift
            pruned |= <uint64_t>bits32(less32(load32(chunk.reach + i), lb)) << (i - first)
        length = list_bits(~pruned, n - first, first, chunk.queue, length)
    for i in range(TILE_ROWS if length else 0):
        chunk.queue[length + i] = chunk.queue[length - 1]
    return length


cdef not_inlined screen_group(
    Py_ssize_t length, const Screen* s, Py_ssize_t group, const Chunk* chunk
) noexcept nogil:
    cdef Py_ssize_t width = s.width, member, first, j, r, c
    cdef const int32_t* members = s.members + group * s.group_size
    cdef const int32_t* queue = chunk.queue
    cdef const float* points = chunk.points
    cdef const float* centres[TILE_CENTRES]
    cdef float* found
    cdef vec32[LANES32] sums
    cdef vec32 point, diff
    for member from 0 <= member < s.group_size by TILE_CENTRES:
        found = chunk.found + member * chunk.size
        for c in range(TILE_CENTRES):
            centres[c] = s.points + max(members[member + c], members[0]) * width
        for first from 0 <= first < length by TILE_ROWS:
            for r in range(LANES32):
                sums[r] = splat32(0)
            for j from 0 <= j < width by LANES32:
                for r in range(TILE_ROWS):
                    point = load32(points + queue[first + r] * width + j)
                    for c in range(TILE_CENTRES):
                        diff = point - load32(centres[c] + j)
                        sums[r * TILE_CENTRES + c] += diff * diff
            store32(found + first * TILE_CENTRES, totals32(sums))


cdef not_inlined search_group(
    const floating* X, Py_ssize_t length, const Screen* s, Py_ssize_t group, const Chunk* chunk,
    const Bounds* b,
) noexcept nogil:
    cdef float* lower = b.lower + group * b.stride + chunk.start
    cdef float* found
    cdef float* lowest = chunk.found + s.group_size * chunk.size
    cdef const float* own
    cdef vec32 lb, least
    cdef Py_ssize_t lane, index, member, i
    for lane from 0 <= lane < length * TILE_CENTRES by LANES32:
        least = splat32(INFINITY)
        for member from 0 <= member < s.group_size by TILE_CENTRES:
            found = chunk.found + member * chunk.size + lane
            lb = minimum32(sqrt32(load32(found)), splat32(MAX_DISTANCE)) * s.factor
            store32(found, lb)
            least = minimum32(lb, least)
        store32(lowest + lane, least)
    for index in range(length):
        i, own = chunk.queue[index], lowest + index * TILE_CENTRES
        lower[i] = min(min(own[0], own[1]), min(own[2], own[3])) - chunk.margins[i]
        if not lower[i] > b.upper[chunk.start + i]:
            decide(X, i, s, group, chunk.found + index * TILE_CENTRES, chunk, b)


cdef not_inlined decide(
    const floating* X, Py_ssize_t i, const Screen* s, Py_ssize_t group, const float* found,
    const Chunk* chunk, const Bounds* b,
) noexcept nogil:
    cdef Py_ssize_t row = chunk.start + i, member, lane
    cdef int32_t other, label = b.labels[row], first_label = label
    cdef float lb, lowest = MAX_DISTANCE
    cdef float* its_lower
    cdef double distance, nearest
    for member in range(s.group_size):
        other, lane = s.members[group * s.group_size + member], member % TILE_CENTRES
        if other < 0 or other == first_label:
            continue
        lb = found[(member - lane) * chunk.size + lane] - chunk.margins[i]
        if lb > b.upper[row]:
            lowest = min(lowest, lb)
            continue
        if chunk.nearest[i] < 0:
            chunk.nearest[i] = row_distance(X + row * s.d, s.centres + label * s.d, s.d)
        distance = row_distance(X + row * s.d, s.centres + other * s.d, s.d)
        nearest = chunk.nearest[i]
        if distance < nearest or (distance == nearest and other < label):
            label, other, chunk.nearest[i], distance = other, label, distance, nearest
            b.upper[row] = upper_bound(chunk.nearest[i], s.scale)
        lb, its_lower = lower_bound(distance, s.scale), b.lower + s.group_of[other] * b.stride
        if s.group_of[other] == group:
            lowest = min(lowest, lb)
        else:
            its_lower[row] = min(its_lower[row], lb)
    b.labels[row], b.lower[group * b.stride + row] = label, lowest
