"""Each class converts in both directions, to the state of a real fit and the same answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils import get_tags

from fastml import from_sklearn, to_sklearn
from fastml.cluster import DBSCAN, KMeans, MeanShift, SpectralClustering
from fastml.decomposition import NMF, PCA
from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.feature_extraction.text import CountVectorizer
from fastml.feature_selection import SelectKBest, f_regression
from fastml.linear_model import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
)
from fastml.mixture import GaussianMixture
from fastml.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml.svm import SVC, SVR
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.convert.checks import check_both_ways

RNG = np.random.default_rng(0)
X, NEW = RNG.random((2, 60, 4)) * (RNG.random((2, 60, 4)) < [1, 0.7, 0.7, 1])
REAL = X @ [3, -2, 1, 0] + RNG.normal(0, 0.1, 60)
TWO, THREE = 1 * (REAL > 1), np.array(["a", "b", "c"])[np.digitize(REAL, [0.5, 1.7])]
NETWORK = {"hidden_layer_sizes": (5, 3), "max_iter": 4, "random_state": 0}

CLASSIFIERS = [
    LogisticRegression(),
    BernoulliNB(binarize=0.5),
    GaussianNB(),
    MultinomialNB(),
    KNeighborsClassifier(weights="distance"),
    MLPClassifier(**NETWORK),
    SVC(),
    DecisionTreeClassifier(),
    RandomForestClassifier(3, random_state=0),
    SelectKBest(k=2),
]
REGRESSORS = [
    ElasticNet(0.01),
    ElasticNetCV(alphas=3, l1_ratio=[0.5, 1.0], cv=2),
    Lasso(0.01),
    LassoCV(alphas=3, cv=2),
    LinearRegression(),
    Ridge(),
    KNeighborsRegressor(),
    MLPRegressor(**NETWORK),
    SVR(),
    DecisionTreeRegressor(),
    RandomForestRegressor(3, random_state=0),
]
UNSUPERVISED = [
    DBSCAN(0.35, min_samples=3),
    KMeans(3, random_state=0),
    MeanShift(bandwidth=0.6, bin_seeding=True),
    SpectralClustering(2, n_init=1, random_state=0),
    NMF(2, tol=1e-12, max_iter=300, random_state=0),
    PCA(2, random_state=0),
    GaussianMixture(2, random_state=0),
    NearestNeighbors(),
]
CASES = [
    *((model, THREE) for model in CLASSIFIERS),
    *((model, REAL) for model in REGRESSORS),
    *((model, None) for model in UNSUPERVISED),
]


def each(cases):
    ids = [" ".join(repr(model).split()).partition(" at 0x")[0] for model, _ in cases]
    return pytest.mark.parametrize(("model", "y"), cases, ids=ids)


def tolerance(model):
    """NMF's `transform` iterates, and scikit-learn's distances by products cancel."""
    return 1e-5 if isinstance(model, NMF) else 1e-7


@each(CASES)
def test_arrays(model, y):
    check_both_ways(model, X, y, queries=NEW, tolerance=tolerance(model))


@each(CASES)
def test_frames(model, y):
    frame, new = (pd.DataFrame(rows, columns=list("wxyz")) for rows in (X, NEW))
    for converted in check_both_ways(model, frame, y, queries=new, tolerance=tolerance(model)):
        assert converted.feature_names_in_.tolist() == list("wxyz")


@each([case for case in CASES if get_tags(case[0]).input_tags.sparse])
def test_sparse_rows(model, y):
    rows, new = sparse.csr_array(X), sparse.csr_array(NEW)
    # scikit-learn solves these by iterations, and reports other things.
    unlike = {LinearRegression: ("rank_", "singular_"), Ridge: ("n_iter_",)}.get(type(model), ())
    check_both_ways(model, rows, y, queries=new, tolerance=tolerance(model), unlike=unlike)


@each(CASES)
@pytest.mark.filterwarnings("ignore:Maximum number of iterations")  # NMF's tol is past float32
def test_float32(model, y):
    rows, new = X.astype(np.float32), NEW.astype(np.float32)
    y = y.astype(np.float32) if y is REAL else y
    unlike = {
        # These two keep no trace of their input's type.
        GaussianNB: ("class_count_", "class_prior_", "theta_", "var_", "epsilon_"),
        KNeighborsRegressor: ("_y",),
        MLPClassifier: ("loss_", "loss_curve_", "best_loss_"),  # their type differs by release
    }.get(type(model), ())
    check_both_ways(model, rows, y, queries=new, tolerance=1e-3, unlike=unlike)


@each([(model, TWO) for model in CLASSIFIERS])
def test_two_classes(model, y):
    check_both_ways(model, X, y, queries=NEW)


@each(
    [
        (model, np.c_[REAL, X[:, 3]])
        for model in REGRESSORS
        if get_tags(model).target_tags.multi_output
    ]
    + [(MLPRegressor(**NETWORK), np.c_[REAL, X[:, 3]])]
    + [(MLPClassifier(**NETWORK), np.c_[TWO, X[:, 3] > 0.5])]
    + [
        (model, np.c_[TWO, np.digitize(X[:, 3], [0.3, 0.6])])
        for model in CLASSIFIERS
        if get_tags(model).target_tags.multi_output
    ]
)
def test_several_targets(model, y):
    check_both_ways(model, X, y, queries=NEW)


@each(
    [
        (Lasso(0.01, fit_intercept=False), REAL),
        (LinearRegression(fit_intercept=False), REAL),
        (LogisticRegression(C=3, l1_ratio=1.0, random_state=0), THREE),
        (LogisticRegression(C=np.inf, fit_intercept=False), 1 * (X[:, 3] > 0.5)),
        (SVC(kernel="linear"), TWO),
        (SVC(kernel="linear", decision_function_shape="ovo"), THREE),
        (SVC(kernel="poly", gamma=2, coef0=1.0, class_weight="balanced", break_ties=True), THREE),
        (SVR(kernel="linear", gamma="auto"), REAL),
        (SVR(epsilon=100), REAL),
        (MLPClassifier(solver="lbfgs", **NETWORK), THREE),
        (MLPClassifier(solver="sgd", early_stopping=True, **NETWORK), TWO),
        (MLPRegressor("poisson", **NETWORK), np.exp(REAL)),
        (KNeighborsClassifier(p=3), THREE),
        (KNeighborsRegressor(metric="cosine", algorithm="kd_tree"), REAL),
        (NearestNeighbors(metric_params={"w": np.arange(1.0, 5)}), None),
        (NearestNeighbors(metric="seuclidean", metric_params={"V": np.arange(1.0, 5)}), None),
        (DecisionTreeRegressor(max_leaf_nodes=9), REAL),
        (DecisionTreeClassifier(splitter="random"), TWO),
        (RandomForestRegressor(20, oob_score=True, random_state=0), REAL),
        (RandomForestClassifier(20, oob_score=True, class_weight="balanced", random_state=0), TWO),
        (RandomForestClassifier(3, bootstrap=False, random_state=0), TWO),
        (KMeans(3, init=X[:3]), None),
        (GaussianMixture(2, covariance_type="diag", random_state=0), None),
        (SelectKBest(f_regression, k=2), REAL),
    ]
)
def test_options(model, y):
    check_both_ways(model, X, y, queries=NEW, tolerance=1e-7)


@each([(SVC(kernel="linear"), TWO), (SVC(kernel="linear"), THREE), (SVR(kernel="linear"), REAL)])
def test_sparse_linear_machines(model, y):
    check_both_ways(model, sparse.csr_array(X), y, queries=sparse.csr_array(NEW))


def test_paths_through_a_tree_that_scikit_learn_grew_best_first():
    theirs = to_sklearn(DecisionTreeRegressor(max_leaf_nodes=20)).fit(X, REAL)
    assert (from_sklearn(theirs).decision_path(NEW) != theirs.decision_path(NEW)).nnz == 0


def test_thresholds_drawn_between_adjacent_float32_values():
    rows = (2**23 + np.arange(60, dtype=np.float32))[:, None]
    check_both_ways(DecisionTreeRegressor(splitter="random"), rows, REAL, queries=rows + 0.5)


def test_a_callable_kernel():
    check_both_ways(SVC(kernel=np.inner), X, THREE, queries=NEW, unlike=["n_features_in_"])


@each([(SVC(kernel="precomputed"), THREE), (KNeighborsClassifier(metric="precomputed"), THREE)])
def test_precomputed(model, y):
    check_both_ways(model, X @ X.T, y, queries=NEW @ X.T)


@each([(DecisionTreeClassifier(), THREE), (RandomForestRegressor(3, random_state=0), REAL)])
def test_missing_values(model, y):
    rows, new = (np.where(each > 0.85, np.nan, each) for each in (X, NEW))
    check_both_ways(model, rows, y, queries=new)


@pytest.mark.parametrize(
    "options",
    [
        {"token_pattern": r"\w+", "stop_words": "english", "ngram_range": (1, 2)},
        {"analyzer": "char_wb", "ngram_range": (2, 3)},
        {"token_pattern": r"\w\w+", "vocabulary": ["not", "pain"]},
    ],
)
def test_texts(options):
    texts = ["It isn't the pain, but not a fever", "No fever in the night", "Pain in the left knee"]
    check_both_ways(CountVectorizer(**options), texts, queries=[*texts, "not the knee pain"])
