"""Non-negative matrix factorisation: over W, H >= 0, minimise

    |X - WH|^2 / 2 + l1_W sum(W) + l2_W |W|^2 / 2 + l1_H sum(H) + l2_H |H|^2 / 2.

The factors take turns at coordinate descent (Cichocki and Phan, 2009). A turn sweeps several times
for each pass over X (Gillis and Glineur, 2012), and ends with a step further along its own move,
for as long as such steps lower the objective (Ang and Gillis, 2019).
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._data.blocks import MAX_WORK, MIN_WORK, WHOLE_TILES, row_spans
from fastml._linalg.design_rows import NOTHING
from fastml._linalg.matmul import can_be_densified, product, squared_residuals
from fastml._runtime.pool import checkpoint, map_reduce, run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import warn_unconverged
from fastml.solvers.decomposition.nmf_data import DOMINANCE, NonNegative
from fastml.solvers.decomposition.nmf_init import INITS, starting_factors

PLAIN_ITERATIONS = 5  # with one sweep and no momentum, while the components choose their parts
MAX_SWEEPS = 10  # in a turn; later ones gain little before the other factor has moved
SWEEP_SHARE = 0.25  # of the cost of a pass over X, for a turn's further sweeps
SWEEP_WORK = 2  # for each entry of a row's Gram matrix, in a product's multiply-adds
# Ang and Gillis's rule: the momentum grows towards a ceiling, which a failure brings down to it.
FIRST_MOMENTUM, GROWTH, CEILING_GROWTH, SHRINKAGE = 0.5, 1.1, 1.02, 1.5
ROW_TIGHTENING = 0.01  # of tol: a row's own sweeps are cheap, so it aims further
ROW_SWEEPS = 10  # for each of max_iter
MIN_VIOLATION = 1e-14  # of a row's pulls: rounding leaves about as much
CANCELLED_SHARE = 1e-7  # of |X|^2: a smaller squared error is measured, not found by subtraction
ROUNDING = 64  # times the precision of X's type: what its long sums lose
GRAM_ROWS = 4096  # of a factor, summed in its own type before float64 takes over


class Penalty(NamedTuple):
    """On a factor A: l1 sum(A) + l2 |A|^2 / 2."""

    l1: float = 0.0
    l2: float = 0.0


NO_PENALTY = Penalty()


class NMFResult(NamedTuple):
    """What `fit_nmf` found."""

    W: Array  # (n_rows, n_components), in X's float type
    H: Array  # (n_components, n_columns)
    error: float  # |X - WH|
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
    """Factorise a dense or sparse X, from `init`: a pair (W, H), None or one of INITS.

    It ends when an iteration's violation, the sum of the projected gradients that it meets, is at
    most `tol` times the first's. A few huge values can make the first so large that this proves
    nothing: then the iteration's move must also be small beside the error, or beside the other
    values. W is then solved for H, as by `nmf_coefficients`.
    """
    k = _checks.integer("n_components", n_components, 1)
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 1)
    shuffle, verbose = _checks.boolean("shuffle", shuffle), _checks.verbosity(verbose)
    on_w, on_h, rng = _checked(on_w), _checked(on_h), _checks.random_state(random_state)
    data = NonNegative(X)
    _checks.affordable(f"Factors of {k:,} components", 24 * k * (sum(data.shape) + k))
    start = _start(data, k, init, rng)
    W, H = _Factor(start[0], on_w, data), _Factor(start[1], on_h, data)

    rounding = float(np.finfo(data.dtype).eps) * data.squares**0.5  # of the largest values
    momentum, ceiling, objective, order = FIRST_MOMENTUM, 1.0, np.inf, np.arange(k)
    with progress("NMF", max_iter, verbose) as advance:
        for n_iter in range(1, max_iter + 1):
            order = rng.permutation(k) if shuffle else order
            if n_iter > PLAIN_ITERATIONS:
                W.sweeps, H.sweeps = W.most_sweeps, H.most_sweeps
            previous, pace = objective, momentum * (PLAIN_ITERATIONS < n_iter < max_iter)
            before = (W.values.copy(), H.values.copy()) if data.is_dominated else None
            violation, objective = _iterate(data, W, H, order, pace)
            if not math.isfinite(violation + objective):
                raise ValueError(f"The factors overflow {data.dtype}: rescale X or the start.")
            if n_iter == 1:
                first_violation = violation
                goal = max(
                    tol * violation, ROUNDING * rounding * data.squares**0.25 * data.is_dominated
                )
            advance(objective=objective + data.squares / 2)
            if converged := violation <= goal and (
                before is None or _hardly_moved(data, W, H, before, objective, tol)
            ):
                break
            if objective > previous:
                momentum, ceiling = momentum / SHRINKAGE, momentum
                W.retreat()
                H.retreat()
            else:
                momentum = min(momentum * GROWTH, ceiling)
                ceiling = min(ceiling * CEILING_GROWTH, 1.0)
    components = np.ascontiguousarray(H.values.T, np.float64)
    pulls = data.times(components.T)
    _settle(product(components, components.T), pulls, on_w, W.values, tol, max_iter, data)
    error = _error(data, W.values, components, pulls)
    is_hidden = data.is_dominated and rounding > max(data.bulk, error / ROUNDING) / DOMINANCE
    if is_hidden and not data.fades:
        warn_unconverged(
            f"The rounding of X's largest values, up to {data.largest:.3g}, hides its typical "
            f"ones, near {data.typical:.3g}, in {data.dtype}. Replace any fill values, or scale X."
        )
    elif tol > 0 and not converged:
        cause = (
            f"the violation is {violation / first_violation:.2g} of the first, and tol is {tol:g}"
            if violation > goal
            else f"the fit to the values far below {data.largest:.3g} still changes"
        )
        warn_unconverged(
            f"Maximum number of iterations {max_iter} reached: {cause}. Raise max_iter."
        )
    return NMFResult(W.values, components.astype(data.dtype, copy=False), error, n_iter)


def nmf_coefficients(
    X: Matrix, H: Any, *, on_w: Penalty = NO_PENALTY, tol: float = 1e-4, max_iter: int = 200
) -> Array:
    """The best W for a given H. Each row is solved on its own, to a violation of `tol` at most."""
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 1)
    data = NonNegative(X)
    H = checked_factor("H", H, (None, data.shape[1]))
    _checks.affordable("The coefficients", 16 * data.shape[0] * len(H))
    W = np.zeros((data.shape[0], len(H)), data.dtype)
    worst = _settle(product(H, H.T), data.times(H.T), _checked(on_w), W, tol, max_iter, data)
    if worst > tol > 0:
        warn_unconverged(
            f"Maximum number of iterations {max_iter} reached: a row's violation is {worst:.2g} "
            f"of its gradient at zero, and tol is {tol:g}. Raise max_iter."
        )
    return W


def checked_factor(name: str, values: Any, shape: tuple[int | None, ...]) -> Array:
    factor = _checks.array(name, values, shape)
    if factor.min() < 0:
        raise ValueError(f"Negative values in data passed to {name}.")
    return factor


class _Factor:
    """W, or H transposed. `values` lie one extrapolation beyond the result of the last turn."""

    def __init__(self, start: Array, penalty: Penalty, data: NonNegative) -> None:
        self.values = np.array(start, data.dtype, order="C")
        self.plain, self.penalty, self.gram = self.values.copy(), penalty, _gram(self.values)
        k, self.sweeps = len(self.gram), 1
        sweep_cost = self.values.size * (0.1 + 0.02 * k)  # in the nanoseconds of `pass_cost`
        self.most_sweeps = int(
            min(1 + SWEEP_SHARE * data.table.pass_cost(k) / sweep_cost, MAX_SWEEPS)
        )

    def turn(self, rows: slice, pulls: Array, gram: Array, order: Array, momentum: float) -> float:
        """Move some rows, whose products with the other factor are `pulls`. Gives the violation."""
        pulls = pulls - self.penalty.l1 if self.penalty.l1 else pulls
        values, plain, step = (
            self.values[rows],
            self.plain[rows],
            numba_kernels("decomposition.nmf").step,
        )
        sweeps, row_work = self.sweeps, SWEEP_WORK * self.sweeps * gram.size

        def task(some: slice) -> float:
            return float(
                step(gram, pulls[some], order, sweeps, momentum, values[some], plain[some])
            )

        if len(pulls) * row_work <= MIN_WORK:
            return task(slice(None))
        return sum(run_tasks(task, row_spans(len(pulls), row_work)))

    def retreat(self) -> None:
        self.values[:] = self.plain
        self.gram = _gram(self.values)

    def cost(self) -> float:
        l1, l2 = self.penalty
        return float(
            (l1 and l1 * self.values.sum(dtype=float)) + (l2 and l2 * self.gram.trace() / 2)
        )


def _iterate(
    data: NonNegative, W: _Factor, H: _Factor, order: Array, momentum: float
) -> tuple[float, float]:
    """A turn of each, in one pass over X. Gives the violation, and the objective less |X|^2 / 2."""
    violations, gram = {}, _ridged(H.gram, W.penalty)

    def move(rows: slice, pulls: Array) -> None:
        violations[rows.start] = W.turn(rows, pulls, gram, order, momentum)
        pulls[:] = W.values[rows]

    pulls = data.table.through(H.values, move).astype(data.dtype, copy=False)
    W.gram = _gram(W.values)
    violation = H.turn(slice(None), pulls, _ridged(W.gram, H.penalty), order, momentum)
    H.gram = _gram(H.values)
    misfit = _inner(W.gram, H.gram) / 2 - _inner(pulls, H.values)
    return math.fsum([violation, *violations.values()]), misfit + W.cost() + H.cost()


def _hardly_moved(
    data: NonNegative,
    W: _Factor,
    H: _Factor,
    before: tuple[Array, Array],
    objective: float,
    tol: float,
) -> bool:
    """Whether an iteration changed WH by little, beside the error or beside X's typical values."""
    squares = sum(
        _inner(_gram(factor.values - old), other.gram)
        for factor, other, old in zip((W, H), (H, W), before, strict=True)
    )
    precision = ROUNDING * float(np.finfo(data.dtype).eps)
    error, noise = 2 * objective + data.squares, precision * data.squares
    if squares <= tol * max(error - noise, tol * data.bulk**2):
        return True
    if squares <= precision * noise and data.fades:
        return True  # the move is rounding, and no fill value has made that large
    if squares > tol * (error + noise) or not can_be_densified(data.shape, data.size):
        return False
    # The objective's rounding leaves it open, so the error is measured.
    factors = (np.ascontiguousarray(each, np.float64) for each in (W.values, H.values.T))
    return bool(squares <= tol * squared_residuals(data.rows, NOTHING, *factors).sum())


