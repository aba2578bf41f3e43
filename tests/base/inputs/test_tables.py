"""A table in any form gives the result of the clean one, or an error that names the column."""

import copy
import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastml import plot
from fastml._base.inputs import numeric_table
from fastml._base.inputs.tables import with_column_of
from fastml._base.stored import CHECKSUM_KEY, FORMAT_KEY, checksum
from fastml.cluster import KMeans, estimate_bandwidth, kmeans_plusplus, suggest_eps
from fastml.curves import PolynomialRegressor
from fastml.decomposition import NMF, PCA
from fastml.feature_extraction.signal import sliding_windows
from fastml.feature_selection import SelectKBest, f_classif, f_regression, information_gain
from fastml.linear_model import Lasso, LinearRegression, lasso_path
from fastml.tree import C45Classifier, DecisionTreeRegressor
from tests.stored import zoo

pytestmark = pytest.mark.filterwarnings(
    "ignore:X .* feature names", "ignore::PendingDeprecationWarning"
)

NAMES = list("abcd")
NO_TABLES = "fastml.rl", "fastml.feature_extraction.text"
TAKE_TABLES = [name for name, kind in zoo.ESTIMATORS.items() if kind.__module__ not in NO_TABLES]
TAKE_NAN = "Boosting", "Tree", "Forest", "C45", "Selector", "Eliminator"
FILL_GAPS = "GaussianMixture", "KNNImputer"
each_estimator = pytest.mark.parametrize("name", TAKE_TABLES)


def frame(X):
    return pd.DataFrame(X, columns=NAMES[: X.shape[1]])


def decimals(X):
    kind = pa.decimal128(9, 2)
    columns = frame(X).items()
    return pa.table({key: pa.array([Decimal(f"{x:.2f}") for x in xs], kind) for key, xs in columns})


FORMS = {
    "list": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "matrix": np.matrix,
    "masked": np.ma.masked_invalid,
    "pandas": frame,
    "numbered": lambda X: pd.DataFrame(X, columns=450 + np.arange(X.shape[1])),
    "nullable": lambda X: frame(X).astype("Float64"),
    "pandas arrow": lambda X: frame(X).astype("double[pyarrow]"),
    "pandas sparse": lambda X: frame(X).astype(pd.SparseDtype(float, X[0, 0])),
    "polars": lambda X: pl.from_pandas(frame(X)),
    "arrow": lambda X: pa.Table.from_pandas(frame(X)),
    "arrow decimals": decimals,
    "pandas decimals": lambda X: decimals(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars decimals": lambda X: pl.from_arrow(decimals(X)),
}


def problem(name):
    """Return an unfitted model, and data in whole hundredths."""
    model, rows = zoo.fitted(name)
    X, labels = zoo.blobs(45, 4, 3)
    X = (X - X.min())[:, : rows.shape[1]].round(2)
    is_classifier = model.__sklearn_tags__().estimator_type == "classifier"
    return clone(model), X, labels if is_classifier or name == "SelectKBest" else X[:, 0] + labels


def answer(model, X):
    for method in zoo.METHODS[1], *zoo.METHODS:
        if hasattr(model, method):
            found = getattr(model, method)(X)
            return numeric_table(found, ensure_2d=False, allow_nd=True)
    return model.labels_


@each_estimator
def test_each_form_gives_the_result_of_the_array(name):
    model, X, y = problem(name)
    wanted = answer(clone(model).fit(X, y), X)
    for form, convert in FORMS.items():
        found = answer(model.fit(convert(X), y), convert(X))
        assert_allclose(found, wanted, rtol=1e-6, atol=1e-6, err_msg=form)


@each_estimator
@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (np.inf, "infinity"), ("?", "'?'")])
def test_a_bad_cell_is_named_by_its_column(name, value, fault):
    model, X, y = problem(name)
    if any(part in name for part in (TAKE_NAN[3:] if fault != "NaN" else TAKE_NAN)):
        return
    if fault == "NaN" and name in FILL_GAPS:
        return
    if name == "HDBSCAN" and value != "?":  # it gives such rows labels of their own
        return
    good, last = frame(X), NAMES[X.shape[1] - 1]
    bad = good.assign(**{last: [*X[:-1, -1], value]})
    with pytest.raises(ValueError, match=f"olumn '{last}'") as caught:
        model.fit(bad, y)
    assert fault in str(caught.value)
    if name != "SpectralClustering" and (name, value) != ("SelectKBest", "?"):
        with pytest.raises(ValueError, match=f"olumn '{last}'"):
            answer(model.fit(good, y), bad)


