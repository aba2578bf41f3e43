"""The searches give scikit-learn's table, errors and scores, and keep subjects apart."""

import os
import pickle
import threading
import time
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, make_scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import fastml
from fastml._crossval import parallel
from fastml._crossval.trials import _n_parts
from fastml._runtime.pool import checkpoint, run_tasks
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.ensemble import RandomForestClassifier
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.feature_selection import SequentialSelector
from fastml.linear_model import LassoCV, Ridge
from fastml.model_selection import GridSearchCV, RandomizedSearchCV, cross_validate_report
from fastml.naive_bayes import GaussianNB
from fastml.neighbors import KNeighborsClassifier
from fastml.svm import SVC

X, y = make_classification(900, 12, n_informative=5, random_state=0)  # large enough for threads
GROUPS = np.arange(len(y)) // 6
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, len(y))
SMOOTHING = {"var_smoothing": [1e-9, 0.5, 0.5, 30]}
SEEN = []


@pytest.fixture(autouse=True)
def _forget():
    SEEN.clear()


class Spy(TransformerMixin, BaseEstimator):
    """Notes the rows that it meets. Column 0 must hold their numbers."""

    def __init__(self, shift=0):
        self.shift = shift

    def fit(self, X, y=None):
        SEEN.append(("fit", self.shift, frozenset(X[:, 0].tolist())))
        return self

    def transform(self, X):
        SEEN.append(("transform", self.shift, frozenset(X[:, 0].tolist())))
        return X + self.shift


