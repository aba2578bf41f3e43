"""Less usual programs give under the patch what they give without it."""

import inspect
import warnings

import numpy as np
import pytest
import sklearn.ensemble
from scipy import sparse
from sklearn.cluster import DBSCAN, KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.model_selection import KFold
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.neural_network import MLPClassifier, MLPRegressor

from fastml._patch.rules import linear, neighbors
from tests.patch.checks import assert_close, check_same, ran, reasons

rng = np.random.default_rng(0)
X = rng.uniform(size=(200, 3))
y = X @ [1, -2, 0] + rng.normal(0, 0.1, 200)


def check_program(program):
    """Assert that the patch changes nothing in the result, and return the calls."""
    expected = program()
    with ran() as calls:
        assert_close(program(), expected, "the result", 1e-4)
    return calls


def test_fit_transform_calls_the_fit_of_a_subclass():
    class Doubled(KMeans):
        def fit(self, X, y=None, sample_weight=None):
            return super().fit(2 * X)

    check_program(lambda: Doubled(1).fit_transform(X))


def test_a_property_may_stand_for_a_parameter():
    class Stronger(Ridge):
        alpha = property(lambda self: 100.0, lambda self, alpha: vars(self).update(alpha=alpha))

    check_program(lambda: Stronger().fit(X, y).coef_)


def test_a_fit_neither_finalises_the_model_nor_replaces_its_dictionary():
    ended = []

    class Closing(Ridge):
        def __del__(self):
            ended.append(True)

    state = vars(plain := Ridge())
    with ran():
        closing = Closing().fit(X, y)
        plain.fit(X, y)
    assert not ended
    np.testing.assert_allclose(state["coef_"], closing.coef_)


@pytest.mark.parametrize("kind", [LassoCV, RidgeCV])
def test_folds_that_can_be_read_once_are_served(kind):
    calls = check_program(lambda: kind(alphas=[0.01, 1], cv=KFold(3).split(X)).fit(X, y).alpha_)
    assert reasons(calls, f"{kind.__name__}.fit") == {None}


def test_a_refusal_leaves_the_folds_to_scikit_learn(monkeypatch):
    monkeypatch.setattr(linear, "cast", lambda *_: linear.refuse_if(True, "Too late."))
    calls = check_program(lambda: LassoCV(cv=KFold(3).split(X)).fit(X, y).mse_path_)
    assert reasons(calls, "LassoCV.fit") == {"Too late."}


def test_a_refusal_leaves_the_generator_to_scikit_learn():
    def program():
        forest = RandomForestRegressor(2, oob_score=score, random_state=np.random.RandomState(0))
        with warnings.catch_warnings(action="ignore"):
            return forest.fit(X, y).predict(X)

    def score(*_):
        if next(refuses):
            raise ValueError("Too late.")
        return 0.0

    refuses = iter([False, True, False])
    check_program(program)


def test_a_class_whose_name_another_tool_has_taken(monkeypatch):
    class Other:
        fit = predict = apply = None

    monkeypatch.setattr(sklearn.ensemble, "RandomForestRegressor", Other)
    with ran() as calls:
        RandomForestRegressor(2).fit(X, y)
    assert reasons(calls, "RandomForestRegressor.fit") == {None}


def test_inspect_sees_the_arguments():
    before = inspect.getfullargspec(KMeans.predict)
    with ran():
        assert inspect.getfullargspec(KMeans.predict) == before


@pytest.mark.parametrize(
    ("metric", "form"),
    [("cosine", np.array), ("euclidean", np.array), ("euclidean", sparse.csr_array)],
)
def test_the_type_of_distances(metric, form):
    rows, queries = form(X[5:].astype("f4")), form(X[:5].astype("f4"))

    def program():
        search = NearestNeighbors(metric=metric, radius=0.2).fit(rows)
        return [
            search.kneighbors(queries)[0].dtype.itemsize,
            search.radius_neighbors(queries)[0][0].dtype.itemsize,
            search.radius_neighbors_graph(queries, mode="distance").dtype.itemsize,
        ]

    assert not any(reason for _, reason in check_program(program))


def test_the_patch_may_end_during_the_fit_of_a_search(monkeypatch):
    fit = neighbors._fit
    monkeypatch.setattr(neighbors, "_fit", lambda call: (fit(call), neighbors.add_trees()))
    check_program(lambda: KNeighborsRegressor().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("model", "rows", "target"),
    [
        (DBSCAN(1e-3), X.astype("f4"), None),
        (LinearRegression(positive=True), X, y),
        (LinearRegression(tol=1e-10), sparse.csr_array(X), y),
        (MultinomialNB(), X, (y > 0).astype(int).astype(str)),
    ],
)
def test_the_attributes(model, rows, target):
    check_same(model, rows, target)


def test_the_types_of_a_search_of_penalties_on_float32():
    def program():
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegressionCV(cv=2, use_legacy_attributes=True)
            model.fit(X.astype("f4"), y > 0)
        arrays = *model.scores_.values(), *model.coefs_paths_.values(), model.coef_
        return [each.itemsize for each in (*arrays, vars(model).get("alphas_", X))]

    check_program(program)


def test_a_probability_of_one():
    def program():
        with warnings.catch_warnings(action="ignore"):
            model = BernoulliNB(alpha=0).fit([[1, 1], [1, 0], [1, 1], [0, 0]], [0, 0, 1, 1])
            return model.predict([[0, 1], [1, 1]])

    check_program(program)


def test_a_network_warns_of_its_batches_and_predicts_the_classes_of_its_fit():
    with ran(), warnings.catch_warnings(action="ignore"):
        with pytest.warns(UserWarning, match="batch_size"):
            MLPRegressor(batch_size=201).partial_fit(X, y)
        model = MLPClassifier(max_iter=1).fit(X, y > 0)
        model.classes_ = np.array(["no", "yes"])
        assert model.predict(X).dtype == bool
