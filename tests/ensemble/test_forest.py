import joblib
import numpy as np
import pytest
import sklearn.ensemble
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml._layouts.tree import NODE
from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.solvers.forest import fit as forest_solver
from fastml.solvers.tree import predict as tree_apply
from fastml.tree import DecisionTreeClassifier
from tests.support.helpers import EPOCH, blobs, run_python
from tests.support.interrupts import ended_by_ctrl_c

each_forest = pytest.mark.parametrize("Forest", [RandomForestClassifier, RandomForestRegressor])
DRAWS = "A bootstrap of weighted rows equals one of repeated rows only in distribution."


def output(forest, X):
    return getattr(forest, "predict_proba", forest.predict)(X)


def nodes(forest):
    return [tree.tree_.__getstate__()["nodes"][list(NODE.names)].tolist() for tree in forest]


@parametrize_with_checks(
    [
        RandomForestClassifier(5),
        RandomForestRegressor(5),
        RandomForestRegressor(2, bootstrap=False),
    ],
    expected_failed_checks=lambda forest: {
        f"check_sample_weight_equivalence_on_{kind}_data": DRAWS
        for kind in ("dense", "sparse")
        if forest.bootstrap
    },
)
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.bounds
@each_forest
@pytest.mark.parametrize("shape", [(301, 5), (67, 150)])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_each_tree_is_the_tree_of_its_sample(Forest, shape, bootstrap, backend, dtype, rng):
    X, y = blobs(*shape, 2, spread=0.3, dtype=dtype)
    X[rng.random(shape) < 0.3], X[::7, 1] = 0, np.nan
    options = {"max_features": "sqrt", "min_samples_leaf": 2, "ccp_alpha": 1e-3, "random_state": 0}
    forest = Forest(4, bootstrap=bootstrap, **options).fit(X, y)
    counts = [np.bincount(rows, minlength=len(y)) for rows in forest.estimators_samples_]
    alone = [clone(tree).fit(X, y, count) for tree, count in zip(forest, counts, strict=True)]
    assert nodes(forest) == nodes(alone)
    assert_allclose(output(forest, X), np.mean([output(tree, X) for tree in alone], axis=0))
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in alone])


@pytest.mark.parametrize("max_samples", [None, 0.5, 300])
def test_agrees_with_scikit_learn_where_only_the_rows_are_drawn(max_samples):
    X, y = load_diabetes(return_X_y=True)
    X = X.astype(np.float32)
    options = {"min_samples_leaf": 20, "max_samples": max_samples, "oob_score": True}
    ours = RandomForestRegressor(30, random_state=0, **options).fit(X, y)
    theirs = sklearn.ensemble.RandomForestRegressor(30, random_state=0, **options).fit(X, y)
    assert_array_equal(ours.estimators_samples_, np.sort(theirs.estimators_samples_))
    for name in "oob_prediction_", "oob_score_", "feature_importances_":
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert_allclose(ours.predict(X), theirs.predict(X))
    (paths, starts), expected = ours.decision_path(X), theirs.decision_path(X)
    assert (type(paths), (paths != expected[0]).nnz) == (type(expected[0]), 0)
    assert_array_equal(starts, expected[1])
    means = [partial_dependence(f, X, [2, 8], grid_resolution=7).average for f in (ours, theirs)]
    assert_allclose(*means)


def test_drawn_rows_are_int32_and_too_many_are_refused():
    X, y = load_iris(return_X_y=True)
    assert RandomForestClassifier(2).fit(X, y).estimators_samples_[0].dtype == np.int32
    forest = RandomForestClassifier(2, max_samples=10**14).fit(X, y)
    with pytest.raises(MemoryError, match="rows for each tree"):
        _ = forest.estimators_samples_


@pytest.mark.parametrize("max_features", ["sqrt", 4])
def test_as_accurate_as_scikit_learn(max_features):
    X, y = load_digits(return_X_y=True)
    options = {"max_features": max_features, "oob_score": True, "random_state": 0}
    ours = RandomForestClassifier(60, **options).fit(X, y)
    theirs = sklearn.ensemble.RandomForestClassifier(60, **options).fit(X, y)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.012)
    assert np.corrcoef(ours.feature_importances_, theirs.feature_importances_)[0, 1] > 0.95
    sizes = [np.mean([tree.get_n_leaves() for tree in forest]) for forest in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.04)


