"""The one-against-rest confusion counts of each class, and the ratios that are made of them."""

from typing import Any, NamedTuple

import numpy as np

from fastml._base.inputs import encode_classes
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError

ROUNDING = 1e-12  # a difference below this share of its terms counts as zero


class EncodedLabels(NamedTuple):
    """Each row's true and predicted class, as indices into `classes`."""

    classes: list[Any]  # the labels that were asked for, then any others that occur
    n_labels: int
    actual: Array
    predicted: Array


class Counts(NamedTuple):
    """True and false positives and negatives. The last axis of each runs over the classes."""

    tp: Array
    tn: Array
    fp: Array
    fn: Array

    @classmethod
    def from_totals(cls, true_positives: Array, actual: Array, predicted: Array) -> "Counts":
        """Return the counts from each class's numbers of correct, true and predicted rows."""
        total = actual.sum(axis=-1, keepdims=True)
        true_negatives = total - actual - (predicted - true_positives)
        return cls(
            true_positives,
            true_negatives * (true_negatives > ROUNDING * total),
            predicted - true_positives,
            actual - true_positives,
        )

    def fractions(self) -> dict[str, tuple[Array, Array]]:
        """Return the numerator and denominator of each ratio."""
        tp, tn, fp, fn = self
        return {
            "accuracy": (tp.sum(axis=-1), (tp + fn).sum(axis=-1)),
            "sensitivity": (tp, tp + fn),
            "specificity": (tn, tn + fp),
            "precision": (tp, tp + fp),
            "npv": (tn, tn + fn),
        }


def encode_labels(y_true: Any, y_pred: Any, labels: Any, name: str = "labels") -> EncodedLabels:
    """Number the classes of `y_true` and `y_pred`. Errors refer to `labels` as `name`."""
    true_classes, actual = encode_classes("y_true", y_true)
    predicted_classes, predicted = encode_classes("y_pred", y_pred, len(actual))
    try:
        found = sorted({*true_classes.tolist(), *predicted_classes.tolist()})
    except TypeError:
        raise ValueError("y_true and y_pred must both hold strings, or both numbers.") from None
    requested = found if labels is None else _checked_labels(name, labels, found)
    index_of = {label: index for index, label in enumerate(dict.fromkeys(requested + found))}

    def encode(classes: Array) -> Array:
        return np.array([index_of[label] for label in classes.tolist()])

    actual, predicted = encode(true_classes)[actual], encode(predicted_classes)[predicted]
    return EncodedLabels(list(index_of), len(requested), actual, predicted)


def event_index(classes: list[Any], event: Any, name: str = "event") -> int:
    """Return the place of `event` among sorted classes; by default the last, as 1 or "yes" is."""
    if event is None:
        return len(classes) - 1
    if np.ndim(event) or event not in classes:
        raise InvalidParameterError(f"{name} must be one of the classes {classes}; got {event!r}.")
    return classes.index(event)


def counts_of(encoded: EncodedLabels, weights: Array | None = None) -> Counts:
    k, actual, predicted = len(encoded.classes), encoded.actual, encoded.predicted
    correct = actual == predicted
    true_positives = np.bincount(actual[correct], None if weights is None else weights[correct], k)
    totals = np.bincount(actual, weights, k), np.bincount(predicted, weights, k)
    return Counts.from_totals(true_positives, *totals)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, with NaN where the denominator is zero."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def _checked_labels(name: str, labels: Any, found: list[Any]) -> list[Any]:
    distinct, order = encode_classes(name, labels)
    if len(distinct) != len(order):
        raise ValueError("labels must not name a class twice.")
    listed: list[Any] = distinct[order].tolist()
    if isinstance(listed[0], str) != isinstance(found[0], str):
        raise ValueError(f"{name} names {listed[0]!r}, but the classes are like {found[0]!r}.")
    return listed
