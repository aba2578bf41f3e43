# The records of _layouts/neighbors.py as C structures. They point into the caller's arrays, which
# must outlive them.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t


cdef enum:
    LEAF = 32
    LONG_ROW = 16
    STRIP = 12
    SUMMED_COLUMNS = 256
    ROW_SHIFT = 31
    ROW_BITS = 0x7fffffff

cdef enum:
    MANHATTAN, EUCLIDEAN, CHEBYSHEV

cdef enum:
    LEAF_BOXES = 0
    GROUP_BOX = 2
    LEAF_ROWS = 4

cdef struct Points:
    const float* values32  # NULL if the table is float64
    const double* values64
    const double* lengths  # NULL if the rows are not normalised
    Py_ssize_t d, row_step, column_step

cdef struct KDTree:
    Points points
    const int64_t* order
    float* tiles
    float* boxes
    double* magnitudes
    uint8_t* uniform
    double* origins
    double* bounds
    double unit
    Py_ssize_t n, d, first_group

cdef struct Norm:
    double p, unit, radius
    int screen
    double min_ratio, max_ratio

cdef struct Cursor:
    int64_t query_group, stop, start, step, level, node, leaves, leaf, others, other, work
    double shift
    float inner, outer

cdef struct Search:
    KDTree tree, queries
    Norm norm
    double* radii
    Cursor* cursor
    float* scratch
    float* screened


cdef inline void* address(array) except? NULL:
    """Return the address of a C-contiguous array, or NULL if it is empty."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf if view.len else NULL
    PyBuffer_Release(&view)
    return start


cdef inline Points as_points(points) except *:
    return Points(
        <float*>address(points.values32),
        <double*>address(points.values64),
        <double*>address(points.lengths),
        points.width,
        points.row_step,
        points.column_step,
    )


cdef inline KDTree as_tree(tree) except *:
    return KDTree(
        as_points(tree.points),
        <int64_t*>address(tree.order),
        <float*>address(tree.tiles),
        <float*>address(tree.boxes),
        <double*>address(tree.magnitudes),
        <uint8_t*>address(tree.uniform),
        <double*>address(tree.origins),
        <double*>address(tree.bounds),
        tree.unit,
        len(tree.order),
        tree.tiles.shape[1],
        len(tree.bounds) // 2,
    )


cdef inline Norm as_norm(norm) except *:
    return Norm(norm.p, norm.unit, norm.radius, norm.screen, norm.min_ratio, norm.max_ratio)


cdef inline Search as_search(search) except *:
    return Search(
        as_tree(search.tree),
        as_tree(search.queries),
        as_norm(search.norm),
        <double*>address(search.radii),
        <Cursor*>address(search.cursor),
        <float*>address(search.scratch),
        <float*>address(search.screened),
    )


cdef inline double coordinate(const Points* points, Py_ssize_t row, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t at = row * points.row_step + j * points.column_step
    cdef double value = points.values64[at] if points.values64 else points.values32[at]
    return value / points.lengths[row] if points.lengths else value
