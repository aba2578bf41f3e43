"""The objective of logistic regression, with its gradient and its curvature.

The parameters are one array with a row for each class, or a single row for two classes. Its last
column holds the intercepts of the centred columns. Costs are rough nanoseconds.
"""

import copy
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fastml._backend import kernels
from fastml._linalg.design_matrix import MIN_NORM, Design, mirrored
from fastml._linalg.design_rows import DenseRows, Rows
from fastml._linalg.matmul import dot
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ROUNDING, ElasticNetPenalty

MAX_HESSIAN_VALUES = 1 << 24  # 128 MB
GRADIENT_ROUNDING = 2.0**-43  # relative to the size of a gradient's terms
MAX_CENTRINGS = 4  # passes to find the columns' means, each of which gains 14 digits
MAX_CENTRE_ERROR = 1e3  # in spreads of a column: about an origin this near, a variance is accurate


def choose_route(n_values: int) -> str:
    """Return "matrix" if a Hessian of so many values may be formed, or else "matrix-free"."""
    return "matrix" if n_values <= MAX_HESSIAN_VALUES else "matrix-free"


class Point(NamedTuple):
    """Parameters, with the objective's value and gradient there."""

    theta: Array
    value: float  # the weighted mean loss, plus the penalty
    gradient: Array  # of all but the L1 term


