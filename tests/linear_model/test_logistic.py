import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.linear_model import LogisticRegression
from tests.support.linear import classes_problem, counts


@parametrize_with_checks([LogisticRegression()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"solver": "newton-cholesky", "class_weight": {"a": 3}}),
        (3, {"solver": "newton-cholesky", "class_weight": "balanced"}),
        (3, {"solver": "newton-cg", "C": np.inf}),
        (3, {"solver": "saga", "l1_ratio": 0.5, "C": 0.1}),
        (2, {"solver": "liblinear", "intercept_scaling": 2, "C": 0.1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")  # scikit-learn's C and liblinear
def test_equals_scikit_learn(n_classes, options):
    X, labels = classes_problem(150, 4, n_classes)
    y, tight = np.array(["a", "b", "c"])[labels], {"tol": 1e-9, "max_iter": 100_000}
    a, b = (
        model(**options, **tight, random_state=0).fit(X, y, counts(150))
        for model in (LogisticRegression, theirs.LogisticRegression)
    )
    assert_allclose(a.coef_, b.coef_, atol=1e-5, strict=True)
    assert_allclose(a.intercept_, b.intercept_, atol=1e-5, strict=True)
    assert_allclose(a.predict_log_proba(X), b.predict_log_proba(X), atol=1e-5)
    assert_array_equal(a.predict(X), b.predict(X))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_digits])
def test_unscaled_tables_converge_by_default(load, l1_ratio):
    X, y = load(return_X_y=True)
    X, y = X[y < 5], y[y < 5]
    default, tight = (
        LogisticRegression(l1_ratio=l1_ratio, tol=tol).fit(X, y) for tol in (1e-4, 1e-8)
    )
    assert default.loss_curve_[-1] == pytest.approx(tight.loss_curve_[-1], rel=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "elasticnet", "l1_ratio": 0.2}, {"l1_ratio": 0.2}),
    ],
)
def test_the_older_penalty_parameter(old, new):
    X, y = classes_problem(100, 3, 2)
    assert_array_equal(*(LogisticRegression(**each).fit(X, y).coef_ for each in (old, new)))


@pytest.mark.parametrize("solver", ["lbfgs", "liblinear"])
def test_a_warm_start_continues_from_sparse_coefficients(solver):
    X, y = classes_problem(100, 6, 3)
    model = LogisticRegression(solver=solver, l1_ratio=1, warm_start=True).fit(X, y).sparsify()
    assert sparse.issparse(model.coef_)
    assert len(model.fit(sparse.csr_array(X), y).loss_curve_) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "adam"},
        {"penalty": "l2", "l1_ratio": 0.5},
        {"class_weight": "even"},
        {"class_weight": {0: -1}},
        {"learning_rate": 0.1},
        {"alpha": -1},
        {"alpha": np.inf},
        {"alpha": 2, "C": 2},
        {"alpha": 0, "C": 2},
    ],
)
def test_a_wrong_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(*classes_problem(20, 3, 2))


@pytest.mark.parametrize("name", ["C", "alpha"])
def test_a_strength_without_a_penalty_warns(name):
    with pytest.warns(UserWarning, match=f"{name}=3 has no effect"):
        LogisticRegression(None, **{name: 3}).fit(*classes_problem(100, 3, 2))


@pytest.mark.parametrize(
    ("options", "C"),
    [
        ({"alpha": 8}, 0.125),
        ({"alpha": 0}, np.inf),
        ({"alpha": 8, "C": 0.125}, 0.125),
        ({"alpha": 8, "C": "deprecated", "dual": "deprecated"}, 0.125),
        ({"solver": "auto", "intercept_scaling": "deprecated"}, 1),
        ({"solver": "newton-cd"}, 1),
        ({"solver": "newton-cd-gram"}, 1),
        (theirs.LogisticRegression().get_params(), 1),
    ],
)
def test_the_parameters_of_newer_scikit_learn(options, C):
    X, y = classes_problem(100, 3, 2)
    model = LogisticRegression(**options).fit(X, y)
    assert_array_equal(model.coef_, LogisticRegression(C=C).fit(X, y).coef_)
    assert options.items() <= model.get_params().items()


def test_searches_over_either_strength_agree():
    X, y = classes_problem(100, 3, 2)
    by_C, by_alpha = (
        GridSearchCV(LogisticRegression(), grid, scoring="neg_log_loss", cv=2).fit(X, y).cv_results_
        for grid in ({"C": [0.125, 1, 8]}, {"alpha": [8, 1, 0.125]})
    )
    assert_array_equal(by_C["mean_test_score"], by_alpha["mean_test_score"])
    assert len(set(by_C["mean_test_score"])) == 3


def test_a_model_stored_without_alpha_keeps_its_strength():
    stored = Path(__file__).parents[1] / "stored/format1/LogisticRegression.pickle"
    model = pickle.loads(stored.read_bytes())[0]
    assert (model.alpha, model.solver_) == (1, "newton")
    assert clone(model)._strength()[0] == model.C


def test_a_damaged_matrix_gets_no_constant_column():
    X, y = classes_problem(20, 3, 2)
    X = sparse.csr_array(X)
    X.indptr[3] = 0
    with pytest.raises(ValueError, match="damaged"):
        LogisticRegression(solver="liblinear").fit(X, y)
