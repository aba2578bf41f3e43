"""Working sets for an L1 term on a wide table (Massias, Gramfort and Salmon, 2018).

A round solves the problem on a copy of the support and of the columns that are nearest to entering
it. One pass over all columns then checks the optimality conditions. A set serves the next rounds
and penalties too, until a column outside it violates them. Costs are rough nanoseconds.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from fastml._typing import Array
from fastml.solvers.linear.glm.newton import (
    MAX_STEPS,
    STEP_COST,
    Iterate,
    KeptHessian,
    descend,
    is_whole_worthwhile,
    largest_slopes,
    newton_steps,
    support,
    with_nearest,
)
from fastml.solvers.linear.glm.objective import GLMObjective, Point

GROWTH, MIN_GROWTH = 3, 128  # a new set adds so many times its support, or at least so many columns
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

    def __init__(self, n_solves: int = 1) -> None:
        self._places = np.empty(0, np.intp)  # the set's columns of theta, the intercept's last
        self._part: GLMObjective | None = None
        self._kept, self._kept_for_all = KeptHessian(), KeptHessian(n_solves=n_solves)

    def steps(
        self, objective: GLMObjective, point: Point, tol: float, number: int
    ) -> Iterator[Iterate]:
        """Yield iterates as `newton_steps` does. A working set gives only the last of its round."""
        rounds, target = count(number), tol**2
        if self._part is not None:
            columns = self._places[:-1]
            self._part = self._part.with_penalty(objective.l1[columns], objective.l2[columns])
        outside = 0.0 if objective.is_smooth else self._promise_outside(objective, point)
        for number in rounds:
            if outside or self._part is None or objective.is_smooth:
                self._choose(objective, point)
            if self._part is None:
                break
            places, rough = self._places, ROUGH * outside / (point.value or 1)
            start = point._replace(theta=point.theta[:, places], gradient=point.gradient[:, places])
            limits = (target, tol) if rough <= target else (rough, np.inf)
            found = descend(self._part, start, self._kept, *limits, MAX_STEPS)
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

    def _promise_outside(self, objective: GLMObjective, point: Point) -> float:
        """Estimate twice the decrease that the columns outside the set would bring."""
        excess = largest_slopes(point)
        excess -= objective.l1
        excess[self._places] = 0
        violators = np.flatnonzero(excess > 0)
        curvatures = objective.loss.null_curvature * objective.norms[violators] ** 2
        return float((excess[violators] ** 2 / (curvatures + objective.l2[violators])).sum())

    def _choose(self, objective: GLMObjective, point: Point) -> None:
        """Copy a new set, unless it would be too large. The kept Hessian's columns stay in it."""
        model, self._part = self._kept.model, None
        if objective.is_smooth or choose_route(objective, self._places[:0]) == "all":
            return
        if is_whole_worthwhile(objective, self._kept_for_all):
            return
        is_chosen = support(objective, point.theta)
        growth, is_chosen[-1] = max(GROWTH * int(is_chosen.sum()), MIN_GROWTH), True
        places = with_nearest(objective, point, is_chosen, growth)
        held = places[:0] if model is None else self._places[model.free]
        places = np.union1d(places, held)
        if len(places) == 1 or choose_route(objective, places[:-1]) == "all":
            self._places, self._kept = places[:0], KeptHessian()
            return
        self._places, self._part = places, objective.restricted_to(places[:-1])
        self._kept_for_all.model, self._kept.passes = None, 0
        if model is not None:
            model.free = places.searchsorted(held)
