"""Working sets for an L1 term on a wide table (Massias, Gramfort and Salmon, 2018).

A round solves the problem on a copy of the support and of the columns that are nearest to entering
it. One pass over all columns then checks the optimality conditions. A set serves the next rounds
and penalties too, until a column outside it violates them. Costs are rough nanoseconds.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from fastml._typing import Array
from fastml.solvers.linear.glm.duality_gap import gradient_gap
from fastml.solvers.linear.glm.newton import (
    MAX_STEPS,
    STEP_COST,
    Iterate,
    KeptHessian,
    newton_steps,
    support,
    with_nearest,
)
from fastml.solvers.linear.glm.objective import GLMObjective, Point

GROWTH, MIN_GROWTH = 2, 64  # a new set adds so many times its support, or at least so many columns
MAX_SHARE = 1 / 3  # of the cost of a step on all columns
COLUMN_COST = 100  # what a step takes for each parameter, besides its pass
ROUGH = 0.01  # a round may leave this share of what the columns that it added promised


def choose_route(objective: GLMObjective, columns: Array) -> str:
    """Return "subset" if steps on a copy of these columns repay it, or else "all"."""
    data, per_column = objective.data, COLUMN_COST * objective.n_scores
    share = data.column_sizes(columns).sum() / max(data.size, 1)
    cost = share * objective.pass_cost + per_column * len(columns) + STEP_COST
    is_cheap = cost <= MAX_SHARE * (objective.pass_cost + per_column * data.shape[1])
    return "subset" if is_cheap and data.blocks.in_memory else "all"


class WorkingSets:
    """The working set in use, with the Hessians that are kept for it and for the whole table."""

    def __init__(self) -> None:
        self._places = np.empty(0, np.intp)  # the set's columns of theta, the intercept's last
        self._part: GLMObjective | None = None
        self._kept, self._kept_for_all = KeptHessian(), KeptHessian()

    def steps(self, objective: GLMObjective, point: Point, tol: float) -> Iterator[Iterate]:
        """Yield iterates as `newton_steps` does. A working set gives only the last of its round."""
        number, target = 1, tol**2
        if self._part is not None:
            columns = self._places[:-1]
            self._part = self._part.with_penalty(objective.l1[columns], objective.l2[columns])
        outside = 0.0 if objective.is_smooth else self._promise_outside(objective, point)
        for number in count(1):
            if outside or self._part is None or objective.is_smooth:
                self._choose(objective, point)
            if self._part is None:
                break
            found = self._solve(self._part, point, max(target * point.value, ROUGH * outside), tol)
            theta = np.zeros_like(point.theta)
            theta[:, self._places] = found.point.theta
            has_moved = found.point.value < point.value
            point = objective.at(theta) if has_moved else point
            outside = self._promise_outside(objective, point)
            yield Iterate(objective, point, number, found.remaining + outside)
            if not (outside or has_moved):
                break
            if not outside and found.remaining <= target * point.value:
                target = ROUGH * found.remaining / point.value  # the gap asks for more
        self._part = None
        yield from newton_steps(objective, point, self._kept_for_all, number)

    def _solve(self, part: GLMObjective, point: Point, target: float, tol: float) -> Iterate:
        """Descend on the set until so little remains, or for as many steps as a round has."""
        places, is_final = self._places, target <= tol**2 * point.value
        start = point._replace(theta=point.theta[:, places], gradient=point.gradient[:, places])
        for step in islice(newton_steps(part, start, self._kept), MAX_STEPS):
            if step.remaining <= target and not (
                is_final and tol * step.point.value < gradient_gap(part, step.point) < np.inf
            ):
                break
        return step

    def _promise_outside(self, objective: GLMObjective, point: Point) -> float:
        """Estimate twice the decrease that the columns outside the set would bring."""
        excess = np.abs(point.gradient).max(0) - objective.l1
        excess[self._places] = 0
        violators = np.flatnonzero(excess > 0)
        curvatures = objective.loss.null_curvature * objective.norms[violators] ** 2
        return float((excess[violators] ** 2 / (curvatures + objective.l2[violators])).sum())

    def _choose(self, objective: GLMObjective, point: Point) -> None:
        """Copy a new set, unless it would be too large. The kept Hessian's columns stay in it."""
        model, self._part = self._kept.model, None
        if objective.is_smooth or choose_route(objective, self._places[:0]) == "all":
            return
        is_chosen = support(objective, point.theta)
        growth, is_chosen[-1] = max(GROWTH * np.count_nonzero(is_chosen), MIN_GROWTH), True
        places = with_nearest(objective, point, is_chosen, growth)
        held = places[:0] if model is None else self._places[model.free]
        places = np.union1d(places, held)
        if len(places) == 1 or choose_route(objective, places[:-1]) == "all":
            self._places, self._kept = places[:0], KeptHessian()
            return
        self._places, self._part = places, objective.restricted_to(places[:-1])
        self._kept_for_all, self._kept.passes = KeptHessian(), 0
        if model is not None:
            model.free = places.searchsorted(held)
