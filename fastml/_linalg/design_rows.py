"""Rows of a linear model's data, dense or sparse, and the products that solvers take with them.

Every product is with X - origin, and is formed without a centred copy of X. Several vectors go in
and out as the rows of one array.
"""

import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import MAX_WORK, Block
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.design import Strided, strided
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import checkpoint, even_spans, map_reduce, run_tasks, spans
from fastml._typing import Array

EMPTY = np.empty(0)
GRAM_BAND = 128  # rows packed at a time: one strip of them fills a third of the L1 cache
BAND_VALUES = 1 << 17  # that are centred and scaled at a time, for the products of rows
WIDE_TASK = 1 << 20  # values in one task, which take half a millisecond
CHOSEN_TASK = 1 << 19  # values of scattered columns in one task, which take as long
SPARSE_TASK = 1 << 18  # stored values in one task, which take a fifth of a millisecond
COLUMN_VALUES = 8  # to start on a sparse column takes as long as to read so many values
SPARSE_PRODUCTS = 1 << 22  # multiplications in one task, which take up to 20 ms

products = kernels.linalg.design_matrix


class Rows(ABC):
    """Consecutive rows with their weights (empty if all are one) and their targets."""

    def __init__(self, block: Block, origin: Array) -> None:
        self.X, self.weights, self.origin = block.X, block.weights, origin
        self.y: Any = block.y
        self.n_rows = len(block)

    @abstractmethod
    def add_scores(self, coef: Array, scores: Array) -> Array:
        """Add coef @ X' to `scores`, and return them."""

    @abstractmethod
    def correlations(self, R: Array, squares: Array = EMPTY) -> Array:
        """Return R @ X. If `squares` is given, it holds zeros and receives R[0] @ X^2."""

    @abstractmethod
    def gram(self, columns: Array, weights: Array, known: int = 0) -> Array:
        """Return the columns' weighted Gram matrix, without its first `known` rows.

        Only the lower triangle is defined.
        """

    @abstractmethod
    def row_products(self, scales: Array) -> Array:
        """Return the lower triangle of the rows' products, after `scales` multiply the columns."""

    @abstractmethod
    def dense(self, rows: slice) -> Array:
        """Return some of the rows as a new float64 array."""

    def residual_correlations(self, coef: Array, residuals: Array) -> Array:
        """Subtract coef @ X' from `residuals`, and return their weighted correlations."""
        return self.correlations(self.weighted(self.add_scores(-coef, residuals)))

    def weighted(self, R: Array) -> Array:
        return R * self.weights if len(self.weights) else R


