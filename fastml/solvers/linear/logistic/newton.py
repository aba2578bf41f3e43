"""Newton's method for logistic regression, with cheaper steps where a Hessian is expensive.

A round starts from the best approximation that is worth its cost: the Hessian, its blocks for each
class, or its diagonal. L-BFGS steps then correct it until they have cost about twice as much as the
next Hessian would, or as much if they started from the diagonal (Nocedal and Wright, Numerical
Optimization, chapter 7). With an L1 term, a Hessian gives a proximal Newton step on a working set
(Lee, Sun and Saunders, 2014), and L-BFGS steps stay in one orthant (Andrew and Gao, 2007). None of
these depends on the columns' units.

Where values of very different sizes share a column, the objective can be constant to all its digits
far from the minimum. Safeguarded rounds then centre and scale the columns again, and search each
line by the sign of the directional derivative.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._typing import Array
from fastml.solvers.linear.lasso.descent import (
    ROUNDING,
    DampedFactor,
    DescentLimits,
    ElasticNetPenalty,
    GramDescent,
)
from fastml.solvers.linear.logistic.objective import LogisticObjective, Point, inner

Inverse = Callable[[Array], Array]

NEGLIGIBLE_COST = 3e6  # nanoseconds that are not worth saving
STEP_COST = 1e5  # the Python overhead of a step, besides its pass
EAGER_PASSES = 8  # a Hessian that costs no more repays itself even on easy problems
MIN_STEPS, MAX_STEPS = 12, 30  # in a round of BFGS steps
MEMORY = 12  # the steps that BFGS remembers
SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises
MAX_TRIALS = 60  # in a line search
MIN_STEP_FACTOR = 0.1  # the least share of a rejected step that the next trial keeps
MIN_GROWTH = 32  # columns that a proximal step may add
PROXIMAL_SWEEPS = 300
CURVATURE_CONDITION = 0.25  # the share of the initial derivative at which a bisection may end


class Iterate(NamedTuple):
    """A point that the fit has reached, and the round that it belongs to."""

    objective: LogisticObjective  # in whose coordinates the point lies
    point: Point
    round: int
    remaining: float  # twice the estimated distance of the value from the minimum


def newton_steps(
    objective: LogisticObjective, point: Point, first_round: int = 1, is_safeguarded: bool = False
) -> Iterator[Iterate]:
    """Yield the start and each point after it, until rounding stops the descent."""
    if not objective.norms.any():
        yield Iterate(objective, point, first_round, 0.0)
        return
    bfgs, noise, lacks_hessian, spent_at, remaining = _Bfgs(objective), None, True, 0, 0.0
    for number in count(first_round):
        free = free_parameters(objective, point)
        spent = (objective.passes - spent_at) * objective.pass_cost
        is_needed = (lacks_hessian or is_safeguarded) and not objective.is_penalised
        route = choose_route(objective, free, spent, is_needed)
        # The number of classes that one block of the Hessian couples.
        n_coupled = {"hessian": objective.n_scores, "blocks": 1, "diagonal": 0}[route]
        cheapest = 1 if objective.is_smooth else objective.n_scores
        cost = objective.hessian_cost(free, n_coupled or cheapest)
        passes = cost / objective.pass_cost
        steps = int(np.clip(2 * passes if n_coupled else passes + 1, MIN_STEPS, MAX_STEPS))
        if is_safeguarded:
            objective, theta = objective.recentred(point.theta)
            point, bfgs, noise = objective.at(theta), _Bfgs(objective), objective.noise(theta) / 2
        elif lacks_hessian and bfgs.count and not n_coupled and objective.l2[0]:
            # The diagonal shrinks as rows become certain. Only an L2 term keeps it from vanishing.
            bfgs.initial = partial(
                np.multiply, objective.recentred(point.theta)[0].inverse_diagonal()
            )
        diagonal, start = objective.inverse_diagonal(), point
        if n_coupled and not is_safeguarded:
            spent_at = objective.passes
        if n_coupled and not objective.is_smooth:
            # The last step's estimate will do, so that no Hessian is taken only to end the fit.
            gradient = _significant_gradient(objective, point, noise)
            yield Iterate(
                objective, point, number, max(remaining, inner(gradient * diagonal, gradient))
            )
            direction, steps = _proximal_direction(objective, point, free), 0
            remaining = -inner(gradient, direction)
            if (found := _line_search(objective, point, direction, None, noise)) is None:
                return
            point = found
        elif n_coupled:
            bfgs.initial, bfgs.count = inverse_hessian(objective, point.theta, n_coupled), 0
            lacks_hessian = False
            if cost <= NEGLIGIBLE_COST and n_coupled == objective.n_scores:
                steps = 1 + int(2 * cost / (objective.pass_cost + STEP_COST)) + 2 * is_safeguarded
        for _ in range(steps):
            gradient, orthant = _significant_gradient(objective, point, noise), None
            if objective.is_smooth:
                direction = -bfgs.solve(gradient)
            else:
                orthant = np.where(point.theta == 0, -np.sign(gradient), np.sign(point.theta))
                moving = (orthant != 0) | (objective.l1 == 0)
                direction = -bfgs.solve(gradient, moving)
                direction[(point.theta == 0) & (objective.l1 > 0) & (direction * gradient > 0)] = 0
            remaining = max(-inner(gradient, direction), inner(gradient * diagonal, gradient))
            yield Iterate(objective, point, number, remaining)
            if (found := _line_search(objective, point, direction, orthant, noise)) is None:
                if point is start if is_safeguarded else not bfgs.count:
                    return
                bfgs.count = 0
                break
            bfgs.remember(point, found)
            point = found


def inverse_hessian(objective: LogisticObjective, theta: Array, n_coupled: int) -> Inverse:
    """Return a function that inverts the Hessian's diagonal blocks of `n_coupled` classes each."""
    free, blocks = np.flatnonzero(objective.norms), []
    l2 = np.tile(objective.min_curvature()[free], n_coupled)
    for classes in np.arange(objective.n_scores).reshape(-1, n_coupled):
        hessian = objective.hessian(theta, free, classes)
        factor = DampedFactor(hessian, l2, np.arange(len(l2)))
        blocks.append((np.ix_(classes, free), factor))

    def inverse(gradient: Array) -> Array:
        step = np.zeros_like(gradient)
        for place, factor in blocks:
            step[place] = factor.solve(gradient[place].ravel()).reshape(n_coupled, -1)
        # Adding one vector to all classes changes no probability; the penalty is least without it.
        return step - step.mean(0) if len(step) > 1 else step

    return inverse


