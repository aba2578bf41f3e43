"""The calibration slope and intercept: logistic regressions of the outcome on the risk's logit.

The slope is that of a fit with a free intercept. The intercept is that of a fit whose slope is held
at one, which is also called calibration in the large. Their errors are sandwich estimates, since a
miscalibrated model need not be linear in the logit.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fastml._typing import Array
from fastml.exceptions import warn
from fastml.metrics._ranking import Cohort

CALIBRATION = "calibration_slope", "calibration_intercept"
MAX_ITERATIONS = 100
MIN_DECREMENT = 1e-12  # relative to the loss: the step that follows ends within rounding


def calibration(cohort: Cohort) -> tuple[Array, Array]:
    """Return the slope and the intercept, and their standard errors; NaN where there is no fit.

    Risks of exactly 0 or 1 have no logit, and are left out.
    """
    rows = (cohort.risk > 0) & (cohort.risk < 1)
    y, logits, weights = cohort.is_event[rows], logit(cohort.risk[rows]), cohort.weights[rows]
    estimates, influence = np.full(2, np.nan), np.full((2, len(y)), np.nan)
    if y.all() or not y.any():
        return estimates, estimates
    weights = weights / weights.sum()
    # Where a threshold separates the classes, or all risks are equal, no slope is best.
    if logits[y].min() < logits[~y].max() and logits[~y].min() < logits[y].max():
        estimates[0], influence[0] = _slope(y, logits, weights)
    estimates[1], influence[1] = _intercept(y, logits, weights)
    if cohort.subjects is not None:
        influence = np.array([np.bincount(cohort.subjects[rows], each) for each in influence])
    return estimates, np.linalg.norm(influence, axis=1)


def _intercept(y: Array, logits: Array, weights: Array) -> tuple[float, Array]:
    """Return the shift of the logits that makes the mean risk the observed one, with influences."""
    observed = weights[y].sum()
    shift = brentq(
        lambda shift: (weights * expit(logits + shift)).sum() - observed,
        logit(observed) - logits.max() - 1,
        logit(observed) - logits.min() + 1,
    )
    fitted = expit(logits + shift)
    return shift, weights * (y - fitted) * _reciprocal((weights * fitted * (1 - fitted)).sum())


def _slope(y: Array, logits: Array, weights: Array) -> tuple[float, Array]:
    """Return the slope, by Newton's method with step halving, and each row's influence on it."""
    signs = np.where(y, -1.0, 1.0)

    def loss_of(scores: Array) -> float:
        return float((weights * np.logaddexp(0, signs * scores)).sum())

    slope, scores = 0.0, np.full(len(y), logit(weights[y].sum()))
    loss = loss_of(scores)
    for _ in range(MAX_ITERATIONS):
        fitted = expit(scores)
        residuals, curvatures = weights * (y - fitted), weights * fitted * (1 - fitted)
        # About their mean under the curvatures, the logits make the Hessian diagonal.
        centred = logits - np.average(logits, weights=curvatures)
        influence = residuals * centred * _reciprocal((curvatures * centred**2).sum())
        slope_step = influence.sum()
        step = slope_step * centred + residuals.sum() / curvatures.sum()
        if not (residuals * step).sum() > MIN_DECREMENT * loss:
            return slope + slope_step, influence
        while (new_loss := loss_of(scores + step)) > loss:
            slope_step, step = slope_step / 2, step / 2
        slope, scores, loss = slope + slope_step, scores + step, new_loss
    warn("The fit of the calibration slope did not converge, so it is NaN.")
    return np.nan, np.full(len(y), np.nan)


def _reciprocal(information: float) -> float:
    return 1 / information if information > np.finfo(float).tiny else np.nan
