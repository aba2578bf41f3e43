"""Two ways to show, without a pass over X, that most columns cannot enter the model.

Along a path, the residual is nearly a multiple of the last one that was correlated with all
columns. The norm of the remainder then bounds every correlation.

A large, wide table is also quantised to bytes. A pass over those bounds every correlation far more
tightly, and only the columns that come near their threshold are read from X.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.design_matrix import Regression
from fastml._linalg.design_quantised import correlation_bounds
from fastml._linalg.design_rows import DenseRows
from fastml._linalg.matmul import dot
from fastml._typing import Array

MIN_COLUMNS, MIN_VALUES = 1000, 1 << 21  # a smaller table is as quickly read as screened
MIN_ROWS = 128  # with their padding, shorter columns in bytes save little, or even take more room
MAX_ROWS_PER_COLUMN = 4  # a taller table spends its time on Gram matrices
MAX_STEP = 0.25  # between two levels, relative to the column's norm
# The share of the columns that are read faster one by one than in a pass.
FEW_BY_COLUMN, FEW_BY_ROW = 1 / 2, 1 / 16


class ReferencePoint(NamedTuple):
    """A point whose residual was correlated with all columns."""

    coef: Array
    correlations: Array
    rss: float
    error: float  # bounds the rounding of a product of residuals there

    def split(self, coef: Array, rss: float, error: float) -> tuple[float, float]:
        """Decompose the residual of `coef` into a multiple of this point's, and a remainder.

        Return the multiple, and a bound on the norm of the remainder.
        """
        product = self.rss - dot(coef - self.coef, self.correlations)
        multiple = product / self.rss if self.rss > self.error else 0.0
        rounding = (1 + abs(multiple)) ** 2 * (error + self.error)
        return multiple, (max(rss - multiple * product, 0.0) + rounding) ** 0.5


def choose_route(data: Regression) -> str:
    """Return "quantised" if a fit of several rounds would repay that copy, or else "reference"."""
    n, d = data.shape
    is_large = n >= MIN_ROWS and d >= MIN_COLUMNS and data.size >= MIN_VALUES
    is_wide = n <= MAX_ROWS_PER_COLUMN * d
    may_copy = data.blocks.in_memory and not data.is_sparse and data.has_room_for(1)
    return "quantised" if is_large and is_wide and may_copy else "reference"


def are_fine(data: Regression, columns: Array) -> bool:
    """Return whether the quantised columns are close enough to the true ones to guide a descent."""
    return bool((data.quantised.steps[columns] < MAX_STEP * data.norms[columns]).all())


def are_few(data: Regression, count: int) -> bool:
    """Return whether so many columns of a dense table are best read one by one."""
    is_by_column = data.all_rows.X.flags.f_contiguous
    return count <= data.shape[1] * (FEW_BY_COLUMN if is_by_column else FEW_BY_ROW)


class ScreenedResidual:
    """The residual of `coef`, whose `correlations` are upper bounds until they are refined."""

    def __init__(self, data: Regression, target: int, coef: Array, positive: bool) -> None:
        rows, support = data.all_rows, (coef != 0).nonzero()[0]
        assert isinstance(rows, DenseRows)
        residual = rows.y[:, target] + dot(data.mean_offset[support], coef[support])
        residual -= rows.chosen_scores(support, coef[support])
        self._data, self._rows, self._weighted = data, rows, rows.weighted(residual) / data.weight
        self.rss = dot(self._weighted, residual)
        self.correlations = correlation_bounds(
            data.quantised, data.origin, self._weighted, positive
        )
        self._is_bound = np.ones(len(coef), bool)

    def refine(self, is_needed: Array, thresholds: Array) -> None:
        """Make the needed correlations exact, and all that may be above their thresholds."""
        is_needed = is_needed | ~(self.correlations <= thresholds)
        columns = (is_needed & self._is_bound).nonzero()[0]
        if not are_few(self._data, len(columns)):
            self.correlations[:] = self._rows.correlations(self._weighted[None])[0]
            self._is_bound[:] = False
        elif len(columns):
            self.correlations[columns] = self._rows.chosen_correlations(columns, self._weighted)
            self._is_bound[columns] = False
