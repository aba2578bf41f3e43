import pickle
from functools import partial
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

from fastml.metrics import (
    diagnostic_report,
    regression_report,
    sensitivity_score,
    specificity_score,
)
from tests.support.helpers import EPOCH, blobs

RATIOS = "sensitivity", "specificity", "precision", "npv"


def naive_fractions(actual, predicted, label):
    is_, said = actual == label, predicted == label
    tp, tn = (is_ & said).sum(), (~is_ & ~said).sum()
    wholes = is_.sum(), (~is_).sum(), said.sum(), (~said).sum()
    return dict(zip(RATIOS, zip((tp, tn, tp, tn), wholes, strict=True), strict=True))


def clustered(rng, n_subjects=30, rows=40):
    """Subjects differ widely in how often they are classified right."""
    groups = np.repeat(np.arange(n_subjects), rows)
    actual = rng.integers(2, size=len(groups))
    right = rng.random(len(groups)) < rng.beta(2, 1, n_subjects)[groups]
    return actual, np.where(right, actual, 1 - actual), groups


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_counts_ratios_and_wilson_intervals(pairs):
    actual, predicted = np.array(pairs).T
    labels = [3, 0, 9, 2, 1]
    report = diagnostic_report(actual, predicted, labels, confidence=0.9)
    expected = metrics.multilabel_confusion_matrix(actual, predicted, labels=labels)
    assert_array_equal(np.c_[report.tn, report.fp, report.fn, report.tp], expected.reshape(-1, 4))
    assert_array_equal(
        report.confusion_matrix, metrics.confusion_matrix(actual, predicted, labels=labels)
    )
    assert report.accuracy == pytest.approx(np.mean(actual == predicted))
    for i, label in enumerate(labels):
        for name, (part, whole) in naive_fractions(actual, predicted, label).items():
            found = getattr(report, name)[i], *report.intervals[name][i]
            if whole == 0:
                assert np.isnan(found).all()
            else:
                interval = stats.binomtest(int(part), int(whole)).proportion_ci(0.9, "wilson")
                assert_allclose(found, (part / whole, *interval), atol=1e-12)


def test_classes_that_labels_leaves_out_still_count(rng):
    actual, predicted = rng.integers(4, size=(2, 200))
    whole, part = diagnostic_report(actual, predicted), diagnostic_report(actual, predicted, [2, 0])
    assert part.accuracy == whole.accuracy
    assert part.confusion_matrix.shape == (2, 2)
    for name in RATIOS:
        assert_array_equal(getattr(part, name), getattr(whole, name)[[2, 0]])
        assert_array_equal(part.intervals[name], whole.intervals[name][[2, 0]])


@pytest.mark.parametrize(
    "kind",
    [list, np.array, pd.Series, pd.Categorical, pl.Series, lambda y: pd.DataFrame({"y": y})],
    ids=["list", "numpy", "pandas", "categorical", "polars", "frame"],
)
def test_kinds_of_input(kind):
    report = diagnostic_report(kind(["b", "a", "b"]), kind(["b", "b", "b"]), groups=kind([*"xyx"]))
    assert report.labels.tolist() == ["a", "b"]
    assert report.confusion_matrix.tolist() == [[0, 1], [0, 2]]
    assert report.support.tolist() == [1, 2]
    assert report.to_frame().loc["b", "precision"] == pytest.approx(2 / 3)


def test_the_bootstrap_agrees_with_a_naive_one_and_is_wider_than_wilson(rng):
    actual, predicted, groups = clustered(rng)
    report = diagnostic_report(actual, predicted, groups=groups)
    rows = np.arange(len(groups)).reshape(30, -1)
    draws = [rows[rng.integers(30, size=30)].ravel() for _ in range(2000)]
    resamples = [naive_fractions(actual[drawn], predicted[drawn], 1) for drawn in draws]
    independent = diagnostic_report(actual, predicted)
    for name in RATIOS:
        expected = np.quantile([np.divide(*found[name]) for found in resamples], [0.025, 0.975])
        assert_allclose(report.intervals[name][1], expected, atol=0.012)
        assert np.ptp(report.intervals[name][1]) > 1.5 * np.ptp(independent.intervals[name][1])


def test_the_bootstrap_ignores_order_names_and_repeats(rng):
    actual, predicted, groups = clustered(rng)
    expected = diagnostic_report(actual, predicted, groups=groups).intervals["accuracy"]
    order = rng.permutation(len(groups))
    moved = diagnostic_report(actual[order], predicted[order], groups=(-groups[order]).astype(str))
    assert_array_equal(moved.intervals["accuracy"], expected)
    thrice = diagnostic_report(np.tile(actual, 3), np.tile(predicted, 3), groups=np.tile(groups, 3))
    assert_allclose(thrice.intervals["accuracy"], expected, atol=0.012)


def test_subjects_that_all_agree_give_no_certainty():
    actual, groups = np.repeat([0, 0, 0, 1], 50), np.repeat(np.arange(4), 50)
    report = diagnostic_report(actual, actual, [0, 1, 2], groups)
    expected = [stats.binomtest(n, n).proportion_ci(method="wilson") for n in (3, 1)]
    assert_allclose(report.intervals["sensitivity"], [*expected, (np.nan, np.nan)])


