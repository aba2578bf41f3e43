"""Coordinate descent on a working set: through its Gram matrix, the residual, or quantised columns.

All minimise (rss + sum l2 w^2) / 2 + sum l1 |w|. Every few sweeps they try Anderson
extrapolation (Bertrand and Massias, 2021), and keep it if it lowers the objective. With a Gram
matrix they also take Newton steps on the support, which converge where sweeps are slow: at a tiny
alpha, or on nearly equal columns. Costs are rough nanoseconds. They choose a route, and never
affect the precision of the answer.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import UNWEIGHTED
from fastml._layouts.design import strided
from fastml._layouts.sparse import Compressed
from fastml._linalg.cholesky import factorise, upper_triangle
from fastml._linalg.design_matrix import Regression
from fastml._linalg.design_quantised import padded
from fastml._linalg.matmul import dot
from fastml._runtime.pool import checkpoint, even_spans, spans
from fastml._typing import Array
from fastml.solvers.linear.lasso import gram_sweeps

ROUNDING = 2.0**-46  # bounds the relative error of a long sum of products
ANDERSON_STEPS = 5  # more make the extrapolation ill-conditioned
MIN_SWEEPS, MAX_SWEEPS = 3, 100  # between Newton steps, whatever those cost
SINGULAR_SWEEPS = 8  # the most between them where sweeps achieve little
CALL_COST = 20_000  # the Python overhead of a sweep and its gap
NEWTON_COST = 0.015  # times the cube of the support's size, including the removal of zeros
DENSE_VALUE_COST, SPARSE_VALUE_COST, STRIDED_VALUE_COST = 0.7, 1.5, 5  # in a residual sweep
QUANTISED_VALUE_COST = 0.05
MAX_GATHERED = 1 / 8  # the share of X's columns that may be copied for such sweeps
GATHERED_ROWS = 64  # transposed at a time, inside the cache
# Relative to the diagonal, and just above its rounding. Along a direction in which the columns are
# dependent the step is then huge, and ends where a coefficient reaches zero, as in the simplex.
DAMPING = 2.0**-44
FACTOR_WORK = 1 << 26  # multiply-adds of one call of a Newton kernel
SWEEP_VALUES, QUANTISED_SWEEP_VALUES = 1 << 22, 1 << 26  # that one kernel call reads

coordinate_descent = kernels.linear.coordinate_descent


class ElasticNetPenalty(NamedTuple):
    """The penalty sum l1 |w| + sum l2 w^2 / 2, with w >= 0 if `positive`."""

    l1: Array
    l2: Array
    positive: bool

    def restricted_to(self, columns: Array | slice) -> "ElasticNetPenalty":
        return ElasticNetPenalty(self.l1[columns], self.l2[columns], self.positive)

    def value(self, coef: Array) -> float:
        return dot(self.l1 * np.sign(coef) + self.l2 / 2 * coef, coef)


class DescentLimits(NamedTuple):
    """The conditions under which a descent stops."""

    tol: float  # stop when the gap is at most this fraction of the objective
    rough_gap: float  # or stop at this absolute gap,
    rough_cost: float  # provided that the descent has cost at least this much
    max_sweeps: int
    noise: float  # the rounding error of the correlation of a column of unit norm


def choose_route(n_support: int) -> str:
    """Return how a Newton step is taken: in "one call" if that cannot last long, or "in parts"."""
    return "one call" if n_support**3 <= FACTOR_WORK else "in parts"


class DampedFactor:
    """The Cholesky factor of gram + diag(l2) on `support`, damped because it may be singular."""

    def __init__(self, gram: Array, l2: Array, support: Array) -> None:
        self._per_call = FACTOR_WORK // (len(support) ** 2 + 1) + 1
        self._upper = upper_triangle(gram, support, support)
        diagonal = self._upper.diagonal() + l2[support]
        np.fill_diagonal(self._upper, diagonal * (1 + DAMPING))
        factorise(self._upper, diagonal * (DAMPING / 2))

    def active_set_newton(self, signs: Array, neg_gradient: Array, values: Array) -> None:
        """Move `values` to the minimum. One with a sign stops at zero, and leaves the factor."""
        while not kernels.linear.lasso_newton.active_set_newton(
            signs, self._per_call // 2 + 1, self._upper, neg_gradient, values
        ):
            checkpoint()

    def solve(self, neg_gradient: Array) -> Array:
        """Return the Newton step without any constraints on signs."""
        step = np.zeros(len(neg_gradient))
        self.active_set_newton(np.zeros(len(neg_gradient)), neg_gradient.copy(), step)
        return step


class CoordinateDescent(ABC):
    """The loop that all descents share: sweep, extrapolate, and test the duality gap.

    `state` is an affine function of `coef` from which the gradient follows cheaply.
    """

    def __init__(self, coef: Array, state: Array, norms: Array, penalty: ElasticNetPenalty):
        self.coef, self.state, self.norms, self.penalty = coef, state, norms, penalty
        self.cost = 0.0
        self._history: list[tuple[Array, Array]] = []

    def run(self, limits: DescentLimits) -> int:
        """Descend, and return the number of sweeps."""
        sweeps = 0
        while sweeps < limits.max_sweeps:
            checkpoint()
            sweeps += self._advance(limits.max_sweeps - sweeps)
            gap, objective = self._gap(limits.noise)
            if gap <= limits.tol * objective or (
                gap <= limits.rough_gap and self.cost >= limits.rough_cost
            ):
                break
        return sweeps

    @abstractmethod
    def _advance(self, max_sweeps: int) -> int:
        """Take a sweep or a few, and return how many."""

    @abstractmethod
    def _gap(self, noise: float) -> tuple[float, float]:
        """Return the duality gap within the working set, and the objective."""

    @abstractmethod
    def _rss(self, coef: Array, state: Array) -> float: ...

    def _extrapolate(self) -> None:
        """Record the iterate, and try Anderson extrapolation once there are enough of them."""
        self._history.append((self.coef.copy(), self.state.copy()))
        if len(self._history) <= ANDERSON_STEPS:
            return
        coefs, states = (np.array(each) for each in zip(*self._history, strict=True))
        self._history.clear()
        steps = np.diff(coefs, axis=0) * self.norms
        products = np.einsum("aj,bj->ab", steps, steps)
        if not products.trace() > 0:
            return
        combination = np.linalg.solve(
            products / products.trace() + ROUNDING * np.eye(ANDERSON_STEPS), np.ones(ANDERSON_STEPS)
        )
        combination /= combination.sum()
        coef = self.coef + np.einsum("a,aj", combination, coefs[1:] - self.coef)
        state = self.state + np.einsum("a,aj", combination, states[1:] - self.state)
        allowed = not self.penalty.positive or coef.min() >= 0
        if allowed and self._objective(coef, state) < self._objective(self.coef, self.state):
            self.coef, self.state[:] = coef, state

    def _objective(self, coef: Array, state: Array) -> float:
        return self._rss(coef, state) / 2 + self.penalty.value(coef)


class GramDescent(CoordinateDescent):
    """Descent on any convex quadratic. The state is the columns' correlations with the residual.

    The leading rows and columns of `gram` are the Hessian, and `rss` is twice the smooth part of
    the objective at the start. If the Hessian `is_singular`, or nearly, Newton steps come sooner.
    """

    def __init__(
        self,
        gram: Array,
        coef: Array,
        correlations: Array,
        rss: float,
        penalty: ElasticNetPenalty,
        is_singular: bool = False,
    ) -> None:
        norms = np.sqrt(np.maximum(gram.diagonal()[: len(coef)], 0))
        super().__init__(coef.copy(), correlations.copy(), norms, penalty)
        self.gram, self._start = gram, (coef, correlations, rss)
        self._plain_sweeps = self._newton_steps = 0
        self._max_interval = SINGULAR_SWEEPS if is_singular else MAX_SWEEPS

    @property
    def rss(self) -> float:
        return self._rss(self.coef, self.state)

    def _advance(self, max_sweeps: int) -> int:
        active = int(np.count_nonzero(self.coef)) + 1
        sweep_cost, newton_cost = CALL_COST + active * len(self.coef) / 4, NEWTON_COST * active**3
        # Each Newton step that did not finish the descent is evidence that sweeps will not either.
        interval = max(
            min(newton_cost / sweep_cost, self._max_interval) / (1 + self._newton_steps) ** 2,
            MIN_SWEEPS,
        )
        sweeps = min(MIN_SWEEPS if interval == MIN_SWEEPS and active > 1 else 1, max_sweeps)
        if gram_sweeps.choose_route(active, len(self.coef)) == "blocks":
            for _ in range(sweeps):
                gram_sweeps.sweep_in_blocks(self.gram, *self.penalty, self.coef, self.state)
        else:
            coordinate_descent.sweep_gram(
                self.gram, 0, *self.penalty, sweeps, self.coef, self.state
            )
        self.cost += sweeps * sweep_cost
        self._plain_sweeps += sweeps
        if self._plain_sweeps >= interval:
            self._newton()
            self.cost, self._plain_sweeps = self.cost + newton_cost, 0
            self._newton_steps += 1
            self._history.clear()
        else:
            self._extrapolate()
        return sweeps

    def _newton(self) -> None:
        """Minimise over the support with its signs held, dropping coefficients that reach zero."""
        support = self.coef.nonzero()[0]
        if choose_route(len(support)) == "one call":
            kernels.linear.lasso_newton.minimise_on_support(
                self.gram, *self.penalty, DAMPING, support, self.coef, self.state
            )
            return
        values, (l1, l2, positive) = self.coef[support], self.penalty.restricted_to(support)
        signs = np.sign(values) if positive else np.sign(values) * (l1 > 0)
        factor = DampedFactor(self.gram, self.penalty.l2, support)
        factor.active_set_newton(signs, self.state[support] - l1 * signs - l2 * values, values)
        kernels.linear.lasso_newton.update_support(
            self.gram, support, values, self.coef, self.state
        )

    def _gap(self, noise: float) -> tuple[float, float]:
        gap: tuple[float, float] = coordinate_descent.duality_gap(
            self.coef, self.state, self.norms, *self.penalty, self.rss, noise
        )
        return gap

    def _rss(self, coef: Array, state: Array) -> float:
        first_coef, first_correlations, rss = self._start
        return max(rss - dot(coef - first_coef, first_correlations + state), 0.0)


class ResidualDescent(CoordinateDescent):
    """Descent that reads the columns themselves. The state is y - (X - origin) @ coef."""

    def __init__(
        self,
        data: Regression,
        columns: Array,
        coef: Array,
        residual: Array,
        penalty: ElasticNetPenalty,
    ) -> None:
        super().__init__(coef, residual, data.norms[columns], penalty)
        self.origin, self.mean_offset = data.origin[columns], data.mean_offset[columns]
        self.weights = UNWEIGHTED if data.weights is None else data.weights / data.weight
        self._X, self._positions = _table_for_sweeps(data, columns)
        self._sweep_cost = residual_sweep_cost(data, columns)
        self._sweep = (
            coordinate_descent.sweep_sparse if data.is_sparse else coordinate_descent.sweep_dense
        )
        self._spans = even_spans(data.column_sizes(columns), SWEEP_VALUES)
        self._correlations = np.empty(len(columns))

    @property
    def rss(self) -> float:
        return self._rss(self.coef, self.state)

    def _advance(self, max_sweeps: int) -> int:
        self._previous_coef, offset = self.coef.copy(), dot(self.mean_offset, self.coef)
        for span in self._spans:
            checkpoint()
            moments = self.origin[span], self.mean_offset[span], self.norms[span]
            offset = self._sweep(
                *(
                    self._X,
                    self._positions[span],
                    *moments,
                    *self.penalty.restricted_to(span),
                    self.weights,
                ),
                *(offset, self.coef[span], self._correlations[span], self.state),
            )
        self.cost += self._sweep_cost
        self._extrapolate()
        return 1

    def _gap(self, noise: float) -> tuple[float, float]:
        """Estimate the gap without a pass, from the correlations seen during the last sweep."""
        gap: tuple[float, float] = coordinate_descent.duality_gap(
            self._previous_coef, self._correlations, self.norms, *self.penalty, self.rss, noise
        )
        return gap

    def _rss(self, coef: Array, state: Array) -> float:
        residual = state + dot(self.mean_offset, coef)
        if len(self.weights):
            return dot(residual * self.weights, residual)
        return dot(residual, residual) / len(residual)


class QuantisedDescent(CoordinateDescent):
    """Descent with the exact gradient at the start, and the Hessian of the quantised columns.

    Its error is in proportion to the distance that it moves, so repeated descents converge to the
    exact minimum, as in iterative refinement. The state is the change of the fit, over `unit`.
    """

    def __init__(
        self,
        data: Regression,
        columns: Array,
        coef: Array,
        correlations: Array,
        rss: float,
        penalty: ElasticNetPenalty,
        unit: float,
    ) -> None:
        table, norms, n_rows = data.quantised, data.norms[columns], data.shape[0]
        super().__init__(coef.copy(), padded(table, np.zeros(n_rows)), norms, penalty)
        shifts = table.lows[columns] - data.origin[columns] - data.mean_offset[columns]
        self._slopes, self._shifts = np.array([table.steps[columns], shifts] / norms, np.float32)
        self._weights = padded(table, data.all_rows.weighted(np.ones(n_rows)) / data.weight)
        self._levels, self._columns, self._unit = table.levels, columns, unit
        self._start, self._correlations = (coef, correlations, rss), np.empty(len(columns))

    def _advance(self, max_sweeps: int) -> int:
        self._previous_coef = self.coef.copy()
        for span in spans(len(self.coef), QUANTISED_SWEEP_VALUES // len(self.state) + 1):
            checkpoint()
            coordinate_descent.sweep_quantised(
                *(self._levels, self._columns[span], self._slopes[span], self._shifts[span]),
                *(self.norms[span], *self.penalty.restricted_to(span)),
                *(self._start[1][span], self._weights, self._unit),
                *(self.coef[span], self._correlations[span], self.state),
            )
        self.cost += quantised_sweep_cost(len(self.state), len(self.coef))
        self._extrapolate()
        return 1

    def _gap(self, noise: float) -> tuple[float, float]:
        """Estimate the gap as `ResidualDescent` does."""
        return coordinate_descent.duality_gap(
            self._previous_coef,
            self._correlations,
            self.norms,
            *self.penalty,
            self._start[2],
            noise,
        )

    def _rss(self, coef: Array, state: Array) -> float:
        first_coef, first_correlations, rss = self._start
        change = self._unit * state.astype(np.float64)
        return (
            rss
            - 2 * dot(coef - first_coef, first_correlations)
            + dot(change * self._weights, change)
        )


def quantised_sweep_cost(n_rows: int, n_columns: int) -> float:
    """Estimate the nanoseconds that one sweep over so many quantised columns takes."""
    return 2 * CALL_COST + QUANTISED_VALUE_COST * n_rows * n_columns


def residual_sweep_cost(data: Regression, columns: Array) -> float:
    """Estimate the nanoseconds that one residual sweep over the columns takes."""
    X = data.table
    if isinstance(X, Compressed):
        return CALL_COST + SPARSE_VALUE_COST * float(data.column_sizes(columns).sum())
    contiguous = X.flags.f_contiguous or _may_gather(data, columns)
    value_cost = DENSE_VALUE_COST if contiguous else STRIDED_VALUE_COST
    return CALL_COST + value_cost * len(X) * len(columns)


def _may_gather(data: Regression, columns: Array) -> bool:
    few = len(columns) <= MAX_GATHERED * data.shape[1]
    return few and len(columns) * data.dtype.itemsize <= data.blocks.cache_bytes_per_row


def _table_for_sweeps(data: Regression, columns: Array) -> tuple[Any, Array]:
    """Return a table that holds the columns, and their positions in it.

    If X is C-ordered and the columns are few, the table is a Fortran-ordered copy of them.
    """
    X = data.table
    if isinstance(X, Compressed):
        return X, columns
    if X.flags.f_contiguous or not _may_gather(data, columns):
        return strided(X), columns
    gathered = np.empty((len(X), len(columns)), X.dtype, order="F")
    for rows in spans(len(X), GATHERED_ROWS):
        checkpoint()
        gathered[rows] = X[rows].take(columns, axis=1)
    return strided(gathered), np.arange(len(columns))
