"""Labels come back as they were, and a missing label, target, weight or subject is refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

from fastml._base.inputs import encode_groups
from fastml.ensemble import RandomForestClassifier
from fastml.metrics import diagnostic_report, regression_report
from fastml.naive_bayes import GaussianNB
from fastml.neighbors import KNeighborsClassifier
from fastml.tree import DecisionTreeClassifier
from tests.base.inputs.test_tables import TAKE_TABLES, problem, zoo

MODELS = {name: zoo.ESTIMATORS[name](**zoo.PARAMETERS.get(name, {})) for name in TAKE_TABLES}
CLASSIFIERS = [name for name, model in MODELS.items() if is_classifier(model)]
REGRESSORS = [name for name, model in MODELS.items() if is_regressor(model)]
LONG = [2**53, 2**53 + 1]
LABELS = [
    ([False, True], lambda y: pd.Series(y, dtype="boolean")),
    ([False, True], lambda y: pd.Series(y, dtype="bool[pyarrow]")),
    ([False, True], lambda y: np.array(y, object)),
    (LONG, lambda y: pd.Series(y, dtype="Int64")),
    (LONG, lambda y: pd.array(y, dtype="Int64")),
    (LONG, lambda y: pd.Series(y, dtype="category")),
    (LONG, lambda y: pl.Series(list(map(Decimal, y)))),
    (LONG, lambda y: pa.chunked_array([y])),
    (["no", "yes"], lambda y: pd.Series(y, dtype="category")),
    (["no", "yes"], lambda y: pl.Series(y, dtype=pl.Enum(["yes", "no"]))),
    (["no", "yes"], lambda y: pa.array(y).dictionary_encode()),
]


def with_a_gap(values):
    """Yield the values with the last one missing, in each way that this can be written."""
    present = values.tolist()[:-1]
    yield from ([*present, gap] for gap in (None, np.nan, pd.NA))
    yield np.ma.array(values, mask=np.arange(len(values)) == len(present))
    yield pd.Series([*present, None]).convert_dtypes()
    yield pd.Series([*present, None], dtype="category")
    yield pl.Series([*present, None])
    yield pa.chunked_array([pa.array([*present, None]).dictionary_encode()])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_labels_come_back_as_they_were(name):
    model, X, y = problem(name)
    y = 1 * (y > 0)
    places = clone(model).fit(X, y).predict(X)
    for classes, convert in LABELS:
        labels = convert([classes[place] for place in y])
        found = model.fit(X, labels).predict(X).tolist()
        assert repr(found) == repr([classes[place] for place in places])
        assert model.score(X, labels) == np.mean(places == y)


@pytest.mark.parametrize("name", CLASSIFIERS + REGRESSORS)
def test_a_missing_target_is_refused(name):
    model, X, y = problem(name)
    for whole in [y, y.astype(str)] if is_classifier(model) else [y]:
        model.fit(X, whole)
        for gappy in with_a_gap(whole):
            for method in model.fit, model.score:
                with pytest.raises(ValueError, match=r"Input y contains NaN.* row 44"):
                    method(X, gappy)


@pytest.mark.parametrize(
    "name", [n for n in MODELS if has_fit_parameter(MODELS[n], "sample_weight")]
)
def test_a_missing_weight_is_refused(name):
    model, X, y = problem(name)
    for gappy in with_a_gap(np.ones(len(y), int)):
        with pytest.raises(ValueError, match="sample_weight"):
            model.fit(X, y, sample_weight=gappy)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_duration_is_no_target_until_it_has_a_unit(name):
    model, X, y = problem(name)
    with pytest.raises(ValueError, match=r"y holds durations\. Convert"):
        model.fit(X, pd.Series(pd.to_timedelta(y, "D")))


@pytest.mark.parametrize("whole", [np.array([1, 2, 2]), np.array(["a", "b", "b"])])
def test_metrics_and_subjects_refuse_missing_values(whole):
    for gappy in with_a_gap(whole):
        with pytest.raises(ValueError, match="groups has missing"):
            encode_groups(gappy, 3)
        with pytest.raises(ValueError, match="y_pred has missing"):
            diagnostic_report(whole, gappy)
        with pytest.raises(ValueError, match="classes contains NaN"):
            GaussianNB().partial_fit(np.eye(3), whole, classes=gappy)
    with pytest.raises(ValueError, match="y_true contains NaN"):
        regression_report(np.ma.masked_equal([1, 2, -9], -9), [1, 2, 3])


def test_labels_of_two_types_are_refused():
    with pytest.raises(ValueError, match="y mixes values of type int and str"):
        GaussianNB().fit(np.eye(3), [1, "1", 2])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), KNeighborsClassifier(1)], ids=repr)
def test_each_of_several_targets_keeps_its_type(model, library):
    found = model.fit(np.eye(2), library({"code": LONG, "ill": ["no", "yes"]})).predict(np.eye(2))
    assert found.tolist() == [[LONG[0], "no"], [LONG[1], "yes"]]


@pytest.mark.parametrize("name", [n for n in CLASSIFIERS if "class_weight" in vars(MODELS[n])])
def test_class_weight_takes_digits_as_text(name, rng):
    model, X, y = problem(name)[0], rng.normal(size=(60, 2)), rng.integers(2, size=60)
    wanted = model.set_params(class_weight={0: 1, 1: 5}).fit(X, y).predict(X)
    for keys in {"0": 1, "1": 5}, {"1": 5}, {1: 5}:
        for labels in y, y.astype(str):
            found = model.set_params(class_weight=keys).fit(X, labels).predict(X)
            assert_array_equal(found.astype(int), wanted)
    with pytest.raises(ValueError, match=r"keys \['2'\] are not classes"):
        model.set_params(class_weight={"2": 5}).fit(X, y.astype(str))


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, RandomForestClassifier])
def test_class_weight_takes_digits_as_text_for_several_targets(kind, rng):
    X, y = rng.normal(size=(60, 2)), rng.integers(2, size=(60, 2))
    model = kind(max_depth=2, random_state=0)
    weights = np.where(y[:, 0], 5, 1) * np.where(y[:, 1], 1, 3)
    wanted = model.fit(X, y, weights).predict_proba(X)
    model.set_params(class_weight=[{"0": 1, "1": 5}, {"0": 3, "1": 1}])
    assert_allclose(model.fit(X, y.astype(str)).predict_proba(X), wanted)
