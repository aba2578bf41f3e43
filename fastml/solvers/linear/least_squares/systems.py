"""Ridge regression as a linear system (matrix + ridge diag(penalty)) x = right, for any ridge.

The primal system has an unknown for each column of X, and the dual system one for each row. In
both, the rows of X are centred and scaled by the roots of their shares of the total weight.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml import _checks
from fastml._data.blocks import MAX_VALUES, dense_rows
from fastml._layouts.sparse import Compressed
from fastml._linalg import lapack
from fastml._linalg.design_matrix import Regression, mirrored
from fastml._linalg.factorisation import FACTORISATION_NOISE, SUMMED_ROUNDING, triangular_factor
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array

MATRICES = 7  # square matrices that a system and its factorisations hold at once
MIN_BAND = 1024  # columns in one product of the rows; fewer would spend their time on adding up
DENSE_SHARE = 1 / 16  # a sparse column that is fuller is multiplied sooner as a dense one
MAX_DRIFT = 16  # the rows' squares about a shared origin, relative to those about their own mean
SPARSE_ROWS = 64  # rows of a sparse product in one task


class FreeColumns(NamedTuple):
    """An orthonormal basis of the unpenalised columns, and the map from it to their weights."""

    basis: Array
    to_coefficients: Array

    @classmethod
    def of(cls, columns: Array, dtype: Any) -> "FreeColumns":
        """Factorise columns that are not zero. Those of type `dtype` may be dependent."""
        norms = np.linalg.norm(columns, axis=0)
        left, singular, right = lapack.svd(columns / norms)
        noise = max(FACTORISATION_NOISE, SUMMED_ROUNDING * float(np.finfo(dtype).eps))
        kept = singular > noise * singular.max(initial=0)
        return cls(left[:, kept], right[kept] / singular[kept, None] / norms)

    def removed_from(self, columns: Array) -> Array:
        """Return the part of each column that the free ones do not explain."""
        explained = self.basis @ (self.basis.T @ columns)
        return np.asarray(np.subtract(columns, explained, out=explained))

    def coefficients(self, targets: Array) -> Array:
        """Return the least-squares coefficients for each row of `targets`."""
        return np.asarray(targets @ self.basis @ self.to_coefficients)


class PrimalSystem:
    """The normal equations of the columns that vary. `gram` may give the matrix of all columns."""

    def __init__(self, data: Regression, penalty_weights: Array, gram: Array | None = None) -> None:
        self.data, self.columns = data, np.flatnonzero(data.norms)
        _check_room(len(self.columns))
        columns = self.columns
        self.matrix = data.gram(columns) if gram is None else gram[np.ix_(columns, columns)]
        self.penalty, self.right = penalty_weights[columns], data.y_correlations[:, columns]

    def coefficients(self, solutions: Array) -> Array:
        """Return the coefficients of all columns, for each row of `solutions`."""
        coef = np.zeros((len(solutions), self.data.shape[1]))
        coef[:, self.columns] = solutions
        return coef

    def root(self) -> Array:
        """Return a factor R with R' R = matrix, which keeps the digits that the matrix loses."""
        size = len(self.columns)
        return triangular_factor(self.data, self.columns)[:size, :size]


