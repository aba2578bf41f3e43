"""How well predictions agree with the truth, class by class and with intervals."""

from fastml.metrics._diagnostic import diagnostic_report
from fastml.metrics._regression import RegressionReport, regression_report
from fastml.metrics._report import DiagnosticReport
from fastml.metrics._risk import risk_report
from fastml.metrics._risk_report import RiskComparison, RiskReport
from fastml.metrics._scores import sensitivity_score, specificity_score
from fastml.metrics._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "DiagnosticReport",
    "RegressionReport",
    "RiskComparison",
    "RiskReport",
    "diagnostic_report",
    "regression_report",
    "risk_report",
    "sensitivity_score",
    "silhouette_samples",
    "silhouette_score",
    "specificity_score",
]
