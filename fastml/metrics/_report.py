"""The report of a classifier, as text, as HTML and as a frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._typing import Array
from fastml.metrics._cells import (
    Cells,
    as_notebook_html,
    as_text,
    format_count,
    format_estimate,
    printable,
)

COUNTS = {"tp": "TP", "tn": "TN", "fp": "FP", "fn": "FN"}
RATIOS = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "precision",
    "npv": "NPV",
}


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosticReport:
    """The result of `diagnostic_report`, which judges each class against all others.

    Arrays follow the order of `labels`. The report prints as a table, and shows as escaped HTML in
    a notebook.

    Attributes
    ----------
    labels : ndarray of shape (n_classes,)
        The classes that are reported.
    confusion_matrix : ndarray of shape (n_classes, n_classes)
        The counts, with a row for each true class and a column for each predicted one.
    accuracy : float
        The fraction of all predictions that are correct.
    tp, tn, fp, fn : ndarray of shape (n_classes,)
        The numbers of true and false positives and negatives.
    sensitivity, specificity, precision, npv : ndarray of shape (n_classes,)
        TP / (TP + FN), TN / (TN + FP), TP / (TP + FP) and TN / (TN + FN); NaN where undefined.
    intervals : dict of ndarray
        The lower and upper ends: of shape (2,) under "accuracy", and of shape (n_classes, 2) under
        "sensitivity", "specificity", "precision" and "npv".
    confidence : float
        The confidence level of the intervals.
    n_samples : int
        The number of predictions.
    n_groups : int or None
        The number of subjects that the bootstrap drew from; None for Wilson's intervals.
    event : label or None
        The class that is printed first.
    """

    __module__ = "fastml.metrics"

    labels: Array
    confusion_matrix: Array
    accuracy: float
    tp: Array
    tn: Array
    fp: Array
    fn: Array
    sensitivity: Array
    specificity: Array
    precision: Array
    npv: Array
    intervals: dict[str, Array]
    confidence: float
    n_samples: int
    n_groups: int | None
    event: Any = None

    @property
    def support(self) -> Array:
        """The number of rows that truly are of each class."""
        return np.asarray(self.tp + self.fn)

    def to_frame(self) -> Any:
        """Return the counts, ratios and intervals as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each class, indexed by label.
        """
        import pandas

        columns = {name: getattr(self, name) for name in COUNTS}
        for name in RATIOS:
            low, high = self.intervals[name].T
            columns |= {name: getattr(self, name), f"{name}_low": low, f"{name}_high": high}
        return pandas.DataFrame(columns, index=self.labels)

    def __repr__(self) -> str:
        return "\n\n".join([*map(as_text, self._tables()), self._summary()])

    def _repr_html_(self) -> str:
        return as_notebook_html(self._tables(), [self._summary()])

    def _tables(self) -> list[Cells]:
        names = list(map(printable, self.labels))
        order = sorted(range(len(names)), key=lambda i: bool(self.labels[i] != self.event))
        confusion = [["true \\ predicted", *(names[i] for i in order)]]
        classes = [["class", *COUNTS.values(), *RATIOS.values()]]
        for i in order:
            confusion.append([names[i], *map(format_count, self.confusion_matrix[i, order])])
            counts = (format_count(getattr(self, count)[i]) for count in COUNTS)
            ratios = (
                format_estimate(getattr(self, key)[i], self.intervals[key][i]) for key in RATIOS
            )
            classes.append([names[i], *counts, *ratios])
        return [confusion, classes]

    def _summary(self) -> str:
        method = "Wilson" if self.n_groups is None else f"bootstrap over {self.n_groups} groups"
        return (
            f"accuracy {format_estimate(self.accuracy, self.intervals['accuracy'])} "
            f"of {self.n_samples} predictions; {100 * self.confidence:g}% intervals ({method})"
        )
