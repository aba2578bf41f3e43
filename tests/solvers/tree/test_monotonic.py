"""Constrained trees, against a search of every threshold."""

import numpy as np
import pytest

from fastml.reference.tree import prefix_losses
from fastml.solvers.tree.cart import fit_tree
from fastml.solvers.tree.predict import apply_tree

pytestmark = pytest.mark.usefixtures("backend")

CRITERIA = ["gini", "entropy", "squared_error", "poisson", "absolute_error"]
TRENDS = [1, -1, 0, 1]
ROUNDING = 1e-9


def wavy(n, criterion, rng):
    X = rng.standard_normal((n, 4))
    X[:, 1] *= rng.random(n) < 0.6
    y = np.exp(np.sin(2 * X).sum(axis=1) / 2 + (X[:, 0] - X[:, 1]) / 2 + rng.random(n))
    X[rng.random(n) < 0.2, 3] = np.nan
    return X, (y > np.median(y)) * 1 if criterion in CRITERIA[:2] else y


def predicted(y, weights, criterion):
    if criterion == "absolute_error":
        return np.median(y.repeat(weights.astype(int)))
    return np.average(y, weights=weights)


def least_loss(X, y, weights, criterion, lower, upper, slack):
    """Of the splits that keep the constraints to within `slack`."""
    least = np.inf
    for column, trend in zip(X.T, TRENDS, strict=True):
        sides = [column <= cut for cut in np.unique(column)]
        for left in sides + [side | np.isnan(column) for side in sides if np.isnan(column).any()]:
            if left.all() or not left.any():
                continue
            parts = [(y[side], weights[side], criterion) for side in (left, ~left)]
            low, high = [predicted(*part) for part in parts][:: trend or 1]
            if not trend or np.diff([lower, low, high, upper]).min() >= -slack:
                least = min(least, sum(prefix_losses(*part)[-1] for part in parts))
    return least


@pytest.mark.bounds
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("heaviest", [1, 3])
def test_every_split_is_the_best_that_is_allowed(criterion, heaviest, rng):
    (X, y), weights = wavy(40, criterion, rng), rng.integers(heaviest, size=40) + 1.0
    tree = fit_tree(X, y, weights, criterion=criterion, monotonic_cst=TRENDS, max_depth=4)
    waiting = [(0, np.arange(40), -np.inf, np.inf)]
    while waiting:
        index, rows, lower, upper = waiting.pop()
        node, here = tree.nodes[index], (y[rows], weights[rows], criterion)
        assert tree.value[index, -1] == pytest.approx(np.clip(predicted(*here), lower, upper))
        if node["left_child"] < 0:
            continue
        column = X[rows, node["feature"]]
        left = (
            np.where(np.isnan(column), node["missing_go_to_left"], column <= node["threshold"]) > 0
        )
        parts = [(y[side], weights[side], criterion) for side in (rows[left], rows[~left])]
        loss = sum(prefix_losses(*part)[-1] for part in parts)
        best, worst = (least_loss(X[rows], *here, lower, upper, s) for s in (ROUNDING, -ROUNDING))
        assert best - ROUNDING <= loss <= worst + ROUNDING
        border, trend = np.mean([predicted(*part) for part in parts]), TRENDS[node["feature"]]
        bounds = [(lower, border), (border, upper)][::trend] if trend else [(lower, upper)] * 2
        waiting += [(node["left_child"], rows[left], *bounds[0])]
        waiting += [(node["right_child"], rows[~left], *bounds[1])]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 30}, {"splitter": "random"}])
def test_predictions_follow_the_trends(criterion, options, rng):
    X, y = wavy(2000, criterion, rng)
    tree = fit_tree(X, y, criterion=criterion, monotonic_cst=TRENDS, **options)
    before = tree.value[apply_tree(tree, X), -1]
    for column in np.flatnonzero(TRENDS):
        moved = X + rng.exponential(size=(2000, 1)) * (np.arange(4) == column)
        change = (tree.value[apply_tree(tree, moved), -1] - before) * TRENDS[column]
        assert change.min() >= 0
    assert np.corrcoef(before, y)[0, 1] > 0.5
