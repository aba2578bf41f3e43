# The layout of the EM kernel and its rows as panels: the twin of _kernels/mixture/panels.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport block
from fastml._ext.simd cimport LANES64, prefetch, splat64, vec64


cdef extern from "mixture/mixture.h" nogil:
    enum:
        VECTORS
        BAND
        COPY_BAND
        PANEL_ROWS

cdef enum:
    MAX_VECTORS = 4
    MAX_SUMS = 16
    PREFETCH_VALUES = 1024
    CACHE_LINE = 64

# The named tuples of the layout, as pointers. An empty array is NULL.
cdef struct Densities:
    double* log_normalisers
    double* means
    double* scales
    double* precisions_chol
    double* centre
    Py_ssize_t n_factors
    bint is_spherical

cdef struct Moments:
    double* counts
    double* sums
    double* squares
    double min_resp

cdef struct Tile:
    double* panels
    double* scratch
    double* offsets
    double* band
    double* centred
    double* distances
    double* resp
    double* log_densities
    double* labels
    double* weights
    double* gathered
    Py_ssize_t k, d, capacity


cdef inline Py_ssize_t whole_panels(Py_ssize_t rows) noexcept nogil:
    return (rows + PANEL_ROWS - 1) // PANEL_ROWS * PANEL_ROWS


cdef inline void prefetch_part(const floating* X, Py_ssize_t part, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at, line = CACHE_LINE // sizeof(floating)
    for at from part * size <= at < (part + 1) * size by line:
        prefetch(X + at)


cdef inline void pack(
    const floating* X, Py_ssize_t d, const int64_t* rows, Py_ssize_t length, double* panels
) noexcept nogil:
    cdef Py_ssize_t ahead = max(<Py_ssize_t>LANES64, PREFETCH_VALUES // d), first
    for first from 0 <= first < length by PANEL_ROWS:
        transpose_rows(
            block(X, length - first, d, d), panels + first * d, PANEL_ROWS, PANEL_ROWS,
            rows + first, NULL, 1, ahead,
        )


cdef inline void fill(vec64* vectors, int count, double value) noexcept nogil:
    cdef int i
    for i in range(count):
        vectors[i] = splat64(value)
