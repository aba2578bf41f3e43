"""DBSCAN by scanning the whole table for each row: once to weigh it, and again if it is a core.

Clusters grow breadth first from their lowest core points, so distances need not be symmetric.
"""

import operator

import numpy as np

from fastml._layouts.dbscan import NO_LEADER
from fastml._runtime.pool import map_reduce, run_tasks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import Scan


def cluster(scan: Scan, n: int, density: Density, advance: Advance) -> tuple[Array, Array]:
    """Which rows are dense, and each row's leader."""

    def weigh(rows: Array) -> Array:
        if density.weights is None:
            return np.asarray(np.count_nonzero(scan.near(rows), axis=1))
        owners, others = np.divmod(np.flatnonzero(scan.near(rows)), n)
        return np.bincount(owners, density.weights[others], len(rows))

    def reach(rows: Array) -> Array:
        return np.asarray(scan.near(rows).any(axis=0))

    dense = np.concatenate(run_tasks(weigh, scan.batches(np.arange(n)))) >= density.enough
    advance()
    core, leaders = density.core(dense), np.full(n, NO_LEADER, np.int32)
    for seed in np.flatnonzero(core):
        if leaders[seed] == NO_LEADER:
            leaders[seed], frontier = seed, np.array([seed])
            while len(frontier):
                reached = map_reduce(reach, scan.batches(frontier), operator.ior)
                joined = np.flatnonzero(reached & (leaders == NO_LEADER))
                leaders[joined], frontier = seed, joined[core[joined]]
    return dense, leaders


def adopt(scan: Scan, n: int, clusters: Array) -> Array:
    """For each of n queries, the lowest of `clusters` among its neighbours."""

    def lowest(rows: Array) -> Array:
        return np.asarray(np.where(scan.near(rows), clusters, NO_LEADER).min(axis=1))

    return np.concatenate(run_tasks(lowest, scan.batches(np.arange(n))))