class LogisticObjective:
    """The weighted mean logistic or softmax loss of a design, plus an elastic-net penalty.

    `priors` are the classes' shares of the weight, and `l1` and `l2` multiply the penalty's terms.

    Attributes
    ----------
    norms : ndarray
        The scale of each column of theta, which is zero where a parameter stays zero.
    shift : ndarray
        How far `recentred` has moved each column's centre from its mean.
    original : LogisticObjective or None
        The objective of the data as they were given, if far rows have been moved since.
    """

    def __init__(self, data: Design, priors: Array, l1: float, l2: float) -> None:
        self.data, self.priors, self.is_smooth = data, priors, l1 == 0
        self.is_penalised = l1 > 0 or l2 > 0
        self.n_scores = 1 if len(priors) == 2 else len(priors)
        self.norms = np.append(data.norms, float(data.centre))
        penalised = np.append(np.ones(data.shape[1]), 0)
        self.l1, self.l2 = l1 * penalised, l2 * penalised
        per_value = 3 * self.n_scores if data.is_sparse else (1 + self.n_scores) / 8
        self.pass_cost = per_value * data.size + 3 * self.n_scores * data.shape[0]
        self.passes, self.shift, self.negligible = 0, np.zeros(data.shape[1]), 0.0
        # The origin of a sparse column with implicit zeros must stay zero.
        self.is_movable = (
            data.centre & (data.norms > 0) & ((data.origin != 0) | (not data.is_sparse))
        )
        self.mean_weight = data.weight / data.shape[0]
        self.original: LogisticObjective | None = None
        self._null_slopes: Array | None = None

    def null_model(self) -> Array:
        """Return the best parameters that use no column."""
        theta, logs = np.zeros((self.n_scores, len(self.norms))), np.log(self.priors)
        if self.data.centre:
            theta[:, -1] = logs[1] - logs[0] if self.n_scores == 1 else logs - logs.mean()
        return theta

    def null_slopes(self) -> Array:
        """Return the loss's gradient in the coefficients at the null model."""
        if self._null_slopes is None:
            self.at(self.null_model())
        return np.asarray(self._null_slopes)

    def at(self, theta: Array) -> Point:
        """Evaluate the objective and its gradient at `theta`, in one pass over X."""
        self.passes += 1
        loss, sums, totals = self.data.means(partial(_loss_and_sums, *self.uncentred(theta)))
        gradient = self._gradient(sums, totals)
        if self._null_slopes is None and np.array_equal(theta, self.null_model()):
            self._null_slopes = gradient[:, :-1]
        return Point(theta, loss + self.penalty(theta), gradient + self.l2 * theta)

    def penalty(self, theta: Array) -> float:
        return sum(map(ElasticNetPenalty(self.l1, self.l2, False).value, theta))

    def gradient_and_noise(
        self, sums: Array, totals: Array, first: Array, second: Array, size: Array
    ) -> tuple[Array, Array, Array]:
        """Return the gradient and each column's rounding error, from the mean `error_moments`.

        The third result is each column's spread on the scale of that rounding, about the best
        origin that it could have.
        """
        squares = np.append(second + size * self.data.mean_offset**2, size)
        spread = (second - first * (first / (size or 1)) * self.is_movable).clip(0)
        noise = GRADIENT_ROUNDING * np.sqrt(squares)
        return self._gradient(sums, totals), noise, np.sqrt(spread)

    def noise(self, theta: Array) -> Array:
        """Return, for each column of theta, a bound on the rounding error of the gradient."""
        task = partial(_own_error_moments, *self.uncentred(theta), self.mean_weight)
        return self.gradient_and_noise(*self.data.means(task))[1]

    def recentred(self, theta: Array) -> tuple[Self, Array]:
        """Return this objective and `theta` on columns standardised by the rows with a loss.

        A far row sets its column's mean and norm. Once its class is certain they say nothing of
        the curvature, and taking such a mean off the other values would erase their digits.
        """
        moved = self
        for _ in range(MAX_CENTRINGS):
            data, before = moved.data, moved
            task = partial(_moments_by_error, *moved.uncentred(theta), self.negligible)
            total, sums, squares = data.means(task)
            if not total > 0:
                break
            offset = sums / total * (data.centre & (data.norms > 0))
            variance = (squares / total - offset**2).clip(0)
            origin = data.origin + offset * self.is_movable
            origin[np.abs(origin) < ROUNDING * np.abs(data.origin)] = 0  # all that is left of it
            mean_offset = offset - (origin - data.origin)
            mean_offset[self.is_movable] = 0
            moved = before.about(origin, mean_offset)
            theta = moved.converted(theta, before)
            # The chance of another class, on average, is the sum of the classes' curvatures.
            relative = np.append(variance, 1) * total / (self.priors * (1 - self.priors)).sum()
            known = (self.norms > 0) & (relative > MIN_NORM**2)
            moved.norms = np.where(known, np.sqrt(relative), self.norms)
            if (np.abs(offset) <= MAX_CENTRE_ERROR * np.sqrt(variance))[self.is_movable].all():
                break
        return moved, theta

    def about(self, origin: Array, mean_offset: Array) -> Self:
        """Return this objective on columns centred at origin + mean_offset."""
        moved = copy.copy(self)
        moved.data = self.data.about(origin, mean_offset)
        moved.shift = (
            self.shift + (origin - self.data.origin) + (mean_offset - self.data.mean_offset)
        )
        return moved

    def converted(self, theta: Array, source: "LogisticObjective") -> Array:
        """Convert parameters of `source`, whose columns have other centres, to this objective."""
        shift = (self.data.origin - source.data.origin) + (
            self.data.mean_offset - source.data.mean_offset
        )
        return np.column_stack([theta[:, :-1], theta[:, -1] + (theta[:, :-1] * shift).sum(1)])

    def with_negligible(self, negligible: float) -> Self:
        """Return a copy whose Hessian and centres ignore probabilities below `negligible`."""
        other = copy.copy(self)
        other.negligible = negligible
        return other

    def pseudo_gradient(self, point: Point) -> Array:
        """Return the subgradient of least norm, which is zero only at the optimum."""
        if self.is_smooth:
            return point.gradient
        at_zero: Array = point.gradient - point.gradient.clip(-self.l1, self.l1)
        signs = np.sign(point.theta)
        return np.asarray(np.where(signs == 0, at_zero, point.gradient + self.l1 * signs))

    def inverse_diagonal(self) -> Array:
        """Return the inverse of the Hessian's diagonal at the null model, as a class average."""
        diagonal = (self.priors * (1 - self.priors)).mean() * self.norms**2 + self.l2
        return np.asarray((self.norms > 0) / np.where(self.norms > 0, diagonal, 1))

    def min_curvature(self) -> Array:
        """Return the penalty's curvature, plus a floor for when all probabilities are 0 or 1."""
        return np.asarray(self.l2 + (ROUNDING * self.norms) ** 2)

    def hessian(self, theta: Array, free: Array, classes: Array) -> Array:
        """Return the loss's Hessian in the flattened theta[classes][:, free]. `free` is sorted."""
        columns, size = free[free < self.data.shape[1]], len(free)
        if not (theta[:, :-1].any() or self.shift.any() or self.negligible):  # equal row weights
            gram = np.eye(size)
            gram[: len(columns), : len(columns)] = self.data.gram(columns)
            odds = probabilities(theta[:, -1:])[classes, 0]
            return np.kron(np.diag(odds) - np.outer(odds, odds), gram)
        hessian = np.empty((len(classes), size, len(classes), size))
        pairs = list(combinations_with_replacement(range(len(classes)), 2))
        task = partial(
            _curvatures, *self.uncentred(theta), self.negligible, columns, classes[pairs]
        )
        mean_offset = self.data.mean_offset[columns]
        for (a, b), lower in zip(pairs, self.data.means(task), strict=True):
            block = mirrored(lower)
            block[:-1] -= mean_offset[:, None] * block[-1]
            block[:, :-1] -= block[:, -1:] * mean_offset
            hessian[a, :, b] = hessian[b, :, a] = block[:size, :size] * (1 if a == b else -1)
        return hessian.reshape(len(classes) * size, -1)

    def hessian_cost(self, free: Array, n_coupled: int) -> float:
        """Estimate the cost of the Hessian in blocks of `n_coupled` classes.

        The cost is infinite if the blocks exceed `MAX_HESSIAN_VALUES`.
        """
        count, size = self.n_scores // n_coupled, n_coupled * len(free)
        if choose_route(count * size**2) == "matrix-free":
            return np.inf
        gram = self.data.gram_cost(free[free < self.data.shape[1]]) + self.pass_cost / self.n_scores
        return count * (n_coupled * (n_coupled + 1) / 2 * gram + size**3 / 100 + 10 * size**2)

    def uncentred(self, theta: Array) -> tuple[Array, Array]:
        """Return the coefficients and intercepts that apply to X - origin."""
        coef = np.ascontiguousarray(theta[:, :-1])
        return coef, theta[:, -1] - self.data.offsets(coef)

    def _gradient(self, sums: Array, totals: Array) -> Array:
        gradient = np.column_stack([sums - totals[:, None] * self.data.mean_offset, totals])
        return np.asarray(gradient * (self.norms > 0))


