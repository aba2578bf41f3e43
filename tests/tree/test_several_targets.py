"""Trees and forests of several targets, against scikit-learn's."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
import sklearn.tree
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.inspection import partial_dependence

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.exceptions import UnsupportedOptionError
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor

# Noise and large leaves keep gains from tying, and float32 holds X exactly.
generator = np.random.default_rng(0)
X = generator.standard_normal((600, 4)).astype(np.float32).astype(float)
REALS = np.exp((X[:, :3] + generator.standard_normal((600, 3))) / 2)
CLASSES = np.column_stack([REALS[:, 0] > 1, np.digitize(REALS[:, 1], [0.5, 1, 2]) * 10 - 5])
LABELS = (REALS > 1) * 1
WEIGHTS = generator.uniform(0.5, 2, 600)
SMALL = {"max_depth": 3, "min_samples_leaf": 25, "random_state": 0}


def both(Model, *data, **options):
    peer = getattr(sklearn.ensemble, Model.__name__, None) or getattr(sklearn.tree, Model.__name__)
    return [kind(**SMALL, **options).fit(*data) for kind in (Model, peer)]


def assert_same_lists(ours, theirs):
    assert type(ours) is type(theirs)
    for own, other in zip(ours, theirs, strict=True):
        assert np.shape(own) == np.shape(other)
        assert_allclose(own, other)


def assert_same_answers(ours, theirs, rows):
    assert ours.n_outputs_ == theirs.n_outputs_
    assert_allclose(ours.predict(rows), theirs.predict(rows), strict=True)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    if hasattr(theirs, "classes_"):
        assert_same_lists(ours.classes_, theirs.classes_)
        assert_same_lists(ours.n_classes_, theirs.n_classes_)
        assert_same_lists(ours.predict_proba(rows), theirs.predict_proba(rows))
        with np.errstate(divide="ignore"):
            assert_same_lists(ours.predict_log_proba(rows), theirs.predict_log_proba(rows))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("Model", "Y", "options"),
    [
        (DecisionTreeClassifier, CLASSES, {}),
        (DecisionTreeClassifier, CLASSES, {"criterion": "entropy", "ccp_alpha": 0.012}),
        (DecisionTreeClassifier, CLASSES, {"class_weight": [{0: 3}, {-5: 0.5, 25: 2}]}),
        (DecisionTreeRegressor, REALS, {"min_impurity_decrease": 0.01}),
        (DecisionTreeRegressor, REALS, {"criterion": "poisson"}),
        (DecisionTreeRegressor, REALS, {"criterion": "absolute_error"}),
    ],
)
@pytest.mark.parametrize("form", ["dense", "sparse", "missing"])
def test_trees_are_scikit_learns(Model, Y, options, form):
    rows = np.where(abs(X) < 0.2, np.nan if form == "missing" else 0, X)
    rows = sparse.csr_array(rows) if form == "sparse" else rows
    ours, theirs = both(Model, rows, Y, WEIGHTS, **options)
    assert_same_answers(ours, theirs, rows)
    assert_same_answers(ours, theirs, rows[:1])
    for name in "value", "impurity", "weighted_n_node_samples", "n_classes", "feature":
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), strict=True)
    assert sklearn.tree.export_text(ours) == sklearn.tree.export_text(theirs)
    assert sklearn.tree.export_graphviz(ours) == sklearn.tree.export_graphviz(theirs)
    paths = [tree.cost_complexity_pruning_path(rows, Y, WEIGHTS) for tree in (ours, theirs)]
    assert_same_lists(*(list(path.values()) for path in paths))


def test_balanced_classes_and_best_first_growth():
    options = {"class_weight": "balanced", "max_leaf_nodes": 5}
    assert_same_answers(*both(DecisionTreeClassifier, X, CLASSES, **options), X)


@pytest.mark.parametrize(
    ("Model", "Y", "options"),
    [
        (RandomForestClassifier, CLASSES, {"class_weight": "balanced_subsample"}),
        (RandomForestClassifier, CLASSES, {"class_weight": "balanced", "bootstrap": False}),
        (RandomForestClassifier, LABELS, {"oob_score": True}),
        (RandomForestRegressor, REALS, {"oob_score": True}),
    ],
)
def test_forests_are_scikit_learns(Model, Y, options):
    rows = X[:, :1] + X[:, 1:2].round()  # with one column, a seed draws the same trees
    ours, theirs = both(Model, rows, Y, n_estimators=25, **options)
    assert_same_answers(ours, theirs, rows)
    assert_same_answers(ours[0], theirs[0], rows)
    for name in {"oob_score_", "oob_decision_function_", "oob_prediction_"} & vars(theirs).keys():
        assert_allclose(getattr(ours, name), getattr(theirs, name), strict=True)


def test_out_of_bag_accuracy_of_more_than_two_classes():
    forest = RandomForestClassifier(30, oob_score=True, **SMALL).fit(X, CLASSES, WEIGHTS)
    shares = forest.oob_decision_function_
    assert shares.shape == (600, 4, 2)
    right = [
        own[shares[..., k].argmax(1)] == CLASSES[:, k] for k, own in enumerate(forest.classes_)
    ]
    assert forest.oob_score_ == pytest.approx(np.average(right[0] & right[1], weights=WEIGHTS))


@pytest.mark.parametrize("Model", [RandomForestClassifier, RandomForestRegressor])
def test_a_warm_start_needs_the_same_targets(Model):
    forest = Model(2, warm_start=True, **SMALL).fit(X, CLASSES).set_params(n_estimators=4)
    for other in CLASSES[:, 0], LABELS:
        with pytest.raises(ValueError, match="2 target"):
            forest.fit(X, other)
    if Model is RandomForestClassifier:
        with pytest.raises(ValueError, match="needs the classes"):
            forest.fit(X, CLASSES * [1, 2])
    at_once = Model(4, **SMALL).fit(X, CLASSES)
    assert_array_equal(forest.fit(X, CLASSES).predict(X), at_once.predict(X))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_words(library):
    words = library.DataFrame({"size": ["s", "m", "large"], "fever": ["no", "no", "yes"]})
    tree = DecisionTreeClassifier().fit(X[:3], words)
    assert tree.predict(X[:3]).tolist() == words.to_numpy().tolist()


@pytest.mark.parametrize("Model", [DecisionTreeRegressor, RandomForestRegressor])
def test_partial_dependence_has_a_line_for_each_target(Model):
    model = Model(**SMALL).fit(X[:, :2], REALS)
    found, expected = (
        partial_dependence(model, X[:50, :2], [0, 1], grid_resolution=3, method=method).average
        for method in ("recursion", "brute")
    )
    assert_allclose(found, expected, strict=True)


@pytest.mark.parametrize("class_weight", [{0: 2}, [{0: 2}], [{0: 2}, {-5: -1}], [{}, 3], "even"])
def test_bad_class_weights(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        DecisionTreeClassifier(class_weight=class_weight).fit(X, CLASSES)


def test_class_weights_whose_product_overflows():
    with pytest.raises(ValueError, match="overflows"):
        DecisionTreeClassifier(class_weight=[{1: 1e200}] * 3).fit(X, LABELS)


def test_a_single_column_is_one_target():
    with warnings.catch_warnings(action="error"):
        assert DecisionTreeRegressor().fit(X, REALS[:, :1]).predict(X).shape == (600,)
    with pytest.warns(DataConversionWarning):
        assert RandomForestRegressor(2).fit(X, REALS[:, :1]).n_outputs_ == 1


def test_c45_takes_one_target():
    with pytest.raises(UnsupportedOptionError, match="one target"):
        C45Classifier().fit(X, CLASSES)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(**SMALL),
        DecisionTreeRegressor(**SMALL),
        RandomForestClassifier(25, oob_score=True, **SMALL),
        RandomForestRegressor(25, oob_score=True, **SMALL),
    ],
    ids=lambda model: type(model).__name__,
)
def test_stored_models(model):
    stored = skops.io.dumps(model.fit(X, CLASSES))
    loaded = skops.io.loads(stored, skops.io.get_untrusted_types(data=stored))
    assert_array_equal(loaded.predict(X), model.predict(X))
    damages = [{"n_outputs_": 1}, {"n_outputs_": 3}]
    if hasattr(model, "classes_"):
        damages += [{"classes_": model.classes_[:1]}, {"classes_": model.classes_[::-1]}]
    for damage in damages:
        damaged = copy.deepcopy(model)
        vars(damaged).update(damage)
        with pytest.raises(ValueError, match="damaged"):
            pickle.loads(pickle.dumps(damaged))


def test_edits_of_the_view_count():
    tree = DecisionTreeRegressor(**SMALL).fit(X, REALS)
    tree.tree_.value[:, 1] = 7
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X)[:, 1], 7)
