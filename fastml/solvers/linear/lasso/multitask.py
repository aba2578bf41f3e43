"""The path of the multi-task elastic net, in which all targets select the same columns.

With w_j for column j's coefficients in all targets, it minimises

    mean(|y - X W - b|^2) / 2 + alpha sum_j p_j (l1_ratio |w_j| + (1 - l1_ratio) |w_j|^2 / 2)

by block coordinate descent on the Gram matrix of a working set, to a duality gap over all columns.
"""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._backend import backend_for, kernels
from fastml._linalg.design_matrix import Regression, regression
from fastml._linalg.matmul import dot
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.linear.lasso.descent import (
    ANDERSON_STEPS,
    ROUNDING,
    CoordinateDescent,
    DescentLimits,
    ElasticNetPenalty,
)
from fastml.solvers.linear.lasso.fit import (
    LassoPath,
    LassoSettings,
    alpha_grid,
    checked_l1_ratio,
    checked_settings,
    checked_starts,
    lasso_result,
    null_correlations,
)
from fastml.solvers.linear.lasso.gram_cache import MAX_GRAM_COLUMNS, GramCache, gram_cache
from fastml.solvers.linear.lasso.working_set import (
    INNER_TOL,
    MIN_GROWTH,
    ROUGH_GAP,
    Solution,
    gap_warning,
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
    coefs, solutions = np.empty((len(grid), *coef.shape), data.dtype), []
    with backend_for(data.pass_seconds), progress("Multi-task path", len(grid), verbose) as advance:
        solver = _MultiTaskSolver(gram_cache(data, len(grid)), coef)
        for step, alpha in enumerate(grid.tolist()):
            solutions.append(solver.solve(settings.penalty(alpha, l1_ratio), settings))
            coefs[step] = solver.coef
            advance(gap=solutions[-1].gap)
    return LassoPath(grid, *lasso_result(data, coefs, solutions))


def _largest_alpha(data: Regression, settings: LassoSettings) -> float:
    """Return the smallest alpha at which the penalised coefficients are all zero."""
    weights = settings.penalty_weights
    correlations = np.array([null_correlations(data, settings, k) for k in range(len(data.y_mean))])
    return float((_block_norms(correlations)[weights > 0] / weights[weights > 0]).max(initial=0))


class _MultiTaskSolver:
    """A working-set solver whose `coef` and `correlations` have a row for each target."""

    def __init__(self, cache: GramCache, coef: Array) -> None:
        self.cache, self.data, self.coef = cache, cache.data, coef
        self.y_squares = float(self.data.y_squares.sum())
        self._recompute_correlations()

    def solve(self, penalty: ElasticNetPenalty, settings: LassoSettings) -> Solution:
        sweeps, norms = 0, self.data.norms
        while True:
            noise = ROUNDING * (self.y_squares**0.5 + dot(_block_norms(self.coef), norms))
            gap, objective = _gap(self.coef, self.correlations, norms, penalty, self.rss, noise)
            allowed = settings.tol * min(objective, self.y_squares)
            if gap <= allowed or sweeps >= settings.max_iter:
                warning = None if gap <= allowed else gap_warning(gap, allowed)
                return Solution(gap, objective, sweeps, warning)
            self.cache.add(self._working_set(penalty))
            columns = self.cache.columns
            start = self.coef[:, columns], self.correlations[:, columns], self.rss
            descent = _BlockDescent(self.cache.matrix, *start, penalty.restricted_to(columns))
            rough = ROUGH_GAP * gap, self.data.size
            sweeps += descent.run(
                DescentLimits(
                    INNER_TOL * settings.tol, *rough, settings.max_iter - sweeps, noise / 2
                )
            )
            self.coef[:, columns] = descent.rows(descent.coef)
            self._recompute_correlations()

    def _working_set(self, penalty: ElasticNetPenalty) -> Array:
        active, excess = self.coef.any(0), _block_norms(self.correlations) - penalty.l1
        violators = np.flatnonzero((excess > 0) & ~active & (self.data.norms > 0))
        max_added = min(max(active.sum(), MIN_GROWTH), MAX_GRAM_COLUMNS - active.sum())
        if max_added < min(len(violators), 1):
            raise UnsupportedOptionError(
                f"A multi-task path selects at most {MAX_GRAM_COLUMNS} columns: raise alpha."
            )
        added = violators[np.argsort(-excess[violators] / self.data.norms[violators])[:max_added]]
        return np.append(np.flatnonzero(active), added)

    def _recompute_correlations(self) -> None:
        self.correlations, squares = self.data.residual_moments(self.coef)
        self.rss = float(squares.sum())


class _BlockDescent(CoordinateDescent):
    """Block coordinate descent. `coef` and `state` are flat, with one target after another."""

    def __init__(
        self,
        gram: Array,
        coef: Array,
        correlations: Array,
        rss: float,
        penalty: ElasticNetPenalty,
    ) -> None:
        self.gram, self._start = gram, (coef.ravel(), correlations.ravel(), rss)
        self.column_norms = np.sqrt(gram.diagonal()[: coef.shape[1]].clip(0))
        norms = np.tile(self.column_norms, len(coef))
        super().__init__(coef.flatten(), correlations.flatten(), norms, penalty)

    def rows(self, flat: Array) -> Array:
        return flat.reshape(-1, len(self.column_norms))

    def _advance(self, max_sweeps: int) -> int:
        for _ in range(ANDERSON_STEPS + 1):
            checkpoint()
            kernels.linear.lasso_multitask.sweep_blocks(
                self.gram, *self.penalty[:2], self.rows(self.coef), self.rows(self.state)
            )
            self._extrapolate()
        self.cost += len(self.coef) * len(self.column_norms)
        return 1

    def _gap(self, noise: float) -> tuple[float, float]:
        coef, state = self.rows(self.coef), self.rows(self.state)
        rss = self._rss(self.coef, self.state)
        return _gap(coef, state, self.column_norms, self.penalty, rss, noise)

    def _rss(self, coef: Array, state: Array) -> float:
        first_coef, first_correlations, rss = self._start
        return max(rss - dot(coef - first_coef, first_correlations + state), 0.0)

    def _objective(self, coef: Array, state: Array) -> float:
        return self._rss(coef, state) / 2 + self.penalty.value(_block_norms(self.rows(coef)))


def _gap(
    coef: Array,
    correlations: Array,
    norms: Array,
    penalty: ElasticNetPenalty,
    rss: float,
    noise: float,
) -> tuple[float, float]:
    """Return a bound on the duality gap, and the objective.

    It uses the gap of a problem with one target, whose coefficients are the norms of the blocks.
    Its correlations exceed the optimal ones by as much as the true ones deviate from them. In that
    gap the deviation points in the direction that lowers it, so adding the deviation twice gives
    the worst direction.
    """
    block_norms = _block_norms(coef)
    optimal = coef * (penalty.l2 + penalty.l1 / np.where(block_norms > 0, block_norms, 1))
    deviation = _block_norms(correlations - optimal)
    neg_gradient = np.where(block_norms > 0, _block_norms(optimal) + deviation, deviation)
    gap, objective = kernels.linear.coordinate_descent.duality_gap(
        block_norms, neg_gradient, norms, *penalty, rss, noise
    )
    return gap + 2 * dot((deviation - noise * norms).clip(0), block_norms), objective


def _block_norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("kj,kj->j", rows, rows)))
