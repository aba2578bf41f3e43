"""Least squares on a large sparse table, by conjugate gradients (Hestenes and Stiefel's CGLS).

A diagonal preconditioner makes the iteration independent of the columns' units. Without a ridge,
though, it would find the minimum norm of the scaled coefficients. So plain steps come first, which
stay in the row space of X, and preconditioned steps finish the fit if those do not converge.

Plain steps also serve all larger ridges at once, since those have the same Krylov space
(Jegerlehner, 1996). A path starts each ridge from there.
"""

from collections.abc import Callable

import numpy as np

from fastml._linalg.design_matrix import Regression
from fastml._linalg.factorisation import LeastSquaresSolution
from fastml._linalg.matmul import dot
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.lasso.descent import ROUNDING

MAX_PLAIN_STEPS = 2000  # columns in like units need far fewer
SHARED_STEPS, MAX_SHARED_STEPS = 20, 200  # plain ones, for each ridge of a path and for all
MAX_RATIO = 100  # in the stopping test, values are capped at this multiple of their median
UNCONVERGED = "Conjugate gradients did not reach tol={:g} in {} steps."


def solve_conjugate_gradients(
    data: Regression, ridges: Array, weights: Array, tol: float, max_iter: int, advance: Advance
) -> LeastSquaresSolution:
    """Solve for each target, with the penalty `weights`, and warn if one falls short."""
    runs = [
        _ConjugateGradients(data, target, ridge * weights, tol)
        for target, ridge in enumerate(ridges.tolist())
    ]
    for run in runs:
        if not run.is_penalised:
            run.descend(np.ones(data.shape[1]), min(MAX_PLAIN_STEPS, max_iter // 2), advance)
            if not run.converged() and np.count_nonzero(data.norms) > data.shape[0]:
                warn_unconverged("The fit may not be the one of least norm: rescale the columns.")
        run.descend(run.inverse_diagonal, max_iter, advance)
    if not all(run.converged() for run in runs):
        warn_unconverged(UNCONVERGED.format(tol, max_iter))
    steps = np.array([run.steps for run in runs])
    return LeastSquaresSolution(np.array([run.coef for run in runs]), "sparse_cg", None, steps)


def conjugate_gradient_path(
    data: Regression, ridges: Array, weights: Array, tol: float, max_iter: int
) -> Array:
    """Return the coefficients by ridge and target. The ridges ascend; no factor is zero."""
    coefs, converged = np.zeros((len(ridges), *data.y_correlations.shape)), True
    shared_steps = min(SHARED_STEPS * len(ridges), MAX_SHARED_STEPS)
    for target, own in enumerate(coefs.swapaxes(0, 1)):
        run = _ConjugateGradients(data, target, ridges[0] * weights, tol)
        others = _ShiftedSystems(ridges[1:] - ridges[0], own[1:], tol)
        run.descend(1 / weights, shared_steps, others=others)
        for k, ridge in enumerate(ridges.tolist()):
            if k:
                run = _ConjugateGradients(data, target, ridge * weights, tol)
                run.start_from(own[k])
            converged &= run.descend(run.inverse_diagonal, max_iter)
            own[k] = run.coef
    if not converged:
        warn_unconverged(UNCONVERGED.format(tol, max_iter))
    return coefs


class _ShiftedSystems:
    """The iterates at larger ridges, whose gradients are multiples of the first ridge's."""

    def __init__(self, shifts: Array, coefs: Array, tol: float) -> None:
        self.shifts, self.coefs, self.directions = shifts, coefs, np.zeros(coefs.shape)
        self.multiples, self.ratios = np.ones((2, len(shifts)))  # and their last changes
        self.length, self.negligible = 1.0, max(tol / 100, ROUNDING)

    def follow(self, descent: Array, momentum: float, length: float) -> None:
        """Take the step that the first ridge took, with this share of its last direction."""
        lag = momentum / self.length * (1 - self.ratios)
        ratios = 1 / (1 + length * (self.shifts + lag))
        for k in np.flatnonzero(self.multiples > self.negligible):
            self.directions[k] *= momentum * self.ratios[k] ** 2
            self.directions[k] += self.multiples[k] * descent
            self.coefs[k] += length * ratios[k] * self.directions[k]
        self.multiples, self.ratios, self.length = self.multiples * ratios, ratios, length


class _ConjugateGradients:
    """The iteration for one target: its coefficients, residual and negative gradient."""

    def __init__(self, data: Regression, target: int, ridge: Array, tol: float) -> None:
        self.data, self.ridge, self.tol, self.steps = data, ridge, tol, 0
        self.varies, self.is_penalised = data.norms > 0, bool(ridge.any())
        self.free = np.flatnonzero(self.varies & (ridge == 0)) if self.is_penalised else slice(None)
        self.inverse_ridge = np.divide(1, ridge, out=np.zeros(len(ridge)), where=ridge > 0)
        diagonal = data.norms**2 + ridge * (1 + _tail(data.norms**2 * self.inverse_ridge, data))
        self.inverse_diagonal = self.varies / np.where(self.varies, diagonal, 1)
        self.y = data.all_rows.y[:, target]
        self.coef, self.residual = np.zeros(data.shape[1]), self.y.copy()
        self.neg_gradient = data.y_correlations[target] * self.varies
        self.y_squares = float(data.y_squares[target])

    def start_from(self, coef: Array) -> None:
        self.coef = coef.copy()
        self.residual = self.y - self._scores(coef)
        self._take_gradient()

    def descend(
        self,
        preconditioner: Array,
        max_steps: int,
        advance: Advance = lambda steps=1, **figures: None,
        others: _ShiftedSystems | None = None,
    ) -> bool:
        """Take steps until there have been `max_steps`, and return whether the fit converged."""
        direction, previous = np.zeros_like(self.coef), np.inf
        while not (converged := self.converged()) and self.steps < max_steps:
            checkpoint()
            descent = preconditioner * self.neg_gradient
            slope = dot(descent, self.neg_gradient)
            direction = descent + slope / previous * direction
            change = self._scores(direction)
            length = slope / (self._mean_square(change) + dot(self.ridge * direction, direction))
            self.coef += length * direction
            self.residual -= length * change
            self._take_gradient()
            if others is not None:
                others.follow(descent, slope / previous, length)
            self.steps, previous = self.steps + 1, slope
            advance()
        return converged

    def converged(self) -> bool:
        """Test the duality gap against tol^2 of the objective, and free columns as LSQR does.

        A few huge values would make any step look small, so the test must also pass without them.
        """
        return self._passes(self.data.norms, np.abs, self.y_squares, self.y_squares) and (
            self._passes(self._usual_norms, _capped, *self._usual_y_squares)
        )

    def _scores(self, coef: Array) -> Array:
        start = np.full((1, self.data.shape[0]), -self.data.offsets(coef))
        return np.asarray(self.data.all_rows.add_scores(coef[None], start)[0])

    def _take_gradient(self) -> None:
        data, rows = self.data, self.data.all_rows
        weighted = rows.weighted(self.residual)
        correlations = rows.correlations(weighted[None])[0] - data.mean_offset * weighted.sum()
        self.neg_gradient = correlations * self.varies / data.weight - self.ridge * self.coef

    def _passes(
        self, norms: Array, size: Callable[[Array], Array], y_squares: float, y_spread: float
    ) -> bool:
        data, rss = self.data, self._mean_square(size(self.residual))
        noise = (y_squares**0.5 + size(self.coef * norms).sum()) * norms + rss**0.5 * data.norms
        excess = (np.abs(self.neg_gradient) - ROUNDING * noise).clip(0)
        if self.is_penalised:
            coef = size(self.coef)
            objective = rss + dot(self.ridge * coef, coef)
            if dot(excess * self.inverse_ridge, excess) > self.tol**2 * objective:
                return False
        elif data.shape[1] > data.shape[0] and rss <= self.tol**2 * y_spread:
            return True
        excess = excess[self.free] / np.where(self.varies[self.free], norms[self.free], 1)
        return dot(excess, excess) <= self.tol**2 * rss

    @cached_property
    def _usual_norms(self) -> Array:
        return np.where(self.data.is_dominated, self.data.usual_sizes, self.data.norms)

    @cached_property
    def _usual_y_squares(self) -> tuple[float, float]:
        """The mean squares of the capped target about zero and about its median."""
        return self._mean_square(_capped(self.y)), self._mean_square(
            _capped(self.y - np.median(self.y))
        )

    def _mean_square(self, values: Array) -> float:
        return dot(self.data.all_rows.weighted(values), values) / self.data.weight


def _tail(squares: Array, data: Regression) -> float:
    """Return the sum, for each row, of all but the largest n_rows of the columns' squares.

    Together, the many small columns of a wide table act on the others like a further ridge. To
    scale each by its own norm would only spread the eigenvalues that the ridge keeps equal.
    """
    n_rows, excess = data.shape[0], data.shape[1] - data.shape[0]
    return float(np.partition(squares, excess)[:excess].sum()) / n_rows if excess > 0 else 0.0


def _capped(values: Array) -> Array:
    """Return the magnitudes, with those far above the median of all but the zeros cut down."""
    magnitudes = np.abs(values)
    others = magnitudes[magnitudes > 0]
    return magnitudes.clip(max=MAX_RATIO * np.median(others)) if len(others) else magnitudes
