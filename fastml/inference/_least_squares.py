"""How uncertain a least-squares fit is, from the QR factor of its centred columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils.validation import column_or_1d

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve, Tangent
from fastml.linear_model import ElasticNet, LinearRegression, Ridge
from fastml.linear_model._base import LinearModel
from fastml.solvers.design import Design, regression
from fastml.solvers.least_squares_direct import has_full_rank, triangular_factor

MOST_GAIN = 1e-3  # of the loss: if one Newton step removes more, the model is not these data's fit
# Residuals are rounding below so much of y's range (a coefficient's, in float32) and of its size.
RANGE_ROUNDING, SIZE_ROUNDING = 1e-6, 1e-12
DEPENDENT = "The columns are constant or dependent, so some coefficients are not identified."
NOT_THE_FIT = (
    "The model is not the fit of these data: pass the X, y and weights that fit was given."
)
PENALISED = (
    "{} is penalised or constrained. That biases its coefficients, so the usual standard errors "
    "and p-values would be wrong. Use {}, or bootstrap."
)


class Uncertainty(NamedTuple):
    """The centred columns' coefficients have the covariance `scale**2 * root @ root.T`."""

    data: Design
    root: Array
    scale: float  # also the standard error of the fit at the columns' means
    degrees_of_freedom: float


def tangent_at(model: LinearModel | Curve, X: Matrix) -> Tangent:
    if isinstance(model, Curve):
        return model._tangent(X)
    unpenalised = isinstance(model, Ridge | ElasticNet) and not np.any(model.alpha)
    if not (unpenalised or isinstance(model, LinearRegression)) or model.positive:
        raise ValueError(PENALISED.format(model, "LinearRegression()"))
    if model.coef_.size != model.n_features_in_:
        raise ValueError("The model has several targets: fit one model for each.")
    X, coef = model._checked_rows(X), model.coef_.ravel().astype(float)
    estimate = np.append(model.intercept_, coef) if model.fit_intercept else coef
    fitted = X @ coef + model.intercept_
    return Tangent(coefficient_names(model), estimate, fitted, X, model.fit_intercept)


def uncertainty(tangent: Tangent, y: Any, sample_weight: Any) -> Uncertainty:
    y = _checks.array("y", column_or_1d(y), tangent.fitted.shape)
    columns = np.arange(tangent.columns.shape[1])
    table = tangent.columns if len(columns) else np.zeros((len(y), 1))  # a mean has no columns
    data = regression(table, y - tangent.fitted, sample_weight, tangent.has_intercept)
    freedom = data.weight - len(tangent.estimate)
    if freedom <= 0:
        raise ValueError("Standard errors need more rows, or more weight, than parameters.")
    whole = triangular_factor(data, columns)
    upper, variance = whole[:-1, :-1], whole[-1, -1] ** 2
    if len(columns) and not (data.norms.all() and has_full_rank(data, columns, upper)):
        raise ValueError(DEPENDENT)
    gain = data.y_mean[0] ** 2 + (whole[:-1, -1] ** 2).sum()
    size = np.abs(y).max()
    rounding = RANGE_ROUNDING * (np.ptp(y) if data.centre else size) + SIZE_ROUNDING * size
    if tangent.is_smooth and gain > MOST_GAIN * variance + rounding**2:
        raise ValueError(NOT_THE_FIT)
    root = linalg.solve_triangular(upper, np.eye(len(upper)))  # of the inverse of the Gram matrix
    variance = variance if tangent.is_smooth else variance + gain
    return Uncertainty(data, root, np.sqrt(variance / freedom), freedom)


def coefficient_names(model: LinearModel) -> list[str]:
    numbered = [f"x{j}" for j in range(model.n_features_in_)]
    return ["intercept"] * bool(model.fit_intercept) + list(
        getattr(model, "feature_names_in_", numbered)
    )
