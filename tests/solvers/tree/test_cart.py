"""Equal gains make identical trees the wrong test: each node is measured against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml.reference.tree import Split, best_split, prefix_losses
from fastml.solvers.tree import cart, grow, grow_wide, rank
from fastml.solvers.tree.cart import fit_tree
from fastml.solvers.tree.predict import apply_tree, decision_paths
from fastml.solvers.tree.prune import prune_tree, pruning_path
from tests.support.helpers import EPOCH

pytestmark = pytest.mark.usefixtures("backend")

TASKS = [("gini", 2), ("gini", 5), ("entropy", 2), ("entropy", 5)]
TASKS += [("squared_error", 0), ("poisson", 0), ("absolute_error", 0)]
each_task = pytest.mark.parametrize(("criterion", "n_classes"), TASKS)


def awkward(n, n_classes, seed=0, missing=True):
    """Columns of every kind of run, and a noisy target of counts or classes."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 8))
    X[:, 1] = rng.integers(4, size=n)
    X[:, 2] *= rng.random(n) < 0.4
    X[:, 3] = X[:, 3].clip(None, 0)
    X[:, 4] = 7
    X[:, 5] = X[:, 5].round(1)
    X[:, 7] = 1
    y = rng.poisson(np.exp(0.4 * X[:, [0, 2, 3, 5]].sum(axis=1) + 0.3 * X[:, 1]))
    if missing:
        X[:, 5:][rng.random((n, 3)) < 0.1 + 0.3 * (y > 1)[:, None]] = np.nan
    return X, y % n_classes if n_classes else y * rng.uniform(0.5, 1.5, n)


def loss_of(y, weights, criterion):
    return prefix_losses(y, weights, criterion)[-1]


def assert_optimal(tree, X, y, weights, criterion, min_leaf=1, min_weight=0.0):
    weights = np.ones(len(y)) if weights is None else weights
    waiting = [(0, np.flatnonzero(weights))]
    while waiting:
        index, rows = waiting.pop()
        node, here = tree.nodes[index], (y[rows], weights[rows], criterion)
        loss, best = loss_of(*here), best_split(X[rows], *here, min_leaf, min_weight)
        assert node["n_node_samples"] == len(rows)
        assert node["weighted_n_node_samples"] == pytest.approx(weights[rows].sum())
        assert node["impurity"] * weights[rows].sum() == pytest.approx(loss, abs=1e-9)
        if node["left_child"] < 0:
            assert not np.ptp(y[rows], axis=0).any() or best.loss == np.inf
            assert (apply_tree(tree, X[rows]) == index).all()
            continue
        rule = Split(0, node["feature"], node["threshold"], bool(node["missing_go_to_left"]))
        sides = rows[rule.goes_left(X[rows])], rows[~rule.goes_left(X[rows])]
        after = sum(loss_of(y[side], weights[side], criterion) for side in sides)
        assert after == pytest.approx(best.loss, abs=1e-9)
        waiting += zip((node["left_child"], node["right_child"]), sides, strict=True)


def assert_same_splits(a, b):
    for field in "left_child", "right_child", "feature", "threshold", "missing_go_to_left":
        assert_array_equal(a.nodes[field], b.nodes[field])


@pytest.fixture(autouse=True)
def common_values_in_small_tables(monkeypatch):
    monkeypatch.setattr(rank, "choose_route", lambda _: "skip_common")


@pytest.fixture(autouse=True)
def ranked_however_small(monkeypatch):
    def choose_route(*problem):
        route = grow_wide.choose_route(*problem)
        return "index" if route == "node_sort" else route

    monkeypatch.setattr(cart, "choose_route", choose_route)


@pytest.fixture(params=["partition", "index", "node_sort"])
def each_route(request, monkeypatch):
    """Take each route, whatever `max_features` is."""
    monkeypatch.setattr(cart, "choose_route", lambda *_: request.param)


