"""When a fit may end: at a small duality gap, or at a proof that there is no minimum."""

from collections.abc import Sequence

import numpy as np

from fastml._data.column_names import listed
from fastml._linalg.design_matrix import Design
from fastml._linalg.design_rows import Rows
from fastml._typing import Array
from fastml.solvers.linear.glm.duality_gap import gradient_gap, newton_gap
from fastml.solvers.linear.glm.far_rows import shrinkage_error, unresolved_columns
from fastml.solvers.linear.glm.losses import PoissonLoss
from fastml.solvers.linear.glm.newton import (
    EAGER_PASSES,
    MIN_STEPS,
    NEGLIGIBLE_COST,
    Iterate,
    support,
)
from fastml.solvers.linear.glm.objective import GLMObjective
from fastml.solvers.linear.glm.separation import (
    MAIN_PART,
    columns_to_name,
    ray_columns,
    separates_all_rows,
    separating_columns,
    separating_ray,
    separation_message,
    widens_margins,
)

MIN_GAP = 1e-10  # relative to the objective: rounding can hide a smaller gap
SEPARATION_TOL = 1e-4  # separation is tested here, while the Hessian can still show it
GAP_PASSES = 4  # what `newton_gap` costs besides its Hessian
STALLED = "The fit stalled: rounding hides the way to its minimum."
UNRESOLVED = (
    "The fit cannot reach its optimum: {} hold huge values in the same rows, and rounding then "
    "hides their other values. If those stand for missing values, replace them."
)


