"""The variances of GaussianNB: a floor from each column's resolution, and a share of its own."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from fastml._base.stored import CHECKSUM_KEY, FORMAT_KEY, checksum
from fastml.naive_bayes import GaussianNB
from fastml.solvers.naive_bayes.smoothing import gaussian_sums
from tests.support.helpers import EPOCH


def with_rare_levels(rng, n=2000):
    """One telling column, and indicators that say nothing and that one class never has."""
    y = np.arange(n) % 2
    rare = np.zeros((n, 6))
    rare[2 * np.arange(6), np.arange(6)] = 1
    return np.c_[rng.normal(4 * y), rare], y


def test_a_level_that_one_class_never_had_does_not_outvote_the_other_columns(rng):
    X, y = with_rare_levels(rng)
    model = GaussianNB().fit(X, y)
    assert model.score(X, y) > 0.96
    assert_array_equal(model.resolution_, [0, *[1] * 6])
    assert_allclose(model.var_[:, 1:], 1 / 12)


def test_pixels_that_are_nearly_always_blank():
    X, y = load_digits(return_X_y=True)
    assert GaussianNB().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.88


@pytest.mark.parametrize(("unit", "origin"), [(-0.1, 3), (1e-90, 0), (1e90, -1e91), (1, EPOCH)])
def test_the_resolution_follows_the_unit_and_not_the_origin(rng, unit, origin):
    X, y = with_rare_levels(rng)
    X = np.c_[X, rng.geometric(0.1, len(y)) * y, 5 * rng.integers(3, size=len(y))]
    plain, moved = GaussianNB().fit(X, y), GaussianNB().fit(X * unit + origin, y)
    assert_allclose(moved.resolution_ / abs(unit), [0, *[1] * 7, 5])
    assert_allclose(moved.predict_proba(X * unit + origin), plain.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("tails", ["normal", "standard_cauchy", "lognormal"])
def test_a_narrow_class_of_a_continuous_column_keeps_its_variance(rng, tails):
    y = np.arange(600) % 2
    X = getattr(rng, tails)(size=(600, 50)) * np.where(y, 1, 1e-2)[:, None]
    model = GaussianNB().fit(X, y)
    assert not model.resolution_.any()
    assert_allclose(model.var_[0], X[::2].var(0), rtol=2e-3)


@pytest.mark.bounds
@pytest.mark.parametrize("d", [1, 8, 19])
def test_the_extremes_are_those_of_the_rows_with_weight(rng, dtype, d, backend):
    X = (rng.normal(size=(300, d)) * np.geomspace(0.3, 50, d)).round().astype(dtype)
    weights = rng.integers(3, size=300)
    extremes = gaussian_sums(X, np.arange(300) % 2, weights).extremes
    for ends, table in zip(extremes, (X, -X), strict=True):
        expected = [np.r_[np.unique(x), [np.inf] * 4][:4] for x in table[weights > 0].T]
        assert_array_equal(ends.T, expected)


def test_batches_blocks_and_copies_give_one_floor(rng):
    X, y = with_rare_levels(rng, 200)
    X, copies = np.c_[X, 7 * rng.integers(40, size=200) * y], rng.integers(1, 3, 200)
    X[-1], copies[-1] = 0.5, 0
    whole, stream = GaussianNB().fit(X.repeat(copies, 0), y.repeat(copies)), GaussianNB()
    for row in range(199):
        stream.partial_fit(X[[row]], y[[row]], [0, 1], copies[[row]])
    lazy = GaussianNB().fit(da.from_array(X, (30, -1)), y, copies)
    for model in stream, lazy, GaussianNB().fit(X, y, copies):
        assert_array_equal(model.resolution_, [0, *[1] * 6, 7])
        assert_allclose(model.var_, whole.var_, rtol=1e-10)


@pytest.mark.parametrize("huge", [999_999_999, -1e30])
@pytest.mark.parametrize("decimals", [0, 12])
def test_one_huge_value_widens_only_its_own_class(rng, huge, decimals):
    y = np.arange(900) % 3
    X = rng.normal(10 * y).round(decimals)[:, None]
    expected = GaussianNB().fit(X, y).var_[1:]
    X[0] = huge
    assert_allclose(GaussianNB().fit(X, y).var_[1:], expected, rtol=2e-3)


def test_a_model_of_format_1_keeps_its_variances_and_goes_on_without_a_floor(rng):
    X, y = with_rare_levels(rng)
    state = vars(GaussianNB().fit(X, y))
    state = {key: value for key, value in state.items() if key not in ("resolution_", "_extremes")}
    state["var_"] = state["_unsmoothed"] + state["epsilon_"]
    model = GaussianNB()
    model.__setstate__(state | {FORMAT_KEY: 1, CHECKSUM_KEY: checksum(state)})
    assert_array_equal(model.var_, state["var_"])
    model = pickle.loads(pickle.dumps(model.partial_fit(X, y)))
    assert_allclose(model.var_, state["var_"])
    assert model.fit(X, y).resolution_[1:].all()
