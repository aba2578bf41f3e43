"""Gaussian mixtures on rows with missing values."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastml
from fastml.mixture import GaussianMixture
from fastml.reference import mixture as reference
from fastml.solvers.mixture import gap_passes
from tests.support.mixture import as_matrices, each_kind, each_start, may_stop_early, start_on_rows

pytestmark = may_stop_early


def clusters(n, d, k, fraction, spread=2.0, seed=0):
    """Return correlated clusters, the same with gaps, and their labels. No row is empty."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % k
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) + rng.normal(0, spread, (k, d))[labels]
    gaps = rng.random((n, d)) < fraction
    gaps[np.arange(n), rng.integers(d, size=n)] = False
    return X, np.where(gaps, np.nan, X), labels


def parameters(model):
    covariances = as_matrices(model.covariance_type, model.covariances_, *model.means_.shape)
    return model.weights_, model.means_, covariances


def assert_same(model, other, tolerance=1e-9):
    for ours, theirs in zip(parameters(model), parameters(other), strict=True):
        assert_allclose(ours, theirs, atol=tolerance, rtol=0)


@pytest.mark.bounds
@each_kind
@pytest.mark.parametrize(
    ("n", "d", "k", "fraction", "spread"),
    [(150, 3, 2, 0.2, 2), (70, 21, 1, 0.8, 1), (110, 6, 9, 0.3, 9)],
)
def test_it_equals_the_reference(backend, monkeypatch, kind, n, d, k, fraction, spread):
    monkeypatch.setattr(gap_passes, "TILE_ROWS", 37)
    monkeypatch.setattr(gap_passes, "MAX_FILLS", 900)
    complete, X, _ = clusters(n, d, k, fraction, spread)
    weights = np.random.default_rng(1).integers(4, size=n) if k > 1 else None
    model = GaussianMixture(
        k, tol=0, max_iter=2, reg_covar=0.01, **start_on_rows(complete, kind, k)
    )
    model.fit(X, sample_weight=weights)
    start = np.full(k, 1 / k), complete[:k], np.tile(np.eye(d), (k, 1, 1))
    expected, likelihoods = reference.em_with_gaps(X, start, 2, kind, 0.01, weights)
    assert_allclose(model.lower_bounds_, likelihoods, rtol=1e-11)
    for found, right in zip(parameters(model), expected, strict=True):
        assert_allclose(found, right, atol=1e-9)

    X[-1] = np.nan
    log_densities, resp, filled, _ = reference.e_step_with_gaps(X, *expected)
    assert_allclose(model.score_samples(X), log_densities, atol=1e-8)
    assert_allclose(model.score(X, None, weights), np.average(log_densities, weights=weights))
    assert_allclose(model.predict_proba(X), resp, atol=1e-8)
    assert_array_equal(model.predict(X), resp.argmax(1))
    imputed = model.impute(X)
    assert_allclose(imputed, np.einsum("ic,cij->ij", resp, filled), atol=1e-8)
    assert_array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])


def test_one_gaussian_reaches_the_known_maximum():
    """With gaps in one of two columns, the maximum follows from a regression (Anderson, 1957)."""
    x, y = clusters(300, 2, 1, 0)[0].T
    seen = x < np.median(x) + 0.5
    model = GaussianMixture(tol=1e-14, max_iter=900, reg_covar=0)
    model.fit(np.c_[x, np.where(seen, y, np.nan)])
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    variance = np.var((y - slope * x)[seen]) + slope**2 * x.var()
    assert_allclose(model.means_[0], [x.mean(), slope * x.mean() + intercept], atol=1e-5)
    assert_allclose(model.covariances_[0, 1], [slope * x.var(), variance], atol=1e-5)
    assert np.diff(model.lower_bounds_).min() > -1e-13


