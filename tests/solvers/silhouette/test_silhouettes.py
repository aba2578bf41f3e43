"""Silhouettes against their definition, on every route."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

import fastml
from fastml.reference import silhouette as reference
from fastml.reference.dbscan import distances
from fastml.solvers.neighbors import block_pairs
from fastml.solvers.silhouette import panels, silhouettes
from fastml.solvers.silhouette.integers import integer_rows
from tests.support.helpers import blobs


def assert_right(found, matrix, labellings, atol=1e-12):
    expected = [reference.silhouettes(matrix, labels) for labels in labellings]
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(panels, "MIN_TASK_WORK", 1 << 15)
    monkeypatch.setattr(panels, "CALL_WORK", 1 << 14)


@pytest.mark.bounds
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize(("n", "d", "k"), [(3, 1, 2), (203, 3, 3), (301, 17, 90), (130, 2100, 2)])
def test_dense_rows(backend, small_tasks, rng, metric, n, d, k):
    X, labels = rng.normal(size=(n, d)), [rng.permutation(n) % k, np.arange(n) < n // 2]
    assert_right(silhouettes(X, labels, metric=metric), cdist(X, X, metric), labels)


@pytest.mark.bounds
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "p"), [("minkowski", 2), ("minkowski", 1), ("minkowski", 3), ("cosine", None)]
)
def test_mostly_zeros(backend, dtype, rng, form, metric, p):
    X = (rng.normal(size=(90, 60)) * (rng.random((90, 60)) < 0.1)).astype(dtype)
    X[[3, 40, 41]], labels = 0, rng.integers(4, size=(2, 90))
    found = silhouettes(form(X), labels, metric=metric, metric_params={"p": p} if p else None)
    assert_right(found, distances(X, X, metric, p), labels)


def test_other_metrics(backend, rng):
    X, labels = rng.uniform(-1.5, 1.5, size=(70, 2)), rng.integers(3, size=(1, 70))
    for metric in "canberra", "sqeuclidean", lambda a, b: abs(a - b).sum() ** 0.5:
        assert_right(silhouettes(X, labels, metric=metric), cdist(X, X, metric), labels)
    arcs = distances(X, X, "haversine")
    assert_right(silhouettes(X, labels, metric="haversine"), arcs, labels)
    for form in np.asarray, sparse.csr_array:
        assert_right(silhouettes(form(arcs), labels, metric="precomputed"), arcs, labels)
    X[::7, 0] = np.nan
    found = silhouettes(X, labels, metric="nan_euclidean")
    assert_right(found, nan_euclidean_distances(X), labels, 1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("scale", [1, 2.0**-1000, 2.0**900])
def test_tight_clusters_far_from_the_origin(backend, rng, metric, scale):
    X, labels = rng.normal(size=(120, 5)), np.arange(120)[None] // 30
    X[60:] += 1e12
    assert_right(silhouettes(X * scale, labels, metric=metric), cdist(X, X, metric), labels)


def test_sparse_rows_far_from_the_origin(backend, rng):
    X, labels = rng.normal(size=(60, 80)) * (rng.random((60, 80)) < 0.1), np.arange(60)[None] % 3
    X[:, 0] += 1e9
    assert_right(silhouettes(sparse.csr_array(X), labels), cdist(X, X), labels, 1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
def test_lone_and_identical_rows_get_zero(backend, metric):
    assert not silhouettes(np.full((9, 3), 0.1), [np.arange(9) % 2], metric=metric).any()
    found = silhouettes([[1, 0], [1, 0], [0, 1]], [[0, 0, 1]], metric=metric)
    assert found.tolist() == [[1, 1, 0]]


@pytest.mark.parametrize("k", [3, 400])
def test_the_bits_do_not_depend_on_the_threads(backend, small_tasks, rng, k):
    X, labels, found = blobs(1500, 4, 3)[0], rng.integers(k, size=(2, 1500)), []
    for n_threads in 1, 5:
        with fastml.config_context(n_threads=n_threads):
            found.append(silhouettes(X, labels))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("count", [1, 2, 7, 8])
def test_rounds_hold_each_pair_of_blocks_once_and_no_block_twice(count):
    rounds = block_pairs(list(range(count)))
    listed = sorted(pair for pairs in rounds for pair in pairs)
    assert listed == [(i, j) for i in range(count) for j in range(i, count)]
    assert all(sum(len(set(pair)) for pair in pairs) == count for pairs in rounds)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "canberra"])
def test_progress_reaches_its_end(capsys, metric):
    silhouettes(blobs(50, 2, 2)[0], [np.arange(50) % 2], metric=metric, verbose=1)
    assert "50/50" in capsys.readouterr().err


def test_undefined_distances_are_refused():
    with pytest.raises(ValueError, match="'correlation' distances are NaN"):
        silhouettes([[1, 1], [1, 2], [3, 1]], [[0, 0, 1]], metric="correlation")


@pytest.mark.bounds
@pytest.mark.parametrize(("d", "top"), [(64, 1), (70, 255), (1100, 255), (200, 1023), (129, 1024)])
def test_small_integers_give_the_bits_of_differences(backend, small_tasks, rng, dtype, d, top):
    X, labels = rng.integers(top + 1, size=(101, d)).astype(dtype), rng.integers(3, size=(2, 101))
    X[:6], X[6:9], X[[0, 6], [0, -1]] = top, 0, 1  # the largest products, which cancel the most
    X += 2.0**22
    assert integer_rows(X, np.arange(32)).sum_columns
    found = silhouettes(np.asfortranarray(X), labels)
    assert_right(found, cdist(X, X), labels)
    np.testing.assert_array_equal(found, silhouettes(X + 0.5, labels))


@pytest.mark.parametrize("value", [0.1, 5001, 1e300, -1.7e308])
def test_one_other_value_among_small_integers(backend, rng, value):
    X, labels = rng.integers(9, size=(40, 64)).astype(float), np.arange(40)[None] % 3
    X[-2:, -1], unit = value, max(abs(value) / 1e100, 1)
    assert not integer_rows(X, np.arange(32)).sum_columns
    assert_right(silhouettes(X, labels), cdist(X / unit, X / unit), labels)
