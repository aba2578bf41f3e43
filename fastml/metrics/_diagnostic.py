"""From true and predicted labels to the report of a diagnostic test."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import subject_numbers
from fastml._typing import Seed
from fastml.metrics._counts import counts_of, outcomes_of, ratio
from fastml.metrics._intervals import bootstrap, wilson
from fastml.metrics._report import DiagnosticReport


def diagnostic_report(
    y_true: Any,
    y_pred: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    confidence: float = 0.95,
    n_resamples: int = 2000,
    random_state: Seed = 0,
) -> DiagnosticReport:
    """Judge each class against the rest, with confidence intervals.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
    labels : array, optional
        The classes to report, in this order; by default all that occur, sorted. Rows of other
        classes have no cell in the confusion matrix, but count in everything else.
    groups : array of shape (n_samples,), optional
        Each row's subject. The intervals then come from a bootstrap over subjects. Without it
        they are Wilson's, which take the rows to be independent.
    confidence : float, default=0.95
    n_resamples : int, default=2000
        Of the bootstrap.
    random_state : int, RandomState or None, default=0
        Of the bootstrap. The default makes a report repeat.

    Returns
    -------
    DiagnosticReport
        A ratio whose denominator is zero is NaN, and so is its interval.
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    n_resamples = _checks.integer("n_resamples", n_resamples, 1)
    rng = _checks.random_state(random_state)
    outcomes = outcomes_of(y_true, y_pred, labels)
    k, n, shown = len(outcomes.classes), len(outcomes.actual), slice(outcomes.n_labels)
    subjects = None if groups is None else subject_numbers(groups, n)
    _checks.affordable(f"A confusion matrix of {k} classes", 8 * k * k)
    cells = np.bincount(outcomes.actual * k + outcomes.predicted, minlength=k * k).reshape(k, k)
    if not (cells[shown].any() or cells[:, shown].any()):
        raise ValueError("None of labels occurs in y_true or y_pred.")

    counts = counts_of(outcomes)
    fractions = counts.fractions()
    ratios = {name: ratio(*fraction) for name, fraction in fractions.items()}
    if subjects is None:
        intervals = {name: wilson(ratios[name], fractions[name][1], confidence) for name in ratios}
    else:
        intervals = bootstrap(outcomes, subjects, confidence, n_resamples, rng)
    accuracy = float(ratios.pop("accuracy"))
    return DiagnosticReport(
        labels=np.array(outcomes.classes[shown]),
        confusion_matrix=cells[shown, shown],
        accuracy=accuracy,
        **{name: values[shown] for name, values in (counts._asdict() | ratios).items()},
        intervals=intervals | {name: intervals[name][shown] for name in ratios},
        confidence=confidence,
        n_samples=n,
        n_groups=None if subjects is None else int(subjects.max()) + 1,
    )