@each_kind
@each_start
def test_every_start_finds_the_clusters(kind, init):
    _, X, labels = clusters(300, 8, 2, 0.3, spread=8)
    options = {"init_params": init, "n_init": 3, "tol": 1e-7, "max_iter": 150, "random_state": 0}
    model = GaussianMixture(2, covariance_type=kind, **options).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-7
    # From one place, components with matrices reach a local maximum, with or without gaps.
    if init != "random" or kind in ("diag", "spherical"):
        assert adjusted_rand_score(labels, model.predict(X)) > 0.95


@each_kind
def test_weights_warm_starts_offsets_and_empty_rows(kind):
    complete, X, _ = clusters(200, 4, 3, 0.3)
    X, counts = np.round(X * 64) / 64, np.arange(200) % 3
    options = start_on_rows(complete.round(), kind, 3) | {"tol": 0, "max_iter": 4}
    expected = GaussianMixture(3, **options).fit(X.repeat(counts, 0))
    padded = np.r_[X, np.full((9, 4), np.nan)]
    model = GaussianMixture(3, **options | {"max_iter": 2, "warm_start": True})
    for _ in range(2):
        model.fit(padded, sample_weight=np.r_[counts, np.ones(9)])
    assert_same(model, expected)
    assert model.lower_bound_ == pytest.approx(expected.lower_bound_)
    options["means_init"] += 2.0**30
    far = GaussianMixture(3, **options).fit(X + 2.0**30, sample_weight=counts)
    far.means_ -= 2.0**30
    assert_same(far, expected, 1e-4)


@pytest.mark.parametrize("kind", ["tied", "diag"])
def test_blocks_and_threads(kind, tmp_path):
    X = clusters(9000, 12, 3, 0.2, spread=6)[1].astype(np.float32)
    X[5] = np.nan
    np.save(tmp_path / "X.npy", X)

    def fit(rows, threads=2):
        with fastml.config_context(n_threads=threads):
            return GaussianMixture(3, covariance_type=kind, random_state=0).fit(rows)

    expected = fit(X, 1)
    assert_same(fit(X, 3), expected, 0)
    for rows in np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, (4000, -1)):
        model = fit(rows)
        assert_same(model, expected, 1e-4)
        assert model.bic(rows) == pytest.approx(expected.bic(X))
        assert_allclose(np.asarray(model.impute(rows)), expected.impute(X), atol=1e-3, strict=True)


def test_collinear_and_constant_columns():
    complete = clusters(400, 3, 1, 0)[0] * 100
    complete = np.c_[complete, complete.sum(1), np.full(400, 7e9)]
    X = np.where(np.random.default_rng(0).random(complete.shape) < 0.15, np.nan, complete)
    model = GaussianMixture(tol=1e-9, max_iter=500).fit(X)
    is_determined = np.isnan(X[:, :4]).sum(1) <= 1
    assert_allclose(model.impute(X)[is_determined], complete[is_determined], atol=1e-3, rtol=0)
    assert_allclose(
        model.score_samples(X), reference.e_step_with_gaps(X, *parameters(model))[0], atol=1e-4
    )


def test_a_collapse_is_reported():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=400), np.r_[np.zeros(200), rng.normal(9, 1, 200)]]
    X[::3, 1] = np.nan
    with pytest.warns(UserWarning, match="one value of column 1"):
        GaussianMixture(2, random_state=0).fit(X)


def test_empty_columns_and_infinity_are_refused():
    frame = pd.DataFrame({"age": [1, 2, np.nan, 4], "dose": [np.nan, np.nan, np.nan, 1]})
    with pytest.raises(ValueError, match="Column 'dose' of X has no values"):
        GaussianMixture().fit(frame, sample_weight=[1, 1, 1, 0])
    with pytest.raises(ValueError, match="X has no values"):
        GaussianMixture().fit(frame, sample_weight=[0, 0, 1, 0])
    with pytest.raises(ValueError, match="infinity in column 'age'"):
        GaussianMixture().fit(frame.replace(2, np.inf))
