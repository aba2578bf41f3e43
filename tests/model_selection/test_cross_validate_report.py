import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.metrics import (
    brier_score_loss,
    confusion_matrix,
    log_loss,
    make_scorer,
    r2_score,
    recall_score,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from fastml._crossval.splits import folds_of
from fastml.model_selection import cross_validate_report
from tests.support.helpers import blobs
from tests.support.subjects import Leak, RegressingWitness, Witness, subject_data

X, Y, GROUPS = subject_data()


def test_agrees_with_scikit_learn():
    X, y = blobs(90, 2, 3, spread=1)
    found = cross_validate_report(GaussianNB(), X, y, n_jobs=2, return_estimator=True)
    predictions = ms.cross_val_predict(GaussianNB(), X, y)
    assert_allclose(found.scores, ms.cross_val_score(GaussianNB(), X, y))
    assert_array_equal(found.predictions, predictions)
    assert_array_equal(found.report.confusion_matrix, confusion_matrix(y, predictions))
    assert found.report.n_groups is None
    assert_array_equal(
        found.estimators[3].predict(X[found.folds == 3]), predictions[found.folds == 3]
    )
    assert "5 folds" in str(pickle.loads(pickle.dumps(found)))
    assert "<table>" in found._repr_html_()


def test_several_scorers():
    names = ["roc_auc", "f1"]
    found = cross_validate_report(GaussianNB(), X, Y, scoring=names).scores
    expected = ms.cross_validate(GaussianNB(), X, Y, scoring=names)
    for name in names:
        assert_allclose(found[name], expected[f"test_{name}"])


def test_leave_one_out_pools_what_no_fold_can_measure():
    found = cross_validate_report(LinearRegression(), X[:30, 1:], X[:30, 0], cv=ms.LeaveOneOut())
    predictions = ms.cross_val_predict(LinearRegression(), X[:30, 1:], X[:30, 0], cv=30)
    assert np.isnan(found.scores).all()
    assert found.report.r2 == pytest.approx(r2_score(X[:30, 0], predictions))
    assert found.report.mae == pytest.approx(np.abs(predictions - X[:30, 0]).mean())


def test_a_class_that_only_one_subject_has():
    y = np.where(GROUPS == 0, "rare", np.array(["no", "yes"])[Y])
    labels = ["yes", "rare", "no"]
    found = cross_validate_report(GaussianNB(), X, y, GROUPS, ms.LeaveOneGroupOut(), labels=labels)
    assert found.report.labels.tolist() == labels
    assert (found.report.sensitivity[1], found.report.n_groups, len(found.scores)) == (0, 12, 12)


def test_the_text_has_the_scores_and_the_splitter():
    found = cross_validate_report(GaussianNB(), X, Y, GROUPS, 3, scoring=["f1", "neg_log_loss"])
    for text in str(found), found._repr_html_():
        assert "3 folds of StratifiedGroupKFold(n_splits=3" in text
        for name, scores in found.scores.items():
            assert f"{name}: mean {scores.mean():.3f}" in text
    found = cross_validate_report(LinearRegression(), X[:, 1:], X[:, 0], cv=[(Y == 0, Y == 1)])
    assert f"the splits given\nr2: mean {found.scores[0]:.3f}" in str(found)


def by_subject(model, y, scoring):
    options = {"scoring": scoring, "return_estimator": True}
    return cross_validate_report(model, X[:, 1:], y, GROUPS, ms.LeaveOneOut(), **options)


@pytest.mark.parametrize(
    "scoring",
    [
        "r2",
        "explained_variance",
        "d2_absolute_error_score",
        make_scorer(r2_score),
        lambda model, X, y: model.score(X, y),
    ],
)
def test_a_constant_target_has_no_share_of_explained_spread(scoring):
    y = np.where(GROUPS < 2, 0.1 + GROUPS, X[:, 1] + X[:, 2] ** 2)
    found = by_subject(LinearRegression(), y, {"share": scoring, "error": "neg_max_error"})
    assert_array_equal(np.isnan(found.scores["share"]), np.arange(12) < 2)
    assert found.scores["error"][0] == -np.abs(found.predictions - y)[GROUPS == 0].max()
    assert "over the 10 folds where it is defined" in str(found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [[1, 2], [False, True], ["a", "b", "c"]])
def test_a_loss_of_probabilities_needs_no_class_in_the_fold(classes):
    y = np.array(classes)[GROUPS % len(classes)]
    found = by_subject(GaussianNB(), y, ["neg_log_loss", "neg_brier_score", "roc_auc_ovr"])
    for fold, model in enumerate(found.estimators):
        shares, actual = model.predict_proba(X[fold == GROUPS, 1:]), y[fold == GROUPS]
        loss = log_loss(actual, shares, labels=classes)
        assert found.scores["neg_log_loss"][fold] == pytest.approx(-loss)
        loss = brier_score_loss(actual, shares, labels=classes, pos_label=classes[-1])
        assert found.scores["neg_brier_score"][fold] == pytest.approx(-loss)
    assert "roc_auc_ovr: undefined on every fold" in str(found)


def test_probabilities_are_not_credited_to_a_class_that_the_model_lacks():
    y = np.where(GROUPS == 0, Y + 1, Y)
    scores = by_subject(GaussianNB(), y, ["neg_log_loss", "accuracy"]).scores
    assert np.isnan(scores["neg_log_loss"][0])
    assert np.isfinite(scores["accuracy"]).all()


@pytest.mark.parametrize("scoring", ["recall", "average_precision", make_scorer(recall_score)])
def test_a_subject_without_positives_has_no_recall(scoring):
    scores = by_subject(GaussianNB(), Y * (GROUPS > 2), scoring).scores
    assert_array_equal(np.isnan(scores), np.arange(12) <= 2)
    chosen = make_scorer(recall_score, zero_division=1)
    assert by_subject(GaussianNB(), Y * (GROUPS > 2), chosen).scores[0] == 1


def test_a_scorer_may_fail_only_where_a_class_is_absent():
    def losses(model, X, y):
        return {"loss": log_loss(y, model.predict_proba(X))}

    with pytest.warns(UserWarning, match="losses is NaN on a fold that lacks a class"):
        scores = by_subject(GaussianNB(), Y * (GROUPS > 0), losses).scores
    assert_array_equal(np.isnan(scores["loss"]), np.arange(12) == 0)
    with pytest.raises(ValueError, match="multiclass"):
        by_subject(GaussianNB(), np.arange(72) // 24, "f1")


@pytest.mark.parametrize(
    "cv", [None, ms.StratifiedGroupKFold(5), ms.RepeatedStratifiedKFold(random_state=0)]
)
def test_no_fold_of_subjects_is_empty(cv, rng):
    for n_subjects in [5, 6] * 20:
        groups = np.repeat(np.arange(n_subjects), rng.integers(5, 25, n_subjects))
        folds = folds_of(cv, groups, groups % 2, groups, stratify=True)
        assert_array_equal(np.sort(np.concatenate([f.test for f in folds[:5]])), range(len(groups)))


def test_a_fit_that_fails_names_its_fold():
    with pytest.raises(ValueError, match=r"holds out the rows \[ 3 15 27"):
        cross_validate_report(SVC(), X, GROUPS == 3, GROUPS, ms.LeaveOneGroupOut())


def test_repeats_do_not_narrow_the_intervals():
    once = cross_validate_report(GaussianNB(), X[:, 1:], Y).report
    cv = ms.RepeatedStratifiedKFold(n_repeats=8, random_state=0)
    found = cross_validate_report(GaussianNB(), X[:, 1:], Y, cv=cv)
    assert_array_equal(found.rows, np.repeat(np.arange(len(Y)), 8))
    assert np.ptp(found.report.intervals["accuracy"]) > 0.8 * np.ptp(once.intervals["accuracy"])


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pl.Series])
def test_documents(kind):
    texts = kind([f"{['calm', 'fever'][label]} patient" for label in Y])
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    assert cross_validate_report(model, texts, Y, GROUPS).report.accuracy == 1


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, sparse.coo_array, np.ndarray.tolist])
def test_kinds_of_table(kind):
    y = pd.Series(Y, index=np.arange(len(Y))[::-1])  # rows go by place, never by index
    found = cross_validate_report(RidgeClassifier(), kind(X), y, pl.Series(GROUPS).cast(pl.String))
    expected = cross_validate_report(RidgeClassifier(), X, Y, GROUPS.astype(str))
    assert_array_equal(found.predictions, expected.predictions)


