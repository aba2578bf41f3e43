"""Find which of a few long rows are within a radius of each other, and keep a byte for each pair.

DBSCAN asks for each row's neighbours more than once. Here each pair is computed only once.
"""

import numpy as np

from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import Scan, lookup
from fastml.solvers.neighbors.engine import DistanceTile, PairwiseDistances, as_run, for_each_tile
from fastml.solvers.neighbors.euclidean_tiles import (
    MAX_UNCERTAIN,
    ScreenedDistances,
    ScreenTooCoarseError,
    panels_fit,
)
from fastml.solvers.neighbors.metrics import DenseOrCSR, Metric
from fastml.solvers.neighbors.points import as_points

TRIANGLE_TASKS = 8  # there are at least these tasks, since each screens its diagonal block in full
MIN_COLUMNS = 128  # with fewer, a tree costs little to build, and may prune
MAX_ROWS, ROWS_PER_COLUMN = 8192, 4  # so a byte for each pair is no larger than the table


def suits_self_join(table: DenseOrCSR, metric: Metric) -> bool:
    """Return whether `self_join_scan` is likely the quickest search among a table's own rows."""
    n, d = table.shape
    few_and_long = n <= min(ROWS_PER_COLUMN * d, MAX_ROWS) and d >= MIN_COLUMNS
    return few_and_long and panels_fit(n, d) and isinstance(table, np.ndarray) and metric.p == 2


def self_join_scan(table: Array, metric: Metric, distance: float) -> Scan | None:
    """Screen each pair by products, and return `stored_scan`; or None if that is too coarse."""
    points, max_queries = (
        as_points(np.ascontiguousarray(table), metric),
        len(table) // TRIANGLE_TASKS,
    )
    pairs = ScreenedDistances(
        points, points, metric, distance, max_queries=max_queries, max_uncertain=MAX_UNCERTAIN
    )
    try:
        return stored_scan(pairs)
    except ScreenTooCoarseError:
        return None


def stored_scan(pairs: PairwiseDistances[DistanceTile]) -> Scan:
    """Store which pairs of a table's own rows are within the radius, and return their scan."""
    far = np.empty(pairs.shape, bool)

    def store(tile: DistanceTile) -> None:
        queries = as_run(tile.queries)
        far[queries, tile.rows] = apart = ~tile.within()
        far[tile.rows, queries] = apart.T

    for_each_tile(pairs, store, triangle=True)
    return lookup(far, 0)
