"""A radius for DBSCAN, from the knee of the sorted k-distance curve (Ester and others, 1996)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._base.inputs import naming_columns, table_values
from fastml._typing import Array, Matrix
from fastml.solvers.neighbors import MetricName, NeighborIndex

MARGIN = 1e-8  # above the rounding of any distance, so that the row at the knee is a core point


class EpsSuggestion(NamedTuple):
    """The result of `suggest_eps`.

    Attributes
    ----------
    eps : float
        A little above the distance at the knee, so that the rows up to the knee are core points.
    distances : ndarray of shape (n_samples,)
        The exact k-distances in ascending order, which are the curve to plot.
    knee : int
        The index at which the curve lies farthest below the line between its ends.
    """

    eps: float
    distances: Array
    knee: int


@naming_columns
def suggest_eps(
    X: Matrix,
    min_samples: int = 5,
    *,
    metric: MetricName = "euclidean",
    p: float | None = None,
    metric_params: Mapping[str, Any] | None = None,
) -> EpsSuggestion:
    """Suggest `eps` for `DBSCAN`.

    A row's k-distance is the smallest eps at which it is a core point. Sorted, these distances
    rise slowly through the clusters and steeply through the noise. The knee is the point of that
    curve that lies farthest below the straight line between its ends.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        The rows; or, if `metric` is "precomputed", the square matrix of their distances.
    min_samples : int
        As it will be given to `DBSCAN`: it counts the row itself. At least 2.
    metric, p, metric_params
        As for `DBSCAN`.

    Returns
    -------
    EpsSuggestion
        `eps`, the curve as `distances`, and the index of its `knee`. With this `eps`, the rows up
        to the knee are core points.

    Notes
    -----
    A finite `p` above 16 is refused for a sparse X that fastml does not make dense, because such
    powers could overflow.

    Examples
    --------
    >>> from fastml.cluster import suggest_eps
    >>> found = suggest_eps([[0], [1], [2], [3], [4], [40]], min_samples=2)
    >>> round(found.eps, 6), found.knee
    (1.0, 4)
    """
    index = NeighborIndex(table_values(X), metric=metric, p=p, metric_params=metric_params)
    k = _checks.integer("min_samples", min_samples, 2, index.shape[0])
    distances = np.sort(index.kth_distances(k))

    curve = distances[np.isfinite(distances)]
    if not curve.any():
        cause = "has min_samples copies" if len(curve) else "lacks min_samples neighbours"
        raise ValueError(f"No eps can be suggested: every row of X {cause}.")
    below_chord = np.linspace(curve[0], curve[-1], len(curve)) - curve
    knee = len(curve) - 1 - int(below_chord[::-1].argmax())
    # If the knee is among duplicates, any eps short of the next distance will do.
    eps = curve[knee] * (1 + MARGIN) if curve[knee] else curve[curve > 0][0] / 2
    return EpsSuggestion(float(eps), distances, knee)
