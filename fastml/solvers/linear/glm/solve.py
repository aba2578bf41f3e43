"""The outer loop: steps at one penalty after another, until the stopping rule ends them."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.linear.glm import row_space, small
from fastml.solvers.linear.glm.curvature import inverse_hessian
from fastml.solvers.linear.glm.far_rows import shrink_far_rows
from fastml.solvers.linear.glm.newton import NEGLIGIBLE_COST, Iterate, KeptHessian, newton_steps
from fastml.solvers.linear.glm.objective import GLMObjective, Point, inner
from fastml.solvers.linear.glm.stopping import StoppingRule
from fastml.solvers.linear.glm.working_set import WorkingSets
from fastml.solvers.linear.lasso.descent import ROUNDING

PLATEAU = 1e-9  # two rounds that gain less than this share of the objective are on a plateau
MAX_ROUNDS = 50  # after this many rounds, the fit looks for far rows in any case
HARD_PASSES = 8  # beside so many, one more pass to try a better start costs little
RATE_GROWTH = 1.25  # of the automatic learning rate after a step; it halves when one overshoots


class GLMSolution(NamedTuple):
    """The outcome at one penalty. The parameters stay in the solver."""

    gap: float
    n_iter: int
    curve: list[float]  # the objective at the start and after each step
    warning: str | None  # why the fit is not certified, or None if it is


class GLMSolver:
    """A solver for a sequence of penalties, each started from the last solution.

    `point` lies in the coordinates of `objective`, and a solve may replace both.
    """

    def __init__(self, objective: GLMObjective, point: Point, n_solves: int = 1) -> None:
        self.objective, self.point = objective, point
        self._working_sets = WorkingSets(n_solves)
        self._row_space: row_space.RowSpace | None = None
        self._newton_step: Array | None = None  # from `point`
        self._move: Array | None = None  # of the last solve, if it is worth repeating

    def set_penalty(self, l1: Array | float, l2: Array | float) -> None:
        objective = self.objective.with_penalty(l1, l2)
        self.objective, self.point = objective, objective.repenalised(self.point, self.objective)

    def newton(self, rule: StoppingRule, max_iter: int, advance: Advance) -> GLMSolution:
        """Minimise by Newton's method.

        On nearly separable rows the coefficients grow evenly as the penalty falls geometrically. So
        after a hard smooth solve, the next one first tries the same move again.
        """
        start, passes = self.point.theta, self.objective.passes
        if self._move is not None and inner(self.point.gradient, self._move) < 0:
            ahead = self.objective.at(start + self._move)
            self.point = ahead if ahead.value < self.point.value else self.point
        solution = self._run(self._newton_steps(rule), rule, max_iter, advance)
        is_hard = self.objective.is_smooth and self.objective.passes - passes >= HARD_PASSES
        self._move = self.point.theta - start if is_hard else None
        if not solution.warning:
            self.point = _polished(self.objective, self.point, self._newton_step)
        return solution

    def gradient_descent(
        self, rate: float | None, rule: StoppingRule, max_iter: int, advance: Advance
    ) -> GLMSolution:
        """Minimise by gradient descent, at a fixed `rate` or at one that adapts."""
        return self._run(_gradient_steps(self.objective, self.point, rate), rule, max_iter, advance)

    def _run(
        self, steps: Iterator[Iterate], rule: StoppingRule, max_iter: int, advance: Advance
    ) -> GLMSolution:
        curve, warning = [], None
        for step in steps:
            curve.append(step.point.value)
            advance(loss=step.point.value)
            if rule.ends_at(step, is_last=step.round > max_iter):
                break
            if step.round > max_iter:
                warning = f"The fit did not reach tol={rule.tol:g} in {max_iter} iterations."
                break
        else:
            step, warning = _after_stall(step._replace(remaining=0.0), rule)
        self.objective, self.point = step.objective, step.point
        self._newton_step = step.newton_step if rule.newton_step is None else rule.newton_step
        return GLMSolution(rule.gap, min(step.round, max_iter), curve, rule.warning or warning)

    def _plain_steps(self, tol: float) -> Iterator[Iterate]:
        """Yield the iterates of the route that suits the table's shape, then the general ones."""
        objective, point, number = self.objective, self.point, 1
        if row_space.choose_route(objective) == "rows":
            estimate = inner(point.gradient * objective.inverse_diagonal(), point.gradient)
            yield Iterate(objective, point, number, estimate)
            self._row_space = self._row_space or row_space.RowSpace(objective)
            found = self._row_space.solution(objective, tol)
            point, number = found if found.value < point.value else point, number + 1
        elif small.choose_route(objective) == "small":
            point, number = yield from small.small_steps(objective, point)
        yield from self._working_sets.steps(objective, point, tol, number)

    def _newton_steps(self, rule: StoppingRule) -> Iterator[Iterate]:
        """Yield the iterates of plain rounds, then of safeguarded ones if the fit is not done.

        The switch comes when the rounds stall, level off, exceed `MAX_ROUNDS` or underestimate the
        distance from the minimum. Far rows are moved towards the rest at the same time.
        """
        steps, is_safeguarded = self._plain_steps(rule.tol), False
        while True:
            has_stalled = rule.estimate_failed = False
            values: dict[int, float] = {}  # at the start of each round
            for step in steps:
                yield step
                value = values.setdefault(step.round, step.point.value)
                on_plateau = values.get(step.round - 2, np.inf) - value < PLATEAU * value
                if rule.estimate_failed or on_plateau or len(values) > MAX_ROUNDS:
                    break
            else:
                has_stalled = True
            shrunk = shrink_far_rows(step.objective, step.point)
            if has_stalled and is_safeguarded and not shrunk:
                return
            # What was kept belongs to coordinates that will now change.
            self._working_sets, self._row_space, is_safeguarded = WorkingSets(), None, True
            objective, point = shrunk or (step.objective, step.point)
            steps = newton_steps(objective, point, KeptHessian(), step.round + 1, is_safeguarded)