@each_forest
@pytest.mark.parametrize("width", [6, 160])
def test_same_bits_on_any_number_of_threads(Forest, width, backend, monkeypatch):
    X, y = blobs(2000, width, 3, spread=0.3)
    X.flags.writeable = y.flags.writeable = False

    def bits(n_jobs):
        forest = Forest(6, max_features="sqrt", n_jobs=n_jobs, random_state=1).fit(X, y)
        return output(forest, X + 0.1).tobytes()

    expected = bits(1)
    assert bits(2) == bits(5) == expected
    monkeypatch.setattr(forest_solver, "spare_memory", lambda: 1)
    assert bits(2) == expected


@pytest.mark.bounds
@pytest.mark.parametrize("width", [9, 400])
def test_sparse_equals_dense(width, backend, rng):
    X = sparse.random_array((1100, width), density=0.05, rng=rng, format="csr")
    y, dense = rng.integers(3, size=1100), np.asfortranarray(X.toarray())
    forests = [RandomForestClassifier(2, random_state=0).fit(table, y) for table in (X, dense)]
    assert nodes(forests[0]) == nodes(forests[1])
    with fastml.config_context(n_threads=2):
        assert_array_equal(forests[0].predict_proba(X), forests[0].predict_proba(dense))


@pytest.mark.bounds
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_number_of_rows_reach_scikit_learns_leaves(order, backend, rng, monkeypatch):
    monkeypatch.setattr(tree_apply, "STEPS_AT_ONCE", 4000)
    X = rng.random((400, 20), np.float32)
    X[rng.random(X.shape) < 0.1] = np.nan
    forest = RandomForestRegressor(2, random_state=0).fit(X, rng.standard_normal(400))
    for n in 1, 33, 64, 65, 400:
        expected = [tree.tree_.apply(X[:n]) for tree in forest]
        assert_array_equal(forest.apply(np.array(X[:n], order=order)).T, expected)


@given(st.integers(1, 30), st.sampled_from([1, 3, 40]), st.integers(0, 2**32 - 1))
def test_each_tree_fits_the_rows_that_it_drew(n, d, seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 0, 1, 2, np.nan], (n, d))
    y = np.nan_to_num(X, nan=3) @ rng.random(d)
    forest = RandomForestRegressor(3, max_features=1, random_state=seed).fit(EPOCH + X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert_allclose(tree.predict(EPOCH + X[rows]), y[rows])


@each_forest
def test_a_weight_of_zero_is_absence(Forest, rng):
    X, y = blobs(200, 4, 3, spread=0.5, seed=1)
    for weights in rng.integers(2, size=200), rng.integers(4, size=200) * 1e-200:
        kept, forest = weights > 0, Forest(30, oob_score=True, random_state=0)
        whole, part = clone(forest).fit(X, y, weights), forest.fit(X[kept], y[kept], weights[kept])
        assert_array_equal(output(whole, X), output(part, X))
        assert whole.oob_score_ == part.oob_score_


@pytest.mark.parametrize("max_samples", [1.0, 50.0])
def test_weights_are_the_chances_of_being_drawn(max_samples):
    weights = np.array([1.0, 0, 2, 5])
    forest = RandomForestRegressor(300, max_samples=max_samples, random_state=0)
    forest.fit(np.ones((4, 1)), np.arange(4), weights)
    expected, weights[:] = weights * max_samples, 1
    counts = np.array([np.bincount(rows, minlength=4) for rows in forest.estimators_samples_])
    assert_array_equal(counts.sum(axis=1), expected.sum())
    assert_allclose(counts.mean(axis=0), expected, rtol=0.15)
    assert forest.predict([[1]]) == pytest.approx(counts.sum(axis=0) @ np.arange(4) / counts.sum())


def test_a_share_of_tiny_weights_warns():
    with pytest.warns(UserWarning, match="only 1 draw"):
        RandomForestRegressor(1, max_samples=0.5).fit(*blobs(100, 2, 2), np.full(100, 0.01))


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {"rare": 9}])
def test_class_weights_level_the_classes(class_weight, bootstrap):
    X, y = np.ones((500, 1)), ["rare"] * 50 + ["usual"] * 450
    forest = RandomForestClassifier(
        20, class_weight=class_weight, bootstrap=bootstrap, random_state=0
    )
    drawn = bootstrap and class_weight != "balanced_subsample"
    assert_allclose(forest.fit(X, y).predict_proba([[1]]), 0.5, atol=0.02 if drawn else 1e-12)


