"""Line searches: by the objective's value, or by its slope where the value cannot show a change."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastml._typing import Array
from fastml.solvers.linear.glm.losses import SquaredHingeLoss
from fastml.solvers.linear.glm.objective import GLMObjective, Point, inner

SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises
MAX_TRIALS = 60
MIN_STEP_FACTOR = 0.1  # the least share of a rejected step that the next trial keeps
CURVATURE_CONDITION = 0.25  # the share of the initial derivative at which a bisection may end


def significant_gradient(objective: GLMObjective, point: Point, noise: Array | None) -> Array:
    """Return the pseudo-gradient, with the entries that are within `noise` of zero set to zero."""
    gradient = objective.pseudo_gradient(point)
    return gradient if noise is None else gradient * (np.abs(gradient) > noise)


def line_search(
    objective: GLMObjective,
    point: Point,
    direction: Array,
    orthant: Array | None,
    noise: Array | None,
) -> Point | None:
    """Return a better point along `direction`, or None.

    Safeguarded rounds pass the gradient's `noise`, and bisect. Other rounds backtrack.
    """

    def along(length: float) -> Point:
        theta = point.theta + length * direction
        if orthant is not None:
            theta[(theta * orthant < 0) & (objective.l1 > 0)] = 0
        return objective.at(theta)

    if noise is None:
        has_kinks = isinstance(objective.loss, SquaredHingeLoss) and objective.data.has_all_rows
        exact = partial(_hinge_minimum, objective, point, direction) if has_kinks else None
        return _backtrack(objective, point, along, exact if orthant is None else None)
    return _bisect(objective, point, along, noise)


def _bisect(
    objective: GLMObjective, point: Point, along: Callable[[float], Point], noise: Array
) -> Point | None:
    """Find where the derivative along the line changes its sign, which the value cannot show.

    A row that is nearly certain allows Newton's step only one unit of its log odds. So a step
    that leaves much of the derivative is doubled for as long as the descent lasts.
    """
    rounding = objective.rounding(point)
    gradient, ceiling = significant_gradient(objective, point, noise), point.value + rounding
    best, low, high, length = None, 0.0, np.inf, 1.0
    for _ in range(MAX_TRIALS if gradient.any() else 0):
        found = along(length)
        move = found.theta - point.theta
        before, after = (
            inner(gradient, move),
            inner(significant_gradient(objective, found, noise), move),
        )
        if not before < 0:
            break
        is_flat = found.value <= ceiling and abs(after) <= -CURVATURE_CONDITION * before
        if is_flat and (high < np.inf or length == 1 or after == 0):
            return found
        if after < 0 and found.value <= ceiling:
            best, low = found, length
        elif length == 1 and found.value < point.value + SUFFICIENT_DECREASE * before - rounding:
            return found
        else:
            high = length
        length = 2 * low if high == np.inf else (low + high) / 2 if low else MIN_STEP_FACTOR * high
    return best


def _backtrack(
    objective: GLMObjective,
    point: Point,
    along: Callable[[float], Point],
    exact: Callable[[], float] | None,
) -> Point | None:
    """Shorten the step until the value falls enough; None if rounding hides any progress.

    `exact` gives the best length, which is then the second to be tried.
    """
    gradient, rounding, length = objective.pseudo_gradient(point), objective.rounding(point), 1.0
    for _ in range(MAX_TRIALS):
        found = along(length)
        promised = -inner(gradient, found.theta - point.theta)
        if abs(promised) <= rounding and found.value <= point.value + rounding:
            scale, new_gradient = objective.inverse_diagonal(), objective.pseudo_gradient(found)
            closer = inner(new_gradient * scale, new_gradient) < inner(gradient * scale, gradient)
            return found if closer else None
        if found.value < point.value - SUFFICIENT_DECREASE * max(promised, 0):
            return found
        if exact and length == 1 and 0 < (best := exact()) < 1:
            length = best
            continue
        # Far out the loss is linear, so its excess estimates how far the step overshot. Without a
        # floor, that would leave almost nothing of a step that first uses up a wide margin.
        length *= min(0.5, max(MIN_STEP_FACTOR, 2 * point.value / found.value))
    return None


def _hinge_minimum(objective: GLMObjective, point: Point, direction: Array) -> float:
    """Return the length, up to one, that minimises the squared hinge (Keerthi and DeCoste, 2005).

    A shorter step would stop before the rows that enter the margin, so that the next Hessian would
    lack them again. An L1 term counts as linear between the step's ends, which bounds it above.
    """
    rows, theta = objective.data.all_rows, point.theta
    slack, change = objective.predictor(np.vstack([theta, direction])).scores(rows) * (
        1 - 2 * rows.y
    )
    slack += 1
    weights = rows.weighted(2 * change / objective.data.weight)
    # The slope is linear between the lengths at which a row enters or leaves.
    is_inside = slack > 0
    crossing = np.flatnonzero(is_inside != (slack + change > 0))
    kinks = -slack[crossing] / change[crossing]
    order = kinks.argsort(kind="stable")
    crossing, kinks = crossing[order], np.append(kinks[order], 1)
    l1_change = inner(objective.l1 * np.ones_like(theta), np.abs(theta + direction) - np.abs(theta))
    first = inner(weights * is_inside, slack) + inner(objective.l2 * theta, direction) + l1_change
    second = inner(weights * is_inside, change) + inner(objective.l2 * direction, direction)
    entering = weights[crossing] * np.sign(change[crossing])
    levels = np.append(first, entering * slack[crossing]).cumsum()
    curvatures = np.append(second, entering * change[crossing]).cumsum()
    piece = (levels + kinks * curvatures >= 0).argmax()
    return float(-levels[piece] / curvatures[piece]) if curvatures[piece] > 0 else 0.0
