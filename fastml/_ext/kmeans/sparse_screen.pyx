"""The screen for sparse rows: the twin of _kernels/kmeans/sparse_screen.py."""

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._ext.simd cimport LANES64, load64_first, splat64, total64, vec64
from fastml._ext.linalg.tables cimport Sparse, index, sparse_of, value

cdef enum:
    SUMS = 4


cdef struct Pair:
    double one, other


def squared_norms(const floating[:, ::1] centres, double[::1] norms):
    cdef Py_ssize_t d = centres.shape[1], c, j, v
    cdef vec64 values
    cdef vec64 sums[SUMS]
    with nogil:
        for c in range(centres.shape[0]):
            sums[0] = sums[1] = sums[2] = sums[3] = splat64(0)
            for j from 0 <= j < d by SUMS * LANES64:
                for v in range(SUMS):
                    values = load64_first(&centres[c, j + v * LANES64], d - j - v * LANES64)
                    sums[v] += values * values
            norms[c] = total64((sums[0] + sums[1]) + (sums[2] + sums[3]))


def update_two_nearest(
    X,
    const floating[:, ::1] centres,
    const double[::1] norms,
    Py_ssize_t first,
    int32_t[::1] labels,
    double[:, ::1] two_nearest,
):
    cdef Sparse rows = sparse_of(X)
    cdef Py_ssize_t k = centres.shape[0], c, other, row
    cdef double[::1] nearest = two_nearest[0], second = two_nearest[1]
    cdef double other_norm, a, b, low, high, current
    cdef Pair partial
    with nogil:
        for c in range(0, k, 2):
            other = min(c + 1, k - 1)
            other_norm = norms[other] if other > c else INFINITY
            for row in range(labels.shape[0]):
                partial = partial_distances(rows, row, &centres[c, 0], &centres[other, 0])
                a, b = partial.one + norms[c], partial.other + other_norm
                low, high, current = min(a, b), max(a, b), nearest[row]
                labels[row] += (low < current) * (first + c + (b < a) - labels[row])
                nearest[row] = min(low, current)
                second[row] = min(max(low, current), high, second[row])


cdef inline Pair partial_distances(
    Sparse X, Py_ssize_t row, const floating* one, const floating* other
) noexcept nogil:
    cdef Py_ssize_t start = X.indptr[row], stop = X.indptr[row + 1], entry
    cdef Pair even = Pair(0, 0), odd = Pair(0, 0)
    for entry in range(start, stop - 1, 2):
        even = with_entry(even, X, entry, one, other)
        odd = with_entry(odd, X, entry + 1, one, other)
    if (stop - start) & 1:
        even = with_entry(even, X, stop - 1, one, other)
    return Pair(even.one + odd.one, even.other + odd.other)


cdef inline Pair with_entry(
    Pair sums, Sparse X, Py_ssize_t entry, const floating* one, const floating* other
) noexcept nogil:
    cdef double x = value(X.data, entry)
    cdef Py_ssize_t j = index(X, entry)
    return Pair(sums.one + x * (x - 2.0 * one[j]), sums.other + x * (x - 2.0 * other[j]))