@pytest.fixture
def in_small_subtrees(monkeypatch):
    """Shrink the tasks, so that a few hundred rows are divided as millions would be."""

    def shrink():
        for name, size in {
            "MIN_PARALLEL_WORK": 150,
            "SUBTREE_BUDGET": 600,
            "MAX_SUBTREE_NODES": 9,
        }.items():
            monkeypatch.setattr(grow, name, size)
        monkeypatch.setattr(grow, "LOOKAHEAD_BUDGET", 100)
        monkeypatch.setattr(rank, "MIN_VALUES", 500)

    return shrink


@pytest.mark.bounds
@each_task
@pytest.mark.parametrize("weighted", [False, True])
def test_every_split_is_the_best(
    criterion, n_classes, weighted, rng, in_small_subtrees, each_route
):
    X, y = awkward(170, n_classes)
    weights = rng.exponential(size=170) * (rng.random(170) < 0.8) if weighted else None
    tree = fit_tree(X, y, weights, criterion=criterion)
    assert_optimal(tree, X, y, weights, criterion)
    in_small_subtrees()
    assert_same_splits(fit_tree(X, y, weights, criterion=criterion), tree)


@pytest.mark.parametrize(("criterion", "n_classes"), TASKS[:-1])
def test_large_nodes_with_a_least_leaf(criterion, n_classes, dtype, each_route):
    X, y = awkward(3000, n_classes)
    X = np.asfortranarray(X, dtype)
    tree = fit_tree(X, y, criterion=criterion, min_samples_leaf=133)
    assert_optimal(tree, X, y, None, criterion, min_leaf=133)


@pytest.mark.bounds
@pytest.mark.parametrize("n_classes", [3, 16, 17])
def test_stretches_of_one_class_are_counted_whole(n_classes, rng):
    X = rng.standard_normal((17_000, 3))
    noisy = rng.integers(n_classes, size=len(X))
    y = np.select([X[:, 0] > 0.5, X[:, 1] > 1], [n_classes - 1, min(7, n_classes - 2)], noisy)
    tree = fit_tree(X, y, criterion="entropy", min_samples_leaf=1500)
    assert_optimal(tree, X, y, None, "entropy", min_leaf=1500)


@each_task
@pytest.mark.parametrize("weighted", [False, True])
def test_least_weight_of_a_leaf(criterion, n_classes, weighted, rng):
    X, y = awkward(150, n_classes)
    weights = rng.integers(4, size=150) * 1.0 if weighted else np.ones(150)
    tree = fit_tree(X, y, weights, criterion=criterion, min_weight_fraction_leaf=0.07)
    assert_optimal(tree, X, y, weights, criterion, min_weight=0.07 * weights.sum())


