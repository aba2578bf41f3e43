"""Intervals for a least-squares model's values, by the delta method."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.inputs import naming_columns
from fastml._typing import Array, Matrix
from fastml.curves._base import Curve
from fastml.inference._least_squares import linearise, uncertainty
from fastml.linear_model import LogisticRegression
from fastml.linear_model._base import LinearModel


class Band(NamedTuple):
    """A model's values and their pointwise intervals. Each array has an entry for each point.

    Attributes
    ----------
    fitted, std_error : ndarray
    low, high : ndarray
        The confidence interval for the mean.
    prediction_low, prediction_high : ndarray
        The interval for one new observation.
    """

    fitted: Array
    std_error: Array
    low: Array
    high: Array
    prediction_low: Array
    prediction_high: Array


@partial(naming_columns, place=1)
def confidence_band(
    model: Any,
    X: Matrix,
    y: Any,
    at: Matrix = None,
    confidence: float = 0.95,
    *,
    sample_weight: Any = None,
) -> Band:
    """Compute confidence and prediction intervals for the values of a least-squares model.

    The assumptions, and the fits that are refused, are those of `coefficient_table`.

    Parameters
    ----------
    model : estimator
        A fitted `LinearRegression`, or a curve of `fastml.curves`.
    X, y : arrays
        The data that it was fitted to.
    at : array, optional
        The points, in the form of X. The default is X.
    confidence : float, default=0.95
    sample_weight : array of shape (n_samples,), optional
        The weights that it was fitted with. They count as repeated rows.

    Returns
    -------
    Band
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    if not isinstance(model, LinearModel | Curve) or isinstance(model, LogisticRegression):
        raise TypeError(f"model must be a linear regression or a curve of fastml; got {model!r}.")
    check_is_fitted(model)
    _checks.not_lazy(X=X, y=y)
    linearised = linearise(model, X)
    data, root, scale, dof, _ = uncertainty(model, linearised, y, sample_weight)
    wanted = linearised if at is None else linearise(model, at)
    _checks.check_memory("The band", 16 * len(wanted.fitted) * len(root))
    columns = wanted.columns.toarray() if sparse.issparse(wanted.columns) else wanted.columns
    centred = columns - data.origin[: len(root)] - data.mean_offset[: len(root)]
    error = scale * np.hypot(
        np.linalg.norm(centred @ root, axis=1), float(linearised.has_intercept)
    )
    quantile = stats.t.isf((1 - confidence) / 2, dof)
    mean_half_width, prediction_half_width = (
        quantile * error,
        quantile * np.hypot(error, scale * data.weight**0.5),
    )
    fitted = wanted.fitted
    return Band(
        fitted,
        error,
        fitted - mean_half_width,
        fitted + mean_half_width,
        fitted - prediction_half_width,
        fitted + prediction_half_width,
    )
