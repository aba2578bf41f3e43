"""Splits and cross-validation that keep subjects apart."""

from fastml.model_selection._cross_validate import CrossValidation, cross_validate_report
from fastml.model_selection._split import train_validation_test_split

__all__ = ["CrossValidation", "cross_validate_report", "train_validation_test_split"]
