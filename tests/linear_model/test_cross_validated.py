"""What all cross-validated linear models share: subjects, and the one-standard-error rule."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml.feature_selection import SequentialSelector
from fastml.linear_model import ElasticNetCV, LassoCV, LogisticRegressionCV, RidgeCV
from fastml.linear_model._cross_validated import CrossValidated
from fastml.model_selection import cross_validate_report
from tests.support.linear import linear_problem

ALPHAS = np.geomspace(0.01, 100, 21)
MODELS = [
    LassoCV(alphas=ALPHAS / 30),
    ElasticNetCV(alphas=ALPHAS / 30, l1_ratio=[0.2, 1]),
    RidgeCV(ALPHAS * 10),
    LogisticRegressionCV(alphas=ALPHAS, scoring="neg_log_loss"),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
GROUPS = np.arange(90) % 15


def problem(model):
    X, y = linear_problem(90, 6, noise=2)
    return X, (y > np.median(y) if is_classifier(model) else y)


@each_model
@pytest.mark.parametrize("cv", [None, 3])
def test_groups_give_folds_of_subjects(model, cv):
    X, y = problem(model)
    splitter = (StratifiedGroupKFold if is_classifier(model) else GroupKFold)(cv or 5)
    listed = clone(model).set_params(cv=list(splitter.split(X, y, GROUPS)))
    if isinstance(model, RidgeCV) and cv is None:
        listed.set_params(scoring="neg_mean_squared_error")

    by_number = clone(model).set_params(cv=cv).fit(X, y, groups=GROUPS)
    assert_allclose(by_number._validation_curve()[0], listed.fit(X, y)._validation_curve()[0])


@each_model
def test_folds_that_divide_a_subject_are_refused(model):
    X, y = problem(model)
    with pytest.raises(ValueError, match="subject of a test row"):
        clone(model).set_params(cv=list(KFold(3).split(X))).fit(X, y, groups=GROUPS)
    with pytest.raises(ValueError, match="groups must have 90"):
        clone(model).fit(X, y, groups=GROUPS[1:])


@each_model
@pytest.mark.parametrize("outer", ["report", "search", "selector", "routing"])
def test_subjects_reach_the_inner_folds(model, outer, monkeypatch):
    (X, y), folds, checked = problem(model), CrossValidated._folds, []
    X = np.c_[GROUPS, GROUPS].astype(float)

    def checked_folds(self, X, y, routed):
        found = folds(self, X, y, routed)
        checked.extend(np.isin(X[test, 0], X[train, 0]).any() for train, test in found)
        return found

    monkeypatch.setattr(CrossValidated, "_folds", checked_folds)
    model = clone(model).set_params(alphas=[1.0, 2.0])
    if outer == "selector":
        SequentialSelector(model, n_features_to_select=1, cv=2).fit(X, y, groups=GROUPS)
    elif outer == "routing":
        with sklearn.config_context(enable_metadata_routing=True):
            make_pipeline(StandardScaler(), model).fit(X, y, groups=GROUPS)
    else:
        model = GridSearchCV(model, {}, cv=2) if outer == "search" else model
        cross_validate_report(model, X, y, GROUPS, cv=2)
    assert checked
    assert not any(checked)


class Wrapper(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = LassoCV(alphas=2).fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X)


def test_a_model_that_is_made_inside_another_fit_is_refused():
    with pytest.raises(ValueError, match="LassoCV holds out rows"):
        cross_validate_report(Wrapper(), *problem(Wrapper()), GROUPS)


@each_model
def test_the_one_standard_error_rule(model):
    X, y = problem(model)
    best = clone(model).set_params(cv=5).fit(X, y)
    simple = clone(best).set_params(one_standard_error=True).fit(X, y)
    if isinstance(model, RidgeCV):
        search = GridSearchCV(sklearn.linear_model.Ridge(), {"alpha": best.alphas_}).fit(X, y)
        scores = np.transpose([search.cv_results_[f"split{k}_test_score"] for k in range(5)])
    elif is_classifier(model):
        scores = best.scores_[:, 0].T
    else:
        scores = -best.mse_path_
        scores = scores[model.l1_ratio.index(best.l1_ratio_)] if scores.ndim == 3 else scores
    means = scores.mean(1)
    limit = means.max() - scores[means.argmax()].std(ddof=1) / 5**0.5
    assert best.alpha_ == best.alphas_[means.argmax()] < simple.alpha_
    assert simple.alpha_ == best.alphas_[means >= limit].max()
    alone = clone(best).set_params(alphas=[simple.alpha_])
    if isinstance(model, ElasticNetCV):
        alone.set_params(l1_ratio=best.l1_ratio_)
    assert_allclose(simple.coef_, alone.fit(X, y).coef_, atol=1e-3)
    assert_array_equal(simple._validation_curve()[0], best._validation_curve()[0])


@each_model
def test_one_fold_has_no_standard_error(model):
    model = clone(model).set_params(
        cv=[(np.arange(60), np.arange(60, 90))], one_standard_error=True
    )
    with pytest.raises(ValueError, match="at least two folds"):
        model.fit(*problem(model))
