"""Newton's method on the coefficients that are not zero, with their signs held."""

import numpy as np

from libc.math cimport copysign, fabs

from fastml._ext.linalg.elimination cimport eliminate
from fastml._ext.linalg.triangular cimport back_substitute, delete_row, forward_substitute
from fastml._ext.linalg.vectors cimport subtract_multiple


def active_set_newton(
    const double[::1] signs,
    Py_ssize_t max_steps,
    double[:, ::1] factor,
    double[::1] neg_grad,
    double[::1] values,
):
    cdef double[::1] step = np.empty(values.shape[0])
    cdef bint is_done
    with nogil:
        is_done = take_steps(
            &signs[0], max_steps, &factor[0, 0], values.shape[0], &neg_grad[0], &values[0], &step[0]
        )
    return is_done


def update_support(
    const double[:, ::1] gram,
    const Py_ssize_t[::1] support,
    const double[::1] values,
    double[::1] coef,
    double[::1] correlations,
):
    with nogil:
        update(gram, support, &values[0], coef, &correlations[0])


def minimise_on_support(
    const double[:, ::1] gram,
    const double[::1] l1,
    const double[::1] l2,
    bint positive,
    double damping,
    const Py_ssize_t[::1] support,
    double[::1] coef,
    double[::1] correlations,
):
    cdef Py_ssize_t size = support.shape[0], i, j, k
    cdef double[:, ::1] factor = np.zeros((size + 5, size))
    cdef double* signs = &factor[size, 0]
    cdef double* neg_grad = signs + size
    cdef double* values = neg_grad + size
    cdef double* min_pivots = values + size
    cdef double diagonal
    with nogil:
        for i in range(size):
            j = support[i]
            for k in range(i, size):
                factor[i, k] = gram[j, support[k]]
            diagonal = gram[j, j] + l2[j]
            factor[i, i], min_pivots[i] = diagonal * (1 + damping), diagonal * (damping / 2)
            values[i], signs[i] = coef[j], copysign(1, coef[j]) if positive or l1[j] > 0 else 0
            neg_grad[i] = correlations[j] - l1[j] * signs[i] - l2[j] * coef[j]
        eliminate(&factor[0, 0], NULL, size, min_pivots, 0, size, False)
        take_steps(signs, size + 1, &factor[0, 0], size, neg_grad, values, min_pivots + size)
        update(gram, support, values, coef, &correlations[0])


cdef bint take_steps(
    const double* signs, Py_ssize_t max_steps, double* factor, Py_ssize_t size, double* neg_grad,
    double* values, double* step,
) noexcept nogil:
    cdef Py_ssize_t blocking, _step, i
    cdef double length
    for _step in range(max_steps):
        for i in range(size):
            step[i] = neg_grad[i]
        forward_substitute(factor, size, step)
        back_substitute(factor, size, step)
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
            return True
        delete_row(factor, size, blocking)
    return False


cdef void update(
    const double[:, ::1] gram, const Py_ssize_t[::1] support, const double* values,
    double[::1] coef, double* correlations,
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(support.shape[0]):
        j = support[i]
        subtract_multiple(correlations, coef.shape[0], values[i] - coef[j], &gram[j, 0])
        coef[j] = values[i]
