"""The index against whole matrices of distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastml
from fastml.reference.dbscan import distances
from fastml.reference.neighbors import nearest
from fastml.solvers.neighbors import euclidean_tiles, kdtree, knn, metrics
from fastml.solvers.neighbors import radius as neighbors_radius
from fastml.solvers.neighbors.index import NeighborIndex
from fastml.solvers.neighbors.points import dense_points
from tests.support.helpers import EPOCH, blobs
from tests.support.interrupts import ended_by_ctrl_c
from tests.support.neighbors import by_route

pytestmark = pytest.mark.usefixtures("backend")

ROUTES = "tree", "pairs", "products"


def forced(index, queries, k, route):
    with by_route(route):
        return index.nearest(queries, k)


def check(index, queries, matrix, k, radius=None, atol=0):
    """Both kinds of query, ties and their order included. None queries the table itself."""
    if queries is None:
        matrix = matrix + np.diag(np.full(len(matrix), np.inf))
    found, (lowest, columns) = index.nearest(queries, k), nearest(matrix, k)
    assert_array_equal(found.rows, columns)
    assert_allclose(found.distances, lowest, rtol=1e-11, atol=atol)
    radius = np.sort(lowest[:, -1])[len(lowest) // 2] * (1 + 1e-9) if radius is None else radius
    owners, rows = np.nonzero(matrix <= radius)
    for by_distance in False, True:
        near = index.within(queries, radius, by_distance=by_distance)
        ranked = np.lexsort((matrix[owners, rows] * by_distance, owners))
        assert_array_equal([near.owners(), near.rows], [owners, rows[ranked]])
        assert_allclose(near.distances, matrix[owners, rows][ranked], rtol=1e-11, atol=atol)
    assert_array_equal(index.within(queries, radius, distances=False).rows, rows)
    for route in ROUTES:
        with by_route(route) as taken:
            answers = index.nearest(queries, k), index.within(queries, radius, by_distance=True)
        np.testing.assert_equal(answers, (found, near))
        if route not in taken:
            break


def word_counts(rng, n, d=300):
    counts = rng.uniform(0.5, 2, (n, d)) * (rng.random((n, d)) < 0.03)
    counts[:, :2] = rng.uniform(0.1, 0.2, (n, 2)) * (np.arange(n) % 3 == 1)[:, None]
    counts[::25] = 0
    return counts


@pytest.mark.bounds
@pytest.mark.parametrize(
    ("n", "d", "m", "k"),
    [(1, 2, 3, 1), (33, 1, 1, 33), (1025, 2, 1030, 5), (2100, 3, 70, 70), (1100, 35, 33, 3)],
)
def test_awkward_shapes(n, d, m, k, dtype):
    X, queries = np.split(blobs(n + m, d, 5, dtype=dtype)[0], [n])
    check(NeighborIndex(X), queries, distances(queries, X), k)


@pytest.mark.bounds
@pytest.mark.parametrize("d", [15, 16, 17, 31, 77])
def test_the_order_of_a_sum_is_fixed(d, dtype, rng):
    """So no width of vectors, and no order in memory, changes a bit."""
    X, query = rng.standard_normal((70, d)).astype(dtype), rng.standard_normal((1, d))
    squares = (X - query) ** 2
    if d >= 16:
        squares = np.pad(squares, [(0, 0), (0, -d % 16)]).reshape(70, -1, 16).cumsum(axis=1)[:, -1]
        while squares.shape[1] > 1:
            squares = np.add(*np.hsplit(squares, 2))
    expected = np.sort(np.sqrt(squares.cumsum(axis=1)[:, -1]))
    for route in ROUTES:
        index = NeighborIndex(np.asfortranarray(X))
        found = forced(index, np.asfortranarray(query.repeat(2, 0)), 70, route)
        assert_array_equal(found.distances, [expected, expected])


def test_a_route_does_not_depend_on_earlier_calls():
    X = blobs(4000, 50, 40, spread=30)[0]
    asks = [
        lambda index: index.nearest(X[:1], 3),
        lambda index: index.nearest(X[:40], 3),
        lambda index: index.nearest(X[:700], 3),
        lambda index: index.within(X[:1], 8),
        lambda index: index.within(X[:40], 8),
        lambda index: index.within(X[:700], 8),
    ]
    with by_route() as fresh:
        expected = [ask(NeighborIndex(X)) for ask in asks]
    assert fresh == ["pairs", "products", "tree", "pairs", "products_then_tree", "tree"]
    index = NeighborIndex(X)
    with by_route() as used:
        np.testing.assert_equal([ask(index) for ask in asks * 3], expected * 3)
    assert used == fresh * 3


@pytest.mark.parametrize(("spread", "route"), [(0, "pairs"), (5, "tree")])
def test_one_query_of_a_large_table_takes_a_tree_that_prunes(spread, route):
    query, X = np.split(blobs(66_000, 64, 12, spread=spread, dtype=np.float32)[0], [1])
    with by_route() as taken:
        found = NeighborIndex(X).nearest(query, 3)
    assert taken == [route]
    assert_array_equal(found.rows, nearest(cdist(query, X), 3)[1])


@pytest.mark.bounds
@pytest.mark.parametrize("n", [4096, 4097, 7000])
def test_tasks_that_share_a_cell_build_the_same_tree(n, monkeypatch):
    points = dense_points(blobs(n, 3, 5)[0])
    expected = kdtree.build_tree(points, np.arange(n), 1.0)
    monkeypatch.setattr(kdtree, "CACHED_VALUES", 1)
    monkeypatch.setattr(kdtree, "TASK_KEYS", 700)
    found = kdtree.build_tree(points, kdtree.rows_except(n, np.empty(0, int)), 1.0)
    assert_array_equal(found.order, expected.order)


@pytest.mark.bounds
@pytest.mark.parametrize("k", [1, 50])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_threads_share_the_rows_for_a_single_query(k, n_threads, monkeypatch, rng):
    monkeypatch.setattr(euclidean_tiles, "CALL_VALUES", 300_000)
    monkeypatch.setattr(knn, "SCAN_VALUES", 1)
    X = rng.integers(3, size=(10_000, 17))
    with fastml.config_context(n_threads=n_threads):
        found = forced(NeighborIndex(X), X[-1:] + 0.5, k, "pairs")
    np.testing.assert_equal(tuple(found), nearest(cdist(X[-1:] + 0.5, X), k))


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize(("n", "d"), [(1100, 3), (100, 130), (7, 4096)])
def test_minkowski(p, n, d):
    X, queries = np.split(np.asfortranarray(blobs(n + 50, d, 4)[0]), [n])
    index = NeighborIndex(np.asfortranarray(X), "minkowski", p)
    check(index, queries, distances(queries, X, p=p), 6)


@given(
    seed=st.integers(0, 2**32 - 1),
    n=st.integers(2, 1300),
    d=st.integers(1, 5),
    p=st.sampled_from([1, 2, np.inf]),
    k=st.integers(1, 70),
    own=st.booleans(),
)
def test_ties_go_to_the_earlier_row(seed, n, d, p, k, own):
    n = n // 4 + 2 if own else n
    X, queries = np.split(
        (4 / d * np.random.default_rng(seed).standard_t(2, (n + 40, d))).round(), [n]
    )
    matrix = distances(X if own else queries, X, p=p)
    check(NeighborIndex(X, "minkowski", p), None if own else queries, matrix, min(k, n - 1), 2)


@pytest.mark.bounds
@pytest.mark.parametrize("k", [1, 40, 1500])
def test_whole_groups_of_duplicates(k, rng):
    X, queries = rng.integers(2, size=(9000, 2)), rng.integers(5, size=(20, 2)) / 4
    check(NeighborIndex(X), queries, distances(queries, X), k, 0)


def test_duplicates_can_crowd_a_row_out_of_its_own_list():
    assert NeighborIndex(np.ones((4, 2))).nearest(None, 1).rows.tolist() == [[1], [0], [0], [0]]


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("scale", [2.0**-700, 1, 2.0**700])
def test_unit_and_origin_do_not_matter(p, scale, rng):
    X = rng.integers(40, size=(400, 2)) * [1, 1.001]
    X = (X + EPOCH) - EPOCH
    index = NeighborIndex((X + EPOCH) * scale, "minkowski", p)
    found, expected = index.nearest(None, 4), NeighborIndex(X, "minkowski", p).nearest(None, 4)
    assert_allclose(found.distances, expected.distances * scale, rtol=1e-14)
    assert_array_equal(found.rows, expected.rows)


@pytest.mark.parametrize("far", [1e9, 1e60, 1e150])
def test_outliers_cost_no_precision(far):
    X = blobs(1300, 2, 4)[0]
    X[::7, 0], X[::11, 1], X[::13, 0] = far, far, -far
    check(NeighborIndex(X[100:]), X[:100], distances(X[:100], X[100:]), 3, 0.3)


@pytest.mark.parametrize(("spread", "route"), [(0, "products"), (30, "tree")])
def test_a_tree_that_prunes_too_little_is_passed_over(spread, route):
    X = blobs(4000, 50, 12, spread=spread)[0]
    with by_route() as taken:
        found = NeighborIndex(X).nearest(X[:700], 3)
    assert taken == [route]
    assert_array_equal(found.rows[:50], nearest(cdist(X[:50], X), 3)[1])


@pytest.mark.parametrize("radius", [0, 1e-12, np.inf])
def test_radius_far_from_the_scale_of_the_table(radius):
    X = np.r_[np.arange(50.0), 0.9e-12, 2e-12][:, None]
    found = NeighborIndex(X, "minkowski", 60).within([[0]], radius)
    assert_array_equal(found.rows, np.flatnonzero(radius >= X))


@pytest.mark.bounds
@pytest.mark.parametrize("asked", [np.asarray, sparse.csc_array, None])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_sparse_rows(asked, metric, rng):
    X, queries = np.split(word_counts(rng, 150), [120])
    p = 1 if metric == "manhattan" else 2
    matrix = distances(queries if asked else X, X, metric, p)
    check(NeighborIndex(sparse.csr_array(X), metric), asked and asked(queries), matrix, 7)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("radius", [0.3, 1, 1.5])
@pytest.mark.parametrize("zeros", [2, 38, 40])
def test_rows_of_zeros_under_the_cosine(container, radius, zeros, rng):
    X = np.c_[rng.standard_normal((40, 3)), np.zeros((40, 30))]
    queries = np.c_[rng.standard_normal((9, 3)), np.zeros((9, 30))]
    X[rng.permutation(40)[:zeros]] = queries[[2, 5]] = 0
    index = NeighborIndex(container(X), "cosine")
    for asked, rows in (None, X), (container(queries), queries), (queries[2:3], queries[2:3]):
        check(index, asked, distances(rows, X, "cosine"), 30, radius, atol=1e-15)


def test_texts_that_share_no_word_tie_exactly(rng):
    X = sparse.diags_array([rng.random(90), rng.random(90)], offsets=[0, 90], shape=(90, 180))
    found = NeighborIndex(X, "cosine").nearest(X.tocsr()[[50]], 4)
    assert found.rows.tolist() == [[50, 0, 1, 2]]
    assert found.distances.tolist() == [[0, 1, 1, 1]]


def test_sparse_queries_in_columns_that_the_table_lacks(rng):
    X, queries = np.split(word_counts(rng, 40), [12])

    def widened(rows):
        rows = sparse.csr_array(rows)
        columns = rows.indices * np.int64(2**30)
        return sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], 2**40))

    for p in 2, np.inf:
        index = NeighborIndex(widened(X), "minkowski", p)
        check(index, widened(queries), distances(queries, X, p=p), 3)


def test_sparse_queries_of_a_dense_table_go_in_parts(monkeypatch, rng):
    monkeypatch.setattr(metrics, "DENSE_VALUES", 2000)
    X, queries = np.split(word_counts(rng, 100), [70])
    check(NeighborIndex(X), sparse.csr_array(queries), distances(queries, X), 3)


def test_a_query_of_zeros_under_the_cosine(rng):
    X, queries = np.split(rng.standard_normal((90, 20)), [80])
    queries[3] = 0
    check(NeighborIndex(X, "cosine"), queries, distances(queries, X, "cosine"), 4)


def test_haversine(rng):
    X, queries = np.split(rng.uniform([-1.57, -3.14], [1.57, 3.14], (1200, 2)), [1100])
    check(NeighborIndex(X, "haversine"), queries, distances(queries, X, "haversine"), 5)


@pytest.mark.parametrize("metric", ["hamming", "canberra", "precomputed", "function"])
def test_scans(metric, rng):
    X, queries = np.split(rng.integers(4, size=(80, 5)), [60])
    name = "chebyshev" if metric in ("precomputed", "function") else metric
    own, matrix = cdist(X, X, name), cdist(queries, X, name)
    if metric == "precomputed":
        X, queries = own, matrix
    index = NeighborIndex(X, (lambda a, b: abs(a - b).max()) if metric == "function" else metric)
    check(index, queries, matrix, 7)
    check(index, None, own, 7)


def test_undefined_distances_come_last():
    found = NeighborIndex([[1, 1], [1, 2], [2, 1]], "correlation").nearest([[0, 5]], 3)
    assert found.rows.tolist() == [[1, 2, 0]]
    assert found.distances[0, 2] == np.inf


@pytest.mark.parametrize("diagonal", [False, True])
def test_only_stored_distances_count(diagonal, rng):
    matrix = rng.integers(9, size=(50, 50)).astype(float)
    stored = rng.random((50, 50)) < 0.5
    np.fill_diagonal(stored, diagonal)
    graph = sparse.csr_array((matrix[stored], np.nonzero(stored)))
    index = NeighborIndex(graph, "precomputed")
    for queries in graph, None:
        check(index, queries, np.where(stored, matrix, np.inf), 5)
    with pytest.raises(ValueError, match="stores only"):
        index.nearest(None, 40)


def test_pauses_change_nothing(monkeypatch):
    X, queries = np.split(blobs(2500, 2, 6)[0].round(1), [2300])
    monkeypatch.setattr(kdtree, "CALL_WORK", 1)
    monkeypatch.setattr(knn, "CALL_VALUES", 1)
    monkeypatch.setattr(euclidean_tiles, "CALL_VALUES", 10_000)
    monkeypatch.setattr(knn, "HEAP_VALUES", 1)
    monkeypatch.setattr(neighbors_radius, "TASK_PAIRS", 7)
    # On Arm, `cdist` fuses a square with its sum, which orders near ties otherwise.
    check(NeighborIndex(X), queries, np.sqrt(((queries[:, None] - X) ** 2).sum(axis=2)), 9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["dense", "long", "sparse"])
def test_same_bits_on_any_backend_and_threads(metric, kind, rng):
    X = blobs(*((1200, 21) if kind == "long" else (6000, 5)), 6)[0].round(1)
    if kind == "sparse":
        X = sparse.csr_array(word_counts(rng, 700).round(1))

    def answers(**settings):
        with fastml.config_context(**settings):
            index = NeighborIndex(X, metric)
            return index.nearest(None, 9), index.within(X, 0.7 if kind == "sparse" else 0.01)

    expected = answers(backend="cython", n_threads=1)
    for n_threads in 2, 5:
        np.testing.assert_equal(answers(n_threads=n_threads), expected)


@pytest.mark.parametrize("slow", ["many columns", "ties", "many neighbours", "radius"])
def test_ctrl_c_is_prompt(slow, rng):
    X = rng.random((30_000, 100), np.float32)
    X = {"ties": X.round(), "many neighbours": X[:, :2]}.get(slow, X)
    index = NeighborIndex(X, "chebyshev" if slow == "ties" else "euclidean")

    def ask(queries):
        with fastml.config_context(n_threads=1):
            if slow == "radius":
                return index.within(queries, 3.0)
            return (
                index.nearest(queries[:2000], 5000)
                if X.shape[1] == 2
                else index.nearest(queries, 5)
            )

    for route in ROUTES:  # compiles
        forced(index, X[:1], 1, route)
    ask(X[:1])
    with ended_by_ctrl_c(0.3):
        ask(X)


def test_bad_queries(monkeypatch):
    index = NeighborIndex(np.eye(3))
    for ask, message in [
        (lambda: index.nearest([[1, 2]], 1), "3 columns"),
        (lambda: index.nearest([[1, 2, np.nan]], 1), "NaN"),
        (lambda: index.nearest(None, 3), "n_neighbors < n_samples_fit"),
        (lambda: index.nearest(np.eye(3), 4), "n_neighbors <= n_samples_fit"),
        (lambda: index.nearest(None, 0), "at least 1"),
        (lambda: index.within(None, -1), "radius"),
        (lambda: index.within(None, np.nan), "radius"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
    index = NeighborIndex(np.zeros((1000, 1)))
    monkeypatch.setattr("fastml._checks.memory_limit", lambda: 1e6)
    for ask in lambda: index.within(None, 1), lambda: index.nearest(None, 500):
        with pytest.raises(MemoryError, match="would need"):
            ask()
