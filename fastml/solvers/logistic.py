"""Logistic regression, for two classes or by softmax for more. It minimises

    C sum(weight * -log p(class | x)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2,

and reports that objective over C times the total weight, as a mean loss plus a penalty. A fit ends
when the objective's estimated distance from its minimum is at most tol^2 of its value.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.design import Design
from fastml.solvers.lasso import checked_l1_ratio
from fastml.solvers.lasso_descent import ROUNDING
from fastml.solvers.least_squares_direct import redundant_columns
from fastml.solvers.logistic_data import classification
from fastml.solvers.logistic_newton import FREE_COST, Step, inverse_hessian, newton_steps
from fastml.solvers.logistic_objective import MOST_HESSIAN_VALUES, Objective, Point, inner

ABSENT = -1000.0  # a class without weight scores so far below the mean: its probability is zero
BLIND_MARGIN = 1e-6  # columns that agree in three digits make a blind estimate this much too small
SEPARATION_TOL = 1e-4  # separation is tested here, while the Hessian can still show it
SEPARATION_STEPS = 4  # Newton's steps shrink at once near a minimum, so these tell there is none
UNBOUNDED_STEP = 0.9  # in log odds. If Newton's step is below one in all rows, a minimum exists
PARAMETER_COPIES = 8  # that even the first step holds
RATE_GROWTH = 1.25  # of the automatic learning rate after a step; it halves when one overshoots
SEPARABLE = (
    "The classes are separable, wholly or in part, so the likelihood has no maximum and some "
    "coefficients are arbitrary. Give a finite C."
)


class LogisticResult(NamedTuple):
    """A logistic regression's coefficients, and the course of its fit."""

    coef: Array  # (n_classes, n_columns), or (1, n_columns) for two classes; of X's float type
    intercept: Array
    n_iter: int
    loss_curve: Array  # the objective at the start and after each step
    converged: bool


def fit_logistic(
    X: Matrix,
    labels: Any,
    C: float = 1.0,
    *,
    l1_ratio: float = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
    method: str = "newton",
    learning_rate: float | None = None,
    start: tuple[Any, Any] | None = None,
    tol: float = 1e-4,
    max_iter: int = 100,
    verbose: int = 0,
) -> LogisticResult:
    """Fit a binary or multinomial logistic regression.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_rows, n_columns)
    labels : array of shape (n_rows,)
        Each row's class, numbered from zero.
    C : float
        The inverse strength of the penalty. Infinity means none, and warns on separable data.
    l1_ratio : float
        The share of the L1 norm in the penalty.
    sample_weight : array of shape (n_rows,), optional
    class_weight : "balanced" or array of shape (n_classes,), optional
        Multiplies the weights of each class's rows. "balanced" gives all classes the same total.
    fit_intercept : bool
    intercept_scaling : float, optional
        If given, the intercept is penalised as a column of this constant would be.
    method : {"newton", "gd"}
        "gd" is plain gradient descent on standardised columns.
    learning_rate : float, optional
        The fixed step of "gd". By default it adapts, so that the objective always falls.
    start : (coef, intercept), optional
    tol : float
    max_iter : int
        The most rounds of "newton", or steps of "gd". A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.

    Returns
    -------
    LogisticResult
    """
    C, l1_ratio = _checks.real("C", C, 0, ends="(]"), checked_l1_ratio(l1_ratio)
    tol, max_iter = _checks.real("tol", tol, 0), _checks.integer("max_iter", max_iter, 0)
    method, verbose = _checks.choice("method", method, ["newton", "gd"]), _checks.verbosity(verbose)
    if learning_rate is not None:
        learning_rate = _checks.real("learning_rate", learning_rate, 0, ends="()")
    constant = None
    if _checks.boolean("fit_intercept", fit_intercept) and intercept_scaling is not None:
        constant = _checks.real("intercept_scaling", intercept_scaling, 0, ends="()")
        start = start and (
            np.column_stack([start[0], np.divide(start[1], constant)]),
            np.zeros_like(start[1]),
        )
    data, priors = classification(
        X, labels, sample_weight, fit_intercept and not constant, class_weight, constant
    )
    _checks.affordable(
        f"Logistic regression with {len(priors):,} classes and {data.shape[1]:,} columns",
        8 * PARAMETER_COPIES * (len(priors) - 1) * data.shape[1],
    )
    strength = 1 / C / data.weight
    if strength == 0:
        hold_redundant_columns(data)
    objective = Objective(data, priors[priors > 0], strength * l1_ratio, strength * (1 - l1_ratio))
    first = objective.at(_first_theta(objective, start, priors))
    if method == "gd":
        steps = _gradient_steps(objective, first, learning_rate)
    else:
        steps = newton_steps(objective, first)
    last, curve, fault = _follow(steps, objective, tol, max_iter, verbose)
    if fault:
        warn_unconverged(fault)
    theta = last.point.theta
    if method == "newton" and not fault:
        theta = _polished(objective, last.point)
    n_iter = min(last.round, max_iter)
    coef, intercept = _model(data, theta, priors)
    if constant:
        coef, intercept = coef[:, :-1], intercept + constant * coef[:, -1]
    return LogisticResult(coef, intercept, n_iter, np.array(curve), not fault)


def hold_redundant_columns(data: Design) -> None:
    """Make constants of the float32 columns that others explain but for their rounding.

    Without a penalty, huge coefficients would fit that rounding. In float64 no step resolves it.
    """
    n_rows, n_columns = data.shape
    if data.dtype == np.float32 and n_columns < n_rows and n_columns**2 <= MOST_HESSIAN_VALUES:
        data.norms[redundant_columns(data)] = 0


