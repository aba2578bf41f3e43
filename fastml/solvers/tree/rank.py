"""Sort each column of X once, into the runs of `_layouts/tree.py`. No target is involved."""

import threading
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import (
    EQUAL,
    MAX_INSERTION_SORT,
    MAX_ROWS,
    PADDING,
    RUN,
    UNRESOLVED,
    FeatureValues,
)
from fastml._runtime.pool import even_spans, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix

MAX_VALUES = 1 << 19  # sorted in one task, unless one column has more
MIN_VALUES = 1 << 15  # fewer would not repay a task
TASKS_PER_THREAD = 4
SMALL_TABLE = 1 << 22  # so many values may be sorted all at once, at 8 bytes each
PROBED_ROWS = 64  # rows sampled to find a column's common value, which affects only the speed
MIN_PROBED_VALUES = 1 << 12  # in a smaller table the sample costs more than it saves
COMMON_SHARE = 1 / 8  # of the rows; leaving out fewer does not repay a second run
INTEGERS = np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64


class FeatureTable(NamedTuple):
    """A checked X, as a dense array in C or Fortran order or as a compressed sparse matrix."""

    X: Array | Compressed
    shape: tuple[int, int]
    size: int  # stored values
    has_missing: Array  # for each column


class SortedColumns(NamedTuple):
    """The runs of all columns of X."""

    entries: Array
    runs: Array  # two for each column; some are empty or constant
    values: FeatureValues  # X, with the common value that each column's runs leave out


class _EntryAllocator:
    """Reserves entries from the front, so that pages which no run needs are never touched."""

    def __init__(self) -> None:
        self.used, self.lock = 0, threading.Lock()

    def reserve(self, size: int) -> int:
        with self.lock:
            self.used += size
            return self.used - size


