"""Cut a table, and the metadata that goes with it, to the rows of a fold."""

from typing import Any

from fastml._base.inputs.tables import take_columns, take_rows
from fastml._crossval.splits import n_rows_of
from fastml._typing import Array, Matrix


def check_square(X: Matrix) -> None:
    """Refuse a table that cannot hold a precomputed value for each pair of rows."""
    if getattr(X, "shape", None) != (n_rows_of(X),) * 2:
        raise ValueError("X must be a square array, as the estimator takes precomputed values.")


def fold_tables(X: Matrix, train: Array, test: Array, is_pairwise: bool) -> list[Matrix]:
    """Return the training table and the test table. Pairwise columns stand for rows too."""
    tables = [take_rows(X, train), take_rows(X, test)]
    return [take_columns(table, train) for table in tables] if is_pairwise else tables


def metadata_on_rows(params: dict[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """Return the metadata, with only these rows of each that has an entry for every row."""

    def is_by_row(value: Any) -> bool:
        is_sequence = isinstance(value, list | tuple | range) or getattr(value, "shape", ()) != ()
        return is_sequence and n_rows_of(value) == n_rows

    return {name: take_rows(x, rows) if is_by_row(x) else x for name, x in params.items()}
