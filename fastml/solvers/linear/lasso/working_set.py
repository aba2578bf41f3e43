"""The elastic net by working sets, after Massias, Gramfort and Salmon's Celer (2018).

Each round adds the worst violators of the KKT conditions, descends on the working set alone, and
then computes the duality gap over all columns. Only that gap ends a fit.
"""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._linalg.matmul import dot
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.lasso import screening
from fastml.solvers.linear.lasso.active_set import MAX_COLUMNS, fit_active_set, is_gram_singular
from fastml.solvers.linear.lasso.continuation import STAGE_TOL, is_saturated, stages
from fastml.solvers.linear.lasso.descent import (
    ANDERSON_STEPS,
    MAX_SWEEPS,
    ROUNDING,
    DescentLimits,
    ElasticNetPenalty,
    GramDescent,
    QuantisedDescent,
    ResidualDescent,
)
from fastml.solvers.linear.lasso.gram_cache import GramCache
from fastml.solvers.linear.lasso.routes import choose_route
from fastml.solvers.linear.lasso.screening import (
    ReferencePoint,
    ScreenedResidual,
    are_few,
    are_fine,
)

DENSE_SOLUTION_ROUNDS = 4  # further rounds to expect if most columns are violators
MIN_GROWTH = 128  # a round may always add this many violators
QUANTISED_GROWTH = 2  # times the support: cheaper sweeps can afford larger working sets
RESERVE = 128  # a path caches this many near violators, so that the bound can screen the rest
NEAR_THRESHOLD = 0.95  # a column at this fraction of its L1 threshold enters with the violators
INNER_TOL, ROUGH_GAP = 0.3, 0.1  # a descent's limits, relative to tol and to its initial gap
CANCELLATION = 1e4  # terms this much larger than their sum leave too few digits for a certificate
DEPENDENT = (
    "Some columns are too nearly dependent to certify the optimum: look for a row of huge values, "
    "or raise alpha."
)


class Solution(NamedTuple):
    """The outcome of one solve. The coefficients stay in the solver."""

    gap: float
    objective: float
    sweeps: int
    warning: str | None  # why the fit is not certified, or None if it is


