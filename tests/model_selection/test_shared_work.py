"""Candidates that share their work score as separate fits do, and do the costly step once."""

from contextlib import nullcontext
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler

import fastml
from fastml._base.shared_work import SharedWork, sharing
from fastml._data.memo import Memo
from fastml._linalg import factorisation
from fastml._linalg.design_matrix import Design
from fastml.solvers.linear.glm.solve import GLMSolver
from fastml.solvers.linear.lasso.working_set import WorkingSetSolver
from fastml.solvers.neighbors import NeighborIndex
from fastml.solvers.svm import data as svm_data
from fastml.solvers.tree import TreeBuilder, cart
from tests.patch.checks import ran

X, LABELS = make_classification(240, 12, n_informative=6, n_classes=3, random_state=0)
X = X.round(1) * (abs(X) > 0.5)  # with ties and zeros
TARGET = X[:, :4].sum(axis=1) + LABELS
WIDE = np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 130))])
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)) / 2
FOLDS = list(KFold(2).split(X))
FORMS = "dense", "weighted", "sparse", "pipeline"


class Library:
    """fastml's own classes, or scikit-learn's under the patch."""

    def __init__(self, name):
        self.name = name

    def __call__(self, path, *arguments, **options):
        package, name = path.split(".")
        return getattr(import_module(f"{self.name}.{package}"), name)(*arguments, **options)


@pytest.fixture(params=["fastml", "sklearn"])
def make(request):
    patch = ran() if request.param == "sklearn" else nullcontext()
    with fastml.config_context(backend="cython"), patch:
        yield Library(request.param)


@pytest.fixture
def spy(monkeypatch):
    """Return a function that starts to note the calls of `owner.name`, and returns their list."""

    def watch(owner, name):
        calls, original = [], getattr(owner, name)

        def noted(*arguments, **options):
            calls.append((arguments, options))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, noted)
        return calls

    return watch


def digest(y, response):
    """Return a score that changes with every value of the response."""
    weights = np.random.default_rng(0).uniform(size=response.shape)
    return float((weights * response).mean())


def scorer_of(model):
    methods = ["decision_function", "predict_proba"] if is_classifier(model) else "predict"
    return make_scorer(digest, response_method=methods)


class Search:
    """A finished search, which also scores the training rows."""

    def __init__(self, make, model, grid, form="dense", X=X, y=None):
        self.y = y if y is not None else LABELS if is_classifier(model) else TARGET
        self.X = sparse.csr_array(X) if form == "sparse" else X
        self.weights = WEIGHTS if form == "weighted" else None
        if form == "pipeline":
            model = Pipeline([("scale", MaxAbsScaler()), ("model", model)])
            grid = {f"model__{name}": values for name, values in grid.items()}
        self.model, self.scorer = model, scorer_of(model)
        options = {"scoring": self.scorer, "refit": False, "return_train_score": True}
        search = make("model_selection.GridSearchCV", model, grid, cv=FOLDS, **options)
        unweighted = pytest.warns(UserWarning, match="does not support sample_weight")
        with unweighted if form == "weighted" else nullcontext():
            self.results = search.fit(self.X, self.y, **self._weights(slice(None))).cv_results_

    def _weights(self, rows):
        return {} if self.weights is None else {"sample_weight": self.weights[rows]}

    def check(self, tol=0, failing=()):
        """Assert that the scores are those of separate fits, and that only `failing` ones fail."""
        for number, setting in enumerate(self.results["params"]):
            for fold, (train, test) in enumerate(FOLDS):
                found = [self.results[f"split{fold}_{s}_score"][number] for s in ("train", "test")]
                if number in failing:
                    assert np.isnan(found[1])
                    continue
                model = clone(self.model).set_params(**setting)
                model.fit(self.X[train], self.y[train], **self._weights(train))
                wanted = [self.scorer(model, self.X[rows], self.y[rows]) for rows in (train, test)]
                assert_allclose(found, wanted, rtol=0, atol=tol, err_msg=str(setting))


def failing_search(make, model, grid, **options):
    with pytest.warns((FitFailedWarning, UserWarning)) as caught:
        search = Search(make, model, grid, **options)
    return search, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("form", ["dense", "sparse", "pipeline"])
