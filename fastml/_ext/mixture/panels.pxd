# The layout of the EM kernel and the packing of its rows: the twin of _kernels/mixture/panels.py.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.linalg.packing cimport transpose_rows
from fastml._ext.linalg.tables cimport block
from fastml._ext.simd cimport LANES64, not_inlined, prefetch, vec64


cdef extern from "mixture/mixture.h" nogil:
    enum:
        VECTORS
        BAND
        MAX_HEIGHT
        PANEL_ROWS

    void fill(vec64* vectors, int count, double value)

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
    double* columns
    double* scratch
    double* offsets
    double* band
    double* distances
    double* resp
    double* totals
    double* log_densities
    double* labels
    double* weights
    double* gathered
    int64_t* rows
    int64_t* dense
    Py_ssize_t k, d, capacity


cdef inline double* start(array) except? NULL:
    # A memoryview costs several times as much, and the GIL is held meanwhile.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* first = view.buf if view.len else NULL
    PyBuffer_Release(&view)
    return <double*>first


cdef inline Densities as_densities(densities) except *:
    return Densities(
        start(densities.log_normalisers), start(densities.means), start(densities.scales),
        start(densities.precisions_chol), start(densities.centre), len(densities.precisions_chol),
        densities.scales.shape[1] == 1,
    )


cdef inline Moments as_moments(moments, double min_resp) except *:
    return Moments(start(moments.counts), start(moments.sums), start(moments.squares), min_resp)


cdef inline Tile as_tile(tile) except *:
    return Tile(
        start(tile.columns), start(tile.scratch), start(tile.offsets), start(tile.band),
        start(tile.distances), start(tile.resp), start(tile.totals), start(tile.log_densities),
        start(tile.labels), start(tile.weights), start(tile.gathered), <int64_t*>start(tile.rows),
        <int64_t*>start(tile.dense), len(tile.resp), len(tile.columns), len(tile.weights),
    )


cdef inline Py_ssize_t whole_panels(Py_ssize_t rows) noexcept nogil:
    return (rows + PANEL_ROWS - 1) // PANEL_ROWS * PANEL_ROWS


cdef inline void prefetch_part(const floating* X, Py_ssize_t part, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at, line = CACHE_LINE // sizeof(floating)
    for at from part * size <= at < (part + 1) * size by line:
        prefetch(X + at)


cdef inline not_inlined pack(
    const floating* X, Py_ssize_t n, const double* weights, const Tile* t
) noexcept nogil:
    cdef Py_ssize_t length = whole_panels(n), i
    cdef Py_ssize_t ahead = max(<Py_ssize_t>LANES64, PREFETCH_VALUES // t.d)
    for i in range(n):
        t.weights[i] = weights[i] if weights != NULL else 1
    for i in range(n, length):
        t.weights[i] = 0
    transpose_rows(
        block(X, n, t.d, t.d), t.columns, length, t.capacity, <int64_t*>NULL, NULL, 1, ahead
    )


cdef inline not_inlined gather(const floating* X, Py_ssize_t length, const Tile* t) noexcept nogil:
    transpose_rows(block(X, length, t.d, t.d), t.scratch, length, t.capacity, t.rows, NULL, 1, 0)
