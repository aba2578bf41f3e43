"""CART in plain NumPy: every node sorts every column, and measures every threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastml._typing import Array


class Split(NamedTuple):
    loss: float  # of both sides together; infinite if there is no split
    feature: int = -1
    threshold: float = np.nan
    missing_left: bool = False

    def goes_left(self, X: Array) -> Array:
        column = X[:, self.feature].astype(np.float64)
        return np.where(np.isnan(column), self.missing_left, column <= self.threshold)


def prefix_losses(y: Array, weights: Array, criterion: str) -> Array:
    """Return the weight times the impurity of every prefix of the rows, averaged over targets."""
    if y.ndim == 2:
        return np.asarray(np.mean([prefix_losses(own, weights, criterion) for own in y.T], axis=0))
    total = weights.cumsum()
    if criterion in ("gini", "entropy"):
        classes = (weights[:, None] * (y[:, None] == np.unique(y))).cumsum(axis=0)
        shares = classes / total[:, None]
        losses = (
            classes * (1 - shares) if criterion == "gini" else -xlogy(classes, shares) / np.log(2)
        )
        return np.asarray(losses.sum(axis=1))
    if criterion == "absolute_error":  # some row's target is a median
        return np.asarray((weights[:, None] * abs(y[:, None] - y)).cumsum(axis=0).min(axis=1))
    if criterion == "poisson":
        sums = (weights * y).cumsum()
        return np.where(
            sums > 0, (weights * xlogy(y, y)).cumsum() - xlogy(sums, sums / total), np.inf
        )
    errors = y - y.mean()
    return np.asarray((weights * errors**2).cumsum() - (weights * errors).cumsum() ** 2 / total)


def best_split(
    X: Array, y: Array, weights: Array, criterion: str, min_leaf: int = 1, min_weight: float = 0
) -> Split:
    """Return the split of least loss. Missing values go to either side, or alone to the right."""
    best, sizes = Split(np.inf), np.arange(1, len(y))
    for feature, column in enumerate(X.T):
        for missing_left in (False, True)[: 1 + int(np.isnan(column).any())]:
            filled = np.nan_to_num(
                column.astype(np.float64), nan=-np.inf if missing_left else np.inf
            )
            order = filled.argsort()
            values, left_weight = filled[order], weights[order].cumsum()[:-1]
            losses = prefix_losses(y[order], weights[order], criterion)[:-1]
            losses += prefix_losses(y[order[::-1]], weights[order[::-1]], criterion)[-2::-1]
            allowed = (values[:-1] < values[1:]) & (np.minimum(sizes, sizes[::-1]) >= min_leaf)
            allowed &= np.minimum(left_weight, weights.sum() - left_weight) >= min_weight
            losses[~allowed] = np.inf
            if losses.min(initial=np.inf) < best.loss:
                low, high = values[losses.argmin() :][:2]
                best = Split(losses.min(), feature, threshold_between(low, high), missing_left)
    return best


def threshold_between(low: float, high: float) -> float:
    """Return a rounding boundary of float32 in the middle half of the gap, or else the midpoint."""
    middle = low / 2 + high / 2
    if not low <= middle < high or np.isinf(middle):
        return np.inf if np.isinf(high) else low
    with np.errstate(over="ignore"):
        nearest = np.float32(middle)
        if float(nearest) > middle and all(float(np.float32(x)) == x for x in (low, high)):
            nearest = np.nextafter(nearest, -np.inf)  # no float32 value changes sides
        for below in nearest, np.nextafter(nearest, -np.inf):
            halfway = (float(below) + float(np.nextafter(below, np.inf))) / 2
            last = halfway if np.float32(halfway) == below else np.nextafter(halfway, -np.inf)
            if low <= last < high and abs(last - middle) <= (high - low) / 4:
                return float(last)
    return middle


def tree_leaves(X: Array, y: Array, criterion: str, max_depth: int) -> Array:
    """Grow a tree, and return a number for the leaf of each row."""
    leaves, stack = np.zeros(len(y), int), [(np.arange(len(y)), 0)]
    while stack:
        rows, depth = stack.pop()
        leaves[rows] = rows[0]
        if depth < max_depth and np.ptp(y[rows]) > 0:
            split = best_split(X[rows], y[rows], np.ones(len(rows)), criterion)
            if split.loss < np.inf:
                left = split.goes_left(X[rows])
                stack += [(rows[left], depth + 1), (rows[~left], depth + 1)]
    return leaves
