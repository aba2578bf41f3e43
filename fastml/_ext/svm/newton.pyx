"""Newton's method on the free variables of a local problem; see _kernels/svm/newton.py."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._ext.linalg.triangular cimport back_substitute, delete_row, forward_substitute
from fastml._ext.linalg.vectors cimport dot, subtract_multiple


cdef double ROUNDING = 2 * DBL_EPSILON


def active_set_steps(
    gram, variables, double epsilon, system, int64_t max_steps, double[:, ::1] scratch
):
    cdef const double[:, ::1] matrix = gram.matrix
    cdef const int64_t[::1] slots = gram.slots, members = system.members
    cdef double[:, ::1] U = system.factor
    cdef double[::1] coef = variables.coef, residual = variables.residual
    cdef const double[::1] lower = variables.lower, upper = variables.upper
    cdef double* gradient = &scratch[0, 0]
    cdef double* direction = &scratch[1, 0]
    cdef double* product = &scratch[2, 0]
    cdef Py_ssize_t size = U.shape[0], width = matrix.shape[1], k, member, blocking
    cdef int64_t steps = 0
    cdef double slope, curvature, max_length, to_bound, length, bound, move, rounding
    with nogil:
        while steps < max_steps:
            for k in range(size):
                gradient[k] = residual[members[k]] - copysign(epsilon, coef[members[k]])
            centre(U, gradient)
            solve(U, gradient, direction, product)
            memset(product, 0, width * sizeof(double))
            for k in range(size):
                if direction[k] != 0:
                    subtract_multiple(product, width, -direction[k], &matrix[slots[members[k]], 0])

            slope, curvature, max_length, blocking = dot(gradient, direction, size), 0, INFINITY, 0
            for k in range(size):
                if direction[k] != 0:
                    member = members[k]
                    curvature += direction[k] * product[member]
                    bound = next_bound(coef[member], lower[member], upper[member], direction[k])
                    to_bound = (bound - coef[member]) / direction[k]
                    if to_bound < max_length:
                        max_length, blocking = to_bound, k
            length = min(max_length, slope / max(curvature, slope * ROUNDING))
            if not (slope > 0 and length > 0):
                break

            subtract_multiple(&residual[0], residual.shape[0], length, product)
            for k in range(size):
                if direction[k] != 0:
                    member, move = members[k], length * direction[k]
                    bound = next_bound(coef[member], lower[member], upper[member], direction[k])
                    rounding = ROUNDING * max(fabs(coef[member]), fabs(move))
                    if fabs(bound - coef[member]) - fabs(move) <= rounding:
                        coef[member] = bound
                        delete_row(&U[0, 0], size, k)
                    else:
                        coef[member] += move
            if U[blocking, blocking] != 0:
                break
            steps += 1
    return steps


cdef inline double next_bound(
    double coef, double lower, double upper, double direction
) noexcept nogil:
    if (coef > 0) != (direction > 0):
        return 0
    return upper if direction > 0 else lower


cdef void solve(
    double[:, ::1] U, const double* gradient, double* direction, double* ones
) noexcept nogil:
    cdef Py_ssize_t size = U.shape[0], k
    for k in range(size):
        direction[k], ones[k] = gradient[k], 1
    forward_substitute(&U[0, 0], size, direction)
    forward_substitute(&U[0, 0], size, ones)
    subtract_multiple(direction, size, dot(direction, ones, size) / dot(ones, ones, size), ones)
    back_substitute(&U[0, 0], size, direction)
    centre(U, direction)


cdef void centre(double[:, ::1] U, double* vector) noexcept nogil:
    cdef Py_ssize_t count = 0, k
    cdef double sum_ = 0
    for k in range(U.shape[0]):
        if U[k, k] != 0:
            sum_, count = sum_ + vector[k], count + 1
    for k in range(U.shape[0]):
        vector[k] = vector[k] - sum_ / count if U[k, k] != 0 else 0
