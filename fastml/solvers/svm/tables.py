"""Tables of rows, dense or sparse, between which kernel values are computed in float64.

Where the kernel allows it, rows are centred on an origin inside the data, so that offsets do not
cancel. The origin is a median of a sample of the rows.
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
from fastml._typing import Array, Matrix

ORIGIN_ROWS = 31  # any origin gives the same model, so a few rows may choose it
VALUE_WORK = 24  # the cost, in multiply-adds, of turning a dot product into a kernel value
SPARSE_WORK = 3  # the cost of a stored sparse value, relative to a dense one
STREAM_WORK = 16  # multiply-adds in the time that a value takes to come from memory
MAX_SOURCE_VALUES = 1 << 19  # in the sources of one call, which every tile of targets reads again
MAX_SOURCES = 4096  # in one call, so that even a call on a single tile stays short
PANEL_ROWS = 4096  # of a sparse panel: the number of distinct columns that one tile may use
BLOCK_VALUES = 1 << 17  # converted at a time, so that temporaries stay small
NO_COEF = np.empty((0, 0))  # passed as `coef` to store the kernel values instead of summing them

BlockCall = Callable[[Array, int], None]
loops = kernels.svm.kernel_matrix


class DenseSampleTable:
    """The rows of an array, less an origin. The array is never copied."""

    def __init__(self, X: Array, origin: Array) -> None:
        self.X, self.origin = X, origin
        self.row_values = self.row_work = X.shape[1]

    def prepare(
        self,
        other: "DenseSampleTable",
        sources: Array,
        function: KernelFunction,
        coef: Array,
        out: Array,
    ) -> BlockCall:
        """Return a function that computes kernel values of given rows with `other[sources]`."""
        centred = other.take(sources)
        norms, d = np.einsum("ij,ij->i", centred, centred), self.X.shape[1]

        def call(rows: Array, first: int) -> None:
            scratch = aligned_empty(d + loops.BATCH + 1, loops.TILE)
            panel, values = scratch[:d], scratch[d:]
            loops.dense_values(
                self.X, rows, self.origin, centred, norms, function, coef, out, first, panel, values
            )

        return call

    def take(self, rows: Array) -> Matrix:
        return self.X.take(rows, 0) - self.origin

    def project(self, rows: Array, weights: Array, out: Array) -> None:
        """Store `table[rows] @ weights` in `out`."""
        loops.project(self.X, rows, self.origin, weights, out)


class SparseSampleTable:
    """The rows of a float64 CSR matrix, from which the origin has been subtracted already."""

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
        self.panel_rows = 1 + min(X.shape[1], max(PANEL_ROWS, np.diff(X.indptr).max()))

    def prepare(
        self,
        other: "SparseSampleTable",
        sources: Array,
        function: KernelFunction,
        coef: Array,
        out: Array,
    ) -> BlockCall:
        """Return a function that computes kernel values of given rows with `other[sources]`."""
        norms = np.empty(len(sources))
        loops.sparse_norms(other.csr, sources, norms)

        def call(rows: Array, first: int) -> None:
            scratch = aligned_empty(self.panel_rows + loops.BATCH + 1, loops.TILE)
            panel, values = scratch[: self.panel_rows], scratch[self.panel_rows :]
            work = (out, first, panel, values, np.zeros(self.csr.width, np.int32))
            loops.sparse_values(self.csr, rows, other.csr, sources, norms, function, coef, *work)

        return call

    def take(self, rows: Array) -> Matrix:
        return self.X[rows]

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
    max_sources = min(MAX_SOURCES, 1 + MAX_SOURCE_VALUES // other.row_values)
    value_work = max(table.row_work, other.row_work) + VALUE_WORK + coef.shape[1]
    for chunk in spans(len(sources), max_sources):
        part = (NO_COEF, out[chunk]) if coef is NO_COEF else (coef[chunk], out)
        call = table.prepare(other, sources[chunk], function, *part)
        tasks = row_spans(len(rows), (chunk.stop - chunk.start) * value_work)
        run_tasks(partial(_run_span, call, rows), tasks)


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


def _run_span(call: BlockCall, rows: Array, span: slice) -> None:
    call(rows[span], span.start)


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
