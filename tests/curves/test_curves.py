from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.curves import CurveRegressor, PiecewiseLinearRegressor, PolynomialRegressor
from fastml.curves._models import MODELS
from tests.support.helpers import EPOCH
from tests.support.linear import counts


class FirstColumn:
    """The estimator checks bring several columns."""

    def _abscissa(self, X):
        return super()._abscissa(np.where(np.isfinite(X).all(1), X[:, 0], np.nan)[:, None])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


class Polynomial(FirstColumn, PolynomialRegressor):
    pass


class Piecewise(FirstColumn, PiecewiseLinearRegressor):
    pass


class Curve(FirstColumn, CurveRegressor):
    def __str__(self):
        return "Curve(line)"  # the address in the repr would differ between test workers


def line(x, a, b):
    return a + b * x


@parametrize_with_checks(
    [Polynomial(), Piecewise(), Curve(line)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_fit1d", "check_fit2d_predict1d"], "a 1-D X is one column"
    ),
)
def test_estimator_checks(estimator, check):
    check(estimator)


CURVES = [PolynomialRegressor(3), PiecewiseLinearRegressor(3), CurveRegressor("gaussian")]


@pytest.mark.parametrize("model", CURVES, ids=str)
def test_weights_equal_repeated_rows(model, rng):
    x = rng.uniform(-3, 3, 60)
    y, weights = np.exp(-(x**2)) + 0.05 * rng.standard_normal(60), counts(60)
    repeated = model.fit(x.repeat(weights), y.repeat(weights)).predict(x)
    assert_allclose(model.fit(x, y, weights).predict(x), repeated, atol=1e-7)


@pytest.mark.parametrize("model", CURVES, ids=str)
@pytest.mark.parametrize(("unit", "origin"), [(1, EPOCH), (2.0**-60, 0), (2.0**60, 0)])
def test_units_and_origins_do_not_matter(model, unit, origin, rng):
    x = np.arange(80.0)
    y = np.exp(-(((x - 30) / 9) ** 2)) + 0.05 * rng.standard_normal(80)
    plain, moved = model.fit(x, y).predict(x), x * unit + origin
    assert_allclose(model.fit(moved, y / unit).predict(moved) * unit, plain, atol=1e-6)


@pytest.mark.parametrize("model", CURVES, ids=str)
def test_input_that_is_no_curve_is_refused(model):
    with pytest.raises(ValueError, match="one column"):
        model.fit(np.ones((9, 2)), np.ones(9))
    with pytest.raises(ValueError, match="distinct"):
        model.fit([1, 1, 2, 2, 2], np.arange(5))


@pytest.mark.parametrize("degree", [0, 1, 4])
def test_polynomial_coefficients_rise(degree):
    x, coef = np.linspace(2, 9, 30), np.array([3, -1, 0.5, 0.25, -0.01])[: degree + 1]
    model = PolynomialRegressor(degree).fit(pd.Series(x, name="dose"), np.polyval(coef[::-1], x))
    assert_allclose([model.intercept_, *model.coef_], coef, rtol=1e-10)


def test_a_high_degree_predicts_far_from_the_origin():
    t = np.linspace(0, 1, 400)
    x = EPOCH + 2**10 * t
    y = np.sin((x - EPOCH) / 50)
    assert_allclose(PolynomialRegressor(50).fit(x, y).predict(x), y, atol=1e-10)


def test_a_far_row_costs_a_polynomial_no_more_than_one_degree():
    x = np.linspace(0, 1, 30)
    y = np.sin(3 * x)
    found = PolynomialRegressor(6).fit(np.r_[x, 1e9], np.r_[y, 0]).predict(np.r_[x, 1e9])
    assert_allclose(found, np.r_[np.polyval(np.polyfit(x, y, 5), x), 0], atol=1e-9)


def squared_error(x, y, breakpoints):
    A = np.c_[np.ones(len(x)), x, (x[:, None] - breakpoints).clip(0)]
    return ((y - A @ np.linalg.lstsq(A, y)[0]) ** 2).sum()


