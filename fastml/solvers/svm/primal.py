"""A start for a linear kernel on many rows, from Newton's method on the weight vector.

Such a dual is flat in all but d directions, which is SMO's worst case. With the hinge rounded
over a `width`, each coefficient is a function of its row's residual, and the primal objective is
smooth and piecewise quadratic in the d weights and the intercept. Its minimum gives feasible
coefficients whose gap is about the width. The width is narrowed in stages; SMO does the rest, so
the start has no bearing on exactness.

Newton's method does not feel the columns' units, and the dual does. Where rounding keeps the dual
from its optimum, the weights found here are therefore the better model.

Source: Chapelle, "Training a support vector machine in the primal", 2007.
"""

import numpy as np
from scipy import linalg, optimize, sparse

from fastml._layouts.svm import FreeSystem
from fastml._runtime.pool import checkpoint, map_reduce, spans
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import PRODUCTS, complete_gram, symmetric_matrix
from fastml.solvers.svm.smo import EPS, DualSolution, Limits, Loops, Problem
from fastml.solvers.svm.tables import (
    ORIGIN_ROWS,
    SCAN_VALUES,
    DenseTable,
    Table,
    combination,
    projection,
)

MIN_ROWS, MIN_ROWS_PER_COLUMN = 1000, 8  # with fewer, SMO alone is quicker
MAX_COLUMNS = 512  # the Hessian costs their square for each row
NARROWING = 0.2  # of the width, from stage to stage
NARROWEST = 1e-6  # of the first width; beyond it the coefficients would be mostly rounding
MAX_SPREAD = 100  # times the median target: a larger one must not set the narrowest width
MIN_PIVOT = 1e-12  # of its diagonal entry: a smaller one is mostly the rounding of squares
MAX_STEPS = 50  # in a stage; it takes about five unless hardly any row lies within the width
LENGTH_TOLERANCE = 0.01  # relative, of a line search
USUAL_TOL = 1e-3  # of the targets; asking for less must not make the dual give up sooner
SETTLED = 1e-3  # of the width: a step that moves no residual further ends a stage


def suits_primal(table: Table, problem: Problem, limits: Limits) -> bool:
    least_rows = max(MIN_ROWS, MIN_ROWS_PER_COLUMN * len(table.origin))
    return len(problem.rows) >= least_rows and _has_room(table, limits)


def primal_start(
    loops: Loops, table: Table, problem: Problem, epsilon: float, limits: Limits
) -> Array | None:
    """Feasible coefficients near the optimum; None if none were found."""
    return _Primal(loops, table, problem, epsilon).narrow(limits.tol)


