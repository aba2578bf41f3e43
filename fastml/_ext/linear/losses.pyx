"""The losses of generalised linear models and their gradients, in float64."""

import numpy as np

from libc.math cimport log1p

from fastml._ext.simd cimport (
    LANES64, absolute64, equal64, exp64, iota64, lane64, less64, load64_first, maximum64, minimum64,
    select64, splat64, store64_first, total64, vec64,
)
from fastml._ext.linalg.bands cimport band_correlations, band_rows, band_scores
from fastml._ext.linalg.tables cimport Dense, dense_of, fetch, vector_first

cdef enum:
    ATANH_TERMS = 17
    GROUP = 4
    POISSON = 1
    SQUARED_HINGE = 2
    MAX_LOG_RATE = 300

cdef double MIN_VARIANCE = 1e-100


cdef struct Terms:
    vec64 loss, error, pearson


def add_gradient(
    int kind,
    X,
    const double[::1] origin,
    const double[:, ::1] coef,
    const double[::1] intercepts,
    const double[::1] y,
    const double[::1] weights,
    double[:, ::1] sums,
    double[::1] totals,
):
    cdef Dense table = dense_of(X)
    cdef Py_ssize_t band = band_rows(table), n_used = 0, first, count, factors, k, i, j
    cdef Py_ssize_t[::1] used = np.empty(table.n_columns, np.intp)
    cdef double[:, ::1] work = np.empty((coef.shape[0], band))
    cdef double loss = 0, pearson = 0
    with nogil:
        for j in range(table.n_columns):
            used[n_used], factors = j, 0
            for k in range(coef.shape[0]):
                factors += coef[k, j] != 0
            n_used += factors > 0
        for first from 0 <= first < table.n_rows by band:
            count = min(band, table.n_rows - first)
            for k in range(coef.shape[0]):
                for i in range(count):
                    work[k, i] = intercepts[k]
                if table.column_step == 1:
                    band_scores(table, &origin[0], &coef[k, 0], first, count, &work[k, 0])
            if table.column_step != 1:
                scores_by_columns(table, &origin[0], coef, &used[0], n_used, first, count, work)
            loss += to_errors(kind, y, weights, first, count, work, totals, &pearson)
            band_correlations(table, &origin[0], work, 0, first, count, &sums[0, 0], NULL)
    return loss, pearson


def scores_to_errors(
    int kind,
    const double[::1] y,
    const double[::1] weights,
    double[:, ::1] scores,
    double[::1] totals,
):
    cdef double loss, pearson = 0
    with nogil:
        loss = to_errors(kind, y, weights, 0, y.shape[0], scores, totals, &pearson)
    return loss, pearson


cdef void scores_by_columns(
    Dense X,
    const double* origin,
    const double[:, ::1] coef,
    const Py_ssize_t* used,
    Py_ssize_t n_used,
    Py_ssize_t first,
    Py_ssize_t count,
    double[:, ::1] scores,
) noexcept nogil:
    cdef Py_ssize_t last = n_used - 1, i, j, k, part, column
    cdef Py_ssize_t[GROUP] starts, aheads
    cdef vec64[GROUP] shifts, factors
    cdef vec64 sums, x
    cdef double* row
    for j from 0 <= j < n_used by GROUP:
        for k in range(coef.shape[0]):
            row = &scores[k, 0]
            for part in range(GROUP):
                column = used[min(j + part, last)]
                starts[part] = column * X.column_step + first
                aheads[part] = used[min(j + part + GROUP, last)] * X.column_step + first
                shifts[part] = splat64(origin[column])
                factors[part] = splat64(coef[k, column] * (j + part <= last))
            for i from 0 <= i < count by LANES64:
                sums = load64_first(row + i, count - i)
                for part in range(GROUP):
                    fetch(X.values, aheads[part] + i)
                    x = vector_first(X.values, starts[part] + i, count - i)
                    sums += (x - shifts[part]) * factors[part]
                store64_first(row + i, sums, count - i)


cdef double to_errors(
    int kind,
    const double[::1] y,
    const double[::1] weights,
    Py_ssize_t first,
    Py_ssize_t count,
    double[:, ::1] scores,
    double[::1] totals,
    double* pearson,
) noexcept nogil:
    cdef vec64 zero = splat64(0), losses = zero, statistics = zero, target, weight, score, errors
    cdef Py_ssize_t i, k, left
    cdef Terms terms
    for i from 0 <= i < count by LANES64:
        left = count - i
        target = load64_first(&y[first + i], left)
        if weights.shape[0]:
            weight = load64_first(&weights[first + i], left)
        else:
            weight = select64(less64(iota64(), splat64(left)), splat64(1), zero)
        if scores.shape[0] > 1:
            terms = multinomial(target, weight, scores, i, left)
        else:
            score = load64_first(&scores[0, i], left)
            if kind == POISSON:
                terms = poisson(target, score)
            elif kind == SQUARED_HINGE:
                terms = squared_hinge(target, score)
            else:
                terms = binomial(target, score)
            store64_first(&scores[0, i], weight * terms.error, left)
        losses += select64(less64(zero, weight), weight * terms.loss, zero)
        statistics += select64(less64(zero, weight), weight * terms.pearson, zero)
    for k in range(totals.shape[0]):
        errors = zero
        for i from 0 <= i < count by LANES64:
            errors += load64_first(&scores[k, i], count - i)
        totals[k] += total64(errors)
    pearson[0] += total64(statistics)
    return total64(losses)


cdef inline Terms binomial(vec64 label, vec64 score) noexcept nogil:
    cdef vec64 sign = 1.0 - 2.0 * label, neg_margin = sign * score
    cdef vec64 odds = exp64(-absolute64(neg_margin)), z = odds / (2.0 + odds), series = splat64(0)
    cdef vec64 is_wrong = less64(splat64(0), neg_margin)
    cdef int term
    for term in range(ATANH_TERMS):
        series = series * (z * z) + 2.0 / (2 * (ATANH_TERMS - term) - 1)
    return Terms(
        maximum64(neg_margin, splat64(0)) + z * series,
        sign * select64(is_wrong, splat64(1), odds) / (1.0 + odds),
        select64(is_wrong, splat64(1) / maximum64(odds, splat64(MIN_VARIANCE)), odds),
    )


cdef inline Terms poisson(vec64 y, vec64 score) noexcept nogil:
    score = minimum64(score, splat64(MAX_LOG_RATE))
    cdef vec64 rate = exp64(score), error = rate - y
    return Terms(rate - y * score, error, error * (error / maximum64(rate, splat64(MIN_VARIANCE))))


cdef inline Terms squared_hinge(vec64 label, vec64 score) noexcept nogil:
    cdef vec64 sign = 1.0 - 2.0 * label, slack = maximum64(1.0 + sign * score, splat64(0))
    return Terms(slack * slack, 2.0 * sign * slack, slack * slack)


cdef inline Terms multinomial(
    vec64 label, vec64 weight, double[:, ::1] scores, Py_ssize_t i, Py_ssize_t left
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
    beyond_one, loss = (own_odds - 1.0) + others, -own
    for lane in range(LANES64):
        score = splat64(log1p(lane64(beyond_one, lane)))
        loss += select64(equal64(iota64(), splat64(lane)), score, splat64(0))
    return Terms(loss, splat64(0), others / maximum64(own_odds, splat64(MIN_VARIANCE)))
