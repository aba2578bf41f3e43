"""Tables of rows, dense or sparse, between which kernel values are computed.

Where the kernel allows it, rows are centred on an origin inside the data, so that offsets do not
cancel. The origin is a median of a sample of the rows. The arithmetic has the origin's type, which
is float64 except in `steering.py`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import row_spans
from fastml._layouts.aligned import aligned_empty
from fastml._layouts.sparse import Compressed
from fastml._layouts.svm import LINEAR, RBF, KernelFunction
from fastml._linalg.sqdist import median_origin
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._runtime.threads import thread_count
from fastml._typing import Array, Matrix

ORIGIN_ROWS = 31  # any origin gives the same model, so a few rows may choose it
VALUE_WORK = 24  # the cost, in multiply-adds, of turning a dot product into a kernel value
SPARSE_WORK = 3  # the cost of a stored sparse value, relative to a dense one
STREAM_WORK = 16  # multiply-adds in the time that a value takes to come from memory
MAX_SOURCE_VALUES = 1 << 19  # in the sources of one call, which every tile of targets reads again
MAX_SOURCES = 4096  # in one call, so that even a call on a single tile stays short
MAX_LANES = 16  # in a vector of any type and processor
PANEL_ROWS = 4096  # of a sparse panel: the number of distinct columns that one tile may use
BLOCK_VALUES = 1 << 17  # converted at a time, so that temporaries stay small
MIN_TASK_WORK = 1 << 22  # multiply-adds; less would not repay a call from Python
MAX_TASK_WORK = 1 << 26  # enough to make that call negligible
PAGE_BYTES, TOUCHED_BYTES = 1 << 12, 1 << 21  # a task maps the small pages of one huge page
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
NO_COEF = np.empty((0, 0))  # passed as `coef` to store the kernel values instead of summing them

# Takes the targets, a span of the sources, `coef`, `out`, and the first target's column there.
BlockCall = Callable[[Array, slice, Array, Array, int], None]
loops = kernels.svm.kernel_matrix


class DenseSampleTable:
    """The rows of an array, less an origin. The array is never copied."""

    def __init__(self, X: Array, origin: Array) -> None:
        self.X, self.origin = X, origin
        self.row_values = self.row_work = X.shape[1]

    def prepare(
        self, other: "DenseSampleTable", sources: Array, function: KernelFunction
    ) -> BlockCall:
        """Return a function that computes kernel values of given rows with `other[sources]`."""
        (centred, norms), dense_values = other.take_with_norms(sources), loops.dense_values

        def call(rows: Array, span: slice, coef: Array, out: Array, first: int) -> None:
            chosen = centred[span], norms[span]
            dense_values(self.X, rows, self.origin, *chosen, function, coef, out, first)

        return call

    def take(self, rows: Array) -> Matrix:
        return self.X.take(rows, 0) - self.origin

    def take_with_norms(self, rows: Array) -> tuple[Array, Array]:
        """Return `table[rows]` and their squared norms."""
        centred = self.take(rows)
        return centred, np.einsum("ij,ij->i", centred, centred)

    def project(self, rows: Array, weights: Array, out: Array) -> None:
        """Store `table[rows] @ weights` in `out`."""
        loops.project(self.X, rows, self.origin, weights, out)


class SparseSampleTable:
    """The rows of a CSR matrix, from which the origin has been subtracted already."""

    def __init__(self, X: Matrix, origin: Array) -> None:
        self.X, self.origin = X, origin
        if X.shape[1] >= 2**31:
            raise ValueError("X has 2^31 columns or more in use, which is too many.")
        columns, starts = np.asarray(X.indices, np.int32), np.asarray(X.indptr, np.int64)
        self.csr = Compressed(
            _read_only(X.data), _read_only(columns), _read_only(starts), X.shape[1]
        )
        self.row_values = 1 + X.nnz // X.shape[0]
        self.row_work = SPARSE_WORK * self.row_values
        self.panel_rows = 1 + min(X.shape[1], max(PANEL_ROWS, int(np.diff(X.indptr).max())))

    def prepare(
        self, other: "SparseSampleTable", sources: Array, function: KernelFunction
    ) -> BlockCall:
        """Return a function that computes kernel values of given rows with `other[sources]`."""
        norms, sparse_values = other.squared_norms(sources), loops.sparse_values

        def call(rows: Array, span: slice, coef: Array, out: Array, first: int) -> None:
            chosen = other.csr, sources[span], norms[span]
            sparse_values(self.csr, rows, *chosen, function, coef, out, first, self.panel_rows)

        return call

    def take(self, rows: Array) -> Matrix:
        return self.X[rows]

    def squared_norms(self, rows: Array) -> Array:
        """Return the squared norms of `table[rows]`."""
        norms = np.empty(len(rows), self.origin.dtype)
        loops.sparse_norms(self.csr, rows, norms)
        return norms

    def project(self, rows: Array, weights: Array, out: Array) -> None:
        """Store `table[rows] @ weights` in `out`."""
        loops.sparse_project(self.csr, rows, weights, out)


SampleTable = DenseSampleTable | SparseSampleTable


def evaluate(
    function: KernelFunction,
    table: Any,
    rows: Array,
    other: SampleTable,
    sources: Array,
    coef: Array,
    out: Array,
) -> None:
    """With K the kernel between `other[sources]` and `table[rows]`, add `coef.T @ K` to `out`.

    If `coef` is NO_COEF, store K there instead. Both tables are of one kind, with one origin.
    """
    value_work = max(table.row_work, other.row_work) + VALUE_WORK + coef.shape[1]
    tile, dtype = tile_width(table.origin.dtype), table.origin.dtype
    for chunk in source_chunks(other, len(sources)):
        call = table.prepare(other, sources[chunk], function)
        factors = np.asarray(coef[chunk], dtype)
        part = out[chunk] if coef is NO_COEF else out
        tasks = target_spans(len(rows), (chunk.stop - chunk.start) * value_work, tile)
        run_tasks(partial(_run_span, call, rows, factors, part), tasks)


def source_chunks(table: SampleTable, n_sources: int) -> list[slice]:
    """Cut the sources into those that are prepared together, a whole number of vectors."""
    groups = 1 + MAX_SOURCE_VALUES // (MAX_LANES * table.row_values)
    return spans(n_sources, min(MAX_SOURCES, MAX_LANES * groups))


def target_spans(n_rows: int, row_work: int, tile: int) -> list[slice]:
    """Cut targets into tasks of whole tiles, equally many for each thread.

    Each target has a lane of its own, so the cuts do not affect the bits.
    """
    work, threads = n_rows * row_work, thread_count()
    count = min(1 + work // MIN_TASK_WORK, threads * (1 + work // (threads * MAX_TASK_WORK)))
    return spans(n_rows, tile * (1 + max(0, n_rows - 1) // (count * tile)))


def tile_width(dtype: np.dtype[Any]) -> int:
    """Return the number of targets in a tile of this type."""
    return int(loops.TILE * 8 // dtype.itemsize)


def tiles_empty(n_rows: int, n_columns: int, dtype: np.dtype[Any]) -> Array:
    """Return an aligned matrix, not zeroed, whose rows are padded to whole tiles."""
    tile = loops.TILE
    return aligned_empty(n_rows, -(-n_columns * dtype.itemsize // (8 * tile)) * tile).view(dtype)


def touch_pages(matrix: Array) -> None:
    """Make all threads map a new, large matrix into memory, which overwrites some of its values.

    A task that fills a few columns would otherwise map every page, while the others wait.
    """
    marks, per_task = matrix.reshape(-1).view(np.uint8)[::PAGE_BYTES], TOUCHED_BYTES // PAGE_BYTES
    if len(marks) > 2 * per_task:
        run_tasks(lambda span: marks[span].fill(0), spans(len(marks), per_task))


def combination(table: SampleTable, rows: Array, coef: Array) -> Array:
    """Return `coef @ table[rows]`."""

    def part(span: slice) -> Array:
        taken = table.take(rows[span])
        if sparse.issparse(taken):
            return np.asarray(coef[span] @ taken)
        return np.asarray(np.einsum("i,ij->j", coef[span], taken))

    blocks = spans(max(1, len(rows)), 1 + BLOCK_VALUES // table.row_values)
    return map_reduce(part, blocks, np.ndarray.__iadd__)


def projection(table: SampleTable, rows: Array, weights: Array) -> Array:
    """Return `table[rows] @ weights`."""
    out = np.empty(len(rows))
    tasks = row_spans(len(rows), STREAM_WORK * table.row_values)
    run_tasks(lambda span: table.project(rows[span], weights, out[span]), tasks)
    return out


def _read_only(values: Array) -> Array:
    """Return a read-only view, so that one compilation serves every table."""
    view = values.view()
    view.flags.writeable = False
    return view


def _run_span(call: BlockCall, rows: Array, coef: Array, out: Array, span: slice) -> None:
    call(rows[span], slice(None), coef, out, span.start)


def table_of(X: Matrix, origin: Array) -> SampleTable:
    """Return the table of a checked array or CSR matrix, centred on `origin`."""
    if not sparse.issparse(X):
        return DenseSampleTable(X, origin)
    return SparseSampleTable(compress(X, origin) if origin.any() else X, origin)


def origin_for(function: KernelFunction, X: Matrix, rows: Array) -> Array:
    """Return the point on which to centre these rows; zero if a shift would change the model."""
    origin = np.zeros(X.shape[1])
    if function.kind not in (LINEAR, RBF):
        return origin
    sample = X[rows[:: 1 + len(rows) // ORIGIN_ROWS]]
    if not sparse.issparse(X):
        origin[:] = median_origin(sample)
        return origin
    # A shift costs a copy, and would fill a column that is mostly empty: only offsets get one.
    columns = np.flatnonzero(2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0])
    if len(columns):
        sample = np.sort(sample[:, columns].toarray(), axis=0)
        low, high = sample[len(sample) // 8], sample[len(sample) * 7 // 8]
        median = median_origin(sample)
        origin[columns] = np.where(np.abs(median) > high - low, median, 0)
    return origin


def compress(X: Matrix, origin: Array) -> Matrix:
    """Return `X - origin` as a float64 CSR array, built in blocks so that it is the only copy."""
    if sparse.issparse(X):
        return _shifted(X, origin)
    n, d = X.shape
    blocks = spans(n, 1 + BLOCK_VALUES // d)
    counts = run_tasks(lambda block: np.count_nonzero(X[block] != origin, axis=1), blocks)
    starts = np.cumsum(np.concatenate([[0], *counts]))
    index = sparse.get_index_dtype(maxval=max(starts[-1], d))
    data, columns = np.empty(starts[-1]), np.empty(starts[-1], index)

    def fill(block: slice) -> None:
        stored = slice(starts[block.start], starts[block.stop])
        positions = np.flatnonzero(X[block] != origin)
        columns[stored] = positions % d
        data[stored] = X[block].take(positions) - origin[columns[stored]]

    run_tasks(fill, blocks)
    return sparse.csr_array((data, columns, starts.astype(index)), X.shape)


def _shifted(X: Matrix, origin: Array) -> Matrix:
    """Return `X - origin` for a sparse X."""
    n, shift = X.shape[0], sparse.csr_array(origin[None])
    max_nnz = X.nnz + n * shift.nnz - np.count_nonzero((origin != 0)[X.indices])
    index = sparse.get_index_dtype(maxval=max(max_nnz, *X.shape))
    data, columns, starts = np.empty(max_nnz), np.empty(max_nnz, index), np.zeros(n + 1, index)
    for block in spans(n, 1 + BLOCK_VALUES * n // (1 + max_nnz)):
        part, first = X[block] - shift[np.zeros(block.stop - block.start, int)], starts[block.start]
        data[first : first + part.nnz], columns[first : first + part.nnz] = part.data, part.indices
        starts[block.start : block.stop + 1] = first + part.indptr
    return sparse.csr_array((data, columns, starts), X.shape)


def checked_rows(name: str, X: Matrix) -> Matrix:
    """Return X as a checked array, or as a canonical CSR array of float64."""
    if not sparse.issparse(X):
        return _checks.matrix(name, X)
    csr = _checks.compressed(name, X)
    index = sparse.get_index_dtype(maxval=max(len(csr.data), *X.shape))
    parts = (
        np.asarray(csr.data, np.float64),
        np.asarray(csr.indices, index),
        np.asarray(csr.indptr, index),
    )
    return sparse.csr_array(parts, X.shape)


def without_empty_columns(*matrices: Matrix) -> tuple[Array | None, list[Matrix]]:
    """Drop the columns that none of these CSR matrices uses, if that saves memory.

    Returns the columns that are kept (None for all) and the matrices. Columns are dropped only
    where an array with an entry for each would be larger than the stored values.
    """
    width = matrices[0].shape[1]
    if not sparse.issparse(matrices[0]) or width <= max(PANEL_ROWS, *(X.nnz for X in matrices)):
        return None, list(matrices)
    columns = np.unique(np.concatenate([[0], *(X.indices for X in matrices)]))
    renumbered = [(X.data, columns.searchsorted(X.indices), X.indptr) for X in matrices]
    shaped = (sparse.csr_array(parts, (len(parts[2]) - 1, len(columns))) for parts in renumbered)
    return columns, [checked_rows("X", X) for X in shaped]
