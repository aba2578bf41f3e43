import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from fastml.metrics import diagnostic_report, risk_report
from fastml.solvers.evaluation import bootstrap_risk_scores, resample_subjects

SCORES = {
    "auc": roc_auc_score,
    "average_precision": average_precision_score,
    "brier_score": brier_score_loss,
}


def cohort(rng, n=300):
    """Outcomes, and the risks of two models, with many ties."""
    x = rng.normal(size=n)
    y = rng.random(n) < expit(1.5 * x - 1)
    return y, *(expit((x + noise * rng.normal(size=n)).round(1) - 0.8) for noise in (0, 0.7))


def test_estimates_are_those_of_repeated_rows(rng):
    y, risk, _ = cohort(rng)
    weights = rng.integers(4, size=len(y))
    report = risk_report(y, risk, sample_weight=weights)
    y, risk = y.repeat(weights), risk.repeat(weights)
    for name, score in SCORES.items():
        assert getattr(report, name) == pytest.approx(score(y, risk))
    columns = np.c_[np.ones(len(y)), logit(risk)]
    line = optimize.fsolve(lambda b: columns.T @ (y - expit(columns @ b)), [0, 1])
    assert report.calibration_slope == pytest.approx(line[1])
    assert expit(logit(risk) + report.calibration_intercept).mean() == pytest.approx(y.mean())


def test_delongs_interval_and_test(rng):
    y, first, second = cohort(rng)
    wins = [np.sign(risk[y, None] - risk[~y]) / 2 + 0.5 for risk in (first, second)]
    covariance = sum(
        np.cov([w.mean(axis) for w in wins]) / wins[0].shape[1 - axis] for axis in (0, 1)
    )
    report = risk_report(y, first)
    assert_allclose(
        report.intervals["auc"], stats.norm.interval(0.95, wins[0].mean(), covariance[0, 0] ** 0.5)
    )
    difference, error = np.mean(wins[0] - wins[1]), np.sqrt([1, -1] @ covariance @ [1, -1])
    for other in second, risk_report(y, second):
        found = report.compare(other)
        assert_allclose(found.intervals["auc"], stats.norm.interval(0.95, difference, error))
        assert found.p_values["auc"] == pytest.approx(2 * stats.norm.sf(abs(difference) / error))
    assert found.to_frame().loc["auc", "difference"] == pytest.approx(difference)
    assert set(report.compare(first).p_values.values()) == {1}
    with pytest.raises(ValueError, match="same outcomes"):
        report.compare(risk_report(~y, second))


@pytest.mark.bounds
def test_a_resample_scores_as_its_repeated_rows(backend, rng):
    y, risk, _ = cohort(rng)
    subjects, weights = np.arange(300) % 37, rng.random(300)
    copies = resample_subjects(np.copy, subjects, 4, np.random.RandomState(0))
    assert_array_equal(copies.sum(axis=1), [37] * 4)
    found = bootstrap_risk_scores(y, [risk], weights, subjects, 4, np.random.RandomState(0))
    for scores, counts in zip(found[:, 0], copies, strict=True):
        drawn = weights * counts[subjects]
        assert_allclose(scores, [score(y, risk, sample_weight=drawn) for score in SCORES.values()])


@pytest.mark.parametrize("design", ["rows", "subjects", "weights"])
def test_coverage(design, rng):
    def report(n, n_resamples):
        subjects = np.arange(n) // (4 if design == "subjects" else 1)
        x, frailty = rng.normal(size=(2, n))[:, subjects]
        y = x + frailty + 0.5 * rng.normal(size=n) > 0.8
        weights = np.where(y | (design != "weights"), 1, 3)  # a third of the controls are sampled
        rows = rng.random(n) < 1 / weights
        groups = subjects[rows] if design == "subjects" else None
        options = {"sample_weight": weights[rows], "n_resamples": n_resamples}
        return risk_report(y[rows], expit(x - 1)[rows], groups, **options)

    truth, reports = report(200_000, 1), [report(600, 200) for _ in range(200)]
    for name in truth.intervals:
        low, high = np.transpose([each.intervals[name] for each in reports])
        assert (
            0.9 <= np.mean((low <= getattr(truth, name)) & (getattr(truth, name) <= high)) < 0.995
        )


def test_the_event_is_named_and_chosen(rng):
    y, risk, _ = cohort(rng)
    labels, both = np.where(y, "<case>", "control"), np.c_[risk, 1 - risk]
    expected = risk_report(y, risk).to_frame()
    for given in risk, both, pl.Series(risk), pd.DataFrame(both):
        report = risk_report(pd.Series(labels, dtype="category"), given, event="<case>")
        assert_allclose(report.to_frame(), expected)
    assert repr(pickle.loads(pickle.dumps(report))).startswith("risk of '<case>'")
    assert "<case>" not in report._repr_html_()
    assert repr(risk_report(labels, both)).startswith("risk of 'control'")
    assert repr(report.at(0.5)).splitlines()[1].startswith("<case>")


