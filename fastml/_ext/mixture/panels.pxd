# The layout of the EM kernel and its rows as panels: the twin of _kernels/mixture/panels.py.

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.simd cimport LANES64, load64_first, prefetch, splat64, store64, transpose64, vec64


cdef extern from "mixture/mixture.h" nogil:
    enum:
        VECTORS
        BAND
        COPY_BAND
        PANEL_ROWS

cdef enum:
    MAX_LANES = 8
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
    cdef Py_ssize_t ahead = d * max(<Py_ssize_t>LANES64, PREFETCH_VALUES // d), first, a, i
    cdef vec64[MAX_LANES] square
    cdef const floating* values
    cdef double* lanes
    for first from 0 <= first < length by LANES64:
        lanes = panels + first // PANEL_ROWS * PANEL_ROWS * d + first % PANEL_ROWS
        for a from 0 <= a < d by LANES64:
            for i in range(LANES64):
                values = X + rows[first + i] * d + a
                square[i] = load64_first(values, d - a)
                prefetch(values + ahead)
            transpose64(square)
            for i in range(LANES64):
                if a + i < d:
                    store64(lanes + (a + i) * PANEL_ROWS, square[i])


cdef inline void fill(vec64* vectors, int count, double value) noexcept nogil:
    cdef int i
    for i in range(count):
        vectors[i] = splat64(value)
