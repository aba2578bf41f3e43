"""Labels, subjects and mixed tables as numbers; and folds, and the fits on them."""

from fastml._validation.columns import class_numbers, column, has_missing, subject_numbers

__all__ = ["class_numbers", "column", "has_missing", "subject_numbers"]
