"""k-means by Lloyd's algorithm, with the bounds of Yinyang k-means (Ding and others, 2015).

`lloyd` holds the loop. It starts from `seeding`, and alternates between `assign`, whose bounds skip
most distances, and `update`. `predict` applies fitted centres to new rows.

Routes: a small dense table is fitted in one kernel call (`small`). Predictions measure rows of few
columns directly, and many sparse rows through `sparse_screen`. All give the same labels.
"""

from fastml.solvers.kmeans.assign import Nearest
from fastml.solvers.kmeans.distances import checked_moments
from fastml.solvers.kmeans.lloyd import cluster_blocks, fit_kmeans, seed_kmeans
from fastml.solvers.kmeans.predict import (
    centre_distances,
    kmeans_inertia,
    nearest_centres,
    update_kmeans,
)
from fastml.solvers.kmeans.result import KMeansResult
from fastml.solvers.kmeans.seeding import kmeans_plusplus, random_rows

__all__ = [
    "KMeansResult",
    "Nearest",
    "centre_distances",
    "checked_moments",
    "cluster_blocks",
    "fit_kmeans",
    "kmeans_inertia",
    "kmeans_plusplus",
    "nearest_centres",
    "random_rows",
    "seed_kmeans",
    "update_kmeans",
]
