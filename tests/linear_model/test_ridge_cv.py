import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.linear_model import Ridge, RidgeCV
from tests.support.linear import linear_problem

ALPHAS = [30.0, 0.1, 3.0, 300.0]


@parametrize_with_checks([RidgeCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error", "fit_intercept": False},
        {"alpha_per_target": True, "gcv_mode": "svd"},
        {"alpha_per_target": True, "scoring": "r2"},
        {"cv": 3},
        {"cv": KFold(3, shuffle=True, random_state=0), "scoring": "neg_mean_absolute_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("targets", [None, 1, 2])
@pytest.mark.parametrize(("shape", "is_weighted"), [((60, 25), True), ((15, 40), False)])
def test_attributes_equal_scikit_learns(shape, is_weighted, targets, options, rng):
    X, y = linear_problem(*shape, noise=2)
    y = y if targets is None else np.c_[y, rng.standard_normal(len(y))][:, :targets]
    if targets is None:  # there scikit-learn fails on alpha_per_target with a scoring
        options = options | {"alpha_per_target": False}
    weights = rng.uniform(0.5, 2, len(y)) if is_weighted else None
    a, b = (kind(ALPHAS, **options).fit(X, y, weights) for kind in (RidgeCV, theirs.RidgeCV))
    for name in {"coef_", "intercept_", "alpha_", "best_score_", "cv_results_"} & set(vars(b)):
        found, expected = getattr(a, name), getattr(b, name)
        if targets == 1 and name in ("alpha_", "best_score_"):
            expected = np.squeeze(expected)
        assert_allclose(found, expected, atol=1e-8, strict=True)


@pytest.mark.parametrize("cv", [None, 3])
def test_sparse_float32_and_penalty_weights(cv):
    (X, y), penalty = linear_problem(40, 6, dtype=np.float32), [0, 0, 1, 2, 1, 5]
    model = RidgeCV(ALPHAS, cv=cv, penalty_weights=penalty).fit(sparse.csr_array(X), y)
    single = Ridge(model.alpha_, penalty_weights=penalty).fit(X, y)
    assert_allclose(model.coef_, single.coef_, rtol=1e-5, strict=True)
    assert_allclose(X[:, :2].T @ (y - model.predict(X)), 0, atol=1e-3)
    assert_allclose(model.mean_scores_, sklearn.clone(model).fit(X, y).mean_scores_)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_groups_replace_leave_one_out_by_folds_of_subjects(scoring):
    (X, y), groups = linear_problem(40, 5), np.arange(40) % 7
    options = {"scoring": scoring, "store_cv_results": True, "alpha_per_target": True}
    Y = np.c_[y, np.sin(y * 100)]
    model = RidgeCV(ALPHAS, **options).fit(X, Y, groups=groups)
    held_out = cross_val_predict(theirs.Ridge(ALPHAS[0]), X, Y, groups=groups, cv=GroupKFold(5))
    assert_allclose(model.cv_results_[..., 0], held_out if scoring else (Y - held_out) ** 2)
    assert model.alpha_[0] < model.alpha_[1]


def test_the_standard_error_of_leave_one_out_is_over_the_rows():
    X, y = linear_problem(50, 10, noise=3)
    model = RidgeCV(ALPHAS, store_cv_results=True).fit(X, y)
    assert_allclose(model.standard_errors_, model.cv_results_.std(0, ddof=1) / 50**0.5)
    doubled = RidgeCV(2 * model.alphas_).fit(np.r_[X, X], np.r_[y, -y], np.repeat([2, 0], 50))
    assert_allclose(doubled.standard_errors_, model.standard_errors_)


def test_metadata_reaches_the_scorer():
    X, y = linear_problem(30, 4)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        scorer.set_score_request(sample_weight="importance")
        for cv in None, 3:
            a, b = (
                kind(scoring=scorer, cv=cv).fit(X, y, importance=np.arange(1.0, 31)).best_score_
                for kind in (RidgeCV, theirs.RidgeCV)
            )
            assert a == pytest.approx(b)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alphas": [1, -1]}, r"alphas\[1\]"),
        ({"alphas": []}, "alphas"),
        ({"alphas": [0, 1]}, "alphas must be positive"),
        ({"gcv_mode": "qr"}, "gcv_mode"),
        ({"scoring": "best"}, "scoring"),
        ({"cv": 3, "store_cv_results": True}, "store_cv_results"),
        ({"cv": 3, "alpha_per_target": True}, "alpha_per_target"),
        ({"scoring": "r2", "one_standard_error": True}, "needs a cv"),
        ({"penalty_weights": [1, -1, 1]}, "penalty_weights"),
        ({"cv": LeaveOneOut()}, "r2 is undefined on every fold"),
    ],
    ids=str,
)
def test_a_wrong_parameter_is_named_and_changes_nothing(options, cause):
    model = RidgeCV(**options)
    with pytest.raises(ValueError, match=cause):
        model.fit(*linear_problem(20, 3))
    assert vars(model).keys() == model.get_params().keys()
