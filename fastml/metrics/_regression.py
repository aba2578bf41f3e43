"""The errors of a regressor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import norm

from fastml import _checks
from fastml._base.inputs import column, target


@dataclass(frozen=True, repr=False)
class RegressionReport:
    """How far predictions lie from the truth.

    Attributes
    ----------
    rmse, mae : float
        The root mean squared error and the mean absolute error, in the target's unit.
    r2 : float
        The share of the target's variance that is explained; NaN if it has none.
    n_samples : int
        The number of predictions.
    """

    __module__ = "fastml.metrics"

    rmse: float
    mae: float
    r2: float
    n_samples: int

    def __repr__(self) -> str:
        return (
            f"RMSE {self.rmse:.4g}, MAE {self.mae:.4g}, R2 {self.r2:.3f} "
            f"of {self.n_samples} predictions"
        )


def regression_report(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> RegressionReport:
    """Compute the RMSE, MAE and R2 of predictions.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
        The true and the predicted targets.
    sample_weight : array of shape (n_samples,), optional
        The weight of each row.

    Returns
    -------
    RegressionReport
        The three measures, and the number of predictions.
    """
    actual = _checks.array("y_true", _numbers("y_true", y_true), (None,))
    n = len(actual)
    errors = _checks.array("y_pred", _numbers("y_pred", y_pred, n), (n,)) - actual
    weights = _checks.sample_weight(sample_weight, n)
    if weights is not None:
        actual, errors, weights = (each[weights > 0] for each in (actual, errors, weights))
        n, weights = len(actual), weights / weights.mean()
    offsets = actual - actual[0]  # exactly zero for a constant target
    offsets -= np.average(offsets, weights=weights)
    roots = 1.0 if weights is None else np.sqrt(weights)
    error, spread = float(norm(roots * errors)), float(norm(roots * offsets))
    r2 = 1 - (error / spread) * (error / spread) if spread > 0 else math.nan
    mae = float(np.average(np.abs(errors), weights=weights))
    return RegressionReport(error / math.sqrt(n), mae, r2, n)


def _numbers(name: str, values: Any, n_rows: int | None = None) -> Any:
    return target(name, column(name, values, n_rows), numeric=True)