def checked_table(X: Matrix, by: Literal["row", "column"]) -> FeatureTable:
    """Check X. Only dense input may hold NaN. Sparse input is compressed `by` row or column."""
    if sparse.issparse(X):
        lines = _checks.compressed("X", X, by)
        return FeatureTable(lines, X.shape, lines.data.size, np.zeros(X.shape[1], bool))
    X = _checks.matrix("X", X, any_order=True, scan=False)
    has_missing = np.zeros(X.shape[1], bool)
    by_column = not X.flags.c_contiguous
    lines = X.T if by_column else X

    def scan(span: slice) -> None:
        if np.isfinite(block := lines[span]).all():
            return
        if np.isinf(block).any():
            raise ValueError("Input X contains infinity.")
        found = np.flatnonzero(np.isnan(block).any(axis=int(by_column)))
        has_missing[found + span.start * by_column] = True

    run_tasks(scan, spans(len(lines), max(_checks.SCAN_VALUES // lines.shape[1], 1)))
    return FeatureTable(X, X.shape, X.size, has_missing)


def uncopied_table(X: Matrix, by: Literal["row", "column"]) -> FeatureTable:
    """Check X as `checked_table` does, but leave an array of INTEGERS uncopied.

    Kernels convert the values that they read to float64.
    """
    if isinstance(X, np.ndarray) and X.dtype == bool:
        # Any byte but zero is true. Pillow's images, for one, hold 255.
        X = X.view(np.uint8) if X.view(np.uint8).max(initial=0) <= 1 else X.astype(np.uint8)
    whole = isinstance(X, np.ndarray) and X.dtype in INTEGERS
    if not (whole and X.flags.forc and X.flags.aligned):
        return checked_table(X, by)
    _checks.table_shape("X", X.shape)
    return FeatureTable(np.asarray(X), X.shape, X.size, np.zeros(X.shape[1], bool))


def flat(X: Array) -> tuple[Array, int, int]:
    """Return a contiguous table as a 1D array, with its row and column strides in elements."""
    n, d = X.shape
    return (X.ravel(), d, 1) if X.flags.c_contiguous else (X.ravel("F"), 1, n)


def feature_values(table: FeatureTable, common: Array) -> FeatureValues:
    """Return X as kernels read it, with each column's common value."""
    if isinstance(X := table.X, Compressed):
        data, steps, indices, indptr = X.data, (0, 0), X.indices, X.indptr
    else:
        data, row_step, column_step = flat(X)
        steps, indices, indptr = (row_step, column_step), np.empty(0), np.empty(0, np.int64)
    indices = indices.astype(np.int32, copy=False)
    return FeatureValues(_read_only(data), *steps, _read_only(indices), _read_only(indptr), common)


def _read_only(array: Array) -> Array:
    """Return a read-only view, so that one compilation serves memory maps and sparse input too."""
    view = array.view()
    view.flags.writeable = False
    return view


def rank_columns(table: FeatureTable, categorical: Array | bool = False) -> SortedColumns:
    """Sort every column into its runs, on all threads. A `categorical` one gets a single run."""
    X, (n, d) = table.X, table.shape
    if n > MAX_ROWS:
        raise ValueError(f"A tree takes at most {MAX_ROWS} rows; got {n}.")
    if isinstance(X, Compressed):
        sizes, common = np.diff(X.indptr), np.zeros(d)
    else:
        sizes, common = np.full(d, n), _common_values(X, table.has_missing | categorical)
    capacity = int((sizes << table.has_missing).sum()) + PADDING
    runs = np.zeros((d, 2), RUN)
    runs["column"], runs["has_missing"] = np.arange(d)[:, None], table.has_missing[:, None]
    runs["descending"][:, 1] = True
    values = feature_values(table, common)
    presorted = SortedColumns(np.empty(capacity, np.uint32), runs.ravel(), values)
    step = min(max(table.size // (TASKS_PER_THREAD * thread_count()), MIN_VALUES), MAX_VALUES)
    groups, allocator = even_spans(sizes, step), _EntryAllocator()
    # A key is twice as large as an entry, so the keys in hand take no more room than the runs.
    at_once = max(len(groups) // 2, 2) if table.size > SMALL_TABLE else None
    run_tasks(partial(_rank, presorted, n, sizes, allocator), groups, at_once=at_once)
    presorted.entries[allocator.used :][:PADDING] = 0
    return presorted._replace(entries=presorted.entries[: allocator.used + PADDING])


def choose_route(X: Array) -> Literal["all_values", "skip_common"]:
    """Return whether to look for a common value in each dense column, to leave out of its runs."""
    return "all_values" if X.size < MIN_PROBED_VALUES else "skip_common"


def _common_values(X: Array, exempt: Array) -> Array:
    """Return each column's common value, or infinity if it has none or is `exempt`.

    The candidates are the minimum, the median and the maximum of a sample of the rows.
    """
    if choose_route(X) == "all_values":
        return np.full(X.shape[1], np.inf)
    probe = np.sort(X[:: -(-len(X) // PROBED_ROWS)], axis=0)
    candidates = probe[[0, len(probe) // 2, -1]]
    counts = (probe == candidates[:, None]).sum(axis=1)
    most_frequent = candidates[counts.argmax(axis=0), np.arange(X.shape[1])]
    frequent = (counts.max(axis=0) >= COMMON_SHARE * len(probe)) & ~exempt
    return np.where(frequent, most_frequent, np.inf).astype(np.float64)


def _rank(
    presorted: SortedColumns, n_rows: int, sizes: Array, allocator: _EntryAllocator, columns: slice
) -> None:
    """Sort these columns, and write their runs. `sizes` counts each column's stored values."""
    values, first, mask = presorted.values, columns.start, (1 << (n_rows - 1).bit_length()) - 1
    starts = np.zeros(columns.stop - first + 1, np.int64)
    sizes[columns].cumsum(out=starts[1:])
    keys, counts = np.empty(starts[-1], np.int64), np.empty(len(starts) - 1, np.int64)
    lossy = kernels.tree.rank.pack_keys(values, first, starts, mask, keys, counts)
    if counts.min() == n_rows:  # one call serves whole columns, however many
        keys.reshape(len(counts), -1).sort()
    else:
        long = counts > MAX_INSERTION_SORT
        for start, count in zip(starts[:-1][long].tolist(), counts[long].tolist(), strict=True):
            keys[start : start + count].sort()
    ties = np.full(len(counts), EQUAL, np.uint8)
    if lossy:
        kernels.tree.rank.resolve_ties(values, first, starts, counts, mask, keys, ties)
        for j in np.flatnonzero(ties == UNRESOLVED).tolist():
            own = keys[starts[j] : starts[j] + counts[j]]
            own[:] = own[_stored_column(values, first + j)[own & mask].argsort()]
    runs = presorted.runs[2 * first : 2 * columns.stop]
    lengths = counts << runs["has_missing"][::2]
    runs["start"][::2] = allocator.reserve(int(lengths.sum())) + lengths.cumsum() - lengths
    kernels.tree.rank.write_runs(
        values, first, starts, counts, mask, keys, ties, runs, presorted.entries
    )


def _stored_column(values: FeatureValues, column: int) -> Array:
    """Return a view that begins with the column's stored values."""
    if len(values.indptr):
        return values.data[values.indptr[column] :]
    return values.data[column * values.column_step :: values.row_step]
