"""The losses of generalised linear models and their gradients, in float64.

Scores have a row for each class; one row alone is the score of class 1 against class 0, or the
logarithm of a rate. Labels are class numbers held as floats. No weights means ones.

Besides the loss, the kernels return Pearson's statistic, the sum of the squared errors over their
variances. Poisson's loss lacks the terms that depend on y alone.
"""

import math

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.design_matrix import GROUP, band_correlations, band_rows, band_scores
from fastml._kernels.simd import (
    LANES64,
    Vector,
    absolute,
    iota,
    load64_first,
    maximum,
    minimum,
    prefetch,
    registers,
    select,
    splat,
    store_first,
    total,
)
from fastml._kernels.simd.exponential import exp64
from fastml._layouts.design import Strided
from fastml._layouts.linear import MAX_LOG_RATE, POISSON, SQUARED_HINGE
from fastml._typing import Array, Read, Write

# log(1 + x) = 2 atanh(x / (2 + x)). Up to x = 1, the first term left out is below half an ulp.
ATANH_SERIES = tuple(2 / power for power in range(33, 0, -2))
MIN_VARIANCE = 1e-100  # keeps Pearson's statistic finite


@kernel
def add_gradient(
    kind: int,
    X: Strided,
    origin: Read,
    coef: Read,
    intercepts: Read,
    y: Read,
    weights: Read,
    sums: Write,
    totals: Write,
) -> tuple[float, float]:
    """Add the gradients of the loss to `sums` and `totals`; return the loss and the statistic.

    `sums` is for `coef` and `totals` for `intercepts`. X is read from memory only once.
    """
    band, loss, pearson = band_rows(X), 0.0, 0.0
    work, no_squares = np.empty((len(coef), band)), np.empty(0)
    used, n_used = np.empty(X.n_columns, np.intp), 0
    for j in range(X.n_columns):
        used[n_used], factors = j, 0
        for k in range(len(coef)):
            factors += coef[k, j] != 0
        n_used += factors > 0
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        for k in range(len(coef)):
            for i in range(count):
                work[k, i] = intercepts[k]
        if X.column_step == 1:
            band_scores(X, origin, coef, first, count, work, 0)
        else:
            _scores_by_columns(X, origin, coef, used[:n_used], first, count, work)
        found = _to_errors(kind, y[first:], weights[first:], count, work, totals)
        loss, pearson = loss + found[0], pearson + found[1]
        band_correlations(X, origin, work, 0, first, count, sums, no_squares)
    return loss, pearson


@kernel
def scores_to_errors(
    kind: int, y: Read, weights: Read, scores: Write, totals: Write
) -> tuple[float, float]:
    """Replace each score by the loss's derivative in it, and return the loss and the statistic.

    Each row's sum of those derivatives is added to `totals`, unless that is empty.
    """
    return _to_errors(kind, y, weights, len(y), scores, totals)


@helper
def _scores_by_columns(
    X: Strided, origin: Array, coef: Array, used: Array, first: int, count: int, scores: Array
) -> None:
    """Do what `band_scores` does, for the `used` columns of a Fortran-ordered table.

    It reads four at once and prefetches the next four, which halves the time of a pass from memory.
    """
    last = len(used) - 1
    for j in range(0, len(used), GROUP):
        for k in range(len(coef)):
            shifts, factors = registers(splat(0.0), GROUP), registers(splat(0.0), GROUP)
            for part in range(GROUP):
                column = used[min(j + part, last)]
                shifts[part] = splat(origin[column])
                factors[part] = splat(coef[k, column] * (j + part <= last))
            for i in range(0, count, LANES64):
                sums = load64_first(scores, (k, i), count - i)
                for part in range(GROUP):
                    start = used[min(j + part, last)] * X.column_step + first
                    ahead = used[min(j + part + GROUP, last)] * X.column_step + first
                    prefetch(X.values, ahead + i)
                    x = load64_first(X.values, start + i, count - i)
                    sums += (x - shifts[part]) * factors[part]
                store_first(scores, (k, i), sums, count - i)


