"""float32 steers a large problem with the RBF kernel, and float64 has the last word."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastml
from fastml.reference import svm as reference
from fastml.solvers.svm import steering, training
from fastml.solvers.svm.tables import table_of
from fastml.svm import SVC, SVR
from tests.support.helpers import blobs
from tests.support.svm import assert_optimal, curved

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("d", "gamma"), [(1, 30), (7, 0.2), (131, 0.01)])
def test_error_bounds_hold(d, gamma, container, rng):
    """The later products on long rows are partly cached."""
    X, rows = rng.standard_normal((301, d)), np.arange(2, 301)
    rounded = steering.rounded_rows(table_of(container(X), np.zeros(d)), gamma)
    gram = steering._Float32Gram(rounded, 100_000, 8)
    K = reference.kernel_matrix(X, X, "rbf", gamma)
    errors, sizes = 0, 0
    for count in 1, 37, 101, 3:
        sources, coef = rng.permutation(301)[:count], 1e60 * rng.standard_normal(count)
        errors += abs(gram.product(rows, sources, coef) - coef @ K[sources][:, rows])
        sizes += abs(coef).sum()
    assert (errors <= gram.error_bounds(rows)).all()
    assert np.median(gram.error_bounds(rows)) < 1e-3 * sizes
    assert_allclose(gram.local(rows).diagonal[:299], 1, atol=1e-4)


@pytest.mark.bounds
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
@pytest.mark.parametrize(("n", "d"), [(515, 3), (771, 70)])
def test_both_routes_reach_the_optimum(n, d, tol, monkeypatch):
    X, y = curved(n, d)
    predictions = []
    for route in "dual", "steered":
        monkeypatch.setattr(training, "choose_route", lambda *_, route=route: route)
        for model, target in (SVC(), y > 0), (SVR(), y):
            model.set_params(C=10, tol=tol, cache_size=0.7).fit(X, target)
            assert_optimal(model, X, target)
        predictions.append(model.predict(X))
    assert_allclose(*predictions, atol=10 * tol)


@pytest.mark.parametrize("unit", [1e-100, 1e-8, 1e8, 1e100])
def test_units_beyond_float32(unit):
    X, y = curved(300, 3)
    options = {"C": unit, "epsilon": 0.1 * unit, "tol": 1e-3 * unit, "cache_size": 0.1}
    assert_optimal(SVR(**options).fit(X * unit, y * unit), X * unit, y * unit)


def test_kernel_that_float32_cannot_resolve():
    """All its values are within 1e-6 of one."""
    X, y = curved(400, 3)
    assert_optimal(SVC(gamma=1e-8, C=1e7, cache_size=0.1).fit(X, y > 0), X, y > 0)


@pytest.mark.bounds
@pytest.mark.parametrize(("C", "tol"), [(1, 1e-3), (1, 1e-8), (1e4, 1e-3)])
def test_batch_of_large_pairs(C, tol, rng):
    X, y = blobs(1101, 5, 4, spread=1.5)
    weights = rng.integers(4, size=len(y))
    assert_optimal(SVC(C=C, tol=tol).fit(X, y, weights), X, y, weights)


def test_cached_rows_keep_the_bits_and_the_budget():
    X, y = curved(1500, 70)
    results = set()
    for n_threads in 3, 1:
        with fastml.config_context(n_threads=n_threads):
            if n_threads == 1:
                tracemalloc.start()
            results.add(SVC(C=10, cache_size=4).fit(X, y > 0).dual_coef_.tobytes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(results) == 1
    assert peak < 4 * 2**20 + X.nbytes + 32 * 8 * len(X)


def test_cache_outlasts_a_working_set_but_yields_to_a_larger_matrix(rng):
    rows, budget = np.arange(900), 1 << 20
    rounded = steering.rounded_rows(table_of(rng.standard_normal((900, 70)), np.zeros(70)), 0.01)
    gram = steering._Float32Gram(rounded, budget, 256)
    for _ in range(2):
        gram.product(rows, rows[:100], np.ones(100))
    for size, cached in (256, 100), (450, 0):
        matrix = gram.local(rows[:size]).matrix
        assert gram.cache.filled == cached
        assert matrix.nbytes + gram.cache.memory.nbytes <= budget
