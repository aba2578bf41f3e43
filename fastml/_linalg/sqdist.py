"""Squared distances by matrix multiplication: the bound on their rounding, and their origin.

|a - b|^2 = |a|^2 - 2 a.b + |b|^2 lets one matrix product serve many pairs, but the sum cancels: its
error grows with |a|^2 + |b|^2, however near the rows are. So a and b are taken as offsets from an
origin among the rows, and a decision within the bound is made again by direct differences.
"""

import math

import numpy as np

from fastml._typing import Array

OFFSET_STEPS = 4  # a term has two factors, and each is rounded when centred and when converted


def rounding_bound(dtype: type[np.floating], product_steps: int, square_steps: int) -> float:
    """Return e such that |a|^2 - 2 a.b + |b|^2 is computed to within e * (|a|^2 + |b|^2).

    The steps are the most roundings in `dtype` that a product a_j b_j, and a square a_j^2 or b_j^2,
    can meet on the way into the result. A sum of d products has at most d, in any order. The
    rounding of the offsets is allowed for here. Overflow and underflow are left to the caller.

    Proof. Let u be the unit roundoff, and g(k) = exp(k u) - 1. A rounding multiplies each term that
    it touches by some 1 + t with |t| <= u, so k roundings change a term by at most g(k) of itself
    (Higham, Accuracy and Stability of Numerical Algorithms, 2002, section 3.1). With p steps for
    the products and s for the squares, the error is at most

        g(p) * sum_j 2 |a_j b_j| + g(s) * (|a|^2 + |b|^2).

    Now 2 |a_j b_j| <= a_j^2 + b_j^2, and g(p) + g(s) <= g(p + s). So e = g(p + s).
    """
    unit_roundoff = float(np.finfo(dtype).eps) / 2
    return math.expm1((product_steps + square_steps + 2 * OFFSET_STEPS) * unit_roundoff)


def float64_bound(d: int) -> float:
    """Return the `rounding_bound` between two float64 results: by products, and by differences.

    Both may add their d columns in any order. A term meets at most d + 3 roundings either way, and
    the squared differences expand into the same terms, so the steps add up.
    """
    return rounding_bound(np.float64, 2 * (d + 3), 2 * (d + 3))


def median_origin(sample: Array) -> Array:
    """Return the upper median of a few rows, column by column, as an origin for their table.

    Outliers do not move it. It consists of values of the data, so whole numbers stay exact, and a
    column that is mostly one value becomes mostly zero.
    """
    if len(sample) == 3:  # sorting so few values would be slow for long rows
        a, b, c = sample
        return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
    return np.array(np.sort(sample, axis=0)[len(sample) // 2])
