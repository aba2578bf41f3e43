import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.linear_model import Ridge
from fastml.solvers.linear.scores import linear_scores

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.bounds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 1, 1), (1, 9, 2), (70, 1, 3), (101, 129, 1), (4001, 3, 5), (997, 261, 37), (97, 33, 8)],
)
def test_scores_are_the_product_with_the_same_bits_in_either_order(n, d, k, dtype, rng):
    X, coef, intercept = rng.normal(size=(n, d)).astype(dtype), rng.normal(size=(k, d)), range(k)
    by_row, by_column = (linear_scores(X.copy(order), coef, intercept, X.dtype) for order in "CF")
    assert by_row.dtype == dtype
    assert_allclose(by_row, X @ coef.T + intercept, rtol=np.finfo(dtype).eps, atol=1e-12)
    assert_array_equal(by_row, by_column)


def test_an_offset_does_not_cancel_the_predictions_of_many_float32_rows(rng):
    X = (rng.normal(size=(40_000, 6)) + 1e5).astype(np.float32)
    model = Ridge().fit(X, X[:, 0] - X[:, 1])
    expected = X.astype(float) @ model.coef_.astype(float) + model.intercept_
    assert_allclose(model.predict(X), expected, atol=1e-6)
    assert_array_equal(model.predict(X[::2]), model.predict(X)[::2])


@pytest.mark.parametrize("dtype", [object, np.longdouble])
def test_coefficients_that_were_set_by_hand_serve_many_rows(dtype, rng):
    X = rng.normal(size=(40_000, 3))
    model = Ridge(fit_intercept=False).fit(X[:9], X[:9, 0])
    model.coef_ = np.array([1, -2, 0.5], dtype)
    assert_allclose(model.predict(X).astype(float), X @ [1, -2, 0.5], atol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_refused_even_in_a_column_that_has_no_coefficient(value, name, order):
    X = np.ones((1000, 11), order=order)
    X[-1, -1] = value
    with pytest.raises(ValueError, match=f"X contains {name}"):
        linear_scores(X, np.r_[np.ones(10), 0], 0.0, X.dtype)
