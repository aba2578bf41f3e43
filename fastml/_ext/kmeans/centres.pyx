"""Passes over the centres of k-means: the twin of _kernels/kmeans/centres.py."""

from cython cimport floating
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t

from fastml._ext.kmeans.bounds cimport ROUNDING, lower_bound
from fastml._ext.kmeans.exact cimport row_distance
from fastml._ext.linalg.packing cimport copy_rows, transpose_rows
from fastml._ext.linalg.tables cimport block
from fastml._ext.simd cimport (
    LANES64,
    absolute64,
    greatest64,
    least64,
    less64,
    load64,
    load64_first,
    maximum64,
    minimum64,
    select64,
    splat64,
    store64,
    store64_first,
    total64,
    vec64,
)


cdef extern from *:
    const double FAR_SQUARE "2e31"
    const double PADDING_DISTANCE "1e37"
    const double MAX_ERROR_GROWTH "0x1p7"

cdef enum:
    COUNT = 0
    WEIGHT = 1
    PEAK_WEIGHT = 2
    MAGNITUDE = 3
    NEIGHBOUR_RATIO = 4
    TILE_CENTRES = 4
    MAX_LANES = 8


def pack_panels(const double[:, ::1] centres, double[:, :, ::1] panels):
    cdef Py_ssize_t k = centres.shape[0], d = centres.shape[1], panel, first
    with nogil:
        for panel in range(panels.shape[0]):
            first = min(panel * LANES64, k - 1)
            transpose_rows(
                block(&centres[first, 0], k - first, d, d), &panels[panel, 0, 0], LANES64, LANES64,
                <const int64_t*>NULL, NULL, 1, 0,
            )


