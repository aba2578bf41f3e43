"""Gradient boosting: exact trees, scikit-learn's losses, and early stopping by subject."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    _boosting_base,
)
from fastml.reference.boosting import boosted_predictions
from fastml.reference.tree import best_split
from fastml.solvers.boosting import boosted_scores, fit_boosting
from fastml.solvers.tree import apply_tree, cart, decision_paths, grow_binned
from tests.patch.checks import ran


def table(n=601, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4)).astype(np.float32).astype(float)
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + rng.standard_normal(n)


def awkward_table(n, seed):
    """Columns with ties, a common value in the middle, missing values and a single value."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 7))
    X[:, 1], X[:, 5], X[:, 6] = X[:, 1].round(), 3, X[:, 6].round(2)
    X[rng.random(n) < 0.4, 2] = 0
    y = X[:, 0] * X[:, 1] + np.sign(X[:, 2]) + X[:, 3] + rng.standard_normal(n)
    X[(rng.random(n) < 0.2) | (y > 3), 3] = np.nan
    return X, y


@pytest.mark.bounds
@pytest.mark.parametrize("case", ["plain", "weights", "outlier", "noise", "min_leaf"])
def test_every_split_is_the_best_of_all_thresholds(backend, case):
    X, y = awkward_table(2101, 1)
    rng, weights, min_leaf = np.random.default_rng(2), np.ones(len(y)), 1
    if case == "weights":
        weights = rng.exponential(size=len(y)) ** 3 * (rng.random(len(y)) < 0.8)
    elif case == "outlier":
        y[7] = 1e13
    elif case == "noise":
        y = rng.standard_normal(len(y))
    elif case == "min_leaf":
        min_leaf = 40
    options = {"max_depth": 5, "min_samples_leaf": min_leaf, "initial_scores": 0 * y[:, None]}
    tree = fit_boosting(X, y, weights, n_estimators=1, random_state=0, **options).trees[0][0]
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    reached, nodes = decision_paths(tree, X).toarray().T > 0, tree.nodes
    np.testing.assert_array_equal(reached.sum(axis=1), nodes["n_node_samples"])
    losses = nodes["impurity"] * nodes["weighted_n_node_samples"]
    for i in np.flatnonzero((tree.depth < 5) & (losses > 0)):
        rows, (left, right) = reached[i], nodes[["left_child", "right_child"]][i].tolist()
        best = best_split(X[rows], y[rows], weights[rows], "squared_error", min_leaf)
        found = losses[left] + losses[right] if left > 0 else np.inf
        assert found == pytest.approx(best.loss, abs=1e-9 * losses[i])


@pytest.mark.parametrize(
    "options", [{"max_depth": 4}, {"max_depth": None, "max_leaf_nodes": 11}, {"ccp_alpha": 0.03}]
)
def test_routes_containers_and_threads_give_the_same_trees(backend, monkeypatch, options):
    X, y = awkward_table(1500, 3)

    def fit(X):
        model = fit_boosting(X, y, n_estimators=4, min_samples_leaf=9, random_state=0, **options)
        return boosted_scores(model, X), [own[0].nodes["threshold"] for own in model.trees]

    filled = np.nan_to_num(X)
    np.testing.assert_allclose(fit(sparse.csr_array(filled))[0], fit(filled)[0], atol=1e-12)
    scores, thresholds = fit(X)
    monkeypatch.setattr(grow_binned, "MIN_TASK_ENTRIES", 1)
    monkeypatch.setattr(grow_binned, "MIN_TASK_ROWS", 1)
    with fastml.config_context(n_threads=3):
        np.testing.assert_array_equal(fit(X)[0], scores)
    monkeypatch.setattr(cart, "histogram_sizes", lambda *_: None)
    other = fit(X)
    np.testing.assert_allclose(other[0], scores, atol=1e-12)
    np.testing.assert_array_equal(np.concatenate(other[1]), np.concatenate(thresholds))


