import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from fastml import linear_model as lm
from fastml.curves import CurveRegressor, PiecewiseLinearRegressor, PolynomialRegressor
from fastml.inference import confidence_band
from tests.support.helpers import EPOCH
from tests.support.linear import FORMS, counts, linear_problem


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_linear_band_is_the_textbooks(form, intercept):
    X, y = linear_problem(40, 3)
    at = 2 * X[:5] + 1
    model = lm.LinearRegression(fit_intercept=intercept).fit(X, y)
    band = confidence_band(model, FORMS[form](X), y, FORMS[form](at), confidence=0.9)

    A, B = (np.c_[np.ones((len(rows), 1 * intercept)), rows] for rows in (X, at))
    freedom = len(A) - A.shape[1]
    noise = np.linalg.lstsq(A, y)[1][0] / freedom
    variance = noise * np.einsum("ij,jk,ik->i", B, np.linalg.inv(A.T @ A), B)
    mean = stats.t.interval(0.9, freedom, model.predict(at), np.sqrt(variance))
    new = stats.t.interval(0.9, freedom, model.predict(at), np.sqrt(variance + noise))
    assert_allclose([band.low, band.high], mean)
    assert_allclose([band.prediction_low, band.prediction_high], new)


@pytest.mark.parametrize("at", [[0.0], [0.0, 1.0, 30.0]])
def test_a_curves_band_follows_from_scipys_covariance(at, rng):
    x, at = np.linspace(0.1, 10, 50), np.array(at)
    y = 5 * x / (2 + x) + 0.1 * rng.standard_normal(50)
    (top, half), covariance = optimize.curve_fit(lambda x, a, b: a * x / (b + x), x, y)
    slopes = np.c_[at / (half + at), -top * at / (half + at) ** 2]
    band = confidence_band(CurveRegressor("michaelis_menten").fit(x, y), x, y, at)
    assert_allclose(band.std_error**2, np.diag(slopes @ covariance @ slopes.T), rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "n_parameters"),
    [(PolynomialRegressor(0), 1), (PolynomialRegressor(3), 4), (PiecewiseLinearRegressor(2), 4)],
    ids=str,
)
def test_weights_count_as_rows_whatever_the_origin(model, n_parameters, rng):
    x, weights = np.arange(60.0), counts(60)
    y = np.abs(x - 25.5) + rng.standard_normal(60)
    rows = x.repeat(weights), y.repeat(weights)
    repeated = confidence_band(model.fit(*rows), *rows)
    moved = confidence_band(model.fit(x + EPOCH, y, weights), x + EPOCH, y, sample_weight=weights)
    assert_allclose(np.repeat(moved, weights, axis=1), repeated, rtol=1e-4, atol=1e-4)
    # The leverages of a least-squares fit sum to the number of its parameters.
    noise = ((rows[1] - repeated.fitted) ** 2).sum() / (len(rows[1]) - n_parameters)
    assert (repeated.std_error**2).sum() / noise == pytest.approx(n_parameters)


def test_models_without_such_a_band_are_refused():
    X, y = linear_problem(40, 3)
    with pytest.raises(ValueError, match="penalised"):
        confidence_band(lm.Ridge().fit(X, y), X, y)
    with pytest.raises(TypeError, match="linear regression or a curve"):
        confidence_band(lm.LogisticRegression().fit(X, y > y.mean()), X, y)
