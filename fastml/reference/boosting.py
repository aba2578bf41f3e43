"""Gradient boosting of the squared error in plain NumPy."""

import numpy as np

from fastml._typing import Array
from fastml.reference.tree import tree_leaves


def boosted_predictions(
    X: Array, y: Array, n_rounds: int, max_depth: int, learning_rate: float = 0.1
) -> Array:
    """Fit a tree to the residuals in each round, and return the predictions of X's own rows."""
    predictions = np.full(len(y), y.mean())
    for _ in range(n_rounds):
        residuals = y - predictions
        leaves = tree_leaves(X, residuals, "squared_error", max_depth)
        means = np.bincount(leaves, residuals)[leaves] / np.bincount(leaves)[leaves]
        predictions += learning_rate * means
    return predictions
