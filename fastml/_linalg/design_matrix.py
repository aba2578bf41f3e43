"""The data of a linear model: weighted rows whose columns are centred without being copied.

A centred column is x - origin - mean_offset. Kernels subtract `origin` from each value as they read
it, which keeps a large offset from cancelling. `mean_offset` is the rest of the mean, and is taken
out of the results: a rounding error for a dense column, and the whole mean for one with implicit
zeros, where it cannot dwarf the spread. All sums are divided by the total weight.
"""

import copy
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from fastml import _checks
from fastml._data.blocks import TARGET_BLOCKS, Block, Blocks, summarise_weights
from fastml._data.sources import as_blocks
from fastml._layouts.design import Quantised
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_quantised import quantised
from fastml._linalg.design_rows import WIDE_TASK, DenseRows, Rows, SparseRows, WideRows
from fastml._linalg.design_sizes import DOMINANCE, usual_sizes
from fastml._runtime.locks import cached_property
from fastml._runtime.memory import is_lazy, memory_limit
from fastml._runtime.pool import map_reduce, spans
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError

Table: TypeAlias = Array | Compressed  # checked; a sparse one is stored by column
Result = TypeVar("Result")

PASS_WORK = 8  # the multiply-adds that take as long as reading one value from memory
VALUE_SECONDS = 2e-10  # to read one value from memory
MIN_ROWS = 512  # a shorter block would spend its time on merging its Gram matrix
MIN_PASS_ROWS, LONG_ROW = 128, 2048  # the smallest block that repays a task in a pass
DENSE_GRAM_COSTS, SPARSE_GRAM_COSTS = (0.01, 0.3), (1, 15)  # nanoseconds per product, and per value
GRAM_BYTES = 16  # for each entry: the total, and a block's part
NEGLIGIBLE_OFFSET = 2.0**-27  # relative to a column's norm: its square is lost in rounding
MIRROR_BAND = 64  # rows that are transposed at a time, inside the cache
MIN_NORM = 1e-150  # the square of a smaller one loses digits to underflow


def design_blocks(X: Matrix, sample_weight: Any = None, y: Any = None, n_scores: int = 1) -> Blocks:
    """Return X as the blocks of a `Design`, whose first pass checks that a dense X is finite.

    `n_scores` is how many scores a pass computes for each row, which sizes the blocks.
    """
    return as_blocks(
        X,
        sample_weight,
        y,
        work_per_value=PASS_WORK * n_scores,
        min_rows=MIN_ROWS,
        any_order=True,
        scan=False,
        by_column=True,
    )


