"""The estimators against scikit-learn's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.metrics import DistanceMetric
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml.neighbors
from fastml.cluster import DBSCAN
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastml.solvers.neighbors import kdtree_index
from tests.support.helpers import blobs
from tests.support.neighbors import assert_refused_on_loading, stored_copies

KINDS = [NearestNeighbors, KNeighborsClassifier, KNeighborsRegressor]


def both(name, *data, **parameters):
    modules = fastml.neighbors, sklearn.neighbors
    return [getattr(module, name)(**parameters).fit(*data) for module in modules]


@parametrize_with_checks(
    [kind(metric=metric) for kind in KINDS for metric in ("minkowski", "precomputed")]
)
def test_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"p": 1},
        {"p": 3},
        {"p": np.inf},
        {"metric": "cosine", "radius": 0.01},
        {"p": 3, "metric_params": {"w": np.array([1, 2, 0.5])}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(3) + 0.2}},
    ],
    ids=str,
)
def test_queries_and_graphs(parameters, backend):
    X, new = np.split(blobs(260, 3, 3)[0], [200])
    ours, theirs = both("NearestNeighbors", X, **parameters)
    assert ours.effective_metric_ == theirs.effective_metric_
    for queries in new, None:
        assert_allclose(ours.kneighbors(queries, 7), theirs.kneighbors(queries, 7), atol=1e-14)
        lists = [model.radius_neighbors(queries, sort_results=True) for model in (ours, theirs)]
        for found, expected in zip(*lists, strict=True):
            assert list(map(len, found)) == list(map(len, expected))
            assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-14)
        for graph in "kneighbors_graph", "radius_neighbors_graph":
            for mode in "connectivity", "distance":
                found, expected = (getattr(m, graph)(queries, mode=mode) for m in (ours, theirs))
                assert (type(found), found.nnz) == (type(expected), expected.nnz)
                assert_allclose(found.toarray(), expected.toarray(), atol=1e-14)


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1)])
def test_graph_functions(name, size, include_self):
    X, options = blobs(60, 2, 3)[0], {"include_self": include_self, "metric": "l1"}
    with sklearn.config_context(sparse_interface="sparray"):
        ours, theirs = (
            getattr(module, name)(X, size, **options)
            for module in (fastml.neighbors, sklearn.neighbors)
        )
    assert isinstance(ours, sparse.csr_array)
    assert_array_equal(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("radius", [0.3, 0.5])
def test_decimal_ties_with_the_radius_fall_as_in_sklearn_and_dbscan(radius, backend):
    X = load_iris().data
    ours, theirs = both("NearestNeighbors", X, radius=radius)
    assert not (ours.radius_neighbors_graph() != theirs.radius_neighbors_graph()).nnz
    graph = ours.radius_neighbors_graph(mode="distance")
    labels = DBSCAN(radius, metric="precomputed").fit_predict(graph)
    assert_array_equal(labels, DBSCAN(radius).fit_predict(X))


def test_lists_of_one_length_are_still_lists():
    lists = NearestNeighbors(radius=9).fit(np.eye(3)).radius_neighbors(return_distance=False)
    assert (lists.shape, lists.dtype) == ((3,), object)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)], ids=list("udf"))
@pytest.mark.parametrize("outputs", [1, 3])
def test_predictions(weights, outputs, dtype, rng, monkeypatch):
    monkeypatch.setattr("fastml.neighbors._supervised.BLOCK_VOTES", 50)
    X = blobs(200, 3, 4, spread=1, dtype=dtype)[0]
    y = rng.integers(4, size=(150, outputs)).squeeze()
    labels = np.array(["b", "a", "d", "c"])[y]
    classifiers = both("KNeighborsClassifier", X[:150], labels, n_neighbors=4, weights=weights)
    regressors = both("KNeighborsRegressor", X[:150], y, weights=weights)
    for queries in X[140:], None:
        assert_array_equal(*(model.predict(queries) for model in classifiers))
        assert_allclose(*(model.predict_proba(queries) for model in classifiers))
        assert_allclose(*(model.predict(queries) for model in regressors))


@pytest.mark.parametrize("unit", [2.0**-1060, 2.0**-1023, 2.0**1000])
def test_weights_by_distance_have_no_unit(unit):
    X, query, y = np.array([[0], [2], [5]]) * unit, [[unit]], [0, 900, 900]
    assert KNeighborsRegressor(3, weights="distance").fit(X, y).predict(query) == 500
    shares = KNeighborsClassifier(3, weights="distance").fit(X, y).predict_proba(query)
    assert_allclose(shares, [[4 / 9, 5 / 9]])


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.zeros_like, "zero weights"), (np.ravel, "shape"), (lambda d: d * np.nan, "NaN")],
    ids=["zero", "shape", "nan"],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor(2, weights=weights).fit(np.eye(3), [1, 2, 3]).predict(np.eye(3))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames(frame):
    X, y = blobs(50, 2, 3)
    table = frame({"a": X[:, 0], "b": X[:, 1]})
    model = KNeighborsClassifier(1).fit(table, y)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(model.predict(table), y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["b", "a"]])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_model_has_its_own_copy_of_the_data(container):
    X, y = container(np.eye(40)), np.arange(40.0)
    model = KNeighborsRegressor(1).fit(X, y)
    assert_array_equal(sparse.csr_array(X).toarray(), np.eye(40))
    X *= -9
    y[:] = 0
    assert_array_equal(model.predict(np.eye(40)), np.arange(40))


def test_one_index_serves_many_threads(monkeypatch):
    X, y = blobs(400, 3, 4, spread=1)
    model = KNeighborsClassifier().fit(X, y)
    expected = model.predict(X)
    monkeypatch.setattr(
        kdtree_index, "typical_difference", None
    )  # no index can be built without it
    with ThreadPoolExecutor(6) as pool:
        assert_array_equal(np.ravel(list(pool.map(model.predict, X[:, None]))), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_stored_model_finds_the_same(kind, container):
    X, y = blobs(60, 30, 3)
    X = container(X * (X > 3))
    model = kind(p=3).fit(X, y).set_params(p=1)  # the metric is that of the fit
    for copy in stored_copies(model):
        assert_array_equal(copy.kneighbors(X), model.kneighbors(X))


def out_of_range(table):
    table = sparse.csr_array(table)
    table.indices[0] = 99
    return table


@pytest.mark.parametrize(
    ("kind", "name", "damage"),
    [
        (NearestNeighbors, "_fit_X", None),
        (NearestNeighbors, "_fit_X", lambda X: X[1:]),
        (NearestNeighbors, "_fit_X", lambda X: X * np.inf),
        (NearestNeighbors, "_fit_X", out_of_range),
        (NearestNeighbors, "effective_metric_", str.upper),
        (KNeighborsClassifier, "_codes", lambda codes: codes - 1),
        (KNeighborsClassifier, "_codes", lambda codes: codes[:, 1:]),
        (KNeighborsClassifier, "classes_", lambda classes: classes[1:]),
        (KNeighborsClassifier, "classes_", lambda classes: classes * 0),
        (KNeighborsRegressor, "_targets", lambda y: y[1:]),
        (KNeighborsRegressor, "_targets", lambda y: y + np.nan),
    ],
)
def test_damaged_state(kind, name, damage):
    assert_refused_on_loading(kind().fit(*blobs(40, 2, 3)), name, damage)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (NearestNeighbors, {"n_neighbors": 0}),
        (NearestNeighbors, {"n_neighbors": 2.0}),
        (NearestNeighbors, {"radius": -1}),
        (NearestNeighbors, {"algorithm": "grid"}),
        (NearestNeighbors, {"metric": "nearness"}),
        (KNeighborsClassifier, {"weights": "heavy"}),
        (KNeighborsRegressor, {"p": 0}),
        (KNeighborsRegressor, {"n_jobs": 0}),
    ],
)
def test_bad_parameters(kind, parameters):
    with pytest.raises(InvalidParameterError, match=next(iter(parameters))):
        kind(**parameters).fit(np.eye(3), [0, 1, 1])


def test_options_are_refused_rather_than_ignored():
    X = sparse.eye_array(50)
    for metric in "nan_euclidean", DistanceMetric.get_metric("euclidean"), "canberra":
        with pytest.raises(UnsupportedOptionError, match="metric"):
            NearestNeighbors(metric=metric).fit(X)
    with pytest.raises(UnsupportedOptionError, match="one number"):
        NearestNeighbors().fit(X).radius_neighbors(radius=np.ones(50))
    for index in sklearn.neighbors.KDTree(np.eye(9)), NearestNeighbors():
        with pytest.raises(UnsupportedOptionError, match="must be the rows"):
            fastml.neighbors.kneighbors_graph(index, 2)


def test_a_fitted_search_stands_for_its_rows():
    X, kind = blobs(40, 3, 2)[0], NearestNeighbors
    fitted = kind(metric="manhattan").fit(X)
    assert_array_equal(kind(p=1).fit(fitted).kneighbors(X), fitted.kneighbors(X))
    graph = fastml.neighbors.kneighbors_graph(fitted, 5, include_self=True, p=1)
    assert_array_equal(graph.toarray(), fitted.kneighbors_graph(X).toarray())
    with pytest.raises(ValueError, match="a search by 'manhattan'"):
        kind().fit(fitted)


@pytest.mark.parametrize("metric", ["infinity", "p", "sokalmichener"])
def test_the_names_that_only_scikit_learns_trees_know(metric, rng):
    X = rng.integers(3, size=(40, 6))
    ours, theirs = both("NearestNeighbors", X, metric=metric, algorithm="ball_tree")
    assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0])


def test_a_failed_fit_changes_nothing():
    model = KNeighborsClassifier(1).fit([[0], [9]], ["a", "b"])
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[1, np.nan]], ["c"])
    assert model.predict([[8]]).tolist() == ["b"]
