"""How many rows a forest's trees draw, and which."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.solvers.forest import samples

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


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("width", [5, 90])
@pytest.mark.parametrize(
    ("Forest", "options"),
    [
        (RandomForestClassifier, {"max_samples": 3}),  # no repeats, and classes are lacking
        (RandomForestClassifier, {"max_samples": 45, "class_weight": "balanced_subsample"}),
        (RandomForestRegressor, {"max_samples": 45, "min_weight_fraction_leaf": 0.05}),
    ],
)
def test_copies_of_small_samples_give_the_same_trees(
    Forest, options, width, container, backend, rng, monkeypatch
):
    X = rng.standard_normal((400, width)).round(1) * (rng.random((400, width)) < 0.6)
    if container is np.asfortranarray:
        X[::30, 1] = np.nan
    X, y, weights = container(X), rng.integers(4, size=400), rng.integers(3, size=400)
    forest = Forest(5, max_features="sqrt", random_state=0, **options)
    monkeypatch.setattr(samples, "choose_route", lambda *_: "copy")
    copied = list(forest.fit(X, y, weights))
    monkeypatch.setattr(samples, "choose_route", lambda *_: "weights")
    for ours, expected in zip(copied, forest.fit(X, y, weights), strict=True):
        assert_array_equal(
            ours.tree_.__getstate__()["nodes"], expected.tree_.__getstate__()["nodes"]
        )
        assert_array_equal(ours.tree_.value, expected.tree_.value)
