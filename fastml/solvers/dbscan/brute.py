"""DBSCAN as reductions of the distance engine: count, link the core points, and assign the border.

Clusters grow breadth first from their lowest core points, so distances need not be symmetric. If
neighbours are few, the count keeps them, so that no distance is computed twice.
"""

import threading

import numpy as np

from fastml._layouts.dbscan import UNASSIGNED
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.dbscan.density import Density
from fastml.solvers.dbscan.precomputed import expand_clusters
from fastml.solvers.neighbors import DistanceTile, Scan, for_each_tile

MAX_KEPT = 1 << 20  # neighbours, of all rows together


class _NeighbourCounts:
    """The total weight of each row's neighbours, and their lists while there is room for all."""

    def __init__(self, n: int, weights: Array | None) -> None:
        self.weights, self.totals, self.lengths = weights, np.empty(n), np.empty(n, np.int64)
        self.lists: dict[int, Array] = {}  # those of a tile, under its first query
        self.room, self.lock = MAX_KEPT, threading.Lock()

    def add(self, tile: DistanceTile) -> None:
        """Take in a tile that spans the table."""
        if self.room < 0 and self.weights is None:
            self.totals[tile.queries] = np.count_nonzero(tile.within(), axis=1)
            return
        (m, n), entries = tile.shape, tile.entries_within()
        owners, rows = np.divmod(entries, n)
        self.totals[tile.queries] = self.lengths[tile.queries] = np.bincount(owners, minlength=m)
        if self.weights is not None:
            self.totals[tile.queries] = np.bincount(owners, self.weights[rows], m)
        with self.lock:
            self.room -= len(rows)
            if self.room >= 0:
                self.lists[tile.queries[0]] = rows.astype(np.int32)

    def graph(self) -> tuple[Array, Array]:
        """Return the lists as the `indptr` and `indices` of a CSR matrix."""
        indices = np.concatenate([self.lists[first] for first in sorted(self.lists)])
        return np.append(0, self.lengths.cumsum()), indices


def cluster(scan: Scan, density: Density, advance: Advance) -> tuple[Array, Array]:
    """Return a mask of the dense rows, and each row's cluster id."""
    counts = _NeighbourCounts(scan.shape[0], density.weights)
    for_each_tile(scan, counts.add)
    dense = counts.totals >= density.min_weight
    advance()
    if counts.room >= 0:
        return dense, expand_clusters(*counts.graph(), density.core(dense))
    return dense, _grow_clusters(scan, density.core(dense))


def assign_border(scan: Scan, clusters: Array) -> Array:
    """Return, for each query, the lowest of `clusters` among its neighbours."""
    lowest = np.full(scan.shape[0], UNASSIGNED, clusters.dtype)

    def lower(tile: DistanceTile) -> None:
        found = np.where(tile.within(), clusters[tile.rows], UNASSIGNED).min(axis=1)
        lowest[tile.queries] = np.minimum(lowest[tile.queries], found)

    for_each_tile(scan, lower)
    return lowest


def _grow_clusters(scan: Scan, core: Array) -> Array:
    """Return each row's cluster id, computing the distances from each core point again."""
    cluster_ids = np.full(len(core), UNASSIGNED, np.int32)
    for seed in np.flatnonzero(core):
        if cluster_ids[seed] == UNASSIGNED:
            cluster_ids[seed], frontier = seed, np.array([seed])
            while len(frontier):
                joined = np.flatnonzero(_reached(scan, frontier) & (cluster_ids == UNASSIGNED))
                cluster_ids[joined], frontier = seed, joined[core[joined]]
    return cluster_ids


def _reached(scan: Scan, queries: Array) -> Array:
    """Return a mask of the rows that are a neighbour of any of these queries."""
    reached = np.zeros(scan.shape[1], bool)

    def mark(tile: DistanceTile) -> None:
        reached[tile.rows][tile.within().any(axis=0)] = True  # `|=` could undo another thread's

    for_each_tile(scan, mark, queries)
    return reached
