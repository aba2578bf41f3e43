# The second half of the E-step on one tile: the twin of _kernels/mixture/log_sum_exp.py.

from libc.math cimport INFINITY, M_LN2, M_SQRT1_2

from fastml._ext.mixture.panels cimport MAX_VECTORS, PANEL_ROWS, VECTORS, Tile, fill
from fastml._ext.simd cimport (
    LANES64, less64, load64, maximum64, not_inlined, select64, splat64, store64, total64, vec64,
)


cdef extern from "simd.h" nogil:
    const double UNDERFLOW "EXP_UNDERFLOW"
    void exponentiate "exponentiate64"(vec64* x, int count)

cdef enum:
    LOG_TERMS = 10


cdef inline double log_sum_exp(Py_ssize_t length, Tile t) noexcept nogil:
    cdef vec64[MAX_VECTORS] maxima, values, totals
    cdef vec64 zero = splat64(0), likelihood = zero, log_density, weight
    cdef Py_ssize_t row, c, v
    for row from 0 <= row < length by PANEL_ROWS:
        fill(maxima, VECTORS, -INFINITY)
        fill(totals, VECTORS, 0)
        for c in range(t.k):
            for v in range(VECTORS):
                values[v] = load64(t.resp + c * t.capacity + row + v * LANES64)
                maxima[v] = maximum64(values[v], maxima[v])
        for c in range(t.k):
            for v in range(VECTORS):
                values[v] = load64(t.resp + c * t.capacity + row + v * LANES64) - maxima[v]
                values[v] = maximum64(values[v], splat64(UNDERFLOW))
            exponentiate(values, VECTORS)
            for v in range(VECTORS):
                store64(t.resp + c * t.capacity + row + v * LANES64, values[v])
                totals[v] += values[v]
        for v in range(VECTORS):
            store64(t.log_densities + row + v * LANES64, maxima[v])
            store64(t.totals + row + v * LANES64, totals[v])
    for row from 0 <= row < length by LANES64:
        log_density = load64(t.log_densities + row) + logarithm(load64(t.totals + row))
        store64(t.log_densities + row, log_density)
        weight = load64(t.weights + row)
        likelihood += select64(less64(zero, weight), weight * log_density, zero)
    return total64(likelihood)


cdef inline not_inlined predict(Py_ssize_t length, Tile t) noexcept nogil:
    cdef vec64[MAX_VECTORS] scales, labels
    cdef vec64 relative
    cdef Py_ssize_t row, c, v
    for row from 0 <= row < length by PANEL_ROWS:
        fill(labels, VECTORS, 0)
        for v in range(VECTORS):
            scales[v] = splat64(1) / load64(t.totals + row + v * LANES64)
        for c in range(t.k - 1, -1, -1):
            for v in range(VECTORS):
                relative = load64(t.resp + c * t.capacity + row + v * LANES64)
                labels[v] = select64(less64(relative, splat64(1)), labels[v], splat64(c))
                store64(t.resp + c * t.capacity + row + v * LANES64, relative * scales[v])
        for v in range(VECTORS):
            store64(t.labels + row + v * LANES64, labels[v])


cdef inline vec64 logarithm(vec64 x) noexcept nogil:
    cdef vec64 halvings = splat64(0), series = splat64(0), large, t
    cdef int step, power, term
    for step in range(5):
        power = 16 >> step
        large = less64(splat64((1 << power) * M_SQRT1_2), x)
        x = select64(large, x * (1.0 / (1 << power)), x)
        halvings = select64(large, halvings + <double>power, halvings)
    t = (x - 1.0) / (x + 1.0)
    for term in range(LOG_TERMS):
        series = series * (t * t) + 2.0 / (2 * (LOG_TERMS - term) - 1)
    return series * t + halvings * M_LN2