def inner(a: Array, b: Array) -> float:
    return dot(a.ravel(), b.ravel())


def probabilities(scores: Array) -> Array:
    """Return the probabilities of the classes that have a row in `scores`."""
    return np.asarray(special.expit(scores) if len(scores) == 1 else special.softmax(scores, 0))


def relative_scores(scores: Array, rows: Rows) -> tuple[Array, Array]:
    """Return each class's log odds against the row's own class, and a mask of the own classes."""
    scores = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
    is_own = np.arange(len(scores))[:, None] == rows.y
    return scores - (scores * is_own).sum(0), is_own


def error_moments(errors: Array, mean_weight: float, rows: Rows) -> tuple[Array, ...]:
    """Return the gradient's sums, then the column moments weighted by the squared errors.

    An error is a class's probability minus its indicator. The moments bound the gradient's
    rounding.
    """
    errors, squares = errors[1:] if len(errors) == 2 else errors, np.zeros(len(rows.origin))
    sizes = rows.weighted(rows.weighted((errors * errors).max(0)) / mean_weight)
    errors = rows.weighted(errors)
    sums = rows.correlations(np.vstack([sizes, errors]), squares)
    return sums[1:], errors.sum(1), sums[0], squares, sizes.sum()


def wrong_class_probabilities(
    coef: Array, intercepts: Array, negligible: float, rows: Rows
) -> tuple[Array, Array]:
    """Return the probabilities of each row's wrong classes, and a mask of its own class."""
    scores, is_own = relative_scores(_scores(coef, intercepts, rows), rows)
    p = special.softmax(scores, 0)
    return p * ((p >= negligible) & ~is_own), is_own


def _own_error_moments(
    coef: Array, intercepts: Array, mean_weight: float, rows: Rows
) -> tuple[Array, ...]:
    errors, is_own = wrong_class_probabilities(coef, intercepts, 0, rows)
    return error_moments(errors - is_own * errors.sum(0), mean_weight, rows)


def _moments_by_error(
    coef: Array, intercepts: Array, negligible: float, rows: Rows
) -> tuple[Array, ...]:
    weights = rows.weighted(wrong_class_probabilities(coef, intercepts, negligible, rows)[0].sum(0))
    squares = np.zeros(len(rows.origin))
    return weights.sum(), rows.correlations(weights[None], squares)[0], squares


def _scores(coef: Array, intercepts: Array, rows: Rows) -> Array:
    return rows.add_scores(coef, np.repeat(intercepts[:, None], rows.n_rows, axis=1))


def _loss_and_sums(coef: Array, intercepts: Array, rows: Rows) -> tuple[float, Array, Array]:
    logistic, totals = kernels.linear.logistic, np.zeros(len(coef))
    if isinstance(rows, DenseRows):
        sums = np.zeros(coef.shape)
        model = rows.view, rows.origin, coef, intercepts
        return logistic.add_gradient(*model, rows.y, rows.weights, sums, totals), sums, totals
    errors = _scores(coef, intercepts, rows)
    loss = logistic.scores_to_errors(rows.y, rows.weights, errors, totals)
    return loss, rows.correlations(errors), totals


def _curvatures(
    coef: Array, intercepts: Array, negligible: float, columns: Array, pairs: Array, rows: Rows
) -> tuple[Array, ...]:
    """Return the Hessian's block for each pair of classes, without its sign.

    A block is a weighted Gram matrix of the columns followed by a constant.
    """
    scores = _scores(coef, intercepts, rows)
    # Subtracting a probability from one would lose the curvature of a row that is nearly certain.
    if len(scores) == 1:
        odds = np.exp(-np.abs(scores))
        p = 1 / (1 + odds)
        rest = odds * p
    else:
        p = special.softmax(scores, 0)
        p[p < negligible] = 0
        is_top = p > 0.5
        rest = np.where(is_top, (p * ~is_top).sum(0), 1 - p)
    rest[rest < negligible] = 0
    blocks = np.zeros((len(pairs), len(columns) + 1, len(columns) + 1))
    for block, (a, b) in zip(blocks, pairs, strict=True):
        weights = rows.weighted(p[a] * (rest[a] if a == b else p[b]))
        if len(columns):
            block[:-1, :-1] = rows.gram(columns, weights)
            block[-1, :-1] = rows.correlations(weights[None])[0, columns]
        block[-1, -1] = weights.sum()
    return tuple(blocks)
