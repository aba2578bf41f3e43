"""Each column's moments within classes, and its correlation with a target, in one pass.

Sums are taken about the first row of each class, so an offset in a column cancels before anything
is squared, and a constant column has exactly no spread.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import numba_kernels
from fastml._data.blocks import UNWEIGHTED, dense_rows
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._typing import Array, Matrix

TASK_VALUES = 1 << 20  # about a millisecond's worth
ROWS_PER_CLASS = 16  # in a task at least, so that its totals are small beside its rows
SAFE_LENGTH = 1e-50  # a target between this and its inverse is not scaled before it is multiplied
BYTES_PER_TALLY = 96  # for each class and column, with the arrays that are derived from it
NO_TARGET = np.empty(0)


class ClassSpreads(NamedTuple):
    """What a test between classes needs. Means in full would round their differences away."""

    counts: Array  # of each class
    offsets: Array  # for each class and column, the mean less the first class's first row
    squares: Array  # for each class and column, the sum of squares about the mean


def class_spreads(X: Matrix, labels: Any) -> ClassSpreads:
    """The spreads of a dense or sparse X within classes, which are numbered from 0 without gaps."""
    table = _table(X)
    labels, counts = checked_labels(labels, table.shape[0])
    n_tallies = len(counts) * table.shape[1]
    _checks.affordable(f"The moments of {len(counts)} classes", BYTES_PER_TALLY * n_tallies)
    first_rows = np.full(len(counts), len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    origins = dense_rows(table, first_rows).astype(np.float64, order="C")
    sums, squares, _ = _totals(table, labels, NO_TARGET, origins)
    shifts = sums / counts[:, None]
    return ClassSpreads(counts, origins - origins[0] + shifts, (squares - sums * shifts).clip(0))


def correlations(X: Matrix, y: Any, *, centre: bool = True) -> Array:
    """Pearson's r of each column with y, or the cosine if not `centre`; NaN without a spread."""
    table = _table(X)
    n, d = table.shape
    target, origin = _checks.array("y", y, (n,)), np.zeros((1, d))
    target = target - target[0] * centre
    if centre:
        target -= target.mean()
        origin[:] = dense_rows(table, np.zeros(1, np.intp))
    with np.errstate(over="ignore"):
        length = np.linalg.norm(target)
    if not SAFE_LENGTH < length < 1 / SAFE_LENGTH:
        target /= np.abs(target).max() or 1
        length = np.linalg.norm(target)
    sums, squares, products = _totals(table, np.zeros(n, np.int32), target, origin)[:, 0]
    if centre:
        squares, products = (squares - sums * (sums / n)).clip(0), products - sums * target.mean()
    lengths = np.sqrt(squares) * length
    return np.asarray(products / np.where(lengths > 0, lengths, np.nan)).clip(-1, 1)


def row_totals(
    X: Array,
    labels: Array,
    origins: Array,
    *,
    weights: Array = UNWEIGHTED,
    target: Array = NO_TARGET,
) -> Array:
    """The three totals of checked, C-ordered rows about their classes' origins, on one thread."""
    totals = np.zeros((3, *origins.shape))
    numba_kernels("linalg.class_moments").add_rows(X, labels, weights, target, origins, totals)
    return totals


def checked_labels(labels: Any, n_rows: int) -> tuple[Array, Array]:
    """The labels as int32, and the size of each class."""
    numbers = _checks.as_array("labels", labels)
    if numbers.shape != (n_rows,) or numbers.dtype.kind not in "iu":
        raise ValueError(f"labels must be {n_rows} integers, one for each row of X.")
    if 0 <= numbers.min() <= numbers.max() < n_rows:
        counts = np.bincount(numbers.astype(np.intp, copy=False))
        if counts.all():
            return numbers.astype(np.int32), counts
    raise ValueError("labels must number the classes from 0, without gaps.")


def _table(X: Matrix) -> Array | Compressed:
    if sparse.issparse(X):
        return _checks.compressed("X", X)
    return _checks.matrix("X", X, any_order=True, scan=False)


def _totals(X: Array | Compressed, labels: Array, target: Array, origins: Array) -> Array:
    """For each class and column: the sums of offsets, of their squares, and of them x target."""
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, Compressed):
            totals = _sparse_totals(X, labels, target, origins)
        else:
            add = _totals_by_columns if X.flags.f_contiguous else _totals_by_rows
            totals = add(X, labels, target, origins)
    if not np.isfinite(totals).all():
        _checks.finite("X", X.data if isinstance(X, Compressed) else X)
        raise ValueError("X is too large: its squares overflow float64.")
    return totals


def _totals_by_rows(X: Array, labels: Array, target: Array, origins: Array) -> Array:
    def add(rows: slice) -> Array:
        return row_totals(X[rows], labels[rows], origins, target=target[rows])

    step = max(TASK_VALUES // X.shape[1], ROWS_PER_CLASS * len(origins))
    return map_reduce(add, spans(len(X), step), operator.iadd)


def _totals_by_columns(X: Array, labels: Array, target: Array, origins: Array) -> Array:
    kernels, totals = numba_kernels("linalg.class_moments"), np.zeros((3, *origins.shape))
    if len(origins) == 1:
        members = [np.empty(0, np.intp)]
    else:
        narrow = labels.astype(np.min_scalar_type(len(origins)))  # NumPy sorts these by radix
        members = np.split(narrow.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])

    def add(span: slice) -> None:
        for c, rows in enumerate(members):
            part = np.zeros((3, span.stop - span.start))
            kernels.add_columns(X.T[span], rows, target, origins[c, span], part)
            totals[:, c, span] = part

    run_tasks(add, spans(X.shape[1], max(TASK_VALUES // len(X), 1)))
    return totals


def _sparse_totals(X: Compressed, labels: Array, target: Array, origins: Array) -> Array:
    """On one thread: each further one would need tallies that may be larger than X."""
    kernels, tallies = numba_kernels("linalg.class_moments"), np.zeros((*origins.shape, 5))
    for rows in spans(len(labels), max(TASK_VALUES * len(labels) // max(len(X.data), 1), 1)):
        kernels.add_stored(X.lines(rows), labels[rows], target[rows], origins, tallies)
    sums, squares, products, stored, their_targets = np.moveaxis(tallies, -1, 0)
    zeros = np.bincount(labels)[:, None] - stored
    offsets = np.where(zeros > 0, -origins, 0)  # of the zeros that are not stored
    products = products + offsets * (target.sum() - their_targets)
    return np.array([sums + zeros * offsets, squares + zeros * offsets**2, products])
