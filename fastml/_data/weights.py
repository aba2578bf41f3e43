"""Class weights, and their products with the sample weights."""

import numpy as np

from fastml._typing import Array


def balancing_factors(labels: Array, weights: Array | None) -> Array:
    """Return class weights that give each present class the same total, and keep the sum."""
    totals = np.bincount(labels, weights)
    return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf))


def balanced(labels: Array, weights: Array | None) -> Array | None:
    """Return each row's weight times the `balancing_factors` of its class in every target."""
    product = weights
    for column in labels.reshape(len(labels), -1).T:
        product = weighted(product, balancing_factors(column, weights), column)
    return product


def weighted(weights: Array | None, factors: Array, labels: Array) -> Array | None:
    """Return each row's sample weight times its class's factor. None stands for ones."""
    if (factors == 1).all():
        return weights
    with np.errstate(over="ignore"):
        product = factors.take(labels) if weights is None else factors.take(labels) * weights
    return finite_weights(product)


def finite_weights(product: Array) -> Array:
    """Return the product of sample and class weights, and refuse it if it has overflowed."""
    if not np.isfinite(product).all():
        raise ValueError("The product of a row's sample_weight and class_weight overflows.")
    return product