@each_estimator
def test_a_masked_cell_is_missing(name):
    model, X, y = problem(name)
    masked = np.ma.array(X.copy())
    masked[3, 0], X[3, 0] = np.ma.masked, np.nan
    if any(part in name for part in TAKE_NAN[:4]) or name in (*FILL_GAPS, "HDBSCAN"):
        assert_array_equal(answer(model.fit(masked, y), masked), answer(model.fit(X, y), X))
    else:
        with pytest.raises(ValueError, match="NaN"):
            model.fit(masked, y)


@each_estimator
def test_numbered_columns_are_checked_for_order(name):
    model, X, y = problem(name)
    if X.shape[1] > 1 and name != "SpectralClustering":
        table = FORMS["numbered"](X)
        with pytest.raises(ValueError, match=r"Column 0 of X is 453.*same order"):
            answer(pickle.loads(pickle.dumps(model.fit(table, y))), table.iloc[:, ::-1])


def test_other_labels_are_refused_unless_one_frame_has_none(rng):
    X = rng.normal(size=(9, 2))
    model = LinearRegression().fit(pd.DataFrame(X, columns=[1, 2]), X[:, 0])
    for same in [1.0, 2.0], ["1", "2"], [0, 1]:
        assert_allclose(model.predict(pd.DataFrame(X, columns=same)), X[:, 0])
    for other in [1, 3], ["2", "1"]:
        with pytest.raises(ValueError, match="in the fit it was"):
            model.predict(pd.DataFrame(X, columns=other))
    assert_allclose(model.fit(X, X[:, 0]).predict(pd.DataFrame(X, columns=[2, 1])), X[:, 0])


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.array([True, None], "bool[pyarrow]"),
        pd.Categorical([1, None]),
        pd.arrays.SparseArray([1, np.nan]),
        np.array([Decimal(1), pd.NA]),
        np.array([1, pd.NaT]),
        np.array([1, "NaT"], "m8[s]"),
        pd.to_datetime([1, None], unit="s", utc=True),
        pl.Series([1, None], dtype=pl.Int128),
        pl.Series([True, None]),
        pl.Series([Decimal(1), None]),
        pa.array([1, None]).dictionary_encode(),
        pa.array([1000, None], pa.duration("ms")),
    ],
    ids=lambda column: type(column).__name__,
)
def test_any_missing_value_becomes_nan(column):
    library = {pl.Series: pl.DataFrame}.get(type(column), pd.DataFrame)
    table = (pa.table if isinstance(column, pa.Array) else library)({"a": column, "b": [2, 3]})
    assert_array_equal(numeric_table(table), [[1, 2], [np.nan, 3]])


def test_a_query_is_not_run():
    with pytest.raises(TypeError, match=r"X\.collect"):
        KMeans(1).fit(pl.LazyFrame({"a": [1.0]}))


DAYS = np.arange("2024-01-01", "2024-03-01", dtype="M8[D]")
DOSES, WEIGHTS = np.arange(60.0) % 7, 70 + 0.1 * np.arange(60)


def diaries():
    for unit in "s", "ms", "us", "ns":
        yield pd.DataFrame({"day": DAYS.astype(f"M8[{unit}]"), "dose": DOSES})
    for days in DAYS, DAYS.astype("M8[ms]"), DAYS.astype("M8[ns]"):
        yield pl.DataFrame({"day": days, "dose": DOSES})
        yield pa.table({"day": days, "dose": DOSES})
    yield pa.table({"day": DAYS, "dose": DOSES}).to_pandas(types_mapper=pd.ArrowDtype)
    yield pd.DataFrame({"day": DAYS.astype(object), "dose": DOSES})
    yield pd.DataFrame({"day": pd.Categorical(DAYS), "dose": DOSES})
    yield [list(row) for row in zip(DAYS, DOSES, strict=True)]