@pytest.mark.bounds
def test_full_columns_and_half_missing_ones_give_the_trees_of_the_reference(backend):
    X, y = table(600)
    for _ in range(2):
        tree = fit_boosting(X, y, n_estimators=1, max_depth=1).trees[0][0]
        found = tree.nodes["impurity"][1:] @ tree.nodes["n_node_samples"][1:]
        assert found == pytest.approx(best_split(X, y, np.ones(600), "squared_error", 1).loss)
        X[::2, 0] = np.nan  # so its two runs together are as long as a full column


@pytest.mark.parametrize("model", [GradientBoostingClassifier, GradientBoostingRegressor])
def test_a_fit_on_float32_takes_less_than_twice_the_table(model):
    X = np.random.default_rng(0).random((200_000, 40), np.float32)
    model, y = model(n_estimators=2, max_depth=6), X[:, 0] > X[:, 1]
    with fastml.config_context(n_threads=2):
        model.fit(X[:100], y[:100])
        tracemalloc.start()
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_the_rounds_are_those_of_the_reference():
    X, y = table(200)
    model = GradientBoostingRegressor(n_estimators=5).fit(X, y)
    np.testing.assert_allclose(model.predict(X), boosted_predictions(X, y, 5, 3), atol=1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error", "quantile"])
@pytest.mark.parametrize("weighted", [False, True])
def test_regression_losses_agree_with_scikit_learn(loss, weighted):
    X, y = table()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y)) if weighted else None
    options = {
        "loss": loss,
        "n_estimators": 6,
        "max_depth": 2,
        "min_samples_leaf": 40,
        "alpha": 0.7,
    }
    ours = GradientBoostingRegressor(**options).fit(X, y, weights)
    theirs = ensemble.GradientBoostingRegressor(**options).fit(X, y, weights)
    for name in "train_score_", "feature_importances_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    np.testing.assert_allclose(ours.init_.predict(X), theirs.init_.predict(X))
    found, expected = (partial_dependence(model, X, [2])["average"] for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(("loss", "k"), [("log_loss", 2), ("log_loss", 3), ("exponential", 2)])
def test_class_losses_agree_with_scikit_learn(backend, loss, k):
    X, y = table()
    labels = np.array(list("abc"))[y.argsort().argsort() * k // len(y)]
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    options = {"loss": loss, "n_estimators": 6, "min_samples_leaf": 20}
    ours = GradientBoostingClassifier(**options).fit(X, labels, weights)
    theirs = ensemble.GradientBoostingClassifier(**options).fit(X, labels, weights)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_)
    for name in "predict_proba", "decision_function", "apply":
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-12)
    for name in "staged_predict_proba", "staged_decision_function":
        np.testing.assert_allclose(list(getattr(ours, name)(X)), list(getattr(theirs, name)(X)))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_array_equal(list(ours.staged_predict(X))[-1], ours.predict(X))


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_a_weight_counts_as_copies(loss):
    X, y = table(300)
    counts = np.random.default_rng(0).integers(3, size=len(y))
    model = GradientBoostingRegressor(loss=loss, n_estimators=5, random_state=0)
    copied = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), copied)


def test_a_warm_start_and_a_shorter_fit_are_parts_of_a_longer_one():
    X, y = table()
    options = {"subsample": 0.5, "max_features": 2, "random_state": 3}
    whole = GradientBoostingRegressor(n_estimators=9, **options).fit(X, y)
    steps = GradientBoostingRegressor(n_estimators=4, warm_start=True, **options).fit(X, y)
    np.testing.assert_array_equal(steps.predict(X), list(whole.staged_predict(X))[3])
    steps = pickle.loads(pickle.dumps(steps)).set_params(n_estimators=9).fit(X, y)
    np.testing.assert_array_equal(steps.predict(X), whole.predict(X))
    for name in "train_score_", "oob_scores_", "oob_improvement_":
        np.testing.assert_array_equal(getattr(steps, name), getattr(whole, name))
    errors = (whole.predict(X) - y) ** 2
    assert (300 * whole.train_score_[-1] + 301 * whole.oob_score_) == pytest.approx(errors.sum())


