"""The labels of new rows, which leave the clusters as they are."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastml import _checks
from fastml._layouts.hdbscan import NOISE
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Matrix
from fastml.solvers.hdbscan.inputs import UNREACHABLE, checked_distances, finite_rows, metric_of
from fastml.solvers.neighbors import DenseOrCSR, MetricName, Neighborhoods, NeighborIndex


def hdbscan_predictor(
    X: Matrix | None,
    labels: Any,
    radii: Any,
    *,
    alpha: float = 1.0,
    metric: MetricName = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
) -> Callable[[Matrix], Array]:
    """Index the rows of a fit once, and return a function that labels new rows.

    A new row gets the label of its nearest row, if their distance divided by `alpha` is within the
    radius of that row's cluster. Otherwise it is noise.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or None
        The rows of the fit, which must not change while the function is in use. None if `metric` is
        "precomputed"; the function then takes the distances from new rows to those of the fit.
    labels, radii
        As in `HDBSCANResult`.
    alpha, metric, metric_params
        As for `fit_hdbscan`.

    Returns
    -------
    callable
        It maps new rows to their labels, and is safe to call from many threads.
    """
    alpha, measure = _checks.real("alpha", alpha, 0, ends="()"), metric_of(metric, metric_params)
    labels, radii = (
        _checks.array("labels", labels, (None,)).astype(np.intp),
        np.asarray(radii, float),
    )
    if radii.ndim != 1 or not (radii >= 0).all() or labels.max() >= len(radii):
        raise ValueError("radii must hold a distance for each cluster.")
    radii = np.append(radii, 0)  # for noise

    def labelled(distances: Array, nearest: Array) -> Array:
        is_within = (distances / alpha <= radii[nearest]) & (distances < np.float64(UNREACHABLE))
        return np.where(is_within, nearest, NOISE)

    def from_distances(queries: Matrix) -> Array:
        table = checked_distances(queries, measure)
        if table.shape[1] != len(labels):
            raise ValueError(f"X must have {len(labels)} columns; got shape {table.shape}.")
        distances, rows = _smallest(table)
        return labelled(distances, labels[rows])

    if measure.name == "precomputed":
        return from_distances
    rows, faults = finite_rows(X)
    if not np.array_equal(faults != 0, labels < NOISE):
        raise ValueError("labels must have an entry for each row of X, and mark NaN and infinity.")
    index, indexed = (
        NeighborIndex(rows, measure.name, measure.p, measure.options),
        labels[faults == 0],
    )

    def from_rows(queries: Matrix) -> Array:
        finite, found = finite_rows(queries)
        if finite.shape[0]:
            distances, nearest = index.nearest(finite, 1)
            found[found == 0] = labelled(distances[:, 0], indexed[nearest[:, 0]])
        return found

    return from_rows


def _smallest(table: DenseOrCSR) -> tuple[Array, Array]:
    """Return each line's smallest distance and its column. With none stored, it is infinite."""
    if not isinstance(table, Compressed):
        columns = table.argmin(axis=1)
        return table[np.arange(len(table)), columns], columns
    stored = Neighborhoods(table.indptr, table.indices.astype(np.intp), table.data.astype(float))
    ranked = stored.nearest_first()
    firsts = np.where(np.diff(table.indptr) > 0, table.indptr[:-1], -1)
    return np.append(ranked.distances, np.inf)[firsts], np.append(ranked.rows, 0)[firsts]
