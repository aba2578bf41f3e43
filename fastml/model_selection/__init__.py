"""Splits, cross-validation and searches that keep subjects apart."""

from fastml.model_selection._cross_validate import CrossValidation, cross_validate_report
from fastml.model_selection._search import GridSearchCV, RandomizedSearchCV
from fastml.model_selection._split import train_validation_test_split
from fastml.model_selection._stratified import StratifiedGroupKFold

__all__ = [
    "CrossValidation",
    "GridSearchCV",
    "RandomizedSearchCV",
    "StratifiedGroupKFold",
    "cross_validate_report",
    "train_validation_test_split",
]
