"""Check and encode the targets and row weights of trees and forests."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, column_or_1d

from fastml import _checks
from fastml._base.inputs.classes import check_labels, checked_class_weight
from fastml._base.inputs.columns import encode_values, target
from fastml._data.weights import balanced, balancing_factors, weighted
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.solvers.tree import one_for_each_row

Classes = Array | list[Array]  # of one target, or of each of several


def targets(estimator: object, y: Any, *, warn: bool) -> Array:
    """Return y as one finite column, or a table of several.

    A table of one column is flattened, with a warning if `warn` is true.
    """
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    _checks.not_lazy(y=y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"):
        y = target("y", y, numeric=isinstance(estimator, RegressorMixin))
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        if y.ndim == 1 or y.shape[1] == 1:
            y = column_or_1d(y, warn=warn)
    return np.asarray(_checks.finite("y", y) if y.dtype.kind == "f" else y)


def single_target(estimator: object, y: Any, n_rows: int) -> Array:
    """Return y as one finite column of `n_rows` values, and refuse several targets."""
    column = targets(estimator, y, warn=True)
    if column.ndim == 2:
        raise UnsupportedOptionError(
            f"{type(estimator).__name__} takes one target, and y has {column.shape[1]} columns. "
            "Fit a model for each, as sklearn.multioutput does."
        )
    return one_for_each_row(column, n_rows)


def numbered_classes(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's index among them."""
    check_labels(y)
    return encode_values("y", y)


def numbered_targets(y: Array) -> tuple[Classes, Array]:
    """Return the classes and class numbers of one target, or of each of several."""
    if y.ndim == 1:
        return numbered_classes(y)
    classes, labels = zip(*(numbered_classes(target("y", own)) for own in y.T), strict=True)
    return list(classes), np.column_stack(labels)


def by_target(classes: Classes, probabilities: Array) -> Any:
    """Return one target's probabilities as they are, or a list with an array for each target."""
    if not isinstance(classes, list):
        return probabilities
    return [probabilities[:, k, : len(own)].copy() for k, own in enumerate(classes)]


def most_probable(classes: Classes, probabilities: Array) -> Array:
    """Return the most probable class for each row and target."""
    if not isinstance(classes, list):
        return np.asarray(classes[probabilities.argmax(axis=1)])
    return np.column_stack(list(map(most_probable, classes, by_target(classes, probabilities))))


def log_probabilities(probabilities: Any) -> Any:
    """Return the logarithm of an array, or of each array in a list."""
    with np.errstate(divide="ignore"):
        return (
            list(map(np.log, probabilities))
            if isinstance(probabilities, list)
            else np.log(probabilities)
        )


def class_weighted(
    class_weight: Any, classes: Classes, labels: Array, weights: Array | None
) -> Array | None:
    """Return each row's weight times the `class_weight` of its class in every target."""
    product = _times_class_factors(class_weight, classes, labels, weights)
    if product is not None and not product.any():
        raise ValueError("class_weight leaves every row a weight of zero.")
    return product


def _times_class_factors(
    class_weight: Any, classes: Classes, labels: Array, weights: Array | None
) -> Array | None:
    if not isinstance(classes, list):
        return weighted(weights, class_factors(class_weight, classes, labels, weights), labels)
    if not isinstance(class_weight, list):
        name = "class_weight, unless a list of a dict for each target,"
        balances = _checks.choice(name, class_weight, ("balanced", None))
        return balanced(labels, weights) if balances else weights
    if len(class_weight) != len(classes):
        raise ValueError(
            "For multi-output, number of elements in class_weight should match number of outputs. "
            f"Got {len(class_weight)} element(s) while having {len(classes)} outputs."
        )
    for own, given, column in zip(classes, class_weight, labels.T, strict=True):
        if not isinstance(given, Mapping):
            raise InvalidParameterError(f"A list in class_weight must hold dicts; got {given!r}.")
        weights = weighted(weights, checked_class_weight(given, own), column)
    return weights


def class_factors(class_weight: Any, classes: Array, labels: Array, weights: Array | None) -> Array:
    """Return the factor that `class_weight` gives each class."""
    factors = checked_class_weight(class_weight, classes)
    if isinstance(factors, np.ndarray):
        return factors
    return balancing_factors(labels, weights) if factors else np.ones(len(classes))


def row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Check the weights. scikit-learn's trees take negative ones, so those are a refused option."""
    if isinstance(sample_weight, np.ndarray) and sample_weight.ndim != 1:
        sample_weight = check_array(sample_weight, ensure_2d=False, dtype=float)
    weights = _checks.sample_weight(sample_weight, n_rows, signed=True)
    if weights is not None and weights.min() < 0:
        raise UnsupportedOptionError("Negative values in data passed to sample_weight.")
    return weights
