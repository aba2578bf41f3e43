"""The two-loop recursion of L-BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.4)."""

from fastml._ext.simd cimport LANES64, load64, load64_first, splat64, total64, vec64


def first_loop(
    const double[:, :, ::1] pairs,
    const Py_ssize_t[::1] order,
    const double[::1] mask,
    double[::1] curvatures,
    double[::1] alphas,
    double[::1] step,
):
    cdef Py_ssize_t latest = -1, place, i
    with nogil:
        for place in range(order.shape[0] - 1, -1, -1):
            i = order[place]
            curvatures[i] = inner(&pairs[i, 0, 0], &pairs[i, 1, 0], mask)
            if curvatures[i] > 0:
                alphas[i] = inner(&pairs[i, 0, 0], &step[0], mask) / curvatures[i]
                add_multiple(&step[0], -alphas[i], &pairs[i, 1, 0], mask)
                latest = i if latest < 0 else latest
    return latest


def second_loop(
    const double[:, :, ::1] pairs,
    const Py_ssize_t[::1] order,
    const double[::1] mask,
    const double[::1] curvatures,
    const double[::1] alphas,
    double[::1] step,
):
    cdef Py_ssize_t place, i
    cdef double factor
    with nogil:
        for place in range(order.shape[0]):
            i = order[place]
            if curvatures[i] > 0:
                factor = alphas[i] - inner(&pairs[i, 1, 0], &step[0], mask) / curvatures[i]
                add_multiple(&step[0], factor, &pairs[i, 0, 0], mask)


def update_matrix(double[:, ::1] matrix, const double[::1] gained, const double[::1] lost):
    cdef Py_ssize_t i, j
    cdef double a, b
    with nogil:
        for i in range(matrix.shape[0]):
            a, b = gained[i], lost[i]
            for j in range(matrix.shape[1]):
                matrix[i, j] += a * gained[j] - b * lost[j]


cdef inline double inner(const double* a, const double* b, const double[::1] mask) noexcept nogil:
    cdef Py_ssize_t left = mask.shape[0] % LANES64, whole = mask.shape[0] - left, j
    cdef vec64 sums = splat64(0), last
    for j from 0 <= j < whole by LANES64:
        sums += load64(&a[j]) * load64(&mask[j]) * load64(&b[j])
    last = load64_first(&a[whole], left) * load64_first(&mask[whole], left)
    return total64(sums + last * load64_first(&b[whole], left))


cdef void add_multiple(
    double* values, double factor, const double* other, const double[::1] mask
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(mask.shape[0]):
        values[j] += factor * other[j] * mask[j]
