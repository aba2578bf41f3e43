"""Sequential minimal optimisation on a local kernel matrix; see _kernels/svm/smo.py."""

import numpy as np

from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t

from fastml._ext.simd cimport (
    LANES64,
    absolute64,
    equal64,
    greatest64,
    iota64,
    lane64,
    least64,
    less64,
    less_equal64,
    load64,
    load64_first,
    maximum64,
    minimum64,
    select64,
    splat64,
    store64,
    store64_first,
    vec64,
)
from fastml._ext.svm.tiles cimport (
    PRECOMPUTED,
    WIDTH,
    Function,
    fill_panels,
    gather,
    point_values,
    unpack,
)


cdef double ROUNDING = 2 * DBL_EPSILON
cdef double MIN_CURVATURE = 1e-300


cdef struct Variables:
    double* coef
    double* residual
    double* lower
    double* upper
    Py_ssize_t n


cdef struct Rows:
    double* matrix
    Py_ssize_t width
    int64_t* slots
    Py_ssize_t filled
    const double* panels
    Py_ssize_t d
    Function function


cdef struct Penalties:
    vec64 rise
    vec64 fall


cdef struct Choice:
    Py_ssize_t index
    double value


cdef struct Outcome:
    int64_t steps
    double max_up
    double min_down


def slopes(variables, double epsilon, double[::1] up, double[::1] down):
    cdef Variables x = variables_of(variables)
    cdef Py_ssize_t t
    cdef Penalties slope
    cdef vec64 residual
    with nogil:
        for t from 0 <= t < x.n by LANES64:
            slope, residual = penalty_slopes(x, epsilon, t), load64_first(x.residual + t, x.n - t)
            store64_first(&up[t], residual - slope.rise, x.n - t)
            store64_first(&down[t], residual - slope.fall, x.n - t)


def smo(gram, variables, double epsilon, double tol, int64_t max_steps, double[:, ::1] scratch):
    cdef Variables x = variables_of(variables)
    cdef Rows rows = rows_of(gram)
    cdef const double[::1] diagonal = gram.diagonal
    cdef Outcome end
    with nogil:
        end = run_smo(&rows, &diagonal[0], x, epsilon, tol, max_steps, &scratch[0, 0])
    return end.steps, end.max_up - end.min_down


def smo_pairs(
    const floating[:, ::1] X,
    const double[::1] origin,
    function,
    pairs,
    Py_ssize_t max_rows,
    double tol,
    int64_t max_steps,
    Py_ssize_t start,
    Py_ssize_t stop,
    results,
    double[::1] workspace,
):
    cdef const int64_t[::1] ordered = pairs.rows, starts = pairs.starts
    cdef const int64_t[::1] firsts = pairs.first, seconds = pairs.second
    cdef const double[::1] bound = pairs.bound
    cdef double[:, ::1] dual_coef = results.dual_coef
    cdef double[::1] intercept = results.intercept, gap = results.gap
    cdef int64_t[::1] steps = results.steps
    cdef int64_t[:, ::1] indices = np.empty((3, max_rows), np.int64)
    cdef double[:, ::1] values = np.empty((4, max_rows))
    cdef int64_t* positions = &indices[0, 0]
    cdef int64_t* members = &indices[1, 0]
    cdef Py_ssize_t d = origin.shape[0], pair, first, second, split, n, t
    cdef double* diagonal
    cdef double* panels
    cdef double l1_norm, largest, rounding
    cdef Variables x
    cdef Rows rows
    cdef Outcome end
    x.coef, x.residual = &values[0, 0], &values[1, 0]
    x.lower, x.upper = &values[2, 0], &values[3, 0]
    rows.matrix, rows.slots = &workspace[0], &indices[2, 0]
    rows.d, rows.function = d, unpack(function)
    with nogil:
        for pair in range(start, stop):
            first, second = firsts[pair], seconds[pair]
            split = starts[first + 1] - starts[first]
            x.n = n = split + starts[second + 1] - starts[second]
            if n > max_rows:
                continue
            for t in range(n):
                positions[t] = starts[first] + t if t < split else starts[second] + t - split
                members[t], rows.slots[t], x.coef[t] = ordered[positions[t]], -1, 0
                if t < split:
                    x.residual[t], x.lower[t], x.upper[t] = 1, 0, bound[positions[t]]
                else:
                    x.residual[t], x.lower[t], x.upper[t] = -1, -bound[positions[t]], 0

            rows.width, rows.filled = (n + WIDTH - 1) // WIDTH * WIDTH, 0
            diagonal = rows.matrix + n * rows.width
            rows.panels = panels = diagonal + 4 * rows.width
            if rows.function.kind == PRECOMPUTED:
                gather(&X[0, 0], X.shape[1], members, n, rows.matrix, rows.slots, diagonal)
            else:
                fill_panels(rows.function, &X[0, 0], d, members, n, &origin[0], panels, diagonal)
            end = run_smo(&rows, diagonal, x, 0, tol, max_steps, diagonal + rows.width)

            l1_norm = largest = 0
            for t in range(n):
                l1_norm, largest = l1_norm + fabs(x.coef[t]), max(largest, fabs(diagonal[t]))
            rounding = ROUNDING * (l1_norm * largest + 1) * sqrt(end.steps)
            if not (end.steps and end.max_up - end.min_down + rounding <= tol):
                continue
            intercept[pair] = (end.max_up + end.min_down) / 2
            steps[pair], gap[pair] = end.steps, end.max_up - end.min_down
            for t in range(n):
                dual_coef[second - 1 if t < split else first, positions[t]] = x.coef[t]


