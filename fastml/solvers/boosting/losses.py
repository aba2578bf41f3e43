"""The losses of boosting. Scores and gradients have a line for each tree of a round."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from fastml import _checks
from fastml._backend import kernels
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError

CLASS_LOSSES = "log_loss", "exponential"
REGRESSION_LOSSES = "squared_error", "absolute_error", "huber", "quantile"
MAX_EXPONENT = 700  # of e, below the overflow of float64
MIN_CURVATURE = 1e-150  # a leaf whose mean curvature is less takes no step
EPSILON = 2.0**-52


class Leaves(NamedTuple):
    """The leaves of a grown tree. Leaf k has `rows[bounds[k]:bounds[k + 1]]`."""

    rows: Array
    bounds: Array
    mean_gradients: Array
    weights: Array


class BoostingLoss:
    """A loss of the rows' scores. This base class is the squared error."""

    n_scores = 1
    has_curvature = False

    def encoded(self, y: Array) -> Array:
        """Return the target as the other methods take it."""
        return y

    def prior(self, y: Array, weights: Array | None) -> Array:
        """Return the best constant prediction: a number, or the shares of the classes."""
        return np.array([np.average(y, weights=weights)])

    def link(self, predictions: Array) -> Array:
        """Return the scores of predictions that have a line for each row."""
        return np.asarray(predictions, np.float64).reshape(1, -1)

    def probabilities(self, scores: Array) -> Array:
        """Return the probabilities of the classes, with a line for each row."""
        raise TypeError("A loss of regression has no probabilities.")

    def adapt(self, y: Array, scores: Array, weights: Array | None) -> bool:
        """Fit the loss to the scores before a round, and return whether it has changed."""
        return False

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        """Write the negative gradients and any second derivatives, and return each row's loss."""
        return np.asarray(np.square(np.subtract(y, scores[0], out=gradients[0])))

    def steps(
        self, leaves: Leaves, y: Array, scores: Array, curvatures: Array, weights: Array | None
    ) -> Array:
        """Return the change of one line of scores that lowers the loss most in each leaf."""
        return leaves.mean_gradients


class _QuantileLoss(BoostingLoss):
    """The pinball loss. With a `scale` of two, that of the median is the absolute error."""

    def __init__(self, level: float, scale: float = 1.0) -> None:
        self.level, self.scale = level, scale

    def prior(self, y: Array, weights: Array | None) -> Array:
        return np.array([_quantile(y, weights, self.level)])

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        residuals = y - scores[0]
        np.multiply(self.level - (residuals < 0), self.scale, out=gradients[0])
        return np.asarray(residuals * gradients[0])

    def steps(
        self, leaves: Leaves, y: Array, scores: Array, curvatures: Array, weights: Array | None
    ) -> Array:
        residuals, cuts = (y - scores).take(leaves.rows), leaves.bounds[1:-1]
        own = [None] * (len(cuts) + 1) if weights is None else np.split(weights[leaves.rows], cuts)
        return np.array(list(map(self._step, np.split(residuals, cuts), own)))

    def _step(self, residuals: Array, weights: Array | None) -> float:
        return _quantile(residuals, weights, self.level)


class _HuberLoss(_QuantileLoss):
    """Squared up to the `alpha` quantile of the absolute residuals, and linear beyond."""

    def __init__(self, alpha: float) -> None:
        super().__init__(0.5)
        self.alpha, self.delta = alpha, 0.0

    def adapt(self, y: Array, scores: Array, weights: Array | None) -> bool:
        self.delta = _quantile(abs(y - scores[0]), weights, self.alpha)
        return True

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        residuals = y - scores[0]
        clipped = residuals.clip(-self.delta, self.delta, out=gradients[0])
        return np.asarray(clipped * (residuals - clipped / 2))

    def _step(self, residuals: Array, weights: Array | None) -> float:
        median = super()._step(residuals, weights)
        deviations = (residuals - median).clip(-self.delta, self.delta)
        return median + float(np.average(deviations, weights=weights))


