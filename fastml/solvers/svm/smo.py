"""The dual problem that classification and regression share:

    minimise  coef' K coef / 2 - target' coef + epsilon |coef|_1
    subject to  sum(coef) = 0  and  lower <= coef <= upper.

It is solved when the gap, max(up) - min(down), is within `tol`. `_kernels/svm/smo.py` defines
the two.

A problem whose kernel matrix fits the budget is solved by SMO. A larger one is solved by parts:
choose some variables, solve for them with the others fixed, and pass their net change on to the
others' residuals. The part is a working set or, once many variables have settled at their bounds,
all the rest, which is the same problem again: that is shrinking. So every residual is current
whenever a gap is taken, and the last gap is over all rows.

Sources: Joachims, "Making large-scale SVM learning practical", 1999, and Wen and others,
"ThunderSVM", 2018.
"""

import math
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np

from fastml._layouts.aligned import aligned_empty
from fastml._layouts.svm import FreeSystem, LocalGram, Variables
from fastml._runtime.pool import checkpoint, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import Gram

EPS = sys.float_info.epsilon
POOL = 16  # candidates for each place in a working set
SHRINK = 0.7  # variables are set aside once no more than this share can still take a step
PART_GAP = 0.3  # a working set is solved to this share of the gap: the others will disturb it
AIM = 0.999  # of `tol`, which leaves room for the rounding of the residuals
RECOMPUTATIONS = 4  # of the residuals, if rounding may have hidden a gap above `tol`
HOPELESS = 10  # times `tol`: a recomputed gap above it that has not halved is rounding itself
UNBOUNDED = 1e-3  # rounding of a residual, relative to the targets, at which a hard margin is lost
MIN_DIAGONAL = 1e-280  # so that this test also sees a kernel that is zero

STEP_WORK = 8  # multiply-adds of Newton's method in the time that SMO spends on a variable
CALL_WORK = 1 << 26  # of those in one call, so that Ctrl-C is seen
FIRST_BURST = 4  # steps for each variable that SMO has to itself; most problems need no more
POLISHED = 512  # variables up to which a last Newton step costs next to nothing


class Loops(NamedTuple):
    smo: ModuleType
    newton: ModuleType


class Problem(NamedTuple):
    rows: Array  # of the training data; the other fields have an entry for each
    target: Array
    lower: Array
    upper: Array

    def is_hard(self) -> bool:
        """Whether no coefficient's size is bounded."""
        return bool((self.upper - self.lower).min() == math.inf)


class Limits(NamedTuple):
    tol: float
    most_steps: int
    capacity: int  # the most variables whose kernel matrix may be formed
    working_set: int


class DualSolution(NamedTuple):
    coef: Array
    intercept: float
    steps: int
    gap: float


class UnboundedError(ValueError):
    """The objective has no minimum that float64 can resolve: there is no hard margin."""


class NotFiniteError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The dual coefficients or intercepts are not finite: the kernel overflows float64. "
            "Scale X, or choose a smaller gamma, degree or C."
        )


