"""Coordinate descent on the dual of a linear support vector machine (Hsieh and others, 2008).

Each sweep visits, in a new random order, the rows that do not rest firmly on a bound. The margins
that it sees estimate the duality gap. Only the gap from a pass over all rows ends a fit.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.design import Strided, strided
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_rows import SPARSE_TASK
from fastml._linalg.matmul import dot
from fastml._runtime.pool import checkpoint, even_spans, run_tasks, spans
from fastml._typing import Array, Matrix

CALL_VALUES = 1 << 22  # stored values that one call of a kernel reads
OVER_RELAXATION = 0.5  # the most that a step goes beyond its coordinate's minimum, relatively
MIN_TRIAL = 0.1  # the share of its work that a descent does before its pace is judged
# One row in so many is swept again, if those made this share of a sweep's progress.
SLOW_ROWS_DIVISOR, SLOW_ROWS_SHARE = 10, 0.5
GAP_INTERVAL = 10  # sweeps over all rows, or their work, after which resting rows are checked again


class Samples(NamedTuple):
    """Rows and their squared norms. A sparse row's indices are distinct, but in any order."""

    X: Compressed | Strided
    squares: Array


class DualFit(NamedTuple):
    """The weights, with the constant column's last, and the sweeps that gave them."""

    weights: Array
    sweeps: int
    converged: bool


def checked_samples(X: Matrix) -> Samples:
    """Check a table, and measure its rows."""
    if sparse.issparse(X):
        samples = _sparse_samples(X)
    else:
        X = _checks.matrix("X", X, scan=False)
        with np.errstate(over="ignore", invalid="ignore"):
            samples = Samples(strided(X), np.einsum("ij,ij->i", X, X, dtype=np.float64))
        if not np.isfinite(samples.squares).all():
            _checks.finite("X", X)
    if not np.isfinite(samples.squares).all():
        raise ValueError("X is too large: its squares overflow float64.")
    return samples


def _sparse_samples(X: Matrix) -> Samples:
    """To sort the indices would take as long as several sweeps, so valid rows stay as they are."""
    if X.format == "csr" and X.dtype in (np.float32, np.float64) and X.nnz:
        _checks.sparse_indices("X", X)
        indices = np.ascontiguousarray(X.indices, np.int32 if X.indices.itemsize <= 4 else np.int64)
        parts = np.ascontiguousarray(X.data), indices, X.indptr.astype(np.int64)
        samples, are_distinct = _with_norms(Compressed(*parts, X.shape[1]))
        if are_distinct and np.isfinite(samples.squares).all():
            return samples
    return _with_norms(_checks.compressed("X", X))[0]


def _with_norms(X: Compressed) -> tuple[Samples, bool]:
    """Return the rows with their norms, and whether no row repeats an index."""
    squares = np.empty(X.shape[0])

    def fill(span: slice) -> bool:
        last_row = np.full(X.width, -1, np.intp)
        return kernels.linear.dual_descent.squared_norms(X.lines(span), last_row, squares[span])

    tasks = even_spans(np.diff(X.indptr), max(2 * SPARSE_TASK, 4 * X.width))
    return Samples(X, squares), all(run_tasks(fill, tasks))


