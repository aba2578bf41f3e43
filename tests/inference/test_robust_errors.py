import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

from fastml.curves import CurveRegressor, PolynomialRegressor
from fastml.inference import _sandwich, coefficient_table
from fastml.linear_model import (
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
)

draws = np.random.RandomState(0)
X, GROUPS = draws.normal(size=(200, 2)) + np.array([0, 50]), draws.randint(25, size=200)
WEIGHTS, EXPOSURE = draws.uniform(1, 4, 200), draws.uniform(0.5, 2, 200)
SCORES = X[:, 0] / 2 + draws.normal(size=25)[GROUPS]
FITS = {
    "linear": (LinearRegression(), SCORES + draws.normal(size=200)),
    "logistic": (LogisticRegression(C=np.inf, tol=1e-8), SCORES + draws.logistic(size=200) > 0),
    "poisson": (PoissonRegressor(alpha=0, tol=1e-8), draws.poisson(EXPOSURE * np.exp(SCORES))),
}
# Recorded from statsmodels 0.15.0 (WLS and GLM; "HC1", and "cluster" with use_t=True): the three
# errors, the last p-value, and the statistic and p-value of the joint test of the two slopes.
RECORDED = {
    ("linear", "model"): [4.443824, 0.08729776, 0.08883841, 0.8924805, 16.97253, 1.582411e-07],
    ("linear", "robust"): [4.101193, 0.0858658, 0.0819364, 0.8834861, 17.54182, 9.748457e-08],
    ("linear", "cluster"): [3.502912, 0.08509085, 0.06939828, 0.8639053, 17.87124, 1.766594e-05],
    ("linear", "weighted"): [4.059104, 0.08538532, 0.08103531, 0.9360045, 16.96311, 1.595178e-07],
    ("logistic", "model"): [7.401896, 0.1475564, 0.1479792, 0.2074695, 6.029553, 0.0490568],
    ("logistic", "robust"): [7.526541, 0.1463553, 0.1503427, 0.2147028, 6.129484, 0.04666589],
    ("logistic", "cluster"): [10.08213, 0.1743815, 0.2, 0.3602746, 1.893908, 0.1722986],
    ("logistic", "weighted"): [7.932003, 0.1526615, 0.1585046, 0.2798899, 3.85315, 0.1456462],
    ("poisson", "model"): [2.757511, 0.05441738, 0.05516787, 0.6218498, 101.3474, 9.833126e-23],
    ("poisson", "robust"): [4.405203, 0.1140055, 0.0880777, 0.7573694, 29.57494, 3.783417e-07],
    ("poisson", "cluster"): [3.133971, 0.07440372, 0.06110675, 0.6600979, 28.02765, 5.270521e-07],
    ("poisson", "weighted"): [4.567864, 0.1294181, 0.09141856, 0.6859591, 22.6612, 1.200008e-05],
}
LOG_LIKELIHOODS = {"linear": -323.38428, "logistic": -135.43958, "poisson": -385.85603}


def table_of(model, X, y, **options):
    given = {name: options[name] for name in options.keys() & {"sample_weight", "exposure"}}
    return coefficient_table(model.fit(X, y, **given), X, y, **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("family", "errors"), RECORDED)
def test_agrees_with_statsmodels(family, errors, form, monkeypatch):
    monkeypatch.setattr(_sandwich, "BLOCK_VALUES", 100)
    options = {
        "model": {},
        "robust": {"robust": True},
        "cluster": {"groups": GROUPS.astype(str)},
        "weighted": {"robust": True, "sample_weight": WEIGHTS},
    }[errors] | ({"exposure": EXPOSURE} if family == "poisson" else {})
    model, y = FITS[family]
    table = table_of(model, form(X), y, **options)
    statistic, _, p_value = table.joint_test(["x0", "x1"])
    assert_allclose(
        [*table.std_error, table.p_value[2], statistic, p_value],
        RECORDED[family, errors],
        rtol=1e-4,
    )
    if errors != "weighted":
        assert table.log_likelihood == pytest.approx(LOG_LIKELIHOODS[family])
    if family == "poisson":
        assert_allclose(table.to_frame().rate_low, np.exp(table.low))
        assert f"200 rows, {y.sum()} events" in str(table)


def test_curves_have_the_clustered_errors_of_their_linear_model():
    x, y = X[:, 0] + 3, FITS["linear"][1]
    expected = table_of(LinearRegression(), np.c_[x, x**2], y, groups=GROUPS).std_error
    for curve in PolynomialRegressor(2), CurveRegressor(lambda x, a, b, c: a + b * x + c * x**2):
        assert_allclose(table_of(curve, x, y, groups=GROUPS).std_error, expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"groups": GROUPS}])
