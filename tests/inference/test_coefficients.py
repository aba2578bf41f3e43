import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastml import linear_model as lm
from fastml.curves import CurveRegressor, PiecewiseLinearRegressor, PolynomialRegressor
from fastml.inference import coefficient_table, confidence_band
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, classes_problem, counts, linear_problem


def table_of(model, X, y, sample_weight=None):
    return coefficient_table(model.fit(X, y, sample_weight), X, y, sample_weight=sample_weight)


def textbook_errors(A, y):
    variance = np.linalg.lstsq(A, y)[1][0] / (len(A) - A.shape[1])
    return np.sqrt(variance * np.linalg.inv(A.T @ A).diagonal())


def test_a_simple_regression_equals_scipys():
    X, y = linear_problem(30, 1, noise=3)
    right = stats.linregress(X[:, 0], y)
    found = coefficient_table(lm.LinearRegression().fit(X, y), X, y, confidence=0.9)
    assert found.names == ["intercept", "x0"]
    assert_allclose(found.std_error, [right.intercept_stderr, right.stderr])
    assert_allclose(found.p_value[1], right.pvalue)
    interval = stats.t.interval(0.9, 28, right.slope, right.stderr)
    assert_allclose([found.low[1], found.high[1]], interval)
    assert found.odds_ratio is None


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares(form, intercept):
    X, y = linear_problem(40, 5)
    found = table_of(lm.LinearRegression(fit_intercept=intercept), FORMS[form](X), y)
    assert_allclose(found.std_error, textbook_errors(np.c_[np.ones((40, 1 * intercept)), X], y))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_logistic_regression(n_classes, intercept):
    X, y = classes_problem(300, 3, n_classes)
    found = table_of(lm.LogisticRegression(C=np.inf, fit_intercept=intercept), X, y)
    A = np.c_[np.ones((300, 1 * intercept)), X]
    p = special.softmax(np.c_[np.zeros(300), A @ found.estimate.reshape(n_classes - 1, -1).T], 1)
    assert_allclose(A.T @ (p - np.eye(n_classes)[y]), 0, atol=1e-5)
    information = sum(
        np.kron(np.diag(q) - np.outer(q, q), np.outer(a, a))
        for a, q in zip(A, p[:, 1:], strict=True)
    )
    assert_allclose(found.std_error, np.sqrt(np.linalg.inv(information).diagonal()))
    assert_allclose(found.p_value, 2 * stats.norm.sf(abs(found.estimate / found.std_error)))
    assert_allclose([found.odds_ratio, found.odds_high], np.exp([found.estimate, found.high]))
    assert len(found.names) == len(found.estimate)


@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression(C=np.inf)], ids=str)
def test_weights_count_as_rows_and_units_scale_the_errors(model):
    X, y = classes_problem(200, 3, 2)
    X, weights, units = X.round(), counts(200), np.array([1, 1e-12, 1e12])
    repeated = table_of(model, X.repeat(weights, 0), y.repeat(weights))
    moved = table_of(model, X * units + [EPOCH, 0, 0], y, weights)
    assert_allclose(moved.std_error[1:] * units, repeated.std_error[1:], rtol=1e-6)


@pytest.mark.parametrize("degree", [0, 3])
def test_polynomials(degree, rng):
    x, y = rng.uniform(1, 4, 50), rng.standard_normal(50)
    found = table_of(PolynomialRegressor(degree), x, y)
    assert found.names == ["intercept", "x", "x^2", "x^3"][: degree + 1]
    assert_allclose(found.std_error, textbook_errors(np.vander(x, degree + 1, True), y))


def bent(x, intercept, slope_1, slope_2, breakpoint_1=4.0):
    return intercept + slope_1 * x + (slope_2 - slope_1) * (x - breakpoint_1).clip(0)


@pytest.mark.parametrize(
    "model",
    [
        PiecewiseLinearRegressor(2),
        PiecewiseLinearRegressor(breakpoints=[4]),
        CurveRegressor(bent, [1, 1, -1, 4.2]),
    ],
    ids=["found", "fixed", "function"],
)
def test_curves_agree_with_curve_fit(model, rng):
    x = np.arange(20) / 2 + 0.25
    y = bent(x, 1, 2, -1) + 0.1 * rng.standard_normal(20)
    found = table_of(model, x, y)
    estimate, covariance = optimize.curve_fit(bent, x, y, found.estimate)
    assert found.names == ["intercept", "slope_1", "slope_2", "breakpoint_1"][: len(estimate)]
    assert_allclose(found.estimate, estimate, rtol=1e-6)
    assert_allclose(found.std_error, np.sqrt(covariance.diagonal()), rtol=1e-5)


