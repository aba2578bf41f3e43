"""The elastic net by working sets, after Massias, Gramfort and Salmon's Celer (2018).

Each round admits the columns that most violate optimality, descends on the working set alone, and
then measures the duality gap over all columns. Only that gap ends a fit. Along a path the residual
moves so little that a bound often shows, without a pass over X, that no other column can enter.
"""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels_for
from fastml._linalg.design_matrix import Regression
from fastml._linalg.matmul import dot
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.lasso.active_set import MAX_COLUMNS, fit_active_set, has_lost_digits
from fastml.solvers.linear.lasso.descent import (
    ANDERSON_STEPS,
    MAX_SWEEPS,
    ROUNDING,
    Goal,
    GramDescent,
    Penalty,
    ResidualDescent,
    residual_sweep_cost,
)

MAX_GRAM_COLUMNS = 4096  # a matrix of 128 MB
COLUMNS_PER_PASS = 40  # the whole Gram matrix costs a pass over X for each so many columns
PASSES_PER_ROUND = 2  # of working sets: for their Gram matrix, and for the gap
HARD_ROUNDS = 4  # are left if most columns ask to enter, and more the longer that has lasted
OUTSIDE_ROUNDS = 7  # are risked for a table outside memory, whose passes cost more
MIN_GROWTH = 128  # columns admitted in a round, if so many ask
RESERVE = 128  # columns nearest to entering that a path holds, so that a bound can clear the rest
SPARE = 1.1  # the Gram matrix may hold this many times the columns that are wanted
NEARLY = 0.95  # a column that reaches this much of its threshold is admitted along with others
INNER_TOL, ROUGH_GAP = 0.3, 0.1  # a descent's goals, relative to the fit's and to its first gap
FREE_COST = 2e6  # nanoseconds that are not worth saving
MIN_SWEEPS = 4  # that a descent through the residual can hope for
ENTRY_COST = 20  # nanoseconds to allocate, merge and mirror an entry of the Gram matrix
PATIENCE = 30  # sweeps; a descent that takes more is likely to take many more still
CANCELLATION = 1e4  # terms this much larger than their sum leave too few digits for a certificate
DEPENDENT = (
    "Some columns are too nearly dependent to certify the optimum: look for a row of huge values, "
    "or raise alpha."
)


class Solution(NamedTuple):
    gap: float
    objective: float
    sweeps: int
    fault: str | None  # why the gap certifies nothing


class Measured(NamedTuple):
    """A point whose residual was correlated with all columns."""

    coef: Array
    correlations: Array
    rss: float
    error: float  # bounds the rounding of a product of residuals there

    def split(self, coef: Array, rss: float, error: float) -> tuple[float, float]:
        """The residual of `coef` is a multiple of this one, and a rest of at most some norm."""
        product = self.rss - dot(coef - self.coef, self.correlations)
        share = product / self.rss if self.rss > self.error else 0.0
        rounding = (1 + abs(share)) ** 2 * (error + self.error)
        return share, (max(rss - share * product, 0.0) + rounding) ** 0.5


