"""Values that span many orders of magnitude without a gap must not be taken for fill values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml.cluster import MeanShift, estimate_bandwidth
from fastml.decomposition import NMF
from fastml.linear_model import LinearRegression

pytestmark = pytest.mark.filterwarnings("error")
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def bells(n_rows, centres, sigma):
    return np.exp(-(((np.linspace(0, 100, n_rows)[:, None] - centres) / sigma) ** 2) / 2)


@forms
@pytest.mark.parametrize("n_rows", [400, 200_000])
def test_least_squares_recovers_the_heights_of_bells(form, n_rows):
    X = bells(n_rows, [20, 50, 80], 3)
    assert_allclose(LinearRegression().fit(form(X), X @ [1, 2, 3]).coef_, [1, 2, 3])


@pytest.mark.parametrize("positive", [False, True])
def test_least_squares_takes_a_basis_of_overlapping_bells(positive):
    X, y = bells(400, np.linspace(0, 100, 120), 3), 2 + np.sin(np.linspace(0, 11, 400))
    assert LinearRegression(positive=positive).fit(X, y).score(X, y) > 0.9999


@forms
def test_rows_without_weight_do_not_bridge_the_gap_below_a_fill_value(form, rng):
    X, weights = rng.normal(size=(100, 3)), np.r_[0, 0, np.ones(98)]
    X[:3, :2] = [[1e14], [1e17], [1e20]]
    with pytest.raises(ValueError, match=r"columns \[0, 1\]"):
        LinearRegression().fit(form(X), X[:, 2], sample_weight=weights)


def test_nmf_separates_narrow_peaks_in_float32(rng):
    X = (rng.random((200, 3)) @ bells(400, [20, 50, 80], 1.4).T).astype(np.float32)
    assert NMF(3).fit(X).reconstruction_err_ < 1e-3 * np.linalg.norm(X)


def test_nmf_ends_in_float32_beside_a_large_column(rng):
    X = np.c_[rng.uniform(1e5, 3e5, 2000), rng.exponential(3e3, (2000, 2))]
    X = np.c_[X, rng.uniform(20, 60, (2000, 3)), rng.random((2000, 12)) < 0.5]
    narrow, wide = NMF(3).fit(X.astype(np.float32)), NMF(3).fit(X)
    assert narrow.reconstruction_err_ == pytest.approx(wide.reconstruction_err_, rel=0.01)


def mean_radius(X):
    return np.sort(cdist(X, X))[:, int(0.3 * len(X)) - 1].mean()


def test_a_long_tail_counts_in_the_bandwidth(rng):
    X = rng.lognormal(0, 3, (500, 2))
    assert estimate_bandwidth(X) == pytest.approx(mean_radius(X))


def test_a_tight_cluster_does_not_make_outliers_of_wide_ones(rng):
    X = np.r_[rng.normal(0, 1e-3, (350, 2)), rng.normal(7, 1, (75, 2)), rng.normal(-9, 1, (75, 2))]
    model = MeanShift().fit(X)
    assert model.bandwidth_ == pytest.approx(mean_radius(X))
    assert len(model.cluster_centers_) == 3


def test_many_fill_values_do_not_set_the_bandwidth(rng):
    X = rng.normal(size=(500, 2))
    X[:100, 0] = 999_999_999
    assert estimate_bandwidth(X) == pytest.approx(np.sort(cdist(X, X))[100:, 149].mean())