@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_neighbours_share_one_index_and_one_search(make, spy, name, form):
    indexes, searches = spy(NeighborIndex, "__init__"), spy(NeighborIndex, "nearest")
    grid = {"n_neighbors": [40, 1, 7], "weights": ["uniform", "distance"]}
    search = Search(make, make(f"neighbors.{name}"), grid, form)
    assert [arguments[2] for arguments, _ in searches] == [40] * 2 * len(FOLDS)
    if (make.name, form) != ("sklearn", "sparse"):  # there the patch indexes a copy of its own
        assert len(indexes) == len(FOLDS)
    search.check()


def test_a_weight_function_may_use_other_neighbours(make):
    inner = make("neighbors.KNeighborsRegressor", 3).fit([[0], [1], [2], [9]], [4, 3, 2, 1])

    def learned(distances):
        return inner.predict(distances.reshape(-1, 1)).reshape(distances.shape)

    grid = {"n_neighbors": [3, 5], "weights": [learned, "distance"], "p": [1, 2]}
    Search(make, make("neighbors.KNeighborsRegressor"), grid).check()


def test_a_bad_number_of_neighbours_fails_alone(make):
    grid = {"n_neighbors": [3, 121, 0, 2.5, "many", 120]}
    search, messages = failing_search(make, make("neighbors.KNeighborsClassifier"), grid)
    assert "n_samples_fit" in messages
    search.check(failing=[1, 2, 3, 4])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "grid"),
    [("SVC", {"kernel": ["rbf", "poly"]}), ("SVR", {"gamma": ["scale", 0.01], "epsilon": [0, 1]})],
)
def test_machines_share_the_kernel_matrix_of_long_rows(make, spy, name, grid, form):
    matrices = spy(svm_data, "symmetric_matrix")
    options = {"decision_function_shape": "ovo"} if name == "SVC" else {}
    model = make(f"svm.{name}", tol=1e-7, **options)
    search = Search(make, model, grid | {"C": [10, 0.1, 1]}, form, WIDE)
    assert len(matrices) == 2 * len(FOLDS)
    search.check(1e-6)
    assert len(matrices) == 2 * len(FOLDS)  # a lone fit keeps none


@pytest.mark.parametrize(
    ("options", "rows"),
    [({}, X), ({"cache_size": 0.1}, WIDE), ({"kernel": "sigmoid"}, WIDE), ({"max_iter": 9}, WIDE)],
)
def test_machines_share_nothing_that_is_slower_too_large_or_different(make, spy, options, rows):
    matrices = spy(svm_data, "symmetric_matrix")
    with pytest.warns(ConvergenceWarning) if "max_iter" in options else nullcontext():
        Search(make, make("svm.SVR", **options), {"C": [0.1, 1, 10]}, X=rows).check()
    assert not matrices


def test_a_bad_penalty_of_a_machine_fails_alone(make):
    model = make("svm.SVR", tol=1e-7)
    failing_search(make, model, {"C": [1, -1, "big", 3]}, X=WIDE)[0].check(1e-6, failing=[1, 2])


