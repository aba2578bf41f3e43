"""Gradient boosting, extra trees and categories pass between the libraries, and are patched."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree

from fastml import ensemble, from_sklearn, to_sklearn, tree
from fastml.exceptions import UnsupportedOptionError
from tests.convert.checks import assert_same_answers, check_both_ways
from tests.patch.checks import ran

HAS_CATEGORIES = hasattr(sklearn.tree.DecisionTreeRegressor(), "categorical_features")
SMALL = {"n_estimators": 4, "min_samples_leaf": 30, "random_state": 0}


def table(n=1600):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3)).astype(np.float32)
    return X, X[:, 0] * X[:, 1] + rng.standard_normal(n)


@pytest.mark.parametrize(
    ("name", "options", "n_classes"),
    [
        ("ExtraTreesClassifier", {}, 3),
        ("ExtraTreesRegressor", {"bootstrap": True}, 0),
        ("GradientBoostingClassifier", {"subsample": 0.5}, 3),
        ("GradientBoostingClassifier", {"loss": "exponential", "init": "zero"}, 2),
        ("GradientBoostingRegressor", {}, 0),
        ("GradientBoostingRegressor", {"loss": "huber"}, 0),
    ],
)
def test_ensembles_convert(name, options, n_classes):
    X, y = table(300)
    y = y.argsort().argsort() * n_classes // len(y) if n_classes else y
    check_both_ways(getattr(ensemble, name)(**SMALL, **options), X, y)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "huber"])
def test_patched_boosting_is_scikit_learns(loss):
    X, y = table()
    name, y = ("Classifier", y > 0) if loss == "log_loss" else ("Regressor", y)
    kind = getattr(sklearn.ensemble, f"GradientBoosting{name}")
    plain = kind(loss=loss, **SMALL).fit(X, y)
    with ran() as calls:
        model = kind(loss=loss, **SMALL).fit(X, y)
        found = model.predict(X)
    assert [reason for _, reason in calls] == [None, None]
    np.testing.assert_array_equal(found, model.predict(X))
    np.testing.assert_allclose(model.train_score_, plain.train_score_)
    assert vars(model).keys() == vars(plain).keys()
    assert_same_answers(model, plain, X)


def test_patched_boosting_refuses_missing_values():
    X, y = table()
    X[0, 0] = np.nan
    with ran(), pytest.raises(ValueError, match="NaN"):
        sklearn.ensemble.GradientBoostingRegressor(**SMALL).fit(X, y)


def test_patched_extra_trees_are_fastmls():
    X, y = table()
    with ran():
        model = sklearn.ensemble.ExtraTreesRegressor(**SMALL).fit(X, y)
    assert type(model.estimators_[0]) is sklearn.tree.ExtraTreeRegressor
    assert_same_answers(model, ensemble.ExtraTreesRegressor(**SMALL).fit(X, y), X)


def wards():
    X, y = table(400)
    frame = pd.DataFrame({"age": X[:, 0], "ward": np.array(list("abcdefg"))[np.arange(400) % 7]})
    frame["bed"] = np.arange(400) % 40 * 10
    new = frame.assign(ward=frame["ward"].replace({"a": "z", "b": np.nan}))
    return frame, y + frame["ward"].isin(["b", "e"]).to_numpy(), pd.concat([frame, new])


@pytest.mark.parametrize("kind", [tree.DecisionTreeRegressor, ensemble.RandomForestRegressor])
def test_categories_convert_where_scikit_learn_has_them(kind):
    frame, y, new = wards()
    model = kind(categorical_features=["ward", "bed"], max_depth=4, random_state=0).fit(frame, y)
    if not HAS_CATEGORIES:
        with pytest.raises(UnsupportedOptionError, match="categor"):
            to_sklearn(model)
        return
    exported = to_sklearn(model)
    assert_same_answers(model, exported, new)
    assert_same_answers(model, from_sklearn(exported), new)
    assert_same_answers(exported.fit(frame, y), from_sklearn(exported), new)


@pytest.mark.skipif(not HAS_CATEGORIES, reason="scikit-learn 1.10 added categories")
@pytest.mark.parametrize(
    "kind", [sklearn.tree.DecisionTreeRegressor, sklearn.ensemble.RandomForestRegressor]
)
def test_the_patch_fits_categories(kind):
    frame, y, _ = wards()
    options = {"categorical_features": ["ward", "bed"], "max_depth": 2, "random_state": 0}
    with ran() as calls:
        model = kind(**options).fit(frame, y)
        found = model.predict(frame)
    assert (f"{kind.__name__}.fit", None) in calls
    np.testing.assert_array_equal(model.predict(frame), found)
    np.testing.assert_allclose(found, from_sklearn(kind(**options)).fit(frame, y).predict(frame))
