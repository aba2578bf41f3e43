"""Thresholds lie on float32's rounding boundaries, and in the middle if nothing is gained."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastml
from fastml.ensemble import RandomForestRegressor
from fastml.reference.tree import threshold_between
from fastml.solvers.tree import cart, grow, rank
from fastml.solvers.tree.cart import fit_tree
from fastml.solvers.tree.predict import apply_tree
from tests.support.helpers import EPOCH

pytestmark = pytest.mark.usefixtures("backend")


def root_threshold(low, high):
    return fit_tree(np.array([[low], [high]]), np.arange(2)).nodes["threshold"][0]


def with_float32_thresholds(tree):
    nodes = tree.nodes.copy()
    nodes["threshold"] = nodes["threshold"].astype(np.float32)
    return tree._replace(nodes=nodes)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_a_row_and_its_float32_cast_reach_the_same_leaf(rng, form, splitter):
    X = rng.integers(-20, 20, (200, 3)) * (rng.random((200, 3)) < 0.6) * [0.1, 0.37, 1e-5]
    tree = fit_tree(form(X), rng.integers(2, size=200), splitter=splitter)
    splits = tree.nodes[tree.nodes["feature"] >= 0]
    new = rng.integers(-40, 40, (5000, 3)) * [0.05, 0.185, 5e-6]
    # Rows at each threshold, and next to it in both precisions.
    for step in 0, 2.0**-52, -(2.0**-52), 2.0**-25, -(2.0**-25):
        picked = rng.choice(splits, 5000)
        rows = new.copy()
        rows[np.arange(5000), picked["feature"]] = picked["threshold"] * (1 + step)
        leaves, cast = apply_tree(tree, rows), rows.astype(np.float32)
        assert_array_equal(apply_tree(tree, cast), leaves)
        assert_array_equal(apply_tree(with_float32_thresholds(tree), cast), leaves)


def test_a_forest_on_a_grid_predicts_alike_in_float32(rng):
    X = rng.integers(30, size=(400, 3)) * 0.1
    forest = RandomForestRegressor(5, random_state=0).fit(X[:200], rng.random(200))
    assert_array_equal(forest.apply(X.astype(np.float32)), forest.apply(X))


@pytest.mark.parametrize("steps", [1, 2, 3, 1000])
@pytest.mark.parametrize("start", [-1.0000001, -1e-45, 0.0, 0.1, 0.99999994, 3e38])
def test_float32_neighbours_get_a_boundary(start, steps):
    low = high = np.float32(start)
    for _ in range(steps):
        high = np.nextafter(high, np.inf)
    threshold = root_threshold(low, high)
    assert threshold == threshold_between(float(low), float(high))
    assert low <= np.float32(threshold) < np.float32(np.nextafter(threshold, np.inf)) <= high


@pytest.mark.parametrize(
    ("low", "high"), [(EPOCH, EPOCH + 1), (EPOCH + 60, EPOCH + 120), (1e300, 3e300), (0, 2e-300)]
)
def test_a_gap_that_float32_cannot_resolve_keeps_its_midpoint(low, high):
    assert root_threshold(low, high) == low / 2 + high / 2 == threshold_between(low, high)


def test_a_value_on_the_midpoint_goes_left():
    for step in range(20):
        middle = (step + 0.5) / 10
        assert middle <= root_threshold(step / 10, (step + 1) / 10) < middle * 1.0000002


def test_no_float32_value_changes_sides_in_a_fit_to_float32(rng):
    for low, high in np.sort(rng.normal(size=(50, 2)).astype(np.float32)).tolist():
        middle, threshold = (low + high) / 2, root_threshold(low, high)
        nearest = float(np.float32(middle))
        assert (nearest <= threshold) == (nearest <= middle)
        assert threshold == threshold_between(low, high)


def test_the_absolute_error_of_tied_targets_makes_no_chain(rng):
    X, y = rng.normal(size=(2000, 5)), rng.poisson(0.1, 2000).astype(float)
    tree = fit_tree(X, y, criterion="absolute_error")
    assert tree.depth.max() < 60
    assert_array_equal(tree.value[apply_tree(tree, X), 0], y)


@pytest.mark.bounds
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("criterion", "k"),
    [("gini", 2), ("entropy", 3), ("squared_error", 2), ("poisson", 2), ("absolute_error", 2)],
)
def test_splits_that_gain_nothing_halve_the_node(criterion, k, weighted):
    """Every value of x has each target once."""
    X, y = np.arange(256.0).repeat(k)[:, None], np.tile(np.arange(k), 256)
    weights = 0.1 + 0.7 * y if weighted else None
    assert fit_tree(X, y, criterion=criterion, sample_weight=weights).depth.max() == 8


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["index", "partition"])
def test_the_even_split_depends_on_neither_layout_nor_copies(rng, monkeypatch, route):
    monkeypatch.setattr(cart, "choose_route", lambda *_: route)
    X = (rng.integers(-9, 9, (150, 3)) * (rng.random((150, 3)) < 0.5)).repeat(2, 0) * 1.0
    y, copies = np.arange(300) % 2, rng.integers(1, 4, 150).repeat(2)
    trees = [fit_tree(X.repeat(copies, 0), y.repeat(copies))]
    monkeypatch.setattr(rank, "choose_route", lambda _: "skip_common")
    monkeypatch.setattr(grow, "MIN_PARALLEL_WORK", 50)
    with fastml.config_context(n_threads=3):
        trees += [fit_tree(table, y, sample_weight=copies) for table in (X, sparse.csc_array(X))]
    for tree in trees[1:]:
        assert_array_equal(*(t.nodes[["feature", "threshold"]] for t in (tree, trees[0])))


def test_the_even_split_is_not_taken_where_it_is_forbidden():
    X, y = np.arange(11.0)[:, None], np.r_[np.zeros(9), 10, 1]
    assert fit_tree(X, y, criterion="poisson").value.min() == 1  # no leaf may predict zero
