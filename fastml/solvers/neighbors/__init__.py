"""Exact searches for the k nearest rows (`knn`), and for those within a radius (`radius`).

`index` prepares a table and chooses the route of each query. All routes find the same rows.

Routes: a k-d tree for dense rows (`kdtree`); float32 products under a bound on their rounding, for
Euclidean distances that a tree would not prune (`brute_euclidean`); sums over blocks of columns for
a few long rows (`long_rows`); a scan for any other metric and for sparse rows (`brute_generic`);
and a stored sparse graph (`precomputed`).
"""

from fastml.solvers.neighbors.brute_generic import Scan, lookup, scanner
from fastml.solvers.neighbors.index import Nearest, NeighborIndex
from fastml.solvers.neighbors.kdtree import (
    all_lanes,
    as_lanes,
    build_tree,
    places,
    run_search,
    scan_work,
    searches,
    suits_tree,
)
from fastml.solvers.neighbors.kdtree_index import index_tree
from fastml.solvers.neighbors.long_rows import is_wide, wide_scan
from fastml.solvers.neighbors.metrics import (
    EUCLIDEAN,
    Metric,
    MetricName,
    Table,
    as_dense,
    as_scipy,
    checked_metric,
    checked_table,
    dense_parts,
    detached,
    is_graph,
    stored_diagonal,
    typical_gap,
)
from fastml.solvers.neighbors.pairwise import each_block
from fastml.solvers.neighbors.points import as_points, row_lengths
from fastml.solvers.neighbors.radius import Neighborhoods, summer
from fastml.solvers.neighbors.radius_products import own_scan, suits_products

__all__ = [
    "EUCLIDEAN",
    "Metric",
    "MetricName",
    "Nearest",
    "NeighborIndex",
    "Neighborhoods",
    "Scan",
    "Table",
    "all_lanes",
    "as_dense",
    "as_lanes",
    "as_points",
    "as_scipy",
    "build_tree",
    "checked_metric",
    "checked_table",
    "dense_parts",
    "detached",
    "each_block",
    "index_tree",
    "is_graph",
    "is_wide",
    "lookup",
    "own_scan",
    "places",
    "row_lengths",
    "run_search",
    "scan_work",
    "scanner",
    "searches",
    "stored_diagonal",
    "suits_products",
    "suits_tree",
    "summer",
    "typical_gap",
    "wide_scan",
]