class _MultinomialLoss(BoostingLoss):
    """The log loss of the softmax. Leaves take one step of Newton's method."""

    has_curvature = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_scores = n_classes
        self.damping = 1 - 1 / n_classes

    def prior(self, y: Array, weights: Array | None) -> Array:
        totals = np.bincount(y, weights, self.n_classes)
        return np.asarray(totals / totals.sum())

    def link(self, predictions: Array) -> Array:
        logs = np.log(np.clip(predictions, EPSILON, 1 - EPSILON, dtype=np.float64)).T
        return np.asarray(logs - logs.mean(axis=0))

    def probabilities(self, scores: Array) -> Array:
        return np.ascontiguousarray(softmax(scores, axis=0).T)

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        own = y, np.arange(len(y))
        shares = np.subtract(scores, scores.max(axis=0), out=curvatures)
        losses = -shares[own]
        totals = np.exp(shares, out=shares).sum(axis=0)
        np.divide(shares, -totals, out=gradients)
        np.multiply(gradients, np.subtract(-1, gradients, out=curvatures), out=curvatures)
        gradients[own] += 1
        return np.asarray(losses + np.log(totals))

    def steps(
        self, leaves: Leaves, y: Array, scores: Array, curvatures: Array, weights: Array | None
    ) -> Array:
        means = np.empty(len(leaves.weights))
        weighted = curvatures if weights is None else curvatures * weights
        kernels.boosting.leaves.sum_leaves(leaves.rows, leaves.bounds, weighted, means)
        means /= leaves.weights
        return self.damping * leaves.mean_gradients / np.where(means > MIN_CURVATURE, means, np.inf)


class _BinomialLoss(_MultinomialLoss):
    """The deviance of two classes, which is twice their log loss. The target is -1 or 1."""

    log_odds = 1.0  # of a score of one

    def __init__(self) -> None:
        self.n_classes, self.damping = 2, 1.0

    def encoded(self, y: Array) -> Array:
        return 2 * y.astype(np.int8) - 1

    def link(self, predictions: Array) -> Array:
        second = np.clip(predictions[:, 1], EPSILON, 1 - EPSILON, dtype=np.float64)
        return np.asarray(logit(second)[None] / self.log_odds)

    def probabilities(self, scores: Array) -> Array:
        second = expit(self.log_odds * scores[0])
        return np.column_stack([1 - second, second])

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        odds = _odds_of_error(y, scores[0])
        total = np.add(odds, 1, out=curvatures[0])
        errors = np.divide(odds, total, out=gradients[0])
        np.divide(errors, total, out=total)
        errors *= y
        return np.multiply(np.log1p(odds, out=odds), 2, out=odds)


class _ExponentialLoss(_BinomialLoss):
    """The loss of AdaBoost."""

    log_odds = 2.0

    def evaluate(self, y: Array, scores: Array, gradients: Array, curvatures: Array) -> Array:
        curvatures[0] = losses = _odds_of_error(y, scores[0])
        np.multiply(losses, y, out=gradients[0])
        return losses


def make_loss(name: object, n_classes: int, alpha: object = 0.9) -> BoostingLoss:
    """Return the loss of this name. `n_classes` counts only for the losses of classes."""
    name = _checks.choice("loss", name, CLASS_LOSSES + REGRESSION_LOSSES)
    alpha = _checks.real("alpha", alpha, 0, 1, ends="()")
    if name == "log_loss":
        return _BinomialLoss() if n_classes == 2 else _MultinomialLoss(n_classes)
    if name == "exponential" and n_classes > 2:
        raise InvalidParameterError(
            f"loss='exponential' takes two classes, and y has {n_classes}. Use loss='log_loss'."
        )
    return {
        "exponential": _ExponentialLoss(),
        "squared_error": BoostingLoss(),
        "absolute_error": _QuantileLoss(0.5, 2),
        "quantile": _QuantileLoss(alpha),
        "huber": _HuberLoss(alpha),
    }[name]


def _odds_of_error(signs: Array, scores: Array) -> Array:
    exponents = signs * scores
    np.negative(exponents, out=exponents)
    return np.asarray(np.exp(np.minimum(exponents, MAX_EXPONENT, out=exponents), out=exponents))


def _quantile(values: Array, weights: Array | None, level: float) -> float:
    """Return the least value at which the weight up to it reaches this share of all."""
    level *= 1 - 4 * EPSILON  # so that rounding does not pass over a value that just reaches it
    if weights is None:
        place = math.ceil(level * len(values)) - 1
        return float(np.partition(values, place)[place])
    order = values.argsort()
    reached = weights[order].cumsum()
    return float(values[order[reached.searchsorted(level * reached[-1])]])
