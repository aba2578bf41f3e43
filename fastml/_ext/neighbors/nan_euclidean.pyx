"""Distances between rows with gaps: the twin of _kernels/neighbors/nan_euclidean.py."""

from libc.stdint cimport int64_t

from fastml._ext.neighbors.heaps cimport Heaps, as_heaps, push
from fastml._ext.neighbors.layout cimport LEAF
from fastml._ext.simd cimport (
    LANES64, bits64, equal64, inlined, lane64, less64, load64, lowest_bit, maximum64, not_inlined,
    select64, splat64, sqrt64, store64, vec64,
)

cdef enum:
    VECTORS = 4
    BLOCK_VALUES = 4096

cdef double SLACK = 1 + 2.0**-40

cdef struct Table:
    const double* panels
    const double* counts
    double unit
    Py_ssize_t n, d, block


def measure_panels(
    const double[:, :, ::1] panels, const double[:, ::1] counts, double unit,
    const double[:, ::1] values, const int64_t[:, ::1] columns, const int64_t[::1] n_observed,
    double[:, ::1] distances,
):
    cdef Table table = as_table(panels, counts, unit)
    cdef vec64[VECTORS] sums, shared
    cdef vec64 found
    cdef Py_ssize_t top, stop, i, row, v
    with nogil:
        for top from 0 <= top < table.n by table.block:
            stop = min(top + table.block, table.n)
            for i in range(values.shape[0]):
                for row from top <= row < stop by VECTORS * LANES64:
                    sum_shared(
                        table, row, &values[i, 0], &columns[i, 0], n_observed[i], sums, shared
                    )
                    for v in range(VECTORS):
                        found = distances_of(table, sums[v], shared[v])
                        store64(&distances[i, row + v * LANES64], found)


def push_panels(
    const double[:, :, ::1] panels, const double[:, ::1] counts, double unit,
    const double[:, ::1] values, const int64_t[:, ::1] columns, const int64_t[::1] n_observed,
    Py_ssize_t first, const int64_t[::1] starts, const int64_t[::1] needed, heaps,
):
    cdef Table table = as_table(panels, counts, unit)
    cdef Heaps kept = as_heaps(heaps), own = kept
    cdef Py_ssize_t top, i
    with nogil:
        for top from 0 <= top < table.n by table.block:
            for i in range(values.shape[0]):
                own.distances = kept.distances + starts[i] * kept.k
                own.rows, own.count = kept.rows + starts[i] * kept.k, starts[i + 1] - starts[i]
                push_block(
                    table, top, &values[i, 0], &columns[i, 0], n_observed[i], first,
                    &needed[starts[i]] if needed.shape[0] else NULL, &own,
                )


cdef Table as_table(const double[:, :, ::1] panels, const double[:, ::1] counts, double unit):
    cdef Py_ssize_t d = panels.shape[1], block = (BLOCK_VALUES // (LEAF * d) + 1) * LEAF
    return Table(&panels[0, 0, 0], &counts[0, 0], unit, panels.shape[0] * LEAF, d, block)


cdef inline void push_block(
    Table table, Py_ssize_t top, const double* values, const int64_t* columns,
    Py_ssize_t n_observed, Py_ssize_t first, const int64_t* needed, Heaps* heaps,
) noexcept nogil:
    cdef vec64[VECTORS] sums, shared
    cdef Py_ssize_t stop = min(top + table.block, table.n), row, v
    cdef double limit = limit_of(&table, heaps)
    for row from top <= row < stop by VECTORS * LANES64:
        if limit == 0:
            break
        sum_shared(table, row, values, columns, n_observed, sums, shared)
        for v in range(VECTORS):
            if bits64(less64(sums[v], shared[v] * splat64(limit))):
                push_lanes(
                    &table, row + v * LANES64, first, distances_of(table, sums[v], shared[v]),
                    needed, heaps, &limit,
                )


cdef inline const double* first_column(const Table* table, size_t row) noexcept nogil:
    return table.panels + row // LEAF * LEAF * table.d + row % LEAF


cdef inline inlined sum_shared(
    Table table, Py_ssize_t row, const double* values, const int64_t* columns,
    Py_ssize_t n_observed, vec64* sums, vec64* shared,
) noexcept nogil:
    cdef const double* panel = first_column(&table, row)
    cdef vec64 zero = splat64(0), differences, theirs
    cdef Py_ssize_t place, j, v
    for v in range(VECTORS):
        sums[v] = zero
    for place in range(n_observed):
        j = columns[place]
        for v in range(VECTORS):
            differences = load64(panel + j * LEAF + v * LANES64) - splat64(values[j])
            sums[v] = sums[v] + maximum64(differences * differences, zero)  # NaN gives zero
    for v in range(VECTORS):
        shared[v] = load64(table.counts + row + v * LANES64)
    for place in range(n_observed, table.d):
        for v in range(VECTORS):
            theirs = load64(panel + columns[place] * LEAF + v * LANES64)
            shared[v] = select64(equal64(theirs, theirs), shared[v] - splat64(1), shared[v])


cdef inline vec64 distances_of(Table table, vec64 sums, vec64 shared) noexcept nogil:
    return sqrt64(sums * splat64(table.d) / shared) * splat64(table.unit)


cdef inline double limit_of(const Table* table, const Heaps* heaps) noexcept nogil:
    cdef double radius = 0
    cdef Py_ssize_t heap
    for heap in range(heaps.count):
        radius = max(radius, heaps.distances[heap * heaps.k])
    return (radius / table.unit) * (radius / table.unit) * SLACK / table.d


cdef not_inlined push_lanes(
    const Table* table, Py_ssize_t row, Py_ssize_t first, vec64 distances, const int64_t* needed,
    Heaps* heaps, double* limit,
) noexcept nogil:
    cdef Py_ssize_t heap, lane
    cdef int64_t lanes, pushed = 0
    cdef vec64 theirs
    for heap in range(heaps.count):
        lanes = bits64(less64(distances, splat64(heaps.distances[heap * heaps.k])))
        if needed != NULL:
            theirs = load64(first_column(table, row) + needed[heap] * LEAF)
            lanes &= bits64(equal64(theirs, theirs))
        pushed |= lanes
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            push(heaps, heap, lane64(distances, lane), first + row + lane)
    if pushed:
        limit[0] = limit_of(table, heaps)
