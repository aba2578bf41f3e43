"""Splits on categories, in trees, forests and boosting."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.inspection import partial_dependence

from fastml import ensemble
from fastml.plot import cart_tree
from fastml.reference.tree import prefix_losses
from fastml.solvers.boosting import boosted_scores, fit_boosting
from fastml.solvers.tree import apply_tree, cart, decision_paths, fit_tree, grow, prune_tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor

MODELS = [
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
]


def patients(n=300):
    rng = np.random.default_rng(0)
    ward = rng.choice(list("abcdef"), n)
    frame = pd.DataFrame({"age": rng.integers(20, 80, n), "ward": ward})
    return frame, np.isin(ward, ["b", "e"]) * 1


def coded(n, counts, seed=0):
    """Columns of codes with missing values, and a real target that depends on all of them."""
    rng = np.random.default_rng(seed)
    codes = np.column_stack([rng.integers(k or 50, size=n) for k in counts])
    y = sum(rng.standard_normal(codes.max() + 1)[column] for column in codes.T)
    return np.where(rng.random(codes.shape) < 0.1, np.nan, codes), y + rng.standard_normal(n)


@pytest.mark.bounds
@pytest.mark.parametrize(
    ("criterion", "k"),
    [
        ("gini", 2),
        ("entropy", 2),
        ("gini", 4),
        ("entropy", 4),
        ("squared_error", 1),
        ("poisson", 1),
        ("squared_error", 2),
    ],
)
def test_the_best_of_all_subsets_is_found(backend, criterion, k):
    X, y = coded(200, [6])
    weights, codes = np.random.default_rng(1).uniform(0.2, 2, len(y)), np.nan_to_num(X[:, 0], nan=6)
    if criterion in ("gini", "entropy"):
        y = y.argsort().argsort() * 2 * k // len(y) % k
    else:
        y = np.column_stack([y, y**2]) if k == 2 else abs(y)
    nodes = fit_tree(X, y, weights, criterion=criterion, max_depth=1, n_categories=[6]).nodes
    subsets = (s for size in (1, 2, 3) for s in itertools.combinations(range(7), size))
    sides = ((np.isin(codes, s), ~np.isin(codes, s)) for s in subsets)
    best = min(sum(prefix_losses(y[m], weights[m], criterion)[-1] for m in two) for two in sides)
    assert nodes["impurity"][1:] @ nodes["weighted_n_node_samples"][1:] == pytest.approx(best)


def test_poisson_subsets_of_several_targets_leave_no_side_with_only_zeros(backend):
    X, y = np.arange(4.0)[:, None], np.array([[9, 5], [5, 1], [1, 0], [0, 0]], float)
    leaves = apply_tree(fit_tree(X, y, criterion="poisson", max_depth=1, n_categories=[4]), X)
    assert (leaves == leaves[0]).tolist() == [True, False, False, False]


def test_many_categories_are_ordered_by_each_class(backend):
    codes = np.arange(400) % 40
    labels = np.where(codes % 2, 1, codes % 4)
    tree = fit_tree(codes[:, None] * 1.0, labels, np.full(400, 0.5), max_depth=2, n_categories=[40])
    assert tree.nodes["n_node_samples"][1] == 200
    np.testing.assert_array_equal(
        tree.value[apply_tree(tree, codes[:, None] * 1.0)].argmax(1), labels
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"splitter": "random"},
        {"max_features": 1},
        {"max_features": 1, "max_depth": 2},
        {"max_leaf_nodes": 9},
    ],
)
@pytest.mark.parametrize("backend", ["cython"], indirect=True)
def test_rows_reach_the_leaves_that_were_grown_on_them(backend, monkeypatch, options):
    counts = [3, 0, 40, 70, 0, 2, 5, 33]
    X, y = coded(900, counts)
    whole = fit_tree(X, y, criterion="squared_error", n_categories=counts, **options)
    for tree in whole, prune_tree(whole, 0.05):
        np.testing.assert_array_equal(decision_paths(tree, X).sum(0), tree.nodes["n_node_samples"])
    monkeypatch.setattr(grow, "MIN_PARALLEL_WORK", 64)
    shared = fit_tree(X, y, criterion="squared_error", n_categories=counts, **options)
    np.testing.assert_array_equal(shared.left_categories, whole.left_categories)


@pytest.mark.bounds
def test_boosting_finds_the_same_subsets_from_histograms(backend, monkeypatch):
    counts = [3, 0, 40, 70]
    X, y = coded(2000, counts)
    options = {"n_estimators": 4, "n_categories": counts, "subsample": 0.8, "random_state": 0}
    model = fit_boosting(X, y, **options)
    errors = (boosted_scores(model, X)[:, 0] - y) ** 2
    assert errors.mean() == pytest.approx(0.8 * model.train_loss[-1] + 0.2 * model.oob_loss[-1])
    monkeypatch.setattr(cart, "histogram_sizes", lambda *_: None)
    np.testing.assert_allclose(fit_boosting(X, y, **options).train_loss, model.train_loss)


@pytest.mark.parametrize("kind", MODELS)
def test_text_categories_and_codes_give_the_same_model(kind):
    frame, y = patients()
    options = {"random_state": 0} | (
        {"n_estimators": 30} if hasattr(kind(), "n_estimators") else {}
    )
    model = kind(categorical_features="from_dtype", **options).fit(frame, y)
    expected = model.predict(frame)
    np.testing.assert_array_equal(expected.round(), y)
    assert model.is_categorical_.tolist() == [False, True]
    assert model.categories_[1].tolist() == list("abcdef")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), expected)
    codes = np.column_stack([frame["age"], frame["ward"].map(ord)])
    for X, chosen in [
        (frame.astype({"ward": "category"}), "from_dtype"),
        (pl.DataFrame(frame.to_dict("list")), ["ward"]),
        (codes, [1]),
        (frame.to_numpy(), [False, True]),
    ]:
        found = kind(categorical_features=chosen, **options).fit(X, y).predict(X)
        np.testing.assert_array_equal(found, expected)


def test_missing_new_and_absent_categories():
    def answers(values, y, new):
        tree = DecisionTreeRegressor(categorical_features=[0]).fit([[v] for v in values], y)
        return tree.predict([[v] for v in new]).tolist()

    assert answers(["a", "a", "a", "b", None], [1, 1, 1, 5, 5], ["z", None, "a"]) == [5, 5, 1]
    assert answers(["a", "b", "b"], [1, 5, 5], ["z", None]) == [5, 5]
    assert answers(["a", "a", "b"], [1, 1, 5], ["z", None]) == [1, 1]
    X, y = [[0, "a"], [0, "b"], [0, "b"], [1, "c"], [1, "a"]], [1, 2, 2, 90, 90]
    assert DecisionTreeRegressor(categorical_features=[1]).fit(X, y).predict([[0, "c"]]) == [2]


def test_a_tree_is_printed_with_its_categories():
    frame, y = patients()
    tree = DecisionTreeClassifier(categorical_features=["ward"]).fit(frame, y)
    assert tree.export_text().splitlines() == [
        f"ward in {{a, c, d, f}}: 0 ({np.sum(y == 0)} rows, 100%)",
        f"ward in {{b, e}}: 1 ({y.sum()} rows, 100%)",
    ]


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"criterion": "absolute_error"}, [[0], [1]], "absolute_error"),
        ({"monotonic_cst": [1]}, [[0], [1]], "monotonic"),
        ({}, sparse.csr_array([[0.0], [1.0]]), "sparse"),
        ({}, np.arange(1024)[:, None], "'x0' has 1024 categories"),
        ({"categorical_features": ["ward"]}, [[0], [1]], "no column"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, X, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(**{"categorical_features": [0]} | options).fit(
            X, np.arange(np.shape(X)[0])
        )


@pytest.mark.parametrize("code", [-1, 0.5, 2])
def test_the_solver_checks_its_codes(code):
    with pytest.raises(ValueError, match="whole numbers from 0 to 1"):
        fit_tree(np.array([[0.0], [code]]), [0, 1], n_categories=[2])


def test_a_tree_is_drawn_with_its_categories():
    frame, y = patients()
    frame.loc[:9, "ward"], y[:10] = None, 1
    tree = DecisionTreeRegressor(categorical_features=["ward"]).fit(frame, y)
    texts = [text.get_text() for text in cart_tree(tree, ax=Figure().subplots()).texts]
    assert [text.splitlines()[0] for text in texts] == [
        "all rows",
        "ward in {a, c, d, f}",
        "ward in {b, e} or missing",
    ]


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, ensemble.GradientBoostingRegressor])
def test_partial_dependence_on_categories(kind):
    frame, y = patients()
    model = kind(categorical_features=["ward"]).fit(frame, y)
    found = partial_dependence(model, frame, ["ward"], categorical_features=["ward"])["average"][0]
    np.testing.assert_allclose(found - found[0], [0, 1, 0, 0, 1, 0], atol=1e-3)
