"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), exactly, in memory linear in the rows.

A row is *dense* if the rows within eps of it, itself included, weigh at least `min_samples`. Dense
rows that have weight are the core points. Core points within eps of each other are in one cluster,
and clusters are numbered in the order of their first core points. Any other row joins the
lowest-numbered cluster that has a core point within eps, or else is noise.

That is what the textbook's sequential algorithm gives, but it speaks of no order of visits. So
three routes, by tree, by scan and by graph, can reach the same labels on any number of threads.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._layouts.dbscan import NO_LEADER, NOISE
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.solvers.dbscan import brute, kdtree, precomputed
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import (
    Metric,
    MetricName,
    Scan,
    Table,
    as_dense,
    checked_metric,
    checked_table,
    dense_parts,
    detached,
    is_graph,
    is_wide,
    lookup,
    own_scan,
    scanner,
    suits_products,
    suits_tree,
    wide_scan,
)

PASSES = 2  # find the core points, then the clusters


class DBSCANResult(NamedTuple):
    """What `fit_dbscan` found."""

    labels: Array  # each row's cluster, or -1 for noise
    core_indices: Array  # the dense rows that lie in a cluster, in ascending order
    core_labels: Array  # their clusters; -1 for one of weight zero, which extends no cluster


def fit_dbscan(
    X: Matrix,
    eps: float = 0.5,
    *,
    min_samples: int = 5,
    metric: MetricName = "euclidean",
    p: float | None = None,
    metric_params: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    verbose: int = 0,
) -> DBSCANResult:
    """Cluster the rows of X by density.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances.
    eps : float
        Two rows are neighbours if their distance is at most this.
    min_samples : int
        The weight of neighbours, its own included, that makes a row a core point.
    metric, p, metric_params
        As for `fastml.cluster.DBSCAN`.
    sample_weight : array of shape (n_samples,), optional
        Weights may be zero or negative.
    verbose : int
        1 shows a progress bar.

    Returns
    -------
    DBSCANResult
    """
    eps = _checks.real("eps", eps, 0, ends="()")
    min_samples = _checks.integer("min_samples", min_samples, 1)
    verbose = _checks.verbosity(verbose)
    measure = checked_metric(metric, p, metric_params)
    table = checked_table("X", X, measure, square=True)
    n = table.shape[0]
    density = Density(_checks.sample_weight(sample_weight, n, signed=True), min_samples)

    with progress("DBSCAN", PASSES, verbose) as advance:
        if suits_products(table, measure) and (found := own_scan(as_dense(table), measure, eps)):
            dense, leaders = brute.cluster(found, n, density, advance)
        elif is_wide(table, measure):
            found = wide_scan(table, table, measure, eps)
            dense, leaders = brute.cluster(found, n, density, advance)
        elif suits_tree(table, measure):
            dense, leaders = kdtree.cluster(as_dense(table), measure, eps, density, advance)
        elif is_graph(table, measure):
            dense, leaders = precomputed.cluster(table, eps, density, advance)
        else:
            found = scanner(table, measure, eps)(table, eps)
            dense, leaders = brute.cluster(found, n, density, advance)
        advance()

    labels = _numbered(leaders)
    core_indices = np.flatnonzero(dense if density.weights is None else dense & (labels != NOISE))
    core_labels = labels[core_indices]
    if density.weights is not None:
        core_labels[density.weights[core_indices] == 0] = NOISE
    return DBSCANResult(labels, core_indices, core_labels)


def predict_dbscan(
    X: Matrix,
    core_points: Matrix | None,
    core_labels: Any,
    eps: float,
    *,
    metric: MetricName = "euclidean",
    p: float | None = None,
    metric_params: Mapping[str, Any] | None = None,
) -> Array:
    """Give each row the lowest-numbered cluster that has a core point within eps, or else -1.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", their distances to the core points.
    core_points : array or sparse matrix of shape (n_core, n_features), or None
        None if `metric` is "precomputed".
    core_labels : array of shape (n_core,)
        The cluster of each core point. Those with -1 are left out.
    eps, metric, p, metric_params
        As for `fit_dbscan`.

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    return dbscan_predictor(core_points, core_labels, eps, metric, p, metric_params)(X)


def dbscan_predictor(
    core_points: Matrix | None,
    core_labels: Any,
    eps: float,
    metric: MetricName = "euclidean",
    p: float | None = None,
    metric_params: Mapping[str, Any] | None = None,
) -> Callable[[Matrix], Array]:
    """Index the core points once, and return `predict_dbscan` as a function of X alone.

    The function is safe to call from many threads. It reads `core_points`, which must not change.
    """
    eps = _checks.real("eps", eps, 0, ends="()")
    measure = checked_metric(metric, p, metric_params)
    clusters = _checked_labels(core_labels)
    table = None
    if measure.name != "precomputed" and len(clusters):
        table = detached(checked_table("core_points", core_points, measure))
        if table.shape[0] != len(clusters):
            raise ValueError(
                f"core_points must have a row for each label; got shape {table.shape}."
            )
    width = len(clusters) if table is None else table.shape[1]
    adopt = _adopter(table, measure, eps, clusters)

    def predict(X: Matrix) -> Array:
        queries = checked_table("X", X, measure)
        if not len(clusters):
            return np.full(queries.shape[0], NOISE, np.intp)
        if queries.shape[1] != width:
            raise ValueError(f"X must have {width} columns; got shape {queries.shape}.")
        labels = adopt(queries)
        return np.where(labels == NO_LEADER, NOISE, labels).astype(np.intp)

    return predict


def _adopter(
    table: Table | None, metric: Metric, eps: float, clusters: Array
) -> Callable[[Table], Array]:
    """A function that gives each query the lowest of `clusters` among its neighbours."""

    def by_scan(found: Scan, queries: Table) -> Array:
        return brute.adopt(found, queries.shape[0], clusters)

    def by_parts(adopt: Callable[[Array], Array]) -> Callable[[Table], Array]:
        return lambda queries: np.concatenate([adopt(part) for part in dense_parts(queries)])

    if table is None:
        return lambda queries: (
            precomputed.adopt(queries, eps, clusters)
            if is_graph(queries, metric)
            else by_scan(lookup(as_dense(queries), eps), queries)
        )
    if is_wide(table, metric):
        return by_parts(lambda rows: by_scan(wide_scan(rows, table, metric, eps), rows))
    if suits_tree(table, metric):
        return by_parts(kdtree.adopter(as_dense(table), metric, eps, clusters))
    scan = scanner(table, metric, eps)
    return lambda queries: by_scan(scan(queries, eps), queries)


def _numbered(leaders: Array) -> Array:
    """Number the clusters in the order of their leaders."""
    n = len(leaders)
    firsts = np.flatnonzero(leaders == np.arange(n, dtype=leaders.dtype))
    numbers = np.empty(n + 1, np.intp)
    numbers[firsts], numbers[n] = np.arange(len(firsts)), NOISE
    return numbers.take(leaders, mode="clip")


def _checked_labels(core_labels: Any) -> Array:
    """The labels as int32, with NO_LEADER for noise."""
    labels = _checks.array("core_labels", core_labels, (None,))
    if not ((labels >= NOISE) & (labels < NO_LEADER) & (labels == labels.round())).all():
        raise ValueError("core_labels must be the numbers of clusters, or -1.")
    return np.where(labels == NOISE, NO_LEADER, labels).astype(np.int32)
