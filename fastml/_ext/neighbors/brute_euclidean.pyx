"""Screen Euclidean distances by float32 matrix multiplication."""

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t, uint32_t

from fastml._ext.linalg.microkernel cimport MAX_TILE, clear_tile, multiply_add
from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport block
from fastml._ext.neighbors.distance cimport coordinates, distance, is_beyond, is_within
from fastml._ext.neighbors.layout cimport (
    LEAF, STRIP, SUMMED_COLUMNS, Norm, Points, as_norm, as_points, coordinate,
)
from fastml._ext.simd cimport (
    LANES32, LANES64, bits32, count_bits, less32, less_equal32, load32, load64,
    lowest_bit, minimum32, splat32, splat64, store32, store64, total64, vec32, vec64,
)


cdef extern from *:
    """
    #define TILE_ROWS (VECTOR_BYTES == 64 ? 12 : 6)
    #define MAX_SQ_NORM 0x1p100
    #define ROUNDING 0x1p-51
    #define TINY 0x1p-1020
    """
    enum:
        TILE_ROWS
    const double MAX_SQ_NORM, ROUNDING, TINY


def convert_rows(points, Py_ssize_t first, const double[::1] origin, double scale, out):
    cdef Points table = as_points(points)
    cdef float[:, ::1] offsets = out.offsets
    cdef float[::1] sq_norms = out.sq_norms
    cdef Py_ssize_t d = table.d, whole = d - d % LANES64 if table.column_step == 1 else 0, i, j
    cdef vec64 squares, some
    cdef double sq_norm, offset
    with nogil:
        for i in range(offsets.shape[0]):
            squares = splat64(0)
            for j from 0 <= j < whole by LANES64:
                some = coordinates(&table, first + i, j, False) - load64(&origin[j])
                some = some * splat64(scale)
                store64(&offsets[i, j], some)
                squares = squares + some * some
            sq_norm = total64(squares)
            for j in range(whole, d):
                offset = (coordinate(&table, first + i, j) - origin[j]) * scale
                offsets[i, j] = offset
                sq_norm += offset * offset
            sq_norms[i] = sq_norm if sq_norm < MAX_SQ_NORM else NAN


def fill_panels(const float[:, ::1] offsets, float[:, :, ::1] panels):
    cdef Py_ssize_t n = offsets.shape[0], d = panels.shape[1], panel, first
    with nogil:
        for panel in range(panels.shape[0]):
            first = min(panel * LEAF, n - 1)
            transpose_rows(
                block(&offsets[first, 0], n - first, d, offsets.shape[1]), &panels[panel, 0, 0],
                LEAF, LEAF, <const int64_t*>NULL, NULL, 1, 0,
            )


def score_panels(
    const float[:, :, ::1] panels, table, Py_ssize_t first, Py_ssize_t begin, Py_ssize_t end,
    float[:, :, ::1] scores, float[:, :, ::1] minima,
):
    cdef const float[:, ::1] offsets = table.offsets
    cdef const float[::1] sq_norms = table.sq_norms
    cdef Py_ssize_t buckets = minima.shape[1] - STRIP, top, bucket, panel, lane
    with nogil:
        for top from begin <= top < end by TILE_ROWS:
            bucket = top % buckets
            for panel in range(panels.shape[0]):
                for lane from 0 <= lane < LEAF by 2 * LANES32:
                    score_tile(
                        &panels[panel, 0, lane], panels.shape[1], &offsets[top, 0],
                        offsets.shape[1], &sq_norms[top], &scores[panel, top - first, lane],
                        &minima[panel, bucket, lane],
                    )


def list_near(
    queries, Py_ssize_t first_query, points, const int64_t[::1] rows,
    const float[:, :, ::1] scores, const float[:, ::1] limits, Py_ssize_t begin,
    Py_ssize_t budget, int64_t[::1] counts, lists,
):
    cdef Points ours = as_points(queries), theirs = as_points(points)
    cdef double[:, ::1] distances = lists.distances
    cdef int64_t[:, ::1] listed = lists.rows
    cdef Py_ssize_t position = begin, panel, query, slot
    cdef int64_t lanes
    with nogil:
        while position < rows.shape[0] and budget > 0:
            for panel in range(scores.shape[0]):
                lanes = near_lanes(&scores[panel, position, 0], &limits[panel, 0])
                lanes &= first_lanes(counts.shape[0] - panel * LEAF)
                while lanes:
                    query = panel * LEAF + lowest_bit(lanes)
                    lanes &= lanes - 1
                    slot = counts[query]
                    distances[query, slot] = distance(
                        &ours, first_query + query, &theirs, rows[position], 2
                    )
                    listed[query, slot], counts[query] = rows[position], slot + 1
                    budget = budget - 1 if slot + 1 < listed.shape[1] else 0
            position += 1
    return position


