"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), exactly, in memory linear in the rows.

A row is *dense* if the rows within eps of it, itself included, weigh at least `min_samples`. Dense
rows that have weight are the core points. Core points within eps of each other are in one cluster,
and clusters are numbered in the order of their first core points. Any other row joins the
lowest-numbered cluster that has a core point within eps, or else is noise.

The textbook's sequential algorithm gives the same labels, but this definition needs no order of
visits. So every route can reach them on any number of threads.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._layouts.dbscan import NOISE, TASK_ROWS, UNASSIGNED
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.solvers.dbscan import brute, kdtree, precomputed
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import (
    DenseOrCSR,
    Metric,
    MetricName,
    as_dense,
    checked_metric,
    checked_table,
    dense_parts,
    has_few_long_rows,
    is_graph,
    long_rows_scan,
    lookup,
    min_seconds,
    scanner,
    self_join_scan,
    simplest_metric,
    suits_self_join,
    suits_tree,
    with_own_indices,
)

PASSES = 2  # find the core points, then the clusters


class DBSCANResult(NamedTuple):
    """The result of `fit_dbscan`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        Each row's cluster, or -1 for noise.
    core_indices : ndarray of shape (n_core,)
        The rows that lie in a cluster and whose neighbours reach `min_samples`, in ascending order.
    core_labels : ndarray of shape (n_core,)
        Their clusters, or -1 for a row of weight zero, which extends no cluster.
    """

    labels: Array
    core_indices: Array
    core_labels: Array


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
    measure = simplest_metric(checked_metric(metric, p, metric_params), X)
    table = checked_table("X", X, measure, square=True)
    n = table.shape[0]
    density = Density(_checks.sample_weight(sample_weight, n, signed=True), min_samples)

    with (
        backend_for(min_seconds(table, measure, n)),
        progress("DBSCAN", PASSES, verbose) as advance,
    ):
        route = choose_route(table, measure)
        scan = self_join_scan(as_dense(table), measure, eps) if route == "products" else None
        if route == "products" and scan is None:  # the screen was too coarse
            route = choose_route(table, measure, products=False)
        if route == "tree":
            dense, cluster_ids = kdtree.cluster(as_dense(table), measure, eps, density, advance)
        elif route == "graph":
            assert is_graph(table, measure)
            dense, cluster_ids = precomputed.cluster(table, eps, density, advance)
        else:
            if route == "long_rows":
                scan = long_rows_scan(table, table, measure, eps)
            elif scan is None:
                scan = scanner(table, measure, eps)(table, eps)
            dense, cluster_ids = brute.cluster(scan, density, advance)
        advance()

    return _numbered(cluster_ids, dense, density.weights)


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

    Parameters
    ----------
    core_points, core_labels, eps, metric, p, metric_params
        As for `predict_dbscan`. `core_points` must not change while the function is in use.

    Returns
    -------
    callable
        It maps new rows to their labels, and is safe to call from many threads.
    """
    eps = _checks.real("eps", eps, 0, ends="()")
    measure = checked_metric(metric, p, metric_params)
    clusters = _checked_labels(core_labels)
    if not len(clusters) or (simplest := simplest_metric(measure, core_points)) is measure:
        return _predictor(core_points, clusters, eps, measure)
    # The core points have no gaps, so a tree serves the rows that have none either.
    complete = _predictor(core_points, clusters, eps, simplest)
    with_gaps = cache(partial(_predictor, core_points, clusters, eps, measure))
    return lambda X: (with_gaps() if simplest_metric(measure, X) is measure else complete)(X)


def _predictor(
    core_points: Matrix | None, clusters: Array, eps: float, measure: Metric
) -> Callable[[Matrix], Array]:
    table = None
    if measure.name != "precomputed" and len(clusters):
        table = with_own_indices(checked_table("core_points", core_points, measure))
        if table.shape[0] != len(clusters):
            raise ValueError(
                f"core_points must have a row for each label; got shape {table.shape}."
            )
    width = len(clusters) if table is None else table.shape[1]
    assign_border = _border_assigner(table, measure, eps, clusters)

    def predict(X: Matrix) -> Array:
        queries = checked_table("X", X, measure)
        if not len(clusters):
            return np.full(queries.shape[0], NOISE, np.intp)
        if queries.shape[1] != width:
            raise ValueError(f"X must have {width} columns; got shape {queries.shape}.")
        with backend_for(0 if table is None else min_seconds(table, measure, queries.shape[0])):
            labels = assign_border(queries)
        return np.where(labels == UNASSIGNED, NOISE, labels).astype(np.intp)

    return predict


def choose_route(table: DenseOrCSR, metric: Metric, *, products: bool = True) -> str:
    """Return the name of a route. The package's docstring describes each."""
    if products and suits_self_join(table, metric):
        return "products"
    if has_few_long_rows(table, metric):
        return "long_rows"
    if suits_tree(table, metric):
        return "tree"
    return "graph" if is_graph(table, metric) else "scan"


