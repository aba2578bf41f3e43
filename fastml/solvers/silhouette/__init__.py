"""Exact silhouettes (Rousseeuw, 1987), in memory linear in the rows.

A silhouette needs only the sum of a row's distances to each cluster. Those sums are taken for all
the labellings in one pass over the distances, and are reduced as soon as they are complete.

Files
-----
samples
    The definition and the entry point. Begin here.
sums
    The sums of distances by cluster, `choose_route`, and the routes "centroids" and "scan".
panels
    The route "panels".
integers
    Its float32 panels for wide rows of small integers, whose products are exact.

Routes
------
"centroids"
    Dense rows under the cosine distance. The sums follow from each cluster's mean and its sum of
    squares, so no pair of rows is measured.
"panels"
    Dense rows under the Euclidean, Manhattan, Chebyshev or haversine distance. It takes a copy
    of X. Each pair is measured once if a sum for each row and cluster takes little memory, and
    if the rows form long runs that share their clusters. Otherwise it is measured twice.
"scan"
    All else, as a reduction of the neighbours' distance engine.
"""

from fastml.solvers.silhouette.samples import silhouettes
from fastml.solvers.silhouette.sums import distance_sums

__all__ = ["distance_sums", "silhouettes"]
