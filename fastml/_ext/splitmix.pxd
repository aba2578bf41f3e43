# Random streams that can be read at any place. See _kernels/splitmix.py.

from libc.stdint cimport int64_t, uint64_t


cdef inline uint64_t mix(uint64_t seed, int64_t place) noexcept nogil:
    cdef uint64_t word = seed + <uint64_t>place * 0x9E3779B97F4A7C15ULL
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL
    return word ^ word >> 31


cdef inline double uniform(uint64_t seed, int64_t place) noexcept nogil:
    return <int64_t>(mix(seed, place) >> 11) / <double>(1LL << 53)
