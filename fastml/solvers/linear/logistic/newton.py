"""Newton's method for logistic regression, with cheaper steps wherever a Hessian is dear.

A round starts from the best curvature that is worth its cost: the Hessian, its blocks for each
class, or its diagonal. Limited-memory BFGS steps then correct that curvature for about as long as
the next Hessian would take (Nocedal and Wright, Numerical Optimization, chapter 7). With an L1
term, a Hessian gives a proximal Newton step on a working set (Lee, Sun and Saunders, 2014), and
BFGS steps keep to an orthant (Andrew and Gao, 2007). Each of these is blind to the columns' units.

Where values of very different sizes share a column, the objective can be level to all its digits
far from the minimum. Careful rounds then centre and scale the columns afresh, and search each line
by the sign of its derivative.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from fastml._backend import numba_kernels
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import ROUNDING, DampedFactor, Goal, GramDescent, Penalty
from fastml.solvers.linear.logistic.objective import Objective, Point, inner

Inverse = Callable[[Array], Array]

FREE_COST = 3e6  # nanoseconds that are not worth saving
STEP_COST = 1e5  # of a step in Python, besides its pass
EAGER_PASSES = 8  # a Hessian that costs no more repays itself even on easy problems
MIN_STEPS, MAX_STEPS = 12, 30  # in a round of BFGS steps
MEMORY = 12  # the steps that BFGS remembers
SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises
MAX_TRIALS = 60  # in a line search
SHARPEST_CUT = 0.1  # the least share of a rejected step that the next trial keeps
MIN_GROWTH = 32  # columns that a proximal step may admit
PROXIMAL_SWEEPS = 300
LEVEL = 0.25  # of the derivative at the start of a careful search: where less is left, it may end


class Step(NamedTuple):
    objective: Objective  # in whose coordinates the point lies
    point: Point
    round: int
    remaining: float  # twice the estimated distance of the value from the minimum


def newton_steps(
    objective: Objective, point: Point, first_round: int = 1, is_careful: bool = False
) -> Iterator[Step]:
    """Yield the start and each point after it, until rounding stops the descent."""
    if not objective.norms.any():
        yield Step(objective, point, first_round, 0.0)
        return
    bfgs, noise, is_blind, spent_at, remaining = _Bfgs(objective), None, True, 0, 0.0
    for number in count(first_round):
        free = free_parameters(objective, point)
        spent = (objective.passes - spent_at) * objective.pass_cost
        is_needed = (is_blind or is_careful) and not objective.is_penalised
        together, cost = _affordable_hessian(objective, free, spent, is_needed)
        steps = int(np.clip(2 * cost / objective.pass_cost, MIN_STEPS, MAX_STEPS))
        if is_careful:
            objective, theta = objective.recentred(point.theta)
            point, bfgs, noise = objective.at(theta), _Bfgs(objective), objective.noise(theta) / 2
        elif is_blind and bfgs.count and not together and objective.l2[0]:
            # The diagonal shrinks as rows become certain. Only an L2 term keeps it from vanishing.
            bfgs.first = partial(
                np.multiply, objective.recentred(point.theta)[0].inverse_diagonal()
            )
        diagonal, start = objective.inverse_diagonal(), point
        if together and not is_careful:
            spent_at = objective.passes
        if together and not objective.is_smooth:
            # The last step's estimate will do, so that no Hessian is taken only to end the fit.
            slope = _slope(objective, point, noise)
            yield Step(objective, point, number, max(remaining, inner(slope * diagonal, slope)))
            direction, steps = _proximal_direction(objective, point, free), 0
            remaining = -inner(slope, direction)
            if (found := _search(objective, point, direction, None, noise)) is None:
                return
            point = found
        elif together:
            bfgs.first, bfgs.count = inverse_hessian(objective, point.theta, together), 0
            is_blind = False
            if cost <= FREE_COST and together == objective.n_scores:
                steps = 1 + int(2 * cost / (objective.pass_cost + STEP_COST)) + 2 * is_careful
        for _ in range(steps):
            slope, orthant = _slope(objective, point, noise), None
            if objective.is_smooth:
                direction = -bfgs.solve(slope)
            else:
                orthant = np.where(point.theta == 0, -np.sign(slope), np.sign(point.theta))
                moving = (orthant != 0) | (objective.l1 == 0)
                direction = -bfgs.solve(slope, moving)
                direction[(point.theta == 0) & (objective.l1 > 0) & (direction * slope > 0)] = 0
            remaining = max(-inner(slope, direction), inner(slope * diagonal, slope))
            yield Step(objective, point, number, remaining)
            if (found := _search(objective, point, direction, orthant, noise)) is None:
                if point is start if is_careful else not bfgs.count:
                    return
                bfgs.count = 0
                break
            bfgs.remember(point, found)
            point = found


def inverse_hessian(objective: Objective, theta: Array, together: int) -> Inverse:
    """The inverse of the Hessian's diagonal blocks, which hold `together` classes each."""
    free, blocks = np.flatnonzero(objective.norms), []
    l2 = np.tile(objective.least_curvature()[free], together)
    for classes in np.arange(objective.n_scores).reshape(-1, together):
        hessian = objective.hessian(theta, free, classes)
        factor = DampedFactor(hessian, l2, np.arange(len(l2)), objective.data.size)
        blocks.append((np.ix_(classes, free), factor))

    def inverse(slope: Array) -> Array:
        step = np.zeros_like(slope)
        for place, factor in blocks:
            step[place] = factor.solve(slope[place].ravel()).reshape(together, -1)
        # Adding one vector to all classes changes no probability; the penalty is least without it.
        return step - step.mean(0) if len(step) > 1 else step

    return inverse


