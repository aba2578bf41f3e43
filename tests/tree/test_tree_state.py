"""Trees, C4.5 and forests as stored models."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tests.support.helpers import blobs

X, y = blobs(120, 3, 3, spread=1)
X[:, 2] = y * (X[:, 2] > -1)
X = pd.DataFrame(X, columns=["a", "b", "c"])
MODELS = {
    "classifier": DecisionTreeClassifier(),
    "regressor": DecisionTreeRegressor(),
    "c45": C45Classifier(categorical_features=["c"], pruning=None),
    "forest": RandomForestClassifier(25, oob_score=True, class_weight="balanced", random_state=0),
    "regression-forest": RandomForestRegressor(3, random_state=0),
}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name):
    return MODELS[name].fit(X, y)


def assert_refused(model):
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


@each_model
def test_skops_needs_trust_in_public_classes_only(name):
    stored = skops.io.dumps(fitted(name))
    untrusted = skops.io.get_untrusted_types(data=stored)
    assert all(kind.startswith("fastml.") and "._" not in kind for kind in untrusted)
    assert_array_equal(skops.io.loads(stored, untrusted).predict(X), fitted(name).predict(X))


@each_model
def test_single_rows_of_any_frame_from_many_threads(name):
    rows = pl.DataFrame(X.to_dict("list")).iter_slices(1)
    with ThreadPoolExecutor(4) as pool:
        singly = np.concatenate(list(pool.map(fitted(name).predict, rows)))
    assert_array_equal(singly, fitted(name).predict(X))


@each_model
def test_missing_or_shortened_state_is_refused(name):
    model = fitted(name)
    state = vars(model).keys() - vars(clone(model)).keys()
    for key in state - {"feature_names_in_"}:
        damaged = copy.deepcopy(model)
        del vars(damaged)[key]
        assert_refused(damaged)
    for key in state & {"classes_", "categories_", "feature_names_in_", "oob_decision_function_"}:
        damaged = copy.deepcopy(model)
        vars(damaged)[key] = vars(model)[key][:-1]
        assert_refused(damaged)


@pytest.mark.parametrize("name", ["classifier", "regressor", "forest"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_child", 0),
        ("right_child", 1),
        ("right_child", 10**6),
        ("feature", 3),
        ("threshold", np.nan),
        ("value", np.inf),
        ("gain", np.nan),
        ("depth", -5),
    ],
)
def test_damaged_nodes_are_refused(name, field, value):
    model = copy.deepcopy(fitted(name))
    state = getattr(model, "estimators_", [model])[-1]._tree
    (state if field in state else state["nodes"])[field][0] = value
    assert_refused(model)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("first_child", 0),
        ("feature", 3),
        ("threshold", np.nan),
        ("category", 7),
        ("class_weights", 0),
        ("share", np.inf),
    ],
)
def test_a_damaged_c45_tree_is_refused(field, value):
    model = copy.deepcopy(fitted("c45"))
    model._tree[field][:] = value
    assert_refused(model)


def test_a_forest_may_lose_trees_but_not_gain_strangers():
    forest = copy.deepcopy(fitted("forest"))
    forest.estimators_ = forest.estimators_[3:5]
    loaded = pickle.loads(pickle.dumps(forest))
    assert_array_equal(loaded.estimators_samples_, fitted("forest").estimators_samples_[3:5])
    strangers = [DecisionTreeClassifier().fit(*data) for data in ((X, y > 0), (X[["a"]], y))]
    for stranger in *strangers, fitted("regressor"), DecisionTreeClassifier():
        forest.estimators_[1] = stranger
        assert_refused(forest)
