"""The state of k-means, DBSCAN, mean shift and spectral clustering."""

from typing import Any

import numpy as np
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

from fastml._runtime.memory import is_lazy
from fastml._sklearn.transfer import State, Transfer, shared, sharing

KMEANS = "cluster_centers_", "labels_", "inertia_", "n_iter_"
DBSCAN = "labels_", "core_sample_indices_", "components_"
MEAN_SHIFT = "cluster_centers_", "labels_", "n_iter_"
SPECTRAL = "affinity_matrix_", "labels_"


def _exported_kmeans(ours: Any, theirs: Any) -> State:
    state = shared(ours, *KMEANS)
    if is_lazy(state.get("labels_")):
        del state["labels_"]  # they would bring the whole table with them
    is_given = not (isinstance(ours.init, str) or callable(ours.init))
    return state | {
        "_n_features_out": len(ours.cluster_centers_),
        "_n_threads": _openmp_effective_n_threads(),
        "_n_init": 1 if is_given else ours._n_init_value(),
        "_algorithm": ours.algorithm if ours.n_clusters > 1 else "lloyd",
        "_tol": ours.tol * _mean_variance(ours),
    }


def _mean_variance(ours: Any) -> Any:
    """Return the mean variance of the columns: that within the clusters, and that between them."""
    centres, weights = ours.cluster_centers_, ours.cluster_weights_
    total = weights.sum() or 1
    between = weights @ np.square(centres - weights @ centres / total)
    return centres.dtype.type((ours.inertia_ + between.sum()) / total / centres.shape[1])


def _cluster_sizes(theirs: Any, ours: Any) -> State:
    """scikit-learn keeps no weights, so each row counts once in a later `partial_fit`."""
    centres, labels = theirs.cluster_centers_, vars(theirs).get("labels_", np.empty(0, int))
    sizes = np.bincount(labels, minlength=len(centres)).astype(np.float64)
    return {"cluster_weights_": sizes, "_offsets": np.zeros(centres.shape)}


def _imported_dbscan(theirs: Any, ours: Any) -> State:
    core_labels = theirs.labels_[theirs.core_sample_indices_]
    return shared(theirs, *DBSCAN) | {"_core_labels": core_labels, "_kept": [None]}


def _imported_mean_shift(theirs: Any, ours: Any) -> State:
    """scikit-learn forgets a bandwidth that it has estimated, which zero then stands for."""
    rest = {"bandwidth_": float(theirs.bandwidth or 0), "_kept": vars(ours).get("_kept", [None])}
    return shared(theirs, *MEAN_SHIFT) | rest


TRANSFERS = {
    "KMeans": Transfer(_exported_kmeans, sharing(*KMEANS), imported_slowly=_cluster_sizes),
    "DBSCAN": Transfer(sharing(*DBSCAN), _imported_dbscan),
    "MeanShift": Transfer(sharing(*MEAN_SHIFT), _imported_mean_shift),
    "SpectralClustering": Transfer(sharing(*SPECTRAL), sharing(*SPECTRAL)),
}