def test_it_prints_and_converts():
    X, y = classes_problem(100, 2, 2)
    X = pd.DataFrame(X, columns=["age", "two\nlines"])
    found = table_of(lm.LogisticRegression(C=np.inf), X, y)
    lines = str(found).splitlines()
    assert [line.split()[0] for line in lines[:4]] == [
        "estimate",
        "intercept",
        "age",
        "'two\\nlines'",
    ]
    assert len({len(line) for line in lines[:4]}) == 1
    assert found.to_frame().loc["age", "odds_ratio"] == found.odds_ratio[1]


@pytest.mark.parametrize(
    "model",
    [
        lm.Ridge(),
        lm.Lasso(),
        lm.LassoCV(alphas=2),
        lm.ConstrainedLasso(),
        lm.LinearRegression(positive=True),
        lm.LogisticRegression(),
    ],
    ids=str,
)
def test_a_penalised_fit_is_refused(model):
    with pytest.raises(ValueError, match="That biases its coefficients"):
        table_of(model, *classes_problem(50, 2, 2))


@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression(C=np.inf)], ids=str)
def test_what_has_no_standard_errors_is_refused(model):
    X, y = classes_problem(80, 3, 2)
    for column in X[:, 0] + X[:, 1], np.ones(80):
        with pytest.raises(ValueError, match="not identified"):
            table_of(model, np.c_[X, column], y)
    with pytest.raises(ValueError, match="not the fit"):
        coefficient_table(model.fit(X, y), X[:40], y[:40])


def test_other_refusals():
    x = np.arange(8.0)[:, None]
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="separable"):
        table_of(lm.LogisticRegression(C=np.inf), x, x[:, 0] > 3)
    with pytest.raises(ValueError, match="on its bound"):
        table_of(CurveRegressor(lambda x, a: a * x, bounds=(0, 2)), x, 3 * x[:, 0])
    with pytest.raises(ValueError, match="more rows"):
        table_of(lm.LinearRegression(), x[:2], [1, 2])
    with pytest.raises(ValueError, match="several targets"):
        table_of(lm.LinearRegression(), x, np.c_[x, x])
    with pytest.raises(NotFittedError):
        coefficient_table(lm.LinearRegression(), x, x)
    with pytest.raises(TypeError, match="model"):
        coefficient_table("model", x, x)


def test_other_data_are_noticed_behind_an_offset():
    X, y = linear_problem(80, 3)
    with pytest.raises(ValueError, match="not the fit"):
        coefficient_table(lm.LinearRegression().fit(X, y + EPOCH), X, y[::-1] + EPOCH)


def test_a_dependence_rounded_to_float32_is_refused():
    X, y = classes_problem(200, 2, 2)
    X = (np.c_[X, X.sum(1)] + 1000).astype(np.float32)
    with pytest.raises(ValueError, match="not identified"):
        table_of(lm.LogisticRegression(C=np.inf), X, y)


def rising(n, rng):
    x = rng.uniform(1, 10, n)
    return x[:, None], 5 * x / (2 + x) + 0.5 * rng.standard_normal(n)


EVERY_KIND = [
    lm.LinearRegression(),
    lm.Ridge(alpha=0),
    lm.LogisticRegression(alpha=0),
    lm.LogisticRegression(C=np.inf, solver="gd", max_iter=1000),
    PolynomialRegressor(2),
    PiecewiseLinearRegressor(2),
    PiecewiseLinearRegressor(breakpoints=[4]),
    CurveRegressor("michaelis_menten"),
]


@pytest.mark.parametrize("model", EVERY_KIND, ids=str)
def test_rows_and_weights_that_the_model_never_saw_are_refused(model, rng):
    X, y = rising(5000, rng)
    is_logistic = isinstance(model, lm.LogisticRegression)
    y = np.digitize(y, [3, 4]) if is_logistic else y
    seen, weights = (X[:4000], y[:4000]), counts(4000)
    assert coefficient_table(model.fit(*seen), *seen).std_error.all()
    for report in [coefficient_table] if is_logistic else [coefficient_table, confidence_band]:
        for rows, given in ((X, y), None), ((X[:3000], y[:3000]), None), (seen, weights):
            with pytest.raises(ValueError, match="not the fit"):
                report(model, *rows, sample_weight=given)
    with pytest.raises(ValueError, match="not the fit"):
        coefficient_table(model.fit(*seen, weights), *seen)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression(alpha=0)], ids=str)