def test_a_sample_may_lack_a_class_or_any_positive_count():
    X, y = np.arange(20.0)[:, None], np.arange(20) == 19
    classifier = RandomForestClassifier(class_weight="balanced_subsample", random_state=0)
    regressor = RandomForestRegressor(criterion="poisson", random_state=0)
    assert_array_equal(classifier.fit(X, y).predict(X), y)
    assert regressor.fit(X, y).predict(X).mean() == pytest.approx(0.05, abs=0.02)


@each_forest
def test_out_of_bag_estimates_come_from_the_other_trees(Forest, rng):
    (X, y), weights = blobs(200, 4, 3, spread=0.5), rng.uniform(1, 3, 200)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest = Forest(4, oob_score=True, random_state=0).fit(sparse.csc_array(X), y, weights)
    unseen = np.array([~np.isin(np.arange(200), rows) for rows in forest.estimators_samples_])
    each, known = np.array([output(tree, X) for tree in forest]), unseen.any(axis=0)
    expected = np.array([each[unseen[:, i], i].mean(axis=0) for i in np.flatnonzero(known)])
    if Forest is RandomForestClassifier:
        found, metric, predicted = forest.oob_decision_function_, accuracy_score, expected.argmax(1)
    else:
        found, metric, predicted = forest.oob_prediction_, r2_score, expected
    assert_allclose(found[known], expected)
    assert np.isnan(found[~known]).all()
    assert forest.oob_score_ == pytest.approx(
        metric(y[known], predicted, sample_weight=weights[known])
    )
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest.set_params(oob_score=mean_absolute_error).fit(X, y, weights)
    assert forest.oob_score_ == pytest.approx(mean_absolute_error(y[known], predicted))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_score_")


@each_forest
def test_a_warm_start_gives_the_forest_of_one_fit(Forest):
    X, y = blobs(100, 4, 3, spread=0.5)
    whole = Forest(30, oob_score=True, random_state=0).fit(X, y)
    forest = Forest(10, warm_start=True, random_state=0).fit(X, y)
    first = forest[0]
    forest.set_params(n_estimators=30, oob_score=True).fit(X, y)
    assert (nodes(forest), forest.oob_score_, forest[0]) == (nodes(whole), whole.oob_score_, first)
    with pytest.warns(UserWarning, match="adds no tree"):
        forest.fit(X, y)
    refused = [
        (29, X, y, "cannot cut"),
        (31, X[:, :2], y, "features"),
        (31, X[1:], y[1:], "same rows"),
    ]
    refused += [(31, X, y + 1, "classes")] * (Forest is RandomForestClassifier)
    for n_estimators, *data, cause in refused:
        with pytest.raises(ValueError, match=cause):
            forest.set_params(n_estimators=n_estimators).fit(*data)
    assert nodes(forest) == nodes(whole)


def test_monotonic_constraints_hold_for_the_mean(rng):
    X = rng.standard_normal((300, 30))
    forest = RandomForestClassifier(10, max_features=2, monotonic_cst=[-1] + [0] * 29)
    forest.set_params(random_state=0).fit(X, np.sin(3 * X[:, 0]) > X[:, 0])
    change = forest.predict_proba(X + np.eye(30)[0]) - forest.predict_proba(X)
    assert change[:, 1].min() < change[:, 1].max() <= 0


