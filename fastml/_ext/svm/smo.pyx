"""Sequential minimal optimisation on a local kernel matrix; see _kernels/svm/smo.py."""

import numpy as np

from libc.float cimport DBL_EPSILON, DBL_MAX, FLT_EPSILON, FLT_MAX
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t

from fastml._ext.linalg.microkernel cimport lanes_of
from fastml._ext.linalg.tables cimport Dense, submatrix, transposed, values_of
from fastml._ext.simd cimport (
    LANES64, less64, load64_first, select64, splat64, store64_first, vec, vec32, vec64,
)
from fastml._ext.svm.lanes cimport (
    absolute, block_of, greatest, if_less, if_less_equal, iota, item, least, load_as64, matrix_of,
    maximum, minimum, set_item, splat, store_from64,
)
from fastml._ext.svm.tiles cimport (
    PRECOMPUTED, RBF, VECTORS, Function, fill_panels, gather, point_values, tile_width, unpack,
)

from fastml._layouts.svm import FLOAT32_TOL, STEERING_FACTOR


cdef double ROUNDING = 2 * DBL_EPSILON
cdef double MIN_CURVATURE = 1e-300
cdef double MARGIN = 0.1
cdef double OVER_RELAXATION = 1.4


cdef struct Variables:
    double* coef
    double* residual
    double* lower
    double* upper
    Py_ssize_t n


cdef struct Rows:  # the matrix and the panels have the type of the diagonal
    const void* matrix
    Py_ssize_t vectors  # in a row
    int64_t* slots
    Py_ssize_t filled
    const void* panels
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
    double largest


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


def smo(gram, variables, double epsilon, double tol, int64_t max_steps, scratch):
    cdef Variables x = variables_of(variables)
    cdef Rows rows = rows_of(gram)
    cdef const void* diagonal = values_of(gram.diagonal).start
    cdef Dense lines = matrix_of(scratch)
    cdef const void* start = lines.values.start
    cdef Outcome end
    with nogil:
        if lines.values.is_float32:
            end = run_smo(&rows, <vec32*>diagonal, x, epsilon, tol, max_steps, <vec32*>start)
        else:
            end = run_smo(&rows, <vec64*>diagonal, x, epsilon, tol, max_steps, <vec64*>start)
    return end.steps, end.max_up - end.min_down


