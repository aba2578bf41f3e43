import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.exceptions import NotFittedError

from fastml import linear_model as lm
from fastml.curves import CurveRegressor, PiecewiseLinearRegressor, PolynomialRegressor
from fastml.inference import coefficient_table
from tests.helpers import EPOCH
from tests.linear import FORMS, classes_problem, counts, linear_problem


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
