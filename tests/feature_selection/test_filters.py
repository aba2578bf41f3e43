import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import feature_selection as theirs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastml
from fastml._linalg.class_moments import within_class_moments
from fastml.feature_selection import (
    SelectFromModel,
    SelectKBest,
    abs_pearson,
    f_classif,
    f_regression,
    gain_ratio,
    information_gain,
    t_test,
)
from fastml.linear_model import Lasso
from fastml.solvers.features.information import split_gains
from tests.support.helpers import EPOCH

FILTERS = [abs_pearson, f_classif, f_regression, gain_ratio, information_gain, t_test]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
}
every_filter = pytest.mark.parametrize("score", FILTERS, ids=lambda score: score.__name__)
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def problem(n=61, d=7, k=2, seed=0):
    """Multiples of 1/8, so that an offset rounds nothing, with zeros in all columns but one."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % k)
    X = np.round(8 * (rng.standard_normal((n, d)) * (1 + y[:, None]) + y[:, None])) / 8
    X[:, 1:] *= rng.random((n, d - 1)) < 0.6
    return X, y


def entropy(values):
    return stats.entropy(np.unique(values, return_counts=True)[1], base=2)


def naive_gain_and_ratio(x, y, discrete):
    known = ~np.isnan(x)
    splits = [x] if discrete else [np.where(known, x > cut, np.nan) for cut in np.unique(x[known])]
    found = [(0, 0)]
    for branch in splits if known.any() else []:
        parts = [y[branch == value] for value in np.unique(branch[known])]
        gain = (known.sum() * entropy(y[known]) - sum(len(p) * entropy(p) for p in parts)) / len(y)
        if gain > 1e-12:
            found.append((round(gain, 12), gain / entropy(branch)))
    return max(found)


@pytest.mark.bounds
@every_layout
def test_statistics_agree_with_scipy(layout, backend):
    X, y = problem()
    table = layout(X)
    for equal_var in False, True:
        expected = stats.ttest_ind(X[y == 0], X[y == 1], equal_var=equal_var)
        assert_allclose(t_test(table, y, equal_var=equal_var), np.abs(expected), rtol=1e-10)
    target = X[:, 0] - X[:, 3] + y
    assert_allclose(abs_pearson(table, target), np.abs(np.corrcoef(target, X.T)[0, 1:]))
    for center in True, False:
        expected = theirs.f_regression(X, target, center=center)
        assert_allclose(f_regression(table, target, center=center), expected, rtol=1e-10)
    X, y = problem(k=5)
    assert_allclose(f_classif(layout(X), y), stats.f_oneway(*(X[y == c] for c in range(5))))


@pytest.mark.bounds
@given(st.integers(1, 150), st.integers(1, 6), st.integers(1, 30), st.integers(0, 99))
def test_gains_agree_with_a_naive_search(n, k, n_values, seed):
    rng = np.random.default_rng(seed)
    X, y = (rng.integers(n_values, size=(n, 4)) - n_values // 2) * 1.0, rng.integers(k, size=n)
    X[:, 1:3] *= rng.random((n, 2)) < 0.5
    holed, discrete = np.where(rng.random((n, 4)) < 0.2, np.nan, X), [False, False, True, True]
    for dense, table in (X, X), (X, sparse.csr_array(X)), (holed, holed):
        expected = np.array(list(map(naive_gain_and_ratio, dense.T, [y] * 4, discrete))).T
        found = [f(table, y, discrete_features=discrete) for f in (information_gain, gain_ratio)]
        assert_allclose(found, expected, atol=1e-10)


def test_gains_are_the_same_however_the_table_is_held(backend):
    X, y = problem(n=3000, k=3)  # large enough that a dense column's common value is left out
    for discrete in False, True:
        expected = [naive_gain_and_ratio(x, y, discrete)[1] for x in X.T[:2]]
        found = gain_ratio(X, y, discrete_features=discrete)
        assert_allclose(found[:2], expected)
        for table in np.asfortranarray(X), sparse.csc_array(X), -X:
            assert_array_equal(gain_ratio(table, y, discrete_features=discrete), found)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_categories_count_as_they_are(frame):
    y, codes = ["no", "yes", "no"] * 4, [2**60, 2**60 + 1, 2**60 + 2] * 4
    X = frame(
        {"word": [*"abc"] * 4, "number": [1, 2, 3] * 4, "code": codes, "gap": ["a", None] * 6}
    )
    whole, threshold = entropy(y), entropy(y) - 2 / 3
    assert_allclose(
        information_gain(X, y, discrete_features=["code"]), [whole, threshold, whole, 0]
    )
    assert_allclose(gain_ratio(X, y)[0], whole / np.log2(3))
    assert_allclose(information_gain(np.c_[codes], y, discrete_features=[0]), whole)
    assert_allclose(information_gain(pd.DataFrame({"a": pd.Categorical([1, 2, 3] * 4)}), y), whole)
    with pytest.raises(ValueError, match="discrete_features lists 'cod'"):
        information_gain(X, y, discrete_features=["cod"])


@every_filter
@every_layout
def test_units_and_offsets_change_nothing(score, layout):
    X, y = problem()
    expected = score(X, y)
    for moved in X + EPOCH, X * 2.0**-300, X * -(2.0**300), (X + 10_000).astype(np.float32):
        assert_allclose(score(layout(moved), y), expected, rtol=1e-10)


def test_an_offset_in_one_class_or_in_the_target():
    X, y = problem()
    assert_allclose(abs_pearson(X, X[:, 0] + EPOCH), abs_pearson(X, X[:, 0]), rtol=1e-12)
    x = np.where(y, X[:, 0] + EPOCH, 0)[:, None]
    expected = (EPOCH + X[y == 1, 0].mean()) / stats.sem(X[y == 1, 0])
    for table in x, sparse.csr_array(x):
        assert_allclose(t_test(table, y)[0], expected, rtol=1e-12)


@every_layout
@pytest.mark.filterwarnings("error")
def test_constant_and_perfect_columns(layout):
    y = np.arange(30) % 2
    X = layout(np.c_[np.full(30, 0.1), np.zeros(30), 0.1 + y])
    for score in f_classif, t_test:
        assert_array_equal(score(X, y), [[np.nan, np.nan, np.inf], [np.nan, np.nan, 0]])
    for score in abs_pearson, information_gain, gain_ratio:
        assert_allclose(score(X, y), [0, 0, 1])
    assert_array_equal(np.array(f_regression(X, y))[:, :2], [[0, 0], [1, 1]])
    assert np.isnan(f_regression(X, y, force_finite=False)[0][:2]).all()
    assert_array_equal(abs_pearson(X, np.full(30, 0.1)), 0)
    for score in FILTERS:
        assert SelectKBest(score, k=1).fit(X, y).get_support(indices=True) == [2]


@every_filter
def test_threads_change_no_bit_and_input_stays(score, monkeypatch):
    X, y = problem(n=500)
    X, target = X / 3, y.astype(float)
    expected = score(X, target)
    X.flags.writeable = target.flags.writeable = False
    monkeypatch.setattr("fastml._linalg.class_moments.TASK_VALUES", 600)
    monkeypatch.setattr("fastml.solvers.features.information.TASK_ENTRIES", 600)
    for layout in LAYOUTS.values():
        found = []
        for n_threads in 1, 2, 5:
            with fastml.config_context(n_threads=n_threads):
                found.append(score(layout(X), target))
        assert_array_equal(found[1:], found[:2])
        assert_allclose(found[0], expected, rtol=1e-9)


@every_filter
def test_a_stored_filter_names_the_public_module(score):
    X, y = problem()
    frame = pl.DataFrame(X, schema=[*"abcdefg"])
    fitted = SelectKBest(score, k=2).fit(frame, np.array(["no", "yes"])[y])
    stored = pickle.dumps(fitted)
    assert b"fastml.feature_selection._" not in stored
    assert pickle.loads(stored).score_func is score
    best = np.sort(np.atleast_2d(score(X, y))[0].argsort()[-2:])
    assert_array_equal(fitted.get_feature_names_out(), np.array(frame.columns)[best])


@pytest.mark.parametrize("score", [f_classif, information_gain])
def test_scikit_learns_checks(score):
    check_estimator(SelectKBest(score, k=1), on_skip=None)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_k_best_shows_the_information_filters_a_frame_as_it_is(library):
    y = [0, 1] * 6
    columns = {"ward": [*"abcd"] * 3, "code": [1, 2, 3, 4] * 3, "age": [None, *range(11)]}
    frame = library.DataFrame(columns)
    best = SelectKBest(partial(information_gain, discrete_features=["code"]), k=2)
    chosen = best.fit_transform(frame, y)
    assert_allclose(best.scores_[:2], 1)
    assert (list(chosen.columns), list(chosen["ward"])) == (["ward", "code"], columns["ward"])
    with pytest.warns(UserWarning, match="3 columns"):
        assert SelectKBest(gain_ratio).fit_transform(frame, y).shape == (12, 3)
    with pytest.raises(ValueError, match="k must"):
        best.set_params(k=-1).fit(frame, y)
    best.scores_ = best.scores_[1:]
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(best))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array, pd.DataFrame, pl.DataFrame])
def test_k_best_transforms_numbers_as_scikit_learn_does(kind, dtype):
    X, y = problem()
    X = kind(X.astype(dtype))
    found, expected = (
        select(f_classif, k=2).fit_transform(X, y) for select in (SelectKBest, theirs.SelectKBest)
    )
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    assert abs(found - expected).max() == 0


@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
def test_one_column_correlates_with_a_target_in_any_unit(unit):
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    assert_allclose(abs_pearson(1e20 * x[:, None], unit * y), abs(np.corrcoef(x, y)[0, 1]))


def test_categories_reach_a_filter_in_a_pipeline():
    X = pd.DataFrame({"ordered": [*"abbbbb"] * 3, "unordered": [*"abcdef"] * 3})
    select = SelectKBest(partial(information_gain, discrete_features=True), k=1)
    model = make_pipeline(OrdinalEncoder(), select).fit(X, [0, 1] * 9)
    assert_allclose(select.scores_, information_gain(X, [0, 1] * 9))
    assert model.get_feature_names_out().tolist() == ["unordered"]


@every_filter
def test_bad_input(score):
    X, y = problem()
    spoilt = np.where(np.arange(61)[:, None] == 40, np.inf, X)
    for layout in LAYOUTS.values():
        with pytest.raises(ValueError, match="infinity"):
            score(layout(spoilt), y)
    for table, target, message in [
        (X, y[1:], "61 entries"),
        (X, np.where(y, np.nan, 0), "missing|NaN"),
        (X, None, "required"),
        (X[:, 0], y, "2D"),
        (X[:0], y[:0], "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            score(table, target)


@pytest.mark.parametrize(
    ("score", "y", "message"),
    [
        (t_test, [0, 1, 2, 2], "two classes"),
        (t_test, [0, 1, 1, 1], "two rows"),
        (f_classif, [0, 0, 0, 0], "two classes"),
        (f_classif, [0.5, 1, 1, 1], "continuous"),
        (information_gain, [0.5, 1, 1, 1], "continuous"),
        (abs_pearson, [*"abcc"], "3 classes"),
        (f_regression, [1, 2], "3 rows"),
        (within_class_moments, [0, 2, 2, 2], "without gaps"),
        (split_gains, [0, -1, 0, 0], "without gaps"),
        (split_gains, [0.0, 1.0], "integers"),
    ],
)
def test_a_target_that_does_not_suit(score, y, message):
    with pytest.raises(ValueError, match=message):
        score(np.eye(len(y)), y)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        f_classif(np.eye(4) * 1e200, [0, 0, 1, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_selection_by_the_lasso(frame, rng):
    X = frame({f"c{j}": rng.standard_normal(200) * 10.0**j for j in range(6)})
    y = 2 * X["c0"] - X["c4"] / 1e4 + 0.1 * rng.standard_normal(200)
    model = make_pipeline(StandardScaler(), SelectFromModel(Lasso(0.1))).fit(X, y)
    assert model.get_feature_names_out().tolist() == ["c0", "c4"]
    assert_array_equal(model[-1].get_support(), model[-1].estimator_.coef_ != 0)