def smo_pairs(
    X,
    const double[::1] origin,
    function,
    rounded,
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
    cdef double[:, ::1] values = np.empty((5, max_rows))
    cdef int64_t* positions = &indices[0, 0]
    cdef int64_t* members = &indices[1, 0]
    cdef double* before = &values[4, 0]
    cdef Variables x = Variables(&values[0, 0], &values[1, 0], &values[2, 0], &values[3, 0], 0)
    cdef bint steers = rounded is not None
    cdef Dense table = matrix_of(X), table32 = matrix_of(rounded.X if steers else X)
    cdef const double[::1] error_factors = rounded.error_factors if steers else origin
    cdef double goal = max(STEERING_FACTOR * tol, FLOAT32_TOL), l1_norm, drift, rounding
    cdef Function f = unpack(function), unit = Function(RBF, 1, 0, 0)
    cdef Py_ssize_t pair, first, second, split, t
    cdef Outcome end, far
    with nogil:
        for pair in range(start, stop):
            first, second = firsts[pair], seconds[pair]
            split = starts[first + 1] - starts[first]
            x.n = split + starts[second + 1] - starts[second]
            if x.n > max_rows:
                continue
            for t in range(x.n):
                positions[t] = starts[first] + t if t < split else starts[second] + t - split
                members[t], x.coef[t] = ordered[positions[t]], 0
                x.lower[t] = 0 if t < split else -bound[positions[t]]
                x.upper[t] = bound[positions[t]] if t < split else 0

            far = Outcome(0, -INFINITY, INFINITY, 0)
            if steers:
                end = solve_pair(
                    table32, NULL, unit, members, &indices[2, 0], x, goal, max_steps,
                    <vec32*>&workspace[0],
                )
                if end.steps == max_steps:
                    continue
                far = drop_far(&error_factors[0], end, positions, members, &x)
            for t in range(x.n):
                before[t] = x.coef[t]
            end = solve_pair(
                table, &origin[0], f, members, &indices[2, 0], x, tol, max_steps - far.steps,
                <vec64*>&workspace[0],
            )

            end.steps, l1_norm, drift = end.steps + far.steps, 0, 0
            for t in range(x.n):
                l1_norm, drift = l1_norm + fabs(x.coef[t]), drift + fabs(x.coef[t] - before[t])
            end.max_up = max(end.max_up, far.max_up + drift)
            end.min_down = min(end.min_down, far.min_down - drift)
            rounding = ROUNDING * (l1_norm * end.largest + 1) * sqrt(end.steps)
            if not (end.steps and end.max_up - end.min_down + rounding <= tol):
                continue
            intercept[pair] = (end.max_up + end.min_down) / 2
            steps[pair], gap[pair] = end.steps, end.max_up - end.min_down
            for t in range(x.n):
                dual_coef[first if x.lower[t] < 0 else second - 1, positions[t]] = x.coef[t]


cdef Outcome solve_pair(
    Dense X, const double* origin, Function function, const int64_t* members, int64_t* slots,
    Variables x, double tol, int64_t max_steps, vec* workspace,
) noexcept nogil:
    cdef Py_ssize_t vectors = ((x.n - 1) // tile_width(workspace) + 1) * VECTORS, t
    cdef vec* diagonal = workspace + x.n * vectors
    cdef vec* panels = diagonal + 4 * vectors
    cdef Rows rows = Rows(workspace, vectors, slots, 0, panels, X.n_columns, function)
    cdef Outcome end
    if function.kind != PRECOMPUTED:
        X.n_rows = x.n
        for t in range(x.n):
            slots[t] = -1
        fill_panels(function, X, members, origin, panels, diagonal)
    else:
        gather(X, members, x.n, <double*>workspace, slots, <double*>diagonal)
    compute_residual(&rows, x, diagonal + vectors)
    end = run_smo(&rows, diagonal, x, 0, tol, max_steps, diagonal + vectors)
    if vec is vec32:
        compute_residual(&rows, x, diagonal + vectors)
    for t in range(x.n):
        end.largest = max(end.largest, fabs(item(diagonal, t)))
    return end


cdef void compute_residual(Rows* rows, Variables x, vec* scratch) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(scratch), v, s, t
    cdef vec* row
    cdef vec64 updated
    for t in range(x.n):
        x.residual[t] = -1 if x.lower[t] < 0 else 1
    for v from 0 <= v < rows.vectors by VECTORS:
        for s in range(x.n):
            if x.coef[s] == 0:
                continue
            if rows.slots[s] < 0:
                compute_tile(rows, s, v, scratch + v)
            row = scratch if rows.slots[s] < 0 else <vec*>rows.matrix + rows.slots[s] * rows.vectors
            for t from v * lanes <= t < min((v + VECTORS) * lanes, x.n) by LANES64:
                updated = load64_first(x.residual + t, x.n - t) - load_as64(row, t) * x.coef[s]
                store64_first(x.residual + t, updated, x.n - t)


cdef Outcome drop_far(
    const double* error_factors, Outcome end, int64_t* positions, int64_t* rows, Variables* x
) noexcept nogil:
    cdef double low = min(end.max_up, end.min_down) - MARGIN, size = 0, error
    cdef double high = max(end.max_up, end.min_down) + MARGIN
    cdef Outcome far = Outcome(end.steps, -INFINITY, INFINITY, 0)
    cdef Py_ssize_t kept = 0, t
    for t in range(x.n):
        size += fabs(x.coef[t]) * error_factors[rows[t]]
    for t in range(x.n):
        error = size * error_factors[rows[t]]
        if x.coef[t] == 0 and x.lower[t] == 0 and x.residual[t] + error < low:
            far.max_up = max(far.max_up, x.residual[t] + error)
        elif x.coef[t] == 0 and x.upper[t] == 0 and x.residual[t] - error > high:
            far.min_down = min(far.min_down, x.residual[t] - error)
        else:
            positions[kept], rows[kept], x.coef[kept] = positions[t], rows[t], x.coef[t]
            x.lower[kept], x.upper[kept] = x.lower[t], x.upper[t]
            kept += 1
    x.n = kept
    return far


cdef Outcome run_smo(
    Rows* rows, vec* diagonal, Variables x, double epsilon, double tol, int64_t max_steps,
    vec* scratch,
) noexcept nogil:
    cdef Py_ssize_t vectors = rows.vectors, t, i, j
    cdef vec* residual = scratch
    cdef vec* rise = scratch + vectors
    cdef vec* fall = scratch + 2 * vectors
    cdef vec* row
    cdef int64_t steps = 0
    cdef double relaxation = OVER_RELAXATION if vec is vec32 else 1, violation, step
    cdef vec k_ii, pair_curvature
    cdef Penalties slope
    cdef Choice max_up, min_down
    for t from 0 <= t < vectors * lanes_of(scratch) by LANES64:
        slope = penalty_slopes(x, epsilon, t)
        store_from64(residual, t, load64_first(x.residual + t, x.n - t))
        store_from64(rise, t, slope.rise)
        store_from64(fall, t, slope.fall)
    rows.filled = 0
    for t in range(x.n):
        rows.filled += rows.slots[t] >= 0

    max_up = update_and_select_first(residual, rise, 0, residual, residual, vectors)
    while True:
        i = max_up.index
        row, k_ii = ensure_row(rows, i, scratch), splat(scratch, item(diagonal, i))
        min_down = select_second(residual, fall, max_up.value, k_ii, diagonal, row, vectors)
        if not max_up.value - min_down.value > tol or steps == max_steps:
            break
        j = min_down.index
        violation = max_up.value - (item(residual, j) - item(fall, j))
        pair_curvature = curvature(k_ii, splat(row, item(diagonal, j)), splat(row, item(row, j)))
        if not violation > rounding_of(row) * fabs(max_up.value):
            break
        step = take_step(x, i, j, relaxation * violation / item(&pair_curvature, 0))
        if step == 0:
            break
        set_slopes(x, epsilon, i, rise, fall)
        set_slopes(x, epsilon, j, rise, fall)
        max_up = update_and_select_first(
            residual, rise, step, row, ensure_row(rows, j, scratch), vectors
        )
        steps += 1

    for t from 0 <= t < x.n by LANES64:
        store64_first(x.residual + t, load_as64(residual, t), x.n - t)
    return Outcome(steps, max_up.value, min_down.value, 0)


cdef Variables variables_of(variables):
    """Return pointers into the arrays, which the caller must keep alive."""
    cdef double[::1] coef = variables.coef, residual = variables.residual
    cdef double[::1] lower = variables.lower, upper = variables.upper
    return Variables(&coef[0], &residual[0], &lower[0], &upper[0], coef.shape[0])


cdef Rows rows_of(gram):
    cdef int64_t[::1] slots = gram.slots
    cdef Py_ssize_t vectors = gram.diagonal.nbytes // sizeof(vec64)
    return Rows(
        matrix_of(gram.matrix).values.start, vectors, &slots[0], 0,
        values_of(gram.panels.ravel()).start, gram.panels.shape[1], unpack(gram.function),
    )


cdef inline Penalties penalty_slopes(Variables x, double epsilon, Py_ssize_t t) noexcept nogil:
    cdef Py_ssize_t left = x.n - t
    cdef vec64 coef = load64_first(x.coef + t, left), slope = splat64(epsilon), zero = splat64(0)
    cdef vec64 rise = select64(less64(coef, zero), -slope, slope)
    cdef vec64 fall = select64(less64(zero, coef), slope, -slope)
    return Penalties(
        select64(less64(coef, load64_first(x.upper + t, left)), rise, splat64(INFINITY)),
        select64(less64(load64_first(x.lower + t, left), coef), fall, splat64(-INFINITY)),
    )


cdef inline void set_slopes(
    Variables x, double epsilon, Py_ssize_t t, vec* rise, vec* fall
) noexcept nogil:
    cdef double coef = x.coef[t]
    set_item(rise, t, (-epsilon if coef < 0 else epsilon) if coef < x.upper[t] else INFINITY)
    set_item(fall, t, (epsilon if coef > 0 else -epsilon) if coef > x.lower[t] else -INFINITY)


cdef inline void compute_tile(Rows* rows, Py_ssize_t i, Py_ssize_t v, vec* out) noexcept nogil:
    """Write the tile of row i that starts at its vector v."""
    cdef Py_ssize_t width = tile_width(out), d = rows.d
    cdef vec* panels = <vec*>rows.panels
    cdef Dense own = block_of(panels + i // width * d * VECTORS, d, width, width)
    point_values(rows.function, panels + v * d, transposed(submatrix(own, 0, i % width, d, 1)), out)


cdef vec* ensure_row(Rows* rows, Py_ssize_t i, vec* like) noexcept nogil:
    cdef vec* row = <vec*>rows.matrix + rows.filled * rows.vectors
    cdef Py_ssize_t v
    if rows.slots[i] < 0:
        for v from 0 <= v < rows.vectors by VECTORS:
            compute_tile(rows, i, v, row + v)
        rows.slots[i] = rows.filled
        rows.filled += 1
    return <vec*>rows.matrix + rows.slots[i] * rows.vectors


cdef inline double rounding_of(vec* like) noexcept nogil:
    return 2 * (FLT_EPSILON if vec is vec32 else DBL_EPSILON)


cdef inline vec curvature(vec k_ii, vec k_jj, vec k_ij) noexcept nogil:
    cdef vec both = k_jj + k_ii
    cdef vec floor = absolute(both) * splat(&both, rounding_of(&both)) + splat(&both, MIN_CURVATURE)
    return maximum(both - k_ij * splat(&both, 2), floor)


cdef inline Choice select_second(
    vec* residual, vec* fall, double max_up, vec k_ii, vec* diagonal, vec* row, Py_ssize_t vectors
) noexcept nogil:
    cdef vec best = splat(row, -1), chosen = splat(row, 0), index = iota(row)
    cdef vec min_down = splat(row, INFINITY), down, violation, decrease
    cdef Py_ssize_t v
    for v in range(vectors):
        down = residual[v] - fall[v]
        violation = splat(row, max_up) - down
        decrease = violation * violation / curvature(k_ii, diagonal[v], row[v])
        decrease = if_less(splat(row, 0), violation, decrease, splat(row, -2))
        chosen = if_less_equal(best, decrease, index, chosen)
        best, min_down = maximum(decrease, best), minimum(down, min_down)
        index += splat(row, lanes_of(row))
    return Choice(last_best(best, chosen), least(min_down))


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
    vec* residual, vec* rise, double step, vec* row_i, vec* row_j, Py_ssize_t vectors
) noexcept nogil:
    cdef vec best = splat(rise, -FLT_MAX if vec is vec32 else -DBL_MAX)
    cdef vec chosen = splat(rise, 0), index = iota(rise), up
    cdef Py_ssize_t v
    for v in range(vectors):
        residual[v] = residual[v] - (row_i[v] - row_j[v]) * splat(rise, step)
        up = residual[v] - rise[v]
        chosen = if_less_equal(best, up, index, chosen)
        best = maximum(up, best)
        index += splat(rise, lanes_of(rise))
    return Choice(last_best(best, chosen), greatest(best))


cdef inline Py_ssize_t last_best(vec best, vec chosen) noexcept nogil:
    cdef vec winners = if_less_equal(splat(&best, greatest(best)), best, chosen, splat(&best, 0))
    return <Py_ssize_t>greatest(winners)