def _settle(
    gram: Array,
    pulls: Array,
    penalty: Penalty,
    W: Array,
    tol: float,
    max_iter: int,
    data: NonNegative,
) -> float:
    """Solve the rows of W in place. Returns the largest violation, relative to its row's pulls."""
    gram, order, settle = (
        _ridged(gram, penalty),
        np.arange(len(gram)),
        numba_kernels("decomposition.nmf").settle,
    )
    goal, row_work = max(tol * ROW_TIGHTENING, MIN_VIOLATION), SWEEP_WORK * gram.size
    squares = gram.diagonal()
    if data.is_dominated or (squares[squares > 0] < squares.max() / DOMINANCE**2).any():
        goal = MIN_VIOLATION  # one huge pull would excuse any error in the other coefficients

    def task(rows: slice) -> float:
        sizes, own = pulls[rows].sum(1), pulls[rows] - penalty.l1
        factor = np.multiply(W[rows], sizes[:, None] > 0, dtype=np.float64)
        goals, violations = goal * sizes, np.full(len(own), np.inf)
        left, at_once = ROW_SWEEPS * max_iter, MAX_WORK // (len(own) + WHOLE_TILES) // row_work + 1
        while left > 0 and (violations > goals).any():
            checkpoint()
            settle(gram, own, order, min(at_once, left), goals, violations, factor)
            left -= at_once
        W[rows] = factor
        return float((violations / np.where(sizes, sizes, 1)).max())

    return max(run_tasks(task, row_spans(len(W), ROW_SWEEPS * row_work)))