def test_a_large_fit_is_accepted_with_its_own_rows(model, dtype):
    X, y = linear_problem(100_000, 30, noise=2, dtype=dtype)
    y = y > 2 if isinstance(model, lm.LogisticRegression) else y
    assert table_of(model, X, y, np.full(len(y), 100)).std_error.all()


@pytest.mark.parametrize("offset", [0, 1e3, EPOCH])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_exact_linear_fit_has_no_p_values(offset, dtype, rng):
    X = (rng.standard_normal((40, 3)) * [max(offset / 1e3, 1), 1, 1] + [offset, 0, 0]).astype(dtype)
    found = table_of(lm.LinearRegression(), X, 0.3 * X[:, 0] + 1)
    assert np.isnan([found.p_value, found.statistic]).all()
    assert not found.std_error.any()
    assert "exact" in str(found)


@pytest.mark.parametrize(
    ("model", "curve"),
    [
        (PolynomialRegressor(3), lambda x: 0.1 * x**2),
        (PolynomialRegressor(1), lambda x: 0 * x + 0.1),
        (PiecewiseLinearRegressor(2), lambda x: bent(x, 1, 2, -1, 4.1)),
        (CurveRegressor("exponential"), lambda x: 3 * np.exp(0.2 * x)),
        (CurveRegressor("gaussian"), lambda x: 3 * np.exp(-((x - 4) ** 2) / 7)),
    ],
    ids=["polynomial", "constant", "piecewise", "exponential", "gaussian"],
)
def test_an_exact_curve_has_no_p_values(model, curve):
    x = np.linspace(0, 10, 30)
    assert np.isnan(table_of(model, x, curve(x)).p_value).all()
    band = confidence_band(model, x, curve(x))
    assert_allclose(band.prediction_high, curve(x), atol=1e-7)


def test_faint_noise_is_still_tested(rng):
    X, noise = rng.standard_normal((50, 2)), rng.standard_normal(50)
    loud, faint = (table_of(lm.LinearRegression(), X, X[:, 0] + s * noise) for s in (1, 1e-11))
    assert_allclose(faint.p_value[2], loud.p_value[2], rtol=1e-2)


def test_odds_ratios_say_whose_odds_they_are():
    X, labels = classes_problem(200, 1, 3)
    y = pd.Series(pd.Categorical.from_codes(labels, ["well", "mild", "ill"]))
    found = table_of(lm.LogisticRegression(alpha=0), X, y)
    assert (found.odds_of, found.odds_against) == (["mild", "mild", "well", "well"], "ill")
    assert "Odds of each of 'mild', 'well' against 'ill'" in str(found)
    assert found.to_frame().loc["well: x0", ["odds_of", "odds_against"]].tolist() == ["well", "ill"]
    found = table_of(lm.LogisticRegression(alpha=0), X, (y == "ill").astype("boolean"))
    assert "Odds of True against False" in str(found)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression(alpha=0)], ids=str)
def test_dependent_and_constant_columns_are_named(model, n_classes):
    X, y = classes_problem(100, 3, n_classes)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="among columns 'a', 'c' and 'total',"):
        table_of(model, X.assign(total=X.a + 1e3 * X.c), y)
    with pytest.raises(ValueError, match="no variation in column 'site',"):
        table_of(model, X.assign(site=7), y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["whole", "dummy", "reference"])
def test_separating_columns_are_named(kind, n_classes):
    X, y = classes_problem(200, 2, n_classes)
    X, rare = pd.DataFrame(X, columns=["a", "b"]), (y == 0) & (np.arange(200) < 30)
    if kind == "whole":
        X, names = X.assign(leak=y + X.a / 100), "column 'leak'"
    elif kind == "dummy":
        X, names = X.assign(rare=rare), "column 'rare'"
    else:  # the category that has no column is the one with a single outcome
        X = X.assign(u=~rare & (X.index % 2 == 0), v=~rare & (X.index % 2 == 1))
        names = "columns '[uv]' and '[uv]'"
    with pytest.warns(ConvergenceWarning, match=f"separable.* along {names}[.]"):
        model = lm.LogisticRegression(alpha=0).fit(X, y)
    with pytest.raises(ValueError, match=f"separable.* along {names}[.]"):
        coefficient_table(model, X, y)


