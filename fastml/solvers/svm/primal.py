"""A warm start for a linear kernel on many rows, by Newton's method on the weight vector.

Such a dual is flat in all but d directions, which is SMO's worst case. If the hinge loss is
smoothed over a `width` (the Huber hinge), each dual coefficient is a function of its row's
residual, and the primal objective is smooth and piecewise quadratic in the d weights and the
intercept. The rows in the quadratic part of the loss are the `band`. The minimum gives feasible
coefficients whose gap is about the width. The width is reduced in stages and SMO does the rest, so
the start does not affect the result's accuracy.

The columns' units do not affect Newton's method, but they do affect the dual. Where rounding keeps
the dual from its optimum, the weights found here may therefore be the better model.

Source: Chapelle, "Training a support vector machine in the primal", 2007.
"""

from functools import reduce

import numpy as np
from scipy import linalg, optimize, sparse

from fastml._linalg.cholesky import factorise
from fastml._runtime.pool import checkpoint, map_reduce, spans
from fastml._typing import Array
from fastml.solvers.svm.kernel_matrix import DOT_PRODUCT, symmetric_matrix
from fastml.solvers.svm.smo import EPS, RIDGE, DualProblem, DualSolution, SMOLimits
from fastml.solvers.svm.tables import (
    BLOCK_VALUES,
    ORIGIN_ROWS,
    DenseSampleTable,
    SampleTable,
    combination,
    projection,
)

MIN_ROWS, MIN_ROWS_PER_COLUMN = 1000, 8  # with fewer, SMO alone is quicker
MAX_COLUMNS = 512  # each row adds the square of their number to the Hessian's cost
WIDTH_FACTOR = 0.2  # multiplies the width from one stage to the next
MIN_RELATIVE_WIDTH = 1e-6  # of the first width; below it the coefficients would be mostly rounding
MAX_SPREAD = 100  # times the median target: a larger one must not set the narrowest width
MIN_PIVOT = 1e-12  # of its diagonal entry: a smaller one is mostly the rounding of squares
MAX_STEPS = 50  # in a stage; it takes about five unless hardly any row lies within the width
LENGTH_TOLERANCE = 0.01  # relative, of a line search
MIN_RELATIVE_TOL = 1e-3  # of the targets, so that a tighter `tol` does not make SMO give up sooner
STEP_TOLERANCE = 1e-3  # of the width: a step that moves no residual further ends a stage


def suits_primal(table: SampleTable, problem: DualProblem, limits: SMOLimits) -> bool:
    """Return whether there are enough rows, and few enough columns, for a primal start."""
    min_rows = max(MIN_ROWS, MIN_ROWS_PER_COLUMN * len(table.origin))
    is_tall = len(problem.rows) >= min_rows and len(table.origin) <= MAX_COLUMNS
    return is_tall and hessian_fits(table, limits)


def primal_start(
    table: SampleTable, problem: DualProblem, epsilon: float, limits: SMOLimits
) -> Array | None:
    """Return feasible dual coefficients near the optimum, or None if none were found."""
    return _SmoothedPrimal(table, problem, epsilon).solve(limits.tol)


