"""Read tables, labels and groups, in whatever form a user holds them, as arrays.

- `numeric.py` reads tables of numbers, and `mixed.py` tables that also hold categories.
- `columns.py` reads labels, targets and groups, and `classes.py` checks `class_weight`.
- `fitted_columns.py` compares the columns of new rows with those of the fit.
- `frames.py` reads frames through narwhals, and `times.py` turns dates and durations into seconds.
- `lazy.py` checks Dask input without computing it, and `tables.py` indexes any kind of table.

Arrays may be masked, hold objects, or be `np.matrix`. An error about a missing value in a frame
names its column and row, counted from 0; for a Dask frame it names only the column. Nullable
booleans come back as booleans, long integer codes stay exact, and a categorical column of labels
gives its values. The input is never changed.
"""

from fastml._base.inputs.columns import column, encode_classes, encode_groups, has_missing, target
from fastml._base.inputs.numeric import naming_columns, numeric_table, table_values

__all__ = [
    "column",
    "encode_classes",
    "encode_groups",
    "has_missing",
    "naming_columns",
    "numeric_table",
    "table_values",
    "target",
]
