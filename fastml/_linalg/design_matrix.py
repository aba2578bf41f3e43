"""The data of a linear model: weighted rows whose columns are centred without being copied.

A centred column is x - origin - drift. Kernels subtract `origin` from each value as they read it,
which keeps a large offset from cancelling. `drift` is the rest of the mean, and is taken out of the
results: a rounding error for a dense column, and the whole mean for one with implicit zeros, where
it cannot dwarf the spread. All sums are divided by the total weight.
"""

import copy
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for
from fastml._data.blocks import Block, Blocks, weigh
from fastml._data.sources import as_blocks
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_rows import WIDE_TASK, DenseRows, Rows, SparseRows, WideRows
from fastml._linalg.design_sizes import DOMINANCE, usual_sizes
from fastml._runtime.locks import cached_property
from fastml._runtime.memory import is_lazy, memory_limit
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError

Table: TypeAlias = Array | Compressed  # checked; a sparse one is stored by column
Result = TypeVar("Result")

PASS_WORK = 8  # reading a value from memory takes as long as so many multiply-adds
MIN_ROWS = 512  # a shorter block would spend its time on merging its Gram matrix
DENSE_GRAM_COSTS, SPARSE_GRAM_COSTS = (0.01, 0.3), (5, 20)  # nanoseconds a product, and a value
GRAM_BYTES = 16  # for each entry: the total, and a block's part
NEGLIGIBLE_DRIFT = 2.0**-27  # of a column's norm: its square is lost in rounding
MIRROR_BAND = 64  # rows that are transposed at a time, inside the cache
SMALLEST_NORM = 1e-150  # the square of a smaller one loses digits to underflow


def design_blocks(X: Matrix, sample_weight: Any = None, y: Any = None, n_scores: int = 1) -> Blocks:
    """X as `Design` takes it, which finds out in its first pass whether a dense X is finite.

    `n_scores` is how many scores a pass computes for each row, which sizes the blocks.
    """
    return as_blocks(
        X,
        sample_weight,
        y,
        work_per_value=PASS_WORK * n_scores,
        least_rows=MIN_ROWS,
        any_order=True,
        scan=False,
        by_column=True,
    )


