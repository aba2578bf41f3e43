"""The elastic net by working sets, after Massias, Gramfort and Salmon's Celer (2018).

Each round adds the worst violators of the KKT conditions, descends on the working set alone, and
then computes the duality gap over all columns. Only that gap ends a fit.

Along a path, the residual is nearly a multiple of the last one that was correlated with all
columns. The norm of the remainder then bounds every correlation, and this often shows without a
pass over X that no other column can enter.
"""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._linalg.design_matrix import Regression
from fastml._linalg.matmul import dot
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.lasso.active_set import MAX_COLUMNS, fit_active_set, is_gram_singular
from fastml.solvers.linear.lasso.descent import (
    ANDERSON_STEPS,
    MAX_SWEEPS,
    ROUNDING,
    DescentLimits,
    ElasticNetPenalty,
    GramDescent,
    ResidualDescent,
    residual_sweep_cost,
)

MAX_GRAM_COLUMNS = 4096  # a matrix of 128 MB
COLUMNS_PER_PASS = 40  # the whole Gram matrix costs one pass over X per this many columns
PASSES_PER_ROUND = 2  # one for the working set's Gram matrix, and one for the gap
DENSE_SOLUTION_ROUNDS = 4  # further rounds to expect if most columns are violators
OUT_OF_CORE_ROUNDS = 7  # rounds to assume for a table outside memory, whose passes cost more
MIN_GROWTH = 128  # a round may always add this many violators
RESERVE = 128  # a path caches this many near violators, so that the bound can screen the rest
CACHE_SLACK = 1.1  # the Gram matrix may hold this many times the columns that are wanted
NEAR_THRESHOLD = 0.95  # a column at this fraction of its L1 threshold enters with the violators
INNER_TOL, ROUGH_GAP = 0.3, 0.1  # a descent's limits, relative to tol and to its initial gap
NEGLIGIBLE_COST = 2e6  # nanoseconds that are not worth saving
MIN_SWEEPS = 4  # the fewest sweeps to expect of a descent through the residual
ENTRY_COST = 20  # nanoseconds to allocate, merge and mirror an entry of the Gram matrix
SLOW_SWEEPS = 30  # a descent that has taken more sweeps is likely to take many more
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


class ReferencePoint(NamedTuple):
    """A point whose residual was correlated with all columns."""

    coef: Array
    correlations: Array
    rss: float
    error: float  # bounds the rounding of a product of residuals there

    def split(self, coef: Array, rss: float, error: float) -> tuple[float, float]:
        """Decompose the residual of `coef` into a multiple of this point's, and a remainder.

        Return the multiple, and a bound on the norm of the remainder.
        """
        product = self.rss - dot(coef - self.coef, self.correlations)
        multiple = product / self.rss if self.rss > self.error else 0.0
        rounding = (1 + abs(multiple)) ** 2 * (error + self.error)
        return multiple, (max(rss - multiple * product, 0.0) + rounding) ** 0.5


