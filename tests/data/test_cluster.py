"""Dask arrays on a cluster of two worker processes, which listens on loopback alone."""

import gc
import os
import signal
import time

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, Future
from sklearn.base import clone

import fastml
from benchmarks.workers import local_cluster
from fastml._data.dask import blocks as blocks_dask
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.linear_model import LinearRegression, LogisticRegression
from fastml.naive_bayes import GaussianNB
from tests.support import by_blocks
from tests.support.by_blocks import assert_same_fit, assert_same_rows, problem

# Each pass is a round trip through the scheduler, so these take only a few.
MODELS = by_blocks.MODELS | {
    "kmeans": KMeans(3, random_state=0),
    "logistic": LogisticRegression(tol=0.05),
}


@pytest.fixture(scope="module")
def cluster():
    patience = dask.config.set({"distributed.comm.timeouts.connect": "5s"})  # with a dead worker
    with patience, local_cluster(memory_limit="2GB") as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def lazy_problem(model, n=900, d=5):
    X, y, weights = problem(model, n, d)
    return da.from_array(X, (n // 4, -1)), (X, y, weights)


def on_each_pass(monkeypatch, action):
    fold, passes = blocks_dask._ChunkGraph.fold, []

    def watched(*arguments, **options):
        passes.append(None)
        action(len(passes))
        return fold(*arguments, **options)

    monkeypatch.setattr(blocks_dask._ChunkGraph, "fold", watched)


@pytest.mark.parametrize(
    "name", ["kmeans", "mixture", "least-squares", "ridge", "lasso", "elastic-net", "logistic"]
)
def test_workers_give_the_fit_of_memory(client, name):
    lazy, (X, y, weights) = lazy_problem(MODELS[name])
    found = clone(MODELS[name]).fit(lazy, y, weights)
    assert_same_fit(found, clone(found).fit(X, y, weights))
    assert_same_rows(found.predict(lazy).compute(), found.predict(X))


@pytest.mark.parametrize(
    ("model", "method"), [(GaussianNB(), "predict_proba"), (PCA(2), "transform")]
)
def test_workers_give_the_moments_of_memory(client, model, method):
    lazy, (X, y, _) = lazy_problem(model)
    found, expected = clone(model).fit(lazy, y), clone(model).fit(X, y)
    assert_same_rows(getattr(found, method)(lazy).compute(), getattr(expected, method)(X))


def test_a_table_that_the_workers_cannot_hold_is_read_in_each_pass(client, monkeypatch):
    monkeypatch.setattr(blocks_dask, "choose_route", lambda *_: "recompute")
    lazy, (X, y, weights) = lazy_problem(MODELS["kmeans"])
    found = clone(MODELS["kmeans"]).fit(lazy, y, weights)
    assert_same_fit(found, clone(found).fit(X, y, weights))


@pytest.mark.parametrize("name", ["kmeans", "logistic"])
def test_only_small_statistics_travel(client, monkeypatch, name):
    lazy, (X, y, weights) = lazy_problem(MODELS[name], 200_000)
    get, sizes = Client.get, []

    def measured(client, graph, keys, **options):
        results = get(client, graph, keys, **options)
        if "fastml-pass" in keys[0][0]:
            sizes.extend(map(len, results))
            sizes.extend(len(graph[key].args[0].packed) for key in keys if name == "kmeans")
        return results

    monkeypatch.setattr(Client, "get", measured)
    clone(MODELS[name]).fit(lazy, y, weights)
    assert sizes
    assert max(sizes) < len(X) / 4 / 4  # a quarter of a byte for each row of a chunk


@pytest.mark.parametrize(("step", "route"), [("sort_values", "persist"), ("merge", "recompute")])
def test_workers_keep_shuffled_rows_together(client, monkeypatch, tmp_path, step, route):
    frames = pytest.importorskip("tests.support.frames", exc_type=ImportError)  # it needs pyarrow
    monkeypatch.setattr(blocks_dask, "choose_route", lambda *_: route)
    rows, columns = frames.table(), frames.COLUMNS
    expected = LinearRegression().fit(rows[columns], rows.y, rows.w)
    frame = frames.SHUFFLES[step](frames.from_parquet(tmp_path))
    assert_same_fit(LinearRegression().fit(frame[columns], frame.y, frame.w), expected)
    frame = frames.shuffled(step)
    X, y = frame[columns].values, frame.y.values
    assert_same_fit(LinearRegression().fit(X, y, frame.w), expected)
    with pytest.raises(ValueError, match="same Dask frame"):
        LinearRegression().fit(X, rows.y)


def test_a_cluster_without_workers_holds_nothing():
    with local_cluster(n_workers=0) as empty, Client(empty):
        blocks = blocks_dask.DaskBlocks(da.ones((10**9, 10**3)), work_per_value=1, scan=False)
        assert blocks.cache_bytes_per_row == 0
        assert not any(isinstance(task, Future) for task in blocks._chunks.graph.values())


def test_the_workers_let_go_of_the_table_after_the_fit(client):
    model = KMeans(2, random_state=0).fit(lazy_problem(KMeans())[0])
    gc.collect()
    deadline = time.monotonic() + 60
    while any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert model.labels_.compute().shape == (900,)


def test_the_backend_follows_work_into_the_workers(client):
    def backend_of(_):
        return np.array([fastml.get_config()["backend"]])

    with joblib.parallel_config(backend="dask"), fastml.config_context(backend="numba"):
        found = joblib.Parallel(2)(joblib.delayed(backend_of)(n) for n in range(4))
        blocks = blocks_dask.DaskBlocks(da.ones((4, 1), chunks=2), work_per_value=1)
        assert set(np.concatenate(found + blocks.map(backend_of))) == {"numba"}


@pytest.mark.parametrize("name", ["kmeans", "lasso"])
def test_a_worker_that_is_killed_in_mid_fit_is_survived(client, monkeypatch, name):
    lazy, (X, y, weights) = lazy_problem(MODELS[name])
    model = KMeans(8, init=X[:8], tol=0.01) if name == "kmeans" else MODELS[name]
    killed = []

    def kill(number):
        if number == 6:  # in Lloyd's steps; before the Gram matrix
            held, processes = client.has_what(), client.run(os.getpid)
            killed.append(processes[max(held, key=lambda worker: len(held[worker]))])
            os.kill(killed[0], signal.SIGKILL)

    on_each_pass(monkeypatch, kill)
    found = clone(model).fit(lazy, y, weights)
    assert killed
    assert_same_fit(found, clone(model).fit(X, y, weights))
