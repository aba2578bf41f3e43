"""The state of HDBSCAN."""

from typing import Any

import numpy as np

from fastml._layouts.hdbscan import NOISE
from fastml._sklearn.transfer import State, Transfer, shared
from fastml.exceptions import UnsupportedOptionError

FITTED = "labels_", "probabilities_", "centroids_", "medoids_", "_single_linkage_tree_"
SELECTION = (
    "min_cluster_size",
    "max_cluster_size",
    "cluster_selection_method",
    "cluster_selection_epsilon",
    "allow_single_cluster",
)


def _exported(ours: Any, theirs: Any) -> State:
    state = shared(ours, *FITTED)
    state["_metric_params"] = theirs.metric_params or {}
    state["_min_samples"] = theirs.min_samples or theirs.min_cluster_size
    if ours._rows is not None:
        state["_raw_data"] = ours._rows.astype(np.float64, copy=False)
    if ours.labels_.min() < NOISE:
        state["labels_"] = ours.labels_.astype(np.int32)
    return state


def _imported(theirs: Any, ours: Any) -> State:
    """scikit-learn does not keep the distances at which its clusters begin, which predict needs."""
    from fastml.solvers.hdbscan import cluster_radii

    labels = theirs.labels_.astype(np.intp, copy=False)
    try:
        radii = cluster_radii(theirs._single_linkage_tree_, labels, **shared(theirs, *SELECTION))
    except ValueError as error:
        raise UnsupportedOptionError(f"{error} Fit it again.") from None
    rows = None if theirs.metric == "precomputed" else theirs._raw_data
    rest = {"labels_": labels, "_radii": radii, "_rows": rows, "_kept": [None]}
    return shared(theirs, *FITTED) | rest


def _our_overrides(theirs: Any) -> State:
    return {"copy": True} if theirs.copy == "warn" else {}  # the default before scikit-learn 1.10


TRANSFERS = {"HDBSCAN": Transfer(_exported, _imported, our_overrides=_our_overrides)}
