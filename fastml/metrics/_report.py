"""The report of a classifier, as text, as HTML and as a frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._typing import Array
from fastml.metrics._cells import Cells, as_html, as_text, printable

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
        (low, high) under "accuracy", and a row of (low, high) for each class under each ratio's
        name.
    confidence : float
        The confidence level of the intervals.
    n_samples : int
        The number of predictions.
    n_groups : int or None
        The number of subjects that the bootstrap drew from; None for Wilson's intervals.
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
        tables = "".join(map(as_html, self._tables()))
        # The classes tell MathJax not to read dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}<p>{self._summary()}</p></div>'

    def _tables(self) -> list[Cells]:
        names = list(map(printable, self.labels))
        confusion = [["true \\ predicted", *names]]
        classes = [["class", *COUNTS.values(), *RATIOS.values()]]
        for i, name in enumerate(names):
            confusion.append([name, *map(str, self.confusion_matrix[i])])
            counts = (str(getattr(self, count)[i]) for count in COUNTS)
            ratios = (
                _format_estimate(getattr(self, key)[i], self.intervals[key][i]) for key in RATIOS
            )
            classes.append([name, *counts, *ratios])
        return [confusion, classes]

    def _summary(self) -> str:
        method = "Wilson" if self.n_groups is None else f"bootstrap over {self.n_groups} groups"
        return (
            f"accuracy {_format_estimate(self.accuracy, self.intervals['accuracy'])} "
            f"of {self.n_samples} predictions; {100 * self.confidence:g}% intervals ({method})"
        )


def _format_estimate(value: float, interval: Array) -> str:
    return "NaN" if np.isnan(value) else f"{value:.3f} [{interval[0]:.3f}, {interval[1]:.3f}]"
