"""Computing the risk report from outcomes and predicted risks."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import encode_classes, encode_groups
from fastml._typing import Seed
from fastml.metrics._calibration import CALIBRATION, calibration
from fastml.metrics._counts import event_index
from fastml.metrics._ranking import SCORES, Cohort
from fastml.metrics._risk_intervals import IntervalOptions, calibration_margins, score_intervals
from fastml.metrics._risk_report import RiskReport, checked_risk


def risk_report(
    y_true: Any,
    risk: Any,
    groups: Any = None,
    *,
    event: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
    n_resamples: int = 2000,
    random_state: Seed = 0,
) -> RiskReport:
    """Report how well predicted risks discriminate and are calibrated, with intervals.

    Parameters
    ----------
    y_true : array of shape (n_samples,)
        The outcomes.
    risk : array of shape (n_samples,) or (n_samples, n_classes)
        The predicted probability of the event, or the result of `predict_proba`, whose columns
        follow the sorted classes.
    groups : array of shape (n_samples,), optional
        Each row's subject. Without it, the intervals take the rows to be independent.
    event : label, optional
        The class whose risk is predicted, against all others. Of two classes the default is the
        second in sorted order, as 1, True and "yes" are.
    sample_weight : array of shape (n_samples,), optional
        Sampling weights. The estimates are those of repeated rows, but for the intervals a row is
        one observation, whatever its weight.
    confidence : float, default=0.95
        The confidence level of the intervals.
    n_resamples : int, default=2000
        The number of bootstrap resamples, if there are groups.
    random_state : int, RandomState or None, default=0
        The seed of the bootstrap. The default makes a report reproducible.

    Returns
    -------
    RiskReport
        If only one outcome occurs, every measure but the Brier score is NaN.

    Notes
    -----
    Without `groups`, the AUC has DeLong's interval. Average precision and the Brier score have
    normal intervals on the logit scale, from the infinitesimal jackknife.

    With `groups`, these three have percentile intervals from a bootstrap of whole subjects, widened
    as Student's t is for the number of subjects with the rarer outcome. If only one has it, there
    are no intervals.

    The calibration slope and intercept have sandwich errors, which with `groups` are clustered and
    corrected for each subject's leverage. The slope's interval always uses Student's t on the count
    of the rarer outcome. Both leave out risks of exactly 0 or 1, which have no logit, and the
    printed report counts those. The slope is NaN if a threshold separates the outcomes, or all
    risks are equal.

    A score that shows no variance, such as an AUC of 1, gets Wilson's interval instead.

    References
    ----------
    E. R. DeLong, D. M. DeLong and D. L. Clarke-Pearson, "Comparing the areas under two or more
    correlated receiver operating characteristic curves", Biometrics 44, 1988.

    Examples
    --------
    >>> from fastml.metrics import risk_report
    >>> died = ["no", "no", "yes", "no", "yes", "yes"]
    >>> report = risk_report(died, [0.1, 0.2, 0.3, 0.4, 0.7, 0.9])
    >>> report.event, round(report.auc, 3), report.threshold(sensitivity=1)
    ('yes', 0.889, 0.3)
    """
    options = IntervalOptions(
        _checks.real("confidence", confidence, 0, 1, ends="()"),
        _checks.integer("n_resamples", n_resamples, 1),
        int(_checks.random_state(random_state).randint(2**31)),
    )
    found, outcomes = encode_classes("y_true", y_true)
    classes, n = _with_absent_class(found.tolist(), event), len(outcomes)
    if event is None and len(classes) != 2:
        raise ValueError(f"y_true has {len(classes)} classes, not two: name the event.")
    event = classes[event_index(classes, event)]
    is_event = np.array([label == event for label in found.tolist()])[outcomes]
    risk = checked_risk(risk, n, classes, event)
    weights = _checks.sample_weight(sample_weight, n)
    weights = np.ones(n) if weights is None else weights
    kept = weights > 0
    subjects = None if groups is None else encode_groups(encode_groups(groups, n)[kept], kept.sum())
    cohort = Cohort(is_event[kept], risk[kept], weights[kept], subjects)

    scores, bounds = score_intervals(cohort, options)
    line, errors = calibration(cohort)
    margins = calibration_margins(cohort, errors, options.confidence)
    names = *SCORES, *CALIBRATION
    return RiskReport(
        event,
        **dict(zip(names, np.r_[scores, line].tolist(), strict=True)),
        intervals=dict(zip(names, np.r_[bounds, line[:, None] + margins], strict=True)),
        _cohort=cohort,
        _kept=kept,
        _classes=classes,
        _options=options,
    )


def _with_absent_class(classes: list[Any], event: Any) -> list[Any]:
    """Return the sorted classes. If only one occurs, add the other where that can be known."""
    if len(classes) > 1:
        return classes
    (only,) = classes
    if event is None or event == only:
        return [type(only)(0), type(only)(1)] if only in (0, 1) else classes
    return sorted([only, event]) if isinstance(event, str) == isinstance(only, str) else classes
