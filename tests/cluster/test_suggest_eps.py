import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from fastml.cluster import DBSCAN, suggest_eps
from fastml.reference.dbscan import distances
from tests.support.helpers import EPOCH, blobs

pytestmark = pytest.mark.usefixtures("backend")


def curve(matrix, k):
    return np.sort(np.sort(matrix)[:, k - 1])


@pytest.mark.bounds
@pytest.mark.parametrize(("n", "d", "k"), [(2100, 2, 5), (33, 1, 33), (1030, 35, 50)])
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_curve_is_exact(n, d, k, p):
    X = blobs(n, d, 3, dtype=np.float32)[0][:: 1 if p == 2 else 4].copy()
    k = min(k, len(X))
    found = suggest_eps(X, k, metric="minkowski", p=p)
    assert_allclose(found.distances, curve(distances(X, X, p=p), k), rtol=1e-12)


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_unit_and_origin_do_not_matter(scale, rng):
    X = rng.integers(500, size=(1500, 2))
    plain, moved = suggest_eps(X), suggest_eps((X + EPOCH) * scale)
    assert_allclose(moved.distances, plain.distances * scale, rtol=1e-12)
    assert moved.eps == pytest.approx(plain.eps * scale, rel=1e-12, abs=0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("metric", "d"), [("cosine", 60), ("minkowski", 60), ("haversine", 2)])
@pytest.mark.parametrize("zeros", [0, 7])
def test_other_metrics_and_sparse_rows(container, metric, d, zeros, rng):
    X = rng.standard_normal((200, d)) * (rng.random((200, d)) < 0.2)
    X[:, 0], X[:zeros] = rng.random(200), 0
    matrix = distances(X, X, metric)
    np.fill_diagonal(matrix, 0)
    found = suggest_eps(container(X), metric=metric)
    assert_allclose(found.distances, curve(matrix, 5), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("zeros", [1, 5, 11, 12])
@pytest.mark.parametrize("k", [2, 6, 9, 12])
def test_rows_of_zeros_among_opposed_rows(zeros, k, rng):
    X = rng.standard_normal((12, 2))
    X[rng.permutation(12)[:zeros]] = 0
    matrix = distances(X, X, "cosine")
    np.fill_diagonal(matrix, 0)
    assert_allclose(suggest_eps(X, k, metric="cosine").distances, curve(matrix, k), rtol=1e-9)


@pytest.mark.parametrize("include_self", [False, True])
def test_precomputed(include_self):
    X = blobs(200, 2, 3)[0]
    graph = kneighbors_graph(X, 6, mode="distance", include_self=include_self)
    for table in graph, distances(X, X):
        assert_allclose(
            suggest_eps(table, metric="precomputed").distances, suggest_eps(X).distances
        )


def test_rows_with_too_few_stored_neighbours_are_left_out():
    graph = sparse.csr_array([[0, 2, 0], [2, 0, 0], [0, 0, 0]])
    found = suggest_eps(graph, 2, metric="precomputed")
    assert found.distances.tolist() == [2, 2, np.inf]
    assert found.eps == pytest.approx(2)


def test_knee_parts_clusters_from_noise(rng):
    X, truth = blobs(3000, 2, 3, spread=40)
    X = np.r_[X, rng.uniform(-100, 100, (100, 2))]
    found = suggest_eps(X, 10)
    model = DBSCAN(found.eps, min_samples=10).fit(X)
    assert len(model.core_sample_indices_) == found.knee + 1
    assert adjusted_rand_score(truth, model.labels_[:3000]) > 0.99
    assert np.mean(model.labels_[3000:] == -1) > 0.9


def test_rounding_does_not_leave_the_knee_outside():
    X = np.arange(10)[:, None] * np.ones(3)  # the square of the rounded root of 3 is below 3
    assert not DBSCAN(suggest_eps(X, 2).eps, min_samples=2).fit_predict(X).any()


def test_duplicates():
    assert suggest_eps([[0]] * 50 + [[8]]).eps == 4
    with pytest.raises(ValueError, match="copies"):
        suggest_eps(np.ones((50, 2)))


@pytest.mark.parametrize("min_samples", [1, 4, 2.0])
def test_bad_min_samples(min_samples):
    with pytest.raises(ValueError, match="min_samples"):
        suggest_eps(np.eye(3), min_samples)


def test_a_power_that_sparse_scores_cannot_hold_is_refused():
    with pytest.raises(NotImplementedError, match="p up to 16"):
        suggest_eps(sparse.eye_array(500, format="csr"), metric="minkowski", p=300)
