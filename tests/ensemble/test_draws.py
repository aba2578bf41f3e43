"""How many rows a forest's trees draw, and which."""

import numpy as np
import pytest

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor

X = np.random.default_rng(0).random((60, 2))
y = X[:, 0] > 0.5


def test_a_rolling_warm_start_repeats_no_seed():
    forest = RandomForestRegressor(4, warm_start=True, random_state=0).fit(X, y)
    forest.estimators_ = forest.estimators_[2:]
    forest.fit(X[:20], y[:20])
    assert [len(rows) for rows in forest.estimators_samples_] == [60, 60, 20, 20]


def test_the_rounding_of_the_total_weight_costs_no_draw():
    weights = np.r_[np.ones(59), 1 - 1e-14]
    assert weights.sum() < 60
    forest = RandomForestRegressor(1, max_samples=0.5).fit(X, y, weights)
    assert len(forest.estimators_samples_[0]) == 30


def test_class_weights_that_leave_nothing_to_draw():
    with pytest.raises(ValueError, match="class_weight leaves"):
        RandomForestClassifier(class_weight={0: 0, 1: 0}).fit(X, y)
