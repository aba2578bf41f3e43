"""A mean loss plus an elastic-net penalty, with its gradient and its curvature.

The parameters are one array with a row for each score. Its last column holds the intercepts of the
centred columns. Costs are rough nanoseconds.
"""

import copy
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from fastml._linalg.design_matrix import MIN_NORM, Design, mirrored
from fastml._linalg.matmul import dot
from fastml._typing import Array
from fastml.solvers.linear.glm import passes
from fastml.solvers.linear.glm.losses import Loss
from fastml.solvers.linear.glm.passes import Predictor
from fastml.solvers.linear.lasso.descent import ROUNDING

MAX_HESSIAN_VALUES = 1 << 24  # 128 MB
GRADIENT_ROUNDING = 2.0**-43  # relative to the size of a gradient's terms
MAX_SMALL_BLOCK = 64  # columns; with more, Gram matrices are as fast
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
    penalty: float
    pearson: float  # the mean of the squared errors over their variances


class GLMObjective:
    """The weighted mean loss of a design, plus an elastic-net penalty.

    `l1` and `l2` multiply the penalty's terms. Each is a number, or has one for each column.

    Attributes
    ----------
    norms : ndarray
        The scale of each column of theta, which is zero where a parameter stays zero.
    is_penalised, has_penalty : bool
        Whether all the columns that vary have a penalty, and whether any has.
    shift : ndarray
        How far `recentred` has moved each column's centre from its mean.
    original : GLMObjective or None
        The objective of the data as they were given, if far rows have been moved since.
    """

    def __init__(
        self, data: Design, loss: Loss, l1: Array | float = 0.0, l2: Array | float = 0.0
    ) -> None:
        self.data, self.loss, self.n_scores = data, loss, len(loss.null_scores)
        self.norms = np.append(data.norms, float(data.centre))
        self._fixed = np.flatnonzero(self.norms == 0)
        self._set_penalty(l1, l2)
        per_value = 3 * self.n_scores if data.is_sparse else (1 + self.n_scores) / 8
        self.pass_cost = per_value * data.size + 3 * self.n_scores * data.shape[0]
        self.passes, self.shift, self.negligible = 0, np.zeros(data.shape[1]), 0.0
        # The origin of a sparse column with implicit zeros must stay zero.
        self.is_movable = (
            data.centre & (data.norms > 0) & ((data.origin != 0) | (not data.is_sparse))
        )
        self.mean_weight = data.weight / data.shape[0]
        self.original: GLMObjective | None = None
        self._null_slopes: Array | None = None

    def null_model(self) -> Array:
        """Return the best parameters that use no column."""
        theta = np.zeros((self.n_scores, len(self.norms)))
        theta[:, -1] = self.loss.null_scores * self.data.centre
        return theta

    def null_slopes(self) -> Array:
        """Return the loss's gradient in the coefficients at the null model."""
        if self._null_slopes is None:
            self.at(self.null_model())
        return np.asarray(self._null_slopes)

    def at(self, theta: Array) -> Point:
        """Evaluate the objective and its gradient at `theta`, in one pass over X."""
        self.passes += 1
        loss, pearson, *sums = self.data.means(partial(passes.gradient_sums, self.predictor(theta)))
        gradient = self._gradient(*sums)
        if self._null_slopes is None and self._is_null(theta):
            self._null_slopes = gradient[:, :-1]
        if self.has_l2:
            gradient = gradient + self.l2 * theta
        value = max(loss + self.loss.constant, 0.0) + (penalty := self.penalty(theta))
        return Point(theta, value, gradient, penalty, pearson)

    def penalty(self, theta: Array) -> float:
        value = inner(self.l2 * theta, theta) / 2 if self.has_l2 else 0.0
        return (
            value if self.is_smooth else value + float(np.einsum("kj,j->", np.abs(theta), self.l1))
        )

    def rounding(self, point: Point) -> float:
        """Return a bound on the rounding error of the point's value."""
        return ROUNDING * point.value + self.loss.rounding

    def with_penalty(self, l1: Array | float, l2: Array | float) -> Self:
        """Return the same loss with another penalty."""
        other = copy.copy(self)
        other._set_penalty(l1, l2)
        other.original = self.original and self.original.with_penalty(l1, l2)
        return other

    def repenalised(self, point: Point, source: "GLMObjective") -> Point:
        """Convert a point of `source`, which has another penalty, without a pass over X."""
        penalty, gradient = self.penalty(point.theta), point.gradient
        if self.has_l2 or source.has_l2:
            gradient = gradient + (self.l2 - source.l2) * point.theta
        value = point.value - point.penalty + penalty
        return point._replace(value=value, gradient=gradient, penalty=penalty)

    def restricted_to(self, columns: Array) -> "GLMObjective":
        """Return the objective of a copy of some columns."""
        other = GLMObjective(self.data.take(columns), self.loss, self.l1[columns], self.l2[columns])
        other.shift, other._null_slopes = self.shift[columns], self.null_slopes()[:, columns]
        return other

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
        task = partial(passes.own_error_moments, self.predictor(theta), self.mean_weight)
        return self.gradient_and_noise(*self.data.means(task))[1]

    def recentred(self, theta: Array) -> tuple[Self, Array]:
        """Return this objective and `theta` on columns standardised by the rows with a loss.

        A far row sets its column's mean and norm. Once its class is certain they say nothing of
        the curvature, and taking such a mean off the other values would erase their digits.
        """
        moved = self
        for _ in range(MAX_CENTRINGS):
            data, before = moved.data, moved
            task = partial(passes.moments_by_uncertainty, moved.predictor(theta), self.negligible)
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
            relative = np.append(variance, 1) * total / self.loss.null_uncertainty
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

    def converted(self, theta: Array, source: "GLMObjective") -> Array:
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
        diagonal = self.loss.null_curvature * self.norms**2 + self.l2
        return np.asarray((self.norms > 0) / np.where(self.norms > 0, diagonal, 1))

    def min_curvature(self) -> Array:
        """Return the penalty's curvature, plus a floor for when all probabilities are 0 or 1."""
        return np.asarray(self.l2 + self.loss.scale * (ROUNDING * self.norms) ** 2)

    def hessian(self, theta: Array, free: Array, classes: Array) -> Array:
        """Return the loss's Hessian in the flattened theta[classes][:, free]. `free` is sorted."""
        columns, size = free[free < self.data.shape[1]], len(free)
        if self._is_null(theta) and not (self.shift.any() or self.negligible):  # equal row weights
            gram = np.eye(size)
            gram[: len(columns), : len(columns)] = self.data.gram(columns)
            curvatures, p = self.loss.curvatures(theta[:, -1:], np.zeros(1), 0)
            coupling = -p[classes] * p[classes].T
            np.fill_diagonal(coupling, curvatures[classes])
            blocks: Array = coupling[:, None, :, None] * gram[:, None]
            return blocks.reshape(len(classes) * size, -1)
        hessian = np.empty((len(classes), size, len(classes), size))
        pairs = list(combinations_with_replacement(range(len(classes)), 2))
        task = partial(
            passes.hessian_blocks, self.predictor(theta), self.negligible, columns, classes[pairs]
        )
        mean_offset = self.data.mean_offset[columns]
        for (a, b), lower in zip(pairs, self.data.means(task), strict=True):
            block = mirrored(lower)
            block[:-1] -= mean_offset[:, None] * block[-1]
            block[:, :-1] -= block[:, -1:] * mean_offset
            hessian[a, :, b] = hessian[b, :, a] = block[:size, :size] * (1 if a == b else -1)
        return hessian.reshape(len(classes) * size, -1)

    @property
    def has_small_blocks(self) -> bool:
        """Whether the classes' own blocks of the Hessian are best computed by `class_blocks`."""
        is_many = passes.choose_route(self.n_scores, self.data.is_sparse) == "products"
        is_small = len(self.norms) <= min(self.n_scores, MAX_SMALL_BLOCK)
        return is_many and is_small and self.is_penalised

    def class_blocks(self, theta: Array) -> Array:
        """Return the upper triangle of each class's own block of the Hessian, for a dense X."""
        (triangles,) = self.data.means(partial(passes.class_triangles, self.predictor(theta)))
        blocks = np.zeros((self.n_scores, len(self.norms), len(self.norms)))
        first, second = np.triu_indices(len(self.norms))
        blocks[:, first, second] = triangles
        return blocks

    def hessian_cost(self, free: Array, n_coupled: int) -> float:
        """Estimate the cost of the Hessian in blocks of `n_coupled` classes.

        The cost is infinite if the blocks exceed `MAX_HESSIAN_VALUES`.
        """
        count, size = self.n_scores // n_coupled, n_coupled * len(free)
        if choose_route(count * size**2) == "matrix-free":
            return np.inf
        if n_coupled == 1 and self.has_small_blocks:
            return self.pass_cost * (1 + len(self.norms) / 10)
        gram = self.data.gram_cost(free[free < self.data.shape[1]]) + self.pass_cost / self.n_scores
        return count * (n_coupled * (n_coupled + 1) / 2 * gram + size**3 / 100 + 10 * size**2)

    def predictor(self, theta: Array) -> Predictor:
        """Return the coefficients and intercepts that apply to X - origin."""
        coef = np.ascontiguousarray(theta[:, :-1])
        return Predictor(self.loss, coef, theta[:, -1] - self.data.offsets(coef))

    def _set_penalty(self, l1: Array | float, l2: Array | float) -> None:
        self.l1, self.l2 = np.zeros((2, len(self.norms)))
        self.l1[:-1], self.l2[:-1] = l1, l2
        lacks_l1, lacks_l2 = self.l1 == 0, self.l2 == 0
        self.is_smooth, self.has_l2 = bool(lacks_l1.all()), not lacks_l2.all()
        self.is_free = lacks_l1 & lacks_l2
        self.has_penalty = not self.is_free.all()
        self.is_penalised = self.has_penalty and not self.norms[:-1][self.is_free[:-1]].any()

    def _is_null(self, theta: Array) -> bool:
        is_level = (theta[:, -1] == self.loss.null_scores * self.data.centre).all()
        return bool(is_level and not theta[:, :-1].any())

    def _gradient(self, sums: Array, totals: Array) -> Array:
        gradient = np.empty((len(totals), len(self.norms)))
        np.multiply(-totals[:, None], self.data.mean_offset, out=gradient[:, :-1])
        gradient[:, :-1] += sums
        gradient[:, -1] = totals
        gradient[:, self._fixed] = 0
        return gradient


def inner(a: Array, b: Array) -> float:
    return dot(a.ravel(), b.ravel())
