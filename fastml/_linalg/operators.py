"""A dense or sparse table A as a linear operator, known by its products with thin matrices.

A is the data less an origin, which is subtracted from each value before it is multiplied, so that
an offset cannot cancel. Costs are rough nanoseconds, and only choose between routes.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from fastml._data.blocks import UNWEIGHTED, Block, Blocks, row_spans
from fastml._data.sources import as_blocks
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import mirrored
from fastml._linalg.design_rows import EMPTY, DenseRows, SparseRows
from fastml._linalg.matmul import READ_WORK, SMALL_PRODUCT, product, shifted, sparse_product
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix

RowUpdate: TypeAlias = Callable[[slice, Array], object] | None  # changes some rows of A @ B

PASS_WORK = 64  # multiply-adds for each value in a pass, which makes two thin products
CACHED_VALUES = 1 << 19  # rows of so many values are still in the cache for their second product
MIN_ROWS = 256  # a shorter block would spend its time on merging its result
GRAM_ROWS, MIN_GRAM_ROWS = 4, 2  # the wanted and least rows of a Gram block, per column
GRAM_BLOCKS = 4  # with fewer such blocks, BLAS keeps the cores busier
BLAS_ROWS = 2048  # rows in one BLAS call at least, since each call also mirrors its result
CALL_COST = 3e4  # nanoseconds that a pass spends in Python
UPDATE_WORK = 64  # the cost of an update, for each entry of a sparse table's A @ B


class TableOperator(ABC):
    """The products that a factorisation may ask of a table A, and their costs."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def times(self, B: Array) -> Array:
        """Return A @ B, in the type of B."""

    @abstractmethod
    def normal_product(self, B: Array, update: RowUpdate) -> Array:
        """Return A' @ P in one pass, where P is A @ B after `update` has changed it in place."""

    @abstractmethod
    def gram(self) -> Array:
        """Return A' @ A in float64."""

    @abstractmethod
    def gram_cost(self) -> float:
        """Estimate the cost of `gram`."""

    @abstractmethod
    def pass_cost(self, width: int) -> float:
        """Estimate the cost of `normal_product` for a B with `width` columns."""


def table_blocks(X: Matrix, row_origin: Array | None = None) -> Blocks:
    """Return the blocks for a `DenseOperator`. They are not yet scanned for NaN."""
    n_rows, n_columns = np.shape(X) if np.ndim(X) == 2 else (0, 0)  # `as_blocks` says what is wrong
    gram_rows = int(min(GRAM_ROWS * n_columns, (n_rows + GRAM_BLOCKS - 1) / GRAM_BLOCKS))
    min_rows = max(MIN_ROWS, 0 if has_few_gram_blocks(n_rows, n_columns) else gram_rows)
    return as_blocks(
        X,
        None,
        row_origin,
        work_per_value=PASS_WORK,
        min_rows=min_rows,
        any_order=True,
        scan=False,
    )


class DenseOperator(TableOperator):
    """Dense blocks minus the columns' `origin`. Their `y`, if any, is the origin of the rows."""

    def __init__(self, blocks: Blocks, origin: Array = EMPTY) -> None:
        self.blocks, self.origin = blocks, origin
        self.shape, self.dtype = blocks.shape, blocks.dtype

    def times(self, B: Array) -> Array:
        origin, B = self.origin, np.ascontiguousarray(B)
        return self.blocks.collect(
            lambda block: product(block.X, B, _row_origin(block), origin, in_task=True),
            B.dtype,
            B.shape[1],
        )

    def normal_product(self, B: Array, update: RowUpdate) -> Array:
        origin, B = self.origin, np.ascontiguousarray(B)

        def task(block: Block) -> Array:
            total = np.zeros(B.shape)
            for span in spans(len(block), max(CACHED_VALUES // len(B), MIN_ROWS)):
                X, shifts = block.X[span], _row_origin(block)[span]
                rows = slice(block.rows.start + span.start, block.rows.start + span.stop)
                products = product(X, B, shifts, origin, in_task=True)
                if update:
                    update(rows, products)
                total += product(X.T, products, origin, shifts, in_task=True)
            return total

        return self.blocks.reduce(task, operator.iadd)

    def gram(self) -> Array:
        whole, size, d = self.blocks.whole(), self.blocks.size, self.shape[1]
        by_blas = has_few_gram_blocks(*self.shape) or size * d <= SMALL_PRODUCT
        if whole is not None and (by_blas or whole.y is not None):
            return self._gram_by_blas(whole)
        origin = self.origin if len(self.origin) else np.zeros(d)
        blocks = self.blocks.reblock(min(READ_WORK + d // 4, PASS_WORK))

        def task(block: Block) -> Array:
            rows = DenseRows(block, origin)
            return rows.gram(np.arange(d), UNWEIGHTED)

        return mirrored(blocks.reduce(task, operator.iadd))

    def gram_cost(self) -> float:
        return self.blocks.size * (0.3 + 0.007 * self.shape[1])

    def pass_cost(self, width: int) -> float:
        return CALL_COST + self.blocks.size * (0.3 + 0.016 * width)

    def _gram_by_blas(self, whole: Block) -> Array:
        """Use NumPy's BLAS, as the factorisation will. SciPy's would bring threads of its own."""

        def part(rows: slice) -> Array:
            A = np.asarray(shifted(whole.X[rows], _row_origin(whole)[rows], self.origin), float)
            return np.asarray(A.T @ A)

        step = max(CACHED_VALUES // self.shape[1], BLAS_ROWS)
        return reduce(operator.iadd, map(part, spans(len(whole), step)))


class SparseOperator(TableOperator):
    """A sparse table, held by row and by column so that no product scatters its results."""

    def __init__(self, rows: Compressed, columns: Compressed) -> None:
        self.rows, self.columns = rows, columns
        self.shape, self.dtype = rows.shape, rows.data.dtype

    def times(self, B: Array) -> Array:
        return sparse_product(self.rows, B)

    def normal_product(self, B: Array, update: RowUpdate) -> Array:
        products = self.times(B)
        if update:
            tasks = row_spans(len(products), UPDATE_WORK * B.shape[1])
            run_tasks(lambda rows: update(rows, products[rows]), tasks)
        return sparse_product(self.columns, products)

    def gram(self) -> Array:
        n, d = self.shape
        whole = Block(slice(0, n), self.columns, UNWEIGHTED, None)
        rows = SparseRows(whole, np.zeros(d))
        return mirrored(rows.gram(np.arange(d), UNWEIGHTED))

    def gram_cost(self) -> float:
        lengths = np.diff(self.rows.indptr).astype(np.float64)
        return float((lengths * (40 + 2 * lengths)).sum()) + 5.0 * self.shape[1] ** 2

    def pass_cost(self, width: int) -> float:
        return CALL_COST + (0.5 + 0.1 * width) * self.rows.data.size + 2 * width * sum(self.shape)


def _row_origin(block: Block) -> Array:
    return EMPTY if block.y is None else np.asarray(block.y)


def has_few_gram_blocks(n_rows: int, n_columns: int) -> bool:
    """Return whether the table is too short to be cut into GRAM_BLOCKS blocks for a Gram matrix.

    The answer is False if the number of rows is NaN, as that of a Dask array may be.
    """
    return n_rows < GRAM_BLOCKS * MIN_GRAM_ROWS * n_columns
