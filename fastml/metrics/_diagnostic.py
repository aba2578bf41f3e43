"""Computing the diagnostic report from true and predicted labels."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import encode_groups
from fastml._typing import Seed
from fastml.metrics._counts import counts_of, encode_labels, event_index, ratio
from fastml.metrics._intervals import bootstrap, effective_sizes, wilson
from fastml.metrics._report import DiagnosticReport


def diagnostic_report(
    y_true: Any,
    y_pred: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    event: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
    n_resamples: int = 2000,
    random_state: Seed = 0,
) -> DiagnosticReport:
    """Report sensitivity, specificity, precision and NPV for each class, with intervals.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
        The true and the predicted targets.
    labels : array, optional
        The classes to report, in this order; by default all that occur, sorted. Rows of other
        classes have no cell in the confusion matrix, but count in everything else.
    groups : array of shape (n_samples,), optional
        Each row's subject. The intervals then come from a bootstrap over subjects. Without it
        they are Wilson's, which take the rows to be independent.
    event : label, optional
        The class that is printed first. Of two classes without `labels`, the default is the second,
        as 1, True and "yes" are. The order of the arrays does not depend on it.
    sample_weight : array of shape (n_samples,), optional
        Sampling weights. The counts are sums of weights, but for the intervals a row is one
        observation, whatever its weight.
    confidence : float, default=0.95
        The confidence level of the intervals.
    n_resamples : int, default=2000
        The number of bootstrap resamples.
    random_state : int, RandomState or None, default=0
        The seed of the bootstrap. The default makes a report reproducible.

    Returns
    -------
    DiagnosticReport
        A ratio whose denominator is zero is NaN, and so is its interval.

    Notes
    -----
    With `groups` the intervals are percentiles of resamples of whole subjects. If every resample
    gives the same ratio, as when only one subject has the class, the interval is Wilson's with each
    subject as one trial. With weights and no groups, it is Wilson's for the effective sample size.

    References
    ----------
    E. B. Wilson, "Probable inference, the law of succession, and statistical inference", Journal of
    the American Statistical Association 22, 1927.

    B. Efron and R. J. Tibshirani, "An Introduction to the Bootstrap", Chapman and Hall, 1993.
    """
    confidence = _checks.real("confidence", confidence, 0, 1, ends="()")
    n_resamples = _checks.integer("n_resamples", n_resamples, 1)
    rng = _checks.random_state(random_state)
    encoded = encode_labels(y_true, y_pred, labels)
    k, n, reported = len(encoded.classes), len(encoded.actual), slice(encoded.n_labels)
    subjects = None if groups is None else encode_groups(groups, n)
    if event is not None or (labels is None and k == 2):
        event = encoded.classes[event_index(encoded.classes[reported], event)]
    if (weights := _checks.sample_weight(sample_weight, n)) is not None:
        kept = weights > 0
        encoded = encoded._replace(actual=encoded.actual[kept], predicted=encoded.predicted[kept])
        n, weights = len(encoded.actual), weights[kept]
        subjects = None if subjects is None else encode_groups(subjects[kept], n)
    _checks.check_memory(f"A confusion matrix of {k} classes", 8 * k * k)
    confusion = np.bincount(encoded.actual * k + encoded.predicted, weights, k * k).reshape(k, k)
    if not (confusion[reported].any() or confusion[:, reported].any()):
        raise ValueError("None of labels occurs in y_true or y_pred.")

    counts = counts_of(encoded, weights)
    ratios = {name: ratio(*fraction) for name, fraction in counts.fractions().items()}
    if subjects is None:
        sizes = effective_sizes(encoded, weights)
        intervals = {name: wilson(ratios[name], sizes[name], confidence) for name in ratios}
    else:
        intervals = bootstrap(encoded, weights, subjects, confidence, n_resamples, rng)
    accuracy = float(ratios.pop("accuracy"))
    return DiagnosticReport(
        labels=np.array(encoded.classes[reported]),
        confusion_matrix=confusion[reported, reported],
        accuracy=accuracy,
        **{name: values[reported] for name, values in (counts._asdict() | ratios).items()},
        intervals=intervals | {name: intervals[name][reported] for name in ratios},
        confidence=confidence,
        n_samples=n,
        n_groups=None if subjects is None else int(subjects.max()) + 1,
        event=event,
    )
