"""DBSCAN as reductions of the distance engine: count, link the core points, and assign the border.

Clusters grow breadth first from their lowest core points, so distances need not be symmetric.
"""

import numpy as np

from fastml._layouts.dbscan import UNASSIGNED
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.neighbors import DistanceTile, Scan, for_each_tile


def cluster(scan: Scan, density: Density, advance: Advance) -> tuple[Array, Array]:
    """Return a mask of the dense rows, and each row's cluster id."""
    dense = _neighbour_weights(scan, density.weights) >= density.min_weight
    advance()
    core, cluster_ids = density.core(dense), np.full(len(dense), UNASSIGNED, np.int32)
    for seed in np.flatnonzero(core):
        if cluster_ids[seed] == UNASSIGNED:
            cluster_ids[seed], frontier = seed, np.array([seed])
            while len(frontier):
                joined = np.flatnonzero(_reached(scan, frontier) & (cluster_ids == UNASSIGNED))
                cluster_ids[joined], frontier = seed, joined[core[joined]]
    return dense, cluster_ids


def assign_border(scan: Scan, clusters: Array) -> Array:
    """Return, for each query, the lowest of `clusters` among its neighbours."""
    lowest = np.full(scan.shape[0], UNASSIGNED, clusters.dtype)

    def lower(tile: DistanceTile) -> None:
        found = np.where(tile.within(), clusters[tile.rows], UNASSIGNED).min(axis=1)
        lowest[tile.queries] = np.minimum(lowest[tile.queries], found)

    for_each_tile(scan, lower)
    return lowest


def _neighbour_weights(scan: Scan, weights: Array | None) -> Array:
    """Return the total weight of each query's neighbours."""
    totals = np.zeros(scan.shape[0])

    def add(tile: DistanceTile) -> None:
        if weights is None:
            totals[tile.queries] += np.count_nonzero(tile.within(), axis=1)
        else:
            owners, rows = np.divmod(tile.entries_within(), tile.shape[1])
            totals[tile.queries] += np.bincount(owners, weights[tile.rows][rows], tile.shape[0])

    for_each_tile(scan, add)
    return totals


def _reached(scan: Scan, queries: Array) -> Array:
    """Return a mask of the rows that are a neighbour of any of these queries."""
    reached = np.zeros(scan.shape[1], bool)

    def mark(tile: DistanceTile) -> None:
        reached[tile.rows][tile.within().any(axis=0)] = True  # `|=` could undo another thread's

    for_each_tile(scan, mark, queries)
    return reached
