"""Under the patch, each parameter means what it does to scikit-learn."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, decomposition, linear_model, naive_bayes, neighbors, svm
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests.patch.checks import assert_close, check_same, ran, reasons

rng = np.random.default_rng(0)
LABELS = rng.choice(3, 150, p=[0.5, 0.3, 0.2])
X = np.abs(rng.normal(size=(150, 4)) + 2.0 * np.eye(3, 4)[LABELS] + 1)
TARGET = X @ [1, -2, 0, 0.5] + rng.normal(0, 0.3, 150)
WEIGHTS = rng.integers(4, size=150) * (1.0 + LABELS)
TIGHT = {"tol": 1e-10, "max_iter": 10_000}
SHALLOW = {"max_depth": 2, "min_samples_leaf": 0.1, "random_state": 0}
NETWORK = {"hidden_layer_sizes": (5,), "max_iter": 5, "random_state": 0}

MODELS = [
    cluster.DBSCAN(1.2),
    cluster.KMeans(3, init=X[:3], max_iter=2),
    cluster.MeanShift(),
    decomposition.PCA(3, whiten=True, svd_solver="full"),
    linear_model.ElasticNet(0.1, **TIGHT),
    linear_model.ElasticNetCV(alphas=4, l1_ratio=[0.3, 0.9], **TIGHT),
    linear_model.Lasso(0.1, **TIGHT),
    linear_model.LassoCV(alphas=4, **TIGHT),
    linear_model.LinearRegression(),
    linear_model.LogisticRegression(class_weight="balanced", **TIGHT),
    linear_model.Ridge(),
    GaussianMixture(2, means_init=X[:2], random_state=0),
    naive_bayes.BernoulliNB(binarize=1.5),
    naive_bayes.GaussianNB(var_smoothing=0.1),
    naive_bayes.MultinomialNB(),
    neighbors.KNeighborsClassifier(weights="distance"),
    neighbors.KNeighborsRegressor(p=1),
    neighbors.NearestNeighbors(),
    MLPClassifier(**NETWORK),
    MLPRegressor(**NETWORK),
    svm.SVC(class_weight="balanced", tol=1e-9),
    svm.SVR(tol=1e-9),
    DecisionTreeClassifier(class_weight="balanced", **SHALLOW),
    DecisionTreeRegressor(**SHALLOW),
    RandomForestClassifier(3, bootstrap=False, max_features=None, **SHALLOW),
    RandomForestRegressor(3, bootstrap=False, **SHALLOW),
]


def each(*names):
    chosen = [m for m in MODELS if type(m).__name__ in names or not names]
    return pytest.mark.parametrize("model", chosen, ids=lambda model: type(model).__name__)


def y_for(model):
    return LABELS if is_classifier(model) else TARGET


@each()
def test_float64(model):
    check_same(model, X, y_for(model), tol=1e-4)


@each()
def test_float32_gives_the_same_types(model):
    model = clone(model)
    if "CV" in type(model).__name__ or isinstance(model, linear_model.ElasticNet):
        model.set_params(tol=1e-5)
    check_same(model, X.astype(np.float32), y_for(model), tol=1e-2, skip=["loss_", "best_loss_"])


@each()
def test_a_frame_with_labels_of_text(model):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    y = np.array(list("xyz"), object)[LABELS] if is_classifier(model) else TARGET.tolist()
    check_same(model, frame, y, tol=1e-4)


@each("Lasso", "LogisticRegression", "MultinomialNB", "KNeighborsRegressor", "SVC", "KMeans")
def test_sparse_rows(model):
    check_same(model, sparse.coo_array(X), y_for(model), tol=1e-4)


WEIGHED = "GaussianNB", "Lasso", "LogisticRegression", "MultinomialNB", "Ridge", "SVC", "SVR"


@each(*WEIGHED, "DecisionTreeClassifier", "DecisionTreeRegressor", "RandomForestRegressor")
def test_sample_weights(model):
    of_rows = "support_", "support_vectors_", "dual_coef_"  # scikit-learn's skip rows of no weight
    check_same(model, X, y_for(model), tol=1e-4, skip=of_rows, sample_weight=WEIGHTS)


@each()
@pytest.mark.parametrize("fault", ["infinity", "text", "one dimension", "columns", "unfitted"])
def test_bad_input_gets_scikit_learns_error(model, fault):
    bad = {"infinity": X + [0, 0, 0, np.inf], "text": X.astype(str) + "x", "one dimension": X[:, 0]}
    method = next((name for name in ("predict", "transform") if hasattr(model, name)), None)
    if fault not in bad and method is None:
        return

    def error():
        with pytest.raises((ValueError, TypeError)) as caught, warnings.catch_warnings():  # noqa: PT012
            warnings.simplefilter("ignore")
            fitted = clone(model)
            if fault != "unfitted":
                fitted.fit(bad.get(fault, X), y_for(model))
            getattr(fitted, method)(X[:, :3])
        return caught.type, str(caught.value)

    expected = error()
    with ran():
        assert error() == expected


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (linear_model.LogisticRegression(l1_ratio=1, solver="lbfgs"), X),
        (linear_model.LogisticRegression(solver="liblinear"), X),
        (linear_model.LogisticRegression(solver="gd"), X),
        (linear_model.LassoCV(eps=-1), X),
        (linear_model.Ridge(positive=True, solver="svd"), X),
        (linear_model.LinearRegression(positive=True), sparse.csr_array(X)),
        (decomposition.PCA(4, svd_solver="arpack"), X),
        (decomposition.PCA(2, svd_solver="full"), sparse.csr_array(X)),
        (neighbors.NearestNeighbors(algorithm="kd_tree", metric="cosine"), X),
        (neighbors.NearestNeighbors(metric="chebyshev"), sparse.csr_array(X)),
        (GaussianMixture(reg_covar="auto"), X),
    ],
    ids=lambda value: repr(value)[:40] if hasattr(value, "fit") else "",
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_scikit_learn_refuses_stays_refused(model, rows):
    with pytest.raises((ValueError, TypeError)) as expected:
        clone(model).fit(rows, LABELS)
    with ran(), pytest.raises(expected.type) as found:
        clone(model).fit(rows, LABELS)
    assert str(found.value) == str(expected.value)


def test_deprecations_are_scikit_learns():
    old = {"penalty": "l1"} if hasattr(linear_model.LogisticRegression(), "penalty") else {"C": 2}
    model = linear_model.LogisticRegression(solver="liblinear", l1_ratio=1, **old, **TIGHT)
    with pytest.warns(FutureWarning) as expected:
        clone(model).fit(X, LABELS > 0)
    with ran(), pytest.warns(FutureWarning) as found:
        clone(model).fit(X, LABELS > 0)
    assert [str(each.message) for each in found] == [str(each.message) for each in expected]
    check_same(model, X, LABELS > 0, tol=1e-4)


def test_dates_count_in_their_own_unit():
    days = np.arange(150).astype("datetime64[D]")[:, None]
    expected = DecisionTreeRegressor(max_depth=1).fit(days, TARGET).tree_.threshold
    with ran():
        found = DecisionTreeRegressor(max_depth=1).fit(days, TARGET).tree_.threshold
    np.testing.assert_allclose(found, expected)


def test_small_units_keep_scikit_learns_floors():
    check_same(GaussianMixture(2, random_state=0), X * 1e-3)
    check_same(naive_bayes.GaussianNB(), X.round() * [1e6, 1, 1, 1], LABELS)


def test_tol_cuts_off_singular_values():
    rows = X * [1, 1e-9, 1, 1]
    expected = linear_model.LinearRegression().fit(rows, TARGET)
    with ran():
        found = linear_model.LinearRegression().fit(rows, TARGET)
    assert found.rank_ == expected.rank_ == 3
    check_same(linear_model.LinearRegression(), np.c_[X, 5 * X[:, 0]], TARGET)


@each("GaussianNB", "MultinomialNB", "MLPClassifier")
def test_partial_fit(model):
    def stream():
        fitted = clone(model)
        for rows in np.split(np.arange(150), 3):
            fitted.partial_fit(X[rows] * (1 + rows[0] / 500), LABELS[rows], classes=[0, 1, 2])
        return fitted.predict_proba(X)

    expected = stream()
    with ran() as calls:
        assert_close(stream(), expected, "probabilities", 1e-6)
    assert reasons(calls, f"{type(model).__name__}.partial_fit") == {None}


def test_the_bandwidth_counts_outliers():
    rows = np.r_[X, [[1e4] * 4]]
    expected = cluster.estimate_bandwidth(rows)
    with ran() as calls:
        assert cluster.estimate_bandwidth(rows) == pytest.approx(expected)
    assert reasons(calls, "estimate_bandwidth") == {None}
    check_same(cluster.MeanShift(), rows)


def test_nmf_starts_as_scikit_learn_does():
    model = decomposition.NMF(2, max_iter=1, tol=0)
    check_same(model, 1000 * X, tol=0.02, skip=["transform", "reconstruction_err_"])


def test_spectral_clustering():
    model = cluster.SpectralClustering(2, gamma=0.1, random_state=0)
    rows = X + 10 * (LABELS[:, None] > 0)
    labels = check_same(model, rows, skip=["labels_"]).labels_
    assert len({*zip(labels, LABELS > 0, strict=True)}) == 2


def test_trees_see_float32_and_draw_new_seeds():
    with ran():
        close = DecisionTreeRegressor().fit([[1.0], [1 + 1e-12]], [0, 1])
        stumps = [DecisionTreeRegressor(max_features=1).fit(X, TARGET) for _ in range(20)]
    assert close.get_n_leaves() == 1
    assert len({stump.tree_.feature[0] for stump in stumps}) > 1


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.full(150, 2.0)])
def test_a_forest_knows_its_rows_and_scores_the_others_unweighted(weights):
    with ran() as calls, pytest.warns(UserWarning, match="Some inputs do not have OOB scores"):
        forest = RandomForestRegressor(4, oob_score=True, random_state=0).fit(X, TARGET, weights)
    assert reasons(calls, "RandomForestRegressor.fit") == {None}
    sums, counts = np.zeros((2, 150))
    for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(drawn) == 150
        assert tree.tree_.value[0, 0, 0] == pytest.approx(TARGET[drawn].mean())
        unseen = ~np.isin(np.arange(150), drawn)
        sums, counts = sums + unseen * tree.predict(X), counts + unseen
    np.testing.assert_allclose(forest.oob_prediction_, sums / counts.clip(1))
    assert forest.oob_score_ == pytest.approx(r2_score(TARGET, forest.oob_prediction_))


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_a_warm_forest_keeps_its_trees():
    with ran() as calls:
        options = {"oob_score": True, "max_samples": 20, "random_state": 0}
        forest = RandomForestClassifier(3, warm_start=True, **options).fit(X, LABELS)
        first = list(forest.estimators_)
        forest.set_params(n_estimators=9).fit(X, LABELS)
        whole = RandomForestClassifier(9, **options).fit(X, LABELS)
    assert reasons(calls, "RandomForestClassifier.fit") == {None}
    assert forest.estimators_[:3] == first
    np.testing.assert_array_equal(forest.apply(X), whole.apply(X))
    assert forest.oob_score_ == whole.oob_score_


@pytest.mark.parametrize(
    ("function", "label"),
    [
        (lambda: cluster.k_means(X, 3, init=X[:3]), "KMeans.fit"),
        (lambda: cluster.kmeans_plusplus(X, 3, random_state=0), "kmeans_plusplus"),
        (lambda: cluster.dbscan(X, 1.2), "DBSCAN.fit"),
        (lambda: linear_model.lasso_path(X, TARGET, alphas=5, **TIGHT)[:2], "lasso_path"),
        (lambda: linear_model.enet_path(X, X[:, :2], alphas=[1, 0.1], **TIGHT)[:2], "enet_path"),
        (lambda: neighbors.kneighbors_graph(X, 3, mode="distance"), "NearestNeighbors.kneighbors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_functions(function, label):
    expected = function()
    with ran() as calls:
        assert_close(function(), expected, label, 1e-5)
    assert reasons(calls, label) == {None}
