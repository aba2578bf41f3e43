"""What a k-means solver returns."""

from typing import NamedTuple

from fastml._typing import Array


class KMeansResult(NamedTuple):
    """The clusters that k-means found, and what an update of them needs."""

    centres: Array  # (k, d), in the dtype of X
    labels: Array  # int32, lazy if X is: the nearest centre, and the first of equally near ones
    inertia: float  # the weighted sum of squared distances to them
    n_iter: int
    converged: bool
    cluster_weights: Array  # the weight that each centre stands for
    offsets: Array  # (k, d): that weight times the step from the centre to its rows' mean
