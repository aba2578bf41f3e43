"""The data of a linear model: weighted rows whose columns are centred without being copied.

A centred column is x - origin - drift. Kernels subtract `origin` from each value as they read it,
which keeps a large offset from cancelling. `drift` is the rest of the mean, and is taken out of the
results: a rounding error for a dense column, and the whole mean for one with implicit zeros, where
it cannot dwarf the spread. All sums are divided by the total weight.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._backend import kernels_for
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.solvers.blocks import UNWEIGHTED, Block, Blocks, LocalBlocks
from fastml.solvers.design_rows import DenseRows, Rows, SparseRows

Table: TypeAlias = Array | Compressed  # checked; a sparse one is stored by column
Result = TypeVar("Result")

PASS_WORK = 8  # reading a value from memory takes as long as so many multiply-adds
LEAST_ROWS = 512  # a shorter block would spend its time on merging its Gram matrix
DENSE_GRAM_COSTS, SPARSE_GRAM_COSTS = (0.01, 0.3), (5, 20)  # nanoseconds a product, and a value
NEGLIGIBLE_DRIFT = 2.0**-27  # of a column's norm: its square is lost in rounding
MIRROR_BAND = 64  # rows that are transposed at a time, inside the cache
SMALLEST_NORM = 1e-150  # the square of a smaller one loses digits to underflow


def checked_table(X: Matrix) -> Table:
    """X as `Design` takes it, which finds out in its first pass whether a dense X is finite."""
    if sparse.issparse(X):
        return _checks.compressed("X", X, by="column")
    return _checks.matrix("X", X, any_order=True, scan=False)


def table_shape(table: Table) -> tuple[int, int]:
    return table.shape[::-1] if isinstance(table, Compressed) else table.shape


def checked_targets(y: Any, n_rows: int) -> Array:
    """One target or several as a float64 array with a column for each."""
    Y = _checks.array("y", y, (n_rows,) if np.ndim(y) < 2 else (n_rows, None))
    if not Y.size:
        raise ValueError(f"y is empty: it has shape {Y.shape}.")
    return Y.reshape(n_rows, -1)


class Design:
    """Rows and the moments of their columns. Without `centre`, origin and drift are zero.

    `n_scores` is how many scores a pass computes for each row, which sizes the blocks.

    Attributes
    ----------
    weight : float
        That of all rows together.
    norms : ndarray
        Each centred column's root mean square: exactly zero for a constant.
    """

    def __init__(
        self, table: Table, y: Array, weights: Array | None, centre: bool, n_scores: int
    ) -> None:
        self.table, self.weights, self.centre = table, weights, centre
        self.shape = n_rows, n_columns = table_shape(table)
        self.is_sparse = isinstance(table, Compressed)
        self.size: int = table.data.size if isinstance(table, Compressed) else table.size
        self.dtype = table.data.dtype if isinstance(table, Compressed) else table.dtype
        self.weight = float(n_rows if weights is None else weights.sum())
        self.origin = self._typical_row() if centre else np.zeros(n_columns)
        self._kernels = kernels_for("design", self.size)
        whole = Block(slice(0, n_rows), table, UNWEIGHTED if weights is None else weights, y)
        kind = SparseRows if self.is_sparse else DenseRows
        self.all_rows: Rows = kind(whole, self.origin, self._kernels, self.size)
        self._blocks: Blocks | None = None
        if not self.is_sparse:
            self._blocks = _row_blocks(table, weights, y, n_scores)
        self._survey()

    def reduce(
        self, task: Callable[[Rows], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Fold the results of a task over the rows, block by block."""
        if self._blocks is None:
            return task(self.all_rows)
        origin, kernels, size = self.origin, self._kernels, self.size
        return self._blocks.reduce(lambda b: task(DenseRows(b, origin, kernels, size)), merge)

    def means(self, task: Callable[[Rows], tuple[Any, ...]]) -> list[Any]:
        """Add up, in place, each of a task's results, and divide by the total weight."""
        sums = self.reduce(task, lambda a, b: tuple(map(operator.iadd, a, b)))
        return [np.divide(s, self.weight, out=s if np.ndim(s) else None) for s in sums]

    def gram(self, columns: Array, known: int = 0) -> Array:
        """The Gram matrix of some centred columns, without its `known` first rows."""
        if not len(columns):
            return np.empty((0, 0))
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
        if isinstance(self.table, Compressed):
            return np.asarray(self.table.indptr[columns + 1] - self.table.indptr[columns])
        return np.full(len(columns), self.shape[0])

    def offsets(self, coef: Array) -> Array:
        """By how much the scores of X - origin exceed those of the centred columns."""
        return np.asarray(np.einsum("...j,j", coef, self.drift))

    def mean_scores(self, coef: Array) -> Array:
        """The mean of X @ coef if the columns are centred, which the intercept must make up."""
        return np.asarray(np.einsum("...j,j", coef, self.origin) + self.offsets(coef))

    def narrowed(self, coef: Any) -> Array:
        """Coefficients in X's float type."""
        with np.errstate(over="ignore"):
            narrow = np.ascontiguousarray(coef, self.dtype)
        if np.isinf(narrow).any():
            raise ValueError(f"A coefficient overflows {self.dtype}: rescale X or y.")
        return narrow

    def _probes(self, rows: Rows) -> Array:
        """The vectors to correlate the columns with in the first pass. The first is all ones."""
        return np.ones((1, rows.n_rows))

    def _survey(self) -> None:
        """One pass for the moments about a row of X, after which the origin moves to the mean."""

        def task(rows: Rows) -> tuple[Array, Array]:
            squares = np.zeros(self.shape[1])
            return rows.correlations(rows.weighted(self._probes(rows)), squares), squares

        with np.errstate(over="ignore", invalid="ignore"):
            self._first_moments, squares = self.means(task)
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
            if isinstance(self.table, np.ndarray):
                _checks.finite("X", self.table)
            raise ValueError("X or its weights are too large: their squares overflow float64.")
        if offset[squares < SMALLEST_NORM**2].any():
            raise ValueError("A column of X is too small: its squares underflow float64.")

    def _typical_row(self) -> Array:
        """The heaviest row; of a sparse table, only in columns that no weighted row lacks."""
        row = 0 if self.weights is None else int(self.weights.argmax())
        if not isinstance(self.table, Compressed):
            return np.array(self.table[row], np.float64)
        data, indices, indptr, n_rows = self.table
        counted = np.ones(n_rows, bool) if self.weights is None else self.weights > 0
        origin, n_counted = np.zeros(self.shape[1]), np.count_nonzero(counted)
        for j in np.flatnonzero(np.diff(indptr) >= n_counted):
            rows = indices[indptr[j] : indptr[j + 1]]
            if np.count_nonzero(counted[rows]) == n_counted:
                origin[j] = data[indptr[j] + rows.searchsorted(row)]
        return origin


