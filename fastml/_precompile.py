"""Fills Numba's cache ahead of time, by fitting every family of models to small tables.

A kernel is compiled for each combination of its arguments' types. So each model sees float32 and
float64, dense and sparse, with and without weights, in shapes that reach each of its routes.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fastml import (
    cluster,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    metrics,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    rl,
    svm,
    tree,
)
from fastml._backend import kernels
from fastml._runtime.compile_notice import compile_notice
from fastml._runtime.config import config_context
from fastml._runtime.progress import progress
from fastml.feature_extraction import signal
from fastml.solvers.evaluation import bootstrap_risk_scores, stratified_subject_folds
from fastml.solvers.rl import fit_q_learning

SMALL, TALL, BROAD, WIDE, LARGE = (60, 3), (3000, 3), (1500, 80), (60, 3000), (20_000, 80)
ANSWERS = "predict", "predict_proba", "transform", "score_samples", "kneighbors", "decision_path"


def _tables(shapes: Iterable[tuple[int, int]]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield tables of non-negative values in each form, with a real target and any weights."""
    rng = np.random.default_rng(0)
    for shape, dtype in product(shapes, (np.float64, np.float32)):
        X = (rng.random(shape) * (rng.random(shape) < 0.3)).astype(dtype)
        y = X[:, :20].sum(1) + rng.random(len(X))
        yield X, y, None
        yield np.asfortranarray(X), y, 1 + rng.random(len(X))
        yield sparse.csr_array(X), y, None


