"""Non-negative matrix factorisation: over W, H >= 0, minimise

    |X - WH|^2 / 2 + l1_W sum(W) + l2_W |W|^2 / 2 + l1_H sum(H) + l2_H |H|^2 / 2.

W and H are updated alternately by coordinate descent (Cichocki and Phan, 2009). An update sweeps
over the components several times for one pass over X (Gillis and Glineur, 2012). It then
extrapolates along its own move, for as long as that lowers the objective (Ang and Gillis, 2019).
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import MAX_SPEED, backend_for, kernels
from fastml._data.blocks import MAX_WORK, MIN_WORK, ROW_MULTIPLE, row_spans
from fastml._linalg.design_rows import EMPTY
from fastml._linalg.matmul import can_be_densified, product, squared_residuals
from fastml._runtime.pool import checkpoint, map_reduce, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.decomposition.nmf_data import DOMINANCE, NonNegativeData
from fastml.solvers.decomposition.nmf_init import INITS, starting_factors

PLAIN_ITERATIONS = 5  # the first ones, which take one sweep and no momentum
MAX_SWEEPS = 10  # in one update; more would gain little before the other factor has moved
SWEEP_BUDGET = 0.25  # an update's further sweeps may cost this fraction of a pass over X
SWEEP_WORK = 2  # multiply-adds that a sweep of one row costs for each entry of the Gram matrix
MIN_ITERATIONS = 20  # few fits take fewer
# Ang and Gillis's rule: the momentum grows towards a ceiling, which a failure brings down to it.
INITIAL_MOMENTUM, GROWTH, CEILING_GROWTH, SHRINKAGE = 0.5, 1.1, 1.02, 1.5
ROW_TOL_FACTOR = 0.01  # times tol: sweeps for a fixed H are cheap, so they aim lower
ROW_SWEEPS = 10  # times max_iter: the limit on a row's sweeps for a fixed H
MIN_VIOLATION = 1e-14  # relative to a row's gradient at zero; rounding leaves about this much
CANCELLATION_RATIO = 1e-7  # a squared error below this part of |X|^2 is summed, not subtracted
ROUNDING = 64  # the error of a long sum, in epsilons of X's type
GRAM_ROWS = 4096  # rows of a factor that are summed in its own type, before float64 takes over


class Penalty(NamedTuple):
    """The penalty `l1 sum(A) + l2 |A|^2 / 2` on a factor A of `fit_nmf`.

    Attributes
    ----------
    l1 : float, default=0.0
        The strength of the L1 term, at least zero.
    l2 : float, default=0.0
        The strength of the L2 term, at least zero.
    """

    l1: float = 0.0
    l2: float = 0.0


NO_PENALTY = Penalty()


class NMFResult(NamedTuple):
    """The factors that `fit_nmf` found.

    Attributes
    ----------
    W : ndarray of shape (n_rows, n_components)
        The coefficients, in X's float type.
    H : ndarray of shape (n_components, n_columns)
        The components, in X's float type.
    error : float
        The Frobenius norm of X - WH, without the penalties.
    n_iter : int
        The number of iterations.
    """

    W: Array
    H: Array
    error: float
    n_iter: int


@np.errstate(over="ignore", invalid="ignore")
def fit_nmf(
    X: Matrix,
    n_components: int,
    *,
    init: Any = None,
    on_w: Penalty = NO_PENALTY,
    on_h: Penalty = NO_PENALTY,
    tol: float = 1e-4,
    max_iter: int = 200,
    shuffle: bool = False,
    random_state: Seed = None,
    verbose: int = 0,
) -> NMFResult:
    """Factorise a non-negative X as WH, with W and H non-negative.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_columns)
        Finite values, none of them negative.
    n_components : int
        The number of columns of W and rows of H.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random"}, tuple (W, H) or None, default=None
        The start. None is "nndsvda", or "random" if `n_components` exceeds a side of X.
    on_w, on_h : Penalty, default=Penalty()
        The penalties on W and on H.
    tol : float, default=1e-4
        The fit stops when an iteration's violation, the sum of the projected gradients that it
        meets, is at most `tol` times the first's. A few huge values can make the first so large
        that this proves nothing. Then the iteration must also change WH little, compared with the
        error or with the other values.
    max_iter : int, default=200
        The limit on iterations. Reaching it before a `tol` above zero issues a warning.
    shuffle : bool, default=False
        Visit the components in a new random order in each iteration.
    random_state : int, RandomState or None, default=None
        The seed for "random", "nndsvdar" and `shuffle`.
    verbose : int, default=0
        Show a progress bar if above zero.

    Returns
    -------
    NMFResult
        The factors. W is solved for the final H, as by `nmf_coefficients`.
    """
    k = _checks.integer("n_components", n_components, 1)
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 1)
    shuffle, verbose = _checks.boolean("shuffle", shuffle), _checks.verbosity(verbose)
    on_w, on_h = _checked_penalty(on_w), _checked_penalty(on_h)
    rng = _checks.random_state(random_state)
    data = NonNegativeData(X)
    _checks.check_memory(f"Factors of {k:,} components", 24 * k * (sum(data.shape) + k))
    start = _initial_factors(data, k, init, rng)
    W, H = _NMFFactor(start[0], on_w, data), _NMFFactor(start[1], on_h, data)

    rounding = float(np.finfo(data.dtype).eps) * data.squares**0.5  # of the largest values
    momentum, ceiling, objective, order = INITIAL_MOMENTUM, 1.0, np.inf, np.arange(k)
    min_seconds = 2 * data.size * k * min(max_iter, MIN_ITERATIONS) / MAX_SPEED
    with backend_for(min_seconds), progress("NMF", max_iter, verbose) as advance:
        for n_iter in range(1, max_iter + 1):
            order = rng.permutation(k) if shuffle else order
            if n_iter > PLAIN_ITERATIONS:
                W.sweeps, H.sweeps = W.max_sweeps, H.max_sweeps
            previous, step_momentum = objective, momentum * (PLAIN_ITERATIONS < n_iter < max_iter)
            before = (W.values.copy(), H.values.copy()) if data.is_dominated else None
            violation, objective = _iterate(data, W, H, order, step_momentum)
            if not math.isfinite(violation + objective):
                raise ValueError(f"The factors overflow {data.dtype}: rescale X or the start.")
            if n_iter == 1:
                first_violation = violation
                threshold = max(
                    tol * violation, ROUNDING * rounding * data.squares**0.25 * data.is_dominated
                )
            advance(objective=objective + data.squares / 2)
            if converged := violation <= threshold and (
                before is None or _step_is_negligible(data, W, H, before, objective, tol)
            ):
                break
            if objective > previous:
                momentum, ceiling = momentum / SHRINKAGE, momentum
                W.restart()
                H.restart()
            else:
                momentum = min(momentum * GROWTH, ceiling)
                ceiling = min(ceiling * CEILING_GROWTH, 1.0)
    components = np.ascontiguousarray(H.values.T, np.float64)
    products = data.times(components.T)
    _solve_rows(product(components, components.T), products, on_w, W.values, tol, max_iter, data)
    error = _reconstruction_error(data, W.values, components, products)
    is_hidden = rounding > max(data.typical_norm, error / ROUNDING) / DOMINANCE
    if data.is_dominated and is_hidden and not data.has_long_tail:
        warn_unconverged(
            f"The rounding of X's largest values, up to {data.largest:.3g}, hides its typical "
            f"ones, near {data.typical:.3g}, in {data.dtype}. Replace any fill values, or scale X."
        )
    elif tol > 0 and not converged:
        cause = (
            f"the violation is {violation / first_violation:.2g} of the first, and tol is {tol:g}"
            if violation > threshold
            else f"the fit to the values far below {data.largest:.3g} still changes"
        )
        warn_unconverged(
            f"Maximum number of iterations {max_iter} reached: {cause}. Raise max_iter."
        )
    return NMFResult(W.values, components.astype(data.dtype, copy=False), error, n_iter)


def nmf_coefficients(
    X: Matrix, H: Any, *, on_w: Penalty = NO_PENALTY, tol: float = 1e-4, max_iter: int = 200
) -> Array:
    """Find the best non-negative W for a fixed H. Each row is solved on its own.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_columns)
        Finite values, none of them negative.
    H : array of shape (n_components, n_columns)
        The non-negative components.
    on_w : Penalty, default=Penalty()
        The penalty on W.
    tol : float, default=1e-4
        A row aims at a violation of `tol / 100` times its gradient at zero. One that misses `tol`
        itself causes a warning.
    max_iter : int, default=200
        A row takes at most `10 * max_iter` sweeps.

    Returns
    -------
    ndarray of shape (n_rows, n_components)
        W, in X's float type.
    """
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 1)
    data = NonNegativeData(X)
    H = checked_factor("H", H, (None, data.shape[1]))
    _checks.check_memory("The coefficients", 16 * data.shape[0] * len(H))
    W = np.zeros((data.shape[0], len(H)), data.dtype)
    worst = _solve_rows(
        product(H, H.T), data.times(H.T), _checked_penalty(on_w), W, tol, max_iter, data
    )
    if worst > tol > 0:
        warn_unconverged(
            f"Maximum number of iterations {max_iter} reached: a row's violation is {worst:.2g} "
            f"of its gradient at zero, and tol is {tol:g}. Raise max_iter."
        )
    return W


def checked_factor(name: str, values: Any, shape: tuple[int | None, ...]) -> Array:
    """Return a factor as finite, non-negative float64 of this shape."""
    factor = _checks.array(name, values, shape)
    if factor.min() < 0:
        raise ValueError(f"Negative values in data passed to {name}.")
    return factor


class _NMFFactor:
    """W, or H transposed, during the iteration.

    `iterate` is the result of the last update, `values` is its extrapolation, and `gram` is the
    Gram matrix of `values`.
    """

    def __init__(self, start: Array, penalty: Penalty, data: NonNegativeData) -> None:
        self.values = np.array(start, data.dtype, order="C")
        self.iterate, self.penalty, self.gram = self.values.copy(), penalty, _gram(self.values)
        k, self.sweeps = len(self.gram), 1
        sweep_cost = self.values.size * (0.1 + 0.02 * k)  # in the nanoseconds of `pass_cost`
        self.max_sweeps = int(
            min(1 + SWEEP_BUDGET * data.table.pass_cost(k) / sweep_cost, MAX_SWEEPS)
        )

    def update(
        self, rows: slice, products: Array, gram: Array, order: Array, momentum: float
    ) -> float:
        """Update some rows from X's `products` with the other factor, and return the violation."""
        products = products - self.penalty.l1 if self.penalty.l1 else products
        values, iterate = self.values[rows], self.iterate[rows]
        step = kernels.decomposition.nmf.extrapolated_step
        sweeps, row_work = self.sweeps, SWEEP_WORK * self.sweeps * gram.size

        def task(part: slice) -> float:
            return float(
                step(gram, products[part], order, sweeps, momentum, values[part], iterate[part])
            )

        if len(products) * row_work <= MIN_WORK:
            return task(slice(None))
        return sum(run_tasks(task, row_spans(len(products), row_work)))

    def restart(self) -> None:
        """Discard the extrapolation, after it has raised the objective."""
        self.values[:] = self.iterate
        self.gram = _gram(self.values)

    def penalty_value(self) -> float:
        l1, l2 = self.penalty
        return float(
            (l1 and l1 * self.values.sum(dtype=float)) + (l2 and l2 * self.gram.trace() / 2)
        )


