"""Block coordinate descent for several targets that share their non-zero features."""

import numpy as np

from libc.math cimport sqrt

from fastml._ext.linalg.vectors cimport subtract_multiple
from fastml._ext.linear.soft_threshold cimport soft_threshold


def sweep_blocks(
    const double[:, ::1] gram,
    const double[::1] l1,
    const double[::1] l2,
    double[:, ::1] coef,
    double[:, ::1] correlations,
):
    cdef Py_ssize_t n_targets = coef.shape[0], size = coef.shape[1], j, k
    cdef double[::1] neg_grad = np.empty(n_targets)
    cdef double square, length, new
    with nogil:
        for j in range(size):
            square = 0
            for k in range(n_targets):
                neg_grad[k] = correlations[k, j] + gram[j, j] * coef[k, j]
                square += neg_grad[k] * neg_grad[k]
            length = soft_threshold(0, sqrt(square), gram[j, j], l1[j], l2[j], True)
            for k in range(n_targets):
                new = neg_grad[k] * length / sqrt(square) if length else 0
                if new != coef[k, j]:
                    subtract_multiple(&correlations[k, 0], size, new - coef[k, j], &gram[j, 0])
                    coef[k, j] = new
