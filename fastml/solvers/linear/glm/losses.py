"""The losses that the solver takes. Each is a convex function of a row's scores.

Scores have a row for each class, or a single row, and a column for each row of the data. An error
is the loss's derivative in a score. The value and the errors come from `_kernels/linear/losses.py`.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from fastml._backend import kernels
from fastml._data.blocks import UNWEIGHTED
from fastml._layouts.linear import LOGISTIC, MAX_LOG_RATE, POISSON, SQUARED_HINGE
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ROUNDING


class Loss(ABC):
    """What the solver must know of a loss. The null model is the best one that uses no column.

    Attributes
    ----------
    kind : int
        The number by which the kernels know the loss.
    null_scores : ndarray of shape (n_scores,)
    null_curvature, null_uncertainty : float
        The second derivative in one score, and the `uncertainty`, on average at the null model.
    scale : float
        The unit of the loss.
    constant, rounding : float
        What the kernels leave out of the mean loss, and the rounding error of a loss of zero.
    has_minimum : bool
        Whether there is a minimum for any data, even without a penalty.
    """

    kind: int
    null_scores: Array
    null_curvature: float
    null_uncertainty: float
    scale, constant, rounding, has_minimum = 1.0, 0.0, 0.0, False

    def errors(self, scores: Array, y: Array) -> Array:
        """Replace the scores by their errors, and return them."""
        kernels.linear.losses.scores_to_errors(self.kind, y, UNWEIGHTED, scores, np.empty(0))
        return scores

    def squared_terms(self, scores: Array, errors: Array, y: Array) -> Array:
        """Return the squared size of the terms of each row's errors, which sets their rounding."""
        return np.asarray((errors * errors).max(0))

    @abstractmethod
    def curvatures(self, scores: Array, y: Array, negligible: float) -> tuple[Array, Array]:
        """Return the second derivatives, and p such that the mixed ones are -p[a] p[b].

        An outcome whose chance is below `negligible` counts as impossible.
        """

    def uncertainty(self, scores: Array, y: Array, negligible: float) -> Array:
        """Return a weight for each row, which vanishes as the row loses its part in the fit."""
        return np.asarray(self.curvatures(scores, y, negligible)[0][0])

    @abstractmethod
    def predicted_errors(self, scores: Array, step: Array, y: Array) -> tuple[Array, Array]:
        """Return a dual point: the errors after `step`, to first order, within the dual's domain.

        The second result bounds each row's Fenchel-Young gap between those and the scores.
        """

    @abstractmethod
    def counterweight(self, excess: Array) -> tuple[float, float]:
        """Describe the errors of constant scores whose mean is opposite to `excess`.

        Return the multiple of them that cancels `excess`, and a lower bound on their entropy. On
        centred columns, their correlations are those of the null model's errors.
        """

    def relative_scores(self, scores: Array, y: Array) -> Array:
        """Return linear functions of the scores. No loss rises unless one of them does."""
        scores = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
        return np.asarray(scores - (scores * _own_classes(len(scores), y)).sum(0))


