import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, cityblock
from sklearn.datasets import load_iris
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.cluster import DBSCAN, dbscan
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.solvers.dbscan import kdtree
from tests.support.helpers import blobs
from tests.support.interrupts import ended_by_ctrl_c
from tests.support.neighbors import assert_refused_on_loading, stored_copies

pytestmark = pytest.mark.usefixtures("backend")

BLOCK_BYTES = 1 << 21  # temporary blocks, whose size does not depend on X


def check_against_sklearn(X, **parameters):
    ours, theirs = DBSCAN(**parameters).fit(X), sklearn.cluster.DBSCAN(**parameters).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    assert not (ours.components_ != theirs.components_).sum()
    assert len(set(ours.labels_)) > 1
    return ours


def peak_memory(X, **parameters):
    model = DBSCAN(n_jobs=1, **parameters).fit(X)  # compiles
    tracemalloc.start()
    try:
        model.fit(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def expected_failures(estimator):
    passes_rows = {"check_clustering": "It passes rows where distances are due."}
    return passes_rows if estimator.metric == "precomputed" else {}


@parametrize_with_checks(
    [DBSCAN(), DBSCAN(metric="precomputed")], expected_failed_checks=expected_failures
)
def test_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("eps", [0.3, 0.4, 0.5, 0.6])
def test_decimal_ties_fall_as_in_sklearn(metric, eps):
    check_against_sklearn(load_iris().data, eps=eps, metric=metric)


def test_many_rows_with_decimal_ties(rng):
    X = blobs(30_000, 2, 8, spread=5)[0].round(2)
    model = check_against_sklearn(X, eps=0.05, min_samples=4)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    "parameters",
    [
        {"metric": "l1", "eps": 1},
        {"metric": "cosine", "eps": 0.003},
        {"metric": "minkowski", "p": 3},
        {"metric": "minkowski", "metric_params": {"p": 1}},
        {"metric": "minkowski", "p": 3, "metric_params": {"w": np.array([1, 2, 0.5])}},
        {"metric": "euclidean", "p": 1},
        {"metric": "sqeuclidean"},
        {"metric": "canberra", "eps": 0.3},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1, 2, 0.5])}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(3) + 0.2}},
        {"metric": cityblock, "eps": 1, "metric_params": {"w": np.array([1, 2, 0.5])}},
    ],
    ids=lambda parameters: getattr(parameters["metric"], "__name__", parameters["metric"]),
)
def test_metrics(parameters):
    X = blobs(120, 3, 2)[0]
    model = check_against_sklearn(X, min_samples=3, **parameters)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("metric", ["jaccard", "dice", "hamming"])
def test_metrics_of_sets(metric, rng):
    X = (rng.random((3, 40)) < 0.5)[rng.integers(3, size=90)] ^ (rng.random((90, 40)) < 0.08)
    check_against_sklearn(X, metric=metric, eps=0.121)


def test_bray_curtis_with_negative_values_and_rows_of_zeros():
    X = blobs(200, 3, 4, spread=1)[0]
    X[:9] = 0
    model = check_against_sklearn(X, metric="braycurtis", eps=0.2, algorithm="brute")
    assert_array_equal(model.predict(X), model.labels_)


def test_function_of_sparse_rows():
    X = blobs(20, 2, 2)[0]
    model = DBSCAN(1.5, metric=lambda a, b: abs(a - b).sum()).fit(sparse.csr_array(X))
    assert_array_equal(model.labels_, DBSCAN(1.5, metric="l1").fit_predict(X))


def test_p_in_metric_params_wins():
    X = blobs(200, 2, 2)[0]
    with pytest.warns(SyntaxWarning, match="metric_params"):
        labels = dbscan(X, 0.3, p=2, metric_params={"p": 1})[1]
    assert_array_equal(labels, DBSCAN(0.3, metric="l1").fit_predict(X))