@settings(max_examples=12)
@given(seed=st.integers(0, 999), count=st.integers(1, 3))
def test_no_breakpoints_on_a_grid_do_better(seed, count):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, [0, 60, 30, 14][count]))
    y = np.sin(x * rng.uniform(0.5, 2)) + 0.4 * rng.standard_normal(len(x))
    grid = np.r_[x[1:-1], (x[1:-2] + x[2:-1]) / 2]
    best = min(squared_error(x, y, np.array(each)) for each in combinations(grid, count))
    model = PiecewiseLinearRegressor(count + 1).fit(x, y)
    assert ((y - model.predict(x)) ** 2).sum() <= best * (1 + 1e-9)


@pytest.mark.parametrize("n", [300, 20_000])
def test_a_narrow_spike_and_a_distant_bend_are_found(n, rng):
    x, knots = rng.uniform(0, 100, n), [0, 20, 70, 72.5, 75, 100]
    y = np.interp(x, knots, [0, 3, 1, 6, 1, 2])
    model = PiecewiseLinearRegressor(5).fit(x, y)
    assert_allclose(model.breakpoints_, knots[1:-1], atol=1e-6)


def test_a_breakpoint_among_tiny_values_of_a_skewed_x():
    x = np.logspace(-6, 2, 300)
    model = PiecewiseLinearRegressor().fit(x, np.minimum(x, 1e-4))
    assert_allclose(model.breakpoints_, 1e-4)


@pytest.mark.parametrize("n_segments", [1, 2, 4])
@pytest.mark.parametrize("slope", [0, 2])
def test_a_straight_line_needs_no_bend(n_segments, slope):
    x = np.arange(5.0)
    assert_allclose(
        PiecewiseLinearRegressor(n_segments).fit(x, slope * x).slopes_, slope, atol=1e-9
    )


def test_given_breakpoints_and_extrapolation():
    x = np.arange(11.0)
    model = PiecewiseLinearRegressor(breakpoints=[7, 3]).fit(x, abs(x - 3) - 2 * (x - 7).clip(0))
    assert_allclose(model.slopes_, [-1, 1, -1])
    assert_allclose(model.intercepts_, [3, -3, 11])
    assert_allclose(model.predict([-10, 20]), [13, -9])


@pytest.mark.parametrize(
    "options",
    [{"breakpoints": b} for b in ([20], [3, 3], [3.1, 3.2, 3.3], [np.nan])]
    + [{"n_segments": 3, "breakpoints": [3]}],
)
def test_bad_breakpoints_are_refused(options):
    with pytest.raises(ValueError, match="breakpoints"):
        PiecewiseLinearRegressor(**options).fit(np.arange(11.0), np.arange(11.0))


@pytest.mark.parametrize(
    ("name", "low", "high", "params"),
    [
        ("michaelis_menten", 0, 1e-5, [3e8, 2e-6]),
        ("michaelis_menten", 1, 100, [-2, 40]),
        ("exponential", 0, 5, [-3, -2]),
        ("exponential", 1950, 2020, [1e-24, 0.03]),
        ("logarithmic", 1e-3, 1e3, [0.5, -2]),
        ("gaussian", -50, 50, [-4, 31, 1.5]),
        ("gaussian", 0, 1, [2, 1.2, 0.4]),
    ],
)
def test_named_curves_find_their_own_start(name, low, high, params, rng):
    x, function = rng.uniform(low, high, 1000), MODELS[name].function
    exact = function(x, *params)
    y = exact + 0.02 * exact.std() * rng.standard_normal(1000)
    model = CurveRegressor(name).fit(x, y)
    from_the_truth = CurveRegressor(name, params).fit(x, y)
    assert_allclose(model.params_, from_the_truth.params_, rtol=1e-5)
    assert ((y - model.predict(x)) ** 2).sum() <= ((y - exact) ** 2).sum()


