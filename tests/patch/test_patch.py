"""Unchanged scikit-learn code under `patch_sklearn`."""

import copy
import inspect
import logging
import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, ensemble, linear_model, mixture, neighbors, svm, tree
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import text
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.svm import SVC as TheirSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
import fastml.cluster
import fastml.mixture
import fastml.svm
from fastml import patched
from fastml._patch.listed import PACKAGE_OF
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from tests.support.helpers import ROOT, blobs, run_python

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning")

X, y = blobs(60, 3, 2)
SIGNED = np.r_[-0.1, np.ones(len(y) - 1)]  # weights


def named(top, name):
    return getattr(import_module(f"{top}.{PACKAGE_OF[name]}"), name)


THEIRS = {name: named("sklearn", name) for name in PACKAGE_OF}


@pytest.fixture(autouse=True)
def patch():
    fastml.patch_sklearn()
    with fastml.config_context(backend="cython"):
        yield
    fastml.unpatch_sklearn()


def refuse(*_, **__):
    raise UnsupportedOptionError("Not today.")


@pytest.mark.parametrize("name", PACKAGE_OF)
def test_a_listed_class_is_replaced_and_restored(name):
    fastml.patch_sklearn()
    assert named("sklearn", name) is getattr(patched, name)
    assert issubclass(named("sklearn", name), named("fastml", name))
    fastml.unpatch_sklearn()
    assert named("sklearn", name) is THEIRS[name]


@pytest.mark.parametrize("name", PACKAGE_OF)
def test_parameters_are_scikit_learns_and_the_docs_name_other_defaults(name):
    ours, theirs = (inspect.signature(c).parameters for c in (getattr(patched, name), THEIRS[name]))
    page = (ROOT / "docs/patching.md").read_text(encoding="utf-8")
    assert f"`{name}`" in page
    for place, (key, parameter) in enumerate(theirs.items()):
        assert parameter.kind is parameter.KEYWORD_ONLY or list(ours)[place] == key
        if repr(parameter.default) not in (repr(ours[key].default), "'deprecated'"):
            assert any(f"`{name}`" in row and f"| `{key}` |" in row for row in page.splitlines())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", PACKAGE_OF)
def test_every_class_can_fall_back_with_its_defaults(name, monkeypatch):
    monkeypatch.setattr(named("fastml", name), "fit", refuse)
    model = getattr(patched, name)().fit(abs(X), y)
    assert type(model.fallback_) is THEIRS[name]
    assert model.fallback_.get_params() == THEIRS[name]().get_params()
    assert model.n_features_in_ == 3


@pytest.mark.parametrize("change", [{"novelty": 1}, {"eps": 0.25}], ids=["added", "default"])
def test_a_class_that_a_later_release_has_changed_is_left_in_place(change, monkeypatch, caplog):
    fastml.unpatch_sklearn()
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, default=value) for name, value in change.items()]
    later = type("DBSCAN", (), {"__signature__": inspect.Signature(parameters)})
    monkeypatch.setattr(patched.DBSCAN, "_theirs", later)
    fastml.patch_sklearn()
    assert (cluster.DBSCAN, cluster.KMeans) == (THEIRS["DBSCAN"], patched.KMeans)
    assert f"added or changed {next(iter(change))}." in caplog.text


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestClassifier"])
def test_categories_fall_back_where_scikit_learn_has_them(name):
    codes = np.arange(80)[:, None] % 8
    model = getattr(patched, name)(max_depth=1, categorical_features=[0], random_state=0)
    if "categorical_features" in inspect.signature(THEIRS[name]).parameters:
        assert model.fit(codes, codes[:, 0] % 2).score(codes, codes[:, 0] % 2) == 1
        assert model.is_categorical_.tolist() == [True]
    else:
        with pytest.raises(UnsupportedOptionError, match="categorical_features"):
            model.fit(codes, codes[:, 0] % 2)