@pytest.mark.parametrize("include_self", [False, True])
def test_graph_of_nearest_neighbours(include_self):
    X = blobs(500, 2, 4)[0].round(1)  # so that some stored distances are zero
    graph = kneighbors_graph(X, 5, mode="distance", include_self=include_self)
    check_against_sklearn(graph, metric="precomputed", eps=0.35)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_predict_from_distances(container):
    X, new = np.split(blobs(400, 2, 3)[0], [300])
    model = DBSCAN(0.4, metric="precomputed").fit(container(cdist(X, X)))
    assert_array_equal(model.predict(container(cdist(new, X))), DBSCAN(0.4).fit(X).predict(new))


def test_predict_passes_over_core_points_without_weight():
    model = DBSCAN(1, min_samples=3).fit([[0], [1]], sample_weight=[3, 0])
    assert model.core_sample_indices_.tolist() == [0, 1]
    assert model.predict([[1], [1.5]]).tolist() == [0, -1]


def test_predict_without_clusters():
    assert DBSCAN().fit([[0], [1]]).predict([[0]]).tolist() == [-1]


@pytest.mark.parametrize(
    "container", [np.asfortranarray, pd.DataFrame, sparse.coo_array, sparse.lil_matrix]
)
def test_containers_survive_a_fit_and_a_pickle(container, dtype):
    X = blobs(300, 2, 3, dtype=dtype)[0]
    table, expected = container(X), DBSCAN().fit_predict(X)
    before = pickle.dumps(table)
    model = pickle.loads(pickle.dumps(DBSCAN(n_jobs=-1).fit(table)))
    assert pickle.dumps(table) == before
    assert model.components_.dtype == dtype
    assert_array_equal([model.labels_, model.predict(table)], [expected, expected])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("eps", [0.01, 100])
def test_memory_does_not_grow_with_eps(metric, eps, rng):
    X = rng.random((200_000, 4))
    assert peak_memory(X, eps=eps, metric=metric) < X.nbytes + 5 * 8 * len(X)


@pytest.mark.parametrize("kind", ["fortran", "integers", "long rows", "sparse"])
def test_memory_is_one_copy(kind, rng):
    X = rng.integers(1, 100, (10, 100_000) if kind == "long rows" else (20_000, 16))
    size = X.nbytes
    if kind == "sparse":
        X = sparse.random_array((400, 20_000), density=0.1, format="csr", rng=rng)
        size = X.data.nbytes + X.indices.nbytes
    elif kind != "integers":
        X = X.astype(float, order="F" if kind == "fortran" else "C")
    assert peak_memory(X, metric="cosine") < size + 5 * 8 * X.shape[0] + BLOCK_BYTES


