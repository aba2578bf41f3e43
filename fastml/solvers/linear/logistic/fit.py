"""Logistic regression, for two classes or by softmax for more. It minimises

    C sum(weight * -log p(class | x)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2,

and reports that objective over C times the total weight, as a mean loss plus a penalty. A fit ends
when the objective's estimated distance from its minimum is at most tol^2 of its value, and a
duality gap proves that the distance is at most tol of it.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._linalg.design_matrix import Design
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import warn_unconverged
from fastml.solvers.linear.lasso.descent import ROUNDING
from fastml.solvers.linear.lasso.fit import checked_l1_ratio
from fastml.solvers.linear.logistic.data import classification, float32_redundant_columns
from fastml.solvers.linear.logistic.far_rows import shrink_far_rows
from fastml.solvers.linear.logistic.newton import (
    NEGLIGIBLE_COST,
    Iterate,
    inverse_hessian,
    newton_steps,
)
from fastml.solvers.linear.logistic.objective import LogisticObjective, Point, inner
from fastml.solvers.linear.logistic.stopping import StoppingRule

ABSENT_SCORE = -1000.0  # the intercept of a class without weight, whose probability is then zero
PLATEAU = 1e-9  # two rounds that gain less than this share of the objective are on a plateau
MAX_ROUNDS = 50  # after this many rounds, the fit looks for far rows in any case
FAR_SCORE = 1e3  # a start whose scores spread more, or whose loss is larger, has far rows
MIN_PASSES = 5  # over the rows; hardly a fit takes fewer
PARAMETER_COPIES = 8  # copies of the parameters that even the first step holds
RATE_GROWTH = 1.25  # of the automatic learning rate after a step; it halves when one overshoots


class LogisticResult(NamedTuple):
    """A logistic regression's coefficients, and the course of its fit.

    Attributes
    ----------
    coef : ndarray of shape (n_classes, n_columns), or (1, n_columns) for two classes
        The coefficients, in X's float type.
    intercept : ndarray of shape (n_classes,) or (1,)
    n_iter : int
        The number of Newton rounds or gradient steps.
    loss_curve : ndarray
        The mean loss plus the penalty, at the start and after each step.
    converged : bool
        False if the fit gave a `ConvergenceWarning`.
    """

    coef: Array
    intercept: Array
    n_iter: int
    loss_curve: Array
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
    column_names: Sequence[object] | None = None,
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
        The initial parameters, shaped like those of the result.
    tol : float
        The largest duality gap, relative to the objective.
    max_iter : int
        The most rounds of "newton", or steps of "gd". A fit that needs more warns.
    verbose : int
        If positive, show a progress bar.
    column_names : sequence of str, optional
        What a warning calls the columns. By default it gives their numbers.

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
    _checks.check_memory(
        f"Logistic regression with {len(priors):,} classes and {data.shape[1]:,} columns",
        8 * PARAMETER_COPIES * (len(priors) - 1) * data.shape[1],
    )
    strength = 1 / C / data.weight
    if strength == 0:
        data.norms[float32_redundant_columns(data)] = 0
    objective = LogisticObjective(
        data, priors[priors > 0], strength * l1_ratio, strength * (1 - l1_ratio)
    )
    rule = StoppingRule(tol, column_names)
    with backend_for(MIN_PASSES * data.pass_seconds):
        objective, first = _first_point(objective, start, priors, method)
        if method == "gd":
            steps = _gradient_steps(objective, first, learning_rate)
        else:
            steps = _newton_steps(objective, first, rule)
        last, curve, warning = _run_steps(steps, rule, max_iter, verbose)
        if warning:
            warn_unconverged(warning)
        theta = last.point.theta
        if method == "newton" and not warning:
            theta = _polished(last.objective, last.point, rule.newton_step)
    n_iter = min(last.round, max_iter)
    coef, intercept = _model(last.objective.data, theta, priors)
    if constant:
        coef, intercept = coef[:, :-1], intercept + constant * coef[:, -1]
    return LogisticResult(coef, intercept, n_iter, np.array(curve), not warning)


def _run_steps(
    steps: Iterator[Iterate], rule: StoppingRule, max_iter: int, verbose: int
) -> tuple[Iterate, list[float], str | None]:
    """Take steps until the fit ends. Return the last iterate, the loss curve and any warning."""
    curve = []
    with progress("Logistic regression", None, verbose) as advance:
        for step in steps:
            curve.append(step.point.value)
            advance(loss=step.point.value)
            if rule.ends_at(step, is_last=step.round > max_iter):
                return step, curve, rule.warning
            if step.round > max_iter:
                warning = f"The fit did not reach tol={rule.tol:g} in {max_iter} iterations."
                return step, curve, rule.warning or warning
    is_done = rule.ends_at(step._replace(remaining=0.0), is_last=True)
    return (
        step,
        curve,
        rule.warning or (None if is_done else rule.stall_warning(step.objective.data)),
    )


def _newton_steps(
    objective: LogisticObjective, point: Point, rule: StoppingRule
) -> Iterator[Iterate]:
    """Yield the iterates of plain rounds, then of safeguarded ones if the fit is not done.

    The switch comes when the rounds stall, level off, exceed `MAX_ROUNDS` or underestimate the
    distance from the minimum. Far rows are moved towards the rest at the same time.
    """
    number, is_safeguarded = 1, False
    while True:
        has_stalled = rule.estimate_failed = False
        values: dict[int, float] = {}  # at the start of each round
        for step in newton_steps(objective, point, number, is_safeguarded):
            yield step
            value = values.setdefault(step.round, step.point.value)
            on_plateau = values.get(step.round - 2, np.inf) - value < PLATEAU * value
            if rule.estimate_failed or on_plateau or len(values) > MAX_ROUNDS:
                break
        else:
            has_stalled = True
        shrunk = shrink_far_rows(step.objective, step.point)
        if has_stalled and is_safeguarded and not shrunk:
            return
        objective, point = shrunk or (step.objective, step.point)
        number, is_safeguarded = step.round + 1, True


def _gradient_steps(
    objective: LogisticObjective, point: Point, fixed_rate: float | None
) -> Iterator[Iterate]:
    """Yield the iterates of proximal gradient descent, on columns scaled to unit variance."""
    varies, diagonal = objective.norms > 0, objective.inverse_diagonal()
    scale, rate = varies / np.where(varies, objective.norms**2, 1), fixed_rate or 1.0
    for number in count(1):
        pseudo_gradient = objective.pseudo_gradient(point)
        yield Iterate(objective, point, number, inner(pseudo_gradient * diagonal, pseudo_gradient))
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


def _polished(objective: LogisticObjective, point: Point, step: Array | None) -> Array:
    """Return theta after one more Newton step, if that step is known or cheap.

    Near the minimum, the step doubles the number of correct digits.
    """
    free, n_coupled = np.flatnonzero(objective.norms), objective.n_scores
    if not (objective.is_smooth and len(free)):
        return point.theta
    if step is None:
        if objective.hessian_cost(free, n_coupled) > NEGLIGIBLE_COST:
            return point.theta
        step = -inverse_hessian(objective, point.theta, n_coupled)(point.gradient)
    theta = point.theta + (step - step.mean(0) if n_coupled > 1 else step)
    return theta if objective.at(theta).value <= point.value * (1 + ROUNDING) else point.theta


def _first_point(
    objective: LogisticObjective, start: tuple[Any, Any] | None, priors: Array, method: str
) -> tuple[LogisticObjective, Point]:
    """Return the objective, on columns centred to suit the start, and the initial point."""
    if start is None:
        return objective, objective.at(objective.null_model())
    data, n_scores = objective.data, 1 if len(priors) == 2 else len(priors)
    coef = _checks.array("The initial coefficients", start[0], (n_scores, data.shape[1]))
    intercept = _checks.array("The initial intercepts", start[1], (n_scores,))
    theta = np.column_stack([coef, intercept + data.mean_scores(coef * (data.norms == 0))])
    theta *= objective.norms > 0
    if n_scores > 1:
        theta = theta[priors > 0]
        theta = np.diff(theta, axis=0) if len(theta) == 2 else theta
    theta = theta - theta.mean(0) if len(theta) > 1 and objective.is_smooth else theta
    given = objective.about(data.origin * (data.norms == 0), data.mean_offset * (data.norms == 0))
    if method == "gd" or (np.abs(theta) * objective.norms)[:, :-1].max() <= FAR_SCORE:
        return objective, objective.at(objective.converted(theta, given))
    moved, theta = given.recentred(theta)
    if (point := moved.at(theta)).value > FAR_SCORE:  # a far row is on the wrong side
        return objective, objective.at(objective.null_model())
    return moved, point


def _model(data: Design, theta: Array, priors: Array) -> tuple[Array, Array]:
    """Return the coefficients and intercepts of all classes, for the columns as they were given."""
    if len(theta) == 1 and len(priors) > 2:
        theta = np.vstack([-theta, theta]) / 2
    coef = data.cast_coefficients(theta[:, :-1])
    intercept = theta[:, -1] - data.mean_scores(
        data.coefficients_for_intercept(theta[:, :-1], coef)
    )
    if len(theta) == 1:
        return coef, intercept
    all_coef = np.tile(coef.mean(0), (len(priors), 1))
    all_intercepts = np.full(len(priors), ABSENT_SCORE)
    all_coef[priors > 0], all_intercepts[priors > 0] = coef, intercept - intercept.mean()
    return all_coef, all_intercepts
