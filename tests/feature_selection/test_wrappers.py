import pickle
from collections import Counter
from functools import partial
from itertools import product

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import skops.io
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.feature_selection import GeneticSelector, RecursiveEliminator, SequentialSelector
from fastml.model_selection import cross_validate_report
from fastml.tree import C45Classifier
from tests.support.subjects import Leak, Witness, subject_data

WRAPPERS = {
    "forward": partial(SequentialSelector, cv=2),
    "backward": partial(SequentialSelector, direction="backward", cv=2),
    "recursive": partial(RecursiveEliminator, n_repeats=2, random_state=0, cv=2),
    "genetic": partial(GeneticSelector, population_size=8, n_generations=5, random_state=0, cv=2),
}
every_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)


def linear(n=80, d=5, seed=0):
    """Columns 1 and 3 matter."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, 3 * X[:, 1] - 2 * X[:, 3] + 0.1 * rng.standard_normal(n)


X, Y = linear()


@parametrize_with_checks(
    [
        SequentialSelector(LinearRegression(), n_features_to_select=1, cv=2),
        RecursiveEliminator(LinearRegression(), step=0.9, cv=2),
        # Seeded, since a bad value is met only if a subset draws its column.
        GeneticSelector(
            LinearRegression(), population_size=2, n_generations=1, cv=2, random_state=0
        ),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_sequential_agrees_with_scikit_learn(direction):
    options = {"direction": direction, "cv": 3}
    for ours in {"n_features_to_select": 3}, {"n_features_to_select": 0.8}, {"tol": 0.01}:
        found = SequentialSelector(LinearRegression(), **ours, **options).fit(X, Y)
        expected = SequentialFeatureSelector(LinearRegression(), **ours, **options).fit(X, Y)
        if direction == "backward" and "tol" in ours:
            assert found.support_.all()  # scikit-learn never scores the whole, so drops one anyway
        else:
            assert_array_equal(found.support_, expected.support_)


def test_a_negative_tol_lets_the_score_fall_a_little():
    found = SequentialSelector(LinearRegression(), direction="backward", tol=-0.01).fit(X, Y)
    assert found.get_support(indices=True).tolist() == [1, 3]
    assert (found.best_step_, found.history_["n_features"].tolist()) == (3, [5, 4, 3, 2, 1])


every_search_of_subsets = pytest.mark.parametrize(
    "wrapper", [WRAPPERS[name] for name in ("forward", "backward", "genetic")]
)


@every_search_of_subsets
def test_the_history_holds_cross_validated_scores(wrapper):
    found = wrapper(LinearRegression(), scoring="neg_mean_absolute_error").fit(X, Y)
    history = found.history_
    for size, mean, std, support in zip(*history.values(), strict=True):
        scores = cross_val_score(found.estimator, X[:, support], Y, scoring=found.scoring, cv=2)
        assert_allclose([size, mean, std], [support.sum(), scores.mean(), scores.std()])
    assert found.score_ == history["score"].max() == history["score"][found.best_step_]
    assert found.support_[[1, 3]].all()
    assert_array_equal(found.transform(X), X[:, found.support_])


@every_search_of_subsets
def test_no_subset_is_scored_twice(wrapper):
    fits = Counter()

    class Counting(KNeighborsRegressor):
        def fit(self, X, y):
            fits[X.tobytes()] += len(X) < len(Y)
            return super().fit(X, y)

    found = wrapper(Counting(), cv=KFold(2, shuffle=True)).fit(X, Y)
    assert max(fits.values()) == 1
    assert fits.total() == 2 * found.n_subsets_scored_


@every_wrapper
def test_of_equal_subsets_the_smallest_wins(wrapper):
    y = np.arange(40) % 2
    found = wrapper(GaussianNB()).fit(np.tile(y + 0.01 * X[:40, 0], (3, 1)).T, y)
    assert (found.support_.sum(), found.score_) == (1, 1)


def test_each_fold_eliminates_on_its_own_training_rows():
    X, y = linear(30, 8, seed=1)
    found = RecursiveEliminator(LinearRegression(), cv=3).fit(X, y)
    for size, mean, std, _ in zip(*found.history_.values(), strict=True):
        steps = StandardScaler(), RFE(LinearRegression(), n_features_to_select=size)
        scores = cross_val_score(make_pipeline(*steps), X, y, cv=3)
        assert_allclose([mean, std], [scores.mean(), scores.std()])
    assert found.score_ == found.history_["score"].max()
    assert found.n_subsets_scored_ == 8


@pytest.mark.parametrize("importance", ["coef_", "permutation"])
def test_a_folds_test_rows_have_no_say_in_its_elimination(importance):
    """Column 0 tells the target on the test rows alone, so only a leak could keep it."""
    X, y = linear(60)
    X[:, 1] = y + 3 * X[:, 2]
    X[30:, 0], y[30:] = 50 * y[30:], 50 * y[30:]
    cv = [(np.arange(30), np.arange(30, 60))]
    options = {"n_features_to_select": 1, "importance": importance, "random_state": 0, "cv": cv}
    found = RecursiveEliminator(LinearRegression(), **options).fit(X, y)
    assert found.score_ == pytest.approx(cross_val_score(found.estimator, X[:, [1]], y, cv=cv)[0])


def test_elimination_by_coefficients_ignores_units():
    standard = StandardScaler().fit_transform(X)
    expected = RFE(LinearRegression(), n_features_to_select=1).fit(standard, Y).ranking_
    rescaled = X * [1e-3, 1e3, 1, 1e3, 1e-2]
    for model in LinearRegression(), make_pipeline(StandardScaler(), LinearRegression()):
        found = RecursiveEliminator(model, n_features_to_select=1, importance="coef_")
        assert_array_equal(found.fit(rescaled, Y).ranking_, expected)


def test_coefficients_of_other_columns_are_not_taken_for_importances():
    model = make_pipeline(PCA(), LinearRegression())
    found = RecursiveEliminator(model, n_features_to_select=2, random_state=0, cv=2).fit(X, Y)
    assert found.get_support(indices=True).tolist() == [1, 3]
    with pytest.raises(ValueError, match="no coef_ for each column"):
        found.set_params(importance="coef_").fit(X, Y)


@pytest.mark.parametrize("importance", ["auto", "feature_importances_"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array, pd.DataFrame, pl.DataFrame])
def test_elimination_without_coefficients(kind, importance):
    options = {"n_features_to_select": 2, "step": 2, "importance": importance, "cv": 2}
    found = RecursiveEliminator(DecisionTreeRegressor(random_state=0), random_state=0, **options)
    assert found.fit(kind(X), Y).get_support(indices=True).tolist() == [1, 3]
    assert found.history_["n_features"].tolist() == [5, 3, 2]


def test_permutation_sees_a_column_that_is_constant_within_a_subject():
    groups = np.repeat(np.arange(8), 10)
    table = np.c_[X[:, :2], groups]
    options = {"importance": "permutation", "scoring": "neg_mean_squared_error", "random_state": 0}
    found = RecursiveEliminator(LinearRegression(), cv=LeaveOneOut(), n_repeats=1, **options)
    assert found.fit(table, 5 * groups + X[:, 1], groups).ranking_.argmax() == 0
    assert found.history_["support"][-1].tolist() == [False, False, True]


def test_breeding_finds_columns_that_help_only_together():
    bits = np.random.default_rng(0).permutation(list(product([0, 1], repeat=8)))
    model = DecisionTreeClassifier(random_state=0)
    found = GeneticSelector(model, max_features=3, n_iter_no_change=6, random_state=0, cv=2)
    found.fit(bits, bits[:, 2] ^ bits[:, 5])
    assert found.get_support(indices=True).tolist() == [2, 5]
    assert found.history_["n_features"].max() <= 3
    assert (np.diff(found.history_["score"]) >= 0).all()
    assert len(found.history_["score"]) == found.best_step_ + 7


def test_a_penalty_buys_a_smaller_subset():
    found = WRAPPERS["genetic"](LinearRegression(), feature_penalty=0.5, population_size=20)
    assert found.fit(X, Y).get_support(indices=True).tolist() == [1]


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp",
    }
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


@every_wrapper
def test_the_result_does_not_depend_on_the_workers(wrapper, cluster):
    expected = wrapper(KNeighborsRegressor()).fit(X[:, :4], Y).history_
    for backend, options in ("loky", {}), ("threading", {}), ("dask", {"client": cluster}):
        with joblib.parallel_config(backend, **options):
            found = wrapper(KNeighborsRegressor(), n_jobs=2).fit(X[:, :4], Y).history_
        for name in expected:
            assert_array_equal(found[name], expected[name])


def test_a_report_runs_on_dask_too(cluster):
    with joblib.parallel_config("dask", client=cluster):
        found = cross_validate_report(LinearRegression(), X, Y)
    assert_allclose(found.scores, cross_val_score(LinearRegression(), X, Y))


@every_wrapper
@pytest.mark.parametrize("routing", [False, True])
def test_subjects_stay_apart_wherever_the_wrapper_is(wrapper, routing):
    _, y, groups = subject_data(n_subjects=64, rows=4)
    table = np.c_[groups, groups]  # so that every subset shows the witness the subject
    plain, searching = wrapper(Witness()), wrapper(GridSearchCV(Witness(), {}, cv=2))
    piped = make_pipeline(make_column_transformer((plain, [0, 1])), Witness())
    with sklearn.config_context(enable_metadata_routing=routing):
        for selector in plain, searching:
            with pytest.raises(Leak):
                clone(selector).fit(table, y)
            assert clone(selector).fit(table, y, groups=groups).support_.sum() == 1
        for model in piped, make_pipeline(searching, Witness()), GridSearchCV(piped, {}, cv=2):
            assert np.isfinite(cross_validate_report(model, table, y, groups, cv=2).scores).all()
        key = "groups" if routing else f"{type(plain).__name__.lower()}__groups"
        make_pipeline(clone(plain), Witness()).fit(table, y, **{key: groups})


@every_wrapper
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_frames_keep_their_names_and_categories(wrapper, library):
    y = np.arange(60) % 3 == 1
    frame = library.DataFrame({"noise": X[:60, 0], "ward": [*"abc"] * 20, "sex": [*"mf"] * 30})
    model = make_pipeline(wrapper(C45Classifier()), C45Classifier()).fit(frame, y)
    assert model[-1].feature_names_in_.tolist() == ["ward"]
    assert model.score(frame, y) == 1
    numeric = library.DataFrame(dict(zip("abcde", X.T, strict=True)))
    found = wrapper(LinearRegression()).fit(numeric, Y)
    assert isinstance(found.transform(numeric), np.ndarray)
    chosen = found.set_output(transform=library.__name__).transform(numeric)
    assert list(chosen.columns) == found.get_feature_names_out().tolist()


def test_an_estimator_that_picks_columns_by_name_gets_a_frame():
    scale = StandardScaler(), make_column_selector("b")
    model = make_pipeline(
        make_column_transformer(scale, remainder="passthrough"), LinearRegression()
    )
    found = WRAPPERS["forward"](model, n_features_to_select=2)
    assert found.fit(pd.DataFrame(X, columns=[*"abcde"]), Y).support_[[1, 3]].all()


@every_wrapper
def test_missing_values_are_the_estimators_business(wrapper):
    holed = np.where(X > 2, np.nan, X)
    found = wrapper(make_pipeline(SimpleImputer(), LinearRegression())).fit(holed, Y)
    assert_array_equal(found.transform(holed), holed[:, found.support_])


@every_wrapper
@pytest.mark.parametrize("scoring", [None, "r2", "explained_variance"])
def test_a_fold_with_one_target_value_has_no_say(wrapper, scoring):
    groups = np.arange(80) // 10
    y = np.where(groups < 2, 0.1 + groups, Y)
    table = np.c_[X[:, 0], y + 0.1 * X[:, 2]]
    found = wrapper(LinearRegression(), cv=LeaveOneOut(), scoring=scoring).fit(table, y, groups)
    assert found.support_[1]
    assert 0.99 < found.score_ < 1
    with pytest.raises(ValueError, match="undefined on every fold"):
        found.fit(table, np.full(80, 0.1), groups)


@every_wrapper
@pytest.mark.parametrize("groups", [np.arange(20) // 4, np.arange(20)], ids=["subjects", "rows"])
def test_r2_is_pooled_if_no_fold_has_its_own(wrapper, groups):
    y = 0.1 + groups
    table = np.c_[X[:20, 0], y + 0.1 * X[:20, 2]]
    found = wrapper(LinearRegression(), cv=LeaveOneOut()).fit(table, y, groups)
    options = {"groups": groups, "cv": LeaveOneOut()}
    pooled = cross_validate_report(found.estimator, found.transform(table), y, **options).report
    assert found.support_[1]
    assert found.score_ == pytest.approx(pooled.r2)


def test_having_no_score_on_a_hard_fold_is_no_advantage():
    def scorer(model, X, y):
        is_hard, is_first = y[0] == Y[0], X[0, 0] in table[:, 0]
        return [[0.9, 0.8], [0.1, np.nan]][int(is_hard)][int(is_first)]

    table = X[:, :2]
    found = SequentialSelector(LinearRegression(), n_features_to_select=1, scoring=scorer, cv=2)
    assert found.fit(table, Y).support_.tolist() == [False, True]


def test_folds_without_a_score_are_passed_over():
    def scorer(model, X, y):
        return np.nan if len(y) == 26 else model.score(X, y)

    found = SequentialSelector(LinearRegression(), scoring=scorer, cv=3).fit(X, Y)
    scores = cross_val_score(LinearRegression(), X[:, found.support_], Y, cv=3)
    assert found.score_ == pytest.approx(scores[:2].mean())
    with pytest.raises(ValueError, match="undefined on every fold"):
        found.set_params(scoring=lambda *_: np.nan).fit(X[:, :2], Y)
    assert found.n_features_in_ == 5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("forward", {"n_features_to_select": 6}),
        ("forward", {"n_features_to_select": 0.0}),
        ("forward", {"direction": "up"}),
        ("forward", {"tol": np.nan}),
        ("forward", {"scoring": ["r2"]}),
        ("forward", {"estimator": KNeighborsRegressor(metric="precomputed")}),
        ("recursive", {"step": 0}),
        ("recursive", {"step": 1.5}),
        ("recursive", {"importance": "shap"}),
        ("genetic", {"n_elites": 8}),
        ("genetic", {"mutation_probability": 2}),
        ("genetic", {"feature_penalty": -1}),
    ],
)
def test_bad_parameters(name, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        WRAPPERS[name](LinearRegression()).set_params(**options).fit(X, Y)


@every_wrapper
def test_stored_state(wrapper):
    fitted = wrapper(LinearRegression()).fit(X, Y)
    untrusted = skops.io.get_untrusted_types(data=skops.io.dumps(fitted))
    assert untrusted == [f"fastml.feature_selection.{type(fitted).__name__}"]
    for damage in [
        {"support_": ~fitted.support_},
        {"support_": fitted.support_.astype(int)},
        {"best_step_": 99},
        {"score_": np.nan},
        {"n_features_in_": 4},
        {"history_": {}},
        {"history_": fitted.history_ | {"score_std": np.zeros(99)}},
    ]:
        damaged = pickle.loads(pickle.dumps(fitted))
        vars(damaged).update(damage)
        with pytest.raises(ValueError, match="damaged"):
            pickle.loads(pickle.dumps(damaged))
