"""Passes over the rows of a tree's leaves. See _kernels/boosting/leaves.py."""

from libc.stdint cimport int32_t, int64_t


def sum_leaves(
    const int32_t[::1] rows,
    const int64_t[::1] bounds,
    const double[::1] values,
    double[::1] sums,
):
    cdef int64_t leaf, i
    cdef double total
    with nogil:
        for leaf in range(bounds.shape[0] - 1):
            total = 0
            for i in range(bounds[leaf], bounds[leaf + 1]):
                total += values[rows[i]]
            sums[leaf] = total


def add_steps(
    const int32_t[::1] rows,
    const int64_t[::1] bounds,
    const double[::1] steps,
    double[::1] scores,
):
    cdef int64_t leaf, i
    cdef double step
    with nogil:
        for leaf in range(bounds.shape[0] - 1):
            step = steps[leaf]
            for i in range(bounds[leaf], bounds[leaf + 1]):
                scores[rows[i]] += step
