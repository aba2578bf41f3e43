"""One pass of EM on rows with gaps: the twin of _kernels/mixture/gap_pass.py."""

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.conditionals cimport (
    Conditionals, GapTile, add_covariances, condition, list_gaps,
)
from fastml._ext.mixture.e_step cimport score_diagonals, score_matrices
from fastml._ext.mixture.log_sum_exp cimport log_sum_exp, predict
from fastml._ext.mixture.m_step_matrices cimport add_products
from fastml._ext.mixture.m_step_variances cimport add_squares
from fastml._ext.mixture.panels cimport (
    Densities, Moments, Tile, as_densities, as_moments, as_tile, pack, start, whole_panels,
)
from fastml._ext.mixture.responsibilities cimport divide_weights
from fastml._ext.simd cimport LANES64

from fastml._layouts import mixture as layout


def pass_gaps(
    const floating[:, ::1] X, const double[::1] weights, const int64_t[::1] order,
    const int64_t[::1] bounds, densities, conditionals, const double[:, ::1] origins, tile, gaps,
    moments,
):
    cdef Densities model = as_densities(densities)
    cdef Moments sums = as_moments(moments, layout.MIN_RESPONSIBILITY)
    cdef Tile t = as_tile(tile)
    cdef Conditionals given = Conditionals(
        start(conditionals.means), start(conditionals.deviations),
        start(conditionals.inverse_deviations), start(conditionals.log_widths),
        start(conditionals.precisions), t.d, conditionals.means.shape[1],
        conditionals.precisions.shape[2],
    )
    cdef GapTile g = GapTile(
        start(gaps.rows), start(gaps.weights), <int64_t*>start(gaps.starts),
        <int64_t*>start(gaps.gap_rows), <int64_t*>start(gaps.gap_columns), start(gaps.fills),
        start(gaps.corrections), start(gaps.offsets), start(gaps.solution), start(gaps.factor),
        start(gaps.inverse), start(gaps.covariances), len(gaps.fills), len(gaps.solution) - 1,
    )
    cdef double* log_likelihood = start(moments.log_likelihood)
    cdef const double* row_weights = &weights[0] if weights.shape[0] else NULL
    cdef Py_ssize_t number, n
    cdef bint fits = True
    with nogil:
        for number in range(bounds.shape[0] - 1):
            n = bounds[number + 1] - bounds[number]
            fits = list_gaps(&X[0, 0], t.d, row_weights, &order[bounds[number]], n, g)
            if not fits:
                break
            pack(g.rows, n, g.weights, &t)
            score(model, given, n, g, t)
            log_likelihood[0] += log_sum_exp(whole_panels(n), t)
            if sums.counts == NULL:
                predict(whole_panels(n), t)
                fill_with_means(given.K, n, g, t)
            else:
                add_moments(given, &origins[0, 0], n, g, t, sums)
    return fits


cdef void score(
    Densities model, Conditionals given, Py_ssize_t n, GapTile g, Tile t
) noexcept nogil:
    cdef Py_ssize_t d = t.d, c, i
    cdef Densities some = model
    cdef Tile own = t
    own.k = 1 if g.starts[n] else t.k
    for c from 0 <= c < t.k by LANES64:
        condition(given, c, n, g)
    for c from 0 <= c < t.k by own.k:
        own.resp = t.resp + c * t.capacity
        some.log_normalisers, some.means = model.log_normalisers + c, model.means + c * d
        fill(g.fills + c, given.K, n, g, t, False)
        if model.n_factors:
            some.precisions_chol = model.precisions_chol + c % model.n_factors * d * d
            score_matrices(some, whole_panels(n), own, g.rows)
        else:
            some.scales = model.scales + (c if model.is_spherical else c * d)
            score_diagonals(some, whole_panels(n), own, g.rows)
    for c in range(t.k):
        for i in range(n):
            t.resp[c * t.capacity + i] += g.corrections[i * given.K + c]


cdef void add_moments(
    Conditionals given, const double* origins, Py_ssize_t n, GapTile g, Tile t, Moments sums
) noexcept nogil:
    cdef Py_ssize_t d = t.d, c, i
    cdef Moments some = sums
    cdef Tile own = t
    own.k = 1 if g.starts[n] else t.k
    divide_weights(whole_panels(n), t)
    for i in range(whole_panels(n)):
        t.totals[i] = 1  # each component would divide again
    for c from 0 <= c < t.k by own.k:
        own.resp = t.resp + c * t.capacity
        some.counts, some.sums = sums.counts + c, sums.sums + c * d
        fill(g.fills + c, given.K, n, g, t, True)
        if given.precisions != NULL:
            some.squares = sums.squares + c * d * d
            add_products(g.rows, n, origins + c * d, own, some)
        else:
            some.squares = sums.squares + c * d
            add_squares(g.rows, n, origins + c * d, own, some)
    for c from 0 <= c < t.k by LANES64:
        add_covariances(given, c, n, t.resp, t.k, t.capacity, g)


cdef inline void fill(
    const double* fills, Py_ssize_t K, Py_ssize_t n, GapTile g, Tile t, bint rows_too
) noexcept nogil:
    cdef Py_ssize_t gap, i, j
    for gap in range(g.starts[n]):
        i, j = g.gap_rows[gap], g.gap_columns[gap]
        t.columns[j * t.capacity + i] = fills[gap * K]
        if rows_too:
            g.rows[i * t.d + j] = fills[gap * K]


cdef void fill_with_means(Py_ssize_t K, Py_ssize_t n, GapTile g, Tile t) noexcept nogil:
    cdef Py_ssize_t gap, i, c
    cdef double mean
    for gap in range(g.starts[n]):
        i, mean = g.gap_rows[gap], 0
        for c in range(t.k):
            mean += t.resp[c * t.capacity + i] * g.fills[gap * K + c]
        t.columns[g.gap_columns[gap] * t.capacity + i] = mean