class DualSolver:
    """Solves one problem, and counts its steps."""

    def __init__(
        self, loops: Loops, gram: Gram, epsilon: float, limits: Limits, advance: Advance
    ) -> None:
        self.loops, self.gram, self.epsilon = loops, gram, epsilon
        self.limits, self.advance = limits, advance
        self.steps = 0
        self.credit = 0  # the work of SMO so far, less that of Newton's method
        self.largest_kernel = 0.0  # on the diagonal, among the rows that have been worked on
        self.hard_limit = math.inf  # of sum(|coef| diagonal); finite only for a hard margin

    def solve(self, problem: Problem, start: Array | None = None) -> DualSolution:
        """`start` is feasible coefficients, which are overwritten; None means zeros."""
        (rows, target, lower, upper), tol = problem, self.limits.tol
        coef = np.zeros(len(rows)) if start is None else start
        residual = target.copy() if start is None else self._residual(problem, coef)
        variables = Variables(coef, residual, lower, upper)
        reach = float(np.abs(target).max())
        if problem.is_hard():
            self.hard_limit = UNBOUNDED * reach / EPS
        gap, before = self._descend(rows, target, variables, AIM * tol), math.inf
        for attempt in range(RECOMPUTATIONS):
            size = float(np.abs(coef).sum()) * self.largest_kernel + reach
            if gap + EPS * size * math.sqrt(1 + self.steps) <= tol or self._exhausted():
                break
            residual[:] = self._residual(problem, coef)
            gap = _gap(*self._slopes(variables))
            if not tol < gap < max(HOPELESS * tol, before / 2) or attempt == RECOMPUTATIONS - 1:
                break
            before, gap = gap, self._descend(rows, target, variables, tol / 2)
        intercept = self._intercept(variables)
        if not (math.isfinite(intercept) and np.isfinite(residual).all()):
            raise NotFiniteError
        return DualSolution(coef, intercept, self.steps, gap)

    def _descend(self, rows: Array, target: Array, variables: Variables, tol: float) -> float:
        """Lower the gap to `tol`, unless the steps run out or rounding stops them. Returns it."""
        if len(rows) <= self.limits.capacity:
            return self._solve_whole(rows, variables, tol)
        kept, started = np.empty(0, np.intp), self.steps
        while True:
            up, down = self._slopes(variables)
            gap = _gap(up, down)
            if not tol < gap < math.inf or self._exhausted():
                return gap
            chosen, part_gap = self._choose(up, down, kept)
            indices = np.flatnonzero(chosen)
            part = Variables._make(field[indices] for field in variables)
            self._descend(rows[indices], target[indices], part, max(tol, part_gap * gap))

            change = part.coef - variables.coef[indices]
            moved, others = np.flatnonzero(change), np.flatnonzero(~chosen)
            if not len(moved):
                return gap
            effect = self.gram.product(rows[others], rows[indices[moved]], change[moved])
            variables.residual[others] -= effect
            variables.coef[indices], variables.residual[indices] = part.coef, part.residual
            kept = indices[_is_free(part) & (change != 0)]
            if self.hard_limit < math.inf and self.steps - started > FIRST_BURST * len(rows):
                self._stretch(target, variables)

    def _stretch(self, target: Array, variables: Variables) -> None:
        """Scale a hard margin's coefficients by the best factor; any set aside are zero.

        Where the classes overlap they then grow geometrically, and not by a constant a step.
        """
        coef, fitted = variables.coef, target - variables.residual
        gain = (coef * target).sum() - self.epsilon * np.abs(coef).sum()
        curvature = (coef * fitted).sum()
        if gain > 0 and curvature > 0:
            coef *= gain / curvature
            variables.residual[:] = target - gain / curvature * fitted

    def _choose(self, up: Array, down: Array, kept: Array) -> tuple[Array, float]:
        """The mask of the next part, and the share of the gap to which it is worth solving.

        A working set has steep variables of either side, and some `kept` from the last set: its
        free variables, which the next steps would disturb first.
        """
        size = self.limits.working_set
        kept = kept[:: 1 + len(kept) // (size // 2 + 1)]
        chosen, top, bottom = np.zeros(len(up), bool), up.max(), down.min()
        chosen[kept] = True
        for excess in up - (top + bottom) / 2, (top + bottom) / 2 - down:
            chosen[_steep(excess, (size - len(kept)) // 2)] = True
        unsettled = chosen | (up > bottom) | (down < top)
        if np.count_nonzero(unsettled) <= SHRINK * len(up):
            return unsettled, 0.0
        return chosen, PART_GAP

    def _solve_whole(self, rows: Array, variables: Variables, tol: float) -> float:
        """SMO, with turns of Newton's method whose work is kept in step with its own."""
        n, started = len(rows), self.steps
        gram = self.gram.local(rows)
        largest = float(np.abs(gram.diagonal).max())
        if not math.isfinite(largest):
            raise NotFiniteError
        self.largest_kernel = max(self.largest_kernel, largest)
        scratch = aligned_empty(3, len(gram.diagonal))
        burst = max(1, min(FIRST_BURST * n, CALL_WORK // (STEP_WORK * n)))
        polish = n <= POLISHED and started == 0 and tol <= self.limits.tol
        while True:
            allowed = min(burst, self.limits.most_steps - self.steps)
            steps, gap = self.loops.smo.smo(gram, variables, self.epsilon, tol, allowed, scratch)
            self.steps += steps
            self._check_bounded(gram, variables)
            if polish and EPS < gap <= tol and 0 < steps < self.limits.most_steps - burst:
                polish = False
                self._newton(gram, variables, scratch)
                continue
            if not gap > tol or steps < burst:
                self.advance(self.steps - started, gap=gap)
                return float(gap)
            checkpoint()
            self.credit += STEP_WORK * n * steps
            if self.credit >= np.count_nonzero(_is_free(variables)) ** 3 // 6:
                self.credit -= self._newton(gram, variables, scratch)

    def _newton(self, gram: LocalGram, variables: Variables, scratch: Array) -> int:
        """Minimise over the free variables, fixing those that reach a bound. Returns the work."""
        members = np.flatnonzero(_is_free(variables) & (gram.slots >= 0))
        size, loops = len(members), self.loops.newton
        if size < 2:
            return 0
        shift = float(gram.diagonal[members].sum()) / size
        system = FreeSystem(members, np.zeros((size, size)), shift)
        work, step_work = size**3 // 6, size * (len(gram.diagonal) + 3 * size)
        for span in spans(size, 1 + 4 * CALL_WORK // size**2):
            checkpoint()
            if not loops.factorise(gram, system, span.start, span.stop):
                return work
        steps = allowed = 1 + CALL_WORK // step_work
        while steps == allowed:
            checkpoint()
            steps = loops.descend(gram, variables, self.epsilon, system, allowed, scratch)
            work += (steps + 1) * step_work
        return work

    def _check_bounded(self, gram: LocalGram, variables: Variables) -> None:
        if self.hard_limit < math.inf:
            diagonal = np.abs(gram.diagonal[: len(variables.coef)]) + MIN_DIAGONAL
            if not (np.abs(variables.coef) * diagonal).sum() <= self.hard_limit:
                raise UnboundedError

    def _residual(self, problem: Problem, coef: Array) -> Array:
        rows, support = problem.rows, np.flatnonzero(coef)
        return np.asarray(problem.target - self.gram.product(rows, rows[support], coef[support]))

    def _exhausted(self) -> bool:
        return self.steps >= self.limits.most_steps

    def _slopes(self, variables: Variables) -> tuple[Array, Array]:
        up, down = np.empty(len(variables.coef)), np.empty(len(variables.coef))
        self.loops.smo.slopes(variables, self.epsilon, up, down)
        return up, down

    def _intercept(self, variables: Variables) -> float:
        """The free variables agree on it. Without any, it is the middle of what is allowed."""
        up, down = self._slopes(variables)
        free = up[_is_free(variables)]
        return float(free.sum() / len(free) if len(free) else (up.max() + down.min()) / 2)


def _steep(excess: Array, count: int) -> Array:
    """`count` variables of great excess, the greatest among them.

    The very steepest rows tend to be neighbours, so that a step on one satisfies the others.
    The choice is therefore spread over a larger pool of those whose excess is positive.
    """
    size = min(max(int(np.count_nonzero(excess > 0)), count), POOL * count)
    pool = np.flatnonzero(excess >= np.partition(excess, -size)[-size])
    return np.append(pool[np.arange(count - 1) * len(pool) // count], excess.argmax())


def _gap(up: Array, down: Array) -> float:
    return float(up.max() - down.min())


def _is_free(variables: Variables) -> Array:
    coef = variables.coef
    return np.asarray((variables.lower < coef) & (coef < variables.upper) & (coef != 0))
