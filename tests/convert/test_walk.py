"""The conversions descend into other estimators, carry settings, and refuse what would differ."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition, ensemble, linear_model, manifold, neighbors, svm, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import RFE, RFECV, SelectPercentile
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.metadata_routing import get_routing_for_object

from fastml import from_sklearn, to_sklearn
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.ensemble import RandomForestRegressor
from fastml.exceptions import UnsupportedOptionError
from fastml.feature_extraction.text import CountVectorizer
from fastml.feature_selection import SelectKBest, f_classif, information_gain
from fastml.linear_model import Lasso, LogisticRegression, Ridge
from fastml.mixture import GaussianMixture
from fastml.model_selection import StratifiedGroupKFold
from fastml.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from fastml.neighbors import NearestNeighbors
from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml.svm import SVC
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tests.convert.checks import assert_same_answers, fitted

X = np.random.default_rng(0).random((60, 4))
REAL = X @ [3, -2, 1, 0]
y = np.digitize(REAL, [0.6, 1.4])
FRAME = pd.DataFrame(X, columns=list("abcd"))

META_ESTIMATORS = [
    make_pipeline(
        make_column_transformer((PCA(1), [0, 1]), remainder=StandardScaler()), LogisticRegression()
    ),
    GridSearchCV(Pipeline([("last", SVC())]), {"last": [SVC(), GaussianNB()]}, cv=2),
    CalibratedClassifierCV(SVC(), cv=2),
    OneVsRestClassifier(LogisticRegression()),
    RFE(SVC(kernel="linear")),
    TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
    ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=1), n_estimators=3),
    ensemble.BaggingRegressor(DecisionTreeRegressor(), 2, random_state=0),
    ensemble.StackingClassifier([("a", GaussianNB())], LogisticRegression(), cv=2),
    ensemble.VotingRegressor([("a", Ridge()), ("b", RandomForestRegressor(2, random_state=0))]),
]


@pytest.mark.parametrize("model", META_ESTIMATORS, ids=lambda model: type(model).__name__)
def test_meta_estimators(model):
    ours = fitted(model, X, y)
    before, theirs = pickle.dumps(ours), to_sklearn(ours)
    assert pickle.dumps(ours) == before
    assert b"fastml" not in pickle.dumps(theirs)
    assert_same_answers(ours, theirs, X)
    refitted = fitted(theirs, X, y)
    back = from_sklearn(refitted)
    assert repr(back) == repr(from_sklearn(to_sklearn(model)))
    assert b"fastml" in pickle.dumps(back)
    assert_same_answers(refitted, back, X)


def test_a_model_that_is_held_twice_stays_one():
    theirs = to_sklearn(ensemble.VotingRegressor([("a", Ridge())]).fit(X, REAL))
    assert theirs.estimators_[0] is theirs.named_estimators_["a"]


def test_lambdas_and_frozen_models_pass():
    steps = FunctionTransformer(lambda rows: 2 * rows), FrozenEstimator(PCA(2).fit(X)), Ridge()
    ours = make_pipeline(*steps).fit(X, REAL)
    theirs = to_sklearn(ours)
    assert type(theirs[1].estimator) is decomposition.PCA
    assert_allclose(theirs.predict(X), ours.predict(X))


def test_fastmls_splitter_and_scores_give_way_to_scikit_learns():
    groups = np.arange(60) // 3
    steps = SelectPercentile(f_classif, percentile=75), LogisticRegression()
    grid = {"logisticregression__random_state": [0]}
    folds = StratifiedGroupKFold(2)
    for ours in GridSearchCV(make_pipeline(*steps), grid, cv=folds), RFECV(steps[1], cv=folds):
        theirs = to_sklearn(ours.fit(X, y, groups=groups))
        assert b"fastml" not in pickle.dumps(theirs)
        assert_allclose(theirs.predict_proba(X), ours.predict_proba(X))
        assert_array_equal(
            next(theirs.cv.split(X, y, groups))[1], next(folds.split(X, y, groups))[1]
        )


def test_folds_that_were_given_as_a_generator_pass():
    theirs = linear_model.LassoCV(alphas=3, cv=KFold(2).split(X)).fit(X, REAL)
    assert_allclose(to_sklearn(from_sklearn(theirs)).predict(X), theirs.predict(X))


def test_a_constant_column_favours_no_class():
    rows, new = np.c_[X, np.ones(60)], np.c_[X, 1e9 * X[:, 0]]
    ours = GaussianNB().fit(rows, y)
    theirs = to_sklearn(ours)
    assert_allclose(theirs.predict_proba(new), ours.predict_proba(new))
    assert_array_equal(from_sklearn(theirs).var_, ours.var_)


def test_no_array_is_shared():
    ours = Ridge().fit(X, REAL)
    theirs = to_sklearn(ours)
    assert not np.shares_memory(ours.coef_, theirs.coef_)
    assert not np.shares_memory(from_sklearn(theirs).coef_, theirs.coef_)
    grown = DecisionTreeRegressor().fit(X, REAL)
    assert not np.shares_memory(grown.tree_.value, to_sklearn(grown).tree_.value)


def test_it_opens_without_fastml():
    ours = make_pipeline(SelectKBest(k=3), RandomForestRegressor(2, random_state=0)).fit(X, y)
    program = (
        "import pickle, sys; sys.modules['fastml'] = None;"
        "model, X = pickle.load(sys.stdin.buffer); print(model.predict(X).sum())"
    )
    stored = pickle.dumps((to_sklearn(ours), X))
    done = subprocess.run([sys.executable, "-c", program], input=stored, capture_output=True)
    assert float(done.stdout) == pytest.approx(ours.predict(X).sum())


def test_the_models_that_an_estimator_made_for_itself_stay():
    subclass = type("Boosted", (ensemble.GradientBoostingRegressor,), {})
    boosted = subclass(n_estimators=2, init=linear_model.Ridge())
    theirs = make_pipeline(manifold.Isomap(), decomposition.PCA(), boosted)
    ours = from_sklearn(theirs.fit(X, REAL))
    assert type(ours[1]) is PCA
    assert type(ours[2].estimators_[0, 0]) is tree.DecisionTreeRegressor
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_unusual_fits_of_scikit_learn_can_be_stored():
    no_vectors = svm.SVR(epsilon=99).fit(sparse.csr_array(X), REAL)
    search = neighbors.NearestNeighbors().fit(neighbors.KDTree(X))
    ours = pickle.loads(pickle.dumps([from_sklearn(no_vectors), from_sklearn(search)]))
    assert_allclose(ours[0].predict(X), no_vectors.predict(X))
    assert_same_answers(ours[1], search, X)


def test_output_requests_and_notes_are_carried():
    with sklearn.config_context(enable_metadata_routing=True):
        ours = KMeans(2).set_output(transform="pandas").set_fit_request(sample_weight="w")
        ours.fit(FRAME).cohort = "2026"
        for model in to_sklearn(ours), clone(to_sklearn(ours)), from_sklearn(to_sklearn(ours)):
            assert get_routing_for_object(model).fit.requests["sample_weight"] == "w"
            assert model.fit_transform(FRAME).columns.tolist() == ["kmeans0", "kmeans1"]
        assert to_sklearn(ours).cohort == "2026"
        assert b"fastml" not in pickle.dumps(to_sklearn(ours))
        with pytest.raises(UnsupportedOptionError, match="no sample_weight in fit"):
            to_sklearn(GaussianMixture().set_fit_request(sample_weight=True))


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_network_trains_on_in_the_other_library(solver):
    options = {"solver": solver, "shuffle": False, "learning_rate": "invscaling", "batch_size": 20}
    ours = MLPClassifier((4,), random_state=0, **options).partial_fit(X, y, classes=[0, 1, 2])
    theirs = to_sklearn(ours).partial_fit(X, y)
    back = from_sklearn(theirs).partial_fit(X, y)
    assert_same_answers(ours.partial_fit(X, y), theirs, X)
    assert_same_answers(ours.partial_fit(X, y), back, X)
    assert_allclose(back.loss_curve_, ours.loss_curve_)


@pytest.mark.parametrize("model", [GaussianNB(), MultinomialNB()])
def test_naive_bayes_learns_on_in_the_other_library(model):
    theirs = to_sklearn(clone(model).fit(X[:20], y[:20])).partial_fit(X[20:40], y[20:40])
    back = from_sklearn(theirs).partial_fit(X[40:], y[40:])
    assert_same_answers(back, clone(model).fit(X, y), X, 1e-5)


def test_kmeans_learns_on_from_scikit_learns_clusters():
    ours = KMeans(3, random_state=0).fit(X[:40])
    back = from_sklearn(to_sklearn(ours))
    assert_same_answers(back.partial_fit(X[40:]), ours.partial_fit(X[40:]), X)


@pytest.mark.parametrize("weights", [None, np.full(60, 2.0), np.arange(60.0)])
def test_a_forest_knows_its_rows_and_grows_on(weights):
    ours = RandomForestRegressor(2, random_state=0, warm_start=True).fit(X, REAL, weights)
    theirs = to_sklearn(ours)
    for model in theirs, from_sklearn(theirs):
        drawn = np.sort(model.estimators_samples_)
        assert_array_equal(drawn, ours.estimators_samples_)
        grown = model.set_params(n_estimators=3).fit(X, REAL, weights)
        assert len({each.random_state for each in grown.estimators_}) == 3


def test_a_forest_names_no_wrong_rows():
    weights = np.arange(60.0) % 2
    with pytest.raises(AttributeError):
        _ = to_sklearn(RandomForestRegressor(2).fit(X, REAL, weights)).estimators_samples_
    with pytest.raises(ValueError, match="unknown"):
        _ = from_sklearn(
            ensemble.RandomForestRegressor(2).fit(X, REAL, weights)
        ).estimators_samples_


@pytest.mark.parametrize("unit", [1e-3, -1.0, 3e5])
def test_rows_beside_a_threshold_go_the_same_way(unit):
    theirs = tree.DecisionTreeRegressor(random_state=0).fit(unit * X[:, :1], REAL)
    ours = DecisionTreeRegressor().fit(unit * X[:, :1], REAL)
    for a, b in (theirs, from_sklearn(theirs)), (ours, to_sklearn(ours)):
        thresholds = np.r_[a.tree_.threshold, b.tree_.threshold]
        near = np.outer(thresholds, 1 + np.r_[-12:13] * 1e-8).ravel()
        rows = np.r_[near, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)]
        assert_array_equal(a.apply(rows[:, None]), b.apply(rows[:, None]))
        assert (a.decision_path(X[:, :1]) != b.decision_path(X[:, :1])).nnz == 0


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), RandomForestRegressor(2)])
def test_a_split_that_float32_cannot_express_is_refused(model):
    times = pd.DataFrame({"time": 1.7e9 + np.arange(60.0)})
    ours = clone(model).fit(times, REAL)
    with pytest.raises(UnsupportedOptionError, match="column 'time' that float32 cannot"):
        to_sklearn(make_pipeline(ours))
    far = pd.DataFrame({"time": [0, 2e9]})
    assert_array_equal(to_sklearn(ours, round_splits=True).predict(far), ours.predict(far))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounded_splits_keep_rows_of_short_decimals_on_their_side(dtype):
    rows = (np.arange(-99, 100)[:, None] / 10).astype(dtype)
    values = rows[::2, 0].astype(np.float64)
    ours = DecisionTreeRegressor().fit(rows[::2], values)
    thresholds, splits = ours.tree_.threshold, ours.tree_.feature >= 0
    above = np.searchsorted(values, thresholds[splits])
    thresholds[splits] = (values[above - 1] + values[above]) / 2  # as release 0.1.0 placed them
    before = thresholds.copy()
    assert_array_equal(to_sklearn(ours, round_splits=True).apply(rows), ours.apply(rows))
    assert_array_equal(thresholds, before)


@pytest.mark.parametrize(
    ("model", "lost"),
    [
        (Lasso(0.01, penalty_weights=[0, 1, 1, 1]), "penalty_weights"),
        (SelectKBest(information_gain, k=2), "score_func"),
    ],
)
def test_what_only_a_fit_uses_is_dropped_from_a_fitted_model(model, lost):
    with pytest.raises(UnsupportedOptionError, match=lost):
        to_sklearn(model)
    ours = fitted(model, X, y)
    with pytest.warns(UserWarning, match=f"{lost}.* a new fit of it will differ"):
        assert_same_answers(ours, to_sklearn(ours), X)


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize(
    "options", [{"C": 0.5}, {"alpha": 2.0, "solver": "auto"}, {"penalty": "l1", "C": 0.5}]
)
def test_a_refit_has_the_same_penalty(options):
    ours = LogisticRegression(tol=1e-9, max_iter=5000, random_state=0, **options)
    assert_allclose(to_sklearn(ours).fit(X, y > 0).coef_, ours.fit(X, y > 0).coef_, atol=1e-4)


class Mine(Ridge):
    pass


DATES = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=60)})
REFUSED = {
    "dates or durations": lambda: Ridge().fit(DATES, REAL),
    "no counterpart of fastml's C45Classifier": lambda: make_pipeline(PCA(), C45Classifier()),
    "Mine extends fastml's Ridge": lambda: Mine().fit(X, REAL),
    "kernel has changed": lambda: SVC().fit(X, y).set_params(kernel="poly"),
    "sparse rows by the metric": lambda: NearestNeighbors(p=np.inf).fit(sparse.eye_array(60)),
    "one class": lambda: fitted(MLPClassifier(2, max_iter=1), X, 0 * y),
    "NaN": lambda: MultinomialNB(alpha=0).fit(np.eye(2), [0, 1]),
    "probabilities are zero": lambda: BernoulliNB(alpha=0).fit(np.ones((2, 1)), [0, 1]),
    "variances are zero": lambda: GaussianNB(var_smoothing=0).partial_fit(X, y, range(4)),
    "next to no variance": lambda: PCA(whiten=True).fit(np.c_[X, np.ones(60)]),
    "prior but no rows": lambda: GaussianNB(priors=[0.25] * 4).partial_fit(X, y, range(4)),
    "no stemmer": lambda: CountVectorizer(stemmer="english"),
    "own rules": CountVectorizer,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_to_sklearn_refuses(reason):
    model = REFUSED[reason]()
    with pytest.raises(UnsupportedOptionError, match=reason):
        to_sklearn(model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_from_sklearn_refuses():
    refused = {
        "no counterpart of StandardScaler": StandardScaler(),
        "Frobenius": fitted(decomposition.NMF(2, solver="mu", beta_loss=1, max_iter=2), X),
        "probability=True": svm.SVC(probability=True).fit(X, y),
        "next to no variance": decomposition.PCA(whiten=True).fit(np.c_[X, np.ones(60)]),
        "does not go with 3 classes": svm.LinearSVC().fit(X, y, sample_weight=y != 1),
        "no counterpart of Theirs": type("Theirs", (linear_model.Ridge,), {})(),
    }
    for reason, model in refused.items():
        with pytest.raises(UnsupportedOptionError, match=reason):
            from_sklearn(model)


@pytest.mark.parametrize("convert", [to_sklearn, from_sklearn])
@pytest.mark.parametrize("model", [None, MLPRegressor, [Ridge()]])
def test_only_an_estimator_is_taken(convert, model):
    with pytest.raises(TypeError, match="must be an estimator"):
        convert(model)
