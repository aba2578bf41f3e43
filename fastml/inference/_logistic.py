"""The covariance of a logistic fit, from the Hessian of its loss."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils.validation import column_or_1d

from fastml._base.inputs import target
from fastml._linalg.design_matrix import Design
from fastml._linalg.factorisation import Cholesky
from fastml._typing import Array, Matrix
from fastml.inference._least_squares import coefficient_names
from fastml.inference._refusals import MAX_STEP, PENALISED, dependence_error, wrong_data_error
from fastml.linear_model import LogisticRegression
from fastml.solvers.linear import (
    LogisticObjective,
    Point,
    classification,
    float32_redundant_columns,
    inverse_hessian,
    separation,
)

MAX_CONDITION = 1e13  # of the information matrix, whose inverse then keeps three digits
MAX_TOLERATED_STEP = 0.5  # in standard errors, whatever the model's tolerance allows


def covariance_root(
    model: LogisticRegression, X: Matrix, y: Any, sample_weight: Any
) -> tuple[Design, Array]:
    """Return the centred data, and R such that R @ R.T is the covariance of their coefficients.

    With several classes the first is fixed, so the others' parameters are contrasts with it.
    """
    objective, point = _objective_at_fit(model, X, y, sample_weight)
    data, count = objective.data, objective.n_scores
    names = coefficient_names(model)[int(data.centre) :]
    free, classes = np.flatnonzero(objective.norms), np.arange(count)[count > 1 :]
    if not data.norms.all():
        raise dependence_error(np.empty(0), data.norms, names)
    is_bounded = _refuse_separation(objective, point, names)
    hessian = objective.hessian(point.theta, free, classes)
    information = Cholesky(hessian)
    is_held = not model._dense_coef().any(0).all() and len(float32_redundant_columns(data))
    if is_held or information.condition > MAX_CONDITION:
        raise dependence_error(hessian, objective.norms[free], names)
    root = linalg.solve_triangular(information.upper * information.scale, np.eye(len(hessian)))
    root /= np.sqrt(data.weight)
    step = data.weight * np.linalg.norm(point.gradient[np.ix_(classes, free)].ravel() @ root)
    if not (is_bounded and step <= _max_step(model, objective, point)):
        raise wrong_data_error()
    return data, root


def _objective_at_fit(
    model: LogisticRegression, X: Matrix, y: Any, sample_weight: Any
) -> tuple[LogisticObjective, Point]:
    """Return the unpenalised objective on these data, and the model's point on it."""
    if np.isfinite(model._strength()[0]):
        raise ValueError(PENALISED.format(model, "C=np.inf or alpha=0"))
    if model.class_weight is not None:
        raise ValueError("Class weights are no counts of rows, so standard errors do not follow.")
    X, y = model._checked_rows(X), column_or_1d(target("y", y))
    if not np.isin(y, model.classes_).all():
        raise wrong_data_error()
    labels = model.classes_.searchsorted(y)
    data, priors = classification(X, labels, sample_weight, model.fit_intercept)
    if np.count_nonzero(priors) < len(model.classes_):
        absent = model.classes_.tolist()[np.append(priors, 0).argmin()]
        raise ValueError(
            f"Class {absent!r} has no rows with weight, so its coefficients are not identified."
        )
    zeros, coef = np.zeros(data.shape[1]), model._dense_coef().astype(float)
    uncentred = LogisticObjective(data, priors, 0, 0).about(zeros, zeros)
    objective, theta = uncentred.recentred(np.column_stack([coef, model.intercept_]))
    return objective, objective.at(theta)


def _refuse_separation(objective: LogisticObjective, point: Point, names: list[str]) -> bool:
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
    raise ValueError(separation.separation_message(columns, names))


def _max_step(model: LogisticRegression, objective: LogisticObjective, point: Point) -> float:
    """Return the Newton step, in standard errors, that the model's tol and float type may leave."""
    decrement = (model.tol**1.5 if model.solver == "gd" else 4 * model.tol**2) * point.value
    cast_error = np.finfo(model.coef_.dtype).eps * (np.abs(point.theta) * objective.norms).sum()
    tolerated = np.sqrt((decrement + cast_error**2) * objective.data.weight)
    return float(np.clip(tolerated, MAX_STEP, MAX_TOLERATED_STEP))