def _iterate(
    data: NonNegativeData, W: _NMFFactor, H: _NMFFactor, order: Array, momentum: float
) -> tuple[float, float]:
    """Update W and then H, in one pass over X.

    Returns the violation, and the objective without its constant term |X|^2 / 2.
    """
    violations, gram = {}, _with_l2(H.gram, W.penalty)

    def update_w(rows: slice, products: Array) -> None:
        violations[rows.start] = W.update(rows, products, gram, order, momentum)
        products[:] = W.values[rows]

    products = data.table.normal_product(H.values, update_w).astype(data.dtype, copy=False)
    W.gram = _gram(W.values)
    violation = H.update(slice(None), products, _with_l2(W.gram, H.penalty), order, momentum)
    H.gram = _gram(H.values)
    loss = _inner(W.gram, H.gram) / 2 - _inner(products, H.values)
    objective = loss + W.penalty_value() + H.penalty_value()
    return math.fsum([violation, *violations.values()]), objective


def _step_is_negligible(
    data: NonNegativeData,
    W: _NMFFactor,
    H: _NMFFactor,
    before: tuple[Array, Array],
    objective: float,
    tol: float,
) -> bool:
    """Return whether an iteration changed WH little, beside the error or X's typical values."""
    squares = sum(
        _inner(_gram(factor.values - old), other.gram)
        for factor, other, old in zip((W, H), (H, W), before, strict=True)
    )
    precision = ROUNDING * float(np.finfo(data.dtype).eps)
    error, noise = 2 * objective + data.squares, precision * data.squares
    if squares <= tol * max(error - noise, tol * data.typical_norm**2):
        return True
    if squares <= precision * noise and data.has_long_tail:
        return True  # the move is rounding, and no fill value has made that large
    if squares > tol * (error + noise) or not can_be_densified(data.shape, data.size):
        return False
    # The objective's rounding leaves it open, so the error is measured.
    factors = (np.ascontiguousarray(each, np.float64) for each in (W.values, H.values.T))
    return bool(squares <= tol * squared_residuals(data.rows, EMPTY, *factors).sum())


