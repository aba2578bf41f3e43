"""Take rows and columns of an array, a sparse matrix, a frame or a list, keeping its kind."""

from typing import Any

from scipy import sparse
from sklearn import utils

from fastml import _checks
from fastml._base.inputs.frames import as_frame
from fastml._typing import Array, Matrix


def indexable(*tables: Any) -> list[Any]:
    """Return the tables in forms whose rows can be taken. Their lengths must agree."""
    return list(utils.indexable(*map(_checked, tables)))  # SciPy converts without a check


def take_rows(X: Matrix, rows: Array) -> Any:
    """Return these rows of X, as a table of the same kind."""
    return utils._safe_indexing(_checked(X), rows)  # documented as public, despite its name


def take_columns(X: Matrix, columns: Array) -> Any:
    """Return these columns of X, as a table of the same kind."""
    return utils._safe_indexing(_checked(X), columns, axis=1)


def with_column_of(X: Matrix, source: Matrix, j: int) -> Any:
    """Return a copy of X whose column j is that of `source`, a table of the same kind and shape."""
    if sparse.issparse(X):
        return sparse.hstack([X[:, :j], source[:, [j]], X[:, j + 1 :]], format="csr")
    if (frame := as_frame(X)) is not None:
        return frame.with_columns(as_frame(source)[:, j]).to_native()
    changed = X.copy()
    changed[:, j] = source[:, j]
    return changed


def _checked(X: Matrix) -> Matrix:
    return _checks.sparse_indices("X", X) if sparse.issparse(X) else X