@pytest.mark.filterwarnings("error")
def test_a_logistic_fallback_takes_the_strength_in_the_words_of_its_release(monkeypatch):
    monkeypatch.setattr(named("fastml", "LogisticRegression"), "fit", refuse)
    has_alpha = "alpha" in inspect.signature(THEIRS["LogisticRegression"]).parameters
    strength = {"alpha": 50} if has_alpha else {"C": 0.02}
    expected = THEIRS["LogisticRegression"](**strength).fit(X, y).coef_
    assert_array_equal(linear_model.LogisticRegression(**strength).fit(X, y).coef_, expected)


def test_only_the_chosen_names_are_replaced():
    assert text.CountVectorizer.__module__.startswith("sklearn")
    fastml.unpatch_sklearn()
    fastml.unpatch_sklearn()
    with pytest.raises(InvalidParameterError, match="CountVectorizer"):
        fastml.patch_sklearn(["SVC", "CountVectorizer"])
    fastml.patch_sklearn("KMeans")
    assert (cluster.KMeans, svm.SVC) == (patched.KMeans, TheirSVC)


def test_fastml_does_the_fit(caplog):
    model = svm.SVC().fit(X, y)
    assert_array_equal(model.dual_coef_, fastml.svm.SVC().fit(X, y).dual_coef_)
    assert (hasattr(model, "fallback_"), hasattr(model, "predict_proba")) == (False, False)
    assert not caplog.records
    with pytest.raises(InvalidParameterError):
        model.set_params(C=-1).fit(X, y)


def test_a_refused_parameter_falls_back_and_is_logged(caplog):
    options = {"probability": True, "random_state": 0}
    model = svm.SVC(**options)
    with pytest.raises(NotFittedError):
        model.predict_proba(X)
    assert model.fit(X, y) is model
    expected = TheirSVC(**options).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert_array_equal(model.n_support_, expected.n_support_)
    assert repr(model) == repr(expected)
    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("fastml", logging.WARNING)
    assert message.startswith("SVC.fit falls back to scikit-learn: probability=True")
    with pytest.raises(UnsupportedOptionError):
        fastml.svm.SVC(**options).fit(X, y)


def test_refused_data_falls_back_for_that_fit_only():
    model = tree.DecisionTreeClassifier().fit(pd.DataFrame(X, columns=[*"abc"]), y)
    model.note = "kept"
    assert_array_equal(model.fit(X, y, SIGNED).predict(X[1:]), y[1:])
    assert {"fallback_", "tree_", "max_features_"} <= set(dir(model))
    assert not hasattr(model, "feature_names_in_")
    assert "class" in tree.export_text(model)
    assert vars(clone(model)) == vars(tree.DecisionTreeClassifier())
    assert_array_equal(model.fit(X, y).predict(X), y)
    assert not hasattr(model, "fallback_")
    assert model.cost_complexity_pruning_path(X, y, SIGNED).ccp_alphas[-1] > 0
    assert (hasattr(model, "fallback_"), model.note) == (False, "kept")


@pytest.mark.parametrize(
    ("name", "options", "arguments"),
    [
        ("LogisticRegression", {}, (X, y, SIGNED)),
        ("GaussianNB", {}, (X, y, SIGNED)),
        ("DBSCAN", {"metric": "mahalanobis", "algorithm": "brute"}, (X,)),
        ("SpectralClustering", {"affinity": "precomputed"}, (np.eye(9) + 1 - 2 * np.eye(9)[::-1],)),
        ("NearestNeighbors", {}, (neighbors.KDTree(X),)),
        ("KNeighborsRegressor", {"metric": "mahalanobis", "metric_params": {"V": X.T @ X}}, (X, y)),
    ],
)
def test_input_that_only_scikit_learn_takes_falls_back(name, options, arguments):
    assert type(getattr(patched, name)(**options).fit(*arguments).fallback_) is THEIRS[name]


