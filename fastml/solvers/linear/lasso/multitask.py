"""The path of the multi-task elastic net, in which all targets select the same columns.

With w_j for column j's coefficients in all targets, it minimises

    mean(|y - X W - b|^2) / 2 + alpha sum_j p_j (l1_ratio |w_j| + (1 - l1_ratio) |w_j|^2 / 2)

by block coordinate descent on the Gram matrix of a working set, to a duality gap over all columns.
"""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._linalg.design_matrix import Regression, regression
from fastml._linalg.matmul import dot
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.linear.lasso.descent import ANDERSON_STEPS, ROUNDING, Descent, Goal, Penalty
from fastml.solvers.linear.lasso.fit import (
    LassoPath,
    Settings,
    alpha_grid,
    checked_l1_ratio,
    checked_settings,
    checked_starts,
    lasso_result,
    null_correlations,
)
from fastml.solvers.linear.lasso.working_set import (
    INNER_TOL,
    MAX_GRAM_COLUMNS,
    MIN_GROWTH,
    ROUGH_GAP,
    GramCache,
    Solution,
    gram_cache,
    shortfall,
)


def fit_multitask_path(
    X: Matrix,
    y: Any,
    alphas: Any = 100,
    *,
    eps: float = 1e-3,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    fit_intercept: bool = True,
    coef_init: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    verbose: int = 0,
) -> LassoPath:
    """Fit all columns of y together at falling alphas. The parameters are `fit_lasso_path`'s.

    Returns
    -------
    LassoPath
        Its `coefs` have shape (n_alphas, n_targets, n_columns). An iteration is a few sweeps
        and one extrapolation.
    """
    l1_ratio, verbose = checked_l1_ratio(l1_ratio), _checks.verbosity(verbose)
    data = regression(X, y, sample_weight, fit_intercept)
    settings = checked_settings(data, penalty_weights, False, tol, max_iter)
    coef = checked_starts(data, coef_init, settings) * (data.norms > 0)
    grid = alpha_grid(alphas, eps, _largest_alpha(data, settings), l1_ratio)
    solver = _Solver(gram_cache(data, len(grid)), coef)
    coefs, solutions = np.empty((len(grid), *coef.shape), data.dtype), []
    with progress("Multi-task path", len(grid), verbose) as advance:
        for step, alpha in enumerate(grid.tolist()):
            solutions.append(solver.solve(settings.penalty(alpha, l1_ratio), settings))
            coefs[step] = solver.coef
            advance(gap=solutions[-1].gap)
    return LassoPath(grid, *lasso_result(data, coefs, solutions))


def _largest_alpha(data: Regression, settings: Settings) -> float:
    """The smallest alpha at which the penalised coefficients are all zero."""
    weights = settings.penalty_weights
    pulls = np.array([null_correlations(data, settings, k) for k in range(len(data.y_mean))])
    return float((_lengths(pulls)[weights > 0] / weights[weights > 0]).max(initial=0))


