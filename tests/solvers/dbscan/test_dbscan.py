"""The solver against the textbook's algorithm on a whole matrix of distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastml
from fastml.reference import dbscan as reference
from fastml.solvers.dbscan import kdtree, precomputed
from fastml.solvers.dbscan.fit import fit_dbscan, predict_dbscan
from fastml.solvers.neighbors import kdtree as neighbors_tree
from tests.support.helpers import EPOCH, blobs

pytestmark = pytest.mark.usefixtures("backend")

POWERS = [0.5, 1, 1.5, 2, 3, 7, np.inf]


def check(X, distances, eps, min_samples, weights=None, **metric):
    """Compare a fit, and the prediction for its own rows, with the reference."""
    labels, core = reference.fit_dbscan(distances, eps, min_samples, weights)
    found = fit_dbscan(X, eps, min_samples=min_samples, sample_weight=weights, **metric)
    assert_array_equal(found.labels, labels)
    assert_array_equal(found.core_indices[found.core_labels >= 0], core)
    if metric.get("metric") != "precomputed":
        predicted = predict_dbscan(X, X[found.core_indices], found.core_labels, eps, **metric)
        assert_array_equal(predicted, labels)
    return labels


def eps_for_core_share(distances, min_samples, core_share=0.5):
    """Return a radius that makes about this fraction of rows core points, and ties no pair."""
    k_distances = np.partition(distances, min_samples - 1)[:, min_samples - 1]
    return np.quantile(k_distances, core_share) * (1 + 1e-7)


def is_varied(labels):
    return labels.min() == -1 and labels.max() >= 1


def word_counts(rng, n=300, d=400):
    """Sparse rows, each of one of a few topics, with some rows empty."""
    topics = rng.random((6, d)) < 0.04
    present = topics[rng.integers(6, size=n)] & (rng.random((n, d)) < 0.8)
    present[::50] = False
    return present * rng.uniform(0.5, 1.5, (n, d))


@pytest.mark.bounds
@pytest.mark.parametrize(("n", "d"), [(1025, 1), (2500, 2), (2049, 3), (1100, 17), (300, 70)])
def test_awkward_shapes(n, d, dtype):
    X = blobs(n, d, 5, dtype=dtype)[0]
    distances = reference.distances(X, X)
    assert is_varied(check(X, distances, eps_for_core_share(distances, 6), 6))


@pytest.mark.bounds
@pytest.mark.parametrize("n", [1, 2, 31, 32, 33])
def test_few_rows(n, rng):
    X = rng.standard_normal((n, 2))
    check(X, reference.distances(X, X), 0.4, min(n, 2))


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["each_pair_once", "stopping_early"])
@pytest.mark.parametrize("core_share", [0.3, 0.9])
def test_routes_for_many_columns(route, core_share, monkeypatch):
    monkeypatch.setattr(kdtree, "choose_counting_route", lambda *_: route)
    X = blobs(1100, 40, 5)[0]
    distances = cdist(X, X)
    assert is_varied(check(X, distances, eps_for_core_share(distances, 6, core_share), 6))


@pytest.mark.parametrize("route", ["products", "long_rows", "tree", "scan"])
def test_every_route_for_dense_rows(route, monkeypatch):
    monkeypatch.setattr("fastml.solvers.dbscan.fit.choose_route", lambda *_, **__: route)
    X = blobs(200, 5, 4)[0]
    distances = cdist(X, X)
    assert is_varied(check(X, distances, eps_for_core_share(distances, 4), 4))


@pytest.mark.parametrize("room", [0, 300, 10**6])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_scan_needs_no_room_for_its_neighbours(room, weighted, monkeypatch, rng):
    monkeypatch.setattr("fastml.solvers.dbscan.brute.MAX_KEPT", room)
    monkeypatch.setattr("fastml.solvers.neighbors.brute_generic.BATCH_SCORES", 2000)
    X = blobs(200, 2, 4)[0]
    distances = cdist(X, X) * rng.uniform(0.7, 1.3, (200, 200))  # not symmetric
    weights = rng.integers(3, size=200) if weighted else None
    eps = eps_for_core_share(distances, 4)
    assert is_varied(check(distances, distances, eps, 4, weights, metric="precomputed"))


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize(("n", "d"), [(1100, 3), (150, 40), (80, 130)])
def test_minkowski(p, n, d):
    X = blobs(n, d, 4)[0]
    distances = reference.distances(X, X, p=p)
    assert is_varied(
        check(X, distances, eps_for_core_share(distances, 4), 4, metric="minkowski", p=p)
    )


@pytest.mark.bounds
@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize(("n", "d"), [(1100, 3), (70, 20)])
def test_fortran_order(metric, n, d, dtype):
    X = np.asfortranarray(blobs(n, d, 5, dtype=dtype)[0])
    distances = reference.distances(X, X, metric)
    assert is_varied(check(X, distances, eps_for_core_share(distances, 4), 4, metric=metric))


@pytest.mark.parametrize("offset", [0, 2**24 - 30, 2**24, -(2**24) - 20])
def test_integers_are_not_rounded(offset, rng):
    X = rng.integers(30, size=(300, 2))
    assert is_varied(check(X + offset, reference.distances(X, X), 1, 3))


@pytest.mark.parametrize("p", [1, 2, np.inf, "cosine"])
def test_few_long_rows(p, dtype):
    X = blobs(30, 4500, 4, dtype=dtype)[0]
    X[3] = 0
    metric = {"metric": p} if p == "cosine" else {"metric": "minkowski", "p": p}
    distances = reference.distances(X, X, **metric)
    eps = eps_for_core_share(distances, 3)
    labels = check(X, distances, eps, 3, **metric)
    assert is_varied(labels)
    found = fit_dbscan(X, eps, min_samples=3, **metric)
    many = predict_dbscan(X.repeat(9, 0), X[found.core_indices], found.core_labels, eps, **metric)
    assert_array_equal(many, labels.repeat(9))


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("scale", [2.0**-700, 1, 2.0**700])
@pytest.mark.parametrize("far", [1e9, 1e90])
def test_few_long_rows_round_as_the_tree_does(p, scale, far, rng):
    X = rng.integers(7, size=(40, 3)) / 10
    X[[0, 20, 21], 0] = far
    long = np.full((40, 4200), 0.7)
    long[:, ::2000] = X
    fits = [fit_dbscan(T * scale, 0.2 * scale, metric="minkowski", p=p) for T in (X, long)]
    np.testing.assert_equal(*fits)


def test_a_product_decides_many_ties_as_the_tree_does(rng):
    X = rng.integers(9, size=(400, 3)) / 10
    long = np.full((400, 260), 1e6)
    long[:, ::100] = X
    fits = [fit_dbscan(T, 0.1, min_samples=4) for T in (X, long)]
    assert is_varied(fits[0].labels)
    np.testing.assert_equal(*fits)


@pytest.mark.parametrize(("p", "scale"), [(3, 2.0**-700), (3, 2.0**700), (60, 2.0**20)])
@pytest.mark.parametrize("weighted", [False, True])
def test_powers_fit_when_measured_pair_by_pair(p, scale, weighted, rng):
    X, w = blobs(60, 130, 4)[0], rng.random(130) if weighted else None
    distances = cdist(X, X, "minkowski", p=p, w=w) * scale
    metric = {"metric": "minkowski", "p": p, "metric_params": {"w": w}}
    assert is_varied(check(X * scale, distances, eps_for_core_share(distances, 4), 4, **metric))


@pytest.mark.parametrize("metric", ["correlation", "russellrao", "dice"])
def test_row_is_its_own_neighbour_where_the_formula_fails(metric):
    assert fit_dbscan([[0, 0], [1, 2]], min_samples=1, metric=metric).labels.tolist() == [0, 1]


def test_huge_power_does_not_overflow():
    X = blobs(300, 3, 4)[0]
    gaps = abs(X[:, None] - X)
    largest = gaps.max(axis=2)
    shares = gaps / np.where(largest, largest, 1)[..., None]
    distances = largest * (shares**5000).sum(axis=2) ** (1 / 5000)
    check(X, distances, eps_for_core_share(distances, 4), 4, metric="minkowski", p=5000)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("eps", [0.2, 0.9, 1, 2.5])
def test_cosine_with_rows_of_zeros(container, eps, dtype, rng):
    X = word_counts(rng).astype(dtype)
    check(container(X), reference.distances(X, X, "cosine"), eps, 8, metric="cosine")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_row_of_zeros_is_its_own_neighbour(container):
    X = np.zeros((5, 40))
    assert fit_dbscan(container(X), min_samples=1, metric="cosine").labels.tolist() == [*range(5)]
    X[[1, 3], 0] = 2, 1e300
    found = fit_dbscan(container(X), min_samples=1, metric="cosine")
    assert found.labels.tolist() == [0, 1, 2, 1, 3]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine_tie_is_inside(container):
    X = np.zeros((2, 40))
    X[0, :2] = X[1, 1:3] = 1
    assert fit_dbscan(container(X), 0.5, min_samples=2, metric="cosine").labels.tolist() == [0, 0]


@pytest.mark.parametrize("eps", [0.03, 4])
def test_haversine_across_the_date_line_and_the_pole(eps, rng):
    centres = np.array([[0, np.pi], [1.55, 0], [-0.7, 1]])
    X = centres[rng.integers(3, size=1200)] + 0.15 * rng.standard_normal((1200, 2))
    X[:, 0], X[:, 1] = X[:, 0].clip(None, np.pi / 2), (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    check(X, reference.distances(X, X, "haversine"), eps, 5, metric="haversine")


@pytest.mark.bounds
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_sparse_rows(p, dtype, rng):
    X = word_counts(rng, 120).astype(dtype)
    distances = reference.distances(X, X, p=p)
    eps = eps_for_core_share(distances, 4)
    assert is_varied(check(sparse.csr_array(X), distances, eps, 4, metric="minkowski", p=p))


def test_sparse_rows_do_not_cancel(rng):
    X = word_counts(rng)
    X[:, 0] = EPOCH
    distances = reference.distances(X, X)
    assert is_varied(check(sparse.csr_array(X), distances, eps_for_core_share(distances, 5), 5))


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
def test_sparse_rows_with_64_bit_columns(metric, rng):
    X = word_counts(rng)
    rows = sparse.csr_array(X)
    wide = sparse.csr_array((rows.data, rows.indices * np.int64(2**30), rows.indptr), (300, 2**40))
    distances = reference.distances(X, X, metric)
    eps = eps_for_core_share(distances, 5) * (1 - 2e-7)
    labels = reference.fit_dbscan(distances, eps, 5)[0]
    assert_array_equal(fit_dbscan(wide, eps, metric=metric).labels, labels)


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["tree", "wide", "sparse", "matrix", "graph"])
@pytest.mark.parametrize("lowest", [0, -1])
def test_weights(route, lowest, rng):
    X = blobs(1100, 2, 4)[0] if route == "tree" else word_counts(rng, 200, 100)
    distances = reference.distances(X, X)
    weights, eps = rng.integers(4 * lowest, 8, len(X)) / 4, eps_for_core_share(distances, 5)
    rows, columns = np.nonzero(distances <= 1.1 * eps)
    table = {
        "sparse": sparse.csr_array(X),
        "matrix": distances,
        "graph": sparse.csr_array((distances[rows, columns], (rows, columns))),
    }.get(route, X)
    metric = "precomputed" if route in ("matrix", "graph") else "euclidean"
    assert is_varied(check(table, distances, eps, 4, weights, metric=metric))


def test_row_of_weight_zero_joins_no_clusters():
    X = np.array([[1.0], [0], [2], [9], [11], [10]])
    found = fit_dbscan(X, 1, min_samples=4, sample_weight=[0, 4, 4, 2, 2, 0])
    assert found.labels.tolist() == [0, 0, 1, -1, -1, -1]
    assert found.core_indices.tolist() == [0, 1, 2]
    assert found.core_labels.tolist() == [-1, 0, 1]


def test_weights_that_sum_to_min_samples_are_enough():
    assert np.cumsum([0.1] * 50)[-1] < 5
    assert not fit_dbscan(np.zeros((50, 1)), sample_weight=np.full(50, 0.1)).labels.any()


@pytest.mark.bounds
@pytest.mark.parametrize("stored", ["matrix", "graph"])
def test_distances_need_not_be_symmetric(stored, rng, monkeypatch):
    monkeypatch.setattr(precomputed, "CALL_STEPS", 7)
    distances = rng.uniform(0.01, 100, (200, 200))
    np.fill_diagonal(distances, 0)
    table = distances if stored == "matrix" else sparse.csr_array(distances * (distances < 3))
    assert is_varied(check(table, distances, 0.8, 3, metric="precomputed"))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_eps_is_not_rounded_to_float32(container):
    distances = container(np.array([[0, 0.1], [0.1, 0]], np.float32))  # a little above 0.1
    assert fit_dbscan(distances, 0.1, min_samples=2, metric="precomputed").labels.max() == -1


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("scale", [2.0**-700, 1, 2.0**700])
def test_ties_on_a_lattice_at_any_scale(p, scale, rng):
    X = rng.integers(28, size=(1100, 3)).astype(float)
    labels = reference.fit_dbscan(reference.distances(X, X, p=p), 2 + 1e-9, 4)[0]
    found = fit_dbscan((X + EPOCH) * scale, 2 * scale, min_samples=4, metric="minkowski", p=p)
    assert_array_equal(found.labels, labels)


@pytest.mark.parametrize("d", [1, 2, 20])
def test_neighbours_a_hair_either_side_of_eps(d, rng):
    starts, steps = 1000 * rng.standard_normal((2, 600, d))
    starts[:, 0], inside = 5000 * np.arange(600) - 1e6, rng.random(600) < 0.5
    steps *= (np.where(inside, 1 - 1e-8, 1 + 1e-8) / np.linalg.norm(steps, axis=1))[:, None]
    labels = fit_dbscan(np.r_[starts, starts + steps], 1, min_samples=2).labels
    assert_array_equal(labels >= 0, np.tile(inside, 2))


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("far", [1e9, 1e25, 1e60, 1.7e308])
def test_outliers_cost_no_precision(p, far):
    X = blobs(1100, 2, 4)[0]
    X[::7, 0], X[::11, 1], X[::13, 0] = far, far, -far
    with np.errstate(over="ignore"):
        distances = reference.distances(X, X, p=p)
    assert is_varied(check(X, distances, 0.25, 4, metric="minkowski", p=p))


@pytest.mark.parametrize("eps", [5e-324, 1e-3, 1e300])
def test_duplicates(eps, rng):
    X = rng.integers(2, size=(3000, 1)) * np.ones(2)
    assert_array_equal(fit_dbscan(X, eps).labels, (X[:, 0] != X[0, 0]) & (eps < 1))


@pytest.mark.parametrize(("eps", "clusters"), [(1, 1), (1 - 1e-12, 9)])
def test_whole_leaves_of_duplicates_at_eps(eps, clusters, rng):
    X, weights = rng.integers(3, size=(5000, 2)), rng.integers(2, size=5000)
    labels = fit_dbscan(X, eps, min_samples=200, sample_weight=weights).labels
    assert np.unique(labels).tolist() == [*range(clusters)]
    assert len(np.unique(np.c_[X, labels], axis=0)) == 9


def test_pauses_change_nothing(monkeypatch):
    X = blobs(5000, 2, 6)[0]
    expected = fit_dbscan(X, 0.15).labels
    monkeypatch.setattr(neighbors_tree, "CALL_WORK", 1)
    monkeypatch.setattr(neighbors_tree, "MIN_QUERY_VALUES", 1)
    monkeypatch.setattr(neighbors_tree, "CACHED_VALUES", 1)
    monkeypatch.setattr(kdtree, "TASK_ROWS", 96)
    monkeypatch.setattr("fastml.solvers.dbscan.fit.TASK_ROWS", 96)
    assert_array_equal(fit_dbscan(X, 0.15).labels, expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_threads_change_nothing(weighted, rng):
    X, weights = rng.random((150_000, 2)), 2 * rng.random(150_000) if weighted else None
    results = []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            results.append(fit_dbscan(X, 0.0032, sample_weight=weights))
    assert is_varied(results[0].labels)
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


@given(
    seed=st.integers(0, 2**32 - 1),
    n=st.integers(1, 1300),
    d=st.integers(1, 5),
    p=st.sampled_from([1, 2, np.inf]),
    eps=st.integers(1, 6),
    min_samples=st.integers(1, 40),
)
def test_any_lattice(seed, n, d, p, eps, min_samples):
    X = (8 / d * np.random.default_rng(seed).standard_t(2, (n, d))).round()
    check(X, reference.distances(X, X, p=p), eps, min_samples, metric="minkowski", p=p)


@pytest.mark.parametrize("core_container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("container", [np.float32, sparse.csr_array])
def test_new_rows_join_the_lowest_cluster(core_container, container, rng):
    X = word_counts(rng).astype(np.float32).astype(float)
    rows, core, clusters = X[:100], X[100:], rng.integers(-1, 30, 200)
    distances = reference.distances(rows, core)
    eps = eps_for_core_share(distances, 3)
    lowest = np.where((distances <= eps) & (clusters >= 0), clusters, 99).min(axis=1)
    predicted = predict_dbscan(container(rows), core_container(core), clusters, eps)
    assert_array_equal(predicted, np.where(lowest == 99, -1, lowest))


@pytest.mark.parametrize(
    ("core", "clusters", "message"),
    [
        (np.ones((2, 3)), [0, 1], "shape"),
        (np.ones((3, 2)), [0, 1], "shape"),
        (np.full((2, 2), np.nan), [0, 1], "NaN"),
        (np.ones((2, 2)), [0, -2], "numbers of clusters"),
        (np.ones((2, 2)), [0, 0.5], "numbers of clusters"),
    ],
)
def test_damaged_state_is_refused(core, clusters, message):
    with pytest.raises(ValueError, match=message):
        predict_dbscan(np.ones((4, 2)), core, clusters, 1)


def test_verbose_shows_a_bar(capsys):
    fit_dbscan(np.ones((9, 2)), verbose=1)
    assert "2/2" in capsys.readouterr().err