def is_separable(objective: Objective, point: Point) -> bool:
    """Whether an unpenalised loss, nearly level at `point`, falls for ever along some ray.

    False if the Hessian, which tells, is too large.
    """
    if objective.hessian_cost(np.flatnonzero(objective.norms), objective.n_scores) == np.inf:
        return False
    for _ in range(SEPARATION_STEPS):
        step = inverse_hessian(objective, point.theta, objective.n_scores)(point.gradient)
        if objective.largest_change(step) < UNBOUNDED_STEP:
            return False
        point = objective.at(point.theta - step)
    return True


def _follow(
    steps: Iterator[Step], objective: Objective, tol: float, max_iter: int, verbose: int
) -> tuple[Step, list[float], str | None]:
    """Take steps until one may be the last. Returns it, the loss curve, and any fault."""
    data, curve = objective.data, []
    unsure = not objective.is_penalised  # whether there is a minimum at all
    with progress("Logistic regression", None, verbose) as advance:
        for step in steps:
            value = step.point.value
            curve.append(value)
            advance(loss=value)
            if unsure and value * data.weight < data.lightest * np.log(2) / 2:
                return step, curve, SEPARABLE  # so small a loss leaves no row on a wrong side
            if unsure and step.remaining <= max(tol, SEPARATION_TOL) ** 2 * value:
                if is_separable(objective, step.point):
                    return step, curve, SEPARABLE
                unsure = False
            if step.remaining <= tol**2 * value and _is_credible(step, objective, tol):
                return step, curve, None
            if step.round > max_iter:
                return step, curve, f"The fit did not reach tol={tol:g} in {max_iter} iterations."
    at_rounding = step.remaining <= 64 * ROUNDING * value
    return step, curve, None if at_rounding else "The fit stalled: no step lowers its objective."


def _is_credible(step: Step, objective: Objective, tol: float) -> bool:
    """Whether a small estimate of the remaining distance may be believed.

    A signal in the difference of two similar columns barely shows in the gradient. So a blind
    estimate must be smaller still, unless the penalty bounds what the gradient could hide.
    """
    value = step.point.value
    if not step.is_blind or step.remaining <= max(BLIND_MARGIN * tol**2, ROUNDING) * value:
        return True
    slope, l1, l2 = objective.slope(step.point)[:, :-1], objective.l1[0], objective.l2[0]
    # The distance is at most |slope|^2 / (2 l2), and at most 2 value max|slope| / l1.
    return bool(inner(slope, slope) < tol * l2 * value or np.abs(slope).max() < tol**0.5 * l1)


def _gradient_steps(objective: Objective, point: Point, fixed_rate: float | None) -> Iterator[Step]:
    """Proximal gradient descent, with each column scaled to unit variance."""
    varies, diagonal = objective.norms > 0, objective.inverse_diagonal()
    scale, rate = varies / np.where(varies, objective.norms**2, 1), fixed_rate or 1.0
    for number in count(1):
        slope = objective.slope(point)
        yield Step(point, number, inner(slope * diagonal, slope))
        while True:
            theta = point.theta - rate * scale * (point.gradient - objective.l2 * point.theta)
            theta -= theta.clip(-rate * scale * objective.l1, rate * scale * objective.l1)
            found = objective.at(theta / (1 + rate * scale * objective.l2))
            moved = (found.theta - point.theta) * objective.norms
            if fixed_rate or found.value <= point.value - inner(moved, moved) / (2 * rate):
                break
            if (rate := rate / 2) < ROUNDING:
                return
        if not np.isfinite(found.value):
            return
        point, rate = found, fixed_rate or RATE_GROWTH * rate


def _polished(objective: Objective, point: Point) -> Array:
    """One more Newton step doubles the correct digits: take it where it is as good as free."""
    free, together = np.flatnonzero(objective.norms), objective.n_scores
    if (
        not (objective.is_smooth and len(free))
        or objective.hessian_cost(free, together) > FREE_COST
    ):
        return point.theta
    theta = point.theta - inverse_hessian(objective, point.theta, together)(point.gradient)
    return theta if objective.at(theta).value <= point.value * (1 + ROUNDING) else point.theta


def _first_theta(objective: Objective, start: tuple[Any, Any] | None, priors: Array) -> Array:
    if start is None:
        return objective.null_model()
    data, n_scores = objective.data, 1 if len(priors) == 2 else len(priors)
    coef = _checks.array("The initial coefficients", start[0], (n_scores, data.shape[1]))
    intercept = _checks.array("The initial intercepts", start[1], (n_scores,))
    theta: Array = np.column_stack([coef, intercept + data.mean_scores(coef)])
    theta *= objective.norms > 0
    if n_scores > 1:
        theta = theta[priors > 0]
        theta = np.diff(theta, axis=0) if len(theta) == 2 else theta
    return theta - theta.mean(0) if len(theta) > 1 and objective.is_smooth else theta


def _model(data: Design, theta: Array, priors: Array) -> tuple[Array, Array]:
    """The coefficients and intercepts of all classes, for the columns as they were given."""
    if len(theta) == 1 and len(priors) > 2:
        theta = np.vstack([-theta, theta]) / 2
    coef = data.narrowed(theta[:, :-1])
    intercept = theta[:, -1] - data.mean_scores(coef)
    if len(theta) == 1:
        return coef, intercept
    all_coef = np.tile(coef.mean(0), (len(priors), 1))
    all_intercepts = np.full(len(priors), ABSENT)
    all_coef[priors > 0], all_intercepts[priors > 0] = coef, intercept - intercept.mean()
    return all_coef, all_intercepts