cdef Outcome run_smo(
    Rows* rows,
    const double* diagonal,
    Variables x,
    double epsilon,
    double tol,
    int64_t max_steps,
    double* scratch,
) noexcept nogil:
    cdef Py_ssize_t width = rows.width, t, i, j
    cdef double* residual = scratch
    cdef double* rise = scratch + width
    cdef double* fall = scratch + 2 * width
    cdef const double* row
    cdef int64_t steps = 0
    cdef double violation, pair_curvature, step
    cdef Penalties slope
    cdef Choice max_up, min_down
    for t from 0 <= t < width by LANES64:
        slope = penalty_slopes(x, epsilon, t)
        store64(residual + t, load64_first(x.residual + t, x.n - t))
        store64(rise + t, slope.rise)
        store64(fall + t, slope.fall)
    for t in range(x.n):
        rows.filled += rows.slots[t] >= 0

    max_up = update_and_select_first(residual, rise, 0, residual, residual, width)
    while True:
        i = max_up.index
        row = ensure_row(rows, i)
        min_down = select_second(residual, fall, max_up.value, diagonal[i], diagonal, row, width)
        if not max_up.value - min_down.value > tol or steps == max_steps:
            break
        j = min_down.index
        violation = max_up.value - (residual[j] - fall[j])
        pair_curvature = lane64(curvature(diagonal[i], splat64(diagonal[j]), splat64(row[j])), 0)
        if not violation > ROUNDING * fabs(max_up.value):
            break
        step = take_step(x, i, j, violation / pair_curvature)
        if step == 0:
            break
        slope = penalty_slopes(x, epsilon, i)
        rise[i], fall[i] = lane64(slope.rise, 0), lane64(slope.fall, 0)
        slope = penalty_slopes(x, epsilon, j)
        rise[j], fall[j] = lane64(slope.rise, 0), lane64(slope.fall, 0)
        max_up = update_and_select_first(residual, rise, step, row, ensure_row(rows, j), width)
        steps += 1

    for t from 0 <= t < x.n by LANES64:
        store64_first(x.residual + t, load64(residual + t), x.n - t)
    return Outcome(steps, max_up.value, min_down.value)


cdef Variables variables_of(variables):
    """Return pointers into the arrays, which the caller must keep alive."""
    cdef double[::1] coef = variables.coef, residual = variables.residual
    cdef double[::1] lower = variables.lower, upper = variables.upper
    return Variables(&coef[0], &residual[0], &lower[0], &upper[0], coef.shape[0])


cdef Rows rows_of(gram):
    cdef double[:, ::1] matrix = gram.matrix
    cdef int64_t[::1] slots = gram.slots
    cdef const double[:, :, ::1] panels = gram.panels
    cdef Rows rows
    rows.matrix, rows.width, rows.slots, rows.filled = &matrix[0, 0], matrix.shape[1], &slots[0], 0
    rows.panels, rows.d, rows.function = &panels[0, 0, 0], panels.shape[1], unpack(gram.function)
    return rows


