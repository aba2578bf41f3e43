"""A random forest in plain NumPy: new rows follow each tree down while it grows."""

import numpy as np

from fastml._typing import Array
from fastml.reference.tree import best_split


def forest_predictions(
    X: Array, y: Array, new: Array, criterion: str, n_trees: int, max_features: int
) -> Array:
    """Grow a forest, and return the most probable class or the mean target of each `new` row."""
    rng, has_classes = np.random.default_rng(0), criterion in ("gini", "entropy")
    values = np.eye(y.max() + 1)[y] if has_classes else y[:, None]
    sums = np.zeros((len(new), values.shape[1]))
    for _ in range(n_trees):
        stack = [(rng.integers(len(y), size=len(y)), np.arange(len(new)))]
        while stack:
            rows, new_rows = stack.pop()
            columns = rng.permutation(X.shape[1])
            varying = np.flatnonzero(np.ptp(X[rows], axis=0)[columns])
            if len(varying) == 0 or np.ptp(y[rows]) == 0:
                sums[new_rows] += values[rows].mean(axis=0)
                continue
            drawn = columns[varying[varying <= max(max_features - 1, varying[0])]]
            split = best_split(X[np.ix_(rows, drawn)], y[rows], np.ones(len(rows)), criterion)
            column = drawn[split.feature]
            left = X[rows, column] <= split.threshold
            new_left = new[new_rows, column] <= (split.threshold + X[rows[~left], column].min()) / 2
            stack += [(rows[left], new_rows[new_left]), (rows[~left], new_rows[~new_left])]
    return np.asarray(sums.argmax(axis=1) if has_classes else sums[:, 0] / n_trees)