class StoppingRule:
    """The test that ends a fit. An iterate's own estimate only says when to compute a gap.

    If the data are known to be `separable` along the columns without a penalty, there is no minimum
    to prove, and the estimate ends the fit.

    Attributes
    ----------
    warning : str or None
        The warning to give, if the classes are separable or float64 cannot hold the optimum.
    separating : ndarray or None
        The columns that this warning names, if it is about separation.
    newton_step : ndarray or None
        The Newton step from the last point, if the duality gap needed it.
    last_step : ndarray or None
        The Newton step of the last such gap, even if that proved nothing.
    gap : float
        The last duality gap, which bounds the distance from the minimum of all later points too.
    estimate_failed : bool
        Whether an estimate was within the tolerance while the best available gap was not. The
        solver clears it when it starts safeguarded rounds.
    """

    def __init__(
        self,
        objective: GLMObjective,
        tol: float,
        column_names: Sequence[object] | None = None,
        separable: bool = False,
    ) -> None:
        self.tol, self._names = tol, column_names
        self._loss, self._first_pass, self._separable = objective.loss, objective.passes, separable
        self.gap, self.estimate_failed = np.inf, False
        self.separating: Array | None = None
        self.warning: str | None = None
        self.newton_step: Array | None = None
        self.last_step: Array | None = None
        self._has_minimum = objective.has_penalty or objective.loss.has_minimum
        self._next_gap_pass: float | None = None  # the passes after which to try `newton_gap`

    def ends_at(self, step: Iterate, is_last: bool) -> bool:
        """Return whether the fit may end at `step`. If `is_last`, the gap is not postponed."""
        objective, point = step.objective, step.point
        target_gap = max(self.tol, MIN_GAP) * point.value + objective.loss.rounding
        may_separate, passes = not self._has_minimum, objective.passes - self._first_pass
        self.gap = min(self.gap, point.value)  # no objective is negative
        if self._separable:
            is_near = step.remaining <= max(self.tol**2, MIN_GAP) * point.value
            return is_near or separates_all_rows(objective, point)
        if may_separate and separates_all_rows(objective, point):
            return self._report_separation(ray_columns(objective, point.theta, MAIN_PART))
        if point.value <= objective.loss.rounding:
            return self._ends_at_exact_fit(objective)
        is_near = step.remaining <= self.tol**2 * point.value
        if not (is_near or (may_separate and step.remaining <= SEPARATION_TOL**2 * point.value)):
            return False
        target_gap -= shrinkage_error(objective, point)
        self.newton_step = None
        if self._is_proved(gradient_gap(objective, point), target_gap):
            return True
        free = np.flatnonzero(support(objective, point.theta))
        cost = objective.hessian_cost(free, objective.n_scores)
        budget = max(NEGLIGIBLE_COST, max(EAGER_PASSES, passes) * objective.pass_cost)
        has_hessian = cost <= budget or (cost < np.inf and not objective.has_penalty)
        if has_hessian:
            wait = GAP_PASSES + cost / objective.pass_cost
        else:
            free, wait = free[objective.is_free[free]], max(MIN_STEPS, passes / 2)
            if objective.hessian_cost(free, objective.n_scores) == np.inf:
                free = free[free == objective.data.shape[1]]
        if self._next_gap_pass is None:
            if may_separate and not has_hessian and len(columns := separating_columns(objective)):
                return self._report_separation(columns)
            # A few more steps often bring the free gap down for less than the other one costs.
            is_wanted_now = cost <= NEGLIGIBLE_COST or not objective.is_penalised
            self._next_gap_pass = objective.passes + (0 if is_wanted_now else wait)
        if objective.passes < self._next_gap_pass and not is_last:
            return False
        self._next_gap_pass = objective.passes + wait
        if has_hessian and not is_last:  # this gap is nearly the distance, so ask more of it
            tight = max(self.tol**1.5, MIN_GAP) * point.value + objective.loss.rounding
            target_gap = min(target_gap, max(tight, 4 * step.remaining))
        return self._ends_by_newton_gap(step, free, target_gap, has_hessian, is_last) and (
            is_near or bool(self.warning)
        )

    def stall_warning(self, data: Design) -> str:
        """Return the warning for a fit that can take no further step."""
        if not len(columns := np.flatnonzero(data.is_dominated)):
            return STALLED
        return (
            f"{STALLED} There are huge values in {listed(columns, self._names)}. If those stand "
            "for missing values, replace them."
        )

    def _ends_by_newton_gap(
        self, step: Iterate, free: Array, target_gap: float, has_hessian: bool, is_last: bool
    ) -> bool:
        objective, point = step.objective, step.point
        gap, newton_step = newton_gap(objective, point, free, target_gap)
        self.last_step = newton_step
        may_separate = has_hessian and not self._has_minimum
        if may_separate and widens_margins(objective, point.theta, newton_step):
            if (ray := separating_ray(objective, point, newton_step)) is not None:
                self._report_separation(columns_to_name(objective, ray))
                # A far row may still hold back the columns that have no part in the separation.
                if not widens_margins(objective, point.theta, newton_step - ray):
                    return True
            gap = gap if is_last else np.inf
        if not self._is_proved(gap, target_gap):
            self.estimate_failed = True
            return False
        if len(columns := unresolved_columns(objective, point.theta)):
            self.warning = UNRESOLVED.format(listed(columns, self._names))
        self._has_minimum, self._next_gap_pass = True, objective.passes
        self.newton_step = newton_step if has_hessian else None
        return True

    def _ends_at_exact_fit(self, objective: GLMObjective) -> bool:
        """End a fit without any loss. A rate reaches a count of zero only in the limit."""
        if not self._has_minimum and objective.data.reduce(_has_zero, max):
            self._report_separation(np.flatnonzero(objective.data.norms))
        return True

    def _is_proved(self, gap: float, target_gap: float) -> bool:
        self.gap = min(self.gap, max(gap, 0.0))
        return gap <= target_gap

    def _report_separation(self, columns: Array) -> bool:
        counts = isinstance(self._loss, PoissonLoss)
        remedy = "Give a positive alpha." if counts else "Give a finite C, or a positive alpha."
        self.warning = f"{separation_message(columns, self._names, counts)} {remedy}"
        self.separating = columns
        return True


def _has_zero(rows: Rows) -> bool:
    return bool(rows.weighted(rows.y == 0).any())
