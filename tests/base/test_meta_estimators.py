"""fastml's estimators inside scikit-learn's searches, calibration, ensembles and pipelines."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import sklearn.linear_model
import sklearn.svm
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
)
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.cluster import KMeans
from fastml.feature_selection import SelectKBest
from fastml.linear_model import Lasso, LogisticRegression, Ridge
from fastml.mixture import GaussianMixture
from fastml.naive_bayes import GaussianNB
from fastml.preprocessing import RowStandardizer
from fastml.svm import SVC, SVR
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tests.support.helpers import blobs

X, y = blobs(240, 4, 3, spread=1.5)
TARGET = X @ [2, -1, 0, 0] + np.sin(3 * X[:, 2])

# Each has one optimum, so inside any tool it must give what scikit-learn's class gives.
CONVEX = {
    "SVC": (SVC, sklearn.svm.SVC, y),
    "SVR": (SVR, sklearn.svm.SVR, TARGET),
    "logistic": (LogisticRegression, sklearn.linear_model.LogisticRegression, y),
    "lasso": (Lasso, sklearn.linear_model.Lasso, TARGET),
    "ridge": (Ridge, sklearn.linear_model.Ridge, TARGET),
}


def both(name, wrap):
    """The tool that `wrap` builds, fitted around fastml's class and around scikit-learn's."""
    *classes, target = CONVEX[name]
    return [wrap(each(tol=1e-8, max_iter=10**6)).fit(X, target) for each in classes]


@pytest.mark.parametrize("name", CONVEX)
def test_grid_search_scores_as_with_scikit_learns_class(name):
    def search(model):
        grid = {"C" if "C" in model.get_params() else "alpha": [0.01, 0.3, 3]}
        return GridSearchCV(model, grid, cv=3, error_score="raise")

    ours, theirs = (each.cv_results_["mean_test_score"] for each in both(name, search))
    assert_allclose(ours, theirs, atol=1e-5)


def test_grid_search_in_worker_processes():
    steps = make_pipeline(StandardScaler(), KMeans(random_state=0), SVC())
    grid = {"kmeans__n_clusters": [2, 5], "svc__C": [0.1, 10]}
    one, two = (GridSearchCV(steps, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])


def test_grid_search_finds_the_number_of_components():
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 3, 12]}, cv=3)
    assert search.fit(blobs(300, 2, 3, spread=9)[0]).best_params_ == {"n_components": 3}


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("name", ["SVC", "logistic"])
def test_calibration_gives_scikit_learns_probabilities(name, method):
    ours, theirs = both(name, lambda model: CalibratedClassifierCV(model, method=method, cv=3))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("name", ["logistic", "lasso", "ridge"])
def test_bagging_gives_scikit_learns_predictions(name):
    bagging = BaggingClassifier if name == "logistic" else BaggingRegressor
    ours, theirs = both(name, lambda model: bagging(model, 4, max_features=3, random_state=0))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), C45Classifier(), SVC(), GaussianNB()])
def test_bagged_classifiers_do_as_well_out_of_bag(model):
    bagged = BaggingClassifier(model, 20, oob_score=True, random_state=1).fit(X, y)
    assert {type(member) for member in bagged.estimators_} == {type(model)}
    assert bagged.oob_score_ > GaussianNB().fit(X, y).score(X, y) - 0.1


def test_adaboost_weighs_its_stumps_as_with_scikit_learns():
    ours, theirs = (
        AdaBoostClassifier(stump(max_depth=1), n_estimators=15, random_state=0).fit(X, y)
        for stump in (DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier)
    )
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)


def test_adaboost_improves_on_a_shallow_regression_tree():
    tree = DecisionTreeRegressor(max_depth=2)
    boosted = AdaBoostRegressor(tree, n_estimators=20, random_state=0).fit(X, TARGET)
    assert boosted.score(X, TARGET) > tree.fit(X, TARGET).score(X, TARGET) + 0.05


def test_weights_are_routed_through_a_stack():
    weights = np.arange(len(y)) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        members = [(c.__name__, c().set_fit_request(sample_weight=True)) for c in (SVC, GaussianNB)]
        stack = StackingClassifier(members, LogisticRegression(), cv=2)
        svc = stack.fit(X, y, sample_weight=weights).estimators_[0]
    assert_array_equal(svc.support_, SVC().fit(X, y, weights).support_)


@pytest.mark.parametrize(("library", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
@pytest.mark.parametrize("transformer", [KMeans(2, random_state=0), RowStandardizer()])
def test_set_output(transformer, library, frame):
    table = frame(dict(zip("abcd", X.T, strict=True)))
    columns = make_column_transformer((transformer, ["a", "b", "c"]), remainder="passthrough")
    expected = clone(columns).fit_transform(table)
    steps = make_pipeline(columns, Ridge()).set_output(transform=library).fit(table, TARGET)
    found = steps[0].transform(table)
    assert type(found) is frame
    assert list(found.columns) == list(steps[-1].feature_names_in_)
    assert_allclose(found.to_numpy(), expected)
    with sklearn.config_context(transform_output=library):
        alone = clone(transformer)
        assert list(alone.fit_transform(table).columns) == list(alone.get_feature_names_out())


@pytest.mark.skipif(
    "enable_metadata_auto_requests" not in sklearn.get_config(), reason="needs scikit-learn 1.10"
)
def test_weights_are_requested_automatically_where_that_is_switched_on():
    weights, scores = 1.0 + 9 * (y == 0), []
    with sklearn.config_context(enable_metadata_routing=True, enable_metadata_auto_requests=True):
        for kind in Ridge, sklearn.linear_model.Ridge:
            scores.append(cross_val_score(kind(), X, TARGET, params={"sample_weight": weights}))
    assert_allclose(*scores)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_selector_refuses_infinity_whatever_its_output(output):
    frame = pd.DataFrame(X, columns=list("abcd"))
    selector = SelectKBest(k=2).set_output(transform=output).fit(frame, y)
    with pytest.raises(ValueError, match="infinity"):
        selector.transform(frame.assign(b=np.inf))
