"""Core distances by a dual-tree search that keeps only the k-th distance of each row."""

from collections.abc import Callable

import numpy as np

from fastml._backend import kernels
from fastml._layouts.hdbscan import DistanceLists
from fastml._layouts.neighbors import LEAF, KDTree, Search, all_lanes
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.neighbors import Metric, run_to_end, searches

LISTED_VALUES = 1 << 18  # the distances that one task keeps
MIN_SPARE = 8  # a list takes so many more than k, or half as many more, before its radius shrinks

loops = kernels.hdbscan.core_distances


def kth_distances(tree: KDTree, queries: KDTree, metric: Metric, k: int) -> Array:
    """Return the distance from the query at each position to its k-th nearest row of the tree."""
    found, capacity = np.full(len(queries.order), np.inf), k + max(k // 2, MIN_SPARE) + LEAF
    active, present = all_lanes(queries), all_lanes(tree)

    def find(start: Callable[[], Search]) -> None:
        search = start()
        radii = found[search.cursor[0]["start"] * LEAF : search.cursor[0]["stop"] * LEAF]
        counts = np.zeros(len(radii), np.int64)
        lists = DistanceLists(np.empty((len(radii), capacity)), counts, radii, k)
        run_to_end(search, loops.list_distances, active, present, lists)
        loops.select_kth(lists)

    run_tasks(find, searches(tree, queries, metric, np.inf, LISTED_VALUES // capacity))
    return metric.distances(found)
