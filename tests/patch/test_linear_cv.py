import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold

from tests.patch.checks import check_same, ran, reasons
from tests.support.linear import classes_problem, counts, linear_problem

TIGHT = {"tol": 1e-9, "solver": "newton-cholesky", "cv": 3}


@pytest.mark.parametrize(
    "options", [{"store_cv_results": True}, {"cv": 3}, {"scoring": "r2"}], ids=str
)
def test_ridge_has_scikit_learns_state(options, dtype):
    X, y = linear_problem(50, 5, dtype=dtype)
    check_same(RidgeCV(**options), X, y, tol=1e-4, sample_weight=counts(50) + 1.0)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"Cs": [0.01, 1]},
        {"Cs": [0.01, 1], "class_weight": "balanced", "scoring": "neg_log_loss"},
        {"Cs": [0.01, 1], "refit": False, "use_legacy_attributes": False, "l1_ratios": (0.0,)},
        {"scoring": "neg_brier_score", "use_legacy_attributes": True},
    ],
    ids=str,
)
def test_logistic_regression_has_scikit_learns_state(options, n_classes):
    X, y = classes_problem(120, 3, n_classes)
    model = LogisticRegressionCV(**options, **TIGHT)
    check_same(model, sparse.csr_array(X), y, tol=1e-3, skip=["coefs_paths_"] * (n_classes > 2))


@pytest.mark.filterwarnings("ignore")
def test_a_fold_without_a_class_is_left_to_scikit_learn():
    X, y = classes_problem(60, 3, 2)
    y[:20] = 0
    with ran() as calls:
        LogisticRegressionCV(cv=KFold(3), scoring="roc_auc").fit(X, y)
    assert reasons(calls, "LogisticRegressionCV.fit") == {
        "A fold lacks a class, or its score is undefined."
    }


def test_groups_still_need_routing():
    with ran(), pytest.raises(ValueError, match="enable_metadata_routing"):
        RidgeCV(cv=3).fit(*linear_problem(30, 3), groups=np.arange(30) % 5)
