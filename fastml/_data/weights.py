"""Factors for classes, and their products with the rows' own weights."""

import numpy as np

from fastml._typing import Array


def balancing_factors(labels: Array, weights: Array | None) -> Array:
    """What gives each class that is present the same total weight, and keeps the sum of all."""
    totals = np.bincount(labels, weights)
    return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf))


def balanced(labels: Array, weights: Array | None) -> Array | None:
    """Each row's weight times the `balancing_factors` of its class in every target."""
    product = weights
    for column in labels.reshape(len(labels), -1).T:
        product = weighted(product, balancing_factors(column, weights), column)
    return product


def weighted(weights: Array | None, factors: Array, labels: Array) -> Array | None:
    """The product of each row's own weight and its class's factor. None stands for ones."""
    if (factors == 1).all():
        return weights
    with np.errstate(over="ignore"):
        product = factors.take(labels) if weights is None else factors.take(labels) * weights
    return finite_weights(product)


def finite_weights(product: Array) -> Array:
    if not np.isfinite(product).all():
        raise ValueError("The product of a row's sample_weight and class_weight overflows.")
    return product
