"""Large problems with the RBF kernel: float32 steers, and float64 finishes and certifies.

SMO first runs on a float32 copy of the rows, where kernel values and steps cost less than half. The
coefficients and residuals stay float64, and each residual has a bound on its error. Most rows end
further from violating the KKT conditions than that bound. The others' residuals are recomputed in
float64, and SMO continues in float64 if they call for it. So the last gap is that of float64.

The copy holds z = sqrt(gamma) (x - origin), so k = exp(-|z - w|^2). With d values in a row and
float32's epsilon e, the exponent is off by at most (d + 6) e (|z|^2 + |w|^2), from differences or
from products. The exponential and the sum of a batch of sources add a relative error below 20 e.
So k is off by at most f(z) f(w) k, where f(z) = sqrt(max(d + 6, 20) e) (1 + |z|^2) is a row's
error factor. The sum of those bounds is just one more product with the kernel matrix.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._layouts.svm import (
    FLOAT32_TOL,
    RBF,
    STEERING_FACTOR,
    KernelFunction,
    LocalGram,
    Variables,
)
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array, Matrix
from fastml.solvers.svm.kernel_matrix import ComputedGram, Gram
from fastml.solvers.svm.row_cache import MIN_ROW_WORK, RowCache
from fastml.solvers.svm.smo import (
    MAX_ACTIVE_FRACTION,
    WORKING_SET_GAP,
    DualProblem,
    DualSolver,
    SMOLimits,
    can_move,
)
from fastml.solvers.svm.tables import (
    BLOCK_VALUES,
    FLOAT32,
    DenseSampleTable,
    SampleTable,
    SparseSampleTable,
    evaluate,
    tile_width,
)

EPS32 = float(np.finfo(FLOAT32).eps)
UNIT_RBF = KernelFunction(RBF, 1.0, 0.0, 0)
MAX_EXPONENT_ERROR = 0.01  # with a larger bound, rows are too far out for float32
SECOND_ORDER = 1.05  # covers the products of errors, which are below that limit each
MAX_TARGET = 1e10  # and its inverse: float32 must hold the square of any gap
STEPS_PER_ROW = 20  # a problem that needs more is ill-conditioned, and is left to float64
MIN_WORKING_SET, ROWS_PER_MEMBER = 1024, 4  # a working set grows with the rows, up to its limit
LONG_ROWS_GAP = 0.15  # replaces WORKING_SET_GAP on long rows, which the cache makes cheap


class RoundedRows(NamedTuple):
    """The float32 copy of a table, with each row's error factor."""

    table: SampleTable
    error_factors: Array


