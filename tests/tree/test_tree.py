import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.exceptions import UnsupportedOptionError
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.support.helpers import EPOCH, blobs, run_python


@parametrize_with_checks([DecisionTreeClassifier(), DecisionTreeRegressor()])
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "absolute_error", "max_depth": 3},
        {"criterion": "poisson", "min_samples_leaf": 0.05},
        {"min_samples_split": 0.2},
        {"min_impurity_decrease": 30.0, "min_samples_leaf": 5},
        {"max_leaf_nodes": 12},
        {"min_samples_leaf": 8, "ccp_alpha": 40.0},
    ],
)
def test_regressor_agrees_with_scikit_learn(options, backend, rng):
    X, y = load_diabetes(return_X_y=True)
    X, weights = X.astype(np.float32), rng.uniform(0.5, 2, len(y))
    ours = DecisionTreeRegressor(**options).fit(X, y, weights)
    theirs = sklearn.tree.DecisionTreeRegressor(**options, random_state=0).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    paths = [tree.cost_complexity_pruning_path(X, y, weights) for tree in (ours, theirs)]
    assert_allclose(paths[0].ccp_alphas, paths[1].ccp_alphas, atol=1e-9)
    assert_allclose(paths[0].impurities, paths[1].impurities)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "log_loss"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 2.5, "c": 0.3}])
def test_classifier_agrees_with_scikit_learn(criterion, class_weight, backend):
    X, y = blobs(3000, 4, 3, spread=0.7, dtype=np.float32)
    y = np.array(["a", "b", "c"])[y]
    options = {"criterion": criterion, "class_weight": class_weight, "max_depth": 3}
    ours = DecisionTreeClassifier(min_samples_leaf=30, **options).fit(X, y)
    theirs = sklearn.tree.DecisionTreeClassifier(min_samples_leaf=30, **options).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert type(ours.decision_path(X)) is type(theirs.decision_path(X))
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0
    assert_allclose(ours.tree_.impurity, theirs.tree_.impurity, atol=1e-12)
    assert sklearn.tree.export_text(ours) == sklearn.tree.export_text(theirs)


def test_balanced_classes_count_weights_as_copies():
    X, y = np.zeros((4, 1)), [0, 0, 1, 2]
    tree = DecisionTreeClassifier(class_weight="balanced").fit(X, y, [5, 1, 2, 0])
    assert_allclose(tree.predict_proba([[0]]), [[0.5, 0.5, 0]])


def test_unseen_missing_values_follow_the_heavier_child(backend):
    X, y = [[0], [1], [2]], [0, 1, 1]
    assert DecisionTreeClassifier().fit(X, y).predict([[np.nan]]) == 1
    assert DecisionTreeClassifier().fit(X, y, [3, 1, 1]).predict([[np.nan]]) == 0


def test_only_a_seed_changes_how_ties_fall():
    X, y = np.tile(np.arange(6.0)[:, None], 3), [0, 0, 0, 1, 1, 1]

    def root(seed):
        return DecisionTreeClassifier(random_state=seed).fit(X, y).tree_.feature[0]

    assert len({root(None) for _ in range(20)}) == 1
    assert {root(seed) for seed in range(20)} == {0, 1, 2}


def test_plots_and_shap_accept_the_trees():
    import shap

    X, y = load_iris(return_X_y=True, as_frame=True)
    classifier = DecisionTreeClassifier(max_depth=3).fit(X, y)
    regressor = DecisionTreeRegressor(max_depth=3).fit(X, y)
    for tree, output in (classifier, classifier.predict_proba), (regressor, regressor.predict):
        axes = FigureCanvasAgg(Figure()).figure.subplots()
        assert len(sklearn.tree.plot_tree(tree, ax=axes)) >= tree.tree_.node_count
        assert "petal" in sklearn.tree.export_graphviz(tree, feature_names=X.columns)
        explainer = shap.TreeExplainer(tree)
        total = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
        assert_allclose(total, output(X), atol=1e-12)


def test_partial_dependence_agrees_with_scikit_learn():
    X, y = load_diabetes(return_X_y=True)
    trees = DecisionTreeRegressor(max_depth=3), sklearn.tree.DecisionTreeRegressor(max_depth=3)
    ours, theirs = (partial_dependence(t.fit(X, y), X, [2, 8], grid_resolution=5) for t in trees)
    assert_allclose(ours.average, theirs.average)


def test_partial_dependence_on_all_features_is_the_prediction(rng):
    X = rng.choice([np.nan, *range(9)], (500, 3))
    tree = DecisionTreeRegressor().fit(X, rng.random(500))
    assert_allclose(
        tree._compute_partial_dependence_recursion(X[:, ::-1], [2, 1, 0]), tree.predict(X)
    )