ALPHAS = {"alpha": [0.01, 1, 0.1]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_lassos_follow_one_path(make, spy, name, form):
    designs, solvers = spy(Design, "__init__"), spy(WorkingSetSolver, "__init__")
    search = Search(make, make(f"linear_model.{name}", tol=1e-12), ALPHAS, form, WIDE)
    assert len(designs) == len(solvers) == len(FOLDS)
    search.check(1e-6)


def test_the_targets_of_a_lasso_share_one_gram_matrix(make, spy):
    grams = spy(Design, "gram")
    search = Search(make, make("linear_model.Lasso"), ALPHAS, y=np.c_[TARGET, LABELS])
    assert len(grams) == len(FOLDS)
    search.check(1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [X, WIDE], ids=["tall", "wide"])
def test_ridges_share_their_products(make, spy, rows, form):
    designs = spy(Design, "__init__")
    products = spy(Design, "gram") if rows is X else spy(factorisation, "_ColumnBands")
    search = Search(make, make("linear_model.Ridge"), ALPHAS, form, rows)
    assert len(designs) == len(products) == len(FOLDS)
    search.check()


@pytest.mark.parametrize("rows", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("name", ["Ridge", "Lasso", "PoissonRegressor"])
def test_a_family_may_hold_no_penalty_and_free_columns(name, rows):
    make, weights = Library("fastml"), np.arange(rows.shape[1]) % 5
    model = make(f"linear_model.{name}", penalty_weights=weights, tol=1e-10)
    alphas = [1, 0.1] if rows is WIDE and name == "PoissonRegressor" else [1, 0, 0.1]
    Search(make, model, {"alpha": alphas}, X=rows, y=LABELS + 1.0).check(1e-5)


GLMS = [
    ("linear_model.LogisticRegression", {}, LABELS),
    ("linear_model.LogisticRegression", {"l1_ratio": 1, "solver": "liblinear"}, LABELS > 0),
    ("linear_model.PoissonRegressor", {}, LABELS),
    ("svm.LinearSVC", {}, LABELS > 0),
    ("svm.LinearSVC", {"penalty": "l1", "class_weight": "balanced"}, LABELS > 0),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "options", "y"), GLMS)
def test_generalised_linear_models_follow_one_path(make, spy, name, options, y, form):
    solvers, grid = spy(GLMSolver, "__init__"), ALPHAS if "Poisson" in name else {"C": [1, 0.1, 10]}
    rows = WIDE[:, :70] if "SVC" in name else X  # fewer columns take a route of their own
    search = Search(make, make(name, tol=1e-8, **options), grid, form, rows, y)
    assert len(solvers) == len(FOLDS)
    search.check(1e-6)


@pytest.mark.parametrize("rows", [X, sparse.random_array((240, 600), density=0.1, rng=0).toarray()])
def test_linear_machines_of_several_classes_score_as_separate_fits(make, rows):
    Search(make, make("svm.LinearSVC"), {"C": [1, 0.1]}, "sparse", rows).check()


def test_a_logistic_regression_without_a_penalty_is_fitted_apart():
    make = Library("fastml")
    model = make("linear_model.LogisticRegression", solver="liblinear", tol=1e-8)
    Search(make, model, {"C": [1, np.inf, 0.1]}, y=LABELS > 0).check(1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("linear_model.Lasso", {"max_iter": 1}),
        ("linear_model.PoissonRegressor", {"max_iter": 1}),
        ("linear_model.LogisticRegression", {"max_iter": 1}),
        ("linear_model.LogisticRegression", {"solver": "gd"}),
        ("svm.LinearSVC", {"max_iter": 1}),
    ],
)
def test_a_fit_that_is_cut_short_does_not_start_from_another(name, options):
    make = Library("fastml")
    grid = {"C": [0.1, 1, 10]} if "SVC" in name else ALPHAS
    Search(make, make(name, **options), grid, X=WIDE, y=1 * (LABELS > 0)).check()


@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression"])
def test_a_fit_that_reaches_max_iter_on_the_path_ends_as_it_would_alone(monkeypatch, name):
    make = Library("fastml")
    model = make(f"linear_model.{name}", max_iter=1, tol=1e-12)
    monkeypatch.setattr(type(model), "_shared_parameters", lambda self: {"alpha": -1})
    with pytest.warns(ConvergenceWarning):
        Search(make, model, {"alpha": [0.01, 0.02]}, X=WIDE, y=LABELS).check()


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("linear_model.Lasso", "alpha"),
        ("linear_model.Ridge", "alpha"),
        ("linear_model.PoissonRegressor", "alpha"),
        ("linear_model.LogisticRegression", "C"),
        ("svm.LinearSVC", "C"),
    ],
)
def test_a_bad_penalty_of_a_linear_model_fails_alone(make, name, parameter):
    grid = {parameter: [1, -1, "big", 0.1]}
    search, messages = failing_search(make, make(name, tol=1e-8), grid, y=1 * (LABELS > 0))
    assert "-1" in messages
    search.check(1e-6, failing=[1, 2])


