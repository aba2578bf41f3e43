"""New reductions on each kind of tile, against whole matrices of distances."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml.reference.dbscan import distances
from fastml.solvers.neighbors import (
    as_points,
    brute_generic,
    checked_metric,
    checked_table,
    euclidean_tiles,
    for_each_tile,
    knn,
    scanner,
)
from fastml.solvers.neighbors.engine import reduce_tiles
from fastml.solvers.neighbors.euclidean_tiles import DirectDistances, ScreenedDistances

pytestmark = pytest.mark.usefixtures("backend")

N, RADII = 301, {"euclidean": 3.1, "cosine": 0.9}


class ClusterSums:
    """The sum of each query's distances to each cluster, as a silhouette needs it."""

    def __init__(self, members, queries):
        self.members, self.sums = members, np.zeros((len(queries), members.shape[1]))

    def update(self, tile):
        self.sums += tile.distances() @ self.members[tile.rows]

    def result(self):
        return self.sums


@pytest.fixture(params=["euclidean", "cosine"])
def metric(request):
    return request.param


@pytest.fixture
def X(rng):
    X = rng.standard_normal((N, 60)) * (rng.random((N, 60)) < 0.1)
    X[[4, 200]] = 0
    return X


@pytest.fixture
def matrix(X, metric):
    return distances(X, X, metric) * ~np.eye(N, dtype=bool)


@pytest.fixture(params=["direct", "screened", "dense scan", "sparse scan"])
def make_pairs(request, X, metric, monkeypatch):
    """Returns a function that pairs X with itself, in many small tiles."""
    monkeypatch.setattr(euclidean_tiles, "CALL_VALUES", 1_000_000)
    monkeypatch.setattr(euclidean_tiles, "TILE_SCORES", 5000)
    monkeypatch.setattr(euclidean_tiles, "TASK_WORK", 1)
    monkeypatch.setattr(brute_generic, "BATCH_SCORES", 5000)
    measure, radius = checked_metric(metric, None, None), RADII[metric]
    if request.param == "dense scan":
        return lambda: brute_generic.lookup(
            distances(X, X, metric) * ~np.eye(N, dtype=bool), radius
        )
    if request.param == "sparse scan":
        table = checked_table("X", sparse.csr_array(X), measure)
        return lambda: scanner(table, measure, 1)(table, radius)
    points = as_points(X, measure)
    kind = DirectDistances if request.param == "direct" else ScreenedDistances
    return lambda: kind(points, points, measure, radius)


@pytest.mark.bounds
@pytest.mark.parametrize("queries", [np.arange(N), np.arange(40, 90), np.arange(4, N, 7)])
def test_a_new_reduction(queries, make_pairs, matrix, rng):
    members, finished = sparse.csr_array(np.eye(3)[rng.integers(3, size=N)]), []
    sums = reduce_tiles(
        make_pairs(), partial(ClusterSums, members), queries, advance=finished.append
    )
    assert_allclose(np.vstack(sums), matrix[queries] @ members, rtol=1e-12)
    assert sum(finished) == len(queries)


def test_sums_have_the_same_bits_on_any_threads(make_pairs, rng):
    members, found = sparse.csr_array(np.eye(3)[rng.integers(3, size=N)]), []
    for n_threads in 1, 2, 7:
        with fastml.config_context(n_threads=n_threads):
            found.append(np.vstack(reduce_tiles(make_pairs(), partial(ClusterSums, members))))
    assert_array_equal(found[1:], found[:-1])


@pytest.mark.bounds
@pytest.mark.parametrize("queries", [np.arange(N), np.arange(4, N, 7)])
@pytest.mark.parametrize("triangle", [False, True])
def test_each_pair_comes_once(queries, triangle, make_pairs, matrix, metric):
    visits, near = np.zeros((N, N), int), np.zeros((N, N), bool)

    def record(tile):
        visits[tile.queries, tile.rows] += 1
        near[tile.queries, tile.rows] = tile.within()
        assert_array_equal(tile.entries_within(), np.flatnonzero(tile.within()))

    for_each_tile(make_pairs(), record, queries, triangle=triangle)
    asked = np.isin(np.arange(N), queries)[:, None] & np.ones(N, bool)
    assert (visits <= asked).all()
    assert visits[np.triu(asked) if triangle else asked].all()
    assert_array_equal(near, (matrix <= RADII[metric]) & (visits > 0))


@pytest.mark.bounds
def test_the_k_nearest_from_any_tiles(make_pairs, matrix):
    found = np.empty((N, 5))

    def emit(queries, lists):
        found[queries] = np.take_along_axis(matrix[queries], lists.rows, axis=1)

    knn.by_scan(make_pairs(), 5, emit)
    assert_allclose(found, np.sort(matrix)[:, :5], atol=1e-14)