class DualSystem:
    """The products of the rows that have weight, after the unpenalised columns are projected out.

    The intercept counts as such a column. The matrix would be zero in their directions, so it gets
    its mean eigenvalue there, which changes no solution. `whole` may give the system of a table
    that has these rows and others, whose products are then used again.
    """

    def __init__(
        self, data: Regression, penalty_weights: Array, whole: "DualSystem | None" = None
    ) -> None:
        weights = np.ones(data.shape[0]) if data.weights is None else data.weights
        self.data, self.rows = data, np.flatnonzero(weights)
        _check_room(len(self.rows))
        self.roots = np.sqrt(weights[self.rows] / data.weight)
        is_free = (penalty_weights == 0) & (data.norms > 0)
        is_penalised = (penalty_weights > 0) & (data.norms > 0)
        self.free_columns, self.penalised = np.flatnonzero(is_free), np.flatnonzero(is_penalised)
        self.scales = is_penalised / np.sqrt(np.where(is_penalised, penalty_weights, 1))
        intercept = self.roots[:, None][:, : int(data.centre)]
        self.free = FreeColumns.of(
            np.hstack([self.dense(self.free_columns), intercept]), data.dtype
        )
        self.targets = data.all_rows.y[self.rows] * self.roots[:, None]
        self.row_products = self._products() if whole is None else self._products_from(whole)
        products, basis = self.row_products * self.roots, self.free.basis
        products *= self.roots[:, None]
        self._free_products = products @ basis
        self._fill = float(products.trace()) / len(products) or 1.0
        corner = basis.T @ self._free_products + self._fill * np.eye(basis.shape[1])
        half = self._free_products - basis @ corner / 2
        products -= np.hstack([half, basis]) @ np.hstack([basis, half]).T
        self.matrix, self.penalty = products, np.ones(len(products))
        self.right = self.free.removed_from(self.targets).T

    def coefficients(self, solutions: Array) -> Array:
        """Return the coefficients of all columns, for each row of `solutions`.

        Those rows go through the targets in turn, as those of `right` do.
        """
        solutions = self.free.removed_from(solutions.T).T
        by_row = np.zeros((len(solutions), self.data.shape[0]))
        by_row[:, self.rows] = solutions * self.roots
        coef = self.data.all_rows.correlations(by_row) * self.scales**2
        if count := len(self.free_columns):
            left = np.tile(self.targets.T @ self.free.basis, (len(coef) // len(self.right), 1))
            left -= solutions @ self._free_products
            coef[:, self.free_columns] = left @ self.free.to_coefficients[:, :count]
        return np.asarray(coef)

    def root(self) -> Array:
        """Return a factor R with R' R = matrix, which keeps the digits that the matrix loses."""
        upper, sizes = self._fill**0.5 * self.free.basis.T, self.data.norms * self.scales
        for columns in self._bands(self.penalised[np.argsort(-sizes[self.penalised])]):
            band = self.free.removed_from(self.dense(columns) * self.scales[columns])
            upper = linalg.qr(np.vstack([upper, band.T]), mode="r")[0][: len(self.rows)]
        return np.asarray(upper)

    def dense(self, columns: Array) -> Array:
        """Return some centred columns of the weighted rows, as a new array."""
        band = self._shifted(columns)
        band -= self.data.mean_offset[columns]
        return np.asarray(np.multiply(band, self.roots[:, None], out=band))

    def _shifted(self, columns: Array) -> Array:
        table = self.data.table
        if isinstance(table, Compressed):
            band = dense_rows(table, columns).T
        elif len(columns) and (np.diff(columns) == 1).all():
            band = table[:, columns[0] : columns[-1] + 1]
        else:
            band = table[:, columns]
        band = band if len(self.rows) == len(band) else band[self.rows]
        return np.asarray(band - self.data.origin[columns])

    def _bands(self, columns: Array) -> Iterator[Array]:
        for span in spans(len(columns), max(MAX_VALUES // len(self.rows), MIN_BAND)):
            checkpoint()
            yield columns[span]

    def _products(self) -> Array:
        """Return the rows' products over the penalised columns, about the origin of the design."""
        data, columns, size = self.data, self.penalised, len(self.rows)
        is_dense = (data.column_sizes(columns) > DENSE_SHARE * size) | (data.origin[columns] != 0)
        products = np.zeros((size, size))
        if not is_dense.all():
            self._fill_sparse_products(columns[~is_dense], products)
        lower = products.T
        for some in self._bands(columns[is_dense]):
            band = self._shifted(some)
            if (self.scales[some] != 1).any():
                band *= self.scales[some]
            is_transposed = band.flags.c_contiguous  # BLAS takes columns, and would copy it
            band = band.T if is_transposed else band
            lower = linalg.blas.dsyrk(1.0, band, 1.0, lower, is_transposed, overwrite_c=True)
        return mirrored(lower.T)

    def _products_from(self, whole: "DualSystem") -> Array:
        """Return a part of a larger table's products, unless its origin is far from these rows."""
        places = whole.rows.searchsorted(self.rows)
        spread = np.square(self.data.norms * self.scales).sum()
        if whole.row_products.diagonal()[places] @ self.roots**2 > MAX_DRIFT * spread:
            return self._products()
        return whole.row_products.take(places, 0).take(places, 1)

    def _fill_sparse_products(self, columns: Array, products: Array) -> None:
        table = sparse.csc_array(self.data.table[:3], self.data.shape)[:, columns]
        by_row = table.tocsr()[self.rows].astype(np.float64)
        by_row.data *= self.scales[columns][by_row.indices]
        by_column = by_row.T.tocsr()
        run_tasks(
            lambda span: (by_row[span] @ by_column).toarray(out=products[span]),
            spans(len(products), SPARSE_ROWS),
        )


def _check_room(size: int) -> None:
    _checks.check_memory(f"Ridge regression in {size:,} unknowns", 8 * MATRICES * size**2)
