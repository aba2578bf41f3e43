"""HDBSCAN's spanning tree against Kruskal's on all pairs, and its clusters against the textbook."""

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, is_valid_linkage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

import fastml
from fastml.reference import hdbscan as reference
from fastml.reference.dbscan import distances
from fastml.solvers.hdbscan import checked_linkage, cluster_radii, cut_linkage, fit_hdbscan
from fastml.solvers.hdbscan import spanning_tree as routes
from fastml.solvers.neighbors import checked_metric, checked_table
from tests.support.helpers import blobs


def edges_of(X, k, alpha=1.0, metric="euclidean", p=None):
    measure = checked_metric(metric, p, None)
    table = checked_table("X", X, measure)
    edges, heights = routes.spanning_tree(table, measure, k, alpha, lambda *_: None)
    return np.column_stack([heights, np.sort([edges.first, edges.second], axis=0).T])


def lightest_weights(matrix, k, alpha=1.0):
    cores = np.sort(matrix, axis=1)[:, k - 1]
    weights = np.maximum(np.maximum.outer(cores, cores), matrix / alpha)
    return np.sort(minimum_spanning_tree(sparse.csr_array(np.triu(weights + 1, 1))).data) - 1


def by_first_rows(labels):
    numbers = {label: i for i, label in enumerate(dict.fromkeys(labels[labels >= 0].tolist()))}
    return [numbers.get(label, label) for label in labels.tolist()]


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["tree", "scan"])
@pytest.mark.parametrize(
    ("n", "d", "values", "k", "alpha"),
    [
        (2, 1, 9, 2, 1),
        (33, 2, 9, 1, 1),
        (300, 2, 40, 5, 1),
        (300, 2, 3, 4, 2),
        (200, 40, 2, 7, 0.5),
    ],
)
def test_ties_are_broken_by_the_rule(backend, monkeypatch, rng, route, n, d, values, k, alpha):
    monkeypatch.setattr(routes, "choose_route", lambda *_: route)
    X = rng.integers(values, size=(n, d))
    expected = reference.spanning_tree(cdist(X, X), k, alpha)
    np.testing.assert_array_equal(edges_of(X, k, alpha), expected)


@pytest.mark.bounds
@pytest.mark.parametrize("d", [2, 20])
def test_a_tree_of_many_groups(backend, d):
    X = blobs(3300, d, 9, spread=12)[0].round(1)
    X[:1100] *= 0.125
    found = edges_of(X, 6)
    with fastml.config_context(n_threads=5):
        np.testing.assert_array_equal(edges_of(X, 6), found)
    by_prim = edges_of(cdist(X, X), 6, metric="precomputed")
    np.testing.assert_allclose(found[:, 0], by_prim[:, 0], atol=1e-12)


@pytest.mark.bounds
@pytest.mark.parametrize("k", [2, 40, 700, 2200])
@pytest.mark.parametrize("values", [6, 50, 10_000])
def test_core_distances_among_ties_and_copies(backend, rng, k, values):
    X = rng.integers(values, size=(2200, 2)).astype(float)
    cores = routes._by_tree(X, checked_metric("l2", None, None), k, 1, lambda *_: None)[1]
    np.testing.assert_array_equal(cores[::9], np.sort(cdist(X[::9], X))[:, k - 1])


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("alpha", "k"), [(1, 4), (1.7, 4), (0.6, 60)])
@pytest.mark.parametrize(
    ("metric", "p"), [("minkowski", 1), ("minkowski", 3), ("minkowski", np.inf), ("cosine", None)]
)
def test_metrics(backend, dtype, rng, form, alpha, k, metric, p):
    X = (rng.normal(size=(90, 40)) * (rng.random((90, 40)) < 0.2)).astype(dtype)
    X[[3, 40, 41]] = 0
    matrix = distances(X, X, metric, p) * (1 - np.eye(90))
    found = edges_of(form(X), k, alpha, metric, p)[:, 0]
    np.testing.assert_allclose(found, lightest_weights(matrix, k, alpha), atol=1e-12)


def test_a_few_long_rows(backend, rng):
    X = rng.normal(size=(12, 5000))
    np.testing.assert_allclose(edges_of(X, 3), reference.spanning_tree(cdist(X, X), 3))


@pytest.mark.parametrize("alpha", [0.5, 1, 9])
def test_haversine(backend, rng, alpha):
    X = rng.uniform(-1.5, 1.5, size=(150, 2)) * [1, 2]
    expected = lightest_weights(distances(X, X, "haversine"), 8, alpha)
    np.testing.assert_allclose(edges_of(X, 8, alpha, "haversine")[:, 0], expected, atol=1e-12)


def test_precomputed_distances_give_the_tree_of_their_rows(backend, rng):
    X = rng.permutation(900)[:120, None] // [30, 1] % 30
    matrix = cdist(X, X)
    for given in matrix, sparse.csr_array(matrix * (matrix < 12)):
        np.testing.assert_array_equal(edges_of(given, 4, 1, "precomputed"), edges_of(X, 4))


@pytest.mark.parametrize("scale", [1, 2.0**-700, 2.0**700])
def test_tight_clusters_far_from_the_origin(backend, rng, scale):
    X = rng.normal(size=(200, 3))
    X[100:] += 1e12
    found = edges_of(X * scale, 5) / [scale, 1, 1]
    np.testing.assert_allclose(found[:, 0], lightest_weights(cdist(X, X), 5), rtol=1e-12)


@pytest.mark.bounds
@pytest.mark.parametrize(("size", "k"), [(2, 1), (5, 5), (20, 3), (400, 2)])
def test_clusters_are_the_textbooks(backend, size, k):
    X = blobs(300, 2, 6, spread=6)[0]
    expected = reference.fit_hdbscan(cdist(X, X), size, k)
    assert by_first_rows(fit_hdbscan(X, size, min_samples=k).labels) == expected.tolist()


def test_many_copies_take_linear_time(backend, rng):
    X = rng.integers(2, size=(100_000, 2))
    found = fit_hdbscan(X)
    assert by_first_rows(found.labels) == by_first_rows(X @ [1, 2])
    assert (found.probabilities == 1).all()
    assert (fit_hdbscan(np.zeros((50, 2)), metric="cosine").labels == -1).all()


def test_the_linkage_is_scipys_even_with_faulty_rows(backend):
    X = blobs(120, 2, 3, spread=8)[0]
    X[[0, 50], 0], X[[50, 119], 1] = np.nan, -np.inf
    found = fit_hdbscan(X, 8)
    matrix = np.array(checked_linkage(found.linkage).tolist())
    assert is_valid_linkage(matrix)
    matrix[-3:, 2] = 1e9
    assert cut_linkage(found.linkage, 0.9, 1).tolist() == by_first_rows(
        fcluster(matrix, 0.9, "distance")
    )
    radii = cluster_radii(
        found.linkage,
        found.labels,
        min_cluster_size=8,
        max_cluster_size=None,
        cluster_selection_method="eom",
        cluster_selection_epsilon=0,
        allow_single_cluster=False,
    )
    np.testing.assert_array_equal(radii, found.radii)


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_progress_reaches_its_end(capsys, metric):
    fit_hdbscan(blobs(50, 2, 2)[0], metric=metric, verbose=1)
    assert "99/99" in capsys.readouterr().err