@pytest.mark.parametrize("model", [Lasso(), DecisionTreeRegressor(random_state=0)], ids=repr)
def test_dates_are_seconds_in_any_unit(model):
    plain = np.c_[DAYS.astype("M8[s]").astype(float), DOSES]
    wanted = clone(model).fit(plain, WEIGHTS).predict(plain)
    for table in diaries():
        assert_array_equal(numeric_table(table), plain)
    for table in diaries():
        assert_allclose(model.fit(next(diaries()), WEIGHTS).predict(table), wanted)


def test_an_instant_is_the_same_in_any_zone_and_unit():
    instants = pd.date_range("2024-03-30 12:00:00.123", periods=3, freq="D", tz="UTC")
    wanted = [[instant.timestamp()] for instant in instants]
    for unit in "ms", "ns":
        table = pd.DataFrame({"at": instants.tz_convert("Europe/Paris").as_unit(unit)})
        for form in table, pl.from_pandas(table), pa.table(table), table.to_numpy():
            assert_array_equal(numeric_table(form), wanted)
    assert_array_equal(numeric_table([[datetime.timedelta(milliseconds=-100)]]), [[-0.1]])
    with pytest.raises(ValueError, match="months"):
        numeric_table(np.array([[1]], "m8[M]"))


def test_a_column_must_hold_the_kind_of_time_that_it_did():
    dates = pd.DataFrame({"day": DAYS})
    zoned = pd.DataFrame({"day": dates.day.dt.tz_localize("Asia/Tokyo")})
    tables = [dates, zoned, dates - dates.min(), dates.astype("int64").astype(float)]
    for fitted in tables:
        model = copy.deepcopy(LinearRegression().fit(fitted, WEIGHTS))
        assert_allclose(model.predict(fitted), WEIGHTS)
        for other in (table for table in tables if table is not fitted):
            with pytest.raises(ValueError, match=r"Column 'day' of X holds .* in the fit it held"):
                model.predict(other)
    tree = DecisionTreeRegressor().fit(DAYS[:, None], WEIGHTS).fit(WEIGHTS[:, None], WEIGHTS)
    assert_array_equal(tree.predict(WEIGHTS[:, None]), WEIGHTS)


def test_a_missing_date_needs_no_type():
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"day": [DAYS[0], None]}), [1, 2])
    for gap in None, np.nan, pd.NaT:
        assert tree.predict(pd.DataFrame({"day": [gap]})) == 2


def in_format_1(model):
    state = {**vars(model), FORMAT_KEY: 1, CHECKSUM_KEY: checksum(vars(model))}
    loaded = object.__new__(type(model))
    loaded.__setstate__(state)
    return loaded


def test_a_model_of_format_1_takes_times_as_it_did_and_warns():
    dates = pd.DataFrame({"day": DAYS.astype("M8[us]")})
    model = in_format_1(LinearRegression().fit(dates.astype("int64"), WEIGHTS))
    assert_allclose(model.predict(dates.astype("int64")), WEIGHTS)
    with pytest.warns(UserWarning, match="'day' .* unit of its fit"):
        assert_allclose(copy.deepcopy(model).predict(dates), WEIGHTS)
    assert_allclose(model.fit(dates, WEIGHTS).coef_, 0.1 / 86_400)


@pytest.mark.parametrize(
    "notes",
    [{"_column_labels": ["1", "2"]}, {"_time_columns": {1: "dates"}}, {"_time_columns": {0: "?"}}],
)
def test_damaged_notes_on_columns_are_refused_on_loading(notes):
    model = PCA().fit(WEIGHTS[:, None])
    vars(model).update(notes)
    with pytest.raises(ValueError, match="stored PCA is damaged"):
        pickle.loads(pickle.dumps(model))


