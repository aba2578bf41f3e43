"""Duality gaps, which bound how far an objective lies above its minimum.

A dual point gives each row an error e, such as q - y for probabilities or rates q. Its entropy is
minus the loss's conjugate at e, which is concave and zero at zero. The dual's value, the mean
entropy less the penalty's conjugate at -X'e, is at most the minimum. A point is feasible if X'e
vanishes for the parameters without a penalty. Newton's decrement is no such bound: one far row can
supply nearly all the curvature of a column, and lose it within a step.
"""

from functools import partial

import numpy as np

from fastml._linalg.design_rows import Rows
from fastml._typing import Array
from fastml.solvers.linear.glm.objective import GRADIENT_ROUNDING, GLMObjective, Point, inner
from fastml.solvers.linear.glm.passes import Predictor, error_moments
from fastml.solvers.linear.lasso.descent import ROUNDING, DampedFactor

REFINEMENTS = 5  # conjugate gradients for one Newton step, with the Hessian as their preconditioner
MIN_CONTRACTION = 0.5  # a refinement that leaves more of the gap is the last
MAX_OFFSET = 1e4  # an origin more spreads than this from a column costs too many digits


def gradient_gap(objective: GLMObjective, point: Point) -> float:
    """Return the gap at the model's own errors, or infinity if a column has no penalty.

    It costs no pass. The errors are mixed with those of constant scores so that their means vanish,
    which makes the dual point feasible for the intercepts.
    """
    if not objective.is_penalised:
        return np.inf
    gradient = point.gradient - objective.l2 * point.theta if objective.has_l2 else point.gradient
    aligned = inner(gradient, point.theta)
    entropy = point.value - point.penalty - aligned
    slopes, excess, mixing, other_entropy = gradient[:, :-1], gradient[:, -1], 0.0, 0.0
    if objective.data.centre:
        ratio, other_entropy = objective.loss.counterweight(excess)
        mixing = ratio / (1 + ratio)
        slopes = slopes + excess[:, None] * objective.shift
        slopes *= 1 - mixing
        slopes += mixing * objective.null_slopes()
    slopes = np.abs(slopes)
    slopes += ROUNDING * objective.loss.scale * objective.data.norms
    conjugate, scale = _conjugate_and_scale(objective, slopes)
    # Pearson's statistic bounds the entropy's curvature, so a slight scaling costs next to nothing.
    scaled = max(scale * entropy, entropy + (1 - scale) * (aligned - (1 - scale) * point.pearson))
    return point.value - max(
        (1 - mixing) * entropy + mixing * other_entropy - conjugate,
        (1 - mixing) * scaled + mixing * other_entropy * scale,
    )


def newton_gap(
    objective: GLMObjective, point: Point, free: Array, target_gap: float
) -> tuple[float, Array]:
    """Return the gap at the errors that a Newton step predicts, and that step.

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
    residual, last = objective.pseudo_gradient(point)[moving], np.inf
    reached, direction = np.zeros(len(support)), -factor.solve(residual)
    best = np.inf, step
    for _ in range(REFINEMENTS):
        step[moving] = reached + direction
        gap, gradient = _gap_after(objective, point, step)
        if gap < best[0]:  # a refinement can end in rounding noise
            best = gap, step.copy()
        if gap <= target_gap or MIN_CONTRACTION * last < gap < np.inf:
            break
        gradient += objective.l2 * (theta + step) + objective.l1 * np.sign(theta)
        change, last = gradient[moving] - residual, gap
        if not (curvature := inner(direction, change)) > 0:
            break
        length = -inner(direction, residual) / curvature
        reached, residual = reached + length * direction, residual + length * change
        descent = -factor.solve(residual)
        direction = descent - inner(descent, change) / curvature * direction
    return best


def _gap_after(objective: GLMObjective, point: Point, step: Array) -> tuple[float, Array]:
    """Return the gap at the errors e to first order in `step`, and their X'e."""
    data, theta = objective.data, point.theta
    task = partial(_dual_sums, objective.predictor(np.vstack([theta, step])), objective.mean_weight)
    divergence, *moments = data.means(task)
    gradient, noise, spread = objective.gradient_and_noise(*moments)
    if (noise[:-1] > MAX_OFFSET * GRADIENT_ROUNDING * spread)[data.norms > 0].any():
        return np.inf, gradient
    # What rounding alone could have added is taken off, towards the optimality conditions.
    optimal = -objective.l2 * theta - np.where(
        theta == 0, -gradient.clip(-objective.l1, objective.l1), objective.l1 * np.sign(theta)
    )
    slopes = optimal.clip(gradient - noise, gradient + noise)
    if slopes[:, objective.is_free].any() or not np.isfinite(divergence):
        return np.inf, gradient
    entropy = point.value - point.penalty - divergence - inner(slopes, theta)
    conjugate, scale = _conjugate_and_scale(objective, np.abs(slopes[:, :-1]))
    return point.value - max(entropy - conjugate, entropy * scale), gradient


def _conjugate_and_scale(objective: GLMObjective, slopes: Array) -> tuple[float, float]:
    """Return the penalty's conjugate at these magnitudes of X'e, and the scale of e that zeroes it.

    Scaling e keeps at least the same share of its entropy, which is concave.
    """
    places = np.flatnonzero(~(slopes <= objective.l1[:-1]))
    columns = places % slopes.shape[1] if len(slopes) > 1 else places
    l1, l2 = objective.l1[columns], objective.l2[columns]
    beyond = slopes.take(places) - l1
    with np.errstate(over="ignore", divide="ignore"):
        return float((beyond * (beyond / l2)).sum() / 2), float((l1 / (l1 + beyond)).min(initial=1))


def _dual_sums(both: Predictor, mean_weight: float, rows: Rows) -> tuple[float | Array, ...]:
    """Return a bound on the entropy that the predicted errors lose, and their moments.

    The first half of the parameters is the model, and the second half a step.
    """
    scores, step = np.split(both.scores(rows), 2)
    errors, divergences = both.loss.predicted_errors(scores, step, rows.y)
    return rows.weighted(divergences).sum(), *error_moments(
        both.loss, scores, errors, mean_weight, rows
    )
