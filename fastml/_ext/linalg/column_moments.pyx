"""Weighted sums over the columns of a block of rows, in float64."""

from cython cimport floating

from fastml._ext cimport simd
from fastml._ext.simd cimport LANES64, load64_first, store64_first, vec64

VECTOR_BYTES = simd.VECTOR_BYTES

cdef enum:
    BAND = 32


def add_moments(
    const floating[:, ::1] X,
    const double[::1] weights,
    const double[::1] origin,
    double[::1] sums,
    double[::1] squares,
):
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], first, i, j, left
    cdef vec64 shift, sum_, square, offset, weighted
    with nogil:
        for first from 0 <= first < n by BAND:
            for j from 0 <= j < d by LANES64:
                left = d - j
                shift = load64_first(&origin[j], left)
                sum_, square = load64_first(&sums[j], left), load64_first(&squares[j], left)
                for i in range(first, min(first + BAND, n)):
                    offset = load64_first(&X[i, j], left) - shift
                    weighted = offset * (weights[i] if weights.shape[0] else 1.0)
                    sum_ += weighted
                    square += weighted * offset
                store64_first(&sums[j], sum_, left)
                store64_first(&squares[j], square, left)
