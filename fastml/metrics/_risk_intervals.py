"""Confidence intervals for the scores of predicted risks, and for their paired differences.

Without subjects they rest on the rows' influence and the normal distribution. With subjects they
come from their bootstrap, and are widened as Student's t is (Hesterberg's expanded percentiles).
The degrees of freedom count the subjects of the rarer outcome, on whom the variance mostly rests.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from fastml._typing import Array
from fastml.metrics._counts import ROUNDING
from fastml.metrics._intervals import wilson
from fastml.metrics._ranking import Cohort, scores_and_influence
from fastml.solvers.evaluation import bootstrap_risk_scores


class IntervalOptions(NamedTuple):
    """The confidence level, and the size and seed of the bootstrap."""

    confidence: float
    n_resamples: int
    seed: int


def critical_value(cohort: Cohort, confidence: float) -> float:
    """Return the half width of an interval, in standard errors; NaN if the subjects are too few."""
    if cohort.subjects is None:
        return float(ndtri((1 + confidence) / 2))
    n = _n_subjects(cohort)
    return float(np.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 + confidence) / 2)) if n > 1 else np.nan


def calibration_margins(cohort: Cohort, errors: Array, confidence: float) -> Array:
    """Return how far the ends of the slope's and the intercept's intervals lie from them.

    The slope's error is estimated mostly from the rarer outcome, even if the rows are independent,
    so it takes Student's t on that count.
    """
    for_slope = stdtrit(_n_subjects(cohort) - 1, (1 + confidence) / 2)
    critical = critical_value(cohort, confidence)
    return np.outer(errors * [np.maximum(for_slope, critical), critical], [-1, 1])


def score_intervals(cohort: Cohort, options: IntervalOptions) -> tuple[Array, Array]:
    """Return the values of `SCORES`, and a row of (low, high) for each."""
    scores, influence = scores_and_influence(cohort)
    critical, (n_events, n_others) = critical_value(cohort, options.confidence), cohort.n_units()
    if np.isnan(critical):
        return scores, np.full((len(scores), 2), np.nan)
    if cohort.subjects is not None and n_events and n_others:
        resampled = _resample(cohort, [cohort.risk], options)[:, 0]
        bounds = np.nanquantile(resampled, ndtr([-critical, critical]), axis=0).T
    else:
        if cohort.subjects is not None:  # with one outcome there is only a mean, the Brier score
            influence = np.array([np.bincount(cohort.subjects, each) for each in influence])
        margins = np.outer(np.linalg.norm(influence, axis=1), [-critical, critical])
        column = scores[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = expit(logit(column) + margins / (column * (1 - column)))
        bounds = np.where(np.isin(column, [0, 1]), column, bounds)
        bounds[0] = (scores[0] + margins[0]).clip(0, 1)  # DeLong's is symmetric
    # A perfect or constant score shows no variance, which proves no certainty. It gets the interval
    # of a proportion, which has the most variance that a score between 0 and 1 can have.
    n_units = len(cohort.risk) if cohort.subjects is None else cohort.subjects.max() + 1
    widest = wilson(
        scores, np.array([min(n_events, n_others), n_events, n_units]), options.confidence
    )
    return scores, np.where(np.diff(bounds) <= ROUNDING * scores[:, None], widest, bounds)


def paired_differences(
    cohort: Cohort, other_risk: Array, options: IntervalOptions
) -> tuple[Array, Array, Array]:
    """Return the cohort's `SCORES` less those of `other_risk`, with intervals and p-values."""
    first, first_influence = scores_and_influence(cohort)
    second, second_influence = scores_and_influence(cohort._replace(risk=other_risk))
    differences, critical = first - second, critical_value(cohort, options.confidence)
    if cohort.subjects is None:
        errors = np.linalg.norm(first_influence - second_influence, axis=1)
    elif np.isnan(critical) or not all(cohort.n_units()):
        errors = np.full(len(differences), np.nan)
    else:
        resampled = _resample(cohort, [cohort.risk, other_risk], options)
        errors = np.nanstd(resampled[:, 0] - resampled[:, 1], axis=0)
    # Without any variance there is no test, unless there is no difference either.
    is_tied = np.abs(differences) <= ROUNDING * first
    errors = np.where((errors <= ROUNDING * first) & ~is_tied, np.nan, errors)
    with np.errstate(invalid="ignore"):
        statistics = np.where(is_tied & ~np.isnan(errors), 0, -np.abs(differences) / errors)
    n = _n_subjects(cohort)
    tails = (
        ndtr(statistics)
        if cohort.subjects is None
        else stdtr(n - 1, statistics * np.sqrt(1 - 1 / n))
    )
    return differences, differences[:, None] + np.outer(errors, [-critical, critical]), 2 * tails


def _n_subjects(cohort: Cohort) -> int:
    """Return the number of subjects that have the rarer of the outcomes that occur."""
    return min(filter(None, cohort.n_units()))


def _resample(cohort: Cohort, risks: list[Array], options: IntervalOptions) -> Array:
    assert cohort.subjects is not None
    weights, rng = cohort.weights / cohort.weights.max(), np.random.RandomState(options.seed)
    return bootstrap_risk_scores(
        cohort.is_event, risks, weights, cohort.subjects, options.n_resamples, rng
    )