def _fit_and_answer(shapes: Iterable[tuple[int, int]], *models: Any) -> None:
    for (X, y, weights), template in product(_tables(shapes), models):
        if sparse.issparse(X) and not get_tags(template).input_tags.sparse:
            continue
        options = {"sample_weight": weights} if has_fit_parameter(template, "sample_weight") else {}
        ranks = y.argsort().argsort()
        targets = [ranks * k // len(y) for k in (2, 3)] if is_classifier(template) else [y]
        for target in targets:
            model = clone(template).fit(X, target, **options)
            for method, rows in product(ANSWERS, (X, X[:1])):
                if hasattr(model, method):
                    getattr(model, method)(rows)


def _cluster() -> None:
    _fit_and_answer(
        (SMALL, TALL, BROAD, WIDE),
        *(cluster.KMeans(k, max_iter=5, random_state=0) for k in (3, 40)),
        *(cluster.DBSCAN(0.1, metric=metric) for metric in ("euclidean", "manhattan")),
    )
    _fit_and_answer([(3000, 300)], cluster.KMeans(200, max_iter=3, random_state=0))
    _fit_and_answer([(20_000, 3)], cluster.KMeans(50, max_iter=3, random_state=0))
    for metric in "euclidean", "canberra":
        rows = np.random.default_rng(0).random(SMALL)
        cluster.HDBSCAN(metric=metric, store_centers="medoid").fit(rows).predict(rows)
    _fit_and_answer([(200, 3)], cluster.MeanShift(bandwidth=0.3))


def _decomposition() -> None:
    models = decomposition.PCA(2), decomposition.NMF(2, max_iter=3)
    _fit_and_answer((SMALL, BROAD, WIDE), *models)


def _metrics() -> None:
    for (X, y, _), metric in product(_tables([SMALL]), ("euclidean", "manhattan")):
        metrics.silhouette_score(X, y > np.median(y), metric=metric)
    rows = np.arange(8)
    metrics.silhouette_score(np.eye(8), rows % 2, metric="canberra")
    bootstrap_risk_scores(rows % 2 == 1, [rows / 8], np.ones(8), rows, 2, np.random.RandomState(0))


def _model_selection() -> None:
    stratified_subject_folds(np.arange(8) % 2, np.arange(8), 2, None)


def _feature_selection() -> None:
    for X, y, _ in _tables([SMALL]):
        feature_selection.f_classif(X, y > np.median(y))
        if not sparse.issparse(X):
            feature_selection.information_gain(X, y > np.median(y))


def _linear_model() -> None:
    _fit_and_answer(
        (SMALL, BROAD, WIDE),
        linear_model.Ridge(),
        linear_model.RidgeCV(),
        linear_model.Lasso(1e-3),
        linear_model.LogisticRegression(),
        linear_model.LogisticRegression(l1_ratio=0.5),
        svm.LinearSVC(),
    )
    for X, y, _ in _tables([SMALL]):  # many classes take matrix products
        linear_model.LogisticRegression().fit(X, np.arange(len(y)) % 8)
    _fit_and_answer([(500, 4200)], linear_model.Lasso(3e-4))
    _fit_and_answer([WIDE], linear_model.ElasticNet(0.1, l1_ratio=0.01))
    # Only a sweep over thousands of active columns would reach this kernel.
    one, rows = np.ones(1), np.zeros(1, np.intp)
    kernels.linear.coordinate_descent.subtract_rows(one[None], 0, rows, one, one.copy())
    for X, y, _ in _tables([SMALL]):
        linear_model.lasso_path(X, np.column_stack([y, -y]), alphas=[1e-3])


def _with_gaps(dtype: type) -> Any:
    X: Any = np.random.default_rng(0).random(SMALL).astype(dtype)
    X[::4, 1] = np.nan
    return X


def _impute() -> None:
    for metric in "nan_euclidean", lambda a, b, missing_values: 1.0:
        impute.KNNImputer(metric=metric).fit_transform(_with_gaps(np.float64))


def _mixture() -> None:
    for X in map(_with_gaps, (np.float64, np.float32)):
        mixture.GaussianMixture(2, max_iter=2).fit(X).impute(X)
    kinds = "full", "tied", "diag", "spherical"
    models = (mixture.GaussianMixture(2, covariance_type=kind, max_iter=2) for kind in kinds)
    _fit_and_answer((SMALL, BROAD), *models)
    _fit_and_answer([(60, 800)], mixture.GaussianMixture(max_iter=1))


def _neighbors() -> None:
    search = neighbors.NearestNeighbors(metric="nan_euclidean").fit(_with_gaps(np.float64))
    search.kneighbors()
    search.radius_neighbors()
    models = (neighbors.KNeighborsRegressor(p=p) for p in (1, 2))
    _fit_and_answer((SMALL, TALL, BROAD, WIDE), *models)


def _neural_network() -> None:
    models = (neural_network.MLPRegressor(max_iter=2, solver=name) for name in ("adam", "sgd"))
    _fit_and_answer([BROAD], *models, neural_network.MLPClassifier(max_iter=2))


class _CoinToss:
    """A live environment whose episodes end at once."""

    n_states = n_actions = 2

    def reset(self, seed: int | None) -> int:
        return 0

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        return 1, float(action), True, False


def _reinforcement_learning() -> None:
    """Plan and learn on random graphs, of which the larger is solved iteratively."""
    rng = np.random.default_rng(0)
    for n_states in 5, 5000:
        outcomes = product(range(n_states), (0, 1), (False, False, False, True))
        problem = rl.MDP.from_outcomes(
            [(at, action, 0.25, rng.integers(n_states), -1, ends) for at, action, ends in outcomes]
        )
        for planner, gamma in product((rl.ValueIteration, rl.PolicyIteration), (0.9, 1)):
            planner(gamma=gamma).fit(problem)
    for learner in rl.QLearning, rl.MonteCarloControl:
        policy = learner(n_episodes=2).fit(problem).policy_
    rl.MonteCarloEvaluation(policy, n_episodes=2).fit(problem)
    fit_q_learning(_CoinToss(), 0.9, n_episodes=2)


def _signals() -> None:
    for X, _, _ in _tables([BROAD]):
        if not sparse.issparse(X):
            signal.SignalFeatures().fit_transform(X)


def _svm() -> None:
    _fit_and_answer((SMALL, TALL, BROAD), svm.SVC(), svm.SVC(kernel="linear"), svm.SVR())
    noise = np.random.default_rng(0).random((6000, 65))
    for X in noise[:, 1:], noise[:, 1:].astype(np.float32):
        svm.SVC().fit(X, noise[:, 0] > 0.5)  # so many support vectors that kernel rows are cached
    for X, y, _ in _tables([SMALL, TALL]):
        svm.SVC().fit(X, np.arange(len(y)) % 6)
        if not sparse.issparse(X):
            svm.SVR(kernel="precomputed").fit(X @ X.T, y).predict(X[:20] @ X.T)


def _trees() -> None:
    classifiers = (tree.DecisionTreeClassifier(criterion=name) for name in ("gini", "entropy"))
    criteria = "squared_error", "absolute_error"
    regressors = (tree.DecisionTreeRegressor(criterion=name, max_depth=3) for name in criteria)
    _fit_and_answer((SMALL, BROAD), *classifiers, *regressors, tree.C45Classifier())
    _fit_and_answer([LARGE], tree.DecisionTreeClassifier(max_depth=2, max_features=9))
    tree.C45Classifier().fit([["a"], ["b"]] * 4, [0, 1] * 4)


def _ensembles() -> None:
    forests = ensemble.RandomForestClassifier(2), ensemble.RandomForestRegressor(2)
    _fit_and_answer((SMALL, BROAD), *forests)
    _fit_and_answer([TALL], ensemble.GradientBoostingClassifier(n_estimators=2))
    X = np.random.default_rng(0).integers(9, size=LARGE).astype(float)
    for n_threads in 1, 2:  # one grows a tree in a single call, and two a level at a time
        with config_context(n_threads=n_threads):
            model = ensemble.GradientBoostingRegressor(n_estimators=2, categorical_features=[0])
            model.fit(X, X[:, 0]).predict(X)
    ensemble.ExtraTreesRegressor(2).fit(X[:60], X[:60, 0])


FAMILIES: dict[str, Callable[[], None]] = {
    "cluster": _cluster,
    "decomposition": _decomposition,
    "ensemble": _ensembles,
    "feature_extraction": _signals,
    "feature_selection": _feature_selection,
    "impute": _impute,
    "linear_model": _linear_model,
    "metrics": _metrics,
    "mixture": _mixture,
    "model_selection": _model_selection,
    "naive_bayes": partial(
        _fit_and_answer,
        [SMALL, LARGE],
        naive_bayes.GaussianNB(),
        naive_bayes.MultinomialNB(),
        naive_bayes.BernoulliNB(),
    ),
    "neighbors": _neighbors,
    "neural_network": _neural_network,
    "preprocessing": partial(_fit_and_answer, [BROAD], preprocessing.RowStandardizer()),
    "rl": _reinforcement_learning,
    "svm": _svm,
    "tree": _trees,
}


def precompile(packages: list[str]) -> None:
    """Compile the Numba kernels of these public packages."""
    compile_notice.is_wanted = False
    with (
        config_context(backend="numba"),
        warnings.catch_warnings(action="ignore"),  # these fits are not meant to converge
        progress("Compiling", len(packages), verbose=1) as advance,
    ):
        for name in packages:
            FAMILIES[name]()
            advance()
