"""The patch changes how scikit-learn's objects compute, and nothing else."""

import gc
import inspect
import logging
import pickle
import sys
import weakref
from functools import wraps
from importlib import import_module

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestRegressor
from sklearn.linear_model import ElasticNet, Lasso, MultiTaskLasso, Ridge, lasso_path
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor

import fastml
from fastml._patch import dispatch
from fastml._patch.listed import SERVED
from tests.patch.checks import ran, reasons
from tests.support.helpers import run_python

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X @ [1, -2, 0] + rng.normal(0, 0.1, 60)


def snapshot():
    """All that tells one version of a served function from another."""
    found = [list(sys.meta_path), joblib.Parallel.__call__.__code__]
    for name, served in SERVED.items():
        owner = getattr(import_module(f"sklearn.{served.package}"), name)
        for function in [getattr(owner, each) for each in served.methods.split()] or [owner]:
            body = inspect.unwrap(function)
            found += [owner, body, body.__code__, body.__kwdefaults__, dict(vars(body))]
    return found


def test_unpatching_restores_everything():
    before, signature = snapshot(), inspect.signature(KMeans.predict)
    with ran() as calls:
        fastml.patch_sklearn()
        assert inspect.signature(KMeans.predict) == signature
        assert "def predict" in inspect.getsource(KMeans.predict)
        model = Ridge().fit(X, y)
        fastml.unpatch_sklearn()
        model.fit(X, y)
    assert calls["Ridge.fit", None].calls == 1
    assert snapshot() == before


def test_every_listed_name_is_patched(caplog):
    snapshot()
    with ran():
        assert not caplog.records


def test_only_the_given_names_are_served():
    with ran("ElasticNet") as calls:
        for model in Lasso(), ElasticNet(), Ridge():
            model.fit(X, y).predict(X)
    assert {name for name, reason in calls if not reason} == {
        "ElasticNet.fit",
        "ElasticNet.predict",
    }
    with pytest.raises(ValueError, match="KMean'"):
        fastml.patch_sklearn(["KMean"])


def test_references_from_before_the_patch_are_served():
    fit = Ridge().fit
    with ran() as calls:
        fit(X, y)
        lasso_path(X, y, alphas=3)
    assert calls.keys() == {("Ridge.fit", None), ("lasso_path", None)}


def test_scikit_learns_own_subclasses_keep_their_code():
    with ran() as calls:
        MultiTaskLasso().fit(X, X).predict(X)
        ExtraTreeRegressor().fit(X, y).predict(X)
    assert all(reason for _, reason in calls)


def test_a_subclass_is_served_unless_it_overrides_a_step():
    class Doubled(KMeans):
        def fit(self, X, y=None):
            return super().fit(2 * X)

    class Started(KMeans):
        def _init_centroids(self, X, *arguments, **options):
            self.started_ = True
            return X[: self.n_clusters]

    with ran() as calls:
        assert Doubled(1).fit(X).cluster_centers_[0] == pytest.approx(2 * X.mean(0))
        assert Started(2).fit(X).started_
    assert reasons(calls, "KMeans.fit") == {None, "Started overrides _init_centroids."}


@pytest.mark.parametrize("first", ["tool", "patch"])
def test_a_tool_that_wraps_fit_sees_it(first, monkeypatch):
    seen, fit = [], Lasso.fit

    @wraps(fit)
    def logging_fit(self, *arguments):
        seen.append(self)
        return fit(self, *arguments)

    if first == "tool":
        monkeypatch.setattr(Lasso, "fit", logging_fit)
    with ran() as calls:
        monkeypatch.setattr(Lasso, "fit", logging_fit)
        Lasso().fit(X, y)
    Lasso().fit(X, y)
    assert (len(seen), calls["Lasso.fit", None].calls) == (2, 1)


def test_the_log_gives_each_reason_once(caplog, monkeypatch):
    monkeypatch.setattr(dispatch, "_logged", set())
    with ran() as calls, caplog.at_level(logging.WARNING, "fastml"):
        for _ in range(3):
            SVC(kernel=lambda A, B: A @ B.T).fit(X, y > 0)
        with pytest.raises(ValueError, match="NaN"):
            Ridge().fit(X * np.nan, y)
    assert caplog.messages == ["SVC.fit runs on scikit-learn: The kernel is a function."]
    assert calls["SVC.fit", "The kernel is a function."].calls == 3


def test_callbacks_and_verbose_run_on_scikit_learn(capsys):
    from sklearn.callback import ScoringMonitor
    from sklearn.linear_model import LogisticRegression

    option = next(iter(inspect.signature(ScoringMonitor).parameters))  # 1.10 renamed it
    with ran() as calls:
        LogisticRegression().set_callbacks(ScoringMonitor(**{option: "accuracy"})).fit(X, y > 0)
        KMeans(2, verbose=1).fit(X)
    assert reasons(calls, "LogisticRegression.fit") == {"It has callbacks."}
    assert "Initialization complete" in capsys.readouterr().out


