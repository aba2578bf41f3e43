# Prepares one component's responsibilities for the sums of the M-step: the twin of
# _kernels/mixture/responsibilities.py.

from libc.stdint cimport int64_t

from fastml._ext.mixture.panels cimport PANEL_ROWS, VECTORS, Tile
from fastml._ext.simd cimport (
    LANES64, bits64, both64, count_bits, less64, load64, lowest_bit, select64, splat64, store64,
    total64, vec64,
)


cdef enum:
    GATHER_WORK = 16


cdef inline void divide_weights(Py_ssize_t length, Tile t) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < length by LANES64:
        store64(t.weights + i, load64(t.weights + i) / load64(t.totals + i))


cdef inline Py_ssize_t apply_weights(
    double* resp, const double* weights, Py_ssize_t length, double negligible, double* count
) noexcept nogil:
    cdef vec64 zero = splat64(0), threshold = splat64(negligible), sum_ = zero
    cdef vec64 gamma, weight, nonzero
    cdef Py_ssize_t i, n_nonzero = 0
    for i from 0 <= i < length by LANES64:
        gamma, weight = load64(resp + i), load64(weights + i)
        nonzero = both64(less64(threshold, gamma), less64(zero, weight))
        gamma = select64(nonzero, gamma * weight, zero)
        store64(resp + i, gamma)
        sum_ += gamma
        n_nonzero += count_bits(bits64(nonzero))
    count[0] += total64(sum_)
    return n_nonzero


cdef inline bint is_dense(Py_ssize_t n_nonzero, Py_ssize_t n, Py_ssize_t work) noexcept nogil:
    return n_nonzero * (GATHER_WORK + work) > n * work


cdef inline Py_ssize_t list_nonzero(
    const double* resp, Py_ssize_t length, int64_t* rows, double* gathered
) noexcept nogil:
    cdef Py_ssize_t count = 0, first, v, row
    cdef int64_t mask
    for first from 0 <= first < length by PANEL_ROWS:
        mask = 0
        for v in range(VECTORS):
            mask |= bits64(less64(splat64(0), load64(resp + first + v * LANES64))) << v * LANES64
        while mask:
            row = first + lowest_bit(mask)
            rows[count], gathered[count] = row, resp[row]
            count += 1
            mask &= mask - 1
    while count % PANEL_ROWS:
        rows[count], gathered[count] = 0, 0.0
        count += 1
    return count
