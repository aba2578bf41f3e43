# Each column's four lowest distinct values, and those of its negative.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._ext.simd cimport (
    bits64, both64, equal64, iota64, less64, load64_first, lowest_bit, maximum64,
    minimum64, select64, splat64, store64_first, vec64,
)
from fastml._ext.linalg.tables cimport Values, vector_first


cdef extern from "linalg/extremes.h" nogil:
    int64_t new_lanes(vec64 x, const vec64* kept)


cdef inline void update_extremes(
    Values X,
    Py_ssize_t d,
    const int32_t* rows,
    Py_ssize_t count,
    Py_ssize_t j,
    const double* weights,  # or NULL
    double* extremes,
) noexcept nogil:
    cdef Py_ssize_t left = d - j, i, k, place
    cdef int64_t flagged = 0, new
    cdef vec64[4] low, high
    cdef vec64 x
    cdef bint few
    for k in range(4):
        low[k] = load64_first(&extremes[k * d + j], left)
        high[k] = load64_first(&extremes[(4 + k) * d + j], left)
    few = not bits64(both64(less64(low[3], splat64(INFINITY)), less64(iota64(), splat64(left))))
    for place in range(count):
        x = vector_first(X, rows[place] * d + j, left)
        new = new_lanes(x, low) if few else new_lanes(x, low) | new_lanes(0.0 - x, high)
        flagged |= <int64_t>(new != 0) << place
    if not flagged:
        return
    while flagged:
        i = rows[lowest_bit(flagged)]
        flagged &= flagged - 1
        if not weights or weights[i] > 0:
            x = vector_first(X, i * d + j, left)
            insert(x, low)
            insert(0.0 - x, high)
    for k in range(4):
        store64_first(&extremes[k * d + j], low[k], left)
        store64_first(&extremes[(4 + k) * d + j], high[k], left)


cdef inline void insert(vec64 x, vec64* kept) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec64 higher
    for k in range(4):
        higher = select64(equal64(x, kept[k]), splat64(INFINITY), maximum64(kept[k], x))
        kept[k] = minimum64(x, kept[k])
        x = higher
