"""Each column's moments within classes, and its correlation with a target, for a whole table.

Both come from the sums of `moments.py`, about the first row of each class.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import UNWEIGHTED, dense_rows
from fastml._layouts.sparse import Compressed
from fastml._linalg.moments import NO_TARGET, ONE_CLASS, heaviest_rows, row_totals
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._typing import Array, Matrix

TASK_VALUES = 1 << 20  # values in one task, which takes about a millisecond
ROWS_PER_CLASS = 16  # a task has at least this many, so that its totals are small beside its rows
SAFE_NORM = 1e-50  # a target whose norm is between this and its inverse needs no scaling
BYTES_PER_CELL = 96  # for each class and column, with the arrays that are derived from it


class WithinClassMoments(NamedTuple):
    """The counts, means and sums of squares that a test between classes needs.

    The means are relative to one row, because a large offset would round their differences away.
    """

    counts: Array  # of each class
    offsets: Array  # for each class and column, the mean less the first class's first row
    squares: Array  # for each class and column, the sum of squares about the mean


def within_class_moments(X: Matrix, labels: Any) -> WithinClassMoments:
    """Return the moments of a dense or sparse X in each class. Labels run from 0 without gaps."""
    table = _checked_table(X)
    labels, counts = checked_labels(labels, table.shape[0])
    n_cells = len(counts) * table.shape[1]
    _checks.check_memory(f"The moments of {len(counts)} classes", BYTES_PER_CELL * n_cells)
    labels = labels.astype(np.intp) if len(counts) > 1 else ONE_CLASS
    origins = heaviest_rows(table, labels, UNWEIGHTED, len(counts))
    sums, squares, *_ = _totals(table, labels, NO_TARGET, origins)
    shifts = sums / counts[:, None]
    return WithinClassMoments(
        counts, origins - origins[0] + shifts, (squares - sums * shifts).clip(0)
    )


def correlations(X: Matrix, y: Any, *, centre: bool = True) -> Array:
    """Return Pearson's r of each column with y, or their cosine if not `centre`.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    centre : bool, default=True
        Subtract the means of the columns and of y first.

    Returns
    -------
    ndarray of shape (n_features,)
        It is NaN where the column or y has a norm of zero, after any centring.
    """
    table = _checked_table(X)
    n, d = table.shape
    target, origin = _checks.array("y", y, (n,)), np.zeros((1, d))
    target = target - target[0] * centre
    if centre:
        target -= target.mean()
        origin[:] = dense_rows(table, np.zeros(1, np.intp))
    with np.errstate(over="ignore"):
        norm = np.linalg.norm(target)
    if not SAFE_NORM < norm < 1 / SAFE_NORM:
        target /= np.abs(target).max() or 1
        norm = np.linalg.norm(target)
    sums, squares, products = _totals(table, ONE_CLASS, target, origin)[:, 0]
    if centre:
        squares, products = (squares - sums * (sums / n)).clip(0), products - sums * target.mean()
    norms = np.sqrt(squares) * norm
    return np.asarray(products / np.where(norms > 0, norms, np.nan)).clip(-1, 1)


def checked_labels(labels: Any, n_rows: int) -> tuple[Array, Array]:
    """Return the labels as int32, and the size of each class."""
    numbers = _checks.as_array("labels", labels)
    if numbers.shape != (n_rows,) or numbers.dtype.kind not in "iu":
        raise ValueError(f"labels must be {n_rows} integers, one for each row of X.")
    if 0 <= numbers.min() <= numbers.max() < n_rows:
        counts = np.bincount(numbers.astype(np.intp, copy=False))
        if counts.all():
            return numbers.astype(np.int32), counts
    raise ValueError("labels must number the classes from 0, without gaps.")


def _checked_table(X: Matrix) -> Array | Compressed:
    if sparse.issparse(X):
        return _checks.compressed("X", X)
    return _checks.matrix("X", X, any_order=True, scan=False)


def _totals(X: Array | Compressed, labels: Array, target: Array, origins: Array) -> Array:
    """Return the unweighted `row_totals` of a whole table, after checking that they are finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, Compressed):  # on one thread, since each one's sums could be larger than X
            totals = row_totals(X, labels, UNWEIGHTED, target, origins)
        else:
            add = _totals_by_rows if X.flags.c_contiguous else _totals_by_columns
            totals = add(X, labels, target, origins)
    if not np.isfinite(totals).all():
        _checks.finite("X", X.data if isinstance(X, Compressed) else X)
        raise ValueError("X is too large: its squares overflow float64.")
    return totals


def _totals_by_rows(X: Array, labels: Array, target: Array, origins: Array) -> Array:
    def add(rows: slice) -> Array:
        return row_totals(X[rows], labels[rows], UNWEIGHTED, target[rows], origins)

    step = max(TASK_VALUES // X.shape[1], ROWS_PER_CLASS * len(origins))
    return map_reduce(add, spans(len(X), step), operator.iadd)


def _totals_by_columns(X: Array, labels: Array, target: Array, origins: Array) -> Array:
    totals = np.zeros((3, *origins.shape))
    if len(origins) == 1:
        members = [ONE_CLASS]
    else:
        small_labels = labels.astype(np.min_scalar_type(len(origins)))  # NumPy sorts these by radix
        members = np.split(small_labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])

    def add(span: slice) -> None:
        for c, rows in enumerate(members):
            part = np.zeros((3, span.stop - span.start))
            kernels.linalg.moments.add_columns(X.T[span], rows, target, origins[c, span], part)
            totals[:, c, span] = part

    run_tasks(add, spans(X.shape[1], max(TASK_VALUES // len(X), 1)))
    return totals
