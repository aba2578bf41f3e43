"""PCA's float32 screen proposes vectors, and must never change the answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import config_context
from fastml.decomposition import PCA
from fastml.solvers import svd, svd_rough
from fastml.solvers.tables import DenseTable, table_blocks
from tests.decomposition.test_pca import with_spectrum

SPECTRA = {
    "falling": 1 / np.arange(1, 200) ** 0.7,
    "flat": np.linspace(1.1, 1, 199),
    "repeated": np.r_[np.full(19, 3.0), np.linspace(2, 1, 100)],
    "steep": np.r_[10, 1 / np.arange(1, 100)],
    "graded": np.r_[1e4, 1 / np.arange(1, 100)],
    "low rank": np.array([3.0, 2, 1]),
}


def assert_leading_pairs(model, X):
    """Values to float64's standard, and residuals to that of components stored in float32."""
    centred = X - X.mean(0, float)
    expected = np.linalg.svd(centred, compute_uv=False)[: model.n_components_]
    assert_allclose(model.singular_values_, expected, rtol=1e-8, atol=1e-9 * expected[0])
    V, values = model.components_.T.astype(float), expected**2
    assert_allclose(V.T @ V, np.eye(len(values)), atol=1e-7)
    residuals = np.linalg.norm(centred.T @ (centred @ V) - V * values, axis=0)
    assert (residuals <= 1e-6 * values + 1e-7 * values[0]).all()


@pytest.fixture
def accepted(monkeypatch):
    """Screens every table, and lists whether each screen gave the answer."""
    outcomes = []

    def screen(*arguments):
        pairs = svd_rough.screened_eigenpairs(*arguments)
        outcomes.append(pairs is not None)
        return pairs

    monkeypatch.setattr(svd, "SCREEN_COST", -1e12)
    monkeypatch.setattr(svd, "screened_eigenpairs", screen)
    return outcomes


@pytest.mark.bounds
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9, 1), (700, 5), (129, 16), (1301, 49), (999, 103)])
def test_the_rough_matrix_lies_within_its_bound(shape, order, rng):
    X = np.asarray(1000 + (rng.random(shape) < 0.1), np.float32, order)
    centred = X - X.mean(0, float)
    matrix, error = svd_rough.rough_gram(DenseTable(table_blocks(X), X.mean(0, float)))
    assert (
        np.linalg.norm(matrix - centred.T @ centred, 2) <= error < 1e-5 * (centred**2).sum() + 1e-30
    )


@pytest.mark.parametrize("searched", [False, True])
@pytest.mark.parametrize("name", SPECTRA)
def test_a_screened_fit_is_the_svd(name, searched, accepted, monkeypatch):
    monkeypatch.setattr(svd_rough, "eigh_cost", lambda size: 1e9 * searched)
    X = np.float32(with_spectrum(2000, 200, 40 * SPECTRA[name]) + np.arange(200) % 3 * 50)
    assert_leading_pairs(PCA(5).fit(X), X)
    assert accepted == [name not in ("graded", "low rank")]


def test_a_near_tie_that_float32_misorders_is_put_right(accepted, monkeypatch):
    X = np.zeros((400, 20), np.float32)
    X[:3, :3] = np.diag([2, 1 + 2e-6, 1])
    X[3:6] = -X[:3]
    matrix, error = svd_rough.rough_gram(DenseTable(table_blocks(X)))
    matrix[2, 2] += error / 2
    monkeypatch.setattr(svd_rough, "rough_gram", lambda _: (matrix, error))
    assert_allclose(PCA(2).fit(X).components_, np.eye(2, 20), atol=1e-9)
    assert accepted == [True]


def test_a_matrix_too_rough_for_the_tolerance_is_corrected(accepted, monkeypatch, rng):
    X = np.float32(with_spectrum(400, 40, SPECTRA["falling"][:40]))
    matrix, _ = svd_rough.rough_gram(DenseTable(table_blocks(X)))
    noise = 1e-6 * rng.standard_normal((40, 40))
    monkeypatch.setattr(svd_rough, "rough_gram", lambda _: (matrix + noise + noise.T, 1e-4))
    assert_leading_pairs(PCA(3).fit(X), X)
    monkeypatch.setattr(svd_rough, "PASSES", 1)
    assert_leading_pairs(PCA(3).fit(X), X)
    assert accepted == [True, False]


@pytest.mark.parametrize("unit", [2.0**-90, 2.0**-68, 2.0**90])
def test_values_without_float32_squares_take_the_float64_route(unit, accepted):
    X = np.float32(with_spectrum(400, 20, SPECTRA["falling"][:20]) * unit)
    assert_leading_pairs(PCA(2).fit(X), X)
    assert accepted == [False]


@pytest.mark.parametrize("units", [np.r_[1e4, 1e3, np.ones(38)], np.zeros(40)])
def test_columns_that_drown_the_others_are_not_screened(units, accepted, rng):
    X = np.float32(rng.standard_normal((400, 40)) * units)
    assert_leading_pairs(PCA(4).fit(X), X)
    assert not accepted


def test_the_same_bits_on_any_threads(accepted, rng):
    X, found = np.float32(rng.standard_normal((9000, 60)) / np.arange(1, 61)), []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads):
            found.append(PCA(3).fit(X).components_)
    assert_array_equal(found[1:], found[:2])
    assert all(accepted)