def test_another_reference_is_as_if_it_were_the_first_class(options):
    model, y = LogisticRegression(C=np.inf, tol=1e-8), np.digitize(FITS["linear"][1], [-0.5, 0.5])
    found = table_of(model, X, y, event=0, reference=2, **options)
    expected = table_of(model, X, 2 - y, **options)
    assert (found.odds_of, found.odds_against, found.n_events) == ([0] * 3, 2, np.sum(y == 0))
    assert_allclose(found.estimate, expected.estimate[3:], rtol=1e-5)
    assert_allclose(found.std_error, expected.std_error[3:], rtol=1e-5)
    flipped = table_of(model, X, y == 0, event=False, **options)
    assert_allclose(flipped.odds_ratio, table_of(model, X, y != 0).odds_ratio, rtol=1e-5)


def test_a_pipeline_shows_names_units_and_factors():
    ward = np.array(["a", "b", "c", "rare", "rarer"])[np.r_[3, 3, 4, 4, np.arange(196) % 3]]
    frame = pd.DataFrame({"ward": ward, "age": 10 * X[:, 0], "long " * 19: X[:, 1]})
    encode = make_column_transformer(
        (OneHotEncoder(drop=["b"], min_frequency=3), ["ward"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), [1]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    y = FITS["linear"][1] + 50 * X[:, 0]
    table = table_of(make_pipeline(encode, LinearRegression()), frame, y)
    assert table.names == ["intercept", *encode.get_feature_names_out()]
    assert table.joint_tests == {"ward": table.joint_test(table.names[1:4])}
    assert_allclose(table.units, [1, 1, 1, 1, 10 * X[:, 0].std(), 1])
    assert all(text in str(table) for text in ("ward (against b)", "age (per ", "<1e-16"))
    assert max(map(len, str(table).splitlines())) <= 100
    logged = make_pipeline(FunctionTransformer(np.square), LinearRegression())
    assert table_of(logged, X, y).names == ["intercept", "square(x0)", "square(x1)"]


def test_few_groups_warn_and_cannot_test_many_coefficients():
    with pytest.warns(UserWarning, match="only 2 groups"):
        table = table_of(LinearRegression(), X, SCORES, groups=GROUPS % 2)
    assert np.isnan(table.joint_test(["x0", "x1"]).p_value)


def test_refusals():
    (logistic, y), (poisson, counts) = FITS["logistic"], FITS["poisson"]
    levels = (GROUPS % 3)[:, None]
    for message, model, table, outcome, options in [
        ("two groups", logistic, X, y, {"groups": np.ones(200)}),
        ("must differ", logistic, X, y, {"event": True, "reference": True}),
        ("only to a logistic", poisson, X, counts, {"event": 1}),
        ("Use LogisticRegression", LogisticRegressionCV(), X, y, {"event": True}),
        ("penalised", PoissonRegressor(), X, counts, {}),
        ("learnt from y", make_pipeline(TargetEncoder(), logistic), levels, y, {}),
        ("learnt from y", make_pipeline(SelectKBest(k=1), logistic), X, y, {}),
        ("'x0_2'.* one of its levels", make_pipeline(OneHotEncoder(), logistic), levels, y, {}),
    ]:
        with pytest.raises(ValueError, match=message):
            table_of(model, table, outcome, **options)
    with pytest.raises(ValueError, match="exposure"):
        coefficient_table(poisson.fit(X, counts, exposure=EXPOSURE), X, counts)
    with pytest.warns(UserWarning, match="separable"):
        poisson.fit(levels == 0, counts * (levels[:, 0] > 0))
    with pytest.raises(ValueError, match="without events are separable"):
        coefficient_table(poisson, levels == 0, counts * (levels[:, 0] > 0))


def test_steps_that_give_no_names_are_named_as_calls():
    frame = pd.DataFrame({"crp": WEIGHTS, "alt": EXPOSURE, "age": X[:, 0]})
    encode = make_column_transformer(
        (FunctionTransformer(np.log), ["crp"]),
        (FunctionTransformer(np.log), ["alt"]),
        (FunctionTransformer(lambda age: np.hstack([age, age**2])), ["age"]),
    )
    table = table_of(make_pipeline(encode, LinearRegression()), frame, FITS["linear"][1])
    assert table.names[1:] == ["log(crp)", "log(alt)", "lambda(age)[0]", "lambda(age)[1]"]


def test_a_table_of_the_first_release_opens_and_prints():
    model, y = FITS["logistic"]
    table = table_of(model, X, y)
    assert_allclose(pickle.loads(pickle.dumps(table)).covariance, table.covariance)
    old, fields = object.__new__(type(table)), list(vars(table))
    vars(old).update({name: vars(table)[name] for name in fields[: fields.index("odds_of")]})
    old = pickle.loads(pickle.dumps(old))
    assert str(old).splitlines() == str(table).splitlines()[:-2]
    assert_allclose(old.to_frame().odds_ratio, table.odds_ratio)
    with pytest.raises(AttributeError, match="Compute this table again"):
        old.joint_test(["x0"])
