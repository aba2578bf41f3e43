"""Exact searches for the k nearest rows, and for all rows within a radius.

Dense rows go into a k-d tree (Friedman, Bentley and Finkel, 1977). The queries get a tree too, and
a dual-tree traversal (Gray and Moore, 2001) compares 32 nearby queries with 32 rows at a time.
Distances are screened in float32 under a bound on their rounding error, and the pairs that pass are
measured in float64. `_layouts/neighbors.py` defines the terms.

Files
-----
index
    `NeighborIndex`, which prepares a table and chooses the route of each query. Begin here.
metrics, points
    The metrics and the checks of a table; rows in the form that kernels read.
kdtree, kdtree_index
    Building a tree and running a traversal; a tree that is kept for later queries.
knn, radius
    The two kinds of query, with a function for each route.
brute_euclidean, knn_products, radius_products
    Screening by float32 matrix multiplication, and its use in the two kinds of query.
brute_generic, precomputed
    Scans, for sparse rows and for other metrics; queries of a stored sparse graph.
long_rows, pairwise
    All the distances among a few long rows, for DBSCAN; and all squared Euclidean distances in
    blocks, for mean shift and spectral clustering.

Routes
------
All routes find the same rows. For n rows of d columns, let c = min(d^2 / 4, 2048).

"tree"
    Dense rows under a p-norm, the cosine or the haversine distance. There is no tree above 128
    columns unless p is 1, 2 or infinite. Nor is there one for those three norms if the table has
    at most 256 rows and at least 4,096 columns, except under the cosine.
"scan"
    Tables without a tree. Sparse rows are scanned through an inverted index, unless they are about
    half full or have only a few columns, and are made dense. Other metrics go to SciPy.
"pairs", "products"
    A Euclidean or cosine query for the k nearest compares every row, directly or by matrix
    multiplication, whichever is estimated to be quicker. It does so if there is no tree, or if:

    - n is at most max(c, 24), or the whole search reads no more than about a million values;
    - d is 16 or more, and the tree is not built yet. It is built by the first query that needs it,
      or once c queries or 8 calls have come;
    - k is above both 32 and n / 32;
    - d is 40 or more, there are 32 queries or more, and a trial on eight leaves finds that a search
      would visit half of the tree.

    A radius query takes "products" if there is no tree.
"products_then_tree"
    A radius query of 40 columns or more, in the same cases but for k. It turns to the tree if the
    bound leaves over 1/16 of the pairs uncertain, as in tight clusters that lie far apart.

A sparse precomputed matrix needs no search: its stored entries are sorted or filtered.
"""

from fastml.solvers.neighbors.brute_generic import Scan, lookup, scanner
from fastml.solvers.neighbors.index import Nearest, NeighborIndex
from fastml.solvers.neighbors.kdtree import (
    all_lanes,
    as_lanes,
    build_tree,
    padded_length,
    run_search,
    scan_work,
    searches,
    suits_tree,
)
from fastml.solvers.neighbors.kdtree_index import index_tree
from fastml.solvers.neighbors.long_rows import has_few_long_rows, long_rows_scan
from fastml.solvers.neighbors.metrics import (
    EUCLIDEAN,
    DenseOrCSR,
    Metric,
    MetricName,
    as_dense,
    as_scipy,
    checked_metric,
    checked_table,
    dense_parts,
    is_graph,
    stored_diagonal,
    typical_difference,
    with_own_indices,
)
from fastml.solvers.neighbors.pairwise import for_each_distance_block
from fastml.solvers.neighbors.points import as_points, row_lengths
from fastml.solvers.neighbors.radius import Neighborhoods, neighbor_summation
from fastml.solvers.neighbors.radius_products import self_join_scan, suits_products

__all__ = [
    "EUCLIDEAN",
    "DenseOrCSR",
    "Metric",
    "MetricName",
    "Nearest",
    "NeighborIndex",
    "Neighborhoods",
    "Scan",
    "all_lanes",
    "as_dense",
    "as_lanes",
    "as_points",
    "as_scipy",
    "build_tree",
    "checked_metric",
    "checked_table",
    "dense_parts",
    "for_each_distance_block",
    "has_few_long_rows",
    "index_tree",
    "is_graph",
    "long_rows_scan",
    "lookup",
    "neighbor_summation",
    "padded_length",
    "row_lengths",
    "run_search",
    "scan_work",
    "scanner",
    "searches",
    "self_join_scan",
    "stored_diagonal",
    "suits_products",
    "suits_tree",
    "typical_difference",
    "with_own_indices",
]