def _border_assigner(
    table: DenseOrCSR | None, metric: Metric, eps: float, clusters: Array
) -> Callable[[DenseOrCSR], Array]:
    """Return a function that gives each query the lowest of `clusters` among its neighbours."""

    def by_parts(assign_border: Callable[[Array], Array]) -> Callable[[DenseOrCSR], Array]:
        return lambda queries: np.concatenate(
            [assign_border(part) for part in dense_parts(queries)]
        )

    if table is None:
        return lambda queries: (
            precomputed.assign_border(queries, eps, clusters)
            if is_graph(queries, metric)
            else brute.assign_border(lookup(as_dense(queries), eps), clusters)
        )
    route = choose_route(table, metric, products=False)
    if route == "long_rows":
        return by_parts(
            lambda rows: brute.assign_border(long_rows_scan(rows, table, metric, eps), clusters)
        )
    if route == "tree":
        return by_parts(kdtree.border_assigner(as_dense(table), metric, eps, clusters))
    scan = scanner(table, metric, eps)
    return lambda queries: brute.assign_border(scan(queries, eps), clusters)


def _numbered(cluster_ids: Array, dense: Array, weights: Array | None) -> DBSCANResult:
    """Turn cluster ids into labels 0, 1, ... in the same order, and list the core points."""
    n = len(cluster_ids)
    parts, is_core = spans(n, TASK_ROWS), np.empty(n, bool)

    def find_firsts(part: slice) -> tuple[Array, int]:
        """Return the rows that begin a cluster, and the number of core points."""
        ids = cluster_ids[part]
        is_core[part] = dense[part] & (ids != UNASSIGNED)
        is_first = ids == np.arange(part.start, part.stop, dtype=ids.dtype)
        return ids[is_first], int(np.count_nonzero(is_core[part]))

    firsts, counts = zip(*run_tasks(find_firsts, parts), strict=True)
    numbers, ascending = np.empty(n + 1, np.int32), np.concatenate(firsts)
    numbers[ascending], numbers[n] = np.arange(len(ascending)), NOISE
    starts = [0, *accumulate(counts)]
    result = DBSCANResult(*(np.empty(size, np.intp) for size in (n, starts[-1], starts[-1])))

    def fill(index: int) -> None:
        part, listed = parts[index], slice(starts[index], starts[index + 1])
        result.labels[part] = numbers.take(cluster_ids[part], mode="clip")
        core = np.add(np.flatnonzero(is_core[part]), part.start, out=result.core_indices[listed])
        labels = result.labels.take(core, out=result.core_labels[listed], mode="clip")
        if weights is not None:
            labels[weights[core] == 0] = NOISE

    run_tasks(fill, range(len(parts)))
    return result


def _checked_labels(core_labels: Any) -> Array:
    """Check the labels, and return them as int32 with UNASSIGNED for noise."""
    labels = _checks.array("core_labels", core_labels, (None,))
    if not ((labels >= NOISE) & (labels < UNASSIGNED) & (labels == labels.round())).all():
        raise ValueError("core_labels must be the numbers of clusters, or -1.")
    return np.where(labels == NOISE, UNASSIGNED, labels).astype(np.int32)
