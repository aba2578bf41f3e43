"""Dask arrays under Dask's own local schedulers."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastml._data.dask import parcel as blocks_parcel
from fastml.cluster import KMeans
from fastml.exceptions import UnsupportedOptionError
from fastml.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from tests.support.by_blocks import METHODS, MODELS, assert_same_fit, assert_same_rows, problem

FAMILIES = ["kmeans", "mixture", "lasso", "logistic"]
CUTS = {
    "uneven": lambda X: da.from_array(X, ((1, 500, 399), -1)),
    "empty": lambda X: da.from_array(X, ((0, 400, 0, 500, 0), -1)),
    "columns": lambda X: da.from_array(X, (450, 2)),
    "many": lambda X: da.from_array(X, (50, -1)),  # so that results merge in a tree
    "unknown": lambda X: unknown(da.from_array(X, (300, 3))),
    "narrower": lambda X: da.asarray(np.float32(X)).map_blocks(
        np.copy, dtype=float
    ),  # than promised
    "integer-fortran": lambda X: da.from_array(np.asfortranarray(X, int), (450, -1)),
}


def unknown(values):
    return values[da.ones(len(values), dtype=bool, chunks=values.chunks[0][0])]


def refuse_to_compute(*_, **__):
    raise AssertionError("This should have been lazy.")


@pytest.fixture(autouse=True)
def no_threads():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_the_fit_of_memory(name, dtype):
    X, y, weights = problem(MODELS[name], dtype=dtype)
    lazy_y = None if y is None else da.from_array(y, 250)
    with dask.config.set(scheduler="threads"):
        found = clone(MODELS[name]).fit(CUTS["uneven"](X), lazy_y, da.from_array(weights, 333))
    expected = clone(MODELS[name]).fit(X, y, weights)
    assert_same_fit(found, expected, 1e-5 if dtype == np.float32 else 1e-7)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", FAMILIES)
def test_any_chunks_are_fitted_and_predicted_lazily(name, cut):
    X, y, weights = problem(MODELS[name])
    X = X.round()
    lazy, model = CUTS[cut](X), clone(MODELS[name]).fit(X, y)
    assert_same_fit(clone(model).fit(lazy, y), model)
    for method in filter(lambda method: hasattr(model, method), METHODS):
        with dask.config.set(scheduler=refuse_to_compute):
            found = getattr(model, method)(lazy)
        expected = getattr(model, method)(X)
        assert (found.dtype, found.shape[1:]) == (expected.dtype, expected.shape[1:])
        assert_same_rows(found.compute(), expected)
    lazy_y = None if y is None else unknown(da.from_array(y, 200))
    assert model.score(lazy, lazy_y, weights) == pytest.approx(model.score(X, y, weights))
    assert np.isnan(lazy.shape[0]) == (cut == "unknown")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_frame_keeps_its_column_names(name):
    frames = pytest.importorskip("dask.dataframe", exc_type=ImportError)  # it needs pyarrow
    X, y, weights = problem(MODELS[name])
    frame = pd.DataFrame(X, columns=list("abcde"))
    lazy = frames.from_pandas(frame.assign(y=0 if y is None else y, w=weights), npartitions=3)
    found = clone(MODELS[name]).fit(lazy[list("abcde")], lazy["y"], lazy["w"])
    assert_same_fit(found, clone(found).fit(X, y, weights))
    assert_array_equal(found.feature_names_in_, frame.columns)
    assert_same_rows(found.predict(lazy[list("abcde")]).compute(), found.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        found.predict(lazy[list("badce")])


@pytest.mark.parametrize("model", [LinearRegression(), Lasso(0.1, tol=1e-10)], ids=repr)
@pytest.mark.parametrize("shape", [(900, 5), (40, 90)])
def test_several_targets_and_dependent_columns(rng, model, shape):
    X = rng.standard_normal(shape)
    X[:, 4] = X[:, 0] + 2 * X[:, 1]
    Y = np.c_[X[:, 2] + rng.standard_normal(len(X)), np.full(len(X), 0.1)]
    lazy, lazy_Y = da.from_array(X, (len(X) // 3, -1)), da.from_array(Y, (100, 1))
    found, expected = clone(model).fit(lazy, lazy_Y), clone(model).fit(X, Y)
    assert_same_fit(found, expected, 1e-6)
    assert found.score(lazy, lazy_Y) == pytest.approx(expected.score(X, Y))


def test_a_chunk_may_lack_a_class_or_all_weight():
    X, y, _ = problem(MODELS["logistic"])
    X, y, weights = X[y.argsort()], np.sort(y).astype(object), np.arange(900) >= 100
    found = LogisticRegression().fit(da.from_array(X, (100, -1)), da.from_array(y, 100), weights)
    assert_array_equal(found.classes_, ["ash", "birch", "oak"])
    assert_same_fit(found, LogisticRegression().fit(X, y, weights))


def test_empty_clusters_are_refilled_and_a_stream_goes_on():
    X = problem(MODELS["kmeans"])[0]
    model, lazy = KMeans(3, init=np.tile(X[0], (3, 1))), da.from_array(X, (300, -1))
    assert_same_fit(clone(model).fit(lazy).partial_fit(lazy), model.fit(X).partial_fit(X))


def test_lazy_labels_are_not_stored():
    X = problem(MODELS["kmeans"])[0]
    model = KMeans(3).fit(da.from_array(X, (300, -1)))
    assert isinstance(model.labels_, da.Array)
    stored = pickle.dumps(model)
    assert len(stored) < X.nbytes / 10
    assert_array_equal(pickle.loads(stored).predict(X), model.labels_)


def test_a_frame_of_distances_is_refused_and_not_gathered():
    X = problem(MODELS["kmeans"])[0]
    model = KMeans(3).set_output(transform="pandas").fit(X)
    with pytest.raises(UnsupportedOptionError, match="set_output"):
        model.transform(da.from_array(X))


def with_last(values, value):
    values = values.astype(float)
    values[-1] = value
    return da.from_array(values, 300)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y, w: (with_last(X, np.nan), y, w), "X contains NaN"),
        (lambda X, y, w: (da.asarray(X), with_last(y, np.inf), w), "y contains infinity"),
        (lambda X, y, w: (da.asarray(X), y, with_last(w, -1)), "Negative"),
        (lambda X, y, w: (da.asarray(X), y, 0 * da.asarray(w)), "non-zero"),
        (lambda X, y, w: (da.asarray(X), y[1:], w), "y must have shape"),
        (lambda X, y, w: (da.asarray(X), y, unknown(da.asarray(w[1:]))), "weight must have shape"),
        (lambda X, y, w: (da.asarray(X), None, w), "requires y"),
        (lambda X, y, w: (da.asarray(X)[:, 0], y, w), "2D array"),
        (lambda X, y, w: (da.asarray(X)[da.asarray(w) < 0], y, w), "empty"),
        (lambda X, y, w: (da.asarray(X + 1j), y, w), "real numbers"),
        (lambda X, y, w: (da.asarray(X).map_blocks(sparse.csr_array), y, w), "NumPy arrays"),
        (lambda X, y, w: (da.asarray(X).map_blocks(lambda x: x[1:]), y, w), "promises"),
        (lambda X, y, w: (da.asarray(X).map_blocks(np.copy, dtype="f4"), y, w), "promises float32"),
        (lambda X, y, w: (dask.delayed(X), y, w), "Dask array or frame"),
    ],
)
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()], ids=repr)
def test_bad_input_is_named_and_changes_nothing(model, spoil, message):
    X, _, weights = problem(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*spoil(X, np.arange(900) % 2, weights))
    assert not hasattr(model, "n_features_in_")


def test_continuous_labels_are_refused():
    X = da.asarray(problem(Ridge())[0])
    with pytest.raises(ValueError, match="continuous"):
        LogisticRegression().fit(X, X[:, 0])


@pytest.mark.parametrize("name", ["kmeans", "mixture", "ridge"])
def test_workers_may_have_narrower_vectors_than_the_client(monkeypatch, name):
    X, y, _ = problem(MODELS[name])
    expected, run = clone(MODELS[name]).fit(X, y), blocks_parcel.PickledFunction.__call__

    def on_another_processor(function, *arguments):
        assert b"fastml._ext" not in function.packed
        with monkeypatch.context() as patch:
            patch.setattr("fastml._backend.cython_level", lambda: "baseline")
            return run(function, *arguments)

    monkeypatch.setattr(blocks_parcel.PickledFunction, "__call__", on_another_processor)
    assert_same_fit(clone(expected).fit(da.from_array(X, (300, -1)), y), expected)


def test_a_worker_of_another_version_says_so(monkeypatch):
    function = blocks_parcel.PickledFunction(abs)
    monkeypatch.setattr(blocks_parcel, "__version__", "0.0")
    with pytest.raises(RuntimeError, match=r"worker has fastml 0\.0"):
        function(1)
