"""What evaluation and feature selection share: labels, subjects, folds and fits on folds."""

from fastml._validation.columns import class_numbers, column, has_missing, subject_numbers

__all__ = ["class_numbers", "column", "has_missing", "subject_numbers"]
