"""`KNNImputer` and the distance of rows with gaps, against the reference and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import nan_euclidean_distances

import fastml
from fastml.cluster import DBSCAN
from fastml.impute import KNNImputer
from fastml.neighbors import KNeighborsRegressor, NearestNeighbors
from fastml.reference.impute import knn_impute, nan_euclidean
from fastml.reference.neighbors import nearest
from fastml.solvers.neighbors import nan_euclidean as tiles

nan = np.nan


def with_gaps(n, d, fraction, seed=0, levels=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) if levels is None else rng.integers(levels, size=(n, d))
    return np.where(rng.random((n, d)) < fraction, nan, X)


@pytest.mark.bounds
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("n", "d", "fraction", "k", "levels"),
    [
        (1, 1, 0, 5, None),
        (33, 3, 0.6, 40, None),
        (700, 7, 0.2, 5, 2),
        (450, 5, 0.7, 35, None),
        (70, 140, 0.1, 1, None),
    ],
)
def test_it_equals_the_reference(backend, monkeypatch, weights, n, d, fraction, k, levels):
    monkeypatch.setattr(tiles, "TILE_ROWS", 300)
    table, X = with_gaps(n, d, fraction, 0, levels), with_gaps(40, d, max(fraction, 0.3), 1, levels)
    found = KNNImputer(n_neighbors=k, weights=weights).fit(table).transform(X)
    assert_allclose(found, knn_impute(table, X, k, weights == "distance"), atol=1e-13)


@pytest.mark.bounds
@pytest.mark.parametrize("levels", [None, 3])
def test_neighbours_have_the_bits_of_the_reference(backend, monkeypatch, levels):
    monkeypatch.setattr(tiles, "TILE_ROWS", 50)
    table, X = with_gaps(150, 5, 0.6, 0, levels), with_gaps(40, 5, 0.5, 1, levels)
    X[0] = nan
    search = NearestNeighbors(metric="nan_euclidean").fit(table)
    expected = np.nan_to_num(nan_euclidean(X, table), nan=np.inf)
    for k in 1, 7, 100:
        assert_array_equal(search.kneighbors(X, k), nearest(expected, k))
    graph = search.radius_neighbors_graph(X, 1.5)
    assert_array_equal(graph.toarray(), expected <= 1.5)
    among = np.nan_to_num(nan_euclidean(table, table), nan=np.inf)
    np.fill_diagonal(among, nan)
    assert_array_equal(search.kneighbors(None, 4), nearest(among, 4))


def test_a_sorted_table(backend):
    X = np.arange(600.0)[:, None] // 3 + with_gaps(600, 3, 0.1, levels=2)
    assert_allclose(KNNImputer().fit(X).transform(X[::5]), knn_impute(X, X[::5], 5))


@pytest.mark.bounds
@pytest.mark.parametrize("k", [7, 30, 60])
def test_a_table_whose_sampled_rows_are_the_nearest(backend, monkeypatch, k):
    monkeypatch.setattr(tiles, "TILE_ROWS", 100)
    table, X = with_gaps(700, 4, 0.2), with_gaps(30, 4, 0.3, 1)
    table[:: tiles.SAMPLE_STEP] += 20
    table[:: 2 * tiles.SAMPLE_STEP, 0] = nan
    X[::2] += 20
    assert_allclose(KNNImputer(n_neighbors=k).fit(table).transform(X), knn_impute(table, X, k))
    found = NearestNeighbors(metric="nan_euclidean").fit(table).kneighbors(X, k)
    assert_array_equal(found, nearest(np.nan_to_num(nan_euclidean(X, table), nan=np.inf), k))


def test_a_regressor_takes_gaps():
    X, y = with_gaps(90, 4, 0.2), np.arange(90.0)
    rows = nearest(nan_euclidean(X, X), 5)[1]
    model = KNeighborsRegressor(metric="nan_euclidean").fit(X, y)
    assert_allclose(model.predict(X), y[rows].mean(1))
    with pytest.raises(ValueError, match="infinity"):
        model.predict([[nan, np.inf, 0, 0]])


@pytest.mark.parametrize("fraction", [0, 0.1])
def test_dbscan_takes_gaps(fraction):
    table, X = with_gaps(200, 4, fraction), with_gaps(30, 4, 0.3, 1)
    model = DBSCAN(0.8, metric="nan_euclidean").fit(table)
    far = {"nan": 9.0}
    expected = DBSCAN(0.8, metric="precomputed")
    expected.fit(np.nan_to_num(nan_euclidean(table, table), **far))
    assert_array_equal(model.labels_, expected.labels_)
    assert {-1, 0} <= set(model.labels_)
    for rows in X, np.nan_to_num(X):
        labels = expected.predict(np.nan_to_num(nan_euclidean(rows, table), **far))
        assert_array_equal(model.predict(rows), labels)


def _metric(a, b, *, missing_values):
    return nan_euclidean_distances([a], [b], missing_values=missing_values).item()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_indicator": True, "weights": "distance"},
        {"keep_empty_features": True, "add_indicator": True, "missing_values": -1},
        {"weights": lambda d: np.exp(-d / np.nanmax(d, axis=1, keepdims=True)), "n_neighbors": 30},
        {"metric": _metric, "missing_values": -1, "n_neighbors": 2},
    ],
)
def test_it_equals_scikit_learn(options):
    table, X = with_gaps(14, 6, 0.3), with_gaps(7, 6, 0.3, 1)
    table[:, 2], table[:, 4], X[0] = nan, np.arange(14), nan
    marker = options.get("missing_values", nan)
    # scikit-learn cannot name the empty columns that it keeps.
    output = "default" if "keep_empty_features" in options else "pandas"
    table, X = (pd.DataFrame(rows, columns=list("abcdef")).fillna(marker) for rows in (table, X))
    found, expected = (
        pd.DataFrame(kind(**options).set_output(transform=output).fit(table).transform(X))
        for kind in (KNNImputer, sklearn.impute.KNNImputer)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_kept_empty_columns_have_names():
    model = KNNImputer(keep_empty_features=True, add_indicator=True).fit([[nan, 1]])
    assert model.get_feature_names_out().tolist() == ["x0", "x1", "missingindicator_x0"]


def test_offsets_units_and_threads_change_nothing():
    X = with_gaps(900, 6, 0.2, levels=50)
    impute = KNNImputer(n_neighbors=4).fit_transform
    with fastml.config_context(n_threads=1):
        expected = impute(X)
    with fastml.config_context(n_threads=3):
        assert_array_equal(impute(X + 2.0**45) - 2.0**45, expected)
    for unit in 2.0**-900, 2.0**900:
        assert_array_equal(impute(X * unit), expected * unit)
    assert_array_equal(impute(np.asfortranarray(X, np.float32)), expected.astype("f"), strict=True)


def test_only_copy_false_writes_to_the_input():
    X = with_gaps(30, 3, 0.2)
    before = X.copy()
    expected = KNNImputer().fit_transform(X)
    assert_array_equal(X, before)
    model = KNNImputer(copy=False)
    model.fit_transform(X)
    assert_array_equal(X, expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(before), expected)


@pytest.mark.parametrize("marker", [nan, None, pd.NA])
def test_every_kind_of_missing_value_is_a_gap(marker):
    frame = pd.DataFrame({"a": pd.array([1, None, 5], "Int64"), "b": [0.0, 1.0, 9.0]})
    assert KNNImputer(n_neighbors=1, missing_values=marker).fit_transform(frame)[1, 0] == 1


def test_progress(capsys):
    KNNImputer(verbose=1).fit_transform([[1, nan], [2, 3], [nan, 4]])
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [[np.inf, nan]], "infinity"),
        ({}, [[1e200, nan]], "too large"),
        ({}, sparse.eye_array(2), "dense"),
        ({"missing_values": 0}, [[1, nan]], "NaN"),
        ({"missing_values": "?"}, [[1, 2]], "missing_values"),
        ({"metric": "euclidean"}, [[1, 2]], "metric"),
        ({"weights": np.zeros_like}, [[1, nan]], "zero weights"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KNNImputer(**options).fit(np.eye(2)).transform(X)