class LogisticLoss(Loss):
    """The binomial or multinomial loss. `priors` are the classes' shares of the weight."""

    kind = LOGISTIC

    def __init__(self, priors: Array) -> None:
        logs, variances = np.log(priors), priors * (1 - priors)
        self.priors = priors
        self.null_scores = logs[1:] - logs[0] if len(priors) == 2 else logs - logs.mean()
        self.null_uncertainty = float(variances.sum())
        self.null_curvature = self.null_uncertainty / len(priors)

    def curvatures(self, scores: Array, y: Array, negligible: float) -> tuple[Array, Array]:
        # To subtract a probability from one would lose the curvature of a nearly certain row.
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
        return p * rest, p

    def uncertainty(self, scores: Array, y: Array, negligible: float) -> Array:
        """Return the probability of the wrong classes."""
        errors = self.errors(scores.copy(), y)
        wrong = np.abs(errors) if len(errors) == 1 else errors
        return np.asarray(wrong.sum(0, where=wrong >= negligible))

    def predicted_errors(self, scores: Array, step: Array, y: Array) -> tuple[Array, Array]:
        step, p = self.relative_scores(step, y), special.softmax(self.relative_scores(scores, y), 0)
        ratios = (1 + step - (p * step).sum(0)).clip(0)
        ratios /= (p * ratios).sum(0)
        is_own = _own_classes(len(p), y)
        errors = p * ratios * ~is_own
        errors -= is_own * errors.sum(0)
        # Pearson's divergence is at least that of Kullback and Leibler.
        return errors[-len(scores) :], (p * (ratios - 1) * (ratios - 1)).sum(0)

    def counterweight(self, excess: Array) -> tuple[float, float]:
        excess = np.append(-excess, excess) if len(excess) == 1 else excess
        return max(float((excess / self.priors).max()), 0.0), 0.0


class PoissonLoss(Loss):
    """Half of Poisson's deviance, for targets with this mean and this mean of y log(y) - y."""

    kind = POISSON

    def __init__(self, mean: float, constant: float) -> None:
        self.null_scores, self.constant = np.log([mean]), constant
        self.scale = self.null_curvature = self.null_uncertainty = mean
        self.rounding = ROUNDING * (mean + abs(constant))

    def squared_terms(self, scores: Array, errors: Array, y: Array) -> Array:
        return np.asarray(errors[0] ** 2 + y**2)

    def curvatures(self, scores: Array, y: Array, negligible: float) -> tuple[Array, Array]:
        rates = np.exp(np.minimum(scores, MAX_LOG_RATE))
        rates[(rates < negligible * self.scale) & (y == 0)] = 0
        return rates, rates

    def predicted_errors(self, scores: Array, step: Array, y: Array) -> tuple[Array, Array]:
        rates, change = self.curvatures(scores, y, 0)[0], step.clip(-1)
        return rates * (1 + change) - y, (rates * change * change)[0]

    def counterweight(self, excess: Array) -> tuple[float, float]:
        rate = 0.0 if excess[0] > 0 else 2 * self.scale
        return abs(excess[0]) / self.scale, self.constant + rate - special.xlogy(rate, rate)

    def relative_scores(self, scores: Array, y: Array) -> Array:
        """Only a row without events gains for ever, as its score falls."""
        return np.vstack([scores, -scores * (y > 0)])


class SquaredHingeLoss(Loss):
    """The square of how far a row's margin falls short of one. `priors` are as for the logistic."""

    kind, has_minimum = SQUARED_HINGE, True
    null_curvature = null_uncertainty = 2.0
    rounding = ROUNDING**2

    def __init__(self, priors: Array) -> None:
        self.priors, self.null_scores = priors, np.diff(priors)

    def squared_terms(self, scores: Array, errors: Array, y: Array) -> Array:
        is_near = (2 * y - 1) * scores[0] < 2  # rounding may have moved it out of the margin
        return np.asarray(errors[0] ** 2 + is_near)

    def curvatures(self, scores: Array, y: Array, negligible: float) -> tuple[Array, Array]:
        curvatures = 2.0 * ((2 * y - 1) * scores < 1)
        return curvatures, curvatures

    def predicted_errors(self, scores: Array, step: Array, y: Array) -> tuple[Array, Array]:
        signs = 1 - 2 * y
        slack = (1 + signs * scores).clip(0)
        predicted = (slack + signs * step * (slack > 0)).clip(0)
        return 2 * signs * predicted, ((predicted - slack) ** 2)[0]

    def counterweight(self, excess: Array) -> tuple[float, float]:
        return abs(excess[0]) / (4 * self.priors[int(excess[0] > 0)]), 0.0


def _own_classes(n_classes: int, y: Array) -> Array:
    return np.asarray(np.arange(n_classes)[:, None] == y)
