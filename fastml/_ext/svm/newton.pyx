"""Newton's method on the free variables of a local problem; see _kernels/svm/newton.py."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._ext.simd cimport LANES64, load64_first, splat64, store64_first, total64, vec64


cdef double RIDGE = 8 * DBL_EPSILON
cdef double ROUNDING = 2 * DBL_EPSILON


def factorise(gram, system, Py_ssize_t start, Py_ssize_t stop):
    cdef const double[:, ::1] matrix = gram.matrix
    cdef const int64_t[::1] slots = gram.slots, members = system.members
    cdef double[:, ::1] U = system.factor
    cdef double shift = system.shift, scale
    cdef Py_ssize_t size = U.shape[0], i, j, k
    cdef bint definite = True
    with nogil:
        for i in range(start, stop):
            for j in range(i, size):
                U[i, j] = matrix[slots[members[i]], members[j]] + shift
            U[i, i] *= 1 + RIDGE * size
            for k in range(i):
                add(&U[i, i], -U[k, i], &U[k, i], size - i)
            definite = U[i, i] > 0
            if not definite:
                break
            scale = 1 / sqrt(U[i, i])
            for j in range(i, size):
                U[i, j] *= scale
    return definite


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
                    add(product, direction[k], &matrix[slots[members[k]], 0], width)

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

            add(&residual[0], -length, product, residual.shape[0])
            for k in range(size):
                if direction[k] != 0:
                    member, move = members[k], length * direction[k]
                    bound = next_bound(coef[member], lower[member], upper[member], direction[k])
                    rounding = ROUNDING * max(fabs(coef[member]), fabs(move))
                    if fabs(bound - coef[member]) - fabs(move) <= rounding:
                        coef[member] = bound
                        remove_variable(U, k, gradient)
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
    cdef double inverse, known
    for k in range(size):
        direction[k], ones[k] = gradient[k], 1
    for k in range(size):
        inverse = 1 / U[k, k] if U[k, k] != 0 else 0
        direction[k], ones[k] = direction[k] * inverse, ones[k] * inverse
        add(direction + k + 1, -direction[k], &U[k, k + 1], size - k - 1)
        add(ones + k + 1, -ones[k], &U[k, k + 1], size - k - 1)
    add(direction, -dot(direction, ones, size) / dot(ones, ones, size), ones, size)
    for k in range(size - 1, -1, -1):
        known = dot(&U[k, k + 1], direction + k + 1, size - k - 1)
        direction[k] = (direction[k] - known) / U[k, k] if U[k, k] != 0 else 0
    centre(U, direction)


cdef void centre(double[:, ::1] U, double* vector) noexcept nogil:
    cdef Py_ssize_t count = 0, k
    cdef double sum_ = 0
    for k in range(U.shape[0]):
        if U[k, k] != 0:
            sum_, count = sum_ + vector[k], count + 1
    for k in range(U.shape[0]):
        vector[k] = vector[k] - sum_ / count if U[k, k] != 0 else 0


cdef void remove_variable(double[:, ::1] U, Py_ssize_t removed, double* row) noexcept nogil:
    cdef Py_ssize_t size = U.shape[0], k, j
    cdef double radius, cos, sin
    cdef vec64 a, b
    for k in range(size):
        row[k] = U[removed, k]
        U[removed, k] = U[k, removed] = 0
    for k in range(removed + 1, size):
        if row[k] != 0:
            radius = sqrt(U[k, k] * U[k, k] + row[k] * row[k])
            cos, sin = U[k, k] / radius, row[k] / radius
            for j from k <= j < size by LANES64:
                a, b = load64_first(&U[k, j], size - j), load64_first(row + j, size - j)
                store64_first(&U[k, j], a * cos + b * sin, size - j)
                store64_first(row + j, b * cos - a * sin, size - j)


cdef inline void add(double* to, double scale, const double* vector, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        to[j] += scale * vector[j]


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec64 sums = splat64(0)
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES64:
        sums += load64_first(a + j, n - j) * load64_first(b + j, n - j)
    return total64(sums)
