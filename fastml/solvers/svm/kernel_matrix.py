"""Access to the kernel (Gram) matrix of the training rows, without forming all of it."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import row_spans
from fastml._layouts.aligned import aligned_empty, aligned_zeros
from fastml._layouts.svm import LINEAR, KernelFunction, LocalGram
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.svm.tables import (
    NO_COEF,
    STREAM_WORK,
    DenseSampleTable,
    SampleTable,
    combination,
    evaluate,
    projection,
)

# If a subproblem's data fit in the L2 cache, its kernel rows are computed only when needed.
MAX_LAZY_VALUES = 1 << 16
STRIP_ROWS = 128  # of a symmetric matrix, in one task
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
        table, tile = self.table, loops.TILE
        if not has_lazy_rows(table, len(rows)):
            return complete_gram(symmetric_matrix(self.function, table, rows))
        n, tiles = len(rows), -(-len(rows) // tile)
        workspace = aligned_empty(n + 1 + table.row_values, tiles * tile)
        panels = workspace[n + 1 :].reshape(tiles, -1, tile)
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
        n, tile = len(rows), loops.TILE
        workspace = aligned_empty(n + 1, -(-n // tile) * tile)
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
        matrix = _local_matrix(len(rows), loops.TILE)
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
    return isinstance(table, DenseSampleTable) and n_rows * table.row_values <= MAX_LAZY_VALUES


def symmetric_matrix(function: KernelFunction, table: SampleTable, rows: Array) -> Array:
    """Return the kernel matrix of some rows, padded to whole tiles.

    Only the lower triangle is computed, and then mirrored.
    """
    matrix = _local_matrix(len(rows), loops.TILE)

    def fill(strip: slice) -> None:
        evaluate(function, table, rows[: strip.stop], table, rows[strip], NO_COEF, matrix[strip])
        matrix[: strip.start, strip] = matrix[strip, : strip.start].T

    run_tasks(fill, reversed(spans(len(rows), STRIP_ROWS)))
    return matrix


def _local_matrix(n: int, tile: int) -> Array:
    matrix = aligned_empty(n, -(-n // tile) * tile)
    matrix[:, n:] = 0
    return matrix


def complete_gram(matrix: Array) -> LocalGram:
    """Wrap a padded kernel matrix, all of whose rows are computed, as a `LocalGram`."""
    diagonal = aligned_zeros(matrix.shape[1:])
    diagonal[: len(matrix)] = matrix.diagonal()
    return LocalGram(matrix, diagonal, np.arange(len(matrix)), NO_PANELS, DOT_PRODUCT)