CUTS = {"max_depth": [2, None, 5], "min_samples_split": [0.2, 3], "ccp_alpha": [0, 0.01]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_trees_are_cut_from_one_and_sorted_once(make, spy, name, form):
    sorts, trees = spy(cart, "rank_columns"), spy(TreeBuilder, "grow")
    grid = CUTS | {"min_samples_leaf": [1, 4]}
    search = Search(make, make(f"tree.{name}", random_state=0), grid, form)
    assert (len(sorts), len(trees)) == (len(FOLDS), 2 * len(FOLDS))
    search.check()


@pytest.mark.parametrize(
    "options",
    [
        {"splitter": "random"},
        {"max_features": 1},
        {"max_leaf_nodes": 9},
        {"criterion": "absolute_error"},
        {"monotonic_cst": [1, 1, -1] * 4},
        {"min_impurity_decrease": 0.01, "min_weight_fraction_leaf": 0.02},
    ],
    ids=str,
)
def test_a_cut_tree_is_the_separate_one_in_every_node(options):
    rows = np.where(WIDE[:, -12:] > 1.5, np.nan, X) if "splitter" in options else X
    model = fastml.tree.DecisionTreeRegressor(random_state=1, **options)
    shared = {name: CUTS[name] for name in model._shared_parameters()}
    models = [clone(model).set_params(**setting) for setting in ParameterGrid(shared)]
    with sharing(SharedWork(type(model), list(map(vars, models)), Memo())):
        found = [clone(each).fit(rows, TARGET, WEIGHTS)._tree for each in models]
    for tree, each in zip(found, models, strict=True):
        wanted = each.fit(rows, TARGET, WEIGHTS)._tree
        assert_allclose(tree["gain"], wanted["gain"], 1e-12)  # routes sum in different orders
        np.testing.assert_equal(tree | {"gain": 0}, wanted | {"gain": 0})


def test_a_bad_limit_of_a_tree_fails_alone(make):
    model = make("tree.DecisionTreeClassifier", random_state=0)
    grid = [{"max_depth": [3, 0, "deep", 4]}, {"min_samples_split": [1, 9]}, {"ccp_alpha": [-1]}]
    failing_search(make, model, grid)[0].check(failing=[1, 2, 4, 6])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesRegressor"])
def test_forests_are_parts_of_the_largest(make, spy, name, form):
    trees, grid = spy(TreeBuilder, "grow"), {"n_estimators": [5, 2], "max_depth": [2, None]}
    grid["ccp_alpha"] = [0, 0.02]
    search = Search(make, make(f"ensemble.{name}", random_state=0), grid, form)
    assert len(trees) == 5 * len(FOLDS)
    search.check()


def test_many_shallow_trees_are_not_grown_as_deep_as_a_few_others(make, spy):
    trees = spy(TreeBuilder, "grow")
    grid = [
        {"n_estimators": [2], "max_depth": [9]},
        {"n_estimators": [5, "many"], "max_depth": [1]},
    ]
    search, _ = failing_search(make, make("ensemble.RandomForestRegressor", random_state=0), grid)
    depths = sorted(arguments[0].options.max_depth for arguments, _ in trees)
    assert depths == [1] * 3 * len(FOLDS) + [9] * 2 * len(FOLDS)
    search.check(failing=[2])


def test_each_forest_has_its_own_out_of_bag_score(make):
    model = make("ensemble.RandomForestRegressor", oob_score=True, random_state=0)
    grid, scoring = {"n_estimators": [40, 25], "max_depth": [2, 4]}, lambda m, X, y: m.oob_score_
    search = make("model_selection.GridSearchCV", model, grid, cv=FOLDS, scoring=scoring)
    results, train = search.fit(X, TARGET).cv_results_, FOLDS[0][0]
    separate = [clone(model).set_params(**setting) for setting in results["params"]]
    wanted = [each.fit(X[train], TARGET[train]).oob_score_ for each in separate]
    assert results["split0_test_score"].tolist() == wanted


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["GradientBoostingClassifier", "GradientBoostingRegressor"])
def test_boosting_takes_the_first_rounds_of_the_longest_fit(make, spy, name, form):
    builders, grid = (
        spy(TreeBuilder, "__init__"),
        {"n_estimators": [3, 8, 1], "subsample": [1, 0.5]},
    )
    search = Search(make, make(f"ensemble.{name}", random_state=0), grid, form)
    assert len(builders) == 2 * len(FOLDS)
    search.check()


def test_each_boosted_model_has_its_own_stop_and_losses(make):
    options = {"subsample": 0.7, "n_iter_no_change": 2, "learning_rate": 0.6, "random_state": 0}
    model, train = make("ensemble.GradientBoostingRegressor", **options), FOLDS[0][0]

    def figures(model, X=None, y=None):
        losses = model.train_score_.sum() + model.oob_improvement_.sum() + model.oob_scores_.sum()
        return {"rounds": model.n_estimators_, "oob": model.oob_score_, "losses": losses}

    grid, options = {"n_estimators": [2, 90, 80, 0]}, {"scoring": figures, "refit": False}
    with pytest.warns((FitFailedWarning, UserWarning)):
        search = make("model_selection.GridSearchCV", model, grid, cv=FOLDS, **options).fit(
            X, TARGET
        )
    for number, n in enumerate(grid["n_estimators"][:3]):
        wanted = figures(clone(model).set_params(n_estimators=n).fit(X[train], TARGET[train]))
        assert {
            name: search.cv_results_[f"split0_test_{name}"][number] for name in wanted
        } == wanted
    assert wanted["rounds"] < 80