def regression_blocks(X: Matrix, y: Any, sample_weight: Any) -> Blocks:
    """Return the `design_blocks` of X with one target or several."""
    if is_lazy(y):
        from fastml._data.dask.rows import lazy_array

        y = lazy_array("y", y)
        _checks.real_type("y", y.dtype)
        y = y.then(_real_targets, np.empty((0, *y.shape[1:])))
    else:
        y = _real_targets(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must have shape (n_rows,) or (n_rows, n_targets); got {y.shape}.")
    n_targets = 1 if y.ndim == 1 else y.shape[1]
    if n_targets == 0:
        raise ValueError(f"y is empty: it has shape {y.shape}.")
    return design_blocks(X, sample_weight, y, n_targets)


class Design:
    """A design matrix: `design_blocks` with their column moments.

    If `centre` is false, `origin` and `mean_offset` are zero.

    Attributes
    ----------
    weight, min_weight : float
        The total weight of the rows, and the smallest weight that is not zero.
    norms : ndarray
        Each centred column's root mean square, which is exactly zero for a constant column.
    """

    def __init__(self, blocks: Blocks, centre: bool) -> None:
        self.blocks, self.centre, weights = blocks, centre, summarise_weights(blocks)
        self.shape, self.size, self.dtype = blocks.shape, blocks.size, blocks.dtype
        self.is_sparse = blocks.is_sparse
        self.weight, self.min_weight = weights.total, weights.min_positive
        self._heaviest_row = weights.heaviest_row
        self._choose_origin(weights.heaviest_row)
        self._measure_moments()

    @property
    def has_all_rows(self) -> bool:
        return self._whole is not None

    @property
    def pass_seconds(self) -> float:
        """A low estimate of the time that one core takes for a pass over the table."""
        return VALUE_SECONDS * self.size

    def has_room_for(self, copies: int) -> bool:
        """Return whether the table is on this machine, and so many float64 copies of it fit."""
        return not self.blocks.is_lazy and 8 * copies * self.size <= memory_limit()

    @cached_property
    def all_rows(self) -> Rows:
        """All rows as one object, for methods that read by column or keep a value for each row.

        Unless `has_all_rows`, this converts a whole memory map, as it would an array in memory.
        """
        whole = self._whole or self.blocks.whole(may_copy=True)
        if whole is None:
            raise UnsupportedOptionError(
                "This fit has too many columns for a Gram matrix, so it needs all of X in one "
                "place: in memory, or in a memory map."
            )
        return self._rows(whole)

    @cached_property
    def quantised(self) -> Quantised:
        """A dense table's copy in bytes."""
        return quantised(self.all_rows.X)

    def about(self, origin: Array, mean_offset: Array) -> Self:
        """Return the same data, centred at origin + mean_offset instead of the columns' means."""
        moved = copy.copy(self)
        moved.origin, moved.mean_offset = origin, mean_offset
        vars(moved).pop("all_rows", None)  # they were cached with the old origin
        return moved

    def take(self, columns: Array) -> "Design":
        """Return some columns, about the same centres. Those of a table in memory are copied."""
        if not self.blocks.in_memory:
            blocks = self.blocks.derived(
                lambda block: replace(block, X=block.X.take(columns, 1)), n_columns=len(columns)
            )
        else:
            rows = self.all_rows
            blocks = design_blocks(_columns_of(rows.X, columns), self.weights, rows.y)
        taken = Design(blocks, self.centre)
        taken.norms = self.norms[columns]
        return taken.about(self.origin[columns], self.mean_offset[columns])

    @cached_property
    def usual_sizes(self) -> Array:
        """The size of each column's usual values, in the block of the heaviest row."""
        return usual_sizes(self.blocks, self.norms, self._heaviest_row)

    @property
    def is_dominated(self) -> Array:
        """For each column, whether a few huge values make up its norm."""
        return np.asarray(self.norms / DOMINANCE > self.usual_sizes)

    @property
    def table(self) -> Table:
        table: Table = self.all_rows.X
        return table

    @property
    def weights(self) -> Array | None:
        return self.all_rows.weights if self.blocks.is_weighted else None

    def reduce(
        self, task: Callable[[Rows], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Fold the results of a task over the rows, block by block."""
        if self.is_sparse:
            return task(self.all_rows)
        origin = self.origin
        return self.blocks.reduce(lambda b: task(DenseRows(b, origin)), merge)

    def means(self, task: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        """Add up, in place, each of a task's results, and divide by the total weight."""
        sums = self.reduce(task, _add_each)
        return [np.divide(s, self.weight, out=s if np.ndim(s) else None) for s in sums]

    def gram(self, columns: Array, known: int = 0) -> Array:
        """Return the Gram matrix of some centred columns, without its first `known` rows."""
        if not len(columns):
            return np.empty((0, 0))
        _checks.check_memory(
            f"The Gram matrix of {len(columns):,} columns",
            GRAM_BYTES * len(columns) * (len(columns) - known),
        )
        (gram,) = self.means(lambda rows: (rows.gram(columns, rows.weights, known),))
        mean_offset = self.mean_offset[columns]
        if (np.abs(mean_offset) > NEGLIGIBLE_OFFSET * self.norms[columns]).any():
            gram -= mean_offset[known:, None] * mean_offset
        return mirrored(gram)

    def gram_cost(self, columns: Array, new: Array | None = None) -> float:
        """Estimate the nanoseconds that the columns' Gram matrix takes, or its `new` rows."""
        sizes = self.column_sizes(columns)
        stored = float(sizes.sum())
        added = stored if new is None else float(sizes[new].sum())
        per_product, per_value = SPARSE_GRAM_COSTS if self.is_sparse else DENSE_GRAM_COSTS
        return added and per_product * added * stored / self.shape[0] + per_value * stored

    def column_sizes(self, columns: Array) -> Array:
        """Return the number of stored values in each of the columns."""
        if self.is_sparse:
            starts = self.all_rows.X.indptr
            return np.asarray(starts[columns + 1] - starts[columns])
        return np.full(len(columns), self.shape[0])

    def offsets(self, coef: Array) -> Array:
        """Return the amount by which the scores of X - origin exceed the centred scores."""
        return np.asarray(np.einsum("...j,j", coef, self.mean_offset))

    def mean_scores(self, coef: Array) -> Array:
        """Return the score at the columns' centres, which the intercept must subtract."""
        return np.asarray(np.einsum("...j,j", coef, self.origin) + self.offsets(coef))

    def coefficients_for_intercept(self, coef: Array, cast: Array) -> Array:
        """Return the coefficients from which to compute the intercept: `cast` ones, in general.

        The intercept then compensates for their rounding at the columns' means. A column that huge
        values dominate has no row near its mean, so it keeps its float64 coefficient.
        """
        return coef if self.dtype == np.float64 else np.where(self.is_dominated, coef, cast)

    def cast_coefficients(self, coef: Any) -> Array:
        """Return the coefficients in X's float type, and raise if one overflows it."""
        with np.errstate(over="ignore"):
            cast = np.ascontiguousarray(coef, self.dtype)
        if np.isinf(cast).any():
            raise ValueError(f"A coefficient overflows {self.dtype}: rescale X or y.")
        return cast

    @cached_property
    def _whole(self) -> Block | None:
        return self.blocks.whole()

    @cached_property
    def _is_wide(self) -> bool:
        if self.is_sparse or self.size <= WIDE_TASK or self.shape[0] > self.shape[1]:
            return False
        return self._whole is not None and bool(self._whole.X.flags.f_contiguous)

    @cached_property
    def _short_blocks(self) -> list[Block]:
        """Blocks for passes, if X has so few and long rows that its own would leave cores idle."""
        n, d = self.shape
        is_short = n < TARGET_BLOCKS * MIN_ROWS and d >= LONG_ROW
        whole = self._whole if is_short and self.blocks.in_memory and not self.is_sparse else None
        if whole is None or not whole.X.flags.c_contiguous:
            return []
        step = max(-(-n // TARGET_BLOCKS), MIN_PASS_ROWS)
        return [whole.part(span, {}) for span in spans(n, step)]

    def _product_means(self, task: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        """Do what `means` does, for a task that reads X only through the products of `Rows`."""
        if self._is_wide:
            sums = task(self.all_rows)
        elif blocks := self._short_blocks:
            sums = map_reduce(lambda b: task(DenseRows(b, self.origin)), blocks, _add_each)
        else:
            return self.means(task)
        return [each / self.weight for each in sums]

    def _rows(self, block: Block) -> Rows:
        kind = SparseRows if self.is_sparse else WideRows if self._is_wide else DenseRows
        return kind(block, self.origin)

    def _choose_origin(self, heaviest: int) -> None:
        self.origin = np.zeros(self.shape[1])
        if self.centre:
            (self.origin,) = self.blocks.at([heaviest], lambda b: _typical_row(b, heaviest))

    def _first_pass_vectors(self, rows: Rows) -> Array:
        """Return the vectors that the first pass correlates with X. The first is all ones."""
        return np.ones((1, rows.n_rows))

    def _measure_moments(self) -> None:
        """Compute the column moments about a row of X, then move the origin to the mean."""

        def task(rows: Rows) -> tuple[Array, Array, Array]:
            squares, vectors = np.zeros(self.shape[1]), self._first_pass_vectors(rows)
            weighted = rows.weighted(vectors)
            own_squares = np.einsum("ki,ki->k", weighted[1:], vectors[1:])
            return rows.correlations(weighted, squares), squares, own_squares

        with np.errstate(over="ignore", invalid="ignore"):
            self._first_moments, squares, self._vector_squares = self._product_means(task)
        offset = self._first_moments[0]
        self._check_range(offset, squares)
        self.mean_offset = offset if self.centre else np.zeros_like(offset)
        self.norms = np.sqrt(np.maximum(squares - self.mean_offset**2, 0))
        shifted_columns = np.flatnonzero(self.origin) if self.is_sparse else slice(None)
        mean = self.origin[shifted_columns] + self.mean_offset[shifted_columns]
        self.mean_offset[shifted_columns] -= mean - self.origin[shifted_columns]
        self.origin[shifted_columns] = mean

    def _check_range(self, offset: Array, squares: Array) -> None:
        if not np.isfinite(squares + self.weight).all():
            if not self.is_sparse:
                self.blocks.map(lambda block: _checks.finite("X", block.X).size)
            raise ValueError("X or its weights are too large: their squares overflow float64.")
        if offset[squares < MIN_NORM**2].any():
            raise ValueError("A column of X is too small: its squares underflow float64.")


class Regression(Design):
    """A design of `regression_blocks`, whose targets are centred if the columns are.

    Attributes
    ----------
    y_mean, y_squares : ndarray of shape (n_targets,)
        The mean that was taken out, and the mean square of what is left.
    y_correlations : ndarray of shape (n_targets, n_columns)
    """

    def __init__(self, blocks: Blocks, centre: bool) -> None:
        super().__init__(blocks, centre)
        self.y_squares: Array = self._vector_squares
        self.y_correlations: Array = self._first_moments[1:]
        if not np.isfinite(self.y_squares).all():
            raise ValueError("y or its weights are too large: their squares overflow float64.")
        tiny = self.y_squares < MIN_NORM**2
        if tiny.any() and self.reduce(lambda rows: rows.weighted(rows.y.T[tiny]).any(), max):
            raise ValueError("y is too small: its squares underflow float64.")

    def residual_moments(self, coef: Array, targets: Any = slice(None)) -> tuple[Array, Array]:
        """Return the residual's correlations and its mean square, for each row of `coef`."""
        offsets = self.offsets(coef)[:, None]

        def task(rows: Rows) -> tuple[Array, Array]:
            residuals = np.add(rows.y.T[targets], offsets, order="C")
            correlations = rows.residual_correlations(coef, residuals)
            return correlations, np.einsum("ki,ki->k", rows.weighted(residuals), residuals)

        correlations, squares = self._product_means(task)
        return correlations, squares

    def intercepts(self, coef: Array) -> Array:
        """Return the intercepts for `coef`, whose last two axes are targets and columns."""
        return np.asarray(self.y_mean - self.mean_scores(coef))

    def _choose_origin(self, heaviest: int) -> None:
        """Choose the origin, and centre the targets.

        One row's targets are subtracted first, so that a constant target becomes exactly zero.
        """
        super()._choose_origin(heaviest)
        (typical,) = self.blocks.at([heaviest], lambda b: b.y[heaviest - b.rows.start])
        typical = np.array(typical, np.float64, ndmin=1) * self.centre
        rest = np.zeros_like(typical)

        def shifted(block: Block) -> Array:
            Y = block.y.reshape(len(block), -1).astype(np.float64, "C")
            return np.asarray(np.subtract(Y, typical, out=Y))

        def sums(block: Block) -> Array:
            Y = np.ascontiguousarray(shifted(block).T)
            return np.asarray((Y * block.weights if len(block.weights) else Y).sum(1))

        def centred(block: Block) -> Block:
            Y = shifted(block)
            return replace(block, y=np.subtract(Y, rest, out=Y))

        with np.errstate(over="ignore", invalid="ignore"):
            if self.centre:
                rest = self.blocks.reduce(sums, operator.add) / self.weight
            self.y_mean: Array = typical + rest
            self.blocks = self.blocks.derived(centred)

    def _first_pass_vectors(self, rows: Rows) -> Array:
        vectors = np.ones((1 + len(self.y_mean), rows.n_rows))
        vectors[1:] = rows.y.T
        return vectors


def regression(X: Matrix, y: Any, sample_weight: Any, fit_intercept: bool) -> Regression:
    """Check the data, and take its first pass."""
    centre = _checks.boolean("fit_intercept", fit_intercept)
    return Regression(regression_blocks(X, y, sample_weight), centre)


def mirrored(lower: Array) -> Array:
    """Complete, in place, the last rows of a symmetric matrix from their lower triangle."""
    square = lower[:, lower.shape[1] - len(lower) :]
    for band in spans(len(lower), MIRROR_BAND):
        square[: band.start, band] = square[band, : band.start].T
        corner = square[band, band]
        np.copyto(corner, corner.T, where=~np.tri(len(corner), dtype=bool))
    return lower


def _add_each(totals: tuple[Any, ...], parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.iadd, totals, parts))


def _columns_of(X: Table, columns: Array) -> Table:
    if not isinstance(X, Compressed):
        return X.T[columns].T if X.flags.f_contiguous else X.take(columns, 1)
    chosen = X.as_csr()[columns]
    return Compressed(chosen.data, chosen.indices, chosen.indptr.astype(np.int64), X.width)


def _real_targets(y: Any) -> Array:
    values = _checks.as_array("y", y)
    _checks.real_type("y", values.dtype)
    return values.astype(np.float64) if values.dtype == object else values


def _typical_row(block: Block, row: int) -> Array:
    """Return a row with weight, as the first origin.

    For a sparse table it is zero in each column that is not stored in every row with weight.
    """
    if not isinstance(block.X, Compressed):
        return np.array(block.X[row - block.rows.start], np.float64)
    data, indices, indptr, n_rows = block.X
    counted = block.weights > 0 if len(block.weights) else np.ones(n_rows, bool)
    origin, n_counted = np.zeros(len(indptr) - 1), np.count_nonzero(counted)
    for j in np.flatnonzero(np.diff(indptr) >= n_counted):
        rows = indices[indptr[j] : indptr[j + 1]]
        if np.count_nonzero(counted[rows]) == n_counted:
            origin[j] = data[indptr[j] + rows.searchsorted(row)]
    return origin
