import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastml
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from fastml.mixture import GaussianMixture
from fastml.solvers.kmeans.fit import cluster_blocks, kmeans_blocks
from tests.support.by_blocks import METHODS, MODELS, assert_same_fit, assert_same_rows, problem
from tests.support.helpers import blobs

LAYOUTS = {  # the file's type and order, and the view of it that is fitted
    "float64": ("f8", "C", np.s_[:]),
    "float32-fortran": ("f4", "F", np.s_[:]),
    "int16": ("i2", "C", np.s_[:]),
    "some-columns": ("f8", "C", np.s_[:, 1:]),
    "some-rows-fortran": (">f8", "F", np.s_[3:]),
}


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Puts an array in a read-only file. Blocks are small, so that a small file has many."""
    for module in "_data.blocks", "_base.blockwise", "_linalg.factorisation":
        monkeypatch.setattr(f"fastml.{module}.MAX_VALUES", 1 << 13)

    def store(values):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, values)
        return np.load(path, mmap_mode="r")

    return store


def peak_memory(function, *arguments):
    with fastml.config_context(n_threads=1):
        tracemalloc.start()
        try:
            function(*arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MODELS)
def test_a_map_gives_the_fit_and_the_predictions_of_memory(mapped, name, layout):
    kind, order, view = LAYOUTS[layout]
    X, y, weights = problem(MODELS[name], 3000)
    X = mapped(X.astype(kind, order))[view]
    y, weights = None if y is None else y[-len(X) :], weights[-len(X) :]
    expected = clone(MODELS[name]).fit(np.array(X), y, weights)
    found = clone(MODELS[name]).fit(X, None if y is None else mapped(y), mapped(weights))
    assert_same_fit(found, expected, 1e-5 if kind == "f4" else 1e-7)
    for method in filter(lambda method: hasattr(found, method), METHODS):
        assert_same_rows(getattr(found, method)(X), getattr(found, method)(np.array(X)))
    assert found.score(X, y) == pytest.approx(found.score(np.array(X), y))


@pytest.mark.parametrize("layout", ["float32-fortran", "int16"])
@pytest.mark.parametrize(
    "name", ["kmeans-random", "mixture", "lasso", "least-squares", "liblinear"]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_map_is_not_copied_and_little_is_kept_for_a_row(mapped, name, layout):
    kind, order, _ = LAYOUTS[layout]
    X, y, _ = problem(MODELS[name], 30_000, 40)
    X, y = mapped(X.astype(kind, order)), None if y is None else mapped(y)
    model = clone(MODELS[name])
    model.set_params(**{"max_iter": 4} if hasattr(model, "max_iter") else {})
    model.fit(X[:500], None if y is None else y[:500])  # imports and compilation take memory too
    assert peak_memory(model.fit, X, y) < 40 * len(X)  # a row of float32 has 160 bytes
    assert peak_memory(model.predict, X) < 40 * len(X)


@pytest.mark.parametrize("room", [0, 5, 12])
def test_kmeans_keeps_only_the_state_that_there_is_room_for(mapped, monkeypatch, room):
    X = blobs(20_000, 40, 50, spread=1, dtype=np.float32)[0]
    monkeypatch.setattr("fastml._data.blocks.spare_memory", lambda: room * len(X))
    blocks, options = kmeans_blocks(mapped(X), 200), {"max_iter": 4, "random_state": 0}
    monkeypatch.setattr(blocks, "clear_caches", lambda: None)
    options["init"] = X[:200]
    found = cluster_blocks(blocks, 200, **options)
    assert_array_equal(found.labels, cluster_blocks(kmeans_blocks(X, 200), 200, **options).labels)
    kept = [state for block in blocks._blocks for state in block.cache.values()]
    size = sum(array.nbytes for state in kept for array in state[1:])
    assert 0.9 * room * len(X) <= size <= 1.01 * room * len(X)


def test_seeding_without_room_draws_the_same_rows(mapped, monkeypatch):
    X = blobs(4000, 5, 30)[0]
    monkeypatch.setattr("fastml._data.blocks.spare_memory", lambda: 0)
    model = KMeans(20, random_state=0)
    assert_same_fit(clone(model).fit(mapped(X)), model.fit(X))


@pytest.mark.parametrize("init", ["random", "random_from_data"])
def test_random_starts_of_a_vast_map_are_those_in_memory(mapped, monkeypatch, init):
    monkeypatch.setattr("fastml.solvers.mixture.init.MAX_SINGLE_GENERATOR_ROWS", 100)
    X, model = (
        blobs(4000, 5, 3)[0],
        GaussianMixture(3, init_params=init, max_iter=0, random_state=0),
    )
    assert_allclose(clone(model).fit(mapped(X)).means_, model.fit(X).means_)


@pytest.mark.parametrize("init", ["random", "random_from_data"])
def test_random_starts_of_a_vast_dask_array_repeat(monkeypatch, init):
    monkeypatch.setattr("fastml.solvers.mixture.init.MAX_SINGLE_GENERATOR_ROWS", 100)
    X = pytest.importorskip("dask.array").from_array(blobs(4000, 5, 3)[0], chunks=(1500, -1))
    means = [
        GaussianMixture(3, init_params=init, max_iter=0, random_state=seed).fit(X).means_
        for seed in (0, 0, 1)
    ]
    assert_array_equal(means[0], means[1])
    assert len(np.unique([means[0][:, 0], means[2][:, 0]])) == 6


@pytest.mark.parametrize("kind", ["f8", "i2"])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso(50, tol=1e-10)], ids=repr)
def test_a_wide_map_is_not_copied(mapped, rng, model, kind):
    X, weights = rng.integers(-99, 99, (100, 9000)).astype(kind), rng.integers(0, 3, 100)
    y = X[:, :5].sum(1)
    found = clone(model)
    assert peak_memory(found.fit, mapped(X), y, weights) < 8 * X.size / 2
    assert_same_fit(found, clone(model).fit(X, y, weights))


@pytest.mark.parametrize("n_columns", [60, 4200])
@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("kind", ["f8", "i1"])
def test_a_wide_map_with_dependent_rows_gets_the_answer_of_least_norm(
    mapped, monkeypatch, rng, kind, has_room, n_columns
):
    X = np.tile(rng.integers(9, size=(10, n_columns)), (2, 1)).astype(kind)
    y = rng.standard_normal(20)
    if not has_room:
        monkeypatch.setattr("fastml._linalg.design_matrix.memory_limit", lambda: 0)
    found, expected = LinearRegression().fit(mapped(X), y), LinearRegression().fit(X, y)
    assert_same_fit(found, expected, 1e-12 if has_room else 1e-5)
    assert found.rank_ == 9 or not has_room


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, ::2]], ids=["integers", "view"])
@pytest.mark.parametrize(
    "model", [ElasticNet(50, l1_ratio=1e-5), Ridge(1e4, positive=True), PCA()], ids=repr
)
def test_a_wide_map_is_converted_where_memory_would_be(mapped, monkeypatch, rng, model, view):
    for module in "gram_cache", "routes":
        monkeypatch.setattr(f"fastml.solvers.linear.lasso.{module}.MAX_GRAM_COLUMNS", 50)
    monkeypatch.setattr("fastml._checks.memory_limit", lambda: 1e7)  # too little for d x d
    X, y = rng.integers(3, size=(20, 2000)), rng.standard_normal(20)
    X = mapped(X if view == np.s_[:] else X.astype(float))[view]
    found, expected = clone(model).fit(X, y), clone(model).fit(np.array(X), y)
    method = "predict" if hasattr(model, "predict") else "transform"
    assert_allclose(getattr(found, method)(X), getattr(expected, method)(X), atol=1e-3)


def test_the_qr_route_reads_a_map_by_blocks(mapped, rng):
    X = rng.standard_normal((40_000, 30))
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    y, model = X @ np.arange(30), Ridge(0)
    assert peak_memory(model.fit, mapped(X), y) < X.nbytes / 8
    assert model.solver_ == "qr"
    assert_allclose(model.coef_, np.arange(30), atol=1e-6)


@pytest.mark.parametrize("name", ["kmeans", "ridge", "logistic"])
def test_nan_in_a_map_is_named(mapped, name):
    X, y, _ = problem(MODELS[name], 3000)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        clone(MODELS[name]).fit(mapped(np.asfortranarray(X)), y)