@given(st.integers(1, 40), st.integers(1, 4), st.sampled_from(TASKS), st.integers(0, 2**32 - 1))
def test_any_small_table_of_ties(each_route, n, d, task, seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([-2, -1, -0.0, 0.0, 1, 3, np.nan][: rng.integers(1, 8)], (n, d))
    y = rng.integers(task[1] or 4, size=n) + (task[0] == "poisson") * (np.arange(n) == 0)
    assert_optimal(fit_tree(X, y, criterion=task[0]), X, y, None, task[0])


@each_task
@pytest.mark.parametrize("options", [{}, {"max_features": 3}, {"splitter": "random"}])
def test_weights_equal_repeats(criterion, n_classes, options, rng):
    (X, y), weights = awkward(200, n_classes), rng.integers(4, size=200)
    options = options | {"criterion": criterion, "random_state": 1}
    repeated = fit_tree(X.repeat(weights, axis=0), y.repeat(weights), **options)
    for unit in 1, 2.0**-900, 2.0**900:
        weighted = fit_tree(X, y, weights * unit, **options)
        assert_same_splits(weighted, repeated)
        assert_allclose(weighted.value, repeated.value)


@pytest.mark.bounds
@each_task
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sparse_equals_dense(criterion, n_classes, splitter, rng, each_route):
    X, y = awkward(300, n_classes, missing=False)
    stored = sparse.csr_array(X)
    stored.data[rng.random(stored.nnz) < 0.1] = 0
    X, options = stored.toarray(), {"criterion": criterion, "splitter": splitter, "max_features": 5}
    tree = fit_tree(stored, y, **options)
    assert_same_splits(tree, fit_tree(X, y, **options))
    assert_array_equal(apply_tree(tree, stored), apply_tree(tree, X))


def test_sparse_input_without_values():
    tree = fit_tree(sparse.csc_array((5, 3)), [0, 1, 0, 1, 1])
    assert_allclose(tree.value, [[0.4, 0.6]])
    assert not apply_tree(tree, sparse.csr_array((2, 3))).any()


@pytest.mark.bounds
@pytest.mark.parametrize("n", [5, 700])
@pytest.mark.parametrize(
    ("origin", "step"), [(1, 2.0**-52), (-1, 2.0**-53), (EPOCH, 1e-3), (0, 5e-324), (1e308, 1e305)]
)
def test_distinct_values_are_told_apart(n, origin, step, rng, each_route):
    ranks = rng.permutation(n)
    X, y = (origin + step * ranks)[:, None], ranks // 2 % 2
    for splitter in "best", "random":
        tree = fit_tree(X, y, splitter=splitter)
        assert_array_equal(tree.value[apply_tree(tree, X), 1], y)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_unit_and_origin_of_the_target_do_not_matter(criterion):
    X, y = awkward(300, 0)
    y = (64 * y).round() + 1
    tree = fit_tree(X, y, criterion=criterion)
    changes = [(1e-290, 0), (1e290, 0)] + [(1, 2.0**50), (-1, -EPOCH)] * (criterion != "poisson")
    for unit, origin in changes:
        moved = fit_tree(X, y * unit + origin, criterion=criterion)
        assert_same_splits(moved, tree)
        assert_allclose(moved.value, tree.value * unit + origin, rtol=1e-14)
        assert_allclose(moved.gain, tree.gain, atol=1e-13)


def test_poisson_far_from_zero_splits_as_squared_error_does():
    X, y = awkward(300, 0)
    y = (64 * y).round() + 2.0**50
    poisson = fit_tree(X, y, criterion="poisson", max_depth=3)
    assert_same_splits(poisson, fit_tree(X, y, criterion="squared_error", max_depth=3))


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_an_outlier_does_not_blur_the_other_rows(criterion):
    X, y = np.arange(41.0)[:, None], np.r_[np.full(20, 1e-20), np.full(20, 2e-20), 1e40]
    tree = fit_tree(X, y, criterion=criterion)
    assert_array_equal(tree.value[apply_tree(tree, X), 0], y)


@pytest.mark.parametrize(("criterion", "n_classes"), TASKS[1:5])
def test_same_bits_on_any_number_of_threads(criterion, n_classes, each_route):
    X, y = awkward(30_000, n_classes)
    trees = []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            trees.append(fit_tree(X, y, criterion=criterion, max_features=6, random_state=0))
    assert len({tree.nodes.tobytes() + tree.value.tobytes() for tree in trees}) == 1


@pytest.mark.parametrize("n_leaves", [2, 7, 60, 10_000])
def test_best_first_takes_the_greatest_gains(n_leaves, in_small_subtrees, each_route):
    X, y = awkward(300, 0)
    whole, frontier, taken = fit_tree(X, y, criterion="squared_error"), [0], []
    while frontier and len(taken) < n_leaves - 1:
        taken.append(frontier.pop(int(whole.gain[frontier].argmax())))
        children = whole.nodes[["left_child", "right_child"]][taken[-1]].item()
        frontier += [child for child in children if whole.nodes["left_child"][child] > 0]
    for prepare in lambda: None, in_small_subtrees:
        prepare()
        tree = fit_tree(X, y, criterion="squared_error", max_leaf_nodes=n_leaves)
        splits = tree.nodes["left_child"] > 0
        assert_array_equal(tree.nodes["threshold"][splits], whole.nodes["threshold"][sorted(taken)])
        assert_array_equal(
            np.bincount(apply_tree(tree, X))[~splits], tree.nodes["n_node_samples"][~splits]
        )


def test_features_and_thresholds_are_drawn_uniformly(each_route):
    X, y = np.tile(np.arange(11.0)[:, None], 4), np.arange(11) % 2
    options = {"max_depth": 1, "max_features": 1, "splitter": "random"}
    roots = np.array([fit_tree(X, y, random_state=i, **options).nodes[0] for i in range(400)])
    assert_allclose(np.bincount(roots["feature"]), 100, atol=30)
    assert_allclose(np.histogram(roots["threshold"], 4, (0, 10))[0], 100, atol=30)


def test_max_features_hides_the_other_columns(rng, each_route):
    X = rng.standard_normal((60, 10))
    X[:, 5:] = 0
    trees = [fit_tree(X, X[:, 2] > 0, max_features=4, random_state=i) for i in range(300)]
    assert np.mean([tree.nodes["feature"][0] == 2 for tree in trees]) == pytest.approx(
        0.4, abs=0.08
    )


@pytest.mark.bounds
def test_random_thresholds_route_rows_as_they_were_grown(each_route):
    X, y = awkward(300, 3)
    tree = fit_tree(X, y, splitter="random", min_samples_leaf=3)
    assert_array_equal(decision_paths(tree, X).sum(axis=0), tree.nodes["n_node_samples"])
    assert tree.nodes["n_node_samples"].min() >= 3


@pytest.mark.bounds
def test_codes_of_every_width_and_in_hash_tables(rng, monkeypatch):
    monkeypatch.setattr(cart, "choose_route", lambda *_: "index")
    n = 70_001
    X = np.column_stack([rng.integers(k, size=n) for k in (2, 4, 9, 200, 3000, 2**40, 2**40)]) - 1.0
    X[:, 6] *= rng.random(n) < 0.02
    weights = np.zeros(n)  # few enough rows for the reference, and for every node to sort them
    weights[rng.choice(n, 2500)] = weights[np.flatnonzero(X[:, 6])[:600]] = weights[-1] = 1
    y = ((np.median(X, axis=0) < X).sum(axis=1) + rng.random(n)).round()
    tree = fit_tree(X, y, weights, criterion="squared_error", min_samples_leaf=12)
    assert set(tree.nodes["feature"]) == {-2, *range(7)}
    assert_optimal(tree, X, y, weights, "squared_error", min_leaf=12)


@pytest.mark.bounds
def test_codes_of_mixed_widths_fill_several_panels(rng, monkeypatch):
    monkeypatch.setattr(cart, "choose_route", lambda *_: "index")
    monkeypatch.setattr(grow_wide, "MAX_VALUES", 2000)
    X = rng.integers(rng.choice([2, 3, 12, 200, 10**6], 200), size=(400, 200)) - 1.0
    y = rng.standard_normal(400)
    tree = fit_tree(X, y, criterion="squared_error", min_samples_leaf=8)
    assert_optimal(tree, X, y, np.ones(400), "squared_error", min_leaf=8)


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csc_array])
def test_nodes_that_sort_find_the_splits_of_an_index(container, dtype, rng, monkeypatch):
    n, info = 1500, np.finfo(dtype)
    X = rng.standard_normal((n, 48)).astype(dtype) * (rng.random((n, 48)) < 0.9)
    X[:, 0::6] *= 2.0 ** rng.integers(info.minexp - 9, info.maxexp - 3, (n, 8))
    X[:, 1::6] = 1 + info.eps * rng.integers(3, size=(n, 8))
    X[:, 2::6] = rng.choice([-info.max, -0.0, 0.0, info.max], (n, 8))
    X[:, 3::6] = rng.choice([-2, 2], (n, 8))
    if container is not sparse.csc_array:
        X[::9, ::5] = np.nan
    X, y = container(X), rng.integers(2, size=n)
    indexed = fit_tree(X, y, max_features=3)
    monkeypatch.setattr(cart, "choose_route", lambda *_: "node_sort")
    assert_same_splits(fit_tree(X, y, max_features=3), indexed)


