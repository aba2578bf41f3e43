"""A step of Adam or of SGD over all parameters, with the L2 penalty, in one pass.

The C compiler vectorises the plain loops. Their scalars have the type of the arrays, or they would
be computed in float64.
"""

from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport fabs, sqrt

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, total64, vec64

cdef enum:
    SPAN = 256  # parameters that are squared and then updated, while they are in the cache


def adam_step(
    floating[::1] parameters,
    const floating[::1] gradient,
    floating[:, ::1] moments,
    Py_ssize_t n_coefs,
    double decay,
    double rate,
    double beta_1,
    double beta_2,
    double epsilon,
):
    cdef floating tiny = FLT_MIN if floating is float else DBL_MIN, floor = weight_floor(tiny)
    cdef floating kept_1 = beta_1, kept_2 = beta_2, new_1 = 1 - beta_1, new_2 = 1 - beta_2
    cdef floating step = rate, guard = max(epsilon, tiny), penalty, grad, mean, square, root
    cdef Py_ssize_t first = 0, stop, j
    cdef vec64 squares = splat64(0)
    with nogil:
        while first < parameters.shape[0]:
            stop, penalty = parameters.shape[0], 0
            if first < n_coefs:
                stop, penalty = min(first + SPAN, n_coefs), decay
                squares += squares_of(&parameters[first], stop - first)
            for j in range(first, stop):
                grad = gradient[j] + parameters[j] * penalty
                mean = moments[0, j] * kept_1 + grad * new_1
                square = moments[1, j] * kept_2 + grad * grad * new_2
                root = sqrt(square)
                parameters[j] = flushed(parameters[j] - mean * step / (root + guard), floor)
                moments[0, j], moments[1, j] = flushed(mean, tiny), flushed(square, tiny)
            first = stop
    return total64(squares)


def momentum_step(
    floating[::1] parameters,
    const floating[::1] gradient,
    floating[:, ::1] moments,
    Py_ssize_t n_coefs,
    double decay,
    double rate,
    double momentum,
    bint nesterov,
):
    cdef floating tiny = FLT_MIN if floating is float else DBL_MIN, floor = weight_floor(tiny)
    cdef floating kept = momentum, factor = rate, penalty, step, velocity, move
    cdef Py_ssize_t first = 0, stop, j
    cdef vec64 squares = splat64(0)
    with nogil:
        while first < parameters.shape[0]:
            stop, penalty = parameters.shape[0], 0
            if first < n_coefs:
                stop, penalty = min(first + SPAN, n_coefs), decay
                squares += squares_of(&parameters[first], stop - first)
            for j in range(first, stop):
                step = (gradient[j] + parameters[j] * penalty) * factor
                velocity = moments[0, j] * kept - step
                move = velocity * kept - step if nesterov else velocity
                parameters[j] = flushed(parameters[j] + move, floor)
                moments[0, j] = flushed(velocity, tiny)
            first = stop
    return total64(squares)


cdef inline floating weight_floor(floating tiny) noexcept nogil:
    cdef floating eps = FLT_EPSILON if floating is float else DBL_EPSILON
    return tiny / (eps * eps)


cdef inline floating flushed(floating value, floating floor) noexcept nogil:
    cdef floating size = fabs(value), zero = 0
    return zero if size < floor else value


cdef inline vec64 squares_of(floating* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES64, j
    cdef vec64 x = load64_first(&values[whole], count - whole), sums = x * x
    for j from 0 <= j < whole by LANES64:
        x = load64(&values[j])
        sums += x * x
    return sums
