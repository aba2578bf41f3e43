"""Trees of several targets, against a search of every threshold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml.solvers.tree import cart, decision_paths, grow, rank
from fastml.solvers.tree.cart import fit_tree
from fastml.solvers.tree.predict import apply_tree
from tests.solvers.tree.test_cart import assert_optimal, assert_same_splits, awkward
from tests.support.helpers import EPOCH

pytestmark = pytest.mark.usefixtures("backend")

CRITERIA = ["gini", "entropy", "squared_error", "poisson", "absolute_error"]
each_criterion = pytest.mark.parametrize("criterion", CRITERIA)


def three_targets(n, criterion, rng, missing=True):
    """Unlike numbers of classes or unlike units, and one target that turns pure early."""
    X, y = awkward(n, 5 if criterion in CRITERIA[:2] else 0, missing=missing)
    Y = np.column_stack([1 + (X[:, 0] > 0), y, rng.integers(2, size=n)])
    return X, Y if criterion in CRITERIA[:2] else Y * [3, 1, 0.5]


@pytest.fixture(autouse=True)
def common_values_in_small_tables(monkeypatch):
    monkeypatch.setattr(rank, "choose_route", lambda _: "skip_common")


@pytest.mark.bounds
@each_criterion
@pytest.mark.parametrize("weighted", [False, True])
def test_every_split_is_the_best(criterion, weighted, rng):
    X, Y = three_targets(70, criterion, rng)
    weights = rng.exponential(size=70) * (rng.random(70) < 0.8) if weighted else None
    Y = np.asfortranarray(Y)
    Y.flags.writeable = False
    assert_optimal(fit_tree(X, Y, weights, criterion=criterion), X, Y, weights, criterion)


@each_criterion
def test_limits_hold_and_pieces_and_threads_change_nothing(criterion, rng, monkeypatch):
    X, Y = three_targets(300, criterion, rng)
    weights = rng.integers(4, size=300) * 1.0
    limits = {"criterion": criterion, "min_samples_leaf": 9, "min_weight_fraction_leaf": 0.04}
    whole = fit_tree(X, Y, weights, **limits)
    assert_optimal(whole, X, Y, weights, criterion, 9, 0.04 * weights.sum())
    for name, size in {
        "MIN_PARALLEL_WORK": 150,
        "SUBTREE_BUDGET": 1,
        "MAX_SUBTREE_NODES": 9,
    }.items():
        monkeypatch.setattr(grow, name, size)
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            tree = fit_tree(X, Y, weights, **limits)
        assert_same_splits(tree, whole)
        assert_array_equal(tree.value, whole.value)


@each_criterion
@pytest.mark.parametrize("route", ["index", "node_sort"])
def test_fetched_columns_of_a_sparse_matrix(criterion, route, rng, monkeypatch):
    monkeypatch.setattr(cart, "choose_route", lambda *_: route)
    X, Y = three_targets(60, criterion, rng, missing=False)
    tree = fit_tree(sparse.csr_array(X), Y, criterion=criterion)
    assert_optimal(tree, X, Y, None, criterion)


@each_criterion
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_copies_of_a_target_give_its_tree(criterion, splitter, rng):
    X, Y = three_targets(200, criterion, rng)
    options = {"criterion": criterion, "splitter": splitter, "min_impurity_decrease": 0.004}
    one, copies = fit_tree(X, Y[:, 1], **options), fit_tree(X, Y[:, [1, 1, 1]], **options)
    assert len(one.nodes) > 5
    assert_same_splits(copies, one)
    assert_allclose(copies.nodes["impurity"], one.nodes["impurity"], atol=1e-12)
    assert_allclose(copies.value, np.stack([one.value] * 3, axis=1))


def test_a_small_or_distant_target_is_not_lost(rng):
    X = rng.standard_normal((100, 2))
    Y = np.column_stack([1e30 * (X[:, 0] > 0), EPOCH + (X[:, 1] > 0), 1e-30 * (X[:, 1] > 1)])
    tree = fit_tree(X, Y, criterion="squared_error")
    assert len(tree.nodes) <= 11
    assert_array_equal(tree.value[apply_tree(tree, X), :, 0], Y)


@pytest.mark.parametrize(
    ("Y", "options", "error", "words"),
    [
        ([[0, 1], [1, 0]], {"monotonic_cst": [1]}, ValueError, "single target"),
        ([[0, 1], [0, 2]], {"criterion": "poisson"}, ValueError, "not positive"),
        ([[0, np.nan], [1, 0]], {"criterion": "squared_error"}, ValueError, "NaN"),
        ([[0, -1], [1, 0]], {}, ValueError, "class numbers"),
        ([[0, 2**30], [1, 0]], {}, ValueError, "too many classes"),
        ([[0, 1]], {}, ValueError, "shape"),
        (np.zeros((2, 2, 2), int), {}, ValueError, "shape"),
        (np.zeros((2, 0), int), {}, ValueError, "shape"),
    ],
)
def test_bad_targets(Y, options, error, words):
    with pytest.raises(error, match=words):
        fit_tree(np.array([[0.0], [1.0]]), Y, **options)


@pytest.mark.parametrize("far", [1e3, 1e12, 1e40])
def test_a_light_outlier_in_the_first_row_spoils_neither_mean_nor_impurity(far, rng):
    y, weights = np.r_[far, rng.normal(size=50)], np.r_[far**-3, np.ones(50)]
    tree = fit_tree(np.zeros((51, 1)), y, weights, criterion="squared_error")
    mean = np.average(y, weights=weights)
    assert tree.value[0, 0] == pytest.approx(mean, rel=1e-12)
    variance = np.average((y - mean) ** 2, weights=weights)
    assert tree.nodes["impurity"][0] == pytest.approx(variance, rel=1e-13)


@pytest.mark.bounds
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("choices", [[1, 2, 7], [0.1, 0.7, 1e6], [1, 3, 2**53]])
def test_every_node_has_the_class_weights_of_its_rows(choices, n_classes, rng):
    """Only weights that add up exactly may be found by subtracting the sibling's."""
    X, y = rng.random((70, 2)), rng.integers(n_classes, size=70)
    weights = rng.choice(choices, 70).astype(float)
    tree = fit_tree(X, y, weights)
    sums = decision_paths(tree, X).T @ (weights[:, None] * np.eye(n_classes)[y])
    np.testing.assert_allclose(tree.value, sums / sums.sum(axis=1, keepdims=True), rtol=1e-13)
