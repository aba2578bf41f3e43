"""Tables, labels and subjects as numbers; and folds, and the fits on them."""

from fastml._base.inputs.columns import class_numbers, column, has_missing, subject_numbers, target
from fastml._base.inputs.numeric import naming_columns, numeric_table, table_values

__all__ = [
    "class_numbers",
    "column",
    "has_missing",
    "naming_columns",
    "numeric_table",
    "subject_numbers",
    "table_values",
    "target",
]
