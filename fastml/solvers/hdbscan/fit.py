"""HDBSCAN (Campello, Moulavi and Sander, 2013).

A row's *core distance* is that to its `min_samples`-th nearest row, itself being the first. The
*mutual reachability distance* of two rows is the largest of their core distances and their own
distance divided by alpha. Single linkage under it gives DBSCAN's core clusters for every eps at
once, and `selection.py` chooses among them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._layouts.hdbscan import MERGE, MISSING, NOISE
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import warn
from fastml.solvers.hdbscan.hierarchy import checked_linkage, single_linkage
from fastml.solvers.hdbscan.inputs import (
    UNREACHABLE,
    check_symmetry,
    checked_distances,
    finite_rows,
    metric_of,
)
from fastml.solvers.hdbscan.selection import checked_selection, select_clusters
from fastml.solvers.hdbscan.spanning_tree import spanning_tree
from fastml.solvers.neighbors import MetricName, checked_table, min_seconds

SIDES = "left_node", "right_node"


class HDBSCANResult(NamedTuple):
    """The result of `fit_hdbscan`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        Each row's cluster; or -1 for noise, -3 if it has a NaN, and else -2 if it has an infinity.
    probabilities : ndarray of shape (n_samples,)
        How firmly each row belongs to its cluster, from 0 to 1. NaN for the label -3.
    linkage : structured array of shape (n_samples - 1,)
        The single-linkage tree, with the fields "left_node", "right_node", "value" and
        "cluster_size", which are the columns of SciPy's linkage matrices. Rows that are not finite
        join last, at an infinite distance.
    radii : ndarray of shape (n_clusters,)
        The mutual reachability distance below which each cluster is separate.
    """

    labels: Array
    probabilities: Array
    linkage: Array
    radii: Array


def fit_hdbscan(
    X: Matrix,
    min_cluster_size: int = 5,
    *,
    min_samples: int | None = None,
    alpha: float = 1.0,
    metric: MetricName = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    max_cluster_size: int | None = None,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float = 0.0,
    allow_single_cluster: bool = False,
    verbose: int = 0,
) -> HDBSCANResult:
    """Cluster the rows of X by density, at whichever density each cluster is most stable.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the symmetric matrix of their distances.
    min_cluster_size, min_samples, alpha, metric, metric_params
        As for `fastml.cluster.HDBSCAN`.
    max_cluster_size, cluster_selection_method, cluster_selection_epsilon, allow_single_cluster
        As for `fastml.cluster.HDBSCAN`.
    verbose : int
        1 shows a progress bar.

    Returns
    -------
    HDBSCANResult
    """
    selection = checked_selection(
        min_cluster_size,
        max_cluster_size,
        cluster_selection_method,
        cluster_selection_epsilon,
        allow_single_cluster,
    )
    k = _checks.integer(
        "min_samples", selection.min_size if min_samples is None else min_samples, 1
    )
    alpha, verbose = _checks.real("alpha", alpha, 0, ends="()"), _checks.verbosity(verbose)
    measure = metric_of(metric, metric_params)
    if measure.name == "precomputed":
        check_symmetry(table := checked_distances(X, measure))
        faults = np.zeros(table.shape[0], np.intp)
        _check_count(table.shape[0], faults, k)
    else:
        rows, faults = finite_rows(X)
        _check_count(rows.shape[0], faults, k)
        table = checked_table("X", rows, measure)

    n = table.shape[0]
    with (
        backend_for(min_seconds(table, measure, n)),
        progress("HDBSCAN", 2 * n - 1, verbose) as advance,
    ):
        edges, heights = spanning_tree(table, measure, k, alpha, advance)
        heights[(edges.lengths >= UNREACHABLE) | (heights >= UNREACHABLE)] = np.inf
        if np.isinf(heights).any():
            warn(
                "The minimum spanning tree contains edge weights with value infinity: some rows "
                "lack min_samples neighbours, or no finite distances link them to the others.",
                UserWarning,
            )
        linkage = single_linkage(edges, heights)
        labels, probabilities, radii = select_clusters(linkage, selection)
    found = HDBSCANResult(labels, probabilities, linkage, radii)
    return _with_faulty_rows(found, faults) if faults.any() else found


def cluster_radii(linkage: Any, labels: Array, **selection: Any) -> Array:
    """Find the `radii` of a result again, from its linkage and its labels.

    Parameters
    ----------
    linkage, labels
        As in `HDBSCANResult`.
    **selection
        The five parameters of `fit_hdbscan` that choose the clusters.

    Returns
    -------
    ndarray of shape (n_clusters,)
    """
    is_finite = _checks.array("labels", labels, (len(linkage) + 1,)) >= NOISE
    n = int(np.count_nonzero(is_finite))
    numbers, inner = (
        np.append(is_finite, np.ones(len(linkage), bool)).cumsum() - 1,
        linkage[: n - 1].copy(),
    )
    for side in SIDES:
        inner[side] = numbers.take(inner[side], mode="clip")
    found, _, radii = select_clusters(checked_linkage(inner), checked_selection(**selection))
    if not np.array_equal(found, labels[is_finite]):
        raise ValueError("The labels are not those that these parameters choose from the linkage.")
    return radii


def _check_count(n: int, faults: Array, min_samples: int) -> None:
    besides = f", besides {len(faults) - n} with NaN or infinity" if faults.any() else ""
    if n < 2:
        raise ValueError(f"HDBSCAN needs more than one sample; got n_samples={n}{besides}.")
    if min_samples > n:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples in X "
            f"({n}{besides})."
        )


def _with_faulty_rows(found: HDBSCANResult, faults: Array) -> HDBSCANResult:
    """Put the rows with NaN or infinity back in their places."""
    n, finite, faulty = len(faults), np.flatnonzero(faults == 0), np.flatnonzero(faults)
    labels, probabilities = faults.copy(), np.where(faults == MISSING, np.nan, 0)
    labels[finite], probabilities[finite] = found.labels, found.probabilities
    nodes = np.append(finite, np.arange(n, 2 * n - 1))
    for side in SIDES:
        found.linkage[side] = nodes[found.linkage[side]]
    sizes, last = len(finite) + 1 + np.arange(len(faulty)), np.empty(len(faulty), MERGE)
    last["left_node"], last["right_node"] = faulty, n + sizes - 3
    last["value"], last["cluster_size"] = np.inf, sizes
    return HDBSCANResult(labels, probabilities, np.append(found.linkage, last), found.radii)
