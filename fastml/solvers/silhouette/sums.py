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
from fastml.solvers.silhouette.panels import TASK_SUMS, Reduce, safe_scale, sum_by_panels

BLOCK_VALUES = 1 << 15  # the rows that stay in the cache while all centroids pass them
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
    if metric.name in ("cosine", "sqeuclidean"):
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

    The cosine distance is half the squared distance of unit vectors. A row of zeros should be at 2
    from every other in those terms, so each one in a pair adds 1.
    """
    points, zero_rows = as_points(table, metric)
    rows, is_zero = coordinates(points, np.s_[:]), np.zeros(len(table))
    is_zero[zero_rows] = 1
    if metric.name != "cosine":
        rows *= safe_scale(rows)
    members = np.split(
        np.argsort(clusters, axis=1, kind="stable").ravel(),
        np.bincount(clusters.ravel()).cumsum()[:-1],
    )

    def moments(some: Array) -> tuple[Array, Array, float, float]:
        """Return a member, the mean's offset from it, the weight, and the sum of squares."""
        offsets, own = rows[some] - rows[some[0]], weights[some]
        mean = np.einsum("i,ij->j", own, offsets) / own.sum()
        offsets -= mean
        squares = np.einsum("ij,ij->i", offsets, offsets) + is_zero[some]
        return rows[some[0]], mean, own.sum(), (own * squares).sum()

    centroids = run_tasks(moments, members)

    def add(span: slice) -> None:
        sums = np.empty((len(centroids), span.stop - span.start))
        for line, (origin, mean, weight, squares) in zip(sums, centroids, strict=True):
            checkpoint()
            offsets = (
                rows[span] - origin
            )  # far from zero, the mean itself would be rounded coarsely
            offsets -= mean
            line[:] = (np.einsum("ij,ij->i", offsets, offsets) + is_zero[span]) * weight + squares
        sums[clusters[:, span], np.arange(sums.shape[1])] -= 2 * weights[span] * is_zero[span]
        reduce(np.arange(span.start, span.stop), sums)
        advance(sums.shape[1])

    run_tasks(
        add, spans(len(rows), min(BLOCK_VALUES // table.shape[1], TASK_SUMS // len(members)) + 1)
    )
