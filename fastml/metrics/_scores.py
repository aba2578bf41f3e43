"""Sensitivity and specificity, as functions that serve both as metrics and as scorers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError
from fastml.metrics._counts import counts_of, encode_labels, ratio

AVERAGES = "binary", "macro", "micro", "weighted", None


def _also_a_scorer(metric: Callable[..., float | Array]) -> Callable[..., float | Array]:
    """Let a metric of (y_true, y_pred) also be called as a scorer, with (estimator, X, y).

    A search that is given a plain metric as `scoring` would score NaN for every candidate.
    """

    @wraps(metric)
    def metric_or_scorer(*arguments: Any, **options: Any) -> float | Array:
        if len(arguments) == 3 and hasattr(arguments[0], "predict"):
            estimator, X, y = arguments
            return metric(y, estimator.predict(X), **options)
        return metric(*arguments, **options)

    metric_or_scorer.__module__ = "fastml.metrics"  # it is stored with the search that used it
    return metric_or_scorer


@_also_a_scorer
def sensitivity_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = None,
    average: str | None = "binary",
    sample_weight: Any = None,
) -> float | Array:
    """Compute the sensitivity, TP / (TP + FN), which is NaN if there are no positive rows.

    It also serves as a `scoring`, as it is or with its options set by `functools.partial`, and
    `make_scorer` takes it too.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
        The true and the predicted targets.
    labels : array, optional
        The classes to score, unless `average` is "binary"; by default all that occur, sorted.
    pos_label : optional
        The positive class, if `average` is "binary"; by default 1, or True.
    average : {"binary", "macro", "micro", "weighted"} or None, default="binary"
        "macro" is the mean over the classes whose score is defined, and "weighted" weighs these
        by their rows. "micro" pools the counts. None gives each class's score.
    sample_weight : array of shape (n_samples,), optional
        The weight of each row.

    Returns
    -------
    float, or ndarray of shape (n_classes,)
        The score, or each class's score if `average` is None.
    """
    return _score("sensitivity", y_true, y_pred, labels, pos_label, average, sample_weight)


@_also_a_scorer
def specificity_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = None,
    average: str | None = "binary",
    sample_weight: Any = None,
) -> float | Array:
    """Compute the specificity, TN / (TN + FP), which is NaN if there are no negative rows.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
        The true and the predicted targets.
    labels, pos_label, average, sample_weight
        As for `sensitivity_score`.

    Returns
    -------
    float, or ndarray of shape (n_classes,)
        The score, or each class's score if `average` is None.
    """
    return _score("specificity", y_true, y_pred, labels, pos_label, average, sample_weight)


def _score(
    name: str, y_true: Any, y_pred: Any, labels: Any, pos_label: Any, average: Any, weights: Any
) -> float | Array:
    binary = _checks.choice("average", average, AVERAGES) == "binary"
    if (labels if binary else pos_label) is not None:
        unused = "labels" if binary else "pos_label"
        raise InvalidParameterError(f"{unused} has no meaning with average={average!r}.")
    if binary:
        labels = [1 if pos_label is None else pos_label]
    encoded = encode_labels(y_true, y_pred, labels, "pos_label" if binary else "labels")
    if binary and len(encoded.classes) > 2:
        raise ValueError(
            f"average='binary' needs pos_label={labels[0]!r} and one other class; got the classes "
            f"{encoded.classes}. Choose another pos_label or average."
        )
    counts = counts_of(encoded, _checks.sample_weight(weights, len(encoded.actual)))
    reported = slice(encoded.n_labels)
    numerator, denominator = (values[reported] for values in counts.fractions()[name])
    if average in ("binary", "micro"):
        return float(ratio(numerator.sum(), denominator.sum()))
    scores = ratio(numerator, denominator)
    if average is None:
        return scores
    class_weights = (denominator > 0) * (
        (counts.tp + counts.fn)[reported] if average == "weighted" else 1
    )
    return float(ratio(np.nansum(scores * class_weights), class_weights.sum()))
