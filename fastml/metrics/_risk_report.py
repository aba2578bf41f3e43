"""The report of predicted risks, and the comparison of two, as text, as HTML and as frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml import _checks
from fastml._base.inputs import column, target
from fastml._typing import Array
from fastml.exceptions import InvalidParameterError
from fastml.metrics._cells import Cells, as_notebook_html, as_text, format_estimate, format_p_value
from fastml.metrics._counts import ROUNDING
from fastml.metrics._diagnostic import diagnostic_report
from fastml.metrics._ranking import SCORES, Cohort, risk_curve
from fastml.metrics._report import DiagnosticReport
from fastml.metrics._risk_intervals import IntervalOptions, paired_differences

TITLES = {
    "auc": "AUC",
    "average_precision": "average precision",
    "brier_score": "Brier score",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
}


@dataclass(frozen=True, eq=False, repr=False)
class RiskComparison:
    """The result of `RiskReport.compare`: the first model's scores less the second's.

    A higher AUC or average precision is better, and a lower Brier score.

    Attributes
    ----------
    auc, average_precision, brier_score : float
        The differences.
    intervals : dict of ndarray of shape (2,)
        The lower and upper end of each difference, under its name.
    p_values : dict of float
        Of the two-sided test that a difference is zero, under its name.
    confidence : float
        The confidence level of the intervals.
    n_groups : int or None
        The number of subjects that the bootstrap drew from; None if the rows are independent.
    """

    __module__ = "fastml.metrics"

    auc: float
    average_precision: float
    brier_score: float
    intervals: dict[str, Array]
    p_values: dict[str, float]
    confidence: float
    n_groups: int | None

    def to_frame(self) -> Any:
        """Return the differences, their intervals and their p-values as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each score.
        """
        return _frame(self, "difference").assign(p_value=list(self.p_values.values()))

    def __repr__(self) -> str:
        return f"{as_text(self._cells())}\n\n{self._summary()}"

    def _repr_html_(self) -> str:
        return as_notebook_html([self._cells()], [self._summary()])

    def _cells(self) -> Cells:
        cells = [["first - second", "difference", "p-value"]]
        for name, interval in self.intervals.items():
            difference = format_estimate(getattr(self, name), interval, "+.4f")
            cells.append([TITLES[name], difference, format_p_value(self.p_values[name])])
        return cells

    def _summary(self) -> str:
        return f"paired {_describe_intervals(self.confidence, self.n_groups)}"


@dataclass(frozen=True, eq=False, repr=False)
class RiskReport:
    """The result of `risk_report`. It prints as a table, and shows as escaped HTML in a notebook.

    It keeps each row's outcome and risk, for its methods and for `fastml.plot`.

    Attributes
    ----------
    event : label
        The class whose risk is judged.
    auc : float
        The area under the ROC curve: the chance that an event has a higher risk than a non-event,
        with a tie counted as a half.
    average_precision : float
        The mean of the precision at the risk of each event.
    brier_score : float
        The mean squared difference between outcome and risk.
    calibration_slope : float
        That of a logistic regression of the outcome on the logit of the risk. It is ideally 1, and
        below 1 if the risks are too extreme.
    calibration_intercept : float
        That of the same regression with its slope held at 1. It is ideally 0, and negative if the
        risks are too high.
    intervals : dict of ndarray of shape (2,)
        The lower and upper end for each of these five, under its name.
    """

    __module__ = "fastml.metrics"

    event: Any
    auc: float
    average_precision: float
    brier_score: float
    calibration_slope: float
    calibration_intercept: float
    intervals: dict[str, Array]
    _cohort: Cohort
    _kept: Array  # the rows of the input that have weight
    _classes: list[Any]
    _options: IntervalOptions

    @property
    def confidence(self) -> float:
        """The confidence level of the intervals."""
        return self._options.confidence

    @property
    def n_samples(self) -> int:
        """The number of predictions."""
        return len(self._cohort.risk)

    @property
    def n_events(self) -> int:
        """The number of rows that have the event."""
        return int(np.count_nonzero(self._cohort.is_event))

    @property
    def n_groups(self) -> int | None:
        """The number of subjects; None if the rows are independent."""
        subjects = self._cohort.subjects
        return None if subjects is None else int(subjects.max()) + 1

    @property
    def prevalence(self) -> float:
        """The events' share of the rows, or of the weight."""
        return float(np.average(self._cohort.is_event, weights=self._cohort.weights))

    def threshold(
        self, *, sensitivity: float | None = None, specificity: float | None = None
    ) -> float:
        """Find the threshold that reaches one of these, and does best on the other.

        Parameters
        ----------
        sensitivity, specificity : float, optional
            The least that is wanted. Give exactly one.

        Returns
        -------
        float
            A risk at or above it counts as positive. It is infinite if no row may.
        """
        if (sensitivity is None) == (specificity is None):
            raise InvalidParameterError("Give either sensitivity or specificity.")
        thresholds, tp, fp = risk_curve(self._cohort)[0]
        if not (tp[-1] and fp[-1]):
            raise ValueError("A threshold needs both events and non-events.")
        if sensitivity is None:
            wanted = _checks.real("specificity", specificity, 0, 1, ends="[]")
            found = tp[fp <= (1 - wanted + ROUNDING) * fp[-1]][-1]
        else:
            found = (_checks.real("sensitivity", sensitivity, 0, 1, ends="[]") - ROUNDING) * tp[-1]
        return float(thresholds[tp.searchsorted(found)])

    def at(self, threshold: float) -> DiagnosticReport:
        """Judge the rule that calls a risk at or above `threshold` positive.

        Parameters
        ----------
        threshold : float
            If it was chosen on these rows, the intervals do not cover that choice.

        Returns
        -------
        DiagnosticReport
            With the groups and weights of this report. Unless there are two classes, its labels are
            False and True.
        """
        is_event, risk, weights, subjects = self._cohort
        is_positive = risk >= (
            np.inf if threshold == np.inf else _checks.real("threshold", threshold)
        )
        others = [label for label in self._classes if label != self.event]
        labels = np.array([*others, self.event] if len(others) == 1 else [False, True])
        return diagnostic_report(
            labels[is_event.astype(np.intp)],
            labels[is_positive.astype(np.intp)],
            np.sort(labels),
            subjects,
            event=labels[1],
            sample_weight=weights if self._is_weighted() else None,
            confidence=self.confidence,
            n_resamples=self._options.n_resamples,
            random_state=self._options.seed,
        )

    def compare(self, other: Any) -> RiskComparison:
        """Compare this model with another on the same rows, pair by pair.

        Independent rows get DeLong's test for the AUC, and its like for the other scores. With
        groups, the standard errors come from resamples of subjects that both models share.

        Parameters
        ----------
        other : RiskReport or array
            The report of the other model on the same rows in the same order, or its risks.

        Returns
        -------
        RiskComparison
            This model's scores less the other's.
        """
        if not isinstance(other, RiskReport):
            risk = checked_risk(other, len(self._kept), self._classes, self.event)[self._kept]
        elif all(map(np.array_equal, self._design(), other._design())):
            risk = other._cohort.risk
        else:
            raise ValueError(
                "A paired comparison needs reports of the same outcomes, event, groups and "
                "weights, in the same order."
            )
        differences, bounds, p_values = paired_differences(self._cohort, risk, self._options)
        return RiskComparison(
            **dict(zip(SCORES, differences.tolist(), strict=True)),
            intervals=dict(zip(SCORES, bounds, strict=True)),
            p_values=dict(zip(SCORES, p_values.tolist(), strict=True)),
            confidence=self.confidence,
            n_groups=self.n_groups,
        )

    def to_frame(self) -> Any:
        """Return the estimates and their intervals as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each measure.
        """
        return _frame(self, "estimate")

    def __repr__(self) -> str:
        return "\n".join([as_text(self._cells()), "", *self._summary()])

    def _repr_html_(self) -> str:
        return as_notebook_html([self._cells()], self._summary())

    def _design(self) -> tuple[Any, ...]:
        return self._cohort.is_event, self._cohort.weights, self._cohort.subjects, self._kept

    def _is_weighted(self) -> bool:
        return bool((self._cohort.weights != 1).any())

    def _cells(self) -> Cells:
        cells = [[f"risk of {self.event!r}", "estimate"]]
        for name, interval in self.intervals.items():
            form = ".4f" if name == "brier_score" else "z.3f"  # it is small for a rare event
            cells.append([TITLES[name], format_estimate(getattr(self, name), interval, form)])
        return cells

    def _summary(self) -> list[str]:
        is_event, risk = self._cohort.is_event, self._cohort.risk
        share = f"{self.prevalence:.1%}{' of the weight' * self._is_weighted()}"
        lines = [
            f"{self.n_events} events ({share}) in {self.n_samples} predictions; "
            + _describe_intervals(self.confidence, self.n_groups)
        ]
        if self.n_groups is not None:
            lines.append("the calibration intervals are from clustered sandwich errors")
        if n_certain := np.count_nonzero((risk == 0) | (risk == 1)):
            lines.append(
                f"calibration leaves out {n_certain} risks of exactly 0 or 1, of which "
                f"{np.count_nonzero(risk == ~is_event)} were wrong"
            )
        return lines


def checked_risk(risk: Any, n_rows: int, classes: list[Any], event: Any) -> Array:
    """Return the risk of the event as float64, from one column or from one for each class."""
    if risk is None:
        raise ValueError("risk is required; got None.")
    values = target("risk", risk, numeric=True)
    if values.ndim == 2 and values.shape[1] == len(classes) > 1:
        values = values[:, classes.index(event)]
    values = _checks.array("risk", column("risk", values, n_rows), (n_rows,))
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            f"risk must hold probabilities, from 0 to 1; it runs from {values.min():g} to "
            f"{values.max():g}."
        )
    return values


def _describe_intervals(confidence: float, n_groups: int | None) -> str:
    method = "DeLong's for the AUC" if n_groups is None else f"bootstrap over {n_groups} groups"
    return f"{100 * confidence:g}% intervals ({method})"


def _frame(report: RiskReport | RiskComparison, title: str) -> Any:
    import pandas

    rows = [(getattr(report, name), *ends) for name, ends in report.intervals.items()]
    return pandas.DataFrame(rows, list(report.intervals), [title, "low", "high"])
