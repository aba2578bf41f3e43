"""Under the patch, scikit-learn's searches and cross-validations fit on fastml's engine."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    learning_curve,
    validation_curve,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fastml.model_selection
from tests.patch.checks import ran

X, y = make_classification(900, 12, n_informative=5, random_state=0)
MODEL = make_pipeline(StandardScaler(), KNeighborsClassifier())
K = "kneighborsclassifier__n_neighbors"
FOLD, OTHER = list(KFold(2).split(X))


def both(label, compute):
    """Return the result without the patch and with it, where the engine must have run."""
    wanted = compute()
    with ran() as calls:
        found = compute()
    assert (label, None) in calls
    return wanted, found


def assert_same_table(wanted, found):
    assert list(found) == list(wanted)
    for name in wanted:
        if name.startswith(("split", "mean_t", "rank", "test", "train")):
            assert_allclose(found[name], wanted[name], err_msg=name)


@pytest.mark.parametrize("kind", [GridSearchCV, RandomizedSearchCV])
def test_a_search_keeps_its_results(kind):
    options = {"scoring": ["f1", "roc_auc"], "refit": "f1", "return_train_score": True, "cv": 3}
    options |= {"n_iter": 3, "random_state": 0} if kind is RandomizedSearchCV else {}
    grid = {K: [9, 1, 9, 4], "standardscaler__with_std": [True, False]}
    wanted, found = both(f"{kind.__name__}.fit", lambda: kind(MODEL, grid, **options).fit(X, y))
    assert_same_table(wanted.cv_results_, found.cv_results_)
    assert vars(found).keys() == vars(wanted).keys()
    assert_array_equal(found.predict(X), wanted.predict(X))


@pytest.mark.parametrize("cv", [4, [FOLD, FOLD, OTHER]])
def test_cross_validate_keeps_its_results(cv):
    options = {"return_train_score": True, "return_estimator": True, "return_indices": True}
    wanted, found = both("cross_validate", lambda: cross_validate(MODEL, X, y, cv=cv, **options))
    assert_same_table(wanted, found)
    for ours, theirs in zip(found["estimator"], wanted["estimator"], strict=True):
        assert_array_equal(ours[0].mean_, theirs[0].mean_)


@pytest.mark.parametrize("cv", [3, [FOLD, FOLD, OTHER]])
def test_a_validation_curve_keeps_its_order(cv):
    options = {"param_name": K, "param_range": np.array([30, 1, 5]), "cv": cv}
    assert_allclose(*both("validation_curve", lambda: validation_curve(MODEL, X, y, **options)))


def test_predictions_keep_their_rows():
    options = {"cv": KFold(3, shuffle=True, random_state=0), "method": "predict_proba"}
    assert_allclose(*both("cross_val_predict", lambda: cross_val_predict(MODEL, X, y, **options)))


def test_a_learning_curve_keeps_its_order():
    options = {"cv": 3, "shuffle": True, "random_state": 0, "train_sizes": [0.2, 0.5, 1.0]}
    wanted, found = both("learning_curve", lambda: learning_curve(MODEL, X, y, **options))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs)


def test_a_splitter_may_reuse_its_arrays():
    class Reusing(KFold):
        def split(self, X, y=None, groups=None):
            sides = FOLD[0].copy(), FOLD[1].copy()
            for sides[0][:], sides[1][:] in FOLD, OTHER:
                yield sides

    assert_allclose(*both("cross_validate", lambda: cross_val_score(MODEL, X, y, cv=Reusing(2))))


def test_the_global_seed_repeats_unseeded_trees_on_any_number_of_threads():
    scores = []
    for n_threads in 1, 4, 4:
        np.random.seed(0)
        with ran(), fastml.config_context(n_threads=n_threads):
            scores.append(cross_val_score(DecisionTreeClassifier(max_features=1), X, y, cv=12))
    assert_array_equal(scores, [scores[0]] * 3)


def test_groups_keep_scikit_learns_meaning():
    groups, cv = np.arange(len(y)) % 7, model_selection.GroupKFold(3)
    assert_allclose(
        *both("cross_validate", lambda: cross_val_score(MODEL, X, y, groups=groups, cv=cv))
    )


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_failures_are_scikit_learns():
    search = GridSearchCV(MODEL, {K: [3, -1]}, scoring=["f1", "accuracy"], refit=False)
    with pytest.warns(FitFailedWarning, match="5 fits failed out of a total of 10"), ran():
        search.fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_f1"]).tolist() == [False, True]
    with pytest.raises(ValueError, match="'n_neighbors' parameter of KNeighborsClassifier"), ran():
        search.set_params(error_score="raise").fit(X, y)


def test_a_scorer_that_fails_gets_scikit_learns_warning():
    def first_lines():
        with pytest.warns(UserWarning, match="Scoring failed") as caught:
            cross_val_score(MODEL, X, y, scoring=lambda *_: 1 / 0, cv=2)
        return [str(each.message).partition("\n")[0] for each in caught]

    wanted, found = both("cross_validate", first_lines)
    assert found == wanted


def test_no_worker_process_starts():
    with ran():
        processes = cross_val_score(MODEL, X, y, scoring=lambda *_: os.getpid(), n_jobs=2)
    assert set(processes) == {os.getpid()}


@pytest.mark.parametrize(
    ("model", "verbose", "reason"),
    [(LinearDiscriminantAnalysis(), 0, "does not run on fastml"), (MODEL, 2, "verbose")],
)
def test_other_work_is_left_to_scikit_learn(model, verbose, reason):
    wanted = cross_val_score(model, X, y)
    with ran() as calls:
        assert_allclose(cross_val_score(model, X, y, verbose=verbose), wanted)
    assert any(label == "cross_validate" and reason in why for label, why in calls)


def test_a_search_converts_both_ways():
    theirs = GridSearchCV(MODEL, {K: [3, 9]}, cv=2).fit(X, y)
    ours = fastml.from_sklearn(theirs)
    assert type(ours) is fastml.model_selection.GridSearchCV
    assert type(ours.best_estimator_[-1]).__module__ == "fastml.neighbors"
    back = fastml.to_sklearn(ours)
    assert type(back) is GridSearchCV
    assert vars(back).keys() == vars(theirs).keys()
    assert back.score(X, y) == ours.score(X, y) == theirs.score(X, y)
