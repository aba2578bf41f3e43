import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

from fastml import plot
from fastml.inference import coefficient_table
from fastml.linear_model import LogisticRegression
from fastml.metrics import risk_report
from tests.plot.test_plot import FORMULA, drawn, legend, no_screen  # noqa: F401

RISK = np.repeat([0.1, 0.3, 0.5, 0.8], 50)
Y = np.random.default_rng(0).random(200) < RISK
REPORT = risk_report(np.where(Y, FORMULA, "z"), RISK, event=FORMULA)


def test_the_areas_under_the_curves_are_the_scores():
    ax = plot.roc_curve({FORMULA: REPORT})
    assert np.trapezoid(*ax.lines[1].get_data()[::-1]) == pytest.approx(REPORT.auc)
    assert f"AUC {REPORT.auc:.3f}" in legend(ax)[0]
    assert "nosuchcommand$" in drawn(ax)
    recall, precision = plot.precision_recall_curve(REPORT).lines[0].get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(REPORT.average_precision)


def test_calibration_bins_keep_ties_and_count_subjects():
    counts = Y.reshape(4, 50).sum(axis=1)
    expected = [stats.binomtest(count, 50).proportion_ci(method="wilson") for count in counts]
    for report in REPORT, risk_report(Y.repeat(3), RISK.repeat(3), np.arange(200).repeat(3)):
        ax = plot.calibration_curve(report)
        assert_allclose(ax.lines[0].get_data(), [RISK[::50], counts / 50])
        assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], expected)


def test_net_benefit():
    thresholds = [0, 0.3, 0.4, 0.9]
    expected = [np.mean((t <= RISK) * np.where(Y, 1, -t / (1 - t))) for t in thresholds]
    ax = plot.decision_curve(REPORT, thresholds)
    assert_allclose(ax.lines[0].get_ydata(), expected)
    assert legend(ax) == ["model", "treat all", "treat none"]


def test_a_forest_plot_has_the_odds_ratios():
    X = pd.DataFrame({FORMULA: RISK, "b": np.arange(200) % 2})
    table = coefficient_table(LogisticRegression(C=np.inf).fit(X, Y), X, Y)
    ax = plot.forest_plot(table)
    assert_allclose(ax.lines[1].get_xdata(), table.odds_ratio[1:])
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, np.c_[table.odds_low, table.odds_high][1:])
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "odds ratio, True vs False (95% CI)")
    assert "nosuchcommand$" in drawn(ax)


def test_bad_input_is_named_and_opens_no_figure():
    for error, message, draw in [
        (TypeError, "risk report", lambda: plot.roc_curve(RISK)),
        (ValueError, "same event", lambda: plot.roc_curve({1: REPORT, 2: risk_report(Y, RISK)})),
        (ValueError, "non-events", lambda: plot.roc_curve(risk_report(Y & False, RISK))),
        (ValueError, "below 1", lambda: plot.decision_curve(REPORT, [0, 1])),
        (TypeError, "coefficient_table", lambda: plot.forest_plot(REPORT)),
    ]:
        with pytest.raises(error, match=message):
            draw()
    assert not pyplot.get_fignums()