def test_thresholds():
    y, risk = [0, 0, 1, 0, 1, 0, 1, 0], [0.1, 0.2, 0.3, 0.4, 0.6, 0.6, 0.7, 0.9]
    report = risk_report(y, risk)
    assert [report.threshold(sensitivity=s) for s in (1 / 3, 0.5, 1)] == [0.7, 0.6, 0.3]
    assert [report.threshold(specificity=s) for s in (0, 0.6, 0.8, 1)] == [0.3, 0.6, 0.7, np.inf]
    assert (report.at(0.6).sensitivity[1], report.at(0.6).specificity[1]) == (2 / 3, 0.6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("groups", [None, np.arange(20) // 2])
def test_degenerate_risks(groups):
    y, graded = np.arange(20) >= 10, np.linspace(0.1, 0.9, 20)
    perfect = risk_report(y, graded, groups)
    assert perfect.auc == perfect.intervals["auc"][1] == 1 > 0.8 > perfect.intervals["auc"][0]
    assert np.isnan(perfect.calibration_slope)
    constant = risk_report(y, np.full(20, 0.5), groups)
    assert (constant.auc, constant.calibration_intercept) == pytest.approx((0.5, 0))
    certain = risk_report(y, np.arange(20) >= 9, groups)
    assert "20 risks of exactly 0 or 1, of which 1 were wrong" in repr(certain)
    for labels, event in (np.zeros(20), None), (["no"] * 20, "yes"):
        healthy = risk_report(labels, graded, groups, event=event)
        assert healthy.brier_score == pytest.approx(np.mean(graded**2))
        assert np.isnan([healthy.auc, healthy.compare(graded / 2).auc]).all()
    assert np.isnan(risk_report(np.arange(20) == 9, graded, groups).intervals["auc"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": [0, 2, 1]}, "probabilities"),
        ({"risk": [0, np.nan, 1]}, "risk contains NaN"),
        ({"risk": [0, 1]}, "3 entries"),
        ({"y_true": [0, 1, 2]}, "name the event"),
        ({"event": "yes"}, "one of the classes"),
        ({"groups": [1, None, 2]}, "missing"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        risk_report(**{"y_true": [0, 1, 1], "risk": [0.1, 0.5, 0.9]} | options)


def test_a_diagnostic_report_leads_with_the_event():
    truth, predicted = ["no", "no", "yes"], ["no", "yes", "yes"]
    for options, first in ({}, "yes"), ({"event": "no"}, "no"), ({"labels": ["no", "yes"]}, "no"):
        report = diagnostic_report(truth, predicted, **options)
        lines = repr(report).splitlines()
        assert lines[1].split()[0] == lines[5].split()[0] == first
        assert report.sensitivity.tolist() == [0.5, 1]


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_the_scale_of_weights_does_not_change_diagnostic_intervals(groups, rng):
    y, risk, _ = cohort(rng)
    plain = diagnostic_report(y, risk > 0.4, groups=groups)
    scaled = diagnostic_report(y, risk > 0.4, groups=groups, sample_weight=np.full(300, 0.01))
    for name, interval in plain.intervals.items():
        assert_allclose(scaled.intervals[name], interval, atol=1e-12 if groups is None else 0.02)


def test_clustered_calibration_errors_are_near_the_jackknifes(rng):
    y, risk, _ = cohort(rng, 600)
    groups = np.minimum(np.arange(600) // 20, 19)  # one subject has a third of the rows
    y[groups == 19] |= rng.random(220) < 0.3
    report = risk_report(y, risk, groups, n_resamples=1)
    shifts = [
        risk_report(y[groups != g], risk[groups != g]).calibration_intercept
        - report.calibration_intercept
        for g in range(20)
    ]
    margin = np.linalg.norm(shifts) * np.sqrt(20 / 19) * stats.t.ppf(0.975, 19)
    assert np.ptp(report.intervals["calibration_intercept"]) / 2 == pytest.approx(margin, rel=0.05)
    assert "sandwich" in str(report)


def test_one_event_gives_the_slope_no_interval():
    report = risk_report(np.arange(100) == 30, np.linspace(0.01, 0.5, 100))
    assert np.isfinite(report.calibration_slope)
    assert np.isnan(report.intervals["calibration_slope"]).all()