class _Solver:
    """As `WorkingSetSolver`, with a row of `coef` and `correlations` for each target."""

    def __init__(self, cache: GramCache, coef: Array) -> None:
        self.cache, self.data, self.coef = cache, cache.data, coef
        self.y_squares = float(self.data.y_squares.sum())
        self._measure()

    def solve(self, penalty: Penalty, settings: Settings) -> Solution:
        sweeps, norms = 0, self.data.norms
        while True:
            noise = ROUNDING * (self.y_squares**0.5 + dot(_lengths(self.coef), norms))
            gap, objective = _gap(self.coef, self.correlations, norms, penalty, self.rss, noise)
            allowed = settings.tol * min(objective, self.y_squares)
            if gap <= allowed or sweeps >= settings.max_iter:
                fault = None if gap <= allowed else shortfall(gap, allowed)
                return Solution(gap, objective, sweeps, fault)
            self.cache.admit(self._working_set(penalty))
            columns = self.cache.columns
            start = self.coef[:, columns], self.correlations[:, columns], self.rss
            descent = _BlockDescent(self.cache.matrix, *start, penalty.of(columns), self.data.size)
            rough = ROUGH_GAP * gap, self.data.size
            sweeps += descent.run(
                Goal(INNER_TOL * settings.tol, *rough, settings.max_iter - sweeps, noise / 2)
            )
            self.coef[:, columns] = descent.rows(descent.coef)
            self._measure()

    def _working_set(self, penalty: Penalty) -> Array:
        active, excess = self.coef.any(0), _lengths(self.correlations) - penalty.l1
        asking = np.flatnonzero((excess > 0) & ~active & (self.data.norms > 0))
        room = min(max(active.sum(), MIN_GROWTH), MAX_GRAM_COLUMNS - active.sum())
        if room < min(len(asking), 1):
            raise UnsupportedOptionError(
                f"A multi-task path selects at most {MAX_GRAM_COLUMNS} columns: raise alpha."
            )
        admitted = asking[np.argsort(-excess[asking] / self.data.norms[asking])[:room]]
        return np.append(np.flatnonzero(active), admitted)

    def _measure(self) -> None:
        self.correlations, squares = self.data.residual_moments(self.coef)
        self.rss = float(squares.sum())


class _BlockDescent(Descent):
    """`coef` and `state`, the correlations, hold one target after another."""

    def __init__(
        self, gram: Array, coef: Array, correlations: Array, rss: float, penalty: Penalty, size: int
    ) -> None:
        self.gram, self._start = gram, (coef.ravel(), correlations.ravel(), rss)
        self.column_norms = np.sqrt(gram.diagonal()[: coef.shape[1]].clip(0))
        norms = np.tile(self.column_norms, len(coef))
        super().__init__(coef.flatten(), correlations.flatten(), norms, penalty, size)

    def rows(self, flat: Array) -> Array:
        return flat.reshape(-1, len(self.column_norms))

    def _advance(self, most_sweeps: int) -> int:
        for _ in range(ANDERSON_STEPS + 1):
            checkpoint()
            numba_kernels("linear.lasso_multitask").sweep_blocks(
                self.gram, *self.penalty[:2], self.rows(self.coef), self.rows(self.state)
            )
            self._extrapolate()
        self.cost += len(self.coef) * len(self.column_norms)
        return 1

    def _gap(self, noise: float) -> tuple[float, float]:
        state, rss = self.rows(self.state), self._rss(self.coef, self.state)
        return _gap(self.rows(self.coef), state, self.column_norms, self.penalty, rss, noise)

    def _rss(self, coef: Array, state: Array) -> float:
        first_coef, first_correlations, rss = self._start
        return max(rss - dot(coef - first_coef, first_correlations + state), 0.0)

    def _objective(self, coef: Array, state: Array) -> float:
        return self._rss(coef, state) / 2 + self.penalty.value(_lengths(self.rows(coef)))


def _gap(
    coef: Array, correlations: Array, norms: Array, penalty: Penalty, rss: float, noise: float
) -> tuple[float, float]:
    """A bound on the duality gap, and the objective.

    Take one target whose coefficients are the columns' lengths, and whose correlations overshoot
    the optimal ones by as much as the true ones miss them. Its gap has the miss in the direction
    that lowers it; adding the miss twice gives the worst direction.
    """
    lengths = _lengths(coef)
    wanted = coef * (penalty.l2 + penalty.l1 / np.where(lengths > 0, lengths, 1))
    miss = _lengths(correlations - wanted)
    pull = np.where(lengths > 0, _lengths(wanted) + miss, miss)
    gap, objective = numba_kernels("linear.coordinate_descent").duality_gap(
        lengths, pull, norms, *penalty, rss, noise
    )
    return gap + 2 * dot((miss - noise * norms).clip(0), lengths), objective


def _lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("kj,kj->j", rows, rows)))