def _start(data: NonNegative, k: int, init: Any, rng: np.random.RandomState) -> tuple[Array, Array]:
    """W and H'."""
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


def _error(data: NonNegative, W: Array, H: Array, pulls: Array) -> float:
    """|X - WH|, where `pulls` is XH'."""
    W = W.astype(np.float64, copy=False)
    squares = data.squares - 2 * _inner(pulls, W) + _inner(_gram(W), product(H, H.T))
    if squares < CANCELLED_SHARE * data.squares and can_be_densified(data.shape, data.size):
        squares = squared_residuals(data.rows, NOTHING, W, H).sum()
    return math.sqrt(max(squares, 0))


def _gram(factor: Array) -> Array:
    """In float64."""
    if len(factor) <= GRAM_ROWS:
        return product(factor.T, factor).astype(np.float64, copy=False)
    return map_reduce(
        lambda rows: _gram(factor[rows]), spans(len(factor), GRAM_ROWS), operator.iadd
    )


def _ridged(gram: Array, penalty: Penalty) -> Array:
    return gram + penalty.l2 * np.eye(len(gram)) if penalty.l2 else gram


def _inner(A: Array, B: Array) -> float:
    return float(np.einsum("ij,ij", A, B, dtype=np.float64))


def _checked(penalty: Penalty) -> Penalty:
    return Penalty(_checks.real("l1", penalty.l1, 0), _checks.real("l2", penalty.l2, 0))