def test_labels_stay_text_in_html_and_in_print():
    names = ["<script>alert(1)</script>", "a & b", "two\nlines"]
    report, tags, texts = diagnostic_report(names, names[::-1]), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report._repr_html_())
    assert tags == {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert set(names[:2]) < set(texts)
    assert len(str(report).splitlines()) == 11
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "non-empty"),
        (([0, 1], [0]), "2 entries"),
        (([0, 1], [0.2, 0.9]), "continuous"),
        (([0, 1], [0, np.inf]), "continuous"),
        (([0, 1], ["0", "1"]), "both hold strings"),
        (([0, np.nan], [0, 1]), "missing"),
        ((["a", np.nan], ["a", "a"]), "missing"),
        ((pd.array(["a", None]), ["a", "a"]), "missing"),
        ((["a", 1], ["a", "a"]), "mixes"),
        ((np.eye(2), np.eye(2)), "one non-empty column"),
        (([0, 1], [0, 1], [0, 0]), "twice"),
        (([0, 1], [0, 1], ["0"]), "classes are like"),
        (([0, 1], [0, 1], [5]), "None of labels"),
        (([0, 1], [0, 1], None, [1, None]), "groups has missing"),
        (([0, 1], [0, 1], None, [1]), "groups must have 2"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        diagnostic_report(*arguments)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_averaged_scores(average, rng):
    (actual, predicted), weights = rng.integers(4, size=(2, 100)), rng.random(100)
    options = {"average": average, "sample_weight": weights, "labels": [3, 1, 0]}
    assert_allclose(
        sensitivity_score(actual, predicted, **options),
        metrics.recall_score(actual, predicted, **options),
    )
    cells = metrics.multilabel_confusion_matrix(
        actual, predicted, sample_weight=weights, labels=[3, 1, 0]
    )
    negatives, positives = cells.sum(axis=2).T
    each = cells[:, 0, 0] / negatives
    shares = {"macro": None, "micro": negatives, "weighted": positives}
    expected = np.average(each, weights=shares[average]) if average else each
    assert_allclose(specificity_score(actual, predicted, **options), expected)


def test_undefined_scores_are_nan(rng):
    assert np.isnan(sensitivity_score([0, 0], [0, 0]))
    assert np.isnan(specificity_score(["ill"], ["well"], pos_label="ill"))
    assert sensitivity_score([0, 0], [0, 1], average="macro") == 0.5
    for _ in range(20):  # weights that do not add up exactly
        predicted, weights = rng.integers(2, size=9), rng.random(9)
        assert np.isnan(specificity_score([1] * 9, predicted, sample_weight=weights))


def test_scores_serve_as_scorers():
    X, y = blobs(120, 2, 2, spread=0.7)
    names = np.array(["well", "ill"])[y]
    for score, options, positive in [
        (sensitivity_score, {"pos_label": "ill"}, "ill"),
        (specificity_score, {"pos_label": "ill"}, "well"),
    ]:
        scorer = pickle.loads(pickle.dumps(metrics.make_scorer(score, **options)))
        recall = metrics.make_scorer(metrics.recall_score, pos_label=positive)
        found, expected = (
            cross_val_score(GaussianNB(), X, names, scoring=scoring) for scoring in (scorer, recall)
        )
        assert_allclose(found, expected)
        assert b"fastml.metrics._" not in pickle.dumps(scorer)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2], {}, "one other class"),
        ([2, 3], {}, "one other class"),
        (["a", "b"], {}, "pos_label names 1"),
        ([0, 1], {"labels": [0]}, "no meaning"),
        ([0, 1], {"pos_label": 0, "average": "macro"}, "no meaning"),
        ([0, 1], {"average": "samples"}, "must be one of"),
    ],
)
def test_bad_scores(y, options, message):
    with pytest.raises(ValueError, match=message):
        sensitivity_score(y, y, **options)


def test_regression_report(rng):
    actual = rng.integers(100, size=50).astype(float)
    predicted = actual + rng.integers(-9, 9, size=50)
    expected = [
        score(actual, predicted)
        for score in (
            metrics.root_mean_squared_error,
            metrics.mean_absolute_error,
            metrics.r2_score,
        )
    ]
    report = regression_report(actual + EPOCH, predicted + EPOCH)
    assert_allclose([report.rmse, report.mae, report.r2], expected, rtol=1e-12)
    assert regression_report(actual * 1e200, predicted * 1e200).r2 == pytest.approx(report.r2)
    assert np.isnan(regression_report([0.1] * 3, [0.1, 0.2, 0.3]).r2)
    with pytest.raises(ValueError, match="NaN"):
        regression_report([1, 2], [1, np.nan])


@pytest.mark.parametrize("metric", [sensitivity_score, specificity_score])
def test_a_score_is_a_scorer_as_it_is(metric):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    for options in {}, {"pos_label": 0}:
        found, expected = (
            cross_val_score(GaussianNB(), X, y, scoring=wrap(metric, **options))
            for wrap in (partial, metrics.make_scorer)
        )
        assert_array_equal(found, expected)
    assert pickle.loads(pickle.dumps(metric)) is metric
