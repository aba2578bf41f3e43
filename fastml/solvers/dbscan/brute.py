"""DBSCAN by scanning the whole table for each row: once to count, and again for a core point.

Clusters grow breadth first from their lowest core points, so distances need not be symmetric.
"""

import operator

import numpy as np

from fastml._layouts.dbscan import UNASSIGNED
from fastml._runtime.pool import map_reduce, run_tasks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import Scan


def cluster(scan: Scan, n: int, density: Density, advance: Advance) -> tuple[Array, Array]:
    """Return a mask of the dense rows, and each row's cluster id."""

    def count_neighbours(rows: Array) -> Array:
        if density.weights is None:
            return np.asarray(np.count_nonzero(scan.near(rows), axis=1))
        owners, others = np.divmod(np.flatnonzero(scan.near(rows)), n)
        return np.bincount(owners, density.weights[others], len(rows))

    def neighbours_of(rows: Array) -> Array:
        return np.asarray(scan.near(rows).any(axis=0))

    dense = (
        np.concatenate(run_tasks(count_neighbours, scan.batches(np.arange(n))))
        >= density.min_weight
    )
    advance()
    core, cluster_ids = density.core(dense), np.full(n, UNASSIGNED, np.int32)
    for seed in np.flatnonzero(core):
        if cluster_ids[seed] == UNASSIGNED:
            cluster_ids[seed], frontier = seed, np.array([seed])
            while len(frontier):
                reached = map_reduce(neighbours_of, scan.batches(frontier), operator.ior)
                joined = np.flatnonzero(reached & (cluster_ids == UNASSIGNED))
                cluster_ids[joined], frontier = seed, joined[core[joined]]
    return dense, cluster_ids


def assign_border(scan: Scan, n: int, clusters: Array) -> Array:
    """Return, for each of n queries, the lowest of `clusters` among its neighbours."""

    def lowest_cluster(rows: Array) -> Array:
        return np.asarray(np.where(scan.near(rows), clusters, UNASSIGNED).min(axis=1))

    return np.concatenate(run_tasks(lowest_cluster, scan.batches(np.arange(n))))
