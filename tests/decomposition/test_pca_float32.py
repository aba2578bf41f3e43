"""Tall float32 tables get the singular values of float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import config_context
from fastml.decomposition import PCA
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


@pytest.mark.parametrize("name", SPECTRA)
def test_a_fit_is_the_svd(name):
    X = np.float32(with_spectrum(2000, 200, 40 * SPECTRA[name]) + np.arange(200) % 3 * 50)
    assert_leading_pairs(PCA(5).fit(X), X)


def test_a_near_tie_is_in_the_right_order():
    X = np.zeros((400, 20), np.float32)
    X[:3, :3] = np.diag([2, 1 + 2e-6, 1])
    X[3:6] = -X[:3]
    assert_allclose(PCA(2).fit(X).components_, np.eye(2, 20), atol=1e-9)


@pytest.mark.parametrize("unit", [2.0**-90, 2.0**-68, 2.0**90])
def test_values_without_float32_squares(unit):
    X = np.float32(with_spectrum(400, 20, SPECTRA["falling"][:20]) * unit)
    assert_leading_pairs(PCA(2).fit(X), X)


@pytest.mark.parametrize("units", [np.r_[1e4, 1e3, np.ones(38)], np.zeros(40)])
def test_columns_that_drown_the_others(units, rng):
    X = np.float32(rng.standard_normal((400, 40)) * units)
    assert_leading_pairs(PCA(4).fit(X), X)


def test_the_same_bits_on_any_threads(rng):
    X, found = np.float32(rng.standard_normal((9000, 60)) / np.arange(1, 61)), []
    for n_threads in 1, 2, 5:
        with config_context(n_threads=n_threads):
            found.append(PCA(3).fit(X).components_)
    assert_array_equal(found[1:], found[:2])
