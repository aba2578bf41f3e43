"""The weighted sum of each row's distances to the members of each cluster."""

import math
import threading
from functools import partial

import numpy as np

from fastml._backend import MAX_SPEED, backend_for, kernels
from fastml._data.blocks import dense_rows
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.neighbors import (
    DenseOrCSR,
    DistanceTile,
    Metric,
    NanEuclideanDistances,
    PairwiseDistances,
    Scan,
    as_dense,
    as_panels,
    as_points,
    coordinates,
    is_graph,
    min_seconds,
    reduce_tiles,
    scanner,
    typical_value,
)
from fastml.solvers.silhouette.panels import TASK_SUMS, Reduce, sum_by_panels

BLOCK_VALUES = 1 << 16  # the rows that stay in the cache while all centroids pass them
TASK_WORK = 1 << 25  # the differences from centroids that one task takes
SCANNED_VALUES = 1 << 17  # the entries of a sparse matrix of distances that one task makes dense


def distance_sums(
    table: DenseOrCSR,
    metric: Metric,
    clusters: Array,
    weights: Array,
    reduce: Reduce,
    advance: Advance,
) -> None:
    """Call `reduce(rows, sums)` on batches of rows, from any thread, until each row has come once.

    `clusters` has a line for each labelling, and uses every number from 0 on in just one of them.
    `sums` has a line for each cluster and a column for each of `rows`, and may be overwritten. All
    sums may be scaled by one positive factor. `advance` counts up to the number of rows.
    """
    (n, d), route, lock = table.shape, choose_route(table, metric), threading.Lock()

    def advance_safely(steps: int = 1, **figures: float) -> None:
        with lock:
            advance(steps, **figures)

    given = metric, clusters, weights, reduce, advance_safely
    if route == "centroids":
        _sum_by_centroids(as_dense(table), *given)
    elif route == "panels":
        with backend_for(n * n * d / MAX_SPEED):
            sum_by_panels(as_dense(table), *given)
    else:
        with backend_for(min_seconds(table, metric, n)):
            _sum_by_scan(table, *given)


def choose_route(table: DenseOrCSR, metric: Metric) -> str:
    """Return the name of a route. The package's docstring describes each."""
    if isinstance(table, Compressed):
        return "scan"
    if metric.name == "cosine":
        return "centroids"
    return "panels" if metric.p in (1, 2, math.inf) else "scan"


def _sum_by_scan(
    table: DenseOrCSR,
    metric: Metric,
    clusters: Array,
    weights: Array,
    reduce: Reduce,
    advance: Advance,
) -> None:
    n, n_clusters = table.shape[0], int(clusters.max()) + 1
    pairs: PairwiseDistances[DistanceTile]
    if is_graph(table, metric):  # an entry that is not stored is a distance of zero
        pairs = Scan((n, n), SCANNED_VALUES // n + 1, lambda rows: dense_rows(table, rows))
    elif metric.name == "nan_euclidean":
        pairs = NanEuclideanDistances(as_dense(table), as_panels(as_dense(table)))
    else:
        pairs = scanner(table, metric, typical_value(table))(table, math.inf)
    reduce_tiles(
        pairs, partial(_ClusterSums, clusters, n_clusters, weights, reduce), advance=advance
    )


class _ClusterSums:
    """The reduction that sums the distances from each query of a batch by cluster."""

    def __init__(
        self, clusters: Array, n_clusters: int, weights: Array, reduce: Reduce, queries: Array
    ) -> None:
        self.clusters, self.weights, self.reduce, self.queries = clusters, weights, reduce, queries
        self.sums = np.zeros((n_clusters, len(queries)))

    def update(self, tile: DistanceTile) -> None:
        rows = self.weights[tile.rows], np.ascontiguousarray(self.clusters[:, tile.rows])
        kernels.silhouette.sums.add_distances(tile.distances(), *rows, self.sums)

    def result(self) -> None:
        self.reduce(self.queries, self.sums)


def _sum_by_centroids(
    table: Array, metric: Metric, clusters: Array, weights: Array, reduce: Reduce, advance: Advance
) -> None:
    """Use that the sum of w |x - y|^2 over a cluster is W |x - mean|^2 plus its sum of squares.

    The squared distance of unit vectors is twice their cosine distance. In those terms a row of
    zeros should be at 2 from every other, so each one in a pair adds 1.
    """
    from scipy.spatial.distance import cdist

    points, zero_rows = as_points(table, metric)
    is_zero, sizes = np.zeros(len(table)), np.bincount(clusters.ravel())
    is_zero[zero_rows] = 1
    members = np.split(clusters.argsort(kind="stable").ravel(), sizes.cumsum()[:-1])
    step = BLOCK_VALUES // points.width + 1

    def moments(rows: Array) -> tuple[Array, float, float]:
        """Return the mean, the weight and the sum of squares, which is 0 for copies of one row."""
        blocks, weight = [rows[span] for span in spans(len(rows), step)], weights[rows].sum()
        mean, offset, squares = coordinates(points, rows[:1]), np.zeros(points.width), 0.0
        for block in blocks:
            checkpoint()
            offset += np.einsum("i,ij->j", weights[block], coordinates(points, block) - mean)
        mean += offset / weight
        for block in blocks:
            checkpoint()
            squares += (weights[block] * (squares_from(mean, block)[0] + is_zero[block])).sum()
        return mean[0], weight, squares

    def squares_from(means: Array, rows: Array | slice) -> Array:
        return np.asarray(cdist(means, coordinates(points, rows), "sqeuclidean"))

    means, totals, squares = map(np.array, zip(*run_tasks(moments, members), strict=True))

    def add(span: slice) -> None:
        sums = (squares_from(means, span) + is_zero[span]) * totals[:, None] + squares[:, None]
        sums[clusters[:, span], np.arange(sums.shape[1])] -= 2 * weights[span] * is_zero[span]
        reduce(np.arange(span.start, span.stop), sums)
        advance(sums.shape[1])

    run_tasks(
        add, spans(len(table), min(step, TASK_WORK // means.size + 1, TASK_SUMS // len(means) + 1))
    )
