"""Offsets, units, collinear columns and collapsed components, under default settings."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.mixture import GaussianMixture
from tests.support.helpers import EPOCH, blobs
from tests.support.mixture import as_matrices, each_kind, each_start, may_stop_early, start_on_rows

pytestmark = pytest.mark.usefixtures("backend")


def fit(X, k, kind="full", **options):
    return GaussianMixture(k, **{"covariance_type": kind, "random_state": 0, **options}).fit(X)


def matrices(model):
    return as_matrices(model.covariance_type, model.covariances_, *model.means_.shape)


def assert_usable(model, X):
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert np.isfinite(getattr(model, name)).all(), name
    np.linalg.cholesky(matrices(model).astype(float))
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.sample(20)[0]).all()
    assert_allclose(model.predict_proba(X).sum(1), 1, rtol=1e-6)
    assert model.score(X) == pytest.approx(model.lower_bound_, abs=0.02)


@each_kind
@each_start
def test_an_offset_changes_only_the_means(kind, init):
    X = np.round(blobs(400, 3, 3)[0] * 1024) / 1024  # exact beside the offset
    near, far = (fit(X + offset, 3, kind, init_params=init) for offset in (0, EPOCH))
    assert_allclose(far.means_ - EPOCH, near.means_, atol=1e-4)
    assert_allclose(far.covariances_, near.covariances_, atol=1e-4)
    assert_allclose(far.score_samples(X + EPOCH), near.score_samples(X), atol=1e-4)
    assert_allclose(far.predict_proba(X + EPOCH), near.predict_proba(X), atol=1e-4)


@each_kind
@pytest.mark.parametrize("unit", [1e-3, 1e-30, 1e-120])
def test_a_small_unit_changes_only_the_scale(kind, unit):
    X = np.c_[blobs(400, 3, 3)[0] / 100, np.full(400, 0.7)]
    plain, small = fit(X, 3, kind), fit(X * unit, 3, kind)
    assert_allclose(small.covariances_ / unit**2, plain.covariances_, rtol=1e-7, atol=1e-20)
    assert small.score(X * unit) + 4 * np.log(unit) == pytest.approx(plain.score(X))
    assert_array_equal(small.predict(X * unit), plain.predict(X))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_each_column_has_its_own_unit(kind):
    X, units = blobs(400, 3, 2)[0], np.array([1e-9, 1, 1e9])
    start = start_on_rows(X, kind, 2)
    plain = GaussianMixture(2, **start).fit(X)
    start["means_init"] *= units
    start["precisions_init"] /= units**2
    mixed = GaussianMixture(2, **start).fit(X * units)
    assert_allclose(matrices(mixed) / np.outer(units, units), matrices(plain), atol=1e-3)
    assert_allclose(mixed.sample(20_000)[0].std(0) / units, X.std(0), rtol=0.05)


def test_the_floor_in_each_column():
    X = np.repeat([[0.0, 0, 0, 5], [2e3, 2, 2e-3, 5]], 10, axis=0)
    assert_allclose(fit(X, 2, "diag").covariances_, [[1e-6, 1e-6, 1e-12, 1e-6]] * 2)


@each_kind
@pytest.mark.parametrize("scale", [1e-9, 1, 1e15])
def test_a_number_is_added_as_it_is(kind, scale):
    model = fit(np.repeat([[1.0, 2], [3, 5]], 10, axis=0) * scale, 2, kind, reg_covar=1e-30)
    assert_allclose(matrices(model), [1e-30 * np.eye(2)] * 2, atol=1e-40)


@each_kind
def test_clusters_far_apart_keep_their_spread(kind):
    noise, labels = blobs(400, 2, 2, spread=0)
    X = noise + 1e11 * labels[:, None]
    apart = fit(X, 2, kind, reg_covar=1e-6)  # "auto" would take one cluster for outliers
    nearby = X - (1e11 - 100) * labels[:, None]
    close = fit(nearby, 2, kind, reg_covar=1e-6)
    assert_allclose(np.sort(apart.covariances_, None), np.sort(close.covariances_, None), rtol=1e-7)
    assert_allclose(apart.score_samples(X), close.score_samples(nearby), atol=1e-4)
    at_zero = labels == 0
    assert_allclose(apart.score_samples(X[at_zero]), close.score_samples(X[at_zero]), rtol=1e-8)


@may_stop_early
@each_kind
def test_a_distant_start_costs_no_digits(kind):
    X, _ = blobs(300, 3, 1)
    distant = fit(X, 1, kind, means_init=[[1e40, 0, -1e9]], max_iter=1)
    assert_allclose(distant.covariances_, fit(X, 1, kind).covariances_, rtol=1e-9)
    assert_allclose(distant.means_[0], X.mean(0), rtol=1e-9)


@each_kind
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1, 1e4, 1e9, 1e30])
def test_collinear_columns(kind, scale, dtype):
    X, labels = blobs(300, 2, 2, spread=10)
    X = (np.c_[X, X[:, 0], X @ [0.3, -2], np.ones(300)] * scale).astype(dtype)
    model = fit(X, 2, kind)
    assert_usable(model, X)
    assert len({*zip(model.predict(X), labels, strict=True)}) == 2


def overlapping(rng):
    """A narrow cluster inside a wide one, in two columns."""
    return np.r_[rng.normal(0, 1, (500, 2)), rng.normal(2, 3, (500, 2))]


@may_stop_early
@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
@pytest.mark.parametrize("scale", [1e3, 1e4, 1e12])
@pytest.mark.parametrize("extra", [1, 6])
def test_collinear_columns_do_not_favour_narrow_components(extra, scale, reg_covar, rng):
    X = overlapping(rng) @ np.c_[np.eye(2), rng.normal(size=(2, extra))]
    fitted = partial(fit, reg_covar=reg_covar, tol=0, max_iter=60)  # on its way, EM magnifies noise
    plain, large = fitted(X, 2), fitted(X * scale, 2)
    assert_allclose(large.predict_proba(X * scale), plain.predict_proba(X), atol=0.02)
    assert np.diff(large.lower_bounds_).min() > -1e-3
    # The directions without spread add the same to the score of any number of components.
    gain = large.score(X * scale) - fitted(X * scale, 1).score(X * scale)
    assert gain == pytest.approx(plain.score(X) - fitted(X, 1).score(X), abs=0.01)


@pytest.mark.parametrize("scale", [30, 1e6])
def test_collinear_columns_beside_a_distant_cluster(scale, rng):
    X = np.r_[overlapping(rng), rng.normal(1e7, 1, (100, 2))] * scale
    weights = []
    for table in X, np.c_[X, X]:
        start = start_on_rows(table[[0, 999, -1]], "full", 3, scale**2 * table.shape[1])
        weights.append(fit(table, 3, **start, tol=1e-5).weights_)
    assert_allclose(*weights, atol=0.01)


@each_kind
@each_start
@pytest.mark.parametrize("scale", [1e-120, 1, 1e17, 1e140])
def test_more_components_than_distinct_rows(kind, init, scale):
    X = np.repeat([[0.1, 0.7, 0.3], [0.3, -0.2, 0.9], [0, 0, 0]], [30, 20, 1], axis=0) * scale
    assert_usable(fit(X, 5, kind, init_params=init), X)


@each_kind
@pytest.mark.parametrize("value", [0, 0.1, 1e30])
def test_all_rows_equal(kind, value, dtype):
    X = np.full((20, 3), value, dtype)
    model = fit(X, 2, kind)
    assert_usable(model, X)
    assert_allclose(matrices(model), [1e-6 * np.eye(3)] * 2, atol=1e-12)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_nearly_collinear_columns_keep_their_narrow_direction(kind, rng):
    begin, duration = rng.normal(0, 1e7, 1000), rng.normal(60, 10, 1000)
    covariance = matrices(fit(np.c_[begin, begin + duration], 1, kind))[0]
    assert [-1, 1] @ covariance @ [-1, 1] == pytest.approx(duration.var(), rel=1e-2)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_more_columns_than_rows(reg_covar, rng):
    X = rng.normal(0, 1e8, (12, 40))
    assert_usable(fit(X, 2, reg_covar=reg_covar), X)


@each_kind
def test_without_regularisation_a_singular_covariance_is_refused(kind):
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        fit(np.repeat([[0.0, 0], [1, 1]], 5, axis=0), 2, kind, reg_covar=0)


def test_without_regularisation_collinear_columns_are_refused(rng):
    for _ in range(10):  # rounding lets about half of these be factored
        with pytest.raises(ValueError, match="collinear"):
            fit(rng.random((50, 2)) @ rng.random((2, 3)), 1, reg_covar=0)


@each_kind
@pytest.mark.parametrize(("weight", "place"), [(0, 0.0), (0.5, 1e14), (0.5, 1e200)])
def test_a_component_without_rows_stays_where_it_is(kind, weight, place):
    X, _ = blobs(100, 2, 1)
    start = start_on_rows(X, kind, 2)
    start |= {"weights_init": [1 - weight, weight], "means_init": [X[0], [place, 0]]}
    model = GaussianMixture(2, **start).fit(X)
    assert_usable(model, X)
    assert_allclose(model.means_, [X.mean(0), [place, 0]])
    assert_allclose(matrices(model)[0], matrices(fit(X, 1, kind))[0])
    assert model.weights_[1] < 1e-20


@each_kind
def test_float32_is_kept_where_it_holds_the_fit(kind):
    X, _ = blobs(300, 2, 2, dtype=np.float32)
    model, wide = fit(X, 2, kind), fit(X.astype(float), 2, kind)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert getattr(model, name).dtype == np.float32
        assert_allclose(getattr(model, name), getattr(wide, name), rtol=1e-5)
    assert model.predict_proba(X).dtype == model.score_samples(X).dtype == np.float32
    assert model.score_samples(X.astype(float)).dtype == np.float64
    for beyond in X * np.float32(1e25), X * np.float32(1e-25), X + np.float32(1e7):
        model = fit(beyond, 2, kind)
        assert model.means_.dtype == np.float64
        assert_usable(model, beyond)


@each_kind
def test_rows_beyond_float64(kind):
    X, _ = blobs(100, 3, 2)
    model, far = fit(X, 2, kind), np.r_[X[:1], [[1e200, -1e308, 1e308]]]
    assert_array_equal(model.score_samples(far), [model.score_samples(X[:2])[0], -np.inf])
    assert model.score(far, sample_weight=[1, 0]) == model.score(X[:1])
    for method in model.predict, model.predict_proba, model.fit:
        with pytest.raises(ValueError, match="overflow"):
            method(far)
    with pytest.raises(ValueError, match="overflow"):
        fit(X, 1, kind, means_init=[[1e200, 0, 0]])


@each_start
def test_data_whose_variances_underflow_is_refused(init):
    with pytest.raises(ValueError, match="underflow"):
        fit(blobs(100, 2, 2)[0] * 1e-200, 2, init_params=init)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++"])
@pytest.mark.parametrize("n", [100, 20_000])
def test_a_start_passes_over_a_huge_row_without_weight(init_params, n):
    X, model = (
        blobs(n, 2, 3, spread=20)[0],
        GaussianMixture(3, init_params=init_params, random_state=0),
    )
    expected = model.fit(X).means_
    model.fit(np.r_[[[1e200, -1e200]], X], sample_weight=np.r_[0, np.ones(n)])
    assert_allclose(model.means_, expected)
