"""The centres of clusters, with each row weighted by its probability."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml import _checks
from fastml._runtime.progress import no_progress
from fastml._typing import Array, Matrix
from fastml.solvers.hdbscan.inputs import metric_of
from fastml.solvers.neighbors import MetricName, checked_table
from fastml.solvers.silhouette import distance_sums


def cluster_centroids(X: Matrix, labels: Array, probabilities: Array) -> Array:
    """Return the weighted mean of each cluster's rows."""
    centroids = np.empty((max(labels.max() + 1, 0), X.shape[1]))
    for centroid, rows in zip(centroids, _members(labels), strict=True):
        centroid[:] = probabilities[rows] / probabilities[rows].sum() @ X[rows]
    return centroids


def cluster_medoids(
    X: Matrix,
    labels: Array,
    probabilities: Array,
    metric: MetricName,
    metric_params: Mapping[str, Any] | None,
) -> Array:
    """Return the row of each cluster whose weighted distances to the others add up to the least."""
    measure = metric_of(metric, metric_params)

    def medoid(rows: Array) -> int:
        totals, table = np.empty(len(rows)), checked_table("X", X[rows], measure)
        one_cluster = np.zeros((1, len(rows)), np.int64)
        distance_sums(table, measure, one_cluster, probabilities[rows], totals.put, no_progress)
        return int(rows[totals.argmin()])

    chosen = X[np.array([medoid(rows) for rows in _members(labels)], np.intp)]
    return np.asarray(_checks.dense("the medoids", chosen), float)


def _members(labels: Array) -> list[Array]:
    """Return the rows of each cluster, in ascending order."""
    order = labels.argsort(kind="stable")
    return np.split(order, labels[order].searchsorted(np.arange(labels.max() + 1)))[1:]
