"""The k-means solver against the reference, on each of its routes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import kmeans_plusplus as sklearn_plusplus
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._data.blocks import LocalBlocks
from fastml.reference.kmeans import kmeans, squared_distances
from fastml.solvers.kmeans import CentreAssigner, fit, lloyd, predict
from fastml.solvers.kmeans.fit import cluster_blocks, fit_kmeans, seed_kmeans
from fastml.solvers.kmeans.groups import grouped_layout
from fastml.solvers.kmeans.predict import (
    centre_distances,
    kmeans_inertia,
    nearest_centres,
    update_kmeans,
)
from fastml.solvers.kmeans.screen import make_layout
from fastml.solvers.kmeans.seeding import kmeans_plusplus, random_rows
from fastml.solvers.kmeans.sparse_screen import screened_labels
from tests.support.helpers import EPOCH, blobs

ROUTES = "bounds", "small", "wide"
pytestmark = pytest.mark.usefixtures("backend", "route")
containers = pytest.mark.parametrize(
    ("container", "route"),
    [*((np.asarray, route) for route in ROUTES), (sparse.csr_array, "bounds")],
    indirect=["route"],
)  # sparse rows have only one route
every_route = pytest.mark.parametrize("route", ROUTES, indirect=True)


@pytest.fixture(params=["bounds", "small"])
def route(request, monkeypatch):
    """Fit dense rows by the named route, and predict them by the general one."""
    usual = predict.choose_route
    monkeypatch.setattr(
        lloyd, "choose_route", lambda blocks, _: "bounds" if blocks.is_sparse else request.param
    )
    monkeypatch.setattr(
        predict,
        "choose_route",
        lambda blocks, k: usual(blocks, k) if blocks.is_sparse else "general",
    )
    monkeypatch.setattr("fastml.solvers.kmeans.seeding.ROW_WORK", 400)  # as in `small_blocks`


def small_blocks(X, weights=None, kind=LocalBlocks):
    return kind(X, weights, work_per_value=0, work_per_row=6000)


def assert_nearest(X, centres, labels):
    squares = squared_distances(X, centres)
    assert_allclose(squares[np.arange(len(X)), labels], squares.min(1), rtol=1e-13)


@pytest.mark.bounds
@containers
@pytest.mark.parametrize(
    ("n", "d", "k"), [(700, 1, 3), (333, 5, 1), (1500, 27, 170), (600, 130, 70), (901, 16, 9)]
)
def test_follows_the_reference_step_by_step(n, d, k, container):
    X = blobs(n, d, 12, spread=1)[0]
    found = fit_kmeans(container(X), k, init=X[:k], tol=0)
    centres, labels, inertia, n_iter = kmeans(X, X[:k], tol=0)
    assert_array_equal(found.labels, labels)
    assert_allclose(found.centres, centres, atol=1e-12)
    assert (found.inertia, found.n_iter) == (pytest.approx(inertia), n_iter)


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["bounds"], indirect=True)
@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 53), (5, 17)])
def test_bounds_by_neighbouring_centres_follow_the_reference(d, k, rng, monkeypatch):
    monkeypatch.setattr("fastml.solvers.kmeans.assign.has_few_neighbours", lambda *_: True)
    X = rng.standard_t(2, size=(2001, d))
    found, (_, labels, _, n_iter) = fit_kmeans(X, k, init=X[:k], tol=0), kmeans(X, X[:k], tol=0)
    assert_array_equal(found.labels, labels)
    assert found.n_iter == n_iter


@containers
def test_weights_tolerance_and_dtype_as_in_the_reference(container, dtype, rng):
    X, weights = blobs(3000, 20, 5, 1, dtype)[0], rng.random(3000)
    found = fit_kmeans(container(X), 11, init=X[:11], sample_weight=weights, tol=1e-2)
    centres, labels, _, n_iter = kmeans(X, X[:11], weights, tol=1e-2)
    assert (found.centres.dtype, found.n_iter) == (dtype, n_iter)
    assert_array_equal(found.labels, labels)
    assert_allclose(found.centres, centres, atol=1e-6)
    assert_allclose(found.cluster_weights, np.bincount(labels, weights))


@pytest.mark.parametrize("k", [7, 300])
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_exact_ties_go_to_the_first_centre(k, dtype, rng):
    X = rng.integers(2, size=(500, 60)).astype(dtype)
    X[:, 9:] = 0
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        found = fit_kmeans(X, k, init=X[:k], max_iter=1, tol=0)
    assert_array_equal(nearest_centres(X, X[:k]), squared_distances(X, X[:k]).argmin(1))
    assert_nearest(X, found.centres, found.labels)


@containers
@pytest.mark.parametrize("k", [6, 120])
def test_near_clusters_at_distant_sites(container, k, rng):
    X = blobs(1200, 70, 8, spread=1)[0]
    X[:, 0] += EPOCH * rng.integers(1, 3, len(X))
    found = fit_kmeans(container(X), k, init=X[:k], tol=0)
    assert_array_equal(found.labels, kmeans(X, X[:k], tol=0)[1])
    squares = squared_distances(X, found.centres)
    assert_allclose(centre_distances(container(X), found.centres), np.sqrt(squares), atol=1e-5)
    assert kmeans_inertia(container(X), found.centres) == pytest.approx(squares.min(1).sum())


@every_route
@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("f8", 2.0**-400), ("f8", 2.0**400), ("f4", 2.0**-100), ("f4", 2.0**120)],
)
def test_the_unit_changes_nothing(dtype, unit):
    X = blobs(500, 3, 6, 1, dtype)[0]
    plain, scaled = fit_kmeans(X, 6, random_state=0), fit_kmeans(X * unit, 6, random_state=0)
    assert_array_equal(scaled.labels, plain.labels)
    assert_array_equal(scaled.centres, plain.centres * unit)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_whose_squares_do_not_exist_are_refused(unit):
    with pytest.raises(ValueError, match="squares"):
        fit_kmeans(unit * blobs(50, 2, 2)[0], 2)


@containers
def test_a_row_without_weight_must_have_a_square_too(container):
    X, weights = container(np.c_[[0.0, 1, 5, 1e200]]), [1, 1, 1, 0]
    with pytest.raises(ValueError, match="squares"):
        fit_kmeans(X, 2, sample_weight=weights)
    with pytest.raises(ValueError, match="squares"):
        kmeans_inertia(X, np.c_[[0.0, 5]], weights)


@containers
def test_the_tolerance_ends_no_run_on_the_step_that_empties_a_cluster(container):
    X = container(np.c_[[-1.1, -1, 1, 1.1]])
    found = fit_kmeans(X, 3, init=np.c_[[-2.1, 0, 2.1]], tol=10)
    assert found.cluster_weights.all()


def test_an_update_checks_its_state_and_leaves_it_alone():
    X, centres, weights, offsets = np.c_[[1.0, 4]], np.c_[[0.0, 5]], np.ones(2), np.zeros((2, 1))
    for array in X, centres, weights, offsets:
        array.flags.writeable = False
    assert_array_equal(update_kmeans(X, centres, weights, offsets).centres, [[0.5], [4.5]])
    with pytest.raises(ValueError, match="negative"):
        update_kmeans(X, centres, -weights, offsets)


@pytest.mark.parametrize("far", [1e9, 1e20, 1e100])
def test_a_far_start_or_a_passing_outlier_leaves_no_error_in_the_means(far):
    X = np.r_[blobs(300, 2, 3)[0], [[far, far]]]
    for start in X[:4], far * np.array([[-1.0, 0], [-2, 0], [-3, 0], [-4, 0]]):
        found = fit_kmeans(X, 4, init=start, tol=0)
        means = [X[found.labels == cluster].mean(0) for cluster in range(4)]
        assert_allclose(found.centres, means, rtol=1e-10)
        assert_nearest(X, found.centres, found.labels)


@pytest.mark.bounds
@pytest.mark.parametrize("route", ["bounds", "wide"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "far"), [("f8", 1e9), ("f8", 1e21), ("f8", 1e23), ("f8", 1e140), ("f4", 3e38)]
)
def test_rows_with_a_huge_fill_value_are_clustered_as_if_alone(dtype, far):
    X = blobs(900, 21, 6, 1, dtype)[0]
    is_filled, parts = np.arange(len(X)) % 10 == 3, X.copy()
    X[is_filled, 0], parts[is_filled, 0] = far, 1e4
    found = fit_kmeans(X, 150, init=X[:150], tol=0)
    assert_array_equal(found.labels, kmeans(parts, parts[:150], tol=0)[1])


@pytest.mark.parametrize("route", ["bounds"], indirect=True)
def test_a_far_centre_leaves_the_others_within_the_range_of_the_screen():
    X = blobs(40, 3, 6)[0]
    X[7, 0] = 1e30
    assert make_layout(small_blocks(X), X).scale > 1e-9


@pytest.mark.parametrize("route", ["wide"], indirect=True)
def test_a_tie_between_groups_goes_to_the_first_centre(dtype, rng):
    centres = rng.permutation(np.eye(37) * 2).astype(dtype)
    X = (centres[rng.integers(37, size=300)] + centres[rng.integers(37, size=300)]) / 2
    blocks, centres = LocalBlocks(X, work_per_value=1), centres.astype(np.float64)
    assigner = CentreAssigner(blocks, centres, grouped_layout(blocks, centres, "wide"))
    labels = blocks.collect(assigner.labels, np.int32)
    assert_array_equal(labels, squared_distances(X, centres).argmin(1))


@pytest.mark.parametrize("route", ["bounds"], indirect=True)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_starts_side_by_side_keep_the_best_of_the_single_runs(init):
    X, rng = blobs(9000, 5, 30, spread=2)[0], np.random.RandomState(0)
    assert fit._suits_one_core(fit.kmeans_blocks(X, 60), 60, n_init=4)
    runs = [fit_kmeans(X, 60, init=init, tol=0.1, random_state=rng) for _ in range(4)]
    with fastml.config_context(n_threads=3):
        found = fit_kmeans(X, 60, init=init, n_init=4, tol=0.1, random_state=0)
    assert_array_equal(found.centres, min(runs, key=lambda run: run.inertia).centres)


@pytest.mark.parametrize("route", ["bounds"], indirect=True)
def test_few_starts_share_out_the_passes_over_many_blocks():
    blocks = small_blocks(blobs(23_001, 4, 6)[0]).for_short_passes()
    assert not fit._suits_one_core(blocks, 60, n_init=2)
    assert fit._suits_one_core(blocks, 60, n_init=10)


@pytest.mark.parametrize("route", ["bounds"], indirect=True)
def test_fewer_blocks_change_no_fit():
    X = blobs(23_001, 4, 6, spread=1)[0]
    many = small_blocks(X)
    few = many.for_short_passes()
    assert len(many.map(len)) > len(few.map(len)) == 16
    found, expected = (cluster_blocks(blocks, 8, random_state=0) for blocks in (few, many))
    assert_array_equal(found.labels, expected.labels)


def test_heavy_rows_that_leave_do_not_take_the_light_ones_weight():
    X, weights = np.c_[[-1.0, 2, -10, 10, -11, 11]], [1, 1, 1e20, 1e20, 1e22, 1e22]
    found = fit_kmeans(X, 3, init=[[0], [-21], [21]], sample_weight=weights, tol=0)
    assert (found.centres[0, 0], found.cluster_weights[0]) == (0.5, 2)


@containers
@pytest.mark.filterwarnings("ignore:Number of distinct")
@given(
    X=arrays(
        np.float64, st.tuples(st.integers(6, 30), st.integers(1, 3)), elements=st.integers(0, 4)
    ),
    seed=st.integers(0, 99),
)
def test_any_start_ends_at_a_fixed_point_that_wastes_no_cluster(container, X, seed):
    X = X / 10
    start = np.random.default_rng(seed).normal(size=(5, X.shape[1]))
    found = fit_kmeans(container(X), 5, init=start, tol=0)
    used = np.unique(found.labels)
    assert len(used) == min(5, len(np.unique(X, axis=0)))
    assert_allclose(found.centres[used], [X[found.labels == c].mean(0) for c in used], atol=1e-14)
    squares = squared_distances(X, found.centres)
    assert_allclose(squares[np.arange(len(X)), found.labels], squares.min(1), atol=1e-15)


@pytest.mark.bounds
@containers
@pytest.mark.parametrize("seed", range(4))
def test_weights_equal_repeats_even_through_empty_clusters(container, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(200, 3)), rng.integers(4, size=200)
    start = rng.normal(size=(9, 3)) * 6
    weighted = fit_kmeans(container(X), 9, init=start, sample_weight=weights)
    repeated = fit_kmeans(container(X.repeat(weights, 0)), 9, init=start)
    assert_allclose(weighted.centres, repeated.centres, atol=1e-12)
    assert weighted.n_iter == repeated.n_iter


@pytest.mark.bounds
@containers
@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_draws_the_rows_that_scikit_learn_draws(container, weighted, rng):
    X = blobs(2500, 9, 10)[0]
    weights = rng.integers(3, size=len(X)) if weighted else None
    found = kmeans_plusplus(small_blocks(container(X), weights), 25, np.random.RandomState(3))
    assert_array_equal(found, sklearn_plusplus(X, 25, sample_weight=weights, random_state=3)[1])


@pytest.mark.parametrize("seeding", [kmeans_plusplus, random_rows])
def test_seeding_never_draws_a_row_without_weight(seeding):
    X, weights = blobs(100, 2, 3)[0], np.arange(100) % 40 == 7
    assert set(seeding(small_blocks(X, weights), 5, np.random.RandomState(0))) == {7, 47, 87}


class ForgetfulBlocks(LocalBlocks):
    """Loses all per-row state before every pass."""

    def reduce(self, task, merge):
        return super().reduce(lambda block: block.cache.clear() or task(block), merge)

    def map(self, task):
        return super().map(lambda block: block.cache.clear() or task(block))


@containers
def test_blocks_that_lose_their_cache_give_the_same_answer(container):
    X = container(blobs(2000, 4, 6, spread=1)[0])
    kept = cluster_blocks(small_blocks(X), 8, random_state=0)
    lost = cluster_blocks(small_blocks(X, kind=ForgetfulBlocks), 8, random_state=0)
    assert_array_equal(lost.labels, kept.labels)
    assert_allclose(lost.centres, kept.centres)


@containers
def test_same_bits_on_any_number_of_threads(container):
    X, results = container(blobs(9000, 4, 6, spread=1)[0]), []
    for n_threads in 1, 2, 5:
        with fastml.config_context(n_threads=n_threads):
            found = cluster_blocks(small_blocks(X), 8, random_state=0)
        results.append((found.centres.tobytes(), found.labels.tobytes(), found.inertia))
    assert results[0] == results[1] == results[2]


@pytest.mark.bounds
def test_more_centres_than_one_group_holds(rng):
    X, centres = rng.normal(size=(200, 2)), rng.normal(size=(2100, 2))
    assert_array_equal(nearest_centres(X, centres), squared_distances(X, centres).argmin(1))


@pytest.mark.bounds
@pytest.mark.parametrize(("d", "k"), [(1, 1), (1, 9), (2, 2), (3, 5), (7, 2)])
def test_narrow_rows_get_the_labels_of_the_screen_even_in_ties(d, k, dtype, rng, monkeypatch):
    X, centres = (
        (rng.integers(9, size=(777, d)) / 10).astype(dtype),
        rng.integers(9, size=(k, d)) / 10,
    )
    screened = nearest_centres(X, centres)
    monkeypatch.setattr(predict, "choose_route", lambda *_: "narrow")
    assert_array_equal(nearest_centres(X, centres), screened)
    assert_nearest(X, centres, screened)
    for value, message in (np.nan, "NaN"), (np.inf, "infinity"):
        X[-1, -1] = value
        with pytest.raises(ValueError, match=f"X contains {message}"):
            nearest_centres(X, centres)


def test_rows_far_outside_the_centres(dtype, rng):
    centres = rng.normal(size=(9, 20))
    X = (rng.normal(size=(76, 20)) * 10.0 ** np.arange(-38, 38)[:, None]).astype(dtype)
    for unit in 1e-30, 1, 1e30, 1e100:
        assert_nearest(X, centres * unit, nearest_centres(X, centres * unit))


def test_centres_too_far_apart_for_a_float32_scale():
    X, centres = np.float32([[0], [1e35], [2e35]]), np.c_[[0, 1e35, 2e35, 1e46]]
    assert_array_equal(nearest_centres(X, centres), [0, 1, 2])


def test_more_columns_than_the_screen_can_bound(monkeypatch):
    monkeypatch.setattr("fastml.solvers.kmeans.screen.MAX_ERROR", 0.0)
    X = blobs(600, 130, 12, spread=1)[0]
    assert_array_equal(fit_kmeans(X, 70, init=X[:70], tol=0).labels, kmeans(X, X[:70], tol=0)[1])


@pytest.mark.parametrize("function", [nearest_centres, centre_distances, kmeans_inertia])
@pytest.mark.parametrize(
    ("centres", "message"),
    [(np.ones((2, 4)), "shape"), (np.ones((0, 3)), "empty"), (np.full((2, 3), np.nan), "NaN")],
)
def test_bad_centres_never_reach_a_kernel(function, centres, message):
    with pytest.raises(ValueError, match=message):
        function(np.ones((5, 3)), centres)


@pytest.mark.parametrize("function", [nearest_centres, centre_distances])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(("n", "k"), [(1, 3), (70, 3), (70, 1100)])
def test_a_row_that_is_not_finite_is_named(function, value, message, n, k, dtype, rng):
    X = rng.normal(size=(n, 19)).astype(dtype)
    X[-1, -1] = value
    with pytest.raises(ValueError, match=f"X contains {message}"):
        function(X, rng.normal(size=(k, 19)))


@pytest.mark.bounds
@pytest.mark.parametrize("k", [1, 3, 40])
@pytest.mark.parametrize("offset", [0, EPOCH])
def test_the_sparse_screen_decides_only_what_differences_would(k, offset, dtype, rng):
    X = rng.normal(size=(150, 333)) * (rng.random((150, 333)) < np.linspace(0, 0.03, 150)[:, None])
    X, centres = X.astype(dtype), rng.normal(0, 0.01, (k, 333))
    X[:, 5], centres[:, 5] = X[:, 5] + offset, centres[:, 5] + offset
    rows, expected = sparse.csr_array(X), squared_distances(X, centres).argmin(1)
    screened = screened_labels(small_blocks(rows), centres)
    assert_array_equal(screened, -1 if offset and k > 1 else expected)
    assert_array_equal(nearest_centres(rows, centres), expected)
    centres32 = centres.astype(np.float32)
    assert_nearest(X, centres32, nearest_centres(rows, centres32))


@pytest.mark.bounds
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("k", [7, 37])
def test_float32_leaves_near_ties_of_sparse_rows_to_float64(k, unit, rng):
    X = rng.normal(size=(400, 23)) * (rng.random((400, 23)) < 0.4) * unit
    centres = X[:k].copy()
    centres[1::2] = centres[:-1:2] * (1 + 10.0 ** -rng.uniform(4, 10, (k // 2, 1)))
    X[k:] *= 10.0 ** rng.integers(-1, 3, (400 - k, 1))
    assert_nearest(X, centres, nearest_centres(sparse.csr_array(X), centres))


@pytest.mark.bounds
@pytest.mark.parametrize("d", [127, 129, 258, 901])
def test_near_ties_are_exact_across_the_screens_blocks_of_columns(d, dtype, rng):
    centres = rng.normal(size=(6, d))
    steps = 0.5 + rng.choice([-1, 1], (90, 1)) * 10.0 ** -rng.uniform(1, 7, (90, 1))
    X = (centres[0] + steps * (centres[5] - centres[0]) + rng.normal(size=(90, d)) / 1e4).astype(
        dtype
    )
    assert_nearest(X, centres, nearest_centres(X, centres))


def test_a_sparse_row_without_a_square_gets_the_first_centre():
    rows = sparse.csr_array(np.c_[[1e200, 1e160, 4], [0, 1, 0]])
    assert_array_equal(nearest_centres(rows, np.c_[[0, 1e149, 5], [0, 0, 0]]), [0, 0, 2])


def wide_rows(rng, n=120):
    """Return rows of small integers, which give exact ties. Most columns are empty."""
    X = np.zeros((n, 5001))
    X[np.arange(n)[:, None], rng.integers(200, size=(n, 9)) * 25] = rng.integers(1, 3, (n, 9))
    return X


@pytest.mark.bounds
def test_empty_columns_change_no_fit(rng):
    X, options = wide_rows(rng), {"sample_weight": rng.random(120), "random_state": 0}
    for function, more in (fit_kmeans, {"tol": 30}), (seed_kmeans, {}):
        found, expected = (
            function(rows, 9, **options, **more) for rows in (sparse.csr_array(X), X)
        )
        for part, wanted in zip(found, expected, strict=True):
            assert_allclose(part, wanted, atol=1e-12, strict=True)


@pytest.mark.bounds
@pytest.mark.parametrize("n", [1, 7])
def test_centres_count_also_in_columns_that_the_rows_lack(n, rng):
    X, centres = wide_rows(rng, n), wide_rows(rng, 30)
    rows, squares = sparse.csr_array(X), squared_distances(X, centres)
    assert_array_equal(centre_distances(rows, centres), np.sqrt(squares))
    assert_array_equal(nearest_centres(rows, centres), squares.argmin(1))
    assert kmeans_inertia(rows, centres) == squares.min(1).sum()
    for value, message in (np.nan, "NaN"), (1e200, "too large"):
        centres[-1, 1] = value
        with pytest.raises(ValueError, match=message):
            nearest_centres(rows, centres)
