"""Plots of predicted risks: discrimination, calibration and net benefit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array
from fastml.metrics import RiskReport
from fastml.metrics._intervals import wilson
from fastml.metrics._ranking import Cohort, risk_curve
from fastml.plot._axes import Axes, axes, escape_mathtext

INCHES = 4.6, 4.4
LINE_STYLES = "-", "--", "-.", ":"  # so that models differ in greyscale too
MARKERS = "o", "s", "^", "D"
GUIDE = {"color": "0.55", "linewidth": 0.8, "zorder": 1}
N_THRESHOLDS = 200
TOP_QUANTILE = 0.99  # of the risks; above it a decision curve rests on too few rows


def roc_curve(reports: Any, *, ax: Axes = None) -> Axes:
    """Draw sensitivity against one minus specificity, with the AUC and its interval.

    Parameters
    ----------
    reports : RiskReport, CrossValidation, or a dict of these
        One model, or several by name.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    named = _named_reports(reports)
    ax = axes(ax, INCHES)
    ax.plot([0, 1], [0, 1], **GUIDE)
    lines = {}
    for i, (name, report) in enumerate(named.items()):
        _, tp, fp = risk_curve(report._cohort)[0]
        (line,) = ax.plot(fp / fp[-1], tp / tp[-1], **_style(i))
        lines[_label(name, report, "auc", "AUC")] = line
    ax.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel=f"sensitivity for {_event(named)}")
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    return _finished(ax, lines, "lower right")


def precision_recall_curve(reports: Any, *, ax: Axes = None) -> Axes:
    """Draw precision against recall, with the average precision. A grey line is the prevalence.

    Parameters
    ----------
    reports : RiskReport, CrossValidation, or a dict of these
        One model, or several by name.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    named = _named_reports(reports)
    ax = axes(ax, INCHES)
    lines = {}
    for i, (name, report) in enumerate(named.items()):
        _, tp, fp = risk_curve(report._cohort)[0]
        precision = tp[1:] / (tp + fp)[1:]
        (line,) = ax.step(tp / tp[-1], np.r_[precision[0], precision], where="pre", **_style(i))
        lines[_label(name, report, "average_precision", "AP")] = line
    for prevalence in sorted({report.prevalence for report in named.values()}):
        lines[f"prevalence {prevalence:.3f}"] = ax.axhline(prevalence, **GUIDE)
    ax.set(xlabel=f"recall (sensitivity) for {_event(named)}", ylabel="precision")
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    return _finished(ax, lines, "upper right" if prevalence < 0.4 else "lower left")


def calibration_curve(reports: Any, n_bins: int = 10, *, ax: Axes = None) -> Axes:
    """Draw the observed share of events against the mean predicted risk, in bins of equal weight.

    The bars are Wilson's intervals for each bin's effective size, which allows for the report's
    groups and weights. Equal risks share a bin.

    Parameters
    ----------
    reports : RiskReport, CrossValidation, or a dict of these
        One model, or several by name.
    n_bins : int, default=10
        The most bins to draw, up to 1,000.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    named, n_bins = _named_reports(reports), _checks.integer("n_bins", n_bins, 1, 1000)
    ax = axes(ax, INCHES)
    lines, top = {}, 0.0
    for i, (name, report) in enumerate(named.items()):
        predicted, observed, sizes = _bins(report._cohort, n_bins)
        low, high = wilson(observed, sizes, report.confidence).T
        ax.vlines(predicted, low, high, color=f"C{i}", linewidth=1)
        marker = {"marker": MARKERS[i % len(MARKERS)], "markersize": 4, "linewidth": 1}
        label = _label(name, report, "calibration_slope", "slope")
        label += "\n" + _label("", report, "calibration_intercept", "intercept")
        lines[label] = ax.plot(predicted, observed, **_style(i) | marker)[0]
        top = max(top, predicted.max(), high.max())
    top = min(1.1 * top, 1.01)
    ax.plot([0, top], [0, top], **GUIDE)
    ax.set(xlabel=f"predicted risk of {_event(named)}", ylabel="observed proportion")
    ax.set(xlim=(-0.01 * top, top), ylim=(-0.01 * top, top), aspect="equal")
    return _finished(ax, lines, "upper left")


