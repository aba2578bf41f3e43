"""Searches that float32 products screen, against those that measure every pair or use a tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.reference import dbscan as reference
from fastml.solvers.dbscan.fit import fit_dbscan
from fastml.solvers.neighbors import brute_euclidean, euclidean_tiles, knn_products, self_join_scan
from fastml.solvers.neighbors.index import NeighborIndex
from fastml.solvers.neighbors.metrics import EUCLIDEAN, checked_metric
from fastml.solvers.neighbors.points import as_points, row_lengths
from tests.support.helpers import blobs
from tests.support.neighbors import by_route

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(euclidean_tiles, "TILE_SCORES", 2000)
    monkeypatch.setattr(euclidean_tiles, "UNSCREENED_ROWS", 5)
    monkeypatch.setattr(euclidean_tiles, "TASK_WORK", 1)
    monkeypatch.setattr(brute_euclidean, "CALL_WORK", 1)
    for module in euclidean_tiles, knn_products:
        monkeypatch.setattr(module, "CALL_VALUES", 50_000)


def check_nearest(index, queries, k):
    found = []
    for route in "pairs", "products":
        with by_route(route):
            found.append(index.nearest(queries, k))
    np.testing.assert_equal(*found)


def check_within(index, queries, radius):
    found = []
    for route in "tree", "pairs", "products":
        with by_route(route):
            found.append(index.within(queries, radius))
    np.testing.assert_equal(found[1:], found[:-1])


@pytest.mark.bounds
@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("n", "d", "m"), [(2, 1, 1), (13, 7, 33), (301, 9, 65), (95, 129, 31), (130, 515, 40)]
)
def test_awkward_shapes(n, d, m, metric, dtype):
    X, queries = map(np.asfortranarray, np.split(blobs(n + m, d, 3, dtype=dtype)[0], [n]))
    index = NeighborIndex(X, metric)
    for asked in queries, None:
        for k in 1, n // 2, n - 1:
            check_nearest(index, asked, k)
        check_within(index, asked, index.nearest(asked, 1).distances[0, 0])


@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("scale", [1e-42, 1, 1e30])
def test_no_row_is_lost_to_float32(scale, dtype, rng):
    """Two tight clouds lie far apart, and some rows lie beyond the range of a square."""
    X = (rng.standard_normal((700, 20)) + 3000 * rng.integers(2, size=(700, 1))) * scale
    X[::50] = rng.uniform(-3e38, 3e38, (14, 20))
    X, queries = np.split(X.astype(dtype), [620])
    index = NeighborIndex(X)
    for k in 1, 9, 615:
        check_nearest(index, queries, k)
    for radius in 0, 5 * scale, 1e39, 1e300, np.inf:
        check_within(index, queries, radius)


@pytest.mark.parametrize("route", ["tree", "pairs", "products"])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_every_route_rounds_alike_where_squares_do_not_fit(route, scale, rng):
    X, queries = rng.standard_normal((2, 60, 41)) * scale
    gaps = abs(queries[:, None] - X)
    largest = gaps.max(2)
    expected = largest * np.sqrt(((gaps / largest[..., None]) ** 2).cumsum(2)[..., -1])
    index = NeighborIndex(X)
    with by_route(route):
        assert_array_equal(index.nearest(queries, 30).distances, np.sort(expected)[:, :30])


@pytest.mark.parametrize("d", [3, 256, 3000])
def test_the_bound_holds_where_roundings_add_up(d, rng):
    """Equal columns round the same way at many steps of a sum."""
    X = rng.uniform(-2, 2, (70, 1)).repeat(d, axis=1)
    points = as_points(X, EUCLIDEAN)[0]
    screen = brute_euclidean.ProductScreen(points)
    batch = screen.batch(points, slice(0, 32))
    scores = screen.scores(batch, slice(0, 70), brute_euclidean.empty_minima(32, 1))[0, :70]
    exact = d * (screen.scale * (X[:, :1] - X[:32, 0])) ** 2
    bound = screen.error_bound * (batch.sq_norms + screen.table.sq_norms[:70, None])
    assert (abs(scores + batch.sq_norms - exact) <= bound).all()


@pytest.mark.bounds
@pytest.mark.parametrize("k", [1, 7, 150])
def test_surplus_copies_are_left_out(k, rng):
    """Rows that only float64 tells apart are no copies."""
    X = rng.standard_normal((6, 20))[rng.integers(6, size=1200)]
    X[-30:, 3] *= 1 + 1e-12 * np.arange(1, 31)
    index = NeighborIndex(X)
    check_nearest(index, X[-50:], k)
    check_nearest(index, None, k)


@pytest.mark.bounds
def test_ties_that_overflow_a_list(rng):
    X = np.eye(150)[rng.permutation(150)] / 10
    check_nearest(NeighborIndex(X), None, 3)
    for radius in np.nextafter(0.02**0.5, [0, 0.02**0.5, 1]):
        check_within(NeighborIndex(X), None, radius)


def test_a_gap_whose_square_underflows_is_no_zero():
    X = np.zeros((3, 21))
    X[0, 20], X[1, 2] = 2e-200, 1e-200
    assert NeighborIndex(X).nearest(X[2:], 3).distances.tolist() == [[0, 1e-200, 2e-200]]


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-400, 2.0**600])
def test_lengths_whose_squares_do_not_fit(scale, rng):
    X = rng.uniform(1, 2, (9, 50))
    expected = np.linalg.norm(X, axis=1) * scale
    assert_allclose(row_lengths(np.asfortranarray(X * scale)), expected, rtol=1e-14)


@pytest.mark.parametrize(("spread", "route"), [(0, "products_then_tree"), (30, "tree")])
def test_a_radius_goes_by_products_unless_the_tree_prunes(spread, route, monkeypatch):
    X = blobs(4000, 50, 12, spread=spread)[0]
    if route != "tree":  # the products must finish without falling back
        monkeypatch.delattr("fastml.solvers.neighbors.radius.by_tree")
    with by_route() as taken:
        found = NeighborIndex(X).within(X[:700], 7.5)
    assert taken == [route]
    assert_array_equal(found.rows, np.nonzero(reference.distances(X[:700], X) <= 7.5)[1])


def test_a_radius_in_a_table_too_wide_for_a_tree(rng):
    X, queries = np.split(rng.standard_normal((75, 4100)), [70])
    owners, rows = np.nonzero(reference.distances(queries, X) <= 90)
    found = NeighborIndex(X).within(queries, 90)
    assert_array_equal([found.owners(), found.rows], [owners, rows])


@pytest.mark.parametrize(("spread", "gives_up"), [(1, False), (1e4, True)])
def test_too_many_uncertain_pairs_leave_the_search_to_the_tree(spread, gives_up):
    X = blobs(200, 130, 3, spread=spread)[0]
    matrix = reference.distances(X, X)
    assert (self_join_scan(X, EUCLIDEAN, 14.5) is None) == gives_up
    assert_array_equal(fit_dbscan(X, 14.5).labels, reference.fit_dbscan(matrix, 14.5, 5)[0])
    assert_array_equal(NeighborIndex(X).within(X, 14.5).rows, np.nonzero(matrix <= 14.5)[1])


@pytest.mark.bounds
@pytest.mark.usefixtures("short_steps")
@pytest.mark.parametrize("eps", [0.9, 1, 1.1])
def test_all_pairs_by_cosine_with_rows_of_zeros(eps, dtype, rng):
    X = np.asfortranarray(rng.standard_normal((301, 131)), dtype)
    X[[5, 300]] = 0
    scan = self_join_scan(X, checked_metric("cosine", None, None), eps)
    expected = (reference.distances(X, X, "cosine") <= eps) | np.eye(301, dtype=bool)
    assert_array_equal(scan.prepare(np.arange(301))(slice(0, 301)).within(), expected)