def test_a_precomputed_kernel():
    found = cross_validate_report(SVC(kernel="precomputed"), X @ X.T, Y)
    assert_allclose(found.scores, ms.cross_val_score(SVC(kernel="precomputed"), X @ X.T, Y))


def test_the_witness_sees_a_leak():
    with pytest.raises(Leak):
        cross_validate_report(Witness(), X, Y)


@pytest.mark.parametrize("model", [Witness, RegressingWitness])
@pytest.mark.parametrize(
    ("cv", "n_folds"),
    [
        (None, 5),
        (3, 3),
        (ms.KFold(4, shuffle=True, random_state=0), 4),
        (ms.StratifiedKFold(3), 3),
        (ms.LeaveOneOut(), 12),
        (ms.LeavePOut(11), 12),
        (ms.ShuffleSplit(4, test_size=0.25, random_state=0), 4),
        (ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), 6),
        (ms.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), 6),
        (ms.GroupKFold(2), 2),
        (ms.PredefinedSplit(GROUPS % 3), 3),
        ([(GROUPS < 5, GROUPS >= 5)], 1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_cv_splits_subjects(model, cv, n_folds):
    assert len(cross_validate_report(model(), X, Y, GROUPS, cv).scores) == n_folds


def test_the_default_makes_do_with_few_subjects():
    assert len(cross_validate_report(GaussianNB(), X, Y, GROUPS % 3).scores) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": list(ms.KFold().split(X))}, "subject of a test row"),
        ({"cv": ms.TimeSeriesSplit()}, "subject of a test row"),
        ({"cv": ms.StratifiedShuffleSplit()}, "subject of a test row"),
        ({"cv": [([0, 1], [-72])], "groups": None}, "row of a test row"),
        ({"cv": [([0], [72])]}, "does not index"),
        ({"cv": [([0], [])]}, "empty side"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": 13}, "number of groups"),
        ({"groups": np.zeros(72)}, "two subjects"),
        ({"groups": np.where(GROUPS, GROUPS, np.nan)}, "missing"),
        ({"groups": GROUPS[1:]}, "72 entries"),
        ({"y": X[:, 1]}, "continuous"),
        ({"y": X}, "one non-empty column"),
        ({"labels": [7]}, "None of labels"),
        ({"estimator": KMeans()}, "classify or regress"),
        ({"estimator": LinearRegression(), "labels": [0]}, "no meaning"),
        ({"estimator": SVC(kernel="precomputed")}, "square"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate_report(
            **{"estimator": Witness(), "X": X, "y": Y, "groups": GROUPS} | options
        )


def test_jaccards_index_of_a_fold_without_positives_is_undefined():
    y = np.array([0, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0])
    X = (y + np.linspace(0, 0.1, 12))[:, None]
    result = cross_validate_report(GaussianNB(), X, y, cv=ms.KFold(3), scoring="jaccard")
    assert_array_equal(result.scores, [1, 1, np.nan])


def test_the_splitter_is_printed_without_an_address():
    cv = ms.KFold(2, shuffle=True, random_state=np.random.RandomState(0))
    result = cross_validate_report(LinearRegression(), np.eye(8), np.arange(8), cv=cv)
    assert result.splitter == "KFold(n_splits=2, random_state=RandomState(MT19937), shuffle=True)"