def surface(x, a, b, c):
    return a * x[0] ** b + c * x[1]


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), ([0, 0, 0], [9, 1.2, 9])])
def test_a_function_of_two_columns_agrees_with_curve_fit(bounds, rng):
    X = rng.uniform(1, 3, (80, 2))
    y = surface(X.T, 2, 1.5, 0.3) + 0.1 * rng.standard_normal(80)
    right = optimize.curve_fit(surface, X.T, y, bounds=bounds, ftol=1e-14, xtol=1e-14)[0]
    assert_allclose(CurveRegressor(surface, bounds=bounds).fit(X, y).params_, right, atol=1e-6)


@pytest.mark.parametrize("p0", [None, [0, 0]])
@pytest.mark.parametrize("params", [[1e-9, 3e-21], [1e30, 3e18]])
def test_a_start_of_the_wrong_size(p0, params):
    x = np.linspace(0, 1e12, 20)
    assert_allclose(CurveRegressor(line, p0).fit(x, line(x, *params)).params_, params)


def test_the_function_is_never_called_outside_its_bounds():
    def root(x, a):
        assert a >= 0
        return a**0.5 * x

    model = CurveRegressor(root, bounds=(0, 5)).fit([1, 2, 3], [-1, -2, -3])
    assert model.params_[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_a_flat_response_of_zero(name):
    assert not CurveRegressor(name).fit(np.arange(1.0, 9), np.zeros(8)).predict([2.5]).any()


@pytest.mark.parametrize(
    ("bounds", "right"),
    [
        ((0, [10, 1e3, 1e3]), [3, 550, 10]),
        (([-9, 600, 0], 1e3), [-2, 650, 10]),
        ((-1e3, [9, 1e3, 0]), [-4, 450, -10]),
    ],
)
def test_bounds_choose_among_peaks(bounds, right):
    x, bell = np.linspace(400, 700, 200), MODELS["gaussian"].function
    y = bell(x, -4, 450, 10) + bell(x, 3, 550, 10) + bell(x, -2, 650, 10)
    assert_allclose(CurveRegressor("gaussian", bounds=bounds).fit(x, y).params_, right, rtol=1e-5)


def test_a_bell_that_may_not_point_down_stays_flat():
    x = np.linspace(400, 700, 50)
    model = CurveRegressor("gaussian", bounds=(0, [10, 1e3, 1e3])).fit(x, -np.ones(50))
    assert_allclose(model.predict(x), 0, atol=1e-8)


@pytest.mark.parametrize(
    "function",
    [lambda x, a, b: a * np.exp(-b * x), lambda x, a, b, c: a / (1 + np.exp(b * (c - x)))],
)
def test_a_start_on_a_plateau_warns(function):
    x = np.linspace(400, 700, 50)
    with pytest.warns(ConvergenceWarning, match="does not depend on"):
        CurveRegressor(function).fit(x, np.exp(-x / 200))


def test_too_few_steps_warn():
    x = np.linspace(0, 3, 20)
    with pytest.warns(ConvergenceWarning):
        CurveRegressor("exponential", [50, -3], max_nfev=2).fit(x, np.exp(x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CurveRegressor("cubic"), "model"),
        (CurveRegressor("gaussian", [1, 2]), "p0"),
        (CurveRegressor(lambda x, *p: x), "p0"),
        (CurveRegressor(line, [5, 5], (0, 1)), "within"),
        (CurveRegressor(line, bounds=(1, 0)), "bounds"),
        (CurveRegressor(line, bounds=[0, 1, 2]), "bounds"),
        (CurveRegressor(lambda x, a: np.log(-a) * x), "not finite"),
        (CurveRegressor(lambda x, a: a * x[:2]), "each of 9 rows"),
        (CurveRegressor("logarithmic"), "positive"),
        (CurveRegressor("michaelis_menten"), "negative"),
    ],
)
def test_a_bad_curve_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(9.0) - 1, np.arange(9.0))
