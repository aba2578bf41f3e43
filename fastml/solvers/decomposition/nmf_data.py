"""The input of a non-negative factorisation: its checks, its scale and its products."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_sizes import in_bands
from fastml._linalg.matmul import product, sparse_product
from fastml._linalg.operators import DenseOperator, SparseOperator, TableOperator, table_blocks
from fastml._runtime.locks import cached_property
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix

# A value times a factor must stay a normal number, with room for sums, and so must its square.
RANGES = {4: (1e-18, 1e18), 8: (1e-140, 1e140)}  # of the largest value, by item size
DOMINANCE = 100  # a norm this many times `typical_norm` comes from a few huge values
SAMPLE_SIZE = 1000  # values from which the typical order of magnitude is estimated


class NonNegativeData:
    """A checked table, with the `mean`, the `largest` and the sum of `squares` of its values.

    The table `is_dominated` if a few huge values make up those sums. The scale of the other values
    is then given by `typical`, the median of those that are not zero, and by `typical_norm`, the
    norm that the table would have if all of them were typical.
    """

    def __init__(self, X: Matrix) -> None:
        self._given = X
        self.rows: Any
        if sparse.issparse(X):
            self.rows = _checks.compressed("X", X)
            values = self.rows.data
        else:
            self.rows = _checks.matrix("X", X, any_order=True, scan=False)
            values = self.rows.ravel("K")
        self.shape: tuple[int, int] = self.rows.shape
        self.dtype, self.size = values.dtype, values.size
        parts = run_tasks(
            lambda span: _summary(values[span]), spans(self.size, _checks.SCAN_VALUES)
        )
        smallest, largest, sums, squares = np.array([(0.0,) * 4, *parts]).T
        self.largest, self.squares = float(largest.max()), float(squares.sum())
        if not np.isfinite(smallest.min() + self.largest):
            _checks.finite("X", values)
        if smallest.min() < 0:
            raise ValueError("Negative values in data passed to X, which NMF cannot factorise.")
        self.mean = float(sums.sum()) / self.shape[0] / self.shape[1]
        if self.largest > RANGES[self.dtype.itemsize][1]:
            raise ValueError(f"X is too large: its products would overflow {self.dtype}.")
        self.typical, density = _typical_value(values)
        self.typical_norm = self.typical * (density * self.size) ** 0.5
        self.is_dominated = 0 < DOMINANCE * self.typical_norm < self.squares**0.5

    @cached_property
    def has_long_tail(self) -> bool:
        """Whether the values fall towards zero without the gap that lies below a fill value."""
        values = self.rows.data if isinstance(self.rows, Compressed) else self.rows.ravel("K")
        norm = (self.squares / self.size) ** 0.5
        found = run_tasks(
            lambda span: in_bands(values[span], norm).any(1), spans(self.size, _checks.SCAN_VALUES)
        )
        return bool(np.any(found, 0).all())

    @cached_property
    def table(self) -> TableOperator:
        if 0 < self.largest < RANGES[self.dtype.itemsize][0]:
            raise ValueError(f"X is too small: its products would underflow {self.dtype}.")
        if isinstance(self.rows, Compressed):
            return SparseOperator(self.rows, _checks.compressed("X", self._given, by="column"))
        return DenseOperator(table_blocks(self.rows))

    def transposed(self) -> TableOperator:
        if isinstance(self.table, SparseOperator):
            return SparseOperator(self.table.columns, self.table.rows)
        return DenseOperator(table_blocks(self.rows.T))

    def times(self, B: Array) -> Array:
        """Return X @ B, without the copies that `table` may make."""
        return (sparse_product if isinstance(self.rows, Compressed) else product)(self.rows, B)


def _typical_value(values: Array) -> tuple[float, float]:
    """Return the median and the fraction of the positive values, in an evenly spread sample."""
    if len(values) > SAMPLE_SIZE:  # a fixed stride could stay in one column
        values = values[(np.arange(SAMPLE_SIZE) * 0.5**0.5 % 1 * len(values)).astype(np.intp)]
    stored = np.sort(values[values > 0])
    if not len(stored):
        return 0.0, 0.0
    return float(stored[(len(stored) - 1) // 2]), len(stored) / len(values)


def _summary(values: Array) -> tuple[float, float, float, float]:
    in_float64 = values.astype(np.float64, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        return (
            values.min(),
            values.max(),
            in_float64.sum(),
            np.einsum("i,i", in_float64, in_float64),
        )
