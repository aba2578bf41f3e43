"""Duality gaps, which bound how far a logistic objective lies above its minimum.

A dual point gives each row probabilities q of its classes. Its value, the mean entropy of q less
the penalty's conjugate at X'(y - q), is at most the minimum. It is feasible if X'(q - y) vanishes
for the parameters without a penalty. Newton's decrement is no such bound: one far row can supply
nearly all the curvature of a column, and lose it within a step.
"""

from functools import partial

import numpy as np
from scipy import special

from fastml._linalg.design_rows import Rows
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ROUNDING, DampedFactor
from fastml.solvers.linear.logistic.objective import (
    GRADIENT_ROUNDING,
    LogisticObjective,
    Point,
    error_moments,
    inner,
    relative_scores,
)

REFINEMENTS = 3  # solves for one Newton step, each against the gradient that remains
MIN_CONTRACTION = 0.5  # a refinement that leaves more of the gap is the last
MAX_OFFSET = 1e4  # an origin more spreads than this from a column costs too many digits


def gradient_gap(objective: LogisticObjective, point: Point) -> float:
    """Return the gap at the model's own probabilities, or infinity if there is no penalty.

    It costs no pass. The probabilities are mixed with constant ones so that each class has its
    correct total, which makes the dual point feasible for the intercepts.
    """
    if not objective.is_penalised:
        return np.inf
    gradient = point.gradient - objective.l2 * point.theta
    entropy = point.value - objective.penalty(point.theta) - inner(gradient, point.theta)
    slopes, excess = gradient[:, :-1], gradient[:, -1]
    if objective.data.centre:
        slopes = slopes + excess[:, None] * objective.shift
        excess = np.append(-excess, excess) if len(excess) == 1 else excess
        ratio = (excess / objective.priors).clip(0).max()
        mixing = ratio / (1 + ratio)
        slopes = (1 - mixing) * slopes + mixing * objective.null_slopes()
        entropy *= 1 - mixing
    slopes = np.abs(slopes) + ROUNDING * objective.data.norms
    return point.value - _dual_value(objective, entropy, slopes)


def newton_gap(
    objective: LogisticObjective, point: Point, free: Array, target_gap: float
) -> tuple[float, Array]:
    """Return the gap at the probabilities that a Newton step predicts, and that step.

    The step moves the `free` columns of theta, or with an L1 term their support, and is refined
    while the gap is above `target_gap`. The dual point is checked against X itself, so a poor
    Hessian cannot make the gap too small.
    """
    theta, step, count = point.theta, np.zeros_like(point.theta), objective.n_scores
    if not len(free):
        return _gap_after(objective, point, step)[0], step
    support = np.flatnonzero(((theta != 0) | (objective.l1 == 0))[:, free])
    moving = support // len(free), free[support % len(free)]
    hessian, l2 = objective.hessian(theta, free, np.arange(count)), objective.min_curvature()
    factor = DampedFactor(hessian, np.tile(l2[free], count), support)
    pseudo_gradient, last = objective.pseudo_gradient(point), np.inf
    for _ in range(REFINEMENTS):
        step[moving] -= factor.solve(pseudo_gradient[moving])
        gap, gradient = _gap_after(objective, point, step)
        if gap <= target_gap or MIN_CONTRACTION * last < gap < np.inf:
            break
        pseudo_gradient, last = (
            gradient + objective.l2 * (theta + step) + objective.l1 * np.sign(theta),
            gap,
        )
    return gap, step


def _gap_after(objective: LogisticObjective, point: Point, step: Array) -> tuple[float, Array]:
    """Return the gap at the probabilities q to first order in `step`, and their X'(q - y)."""
    data, theta = objective.data, point.theta
    task = partial(
        _dual_sums, *objective.uncentred(np.vstack([theta, step])), objective.mean_weight
    )
    divergence, *moments = data.means(task)
    gradient, noise, spread = objective.gradient_and_noise(*moments)
    if (noise[:-1] > MAX_OFFSET * GRADIENT_ROUNDING * spread)[data.norms > 0].any():
        return np.inf, gradient
    # What rounding alone could have added is taken off, towards the optimality conditions.
    optimal = -objective.l2 * theta - np.where(
        theta == 0, -gradient.clip(-objective.l1, objective.l1), objective.l1 * np.sign(theta)
    )
    slopes = gradient - (gradient - optimal).clip(-noise, noise)
    if slopes[:, objective.l1 + objective.l2 == 0].any() or not np.isfinite(divergence):
        return np.inf, gradient
    entropy = point.value - objective.penalty(theta) - divergence - inner(slopes, theta)
    return point.value - _dual_value(objective, entropy, np.abs(slopes[:, :-1])), gradient


def _dual_value(objective: LogisticObjective, entropy: float, slopes: Array) -> float:
    """Return the dual's value, from a bound on the entropy of q and the magnitudes of X'(q - y).

    Moving q towards y scales both, since entropy is concave. That makes it feasible for L1.
    """
    l1, l2, max_slope = objective.l1[0], objective.l2[0], slopes.max()
    if max_slope <= l1:
        return entropy
    beyond = (slopes - l1).clip(0)
    with np.errstate(over="ignore"):
        conjugate = inner(beyond, beyond) / (2 * l2) if l2 else np.inf
    return float(max(entropy - conjugate, entropy * l1 / max_slope))


def _dual_sums(
    coef: Array, intercepts: Array, mean_weight: float, rows: Rows
) -> tuple[float | Array, ...]:
    """Return a bound on the divergence of q from p, and the moments of q - y.

    The first half of the parameters is the model, and the second half a step.
    """
    scores = rows.add_scores(coef, np.repeat(intercepts[:, None], rows.n_rows, axis=1))
    model, step = np.split(scores, 2)
    model, is_own = relative_scores(model, rows)
    step, p = relative_scores(step, rows)[0], special.softmax(model, 0)
    ratios = (1 + step - (p * step).sum(0)).clip(0)
    ratios /= (p * ratios).sum(0)
    # Pearson's divergence is at least that of Kullback and Leibler.
    divergence = rows.weighted((p * (ratios - 1) * (ratios - 1)).sum(0)).sum()
    errors = p * ratios * ~is_own
    errors -= is_own * errors.sum(0)
    return divergence, *error_moments(errors, mean_weight, rows)
