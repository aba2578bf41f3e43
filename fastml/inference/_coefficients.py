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
from fastml.inference._least_squares import coefficient_names, tangent_at, uncertainty
from fastml.inference._logistic import covariance_root
from fastml.inference._table import CoefficientTable
from fastml.linear_model import LogisticRegression
from fastml.linear_model._base import LinearModel


@partial(naming_columns, place=1)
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
        An exact fit has standard errors of zero, and NaN for its statistics and p-values.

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
        return _logistic(model, X, y, sample_weight, confidence)
    tangent = tangent_at(model, X)
    data, root, scale, freedom, is_exact = uncertainty(model, tangent, y, sample_weight)
    if tangent.has_intercept:
        root = _uncentred(data, linalg.block_diag(root, 1.0)[-len(root) - 1 :])
    with np.errstate(over="ignore", invalid="ignore"):  # a converted parameter may be infinite
        root = root if tangent.conversion is None else tangent.conversion @ root
        errors = np.zeros(len(root)) if is_exact else np.hypot.reduce(np.abs(root), axis=1) * scale
    if not is_exact:  # an error beyond float64 is unknown, and must not pass for certainty
        errors[(errors < np.finfo(float).tiny) | np.isinf(errors)] = np.nan
    return _wald(tangent.names, tangent.estimate, errors, confidence, freedom)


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
    names: list[str], estimate: Array, error: Array, confidence: float, freedom: float
) -> CoefficientTable:
    law = stats.norm if np.isinf(freedom) else stats.t(freedom)
    reach = law.isf((1 - confidence) / 2) * error
    with np.errstate(invalid="ignore", over="ignore"):
        statistic = estimate / np.where(error > 0, error, np.nan)
        interval = estimate - reach, estimate + reach
    test = statistic, 2 * law.sf(np.abs(statistic))
    return CoefficientTable(names, estimate, error, *test, *interval, confidence, freedom)


def _uncentred(data: Design, root: Array) -> Array:
    """Turn the last row, the centred columns' intercept, into the model's, and put it first."""
    slopes = root[:-1]
    return np.vstack([root[-1] - (data.origin + data.drift)[: len(slopes)] @ slopes, slopes])