cdef inline Penalties penalty_slopes(Variables x, double epsilon, Py_ssize_t t) noexcept nogil:
    cdef Py_ssize_t left = x.n - t
    cdef vec64 coef = load64_first(x.coef + t, left), slope = splat64(epsilon), zero = splat64(0)
    cdef vec64 rise = select64(less64(coef, zero), -slope, slope)
    cdef vec64 fall = select64(less64(zero, coef), slope, -slope)
    return Penalties(
        select64(less64(coef, load64_first(x.upper + t, left)), rise, splat64(INFINITY)),
        select64(less64(load64_first(x.lower + t, left), coef), fall, splat64(-INFINITY)),
    )


cdef const double* ensure_row(Rows* rows, Py_ssize_t i) noexcept nogil:
    cdef const double* point
    cdef double* row
    cdef Py_ssize_t t
    if rows.slots[i] < 0:
        point = rows.panels + i // WIDTH * rows.d * WIDTH + i % WIDTH
        row = rows.matrix + rows.filled * rows.width
        for t from 0 <= t < rows.width by WIDTH:
            point_values(rows.function, rows.panels + t * rows.d, rows.d, point, WIDTH, row + t)
        rows.slots[i] = rows.filled
        rows.filled += 1
    return rows.matrix + rows.slots[i] * rows.width


cdef inline vec64 curvature(double k_ii, vec64 k_jj, vec64 k_ij) noexcept nogil:
    cdef vec64 both = k_jj + k_ii
    return maximum64(both - k_ij * 2.0, absolute64(both) * ROUNDING + MIN_CURVATURE)


cdef inline Choice select_second(
    const double* residual,
    const double* fall,
    double max_up,
    double k_ii,
    const double* diagonal,
    const double* row,
    Py_ssize_t width,
) noexcept nogil:
    cdef vec64 best = splat64(-1), chosen = splat64(0), index = iota64()
    cdef vec64 min_down = splat64(INFINITY)
    cdef vec64 down, violation, decrease
    cdef Py_ssize_t t
    for t from 0 <= t < width by LANES64:
        down = load64(residual + t) - load64(fall + t)
        violation = max_up - down
        decrease = violation * violation / curvature(k_ii, load64(diagonal + t), load64(row + t))
        decrease = select64(less64(splat64(0), violation), decrease, splat64(-2))
        chosen = select64(less_equal64(best, decrease), index, chosen)
        best, min_down = maximum64(decrease, best), minimum64(down, min_down)
        index += <double>LANES64
    return Choice(last_best(best, chosen), least64(min_down))


cdef inline double take_step(
    Variables x, Py_ssize_t i, Py_ssize_t j, double newton_step
) noexcept nogil:
    cdef double* coef = x.coef
    cdef double high = 0 if coef[i] < 0 else x.upper[i]
    cdef double low = 0 if coef[j] > 0 else x.lower[j]
    cdef double step = min(newton_step, high - coef[i], coef[j] - low)
    cdef double rounding = ROUNDING * max(fabs(coef[i]), fabs(coef[j]), step)
    if not rounding < newton_step:
        return 0
    coef[i] = high if high - coef[i] - step <= rounding else coef[i] + step
    coef[j] = low if coef[j] - low - step <= rounding else coef[j] - step
    return step


cdef inline Choice update_and_select_first(
    double* residual,
    const double* rise,
    double step,
    const double* row_i,
    const double* row_j,
    Py_ssize_t width,
) noexcept nogil:
    cdef vec64 best = splat64(-DBL_MAX), chosen = splat64(0), index = iota64(), updated, up
    cdef Py_ssize_t t
    for t from 0 <= t < width by LANES64:
        updated = load64(residual + t) - (load64(row_i + t) - load64(row_j + t)) * step
        store64(residual + t, updated)
        up = updated - load64(rise + t)
        chosen = select64(less_equal64(best, up), index, chosen)
        best = maximum64(up, best)
        index += <double>LANES64
    return Choice(last_best(best, chosen), greatest64(best))


cdef inline Py_ssize_t last_best(vec64 best, vec64 chosen) noexcept nogil:
    cdef vec64 winners = equal64(best, splat64(greatest64(best)))
    return <Py_ssize_t>greatest64(select64(winners, chosen, splat64(0)))