def _solve_rows(
    gram: Array,
    products: Array,
    penalty: Penalty,
    W: Array,
    tol: float,
    max_iter: int,
    data: NonNegativeData,
) -> float:
    """Solve the rows of W in place for a fixed H, where `gram` is HH' and `products` is XH'.

    Returns the largest violation, relative to its row's unpenalised gradient at zero.
    """
    gram, order = _with_l2(gram, penalty), np.arange(len(gram))
    solve_rows = kernels.decomposition.nmf.solve_rows
    threshold, row_work = max(tol * ROW_TOL_FACTOR, MIN_VIOLATION), SWEEP_WORK * gram.size
    squares = gram.diagonal()
    if data.is_dominated or (squares[squares > 0] < squares.max() / DOMINANCE**2).any():
        threshold = MIN_VIOLATION  # or one huge gradient would hide errors in other coefficients

    def task(rows: slice) -> float:
        gradient_norms, linear = products[rows].sum(1), products[rows] - penalty.l1
        factor = np.multiply(W[rows], gradient_norms[:, None] > 0, dtype=np.float64)
        tolerances, violations = threshold * gradient_norms, np.full(len(linear), np.inf)
        sweeps_left = ROW_SWEEPS * max_iter
        sweeps_per_call = MAX_WORK // (len(linear) + ROW_MULTIPLE) // row_work + 1
        while sweeps_left > 0 and (violations > tolerances).any():
            checkpoint()
            sweeps = min(sweeps_per_call, sweeps_left)
            solve_rows(gram, linear, order, sweeps, tolerances, violations, factor)
            sweeps_left -= sweeps_per_call
        W[rows] = factor
        return float((violations / np.where(gradient_norms, gradient_norms, 1)).max())

    return max(run_tasks(task, row_spans(len(W), ROW_SWEEPS * row_work)))