class _Bfgs:
    """An inverse Hessian: `first`, corrected by the latest steps and their changes of gradient."""

    def __init__(self, objective: Objective) -> None:
        diagonal, size = objective.inverse_diagonal(), objective.n_scores * len(objective.norms)
        self.first: Inverse = partial(np.multiply, diagonal)
        self.count = 0
        self.pairs, self.everything = np.empty((MEMORY, 2, size)), np.ones(size)

    def remember(self, before: Point, after: Point) -> None:
        step, change = self.pairs[self.count % MEMORY].reshape(2, *after.theta.shape)
        np.subtract(after.theta, before.theta, out=step)
        np.subtract(after.gradient, before.gradient, out=change)
        self.count += 1

    def solve(self, slope: Array, moving: Array | None = None) -> Array:
        """Apply it, within the `moving` parameters, by the two-loop recursion."""
        if not self.count:
            return self.first(slope)
        kernels, order = numba_kernels("linear.bfgs"), np.arange(self.count)[-MEMORY:] % MEMORY
        mask = self.everything if moving is None else moving.ravel().astype(np.float64)
        step, (curvatures, shares) = slope.copy(), np.empty((2, MEMORY))
        latest = kernels.unwind(self.pairs, order, mask, curvatures, shares, step.ravel())
        step = np.ascontiguousarray(self.first(step))
        if latest >= 0:
            change = (self.pairs[latest, 1] * mask).reshape(step.shape)
            step *= curvatures[latest] / inner(change, self.first(change))
        kernels.rewind(self.pairs, order, mask, curvatures, shares, step.ravel())
        return step


def free_parameters(objective: Objective, point: Point) -> Array:
    """The columns of theta that may move: with an L1 term, the support and the worst violators."""
    if objective.is_smooth:
        return np.flatnonzero(objective.norms)
    held = (point.theta.any(0) | (objective.l1 == 0)) & (objective.norms > 0)
    violation = np.abs(objective.slope(point)).max(0)
    asking, room = np.flatnonzero((violation > 0) & ~held), max(held.sum(), MIN_GROWTH)
    held[asking[np.argsort(-violation[asking] / objective.norms[asking])[:room]]] = True
    return np.flatnonzero(held)


def _affordable_hessian(
    objective: Objective, free: Array, spent: float, is_needed: bool
) -> tuple[int, float]:
    """How many classes a Hessian may couple now (none: no Hessian), and what it costs."""
    budget = max(FREE_COST, EAGER_PASSES * objective.pass_cost, spent)
    if is_needed and (cost := objective.hessian_cost(free, 1)) < np.inf:
        budget = max(budget, cost)
    for together in (objective.n_scores, 1) if objective.is_smooth else (objective.n_scores,):
        if (cost := objective.hessian_cost(free, together)) <= budget:
            return together, cost
    return 0, cost