@pytest.mark.parametrize("size", [1e9, 1e20])
def test_a_far_row_on_its_own_side_changes_no_error(size, rng):
    X = rng.standard_normal((200, 2))
    y = X[:, 0] + rng.logistic(size=200) > 0
    X[0, 0], y[0], model = size, True, lm.LogisticRegression(alpha=0)
    assert_allclose(table_of(model, X, y).std_error, table_of(model, X[1:], y[1:]).std_error, 1e-6)


@pytest.mark.parametrize("origin", [2010, EPOCH])
@pytest.mark.filterwarnings("ignore:The `a` of a exp")
@pytest.mark.parametrize(
    ("model", "curve", "unmoved"),
    [
        (CurveRegressor("exponential"), lambda x: 3 * np.exp(0.2 * x), [1]),
        (CurveRegressor("gaussian"), lambda x: 3 * np.exp(-((x - 4) ** 2) / 7), [0, 1, 2]),
        (PolynomialRegressor(3), lambda x: x**2, [3]),
        (PiecewiseLinearRegressor(2), lambda x: bent(x, 1, 2, -1, 4.1), [1, 2, 3]),
    ],
    ids=["exponential", "gaussian", "polynomial", "piecewise"],
)
def test_the_errors_of_curves_do_not_depend_on_the_origin(model, curve, unmoved, origin, rng):
    x = np.arange(40) / 4
    y = curve(x) + rng.normal(0, 0.1, 40)
    near, far = (table_of(model, t, y).std_error[unmoved] for t in (x, x + origin))
    assert_allclose(far, near, rtol=1e-4)
    near, far = (confidence_band(model.fit(t, y), t, y).std_error for t in (x, x + origin))
    assert_allclose(far, near, rtol=1e-4)


@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression(alpha=0)], ids=str)
def test_missing_values_are_refused_as_in_a_fit(model):
    X, y = classes_problem(50, 2, 2)
    X = pd.DataFrame(X, columns=["a", "b"])
    hidden = np.arange(50) == 3
    assert table_of(model, X, y, 2).std_error.all()
    with pytest.raises(ValueError, match="y contains NaN"):
        coefficient_table(model, X, np.ma.array(y, mask=hidden))
    with pytest.raises(ValueError, match="'b'"):
        coefficient_table(model, X.assign(b=X.b.mask(hidden)), y)


def test_a_function_of_calendar_years_has_the_same_error_of_its_rate(rng):
    x = np.linspace(1, 10, 30)
    y = 3 * np.exp(0.2 * x) + rng.normal(0, 0.1, 30)
    near = table_of(CurveRegressor("exponential"), x, y)
    start = near.estimate * [np.exp(-2010 * near.estimate[1]), 1]
    far = table_of(CurveRegressor(lambda x, a, b: a * np.exp(b * x), start), x + 2010, y)
    assert far.std_error[1] == pytest.approx(near.std_error[1], rel=1e-3)


def test_parameters_that_act_as_one_are_named(rng):
    with pytest.raises(ValueError, match="among parameters 'a' and 'b',"):
        table_of(CurveRegressor(lambda x, a, b, c: a * b * x + c), *rising(30, rng))


@pytest.mark.parametrize("rate", [0.5, -0.5])
def test_a_height_beyond_float64_has_no_standard_error(rate, rng):
    years = np.arange(1990.0, 2020)
    y = np.exp(rate * (years - 2005)) * rng.normal(1, 0.01, 30)
    with pytest.warns(UserWarning, match="beyond float64"):
        model = CurveRegressor("exponential").fit(years, y)
    table = coefficient_table(model, years, y)
    near = coefficient_table(CurveRegressor("exponential").fit(years - 2005, y), years - 2005, y)
    assert np.isnan([table.std_error[0], table.low[0], table.p_value[0]]).all()
    assert table.std_error[1] == pytest.approx(near.std_error[1], rel=1e-4)


def test_heavy_weights_do_not_make_a_float32_fit_exact(rng):
    X = rng.normal(size=(200, 2)).astype(np.float32)
    y, weights = X @ [1.1, 2.3] + rng.normal(0, 1e-3, 200), np.full(200, 1e9)
    narrow, wide = (
        coefficient_table(lm.LinearRegression().fit(Z, y, weights), Z, y, sample_weight=weights)
        for Z in (X, X.astype(float))
    )
    assert_allclose(narrow.std_error, wide.std_error, rtol=1e-3)