def regression_blocks(X: Matrix, y: Any, sample_weight: Any) -> Blocks:
    """`design_blocks` with one target or several."""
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
    """`design_blocks` and their columns' moments. Without `centre`, origin and drift are zero.

    Attributes
    ----------
    weight, lightest : float
        That of all rows together, and the least that is not zero.
    norms : ndarray
        Each centred column's root mean square: exactly zero for a constant.
    """

    def __init__(self, blocks: Blocks, centre: bool) -> None:
        self.blocks, self.centre, weights = blocks, centre, weigh(blocks)
        self.shape, self.size, self.dtype = blocks.shape, blocks.size, blocks.dtype
        self.is_sparse, self._kernels = (
            blocks.is_sparse,
            kernels_for("linalg.design_matrix", blocks.size),
        )
        self.weight, self.lightest = weights.total, weights.least_positive
        self._heaviest_row = weights.heaviest_row
        self._choose_origin(weights.heaviest_row)
        self._survey()

    @property
    def has_all_rows(self) -> bool:
        return self._whole is not None

    def has_room_for(self, copies: int) -> bool:
        """Return whether the table is on this machine, and so many float64 copies of it fit."""
        return not self.blocks.is_lazy and 8 * copies * self.size <= memory_limit()

    @cached_property
    def all_rows(self) -> Rows:
        """For the methods that go through a table by its columns, or keep a value for each row.

        Unless `has_all_rows`, this converts a memory map whole, as it would an array in memory.
        """
        whole = self._whole or self.blocks.whole(may_copy=True)
        if whole is None:
            raise UnsupportedOptionError(
                "This fit has too many columns for a Gram matrix, so it needs all of X in one "
                "place: in memory, or in a memory map."
            )
        return self._rows(whole)

    def about(self, origin: Array, drift: Array) -> Self:
        """Return the same data, with its columns centred at origin + drift, not at their means."""
        moved = copy.copy(self)
        moved.origin, moved.drift = origin, drift
        vars(moved).pop("all_rows", None)  # they were cached with the old origin
        return moved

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
        origin, kernels, size = self.origin, self._kernels, self.size
        return self.blocks.reduce(lambda b: task(DenseRows(b, origin, kernels, size)), merge)

    def means(self, task: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        """Add up, in place, each of a task's results, and divide by the total weight."""
        sums = self.reduce(task, lambda a, b: tuple(map(operator.iadd, a, b)))
        return [np.divide(s, self.weight, out=s if np.ndim(s) else None) for s in sums]

    def gram(self, columns: Array, known: int = 0) -> Array:
        """The Gram matrix of some centred columns, without its `known` first rows."""
        if not len(columns):
            return np.empty((0, 0))
        _checks.affordable(
            f"The Gram matrix of {len(columns):,} columns",
            GRAM_BYTES * len(columns) * (len(columns) - known),
        )
        (gram,) = self.means(lambda rows: (rows.gram(columns, rows.weights, known),))
        drift = self.drift[columns]
        if (np.abs(drift) > NEGLIGIBLE_DRIFT * self.norms[columns]).any():
            gram -= drift[known:, None] * drift
        return mirrored(gram)

    def gram_cost(self, columns: Array, new: Array | None = None) -> float:
        """Rough nanoseconds for their Gram matrix, or for the rows of those that are `new`."""
        sizes = self.column_sizes(columns)
        stored = float(sizes.sum())
        fresh = stored if new is None else float(sizes[new].sum())
        per_product, per_value = SPARSE_GRAM_COSTS if self.is_sparse else DENSE_GRAM_COSTS
        return fresh and per_product * fresh * stored / self.shape[0] + per_value * stored

    def column_sizes(self, columns: Array) -> Array:
        """How many values each of the columns stores."""
        if self.is_sparse:
            starts = self.all_rows.X.indptr
            return np.asarray(starts[columns + 1] - starts[columns])
        return np.full(len(columns), self.shape[0])

    def offsets(self, coef: Array) -> Array:
        """By how much the scores of X - origin exceed those of the centred columns."""
        return np.asarray(np.einsum("...j,j", coef, self.drift))

    def mean_scores(self, coef: Array) -> Array:
        """The mean of X @ coef if the columns are centred, which the intercept must make up."""
        return np.asarray(np.einsum("...j,j", coef, self.origin) + self.offsets(coef))

    def anchored(self, coef: Array, narrow: Array) -> Array:
        """Return the coefficients from which to take the intercept, given their `narrowed` form.

        The intercept makes up for their rounding at a column's mean, unless no row is near it.
        """
        return coef if self.dtype == np.float64 else np.where(self.is_dominated, coef, narrow)

    def narrowed(self, coef: Any) -> Array:
        """Coefficients in X's float type."""
        with np.errstate(over="ignore"):
            narrow = np.ascontiguousarray(coef, self.dtype)
        if np.isinf(narrow).any():
            raise ValueError(f"A coefficient overflows {self.dtype}: rescale X or y.")
        return narrow

    @cached_property
    def _whole(self) -> Block | None:
        return self.blocks.whole()

    @cached_property
    def _is_wide(self) -> bool:
        if self.is_sparse or self.size <= WIDE_TASK or self.shape[0] > self.shape[1]:
            return False
        return self._whole is not None and bool(self._whole.X.flags.f_contiguous)

    def _product_means(self, task: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        """As `means`, for a task that leaves all its work on X to the products of `Rows`."""
        if self._is_wide:
            return [each / self.weight for each in task(self.all_rows)]
        return self.means(task)

    def _rows(self, block: Block) -> Rows:
        kind = SparseRows if self.is_sparse else WideRows if self._is_wide else DenseRows
        return kind(block, self.origin, self._kernels, self.size)

    def _choose_origin(self, heaviest: int) -> None:
        self.origin = np.zeros(self.shape[1])
        if self.centre:
            (self.origin,) = self.blocks.at([heaviest], lambda b: _typical_row(b, heaviest))

    def _probes(self, rows: Rows) -> Array:
        """The vectors to correlate the columns with in the first pass. The first is all ones."""
        return np.ones((1, rows.n_rows))

    def _survey(self) -> None:
        """One pass for the moments about a row of X, after which the origin moves to the mean."""

        def task(rows: Rows) -> tuple[Array, Array, Array]:
            squares, probes = np.zeros(self.shape[1]), self._probes(rows)
            weighted = rows.weighted(probes)
            own_squares = np.einsum("ki,ki->k", weighted[1:], probes[1:])
            return rows.correlations(weighted, squares), squares, own_squares

        with np.errstate(over="ignore", invalid="ignore"):
            self._first_moments, squares, self._probe_squares = self._product_means(task)
        offset = self._first_moments[0]
        self._check_range(offset, squares)
        self.drift = offset if self.centre else np.zeros_like(offset)
        self.norms = np.sqrt(np.maximum(squares - self.drift**2, 0))
        movable = np.flatnonzero(self.origin) if self.is_sparse else slice(None)
        mean = self.origin[movable] + self.drift[movable]
        self.drift[movable] -= mean - self.origin[movable]
        self.origin[movable] = mean

    def _check_range(self, offset: Array, squares: Array) -> None:
        if not np.isfinite(squares + self.weight).all():
            if not self.is_sparse:
                self.blocks.map(lambda block: _checks.finite("X", block.X).size)
            raise ValueError("X or its weights are too large: their squares overflow float64.")
        if offset[squares < SMALLEST_NORM**2].any():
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
        self.y_squares: Array = self._probe_squares
        self.y_correlations: Array = self._first_moments[1:]
        if not np.isfinite(self.y_squares).all():
            raise ValueError("y or its weights are too large: their squares overflow float64.")
        tiny = self.y_squares < SMALLEST_NORM**2
        if tiny.any() and self.reduce(lambda rows: rows.weighted(rows.y.T[tiny]).any(), max):
            raise ValueError("y is too small: its squares underflow float64.")

    def residual_moments(self, coef: Array, targets: Any = slice(None)) -> tuple[Array, Array]:
        """For each row of `coef`, the residual's correlations and its mean square."""
        offsets = self.offsets(coef)[:, None]

        def task(rows: Rows) -> tuple[Array, Array]:
            residuals = np.add(rows.y.T[targets], offsets, order="C")
            correlations = rows.residual_correlations(coef, residuals)
            return correlations, np.einsum("ki,ki->k", rows.weighted(residuals), residuals)

        correlations, squares = self._product_means(task)
        return correlations, squares

    def intercepts(self, coef: Array) -> Array:
        """Those that go with `coef`, whose last two axes are the targets and the columns."""
        return np.asarray(self.y_mean - self.mean_scores(coef))

    def _choose_origin(self, heaviest: int) -> None:
        """Also centre the targets. One of them goes first, so that a constant becomes zero."""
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

    def _probes(self, rows: Rows) -> Array:
        probes = np.ones((1 + len(self.y_mean), rows.n_rows))
        probes[1:] = rows.y.T
        return probes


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


def _real_targets(y: Any) -> Array:
    values = _checks.as_array("y", y)
    _checks.real_type("y", values.dtype)
    return values.astype(np.float64) if values.dtype == object else values


def _typical_row(block: Block, row: int) -> Array:
    """A row that has weight; of a sparse table, only in columns that no such row lacks."""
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
