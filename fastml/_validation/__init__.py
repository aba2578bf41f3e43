"""Labels, subjects, folds and fits on folds: validation of models, not of their input."""

from fastml._validation.columns import class_numbers, column, has_missing, subject_numbers

__all__ = ["class_numbers", "column", "has_missing", "subject_numbers"]
