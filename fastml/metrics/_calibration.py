"""The calibration slope and intercept: logistic regressions of the outcome on the risk's logit.

The slope is that of a fit with a free intercept. The intercept is that of a fit whose slope is held
at one, which is also called calibration in the large. Their errors are sandwich estimates, since a
miscalibrated model need not be linear in the logit. A subject that holds much of the information
pulls the fit towards itself, so its influence is divided by one less that share, as the jackknife's
would be (after Mancl and DeRouen, Biometrics 57, 2001).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fastml._typing import Array
from fastml.exceptions import warn
from fastml.metrics._counts import ROUNDING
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
    estimates, errors = np.full((2, 2), np.nan)
    if y.all() or not y.any():
        return estimates, errors
    weights = weights / weights.sum()
    subjects = None if cohort.subjects is None else cohort.subjects[rows]
    # Where a threshold separates the classes, or all risks are equal, no slope is best.
    if logits[y].min() < logits[~y].max() and logits[~y].min() < logits[y].max():
        estimates[0], scores, information = _slope(y, logits, weights)
        errors[0] = _sandwich_error(scores, information, subjects)
    estimates[1], scores, information = _intercept(y, logits, weights)
    errors[1] = _sandwich_error(scores, information, subjects)
    return estimates, errors


def _sandwich_error(scores: Array, information: Array, subjects: Array | None) -> float:
    """Return an estimate's standard error, from each row's score and information."""
    total = information.sum()
    if subjects is None:
        return float(np.linalg.norm(scores * _reciprocal(total)))
    scores, others = np.bincount(subjects, scores), total - np.bincount(subjects, information)
    return float(np.linalg.norm(scores / others)) if others.min() > ROUNDING * total else np.nan


def _intercept(y: Array, logits: Array, weights: Array) -> tuple[float, Array, Array]:
    """Return the shift that calibrates the mean risk, and the rows' scores and information."""
    observed = weights[y].sum()
    shift = brentq(
        lambda shift: (weights * expit(logits + shift)).sum() - observed,
        logit(observed) - logits.max() - 1,
        logit(observed) - logits.min() + 1,
    )
    fitted = expit(logits + shift)
    return shift, weights * (y - fitted), weights * fitted * (1 - fitted)


def _slope(y: Array, logits: Array, weights: Array) -> tuple[float, Array, Array]:
    """Return the slope, by damped Newton steps, and the rows' scores and information."""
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
        gradients, information = residuals * centred, curvatures * centred**2
        slope_step = gradients.sum() * _reciprocal(information.sum())
        step = slope_step * centred + residuals.sum() / curvatures.sum()
        if not (residuals * step).sum() > MIN_DECREMENT * loss:
            return slope + slope_step, gradients, information
        while (new_loss := loss_of(scores + step)) > loss:
            slope_step, step = slope_step / 2, step / 2
        slope, scores, loss = slope + slope_step, scores + step, new_loss
    warn("The fit of the calibration slope did not converge, so it is NaN.")
    return np.nan, np.zeros(len(y)), np.zeros(len(y))


def _reciprocal(information: float) -> float:
    return 1 / information if information > np.finfo(float).tiny else np.nan
