"""A linear support vector machine for each class against the rest. Each minimises

    C sum(weight * loss(sign * (x w + b))) + penalty(w) + penalty(b / intercept_scaling),

where the loss is max(0, 1 - margin) or its square, and the penalty is |w|^2 / 2 or |w|_1. That is
the problem of LIBLINEAR (Fan and others, 2008).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.memo import Memo
from fastml._data.weights import balancing_factors, finite_weights
from fastml._runtime.pool import run_tasks
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError, warn_unconverged
from fastml.solvers.linear.glm.path import GLMSettings, follow_path
from fastml.solvers.linear.glm.problem import ABSENT_SCORE, GLMProblem
from fastml.solvers.linear.glm.stopping import MIN_GAP
from fastml.solvers.linear.lasso.fit import checked_penalty_weights
from fastml.solvers.linear.svm import active_rows
from fastml.solvers.linear.svm.dual_descent import DualDescent, Samples, checked_samples
from fastml.solvers.svm import Kernel, fit_svm

MIN_DUAL_COLUMNS = 500  # with fewer, a Hessian is cheap
MAX_ROWS_PER_COLUMN = 2  # of a wide table
MAX_DUAL_CONDITION = 20  # C times a row's squared norm; a tall table's sweeps grow in proportion
MAX_DUAL_WORK = 500  # sweeps over all rows, beyond which another method is quicker
RESERVE = 0.1  # the share of max_iter that is kept for that method
VALUE_SECONDS = 5e-9  # a low estimate of a fit's time, for each stored value and class


class LinearSVMResult(NamedTuple):
    """The hyperplanes, one for two classes and else one for each, and the most iterations taken."""

    coef: Array
    intercept: Array
    n_iter: int


class _Hyperplane(NamedTuple):
    coef: Array
    intercept: float
    n_iter: int
    warning: str | None


class _SVMSettings(NamedTuple):
    is_squared: bool
    l1_ratio: float
    penalty_weights: Array | None
    constant: float  # of the intercept's column, or zero
    tol: float
    max_iter: int
    column_names: Sequence[object] | None


def fit_linear_svm(
    X: Matrix,
    labels: Array,
    C: float,
    *,
    loss: str,
    penalty: str,
    sample_weight: Any,
    class_weight: Any,
    penalty_weights: Any,
    intercept_scaling: float | None,
    tol: float,
    max_iter: int,
    verbose: int,
    column_names: Sequence[object] | None,
    memo: Memo,
) -> LinearSVMResult:
    """Fit classes that are numbered from zero. The arguments are those of `LinearSVC`.

    `class_weight` is None, "balanced" or an array. No `intercept_scaling` means no intercept.
    Fits that share the `memo` differ only in C.
    """
    C, verbose = _checks.real("C", C, 0, ends="()"), _checks.verbosity(verbose)
    _checks.table_shape("X", X.shape)
    if penalty_weights is not None:
        penalty_weights = checked_penalty_weights(penalty_weights, X.shape[1])
    settings = _SVMSettings(
        loss == "squared_hinge",
        float(penalty == "l1"),
        penalty_weights,
        intercept_scaling or 0.0,
        _checks.real("tol", tol, 0, ends="()"),
        _checks.integer("max_iter", max_iter, 0),
        column_names,
    )
    weights = _checks.sample_weight(sample_weight, len(labels))
    totals, factors = np.bincount(labels, weights), np.ones(int(labels.max()) + 1)
    if class_weight is not None:
        factors = balancing_factors(labels, weights) if np.ndim(class_weight) == 0 else class_weight
    if np.count_nonzero(totals * factors) < 2:
        raise ValueError("A classifier needs two classes with weight; got only one class.")
    classes, row_costs = (
        range(len(totals) == 2, len(totals)),
        C * (1 if weights is None else weights),
    )

    def class_costs(k: int) -> Array:
        # With more than two classes, a class's weight counts in its own problem alone.
        others = factors[0] if len(totals) == 2 else 1
        return finite_weights(row_costs * np.where(labels == k, factors[k], others))

    def fit_class(k: int) -> _Hyperplane:
        is_own, costs = labels == k, class_costs(k)
        if not costs[is_own].any():
            return _Hyperplane(np.zeros(X.shape[1]), ABSENT_SCORE, 0, None)
        if samples is not None:
            found = _by_dual_descent(X, samples, is_own, costs, settings)
        elif route == "newton":  # a problem holds a copy of X, so only a lone one is kept
            found = _by_newton(X, is_own, costs, settings, memo if len(classes) == 1 else Memo())
        else:
            found = _by_smo(X, is_own, costs, settings)
        advance()
        return found

    if (totals * factors).all() and choose_start(X, len(classes), settings) == "active rows":
        signs = np.where(labels == np.array(classes)[:, None], 1.0, -1.0)
        if small := _by_active_rows(
            X, signs, np.array([class_costs(k) for k in classes]), settings
        ):
            return small
    seconds = VALUE_SECONDS * X.size * len(classes)
    with backend_for(seconds), progress("Linear SVM", len(classes), verbose) as advance:
        may_take_dual = _may_take_dual(X, settings)
        samples = memo.once("samples", lambda: checked_samples(X)) if may_take_dual else None
        route = choose_route(X.shape, samples, row_costs, settings.is_squared)
        samples = samples if route == "dual" else None
        found = run_tasks(fit_class, classes, at_once=None if route == "dual" else 1)
    coefs, intercepts, n_iters, warnings = zip(*found, strict=True)
    if warning := next(filter(None, warnings), None):
        warn_unconverged(warning)
    return LinearSVMResult(np.array(coefs, np.float64), np.array(intercepts), max(n_iters))


def choose_start(X: Matrix, n_problems: int, settings: _SVMSettings) -> str:
    """Return "active rows" if that method should be tried first, or else "general"."""
    is_plain = settings.is_squared and settings.l1_ratio == 0 and settings.penalty_weights is None
    is_small = not sparse.issparse(X) and active_rows.is_small(X.shape, n_problems)
    return "active rows" if is_plain and is_small else "general"


def choose_route(
    shape: tuple[int, int], samples: Samples | None, costs: Array | float, is_squared: bool
) -> str:
    """Return "dual", "newton" or "smo". `samples` is None if the first does not apply."""
    is_wide = shape[0] <= MAX_ROWS_PER_COLUMN * shape[1]
    if samples is not None and (is_wide or (costs * samples.squares).mean() <= MAX_DUAL_CONDITION):
        return "dual"
    return "newton" if is_squared else "smo"


def _may_take_dual(X: Matrix, settings: _SVMSettings) -> bool:
    is_plain = settings.l1_ratio == 0 and settings.penalty_weights is None
    return is_plain and X.shape[1] > MIN_DUAL_COLUMNS


def _by_active_rows(
    X: Matrix, signs: Array, costs: Array, settings: _SVMSettings
) -> LinearSVMResult | None:
    X, tol = _checks.matrix("X", X, any_order=True), min(settings.tol**2, MIN_GAP)
    found = active_rows.solve_small(X, signs, costs, settings.constant, tol, settings.max_iter)
    if found is None:
        return None
    weights, n_iter = found
    return LinearSVMResult(weights[:, :-1].copy(), settings.constant * weights[:, -1], n_iter)


def _by_dual_descent(
    X: Matrix, samples: Samples, is_own: Array, costs: Array, settings: _SVMSettings
) -> _Hyperplane:
    # The squared hinge's gap is about the distance from the minimum, and the hinge's far larger.
    is_squared, tol = settings.is_squared, settings.tol
    may_hand_on = is_squared or not sparse.issparse(X)
    descent = DualDescent(samples, 2.0 * is_own - 1, costs, settings.constant, is_squared)
    weights, sweeps, converged = descent.run(
        max(min(tol**2, tol) if is_squared else tol, MIN_GAP),
        settings.max_iter - may_hand_on * int(RESERVE * settings.max_iter),
        MAX_DUAL_WORK * len(costs) if may_hand_on else np.inf,
    )
    coef, intercept, left = (
        weights[:-1],
        settings.constant * weights[-1],
        settings.max_iter - sweeps,
    )
    if converged:
        return _Hyperplane(coef, intercept, sweeps, None)
    if is_squared:
        start = coef[None], [intercept]
        found = _by_newton(X, is_own, costs, settings._replace(max_iter=left), Memo(), start)
        coef, intercept, sweeps = found.coef, found.intercept, sweeps + found.n_iter
        if found.warning is None or sweeps < settings.max_iter:
            return found._replace(n_iter=sweeps)
    elif left:
        found = _by_smo(X, is_own, costs, settings._replace(max_iter=left))
        return found._replace(n_iter=sweeps + found.n_iter)
    warning = f"The fit did not reach tol={tol:g} in {settings.max_iter} iterations."
    return _Hyperplane(coef, intercept, sweeps, warning)


def _by_newton(
    X: Matrix, is_own: Array, costs: Array, settings: _SVMSettings, memo: Memo, start: Any = None
) -> _Hyperplane:
    make_problem = partial(
        GLMProblem,
        X,
        is_own,
        "squared_hinge",
        sample_weight=costs if np.ptp(costs) else None,
        penalty_weights=settings.penalty_weights,
        fit_intercept=settings.constant > 0,
        intercept_scaling=settings.constant,
    )
    limits = GLMSettings(settings.l1_ratio, settings.tol, settings.max_iter, settings.column_names)
    problem, alphas = memo.once("problem", make_problem), 1 / costs.sum()[None]
    ((coef, intercept, solution),) = follow_path(problem, alphas, limits, start, memo=memo)
    return _Hyperplane(coef[0], intercept[0], solution.n_iter, solution.warning)


def _by_smo(X: Matrix, is_own: Array, costs: Array, settings: _SVMSettings) -> _Hyperplane:
    """Solve the mirrored problem. An iteration is as many steps as that has rows."""
    scales = np.append(np.ones(X.shape[1]), settings.constant)
    if settings.penalty_weights is not None:
        if not settings.penalty_weights.all():
            raise UnsupportedOptionError("With loss='hinge', penalty_weights must be positive.")
        scales[:-1] = settings.penalty_weights**-0.5
    _checks.check_memory("The mirrored copy of X that the hinge loss needs", 32 * X.size)
    ones, n_rows = np.ones((len(costs), 1)), 2 * len(costs)
    if sparse.issparse(X):
        rows = sparse.hstack([_checks.canonical("X", X), ones], "csr") @ sparse.diags_array(scales)
        rows = sparse.vstack([rows, -rows], "csr")
    else:
        rows = np.hstack([X, ones]) * scales
        rows = np.vstack([rows, -rows])
    model = fit_svm(
        rows,
        np.append(is_own, ~is_own),
        kernel=Kernel("linear"),
        sample_weight=np.tile(costs / 2, 2),
        tol=settings.tol,
        max_iter=settings.max_iter * n_rows,
    )
    weights = np.ravel(_checks.dense("coef", model.coef)) * scales
    return _Hyperplane(weights[:-1], weights[-1], -(-int(model.n_iter[0]) // n_rows), None)