class GramCache:
    """The Gram matrix of the columns added so far, in the leading part of `matrix`."""

    def __init__(self, data: Regression) -> None:
        self.data = data
        self.columns, self.matrix = np.empty(0, np.intp), np.empty((0, 0))
        self.is_cached = np.zeros(data.shape[1], bool)

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.is_cached)

    def whole_is_cheaper(self, rounds: int) -> bool:
        """Return whether the rest of the matrix costs less than the passes of `rounds` rounds."""
        n_rows, n_columns = self.data.shape
        if self.data.is_sparse or n_columns > min(n_rows, MAX_GRAM_COLUMNS):
            return False
        missing = n_columns - len(self.columns) ** 2 / n_columns
        return missing <= COLUMNS_PER_PASS * PASSES_PER_ROUND * rounds

    def add(self, wanted: Array) -> None:
        """Cache all `wanted` columns, and evict the others if they would slow the sweeps."""
        new = wanted[~self.is_cached[wanted]]
        if not len(new):
            return
        if len(self.columns) + len(new) > min(CACHE_SLACK * len(wanted), MAX_GRAM_COLUMNS):
            self._evict(np.isin(self.columns, wanted, kind="table"))
        known, count = len(self.columns), len(self.columns) + len(new)
        if count > len(self.matrix):
            old, capacity = self.matrix, max(count * 9 // 8, len(self.matrix) * 3 // 2)
            capacity = min(capacity, len(self.is_cached), MAX_GRAM_COLUMNS)
            self.matrix = np.empty((capacity, capacity))
            self.matrix[:known, :known] = old[:known, :known]
        self.columns, self.is_cached[new] = np.append(self.columns, new), True
        rows = self.data.gram(self.columns, known)
        self.matrix[known:count, :count] = rows
        self.matrix[:known, known:count] = rows[:, :known].T

    def _evict(self, stays: Array) -> None:
        """Fill the places of the columns that go with the last of those that stay."""
        self.is_cached[self.columns] = stays
        count, matrix = np.count_nonzero(stays), self.matrix[: len(stays), : len(stays)]
        holes, last = np.flatnonzero(~stays[:count]), count + np.flatnonzero(stays[count:])
        matrix[holes] = matrix[last]
        matrix[:count, holes] = matrix[:count, last]
        self.columns[holes] = self.columns[last]
        self.columns = self.columns[:count]


def gram_cache(data: Regression, n_solves: int) -> GramCache:
    """Return an empty cache, or a full one if that is cheaper than `n_solves` solves' passes."""
    cache = GramCache(data)
    if cache.whole_is_cheaper(n_solves - 1 + (1 if data.blocks.in_memory else OUT_OF_CORE_ROUNDS)):
        cache.add(np.arange(data.shape[1]))
    return cache


def choose_route(cache: GramCache, columns: Array, sweeps: int, residual_cost: float) -> str:
    """Return "gram" if the columns' Gram matrix fits and is worth its cost, or else "residual".

    `sweeps` counts the sweeps of this solve, and `residual_cost` is what the residual route has
    cost so far.
    """
    data, count = cache.data, len(columns)
    if count > MAX_GRAM_COLUMNS:
        return "residual"
    if count <= data.shape[0] / 4 and not data.is_sparse:
        return "gram"  # its sweeps are far shorter than those over the residual
    if not data.has_all_rows or not (new := ~cache.is_cached[columns]).any():
        return "gram"
    cost = data.gram_cost(columns, new) + ENTRY_COST * count**2
    spent = residual_cost * (1 + sweeps / SLOW_SWEEPS)
    min_cost = MIN_SWEEPS * residual_sweep_cost(data, columns)
    return "gram" if cost <= NEGLIGIBLE_COST + max(spent, min_cost) else "residual"


class WorkingSetSolver:
    """A solver for one target under a sequence of penalties, each started from the last solution.

    Between solves, `correlations` and `rss` belong to the residual of `coef`. With `on_path`, the
    solver must not share its cache, and `correlations` may hold only bounds for the columns that
    are not cached.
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
        self._on_path, self._has_bounds, self._wants_reserve = on_path, False, False
        self._reference = ReferencePoint(self.coef.copy(), self.correlations, self.rss, self._error)
        self._residual: Array | None = None  # kept while descents go through it
        self._residual_cost = 0.0  # what those have cost
        # So many more columns cost a round less than the pass that a further round would take.
        n_columns = len(self.coef)
        cheap = n_columns // 32 if self.data.is_sparse else int((8 * n_columns) ** 0.5)
        self._min_growth = max(cheap, MIN_GROWTH)
        if start is not None and start.any():
            self._set_coefficients(np.arange(n_columns), np.where(self.data.norms > 0, start, 0.0))
            self._recompute_correlations()

    def solve(self, penalty: ElasticNetPenalty, tol: float, max_iter: int) -> Solution:
        """Descend until the gap is at most `tol` times the objective, or for `max_iter` sweeps."""
        found = self._descend(penalty, tol, max_iter)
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

    def _descend(self, penalty: ElasticNetPenalty, tol: float, max_iter: int) -> Solution:
        sweeps = rounds = 0
        while True:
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
            pass_cost = np.inf if self.cache.is_whole else self.data.size / 4
            limits = DescentLimits(
                INNER_TOL * tol, ROUGH_GAP * gap, pass_cost, max_iter - sweeps, noise / 2
            )
            columns = self.cache.columns if self._has_bounds else self._working_set(penalty, rounds)
            rounds += 1
            if choose_route(self.cache, columns, sweeps, self._residual_cost) == "gram":
                sweeps += self._descend_by_gram(columns, penalty, limits, allowed)
            else:
                sweeps += self._descend_by_residual(columns, penalty, limits)

    def _working_set(self, penalty: ElasticNetPenalty, past_rounds: int) -> Array:
        """Return the support, and the columns that violate the KKT conditions most or nearly do.

        The set at most doubles, unless it is small.
        """
        if self.cache.is_whole:
            return self.cache.columns
        neg_gradient = self.correlations if penalty.positive else np.abs(self.correlations)
        active = self.coef != 0
        support = active.nonzero()[0]
        if self._wants_reserve:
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
            return np.arange(len(neg_gradient))
        max_added = max(min(len(support), 2 * int((excess > 0).sum())), self._min_growth)
        return np.sort(np.append(support, _worst_violators(violators, excess, max_added)))

    def _descend_by_gram(
        self, wanted: Array, penalty: ElasticNetPenalty, limits: DescentLimits, allowed: float
    ) -> int:
        self.cache.add(wanted)
        columns, self._residual = self.cache.columns, None
        start = self.coef[columns], self.correlations[columns], self.rss
        descent = GramDescent(self.cache.matrix, *start, penalty.restricted_to(columns))
        sweeps = descent.run(limits)
        self._set_coefficients(columns, descent.coef)
        rss, correlations = descent.rss, None
        if self._error <= min(allowed, limits.tol * rss):
            correlations = self._screening_bounds(penalty, rss)
        if correlations is None:
            self._recompute_correlations()
        else:
            correlations[columns] = descent.state
            self.correlations, self.rss, self._has_bounds = correlations, rss, True
        return sweeps

    def _screening_bounds(self, penalty: ElasticNetPenalty, rss: float) -> Array | None:
        """Return bounds on the uncached columns' correlations, or None if one of them may enter."""
        if self.cache.is_whole:
            return np.empty(len(self.coef))
        if not self._on_path:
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
        self._residual_cost += descent.cost
        # Extrapolation magnifies the residual's rounding, so after it the residual is made anew.
        self._residual = descent.state if sweeps <= ANDERSON_STEPS else None
        if data.is_sparse and self._residual is not None:
            residual = rows.weighted(descent.state + data.offsets(self.coef)) / data.weight
            self._store_correlations(rows.correlations(residual[None])[0], descent.rss)
        else:
            self._recompute_correlations()
        return sweeps

    def _set_coefficients(self, columns: Array, values: Array) -> None:
        """Set the coefficients of some columns, which include the whole support."""
        self.coef[columns] = values
        self._magnitude = self.y_squares**0.5 + dot(np.abs(values), self.data.norms[columns])

    def _recompute_correlations(self) -> None:
        """Correlate the residual with all columns, in one pass over X."""
        targets = slice(self.target, self.target + 1)
        correlations, squares = self.data.residual_moments(self.coef[None], targets)
        self._store_correlations(correlations[0], float(squares[0]))

    def _store_correlations(self, correlations: Array, rss: float) -> None:
        self.correlations, self.rss, self._has_bounds = correlations, rss, False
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
