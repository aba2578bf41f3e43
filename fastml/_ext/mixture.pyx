"""One sweep of EM for Gaussian mixtures: the twin of _kernels/mixture.py."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int64_t

from fastml._ext.mixture_densities cimport normalise, score
from fastml._ext.mixture_moments cimport add_moments
from fastml._ext.mixture_panels cimport PANEL_ROWS, Densities, Moments, Tile, pack, whole_panels

from fastml._layouts import mixture as layout

PANEL = PANEL_ROWS
cdef int SCORE = layout.SCORE, NORMALISE = layout.NORMALISE, SUM = layout.SUM


def sweep(
    int steps,
    const floating[:, ::1] X,
    const double[::1] weights,
    densities,
    const double[:, ::1] origins,
    tile,
    moments,
):
    cdef Densities model = Densities(
        start(densities.heights), start(densities.means), start(densities.scales),
        start(densities.triangles), start(densities.centre), len(densities.triangles),
    )
    cdef Moments sums = Moments(
        start(moments.counts), start(moments.sums), start(moments.squares),
        moments.squares.shape[1] == 1, layout.NEGLIGIBLE_SHARE,
    )
    cdef Tile t = Tile(
        start(tile.panels), start(tile.spare), start(tile.centred), start(tile.shares),
        start(tile.log_densities), start(tile.labels), start(tile.weights), start(tile.picked),
        len(tile.shares), X.shape[1], len(tile.weights),
    )
    cdef double* log_likelihood = start(moments.log_likelihood)
    cdef int64_t[::1] rows = np.empty(t.room, np.int64)
    cdef signed char[::1] crowded = np.empty(t.k, np.int8)
    cdef Py_ssize_t first, n, length, i
    with nogil:
        for first from 0 <= first < X.shape[0] by t.room:
            n = min(t.room, X.shape[0] - first)
            length = whole_panels(n)
            for i in range(length):
                rows[i] = min(i, n - 1)
                t.weights[i] = 0.0 if i >= n else weights[first + i] if weights.shape[0] else 1.0
            pack(&X[first, 0], t.d, &rows[0], length, t.panels)
            if steps & SCORE:
                score(model, length, t)
            if steps & NORMALISE:
                log_likelihood[0] += normalise(length, t)
            if steps & SUM:
                add_moments(&X[first, 0], n, &origins[0, 0], t, &rows[0], &crowded[0], sums)


cdef double* start(array) except? NULL:
    cdef double[::1] flat = array.reshape(-1)
    return &flat[0] if flat.shape[0] else NULL
