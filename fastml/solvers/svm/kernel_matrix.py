"""The kernel matrix of the training rows, which is never formed: what the solver may ask of it."""

from collections.abc import Callable
from types import ModuleType
from typing import Protocol

import numpy as np

from fastml import _checks
from fastml._data.blocks import row_spans
from fastml._layouts.aligned import aligned_empty, aligned_zeros
from fastml._layouts.svm import LINEAR, KernelFunction, LocalGram
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.svm.tables import (
    STORE,
    STREAM_WORK,
    DenseTable,
    Table,
    combination,
    evaluate,
    projection,
)

# Rows whose data fit the second cache get their kernel rows one at a time, and only if needed.
LAZY_VALUES = 1 << 16
STRIP_ROWS = 128  # of a symmetric matrix, in one task
PRODUCTS = KernelFunction(LINEAR, 0.0, 0.0, 0)
NO_PANELS = np.empty((0, 0, 0))


class Gram(Protocol):
    """`rows` and `sources` are indices of training rows."""

    loops: ModuleType

    def local(self, rows: Array) -> LocalGram:
        """K[rows][:, rows]."""

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        """`coef @ K[sources][:, rows]`."""


class ComputedGram:
    """A built-in kernel on a table."""

    def __init__(self, table: Table, function: KernelFunction) -> None:
        self.loops, self.table, self.function = table.loops, table, function

    def local(self, rows: Array) -> LocalGram:
        table, tile = self.table, self.loops.TILE
        if not has_lazy_rows(table, len(rows)):
            return complete_gram(symmetric_matrix(self.function, table, rows))
        n, tiles = len(rows), -(-len(rows) // tile)
        space = aligned_empty(n + 1 + table.row_values, tiles * tile)
        panels = space[n + 1 :].reshape(tiles, -1, tile)
        gram = LocalGram(space[:n], space[n], np.full(n, -1), panels, self.function)
        self.loops.start_local_gram(table.X, rows, table.origin, gram)
        return gram

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        table = self.table
        if self.function.kind == LINEAR:
            return projection(table, rows, combination(table, sources, coef))
        out = np.zeros(len(rows))
        evaluate(self.function, table, rows, table, sources, coef[:, None], out[None])
        return out


class StoredGram:
    """A kernel matrix that the user holds."""

    def __init__(self, loops: ModuleType, K: Array) -> None:
        self.loops, self.K = loops, K

    def local(self, rows: Array) -> LocalGram:
        n, tile = len(rows), self.loops.TILE
        space = aligned_empty(n + 1, -(-n // tile) * tile)
        gram = LocalGram(space[:n], space[n], np.empty(n, np.int64), NO_PANELS, PRODUCTS)
        self.loops.gather_local_gram(self.K, rows, gram)
        return gram

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        out = np.zeros(len(rows))
        run_tasks(
            lambda span: self.loops.add_stored_rows(self.K, sources, coef, rows[span], out[span]),
            row_spans(len(rows), STREAM_WORK * len(sources)),
        )
        return out


class CalledGram:
    """A kernel matrix whose blocks, of `most_values` or a single row, come from a function."""

    def __init__(
        self, loops: ModuleType, block: Callable[[Array, Array], Array], most_values: int
    ) -> None:
        self.loops, self.block, self.most_values = loops, block, most_values

    def local(self, rows: Array) -> LocalGram:
        matrix = _local_matrix(len(rows), self.loops.TILE)
        for span in self._spans(rows, rows):
            matrix[span, : len(rows)] = self._checked_block(rows[span], rows)
        return complete_gram(matrix)

    def product(self, rows: Array, sources: Array, coef: Array) -> Array:
        out = np.empty(len(rows))
        for span in self._spans(rows, sources):
            out[span] = np.einsum("ij,j->i", self._checked_block(rows[span], sources), coef)
        return out

    def _spans(self, rows: Array, columns: Array) -> list[slice]:
        return spans(len(rows), max(1, self.most_values // max(1, len(columns))))

    def _checked_block(self, rows: Array, columns: Array) -> Array:
        checkpoint()
        return _checks.array("kernel matrix", self.block(rows, columns), (len(rows), len(columns)))


def has_lazy_rows(table: Table, n_rows: int) -> bool:
    return isinstance(table, DenseTable) and n_rows * table.row_values <= LAZY_VALUES


def symmetric_matrix(function: KernelFunction, table: Table, rows: Array) -> Array:
    """The kernel matrix of some rows, padded to whole tiles, from its lower triangle."""
    matrix = _local_matrix(len(rows), table.loops.TILE)

    def fill(strip: slice) -> None:
        evaluate(function, table, rows[: strip.stop], table, rows[strip], STORE, matrix[strip])
        matrix[: strip.start, strip] = matrix[strip, : strip.start].T

    run_tasks(fill, reversed(spans(len(rows), STRIP_ROWS)))
    return matrix


def _local_matrix(n: int, tile: int) -> Array:
    matrix = aligned_empty(n, -(-n // tile) * tile)
    matrix[:, n:] = 0
    return matrix


def complete_gram(matrix: Array) -> LocalGram:
    """A padded matrix that has all its rows."""
    diagonal = aligned_zeros(matrix.shape[1:])
    diagonal[: len(matrix)] = matrix.diagonal()
    return LocalGram(matrix, diagonal, np.arange(len(matrix)), NO_PANELS, PRODUCTS)