@helper
def _to_errors(
    kind: int, y: Array, weights: Array, count: int, scores: Array, totals: Array
) -> tuple[float, float]:
    losses = statistics = splat(0.0)
    for i in range(0, count, LANES64):
        left = count - i
        target = load64_first(y, i, left)
        present = select(iota(target) < left, splat(1.0), 0.0)
        weight = load64_first(weights, i, left) if len(weights) else present
        if len(scores) > 1:
            loss, pearson = _multinomial(target, weight, scores, i, left)
        else:
            score = load64_first(scores, (0, i), left)
            if kind == POISSON:
                loss, error, pearson = _poisson(target, score)
            elif kind == SQUARED_HINGE:
                loss, error, pearson = _squared_hinge(target, score)
            else:
                loss, error, pearson = _binomial(target, score)
            store_first(scores, (0, i), weight * error, left)
        losses += select(weight > 0.0, weight * loss, 0.0)
        statistics += select(weight > 0.0, weight * pearson, 0.0)
    for k in range(len(totals)):
        errors = splat(0.0)
        for i in range(0, count, LANES64):
            errors += load64_first(scores, (k, i), count - i)
        totals[k] += total(errors)
    return float(total(losses)), float(total(statistics))


@inline
def _binomial(label: Vector, score: Vector) -> tuple[Vector, Vector, Vector]:
    sign = 1.0 - 2.0 * label
    neg_margin = sign * score  # the log odds against the true class
    odds = exp64(-absolute(neg_margin))
    error = sign * select(neg_margin > 0.0, 1.0, odds) / (1.0 + odds)
    z = odds / (2.0 + odds)
    series = splat(ATANH_SERIES[0])
    for term in range(1, len(ATANH_SERIES)):
        series = series * (z * z) + ATANH_SERIES[term]
    pearson = select(neg_margin > 0.0, 1.0 / maximum(odds, MIN_VARIANCE), odds)
    return maximum(neg_margin, 0.0) + z * series, error, pearson


@inline
def _poisson(y: Vector, score: Vector) -> tuple[Vector, Vector, Vector]:
    score = minimum(score, MAX_LOG_RATE)
    rate = exp64(score)
    error = rate - y
    return rate - y * score, error, error * (error / maximum(rate, MIN_VARIANCE))


@inline
def _squared_hinge(label: Vector, score: Vector) -> tuple[Vector, Vector, Vector]:
    sign = 1.0 - 2.0 * label
    slack = maximum(1.0 + sign * score, 0.0)
    return slack * slack, 2.0 * sign * slack, slack * slack


@inline
def _multinomial(
    label: Vector, weight: Vector, scores: Array, i: int, left: int
) -> tuple[Vector, Vector]:
    max_score = load64_first(scores, (0, i), left)
    for k in range(1, len(scores)):
        max_score = maximum(max_score, load64_first(scores, (k, i), left))
    # The true class is summed apart, so that a tiny error or loss keeps its digits.
    own = others = splat(0.0)
    for k in range(len(scores)):
        score = load64_first(scores, (k, i), left) - max_score
        odds = select(label == k, 0.0, exp64(score))
        store_first(scores, (k, i), odds, left)
        own, others = select(label == k, score, own), others + odds
    own_odds = exp64(own)
    scale = weight / (own_odds + others)
    for k in range(len(scores)):
        error = scale * select(label == k, -others, load64_first(scores, (k, i), left))
        store_first(scores, (k, i), error, left)
    beyond_one, loss = (own_odds - 1.0) + others, -own
    for lane in range(LANES64):
        loss += select(iota(loss) == lane, splat(math.log1p(beyond_one[lane])), 0.0)
    return loss, others / maximum(own_odds, MIN_VARIANCE)
