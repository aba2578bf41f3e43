"""Sort each column of X once, into the runs of `_layouts/tree.py`. No target is involved."""

import threading
from functools import partial
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._layouts.tree import INSERTED, MAX_ROWS, PADDING, RUN
from fastml._runtime.pool import even_spans, run_tasks, spans
from fastml._typing import Array, Matrix

MAX_VALUES = 1 << 19  # sorted in one task, unless one column has more: about 10 MB of scratch
MIN_VALUES = 1 << 15  # fewer would not repay a task
WANTED_TASKS = 16
TASKS_PER_THREAD = 6  # scratch takes 20 bytes a value, so all threads' stays under X's own size
PROBED_ROWS = 64  # looked at to find a column's common value, which affects only the speed
MIN_PROBED = 1 << 12  # values; in a smaller table the look costs more than it saves
COMMON_SHARE = 1 / 8  # of the rows; leaving out fewer does not repay a second run
INTEGERS = np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64


class Table(NamedTuple):
    """A checked X: a dense array in C or Fortran order, or compressed lines."""

    X: Array | Compressed
    shape: tuple[int, int]
    size: int  # stored values
    has_missing: Array  # for each column


class Ranking(NamedTuple):
    entries: Array
    runs: Array  # two for each column; some are empty or constant
    common: Array  # the value that a column's runs leave out; infinite if there is none


class _Shelf:
    """Hands out entries from the front, so that the pages which no run needs are never touched."""

    def __init__(self) -> None:
        self.used, self.lock = 0, threading.Lock()

    def reserve(self, size: int) -> int:
        with self.lock:
            self.used += size
            return self.used - size


def checked_table(X: Matrix, by: Literal["row", "column"]) -> Table:
    """Dense input may hold NaN. Sparse input may not, and is compressed `by` row or column."""
    if sparse.issparse(X):
        lines = _checks.compressed("X", X, by)
        return Table(lines, X.shape, lines.data.size, np.zeros(X.shape[1], bool))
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
    return Table(X, X.shape, X.size, has_missing)


def uncopied_table(X: Matrix, by: Literal["row", "column"]) -> Table:
    """As `checked_table`, but INTEGERS stay where they lie. Kernels widen those that they read."""
    if isinstance(X, np.ndarray) and X.dtype == bool:
        # Any byte but zero is true. Pillow's images, for one, hold 255.
        X = X.view(np.uint8) if X.view(np.uint8).max(initial=0) <= 1 else X.astype(np.uint8)
    whole = isinstance(X, np.ndarray) and X.dtype in INTEGERS
    if not (whole and X.flags.forc and X.flags.aligned):
        return checked_table(X, by)
    _checks.table_shape("X", X.shape)
    return Table(np.asarray(X), X.shape, X.size, np.zeros(X.shape[1], bool))


def flat(X: Array) -> tuple[Array, int, int]:
    """A contiguous table as one line, with the steps from row to row and column to column."""
    n, d = X.shape
    return (X.ravel(), d, 1) if X.flags.c_contiguous else (X.ravel("F"), 1, n)


def rank_columns(table: Table, kernels: ModuleType) -> Ranking:
    X, (n, d) = table.X, table.shape
    if n > MAX_ROWS:
        raise ValueError(f"A tree takes at most {MAX_ROWS} rows; got {n}.")
    if isinstance(X, Compressed):
        sizes, common = np.diff(X.indptr), np.zeros(d)
    else:
        sizes, common = np.full(d, n), _common_values(X, table.has_missing)
    room = int((sizes << table.has_missing).sum()) + PADDING
    runs = np.zeros((d, 2), RUN)
    runs["column"], runs["has_missing"] = np.arange(d)[:, None], table.has_missing[:, None]
    runs["descending"][:, 1] = True
    ranking = Ranking(np.empty(room, np.uint32), runs.ravel(), common)
    step = min(max(table.size // WANTED_TASKS, MIN_VALUES), MAX_VALUES)
    groups = even_spans(sizes, step)
    at_once = max(len(groups) // TASKS_PER_THREAD, 2)
    shelf = _Shelf()
    run_tasks(partial(_rank, kernels, table, ranking, shelf), groups, at_once=at_once)
    return ranking._replace(entries=ranking.entries[: shelf.used + PADDING])


def _common_values(X: Array, has_missing: Array) -> Array:
    """The least, middle or greatest value of each column's probe, if it is frequent there."""
    if X.size < MIN_PROBED:
        return np.full(X.shape[1], np.inf)
    probe = np.sort(X[:: -(-len(X) // PROBED_ROWS)], axis=0)
    candidates = probe[[0, len(probe) // 2, -1]]
    counts = (probe == candidates[:, None]).sum(axis=1)
    likeliest = candidates[counts.argmax(axis=0), np.arange(X.shape[1])]
    frequent = (counts.max(axis=0) >= COMMON_SHARE * len(probe)) & ~has_missing
    return np.where(frequent, likeliest, np.inf).astype(np.float64)


def _rank(
    kernels: ModuleType, table: Table, ranking: Ranking, shelf: _Shelf, columns: slice
) -> None:
    common = ranking.common[columns]
    values, rows, starts, counts = _listed(kernels, table, columns, common)
    mask = (1 << (table.shape[0] - 1).bit_length()) - 1
    keys = np.empty(len(values), np.int64)
    lossy = kernels.pack_keys(values, starts, counts, mask, keys)
    if counts.min() == table.shape[0]:  # one call serves whole columns, however many
        keys.reshape(len(counts), -1).sort()
    else:
        long = counts > INSERTED
        for start, count in zip(starts[long].tolist(), counts[long].tolist(), strict=True):
            keys[start : start + count].sort()
    if lossy:
        settled = np.empty(len(starts), bool)
        kernels.settle_keys(values, starts, counts, mask, keys, settled)
        for start, count in zip(starts[~settled], counts[~settled], strict=True):
            column = slice(start, start + count)
            keys[column] = keys[column] & ~mask | values[column].argsort()
    runs = ranking.runs[2 * columns.start : 2 * columns.stop]
    sizes = counts << table.has_missing[columns]
    runs["start"][::2] = shelf.reserve(int(sizes.sum())) + sizes.cumsum() - sizes
    kernels.write_runs(
        values, rows, starts, counts, mask, keys, lossy, common, runs, ranking.entries
    )


def _listed(
    kernels: ModuleType, table: Table, columns: slice, common: Array
) -> tuple[Array, Array, Array, Array]:
    """The values that enter runs and their rows; then each column's start in those, and count."""
    X, n, width = table.X, table.shape[0], len(common)
    if isinstance(X, Compressed):
        bounds = X.lines(columns).indptr
        stored = slice(bounds[0], bounds[-1])
        kept = np.flatnonzero(X.data[stored])
        starts = kept.searchsorted(bounds - bounds[0])
        values, rows = X.data[stored][kept], X.indices[stored][kept]
        return values.astype(np.float64), rows.astype(np.int32), starts[:-1], np.diff(starts)
    values, rows = np.empty((width, n)), np.empty((width, n), np.int32)
    counts = np.empty(width, np.int64)
    kernels.gather_columns(*flat(X), columns.start, common, values, rows, counts)
    return values.ravel(), rows.ravel(), np.arange(0, width * n, n), counts
