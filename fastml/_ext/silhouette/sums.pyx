"""Sum each row's distances to the members of each cluster."""

from libc.math cimport asin
from libc.stdint cimport int64_t

from fastml._ext.linalg.microkernel cimport clear_tile, multiply_add, store_tile
from fastml._ext.linalg.tables cimport Dense, block, transposed
from fastml._ext.neighbors.layout cimport CHEBYSHEV, EUCLIDEAN, MANHATTAN, address
from fastml._ext.simd cimport (
    LANES32, LANES64, absolute64, inlined, load64, load64_first, maximum64, not_inlined, splat64,
    sqrt64, store64, total64, vec32, vec64,
)


cdef extern from *:
    """
    #define TILE_ROWS (VECTOR_BYTES == 64 ? 8 : 4)
    """
    enum:
        TILE_ROWS

cdef enum:
    PANEL = 16
    PANEL32 = 32
    NARROW = 32
    NARROW_ROWS = 4
    CACHED_VALUES = 65536
    MAX_WIDTH = 256
    MAX_TILE_ROWS = 8
    STRIP_VECTORS = 1088  # for TILE_ROWS lines, at any width of a vector
    LINE = MAX_WIDTH + PANEL

cdef struct IntegerRows:
    const float* panels
    const double* squares
    Py_ssize_t sum_columns

cdef struct SortedRows:
    const double* panels
    IntegerRows integers
    const double* weights
    const int64_t* clusters
    const int64_t* run_ends
    int norm
    bint are_chords
    Py_ssize_t n, d, n_labellings


