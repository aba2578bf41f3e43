"""Curves that take up a small part of their record, or lie far from the origin."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.curves import CurveRegressor, PiecewiseLinearRegressor, PolynomialRegressor
from fastml.curves._models import MODELS

LONG = np.arange(20_000.0)
SPREADS = {
    "even": LONG,
    "skewed": np.append(LONG[:5000], np.geomspace(5000, 1e9, 500)),
    "fill value": np.append(LONG[:5000], 1e20),
}


def error(model, x, y):
    return ((model.predict(x) - y) ** 2).sum()


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("gaussian", [8, 4321.4, 1.2]),
        ("gaussian", [-2, 777, 15]),
        ("exponential", [12, -0.4]),
        ("michaelis_menten", [20, 2]),
    ],
)
def test_no_fit_is_worse_than_the_curve_that_made_the_data(name, params, spread, rng):
    x = SPREADS[spread]
    noise = rng.normal(size=len(x))
    y = MODELS[name].function(x, *params) + noise
    assert error(CurveRegressor(name).fit(x, y), x, y) <= noise @ noise


def test_of_two_peaks_the_slightly_better_wins():
    bell, x = MODELS["gaussian"].function, LONG[:2000]
    for sigma in np.geomspace(3, 6, 7):
        y = bell(x, 1, 500, 4) + bell(x, 1.005 * (4 / sigma) ** 0.5, 1500.7, sigma)
        assert CurveRegressor("gaussian").fit(x, y).params_[1] == pytest.approx(1500.7)


@pytest.mark.filterwarnings("ignore:The `a` of")
@pytest.mark.parametrize(("origin", "unit"), [(2010, 1), (1.7e9, 60), (1.7e18, 1e12)])
@pytest.mark.parametrize(
    ("name", "params"),
    [("exponential", [3, 0.2]), ("exponential", [3, -0.9]), ("gaussian", [3, 4, 0.5])],
)
def test_years_and_timestamps_give_the_same_curve(name, params, origin, unit, rng):
    t = np.arange(80) / 8
    x, y = origin + unit * t, MODELS[name].function(t, *params) + 0.05 * rng.normal(size=80)
    near, far = CurveRegressor(name).fit(t, y), CurveRegressor(name).fit(x, y)
    assert_allclose(far.predict(x), near.predict(t), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(far)).predict(x), far.predict(x))


@pytest.mark.parametrize("origin", [2010, 1.7e9])
def test_curves_that_depend_on_the_origin_fit_far_from_it(origin, rng):
    x, noise = origin + np.arange(50.0), rng.normal(size=50)
    shapes = {"logarithmic": np.log(x / origin), "michaelis_menten": x / (x - origin + 5)}
    for name, shape in shapes.items():
        y = 50 * shape / np.ptp(shape) + noise
        assert error(CurveRegressor(name).fit(x, y), x, y) <= noise @ noise


def test_an_amplitude_beyond_float64_is_announced():
    t = np.arange(10.0)
    with pytest.warns(UserWarning, match="beyond float64"):
        model = CurveRegressor("exponential").fit(t + 2010, np.exp(t))
    assert_allclose(model.params_, [0, 1])
    with pytest.raises(ValueError, match="only its sign"):
        CurveRegressor("exponential", bounds=(0, 9)).fit(t + 2010, np.exp(t))


def test_a_curve_of_the_first_format_keeps_its_answers():
    x = np.arange(5.0)
    model = CurveRegressor("exponential")
    vars(model).update(params_=np.array([2, 0.3]), n_features_in_=1)
    model._migrate(1)
    model._check_state()
    assert_array_equal(model.predict(x), 2 * np.exp(0.3 * x))


@pytest.mark.parametrize("fill", [-1e20, -999_999_999, 1e20])
def test_one_breakpoint_is_the_best_beside_a_fill_value(fill, rng):
    x = np.append(np.linspace(0, 10, 100), fill)
    y = np.append(np.clip(np.sign(fill) * (x[:-1] - 5) + 3, None, 1), 1) + rng.normal(0, 0.1, 101)
    found = error(PiecewiseLinearRegressor().fit(x, y), x, y)
    tried = [error(PiecewiseLinearRegressor(None, [b]).fit(x, y), x, y) for b in x[1:-2]]
    assert found <= min(tried) * (1 + 1e-9)
    assert error(PiecewiseLinearRegressor(3).fit(x, y), x, y) <= found


@pytest.mark.parametrize(
    "model",
    [
        PolynomialRegressor(201),
        PiecewiseLinearRegressor(51),
        PiecewiseLinearRegressor(breakpoints=np.arange(1, 4002)),
    ],
)
def test_sizes_beyond_the_limits_are_refused(model):
    with pytest.raises(ValueError, match=r"at most|up to"):
        model.fit(LONG, LONG)