class _RoundedDenseTable(DenseSampleTable):
    """The centred rows of a dense table times `scale`, in float32, with their squared norms."""

    def __init__(self, table: DenseSampleTable, scale: float) -> None:
        n, d = table.X.shape
        super().__init__(np.empty((n, d), FLOAT32), np.zeros(d, FLOAT32))
        self.norms = np.empty(n, FLOAT32)

        def fill(block: slice) -> None:
            rows = np.multiply(table.X[block] - table.origin, scale, out=self.X[block])
            self.norms[block] = np.einsum("ij,ij->i", rows, rows)

        run_tasks(fill, spans(n, 1 + BLOCK_VALUES // d))

    def take_with_norms(self, rows: Array) -> tuple[Array, Array]:
        return self.X.take(rows, 0), self.norms[rows]


class _RoundedSparseTable(SparseSampleTable):
    """The rows of a CSR matrix times `scale`, in float32, with their squared norms."""

    def __init__(self, X: Matrix, scale: float) -> None:
        values = np.multiply(X.data, scale, out=np.empty(len(X.data), FLOAT32))
        scaled = sparse.csr_array((values, X.indices, X.indptr), X.shape)
        super().__init__(scaled, np.zeros(X.shape[1], FLOAT32))
        self.norms = super().squared_norms(np.arange(X.shape[0]))

    def squared_norms(self, rows: Array) -> Array:
        return np.asarray(self.norms[rows])


def rounded_rows(table: SampleTable, gamma: float) -> RoundedRows | None:
    """Return the float32 copy of a table, or None if its errors would be too large."""
    X: Matrix = table.X
    copy: _RoundedDenseTable | _RoundedSparseTable
    with np.errstate(all="ignore"):
        if isinstance(table, SparseSampleTable):
            copy, d = _RoundedSparseTable(X, math.sqrt(gamma)), int(np.diff(X.indptr).max())
        else:
            copy, d = _RoundedDenseTable(table, math.sqrt(gamma)), X.shape[1]
    unit = SECOND_ORDER * max(d + 6, 20) * EPS32
    if not unit * (1 + 2 * float(copy.norms.max())) <= MAX_EXPONENT_ERROR:
        return None
    return RoundedRows(copy, math.sqrt(unit) * (1 + copy.norms.astype(np.float64)))


def suits_float32(problem: DualProblem) -> bool:
    """Return whether the problem's coefficients are bounded, and its targets within range."""
    return not problem.is_hard_margin() and 1 / MAX_TARGET < abs(problem.target).max() < MAX_TARGET


class SteeredSolver(DualSolver):
    """Solves one problem with the RBF kernel, as far as possible in float32."""

    def __init__(
        self,
        gram: Gram,
        epsilon: float,
        limits: SMOLimits,
        advance: Advance,
        rounded: RoundedRows,
        budget: int,
    ) -> None:
        super().__init__(gram, epsilon, limits, advance)
        self.rounded, self.budget = rounded, budget

    def _converge(self, problem: DualProblem, variables: Variables) -> float:
        """Steer, and then optimise in float64 until no inexact residual can affect the gap."""
        errors = self._steer(problem, variables)
        self._recompute_doubtful(problem, variables, errors)
        while True:
            gap = super()._converge(problem, variables)
            if not self._recompute_doubtful(problem, variables, errors):
                return gap

    def _steer(self, problem: DualProblem, variables: Variables) -> Array:
        """Optimise in float32, and return a bound on the error of each residual."""
        rows, limits = problem.rows, self.limits
        tol = max(STEERING_FACTOR * limits.tol, FLOAT32_TOL * float(abs(problem.target).max()))
        max_steps = min(limits.max_steps, STEPS_PER_ROW * len(rows))
        # Only a subproblem's residuals come from products, so the whole must not be solved at once.
        capacity = min(2 * limits.capacity, len(rows) - 1)
        working_set = min(2 * limits.working_set, limits.capacity)
        limits = SMOLimits(tol, max_steps, capacity, working_set)
        gram = _Float32Gram(self.rounded, self.budget, working_set)
        solver = _Float32Solver(gram, self.epsilon, limits, self.advance)
        solver._optimise(rows, problem.target, variables, tol)
        self.steps, self.largest_kernel = solver.steps, solver.largest_kernel
        return gram.error_bounds(rows)

    def _recompute_doubtful(
        self, problem: DualProblem, variables: Variables, errors: Array
    ) -> bool:
        """Recompute the residuals whose errors could affect the gap; return whether any could."""
        up, down = self._slopes(variables)
        low, high = sorted((up.max(), down.min()))
        reach = errors + self.limits.tol  # so that the next call seldom finds more
        is_clear = (up + reach < low) & (down - reach > high)
        doubtful = np.flatnonzero((errors > 0) & ~is_clear)
        if len(doubtful):
            rows, support = problem.rows, np.flatnonzero(variables.coef)
            fitted = self.gram.product(rows[doubtful], rows[support], variables.coef[support])
            variables.residual[doubtful], errors[doubtful] = problem.target[doubtful] - fitted, 0
        return len(doubtful) > 0


class _Float32Gram(ComputedGram):
    """The float32 kernel matrix. It adds up the errors of its products, and caches their rows.

    The solver passes the same array of `rows` to each product until it shrinks. The cache and
    `row_errors` belong to that array. `errors` has the sums of earlier arrays, by training row.
    """

    def __init__(self, rounded: RoundedRows, budget: int, working_set: int) -> None:
        super().__init__(rounded.table, UNIT_RBF)
        self.factors, self.errors = rounded.error_factors, np.zeros(len(rounded.error_factors))
        self.cache = RowCache(rounded.table, UNIT_RBF, budget, working_set)
        self.rows, self.row_errors = np.empty(0, np.intp), np.empty(0)

    def local(self, rows: Array) -> LocalGram:
        self.cache.leave_room(len(rows))
        return super().local(rows)

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        scale = np.abs(coef).max()  # float32 may not hold the coefficients themselves
        both = np.empty((len(coef), 2))  # the coefficients of the product, and of its error bound
        both[:, 0] = coef / scale
        both[:, 1] = np.abs(both[:, 0]) * self.factors[sources]
        out = np.zeros((2, len(rows) + -len(rows) % tile_width(FLOAT32)))
        if rows is not self.rows:  # many arrays are used only once, so no row is cached yet
            self._switch_rows(rows)
        elif self.cache.pays():
            missing = ~self.cache.add_product(sources, both, out)
            sources, both = sources[missing], both[missing]
        evaluate(UNIT_RBF, self.table, rows, self.table, sources, both, out)
        product, errors = out[:, : len(rows)] * scale
        self.row_errors += errors
        return np.asarray(product)

    def error_bounds(self, rows: Array) -> Array:
        """Return a bound on the sum of the errors of all products so far, for each of the rows."""
        self._switch_rows(rows)
        return np.asarray(self.errors[rows] * self.factors[rows])

    def _switch_rows(self, rows: Array) -> None:
        """Add `row_errors` to `errors`, and start afresh for these rows."""
        self.errors[self.rows] += self.row_errors
        self.rows, self.row_errors = rows, np.zeros(len(rows))
        self.cache.clear(rows)


class _Float32Solver(DualSolver):
    """SMO on the float32 matrix. It stops where Newton's method is due, which needs float64."""

    gram: _Float32Gram
    newton_delay = 8  # steps are cheap here, and each variable that they fix saves Newton a step

    def _should_shrink(self, gram: LocalGram, variables: Variables) -> bool:
        active = can_move(*self._slopes(variables))
        is_lazy = len(gram.panels) > 0  # or the smaller problem would compute a whole matrix
        return is_lazy and int(active.sum()) <= MAX_ACTIVE_FRACTION * len(active)

    def _update(
        self, rows: Array, variables: Variables, indices: Array, solved: Variables, moved: Array
    ) -> None:
        if len(indices) > self.limits.capacity:  # its residuals came from products
            super()._update(rows, variables, indices, solved, moved)
            return
        # The residuals of SMO's own steps have no error bound, so the product covers them too.
        sources = indices[moved]
        change = solved.coef[moved] - variables.coef[sources]
        variables.residual[:] -= self.gram.product(rows, rows[sources], change)
        variables.coef[indices] = solved.coef

    def _working_set_size(self, n_rows: int) -> int:
        return min(max(MIN_WORKING_SET, n_rows // ROWS_PER_MEMBER), self.limits.working_set)

    def _working_set_gap(self) -> float:
        return LONG_ROWS_GAP if self.gram.table.row_work >= MIN_ROW_WORK else WORKING_SET_GAP

    def _newton(self, gram: LocalGram, variables: Variables, scratch: Array) -> int:
        """End the float32 steps, by using up their limit."""
        self.limits = self.limits._replace(max_steps=self.steps)
        return 0
