"""Send rows down all trees of a forest. Each row's sum runs over the trees in their order."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.solvers.tree import (
    FeatureTable,
    Tree,
    add_leaf_values,
    all_leaves,
    leaves_of,
    uncopied_table,
)


def forest_values(trees: Sequence[Tree], X: Matrix) -> Array:
    """Average, over the trees, the values of the leaves that each row reaches.

    Parameters
    ----------
    trees : sequence of Tree
        Fitted trees with the same classes, such as `Forest.trees`.
    X : array or sparse matrix of shape (n_samples, n_features)
        In a dense array, NaN is a missing value.

    Returns
    -------
    ndarray of shape (n_samples, n_classes) or (n_samples, 1)
        The class probabilities or the predicted target. With several targets, their axis comes
        second.
    """
    table = uncopied_table(X, "row")
    sums = _zeros(trees, table)
    add_leaf_values(trees, table, sums.reshape(len(sums), -1))
    return np.divide(sums, len(trees), out=sums)


def forest_leaves(trees: Sequence[Tree], X: Matrix) -> Array:
    """Return the leaf that each row reaches in each tree, with shape (n_samples, n_trees)."""
    return all_leaves(trees, uncopied_table(X, "row")).T


def out_of_bag_values(trees: Sequence[Tree], counts: Iterable[Array], X: Matrix) -> Array:
    """Average each training row's leaf values over the trees that did not draw the row.

    `counts` says how often each tree drew each row. A row that every tree drew gets NaN.
    """
    table = uncopied_table(X, "row")
    n = table.shape[0]
    sums, n_oob_trees = _zeros(trees, table), np.zeros(n)
    for tree, drawn in zip(trees, counts, strict=True):
        unseen = np.flatnonzero(drawn == 0)
        sums[unseen] += tree.value.take(leaves_of(tree, table, unseen), axis=0)
        n_oob_trees[unseen] += 1
    return np.asarray(sums.T / np.where(n_oob_trees, n_oob_trees, np.nan)).T


def _zeros(trees: Sequence[Tree], table: FeatureTable) -> Array:
    shapes = {tree.value.shape[1:] for tree in trees}
    if len(shapes) != 1 or len(shape := shapes.pop()) not in (1, 2):
        raise ValueError("A forest needs at least one tree, and the same classes in all of them.")
    n, width = table.shape[0], math.prod(shape)
    _checks.check_memory(f"{width} values for each of {n} rows", 8 * n * width)
    return np.zeros((n, *shape))
