"""Wald's standard errors: the covariance of the estimates is the inverse of the information.

That matrix is taken on centred columns, and for least squares from their QR factor, so that neither
an offset nor a unit costs any digits.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Tangent
from fastml.inference._least_squares import (
    DEPENDENT,
    MOST_GAIN,
    NOT_THE_FIT,
    PENALISED,
    coefficient_names,
    tangent_at,
    uncertainty,
)
from fastml.inference._table import CoefficientTable
from fastml.linear_model import LogisticRegression
from fastml.linear_model._base import LinearModel
from fastml.solvers.design import Design
from fastml.solvers.least_squares_direct import Cholesky
from fastml.solvers.logistic import hold_redundant_columns, is_separable
from fastml.solvers.logistic_data import classification
from fastml.solvers.logistic_objective import Objective

WORST_CONDITION = 1e13  # of a logistic model's information, which then leaves three digits


class _Estimates(NamedTuple):
    names: list[str]
    values: Array
    errors: Array
    degrees_of_freedom: float


def coefficient_table(
    model: Any, X: Matrix, y: Any, confidence: float = 0.95, *, sample_weight: Any = None
) -> CoefficientTable:
    """Standard errors, tests and confidence intervals for a fitted model's coefficients.

    They assume independent rows, a correct model, and for least squares a constant variance. For
    logistic and non-linear models they hold as the sample grows.

    Parameters
    ----------
    model : estimator
        A fitted `LinearRegression`, `LogisticRegression(C=np.inf)` or curve of `fastml.curves`.
        With more than two classes, each class is compared with the first.
    X, y : arrays
        The data that it was fitted to.
    confidence : float, default=0.95
    sample_weight : array of shape (n_samples,), optional
        The weights that it was fitted with. They count as repeated rows.

    Returns
    -------
    CoefficientTable

    Raises
    ------
    ValueError
        If the fit is penalised, is not that of these data, or leaves a coefficient undetermined.
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    if not isinstance(model, LinearModel | Curve):
        raise TypeError(f"model must be a linear model or a curve of fastml; got {model!r}.")
    check_is_fitted(model)
    _checks.not_lazy(X=X, y=y)
    if isinstance(model, LogisticRegression):
        found = _logistic(model, X, y, sample_weight)
    else:
        found = _least_squares(tangent_at(model, X), y, sample_weight)
    names, estimate, error, freedom = found
    law = stats.norm if np.isinf(freedom) else stats.t(freedom)
    reach = law.isf((1 - confidence) / 2) * error
    interval = estimate - reach, estimate + reach
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        statistic = estimate / error
        odds = np.exp([estimate, *interval]) if isinstance(model, LogisticRegression) else ()
    test = statistic, 2 * law.sf(np.abs(statistic))
    return CoefficientTable(names, estimate, error, *test, *interval, confidence, freedom, *odds)


def _least_squares(tangent: Tangent, y: Any, sample_weight: Any) -> _Estimates:
    data, root, scale, freedom = uncertainty(tangent, y, sample_weight)
    if tangent.has_intercept:
        root = _uncentred(data, linalg.block_diag(root, 1.0)[-len(root) - 1 :])
    root = root if tangent.conversion is None else tangent.conversion @ root
    errors = np.hypot.reduce(np.abs(root), axis=1) * scale
    return _Estimates(tangent.names, tangent.estimate, errors, freedom)


def _logistic(model: LogisticRegression, X: Matrix, y: Any, sample_weight: Any) -> _Estimates:
    if np.isfinite(model._strength()[0]):
        raise ValueError(PENALISED.format(model, "C=np.inf"))
    if model.class_weight is not None:
        raise ValueError("Class weights are no counts of rows, so standard errors do not follow.")
    X, y = model._checked_rows(X), column_or_1d(y)
    if not np.isin(y, model.classes_).all():
        raise ValueError(NOT_THE_FIT)
    labels = model.classes_.searchsorted(y)
    data, priors = classification(X, labels, sample_weight, model.fit_intercept)
    if np.count_nonzero(priors) < len(model.classes_):
        raise ValueError("A class has no rows with weight, so its coefficients are not identified.")
    hold_redundant_columns(data)
    if not data.norms.all():
        raise ValueError(DEPENDENT)
    objective, coef = Objective(data, priors, 0, 0), model._dense_coef().astype(float)
    point = objective.at(np.column_stack([coef, model.intercept_ + data.mean_scores(coef)]))
    # The first of several classes is held, which makes the others' parameters their contrasts.
    free, classes = np.flatnonzero(objective.norms), np.arange(len(coef))[len(coef) > 1 :]
    information = Cholesky(objective.hessian(point.theta, free, classes))
    if is_separable(objective, point) and information.condition < np.inf:
        raise ValueError("The classes are separable, or the model is not the fit of these data.")
    if information.condition > WORST_CONDITION:
        raise ValueError(DEPENDENT)
    root = linalg.solve_triangular(
        information.upper * information.scale, np.eye(len(information.scale))
    )
    gain = ((point.gradient[np.ix_(classes, free)].ravel() @ root) ** 2).sum()
    if gain > MOST_GAIN * point.value:
        raise ValueError(NOT_THE_FIT)
    roots = [
        _uncentred(data, each) if data.centre else each for each in np.split(root, len(classes))
    ]
    errors = np.linalg.norm(np.vstack(roots), axis=1) / np.sqrt(data.weight)
    values = np.column_stack([model.intercept_, coef])[:, not data.centre :]
    names = coefficient_names(model)
    if len(coef) > 1:
        values = values[1:] - values[0]
        names = [f"{label}: {name}" for label in model.classes_[1:] for name in names]
    return _Estimates(names, values.ravel(), errors, np.inf)


def _uncentred(data: Design, root: Array) -> Array:
    """Turn the last row, the centred columns' intercept, into the model's, and put it first."""
    slopes = root[:-1]
    return np.vstack([root[-1] - (data.origin + data.drift)[: len(slopes)] @ slopes, slopes])
