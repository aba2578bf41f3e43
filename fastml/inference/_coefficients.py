"""Wald's standard errors: the covariance of the estimates is the inverse of the information.

That matrix is taken on centred columns, and for least squares from their QR factor, so that neither
an offset nor a unit costs any digits.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.inputs import naming_columns
from fastml._linalg.design_matrix import Design
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve
from fastml.inference._least_squares import coefficient_names, linearise, uncertainty
from fastml.inference._logistic import covariance_root
from fastml.inference._table import CoefficientTable
from fastml.linear_model import LogisticRegression
from fastml.linear_model._base import LinearModel


@partial(naming_columns, place=1)
def coefficient_table(
    model: Any, X: Matrix, y: Any, confidence: float = 0.95, *, sample_weight: Any = None
) -> CoefficientTable:
    """Compute standard errors, tests and confidence intervals for a fitted model's coefficients.

    They assume independent rows, a correct model, and for least squares a constant variance. For
    logistic and non-linear models they hold as the sample grows.

    Parameters
    ----------
    model : estimator
        A fitted `LinearRegression`, `LogisticRegression(C=np.inf)` or curve of `fastml.curves`.
        `Ridge`, `Lasso` and `ElasticNet` are accepted with `alpha=0`.
        With more than two classes, each class is compared with the first.
    X, y : arrays
        The data that it was fitted to.
    confidence : float, default=0.95
    sample_weight : array of shape (n_samples,), optional
        The weights that it was fitted with. They count as repeated rows.

    Returns
    -------
    CoefficientTable
        An exact fit has standard errors of zero, and NaN for its statistics and p-values.

    Raises
    ------
    ValueError
        If the fit is penalised, is not that of these data, or leaves a coefficient undetermined.

    Notes
    -----
    A linear model has a row for the intercept and each column, a polynomial for each power, and a
    `CurveRegressor` for each parameter. A broken line has rows for its first intercept, its slopes
    and any breakpoints that were found. Least squares uses Student's t, whose degrees of freedom
    are the total weight less the number of parameters. A logistic model uses the normal
    distribution.

    The model counts as the fit of these data if one Newton step would move it by at most 0.01
    standard errors, beyond what rounding explains. A logistic model's `tol` can raise that limit
    to 0.5. Breakpoints that were found are held fixed during the step.

    An exponential's `a` that lies beyond float64 has a standard error of NaN.
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    if not isinstance(model, LinearModel | Curve):
        raise TypeError(f"model must be a linear model or a curve of fastml; got {model!r}.")
    check_is_fitted(model)
    _checks.not_lazy(X=X, y=y)
    if isinstance(model, LogisticRegression):
        return _logistic(model, X, y, sample_weight, confidence)
    linearised = linearise(model, X)
    data, root, scale, dof, is_exact = uncertainty(model, linearised, y, sample_weight)
    if linearised.has_intercept:
        root = _uncentred(data, linalg.block_diag(root, 1.0)[-len(root) - 1 :])
    with np.errstate(over="ignore", invalid="ignore"):  # a converted parameter may be infinite
        root = root if linearised.conversion is None else linearised.conversion @ root
        errors = np.zeros(len(root)) if is_exact else np.hypot.reduce(np.abs(root), axis=1) * scale
    if not is_exact:  # an error beyond float64 is unknown, and must not pass for certainty
        errors[(errors < np.finfo(float).tiny) | np.isinf(errors)] = np.nan
    return _wald(linearised.names, linearised.estimate, errors, confidence, dof)


def _logistic(
    model: LogisticRegression, X: Matrix, y: Any, sample_weight: Any, confidence: float
) -> CoefficientTable:
    data, root = covariance_root(model, X, y, sample_weight)
    reference, *outcomes = model.classes_.tolist()
    roots = [
        _uncentred(data, each) if data.centre else each for each in np.split(root, len(outcomes))
    ]
    errors = np.linalg.norm(np.vstack(roots), axis=1)
    values = np.column_stack([model.intercept_, model._dense_coef()])[:, not data.centre :]
    names = coefficient_names(model)
    odds_of = [label for label in outcomes for _ in names]
    if len(values) > 1:
        values = values[1:] - values[0]
        names = [f"{label}: {name}" for label in model.classes_[1:] for name in names]
    table = _wald(names, values.ravel().astype(float), errors, confidence, np.inf)
    with np.errstate(over="ignore"):
        ratio, low, high = np.exp([table.estimate, table.low, table.high])
    odds = {"odds_ratio": ratio, "odds_low": low, "odds_high": high}
    return replace(table, **odds, odds_of=odds_of, odds_against=reference)


def _wald(
    names: list[str], estimate: Array, error: Array, confidence: float, dof: float
) -> CoefficientTable:
    distribution = stats.norm if np.isinf(dof) else stats.t(dof)
    half_width = distribution.isf((1 - confidence) / 2) * error
    with np.errstate(invalid="ignore", over="ignore"):
        statistic = estimate / np.where(error > 0, error, np.nan)
        interval = estimate - half_width, estimate + half_width
    test = statistic, 2 * distribution.sf(np.abs(statistic))
    return CoefficientTable(names, estimate, error, *test, *interval, confidence, dof)


def _uncentred(data: Design, root: Array) -> Array:
    """Turn the last row, the centred columns' intercept, into the model's, and put it first."""
    slopes = root[:-1]
    return np.vstack([root[-1] - (data.origin + data.mean_offset)[: len(slopes)] @ slopes, slopes])
