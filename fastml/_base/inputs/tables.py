"""Take rows and columns of an array, a sparse matrix, a frame or a list, keeping its kind."""

from typing import Any

from scipy import sparse
from sklearn.utils import _safe_indexing  # documented as public, despite its name

from fastml import _checks
from fastml._base.inputs.frames import as_frame
from fastml._typing import Array, Matrix


def take_rows(X: Matrix, rows: Array) -> Any:
    return _safe_indexing(_sound(X), rows)


def take_columns(X: Matrix, columns: Array) -> Any:
    return _safe_indexing(_sound(X), columns, axis=1)


def with_column_of(X: Matrix, donor: Matrix, j: int) -> Any:
    """A copy of X whose column j is that of `donor`, a table of the same kind and shape."""
    if sparse.issparse(X):
        return sparse.hstack([X[:, :j], donor[:, [j]], X[:, j + 1 :]], format="csr")
    if (frame := as_frame(X)) is not None:
        return frame.with_columns(as_frame(donor)[:, j]).to_native()
    changed = X.copy()
    changed[:, j] = donor[:, j]
    return changed


def _sound(X: Matrix) -> Matrix:
    return _checks.sparse_indices("X", X) if sparse.issparse(X) else X
