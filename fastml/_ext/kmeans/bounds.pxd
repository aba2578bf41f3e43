# The twin of _kernels/kmeans/bounds.py. The constants are those of _layouts/kmeans.py.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint64_t

from fastml._ext.kmeans.exact cimport address
from fastml._ext.simd cimport (
    LANES32, bits32, less32, load32, lowest_bit, minimum32, prefetch, splat32, store32, vec32,
)


cdef extern from *:
    const double MAX_DISTANCE "1e15"
    const double MIN_DISTANCE "1e-15"
    const double ROUNDING "0x1p-22"

cdef enum:
    MASK_BITS = 64
    PREFETCH_ROWS = 4 * MASK_BITS


cdef struct Bounds:
    Py_ssize_t n, groups, stride  # `lower` has `stride` values for each group
    const float* drift  # or NULL
    Py_ssize_t drift_step  # from one row of `drift` to the next, or 0 if it has only one
    int32_t* labels
    float* upper
    float* lower


cdef inline Bounds bounds_of(drift, labels, upper, lower):
    return Bounds(
        len(labels), len(lower), len(upper), <float*>address(drift),
        drift.shape[1] if len(drift) > 1 else 0,
        <int32_t*>address(labels), <float*>address(upper), <float*>address(lower),
    )


cdef inline double lower_bound(double squared, double scale) noexcept nogil:
    return min(sqrt(squared) * scale * (1 - ROUNDING), MAX_DISTANCE)


cdef inline double upper_bound(double squared, double scale) noexcept nogil:
    return sqrt(squared) * scale * (1 + ROUNDING) + MIN_DISTANCE


cdef inline Py_ssize_t global_filter(
    Py_ssize_t start, Py_ssize_t stop, Bounds b, int32_t* rows
) noexcept nogil:
    cdef Py_ssize_t first, size, i, group, count = 0
    cdef uint64_t pruned
    cdef float* lower
    cdef float left
    cdef vec32 ub, lb, lowest
    if b.drift == NULL:
        for i in range(start, stop):
            rows[i - start] = i
        return stop - start
    for first from start <= first < stop by MASK_BITS:
        size, pruned = min(MASK_BITS, stop - first), 0
        if b.drift_step:
            widen_by_neighbours(first, first + size, b)
        else:
            for i in range(first, first + size):
                b.upper[i] += b.drift[b.groups + b.labels[i]]
        for i from first <= i < first + MASK_BITS by LANES32:
            prefetch(b.labels + i + PREFETCH_ROWS)
            prefetch(b.upper + i + PREFETCH_ROWS)
            ub = load32(b.upper + i) * splat32(1 + ROUNDING)
            store32(b.upper + i, ub)
            lowest = splat32(INFINITY)
            for group in range(b.groups):
                lower = b.lower + group * b.stride + i
                prefetch(lower + PREFETCH_ROWS)
                left = 0 if b.drift_step else b.drift[group]
                lb = (load32(lower) - left) * splat32(1 - ROUNDING)
                store32(lower, lb)
                lowest = minimum32(lowest, lb)
            pruned |= <uint64_t>bits32(less32(ub, lowest)) << (i - first)
        count = list_bits(~pruned, size, first, rows, count)
    return count


cdef inline void widen_by_neighbours(Py_ssize_t start, Py_ssize_t stop, Bounds b) noexcept nogil:
    cdef Py_ssize_t row
    cdef const float* own
    cdef float ub, lb, beyond, largest = b.drift[0], safety = 1 + ROUNDING
    for row in range(start, stop):
        own, lb = b.drift + 1 + b.labels[row], b.lower[row]
        ub = b.upper[row] + own[0]
        beyond = own[2 * b.drift_step] - ub * safety
        b.upper[row], b.lower[row] = ub, max(lb - largest, min(lb - own[b.drift_step], beyond))


cdef inline Py_ssize_t list_bits(
    uint64_t mask, Py_ssize_t size, Py_ssize_t first, int32_t* rows, Py_ssize_t count
) noexcept nogil:
    if size < MASK_BITS:
        mask &= (<uint64_t>1 << size) - 1
    while mask:
        rows[count] = first + lowest_bit(mask)
        count += 1
        mask &= mask - 1
    return count
