"""The rows that HDBSCAN can cluster, and the labels of those that it cannot."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.hdbscan import INFINITE, MISSING
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.solvers.neighbors import DenseOrCSR, Metric, MetricName, checked_metric, checked_table

UNREACHABLE = sys.float_info.max  # it stands for an infinite precomputed distance
TASK_VALUES = 1 << 18
BLOCK_ROWS = 256  # a square block of a matrix, and its mirror image, stay in the cache


def metric_of(name: MetricName, options: Mapping[str, Any] | None) -> Metric:
    """Return the checked metric. Rows with NaN are left out, so none needs "nan_euclidean"."""
    is_nan_euclidean = isinstance(name, str) and name == "nan_euclidean"
    return checked_metric("euclidean" if is_nan_euclidean else name, None, options)


def finite_rows(X: Matrix) -> tuple[Matrix, Array]:
    """Return the rows whose values are all finite, and for each row 0, MISSING or INFINITE."""
    _checks.not_lazy(X=X)
    if sparse.issparse(X):
        _checks.table_shape("X", X.shape)
        X = _checks.canonical("X", X)
        faults = np.zeros(X.shape[0], np.intp)
        for label, is_faulty in (INFINITE, np.isinf), (MISSING, np.isnan):
            entries = np.flatnonzero(is_faulty(X.data[: X.indptr[-1]]))
            faults[X.indptr.searchsorted(entries, "right") - 1] = label
    else:
        X = _checks.matrix("X", X, any_order=True, scan=False)
        faults = np.zeros(len(X), np.intp)

        def scan(rows: slice) -> None:
            if not np.isfinite(block := X[rows]).all():
                faults[rows][np.isinf(block).any(axis=1)] = INFINITE
                faults[rows][np.isnan(block).any(axis=1)] = MISSING

        run_tasks(scan, spans(len(X), TASK_VALUES // X.shape[1] + 1))
    return X[faults == 0] if faults.any() else X, faults


def checked_distances(X: Matrix, metric: Metric) -> DenseOrCSR:
    """Check precomputed distances, and replace infinite ones in a dense matrix with UNREACHABLE."""
    if not sparse.issparse(X):
        X = _checks.matrix("X", X, scan=False)
        if np.isnan(largest := X.max()):
            raise ValueError(
                "np.nan values found in precomputed-dense distances. Use infinity for a distance "
                "that is not known."
            )
        if largest == np.inf:
            X = np.minimum(X, UNREACHABLE, dtype=np.float64)
    return checked_table("X", X, metric)


def check_symmetry(table: DenseOrCSR) -> None:
    """Refuse a matrix of distances that differs from its transpose by more than rounding."""
    n, width = table.shape
    if n != width:
        raise ValueError(
            f"The precomputed distance matrix must be square; it has shape {n, width}."
        )
    if isinstance(table, np.ndarray):
        blocks = spans(n, BLOCK_ROWS)
        pairs = [(a, b) for i, a in enumerate(blocks) for b in blocks[: i + 1]]
        gaps = run_tasks(lambda pair: abs(table[pair] - table[pair[::-1]].T).max(), pairs)
        gap, values = max(gaps), table[:: n // BLOCK_ROWS + 1]
    else:
        gap, values = abs(table.as_csr() - table.as_csr().T).max(), table.data
    # A distance by products may lose half the digits of the largest distances.
    largest = values.max(initial=0, where=values < np.float64(UNREACHABLE))
    if gap > np.sqrt(np.finfo(values.dtype).eps) * largest:
        raise ValueError(
            "The precomputed distance matrix must be symmetric, but its values differ from those "
            f"of its transpose by up to {gap:.3g}."
        )