class Regression(Design):
    """A design with targets, which are centred if the columns are.

    Attributes
    ----------
    y_mean, y_squares : ndarray of shape (n_targets,)
        The mean that was taken out, and the mean square of what is left.
    y_correlations : ndarray of shape (n_targets, n_columns)
    """

    def __init__(self, table: Table, Y: Array, weights: Array | None, centre: bool) -> None:
        shares = np.full(len(Y), 1 / len(Y)) if weights is None else weights / weights.sum()
        self.y_mean = np.zeros(Y.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if centre:
                typical = Y[shares.argmax()]  # taken out first, so that a constant becomes zero
                Y = Y - typical
                rest = np.array([(shares * y).sum() for y in Y.T])
                Y -= rest
                self.y_mean = typical + rest
            self.y_squares = np.einsum("i,ik,ik->k", shares, Y, Y)
        if not np.isfinite(self.y_squares).all():
            raise ValueError("y or its weights are too large: their squares overflow float64.")
        if (shares @ np.abs(Y[:, self.y_squares < SMALLEST_NORM**2])).any():
            raise ValueError("y is too small: its squares underflow float64.")
        super().__init__(table, Y, weights, centre, Y.shape[1])
        self.y_correlations: Array = self._first_moments[1:]

    def residual_moments(self, coef: Array, targets: Any = slice(None)) -> tuple[Array, Array]:
        """For each row of `coef`, the residual's correlations and its mean square."""
        offsets = self.offsets(coef)[:, None]

        def task(rows: Rows) -> tuple[Array, Array]:
            residuals = np.add(rows.y.T[targets], offsets, order="C")
            correlations = rows.residual_correlations(coef, residuals)
            return correlations, np.einsum("ki,ki->k", rows.weighted(residuals), residuals)

        correlations, squares = self.means(task)
        return correlations, squares

    def intercepts(self, coef: Array) -> Array:
        """Those that go with `coef`, whose last two axes are the targets and the columns."""
        return np.asarray(self.y_mean - self.mean_scores(coef))

    def _probes(self, rows: Rows) -> Array:
        probes = np.ones((1 + len(self.y_mean), rows.n_rows))
        probes[1:] = rows.y.T
        return probes


def regression(X: Matrix, y: Any, sample_weight: Any, fit_intercept: bool) -> Regression:
    """Check the data, and take its first pass."""
    centre, table = _checks.boolean("fit_intercept", fit_intercept), checked_table(X)
    n_rows = table_shape(table)[0]
    weights = _checks.sample_weight(sample_weight, n_rows)
    return Regression(table, checked_targets(y, n_rows), weights, centre)


def mirrored(lower: Array) -> Array:
    """Complete, in place, the last rows of a symmetric matrix from their lower triangle."""
    square = lower[:, lower.shape[1] - len(lower) :]
    for band in spans(len(lower), MIRROR_BAND):
        square[: band.start, band] = square[band, : band.start].T
        corner = square[band, band]
        np.copyto(corner, corner.T, where=~np.tri(len(corner), dtype=bool))
    return lower


def _row_blocks(X: Matrix, weights: Array | None, y: Array, n_scores: int) -> Blocks:
    work = PASS_WORK * n_scores
    return LocalBlocks(
        X, weights, y, work_per_value=work, least_rows=LEAST_ROWS, any_order=True, scan=False
    )
