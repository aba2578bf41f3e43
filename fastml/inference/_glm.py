"""The covariance of a logistic or Poisson fit, from the Hessian of its loss."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from sklearn.utils.validation import column_or_1d

from fastml._base.inputs import target
from fastml._linalg.design_matrix import Design
from fastml._linalg.factorisation import Cholesky
from fastml._typing import Array, Matrix
from fastml.inference._refusals import MAX_STEP, PENALISED, dependence_error, wrong_data_error
from fastml.linear_model import LogisticRegression, PoissonRegressor
from fastml.solvers.linear import (
    GLMObjective,
    LogisticLoss,
    Point,
    classification,
    counts,
    float32_redundant_columns,
    inverse_hessian,
    separation,
)

MAX_CONDITION = 1e13  # of the information matrix, whose inverse then keeps three digits
MAX_TOLERATED_STEP = 0.5  # in standard errors, whatever the model's tolerance allows


class GLMFit(NamedTuple):
    """The centred columns' coefficients have the covariance `root @ root.T`.

    With several classes the first is fixed, so the others' parameters are contrasts with it.
    """

    data: Design
    root: Array
    y: Array  # the counts, or the numbers of the classes
    residuals: Array  # a column for the counts, or for each class but the first
    log_likelihoods: Array  # of the rows


def logistic_fit(
    model: LogisticRegression, X: Matrix, y: Any, weights: Array, names: list[str]
) -> GLMFit:
    """Return the covariance of a logistic model. Raise if it is not the plain fit of these data."""
    if np.isfinite(model._strength()[0]):
        raise ValueError(PENALISED.format(model, "C=np.inf or alpha=0"))
    if model.class_weight is not None:
        raise ValueError("Class weights are no counts of rows, so standard errors do not follow.")
    y = column_or_1d(target("y", y))
    if not np.isin(y, model.classes_).all():
        raise wrong_data_error()
    labels = model.classes_.searchsorted(y)
    data, priors = classification(X, labels, weights, model.fit_intercept)
    if np.count_nonzero(priors) < len(model.classes_):
        absent = model.classes_.tolist()[np.append(priors, 0).argmin()]
        raise ValueError(
            f"Class {absent!r} has no rows with weight, so its coefficients are not identified."
        )
    data, root = _covariance_root(model, GLMObjective(data, LogisticLoss(priors)), names)
    scores = X @ model._dense_coef().astype(float).T + model.intercept_
    scores = np.column_stack([np.zeros(len(y)), scores]) if scores.shape[1] == 1 else scores
    logs, observed = special.log_softmax(scores, axis=1), labels[:, None] == np.arange(len(priors))
    return GLMFit(data, root, labels, (observed - np.exp(logs))[:, 1:], logs[observed])


def poisson_fit(
    model: PoissonRegressor, X: Matrix, y: Any, weights: Array, names: list[str], exposure: Any
) -> GLMFit:
    """Return the covariance of a Poisson model. Raise if it is not the plain fit of these data."""
    if model.alpha:
        raise ValueError(PENALISED.format(model, "alpha=0"))
    y = column_or_1d(target("y", y, numeric=True)).astype(float)
    exposure = None if exposure is None else target("exposure", exposure, numeric=True)
    data, loss, _ = counts(X, y, weights, model.fit_intercept, exposure, None)
    data, root = _covariance_root(model, GLMObjective(data, loss), names)
    rates = np.exp((X @ model.coef_.astype(float) + model.intercept_) * (weights > 0))
    means = rates if exposure is None else rates * exposure
    logs = special.xlogy(y, means) - means - special.gammaln(y + 1)
    return GLMFit(data, root, y, (y - means)[:, None], logs)


def _covariance_root(model: Any, objective: GLMObjective, names: list[str]) -> tuple[Design, Array]:
    """Return the centred data, and a root of the covariance of their coefficients."""
    coef = np.atleast_2d(model._dense_coef()).astype(float)
    uncentred = objective.about(np.zeros(len(names)), np.zeros(len(names)))
    objective, theta = uncentred.recentred(np.column_stack([coef, np.ravel(model.intercept_)]))
    data, count, point = objective.data, objective.n_scores, objective.at(theta)
    free, classes = np.flatnonzero(objective.norms), np.arange(count)[count > 1 :]
    if not data.norms.all():
        raise dependence_error(np.empty(0), data.norms, names)
    is_bounded = _refuse_separation(objective, point, names)
    hessian = objective.hessian(point.theta, free, classes)
    information = Cholesky(hessian)
    is_held = not coef.any(0).all() and len(float32_redundant_columns(data))
    if is_held or information.condition > MAX_CONDITION:
        raise dependence_error(hessian, objective.norms[free], names)
    root = linalg.solve_triangular(information.upper * information.scale, np.eye(len(hessian)))
    root /= np.sqrt(data.weight)
    step = data.weight * np.linalg.norm(point.gradient[np.ix_(classes, free)].ravel() @ root)
    if not (is_bounded and step <= _max_step(model, objective, point)):
        raise wrong_data_error()
    return data, root


def _refuse_separation(objective: GLMObjective, point: Point, names: list[str]) -> bool:
    """Raise if the classes are separable. Return whether Newton's step shows that they are not."""
    if separation.separates_all_rows(objective, point):
        columns = separation.ray_columns(objective, point.theta, separation.MAIN_PART)
    else:
        step = -inverse_hessian(objective, point.theta, objective.n_scores)(point.gradient)
        if not separation.widens_margins(objective, point.theta, step):
            return True
        if (ray := separation.separating_ray(objective, point, step)) is not None:
            columns = separation.columns_to_name(objective, ray)
        elif not len(columns := separation.separating_columns(objective)):
            return False
    are_counts = not isinstance(objective.loss, LogisticLoss)
    raise ValueError(separation.separation_message(columns, names, are_counts))


def _max_step(model: Any, objective: GLMObjective, point: Point) -> float:
    """Return the Newton step, in standard errors, that the model's tol and float type may leave."""
    decrement = (model.tol**1.5 if model.solver == "gd" else 4 * model.tol**2) * point.value
    cast_error = np.finfo(model.coef_.dtype).eps * (np.abs(point.theta) * objective.norms).sum()
    tolerated = np.sqrt((decrement + cast_error**2) * objective.data.weight)
    return float(np.clip(tolerated, MAX_STEP, MAX_TOLERATED_STEP))