@pytest.mark.parametrize("name", ["SVC", "GaussianNB", "KNeighborsClassifier"])
def test_a_model_whose_classes_were_renamed_can_be_loaded(name):
    model = getattr(patched, name)().fit(X, y)
    model.classes_ = np.array(["well", "ill"])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    model.classes_ = np.array(["ill", "ill"])
    with pytest.raises(ValueError, match="distinct"):
        pickle.loads(pickle.dumps(model))


def test_a_failed_fit_keeps_the_model():
    model = svm.SVC(probability=True).fit(X, y)
    before = model.fallback_
    for probability in True, False:
        with pytest.raises(ValueError, match="NaN"):
            model.set_params(probability=probability).fit(X * np.nan, y)
        assert model.fallback_ is before


def test_later_settings_reach_the_fallback():
    rows, labels = blobs(80, 3, 4)
    model = svm.SVC(probability=True).fit(rows, labels)
    assert model.set_params(decision_function_shape="ovo").decision_function(rows).shape == (80, 6)
    model.classes_ = np.array([*"abcd"])
    assert set(model.predict(rows)) == {*"abcd"}


def test_output_and_routing_survive_a_fallback(monkeypatch):
    monkeypatch.setattr(fastml.cluster.KMeans, "fit", refuse)
    with sklearn.config_context(enable_metadata_routing=True):
        model = cluster.KMeans(2).set_fit_request(sample_weight=True).set_output(transform="pandas")
        assert list(model.fit_transform(X)) == ["kmeans0", "kmeans1"]
        assert model.get_metadata_routing().fit.requests == {"sample_weight": True}
    assert type(model.set_output(transform="default").transform(X)) is np.ndarray
    assert_array_equal(model.fit_predict(X), model.fallback_.labels_)


def test_a_warm_start_stays_with_the_library_that_began_it(monkeypatch):
    begun = mixture.GaussianMixture(2, warm_start=True).fit(X)
    with monkeypatch.context() as refusing:
        refusing.setattr(fastml.mixture.GaussianMixture, "fit", refuse)
        with pytest.raises(UnsupportedOptionError, match="cannot take over a fit"):
            begun.fit(X)
        model = clone(begun).fit(X)
    first = model.fallback_
    assert model.fit(X).fallback_ is first
    assert model.n_iter_ == 1


def test_an_option_that_only_fastml_has_is_never_dropped(monkeypatch):
    monkeypatch.setattr(named("fastml", "Lasso"), "fit", refuse)
    with pytest.raises(UnsupportedOptionError, match="lacks penalty_weights"):
        linear_model.Lasso(penalty_weights=np.ones(3)).fit(X, y)


@pytest.mark.parametrize("falls_back", [False, True])
@parametrize_with_checks([patched.LinearRegression()])
def test_estimator_checks(estimator, check, falls_back, monkeypatch):
    if falls_back:
        monkeypatch.setattr(named("fastml", "LinearRegression"), "fit", refuse)
    check(estimator)


def test_isinstance():
    models = [svm.SVC(), TheirSVC(), fastml.svm.SVC(), svm.SVC(probability=True).fit(X, y)]
    assert all(isinstance(model, svm.SVC) for model in models)
    assert not isinstance(svm.SVR(), svm.SVC)
    assert isinstance(svm.SVC(), TheirSVC)
    assert not isinstance(
        THEIRS["DecisionTreeRegressor"](), named("fastml", "DecisionTreeRegressor")
    )


def test_a_subclass_runs_on_scikit_learn():
    class Counting(mixture.GaussianMixture):
        _parameter_constraints = mixture.GaussianMixture._parameter_constraints | {"steps": [int]}

        def __init__(self, steps=0):
            mixture.GaussianMixture.__init__(self, 2)
            self.steps = steps

        def fit(self, X, y=None):
            return mixture.GaussianMixture.fit(self, X)

        def _m_step(self, *arguments, **options):
            self.steps += 1
            super()._m_step(*arguments, **options)

    model = Counting().fit(X)
    assert model.steps == model.n_iter_ > 0
    assert Counting.__bases__ == (THEIRS["GaussianMixture"],)
    assert issubclass(Counting, mixture.GaussianMixture)


