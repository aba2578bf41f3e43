"""The dual problem that classification and regression share, and its solver.

    minimise  coef' K coef / 2 - target' coef + epsilon |coef|_1
    subject to  sum(coef) = 0  and  lower <= coef <= upper.

It is solved when the gap, max(up) - min(down), is within `tol`. The gap is the greatest violation
of the KKT conditions. `_kernels/svm/smo.py` defines `up` and `down`, and selects SMO's pairs.

A problem whose kernel matrix fits the budget is solved by SMO directly. A larger one is decomposed:
select some variables, solve for them with the others fixed, and update the others' residuals by the
net change. The subproblem is a working set or, once many variables are stuck at their bounds, all
the remaining ones, which are solved by the same method. That is shrinking. Every residual is
therefore current whenever a gap is computed, and the last gap covers all rows.

Sources: Joachims, "Making large-scale SVM learning practical", 1999, and Wen and others,
"ThunderSVM", 2018.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.svm import FreeSetSystem, LocalGram, Variables
from fastml._linalg.cholesky import factorise, upper_triangle
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import Gram
from fastml.solvers.svm.tables import tiles_empty

EPS = sys.float_info.epsilon
# Relative to the diagonal and for each variable, so that it exceeds a factor's rounding error.
RIDGE = 8 * EPS
CANDIDATES_PER_SLOT = 16  # violators that are considered for each member of a working set
ROWS_PER_CANDIDATE = 6  # of either side; with more candidates, most would be too mild to move
RANKED_CANDIDATES = 256  # a sample of about this many sets the threshold for the others
MAX_ACTIVE_FRACTION = 0.75  # shrink once at most this fraction of the variables can still move
# A working set is solved only to this fraction of the gap, since later sets will disturb it.
WORKING_SET_GAP = 0.25
WORKING_SET_TOL = 0.7  # of `tol`, at least: a set that only just met it would violate it again soon
TOL_FACTOR = 0.999  # of `tol`, which leaves room for the rounding of the residuals
MAX_RECOMPUTATIONS = 4  # of the residuals, if rounding may have hidden a gap above `tol`
# A recomputed gap above this many times `tol` that has not halved is due to rounding, so the solver
# stops.
STALL_FACTOR = 10
# A hard margin is given up when a residual's rounding error reaches this fraction of the largest
# target.
MAX_RELATIVE_ROUNDING = 1e-3
# Added to the diagonal in that test, so that it also works on a kernel that is zero.
MIN_DIAGONAL = 1e-280

STEP_WORK = 8  # what an SMO step costs for each variable, in multiply-adds of Newton's method
CALL_WORK = 1 << 26  # multiply-adds in one compiled call, so that Ctrl-C is seen soon
# SMO steps for each variable between Newton steps. Most problems converge in the first round.
ROUND_STEPS = 4
MAX_POLISH_VARIABLES = 512  # variables up to which a last Newton step costs next to nothing


class DualProblem(NamedTuple):
    """One dual problem, apart from its kernel matrix and epsilon."""

    rows: Array  # of the training data; the other fields have an entry for each
    target: Array
    lower: Array
    upper: Array

    def is_hard_margin(self) -> bool:
        """Return whether all coefficients are unbounded, as with an infinite C."""
        return bool((self.upper - self.lower).min() == math.inf)


class SMOLimits(NamedTuple):
    """When the solver stops, and how large its subproblems may be."""

    tol: float
    max_steps: int
    capacity: int  # the most variables whose kernel matrix may be formed
    working_set: int  # the number of variables in a working set


class DualSolution(NamedTuple):
    """The coefficients and intercept that were reached, with the steps taken and the gap left."""

    coef: Array
    intercept: float
    steps: int
    gap: float


class UnboundedError(ValueError):
    """The objective has no minimum that float64 can resolve: there is no hard margin."""


class NotFiniteError(ValueError):
    """The kernel values or the solution overflow float64."""

    def __init__(self) -> None:
        super().__init__(
            "The dual coefficients or intercepts are not finite: the kernel overflows float64. "
            "Scale X, or choose a smaller gamma, degree or C."
        )


class DualSolver:
    """Solves one problem, and counts its steps."""

    newton_delay = 1  # Newton's method is due once SMO has done this many times a factor's work

    def __init__(self, gram: Gram, epsilon: float, limits: SMOLimits, advance: Advance) -> None:
        self.gram, self.epsilon = gram, epsilon
        self.limits, self.advance = limits, advance
        self.steps = 0
        self.newton_budget = 0  # the work of SMO so far, less that of Newton's method
        self.largest_kernel = 0.0  # on the diagonal, among the rows that have been worked on
        self.hard_margin_limit = math.inf  # of sum(|coef| diagonal); finite only for a hard margin

    def solve(self, problem: DualProblem, start: Array | None = None) -> DualSolution:
        """Solve the problem from zero, or from the feasible `start`, which is overwritten.

        The residuals are updated step by step and so gather rounding errors. Where those could hide
        a gap above `tol`, they are recomputed, and the solver continues if it must. A gap within
        `tol` counts only if float64 can resolve `tol`.
        """
        (rows, target, lower, upper), tol = problem, self.limits.tol
        coef = np.zeros(len(rows)) if start is None else start
        residual = target.copy() if start is None else self._residual(problem, coef)
        variables = Variables(coef, residual, lower, upper)
        max_target = float(np.abs(target).max())
        if problem.is_hard_margin():
            self.hard_margin_limit = MAX_RELATIVE_ROUNDING * max_target / EPS
        gap, previous_gap = self._converge(problem, variables), math.inf
        for attempt in range(MAX_RECOMPUTATIONS):
            size = float(np.abs(coef).sum()) * self.largest_kernel + max_target
            if gap + EPS * size * math.sqrt(1 + self.steps) <= tol or self._exhausted():
                break
            residual[:] = self._residual(problem, coef)
            gap = _gap(*self._slopes(variables))
            can_improve = tol < gap < max(STALL_FACTOR * tol, previous_gap / 2)
            if not can_improve or attempt == MAX_RECOMPUTATIONS - 1:
                break
            previous_gap, gap = gap, self._optimise(rows, target, variables, tol / 2)
        if gap <= tol < EPS * size and (rounding := self._rounding(rows, coef)) > tol:
            gap = rounding
        intercept = self._intercept(variables)
        if not (math.isfinite(intercept) and np.isfinite(residual).all()):
            raise NotFiniteError
        return DualSolution(coef, intercept, self.steps, gap)

    def _converge(self, problem: DualProblem, variables: Variables) -> float:
        """Make the first attempt at the whole problem, and return the gap."""
        return self._optimise(problem.rows, problem.target, variables, TOL_FACTOR * self.limits.tol)

    def _optimise(self, rows: Array, target: Array, variables: Variables, tol: float) -> float:
        """Lower the gap to `tol`, unless the steps run out or rounding stops them; return it."""
        if len(rows) <= self.limits.capacity:
            return self._solve_local(rows, variables, tol)
        kept, started = np.empty(0, np.intp), self.steps
        while True:
            up, down = self._slopes(variables)
            max_up, min_down = float(up.max()), float(down.min())
            gap = max_up - min_down
            if not tol < gap < math.inf or self._exhausted():
                return gap
            active = can_move(up, down)
            if np.count_nonzero(active) <= MAX_ACTIVE_FRACTION * len(rows):
                indices, goal = np.flatnonzero(active), tol
            else:
                indices = self._select_working_set(up, down, (max_up + min_down) / 2, kept)
                goal = max(WORKING_SET_TOL * tol, self._working_set_gap() * gap)
            subproblem = Variables._make(field[indices] for field in variables)
            self._optimise(rows[indices], target[indices], subproblem, goal)

            moved = subproblem.coef != variables.coef[indices]
            if not moved.any():
                return gap
            self._update(rows, variables, indices, subproblem, moved)
            kept = indices[_is_free(subproblem) & moved]
            if self.hard_margin_limit < math.inf and self.steps - started > ROUND_STEPS * len(rows):
                self._rescale(target, variables)

    def _update(
        self, rows: Array, variables: Variables, indices: Array, solved: Variables, moved: Array
    ) -> None:
        """Adopt the solution for the variables at `indices`, and update the others' residuals."""
        others, sources = np.delete(np.arange(len(rows)), indices), indices[moved]
        change = solved.coef[moved] - variables.coef[sources]
        variables.residual[others] -= self.gram.product(rows[others], rows[sources], change)
        variables.coef[indices], variables.residual[indices] = solved.coef, solved.residual

    def _rescale(self, target: Array, variables: Variables) -> None:
        """Multiply a hard margin's coefficients by the factor that minimises the objective.

        Where the classes overlap, the coefficients then grow geometrically and not linearly, so the
        overlap is found soon. Coefficients that shrinking has set aside are zero, and need no
        scaling.
        """
        coef, fitted = variables.coef, target - variables.residual
        gain = (coef * target).sum() - self.epsilon * np.abs(coef).sum()
        curvature = (coef * fitted).sum()
        if gain > 0 and curvature > 0:
            coef *= gain / curvature
            variables.residual[:] = target - gain / curvature * fitted

    def _select_working_set(self, up: Array, down: Array, middle: float, kept: Array) -> Array:
        """Return the indices of the next working set, in order.

        It has strong KKT violators from both sides of `middle`, and some of `kept`: the free
        variables that moved in the last set, which the next steps would disturb first.
        """
        size = self._working_set_size(len(up))
        kept = kept[:: 1 + len(kept) // (size // 2 + 1)]
        chosen = np.zeros(len(up), bool)
        chosen[kept] = True
        for violation in up - middle, middle - down:
            chosen[_worst_violators(violation, (size - len(kept)) // 2)] = True
        return np.flatnonzero(chosen)

    def _working_set_size(self, n_rows: int) -> int:
        """Return the size of a working set that is selected from `n_rows` variables."""
        return self.limits.working_set

    def _working_set_gap(self) -> float:
        """Return the fraction of the whole gap to which a working set is solved."""
        return WORKING_SET_GAP

    def _solve_local(self, rows: Array, variables: Variables, tol: float) -> float:
        """Solve a problem whose kernel matrix fits the budget, and return the gap.

        Rounds of SMO alternate with Newton's method, which gets about as much work as SMO has done.
        A small problem that converges also gets one last Newton step, to polish it.
        """
        n, started = len(rows), self.steps
        gram = self.gram.local(rows)
        largest = float(np.abs(gram.diagonal).max())
        if not math.isfinite(largest):
            raise NotFiniteError
        self.largest_kernel = max(self.largest_kernel, largest)
        scratch = tiles_empty(3, n, gram.diagonal.dtype)
        round_steps = max(1, min(ROUND_STEPS * n, CALL_WORK // (STEP_WORK * n)))
        polish = n <= MAX_POLISH_VARIABLES and started == 0 and tol <= self.limits.tol
        while True:
            allowed = min(round_steps, self.limits.max_steps - self.steps)
            steps, gap = kernels.svm.smo.smo(gram, variables, self.epsilon, tol, allowed, scratch)
            self.steps += steps
            self._check_bounded(gram, variables)
            if polish and EPS < gap <= tol and 0 < steps < self.limits.max_steps - round_steps:
                polish = False
                self._newton(gram, variables, scratch)
                continue
            if not gap > tol or steps < round_steps or self._should_shrink(gram, variables):
                self.advance(self.steps - started, gap=gap)
                return float(gap)
            checkpoint()
            self.newton_budget += STEP_WORK * n * steps
            factor_work = np.count_nonzero(_is_free(variables)) ** 3 // 6
            if self.newton_budget >= self.newton_delay * factor_work:
                self.newton_budget -= self._newton(gram, variables, scratch)

    def _should_shrink(self, gram: LocalGram, variables: Variables) -> bool:
        """Return whether to leave a local problem unsolved, for the caller to shrink it."""
        return False

    def _newton(self, gram: LocalGram, variables: Variables, scratch: Array) -> int:
        """Minimise over the free variables, fixing those that reach a bound; return the work."""
        members = np.flatnonzero(_is_free(variables) & (gram.slots >= 0))
        size = len(members)
        if size < 2:
            return 0
        factor = upper_triangle(gram.matrix, gram.slots[members], members)
        # A constant added to every entry has no effect on a step that keeps sum(coef).
        factor += gram.diagonal[members].sum() / size
        np.fill_diagonal(factor, factor.diagonal() * (1 + RIDGE * size))
        work, step_work = size**3 // 6, size * (len(gram.diagonal) + 3 * size)
        if not factorise(factor):
            return work
        system = FreeSetSystem(members, factor)
        steps = allowed = 1 + CALL_WORK // step_work
        while steps == allowed:
            checkpoint()
            steps = kernels.svm.newton.active_set_steps(
                gram, variables, self.epsilon, system, allowed, scratch
            )
            work += (steps + 1) * step_work
        return work

    def _check_bounded(self, gram: LocalGram, variables: Variables) -> None:
        """Raise UnboundedError if a hard margin's coefficients have outgrown float64."""
        if self.hard_margin_limit < math.inf:
            diagonal = np.abs(gram.diagonal[: len(variables.coef)]) + MIN_DIAGONAL
            if not (np.abs(variables.coef) * diagonal).sum() <= self.hard_margin_limit:
                raise UnboundedError

    def _residual(self, problem: DualProblem, coef: Array) -> Array:
        rows, support = problem.rows, np.flatnonzero(coef)
        return np.asarray(problem.target - self.gram.product(rows, rows[support], coef[support]))

    def _rounding(self, rows: Array, coef: Array) -> float:
        """Return a low estimate of the largest rounding error in freshly computed residuals."""
        support = np.flatnonzero(coef)
        sizes = self.gram.product(rows, rows[support], np.abs(coef[support]))
        return EPS * float(np.abs(sizes).max())

    def _exhausted(self) -> bool:
        return self.steps >= self.limits.max_steps

    def _slopes(self, variables: Variables) -> tuple[Array, Array]:
        """Return each variable's `up` and `down`."""
        up, down = np.empty(len(variables.coef)), np.empty(len(variables.coef))
        kernels.svm.smo.slopes(variables, self.epsilon, up, down)
        return up, down

    def _intercept(self, variables: Variables) -> float:
        """Return the free variables' mean `up` or, without any, the middle of the valid range."""
        up, down = self._slopes(variables)
        free = up[_is_free(variables)]
        return float(free.sum() / len(free) if len(free) else (up.max() + down.min()) / 2)


def _worst_violators(violation: Array, count: int) -> Array:
    """Return the indices of `count` variables with large violations, including the largest.

    The very worst rows tend to be neighbours, so that a step on one satisfies the others. The
    selection is therefore spread evenly over a larger set of violators.
    """
    most = min(CANDIDATES_PER_SLOT * count, len(violation) // ROWS_PER_CANDIDATE)
    size = max(min(int(np.count_nonzero(violation > 0)), most), count)
    stride = 1 + size // RANKED_CANDIDATES
    threshold = np.partition(violation[::stride], -(size // stride))[-(size // stride)]
    candidates = np.flatnonzero(violation >= threshold)
    return np.append(
        candidates[np.arange(count - 1) * len(candidates) // count], violation.argmax()
    )


def can_move(up: Array, down: Array) -> Array:
    """Return the mask of the variables that belong to a violating pair."""
    return np.asarray((up > down.min()) | (down < up.max()))


def _gap(up: Array, down: Array) -> float:
    return float(up.max() - down.min())


def _is_free(variables: Variables) -> Array:
    """Return the mask of the variables that are neither at a bound nor zero."""
    coef = variables.coef
    return np.asarray((variables.lower < coef) & (coef < variables.upper) & (coef != 0))
