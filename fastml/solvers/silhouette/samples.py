"""The silhouette of each row.

Let a be a row's mean distance to the other members of its cluster, and b its lowest mean distance
to the members of another cluster. Its silhouette is (b - a) / max(a, b). That is taken as 0 for a
row that is alone in its cluster, and where a and b are both 0.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.solvers.neighbors import (
    DenseOrCSR,
    MetricName,
    checked_metric,
    checked_table,
    simplest_metric,
)
from fastml.solvers.silhouette.sums import distance_sums

DIAGONAL_ULPS = 100  # a precomputed distance from a row to itself may be this far from zero


def silhouettes(
    X: Matrix,
    labels: Any,
    *,
    metric: MetricName = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    verbose: int = 0,
) -> Array:
    """Compute the silhouette of each row, under each of some labellings.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances.
    labels : array of shape (n_labellings, n_samples)
        Numbers that name each row's cluster. A labelling needs from 2 to `n_samples - 1` clusters.
    metric, metric_params
        As for `fastml.neighbors.NearestNeighbors`.
    verbose : int
        1 shows a progress bar.

    Returns
    -------
    ndarray of shape (n_labellings, n_samples)
    """
    verbose = _checks.verbosity(verbose)
    measure = simplest_metric(checked_metric(metric, None, metric_params), X)
    table = checked_table("X", X, measure, square=True)
    if measure.name == "precomputed":
        _check_diagonal(table)
    n = table.shape[0]
    clusters, starts = _numbered(_checks.array("labels", labels, (None, n)))
    sizes, found = np.bincount(clusters.ravel()), np.empty(clusters.shape)

    def reduce(rows: Array, sums: Array) -> None:
        if not np.isfinite(sums).all():
            raise ValueError(f"Some {metric!r} distances are NaN, or their sums are infinite.")
        own, columns = clusters[:, rows], np.arange(len(rows))
        within = sums[own, columns] / np.maximum(sizes[own] - 1, 1)
        sums[own, columns] = np.inf
        sums /= sizes[:, None]
        between = np.array([sums[first:stop].min(axis=0) for first, stop in pairwise(starts)])
        larger = np.maximum(within, between)
        is_defined = (sizes[own] > 1) & (larger > 0)
        found[:, rows] = np.divide(between - within, larger, np.zeros(own.shape), where=is_defined)

    with progress("Silhouettes", n, verbose) as advance:
        distance_sums(table, measure, clusters, np.ones(n), reduce, advance)
    return found


def _numbered(labels: Array) -> tuple[Array, list[int]]:
    """Number the clusters of all labellings in one sequence, and list where each one's begin."""
    clusters, starts = np.empty(labels.shape, np.int64), [0]
    if not len(labels):
        raise ValueError("labels must hold at least one labelling.")
    for labelling, numbers in zip(labels, clusters, strict=True):
        names = np.unique(labelling)
        if not 1 < len(names) < len(labelling):
            raise ValueError(
                f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 "
                f"(inclusive), and n_samples is {len(labelling)}."
            )
        numbers[:] = starts[-1] + names.searchsorted(labelling)
        starts.append(starts[-1] + len(names))
    return clusters, starts


def _check_diagonal(table: DenseOrCSR) -> None:
    diagonal = (table.as_csr() if isinstance(table, Compressed) else table).diagonal()
    if diagonal.max() > DIAGONAL_ULPS * np.finfo(diagonal.dtype).eps:
        raise ValueError(
            "The precomputed distance matrix contains non-zero elements on the diagonal, first in "
            f"row {np.flatnonzero(diagonal)[0]}. A row must be at 0 from itself."
        )