def _initial_factors(
    data: NonNegativeData, k: int, init: Any, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Check `init`, and return the starting W and H'."""
    n, d = data.shape
    if isinstance(init, tuple):
        W, H = checked_factor("W", init[0], (n, k)), checked_factor("H", init[1], (k, d))
        if not (W.any() and H.any()):
            raise ValueError("A starting factor is full of zeros.")
        return W, H.T
    usual = "random" if k > min(n, d) else "nndsvda"
    init = _checks.choice("init", init, (*INITS, None)) or usual
    if init != "random" and k > min(n, d):
        raise ValueError(f"init={init!r} gives no more components than X has rows or columns.")
    return starting_factors(data, k, init, rng)


def _reconstruction_error(data: NonNegativeData, W: Array, H: Array, products: Array) -> float:
    """Return |X - WH|, where `products` is XH'."""
    W = W.astype(np.float64, copy=False)
    squares = data.squares - 2 * _inner(products, W) + _inner(_gram(W), product(H, H.T))
    if squares < CANCELLATION_RATIO * data.squares and can_be_densified(data.shape, data.size):
        squares = squared_residuals(data.rows, EMPTY, W, H).sum()
    return math.sqrt(max(squares, 0))


def _gram(factor: Array) -> Array:
    """Return factor' @ factor in float64."""
    if len(factor) <= GRAM_ROWS:
        return product(factor.T, factor).astype(np.float64, copy=False)
    return map_reduce(
        lambda rows: _gram(factor[rows]), spans(len(factor), GRAM_ROWS), operator.iadd
    )


def _with_l2(gram: Array, penalty: Penalty) -> Array:
    return gram + penalty.l2 * np.eye(len(gram)) if penalty.l2 else gram


def _inner(A: Array, B: Array) -> float:
    return float(np.einsum("ij,ij", A, B, dtype=np.float64))


def _checked_penalty(penalty: Penalty) -> Penalty:
    return Penalty(_checks.real("l1", penalty.l1, 0), _checks.real("l2", penalty.l2, 0))