def test_components_keep_integers():
    assert DBSCAN(min_samples=1).fit(np.eye(2, dtype=np.uint8)).components_.dtype == np.uint8


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("mahalanobis", {"VI": np.eye(1)}, "VI must have shape"),
        ("mahalanobis", {"VI": None}, "needs 'VI'"),
        ("seuclidean", {"V": [1, 0]}, "positive"),
        ("minkowski", {"w": [1, np.nan]}, "NaN"),
        ("minkowski", {"w": [1, -1]}, "negative"),
    ],
)
def test_bad_metric_params(metric, options, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(metric=metric, metric_params=options).fit(np.ones((9, 2)))


@pytest.mark.parametrize("slow", ["many columns", "powers", "negative weights", "sparse"])
def test_ctrl_c_is_prompt(slow, rng):
    X, model, weights = rng.random((30_000, 300), np.float32), DBSCAN(6, n_jobs=1), None
    if slow == "powers":
        X, model = X[:, :100], model.set_params(metric="minkowski", p=3, eps=1.8)
    elif slow == "negative weights":
        X, weights = X.reshape(-1, 2)[:200_000], np.resize([1, -1], 200_000)
    elif slow == "sparse":
        X = sparse.csr_array(X * (X < 0.1))
    model.fit(X[:2000], sample_weight=None if weights is None else weights[:2000])  # compiles
    with ended_by_ctrl_c(0.3):
        model.fit(X, sample_weight=weights)
    assert len(model.labels_) == 2000


@pytest.mark.parametrize(
    "parameters",
    [
        {"eps": 0},
        {"eps": np.inf},
        {"eps": np.nan},
        {"min_samples": 0},
        {"min_samples": 2.5},
        {"metric": "nearness"},
        {"metric_params": [1]},
        {"algorithm": "grid"},
        {"leaf_size": 0},
        {"p": 0},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_bad_parameters(parameters):
    with pytest.raises(InvalidParameterError, match=next(iter(parameters))):
        DBSCAN(**parameters).fit(np.ones((3, 2)))


def test_options_are_refused_rather_than_ignored():
    with pytest.raises(UnsupportedOptionError, match="'w'"):
        DBSCAN(metric_params={"w": [1, 2]}).fit(np.ones((3, 2)))
    with pytest.raises(UnsupportedOptionError, match="metric='mahalanobis' needs"):
        DBSCAN(metric="mahalanobis").fit(np.ones((3, 2)))
    with pytest.raises(UnsupportedOptionError, match="dense"):
        DBSCAN(metric="canberra").fit(sparse.eye_array(3))


@pytest.mark.parametrize(
    ("metric", "X", "message"),
    [
        ("euclidean", [[np.nan, 1]], "NaN"),
        ("cosine", sparse.csr_array([[np.inf, 1]]), "infinity"),
        ("haversine", np.ones((3, 3)), "2 columns"),
        ("precomputed", np.ones((3, 2)), "square"),
        ("precomputed", -np.ones((2, 2)), "Negative"),
    ],
)
def test_bad_input_changes_nothing(metric, X, message):
    model = DBSCAN(min_samples=1).fit([[0], [9]]).set_params(metric=metric)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert (model.n_features_in_, model.labels_.tolist()) == (1, [0, 1])


def test_sparse_rows_meet_dense_core_points_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("fastml.solvers.neighbors.metrics.DENSE_VALUES", 1)
    X = blobs(400, 3, 4, spread=9)[0].clip(-1) + 1
    model = DBSCAN(eps=1).fit(X[:60])
    assert_array_equal(model.predict(sparse.csr_array(X)), model.predict(X))
    assert len(set(model.predict(X))) > 2


def test_core_points_are_indexed_once(monkeypatch):
    X = blobs(300, 2, 3)[0]
    model, builds, build = DBSCAN().fit(X), [], kdtree.border_assigner
    monkeypatch.setattr(kdtree, "border_assigner", lambda *given: builds.append(1) or build(*given))
    assert [model.predict(row[None])[0] for row in X] == model.labels_.tolist()
    assert len(builds) == 1
    assert (model.set_params(eps=100).predict(X) == 0).all()


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed", "no clusters"])
def test_stored_model_predicts_the_same(kind):
    X = np.c_[blobs(100, 2, 3)[0], np.zeros((100, 40))]
    X = {"sparse": sparse.csr_array(X), "precomputed": cdist(X, X)}.get(kind, X)
    model = DBSCAN(1e-9 if kind == "no clusters" else 0.8)
    model.set_params(metric=kind if kind == "precomputed" else "euclidean").fit(X).predict(X)
    for copy in stored_copies(model):
        assert_array_equal(copy.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("components_", lambda rows: rows[1:]),
        ("components_", lambda rows: rows[:, :1]),
        ("components_", lambda rows: rows * np.nan),
        ("core_sample_indices_", lambda rows: rows + 100),
        ("labels_", lambda labels: labels + 1),
        ("_core_labels", lambda labels: labels - 5),
        ("_core_labels", None),
        ("eps", lambda eps: -eps),
    ],
)
def test_damaged_state(name, damage):
    assert_refused_on_loading(DBSCAN(1).fit(blobs(100, 2, 3)[0]), name, damage)


def test_edits_to_sparse_core_points_do_not_reach_the_index():
    X = sparse.eye_array(50, format="csr")
    X.indptr, X.indices = X.indptr.astype(np.int64), X.indices.astype(np.int64)
    model = DBSCAN(min_samples=1).fit(X)
    model.predict(X)
    model.components_.indptr[1:] = model.components_.indices[:] = 2**30
    assert_array_equal(model.predict(X), model.labels_)
