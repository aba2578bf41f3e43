import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as theirs
from sklearn.base import clone

import fastml
from fastml import linear_model as ours
from tests.support.linear import classes_problem, linear_problem

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
TIGHT = {"cv": 3, "tol": 1e-9, "solver": "newton-cholesky", "scoring": "neg_log_loss"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RidgeCV", {"store_cv_results": True}),
        ("RidgeCV", {"cv": 3}),
        ("LogisticRegressionCV", TIGHT),
        ("LogisticRegressionCV", TIGHT | {"refit": False, "Cs": [0.1, 1, 2]}),
        ("LogisticRegressionCV", TIGHT | {"use_legacy_attributes": True, "Cs": 3}),
    ],
)
@pytest.mark.parametrize("is_export", [True, False])
def test_a_converted_model_answers_and_refits_alike(name, options, is_export):
    is_ridge = name == "RidgeCV"
    X, y = linear_problem(60, 4) if is_ridge else classes_problem(90, 4, 3)
    model = getattr(ours if is_export else theirs, name)(**options).fit(X, y)
    converted = (fastml.to_sklearn if is_export else fastml.from_sklearn)(model)
    converted = pickle.loads(pickle.dumps(converted))
    refitted = clone(converted).fit(X, y)
    assert type(converted) is getattr(theirs if is_export else ours, name)
    assert converted.score(X, y) == pytest.approx(model.score(X, y), rel=1e-12)
    assert_allclose(refitted.coef_, model.coef_, atol=1e-5)
    curve = {"alphas_", "mean_scores_", "standard_errors_"} if is_ridge and not is_export else set()
    assert vars(converted).keys() == vars(refitted).keys() - curve
    for key in {"alpha_", "C_", "best_score_", "n_iter_", "l1_ratio_"} & vars(refitted).keys():
        assert np.shape(vars(converted)[key]) == np.shape(vars(refitted)[key])


def test_the_one_standard_error_rule_is_lost_with_a_warning():
    X, y = classes_problem(60, 3, 2)
    model = ours.LogisticRegressionCV(alphas=[1, 9], l1_ratios=[0.5], one_standard_error=True)
    with pytest.warns(UserWarning, match="one_standard_error"):
        converted = fastml.to_sklearn(model.fit(X, y))
    assert_allclose(converted.predict_proba(X), model.predict_proba(X))
    assert clone(converted).set_params(max_iter=5000).fit(X, y).coef_.shape == (1, 3)