def is_beyond_dual(table: Table, problem: Problem, start: Array, tol: float) -> bool:
    """Whether the coefficients' last bits move the residuals so far that SMO cannot settle."""
    sample = table.take(problem.rows[:: 1 + len(problem.rows) // ORIGIN_ROWS])
    rounding = EPS * np.sqrt((start**2).sum()) * np.median((sample * sample).sum(1))
    return bool(rounding > max(tol, USUAL_TOL * np.abs(problem.target).max()))


def better_plane(
    loops: Loops, table: Table, problem: Problem, epsilon: float, limits: Limits, dual: DualSolution
) -> tuple[Array, float] | None:
    """Weights and an intercept of lower cost than those of an unconverged `dual`, if found."""
    if not _has_room(table, limits):
        return None
    primal = _Primal(loops, table, problem, epsilon)
    primal.narrow(limits.tol)
    plane = primal.weights, primal.intercept
    own = combination(table, problem.rows, dual.coef), dual.intercept
    return plane if primal.cost(*plane) < primal.cost(*own) else None


def _has_room(table: Table, limits: Limits) -> bool:
    return len(table.origin) <= min(MAX_COLUMNS, limits.capacity // 2)


class _Primal:
    """Holds the weights, the intercept and the rows' residuals between stages."""

    def __init__(self, loops: Loops, table: Table, problem: Problem, epsilon: float) -> None:
        self.loops, self.table, self.problem, self.epsilon = loops, table, problem, epsilon
        self.bound = np.maximum(problem.upper, -problem.lower)
        self.weights, self.residual = np.zeros(len(table.origin)), problem.target.copy()
        self.coef, self.pull = np.zeros(len(problem.rows)), np.zeros(len(table.origin))
        self.intercept = 0.0

    def narrow(self, tol: float) -> Array | None:
        """The coefficients of the last stage that reached its minimum."""
        width, last = 2 * float(np.abs(self.problem.target).max()), None
        sizes = np.abs(self.problem.target)
        typical = np.median(sizes[sizes > 0]) if width else 0
        narrowest = max(tol, NARROWEST * min(width, MAX_SPREAD * typical))
        while width > narrowest and (coef := self.minimise(width)) is not None:
            last, width = coef, NARROWING * width
        return last

    def cost(self, weights: Array, intercept: float) -> float:
        """The primal objective, with the hinge not rounded."""
        rows, target, lower, upper = self.problem
        residual = target - projection(self.table, rows, weights) - intercept
        losses = np.maximum(upper * (residual - self.epsilon), lower * (residual + self.epsilon))
        return float((weights**2).sum() / 2 + losses.clip(0).sum())

    def minimise(self, width: float) -> Array | None:
        """The coefficients at this width's minimum; None if it was not reached."""
        rows, stiffness = self.problem.rows, self.bound / width
        for _ in range(MAX_STEPS):
            coef = self.coefficients(self.residual, stiffness)
            changed = np.flatnonzero(coef != self.coef)
            self.pull += combination(self.table, rows[changed], coef[changed] - self.coef[changed])
            self.coef = coef
            band = np.flatnonzero((coef != 0) & (np.abs(coef) < self.bound))
            step = self._newton_step(band, stiffness)
            if step is None:
                return None
            shift = projection(self.table, rows, step[:-1]) + step[-1]
            if np.abs(shift).max() <= SETTLED * width:
                return self._feasible(band, coef[band] - stiffness[band] * shift[band])
            length = self._line_search(step[:-1], shift, stiffness)
            self.weights += length * step[:-1]
            self.intercept += length * step[-1]
            self.residual -= length * shift
        return None

    def coefficients(self, residual: Array, stiffness: Array) -> Array:
        excess = residual - residual.clip(-self.epsilon, self.epsilon) if self.epsilon else residual
        coef = excess * stiffness
        np.maximum(coef, self.problem.lower, out=coef)
        return np.asarray(np.minimum(coef, self.problem.upper, out=coef))

    def _newton_step(self, band: Array, stiffness: Array) -> Array | None:
        """For the weights, then the intercept. Only the rows within the width have curvature."""
        d, loops = len(self.weights), self.table.loops

        def columns_of(span: slice) -> Array:
            taken = self.table.take(self.problem.rows[band[span]])
            columns = np.ones((d + 1, max(1, taken.shape[0])))
            columns[:d, : taken.shape[0]] = (taken.toarray() if sparse.issparse(taken) else taken).T
            columns *= np.sqrt(stiffness[band[span]]) if len(band) else 0
            return columns

        def curvature(span: slice) -> Array:
            columns = columns_of(span)
            transposed = DenseTable(loops, columns, np.zeros(columns.shape[1]))
            return symmetric_matrix(PRODUCTS, transposed, np.arange(d + 1))

        blocks = spans(max(1, len(band)), SCAN_VALUES // d)
        hessian = map_reduce(curvature, blocks, np.ndarray.__iadd__)
        # Without a row in the band the intercept's is flat, and the line search finds the length.
        own = np.append(np.ones(d), 0 if hessian[d, d] else stiffness.max())
        hessian[range(d + 1), range(d + 1)] += own
        system = FreeSystem(np.arange(d + 1), np.zeros((d + 1, d + 1)), 0.0)
        is_whole = self.loops.newton.factorise(complete_gram(hessian), system, 0, d + 1)
        upper = system.factor
        if not (is_whole and (upper.diagonal() ** 2 > MIN_PIVOT * hessian.diagonal()).all()):
            upper = np.diag(np.sqrt(own))  # a row of huge values: factorise without squares
            for span in blocks:
                checkpoint()
                rows = np.vstack([columns_of(span).T, upper])
                upper = linalg.qr(rows, mode="r", check_finite=False)[0][: d + 1]
        descent = np.append(self.pull - self.weights, self.coef.sum())
        step = linalg.cho_solve((upper.T, True), descent, check_finite=False)
        return np.asarray(step) if np.isfinite(step).all() else None

    def _line_search(self, step: Array, shift: Array, stiffness: Array) -> float:
        """The length, up to one, at which the objective stops falling."""
        along = step, shift, stiffness
        if not _slope(1.0, self, *along) > 0 > _slope(0.0, self, *along):
            return 1.0
        # SciPy holds its function in a reference cycle, so a closure would keep X alive.
        options = {"xtol": 1e-300, "rtol": LENGTH_TOLERANCE, "maxiter": 1000, "disp": False}
        return float(optimize.brentq(_slope, 0, 1, (self, *along), **options))

    def _feasible(self, band: Array, values: Array) -> Array | None:
        """The coefficients with these values in the band, which share out what the sum is off."""
        coef, lower, upper = self.coef.copy(), self.problem.lower[band], self.problem.upper[band]
        coef[band] = values = values.clip(lower, upper)
        excess = coef.sum()
        room = values - lower if excess > 0 else upper - values
        if not room.sum() > abs(excess):
            return None
        coef[band] = (values - excess * room / room.sum()).clip(lower, upper)
        return coef


def _slope(length: float, primal: _Primal, step: Array, shift: Array, stiffness: Array) -> float:
    """The objective's derivative along a step, at some length of it."""
    checkpoint()
    coef = primal.coefficients(primal.residual - length * shift, stiffness)
    return float(((primal.weights + length * step) * step).sum() - np.einsum("i,i", coef, shift))
