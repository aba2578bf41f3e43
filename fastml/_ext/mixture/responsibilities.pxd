# One component's shares of a tile, made ready for sums: the twin of _kernels/mixture/responsibilities.py.

from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport PANEL_ROWS, VECTORS
from fastml._ext.simd cimport (
    LANES64, bits64, both64, count_bits, less64, load64, lowest_bit, select64, splat64, store64,
    total64, vec64,
)


cdef enum:
    GATHER_WORK = 16


cdef inline Py_ssize_t weigh(
    double* shares, const double* weights, Py_ssize_t length, double negligible, double* count
) noexcept nogil:
    cdef vec64 zero = splat64(0), least = splat64(negligible), sum_ = zero
    cdef vec64 share, weight, matters
    cdef Py_ssize_t i, taken = 0
    for i from 0 <= i < length by LANES64:
        share, weight = load64(shares + i), load64(weights + i)
        matters = both64(less64(least, share), less64(zero, weight))
        share = select64(matters, share * weight, zero)
        store64(shares + i, share)
        sum_ += share
        taken += count_bits(bits64(matters))
    count[0] += total64(sum_)
    return taken


cdef inline bint is_crowded(Py_ssize_t taken, Py_ssize_t n, Py_ssize_t work) noexcept nogil:
    return taken * (GATHER_WORK + work) > n * work


cdef inline Py_ssize_t pick(
    const double* shares, Py_ssize_t length, int64_t* rows, double* picked
) noexcept nogil:
    cdef Py_ssize_t count = 0, first, v, row
    cdef int64_t word
    for first from 0 <= first < length by PANEL_ROWS:
        word = 0
        for v in range(VECTORS):
            word |= bits64(less64(splat64(0), load64(shares + first + v * LANES64))) << v * LANES64
        while word:
            row = first + lowest_bit(word)
            rows[count], picked[count] = row, shares[row]
            count += 1
            word &= word - 1
    while count % PANEL_ROWS:
        rows[count], picked[count] = 0, 0.0
        count += 1
    return count
