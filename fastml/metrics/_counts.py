"""Each class against the rest: the four counts, and the ratios that are made of them."""

from typing import Any, NamedTuple

import numpy as np

from fastml._base.inputs import class_numbers
from fastml._typing import Array


class Outcomes(NamedTuple):
    """Each row's true and predicted class, as places in `classes`."""

    classes: list[Any]  # the labels that were asked for, then any others that occur
    n_labels: int
    actual: Array
    predicted: Array


class Counts(NamedTuple):
    """The last axis of each runs over the classes."""

    tp: Array
    tn: Array
    fp: Array
    fn: Array

    @classmethod
    def from_totals(cls, hits: Array, actual: Array, predicted: Array) -> "Counts":
        """From how often each class was found, was the truth and was predicted."""
        negatives = actual.sum(axis=-1, keepdims=True) - actual
        return cls(hits, (negatives - (predicted - hits)).clip(0), predicted - hits, actual - hits)

    def fractions(self) -> dict[str, tuple[Array, Array]]:
        """The numerator and denominator of each ratio."""
        tp, tn, fp, fn = self
        return {
            "accuracy": (tp.sum(axis=-1), (tp + fn).sum(axis=-1)),
            "sensitivity": (tp, tp + fn),
            "specificity": (tn, tn + fp),
            "precision": (tp, tp + fp),
            "npv": (tn, tn + fn),
        }


def outcomes_of(y_true: Any, y_pred: Any, labels: Any, name: str = "labels") -> Outcomes:
    """`name` is what the caller calls `labels`."""
    true_classes, actual = class_numbers("y_true", y_true)
    predicted_classes, predicted = class_numbers("y_pred", y_pred, len(actual))
    try:
        found = sorted({*true_classes.tolist(), *predicted_classes.tolist()})
    except TypeError:
        raise ValueError("y_true and y_pred must both hold strings, or both numbers.") from None
    asked = found if labels is None else _listed(name, labels, found)
    places = {label: place for place, label in enumerate(dict.fromkeys(asked + found))}

    def placed(classes: Array) -> Array:
        return np.array([places[label] for label in classes.tolist()])

    actual, predicted = placed(true_classes)[actual], placed(predicted_classes)[predicted]
    return Outcomes(list(places), len(asked), actual, predicted)


def counts_of(outcomes: Outcomes, weights: Array | None = None) -> Counts:
    k, actual, predicted = len(outcomes.classes), outcomes.actual, outcomes.predicted
    right = actual == predicted
    hits = np.bincount(actual[right], None if weights is None else weights[right], k)
    totals = np.bincount(actual, weights, k), np.bincount(predicted, weights, k)
    return Counts.from_totals(hits, *totals)


def ratio(part: Array, whole: Array) -> Array:
    """NaN where there is nothing to take a share of."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _listed(name: str, labels: Any, found: list[Any]) -> list[Any]:
    distinct, order = class_numbers(name, labels)
    if len(distinct) != len(order):
        raise ValueError("labels must not name a class twice.")
    listed: list[Any] = distinct[order].tolist()
    if isinstance(listed[0], str) != isinstance(found[0], str):
        raise ValueError(f"{name} names {listed[0]!r}, but the classes are like {found[0]!r}.")
    return listed
