"""Take rows and columns of an array, a sparse matrix, a frame or a list, keeping its kind."""

from typing import Any

from sklearn.utils import _safe_indexing  # documented as public, despite its name

from fastml._typing import Array, Matrix


def take_rows(X: Matrix, rows: Array) -> Any:
    return _safe_indexing(X, rows)


def take_columns(X: Matrix, columns: Array) -> Any:
    return _safe_indexing(X, columns, axis=1)
