import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import config_context
from fastml.cluster import KMeans, k_means, kmeans_plusplus
from fastml.reference.kmeans import squared_distances
from tests.support.helpers import EPOCH, blobs
from tests.support.interrupts import ended_by_ctrl_c

pytestmark = pytest.mark.usefixtures("backend")
DRAWS = "a seed draws other starting rows from repeated rows than from weighted ones"


@parametrize_with_checks(
    [KMeans(2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": DRAWS,
        "check_sample_weight_equivalence_on_sparse_data": DRAWS,
    },
)
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options", [{}, {"init": "random"}, {"n_init": 4}, {"tol": 0.1}, {"algorithm": "elkan"}]
)
def test_a_seed_gives_scikit_learns_fit(options):
    X = blobs(600, 4, 9, spread=1.5)[0]
    ours = KMeans(7, random_state=1, **options).fit(X)
    theirs = sklearn.cluster.KMeans(7, random_state=1, **options).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert (ours.n_iter_, ours.score(X)) == (theirs.n_iter_, pytest.approx(theirs.score(X)))


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@pytest.mark.parametrize(
    "container", [np.asfortranarray, pd.DataFrame, sparse.csc_matrix, wide_indices, list]
)
def test_every_container_gives_the_same_fit(container):
    X = blobs(300, 6, 4)[0].clip(0)
    plain, other = KMeans(4, random_state=0).fit(X), KMeans(4, random_state=0).fit(container(X))
    assert_allclose(other.cluster_centers_, plain.cluster_centers_, atol=1e-14)
    assert_array_equal(other.predict(container(X)), plain.labels_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_every_method_is_right_on_float32_map_coordinates(container):
    X = (blobs(400, 2, 5, spread=8)[0] + [450_000, 5_400_000]).astype(np.float32)
    model = KMeans(5, random_state=0).fit(container(X))
    squares = squared_distances(X, model.cluster_centers_)
    assert_array_equal([model.labels_, model.predict(container(X))], [squares.argmin(1)] * 2)
    assert_allclose(model.transform(container(X)), np.sqrt(squares), rtol=1e-6)
    assert_allclose([model.inertia_, -model.score(container(X))], squares.min(1).sum())


def test_a_callable_start_is_tried_ten_times_on_the_users_rows():
    X, seen = blobs(50, 2, 2)[0] + 100, []

    def start(X, n_clusters, random_state):
        seen.append(X)
        return X[random_state.choice(len(X), n_clusters, replace=False)]

    KMeans(2, init=start, random_state=0).fit(X)
    assert_array_equal(seen, [X] * 10)


@pytest.mark.parametrize("container", [sparse.coo_matrix, sparse.bsr_array, sparse.dia_array])
def test_a_callable_start_can_index_any_sparse_rows(container):
    model = KMeans(2, init=lambda X, k, random_state: X[:k]).fit(container(np.eye(2)[[0, 1, 1]]))
    assert_array_equal(model.labels_, [0, 1, 1])


@pytest.mark.parametrize(("dtype", "value"), [("f8", 1e200), ("f4", 1e50)])
def test_a_batch_that_would_ruin_the_centres_is_refused(dtype, value):
    model = KMeans(2, random_state=0).fit(np.array([[0], [4]], dtype))
    with pytest.raises(ValueError, match="too large"):
        model.partial_fit([[value]])
    assert sorted(model.cluster_centers_.ravel()) == [0, 4]


@pytest.mark.parametrize(
    ("rows", "k", "init"),
    [
        (lambda rng: rng.random((300_000, 4)), 2000, "k-means++"),
        (lambda rng: rng.random((5000, 1000), np.float32), 500, "random"),
        (
            lambda rng: rng.random((200_000, 4)) + rng.choice([0, EPOCH], (200_000, 1)),
            3000,
            "random",
        ),
        (lambda rng: sparse.random_array((20_000, 3000), density=0.01, rng=rng), 300, "random"),
    ],
    ids=["seeding", "wide", "all in doubt", "sparse"],
)
def test_ctrl_c_is_prompt_and_leaves_no_fit(rows, k, init, rng):
    X, model = rows(rng), KMeans(k, init=init, n_init=10**6)
    KMeans(40, tol=1).fit((X.tocsr() if sparse.issparse(X) else X)[:1500])  # compiles
    with config_context(n_threads=2), ended_by_ctrl_c(0.3):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")


def test_warnings_point_at_the_caller():
    X = blobs(300, 2, 9, spread=1)[0]
    with pytest.warns(RuntimeWarning, match="one run") as given:
        KMeans(2, init=X[:2], n_init=3).fit(X)
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as short:
        KMeans(9, max_iter=2, random_state=0).fit(X)
    assert given[0].filename == short[0].filename == __file__


def test_fewer_distinct_rows_than_clusters_stop_at_once():
    X = np.repeat([[0.1, 0.7], [0.3, 0.2], [0.9, 0.6]], 7, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.n_iter_ <= 2


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_stream_ends_at_the_means_of_all_its_rows(container, dtype, rng):
    X, truth = blobs(2000, 3, 4, spread=30, dtype=dtype)
    X, weights, model = X + dtype(1e5), rng.random(len(X)), KMeans(4, random_state=0)
    for batch in np.array_split(np.arange(len(X)), np.r_[100:1990:30, 1999]):
        model.partial_fit(container(X[batch]), sample_weight=weights[batch])
    labels = model.predict(X)
    assert len(set(zip(labels, truth, strict=True))) == 4
    means = [np.average(X[labels == c], 0, weights[labels == c]) for c in range(4)]
    assert_allclose(model.cluster_centers_, means, rtol=8 * np.finfo(dtype).eps)
    assert_allclose(model.cluster_weights_, np.bincount(labels, weights))
    assert (model.cluster_centers_.dtype, model.labels_.tolist()) == (dtype, [labels[-1]])


def test_a_stream_fills_the_clusters_that_its_first_batch_left_empty():
    with pytest.warns(ConvergenceWarning):
        model = KMeans(2).partial_fit([[0.0], [0.0]])
    model.partial_fit([[0.0], [9.0], [11.0]])
    assert sorted(model.cluster_centers_.ravel()) == [0, 10]
    with pytest.raises(ValueError, match="began with 2"):
        model.set_params(n_clusters=3).partial_fit([[1.0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 11}, "More clusters than rows"),
        ({"init": "best"}, "init"),
        ({"init": None}, "init"),
        ({"init": np.zeros((2, 3))}, "init must have shape"),
        ({"init": [[np.nan, 0], [0, 0]]}, "init contains NaN"),
        ({"init": lambda X, k, random_state: X}, "result of init"),
        ({"n_init": "many"}, "n_init"),
        ({"n_init": 0}, "n_init"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"tol": -1}, "tol"),
        ({"algorithm": "full"}, "algorithm"),
        ({"copy_x": "no"}, "copy_x"),
        ({"verbose": -1}, "verbose"),
        ({"random_state": "x"}, "random_state"),
    ],
)
def test_a_bad_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2} | options).fit(blobs(10, 2, 2)[0])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_run_ends_when_nothing_can_move(container):
    X = np.array([[0.0, 0], [1, 1], [1, 1], [1, 0], [0, 1]])
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMeans(5, init=X).fit(container(X))
    assert (model.n_iter_, model.inertia_) == (1, 0)


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [1, 4])
def test_few_rows_get_what_they_get_among_many(container, n_rows, dtype, rng):
    X = container((rng.integers(0, 3, (40, 19)) + 1e6 * (np.arange(19) == 3)).astype(dtype))
    model = KMeans(11, random_state=0).fit(X)
    model.cluster_centers_[5] = model.cluster_centers_[model.labels_[0]]  # a tie
    assert_array_equal(model.predict(X[:n_rows]), model.predict(X)[:n_rows], strict=True)
    assert_allclose(model.transform(X[:n_rows]), model.transform(X)[:n_rows], strict=True)
    model.cluster_centers_[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X[:n_rows])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("trials", [None, 1, 20])
def test_the_functions_agree_with_scikit_learn(container, trials, rng):
    X = container(rng.standard_normal((200, 3)))
    options = {"random_state": 0, "sample_weight": rng.random(200)}
    seeds = kmeans_plusplus(X, 6, n_local_trials=trials, **options)
    expected = sklearn.cluster.kmeans_plusplus(X, 6, n_local_trials=trials, **options)
    fit = k_means(X, 6, return_n_iter=True, **options)
    expected += sklearn.cluster.k_means(X, 6, return_n_iter=True, **options)
    for found, wanted in zip(seeds + fit, expected, strict=True):
        assert_allclose(found, wanted)
    with pytest.raises(ValueError, match="More clusters than rows"):
        kmeans_plusplus(X, 201)
