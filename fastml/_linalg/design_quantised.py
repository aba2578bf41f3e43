"""A copy of a dense table with one byte for each value, which often fits in the cache.

Its error is known, so it gives bounds on the columns' correlations. It depends neither on the
weights nor on the origin, so one copy serves all folds and targets.
"""

import numpy as np

from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.design import LEVEL_PADDING, Quantised, strided
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array

QUANTISED_VALUES, SCREENED_VALUES = 1 << 19, 1 << 22  # in one task
COLUMN_MULTIPLE = 16  # so that two tasks seldom read the same cache line


def quantised(X: Array) -> Quantised:
    """Return the quantised form of a finite table in either order."""
    n, d = X.shape
    levels = aligned_zeros((d, n + -n % LEVEL_PADDING), np.uint8)
    table = Quantised(levels, np.empty(d), np.empty(d))

    def fill(span: slice) -> None:
        kernels.linalg.quantised.quantise(strided(X[:, span]), *table.columns(span))

    run_tasks(fill, spans(d, COLUMN_MULTIPLE * -(-QUANTISED_VALUES // (COLUMN_MULTIPLE * n))))
    return table


def padded(table: Quantised, values: Array) -> Array:
    """Return a value for each row, in the form that the table's kernels take."""
    vector = aligned_zeros(table.levels.shape[1:], np.float32)
    vector[: len(values)] = values
    return vector


def correlation_bounds(table: Quantised, origin: Array, r: Array, one_sided: bool) -> Array:
    """Return upper bounds on the magnitudes of r @ (X - origin), or on its values.

    A bound is NaN if its column's range overflows.
    """
    bounds, unit = np.empty(len(origin)), float(np.abs(r).sum()) or 1.0
    scaled = padded(table, r / unit), unit, float(r.sum()) / unit

    def fill(span: slice) -> None:
        kernels.linalg.quantised.bound_correlations(
            table.columns(span), origin[span], *scaled, one_sided, bounds[span]
        )

    run_tasks(fill, spans(len(origin), SCREENED_VALUES // len(r) + 1))
    return bounds