@each_forest
def test_shap_and_inspection_accept_the_forests(Forest):
    import shap

    X, y = load_iris(return_X_y=True, as_frame=True)
    X = (10 * X).round()
    forest = Forest(8, max_depth=3, random_state=0).fit(X, y)
    explainer = shap.TreeExplainer(forest)
    total = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
    assert_allclose(total, output(forest, X), atol=1e-12)
    importance = permutation_importance(forest, X, y, n_repeats=2, random_state=0)
    assert X.columns[importance.importances_mean.argmax()].startswith("petal")
    assert np.ptp(partial_dependence(forest, X, [X.columns[3]], grid_resolution=4).average) > 0.2


@each_forest
def test_scikit_learn_neither_builds_nor_casts(Forest, monkeypatch):
    for ancestor in Forest.__mro__:
        if ancestor.__module__.startswith("sklearn.ensemble"):
            for name, member in list(vars(ancestor).items()):
                if callable(member) and not name.startswith(("__", "set_")):
                    monkeypatch.setattr(ancestor, name, None)
    X, y = EPOCH + np.arange(40.0)[:, None], np.arange(40) // 20
    forest = Forest(30, oob_score=True, random_state=0).fit(X, y)
    assert min(forest.score(X, y), forest.oob_score_) > 0.9
    assert all(type(tree).__module__ == "fastml.tree" for tree in forest)


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 0},
        {"criterion": "poisson"},
        {"max_features": 0},
        {"bootstrap": "yes"},
        {"oob_score": "accuracy"},
        {"bootstrap": False, "oob_score": True},
        {"max_samples": 5, "bootstrap": False},
        {"max_samples": 0.0},
        {"max_samples": 1e300},
        {"class_weight": "even"},
        {"ccp_alpha": -1},
        {"n_jobs": 0},
        {"warm_start": None},
    ],
    ids=str,
)
def test_a_bad_option_is_named_and_changes_nothing(options):
    forest = RandomForestClassifier(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        forest.fit([[0], [1]], [0, 1])
    assert vars(forest).keys() == forest.get_params().keys()


def test_edited_trees_reach_no_kernel_out_of_bounds():
    X, y = blobs(50, 3, 3)
    forest = RandomForestClassifier(3).fit(X, y)
    forest[1].tree_.feature[0] = 10**9
    with pytest.raises(ValueError, match="damaged"):
        forest.predict(X)
    forest.estimators_[1] = DecisionTreeClassifier().fit(X, y * 0)
    with pytest.raises(ValueError, match="same classes"):
        forest.predict(X)


def test_verbose_counts_the_trees(capsys):
    RandomForestRegressor(7, verbose=1).fit(*blobs(50, 3, 3))
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(60_000, 10), (5_000, 200)])
def test_ctrl_c_ends_a_fit(shape, rng):
    X, y = rng.random(shape), rng.integers(5, size=shape[0])
    forest = RandomForestClassifier(10_000)
    with fastml.config_context(backend="cython", n_threads=2), ended_by_ctrl_c(0.3):
        forest.fit(X, y)
    assert not hasattr(forest, "estimators_")


def test_dask_workers_grow_the_same_forest(monkeypatch):
    from distributed import Client, LocalCluster

    X, y = blobs(400, 150, 3, spread=0.3)
    forest = RandomForestClassifier(25, oob_score=True, class_weight="balanced", random_state=0)
    expected, tables = clone(forest).fit(X, y), (X, sparse.csr_array(X))
    monkeypatch.setattr(forest_solver, "make_sampler", None)  # this process can grow no tree
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        for table in tables:
            assert nodes(forest.fit(table, y)) == nodes(expected)
            assert forest.oob_score_ == expected.oob_score_


def test_the_cython_backend_runs_without_numba():
    code = """
        import sys, numpy as np
        from fastml.ensemble import RandomForestClassifier
        forest = RandomForestClassifier(2, bootstrap=False).fit(np.eye(200), np.arange(200) % 2)
        print(forest.predict(np.eye(200)[:2]), "numba" in sys.modules)
    """
    assert run_python(code, FASTML_BACKEND="cython") == "[0 1] False"