class DenseRows(Rows):
    """A block of a dense table in either memory order."""

    def __init__(self, block: Block, origin: Array) -> None:
        super().__init__(block, origin)
        self.view = block.view

    def add_scores(self, coef: Array, scores: Array) -> Array:
        products.add_scores(self.view, self.origin, coef, scores)
        return scores

    def correlations(self, R: Array, squares: Array = EMPTY) -> Array:
        sums = np.zeros((len(R), len(self.origin)))
        products.add_correlations(self.view, self.origin, R, sums, squares)
        return sums

    def residual_correlations(self, coef: Array, residuals: Array) -> Array:
        sums = np.zeros(coef.shape)
        products.add_residual_correlations(
            self.view, self.origin, coef, self.weights, residuals, sums
        )
        return sums

    def chosen_scores(self, columns: Array, coef: Array) -> Array:
        """Return X[:, columns] @ coef."""
        scores = np.zeros(self.n_rows)

        def fill(rows: slice) -> None:
            products.add_chosen_scores(
                self.view, self.origin, columns, coef, rows.start, scores[rows]
            )

        run_tasks(fill, spans(self.n_rows, CHOSEN_TASK // (len(columns) + 1) + 1))
        return scores

    def chosen_correlations(self, columns: Array, r: Array) -> Array:
        """Return r @ X[:, columns]."""
        sums = np.zeros(len(columns))

        def fill(span: slice) -> None:
            products.add_chosen_correlations(self.view, self.origin, columns[span], r, sums[span])

        run_tasks(fill, spans(len(columns), CHOSEN_TASK // self.n_rows + 1))
        return sums

    def gram(self, columns: Array, weights: Array, known: int = 0) -> Array:
        count, strip = len(columns), kernels.linalg.gram.STRIP
        strips, skipped = -(-count // strip), known - known % strip
        panel = aligned_zeros((strips, min(GRAM_BAND, self.n_rows), strip))
        gram = aligned_zeros((strips * strip - skipped, strips * strip))
        for rows in spans(self.n_rows, GRAM_BAND * -(-2 * MAX_WORK // (gram.size * GRAM_BAND))):
            checkpoint()
            kernels.linalg.gram.add_gram(
                self.view,
                self.origin,
                columns,
                weights,
                rows.start,
                rows.stop,
                skipped,
                panel,
                gram,
            )
        return gram[known - skipped : count - skipped, :count]

    def row_products(self, scales: Array) -> Array:
        n = self.n_rows

        def task(span: slice) -> Array:
            band = self.X[:, span] - self.origin[span]
            band *= scales[span]
            transposed = Block(slice(0, band.shape[1]), band.T, EMPTY, None)
            return DenseRows(transposed, np.zeros(n)).gram(np.arange(n), EMPTY)

        bands = spans(len(scales), min(max(BAND_VALUES // n, n), MAX_WORK // n**2 + 1))
        total: Array = map_reduce(task, bands, operator.iadd)
        return np.tril(total)

    def dense(self, rows: slice) -> Array:
        return np.asarray(self.X[rows] - self.origin)


class WideRows(DenseRows):
    """All rows of a wide Fortran-ordered table. Each task reads a contiguous run of columns."""

    def add_scores(self, coef: Array, scores: Array) -> Array:
        def task(part: tuple[slice, Strided]) -> Array:
            (span, view), own = part, np.zeros(scores.shape)
            products.add_scores(view, self.origin[span], coef[:, span].copy(), own)
            return own

        scores += map_reduce(task, self._parts, operator.iadd)
        return scores

    def correlations(self, R: Array, squares: Array = EMPTY) -> Array:
        def task(part: tuple[slice, Strided]) -> Array:
            span, view = part
            sums = np.zeros((len(R), view.n_columns))
            products.add_correlations(view, self.origin[span], R, sums, squares[span])
            return sums

        return np.hstack(run_tasks(task, self._parts))

    residual_correlations = Rows.residual_correlations

    @cached_property
    def _parts(self) -> list[tuple[slice, Strided]]:
        cuts = spans(len(self.origin), WIDE_TASK // self.n_rows + 1)
        return [(span, strided(self.X[:, span])) for span in cuts]


class SparseRows(Rows):
    """All rows of a sparse table, stored by column.

    The origin moves stored values only, so it is zero unless a column has a value in every row
    that has weight.
    """

    X: Compressed

    def add_scores(self, coef: Array, scores: Array) -> Array:
        def add(k: int) -> None:
            for span in self._spans:
                checkpoint()
                columns = self.X.lines(span)
                products.add_sparse_scores(columns, self.origin[span], coef[k, span], scores[k])

        run_tasks(add, range(len(coef)), at_once=len(self._spans))
        return scores

    def correlations(self, R: Array, squares: Array = EMPTY) -> Array:
        sums = np.empty((len(R), len(self.origin)))

        def fill(span: slice) -> None:
            columns, origin = self.X.lines(span), self.origin[span]
            for k, r in enumerate(R):
                wanted = EMPTY if k else squares[span]
                products.sparse_correlations(columns, origin, r, sums[k, span], wanted)

        run_tasks(fill, self._spans)
        return sums

    def gram(self, columns: Array, weights: Array, known: int = 0) -> Array:
        chosen = self._shifted(columns)
        by_column, by_row = map(_lines_of, (chosen, chosen.tocsr()))
        gram = np.zeros((len(columns) - known, len(columns)))

        def fill(span: slice) -> None:
            products.add_sparse_gram(by_column, by_row, weights, known + span.start, gram[span])

        per_task = SPARSE_PRODUCTS * self.n_rows // (chosen.nnz + self.n_rows)
        run_tasks(fill, even_spans(np.diff(chosen.indptr[known:]), max(per_task, 1)))
        return gram

    def row_products(self, scales: Array) -> Array:
        counts = np.diff(self.X.indptr)

        def task(span: slice) -> Array:
            band = self._shifted(np.arange(span.start, span.stop))
            band.data *= np.repeat(scales[span], counts[span])
            return np.asarray((band.tocsr() @ band.T).toarray())

        total: Array = map_reduce(task, even_spans(counts**2, SPARSE_PRODUCTS), operator.iadd)
        return np.tril(total)

    def dense(self, rows: slice) -> Array:
        return np.asarray(self._by_row[rows].toarray())

    @cached_property
    def _spans(self) -> list[slice]:
        return even_spans(np.diff(self.X.indptr) + COLUMN_VALUES, SPARSE_TASK)

    @cached_property
    def _by_row(self) -> Any:
        return self._shifted(np.arange(len(self.origin))).tocsr()

    def _shifted(self, columns: Array) -> Any:
        """Return a float64 copy of some columns of X - origin, as a SciPy matrix."""
        chosen = self.X.as_csr()[columns].astype(np.float64, copy=False)
        if self.origin[columns].any():
            chosen.data -= np.repeat(self.origin[columns], np.diff(chosen.indptr))
        return chosen.T


def _lines_of(X: Any) -> Compressed:
    """Return the rows of a CSR matrix, or the columns of a CSC one."""
    return Compressed(X.data, X.indices, X.indptr.astype(np.int64), X.shape[X.format == "csr"])