class DualDescent:
    """Minimises |w|^2 / 2 + sum(costs * loss), where the loss is the hinge or its square."""

    def __init__(
        self, samples: Samples, signs: Array, costs: Array, constant: float, is_squared: bool
    ) -> None:
        self.X, self.signs, self.costs, self.constant = samples.X, signs, costs, constant
        squares, self.is_squared = samples.squares + constant**2, is_squared
        self.ridges = np.divide(is_squared / 2, costs, out=np.zeros(len(costs)), where=costs > 0)
        self.curvatures = squares + self.ridges
        if is_squared:  # longer steps pay where the ridge is weak, since the rows then interact
            share = squares / np.where(self.curvatures > 0, self.curvatures, 1)
            self.curvatures /= 1 + OVER_RELAXATION * share**2
        self.bounds = np.where(costs > 0, np.inf, 0) if is_squared else costs
        self.duals, self.margins = np.zeros((2, len(costs)))
        self.weights = np.zeros(
            1 + (self.X.n_columns if isinstance(self.X, Strided) else self.X.width)
        )

    def run(self, tol: float, max_sweeps: int, max_work: float) -> DualFit:
        """Descend to a relative gap of `tol`, within so many sweeps.

        It gives up sooner if, at its pace, it would have to visit more than `max_work` rows.
        """
        random, n_rows = np.random.default_rng(0), len(self.costs)
        rows, work, checked_at, last = np.flatnonzero(self.costs), 0, 0, 0.0
        for sweep in range(1, max_sweeps + 1):
            before = self.duals.copy()
            self._sweep(random.permutation(rows), self.curvatures)
            work += len(rows)
            gap, value = self._gap(before), self._dual_value()
            # The margins date from half a sweep ago, on average, and the gap has fallen since.
            expected, last = gap * min(gap / last, 1) ** 0.5 if last > 0 else gap, gap
            is_last = sweep == max_sweeps
            if expected <= tol * value or work - checked_at >= GAP_INTERVAL * n_rows or is_last:
                self._sweep(np.arange(n_rows), np.full(n_rows, np.inf))  # no step: only the margins
                gap, checked_at = self._gap(self.duals), work
                is_slow = work >= MIN_TRIAL * max_work and gap > tol ** (work / max_work) * value
                if gap <= tol * value or is_last or is_slow:
                    return DualFit(self.weights, sweep, gap <= tol * value)
            moving = self._moving_rows()
            if self.is_squared and sweep >= GAP_INTERVAL:
                work += self._sweep_slow_rows(rows, self.duals - before, random)
            rows = moving
        return DualFit(self.weights, 0, False)

    def _sweep_slow_rows(self, rows: Array, steps: Array, random: np.random.Generator) -> int:
        """Sweep the rows that moved most while they gain more than others would; return the visits.

        This pays where rows nearly repeat each other, as a document with two labels does.
        """
        gains, count = steps[rows] ** 2 * self.curvatures[rows], len(rows) // SLOW_ROWS_DIVISOR
        if not count:
            return 0
        places = np.argpartition(gains, -count)[-count:]
        slow, gain, usual, visits = rows[places], gains[places].sum(), gains.sum(), 0
        if gain > SLOW_ROWS_SHARE * usual:
            while visits < 2 * len(rows) and gain * SLOW_ROWS_DIVISOR > usual:
                before = self.duals[slow]
                self._sweep(random.permutation(slow), self.curvatures)
                gain = dot((self.duals[slow] - before) ** 2, self.curvatures[slow])
                visits += count
        return visits

    def _sweep(self, order: Array, curvatures: Array) -> None:
        X, module = self.X, kernels.linear.dual_descent
        sweep: Any = module.sweep_dense_rows if isinstance(X, Strided) else module.sweep_sparse_rows
        for span in spans(len(order), CALL_VALUES * len(self.costs) // (len(X[0]) + 1) + 1):
            checkpoint()
            sweep(
                *(X, order[span], self.signs, curvatures, self.ridges, self.bounds),
                *(self.constant, self.duals, self.margins, self.weights),
            )

    def _gap(self, duals: Array) -> float:
        """Return the sum of the rows' Fenchel-Young gaps between these duals and the margins."""
        slack = 1 - self.margins
        losses = slack.clip(0) ** (1 + self.is_squared)
        return float((self.costs * losses + duals * (self.ridges * duals / 2 - slack)).sum())

    def _dual_value(self) -> float:
        gain = dot(self.duals, 1 - self.ridges * self.duals / 2)
        return gain - dot(self.weights, self.weights) / 2

    def _moving_rows(self) -> Array:
        """Return the rows that a change as large as the worst violation could take off a bound."""
        slopes = self.margins - 1 + self.ridges * self.duals
        is_low, is_high = self.duals == 0, self.duals == self.bounds
        reach_up = slopes.max(where=~is_low, initial=0)
        reach_down = slopes.min(where=~is_high, initial=0)
        is_resting = (is_low & (slopes > reach_up)) | (is_high & (slopes < reach_down))
        return np.flatnonzero(~is_resting & (self.costs > 0))
