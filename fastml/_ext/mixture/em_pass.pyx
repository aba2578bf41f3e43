"""One pass of EM for Gaussian mixtures: the twin of _kernels/mixture/em_pass.py."""

from cython cimport floating

from fastml._ext.mixture.e_step cimport score_diagonals, score_matrices
from fastml._ext.mixture.log_sum_exp cimport log_sum_exp, predict
from fastml._ext.mixture.panels cimport (
    PANEL_ROWS, Densities, Moments, Tile, as_densities, as_moments, as_tile, pack, start,
    whole_panels,
)
from fastml._ext.mixture.m_step_matrices cimport add_products
from fastml._ext.mixture.m_step_variances cimport add_squares

from fastml._layouts import mixture as layout

PANEL = PANEL_ROWS
cdef int SCORE = layout.SCORE, EXPONENTIATE = layout.EXPONENTIATE
cdef int PREDICT = layout.PREDICT, SUM = layout.SUM


def pass_matrices(
    int steps, const floating[:, ::1] X, const double[::1] weights, densities,
    const double[:, ::1] origins, tile, moments,
):
    run_pass(True, steps, X, weights, densities, origins, tile, moments)


def pass_diagonals(
    int steps, const floating[:, ::1] X, const double[::1] weights, densities,
    const double[:, ::1] origins, tile, moments,
):
    run_pass(False, steps, X, weights, densities, origins, tile, moments)


cdef run_pass(
    bint matrices, int steps, const floating[:, ::1] X, const double[::1] weights, densities,
    const double[:, ::1] origins, tile, moments,
):
    cdef Densities model = as_densities(densities)
    cdef Moments sums = as_moments(moments, layout.MIN_RESPONSIBILITY)
    cdef Tile t = as_tile(tile)
    cdef double* log_likelihood = start(moments.log_likelihood)
    cdef Py_ssize_t first, n, length
    with nogil:
        for first from 0 <= first < X.shape[0] by t.capacity:
            n = min(t.capacity, X.shape[0] - first)
            length = whole_panels(n)
            pack(&X[first, 0], n, &weights[first] if weights.shape[0] else NULL, &t)
            if steps & SCORE and matrices:
                score_matrices(model, length, t, &X[first, 0] + n * t.d)
            elif steps & SCORE:
                score_diagonals(model, length, t, &X[first, 0] + n * t.d)
            if steps & EXPONENTIATE:
                log_likelihood[0] += log_sum_exp(length, t)
            if steps & PREDICT:
                predict(length, t)
            if steps & SUM and matrices:
                add_products(&X[first, 0], n, &origins[0, 0], t, sums)
            elif steps & SUM:
                add_squares(&X[first, 0], n, &origins[0, 0], t, sums)