class Vandal(ClassifierMixin, BaseEstimator):
    """Overwrites every table that it is given."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_, self.cut_ = np.unique(y), X[:, self.column].mean()
        X[:] = 9
        return self

    def predict(self, X):
        found = X[:, self.column] > self.cut_
        X[:] = 9
        return found.astype(int)


def assert_same_search(estimator, grid, data=(X, y), params=None, **options):
    ours, wanted = (
        search(estimator, grid, **options).fit(*data, **params or {})
        for search in (GridSearchCV, theirs.GridSearchCV)
    )
    assert list(ours.cv_results_) == list(wanted.cv_results_)
    for name, column in wanted.cv_results_.items():
        found = ours.cv_results_[name]
        assert type(found) is type(column)
        assert getattr(found, "dtype", None) == getattr(column, "dtype", None), name
        if name.startswith("param"):
            assert repr(found) == repr(column)
        elif not name.endswith("_time"):
            assert_allclose(found, column, atol=1e-12, err_msg=name)
    fitted = [{name for name in vars(each) if name.endswith("_")} for each in (ours, wanted)]
    assert fitted[0] == fitted[1]
    assert getattr(ours, "best_index_", None) == getattr(wanted, "best_index_", None)
    return ours, wanted


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_train_score": True, "cv": 3, "n_jobs": 2},
        {"scoring": "roc_auc", "refit": False},
        {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
        {"scoring": {"a": "f1", "b": lambda model, X, y: len(y)}, "refit": False},
        {"scoring": lambda model, X, y: {"a": model.score(X, y)}, "refit": "a"},
        {"refit": lambda results: 3},
        {"cv": [(np.arange(600), np.arange(500, 900))]},  # without groups, the sides may overlap
    ],
)
def test_the_table_is_scikit_learns(options):
    assert_same_search(GaussianNB(), SMOOTHING, **options)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, sparse.coo_array, np.ndarray.tolist])
def test_any_table_reaches_the_estimator(table):
    ours, wanted = assert_same_search(Ridge(), {"fit_intercept": [True, False]}, (table(X), y))
    assert_allclose(ours.predict(table(X)), wanted.predict(table(X)))
    assert ours.score(table(X), y) == pytest.approx(wanted.score(table(X), y))


def test_a_search_needs_no_target():
    assert_same_search(KMeans(random_state=0), {"n_clusters": [2, 3]}, (X,))


@pytest.mark.parametrize("scoring", [None, "roc_auc", lambda model, X, y: model[-1].score(X, y)])
def test_pipelines_score_as_separate_fits(scoring):
    model = Pipeline([("scale", StandardScaler()), ("reduce", PCA(12)), ("model", GaussianNB())])
    grid = [
        {"scale": ["passthrough", StandardScaler(with_std=False)], "model__var_smoothing": [0, 9]},
        {"reduce": [None], "model": [KNeighborsClassifier()], "model__n_neighbors": [3, 9]},
    ]
    assert_same_search(model, grid, scoring=scoring, return_train_score=True)


def test_training_rows_are_scored_through_transform_and_not_fit_transform():
    encoder = TargetEncoder(cv=theirs.KFold(3))
    model = Pipeline([("encode", encoder), ("model", GaussianNB())])
    grid = {"model__var_smoothing": [0, 1]}
    assert_same_search(model, grid, ((X * 9).round(), y), return_train_score=True)


def test_earlier_steps_are_fitted_once_and_never_on_test_rows():
    numbered, folds = np.c_[: len(y), X], list(theirs.KFold(3).split(X))
    model = Pipeline([("spy", Spy()), ("model", GaussianNB())])
    grid = {"spy__shift": [0, 1], "model__var_smoothing": [0, 1, 2]}
    GridSearchCV(model, grid, cv=folds, refit=False).fit(numbered, y)
    wanted = [
        (method, shift, frozenset(rows.tolist()))
        for train, test in folds
        for shift in (0, 1)
        for method, rows in (("fit", train), ("transform", train), ("transform", test))
    ]
    assert wanted == SEEN


def test_a_candidate_that_writes_to_its_table_spoils_no_other():
    model, before = Pipeline([("scale", StandardScaler()), ("model", Vandal())]), X.copy()
    assert_same_search(model, {"model__column": [0, 1, 2]}, refit=False)
    assert_array_equal(X, before)


def test_precomputed_kernels_are_cut_on_both_axes():
    assert_same_search(SVC(), {"kernel": ["precomputed", "rbf"]}, (X[:200] @ X[:200].T, y[:200]))


def test_weights_reach_the_fits_and_the_scorer():
    assert_same_search(GaussianNB(), SMOOTHING, params={"sample_weight": WEIGHTS})
    model = Pipeline([("scale", StandardScaler()), ("model", GaussianNB())])
    params = {"scale__sample_weight": WEIGHTS, "model__sample_weight": WEIGHTS[::-1].tolist()}
    assert_same_search(model, {"model__var_smoothing": [0, 1]}, params=params)


def test_metadata_follows_the_requests():
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight="fit_weight")
        scorer = get_scorer("accuracy").set_score_request(sample_weight="score_weight")
        params = {"fit_weight": WEIGHTS, "score_weight": WEIGHTS[::-1]}
        assert_same_search(model, SMOOTHING, params=params, scoring=scorer)


class Doubler(GaussianNB):
    """Doubles the weights of one class in place."""

    def fit(self, X, y, sample_weight):
        sample_weight[y == 1] *= 2
        return super().fit(X, y, sample_weight)


def test_a_candidate_that_writes_to_its_weights_spoils_no_other():
    assert_same_search(Doubler(), SMOOTHING, params={"sample_weight": WEIGHTS}, refit=False)


def test_a_scorer_gets_the_groups_that_it_requests():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(lambda y, _, subjects: len(set(subjects)))
        scoring = {"n": scorer.set_score_request(subjects="groups"), "f1": "f1"}
        search = GridSearchCV(GaussianNB(), {}, scoring=scoring, refit="n", cv=theirs.KFold(3))
        assert search.fit(X, y, groups=GROUPS).best_score_ == 50


def test_a_seed_draws_scikit_learns_settings():
    space = {"alpha": stats.loguniform(1, 1e4), "fit_intercept": [True, False]}
    ours, wanted = (
        search(Ridge(), space, n_iter=6, random_state=3).fit(X, y).cv_results_
        for search in (RandomizedSearchCV, theirs.RandomizedSearchCV)
    )
    assert ours["params"] == wanted["params"]
    assert_allclose(ours["mean_test_score"], wanted["mean_test_score"])


@pytest.mark.parametrize("error_score", [np.nan, 0.25])
@pytest.mark.parametrize("scoring", [None, ["accuracy", "f1"]])
def test_a_failed_fit_gets_the_error_score(error_score, scoring):
    model = Pipeline([("reduce", PCA()), ("model", KNeighborsClassifier())])
    grid = {"reduce__n_components": [2, 99], "model__n_neighbors": [-1, 3, 5000]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_search(model, grid, error_score=error_score, scoring=scoring, refit=False)
    failed = [str(each.message) for each in caught if each.category is FitFailedWarning]
    assert len(failed) == 2
    assert all("20 fits failed out of a total of 30" in message for message in failed)


@pytest.mark.parametrize(
    ("grid", "options", "error", "message"),
    [
        ({"alpha": [-1]}, {}, ValueError, "All the 5 fits failed"),
        ({"alpha": [1, -1]}, {"error_score": "raise"}, InvalidParameterError, "alpha"),
        ({"beta": [1]}, {}, ValueError, "Invalid parameter 'beta'"),
        ({"alpha": 1}, {}, TypeError, "needs to be a list"),
        ([], {}, ValueError, "No fits were performed"),
        ({}, {"cv": []}, ValueError, "no folds"),
        ({}, {"scoring": ["r2", "neg_max_error"]}, ValueError, "refit must be set"),
        ({}, {"scoring": lambda *_: "good"}, ValueError, "must return a number"),
        ({}, {"refit": lambda _: 1}, IndexError, "out of range"),
        ({}, {"error_score": "skip"}, InvalidParameterError, "error_score"),
        ({}, {"n_jobs": 0}, InvalidParameterError, "n_jobs"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(grid, options, error, message):
    search = GridSearchCV(Ridge(), grid, **options)
    before = dict(vars(search))
    with pytest.raises(error, match=message):
        search.fit(X, y)
    assert vars(search).keys() == before.keys()


def test_callbacks_are_refused():
    from sklearn.callback import FitCallback

    class Idle(FitCallback):
        def setup(self, estimator, context):
            pass

        def on_fit_task_begin(self, estimator, context):
            pass

        teardown, on_fit_task_end = setup, on_fit_task_begin

    search = GridSearchCV(Ridge(), {}).set_callbacks(Idle())
    with pytest.raises(UnsupportedOptionError, match="Callbacks"):
        search.fit(X, y)


def where(model, X, y):
    SEEN.append((os.getpid(), threading.get_ident()))
    return os.getpid()


def test_fastml_runs_in_this_process_unless_a_backend_is_chosen():
    search = GridSearchCV(GaussianNB(), SMOOTHING, scoring=where, n_jobs=2)
    assert search.fit(X, y).best_score_ == os.getpid()
    with joblib.parallel_config(backend="loky"):
        assert os.getpid() not in search.fit(X, y).cv_results_["split0_test_score"]


def test_many_short_fits_go_to_the_workers_that_were_asked_for(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_WORKER_FITS", 20)
    search = GridSearchCV(GaussianNB(), SMOOTHING, scoring=where, n_jobs=2)
    assert os.getpid() not in search.fit(X, y).cv_results_["split0_test_score"]
    assert search.set_params(n_jobs=None).fit(X, y).best_score_ == os.getpid()
    SEEN.clear()
    SequentialSelector(GaussianNB(), scoring=where, cv=2, n_jobs=2).fit(X[:, :6], y)
    assert len(SEEN) == 12  # the first step, before the wrapper had made many fits


def test_an_interrupt_ends_the_fits_on_the_other_threads():
    has_started = threading.Event()

    def interrupted():
        has_started.wait(10)
        raise KeyboardInterrupt

    def long_fit():
        has_started.set()
        for _ in range(1000):
            checkpoint()
            time.sleep(0.01)
        SEEN.append("the fit ran to its end")

    with fastml.config_context(n_threads=2), pytest.raises(KeyboardInterrupt):
        parallel.FitRunner(True, None)([partial(interrupted), partial(long_fit)])
    assert SEEN == []


def test_the_error_is_that_of_the_first_fold_that_fails():
    has_failed = threading.Event()

    def first():
        has_failed.wait(10)
        time.sleep(0.02)
        checkpoint()
        raise KeyError

    def second():
        has_failed.set()
        raise IndexError

    with fastml.config_context(n_threads=2), pytest.raises(KeyError):
        parallel.FitRunner(True, None)([partial(first), partial(second), partial(SEEN.append, 3)])
    assert SEEN == []


def test_fits_that_fill_the_threads_start_no_more():
    together = threading.Barrier(2, timeout=10)

    def fit():
        together.wait()
        threads = run_tasks(lambda _: time.sleep(0.005) or threading.get_ident(), range(8))
        together.wait()
        return len(set(threads))

    with fastml.config_context(n_threads=2):
        assert parallel.FitRunner(True, None)([partial(fit)] * 2) == [1, 1]


def test_shared_steps_leave_few_workers_idle():
    assert [_n_parts(5, n_workers) for n_workers in (1, 2, 4, 8, 16)] == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    ("model", "at_once"),
    [
        (LassoCV(cv=theirs.KFold(3)), None),
        (LassoCV(cv=theirs.KFold(3, shuffle=True, random_state=0)), None),
        (LassoCV(cv=theirs.KFold(3, shuffle=True)), 1),
        (Pipeline([("ice", FrozenEstimator(Pipeline([("spy", Spy())]))), ("model", Ridge())]), 1),
    ],
)
def test_folds_take_turns_if_any_part_is_not_safe_in_threads(model, at_once):
    assert parallel.fit_runner([model], None, X, None)[:2] == (True, at_once)


def test_a_users_code_stays_on_one_thread_unless_jobs_are_asked_for():
    with fastml.config_context(n_threads=4):
        GridSearchCV(GaussianNB(), SMOOTHING, scoring=where).fit(X, y)
    assert set(SEEN) == {(os.getpid(), threading.get_ident())}


def test_the_global_seed_repeats_a_search_on_any_number_of_threads():
    search = GridSearchCV(RandomForestClassifier(2), {"max_features": [1, 2, 3]}, refit=False)
    scores = []
    for seed, n_threads in (0, 1), (0, 4), (1, 4):
        np.random.seed(seed)
        with fastml.config_context(n_threads=n_threads):
            scores.append(search.fit(X, y).cv_results_["mean_test_score"].tolist())
    assert scores[0] == scores[1] != scores[2]


def test_one_bar_counts_all_fits(capsys):
    GridSearchCV(GaussianNB(), SMOOTHING, verbose=1).fit(X, y)
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), "20/20" in err) == ("", 1, True)


def subjects_are_apart():
    sides = [{int(row) // 6 for row in rows} for _, _, rows in SEEN]
    fits = [i for i, (method, _, _) in enumerate(SEEN) if method == "fit"]
    # A fit is followed by a transform of its own rows, and then of the held-out ones.
    return [not sides[i] & sides[i + 2] for i in fits if i + 2 < len(SEEN) and i + 2 not in fits]


@pytest.mark.parametrize("cv", [None, 3, theirs.ShuffleSplit(3, random_state=0)])
def test_groups_keep_subjects_apart(cv):
    model = Pipeline([("spy", Spy()), ("model", GaussianNB())])
    search = GridSearchCV(model, {"model__var_smoothing": [0, 1]}, cv=cv, refit=False)
    search.fit(np.c_[: len(y), X], y, groups=GROUPS)
    assert subjects_are_apart() == [True] * search.n_splits_


def test_groups_reach_a_search_inside_a_cross_validation():
    model = Pipeline([("spy", Spy()), ("model", GaussianNB())])
    search = GridSearchCV(model, {"model__var_smoothing": [0, 1]}, cv=2)
    outer = Pipeline([("nothing", "passthrough"), ("search", search)])
    for estimator in search, outer:
        SEEN.clear()
        cross_validate_report(estimator, np.c_[: len(y), X], y, GROUPS, cv=2)
        assert subjects_are_apart() == [True] * 6


def test_groups_reach_the_estimators_own_folds_and_stay_out_of_the_model():
    noise = np.random.default_rng(0).normal(size=(50, 41)).repeat(6, axis=0)  # copies leak
    rows, target, subjects = noise[:, 1:], noise[:, 0], np.arange(300) // 6
    order = np.random.default_rng(1).permutation(300)
    data = rows[order], target[order]
    search = GridSearchCV(LassoCV(alphas=[1e-2, 10], cv=3), {"fit_intercept": [True]}, cv=2)
    assert clone(search).fit(*data).best_estimator_.alpha_ == 1e-2
    best = search.fit(*data, groups=subjects[order]).best_estimator_
    assert (best.alpha_, best.cv) == (10, 3)


class WeightSpy(GaussianNB):
    """Notes the subjects and the weights of each fit. Column 0 must hold the rows' numbers."""

    def fit(self, X, y, sample_weight=None):
        self.subjects_ = set(X[:, 0] // 6)
        SEEN.append(np.array_equal(sample_weight, WEIGHTS[X[:, 0].astype(int)]))
        return super().fit(X, y, sample_weight)

    def predict_proba(self, X):
        SEEN.append(self.subjects_.isdisjoint(X[:, 0] // 6))
        return super().predict_proba(X)


@pytest.mark.parametrize("kind", [GridSearchCV, theirs.GridSearchCV])
@pytest.mark.parametrize("step", [None, "model"])
def test_weights_travel_with_routed_groups(kind, step):
    model = kind(CalibratedClassifierCV(WeightSpy(), cv=2), {}, cv=2, scoring="neg_log_loss")
    model = Pipeline([("nothing", None), (step, model)]) if step else model
    search = GridSearchCV(model, {}, cv=2, scoring="neg_log_loss", error_score="raise")
    weights = {f"{step}__sample_weight" if step else "sample_weight": WEIGHTS}
    search.fit(np.c_[: len(y), X], y, groups=GROUPS, **weights)
    assert set(SEEN) == {True}


def test_an_inner_search_may_choose_among_splitters():
    inner = GridSearchCV(CalibratedClassifierCV(GaussianNB()), {"cv": [2, 3]}, cv=2)
    search = GridSearchCV(inner, {}, cv=2).fit(X, y, groups=GROUPS)
    assert search.best_estimator_.best_params_["cv"] in (2, 3)


def test_a_split_that_would_divide_a_subject_is_refused():
    from sklearn.ensemble import GradientBoostingClassifier

    search = GridSearchCV(GradientBoostingClassifier(), {"n_iter_no_change": [None, 3]})
    with pytest.raises(ValueError, match="subject on both sides"):
        search.fit(X, y, groups=GROUPS)


def test_a_stored_search_scores_as_before():
    search = GridSearchCV(GaussianNB(), SMOOTHING, scoring=["f1", "roc_auc"], refit="f1").fit(X, y)
    assert pickle.loads(pickle.dumps(search)).score(X, y) == search.score(X, y)


def test_a_search_can_be_stored_after_its_parameters_have_changed():
    search = GridSearchCV(GaussianNB(), SMOOTHING, scoring=["f1", "roc_auc"], refit=False).fit(X, y)
    assert pickle.loads(pickle.dumps(search.set_params(refit="f1"))).n_splits_ == 5
