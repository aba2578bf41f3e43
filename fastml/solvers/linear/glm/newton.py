"""Newton's method, with cheaper steps where a Hessian is expensive.

A round starts from the best approximation that is worth its cost: the Hessian, its blocks for each
class, or its diagonal. L-BFGS steps then correct it until they have cost about twice as much as the
next Hessian would, or as much if they started from the diagonal (Nocedal and Wright, Numerical
Optimization, chapter 7). With an L1 term, L-BFGS steps stay in one orthant (Andrew and Gao, 2007).
A Hessian then gives proximal Newton steps (Lee, Sun and Saunders, 2014) for as long as they descend
fast, also at the next penalties of a path. None of these depends on the columns' units.

Where values of very different sizes share a column, the objective can be constant to all its digits
far from the minimum. Safeguarded rounds then centre and scale the columns again, and search each
line by the sign of the directional derivative.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from fastml._typing import Array
from fastml.solvers.linear.glm.curvature import LimitedBFGS, QuadraticModel, inverse_hessian
from fastml.solvers.linear.glm.duality_gap import gradient_gap
from fastml.solvers.linear.glm.line_search import line_search, significant_gradient
from fastml.solvers.linear.glm.objective import GLMObjective, Point, inner
from fastml.solvers.linear.glm.sweeps import can_sweep, swept_direction

NEGLIGIBLE_COST = 3e6  # nanoseconds that are not worth saving
STEP_COST = 1e5  # the Python overhead of a step, besides its pass
EAGER_PASSES = 8  # a Hessian that costs no more repays itself even on easy problems
MIN_STEPS, MAX_STEPS = 12, 30  # in a round of BFGS steps
MIN_GROWTH = 32  # columns that a quadratic model may hold besides the support
PATH_SHARE = 0.25  # of a pass at each penalty: what a path spends on a Hessian in advance
SAVED_PASSES = 3  # a kept Hessian saves a smooth path at least so many at each penalty
SLOW_DESCENT = 0.03  # a step that leaves more of the distance is a reason for a new Hessian


class Iterate(NamedTuple):
    """A point that the fit has reached, and the round that it belongs to."""

    objective: GLMObjective  # in whose coordinates the point lies
    point: Point
    round: int
    remaining: float  # twice the estimated distance of the value from the minimum
    newton_step: Array | None = None  # from this point, if it is known


@dataclass
class KeptHessian:
    """What the rounds at one penalty hand on to those at the next."""

    model: QuadraticModel | None = None  # with an L1 term
    whole: Array | None = None  # without one: the loss's Hessian in all columns that vary
    bfgs: LimitedBFGS | None = None  # and the steps since it was taken
    passes: int = 0  # the objective's count when the last Hessian was taken
    n_solves: int = 1  # the penalties that share it

    def memory(self, objective: GLMObjective) -> LimitedBFGS:
        """Return the L-BFGS memory to start from. A smooth path keeps one for all its penalties."""
        if self.n_solves == 1 or not objective.is_smooth:
            return LimitedBFGS(objective)
        self.bfgs = self.bfgs or LimitedBFGS(objective)
        self.bfgs.repenalise(objective)
        return self.bfgs


def newton_steps(
    objective: GLMObjective,
    point: Point,
    kept: KeptHessian,
    first_round: int = 1,
    is_safeguarded: bool = False,
) -> Iterator[Iterate]:
    """Yield the start and each point after it, until rounding stops the descent."""
    if not objective.norms.any():
        yield Iterate(objective, point, first_round, 0.0)
        return
    bfgs, noise, lacks_hessian, remaining = kept.memory(objective), None, True, 0.0
    earlier = kept.whole  # serves the first round
    is_new, rounds = True, count(first_round)  # whether the point has yet to be yielded
    if kept.model is not None and not objective.is_smooth:
        point = yield from _proximal_steps(objective, point, next(rounds), kept)
        is_new = False
    if may_sweep := can_sweep(objective) and not is_safeguarded:
        kept.passes = objective.passes  # only slow sweeps at this penalty speak for a Hessian
    conditioning = 1.0  # the last swept step's promise, over the diagonal's
    for number in rounds:
        free, kept.model = free_parameters(objective, point), None
        if is_whole_worthwhile(objective, kept):
            free = np.flatnonzero(objective.norms)
        spent = (objective.passes - kept.passes) * objective.pass_cost
        is_needed = (lacks_hessian or is_safeguarded) and not objective.has_penalty
        if kept.n_solves > 1 and not is_safeguarded:
            spent = max(spent, kept.n_solves * PATH_SHARE * objective.pass_cost * (not may_sweep))
        if number == first_round and not is_safeguarded and _repays_path(objective, free, kept):
            spent = objective.hessian_cost(free, objective.n_scores)
        route = choose_route(objective, free, spent, is_needed)
        if route == "diagonal" and may_sweep:
            gradient = objective.pseudo_gradient(point)
            plain = inner(gradient * objective.inverse_diagonal(), gradient)
            if is_new:
                yield Iterate(objective, point, number, conditioning * plain)
            direction = swept_direction(objective, point)
            remaining = -inner(gradient, direction)
            if (found := line_search(objective, point, direction, None, None)) is None:
                return
            point, is_new, conditioning = found, True, max(remaining / (plain or np.inf), 1)
            continue
        # The number of classes that one block of the Hessian couples.
        n_coupled = {"hessian": objective.n_scores, "blocks": 1, "diagonal": 0}[route]
        cheapest = 1 if objective.is_smooth else objective.n_scores
        cost = objective.hessian_cost(free, n_coupled or cheapest)
        passes = cost / objective.pass_cost
        steps = int(np.clip(2 * passes if n_coupled else passes + 1, MIN_STEPS, MAX_STEPS))
        if is_safeguarded:
            objective, theta = objective.recentred(point.theta)
            point, bfgs = objective.at(theta), LimitedBFGS(objective)
            noise = objective.noise(theta) / 2
        elif lacks_hessian and bfgs.count and not n_coupled and objective.has_l2:
            # The diagonal shrinks as rows become certain. Only an L2 term keeps it from vanishing.
            bfgs.diagonal = objective.recentred(point.theta)[0].inverse_diagonal()
        diagonal, start, is_old = objective.inverse_diagonal(), point, earlier is not None
        if n_coupled and not is_safeguarded:
            kept.passes = objective.passes
        if n_coupled and not objective.is_smooth:
            # The last step's estimate will do, so that no Hessian is taken only to end the fit.
            gradient = significant_gradient(objective, point, noise)
            if is_new:
                estimate = max(remaining, inner(gradient * diagonal, gradient))
                yield Iterate(objective, point, number, estimate)
            hessian = objective.hessian(point.theta, free, np.arange(objective.n_scores))
            model = QuadraticModel(objective, hessian, free)
            direction, steps = model.direction(objective, point), 0
            remaining = -inner(gradient, direction)
            if (found := line_search(objective, point, direction, None, noise)) is None:
                return
            point, is_new = found, is_safeguarded
            if not is_safeguarded:
                kept.model = model
                model.update(objective, start, point)
                point = yield from _proximal_steps(objective, point, number, kept, remaining)
        elif n_coupled:
            is_kept = n_coupled == objective.n_scores and kept.n_solves > 1
            kept.whole = earlier if is_kept else None
            if kept.whole is None:
                bfgs.count = 0
                if is_kept:
                    kept.whole = objective.hessian(point.theta, free, np.arange(n_coupled))
            bfgs.factor = inverse_hessian(objective, point.theta, n_coupled, kept.whole)
            lacks_hessian = False
            if cost <= NEGLIGIBLE_COST and n_coupled == objective.n_scores:
                steps = 1 + int(2 * cost / (objective.pass_cost + STEP_COST)) + 2 * is_safeguarded
        earlier = None
        for _ in range(steps):
            gradient = significant_gradient(objective, point, noise)
            direction, orthant = _quasi_newton_direction(objective, point, gradient, bfgs)
            remaining = max(-inner(gradient, direction), inner(gradient * diagonal, gradient))
            step = None if kept.whole is None else direction
            yield Iterate(objective, point, number, remaining, step)
            if (found := line_search(objective, point, direction, orthant, noise)) is None:
                if point is start if is_safeguarded else not (bfgs.count or is_old):
                    return
                bfgs.count, is_new = 0, True
                break
            bfgs.remember(point, found)
            point, is_new = found, True


def descend(
    objective: GLMObjective,
    point: Point,
    kept: KeptHessian,
    target: float,
    tol: float,
    max_steps: int,
) -> Iterate:
    """Descend on a part of a problem, and return the last iterate.

    It ends when a share `target` of the value remains, and any gap is at most a share `tol`.
    """
    for step in islice(newton_steps(objective, point, kept), max_steps):
        value = step.point.value
        if step.remaining <= target * value and not (
            tol < np.inf and tol * value < gradient_gap(objective, step.point) < np.inf
        ):
            break
    return step


def is_whole_worthwhile(objective: GLMObjective, kept: KeptHessian) -> bool:
    """Return whether a path is long enough to take the Hessian of all its columns at once."""
    if kept.n_solves == 1 or objective.data.is_sparse:
        return False
    cost = objective.hessian_cost(np.flatnonzero(objective.norms), objective.n_scores)
    return cost <= kept.n_solves * PATH_SHARE * objective.pass_cost


def _repays_path(objective: GLMObjective, free: Array, kept: KeptHessian) -> bool:
    """Return whether a smooth path gains from one Hessian, which it factorises at each penalty."""
    if kept.n_solves == 1 or not objective.is_smooth:
        return False
    share = objective.hessian_cost(free, objective.n_scores) / kept.n_solves
    factorisation = (objective.n_scores * len(free)) ** 3 / 100
    return share + factorisation <= SAVED_PASSES * objective.pass_cost


def _proximal_steps(
    objective: GLMObjective, point: Point, number: int, kept: KeptHessian, last: float = np.inf
) -> Generator[Iterate, None, Point]:
    """Yield the point and the steps of the kept model, until a new one is due; return the last.

    `last` is the decrease that the step to this point promised.
    """
    model, diagonal = kept.model, objective.inverse_diagonal()
    assert model is not None
    cost = objective.hessian_cost(model.free, objective.n_scores)
    for steps in count(1):
        gradient, direction = objective.pseudo_gradient(point), model.direction(objective, point)
        gains = (gradient * gradient).sum(0) * diagonal
        inside, plain = -inner(gradient, direction), gains.sum()
        gains[model.free] = 0
        outside = gains.sum()
        yield Iterate(objective, point, number, max(inside + outside, plain))
        spent = (objective.passes - kept.passes) * (objective.pass_cost + STEP_COST)
        if outside > inside or steps > MAX_STEPS or (inside > SLOW_DESCENT * last and spent > cost):
            break
        if (found := line_search(objective, point, direction, None, None)) is None:
            break
        model.update(objective, point, found)
        point, last = found, inside
    return point


def _quasi_newton_direction(
    objective: GLMObjective, point: Point, gradient: Array, bfgs: LimitedBFGS
) -> tuple[Array, Array | None]:
    """Return the L-BFGS direction and, with an L1 term, the orthant that the step must keep to."""
    if objective.is_smooth:
        return -bfgs.solve(gradient), None
    orthant = np.where(point.theta == 0, -np.sign(gradient), np.sign(point.theta))
    direction = -bfgs.solve(gradient, (orthant != 0) | (objective.l1 == 0))
    direction[(point.theta == 0) & (objective.l1 > 0) & (direction * gradient > 0)] = 0
    return direction, orthant


def support(objective: GLMObjective, theta: Array) -> Array:
    """Return a mask of the columns of theta that the L1 term does not hold at zero."""
    return np.asarray((theta.any(0) | (objective.l1 == 0)) & (objective.norms > 0))


def largest_slopes(point: Point) -> Array:
    """Return the largest magnitude in each column of the gradient."""
    slopes = np.abs(point.gradient)
    return np.asarray(slopes.max(0) if len(slopes) > 1 else slopes[0])


def with_nearest(objective: GLMObjective, point: Point, is_chosen: Array, count: int) -> Array:
    """Return the chosen columns of theta, and `count` others that are nearest to entering."""
    others = np.flatnonzero(~is_chosen & (objective.norms > 0))
    if len(others) > count:
        slack = (objective.l1 - largest_slopes(point))[others] / objective.norms[others]
        others = others[np.argpartition(slack, count)[:count]]
    return np.sort(np.append(np.flatnonzero(is_chosen), others))


def free_parameters(objective: GLMObjective, point: Point) -> Array:
    """Return the columns of theta that may move: with L1, the support and as many others."""
    if objective.is_smooth:
        return np.flatnonzero(objective.norms)
    is_used = support(objective, point.theta)
    return with_nearest(objective, point, is_used, max(int(is_used.sum()), MIN_GROWTH))


def choose_route(objective: GLMObjective, free: Array, spent: float, is_needed: bool) -> str:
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
