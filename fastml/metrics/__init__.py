"""How well predictions agree with the truth, class by class and with intervals."""

from fastml.metrics._diagnostic import diagnostic_report
from fastml.metrics._regression import RegressionReport, regression_report
from fastml.metrics._report import DiagnosticReport
from fastml.metrics._scores import sensitivity_score, specificity_score

__all__ = [
    "DiagnosticReport",
    "RegressionReport",
    "diagnostic_report",
    "regression_report",
    "sensitivity_score",
    "specificity_score",
]