def _proximal_direction(objective: Objective, point: Point, free: Array) -> Array:
    """The step to the minimum of the loss's quadratic model plus the penalty."""
    count, direction = objective.n_scores, np.zeros_like(point.theta)
    hessian = objective.hessian(point.theta, free, np.arange(count))
    penalty = Penalty(np.tile(objective.l1[free], count), np.tile(objective.l2[free], count), False)
    start = point.theta[:, free].ravel()
    pull = penalty.l2 * start - point.gradient[:, free].ravel()
    hessian[np.diag_indices_from(hessian)] += ROUNDING * np.tile(objective.norms[free] ** 2, count)
    descent = GramDescent(hessian, start, pull, 2 * point.value, penalty, objective.data.size)
    descent.run(Goal(ROUNDING, 0, 0, PROXIMAL_SWEEPS, ROUNDING * point.value**0.5))
    direction[:, free] = (descent.coef - start).reshape(count, -1)
    if count > 1:  # a common shift changes nothing, and a large one would cost the scores' digits
        direction[:, -1] -= direction[:, -1].mean()
    return direction


def _slope(objective: Objective, point: Point, noise: Array | None) -> Array:
    """The slope, without the entries that are within `noise` of zero."""
    slope = objective.slope(point)
    return slope if noise is None else slope * (np.abs(slope) > noise)


def _search(
    objective: Objective, point: Point, direction: Array, orthant: Array | None, noise: Array | None
) -> Point | None:
    """A better point along `direction`, or None. Careful rounds give the gradient's `noise`."""

    def along(length: float) -> Point:
        theta = point.theta + length * direction
        if orthant is not None:
            theta[(theta * orthant < 0) & (objective.l1 > 0)] = 0
        return objective.at(theta)

    if noise is None:
        return _backtrack(objective, point, along)
    return _bisect(objective, point, along, noise)


def _bisect(
    objective: Objective, point: Point, along: Callable[[float], Point], noise: Array
) -> Point | None:
    """Find where the derivative along the line changes its sign, which the value cannot show.

    A row that is nearly certain allows Newton's step only one unit of its log odds. So a step
    that leaves much of the derivative is doubled for as long as the descent lasts.
    """
    blur = ROUNDING * point.value
    slope, ceiling = _slope(objective, point, noise), point.value + blur
    best, low, high, length = None, 0.0, np.inf, 1.0
    for _ in range(MAX_TRIALS if slope.any() else 0):
        found = along(length)
        move = found.theta - point.theta
        before, after = inner(slope, move), inner(_slope(objective, found, noise), move)
        if not before < 0:
            break
        is_level = found.value <= ceiling and abs(after) <= -LEVEL * before
        if is_level and (high < np.inf or length == 1 or after == 0):
            return found
        if after < 0 and found.value <= ceiling:
            best, low = found, length
        elif length == 1 and found.value < point.value + SUFFICIENT_DECREASE * before - blur:
            return found
        else:
            high = length
        length = 2 * low if high == np.inf else (low + high) / 2 if low else SHARPEST_CUT * high
    return best


def _backtrack(objective: Objective, point: Point, along: Callable[[float], Point]) -> Point | None:
    """Shorten the step until the value falls enough; None if rounding hides any progress."""
    slope, blur, length = objective.slope(point), ROUNDING * point.value, 1.0
    for _ in range(MAX_TRIALS):
        found = along(length)
        promised = -inner(slope, found.theta - point.theta)
        if abs(promised) <= blur and found.value <= point.value + blur:
            scale, new_slope = objective.inverse_diagonal(), objective.slope(found)
            closer = inner(new_slope * scale, new_slope) < inner(slope * scale, slope)
            return found if closer else None
        if found.value < point.value - SUFFICIENT_DECREASE * max(promised, 0):
            return found
        # Far out the loss is linear, so its excess hints at how far the step overshot. Taken at its
        # word, it would leave next to nothing of a step that first uses up a wide margin.
        length *= min(0.5, max(SHARPEST_CUT, 2 * point.value / found.value))
    return None