class GramCache:
    """The Gram matrix of the columns admitted so far, in the leading part of `matrix`."""

    def __init__(self, data: Regression) -> None:
        self.data = data
        self.columns, self.matrix = np.empty(0, np.intp), np.empty((0, 0))
        self.holds = np.zeros(data.shape[1], bool)

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.holds)

    def whole_is_cheaper(self, rounds: int) -> bool:
        """Whether the rest of the matrix costs less than the passes of so many rounds."""
        n_rows, n_columns = self.data.shape
        if self.data.is_sparse or n_columns > min(n_rows, MAX_GRAM_COLUMNS):
            return False
        missing = n_columns - len(self.columns) ** 2 / n_columns
        return missing <= COLUMNS_PER_PASS * PASSES_PER_ROUND * rounds

    def admit(self, wanted: Array) -> None:
        """Hold all `wanted` columns. Others make way when they would slow the sweeps."""
        new = wanted[~self.holds[wanted]]
        if not len(new):
            return
        if len(self.columns) + len(new) > min(SPARE * len(wanted), MAX_GRAM_COLUMNS):
            self._evict(np.isin(self.columns, wanted, kind="table"))
        known, count = len(self.columns), len(self.columns) + len(new)
        if count > len(self.matrix):
            old, room = self.matrix, max(count * 9 // 8, len(self.matrix) * 3 // 2)
            room = min(room, len(self.holds), MAX_GRAM_COLUMNS)
            self.matrix = np.empty((room, room))
            self.matrix[:known, :known] = old[:known, :known]
        self.columns, self.holds[new] = np.append(self.columns, new), True
        rows = self.data.gram(self.columns, known)
        self.matrix[known:count, :count] = rows
        self.matrix[:known, known:count] = rows[:, :known].T

    def _evict(self, stays: Array) -> None:
        """Fill the places of the columns that go with the last of those that stay."""
        self.holds[self.columns] = stays
        count, matrix = np.count_nonzero(stays), self.matrix[: len(stays), : len(stays)]
        holes, last = np.flatnonzero(~stays[:count]), count + np.flatnonzero(stays[count:])
        matrix[holes] = matrix[last]
        matrix[:count, holes] = matrix[:count, last]
        self.columns[holes] = self.columns[last]
        self.columns = self.columns[:count]


def gram_cache(data: Regression, n_solves: int) -> GramCache:
    """An empty cache, or a whole one if that is cheaper than the passes of so many solves."""
    cache = GramCache(data)
    if cache.whole_is_cheaper(n_solves - 1 + (1 if data.blocks.in_memory else OUTSIDE_ROUNDS)):
        cache.admit(np.arange(data.shape[1]))
    return cache


class WorkingSetSolver:
    """Solves for one target under one penalty after another, each from the last solution.

    Between solves, `correlations` and `rss` are those of the residual of `coef`. A solver `on_path`
    must have the cache to itself, and may keep mere bounds for the columns outside it.
    """

    def __init__(
        self, cache: GramCache, target: int, start: Array | None = None, *, on_path: bool = False
    ) -> None:
        self.cache, self.data, self.target = cache, cache.data, target
        self.kernels = kernels_for("linear.coordinate_descent", self.data.size)
        self.y_squares = float(self.data.y_squares[target])
        self.coef = np.zeros(self.data.shape[1])
        self.correlations: Array = self.data.y_correlations[target]
        self.rss = self.y_squares
        self._magnitude = self.y_squares**0.5  # of the terms that add up to the residual
        self._on_path, self._has_bounds, self._wants_reserve = on_path, False, False
        self._measured = Measured(self.coef.copy(), self.correlations, self.rss, self._error)
        self._residual: Array | None = None  # kept while descents go through it
        self._residual_cost = 0.0  # what those have cost
        # So many more columns cost a round less than the pass that a further round would take.
        n_columns = len(self.coef)
        cheap = n_columns // 32 if self.data.is_sparse else int((8 * n_columns) ** 0.5)
        self._least_growth = max(cheap, MIN_GROWTH)
        if start is not None and start.any():
            self._move(np.arange(n_columns), np.where(self.data.norms > 0, start, 0.0))
            self._measure()

    def solve(self, penalty: Penalty, tol: float, max_iter: int) -> Solution:
        """Descend until the gap is at most `tol` times the objective, or for `max_iter` sweeps."""
        found = self._descend(penalty, tol, max_iter)
        if not (max_iter and (found.fault == DEPENDENT or self._hides_a_direction(penalty))):
            return found
        if len(self.coef) > MAX_COLUMNS:
            return found._replace(fault=DEPENDENT)
        coef, correlations, rss, is_certain = fit_active_set(self.data, self.target, penalty)
        self._move(np.arange(len(coef)), coef)
        self._keep(correlations, rss)
        self._residual = None
        gap, objective = self.kernels.duality_gap(
            coef, correlations, self.data.norms, *penalty, rss, ROUNDING * rss**0.5
        )
        return Solution(gap, objective, found.sweeps, None if is_certain else DEPENDENT)

    def _descend(self, penalty: Penalty, tol: float, max_iter: int) -> Solution:
        sweeps = rounds = 0
        while True:
            noise = ROUNDING * self._magnitude
            gap, objective = self.kernels.duality_gap(
                self.coef, self.correlations, self.data.norms, *penalty, self.rss, noise
            )
            allowed = tol * min(objective, self.y_squares)
            if gap <= allowed:
                return Solution(gap, objective, sweeps, self._doubt(penalty, tol, allowed))
            if sweeps >= max_iter:
                return Solution(gap, objective, sweeps, shortfall(gap, allowed))
            pass_cost = np.inf if self.cache.is_whole else self.data.size / 4
            goal = Goal(INNER_TOL * tol, ROUGH_GAP * gap, pass_cost, max_iter - sweeps, noise / 2)
            columns = self.cache.columns if self._has_bounds else self._working_set(penalty, rounds)
            rounds += 1
            if self._suits_gram(columns, sweeps):
                sweeps += self._descend_by_gram(columns, penalty, goal, allowed)
            else:
                sweeps += self._descend_by_residual(columns, penalty, goal)

    def _working_set(self, penalty: Penalty, past_rounds: int) -> Array:
        """The support, and at most as many columns again that violate optimality or nearly do."""
        if self.cache.is_whole:
            return self.cache.columns
        pull = self.correlations if penalty.positive else np.abs(self.correlations)
        active = self.coef != 0
        support = active.nonzero()[0]
        if self._wants_reserve:
            self._wants_reserve = False
            others = (~active & (self.data.norms > 0)).nonzero()[0]
            excess = (pull[others] - penalty.l1[others]) / self.data.norms[others]
            return np.sort(np.append(support, _greatest(others, excess, RESERVE)))
        asking = ((pull > NEARLY * penalty.l1) & ~active).nonzero()[0]
        asking = asking[self.data.norms[asking] > 0]
        excess = (pull[asking] - penalty.l1[asking]) / self.data.norms[asking]
        held = self.cache.holds[asking]
        if not (excess[~held] > 0).any():
            return np.append(support, asking[held])
        most_ask = 2 * (len(support) + len(asking)) > len(pull)
        if most_ask and self.cache.whole_is_cheaper(HARD_ROUNDS + past_rounds):
            return np.arange(len(pull))
        room = max(min(len(support), 2 * int((excess > 0).sum())), self._least_growth)
        return np.sort(np.append(support, _greatest(asking, excess, room)))

    def _suits_gram(self, columns: Array, sweeps: int) -> bool:
        """Whether their Gram matrix fits, and is worth its cost after so many residual sweeps."""
        n_rows, count = self.data.shape[0], len(columns)
        if count > MAX_GRAM_COLUMNS:
            return False
        if count <= n_rows / 4 and not self.data.is_sparse:
            return True  # its sweeps are far shorter than those over the residual
        if not self.data.has_all_rows:
            return True
        new = ~self.cache.holds[columns]
        if not new.any():
            return True
        cost = self.data.gram_cost(columns, new) + ENTRY_COST * count**2
        spent = self._residual_cost * (1 + sweeps / PATIENCE)
        least = MIN_SWEEPS * residual_sweep_cost(self.data, columns)
        return cost <= FREE_COST + max(spent, least)

    def _descend_by_gram(self, wanted: Array, penalty: Penalty, goal: Goal, allowed: float) -> int:
        self.cache.admit(wanted)
        columns, self._residual = self.cache.columns, None
        start = self.coef[columns], self.correlations[columns], self.rss
        descent = GramDescent(self.cache.matrix, *start, penalty.of(columns), self.data.size)
        sweeps = descent.run(goal)
        self._move(columns, descent.coef)
        rss, correlations = descent.rss, None
        if self._error <= min(allowed, goal.tol * rss):
            correlations = self._harmless_bounds(penalty, rss)
        if correlations is None:
            self._measure()
        else:
            correlations[columns] = descent.state
            self.correlations, self.rss, self._has_bounds = correlations, rss, True
        return sweeps

    def _harmless_bounds(self, penalty: Penalty, rss: float) -> Array | None:
        """Bounds on the pull of the columns outside the cache, if they show that none can enter."""
        if self.cache.is_whole:
            return np.empty(len(self.coef))
        if not self._on_path:
            return None
        share, rest = self._measured.split(self.coef, rss, self._error)
        along = share * self._measured.correlations
        bounds: Array = (along if penalty.positive else np.abs(along)) + rest * self.data.norms
        bounds[self.cache.columns] = 0
        doubtful = int(np.count_nonzero(bounds > penalty.l1))
        self._wants_reserve = 0 < doubtful <= RESERVE
        return None if doubtful else bounds

    def _descend_by_residual(self, columns: Array, penalty: Penalty, goal: Goal) -> int:
        data, rows = self.data, self.data.all_rows
        if self._residual is None:
            self._residual = rows.y[:, self.target].copy()
            if self.coef.any():
                rows.add_scores(-self.coef[None], self._residual[None])
        start = self.coef[columns], self._residual
        descent = ResidualDescent(data, columns, *start, penalty.of(columns))
        sweeps = descent.run(goal._replace(most_sweeps=min(goal.most_sweeps, MAX_SWEEPS)))
        self._move(columns, descent.coef)
        self._residual_cost += descent.cost
        # Extrapolation magnifies the residual's rounding, so after it the residual is made anew.
        self._residual = descent.state if sweeps <= ANDERSON_STEPS else None
        if data.is_sparse and self._residual is not None:
            residual = rows.weighted(descent.state + data.offsets(self.coef)) / data.weight
            self._keep(rows.correlations(residual[None])[0], descent.rss)
        else:
            self._measure()
        return sweeps

    def _move(self, columns: Array, values: Array) -> None:
        """Set the coefficients of some columns, which include the whole support."""
        self.coef[columns] = values
        self._magnitude = self.y_squares**0.5 + dot(np.abs(values), self.data.norms[columns])

    def _measure(self) -> None:
        targets = slice(self.target, self.target + 1)
        correlations, squares = self.data.residual_moments(self.coef[None], targets)
        self._keep(correlations[0], float(squares[0]))

    def _keep(self, correlations: Array, rss: float) -> None:
        self.correlations, self.rss, self._has_bounds = correlations, rss, False
        self._measured = Measured(self.coef.copy(), correlations, rss, self._error)

    @property
    def _error(self) -> float:
        """The rounding of an objective that is taken from the Gram matrix."""
        return float(ROUNDING * self._magnitude**2)

    def _is_unseen(self, penalty: Penalty) -> Array:
        """For each column, whether its L1 penalty is lost in the rounding of its gradient."""
        return np.asarray(penalty.l1 < 8 * ROUNDING * self._magnitude * self.data.norms)

    def _hides_a_direction(self, penalty: Penalty) -> bool:
        """Rounding that is forgiven is harmless, unless huge values have made columns parallel."""
        unseen = np.flatnonzero(self._is_unseen(penalty))
        if len(unseen) < 2 or not penalty.l1[unseen].any():
            return False
        return bool(self.data.is_dominated[unseen].any()) and has_lost_digits(self.data, unseen)

    def _doubt(self, penalty: Penalty, tol: float, allowed: float) -> str | None:
        """A gap forgives rounding. Say so if that could hide more than is allowed."""
        if self._error <= allowed:
            return None
        if self._magnitude > CANCELLATION * self.y_squares**0.5:
            return DEPENDENT
        # A residual that is only rounding is no measure of what to allow.
        if self.rss <= CANCELLATION * ROUNDING * self._error:
            allowed = min(allowed, tol * penalty.value(self.coef))
        if dot(penalty.l1 * self._is_unseen(penalty), np.abs(self.coef)) > allowed:
            return "alpha is below the rounding error of the gradient, so it had no effect."
        return None


def _greatest(columns: Array, excess: Array, count: int) -> Array:
    return columns if len(columns) <= count else columns[np.argpartition(-excess, count)[:count]]


def report(solutions: list[Solution]) -> None:
    """Warn, once, if any of the solutions is not certified."""
    faults = [solution.fault for solution in solutions if solution.fault]
    if faults:
        share = f" ({len(faults)} of {len(solutions)} fits.)" if len(solutions) > 1 else ""
        warn_unconverged(f"Objective did not converge. {faults[0]}{share}")


def shortfall(gap: float, allowed: float) -> str:
    return f"The duality gap is {gap:.3g}, where tol allows {allowed:.3g}: raise max_iter or tol."
