# The inline functions of _kernels/kmeans/distances.py, which several modules share.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastml._ext.simd cimport (
    LANES64, load64, load64_first, prefetch, splat64, store64, total64, vec64,
)

cdef enum:
    TILE = 8
    PREFETCH_VALUES = 512


# The first value of a C-ordered array, or NULL if it is empty. A kernel that is called for every
# block of every pass takes its arrays so, since memory views would hold the GIL for longer.
cdef inline void* address(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    PyBuffer_Release(&view)
    return view.buf if view.len else NULL


cdef inline double row_distance(
    const floating* x, const double* centre, Py_ssize_t d
) noexcept nogil:
    cdef Py_ssize_t j, paired = d - d % (2 * LANES64)
    cdef vec64 diff, even = splat64(0), odd = splat64(0)
    for j from 0 <= j < paired by 2 * LANES64:
        diff = load64(x + j) - load64(centre + j)
        even += diff * diff
        diff = load64(x + j + LANES64) - load64(centre + j + LANES64)
        odd += diff * diff
    for j from paired <= j < d by LANES64:
        diff = load64_first(x + j, d - j) - load64_first(centre + j, d - j)
        even += diff * diff
    return total64(even + odd)


cdef inline int32_t nearest_centre(
    const floating* x, const double[:, ::1] centres, double* min_distance
) noexcept nogil:
    cdef Py_ssize_t cluster, label = 0
    cdef double distance, nearest = INFINITY
    for cluster in range(centres.shape[0]):
        distance = row_distance(x, &centres[cluster, 0], centres.shape[1])
        if distance < nearest:
            label, nearest = cluster, distance
    min_distance[0] = nearest
    return label


cdef inline void measure_rows(
    const floating* X, Py_ssize_t n, Py_ssize_t d, const double* panels, Py_ssize_t width,
    double* points, double* out,
) noexcept nogil:
    cdef Py_ssize_t whole = d - d % LANES64, step = d + LANES64, first, r, j, column
    cdef Py_ssize_t ahead = max(TILE, PREFETCH_VALUES // d)
    cdef const floating* x
    cdef vec64 centres, diff
    cdef vec64 sums[TILE]
    for first from 0 <= first < n by TILE:
        for r in range(TILE):
            x = X + min(first + r, n - 1) * d
            for j from 0 <= j < whole by LANES64:
                store64(points + r * step + j, load64(x + j))
            if whole < d:
                store64(points + r * step + whole, load64_first(x + whole, d - whole))
        for column from 0 <= column < width by LANES64:
            for r in range(TILE):
                sums[r] = splat64(0)
            for j in range(d):
                prefetch(X + (first + ahead) * d + j * TILE)
                centres = load64(panels + column * d + j * LANES64)
                for r in range(TILE):
                    diff = centres - points[r * step + j]
                    sums[r] += diff * diff
            for r in range(TILE):
                store64(out + min(first + r, n - 1) * width + column, sums[r])
