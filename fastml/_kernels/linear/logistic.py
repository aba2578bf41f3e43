"""The logistic loss and its gradient, in float64.

Scores have a row for each class; one row alone is the log odds of class 1 against class 0. Labels
are class numbers held as floats. No weights means ones.
"""

import math

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.design_matrix import band_correlations, band_rows, band_scores
from fastml._kernels.simd import (
    LANES64,
    Vector,
    absolute,
    iota,
    load64_first,
    maximum,
    select,
    splat,
    store_first,
    total,
)
from fastml._kernels.simd.exponential import exp64
from fastml._layouts.design import Strided
from fastml._typing import Array, Read, Write

# log(1 + x) = 2 atanh(x / (2 + x)). Up to x = 1, the first term left out is below half an ulp.
ATANH_SERIES = tuple(2 / power for power in range(33, 0, -2))


@kernel
def add_gradient(
    X: Strided,
    origin: Read,
    coef: Read,
    intercepts: Read,
    labels: Read,
    weights: Read,
    sums: Write,
    totals: Write,
) -> float:
    """Add the gradients of the loss to `sums` and `totals`, and return the loss.

    `sums` is for `coef` and `totals` for `intercepts`. X is read from memory only once.
    """
    band, loss = band_rows(X), 0.0
    work, no_squares = np.empty((len(coef), band)), np.empty(0)
    for first in range(0, X.n_rows, band):
        count = min(band, X.n_rows - first)
        for k in range(len(coef)):
            for i in range(count):
                work[k, i] = intercepts[k]
        band_scores(X, origin, coef, first, count, work, 0)
        loss += _to_errors(labels[first:], weights[first:], count, work, totals)
        band_correlations(X, origin, work, 0, first, count, sums, no_squares)
    return loss


@kernel
def scores_to_errors(labels: Read, weights: Read, scores: Write, totals: Write) -> float:
    """Replace each score by the derivative of the loss with respect to it, and return the loss.

    Each class's sum of those derivatives is added to `totals`.
    """
    return _to_errors(labels, weights, len(labels), scores, totals)


@helper
def _to_errors(labels: Array, weights: Array, count: int, scores: Array, totals: Array) -> float:
    losses = splat(0.0)
    for i in range(0, count, LANES64):
        left = count - i
        label = load64_first(labels, i, left)
        present = select(iota(label) < left, splat(1.0), 0.0)
        weight = load64_first(weights, i, left) if len(weights) else present
        if len(scores) == 1:
            losses += _binary(label, weight, scores, i, left, totals)
        else:
            losses += _multinomial(label, weight, scores, i, left, totals)
    return float(total(losses))


@inline
def _binary(
    label: Vector, weight: Vector, scores: Array, i: int, left: int, totals: Array
) -> Vector:
    sign = 1.0 - 2.0 * label
    neg_margin = sign * load64_first(scores, (0, i), left)  # the log odds against the true class
    odds = exp64(-absolute(neg_margin))
    error = weight * sign * select(neg_margin > 0.0, 1.0, odds) / (1.0 + odds)
    store_first(scores, (0, i), error, left)
    totals[0] += total(error)
    z = odds / (2.0 + odds)
    series = splat(ATANH_SERIES[0])
    for term in range(1, len(ATANH_SERIES)):
        series = series * (z * z) + ATANH_SERIES[term]
    return weight * (maximum(neg_margin, 0.0) + z * series)


@inline
def _multinomial(
    label: Vector, weight: Vector, scores: Array, i: int, left: int, totals: Array
) -> Vector:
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
        totals[k] += total(error)
    beyond_one, loss = (own_odds - 1.0) + others, -own
    for lane in range(LANES64):
        loss += select(iota(loss) == lane, splat(math.log1p(beyond_one[lane])), 0.0)
    return weight * loss