def test_scikit_learn_neither_builds_nor_casts(monkeypatch):
    for parent in sklearn.tree.DecisionTreeClassifier, sklearn.tree.DecisionTreeRegressor:
        for ancestor in parent, sklearn.tree.BaseDecisionTree:
            for name, member in list(vars(ancestor).items()):
                if callable(member) and not name.startswith(("__", "set_")):
                    monkeypatch.setattr(ancestor, name, None)
    X, y = EPOCH + np.arange(40.0)[:, None], np.arange(40) // 20
    for tree in DecisionTreeClassifier(ccp_alpha=0.01), DecisionTreeRegressor(ccp_alpha=0.01):
        for fit in tree.fit, tree._fit:
            assert_array_equal(fit(X, y).predict(X), y)
        assert_array_equal(tree.apply(X), y + 1)
        assert_array_equal(tree.decision_path(X).toarray()[:, 2], y)
        assert_array_equal(tree._validate_X_predict(X, True), X)
    assert_array_equal(partial_dependence(tree, X, [0]).average[0], y)
    assert AdaBoostClassifier(DecisionTreeClassifier(max_depth=1)).fit(X, y).score(X, y) == 1
    assert BaggingRegressor(tree, random_state=0).fit(X, y).score(X, y) > 0.9


def test_the_view_stays_out_of_pickles_and_its_edits_count():
    X, y = [[0], [1]], [0.0, 1.0]
    tree = DecisionTreeRegressor().fit(X, y)
    before = pickle.dumps(tree)
    assert tree.tree_ is tree.tree_
    assert len(pickle.dumps(tree)) == len(before)
    assert b"sklearn" not in pickle.dumps(tree)
    tree.tree_.value[2] = 5
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), [0, 5])
    assert tree.fit(X, y).tree_.value[2] == 1


def test_a_split_cut_from_the_view_loses_its_importance():
    tree = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0]], [0, 1, 9])
    tree.tree_.children_left[1] = tree.tree_.children_right[1] = -1
    assert_array_equal(pickle.loads(pickle.dumps(tree)).feature_importances_, [1, 0])


def test_a_damaged_tree_gets_no_view():
    tree = DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    tree._tree["nodes"]["feature"][0] = 1
    with pytest.raises(ValueError, match="damaged"):
        _ = tree.tree_


def test_a_short_target_is_named_before_the_weights():
    for weights in None, [1, 2, 3]:
        with pytest.raises(ValueError, match="y must have shape"):
            DecisionTreeClassifier(class_weight="balanced").fit(np.eye(3), [0, 1], weights)


def test_frames_keep_their_names_and_missing_values():
    X = pd.DataFrame({"dose": pd.array([1, 2, None, None], "Int64"), "age": [1.0] * 4})
    tree = DecisionTreeClassifier().fit(X, [0, 0, 1, 1])
    assert list(tree.feature_names_in_) == ["dose", "age"]
    assert_array_equal(tree.predict(X), [0, 0, 1, 1])


@pytest.mark.parametrize("kinds", ["BB", "??", "?b", "Bq", "?d", "hf", ["Int64", "B"]])
def test_long_frames_of_integers_count_as_their_floats(kinds, rng):
    X = pd.DataFrame(rng.integers(100, size=(1200, 2)), columns=["dose", "age"])
    X, y = X.astype(dict(zip(X, kinds, strict=True))), rng.random(1200)
    tree, floats = DecisionTreeRegressor().fit(X, y), X.astype(float)
    assert_array_equal(tree.predict(X), DecisionTreeRegressor().fit(floats, y).predict(floats))


def test_paths_follow_an_edited_view():
    X, y = load_iris(return_X_y=True)
    X = X.astype(np.float32)
    view = (tree := DecisionTreeClassifier().fit(X, y)).tree_
    view.children_left[2], view.children_right[2] = view.children_right[2], view.children_left[2]
    view.children_left[3] = view.children_right[3] = -1
    assert_array_equal(tree.decision_path(X).toarray(), view.decision_path(X).toarray())


def test_refusals_leave_the_tree_as_it_was():
    X, y = [[0], [1]], [0, 1]
    tree = DecisionTreeClassifier()
    with pytest.raises(NotFittedError):
        tree.get_depth()
    assert not hasattr(tree, "tree_")
    tree.fit(X, y)
    with pytest.raises(ValueError, match="X's rows"):
        tree.fit(X, [[0, 1], [1, 0], [2, 0]])
    with pytest.raises(TypeError, match="dimension"):
        tree.fit(X, y, np.array(1.0))
    with pytest.raises(ValueError, match="NaN"):
        tree.fit(sparse.csr_array([[np.nan, 1], [0, 1]]), ["a", "b"])
    with pytest.raises(UnsupportedOptionError, match="Negative"):
        tree.fit(X, y, [1, -1])
    with pytest.raises(ValueError, match="criterion"):
        DecisionTreeRegressor(criterion="gini").fit(X, y)
    assert_array_equal(tree.predict(X), y)


def test_the_cython_backend_runs_without_numba():
    code = """
        import sys
        from fastml.tree import DecisionTreeClassifier
        tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
        print(tree.predict([[1]]), "numba" in sys.modules)
    """
    assert run_python(code, FASTML_BACKEND="cython") == "[1] False"
