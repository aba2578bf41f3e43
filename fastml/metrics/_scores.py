"""Sensitivity and specificity as single numbers: metrics, and scorers too."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError
from fastml.metrics._counts import counts_of, outcomes_of, ratio

AVERAGES = "binary", "macro", "micro", "weighted", None


def _also_a_scorer(metric: Callable[..., float | Array]) -> Callable[..., float | Array]:
    """Take (estimator, X, y) too. A search would turn the mistake into a NaN for each candidate."""

    @wraps(metric)
    def either(*arguments: Any, **options: Any) -> float | Array:
        if len(arguments) == 3 and hasattr(arguments[0], "predict"):
            estimator, X, y = arguments
            return metric(y, estimator.predict(X), **options)
        return metric(*arguments, **options)

    either.__module__ = "fastml.metrics"  # it is stored with the search that used it
    return either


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
    """The share of positive rows that were found: TP / (TP + FN), or NaN if there are none.

    It also serves as a `scoring` as it is, or with its options set by `functools.partial`.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
    labels : array, optional
        The classes to score, unless `average` is "binary"; by default all that occur, sorted.
    pos_label : optional
        The positive class, if `average` is "binary"; by default 1, or True.
    average : {"binary", "macro", "micro", "weighted"} or None, default="binary"
        "macro" is the mean over the classes whose score is defined, and "weighted" weighs these
        by their rows. "micro" pools the counts. None gives each class's score.
    sample_weight : array of shape (n_samples,), optional

    Returns
    -------
    float, or ndarray of shape (n_classes,)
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
    """The share of negative rows that were cleared: TN / (TN + FP), or NaN if there are none.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_samples,)
    labels, pos_label, average, sample_weight
        As for `sensitivity_score`.

    Returns
    -------
    float, or ndarray of shape (n_classes,)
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
    outcomes = outcomes_of(y_true, y_pred, labels, "pos_label" if binary else "labels")
    if binary and len(outcomes.classes) > 2:
        raise ValueError(
            f"average='binary' needs pos_label={labels[0]!r} and one other class; got the classes "
            f"{outcomes.classes}. Choose another pos_label or average."
        )
    counts = counts_of(outcomes, _checks.sample_weight(weights, len(outcomes.actual)))
    shown = slice(outcomes.n_labels)
    part, whole = (values[shown] for values in counts.fractions()[name])
    if average in ("binary", "micro"):
        return float(ratio(part.sum(), whole.sum()))
    scores = ratio(part, whole)
    if average is None:
        return scores
    shares = (whole > 0) * ((counts.tp + counts.fn)[shown] if average == "weighted" else 1)
    return float(ratio(np.nansum(scores * shares), shares.sum()))
