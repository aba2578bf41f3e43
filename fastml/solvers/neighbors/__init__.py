"""Exact searches for the k nearest rows, and for all rows within a radius.

Dense rows go into a k-d tree (Friedman, Bentley and Finkel, 1977). The queries get a tree too, and
a dual-tree traversal (Gray and Moore, 2001) compares 32 nearby queries with 32 rows at a time.
Distances are screened in float32 under a bound on their rounding error, and the pairs that pass are
measured in float64. `_layouts/neighbors.py` defines the terms.

Where no tree pays, one engine walks all pairs in tiles and hands each tile to a reduction, as
scikit-learn's `PairwiseDistancesReduction` does. A new use of all distances is a new reduction.

Files
-----
index, routes
    `NeighborIndex`, which prepares a table and runs its queries, and `choose_route`. Begin here.
metrics, points
    The metrics and the checks of a table; rows in the form that kernels read.
kdtree, kdtree_index
    Building a tree and running a traversal; a tree that is kept for later queries.
engine
    The walk over tiles, and what a tile and a reduction must offer.
euclidean_tiles, brute_euclidean
    Tiles of dense Euclidean or cosine distances, and the float32 screen behind them.
brute_generic, long_rows, pairwise
    Scans, whose tiles span the table: for sparse rows and other metrics; for a few long rows; and
    for the squared distances that mean shift and spectral clustering need.
nan_euclidean
    Tiles of rows with missing values. Every query under that metric walks them, on no other route.
knn, knn_products, radius, self_join
    The tree searches and reductions: for the k nearest rows, plain and screened; for those within
    a radius; and for a stored mask of a table's own pairs.
duplicates
    The rows that have k earlier copies, which a search for the k nearest leaves out.
precomputed
    Queries of a sparse matrix of distances, whose stored entries are sorted or filtered.

Routes
------
All routes find the same rows, and the choice depends on the table and the query alone. For m
queries of n rows and d columns, let c = min(d^2 / 4, 2048) and w = m n (d + 64).

"tree"
    Dense rows under a p-norm, the cosine or the haversine distance. There is no tree above 128
    columns unless p is 1, 2 or infinite. Nor is there one for those three norms if the table has
    at most 256 rows and at least 4,096 columns, except under the cosine. A tree that queries may
    not need is built on first use.
"pairs", "products"
    A dense Euclidean or cosine query compares every row, directly or by matrix multiplication,
    whichever is estimated to be quicker. A direct comparison of long rows stops as soon as it shows
    a row to be too far. A query takes one of the two if there is no tree, or if:

    - n is at most max(c, 24), or w is at most 2^20;
    - d is 16 or more and m is below c, unless m is at most 32, n min(d, 64) is at least 2^22, and
      in a sample of 512 rows the median distance is twice the smallest or more;
    - k is above both 32 and n / 32;
    - d is 40 or more, products are quicker, and a trial on eight leaves finds that a search would
      visit half of the tree.

    A radius query takes neither below 40 columns, nor with under 64 rows of over 32,768 columns.
    No query does under the cosine if the table has a row of zeros.
"products_then_tree"
    What "products" becomes for a radius, if there is a tree. It turns to the tree if the bound
    leaves over 1/16 of the pairs uncertain, as in tight clusters that lie far apart.
"scan"
    All else. Sparse rows go through an inverted index, unless they are about half full or have
    only a few columns, and are made dense. Other metrics go to SciPy.
"""

from fastml.solvers.neighbors.brute_generic import Scan, lookup, scanner
from fastml.solvers.neighbors.duplicates import surplus_copies
from fastml.solvers.neighbors.engine import (
    DistanceTile,
    PairwiseDistances,
    block_pairs,
    for_each_tile,
    reduce_tiles,
)
from fastml.solvers.neighbors.index import Nearest, NeighborIndex
from fastml.solvers.neighbors.kdtree import (
    build_tree,
    rows_except,
    run_search,
    run_to_end,
    screened_norm,
    searches,
    suits_tree,
)
from fastml.solvers.neighbors.knn import empty_heaps, neighbor_weights, sorted_lowest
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
    simplest_metric,
    stored_diagonal,
    typical_difference,
    typical_value,
    with_own_indices,
)
from fastml.solvers.neighbors.nan_euclidean import (
    NanEuclideanDistances,
    NanEuclideanTile,
    as_panels,
)
from fastml.solvers.neighbors.pairwise import squared_distances
from fastml.solvers.neighbors.points import as_points, coordinates, row_lengths
from fastml.solvers.neighbors.radius import Neighborhoods, neighbor_summation
from fastml.solvers.neighbors.routes import min_seconds
from fastml.solvers.neighbors.self_join import self_join_scan, suits_self_join

__all__ = [
    "EUCLIDEAN",
    "DenseOrCSR",
    "DistanceTile",
    "Metric",
    "MetricName",
    "NanEuclideanDistances",
    "NanEuclideanTile",
    "Nearest",
    "NeighborIndex",
    "Neighborhoods",
    "PairwiseDistances",
    "Scan",
    "as_dense",
    "as_panels",
    "as_points",
    "as_scipy",
    "block_pairs",
    "build_tree",
    "checked_metric",
    "checked_table",
    "coordinates",
    "dense_parts",
    "empty_heaps",
    "for_each_tile",
    "has_few_long_rows",
    "is_graph",
    "long_rows_scan",
    "lookup",
    "min_seconds",
    "neighbor_summation",
    "neighbor_weights",
    "reduce_tiles",
    "row_lengths",
    "rows_except",
    "run_search",
    "run_to_end",
    "scanner",
    "screened_norm",
    "searches",
    "self_join_scan",
    "simplest_metric",
    "sorted_lowest",
    "squared_distances",
    "stored_diagonal",
    "suits_self_join",
    "suits_tree",
    "surplus_copies",
    "typical_difference",
    "typical_value",
    "with_own_indices",
]