def _after_stall(step: Iterate, rule: StoppingRule) -> tuple[Iterate, str | None]:
    """Return the final iterate of a fit that can descend no further, and any warning.

    A gap's rounding grows with its Newton step, so it may succeed at the end of that step.
    """
    objective, point, rule.last_step = step.objective, step.point, None
    if rule.ends_at(step, is_last=True):
        return step, None
    if rule.last_step is not None:
        ahead = step._replace(point=objective.at(point.theta + rule.last_step), newton_step=None)
        if ahead.point.value <= (1 + PLATEAU) * point.value and rule.ends_at(ahead, is_last=True):
            return ahead, None
    return step, rule.stall_warning(objective.data)


def _gradient_steps(
    objective: GLMObjective, point: Point, fixed_rate: float | None
) -> Iterator[Iterate]:
    """Yield the iterates of proximal gradient descent, on columns scaled to unit variance."""
    varies, diagonal = objective.norms > 0, objective.inverse_diagonal()
    scale, rate = varies / np.where(varies, objective.norms**2, 1), fixed_rate or 1.0
    for number in count(1):
        pseudo_gradient = objective.pseudo_gradient(point)
        yield Iterate(objective, point, number, inner(pseudo_gradient * diagonal, pseudo_gradient))
        while True:
            theta = point.theta - rate * scale * (point.gradient - objective.l2 * point.theta)
            theta -= theta.clip(-rate * scale * objective.l1, rate * scale * objective.l1)
            found = objective.at(theta / (1 + rate * scale * objective.l2))
            moved = (found.theta - point.theta) * objective.norms
            if fixed_rate or found.value <= point.value - inner(moved, moved) / (2 * rate):
                break
            if (rate := rate / 2) < ROUNDING:
                return
        if not np.isfinite(found.value):
            return
        point, rate = found, fixed_rate or RATE_GROWTH * rate


def _polished(objective: GLMObjective, point: Point, step: Array | None) -> Point:
    """Return the point after one more Newton step, if that step is known or cheap.

    Near the minimum, the step doubles the number of correct digits.
    """
    free, n_coupled = np.flatnonzero(objective.norms), objective.n_scores
    if not (objective.is_smooth and len(free)):
        return point
    if step is None:
        if objective.hessian_cost(free, n_coupled) > NEGLIGIBLE_COST:
            return point
        step = -inverse_hessian(objective, point.theta, n_coupled)(point.gradient)
    found = objective.at(point.theta + (step - step.mean(0) if n_coupled > 1 else step))
    return found if found.value <= point.value + objective.rounding(point) else point