class _Bfgs:
    """The L-BFGS inverse Hessian: `initial`, corrected by recent steps and gradient changes."""

    def __init__(self, objective: LogisticObjective) -> None:
        diagonal, size = objective.inverse_diagonal(), objective.n_scores * len(objective.norms)
        self.initial: Inverse = partial(np.multiply, diagonal)
        self.count = 0
        self.pairs, self.ones = np.empty((MEMORY, 2, size)), np.ones(size)

    def remember(self, before: Point, after: Point) -> None:
        step, change = self.pairs[self.count % MEMORY].reshape(2, *after.theta.shape)
        np.subtract(after.theta, before.theta, out=step)
        np.subtract(after.gradient, before.gradient, out=change)
        self.count += 1

    def solve(self, gradient: Array, moving: Array | None = None) -> Array:
        """Apply the inverse to the `moving` entries of `gradient`, by the two-loop recursion."""
        if not self.count:
            return self.initial(gradient)
        bfgs, order = kernels.linear.bfgs, np.arange(self.count)[-MEMORY:] % MEMORY
        mask = self.ones if moving is None else moving.ravel().astype(np.float64)
        step, (curvatures, alphas) = gradient.copy(), np.empty((2, MEMORY))
        latest = bfgs.first_loop(self.pairs, order, mask, curvatures, alphas, step.ravel())
        step = np.ascontiguousarray(self.initial(step))
        if latest >= 0:
            change = (self.pairs[latest, 1] * mask).reshape(step.shape)
            step *= curvatures[latest] / inner(change, self.initial(change))
        bfgs.second_loop(self.pairs, order, mask, curvatures, alphas, step.ravel())
        return step


