# Operations on whole float64 vectors: the twin of _kernels/linalg/vectors.py.

from fastml._ext.simd cimport LANES64, load64_first, splat64, total64, vec64


cdef inline void subtract_multiple(
    double* values, Py_ssize_t count, double factor, const double* other
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] -= factor * other[i]


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec64 sums = splat64(0)
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES64:
        sums += load64_first(a + j, n - j) * load64_first(b + j, n - j)
    return total64(sums)