def test_drawn_columns_that_cannot_split_are_replaced(backend):
    X, y = table(200)
    X[:, :3] = 1
    model = GradientBoostingRegressor(n_estimators=3, max_features=1, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X), boosted_predictions(X, y, 3, 3))


def test_early_stopping_stops_where_scikit_learn_does():
    X, y = table()
    options = {
        "n_iter_no_change": 3,
        "learning_rate": 0.5,
        "min_samples_leaf": 20,
        "random_state": 0,
    }
    ours = GradientBoostingRegressor(**options).fit(X, y)
    theirs = ensemble.GradientBoostingRegressor(**options).fit(X, y)
    assert ours.n_estimators_ == theirs.n_estimators_ < 100
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_)


def test_the_patch_holds_out_the_same_rows_when_some_weigh_nothing():
    (X, y), weights = table(), np.arange(601) % 3
    model = ensemble.GradientBoostingRegressor(n_iter_no_change=2, max_depth=1, random_state=0)
    expected = model.fit(X, y, weights).predict(X)
    with ran():
        np.testing.assert_allclose(model.fit(X, y, weights).predict(X), expected)


def test_a_fill_value_without_weight_does_not_stop_the_fit():
    (X, y), weights = table(), np.arange(601) % 3
    model = GradientBoostingRegressor(n_estimators=9, n_iter_no_change=2, random_state=0)
    expected = model.fit(X, y, weights).train_score_
    found = model.fit(X, np.where(weights, y, 1e300), weights).train_score_
    np.testing.assert_array_equal(found, expected)


def test_early_stopping_holds_out_whole_subjects(monkeypatch):
    X, y = table(600)
    groups, masks = np.arange(600) // 10, []

    def spy(*arguments, **options):
        masks.append(options["held_out"])
        return fit_boosting(*arguments, **options)

    monkeypatch.setattr(_boosting_base, "fit_boosting", spy)
    model = GradientBoostingClassifier(n_iter_no_change=2, random_state=0)
    model.fit(X, y > 0, groups=groups)
    assert masks[0].sum() == model.estimators_[0, 0].tree_.n_node_samples[0] / 9 == 60
    assert set(groups[masks[0]]).isdisjoint(groups[~masks[0]])


def test_an_initial_model_and_a_monitor():
    X, y = table()
    line = LinearRegression().fit(X, y).predict(X)
    model = GradientBoostingRegressor(init=LinearRegression())
    model.fit(X, y, monitor=lambda i, own, _: i == 4 and len(own.train_score_) == 5)
    np.testing.assert_allclose(model.predict(X), line + boosted_predictions(X, y - line, 5, 3))
    leaves = apply_tree(model.estimators_[4, 0]._fitted_tree(), X)
    np.testing.assert_array_equal(model.apply(X)[:, 4], leaves)


def test_progress_shows_the_loss(capsys):
    GradientBoostingRegressor(n_estimators=2, verbose=1).fit(*table(50))
    assert "loss=" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"loss": "exponential"}, {"subsample": 0}, {"init": "one"}, {"tol": -1}],
)
def test_a_bad_option_is_named_and_changes_nothing(options):
    model = GradientBoostingClassifier(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.fit(table(30)[0], np.arange(30) % 3)
    assert vars(model).keys() == model.get_params().keys()


@parametrize_with_checks(
    [
        GradientBoostingClassifier(n_estimators=10),
        GradientBoostingRegressor(n_estimators=20),
        ExtraTreesClassifier(5),
        ExtraTreesRegressor(5),
    ]
)
def test_estimator_contract(estimator, check):
    check(estimator)