class WorkingSetSolver:
    """A solver for one target under a sequence of penalties, each started from the last solution.

    Between solves, `correlations` and `rss` belong to the residual of `coef`. For a column that is
    neither cached nor in the support, `correlations` may hold only a bound. With `on_path`, the
    solver must not share its cache.
    """

    def __init__(
        self, cache: GramCache, target: int, start: Array | None = None, *, on_path: bool = False
    ) -> None:
        self.cache, self.data, self.target = cache, cache.data, target
        self.y_squares = float(self.data.y_squares[target])
        self.coef = np.zeros(self.data.shape[1])
        self.correlations: Array = self.data.y_correlations[target]
        self.rss = self.y_squares
        self._magnitude = self.y_squares**0.5  # of the terms that add up to the residual
        self._on_path, self._wants_reserve = on_path, False
        self._has_bounds = False  # whether uncached columns hold bounds from the reference point
        self._reference = ReferencePoint(self.coef.copy(), self.correlations, self.rss, self._error)
        self._residual: Array | None = None  # kept while descents go through it
        self._spent = 0.0  # the cost of the descents without a Gram matrix
        self._screened: ScreenedResidual | None = None  # the source of `correlations`, if any
        self._is_quantised = False  # whether the copy in bytes is in use
        self._trusts_levels = True  # until a descent on that copy raises the objective
        self._is_saturated = False  # whether the support has about as many columns as X has rows
        # So many more columns cost a round less than the pass that a further round would take.
        n_columns = len(self.coef)
        cheap = n_columns // 32 if self.data.is_sparse else int((8 * n_columns) ** 0.5)
        self._min_growth, self._growth = max(cheap, MIN_GROWTH), 1
        if start is not None and start.any():
            self._set_coefficients(np.arange(n_columns), np.where(self.data.norms > 0, start, 0.0))
            self._recompute_correlations()

    def solve(self, penalty: ElasticNetPenalty, tol: float, max_iter: int) -> Solution:
        """Descend until the gap is at most `tol` times the objective, or for `max_iter` sweeps."""
        sweeps = 0
        for easier in stages(self.data, self.correlations, penalty):
            sweeps += self._descend(easier, max(tol, STAGE_TOL), max_iter - sweeps).sweeps
        found = self._descend(penalty, tol, max_iter - sweeps)
        found = found._replace(sweeps=sweeps + found.sweeps)
        if not (max_iter and (found.warning == DEPENDENT or self._needs_active_set(penalty))):
            return found
        if len(self.coef) > MAX_COLUMNS:
            return found._replace(warning=DEPENDENT)
        coef, correlations, rss, is_certain = fit_active_set(self.data, self.target, penalty)
        self._set_coefficients(np.arange(len(coef)), coef)
        self._store_correlations(correlations, rss)
        self._residual = None
        gap, objective = kernels.linear.coordinate_descent.duality_gap(
            coef, correlations, self.data.norms, *penalty, rss, ROUNDING * rss**0.5
        )
        return Solution(gap, objective, found.sweeps, None if is_certain else DEPENDENT)

    def remove_bounds(self) -> None:
        """Make all `correlations` exact."""
        if self._screened or (self._has_bounds and not self.cache.is_whole):
            self._recompute_correlations()

    def _descend(self, penalty: ElasticNetPenalty, tol: float, max_iter: int) -> Solution:
        sweeps = rounds = 0
        while True:
            self._refine(penalty)
            noise = ROUNDING * self._magnitude
            gap, objective = kernels.linear.coordinate_descent.duality_gap(
                self.coef, self.correlations, self.data.norms, *penalty, self.rss, noise
            )
            allowed = tol * min(objective, self.y_squares)
            if gap <= allowed:
                return Solution(
                    gap, objective, sweeps, self._rounding_warning(penalty, tol, allowed)
                )
            if sweeps >= max_iter:
                return Solution(gap, objective, sweeps, gap_warning(gap, allowed))
            pass_cost = self.data.size / (16 if self._screened else 4)
            rough = ROUGH_GAP * gap, np.inf if self.cache.is_whole else pass_cost
            limits = DescentLimits(INNER_TOL * tol, *rough, max_iter - sweeps, noise / 2)
            self._is_saturated = is_saturated(self.data, self.coef, penalty)
            columns = self.cache.columns if self._has_bounds else self._working_set(penalty, rounds)
            rounds += 1
            may_quantise = (
                self._trusts_levels and self._is_quantised and are_fine(self.data, columns)
            )
            needs_newton = self._is_saturated or (may_quantise and sweeps > max_iter / 3)
            route = choose_route(
                self.cache, columns, sweeps, self._spent, needs_newton, may_quantise
            )
            self._growth = QUANTISED_GROWTH if route == "quantised" else 1
            if route == "gram":
                sweeps += self._descend_by_gram(columns, penalty, limits, allowed)
            elif route == "quantised":
                sweeps += self._descend_quantised(columns, penalty, limits, objective)
            else:
                sweeps += self._descend_by_residual(columns, penalty, limits)

    def _working_set(self, penalty: ElasticNetPenalty, past_rounds: int) -> Array:
        """Return the support, and the columns that violate the KKT conditions most or nearly do.

        Unless the set is small, it grows by no more than a multiple of the support.
        """
        if self.cache.is_whole:
            return self.cache.columns
        neg_gradient = self.correlations if penalty.positive else np.abs(self.correlations)
        active = self.coef != 0
        support = active.nonzero()[0]
        if self._wants_reserve and not self._screened:
            self._wants_reserve = False
            others = (~active & (self.data.norms > 0)).nonzero()[0]
            excess = (neg_gradient[others] - penalty.l1[others]) / self.data.norms[others]
            return np.sort(np.append(support, _worst_violators(others, excess, RESERVE)))
        violators = ((neg_gradient > NEAR_THRESHOLD * penalty.l1) & ~active).nonzero()[0]
        violators = violators[self.data.norms[violators] > 0]
        excess = (neg_gradient[violators] - penalty.l1[violators]) / self.data.norms[violators]
        held = self.cache.is_cached[violators]
        if not (excess[~held] > 0).any():
            return np.append(support, violators[held])
        most_violate = 2 * (len(support) + len(violators)) > len(neg_gradient)
        if most_violate and self.cache.whole_is_cheaper(DENSE_SOLUTION_ROUNDS + past_rounds):
            self.remove_bounds()
            return np.arange(len(neg_gradient))
        n_violators = int(np.count_nonzero(excess > 0))
        if len(support) and n_violators > max(len(support), self._min_growth):
            self._expect_more_rounds()
        growth = 0 if self._is_saturated else self._growth
        max_added = max(min(growth * len(support), 2 * n_violators), self._min_growth)
        return np.sort(np.append(support, _worst_violators(violators, excess, max_added)))

    def _descend_by_gram(
        self, wanted: Array, penalty: ElasticNetPenalty, limits: DescentLimits, allowed: float
    ) -> int:
        self.cache.add(wanted)
        columns, self._residual = self.cache.columns, None
        start = self.coef[columns], self.correlations[columns], self.rss
        descent = GramDescent(
            self.cache.matrix, *start, penalty.restricted_to(columns), self._is_saturated
        )
        sweeps = descent.run(limits)
        self._set_coefficients(columns, descent.coef)
        rss, correlations = descent.rss, None
        if self._error <= min(allowed, limits.tol * rss):
            correlations = self._screening_bounds(penalty, rss)
        if correlations is None:
            self._update_correlations(penalty)
        else:
            self._screened = None
            correlations[columns] = descent.state
            self.correlations, self.rss, self._has_bounds = correlations, rss, True
        return sweeps

    def _screening_bounds(self, penalty: ElasticNetPenalty, rss: float) -> Array | None:
        """Return bounds on the uncached columns' correlations, or None if one of them may enter."""
        if self.cache.is_whole:
            return np.empty(len(self.coef))
        if not self._on_path or self._screened:
            return None
        multiple, rest = self._reference.split(self.coef, rss, self._error)
        along = multiple * self._reference.correlations
        bounds: Array = (along if penalty.positive else np.abs(along)) + rest * self.data.norms
        bounds[self.cache.columns] = 0
        n_unscreened = int(np.count_nonzero(bounds > penalty.l1))
        self._wants_reserve = 0 < n_unscreened <= RESERVE
        return None if n_unscreened else bounds

    def _descend_by_residual(
        self, columns: Array, penalty: ElasticNetPenalty, limits: DescentLimits
    ) -> int:
        data, rows = self.data, self.data.all_rows
        if self._residual is None:
            self._residual = rows.y[:, self.target].copy()
            if self.coef.any():
                rows.add_scores(-self.coef[None], self._residual[None])
        start = self.coef[columns], self._residual
        descent = ResidualDescent(data, columns, *start, penalty.restricted_to(columns))
        sweeps = descent.run(limits._replace(max_sweeps=min(limits.max_sweeps, MAX_SWEEPS)))
        self._set_coefficients(columns, descent.coef)
        self._spent += descent.cost
        self._expect_more_rounds()
        # Extrapolation magnifies the residual's rounding, so after it the residual is made anew.
        self._residual = descent.state if sweeps <= ANDERSON_STEPS else None
        if data.is_sparse and self._residual is not None:
            residual = rows.weighted(descent.state + data.offsets(self.coef)) / data.weight
            self._store_correlations(rows.correlations(residual[None])[0], descent.rss)
        else:
            self._update_correlations(penalty)
        return sweeps

    def _descend_quantised(
        self, columns: Array, penalty: ElasticNetPenalty, limits: DescentLimits, objective: float
    ) -> int:
        """Descend on the quantised columns. If that raises the objective, undo it and give up."""
        start, own = self.coef[columns], penalty.restricted_to(columns)
        descent = QuantisedDescent(
            self.data, columns, start, self.correlations[columns], self.rss, own, self._magnitude
        )
        sweeps = descent.run(limits._replace(max_sweeps=min(limits.max_sweeps, MAX_SWEEPS)))
        self._spent, self._residual = self._spent + descent.cost, None
        ceiling = objective + ROUNDING * self._magnitude * self.rss**0.5
        self._set_coefficients(columns, descent.coef)
        self._update_correlations(penalty)
        if not self.rss / 2 + own.value(descent.coef) <= ceiling:
            self._trusts_levels = False
            self._set_coefficients(columns, start)
            self._update_correlations(penalty)
        return sweeps

    def _set_coefficients(self, columns: Array, values: Array) -> None:
        """Set the coefficients of some columns, which include the whole support."""
        self.coef[columns] = values
        self._magnitude = self.y_squares**0.5 + dot(np.abs(values), self.data.norms[columns])

    def _update_correlations(self, penalty: ElasticNetPenalty) -> None:
        """Correlate the residual with all columns, or screen them if that is faster."""
        if self._is_quantised and are_few(self.data, int(np.count_nonzero(self.coef != 0))):
            screened = ScreenedResidual(self.data, self.target, self.coef, penalty.positive)
            self.correlations, self.rss = screened.correlations, screened.rss
            self._screened, self._has_bounds = screened, False
        else:
            self._recompute_correlations()
            if self._on_path:
                self._expect_more_rounds()

    def _expect_more_rounds(self) -> None:
        """Use the copy in bytes from now on, if the table is of a kind that repays it."""
        self._is_quantised = screening.choose_route(self.data) == "quantised"

    def _refine(self, penalty: ElasticNetPenalty) -> None:
        """Replace the screen's bound by the correlation for each column that a round may use."""
        if self._screened:
            self._screened.refine(
                self.cache.is_cached | (self.coef != 0), NEAR_THRESHOLD * penalty.l1
            )

    def _recompute_correlations(self) -> None:
        """Correlate the residual with all columns, in one pass over X."""
        targets = slice(self.target, self.target + 1)
        correlations, squares = self.data.residual_moments(self.coef[None], targets)
        self._store_correlations(correlations[0], float(squares[0]))

    def _store_correlations(self, correlations: Array, rss: float) -> None:
        self.correlations, self.rss, self._has_bounds = correlations, rss, False
        self._screened = None
        self._reference = ReferencePoint(self.coef.copy(), correlations, rss, self._error)

    @property
    def _error(self) -> float:
        """The rounding of an objective that is taken from the Gram matrix."""
        return float(ROUNDING * self._magnitude**2)

    def _is_penalty_negligible(self, penalty: ElasticNetPenalty) -> Array:
        """Return for each column whether its L1 penalty is below its gradient's rounding."""
        return np.asarray(penalty.l1 < 8 * ROUNDING * self._magnitude * self.data.norms)

    def _needs_active_set(self, penalty: ElasticNetPenalty) -> bool:
        """Return whether huge values have made columns parallel, so that the gap cannot be trusted.

        The gap ignores the rounding error of the gradient, which is harmless in every other case.
        """
        negligible = np.flatnonzero(self._is_penalty_negligible(penalty))
        if len(negligible) < 2 or not penalty.l1[negligible].any():
            return False
        return bool(self.data.is_dominated[negligible].any()) and is_gram_singular(
            self.data, negligible
        )

    def _rounding_warning(
        self, penalty: ElasticNetPenalty, tol: float, allowed: float
    ) -> str | None:
        """Return a warning if the rounding that the gap ignores could exceed `allowed`."""
        if self._error <= allowed:
            return None
        if self._magnitude > CANCELLATION * self.y_squares**0.5:
            return DEPENDENT
        # A residual that is only rounding is no measure of what to allow.
        if self.rss <= CANCELLATION * ROUNDING * self._error:
            allowed = min(allowed, tol * penalty.value(self.coef))
        if dot(penalty.l1 * self._is_penalty_negligible(penalty), np.abs(self.coef)) > allowed:
            return "alpha is below the rounding error of the gradient, so it had no effect."
        return None


def _worst_violators(columns: Array, excess: Array, count: int) -> Array:
    return columns if len(columns) <= count else columns[np.argpartition(-excess, count)[:count]]


def warn_if_unconverged(solutions: list[Solution]) -> None:
    """Warn, once, if any of the solutions is not certified."""
    warnings = [solution.warning for solution in solutions if solution.warning]
    if warnings:
        multiple = f" ({len(warnings)} of {len(solutions)} fits.)" if len(solutions) > 1 else ""
        warn_unconverged(f"Objective did not converge. {warnings[0]}{multiple}")


def gap_warning(gap: float, allowed: float) -> str:
    return f"The duality gap is {gap:.3g}, where tol allows {allowed:.3g}: raise max_iter or tol."