def rounding_exceeds_tol(
    table: SampleTable, problem: DualProblem, start: Array, tol: float
) -> bool:
    """Return whether the coefficients' rounding errors move the residuals too far for SMO."""
    sample = table.take(problem.rows[:: 1 + len(problem.rows) // ORIGIN_ROWS])
    rounding = EPS * np.sqrt((start**2).sum()) * np.median((sample * sample).sum(1))
    return bool(rounding > max(tol, MIN_RELATIVE_TOL * np.abs(problem.target).max()))


def better_hyperplane(
    table: SampleTable,
    problem: DualProblem,
    epsilon: float,
    limits: SMOLimits,
    dual: DualSolution,
) -> tuple[Array, float] | None:
    """Return weights and an intercept that beat an unconverged `dual`'s objective, or None."""
    if not hessian_fits(table, limits):
        return None
    primal = _SmoothedPrimal(table, problem, epsilon)
    primal.solve(limits.tol)
    hyperplane = primal.weights, primal.intercept
    from_dual = combination(table, problem.rows, dual.coef), dual.intercept
    return hyperplane if primal.objective(*hyperplane) < primal.objective(*from_dual) else None


def hessian_fits(table: SampleTable, limits: SMOLimits) -> bool:
    """Return whether the Hessian and its copies fit the budget."""
    return len(table.origin) <= limits.capacity // 2


class _SmoothedPrimal:
    """The smoothed primal problem, with the weights, intercept and residuals reached so far."""

    def __init__(self, table: SampleTable, problem: DualProblem, epsilon: float) -> None:
        self.table, self.problem, self.epsilon = table, problem, epsilon
        self.bound = np.maximum(problem.upper, -problem.lower)
        self.weights, self.residual = np.zeros(len(table.origin)), problem.target.copy()
        self.coef, self.dual_weights = np.zeros(len(problem.rows)), np.zeros(len(table.origin))
        self.intercept = 0.0

    def solve(self, tol: float) -> Array | None:
        """Minimise at ever smaller widths; return the coefficients of the last that converged."""
        width, last = 2 * float(np.abs(self.problem.target).max()), None
        sizes = np.abs(self.problem.target)
        typical = np.median(sizes[sizes > 0]) if width else 0
        min_width = max(tol, MIN_RELATIVE_WIDTH * min(width, MAX_SPREAD * typical))
        while width > min_width and (coef := self.minimise(width)) is not None:
            last, width = coef, WIDTH_FACTOR * width
        return last

    def objective(self, weights: Array, intercept: float) -> float:
        """Return the primal objective with the exact, unsmoothed hinge loss."""
        rows, target, lower, upper = self.problem
        residual = target - projection(self.table, rows, weights) - intercept
        losses = np.maximum(upper * (residual - self.epsilon), lower * (residual + self.epsilon))
        return float((weights**2).sum() / 2 + losses.clip(0).sum())

    def minimise(self, width: float) -> Array | None:
        """Return the dual coefficients at this width's minimum, or None if it is not reached."""
        rows, curvature = self.problem.rows, self.bound / width
        for _ in range(MAX_STEPS):
            coef = self.coefficients(self.residual, curvature)
            changed = np.flatnonzero(coef != self.coef)
            self.dual_weights += combination(
                self.table, rows[changed], coef[changed] - self.coef[changed]
            )
            self.coef = coef
            band = np.flatnonzero((coef != 0) & (np.abs(coef) < self.bound))
            step = self._newton_step(band, curvature)
            if step is None:
                return None
            shift = projection(self.table, rows, step[:-1]) + step[-1]
            if np.abs(shift).max() <= STEP_TOLERANCE * width:
                return self._feasible(band, coef[band] - curvature[band] * shift[band])
            length = self._line_search(step[:-1], shift, curvature)
            self.weights += length * step[:-1]
            self.intercept += length * step[-1]
            self.residual -= length * shift
        return None

    def coefficients(self, residual: Array, curvature: Array) -> Array:
        """Return the dual coefficients for these residuals: the loss's derivative."""
        excess = residual - residual.clip(-self.epsilon, self.epsilon) if self.epsilon else residual
        coef = excess * curvature
        np.maximum(coef, self.problem.lower, out=coef)
        return np.asarray(np.minimum(coef, self.problem.upper, out=coef))

    def _newton_step(self, band: Array, curvature: Array) -> Array | None:
        """Return the Newton step of the weights and then the intercept, or None if not finite.

        Only the rows in the band contribute to the Hessian.
        """
        d = len(self.weights)

        def columns_of(span: slice) -> Array:
            taken = self.table.take(self.problem.rows[band[span]])
            columns = np.ones((d + 1, max(1, taken.shape[0])))
            columns[:d, : taken.shape[0]] = (taken.toarray() if sparse.issparse(taken) else taken).T
            columns *= np.sqrt(curvature[band[span]]) if len(band) else 0
            return columns

        def block_hessian(span: slice) -> Array:
            columns = columns_of(span)
            transposed = DenseSampleTable(columns, np.zeros(columns.shape[1]))
            return symmetric_matrix(DOT_PRODUCT, transposed, np.arange(d + 1))

        blocks = spans(max(1, len(band)), BLOCK_VALUES // d)
        if d <= MAX_COLUMNS:
            hessian = map_reduce(block_hessian, blocks, np.ndarray.__iadd__)
        else:  # a Hessian for each thread would be too large, so the threads share each block
            hessian = reduce(np.ndarray.__iadd__, map(block_hessian, blocks))
        # With an empty band the intercept has no curvature, so the line search sets its step.
        ridge = np.append(np.ones(d), 0 if hessian[d, d] else curvature.max())
        hessian[range(d + 1), range(d + 1)] += ridge
        upper = hessian[:, : d + 1].copy()
        np.fill_diagonal(upper, hessian.diagonal() * (1 + RIDGE * (d + 1)))
        if not factorise(upper, MIN_PIVOT * hessian.diagonal()):
            # A row of huge values spoils the Hessian. QR gives the factor without squaring it.
            upper = np.diag(np.sqrt(ridge))
            for span in blocks:
                checkpoint()
                rows = np.vstack([columns_of(span).T, upper])
                upper = linalg.qr(rows, mode="r", check_finite=False)[0][: d + 1]
        descent = np.append(self.dual_weights - self.weights, self.coef.sum())
        step = linalg.cho_solve((upper.T, True), descent, check_finite=False)
        return np.asarray(step) if np.isfinite(step).all() else None

    def _line_search(self, step: Array, shift: Array, curvature: Array) -> float:
        """Return the step length, at most one, at which the objective stops falling."""
        along = step, shift, curvature
        if not _slope(1.0, self, *along) > 0 > _slope(0.0, self, *along):
            return 1.0
        # SciPy holds its function in a reference cycle, so a closure would keep X alive.
        options = {"xtol": 1e-300, "rtol": LENGTH_TOLERANCE, "maxiter": 1000, "disp": False}
        return float(optimize.brentq(_slope, 0, 1, (self, *along), **options))

    def _feasible(self, band: Array, values: Array) -> Array | None:
        """Return the coefficients with `values` in the band, adjusted so that all sum to zero.

        Returns None if the bounds leave too little slack for that.
        """
        coef, lower, upper = self.coef.copy(), self.problem.lower[band], self.problem.upper[band]
        coef[band] = values = values.clip(lower, upper)
        excess = coef.sum()
        slack = values - lower if excess > 0 else upper - values
        if not slack.sum() > abs(excess):
            return None
        coef[band] = (values - excess * slack / slack.sum()).clip(lower, upper)
        return coef


def _slope(
    length: float, primal: _SmoothedPrimal, step: Array, shift: Array, curvature: Array
) -> float:
    """Return the objective's derivative along a step, at the given length of it."""
    checkpoint()
    coef = primal.coefficients(primal.residual - length * shift, curvature)
    return float(((primal.weights + length * step) * step).sum() - np.einsum("i,i", coef, shift))
