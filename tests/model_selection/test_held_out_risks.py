import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC

from fastml.linear_model import LogisticRegression, Ridge
from fastml.model_selection import cross_validate_report
from tests.support.subjects import Witness, subject_data

X, Y, GROUPS = subject_data(n_subjects=24)
WEIGHTS = np.random.default_rng(0).integers(4, size=len(Y))


def test_held_out_probabilities_and_their_report():
    y = np.array(["well", "ill"])[Y]
    found = cross_validate_report(GaussianNB(), X, y, GROUPS, event="ill")
    cv = ms.StratifiedGroupKFold()
    expected = ms.cross_val_predict(
        GaussianNB(), X, y, groups=GROUPS, cv=cv, method="predict_proba"
    )
    assert_allclose(found.probabilities, expected)
    assert found.risk.brier_score == pytest.approx(brier_score_loss(Y, expected[:, 0]))
    assert found.risk.n_groups == 24
    assert "risk of 'ill'" in str(pickle.loads(pickle.dumps(found)))
    assert cross_validate_report(SVC(), X, y).risk is None


def test_a_class_that_a_fold_lacks_has_no_probability_there():
    y = np.where(GROUPS == 0, -1, Y)
    found = cross_validate_report(GaussianNB(), X, y, GROUPS, ms.LeaveOneOut())
    assert not found.probabilities[GROUPS == 0, 0].any()
    assert_allclose(found.probabilities.sum(axis=1), 1)
    assert found.risk is None


def test_the_final_fit_keeps_subjects_apart_and_forgets_them():
    names = np.char.add("patient", GROUPS.astype(str))
    encoder = make_column_transformer(("passthrough", [0]), (TargetEncoder(), [1]))
    for model in ms.GridSearchCV(Witness(), {}, cv=2), CalibratedClassifierCV(Witness(), cv=2):
        found = cross_validate_report(make_pipeline(encoder, model), X, Y, names, 2, refit=True)
        assert found.final_estimator[-1].cv == 2
        assert "patient".encode("utf-32-le") not in pickle.dumps(found.final_estimator)
    final = cross_validate_report(GaussianNB(), X, Y, names, refit=True).final_estimator
    assert_array_equal(final.theta_, GaussianNB().fit(X, Y).theta_)


SCALED = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
GRID = {"logisticregression__C": [0.01, 0.1, 1, 10]}


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (SCALED, None),
        (SCALED, ["roc_auc", "neg_log_loss"]),
        (ms.GridSearchCV(SCALED, GRID, scoring="neg_log_loss", cv=ms.LeavePOut(1)), "f1"),
        (make_pipeline(StandardScaler(), Ridge()), None),
    ],
)
def test_weights_give_the_estimates_of_repeated_rows(model, scoring):
    options = {"cv": ms.LeaveOneOut(), "scoring": scoring, "refit": True}
    rows, groups = np.repeat(np.arange(len(Y)), WEIGHTS), GROUPS % 3
    found = cross_validate_report(model, X, Y, groups, sample_weight=WEIGHTS, **options)
    expected = cross_validate_report(model, X[rows], Y[rows], groups[rows], **options)
    for name in scoring if isinstance(scoring, list) else [...]:
        assert_allclose(found.scores[name], expected.scores[name], rtol=1e-6)
    if found.risk is None:
        assert found.report.rmse == pytest.approx(expected.report.rmse)
        assert found.report.mae == pytest.approx(expected.report.mae)
        return
    assert_array_equal(found.report.confusion_matrix, expected.report.confusion_matrix)
    assert found.risk.auc == pytest.approx(roc_auc_score(Y[rows], expected.probabilities[:, 1]))
    finals = found.final_estimator, expected.final_estimator
    assert_allclose(*(final.predict_proba(X) for final in finals), rtol=1e-6)
    assert_allclose(*(getattr(final, "best_score_", 0) for final in finals), rtol=1e-6)


def test_weights_are_used_or_refused():
    boosted = AdaBoostClassifier(n_estimators=2, random_state=0)
    found = cross_validate_report(boosted, X, Y, sample_weight=WEIGHTS + 1, refit=True)
    assert_allclose(
        found.final_estimator.estimator_errors_, boosted.fit(X, Y, WEIGHTS + 1).estimator_errors_
    )
    for model in KNeighborsClassifier(), make_pipeline(StandardScaler(), KNeighborsClassifier()):
        with pytest.raises(ValueError, match="KNeighborsClassifier cannot be fitted with sample_w"):
            cross_validate_report(model, X, Y, sample_weight=WEIGHTS)
