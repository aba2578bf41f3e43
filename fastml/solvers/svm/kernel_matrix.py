"""Access to the kernel (Gram) matrix of the training rows, without forming all of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import row_spans
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.svm import LINEAR, KernelFunction, LocalGram
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.svm.tables import (
    FLOAT64,
    NO_COEF,
    STREAM_WORK,
    BlockCall,
    DenseSampleTable,
    SampleTable,
    combination,
    evaluate,
    projection,
    source_chunks,
    tile_width,
    tiles_empty,
    touch_pages,
)

# If a subproblem's data fit in the L2 cache, its kernel rows are computed only when needed.
MAX_LAZY_BYTES = 1 << 19
MIN_BLOCK_ROWS = 512  # a task computes one tile for these rows of a symmetric matrix, or for half
RECYCLED_BYTES = 1 << 25  # malloc reuses a freed block of up to this size, which is mapped already
DOT_PRODUCT = KernelFunction(LINEAR, 0.0, 0.0, 0)
NO_PANELS = np.empty((0, 0, 0))

loops = kernels.svm.kernel_matrix


class Gram(Protocol):
    """What the solver needs of a kernel matrix K. `rows` and `sources` index training rows."""

    def local(self, rows: Array) -> LocalGram:
        """Return `K[rows][:, rows]`."""

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        """Return `coef @ K[sources][:, rows]`."""


class ComputedGram:
    """The matrix of a built-in kernel, computed from a table of rows."""

    def __init__(self, table: SampleTable, function: KernelFunction) -> None:
        self.table, self.function = table, function

    def local(self, rows: Array) -> LocalGram:
        table, n, dtype = self.table, len(rows), self.table.origin.dtype
        if not has_lazy_rows(table, n):
            return complete_gram(symmetric_matrix(self.function, table, rows))
        workspace = tiles_empty(n + 1 + table.row_values, n, dtype)
        panels = workspace[n + 1 :].reshape(-1, table.row_values, tile_width(dtype))
        gram = LocalGram(workspace[:n], workspace[n], np.full(n, -1), panels, self.function)
        loops.start_local_gram(table.X, rows, table.origin, gram)
        return gram

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        table = self.table
        if self.function.kind == LINEAR:
            return projection(table, rows, combination(table, sources, coef))
        out = np.zeros(len(rows))
        evaluate(self.function, table, rows, table, sources, coef[:, None], out[None])
        return out


class PrecomputedGram:
    """A kernel matrix that the user has computed."""

    def __init__(self, K: Array) -> None:
        self.K = K

    def local(self, rows: Array) -> LocalGram:
        n = len(rows)
        workspace = tiles_empty(n + 1, n, FLOAT64)
        gram = LocalGram(workspace[:n], workspace[n], np.empty(n, np.int64), NO_PANELS, DOT_PRODUCT)
        loops.gather_local_gram(self.K, rows, gram)
        return gram

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        out = np.zeros(len(rows))
        run_tasks(
            lambda span: loops.add_precomputed_rows(self.K, sources, coef, rows[span], out[span]),
            row_spans(len(rows), STREAM_WORK * len(sources)),
        )
        return out


class CallableGram:
    """A kernel matrix that a function computes, in blocks of `max_values` or of one row."""

    def __init__(self, block: Callable[[Array, Array], Array], max_values: int) -> None:
        self.block, self.max_values = block, max_values

    def local(self, rows: Array) -> LocalGram:
        matrix = tiles_empty(len(rows), len(rows), FLOAT64)
        matrix[:, len(rows) :] = 0
        for span in self._spans(rows, rows):
            matrix[span, : len(rows)] = self._checked_block(rows[span], rows)
        return complete_gram(matrix)

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        out = np.empty(len(rows))
        for span in self._spans(rows, sources):
            out[span] = np.einsum("ij,j->i", self._checked_block(rows[span], sources), coef)
        return out

    def _spans(self, rows: Array, columns: Array) -> list[slice]:
        return spans(len(rows), max(1, self.max_values // max(1, len(columns))))

    def _checked_block(self, rows: Array, columns: Array) -> Array:
        checkpoint()
        return _checks.array("kernel matrix", self.block(rows, columns), (len(rows), len(columns)))


def has_lazy_rows(table: SampleTable, n_rows: int) -> bool:
    """Return whether the kernel rows of a subproblem of this size are computed on demand."""
    return n_rows <= max_lazy_rows(table)


def max_lazy_rows(table: SampleTable) -> int:
    """Return the size of the largest subproblem whose kernel rows are computed on demand."""
    return MAX_LAZY_BYTES // table.origin.nbytes if isinstance(table, DenseSampleTable) else 0


def symmetric_matrix(function: KernelFunction, table: Any, rows: Array) -> Array:
    """Return the kernel matrix of some rows of a `SampleTable`, padded to whole tiles.

    Only the lower triangle is computed, and then mirrored.
    """
    n, dtype = len(rows), table.origin.dtype
    matrix, tile, no_coef = tiles_empty(n, n, dtype), tile_width(dtype), NO_COEF.astype(dtype)
    mirror, height = loops.mirror, max(MIN_BLOCK_ROWS, tile * -(-n // (2 * tile)))
    if matrix.nbytes > RECYCLED_BYTES:
        touch_pages(matrix)

    def fill(call: BlockCall, offset: int, block: tuple[int, int, int]) -> None:
        top, bottom, first = block
        sources = slice(top - offset, bottom - offset)
        call(rows[first : first + tile], sources, no_coef, matrix[top:bottom], first)
        if (below := max(top, first + tile)) < bottom:
            mirror(matrix, below, bottom, first)

    for chunk in source_chunks(table, n):
        blocks = [
            (top, min(top + height, chunk.stop), first)
            for first in range(0, chunk.stop, tile)
            for top in range(max(first, chunk.start), chunk.stop, height)
        ]
        run_tasks(partial(fill, table.prepare(table, rows[chunk], function), chunk.start), blocks)
    matrix[:, n:] = 0
    return matrix


def complete_gram(matrix: Array) -> LocalGram:
    """Wrap a padded kernel matrix, all of whose rows are computed, as a `LocalGram`."""
    diagonal = aligned_zeros(matrix.shape[1:], matrix.dtype)
    diagonal[: len(matrix)] = matrix.diagonal()
    panels = NO_PANELS.astype(matrix.dtype)
    return LocalGram(matrix, diagonal, np.arange(len(matrix)), panels, DOT_PRODUCT)
