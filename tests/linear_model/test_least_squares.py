import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as theirs
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import linear_model as ours
from tests.support.linear import counts, linear_problem


def expected_failures(estimator):
    reason = "n_iter_ is None after a factorisation, as in scikit-learn"
    return (
        {"check_non_transformer_estimators_n_iter": reason} if hasattr(estimator, "alpha") else {}
    )


@parametrize_with_checks(
    [ours.LinearRegression(), ours.Ridge()], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [None, 1, 2])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_attributes_equal_scikit_learns(name, intercept, targets):
    X, y = linear_problem(50, 12)
    y = y if targets is None else np.c_[y, y**2][:, :targets]
    a, b = (getattr(m, name)(fit_intercept=intercept).fit(X, y, counts(50)) for m in (ours, theirs))
    for attribute in {"coef_", "intercept_", "singular_"} & set(vars(b)):
        assert_allclose(getattr(a, attribute), getattr(b, attribute), atol=1e-10, strict=True)
    assert_allclose(a.predict(X), b.predict(X), atol=1e-10, strict=True)


@pytest.mark.parametrize(
    "model", [ours.Ridge(solver="qr"), ours.Ridge(max_iter=0), ours.LinearRegression(n_jobs=0.5)]
)
def test_a_wrong_parameter_is_named(model):
    with pytest.raises(ValueError, match=str(model).split("(")[1].split("=")[0]):
        model.fit(*linear_problem(20, 3))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.flipud])
@pytest.mark.parametrize("targets", [(), (3,)])
def test_many_float32_rows_are_scored_in_float64(layout, targets, backend, rng):
    X = layout((1e4 + rng.standard_normal((60_000, 20))).astype(np.float32))
    y = (X[:100] - 1e4) @ rng.standard_normal((20, *targets))
    model = ours.LinearRegression().fit(X[:100], y)
    expected = X.astype(float) @ model.coef_.T.astype(float) + model.intercept_
    assert_allclose(model.predict(X), expected, atol=1e-5)
    model.coef_ = model.coef_[..., 1:]
    with pytest.raises(ValueError, match="coef_"):
        model.predict(X)
