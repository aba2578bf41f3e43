import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model as theirs
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml.linear_model import LogisticRegression, LogisticRegressionCV
from fastml.solvers.linear import logistic_cv
from tests.support.linear import classes_problem, counts, kkt_violation

CS = [0.3, 0.01, 5.0]


@parametrize_with_checks([LogisticRegressionCV(Cs=[0.1, 1], cv=3, tol=1e-8)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"scoring": None, "refit": False, "fit_intercept": False}),
        (
            2,
            {
                "scoring": "roc_auc",
                "l1_ratios": np.array([0.2, 0.9]),
                "solver": "saga",
                "Cs": [5, 0.3],
            },
        ),
        (2, {"scoring": "neg_log_loss", "solver": "liblinear"}),
        (3, {"scoring": "neg_log_loss"}),
        (3, {"scoring": "accuracy"}),
    ],
    ids=str,
)
def test_attributes_equal_scikit_learns(n_classes, options, is_legacy):
    X, y = classes_problem(90, 4, n_classes)
    X, y, weights = X - X.mean(0), np.array(["a", "b", "c"])[y], counts(90) + 0.5
    options = {"l1_ratios": (0,), "solver": "newton-cg", "Cs": CS, "cv": 3} | options
    options |= {"tol": 1e-9, "max_iter": 10_000, "use_legacy_attributes": is_legacy}
    kinds = LogisticRegressionCV, theirs.LogisticRegressionCV
    a, b = (kind(random_state=0, **options).fit(X, y, weights) for kind in kinds)
    for name in "coef_", "intercept_", "C_", "Cs_", "l1_ratio_", "scores_", "coefs_paths_":
        found, expected = getattr(a, name), getattr(b, name)
        if isinstance(expected, dict):
            assert list(found) == list(expected)
            found, expected = list(found.values()), list(expected.values())
        assert np.shape(found) == np.shape(expected)
        assert_allclose(found, expected, atol=1e-4)
    assert a.n_iter_.shape == b.n_iter_.shape
    assert a.score(X, y) == pytest.approx(b.score(X, y), abs=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_fold_meets_the_optimality_conditions_on_real_data(form, backend):
    X, y = load_breast_cancer(return_X_y=True)
    X, penalty = scale(X), np.r_[0, 0, np.linspace(0.5, 2, 28)]
    options = {"l1_ratios": [1, 0.5], "penalty_weights": penalty, "tol": 1e-7}
    model = LogisticRegressionCV(alphas=[3, 30, 0.3], cv=3, **options).fit(form(X), y)
    for fits, (train, _) in zip(model.coefs_paths_, StratifiedKFold(3).split(X, y), strict=True):
        for i, j in np.ndindex(2, 3):
            coef, intercept = fits[i, j, 0, :-1], fits[i, j, 0, -1]
            residual = y[train] - special.expit(X[train] @ coef + intercept)
            strength, ratio = model.alphas_[j] * penalty, model.l1_ratios_[i]
            l1, l2 = strength * ratio, strength * (1 - ratio)
            assert kkt_violation(X[train].T @ residual, coef, l1, l2) < 1e-3


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_own_scores_equal_a_scorers(scoring, n_classes):
    X, y = classes_problem(120, 5, n_classes)
    own, called = (
        LogisticRegressionCV(Cs=CS, scoring=each, class_weight="balanced").fit(
            X, y + 3, counts(120)
        )
        for each in (scoring, get_scorer(scoring))
    )
    assert_allclose(own.scores_, called.scores_)
    single = LogisticRegression(C=own.C_, class_weight="balanced").fit(X, y, counts(120))
    assert_allclose(own.coef_, single.coef_, atol=1e-3)


def test_the_refit_keeps_the_penalty_on_the_intercept():
    (X, y), options = classes_problem(90, 4, 2), {"solver": "liblinear", "intercept_scaling": 0.3}
    found = LogisticRegressionCV(Cs=[0.5], **options).fit(X, y)
    assert_allclose(found.coef_, LogisticRegression(C=0.5, **options).fit(X, y).coef_, atol=1e-4)


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(logistic_cv, "MIN_PARALLEL_SIZE", 0)
    X, y = classes_problem(200, 8, 3)
    with fastml.config_context(n_threads=1):
        a, b = (LogisticRegressionCV(Cs=CS, n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(a.coefs_paths_, b.coefs_paths_)
    assert_array_equal(a.coef_, b.coef_)


def test_a_fold_without_a_class_is_named():
    X, y = classes_problem(60, 3, 2)
    sick = np.where(np.arange(60) < 10, "sick", "well")
    with pytest.raises(ValueError, match="Fold 0 of cv trains on only one class, 'well'"):
        LogisticRegressionCV(cv=KFold(3)).fit(X, sick)
    with pytest.warns(UserWarning, match=r"Fold 0 of cv has no training row of the classes \[2\]"):
        model = LogisticRegressionCV(Cs=CS, cv=KFold(3), scoring="neg_log_loss").fit(
            X, np.where(sick == "sick", 2, y)
        )
    assert np.isfinite(model.scores_).all()


def test_a_fold_with_an_undefined_score_is_left_out():
    X, y = classes_problem(60, 3, 2)
    y[:20] = 0
    model = LogisticRegressionCV(Cs=CS, cv=KFold(3), scoring="roc_auc")
    with pytest.warns(UserWarning, match=r"roc_auc is undefined on the folds \[0\]"):
        model.fit(X, y)
    assert CS[model.scores_[1:].mean(0).argmax()] == model.C_
    with pytest.raises(ValueError, match="undefined on every fold"):
        model.set_params(cv=KFold(60)).fit(X, y)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Cs": [1, 0]}, r"Cs\[1\]"),
        ({"Cs": 0}, "Cs"),
        ({"alphas": [np.inf]}, "alphas"),
        ({"alphas": 3, "Cs": 3}, "not both"),
        ({"l1_ratios": 0.5}, "l1_ratios"),
        ({"l1_ratios": [2]}, "l1_ratios"),
        ({"penalty": "l2", "l1_ratios": [1]}, "contradicts"),
        ({"solver": "gd"}, "solver"),
        ({"scoring": "best"}, "scoring"),
        ({"refit": False, "one_standard_error": True}, "needs refit"),
        ({"penalty_weights": [1]}, "penalty_weights"),
    ],
    ids=str,
)
def test_a_wrong_parameter_is_named_and_changes_nothing(options, cause):
    model = LogisticRegressionCV(**options)
    with pytest.raises(ValueError, match=cause):
        model.fit(*classes_problem(40, 3, 2))
    assert vars(model).keys() == model.get_params().keys()
