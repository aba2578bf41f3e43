"""The HDBSCAN estimator, against scikit-learn's."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.cluster import DBSCAN, HDBSCAN
from tests.support.helpers import blobs
from tests.support.interrupts import ended_by_ctrl_c

X = blobs(400, 2, 7, spread=5)[0]


@parametrize_with_checks([HDBSCAN()])
def test_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_cluster_size": 2},
        {"min_cluster_size": 150},
        {"min_cluster_size": 300, "cluster_selection_epsilon": 0.7},
        {"max_cluster_size": 30},
        {"alpha": 1.5, "metric": "manhattan"},
        {"metric": "minkowski", "metric_params": {"p": 3}},
    ],
    ids=str,
)
def test_without_ties_all_is_as_in_scikit_learn(backend, method, single, options):
    options = dict(options, min_samples=1, store_centers="both", copy=True)
    options.update(cluster_selection_method=method, allow_single_cluster=single)
    ours, theirs = HDBSCAN(**options).fit(X), sklearn.cluster.HDBSCAN(**options).fit(X)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_)
    np.testing.assert_allclose(ours.centroids_, theirs.centroids_)
    if options.get("min_cluster_size") != 2:  # of two rows, either is a medoid
        np.testing.assert_array_equal(ours.medoids_, theirs.medoids_)
    np.testing.assert_array_equal(ours.predict(X), ours.labels_)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (2, False, [0, 1, 2, 3]),
        (10, False, [0, 0, 1, 2]),
        (30, False, [0, 0, 1, 1]),
        (900, False, [0, 0, 1, 1]),
        (900, True, [0, 0, 0, 0]),
    ],
)
def test_epsilon_keeps_clusters_together(backend, method, epsilon, single, expected):
    rows = np.add.outer([0, 10, 100, 120], [0, 1, 2.0]).reshape(-1, 1)
    model = HDBSCAN(3, 1, epsilon, cluster_selection_method=method, allow_single_cluster=single)
    assert adjusted_rand_score(model.fit_predict(rows), np.repeat(expected, 3)) == 1
    assert model.labels_.min() == 0


@pytest.mark.parametrize("alpha", [1.0, 0.7])
def test_with_ties_the_distances_are_scikit_learns(backend, alpha):
    ours = HDBSCAN(15, alpha=alpha).fit(X)
    theirs = sklearn.cluster.HDBSCAN(15, alpha=alpha, copy=True).fit(X)
    heights = (model._single_linkage_tree_["value"] for model in (ours, theirs))
    np.testing.assert_allclose(*heights)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) > 0.98


def test_a_cut_gives_the_core_points_of_dbscan(backend):
    dbscan, expected = DBSCAN(0.6, min_samples=6).fit(X), np.full(len(X), -1)
    expected[dbscan.core_sample_indices_] = dbscan.labels_[dbscan.core_sample_indices_]
    expected[np.bincount(expected + 1)[expected + 1] < 2] = -1
    assert adjusted_rand_score(HDBSCAN(6).fit(X).dbscan_clustering(0.6, 2), expected) == 1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_rows_with_nan_or_infinity_take_no_part(backend, form):
    faulty = np.vstack([[[np.inf, np.nan], [-np.inf, np.inf]], X, [[0, np.nan]]])
    model, clean = (HDBSCAN(store_centers="both").fit(rows) for rows in (form(faulty), X))
    assert model.labels_.tolist() == [-3, -2, *clean.labels_, -3]
    np.testing.assert_array_equal(model.probabilities_, [np.nan, 0, *clean.probabilities_, np.nan])
    np.testing.assert_allclose(model.centroids_, clean.centroids_)
    np.testing.assert_array_equal(model.medoids_, clean.medoids_)
    assert model.dbscan_clustering(0.5, 1).tolist() == [
        -3,
        -2,
        *clean.dbscan_clustering(0.5, 1),
        -3,
    ]
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict(form(faulty)), model.labels_)


def test_predict_reaches_as_far_as_a_cluster_is_separate(backend):
    rows = np.array([[0.0], [1], [2], [20], [24], [28], [100]])
    new, model = np.array([[-18], [-18.5], [46], [46.5], [99]]), HDBSCAN(3, 2).fit(rows)
    given = HDBSCAN(3, 2, metric="precomputed").fit(cdist(rows, rows))
    distances = cdist(new, rows)
    rows[:] = 0  # the model has its own copy
    assert model.predict(new).tolist() == given.predict(distances).tolist() == [0, -1, 1, -1, -1]
    stored = sparse.csr_array(distances * (distances < 18.2))
    assert given.predict(stored).tolist() == [0, -1, 1, -1, -1]


def test_infinite_distances_keep_clusters_apart(backend):
    distances = np.where(
        np.arange(12)[:, None] // 6 == np.arange(12) // 6, cdist(X[:12], X[:12]), np.inf
    )
    with pytest.warns(UserWarning, match="infinity"):
        model = HDBSCAN(metric="precomputed").fit(distances)
    assert model.labels_.tolist() == [0] * 6 + [1] * 6
    assert np.isinf(distances).sum() == 72
    assert model.predict(np.full((1, 12), np.inf)).tolist() == [-1]


def test_a_refit_drops_old_centres():
    model = HDBSCAN(store_centers="both").fit(X).set_params(store_centers=None).fit(X)
    assert not {"centroids_", "medoids_"} & vars(model).keys()


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"min_cluster_size": 1}, X, "min_cluster_size"),
        ({"alpha": 0}, X, "alpha"),
        ({"cluster_selection_method": "best"}, X, "cluster_selection_method"),
        ({"min_samples": 401}, X, "must be at most"),
        ({}, np.full((9, 2), np.nan), "n_samples=0, besides 9 with NaN"),
        ({"metric": "precomputed"}, abs(X), "has shape"),
        ({"metric": "precomputed"}, np.triu(cdist(X, X)), "symmetric"),
        ({"metric": "precomputed"}, np.full((9, 9), np.nan), "nan"),
        ({"metric": "precomputed"}, sparse.eye_array(9), "fewer than 5"),
        (
            {"metric": "precomputed"},
            sparse.kron(sparse.eye_array(2), np.ones((6, 6))),
            "disconnected",
        ),
        ({"metric": "precomputed", "store_centers": "both"}, cdist(X, X), "centers"),
    ],
)
def test_bad_input_is_refused(options, given, message):
    model = HDBSCAN(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(given)
    assert vars(model) == vars(HDBSCAN(**options))


@pytest.mark.parametrize("field", ["left_node", "cluster_size", "value"])
def test_a_damaged_tree_is_refused(field):
    model = HDBSCAN().fit(X)
    model._single_linkage_tree_[field][7] = -5
    with pytest.raises(ValueError, match="linkage"):
        pickle.loads(pickle.dumps(model))


def test_memory_is_linear_in_the_rows(backend, rng):
    rows = rng.normal(size=(20_000, 2))
    HDBSCAN().fit(X)
    tracemalloc.start()
    HDBSCAN(min_samples=100).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(rows)


def test_ctrl_c(backend, rng):
    rows = rng.normal(size=(60_000, 30))
    HDBSCAN(min_samples=1).fit(rows[:99])
    with ended_by_ctrl_c(0.2):
        HDBSCAN(min_samples=1).fit(rows)
