# The inline functions of _kernels/kmeans/distances.py, which several modules share. The constants
# are those of _layouts/kmeans.py.

from cython cimport floating
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, total64, vec64


cdef extern from *:
    const double MAX_DISTANCE "1e15"
    const double MIN_DISTANCE "1e-15"
    const double ROUNDING "0x1p-22"


cdef inline double lower_bound(double squared, double scale) noexcept nogil:
    return min(sqrt(squared) * scale * (1 - ROUNDING), MAX_DISTANCE)


cdef inline double upper_bound(double squared, double scale) noexcept nogil:
    return sqrt(squared) * scale * (1 + ROUNDING) + MIN_DISTANCE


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
