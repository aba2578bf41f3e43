"""What the six main estimators promise alike: threads, processes and input."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import _backend
from fastml.cluster import DBSCAN, KMeans
from fastml.linear_model import Lasso
from fastml.mixture import GaussianMixture
from fastml.svm import SVC
from fastml.tree import DecisionTreeClassifier
from tests.support.helpers import blobs, run_python

# Each with enough rows for its work to be shared among threads.
SIX = {
    "kmeans": (lambda: KMeans(12, random_state=0), 60_000),
    "mixture": (lambda: GaussianMixture(4, random_state=0), 20_000),
    "dbscan": (lambda: DBSCAN(eps=3.5), 10_000),
    "tree": (lambda: DecisionTreeClassifier(), 20_000),
    "svm": (lambda: SVC(), 3_000),
    "lasso": (lambda: Lasso(0.01), 100_000),
}
each_of_the_six = pytest.mark.parametrize("name", SIX)


def data(name, rows=None):
    return blobs(rows or SIX[name][1], 20, 4, spread=1)


def fitted(name, rows=None):
    return SIX[name][0]().fit(*data(name, rows))


def fingerprint(name):
    """Every bit of the fitted state."""
    return joblib.hash(fitted(name).__getstate__())


def all_fingerprints():
    return [fingerprint(name) for name in SIX]


@each_of_the_six
def test_same_bits_on_any_number_of_threads(name, backend):
    def with_threads(n_threads):
        with fastml.config_context(n_threads=n_threads):
            return fingerprint(name)

    assert with_threads(1) == with_threads(2) == with_threads(5)


def test_fits_from_several_threads_at_once(backend):
    def task(name):
        with fastml.config_context(backend=backend, n_threads=2):
            return fingerprint(name)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(task, [*SIX] * 2)) == all_fingerprints() * 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_after_a_fork(backend):
    with fastml.config_context(n_threads=2):
        expected = all_fingerprints()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(all_fingerprints).get(timeout=600) == expected


def test_fits_in_joblib_workers(backend):
    expected = all_fingerprints()
    assert joblib.Parallel(2)(joblib.delayed(fingerprint)(name) for name in SIX) == expected


def test_small_fits_never_import_numba():
    code = """
        import sys
        from tests.test_the_six import SIX, data, fitted
        for name in SIX:
            fitted(name, 200).predict(data(name, 200)[0])
        print("numba" in sys.modules)
    """
    assert run_python(code, FASTML_BACKEND="auto") == "False"


@each_of_the_six
@pytest.mark.parametrize("level", import_module("fastml._ext.cpu").levels())
def test_every_instruction_set_agrees_with_numba(name, level, monkeypatch):
    X = data(name, 700)[0]
    with fastml.config_context(backend="numba"):
        expected = fitted(name, 700).predict(X)
    monkeypatch.setattr(_backend, "cython_level", lambda: level)
    with fastml.config_context(backend="cython"):
        assert_allclose(fitted(name, 700).predict(X), expected, atol=1e-6)


@each_of_the_six
def test_a_read_only_memory_map_is_fitted_as_it_is(name, backend, tmp_path):
    X, y = data(name, 300)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = SIX[name][0]
    assert_array_equal(model().fit(mapped, y).predict(mapped), model().fit(X, y).predict(X))
    assert_array_equal(X, mapped)


@each_of_the_six
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.r_[np.ones((19, 2)), [[1, np.inf]]], "infinity"),
        (np.r_[np.ones((19, 2)), [[1, np.nan]]], "NaN"),
        (np.ones((0, 2)), "0 sample"),
        (np.ones((20, 0)), "0 feature"),
        (np.ones(20), "2D"),
        (np.ones((20, 2, 2)), "dim 3"),
        (np.full((20, 2), "x"), "string"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(name, X, message):
    if message == "NaN" and name in ("tree", "mixture"):
        pytest.skip("trees and mixtures take NaN as a missing value")
    model = fitted(name, 100)
    before = joblib.hash(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(len(X)) % 2)
    assert joblib.hash(model) == before


@pytest.mark.parametrize("name", ["kmeans", "mixture", "svm"])
def test_verbose_shows_a_bar(name, capsys):
    fitted(name, 100)
    assert capsys.readouterr() == ("", "")
    SIX[name][0]().set_params(verbose=1).fit(*data(name, 100))
    assert "/s" in capsys.readouterr().err
