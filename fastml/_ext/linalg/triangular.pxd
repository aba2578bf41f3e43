# Solves with a Cholesky factor R, and updates of it: the twin of _kernels/linalg/triangular.py.

from libc.math cimport sqrt

from fastml._ext.linalg.vectors cimport dot, subtract_multiple
from fastml._ext.simd cimport LANES64, load64_first, store64_first, vec64


cdef inline void forward_substitute(const double* R, Py_ssize_t size, double* b) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* pivot
    for i in range(size):
        pivot = R + i * size + i
        b[i] = b[i] / pivot[0] if pivot[0] > 0 else 0
        subtract_multiple(b + i + 1, size - i - 1, b[i], pivot + 1)


cdef inline void back_substitute(const double* R, Py_ssize_t size, double* b) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* pivot
    for i in range(size - 1, -1, -1):
        pivot = R + i * size + i
        b[i] = (b[i] - dot(b + i + 1, pivot + 1, size - i - 1)) / pivot[0] if pivot[0] > 0 else 0


cdef inline void delete_row(double* R, Py_ssize_t size, Py_ssize_t removed) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* spare = R + removed * size
    cdef double* kept
    cdef double radius, cos, sin
    cdef vec64 a, b
    for i in range(removed + 1, size):
        kept = R + i * size
        if kept[i] > 0 and spare[i] != 0:
            radius = sqrt(kept[i] * kept[i] + spare[i] * spare[i])
            cos, sin = kept[i] / radius, spare[i] / radius
            for j from i <= j < size by LANES64:
                a, b = load64_first(kept + j, size - j), load64_first(spare + j, size - j)
                store64_first(kept + j, a * cos + b * sin, size - j)
                store64_first(spare + j, b * cos - a * sin, size - j)
    for j in range(removed, size):
        spare[j] = 0
