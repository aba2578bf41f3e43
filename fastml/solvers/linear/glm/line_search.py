"""Line searches: by the objective's value, or by its slope where the value cannot show a change."""

from collections.abc import Callable

import numpy as np

from fastml._typing import Array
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
        return _backtrack(objective, point, along)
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
    objective: GLMObjective, point: Point, along: Callable[[float], Point]
) -> Point | None:
    """Shorten the step until the value falls enough; None if rounding hides any progress."""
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
        # Far out the loss is linear, so its excess estimates how far the step overshot. Without a
        # floor, that would leave almost nothing of a step that first uses up a wide margin.
        length *= min(0.5, max(MIN_STEP_FACTOR, 2 * point.value / found.value))
    return None