def test_notes_on_columns_are_stored_as_plain_values():
    table = pd.DataFrame({1.5: DAYS, 2: DOSES})
    stored = skops.io.dumps(LinearRegression().fit(table, WEIGHTS))
    model = skops.io.loads(stored, trusted=[LinearRegression])
    assert_allclose(model.predict(table), WEIGHTS)


def test_a_curve_over_dates_is_drawn_over_dates():
    days = pd.Series(DAYS, name="day")
    ax = plot.fitted_curve(PolynomialRegressor(1).fit(days, WEIGHTS + DOSES), days, WEIGHTS + DOSES)
    assert_array_equal(ax.lines[0].get_xdata()[[0, -1]], DAYS[[0, -1]])


FUNCTIONS = {
    "lasso_path": lambda X: lasso_path(X, WEIGHTS, alphas=3)[1],
    "f_classif": lambda X: f_classif(X, DOSES)[0],
    "f_regression": lambda X: f_regression(X, WEIGHTS + DOSES)[0],
    "SelectKBest": lambda X: SelectKBest(k=1).fit(X, DOSES).scores_,
    "estimate_bandwidth": estimate_bandwidth,
    "suggest_eps": lambda X: suggest_eps(X).eps,
    "kmeans_plusplus": lambda X: kmeans_plusplus(X, 2, random_state=0)[0],
    "PCA": lambda X: PCA().fit(np.eye(3, 2)).inverse_transform(X),
    "NMF": lambda X: NMF(2, random_state=0).fit(np.eye(3, 2)).inverse_transform(X),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions_read_tables_as_estimators_do(function):
    table = pl.DataFrame({"day": DAYS, "dose": DOSES + WEIGHTS})
    plain = np.c_[DAYS.astype("M8[s]").astype(float), DOSES + WEIGHTS]
    assert_allclose(function(table), function(plain))
    with pytest.raises(ValueError, match="NaN in column 'dose', first in row 59"):
        function(table.with_columns(pl.col("dose").shift(-1)))
    with pytest.raises(ValueError, match="NaN"):
        function(np.ma.masked_less(plain, 71))


def test_windows_keep_masked_samples_missing():
    windows = sliding_windows(np.ma.masked_equal([1, -9, 3, 4], -9), 2).windows
    assert_array_equal(windows, [[1, np.nan], [3, 4]])
    with pytest.raises(ValueError, match="Leave out the times"):
        sliding_windows(DAYS, 2)


@pytest.mark.parametrize("form", ["pandas", "numbered", "polars", "arrow"])
def test_a_column_is_replaced_by_place(form):
    X = np.arange(6.0).reshape(3, 2)
    donor = FORMS[form](X[::-1])
    if isinstance(donor, pd.DataFrame):
        donor.index = [2, 1, 0]
    changed = with_column_of(FORMS[form](X), donor, 1)
    assert_array_equal(numeric_table(changed), np.c_[X[:, 0], X[::-1, 1]])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_categories_that_changed_their_type_are_refused(library):
    codes, y = [1, 2, 3, 4] * 20, [0, 1] * 40
    texts, numbers = library({"site": list(map(str, codes))}), library({"site": codes})
    for fitted, given in (texts, numbers), (numbers, texts):
        model = C45Classifier(categorical_features=["site"]).fit(fitted, y)
        assert model.score(fitted, y) == 1
        with pytest.raises(ValueError, match=r"Column 'site' holds .* another type"):
            model.predict(given)
    assert model.score(library({"site": np.array(codes, float)}), y) == 1
    assert_array_equal(model.predict_proba(library({"site": [7]})), [[0.5, 0.5]])


def test_dates_as_categories_match_in_any_unit():
    days, y = DAYS[np.arange(30) % 3], np.arange(30) % 3
    tables = [pd.DataFrame({"day": days.astype(f"M8[{unit}]")}) for unit in ("s", "ns")]
    tables += [pl.DataFrame({"day": days}), pd.DataFrame({"day": days.astype(object)})]
    for fitted in tables:
        model = C45Classifier(categorical_features=["day"]).fit(fitted, y)
        assert [model.score(table, y) for table in tables] == [1] * 4


def test_a_category_in_two_types_is_refused():
    with pytest.raises(ValueError, match="Column 'site' holds both '1' and 1"):
        information_gain(pd.DataFrame({"site": [1, "1", 2, 2]}), [0, 0, 1, 1])


@pytest.mark.parametrize("empty", [None, np.nan])
def test_a_column_that_was_empty_takes_anything(empty):
    model = C45Classifier().fit(pd.DataFrame({"age": range(40), "note": empty}), np.arange(40) > 19)
    assert model.predict(pd.DataFrame({"age": [35, 5], "note": "frail"})).tolist() == [True, False]


def test_a_mask_counts_in_any_row_of_a_list():
    rows = [np.array([0.0]), np.array([1.0]), np.ma.array([9.0], mask=True)]
    assert_array_equal(numeric_table(rows), [[0], [1], [np.nan]])
    model = C45Classifier().fit(np.repeat([[0.0], [1.0]], 5, axis=0), np.repeat([0, 1], 5))
    assert_allclose(model.predict_proba(rows)[2], [0.5, 0.5])


def test_integers_beside_durations_in_a_list_stay_numbers():
    rows = [[np.timedelta64(1, "D"), 7], [np.timedelta64(2, "h"), 8]]
    assert_array_equal(numeric_table(rows), [[86_400, 7], [7_200, 8]])


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_times_of_day_are_seconds_since_midnight(library):
    frame = library({"at": [datetime.time(1, 2, 3, 500_000), None]})
    assert_array_equal(numeric_table(frame), [[3723.5], [np.nan]])


@pytest.mark.parametrize(
    ("frame", "counts"),
    [
        (pl.DataFrame({"a": [datetime.time(0, 0, 2)], "b": [3]}), [2e9, 3]),
        (pd.DataFrame({"a": np.array([2], "M8[s]"), "b": np.array([3], "M8[ms]")}), [2e3, 3]),
    ],
)
def test_a_model_of_format_1_counts_times_as_it_did(frame, counts):
    model = in_format_1(LinearRegression(fit_intercept=False).fit(np.eye(2), np.eye(2)))
    with pytest.warns(UserWarning, match="stored by fastml 0.1.0"):
        assert_allclose(model.predict(frame), [counts], atol=1e-3)


@pytest.mark.parametrize(("fitted", "given"), [("f8", "f4"), ("f4", "f8")])
def test_c45_refuses_categories_in_another_precision(fitted, given):
    doses, y = np.repeat([[0.1], [0.2]], 5, axis=0), np.repeat([0, 1], 5)
    model = C45Classifier(categorical_features=[0]).fit(doses.astype(fitted), y)
    assert_allclose(model.predict_proba(np.array([[0.3]], given)), [[0.5, 0.5]])
    with pytest.raises(ValueError, match=r"Column 'x0' holds 0\.1.* in another precision"):
        model.predict(doses.astype(given))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_selector_restores_dates_beside_numbers(library):
    days = [datetime.datetime(2024, 1, day) for day in (1, 2, 8, 9)]
    frame = library({"day": days, "noise": [1, 2, 2, 1], "dose": [1.0, 2.0, 8.0, 9.0]})
    selector = SelectKBest(k=2).fit(frame, [0, 0, 1, 1])
    assert selector.inverse_transform(selector.transform(frame))[2].tolist() == [days[2], 0, 8]


def test_a_selector_restores_the_missing_values_that_it_took():
    X = np.array([[0, 1], [0, 2], [1, 1], [1, 2], [np.nan, 1]])
    selector = SelectKBest(information_gain, k=1).fit(X, [0, 0, 1, 1, 1])
    assert_array_equal(selector.inverse_transform(selector.transform(X)), X * [1, 0])


def test_labels_may_be_numpys_strings_of_variable_width():
    X, y = np.repeat([[0.0], [1.0]], 5, axis=0), np.repeat(["no", "yes"], 5).astype("T")
    assert C45Classifier().fit(X, y).score(X, y) == 1