def test_a_shallow_tree_on_few_columns_ranks_none(rng, monkeypatch):
    routes = []

    def choose_route(*problem):
        routes.append(grow_wide.choose_route(*problem))
        return routes[-1]

    monkeypatch.setattr(cart, "choose_route", choose_route)
    X, y = rng.random((100, 400)), rng.integers(2, size=100)
    assert fit_tree(X, y, max_features="sqrt", max_depth=3).depth.max() == 3
    assert routes == ["node_sort"]


@pytest.mark.bounds
def test_draws_go_on_until_a_column_varies(rng, in_small_subtrees):
    X = np.ones((300, 90))
    X[:, [17, 61]] = rng.random((300, 2))
    y = rng.integers(3, size=300)
    tree = fit_tree(X, y, max_features=3)
    assert_array_equal(tree.value[apply_tree(tree, X)].argmax(axis=1), y)
    in_small_subtrees()
    assert_same_splits(fit_tree(X, y, max_features=3), tree)


def test_pruning_minimises_cost_complexity():
    X, y = awkward(400, 3)
    tree = fit_tree(X, y)
    path = pruning_path(tree)

    def risks(nodes):
        return nodes["impurity"] * nodes["weighted_n_node_samples"] / 400

    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        least = risks(tree.nodes) + alpha
        for i, (left, right, *_) in reversed(list(enumerate(tree.nodes.tolist()))):
            least[i] = min(least[i], least[left] + least[right]) if left > 0 else least[i]
        pruned = prune_tree(tree, alpha)
        leaves = pruned.nodes[np.unique(apply_tree(pruned, X))]
        assert 2 * len(leaves) - 1 == len(pruned.nodes)
        assert risks(leaves).sum() + alpha * len(leaves) == pytest.approx(least[0])
        assert risks(leaves).sum() >= impurity - 1e-12
    assert len(pruned.nodes) == 1


