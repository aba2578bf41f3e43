"""The logistic loss and its gradient, in float64."""

import numpy as np

from libc.math cimport log1p

from fastml._ext.simd cimport (
    LANES64, absolute64, equal64, exp64, iota64, lane64, less64, load64_first, maximum64, select64,
    splat64, store64_first, total64, vec64,
)
from fastml._ext.linalg.bands cimport band_correlations, band_rows, band_scores
from fastml._ext.linalg.tables cimport Dense, dense_of

cdef enum:
    ATANH_TERMS = 17


def add_gradient(
    X,
    const double[::1] origin,
    const double[:, ::1] coef,
    const double[::1] intercepts,
    const double[::1] labels,
    const double[::1] weights,
    double[:, ::1] sums,
    double[::1] totals,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = band_rows(table), first, count, k, i
    cdef double[:, ::1] work = np.empty((coef.shape[0], band))
    cdef double loss = 0
    with nogil:
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            for k in range(coef.shape[0]):
                for i in range(count):
                    work[k, i] = intercepts[k]
                band_scores(table, &origin[0], &coef[k, 0], first, count, &work[k, 0])
            loss += to_errors(labels, weights, first, count, work, &totals[0])
            band_correlations(table, &origin[0], work, 0, first, count, &sums[0, 0], NULL)
    return loss


def scores_to_errors(
    const double[::1] labels, const double[::1] weights, double[:, ::1] scores, double[::1] totals
):
    cdef double loss
    with nogil:
        loss = to_errors(labels, weights, 0, labels.shape[0], scores, &totals[0])
    return loss


cdef double to_errors(
    const double[::1] labels,
    const double[::1] weights,
    Py_ssize_t first,
    Py_ssize_t count,
    double[:, ::1] scores,
    double* totals,
) noexcept nogil:
    cdef vec64 losses = splat64(0), label, weight
    cdef Py_ssize_t i, left
    for i from 0 <= i < count by LANES64:
        left = count - i
        label = load64_first(&labels[first + i], left)
        if weights.shape[0]:
            weight = load64_first(&weights[first + i], left)
        else:
            weight = select64(less64(iota64(), splat64(left)), splat64(1), splat64(0))
        if scores.shape[0] == 1:
            losses += binary(label, weight, &scores[0, i], left, totals)
        else:
            losses += multinomial(label, weight, scores, i, left, totals)
    return total64(losses)


cdef inline vec64 binary(
    vec64 label, vec64 weight, double* scores, Py_ssize_t left, double* totals
) noexcept nogil:
    cdef vec64 sign = 1.0 - 2.0 * label, neg_margin = sign * load64_first(scores, left)
    cdef vec64 odds = exp64(-absolute64(neg_margin)), z = odds / (2.0 + odds), series = splat64(0)
    cdef vec64 wrong = select64(less64(splat64(0), neg_margin), splat64(1), odds)
    cdef vec64 error = weight * sign * wrong / (1.0 + odds)
    cdef int term
    store64_first(scores, error, left)
    totals[0] += total64(error)
    for term in range(ATANH_TERMS):
        series = series * (z * z) + 2.0 / (2 * (ATANH_TERMS - term) - 1)
    return weight * (maximum64(neg_margin, splat64(0)) + z * series)


cdef inline vec64 multinomial(
    vec64 label, vec64 weight, double[:, ::1] scores, Py_ssize_t i, Py_ssize_t left, double* totals
) noexcept nogil:
    cdef vec64 max_score = load64_first(&scores[0, i], left), own = splat64(0), others = splat64(0)
    cdef vec64 is_own, score, odds, own_odds, scale, error, beyond_one, loss
    cdef Py_ssize_t k, lane
    for k in range(1, scores.shape[0]):
        max_score = maximum64(max_score, load64_first(&scores[k, i], left))
    for k in range(scores.shape[0]):
        is_own, score = equal64(label, splat64(k)), load64_first(&scores[k, i], left) - max_score
        odds = select64(is_own, splat64(0), exp64(score))
        store64_first(&scores[k, i], odds, left)
        own, others = select64(is_own, score, own), others + odds
    own_odds = exp64(own)
    scale = weight / (own_odds + others)
    for k in range(scores.shape[0]):
        is_own = equal64(label, splat64(k))
        error = scale * select64(is_own, -others, load64_first(&scores[k, i], left))
        store64_first(&scores[k, i], error, left)
        totals[k] += total64(error)
    beyond_one, loss = (own_odds - 1.0) + others, -own
    for lane in range(LANES64):
        score = splat64(log1p(lane64(beyond_one, lane)))
        loss += select64(equal64(iota64(), splat64(lane)), score, splat64(0))
    return weight * loss