def mark_within(
    queries, Py_ssize_t first_query, Py_ssize_t stop_query, points, Py_ssize_t first_row, norm,
    const float[:, :, ::1] scores, const float[::1] slacks, const float[:, :, ::1] limits,
    Py_ssize_t begin, Py_ssize_t end, uint32_t[:, ::1] lanes,
):
    cdef Points ours = as_points(queries), theirs = as_points(points)
    cdef Norm ball = as_norm(norm)
    cdef Py_ssize_t n_uncertain = 0, position, panel, first, lane
    cdef int64_t sure, far, uncertain
    cdef vec32 score, slack
    with nogil:
        for position in range(begin, end):
            for panel in range(scores.shape[0]):
                first, slack, sure, far = (
                    first_query + panel * LEAF, splat32(slacks[position]), 0, 0
                )
                for lane from 0 <= lane < LEAF by LANES32:
                    score = load32(&scores[panel, position, lane])
                    sure |= bits32(
                        less_equal32(score + slack, load32(&limits[0, panel, lane]))
                    ) << lane
                    far |= bits32(less32(load32(&limits[1, panel, lane]), score - slack)) << lane
                uncertain = ~(sure | far) & first_lanes(stop_query - first)
                n_uncertain += count_bits(uncertain)
                while uncertain:
                    lane = lowest_bit(uncertain)
                    uncertain &= uncertain - 1
                    if is_inside(&ours, first + lane, &theirs, first_row + position, &ball):
                        sure |= <int64_t>1 << lane
                lanes[position, panel] = sure
    return n_uncertain


cdef inline void score_tile(
    const float* panel, Py_ssize_t d, const float* offsets, Py_ssize_t step, const float* sq_norms,
    float* scores, float* minima,
) noexcept nogil:
    cdef vec32[MAX_TILE] tile
    cdef vec32 score
    cdef Py_ssize_t start, depth, k, v, at
    for start from 0 <= start < d by SUMMED_COLUMNS:
        depth = min(d - start, SUMMED_COLUMNS)
        clear_tile(tile, TILE_ROWS, 2)
        multiply_add(
            tile, TILE_ROWS, 2, block(offsets + start, TILE_ROWS, depth, step),
            block(panel + start * LEAF, depth, 2 * LANES32, LEAF), NULL,
        )
        for v in range(2):
            for k in range(TILE_ROWS):
                at = k * LEAF + v * LANES32
                score = load32(scores + at) if start else splat32(sq_norms[k])
                store32(scores + at, score - (tile[2 * k + v] + tile[2 * k + v]))
    for k in range(2 * TILE_ROWS):
        at = k // 2 * LEAF + k % 2 * LANES32
        store32(minima + at, minimum32(load32(scores + at), load32(minima + at)))


cdef inline bint is_inside(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b, const Norm* norm
) noexcept nogil:
    cdef double radius = norm.radius * norm.unit, found
    if is_beyond(queries, a, points, b, radius):
        return False
    found = distance(queries, a, points, b, 2)
    if found == 0 or (points.d + 8) * ROUNDING * radius + TINY < fabs(found - radius) < INFINITY:
        return found <= radius
    return is_within(queries, a, points, b, norm)


cdef inline int64_t first_lanes(Py_ssize_t count) noexcept nogil:
    return (<int64_t>1 << min(count, <Py_ssize_t>LEAF)) - 1


cdef inline int64_t near_lanes(const float* scores, const float* limits) noexcept nogil:
    cdef int64_t far = 0
    cdef Py_ssize_t lane
    for lane from 0 <= lane < LEAF by LANES32:
        far |= bits32(less32(load32(limits + lane), load32(scores + lane))) << lane
    return ~far