def test_arguments_that_only_fastml_has_are_refused():
    with ran(), pytest.raises(TypeError, match="groups"):
        MLPRegressor().fit(X, y, groups=y > 0)


def test_methods_that_depend_on_parameters():
    with ran():
        assert hasattr(MLPClassifier(), "partial_fit")
        assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")


def test_set_output():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abc"), index=range(5, 65))
    with ran() as calls, sklearn.config_context(transform_output="pandas"):
        scores = PCA(2, svd_solver="full").fit_transform(frame)
        plain = (
            PCA(2, svd_solver="full").set_output(transform="default").fit(frame).transform(frame)
        )
    assert not any(reason for _, reason in calls)
    assert (list(scores), scores.index[0], type(plain)) == (["pca0", "pca1"], 5, np.ndarray)


def test_metadata_routing():
    weights = np.arange(60.0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        expected = cross_validate(model, X, y, params={"w": weights})["test_score"]
        with ran("Ridge") as calls:
            found = cross_validate(model, X, y, params={"w": weights})["test_score"]
    assert calls["Ridge.fit", None].calls == 5
    np.testing.assert_allclose(found, expected)


def test_meta_estimators_gain():
    with ran(["DecisionTreeClassifier", "SVC"]) as calls:
        AdaBoostClassifier(n_estimators=3).fit(X, y > 0)
        BaggingClassifier(SVC(), 3, random_state=0).fit(X, y > 0)
    assert calls["DecisionTreeClassifier.fit", None].calls == calls["SVC.fit", None].calls == 3


def test_predictions_see_edits():
    with ran() as calls:
        line, centres = Ridge().fit(X, y), KMeans(2, random_state=0).fit(X)
        forest = RandomForestRegressor(3, random_state=0).fit(X, y)
        for model in line, centres, forest:
            model.predict(X)
        line.coef_[:], line.intercept_ = 0, 7.0
        centres.cluster_centers_[0] = 100
        del forest.estimators_[1:]
        forest.estimators_[0].tree_.value[:] = 7
        assert {*line.predict(X), *forest.predict(X)} == {7}
        assert set(centres.predict(X)) == {1}
    assert not any(reason for _, reason in calls)


def test_the_search_index_is_never_stale_and_ends_with_its_model():
    rows = X.copy()
    theirs = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(rows)
    with ran() as calls:
        assert theirs.kneighbors(X[:1])[1] == 0
        rows[0] += 100  # scikit-learn's model holds the caller's array
        assert theirs.kneighbors(X[:1])[1] != 0
        model = KNeighborsRegressor(1).fit(X, y)
        assert model.predict(X[:1]) == y[0]
        assert model.set_params(n_neighbors=60).predict(X[:1]) == pytest.approx(y.mean())
        model.set_params(n_neighbors=1)
        fastml.unpatch_sklearn()
        model.fit(X[::-1], y)
        fastml.patch_sklearn()
        assert model.predict(X[:1]) == y[-1]
        table = weakref.ref(model.fit(X, y)._fit_X)
        del model
        gc.collect()
        assert table() is None
    assert reasons(calls, "NearestNeighbors.kneighbors") == {None}


def test_a_search_has_its_tree_whenever_scikit_learn_needs_it():
    with ran():
        queried, stored, left = (NearestNeighbors().fit(X) for _ in range(3))
        assert queried.radius_neighbors(X[:2], np.array([0, 99.0]))[1][1].size == len(X)
        loaded = pickle.loads(pickle.dumps(stored))
    assert {model._fit_method for model in (queried, loaded, left)} == {"kd_tree"}
    assert loaded.kneighbors(X[7:8], 1)[1] == left.kneighbors(X[7:8], 1)[1] == 7


def test_a_model_opens_without_fastml(tmp_path):
    with ran():
        model = DecisionTreeClassifier().fit(X, y > 0)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, y > 0)))
    code = f"""
        import pickle, sys
        sys.modules["fastml"] = None
        model, X, y = pickle.load(open({str(tmp_path / "model")!r}, "rb"))
        print(model.score(X, y))
    """
    assert run_python(code) == "1.0"


def test_the_patch_imports_only_what_the_program_uses():
    code = """
        import sys, fastml
        fastml.patch_sklearn()
        assert not {"numpy", "joblib", "sklearn"} & sys.modules.keys()
        from sklearn.svm import SVC
        assert not [name for name in sys.modules if name.startswith("fastml.solvers")]
        SVC().fit([[0], [1]], [0, 1])
        assert "fastml.solvers.svm" in sys.modules
        assert not {"fastml.solvers.kmeans", "sklearn.ensemble", "numba"} & sys.modules.keys()
        print(type(sys.modules["sklearn.svm"].__loader__).__name__)
    """
    assert run_python(code) == "SourceFileLoader"