def test_scikit_learns_own_estimators_still_work():
    boosted = ensemble.GradientBoostingClassifier(n_estimators=2).fit(X, y)
    assert type(boosted.estimators_[0, 0]) is THEIRS["DecisionTreeRegressor"]
    assert mixture.BayesianGaussianMixture(n_components=2, random_state=0).fit(X).converged_
    forest = ensemble.RandomForestRegressor(3).fit(X, y)
    assert partial_dependence(forest, X, [0], grid_resolution=4)["average"].shape == (1, 4)
    assert cross_val_predict(svm.SVC(probability=True), X, y, method="predict_proba").ndim == 2
    search = GridSearchCV(svm.SVC(), {"probability": [True, False]}, cv=2, error_score="raise")
    assert min(search.fit(X, y).cv_results_["mean_test_score"]) > 0.8


@pytest.mark.parametrize("probability", [False, True])
def test_copies_and_skops(probability):
    model = svm.SVC(probability=probability).fit(X, y)
    stored = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert [name for name in trusted if "fastml" in name] == ["fastml.patched.SVC"]
    for twin in copy.deepcopy(model), skops.io.loads(stored, trusted=trusted):
        assert (type(twin), hasattr(twin, "fallback_")) == (patched.SVC, probability)
        assert_array_equal(twin.decision_function(X), model.decision_function(X))


def test_pickles_cross_the_patch_both_ways(tmp_path):
    models = [svm.SVC().fit(X, y), svm.SVC(probability=True).fit(X, y)]
    (tmp_path / "patched").write_bytes(pickle.dumps((models, X, y)))
    code = """
        import pickle, pathlib, sklearn.svm
        models, X, y = pickle.loads(pathlib.Path("patched").read_bytes())
        plain = sklearn.svm.SVC().fit(X, y)
        decisions = [model.decision_function(X) for model in models]
        pathlib.Path("plain").write_bytes(pickle.dumps((plain, decisions)))
    """
    run_python(code, tmp_path, PYTHONPATH=str(ROOT))
    plain, decisions = pickle.loads((tmp_path / "plain").read_bytes())
    assert_allclose(decisions, [model.decision_function(X) for model in models])
    assert type(plain) is TheirSVC
    assert_array_equal(plain.predict(X), models[0].predict(X))


@pytest.mark.parametrize("name", ["BernoulliNB", "GaussianNB", "MultinomialNB"])
def test_classes_without_a_private_module_keep_their_pickles(name):
    plain = THEIRS[name]().fit(abs(X), y)
    fallen = named("sklearn", name)().fit(abs(X), y, sample_weight=SIGNED)
    stored_patched = pickle.dumps(plain)
    assert b"fastml" not in stored_patched
    fastml.unpatch_sklearn()
    stored_plain, models = pickle.dumps(plain), [pickle.loads(stored_patched)]
    fastml.patch_sklearn()
    models += [*map(pickle.loads, (stored_plain, stored_patched)), copy.copy(plain)]
    models += [copy.deepcopy(plain), skops.io.loads(skops.io.dumps(plain))]
    for model in models:
        assert type(model) is THEIRS[name]
        assert vars(model).keys() == vars(plain).keys()
        assert_array_equal(model.predict_proba(abs(X)), plain.predict_proba(abs(X)))
    loaded = pickle.loads(pickle.dumps(fallen))
    assert type(loaded.fallback_) is THEIRS[name]
    assert_array_equal(loaded.predict(abs(X)), fallen.predict(abs(X)))


def test_worker_processes_use_fastml_and_can_fall_back():
    for probability in False, True:
        model = svm.SVC(probability=probability)
        fitted = cross_validate(model, X, y, cv=2, n_jobs=2, return_estimator=True)["estimator"]
        assert {(type(each), hasattr(each, "fallback_")) for each in fitted} == {
            (patched.SVC, probability)
        }