def decision_curve(reports: Any, thresholds: Any = None, *, ax: Axes = None) -> Axes:
    """Draw the net benefit of treating those whose risk reaches a threshold, against all or none.

    At the threshold t it is (TP - FP * t / (1 - t)) / n.

    Parameters
    ----------
    reports : RiskReport, CrossValidation, or a dict of these
        One model, or several by name, on rows with the same prevalence.
    thresholds : array, optional
        Risks from 0 to below 1. By default they reach the 99th percentile of the predicted risks.
    ax : matplotlib Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    named = _named_reports(reports)
    prevalence, *others = (report.prevalence for report in named.values())
    if not np.allclose(others, prevalence):
        raise ValueError("Net benefits can be compared only at the same prevalence.")
    if thresholds is None:
        top = max(np.quantile(report._cohort.risk, TOP_QUANTILE) for report in named.values())
        thresholds = np.linspace(0, min(max(top, prevalence), 0.95), N_THRESHOLDS)
    thresholds = np.sort(_checks.array("thresholds", thresholds, (None,)))
    if len(thresholds) < 2 or thresholds[0] < 0 or thresholds[-1] >= 1:
        raise ValueError("thresholds must hold at least two risks, from 0 to below 1.")
    odds = thresholds / (1 - thresholds)
    ax = axes(ax, (5.2, 4.0))
    lines = {}
    for i, (name, report) in enumerate(named.items()):
        risks, tp, fp = risk_curve(report._cohort)[0]
        last = (-risks).searchsorted(-thresholds, "right") - 1
        benefit = (tp[last] - fp[last] * odds) / (tp[-1] + fp[-1])
        lines[name or "model"] = ax.plot(thresholds, benefit, **_style(i))[0]
    lines["treat all"] = ax.plot(thresholds, prevalence - (1 - prevalence) * odds, **GUIDE)[0]
    lines["treat none"] = ax.axhline(0, **GUIDE | {"color": "black"})
    ax.set(xlabel=f"threshold for the risk of {_event(named)}", ylabel="net benefit")
    ax.set(xlim=thresholds[[0, -1]], ylim=(-0.2 * prevalence, 1.05 * prevalence))
    return _finished(ax, lines, "upper right")


def _bins(cohort: Cohort, n_bins: int) -> tuple[Array, Array, Array]:
    """Return each bin's mean risk, its share of events and its effective size."""
    is_event, risk, weights, subjects = cohort
    (_, tp, fp), ranks = risk_curve(cohort)
    above = (tp + fp) / (tp[-1] + fp[-1])
    by_rank = (n_bins * (above[:-1] + above[1:]) / 2).astype(np.intp)
    bins = np.unique(-by_rank, return_inverse=True)[1][ranks]
    shares = weights / np.bincount(bins, weights)[bins]
    observed = np.bincount(bins, weights * is_event) / np.bincount(bins, weights)
    units = np.arange(len(bins)) if subjects is None else subjects
    cells, cell = np.unique(units * len(observed) + bins, return_inverse=True)

    def sum_of_squares(values: Array) -> Array:
        return np.bincount(cells % len(observed), np.bincount(cell, values) ** 2)

    variance = sum_of_squares(shares * (is_event - observed[bins]))
    # Without variance, as in a bin of one outcome or one subject, each subject is one trial.
    sizes, varies = 1 / sum_of_squares(shares), variance > np.finfo(float).eps ** 2
    np.divide(observed * (1 - observed), variance, out=sizes, where=varies)
    return np.bincount(bins, shares * risk), observed, np.minimum(sizes, np.bincount(bins))


def _named_reports(reports: Any) -> dict[str, RiskReport]:
    named = {}
    for name, given in (reports if isinstance(reports, Mapping) else {"": reports}).items():
        report = getattr(given, "risk", given)
        if not isinstance(report, RiskReport):
            raise TypeError(
                "Pass a risk report, or a cross-validation that has one; got "
                f"{type(given).__name__}."
            )
        if report.n_events in (0, report.n_samples):
            raise ValueError("A plot of risks needs both events and non-events.")
        named[escape_mathtext(name)] = report
    if len({report.event for report in named.values()}) != 1:
        raise ValueError("Pass at least one report, and all of the same event.")
    return named


def _event(named: dict[str, RiskReport]) -> str:
    event = next(iter(named.values())).event
    return escape_mathtext(event if isinstance(event, str) else f"y = {event}")


def _label(name: str, report: RiskReport, measure: str, title: str) -> str:
    low, high = report.intervals[measure]
    text = f"{title} {getattr(report, measure):z.3f} ({low:z.3f} to {high:z.3f})"
    return f"{name}: " * bool(name) + text.replace("-", "\N{MINUS SIGN}")


def _style(i: int) -> dict[str, Any]:
    return {"color": f"C{i}", "linestyle": LINE_STYLES[i % len(LINE_STYLES)]}


def _finished(ax: Axes, lines: dict[str, Any], corner: str) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(list(lines.values()), list(lines), loc=corner, frameon=False, fontsize="small")
    return ax