def pack_tiles(
    const double[:, ::1] centres,
    const int32_t[::1] members,
    const double[::1] origin,
    double scale,
    double norm_factor,
    float[:, ::1] tiles,
):
    cdef Py_ssize_t d = centres.shape[1], index, c, j
    cdef float* lane
    cdef vec64 point, squares
    with nogil:
        for index in range(members.shape[0]):
            c, lane = members[index], &tiles[index // TILE_CENTRES, index % TILE_CENTRES]
            if c < 0:
                lane[d * TILE_CENTRES] = PADDING_DISTANCE
                continue
            squares = splat64(0)
            for j from 0 <= j < d by LANES64:
                point = load64_first(&centres[c, j], d - j) - load64_first(&origin[j], d - j)
                point *= scale
                squares += point * point
            if total64(squares) > FAR_SQUARE:
                lane[d * TILE_CENTRES] = FAR_SQUARE / 9
                continue
            for j in range(d):
                lane[j * TILE_CENTRES] = -2 * ((centres[c, j] - origin[j]) * scale)
            lane[d * TILE_CENTRES] = norm_factor * total64(squares)


def pack_points(
    const double[:, ::1] centres,
    const double[::1] origin,
    const double[::1] scales,
    float[:, ::1] points,
):
    with nogil:
        copy_rows(
            block(&centres[0, 0], centres.shape[0], centres.shape[1], centres.shape[1]),
            &points[0, 0], points.shape[1], NULL, &origin[0], NULL, &scales[0], 0,
        )


def measure_drift(
    const double[:, ::1] centres,
    const double[:, ::1] before,
    const int32_t[::1] group_of,
    double scale,
    float[::1] drift,
):
    cdef Py_ssize_t groups = drift.shape[0] - centres.shape[0], c
    cdef double squared, shift = 0
    with nogil:
        for c in range(centres.shape[0]):
            squared = row_distance(&centres[c, 0], &before[c, 0], centres.shape[1])
            drift[groups + c] = sqrt(squared) * scale * (1 + ROUNDING)
            drift[group_of[c]] = max(drift[group_of[c]], drift[groups + c])
            shift += squared
    return shift


def measure_neighbours(double[:, ::1] squares, double scale, float[:, ::1] drift):
    cdef Py_ssize_t k = squares.shape[0], c, j
    cdef vec64 nearest, beyond, limit, largest, square, step
    with nogil:
        for c in range(k):
            squares[c, c] = INFINITY
            for j in range(k, squares.shape[1]):
                squares[c, j] = INFINITY
            nearest = beyond = splat64(INFINITY)
            for j from 0 <= j < k by LANES64:
                nearest = minimum64(load64(&squares[c, j]), nearest)
            limit, largest = splat64(NEIGHBOUR_RATIO * least64(nearest)), splat64(0)
            for j from 0 <= j < k by LANES64:
                square, step = load64(&squares[c, j]), load64_first(&drift[0, 1 + j], k - j)
                largest = maximum64(select64(less64(square, limit), step, splat64(0)), largest)
                square = select64(less64(square, limit), splat64(INFINITY), square)
                beyond = minimum64(square, beyond)
            drift[1, 1 + c] = greatest64(largest)
            drift[2, 1 + c] = lower_bound(least64(beyond), scale)


def split_columns(
    const floating[:, ::1] centres,
    const int64_t[::1] columns,
    double[:, ::1] kept,
    double[::1] dropped,
):
    cdef Py_ssize_t d = centres.shape[1], c, i, j, start, stop
    cdef vec64 values, squares
    with nogil:
        for c in range(centres.shape[0]):
            start, squares = 0, splat64(0)
            for i in range(columns.shape[0] + 1):
                stop = columns[i] if i < columns.shape[0] else d
                for j from start <= j < stop by LANES64:
                    values = load64_first(&centres[c, j], stop - j)
                    squares += values * values
                if stop < d:
                    kept[c, i] = centres[c, stop]
                start = stop + 1
            dropped[c] = total64(squares)


def add_changes(
    const double[:, ::1] changes,
    const double[:, ::1] centres,
    double[:, ::1] offsets,
    double[:, ::1] totals,
):
    cdef Py_ssize_t d = offsets.shape[1], last = changes.shape[1] - 1, c, j
    cdef vec64 change, rest, max_change
    with nogil:
        for c in range(offsets.shape[0]):
            totals[COUNT, c] += changes[c, last]
            if totals[COUNT, c] <= 0:
                offsets[c, :] = 0
                totals[WEIGHT, c] = totals[PEAK_WEIGHT, c] = totals[MAGNITUDE, c] = 0
                continue
            max_change = splat64(0)
            for j from 0 <= j < d by LANES64:
                change = load64_first(&changes[c, j], d - j)
                if centres.shape[0]:
                    rest = splat64(changes[c, 2 * d]) - load64_first(&changes[c, d + j], d - j)
                    change -= load64_first(&centres[c, j], d - j) * rest
                store64_first(&offsets[c, j], load64_first(&offsets[c, j], d - j) + change, d - j)
                max_change = maximum64(absolute64(change), max_change)
            totals[WEIGHT, c] += changes[c, last - 1]
            totals[PEAK_WEIGHT, c] = max(totals[PEAK_WEIGHT, c], totals[WEIGHT, c])
            totals[MAGNITUDE, c] += greatest64(max_change)


def move_centres(
    const double[:, ::1] centres,
    const double[:, ::1] targets,
    bint to_float32,
    double[:, ::1] offsets,
    double[:, ::1] totals,
    double[:, ::1] moved,
):
    cdef Py_ssize_t d = centres.shape[1], c, j
    cdef double weight, divisor, limit
    cdef bint is_accurate = True
    cdef float[MAX_LANES] rounded
    cdef vec64 old, new, offset, max_step, max_value
    with nogil:
        for c in range(centres.shape[0]):
            weight = totals[WEIGHT, c]
            divisor = weight if weight > 0 else 1.0
            max_step = max_value = splat64(0)
            for j from 0 <= j < d by LANES64:
                old = load64_first(&centres[c, j], d - j)
                offset = load64_first(&offsets[c, j], d - j)
                if targets.shape[0]:
                    new = load64_first(&targets[c, j], d - j)
                else:
                    new = old + offset / splat64(divisor)
                if to_float32:
                    store64(&rounded[0], new)
                    new = load64(&rounded[0])
                store64_first(&moved[c, j], new, d - j)
                store64_first(&offsets[c, j], offset - (new - old) * weight, d - j)
                max_step = maximum64(absolute64(new - old), max_step)
                max_value = maximum64(absolute64(new), max_value)
            totals[MAGNITUDE, c] += totals[PEAK_WEIGHT, c] * greatest64(max_step)
            limit = MAX_ERROR_GROWTH * weight
            if totals[MAGNITUDE, c] > limit * greatest64(max_value):
                is_accurate = False
            if totals[PEAK_WEIGHT, c] > limit:
                is_accurate = False
    return is_accurate
