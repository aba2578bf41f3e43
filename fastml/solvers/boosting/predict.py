"""Send rows down the trees of gradient boosting."""

from collections.abc import Sequence

import numpy as np

from fastml._typing import Array, Matrix
from fastml.solvers.boosting.fit import Boosting
from fastml.solvers.tree import FeatureTable, Tree, add_leaf_values, uncopied_table


def boosted_scores(model: Boosting, X: Matrix) -> Array:
    """Add the steps of all trees to the model's baseline.

    Parameters
    ----------
    model : Boosting
        The result of `fit_boosting`.
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.

    Returns
    -------
    ndarray of shape (n_samples, n_scores)
        The predicted target, the log odds of the second of two classes (half of them under the
        exponential loss), or each class's log probability up to a constant.
    """
    table = uncopied_table(X, "row")
    scores = np.tile(np.asarray(model.baseline, np.float64)[:, None], table.shape[0])
    add_rounds(model.trees, model.learning_rate, table, scores)
    return scores.T


def add_rounds(
    rounds: Sequence[Sequence[Tree]], learning_rate: float, table: FeatureTable, scores: Array
) -> None:
    """Add the rounds' steps to C-ordered `scores`, which have a line for each tree of a round."""
    for line, trees in zip(scores, zip(*rounds, strict=True), strict=True):
        add_leaf_values(trees, table, line[:, None], learning_rate)
