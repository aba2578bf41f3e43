"""The objective of logistic regression, with its gradient and its curvature.

The parameters are one array with a row for each class, or a single row for two classes. Its last
column holds the intercepts of the centred columns. Costs are rough nanoseconds.
"""

from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml._backend import numba_kernels
from fastml._typing import Array
from fastml.solvers.design import Design, mirrored
from fastml.solvers.design_rows import DenseRows, Rows
from fastml.solvers.lasso_descent import Penalty, dot

MOST_HESSIAN_VALUES = 1 << 24  # 128 MB


class Point(NamedTuple):
    theta: Array
    value: float  # the weighted mean loss, plus the penalty
    gradient: Array  # of all but the L1 term


class Objective:
    """`priors` are the classes' shares of the weight; `l1` and `l2` weigh the penalty's terms."""

    def __init__(self, data: Design, priors: Array, l1: float, l2: float) -> None:
        self.data, self.priors, self.is_smooth = data, priors, l1 == 0
        self.is_penalised = l1 > 0 or l2 > 0
        self.n_scores = 1 if len(priors) == 2 else len(priors)
        self.norms = np.append(data.norms, float(data.centre))  # zero where a parameter stays zero
        penalised = np.append(np.ones(data.shape[1]), 0)
        self.l1, self.l2 = l1 * penalised, l2 * penalised
        per_value = 3 * self.n_scores if data.is_sparse else (1 + self.n_scores) / 8
        self.pass_cost = per_value * data.size + 3 * self.n_scores * data.shape[0]
        self.passes = 0

    def null_model(self) -> Array:
        """The best parameters that use no column."""
        theta, logs = np.zeros((self.n_scores, len(self.norms))), np.log(self.priors)
        if self.data.centre:
            theta[:, -1] = logs[1] - logs[0] if self.n_scores == 1 else logs - logs.mean()
        return theta

    def at(self, theta: Array) -> Point:
        self.passes += 1
        loss, sums, totals = self.data.means(partial(_loss_and_sums, *self._uncentred(theta)))
        gradient = np.column_stack([sums - totals[:, None] * self.data.drift, totals])
        penalty = sum(map(Penalty(self.l1, self.l2, False).value, theta))
        return Point(theta, loss + penalty, (gradient + self.l2 * theta) * (self.norms > 0))

    def slope(self, point: Point) -> Array:
        """The subgradient of least norm, which is zero at the optimum alone."""
        if self.is_smooth:
            return point.gradient
        at_zero: Array = point.gradient - point.gradient.clip(-self.l1, self.l1)
        signs = np.sign(point.theta)
        return np.asarray(np.where(signs == 0, at_zero, point.gradient + self.l1 * signs))

    def inverse_diagonal(self) -> Array:
        """That of the Hessian at the null model, averaged over the classes."""
        diagonal = (self.priors * (1 - self.priors)).mean() * self.norms**2 + self.l2
        return np.asarray((self.norms > 0) / np.where(self.norms > 0, diagonal, 1))

    def hessian(self, theta: Array, free: Array, classes: Array) -> Array:
        """The loss's Hessian in theta[classes][:, free], flattened. `free` rises."""
        columns, size = free[free < self.data.shape[1]], len(free)
        if not theta[:, :-1].any():  # all rows have the same curvature
            gram = np.eye(size)
            gram[: len(columns), : len(columns)] = self.data.gram(columns)
            odds = probabilities(theta[:, -1:])[classes, 0]
            return np.kron(np.diag(odds) - np.outer(odds, odds), gram)
        hessian = np.empty((len(classes), size, len(classes), size))
        pairs = list(combinations_with_replacement(range(len(classes)), 2))
        task = partial(_curvatures, *self._uncentred(theta), columns, classes[pairs])
        drift = self.data.drift[columns]
        for (a, b), lower in zip(pairs, self.data.means(task), strict=True):
            block = mirrored(lower)
            block[:-1] -= drift[:, None] * block[-1]
            block[:, :-1] -= block[:, -1:] * drift
            hessian[a, :, b] = hessian[b, :, a] = block[:size, :size] * (1 if a == b else -1)
        return hessian.reshape(len(classes) * size, -1)

    def hessian_cost(self, free: Array, together: int) -> float:
        """Of the Hessians of all classes, `together` at a time; infinite if they would not fit."""
        count, size = self.n_scores // together, together * len(free)
        if count * size**2 > MOST_HESSIAN_VALUES:
            return np.inf
        gram = self.data.gram_cost(free[free < self.data.shape[1]]) + self.pass_cost / self.n_scores
        return count * (together * (together + 1) / 2 * gram + size**3 / 100 + 10 * size**2)

    def largest_change(self, step: Array) -> float:
        """The most by which `step` changes any log odds of a row that has weight."""
        coef, intercepts = self._uncentred(step)

        def task(rows: Rows) -> float:
            scores = _scores(coef, intercepts, rows)
            change = np.abs(scores[0]) if len(scores) == 1 else np.ptp(scores, axis=0)
            return float((change * (rows.weights > 0) if len(rows.weights) else change).max())

        return self.data.reduce(task, max)

    def _uncentred(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts that go with X - origin."""
        coef = np.ascontiguousarray(theta[:, :-1])
        return coef, theta[:, -1] - self.data.offsets(coef)


def inner(a: Array, b: Array) -> float:
    return dot(a.ravel(), b.ravel())


def probabilities(scores: Array) -> Array:
    """Those of the classes that have a row of scores."""
    return np.asarray(special.expit(scores) if len(scores) == 1 else special.softmax(scores, 0))


def _scores(coef: Array, intercepts: Array, rows: Rows) -> Array:
    return rows.add_scores(coef, np.repeat(intercepts[:, None], rows.n_rows, axis=1))


def _loss_and_sums(coef: Array, intercepts: Array, rows: Rows) -> tuple[float, Array, Array]:
    kernels, totals = numba_kernels("logistic"), np.zeros(len(coef))
    if isinstance(rows, DenseRows):
        sums = np.zeros(coef.shape)
        model = rows.view, rows.origin, coef, intercepts
        return kernels.add_gradient(*model, rows.y, rows.weights, sums, totals), sums, totals
    errors = _scores(coef, intercepts, rows)
    loss = kernels.to_errors(rows.y, rows.weights, errors, totals)
    return loss, rows.correlations(errors), totals


def _curvatures(
    coef: Array, intercepts: Array, columns: Array, pairs: Array, rows: Rows
) -> tuple[Array, ...]:
    """For each pair of classes, the Gram matrix of the columns and a constant, without its sign."""
    p = probabilities(_scores(coef, intercepts, rows))
    blocks = np.zeros((len(pairs), len(columns) + 1, len(columns) + 1))
    for block, (a, b) in zip(blocks, pairs, strict=True):
        weights = rows.weighted(p[a] * (1 - p[a] if a == b else p[b]))
        if len(columns):
            block[:-1, :-1] = rows.gram(columns, weights)
        block[-1] = np.append(rows.correlations(weights[None])[0, columns], weights.sum())
    return tuple(blocks)
