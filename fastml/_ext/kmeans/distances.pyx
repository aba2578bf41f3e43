"""Squared distances by direct differences: the twin of _kernels/kmeans/distances.py."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._ext cimport simd
from fastml._ext.kmeans.bounds cimport lower_bound, upper_bound
from fastml._ext.kmeans.exact cimport PREFETCH_VALUES, TILE, measure_rows, row_distance
from fastml._ext.simd cimport (
    absolute64,
    bits64,
    lane64,
    less64,
    load64,
    maximum64,
    minimum64,
    prefetch,
    select64,
    splat64,
    store64,
    vec64,
)

LANES64 = simd.LANES64


cdef extern from *:
    const double TRUSTED_RATIO "0x1p-12"


ctypedef fused index:
    int32_t
    int64_t


def assigned_distances(
    const floating[:, ::1] X,
    const double[:, ::1] centres,
    const int32_t[::1] labels,
    double[::1] out,
):
    cdef Py_ssize_t row, d = X.shape[1]
    with nogil:
        for row in range(X.shape[0]):
            prefetch(&X[row + 1 + PREFETCH_VALUES // d, 0])
            out[row] = row_distance(&X[row, 0], &centres[labels[row], 0], d)


def all_distances(const floating[:, ::1] X, const double[:, :, ::1] panels, double[:, ::1] out):
    cdef double[:, ::1] points = np.empty((TILE, X.shape[1] + LANES64))
    with nogil:
        measure_rows(
            &X[0, 0], X.shape[0], X.shape[1], &panels[0, 0, 0], out.shape[1], &points[0, 0],
            &out[0, 0],
        )


cdef inline vec64 add_split_square(vec64 centres, vec64 grid, vec64* parts) noexcept nogil:
    cdef vec64 coarse = (centres * centres + grid) - grid
    cdef vec64 fine = centres * centres - coarse
    parts[0] += coarse
    parts[1] += fine
    return fine


cdef inline vec64 non_zeros(vec64 centres) noexcept nogil:
    return select64(less64(splat64(0), absolute64(centres)), splat64(1), splat64(0))


def split_norms(const double[:, :, ::1] panels, double[:, :, ::1] norms):
    cdef Py_ssize_t panel, j
    cdef vec64 centres, sizes, count
    cdef vec64 parts[2]
    with nogil:
        for panel in range(panels.shape[0]):
            parts[0] = parts[1] = sizes = count = splat64(0)
            for j in range(panels.shape[1]):
                centres = load64(&panels[panel, j, 0])
                sizes += absolute64(add_split_square(centres, load64(&norms[panel, 0, 0]), parts))
                count += non_zeros(centres)
            store64(&norms[panel, 1, 0], parts[0])
            store64(&norms[panel, 2, 0], parts[1])
            store64(&norms[panel, 3, 0], sizes * TRUSTED_RATIO)
            store64(&norms[panel, 4, 0], count)


cdef inline vec64 sparse_distances(
    const floating* data,
    const index* indices,
    const int64_t* span,
    const double* panel,
    Py_ssize_t width,
    const double* norms,
) noexcept nogil:
    cdef vec64 centres, diff, rest, distances, shortfall, grid = load64(norms), stored = splat64(0)
    cdef vec64 parts[2]
    cdef int64_t entry
    parts[0] = parts[1] = splat64(0)
    for entry in range(span[0], span[1]):
        centres = load64(panel + <Py_ssize_t>indices[entry] * simd.LANES64)
        diff = centres - <double>data[entry]
        stored += diff * diff
        add_split_square(centres, grid, parts)
    rest = (load64(norms + simd.LANES64) - parts[0]) + (load64(norms + 2 * simd.LANES64) - parts[1])
    distances = stored + maximum64(rest, splat64(0))
    shortfall = load64(norms + 3 * simd.LANES64) - distances
    if bits64(less64(splat64(0), shortfall)):
        rest = unstored(indices, span, panel, width, norms, shortfall)
        return select64(less64(splat64(0), shortfall), stored + rest, distances)
    return distances


cdef inline vec64 unstored(
    const index* indices,
    const int64_t* span,
    const double* panel,
    Py_ssize_t width,
    const double* norms,
    vec64 shortfall,
) noexcept nogil:
    cdef vec64 centres, missing = load64(norms + 4 * simd.LANES64), squares = splat64(0)
    cdef int64_t entry
    cdef Py_ssize_t j
    for entry in range(span[0], span[1]):
        missing -= non_zeros(load64(panel + <Py_ssize_t>indices[entry] * simd.LANES64))
    if not bits64(less64(splat64(0), minimum64(missing, shortfall))):
        return squares
    entry = span[0]
    for j in range(width):
        if entry < span[1] and indices[entry] == j:
            entry += 1
        else:
            centres = load64(panel + j * simd.LANES64)
            squares += centres * centres
    return squares


def sparse_assigned_distances(X, panels, norms, labels, out):
    _sparse_assigned_distances(X.data, X.indices, X.indptr, panels, norms, labels, out)


def _sparse_assigned_distances(
    const floating[::1] data,
    const index[::1] indices,
    const int64_t[::1] indptr,
    const double[:, :, ::1] panels,
    const double[:, :, ::1] norms,
    const int32_t[::1] labels,
    double[::1] out,
):
    cdef Py_ssize_t row, panel, d = panels.shape[1]
    cdef vec64 distances
    with nogil:
        for row in range(out.shape[0]):
            panel = labels[row] // simd.LANES64
            distances = sparse_distances(
                &data[0], &indices[0], &indptr[row], &panels[panel, 0, 0], d, &norms[panel, 0, 0]
            )
            out[row] = lane64(distances, labels[row] % simd.LANES64)


def sparse_all_distances(X, rows, panels, norms, out):
    _sparse_all_distances(X.data, X.indices, X.indptr, rows, panels, norms, out)


def _sparse_all_distances(
    const floating[::1] data,
    const index[::1] indices,
    const int64_t[::1] indptr,
    const int32_t[::1] rows,
    const double[:, :, ::1] panels,
    const double[:, :, ::1] norms,
    double[:, ::1] out,
):
    cdef Py_ssize_t i, panel, d = panels.shape[1]
    cdef const int64_t* span
    cdef vec64 distances
    with nogil:
        for panel in range(panels.shape[0]):
            for i in range(rows.shape[0]):
                span = &indptr[rows[i]]
                distances = sparse_distances(
                    &data[0], &indices[0], span, &panels[panel, 0, 0], d, &norms[panel, 0, 0]
                )
                store64(&out[i, panel * simd.LANES64], distances)


def assign_from_distances(
    const double[:, ::1] distances,
    Py_ssize_t k,
    const int32_t[::1] rows,
    double scale,
    int32_t[::1] labels,
    float[::1] upper,
    float[:, ::1] lower,
    int32_t[:, ::1] moves,
):
    cdef Py_ssize_t i, row, cluster, label, count = 0
    cdef double nearest, second
    with nogil:
        for i in range(rows.shape[0]):
            row, label, nearest, second = rows[i], 0, INFINITY, INFINITY
            for cluster in range(k):
                second = min(second, max(nearest, distances[i, cluster]))
                if distances[i, cluster] < nearest:
                    label, nearest = cluster, distances[i, cluster]
            upper[row], lower[0, row] = upper_bound(nearest, scale), lower_bound(second, scale)
            moves[count, 0], moves[count, 1] = row, labels[row]
            count += label != labels[row]
            labels[row] = label
    return count
