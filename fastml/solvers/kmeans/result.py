"""What a k-means solver returns."""

from typing import NamedTuple

from fastml._typing import Array


class KMeansResult(NamedTuple):
    """The clusters that k-means found, and the state that `update_kmeans` needs.

    Attributes
    ----------
    centres : ndarray of shape (n_clusters, n_features)
        The centres, in the dtype of X.
    labels : ndarray of shape (n_samples,)
        The int32 index of each row's nearest centre. A tie goes to the first. It is lazy if X is.
    inertia : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether the run met its stopping rule within `max_iter` iterations.
    cluster_weights : ndarray of shape (n_clusters,)
        The total weight of the rows in each cluster.
    offsets : ndarray of shape (n_clusters, n_features)
        The weighted sum of `x - centre` over the rows of each cluster.
    """

    centres: Array
    labels: Array
    inertia: float
    n_iter: int
    converged: bool
    cluster_weights: Array
    offsets: Array
