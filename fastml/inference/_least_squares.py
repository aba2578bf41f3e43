"""The covariance of a least-squares fit, from the QR factor of its centred columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.utils.validation import column_or_1d

from fastml import _checks
from fastml._base.inputs import target
from fastml._linalg.design_matrix import Design, regression
from fastml._linalg.factorisation import has_full_rank, triangular_factor
from fastml._typing import Array, Matrix
from fastml.curves import CurveRegressor
from fastml.curves._base import Curve, Linearisation
from fastml.inference._refusals import MAX_STEP, PENALISED, dependence_error, wrong_data_error
from fastml.linear_model import ElasticNet, LinearRegression, Ridge
from fastml.linear_model._base import LinearModel

ARITHMETIC_ERROR = 2.0**-50  # the rounding of y and a fitted value, relative to the latter's terms
DERIVATIVE_ERROR = 1e-8  # the relative error of a numerical derivative, which can hide a dependence
SOLVER_ERROR = 1e-9  # the residual that a solver may leave of an exact fit, relative to the spread


class Uncertainty(NamedTuple):
    """The centred columns' coefficients have the covariance `scale**2 * root @ root.T`."""

    data: Design
    root: Array
    scale: float  # also the standard error of the fit at the columns' means
    degrees_of_freedom: float
    is_exact: bool  # only rounding is left in the residual, and `scale` is zero


def linearise(model: LinearModel | Curve, X: Matrix) -> Linearisation:
    """Return the model to first order at X. Raise if it is penalised or has several targets."""
    if isinstance(model, Curve):
        return model._linearise(X)
    unpenalised = isinstance(model, Ridge | ElasticNet) and not np.any(model.alpha)
    if not (unpenalised or isinstance(model, LinearRegression)) or model.positive:
        raise ValueError(PENALISED.format(model, "LinearRegression()"))
    if model.coef_.size != model.n_features_in_:
        raise ValueError("The model has several targets: fit one model for each.")
    X, coef = model._checked_rows(X), model.coef_.ravel().astype(float)
    estimate = np.append(model.intercept_, coef) if model.fit_intercept else coef
    fitted = X @ coef + model.intercept_
    return Linearisation(coefficient_names(model), estimate, fitted, X, model.fit_intercept)


def uncertainty(
    model: LinearModel | Curve, linearised: Linearisation, y: Any, sample_weight: Any
) -> Uncertainty:
    """Return the covariance of a model's estimates. Raise if it is not the fit of these data."""
    given = target("y", y, numeric=True)
    y = _checks.array("y", column_or_1d(given), linearised.fitted.shape)
    columns = np.arange(linearised.columns.shape[1])
    table = linearised.columns if len(columns) else np.zeros((len(y), 1))  # a mean has no columns
    units = np.ones(len(columns))
    if is_numerical := isinstance(model, CurveRegressor):  # its derivatives may have any size
        units = 2.0 ** (np.frexp(np.abs(table).max(0))[1] - 1)
        table = table / units
    data = regression(table, y - linearised.fitted, sample_weight, linearised.has_intercept)
    dof = data.weight - len(linearised.estimate)
    if dof <= 0:
        raise ValueError("Standard errors need more rows, or more weight, than parameters.")
    whole = triangular_factor(data, columns)
    upper, variance, projection = whole[:-1, :-1], whole[-1, -1] ** 2, whole[:-1, -1]
    if len(columns) and not (
        data.norms.all()
        and has_full_rank(data, columns, upper)
        and not (is_numerical and np.linalg.cond(upper / data.norms) > 1 / DERIVATIVE_ERROR)
    ):
        noun = "parameter" if isinstance(model, Curve) else "column"
        raise dependence_error(upper.T @ upper, data.norms, linearised.names[-len(columns) :], noun)
    # The loss has a kink wherever a breakpoint meets a row, so the step leaves breakpoints alone.
    moved = len(columns) if linearised.is_smooth else (len(columns) + 1) // 2
    gain = data.y_mean[0] ** 2 + (projection[:moved] ** 2).sum()
    scale = np.sqrt((variance + (projection[moved:] ** 2).sum()) / dof)
    rounding, slack = _rounding(model, linearised, data, units, given, sample_weight)
    if gain**0.5 > MAX_STEP * scale + slack:
        raise wrong_data_error()
    # What the solver left of its step may pass for a residual too.
    is_exact = bool(variance**0.5 <= max(rounding, slack * (gain**0.5 > scale)))
    root = linalg.solve_triangular(upper, np.eye(len(upper)))  # of the inverse of the Gram matrix
    return Uncertainty(data, root / units[:, None], 0.0 if is_exact else scale, dof, is_exact)


def _rounding(
    model: LinearModel | Curve,
    linearised: Linearisation,
    data: Design,
    units: Array,
    y: Array,
    sample_weight: Any,
) -> tuple[float, float]:
    """Return how far rounding may put y from an exact fit, and the model from the optimum."""
    weights = _checks.sample_weight(sample_weight, len(y))
    values = y.ravel().astype(float)
    size = np.average(np.abs(values), weights=weights)
    spread = np.average(np.abs(values - np.average(values, weights=weights)), weights=weights)
    terms, precision = size, 0.0
    if linearised.conversion is None:
        slopes = np.abs(linearised.estimate[int(linearised.has_intercept) :]) * units
        terms += slopes @ np.hypot(data.norms, data.origin + data.mean_offset)
    if isinstance(model, LinearModel):
        spread, precision = spread + slopes @ data.norms, float(np.finfo(model.coef_.dtype).eps)
    stored = float(np.finfo(_checks.float_type(y.dtype)).eps) * size + precision * (terms - size)
    rounding = ARITHMETIC_ERROR * terms + stored / 2
    return rounding, ARITHMETIC_ERROR * terms + max(precision, SOLVER_ERROR) * spread


def coefficient_names(model: LinearModel) -> list[str]:
    numbered = [f"x{j}" for j in range(model.n_features_in_)]
    return ["intercept"] * bool(model.fit_intercept) + list(
        getattr(model, "feature_names_in_", numbered)
    )