def add_pairs(
    table, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t first, Py_ssize_t stop, bint mirror,
    Py_ssize_t offset, double[:, ::1] sums,
):
    cdef SortedRows rows = as_sorted_rows(table)
    cdef Py_ssize_t step = min((CACHED_VALUES // (rows.d * PANEL32) + 1) * PANEL32, MAX_WIDTH)
    cdef Py_ssize_t left, width, column, top, row, labelling, cluster
    cdef vec64[STRIP_VECTORS] aligned_strip
    cdef vec64[MAX_WIDTH] aligned_pending
    cdef double* strip = <double*>aligned_strip
    cdef double* pending = <double*>aligned_pending
    with nogil:
        clear(strip, TILE_ROWS * LINE)
        clear(pending, MAX_WIDTH)
        for left from first <= left < stop by step:
            width, column = min(step, stop - left), left - offset
            for top from begin <= top < end by TILE_ROWS:
                if rows.integers.sum_columns:
                    measure_integers(&rows.integers, rows.d, top, left, width, strip)
                else:
                    measure_strip(&rows, top, left, width, strip)
                for row in range(top, top + TILE_ROWS):
                    add_scaled(strip + (row - top) * LINE, rows.weights[row], width, pending)
                    if row + 1 == min(rows.run_ends[row], end):
                        for labelling in range(rows.n_labellings):
                            cluster = rows.clusters[labelling * rows.n + row]
                            add_scaled(pending, 1, width, &sums[cluster, column])
                        clear(pending, width)
                if mirror:
                    add_across(&rows, top, left, width, strip, &sums[0, 0], sums.shape[1])


def add_distances(
    const double[:, ::1] distances, const double[::1] weights, const int64_t[:, ::1] clusters,
    double[:, ::1] sums,
):
    cdef Py_ssize_t labelling, row, query
    cdef double* line
    with nogil:
        for labelling in range(clusters.shape[0]):
            for row in range(weights.shape[0]):
                line = &sums[clusters[labelling, row], 0]
                for query in range(distances.shape[0]):
                    line[query] += weights[row] * distances[query, row]


cdef SortedRows as_sorted_rows(table) except *:
    panels, squares, sum_columns = table.integers
    return SortedRows(
        <double*>address(table.panels),
        IntegerRows(<float*>address(panels), <double*>address(squares), sum_columns),
        <double*>address(table.weights),
        <int64_t*>address(table.clusters),
        <int64_t*>address(table.run_ends),
        table.norm,
        table.are_chords,
        len(table.weights),
        table.panels.shape[1],
        len(table.clusters),
    )


cdef not_inlined measure_strip(
    const SortedRows* table, Py_ssize_t top, Py_ssize_t left, Py_ssize_t width, double* strip
) noexcept nogil:
    cdef Py_ssize_t r, j
    if table.norm == EUCLIDEAN and table.d < NARROW:
        for r from 0 <= r < TILE_ROWS by NARROW_ROWS:
            measure_in(EUCLIDEAN, NARROW_ROWS, table, top + r, left, width, strip + r * LINE)
    elif table.norm == EUCLIDEAN:
        measure_in(EUCLIDEAN, TILE_ROWS, table, top, left, width, strip)
    elif table.norm == MANHATTAN:
        measure_in(MANHATTAN, TILE_ROWS, table, top, left, width, strip)
    else:
        measure_in(CHEBYSHEV, TILE_ROWS, table, top, left, width, strip)
    if table.are_chords:
        for r in range(TILE_ROWS):
            for j in range(r * LINE, r * LINE + width):
                strip[j] = 2 * asin(min(strip[j] / 2, 1.0))


cdef inline inlined measure_in(
    int norm, int rows, const SortedRows* table, Py_ssize_t top, Py_ssize_t left, Py_ssize_t width,
    double* strip,
) noexcept nogil:
    cdef Py_ssize_t d = table.d, at, j
    cdef int k
    cdef const double* ours = table.panels + top // PANEL * d * PANEL + top % PANEL
    cdef const double* theirs
    cdef vec64[2 * MAX_TILE_ROWS] tile
    cdef vec64 gap
    for at from 0 <= at < width by 2 * LANES64:
        theirs = table.panels + (left + at) // PANEL * d * PANEL + at % PANEL
        for k in range(2 * rows):
            tile[k] = splat64(0)
        for j in range(d):
            for k in range(2 * rows):
                gap = load64(theirs + j * PANEL + k % 2 * LANES64)
                gap = gap - splat64(ours[j * PANEL + k // 2])
                if norm == EUCLIDEAN:
                    tile[k] += gap * gap
                elif norm == MANHATTAN:
                    tile[k] += absolute64(gap)
                else:
                    tile[k] = maximum64(tile[k], absolute64(gap))
        for k in range(2 * rows):
            store64(
                strip + k // 2 * LINE + at + k % 2 * LANES64,
                sqrt64(tile[k]) if norm == EUCLIDEAN else tile[k],
            )


cdef not_inlined measure_integers(
    const IntegerRows* rows, Py_ssize_t d, Py_ssize_t top, Py_ssize_t left, Py_ssize_t width,
    double* strip,
) noexcept nogil:
    cdef Py_ssize_t span = 2 * LANES32, at, start, depth, r, j
    cdef const float* ours = rows.panels + top // PANEL32 * d * PANEL32 + top % PANEL32
    cdef const float* theirs
    cdef float[MAX_TILE_ROWS * PANEL32] products
    cdef vec32 tile[2 * MAX_TILE_ROWS]
    cdef vec64 squares
    cdef Dense A, B
    for at from 0 <= at < width by span:
        theirs = rows.panels + (left + at) // PANEL32 * d * PANEL32 + at % PANEL32
        for start from 0 <= start < d by rows.sum_columns:
            depth = min(rows.sum_columns, d - start)
            A = transposed(block(ours + start * PANEL32, depth, TILE_ROWS, PANEL32))
            B = block(theirs + start * PANEL32, depth, span, PANEL32)
            clear_tile(&tile[0], TILE_ROWS, 2)
            multiply_add(&tile[0], TILE_ROWS, 2, A, B, NULL)
            store_tile(&tile[0], TILE_ROWS, 2, block(&products[0], TILE_ROWS, span, PANEL32))
            for r in range(TILE_ROWS):
                for j from 0 <= j < span by LANES64:
                    if start:
                        squares = load64(strip + r * LINE + at + j)
                    else:
                        squares = load64(rows.squares + left + at + j)
                        squares += splat64(rows.squares[top + r])
                    squares -= load64(&products[r * PANEL32 + j]) * splat64(2)
                    store64(
                        strip + r * LINE + at + j,
                        sqrt64(squares) if start + depth == d else squares,
                    )


cdef inline void clear(double* values, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < width by LANES64:
        store64(values + j, splat64(0))


cdef inline void add_scaled(
    const double* values, double factor, Py_ssize_t width, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < width by LANES64:
        store64(out + j, load64(out + j) + load64(values + j) * splat64(factor))


cdef inline void add_across(
    const SortedRows* table, Py_ssize_t top, Py_ssize_t left, Py_ssize_t width,
    const double* strip, double* sums, Py_ssize_t step,
) noexcept nogil:
    cdef Py_ssize_t start = left, end, j, r, labelling
    cdef vec64[MAX_TILE_ROWS] totals
    cdef vec64 weights
    cdef double sum_
    while start < left + width:
        end = min(table.run_ends[start], left + width)
        for r in range(TILE_ROWS):
            totals[r] = splat64(0)
        for j from start <= j < end by LANES64:
            weights = load64_first(table.weights + j, end - j)
            for r in range(TILE_ROWS):
                totals[r] += load64(strip + r * LINE + j - left) * weights
        for r in range(TILE_ROWS):
            sum_ = total64(totals[r])
            for labelling in range(table.n_labellings):
                sums[table.clusters[labelling * table.n + start] * step + top + r] += sum_
        start = end
