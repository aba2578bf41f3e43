"""The AUC, average precision and Brier score of predicted risks, and each row's influence on them.

A row's influence is its weight times the derivative of the score by that weight. The sum of their
squares estimates the score's variance (the infinitesimal jackknife). For the AUC, with each class
corrected for its degrees of freedom, that is DeLong's estimate.
"""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array
from fastml.metrics._counts import ratio

SCORES = "auc", "average_precision", "brier_score"


class Cohort(NamedTuple):
    """The outcome, predicted risk, weight and subject of the rows whose weight is positive."""

    is_event: Array
    risk: Array
    weights: Array
    subjects: Array | None

    def n_units(self) -> tuple[int, int]:
        """Return the numbers of subjects, or else of rows, with an event and with a non-event."""
        units = np.arange(len(self.risk)) if self.subjects is None else self.subjects
        events, others = (np.bincount(units[rows]) for rows in (self.is_event, ~self.is_event))
        return int(np.count_nonzero(events)), int(np.count_nonzero(others))


class RiskCurve(NamedTuple):
    """The weights of the events and of the non-events whose risk is at or above each threshold.

    The thresholds fall from infinity through each distinct risk.
    """

    thresholds: Array
    tp: Array
    fp: Array


def risk_curve(cohort: Cohort) -> tuple[RiskCurve, Array]:
    """Return the curve, and the rank of each row's risk among the distinct ones, highest first."""
    negated, ranks = np.unique(-cohort.risk, return_inverse=True)
    tp, fp = (
        np.r_[0, np.bincount(ranks, cohort.weights * rows).cumsum()]
        for rows in (cohort.is_event, ~cohort.is_event)
    )
    return RiskCurve(np.r_[np.inf, -negated], tp, fp), ranks


def scores_and_influence(cohort: Cohort) -> tuple[Array, Array]:
    """Return the values of `SCORES`, and for each of them the influence of every row."""
    cohort = cohort._replace(weights=cohort.weights / cohort.weights.sum())
    curve, ranks = risk_curve(cohort)
    errors = (cohort.is_event - cohort.risk) ** 2
    brier_score = (cohort.weights * errors).sum()
    if curve.tp[-1] > 0 and curve.fp[-1] > 0:
        auc, by_auc = _auc(curve, ranks, cohort.is_event)
        precision, by_precision = _average_precision(curve, ranks, cohort.is_event)
    else:
        auc = precision = np.nan
        by_auc = by_precision = np.full(len(ranks), np.nan)
    derivatives = np.array([by_auc, by_precision, errors - brier_score])
    return np.array([auc, precision, brier_score]), cohort.weights * derivatives


def _auc(curve: RiskCurve, ranks: Array, is_event: Array) -> tuple[float, Array]:
    """Return the AUC and its derivatives, from the placement values. A tie counts as a half."""
    _, tp, fp = curve
    others_below = 1 - (fp[:-1] + fp[1:]) / (2 * fp[-1])
    events_above = (tp[:-1] + tp[1:]) / (2 * tp[-1])
    auc = 1 - float((np.diff(tp) * (1 - others_below)).sum() / tp[-1])
    counts = np.array([np.count_nonzero(is_event), np.count_nonzero(~is_event)])
    of_events, of_others = np.sqrt(ratio(counts, counts - 1)) / [tp[-1], fp[-1]]
    by_event, by_other = (others_below - auc) * of_events, (events_above - auc) * of_others
    return auc, np.where(is_event, by_event[ranks], by_other[ranks])


def _average_precision(curve: RiskCurve, ranks: Array, is_event: Array) -> tuple[float, Array]:
    """Return the mean of the precision at each event's risk, and its derivatives."""
    tp, positives = curve.tp[1:], (curve.tp + curve.fp)[1:]
    gains, precisions = np.diff(curve.tp) / tp[-1], tp / positives
    average = 1 - float((gains * (1 - precisions)).sum())
    # A row counts as a positive at its own threshold, and at all lower ones.
    raises, lowers = (
        (gains * share / positives)[::-1].cumsum()[::-1] for share in (1 - precisions, precisions)
    )
    by_event = (precisions - average) / tp[-1] + raises
    return average, np.where(is_event, by_event[ranks], -lowers[ranks])
