"""One pass of EM for Gaussian mixtures: the twin of _kernels/mixture/em_pass.py."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture.e_step cimport score_diagonals, score_matrices
from fastml._ext.mixture.log_sum_exp cimport log_sum_exp, predict
from fastml._ext.mixture.panels cimport PANEL_ROWS, Densities, Moments, Tile, pack, whole_panels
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
    cdef Densities model = Densities(
        start(densities.log_normalisers), start(densities.means), start(densities.scales),
        start(densities.precisions_chol), start(densities.centre), len(densities.precisions_chol),
        densities.scales.shape[1] == 1,
    )
    cdef Moments sums = Moments(
        start(moments.counts), start(moments.sums), start(moments.squares),
        layout.MIN_RESPONSIBILITY,
    )
    cdef Tile t = Tile(
        start(tile.columns), start(tile.scratch), start(tile.offsets), start(tile.band),
        start(tile.distances), start(tile.resp), start(tile.totals), start(tile.log_densities),
        start(tile.labels), start(tile.weights), start(tile.gathered), <int64_t*>start(tile.rows),
        <int64_t*>start(tile.dense), len(tile.resp), X.shape[1], len(tile.weights),
    )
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


cdef double* start(array) except? NULL:
    # A memoryview costs several times as much, and the GIL is held meanwhile.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* first = view.buf if view.len else NULL
    PyBuffer_Release(&view)
    return <double*>first