def test_input_is_unchanged(rng):
    (X, y), weights = awkward(100, 0), rng.random(100)
    for array in X, y, weights:
        array.flags.writeable = False
    tree = fit_tree(X, y, weights, criterion="absolute_error")
    assert_array_equal(tree.value[apply_tree(tree, X), 0], y)


def test_verbose_counts_every_row(capsys, in_small_subtrees):
    in_small_subtrees()
    fit_tree(*awkward(300, 2), verbose=1)
    assert "300/300" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": [[np.inf], [0]]}, "infinity"),
        ({"X": sparse.csr_array([[np.nan], [1]])}, "NaN"),
        ({"X": np.empty((0, 2))}, "empty"),
        ({"y": [0, 1, 1]}, "shape"),
        ({"y": [0, -1]}, "class numbers"),
        ({"y": [0.5, 1]}, "class numbers"),
        ({"y": [0, np.nan], "criterion": "squared_error"}, "NaN"),
        ({"y": [3, -1], "criterion": "poisson"}, "negative"),
        ({"sample_weight": [1, 0], "criterion": "poisson"}, "not positive"),
        ({"sample_weight": [1, -1]}, "Negative"),
        ({"criterion": "twoing"}, "criterion"),
        ({"max_depth": 0}, "max_depth"),
        ({"min_samples_split": 1}, "min_samples_split"),
        ({"min_samples_leaf": 1.0}, "min_samples_leaf"),
        ({"max_features": "all"}, "max_features"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
        ({"monotonic_cst": [1, 0]}, "one entry for each"),
        ({"monotonic_cst": [0.5]}, "-1, 0 or 1"),
        ({"monotonic_cst": [1], "y": [0, 2]}, "multiclass"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        fit_tree(**({"X": [[0.0], [1.0]], "y": [0, 1]} | change))
