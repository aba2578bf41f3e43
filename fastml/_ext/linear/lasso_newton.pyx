"""Newton's method on the coefficients that are not zero, with their signs held."""

import numpy as np

from libc.math cimport fabs

from fastml._ext.linalg.triangular cimport back_substitute, delete_row, forward_substitute
from fastml._ext.linalg.vectors cimport subtract_multiple


def active_set_newton(
    const double[::1] signs,
    Py_ssize_t max_steps,
    double[:, ::1] factor,
    double[::1] neg_grad,
    double[::1] values,
):
    cdef Py_ssize_t size = values.shape[0], blocking = 0, _step, i
    cdef double[::1] step = np.empty(size)
    cdef double length
    with nogil:
        for _step in range(max_steps):
            for i in range(size):
                step[i] = neg_grad[i]
            forward_substitute(&factor[0, 0], size, &step[0])
            back_substitute(&factor[0, 0], size, &step[0])
            length, blocking = 1, -1
            for i in range(size):
                if signs[i] * step[i] < 0 and fabs(values[i]) < length * fabs(step[i]):
                    length, blocking = fabs(values[i] / step[i]), i
            for i in range(size):
                values[i] += length * step[i]
                if i == blocking or signs[i] * values[i] < 0:
                    values[i] = 0
                neg_grad[i] *= 1 - length
            if blocking < 0:
                break
            delete_row(&factor[0, 0], size, blocking)
    return blocking < 0


def update_support(
    const double[:, ::1] gram,
    const Py_ssize_t[::1] support,
    const double[::1] values,
    double[::1] coef,
    double[::1] correlations,
):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(support.shape[0]):
            j = support[i]
            subtract_multiple(&correlations[0], coef.shape[0], values[i] - coef[j], &gram[j, 0])
            coef[j] = values[i]