def free_parameters(objective: LogisticObjective, point: Point) -> Array:
    """Return the columns of theta that may move: with L1, the support and the worst violators."""
    if objective.is_smooth:
        return np.flatnonzero(objective.norms)
    is_free = (point.theta.any(0) | (objective.l1 == 0)) & (objective.norms > 0)
    violation = np.abs(objective.pseudo_gradient(point)).max(0)
    violators, max_added = (
        np.flatnonzero((violation > 0) & ~is_free),
        max(is_free.sum(), MIN_GROWTH),
    )
    is_free[
        violators[np.argsort(-violation[violators] / objective.norms[violators])[:max_added]]
    ] = True
    return np.flatnonzero(is_free)


def choose_route(objective: LogisticObjective, free: Array, spent: float, is_needed: bool) -> str:
    """Return "hessian", "blocks" or "diagonal": the best approximation that is worth its cost.

    `spent` is the cost of the passes since the last Hessian. If `is_needed`, the budget rises to
    the cost of the blocks, provided that they fit in memory.
    """
    budget = max(NEGLIGIBLE_COST, EAGER_PASSES * objective.pass_cost, spent)
    if is_needed and (cost := objective.hessian_cost(free, 1)) < np.inf:
        budget = max(budget, cost)
    if objective.hessian_cost(free, objective.n_scores) <= budget:
        return "hessian"
    if objective.is_smooth and objective.hessian_cost(free, 1) <= budget:
        return "blocks"
    return "diagonal"


def _proximal_direction(objective: LogisticObjective, point: Point, free: Array) -> Array:
    """Return the step to the minimum of the loss's quadratic model plus the penalty."""
    count, direction = objective.n_scores, np.zeros_like(point.theta)
    hessian = objective.hessian(point.theta, free, np.arange(count))
    penalty = ElasticNetPenalty(
        np.tile(objective.l1[free], count), np.tile(objective.l2[free], count), False
    )
    start = point.theta[:, free].ravel()
    neg_gradient = penalty.l2 * start - point.gradient[:, free].ravel()
    hessian[np.diag_indices_from(hessian)] += ROUNDING * np.tile(objective.norms[free] ** 2, count)
    descent = GramDescent(hessian, start, neg_gradient, 2 * point.value, penalty)
    descent.run(DescentLimits(ROUNDING, 0, 0, PROXIMAL_SWEEPS, ROUNDING * point.value**0.5))
    direction[:, free] = (descent.coef - start).reshape(count, -1)
    if count > 1:  # a common shift changes nothing, and a large one would cost the scores' digits
        direction[:, -1] -= direction[:, -1].mean()
    return direction


def _significant_gradient(objective: LogisticObjective, point: Point, noise: Array | None) -> Array:
    """Return the pseudo-gradient, with the entries that are within `noise` of zero set to zero."""
    gradient = objective.pseudo_gradient(point)
    return gradient if noise is None else gradient * (np.abs(gradient) > noise)


def _line_search(
    objective: LogisticObjective,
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
    objective: LogisticObjective, point: Point, along: Callable[[float], Point], noise: Array
) -> Point | None:
    """Find where the derivative along the line changes its sign, which the value cannot show.

    A row that is nearly certain allows Newton's step only one unit of its log odds. So a step
    that leaves much of the derivative is doubled for as long as the descent lasts.
    """
    rounding = ROUNDING * point.value
    gradient, ceiling = _significant_gradient(objective, point, noise), point.value + rounding
    best, low, high, length = None, 0.0, np.inf, 1.0
    for _ in range(MAX_TRIALS if gradient.any() else 0):
        found = along(length)
        move = found.theta - point.theta
        before, after = (
            inner(gradient, move),
            inner(_significant_gradient(objective, found, noise), move),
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
    objective: LogisticObjective, point: Point, along: Callable[[float], Point]
) -> Point | None:
    """Shorten the step until the value falls enough; None if rounding hides any progress."""
    gradient, rounding, length = objective.pseudo_gradient(point), ROUNDING * point.value, 1.0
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
