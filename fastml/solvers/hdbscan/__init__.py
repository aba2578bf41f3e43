"""HDBSCAN (Campello, Moulavi and Sander, 2013), exactly, in memory linear in the rows.

The minimum spanning tree under the mutual reachability distance gives a single-linkage tree. That
is condensed into a tree of clusters, from which the most stable are chosen.

Files
-----
fit
    The definitions and the entry point. Begin here.
inputs
    Rows with NaN or infinity, and the checks of precomputed distances.
spanning_tree
    The ranking of edges, `choose_route`, and the routes.
core_distances, boruvka
    The two searches of a k-d tree.
hierarchy
    The single-linkage tree, and its cut at one distance.
selection
    The condensed tree, the choice of clusters, and the labels.
centres, predict
    Centroids and medoids; the labels of new rows.

Routes
------
"tree"
    Dense rows under a p-norm, the cosine or the haversine distance; above 128 columns, only if p
    is 1, 2 or infinite. Boruvka's algorithm runs on a k-d tree (March, Ram and Gray, 2010). In many
    dimensions boxes prune little, and the search becomes a walk over float32 tiles of 32 by 32
    rows, which skips tiles within one component and leaves a tile once it is too far. A few very
    long rows take "scan" instead, unless under the cosine, since a tree takes a kilobyte a column.
"graph"
    A sparse precomputed matrix, by Kruskal's algorithm.
"scan"
    All else, by Prim's algorithm on one thread. It measures one row against all at a time.

The last two take their core distances from the neighbours' index.
"""

from fastml.solvers.hdbscan.centres import cluster_centroids, cluster_medoids
from fastml.solvers.hdbscan.fit import HDBSCANResult, cluster_radii, fit_hdbscan
from fastml.solvers.hdbscan.hierarchy import checked_linkage, cut_linkage
from fastml.solvers.hdbscan.predict import hdbscan_predictor

__all__ = [
    "HDBSCANResult",
    "checked_linkage",
    "cluster_centroids",
    "cluster_medoids",
    "cluster_radii",
    "cut_linkage",
    "fit_hdbscan",
    "hdbscan_predictor",
]
