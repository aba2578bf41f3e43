# The distance of _kernels/neighbors/distance.py, which explains it, to be inlined in its callers.

from libc.math cimport INFINITY, fabs, pow, sqrt

from fastml._ext.neighbors.layout cimport LONG_ROW, Norm, Points, coordinate
from fastml._ext.simd cimport (
    LANES64, absolute64, bits64, less64, load64, load64_first, maximum64, prefetch, splat64,
    total64, vec64,
)


cdef extern from *:
    """
    #define SQUARABLE 1e200
    #define SUM_SLACK 0x1p-20
    #define TINY_SUM 0x1p-900
    """
    const double SQUARABLE, SUM_SLACK, TINY_SUM

cdef enum:
    AHEAD = 32


cdef inline double distance(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b, double p
) noexcept nogil:
    cdef double largest, sum_, gap
    cdef Py_ssize_t j
    cdef bint equal = False
    if p == 2:
        if points.d < LONG_ROW:
            sum_ = short_squares(queries, a, points, b)
        else:
            sum_ = long_squares(queries, a, points, b, &equal)
        if 1 / SQUARABLE < sum_ < SQUARABLE or equal:
            return sqrt(sum_)
    largest = sum_ = 0
    for j in range(points.d):
        gap = fabs(coordinate(queries, a, j) - coordinate(points, b, j))
        largest, sum_ = max(largest, gap), sum_ + gap
    if p == 1:
        return sum_
    if p == INFINITY or not 0 < largest < INFINITY:
        return largest
    sum_ = 0
    for j in range(points.d):
        gap = fabs(coordinate(queries, a, j) - coordinate(points, b, j))
        sum_ += min(power(gap / largest, p), 1.0)  # only to keep a square from being fused
    return largest * (sqrt(sum_) if p == 2 else pow(sum_, 1 / p))


cdef inline bint is_beyond(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b, double radius
) noexcept nogil:
    cdef double limit = radius * radius * (1 + SUM_SLACK) + TINY_SUM
    cdef vec64 squares = splat64(0), gaps
    cdef Py_ssize_t start, j, k
    for start from 0 <= start <= points.d - LONG_ROW by LONG_ROW:
        for k in range(LONG_ROW // LANES64):
            j = start + k * LANES64
            prefetch_row(points, b + AHEAD, j)
            gaps = coordinates(queries, a, j, False) - coordinates(points, b, j, False)
            squares = squares + gaps * gaps
        if total64(squares) > limit:
            return True
    return False


cdef inline void prefetch_row(const Points* points, Py_ssize_t row, Py_ssize_t j) noexcept nogil:
    if points.values64:
        prefetch(points.values64 + row * points.row_step + j)
    else:
        prefetch(points.values32 + row * points.row_step + j)


cdef inline double power(double gap, double p) noexcept nogil:
    return gap * gap if p == 2 else gap if p == 1 or p == INFINITY else pow(gap, p)


cdef inline bint is_within(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b, const Norm* norm
) noexcept nogil:
    cdef double p = norm.p, limit = power(norm.radius, p), sum_ = 0, term
    cdef Py_ssize_t j
    for j in range(points.d):
        term = power(fabs(coordinate(queries, a, j) - coordinate(points, b, j)) / norm.unit, p)
        if term > limit:  # this second use also keeps the product and the sum from being fused
            return False
        sum_ += term
    return p == INFINITY or sum_ <= limit


cdef inline double short_squares(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b
) noexcept nogil:
    cdef double sum_ = 0, gap
    cdef Py_ssize_t j
    for j in range(points.d):
        gap = coordinate(queries, a, j) - coordinate(points, b, j)
        sum_ += min(gap * gap, SQUARABLE)  # which also keeps the product from being fused
    return sum_


cdef inline double long_squares(
    const Points* queries, Py_ssize_t a, const Points* points, Py_ssize_t b, bint* equal
) noexcept nogil:
    cdef Py_ssize_t whole = points.d - points.d % LONG_ROW, half = LONG_ROW // LANES64, start, j, k
    cdef vec64 zero = splat64(0), largest = zero, gaps
    cdef vec64[LONG_ROW] sums
    for k in range(half):
        sums[k] = zero
    for start from 0 <= start < whole by LONG_ROW:
        for k in range(half):
            j = start + k * LANES64
            gaps = coordinates(queries, a, j, False) - coordinates(points, b, j, False)
            sums[k] = sums[k] + maximum64(gaps * gaps, zero)  # only to keep them from being fused
            largest = maximum64(largest, absolute64(gaps))
    if whole < points.d:
        for k in range(half):
            j = whole + k * LANES64
            gaps = coordinates(queries, a, j, True) - coordinates(points, b, j, True)
            sums[k] = sums[k] + maximum64(gaps * gaps, zero)
            largest = maximum64(largest, absolute64(gaps))
    equal[0] = not bits64(less64(zero, largest))
    while half > 1:
        half //= 2
        for k in range(half):
            sums[k] = sums[k] + sums[k + half]
    return total64(sums[0])


cdef inline vec64 coordinates(
    const Points* points, Py_ssize_t row, Py_ssize_t j, bint at_end
) noexcept nogil:
    cdef Py_ssize_t at = row * points.row_step + j, left = points.d - j
    cdef vec64 found
    if points.values64:
        found = load64_first(points.values64 + at, left) if at_end else load64(points.values64 + at)
    else:
        found = load64_first(points.values32 + at, left) if at_end else load64(points.values32 + at)
    return found / splat64(points.lengths[row]) if points.lengths else found
